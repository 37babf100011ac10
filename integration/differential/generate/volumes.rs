//! A pod's volumes, and its containers' mounts. All are mounted under `/v`.

use serde_json::{Value, json};

use super::container::{is_privileged, resource_field};
use super::dice::Dice;
use super::{Case, Draft, Mode, when};
use crate::harness::merge;

pub fn volumes(dice: &mut Dice, draft: &Draft) -> Value {
    let (name, is_bound) = (format!("pod-{}", draft.seed), draft.mode == Mode::Node);
    let on_host = |file| format!("{}/{file}", Case::folder_of(&name));
    let host_paths = json!([
        {"path": on_host("folder"), "type": dice.maybe(json!(["Directory", "DirectoryOrCreate"]))},
        {"path": on_host("new/folder"), "type": dice.maybe(json!(["DirectoryOrCreate"]))},
    ]);
    let host_files = json!([
        {"path": on_host("folder/file"), "type": dice.maybe(json!(["File"]))},
        {"path": on_host("new-file"), "type": "FileOrCreate"},
        {"path": "/dev/null", "type": "CharDevice"},
    ]);
    let token = json!({"path": "token", "audience": dice.maybe(json!(["shop"])), "expirationSeconds": dice.maybe(json!([7200]))});
    let sources = json!([
        {"configMap": keys(dice, "name", "settings")},
        {"secret": keys(dice, "name", "login")},
        {"downwardAPI": {"items": fields(dice)}},
        when(is_bound, json!({"serviceAccountToken": token})),
    ]);
    let mut choices = json!([
        {"name": "bare"},
        {"name": "disk", "emptyDir": {"sizeLimit": dice.maybe(json!(["1Gi"]))}},
        {"name": "memory", "emptyDir": {"medium": "Memory", "sizeLimit": dice.maybe(json!(["10Mi", "1Gi", "100Gi"]))}},
        {"name": "host", "hostPath": dice.one_of(host_paths)},
        {"name": "host-file", "hostPath": dice.one_of(host_files)},
        {"name": "map", "configMap": keys(dice, "name", "settings")},
        {"name": "secret", "secret": keys(dice, "secretName", "login")},
        {"name": "downward", "downwardAPI": {"items": fields(dice)}},
        {"name": "projected", "projected": {"sources": dice.some_of(4, sources)}},
        when(is_bound, json!({"name": "claim", "persistentVolumeClaim": {"claimName": name, "readOnly": dice.maybe(json!([true, false]))}})),
    ]);
    for (index, kind) in [(5, "configMap"), (6, "secret"), (7, "downwardAPI"), (8, "projected")] {
        choices[index][kind]["defaultMode"] = mode(dice);
    }
    dice.some_of(6, choices)
}

fn mode(dice: &mut Dice) -> Value {
    dice.maybe(json!([0o400, 0o640, 0o755, 0o666, 0]))
}

fn keys(dice: &mut Dice, field: &str, name: &str) -> Value {
    let (own, other) = if name == "login" { ("password", ".hidden") } else { ("app.conf", "blob") };
    let items = json!([
        {"key": own, "path": format!("{name}/deep/file"), "mode": mode(dice)},
        {"key": other, "path": format!("{name}.file"), "mode": mode(dice)},
    ]);
    match dice.pick(&["whole", "whole", "items", "items", "absent key", "absent"]) {
        "whole" => json!({field: name}),
        "items" => json!({field: name, "items": dice.some_of(2, items)}),
        "absent key" => {
            json!({field: name, "optional": true, "items": [items[0], {"key": "absent", "path": format!("no-{name}")}]})
        }
        _ => json!({field: format!("no-{name}"), "optional": true}),
    }
}

fn fields(dice: &mut Dice) -> Value {
    let mut field = |file: &str, path: &str| json!({"path": file, "mode": mode(dice), "fieldRef": {"fieldPath": path, "apiVersion": dice.maybe(json!(["v1"]))}});
    let mut items = json!([
        field("labels", "metadata.labels"),
        field("annotations", "metadata.annotations"),
        field("meta/name", "metadata.name"),
        field("meta/uid", "metadata.uid"),
        field("note", "metadata.annotations['note']"),
    ]);
    let amounts = ["amount", "other-amount"]
        .map(|file| json!({"path": file, "resourceFieldRef": resource_field(dice, json!("app"))}));
    merge(&mut items, amounts.into());
    dice.some_of(5, items)
}

pub fn mounts(dice: &mut Dice, draft: &Draft) -> Value {
    let mount = |volume: &Value| {
        let name = volume["name"].as_str().filter(|name| *name != "shared" && !name.starts_with("outer"))?;
        let is_folder = ["bare", "disk", "memory", "host", "claim"].contains(&name);
        // The kubelet leaves such a path for the runtime to make, and so finds nothing to take a part of.
        let is_folder = is_folder && (name != "host" || volume["hostPath"]["type"].is_string());
        // It mounts a read-only `local` volume as such, and so cannot make a folder there.
        let is_folder = is_folder && volume["persistentVolumeClaim"]["readOnly"] != true;
        let first_item =
            ["configMap", "secret", "downwardAPI"].iter().find_map(|kind| volume[kind]["items"][0]["path"].as_str());
        let mut mount = match (dice.chance(30), first_item) {
            (true, _) if is_folder => dice.one_of(json!([{"subPath": "sub/folder"}, {"subPathExpr": "of/$(POD)"}])),
            (true, Some(item)) => json!({"subPath": dice.pick(&[item, item.split('/').next()?])}),
            _ => json!({}),
        };
        let is_shared = is_privileged(draft) && name == "host";
        let options = json!({
            "name": name,
            "mountPath": format!("{}v/{name}{}", dice.pick(&["/", "/", "/", ""]), dice.pick(&["", "", "", "/below"])),
            "readOnly": dice.maybe(json!([true, false])),
            "mountPropagation": if is_shared { json!("Bidirectional") } else { dice.maybe(json!(["None", "HostToContainer"])) },
        });
        merge(&mut mount, options);
        dice.chance(70).then_some(mount)
    };
    draft.spec["volumes"].as_array().expect("every pod has a volume").iter().filter_map(mount).collect()
}

/// Mounts one volume inside another. Both are this container's alone, since each agent makes the mount point at a
/// time of its own.
pub fn nest(draft: &mut Draft) {
    let name = format!("outer-{}", draft.container["name"].as_str().expect("a container has a name"));
    let dice = &mut Dice::new(draft.seed, &name);
    if dice.chance(12) {
        let mut outer = dice.one_of(
            json!([{"emptyDir": {}}, {"configMap": {"name": "settings"}}, {"secret": {"secretName": "login"}}]),
        );
        outer["name"] = json!(name);
        let inner = format!("{name}-inner");
        merge(&mut draft.spec, json!({"volumes": [outer, {"name": inner, "emptyDir": {}}]}));
        let mounts = json!([{"name": inner, "mountPath": "/v/outer/in/side"}, {"name": name, "mountPath": "/v/outer"}]);
        merge(&mut draft.container, json!({"volumeMounts": mounts}));
    }
}
