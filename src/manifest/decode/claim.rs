//! PersistentVolumeClaims and a StatefulSet's templates for them.

use std::collections::HashSet;

use super::meta;
use crate::manifest::diagnostic::quote;
use crate::manifest::field::Field;
use crate::manifest::names;
use crate::spec::{Claim, Meta};

const PLAIN_FOLDER: &str = "a claim is a local folder, whose size, class and access modes are not enforced";
const ACCESS_MODES: [&str; 4] = ["ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod"];

pub fn template(field: &Field, namespace: &str, taken: &mut HashSet<String>) -> Option<Claim> {
    let fields = field.fields()?;
    fields.ignore(&["apiVersion", "kind", "status"]);
    fields.read("spec", check_spec);
    // The name is also that of a volume.
    let metadata = fields.require("metadata", |field| meta::named_meta(field, &names::DNS_LABEL, namespace))?;
    if !taken.insert(metadata.name.clone()) {
        let cause = format!("{} is used twice", quote(&metadata.name));
        field.child("metadata").child("name").error(cause, "rename or remove one of the two");
    }
    Some(Claim { metadata: Meta { namespace: namespace.to_owned(), ..metadata } })
}

pub fn check_spec(field: &Field) -> Option<()> {
    let fields = field.fields()?;
    fields.list("accessModes", |mode| mode.keyword(&ACCESS_MODES));
    if let Some(resources) = fields.read("resources", Field::fields) {
        for amounts in ["requests", "limits"].into_iter().filter_map(|name| resources.read(name, Field::fields)) {
            amounts.read("storage", Field::quantity);
        }
    }
    fields.skip(&["resources", "storageClassName", "accessModes"], PLAIN_FOLDER);
    fields.skip(&["volumeAttributesClassName", "volumeName", "selector"], PLAIN_FOLDER);
    for name in ["dataSource", "dataSourceRef"] {
        let cause = "only a cluster can fill a claim from a source, so it starts empty";
        fields.drop_with_warning(name, cause, "copy the data in with an init container");
    }
    if let Some(mode) = fields.given("volumeMode")
        && mode.keyword(&["Filesystem", "Block"]) == Some("Block")
    {
        mode.error("podward has no block volumes", "use Filesystem, or mount the device with a hostPath volume");
    }
    Some(())
}
