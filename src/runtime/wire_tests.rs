//! Holds `proto/cri.proto` against the copy of CRI that the `k8s-cri` crate publishes.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use prost::Message;
use prost_types::{DescriptorProto, EnumDescriptorProto, FileDescriptorSet};

/// Every call, field and enum value of a file, each with all that the wire depends on.
fn facts(proto: &Path) -> BTreeSet<String> {
    let compiled = tempfile::NamedTempFile::new().unwrap();
    let mut protoc = Command::new(std::env::var("PROTOC").unwrap_or("protoc".into()));
    protoc.arg("-I").arg(proto.parent().unwrap()).arg("-o").arg(compiled.path()).arg(proto);
    assert!(protoc.status().unwrap().success());
    let file = FileDescriptorSet::decode(&*std::fs::read(compiled.path()).unwrap()).unwrap().file.remove(0);
    let mut facts = BTreeSet::new();
    for service in &file.service {
        for call in &service.method {
            let streams = (call.client_streaming(), call.server_streaming());
            facts.insert(format!(
                "{}/{}({}) {} {streams:?}",
                service.name(),
                call.name(),
                call.input_type(),
                call.output_type()
            ));
        }
    }
    collect(file.package(), &file.message_type, &file.enum_type, &mut facts);
    facts
}

fn collect(scope: &str, messages: &[DescriptorProto], enums: &[EnumDescriptorProto], facts: &mut BTreeSet<String>) {
    for kind in enums {
        facts.extend(
            kind.value.iter().map(|value| format!("{scope}.{}.{} = {}", kind.name(), value.name(), value.number())),
        );
    }
    for message in messages {
        let scope = format!("{scope}.{}", message.name());
        facts.extend(message.field.iter().map(|field| {
            format!(
                "{scope}.{} = {} {:?} {:?} {}",
                field.name(),
                field.number(),
                field.label(),
                field.r#type(),
                field.type_name()
            )
        }));
        collect(&scope, &message.nested_type, &message.enum_type, facts);
    }
}

#[test]
fn our_proto_is_a_subset_of_the_published_one() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let metadata = Command::new(env!("CARGO"))
        .args(["metadata", "--format-version=1", "--locked"])
        .current_dir(root)
        .output()
        .unwrap();
    let metadata: serde_json::Value = serde_json::from_slice(&metadata.stdout).expect("cargo metadata failed");
    let package = metadata["packages"].as_array().unwrap().iter().find(|package| package["name"] == "k8s-cri").unwrap();
    let published = facts(&Path::new(package["manifest_path"].as_str().unwrap()).with_file_name("proto/v1.proto"));
    let ours = facts(&root.join("proto/cri.proto"));
    assert!(ours.len() > 150, "only {} facts were found", ours.len());
    assert_eq!(ours.difference(&published).collect::<Vec<_>>(), Vec::<&String>::new());
}
