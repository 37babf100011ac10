//! From a seed to a pod and its script. Each rule is named after a path of the table in docs/manifests.md.

mod container;
mod data;
mod dice;
mod pod;
mod script;
mod volumes;

use serde_json::{Value, json};

pub use data::{cluster_objects, images, objects};
use dice::Dice;
pub use script::CGROUP_FILES;

use super::case::{Case, Mode, Trouble};
use crate::harness::*;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Init,
    Sidecar,
    App,
}

/// What a rule may look at: the fields that the rules before it have set.
struct Draft {
    seed: u64,
    mode: Mode,
    spec: Value,
    /// Null for the pod's own rules.
    container: Value,
    role: Role,
    /// No other container that runs at the same time has it.
    port: u16,
}

/// A field's path, how many in a hundred get it, and its value. Null leaves it out.
type Rule = (&'static str, u8, fn(&mut Dice, &Draft) -> Value);

impl Draft {
    fn apply(&mut self, rules: &[Rule], part: fn(&mut Self) -> &mut Value) {
        for (path, percent, value) in rules {
            let dice = &mut Dice::new(self.seed, &format!("{} {path}", self.container["name"]));
            let value = if dice.chance(*percent) { value(dice, self) } else { Value::Null };
            if !value.is_null() {
                merge(path.split('.').fold(part(self), |target, step| &mut target[step]), value);
            }
        }
    }

    fn has(&self, flag: &str) -> bool {
        self.spec[flag] == true
    }
}

fn when(condition: bool, value: impl Into<Value>) -> Value {
    if condition { value.into() } else { Value::Null }
}

pub fn case(seed: u64) -> Case {
    use Role::*;
    let (name, dice) = (format!("pod-{seed}"), &mut Dice::new(seed, "shape"));
    let mode = if seed.is_multiple_of(2) { Mode::Node } else { Mode::Alone };
    let trouble = dice.chance(14).then(|| dice.pick(&Trouble::ALL));
    // An edit would replace a local pod.
    let trouble = trouble.filter(|trouble| *trouble != Trouble::Deadline || mode == Mode::Node);
    let shapes: [&[Role]; 10] = [
        &[App],
        &[App],
        &[App],
        &[App, App],
        &[Init, App],
        &[Init, Init, App],
        &[Sidecar, App],
        &[Sidecar, Init, App],
        &[Init, Sidecar, App, App],
        &[Sidecar, Sidecar, App],
    ];
    let roles: &[Role] = match trouble {
        // A sidecar would be stopped while it starts, and how it then ends is a matter of chance.
        Some(Trouble::MissingProgram) => dice.pick(&shapes[..6]),
        _ => dice.pick(&shapes),
    };

    let shared = json!({"name": "shared", "hostPath": {"path": Case::folder_of(&name) + "/shared"}});
    let mut spec = json!({"nodeName": NODE_NAME, "volumes": [shared]});
    if mode == Mode::Alone {
        merge(&mut spec, json!({"automountServiceAccountToken": false, "enableServiceLinks": false}));
    }
    let mut draft = Draft { seed, mode, spec, container: Value::Null, role: App, port: 0 };
    draft.apply(pod::RULES, |draft| &mut draft.spec);
    for (index, &role) in roles.iter().enumerate() {
        // Not in the order of the alphabet, by which statuses are sorted.
        let own = if index + 1 == roles.len() { "app".to_owned() } else { format!("part{index}") };
        (draft.role, draft.port) = (role, 20_000 + (seed % 1000) as u16 * 10 + index as u16);
        draft.container = json!({
            "name": own,
            "env": [{"name": "WORKLOAD_NAME", "value": format!("{name} {own}")}, field_variable("POD", "metadata.name")],
            "volumeMounts": [{"name": "shared", "mountPath": "/shared"}],
        });
        draft.apply(container::RULES, |draft| &mut draft.container);
        volumes::nest(&mut draft);
        let list = if role == App { "containers" } else { "initContainers" };
        merge(&mut draft.spec, json!({list: [draft.container.take()]}));
    }
    let mut spec = draft.spec;
    trouble.into_iter().for_each(|trouble| cause(trouble, &mut spec));

    let metadata = json!({
        "labels": {"tier": "back", "example.com/empty": ""},
        "annotations": {"note": "two\nlines, \"quoted\" \\ é\t<&>\u{1}\u{1b}\u{a0}\u{200b}", "example.com/plain": "yes"},
    });
    let mut pod = object("Pod", &name, json!({"metadata": metadata, "spec": spec}));
    drop_nulls(&mut pod);
    let steps = script::steps(&mut Dice::new(seed, "script"), &pod["spec"], trouble);
    Case { seed, name, mode, trouble, pod, steps }
}

/// Spoils the pod, or its last app.
fn cause(trouble: Trouble, spec: &mut Value) {
    let absent = json!({"image": "podward.test/absent:1", "imagePullPolicy": "Never"});
    let app = spec["containers"].as_array_mut().and_then(|apps| apps.last_mut()).expect("a pod has an app");
    match trouble {
        Trouble::MissingKey => {
            let source = json!({"secretKeyRef": {"name": "login", "key": "absent"}});
            merge(app, json!({"env": [{"name": "NEEDED", "valueFrom": source}]}));
        }
        Trouble::RunsAsRoot => merge(app, json!({"securityContext": {"runAsUser": 0, "runAsNonRoot": true}})),
        Trouble::MissingImage => merge(app, absent),
        Trouble::MissingProgram => {
            (app["command"], app["restartPolicy"], app["restartPolicyRules"]) =
                (json!(["/absent"]), Value::Null, Value::Null);
            spec["restartPolicy"] = json!("Never");
        }
        Trouble::UnsafeSysctl => {
            merge(
                spec,
                json!({"hostIPC": false, "securityContext": {"sysctls": [{"name": "kernel.msgmnb", "value": "9"}]}}),
            );
        }
        Trouble::Deadline => {}
    }
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => {
            items.retain(|item| !item.is_null());
            items.iter_mut().for_each(drop_nulls);
        }
        _ => {}
    }
}
