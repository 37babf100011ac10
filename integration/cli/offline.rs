//! The commands that need neither root nor containerd, and the help.

use std::process::Command;

use serde_json::json;

use crate::harness::*;

fn podward(args: &[&str]) -> (Option<i32>, String, String) {
    let output = Command::new(paths::podward()).args(args).output().unwrap();
    (output.status.code(), String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn explain_gives_the_order_and_the_arithmetic_and_warns_of_traps() {
    let manifest = "apiVersion: v1
kind: Pod
metadata: {name: shop}
spec:
  terminationGracePeriodSeconds: 20
  initContainers:
  - {name: migrate, image: 'a:1'}
  - {name: proxy, image: 'a:1', restartPolicy: Always, startupProbe: {tcpSocket: {port: 1}, periodSeconds: 2}}
  - {name: logs, image: 'a:1', restartPolicy: Always}
  containers:
  - name: web
    image: 'a:1'
    lifecycle: {preStop: {sleep: {seconds: 5}}}
    livenessProbe: {httpGet: {port: 80}}
  - {name: cache, image: 'a:1', lifecycle: {stopSignal: SIGINT}, readinessProbe: {exec: {command: [x]}, failureThreshold: 2000000000}}
";
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, manifest).unwrap();
    let (code, explained, warnings) = podward(&["explain", file.path().to_str().unwrap()]);
    assert_eq!(code, Some(0), "{warnings}");
    let lines: Vec<String> =
        explained.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    let expected = [
        "1. migrate init, once the sandbox is up\n2. proxy sidecar, once migrate has exited with code 0\n\
         3. logs sidecar, once the startup probe of proxy has passed\n4. web app, as soon as logs runs\n",
        "2. web, cache (SIGINT) are signalled\n3. logs is signalled, after the exit of web, cache\n4. proxy is signalled, after the exit of logs\n",
        "at 0s the stop signal to cache\nat 5s the stop signal to web\nat 20s SIGKILL to web, cache\n\
         at 20s the stop signal to logs, proxy\nat 22s SIGKILL to logs, proxy\n",
        "proxy startup it is allowed 6s to start",
        "web liveness a hang is detected within 31s, and the container is gone within 51s",
        "cache readiness a hang makes it not ready within more than",
    ];
    assert_contains(lines.join("\n"), &expected);
    assert_contains(warnings, &["initContainers[2]", "startup", "timeoutSeconds"]);
}

#[test]
fn wrong_usage_of_prune_and_until_is_refused_before_anything_is_done() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let job = |name, spec| plain_manifest(name).restart("Never").template_of("Job", spec);
    let jobs = [job("tests", json!({})), job("held", json!({"suspend": true}))];
    std::fs::write(&file, json!({"kind": "List", "items": jobs}).to_string()).unwrap();
    let root = tempfile::tempdir().unwrap();
    for (command, code, cause) in [
        ("apply --prune -f", 2, "--selector"),
        ("diff --prune -l app=a,, -f", 2, "is not a selector"),
        ("apply --dry-run=yes -f", 2, "client, server"),
        ("run --until deploy/tests", 2, "job/tests"),
        ("run --until job/test", 1, "which is not in the files; they have job/tests, job/held"),
        ("run --until job/held", 1, "would never end"),
    ] {
        let rest = [file.path().to_str().unwrap(), "--root-dir", root.path().to_str().unwrap()];
        let (found, _, stderr) = podward(&command.split(' ').chain(rest).collect::<Vec<_>>());
        assert_eq!(found, Some(code), "{command}: {stderr}");
        assert_contains(stderr, &[cause]);
    }
    assert!(paths::entries(&root).is_empty());
}

#[test]
fn every_command_has_help_with_an_example_and_is_in_the_manual() {
    let (help, manual) = (podward(&["--help"]).1, paths::read(paths::repository("docs/commands.md")));
    let listed = help.split("Commands:\n").nth(1).unwrap().lines().take_while(|line| !line.is_empty());
    let commands: Vec<&str> = listed
        .filter(|line| !line.starts_with("   "))
        .filter_map(|line| line.split_whitespace().next())
        .filter(|name| *name != "help")
        .collect();
    assert!(commands.starts_with(&["run"]) && commands.ends_with(&["completions"]), "{commands:?}");
    for command in commands {
        let first =
            [("image", "import"), ("rollout", "status"), ("create", "job")].into_iter().find(|it| it.0 == command);
        let words: Vec<_> = [command].into_iter().chain(first.map(|it| it.1)).collect();
        let help = podward(&[&words[..], &["--help"]].concat()).1;
        assert_contains(&help, &["Example", &format!("podward {}", words.join(" "))]);
        assert_contains(&manual, &[&format!("`{command}")]);
        let flags = help
            .split(|c: char| !c.is_ascii_lowercase() && c != '-')
            .filter(|word| word.starts_with("--") && word.len() > 2);
        flags.for_each(|flag| assert!(manual.contains(flag), "{flag} of {command} is not in the manual"));
    }
    assert_contains(podward(&["completions", "bash"]).1, &["--grace-period"]);
    assert_eq!(podward(&["logs"]).0, Some(2));
}

#[test]
fn the_manual_lists_every_event_of_the_log_and_every_metric() {
    let manual = paths::read(paths::repository("docs/logs.md"));
    let sources = paths::descendants(paths::repository("src")).into_iter().map(paths::read).collect::<String>();
    let named_after = |start: &'static str| {
        sources.split(start).skip(1).filter_map(|rest| rest.trim_start().strip_prefix('"')?.split('"').next())
    };
    let kinds = sources.split("pub enum EventKind {").nth(1).unwrap().split('}').next().unwrap().split(',');
    let snake = |name: &str| {
        name.trim()
            .chars()
            .map(|c| if c.is_uppercase() { format!("_{}", c.to_lowercase()) } else { c.into() })
            .collect::<String>()
    };
    let events = kinds.filter_map(|kind| Some(snake(kind).strip_prefix('_')?.to_owned()));
    let names: Vec<String> = (events
        .chain(named_after("event =").chain(named_after("Problem::new(")).map(String::from)))
    .chain(named_after("add(r,").map(|metric| format!("podward_{metric}")))
    .collect();
    assert!(names.len() > 70, "{names:?}");
    names.iter().for_each(|name| assert!(manual.contains(&format!("`{name}")), "{name} is not in docs/logs.md"));
}
