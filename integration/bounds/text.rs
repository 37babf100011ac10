//! A pod's text on its way to a status, a log or a terminal.

use serde_json::{Value, json};

use super::trial;
use crate::harness::*;

const UNSAFE: &str = "\u{1b}\u{7f}\u{85}\u{9b}\u{61c}\u{200f}\u{2028}\u{202e}\u{2066}\u{2069}";
const UNTIL_GO: &str = "until [ -e /shared/go ]; do sleep 0.2; done";

fn knowing(container: Container) -> Container {
    container.with(json!({"envFrom": [{"secretRef": {"name": "login"}}]})).mounting(&["login"])
}

fn pod_with_login(name: &str) -> Manifest {
    manifest(name).restart("Never").volume("login", json!({"secret": {"secretName": "login"}}))
}

fn message(status: &Status, container: &str) -> Value {
    status.container(container).0["state"]["terminated"]["message"].clone()
}

#[test]
fn ten_values_that_were_edited_before_the_agent_restarted_stay_hidden() {
    trial(|trial| {
        let value = |version: usize| format!("sesame-{version}-opens");
        let login = |version| secret("login", json!({"PASSWORD": value(version)}));
        let collect =
            "v=`cat /login/PASSWORD`; case $seen in *$v*) ;; *) seen=\"$seen $v\";; esac; echo $v > /shared/seen";
        let script = format!(
            "until [ -e /shared/go ]; do {collect}; sleep 0.1; done; echo $PASSWORD,$seen > /dev/termination-log; exit 1"
        );
        let probe = exec(&["sh", "-c", "[ ! -e /shared/tell ] || { echo denied: $PASSWORD; false; }"]).failures(1);
        trial.agent.put("login", &[login(0)]);
        let pod = trial.agent.start(pod_with_login("leaky").app(knowing(shell("app", &script)).readiness(probe)));
        for version in 0..10 {
            trial.agent.put("login", &[login(version)]);
            wait_until("it reads the file", || paths::read(format!("{}/seen", paths::SHARED)).trim() == value(version));
        }
        trial.agent.kill();
        trial.agent.put("login", &[secret("login", json!({"PASSWORD": "sesame-9"}))]);
        trial.agent.restart();
        wait_until("it reads the file", || paths::read(format!("{}/seen", paths::SHARED)).trim() == "sesame-9");
        paths::write("shared/tell", "");
        wait_until("the probe's output", || trial.agent.output().stderr.contains("denied: [secret]"));
        paths::write("shared/go", "");
        assert_eq!(message(&pod.wait_for_phase("Failed"), "app"), format!("[secret],{}\n", " [secret]".repeat(10)));
        assert_nowhere(&trial.agent, "sesame");
        assert_nowhere(&trial.agent, "-opens");
    });
}

#[test]
fn a_value_that_a_limit_cuts_through_stays_hidden() {
    trial(|trial| {
        // Ten times the tail, and no two parts alike.
        let long: String = (0..2048).map(|number| format!("sesame{number:04}")).collect();
        let pad = |bytes: usize| format!("head -c {bytes} /dev/zero | tr '\\0' .");
        let ending = |name, script: String| {
            let container = knowing(shell(name, &format!("{script}; exit 1")));
            container.with(json!({"terminationMessagePolicy": "FallbackToLogsOnError"}))
        };
        // Each of the six gets 2,048 bytes of the pod's 12 KiB.
        let pod = pod_with_login("cut")
            .app(ending("tail", format!("printf $SHORT; {}; echo", pad(2047 - 9))))
            .app(ending("long", "echo $LONG".into()))
            .app(ending("file", format!("(printf $SHORT; {}) > /dev/termination-log", pad(4096 - 9))))
            .app(ending("share", format!("({}; printf $SHORT) > /dev/termination-log", pad(2048 - 9))))
            .app(ending("unended", "printf 'DONE %s' $SHORT".into()))
            .app(ending("probe", UNTIL_GO.into()).readiness(exec(&["sh", "-c", "printf $LONG; false"]).failures(1)));
        trial.agent.put("all", &[secret("login", json!({"SHORT": "sesame-and-sesame", "LONG": long})), pod.object()]);
        wait_until("the probe's output", || trial.agent.output().stderr.contains("[secret]..."));
        paths::write("shared/go", "");
        let (status, dots) = (Pod::named("cut").wait_for_phase("Failed"), |count| ".".repeat(count));
        assert_eq!(message(&status, "tail"), format!("[secret]{}\n", dots(2038)));
        assert_eq!(message(&status, "long"), "[secret]\n");
        assert_eq!(message(&status, "file"), format!("[secret]{}", dots(2039)));
        assert_eq!(message(&status, "share"), format!("{}[secret]", dots(2039)));
        assert_eq!(message(&status, "unended"), "DONE [secret]");
        assert_nowhere(&trial.agent, "sesame");
    });
}

