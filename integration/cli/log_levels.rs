//! `--log-level`.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use serde_json::json;

use crate::harness::*;

const VALUE: &str = "open-sesame-1234";

/// A pod whose Secret is in a request to containerd, and in the error with which its start fails.
fn failing_pod() -> String {
    let fields = json!({"command": ["client --password=$(PASSWORD)"], "envFrom": [{"secretRef": {"name": "login"}}]});
    let pod = manifest("slip").restart("Never").app(container("app", WORKLOAD_IMAGE).with(fields));
    paths::write("slip.yaml", format!("{}\n---\n{}", pod.object(), secret("login", json!({"PASSWORD": VALUE}))))
}

#[test]
fn each_level_adds_to_the_one_before() {
    on_node(|node| {
        let file = failing_pod();
        let levels = |flags: &[&str]| {
            let log = node.podward(&[&["run", &file], flags].concat()).finish().log();
            log.iter().map(|entry| entry["level"].as_str().unwrap().to_owned()).collect::<BTreeSet<_>>()
        };
        assert_eq!(Vec::from_iter(levels(&["--log-level", "error"])), [""; 0]);
        assert_eq!(Vec::from_iter(levels(&["--log-level", "warn"])), ["warn"]);
        assert_eq!(Vec::from_iter(levels(&[])), ["info", "warn"]);
        assert_eq!(Vec::from_iter(levels(&["--log-level", "debug"])), ["debug", "info", "warn"]);
        let fatal = node.podward(&["--log-level", "error", "image", "import", "absent.tar"]).finish().assert_code(1);
        assert_eq!(fatal.events("fatal").len(), 1);
        node.podward(&["--log-level", "trace", "run", &file]).finish().assert_code(2);
    });
}

#[test]
fn debug_shows_each_call_to_containerd_and_no_secret() {
    on_node(|node| {
        let output = node.podward(&["--log-level", "debug", "run", &failing_pod()]).finish();
        let calls = output.events("cri_call");
        let codes = |method| Vec::from_iter(calls.iter().filter(|it| it["method"] == method).map(|it| &it["code"]));
        assert_eq!(codes("RunPodSandbox"), ["Ok"]);
        assert_eq!(codes("CreateContainer"), ["Ok"]);
        assert_eq!(codes("StartContainer"), ["Unknown"]);
        assert_eq!(codes("Subscribe").len(), 1);
        for call in &calls {
            let keys = Vec::from_iter(BTreeSet::from_iter(call.as_object().unwrap().keys()));
            assert_eq!(keys, ["code", "elapsed_ms", "event", "level", "message", "method", "timestamp"]);
            assert!(call["elapsed_ms"].is_u64(), "{call}");
        }
        // A library's line would have no `event`.
        assert_eq!(output.log().iter().filter(|it| it["event"].is_string()).count(), output.stderr.lines().count());
        assert_contains(&output.stderr, &["client --password=[secret]"]);
        for form in [VALUE, &BASE64_STANDARD_NO_PAD.encode(VALUE)] {
            assert!(!output.stderr.contains(form), "{}", output.stderr);
        }
    });
}
