//! Variables and volumes, in which a short reference stands for a long value.

use serde_json::{Value, json};

use super::trial;
use crate::harness::*;

fn with_long_variable(container: Container) -> Container {
    container.with(json!({"env": [{"name": "A", "value": "x".repeat(100_000)}]}))
}

/// A megabyte, in values that each fit a variable.
fn megabyte() -> Value {
    config_map("megabyte", (0..10).map(|key| (format!("KEY{key}"), "x".repeat(100_000))).collect())
}

#[track_caller]
fn assert_refused(pod: &Pod, container: &str, why: &str) {
    let status = pod.wait_for_state(container, "waiting CreateContainerConfigError");
    assert_contains(status.container(container).waiting_message(), &[why]);
}

#[test]
fn a_manifest_of_1800_kb_whose_args_repeat_a_long_variable_costs_only_that_container() {
    trial(|trial| {
        let bomb = with_long_variable(workload("bomb")).with(json!({"args": ["$(A)".repeat(425_000)]}));
        let manifest = manifest("repeats").app(bomb).app(workload("app"));
        assert!(manifest.to_string().len() > 1_800_000);
        let pod = trial.agent.add(manifest);
        assert_refused(&pod, "bomb", "args[0] expands to more than the 128 KiB");
        pod.wait_for("app start");
        trial.restart_agent();
        assert_refused(&pod, "bomb", "args[0] expands");
        pod.assert_count("app start", 1);
    });
}

#[test]
fn every_other_place_that_expands_is_bounded_too() {
    trial(|trial| {
        let (repeated, long) = ("$(A)".repeat(20_000), |name| with_long_variable(workload(name)));
        let copies: Vec<_> = (0..2000).map(|it| json!({"name": format!("V{it}"), "value": "$(A)"})).collect();
        let prefixed = (0..1000).map(|it| json!({"prefix": format!("P{it}"), "configMapRef": {"name": "megabyte"}}));
        let pod = manifest("many")
            .volume("data", json!({"emptyDir": {}}))
            .app(long("words").with(json!({"args": vec!["$(A)"; 2000]})))
            .app(long("value").with(json!({"env": [{"name": "B", "value": repeated}]})))
            .app(long("values").with(json!({"env": copies})))
            .app(workload("sources").with(json!({"envFrom": prefixed.collect::<Vec<_>>()})))
            .app(long("path").mount("data", "/data", json!({"subPathExpr": repeated})))
            .app(long("probe").liveness(exec(&["echo", &repeated]).failures(1)));
        let items: Vec<_> = (0..2000).map(|it| json!({"key": "KEY0", "path": it.to_string()})).collect();
        let files = manifest("files").volume("copies", json!({"configMap": {"name": "megabyte", "items": items}}));
        trial.agent.put("all", &[megabyte(), pod.object(), files.app(workload("app").mounting(&["copies"])).object()]);

        let pod = Pod::named("many");
        ["words", "values", "sources"].iter().for_each(|name| assert_refused(&pod, name, "more than 4 MiB"));
        assert_refused(&pod, "value", "variable B is longer than the 128 KiB");
        assert_refused(&pod, "path", "subPathExpr expands to more than");
        assert_contains(trial.agent.wait_for_event("probe_error"), &["expands to more than 256 KiB"]);
        Pod::named("files").wait_until("its refusal", |it| it.container("app").waiting_message().contains("32 MiB"));
        pod.assert_never("probe signal");
    });
}

#[test]
fn secrets_that_would_fill_the_agents_memory_make_their_pod_wait_for_room() {
    trial(|trial| {
        let items: Vec<_> = (0..20).map(|it| json!({"key": "key", "path": it.to_string()})).collect();
        let pod = |number| {
            let source = json!({"secret": {"secretName": "large", "items": items}});
            manifest(&format!("large{number}")).volume("files", source).app(workload("app").mounting(&["files"]))
        };
        trial.agent.put("secret", &[secret("large", json!({"key": "x".repeat(1_000_000)}))]);
        let first = trial.agent.start(pod(0));
        let others: Vec<_> = (1..10).map(|number| trial.agent.add(pod(number))).collect();
        for pod in &others {
            pod.wait_until("its refusal", |it| it.container("app").waiting_message().contains("more than 32 MiB"));
        }
        trial.assert_unharmed();
        first.delete_and_wait();
        wait_until("another has the room", || others.iter().any(|pod| pod.count("app start") == 1));
    });
}

#[test]
fn replicas_and_containers_that_each_take_a_megabyte_all_run() {
    trial(|trial| {
        let script = "[ ${#KEY9} = 100000 ] && [ `cat /files/* | wc -c` = 1000000 ]";
        let app = |name| {
            shell(name, script).with(json!({"envFrom": [{"configMapRef": {"name": "megabyte"}}]})).mounting(&["files"])
        };
        let pod = manifest("large").restart("Never").volume("files", json!({"configMap": {"name": "megabyte"}}));
        let job = pod.app(app("a")).app(app("b")).template_of("Job", json!({"completions": 5, "parallelism": 5}));
        trial.agent.put("all", &[megabyte(), job]);
        pods_of::<5>("large").iter().for_each(|pod| drop(pod.wait_for_phase("Succeeded")));
    });
}
