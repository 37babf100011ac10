//! PersistentVolumeClaims and a StatefulSet's templates for them.

use std::collections::HashSet;

use super::meta;
use crate::manifest::diagnostic::quote;
use crate::manifest::field::Field;
use crate::manifest::names;
use crate::spec::{Claim, Kind, Meta};

const PLAIN_FOLDER: &str = "a claim is a local folder, whose size, class and access modes are not enforced";
const ACCESS_MODES: [&str; 4] = ["ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod"];

pub fn template(field: &Field, namespace: &str, taken: &mut HashSet<String>) -> Option<Claim> {
    let fields = field.fields()?;
    fields.ignore(&["apiVersion", "kind", "status"]);
    let claim = fields.read("spec", spec).unwrap_or_default();
    // The name is also that of a volume.
    let metadata = fields.require("metadata", |field| meta::named_meta(field, &names::DNS_LABEL, namespace))?;
    if !taken.insert(metadata.name.clone()) {
        let cause = format!("{} is used twice", quote(&metadata.name));
        field.child("metadata").child("name").error(cause, "rename or remove one of the two");
    }
    Some(Claim { metadata: Meta { namespace: namespace.to_owned(), ..metadata }, ..claim })
}

/// A claim without its metadata.
pub fn spec(field: &Field) -> Option<Claim> {
    let fields = field.fields()?;
    fields.list("accessModes", |mode| {
        let cause = "any number of pods can mount a claim at once";
        (mode.keyword(&ACCESS_MODES)? == "ReadWriteOncePod").then(|| mode.warn(cause, "mount it in one pod only"))
    });
    if let Some(resources) = fields.read("resources", Field::fields) {
        for amounts in ["requests", "limits"].into_iter().filter_map(|name| resources.read(name, Field::fields)) {
            amounts.read("storage", Field::quantity);
        }
    }
    fields.skip(&["resources", "storageClassName", "accessModes"], PLAIN_FOLDER);
    fields.skip(&["volumeAttributesClassName"], PLAIN_FOLDER);
    let volume_name = fields.given("volumeName").and_then(|name| name.as_text()).map(str::to_owned);
    let claim = Claim { volume_name, ..Claim::default() };
    match claim.written_volume() {
        Some(name) => {
            field.child("volumeName").refers_to(Kind::PersistentVolume, name, None);
            fields.skip(&["selector"], PLAIN_FOLDER);
        }
        None => {
            fields.skip(&["volumeName"], PLAIN_FOLDER);
            fields.drop_with_warning("selector", "no PersistentVolume is chosen by its labels", "set volumeName");
        }
    }
    for name in ["dataSource", "dataSourceRef"] {
        let cause = "only a cluster can fill a claim from a source, so it starts empty";
        fields.drop_with_warning(name, cause, "copy the data in with an init container");
    }
    if let Some(mode) = fields.given("volumeMode")
        && mode.keyword(&["Filesystem", "Block"]) == Some("Block")
    {
        mode.error("podward has no block volumes", "use Filesystem, or mount the device with a hostPath volume");
    }
    Some(claim)
}
