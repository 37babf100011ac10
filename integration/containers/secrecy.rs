//! A Secret's value reaches its container, and nothing that podward writes about the pod.

use serde_json::{Value, json};

use crate::harness::*;

const VALUE: &str = "open-sesame-1234";

fn login() -> Value {
    secret("login", json!({"PASSWORD": VALUE}))
}

fn knowing(container: Container) -> Container {
    container.with(json!({"envFrom": [{"secretRef": {"name": "login"}}]}))
}

#[test]
fn neither_using_a_secret_nor_failing_to_shows_it() {
    on_node(|node| {
        let agent = node.agent();
        let env = json!({"env": [{"name": "DERIVED", "value": "/$(PASSWORD)"}]});
        let pod = manifest("user")
            .volume("login", json!({"secret": {"secretName": "login"}}))
            .volume("data", json!({"emptyDir": {}}))
            .app(knowing(workload("path")).mount("data", "/data", json!({"subPathExpr": "$(DERIVED)"})).with(env))
            .app(workload("binary").with(json!({"envFrom": [{"secretRef": {"name": "binary"}}]})))
            .app(workload("huge").with(json!({"envFrom": [{"secretRef": {"name": "huge"}}]})))
            .app(knowing(workload("app")).mounting(&["login"]));
        let binary = secret("binary", json!({"KEY": format!("{VALUE}\0")}));
        agent.put("all", &[pod.object(), login(), binary, secret("huge", json!({"KEY": VALUE.repeat(9000)}))]);
        let pod = Pod::named("user");
        let status = pod.wait_for_state("app", "running");
        assert_eq!(pod.inside("app", "echo $PASSWORD; cat /login/PASSWORD"), format!("{VALUE}\n{VALUE}"));
        assert_nowhere(&agent, VALUE);
        for name in ["path", "binary", "huge"] {
            assert_eq!(status.container(name).state(), "waiting CreateContainerConfigError", "{name}");
        }
    });
}

#[test]
fn the_runtimes_complaint_about_a_command_does_not_show_a_secret_in_it() {
    on_node(|node| {
        let agent = node.agent();
        // A common slip: the whole command line as one word.
        let app = container("app", WORKLOAD_IMAGE).with(json!({"command": ["client --password=$(PASSWORD)"]}));
        agent.put("all", &[manifest("slip").restart("Never").app(knowing(app)).object(), login()]);
        let status = Pod::named("slip").wait_for_phase("Failed");
        assert_contains(&status.container("app").0, &["client --password=", "not found"]);
        assert_nowhere(&agent, VALUE);
    });
}

#[test]
fn last_words_hide_a_secret_even_after_it_was_changed() {
    on_node(|node| {
        let agent = node.agent();
        let script = "echo up; until [ -e /shared/go ]; do sleep 0.1; done; echo cannot log in with $PASSWORD; exit 1";
        let app = knowing(shell("app", script)).with(json!({"terminationMessagePolicy": "FallbackToLogsOnError"}));
        agent.put("pod", &[manifest("leaky").restart("Never").app(app).object()]);
        let apply = |secret: Value| node.ask(&format!("apply -f {}", paths::write("secret.json", secret.to_string())));
        apply(login());
        let pod = Pod::named("leaky");
        pod.wait_until_ready();
        apply(secret("login", json!({"PASSWORD": "another-one"})));
        paths::write("shared/go", "");
        assert_contains(&pod.wait_for_phase("Failed").container("app").0, &["cannot log in with [secret]"]);
        assert_nowhere(&agent, VALUE);
    });
}
