//! Manifests that are large, many, or small with a large meaning.

use serde_json::{Value, json};

use super::{Trial, trial};
use crate::harness::*;

impl Trial<'_> {
    /// Why the file was refused, as the log says.
    #[track_caller]
    fn refusal_of(&self, file: &str) -> String {
        let names_it = |event: &Value| event["message"].as_str().is_some_and(|message| message.contains(file));
        wait_for(file, || self.agent.events("manifest_refused").into_iter().find(names_it))["cause"].to_string()
    }
}

fn put(file: &str, text: impl AsRef<[u8]>) -> String {
    paths::write(format!("{}/{file}", paths::MANIFESTS), text)
}

fn megabyte(name: &str) -> Value {
    config_map(name, json!({"key": "x".repeat(1_000_000)}))
}

#[test]
fn a_file_that_would_take_too_much_memory_is_refused() {
    trial(|trial| {
        let thing = |spec: &str| format!("apiVersion: example.com/v1\nkind: Thing\nmetadata: {{name: a}}\n{spec}\n");
        let laughs: String =
            (1..30).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9))).collect();
        let heavy = manifest("heavy").app(workload("app").with(json!({"args": ["x".repeat(1_000_000)]})));
        let crowd = (0..2560).map(|it| json!({"name": format!("c{it}"), "image": "i"})).collect::<Vec<_>>();
        let cases = [
            ("zeros", thing(&format!("a: [{}]", "0,".repeat(3_000_000))), "more than 200000 keys and values"),
            ("maps", thing(&format!("a: [{}]", "{a: {a: 0}},".repeat(500_000))), "more than 200000 keys and values"),
            ("laughs", thing(&format!("a0: &a0 x\n{laughs}")), "aliases expand to more than"),
            ("copies", thing(&format!("a: &a \"{}\"\nb: [{}]", "\\0".repeat(99_000), "*a,".repeat(160))), "3 MiB"),
            ("replicas", heavy.template_of("Deployment", json!({"replicas": 1000})).to_string(), "more than 8 MiB"),
            ("crowd", manifest("crowd").with(json!({"containers": crowd})).to_string(), "more than 256 containers"),
        ];
        for (name, text, why) in cases {
            put(&format!("{name}.yaml"), text);
            assert_contains(trial.refusal_of(&format!("{name}.yaml")), &[why]);
        }
        std::fs::File::create(format!("{}/holes.yaml", paths::MANIFESTS)).unwrap().set_len(40 << 30).unwrap();
        assert_contains(trial.refusal_of("holes.yaml"), &["larger than 16 MiB"]);

        // The most that a document may hold, in the shape that costs most.
        put("fits.yaml", thing(&format!("a: [{}]", "{a: {a: {a: {a: 0}}}},".repeat(22_000))));
        wait_until("it is stored", || trial.node.ask("get all").contains("fits.yaml"));
        trial.restart_agent();
        assert_eq!(trial.agent.pod_names(), ["bystander"]);
    });
}

#[test]
fn files_and_applied_objects_are_taken_until_their_quota_is_full_and_keep_their_room() {
    trial(|trial| {
        let stored = |trial: &Trial, prefix: &str| {
            let listed = trial.node.ask("get configmaps -o name");
            let names = listed.split_whitespace().filter_map(|word| word.strip_prefix("configmap/"));
            names.filter(|name| name.starts_with(prefix)).map(str::to_owned).collect::<Vec<_>>()
        };
        (0..8).for_each(|it| trial.agent.put(&format!("z{it}"), &[megabyte(&format!("z{it}"))]));
        wait_until("eight fit", || stored(trial, "z").len() == 8);
        let more = paths::write("more.json", megabyte("more").to_string());
        (0..1280).for_each(|it| std::fs::hard_link(&more, format!("{}/a{it}.json", paths::MANIFESTS)).unwrap());
        assert_contains(trial.refusal_of("a1279.json"), &["more than 8 MiB, a sixteenth of the agent's memory"]);

        (0..8).for_each(|it| drop(trial.node.apply(&[megabyte(&format!("applied{it}"))])));
        let why = trial.node.refused(&format!("apply -f {more}"));
        assert_contains(why, &["nothing was applied", "more than 8 MiB"]);
        assert_contains(trial.node.apply(&[megabyte("applied0")]), &["unchanged"]);

        trial.restart_agent();
        wait_until("the folder is read again", || trial.node.podward(&["get"]).finish().stderr.contains("a1279.json"));
        assert_eq!(["z", "applied", "more"].map(|prefix| stored(trial, prefix).len()), [8, 8, 0]);
        trial.node.refused(&format!("apply -f {more}"));
        trial.node.ask("delete configmap applied0");
        trial.node.ask(&format!("apply -f {more}"));
    });
}

#[test]
fn a_folder_of_too_many_files_is_left_unread_and_its_pods_go_on() {
    trial(|trial| {
        let broken = paths::write("broken.yaml", "]");
        (0..20_480).for_each(|it| std::fs::hard_link(&broken, format!("{}/{it}.yaml", paths::MANIFESTS)).unwrap());
        let is_refused =
            |trial: &Trial| trial.node.podward(&["get"]).finish().stderr.contains("more than 2048 manifests");
        wait_until("the folder is refused", || is_refused(trial));
        trial.restart_agent();
        wait_until("the folder is refused again", || is_refused(trial));
    });
}