#[test]
fn control_and_bidi_characters_are_escaped_in_every_output() {
    trial(|trial| {
        let text = format!("<{}>", UNSAFE.repeat(10));
        let say = |code| exec(&["sh", "-c", &format!("echo '{text}'; exit {code}")]);
        let app = shell("app", &format!("echo '{text}' | tee /dev/termination-log; {UNTIL_GO}; exit 1"))
            .with(json!({"env": [{"name": "TEXT", "value": text}]}))
            .readiness(say(1).failures(1))
            .pre_stop(say(1));
        let pod = manifest("odd").restart("Never").metadata(json!({"annotations": {"note": text}})).app(app);
        let pod = pod.app(container("absent", WORKLOAD_IMAGE).with(json!({"command": [text]})));
        // YAML allows some of them only as escapes.
        let escape = |json: String, c: char| json.replace(c, &format!("\\u{:04x}", u32::from(c)));
        let json = |pod: Manifest| UNSAFE.chars().fold(pod.to_string(), escape);
        let file = paths::write(format!("odd{UNSAFE}.json"), json(pod.clone()));
        let broken = json(pod.clone().with(json!({&text: 1, "hostname": text})));
        let broken = paths::write(format!("{}/broken{UNSAFE}.json", paths::MANIFESTS), broken);
        paths::write(Pod::named("odd").manifest_path(), json(pod));
        let pod = Pod::named("odd");
        trial.agent.wait_for_event("manifest_refused");
        wait_until("the probe's output", || trial.agent.output().stderr.contains("exit code 1: <"));
        paths::write("shared/go", "");
        assert_eq!(message(&pod.wait_for_phase("Failed"), "app"), format!("{text}\n"));

        let assert_safe = |place: &str, output: &str| {
            assert!(!output.contains(|c| UNSAFE.contains(c)), "{place}: {output:?}");
        };
        let commands = [
            "get -o wide".into(),
            "get odd -o json".into(),
            "get odd -o yaml".into(),
            "describe odd".into(),
            "events odd".into(),
            "events odd -o json".into(),
            "timeline odd".into(),
            "timeline odd -o json".into(),
            "timeline odd -o svg".into(),
            format!("check -o json {file}"),
            format!("check {broken}"),
            format!("explain {file}"),
            format!("explain {broken}"),
            format!("apply -f {broken}"),
        ];
        for command in commands {
            let Output { stdout, stderr, .. } = trial.node.podward(&command.split(' ').collect::<Vec<_>>()).finish();
            assert_safe(&command, &(stdout.clone() + &stderr));
            let is_escaped = [r"\u202e", r"\u{202e}"].iter().any(|form| stdout.contains(form) || stderr.contains(form));
            assert!(is_escaped || command.starts_with("timeline"), "{command}: {stdout}{stderr}");
        }
        assert_safe("the log", &trial.agent.output().stderr);
        assert_safe("/pods", &http_get(&format!("127.0.0.1:{API_PORT}"), "/pods").unwrap().body);
        let listed: Value = serde_json::from_str(&trial.node.ask("get odd -o json")).unwrap();
        assert_eq!(listed["metadata"]["annotations"]["note"], text);
    });
}
