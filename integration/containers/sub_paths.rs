//! A `subPath` of a volume whose source is edited.

use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn no_edit_of_a_source_breaks_a_sub_path() {
    on_node(|node| {
        let mut agent = node.agent_with_short_back_off();
        let put = |agent: &Agent, cert: &str, settings: Value| {
            agent.put("data", &[secret("tls", json!({"cert": cert})), config_map("settings", settings)]);
        };
        put(&agent, "first-cert", json!({"old": "kept"}));
        let app = workload("app")
            .mounting(&["tls", "settings"])
            .mount("tls", "/part", json!({"subPath": "tls"}))
            .mount("shared", "/part/inner", json!({}))
            .mount("settings", "/old", json!({"subPath": "old"}))
            .mount("settings", "/late", json!({"subPath": "late"}));
        let pod = manifest("parts")
            .volume("tls", json!({"secret": {"secretName": "tls", "items": [{"key": "cert", "path": "tls/cert"}]}}))
            .volume("settings", json!({"configMap": {"name": "settings"}}));
        let pod = agent.start(pod.app(app));
        let seen = |files: &str| pod.inside("app", &format!("for it in {files}; do cat $it; echo; done 2>&1; true"));

        put(&agent, "second-cert", json!({"late": "came"}));
        wait_until("the edit", || seen("/tls/tls/cert /settings/late") == "second-cert\ncame");
        assert_eq!(seen("/part/cert /old"), "first-cert\nkept");
        assert_eq!(
            pod.inside("app", "stat -f -c %T /part; touch /part/new 2>/dev/null; ls /part"),
            "tmpfs\ncert\ninner"
        );

        agent.restart();
        pod.exit("app", 1);
        pod.wait_for_restart("app", 1);
        assert_eq!(seen("/part/cert /old /late"), "second-cert\nkept\ncame");
        pod.delete_and_wait();
        node.assert_nothing_left();
    });
}
