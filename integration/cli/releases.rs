//! `apply --dry-run`, `apply --prune` and `diff`.

use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::harness::*;

const PRUNE: &str = "-f release.json --prune -l release=shop";

fn labelled(release: &str, mut object: Value) -> Value {
    merge(&mut object, json!({"metadata": {"labels": {"release": release}}}));
    object
}

fn write_release(objects: &[Value]) {
    let items: Vec<_> = objects.iter().map(|object| labelled("shop", object.clone())).collect();
    paths::write("release.json", json!({"kind": "List", "items": items}).to_string());
}

fn podward(node: &Node, command: &str) -> Output {
    node.podward(&command.split(' ').collect::<Vec<_>>()).finish()
}

/// Which of these the agent has.
fn held<'a>(node: &Node, names: &[&'a str]) -> Vec<&'a str> {
    let listing = node.ask("get all -A");
    names.iter().copied().filter(|name| listing.split_whitespace().any(|word| word == *name)).collect()
}

#[test]
fn prune_takes_what_the_release_has_dropped_and_leaves_data_the_folder_and_other_releases() {
    on_node(|node| {
        let mut agent = node.agent();
        let user = |name, script| {
            let data = json!({"persistentVolumeClaim": {"claimName": "data"}});
            manifest(name)
                .volume("data", data)
                .app(workload("app").mounting(&["data"]))
                .init(shell("setup", script).mounting(&["data"]))
        };
        agent.put("folder", &[labelled("shop", config_map("of-folder", json!({})))]);
        node.apply(&[labelled("blog", config_map("of-blog", json!({})))]);
        let (kept, account) = (config_map("kept", json!({})), object("ServiceAccount", "robot", json!({})));
        write_release(&[kept.clone(), account, claim("data"), user("writer", "echo precious > /data/file").object()]);
        node.ask(&format!("apply {PRUNE}"));
        let writer = Pod::named("writer");
        writer.wait_for("app start");
        let staying = ["configmap/kept", "configmap/of-blog", "configmap/of-folder"];
        let all = [&staying[..], &["pod/writer", "serviceaccount/robot"]].concat();
        wait_until("the folder is read", || held(node, &all) == all);

        let unlabelled = config_map("unlabelled", json!({})).to_string();
        for (input, cause) in [("", "no manifest found"), ("{kind: List}", "matches"), (&unlabelled, "matches")] {
            paths::write("release.json", input);
            assert_contains(node.refused(&format!("apply {PRUNE}")), &[cause]);
        }
        write_release(&[config_map("of-folder", json!({}))]);
        assert_contains(node.refused(&format!("apply {PRUNE}")), &["folder.yaml", "Nothing was applied"]);

        write_release(&[kept]);
        paths::write("more.json", unlabelled);
        let lines = [
            "configmap/kept unchanged",
            "pod/writer pruned",
            "persistentvolumeclaim/data pruned; its data stays",
            "serviceaccount/robot pruned",
        ];
        for (flag, mark) in
            [("--dry-run", " (dry run)"), ("--dry-run=server", " (server dry run)"), ("--dry-run=none", "")]
        {
            assert_eq!(held(node, &all), all);
            writer.assert_never("app signal");
            let output = podward(node, &format!("apply {PRUNE} -f more.json {flag}")).assert_code(0);
            assert_eq!(output.stdout, lines.map(|line| format!("{line}{mark}\n")).concat());
            assert_contains(output.stderr, &["configmap/unlabelled is left out"]);
        }
        writer.wait_for("app signal SIGTERM");
        writer.wait_until_gone();
        agent.restart();
        assert_eq!(held(node, &[&all[..], &["configmap/unlabelled"]].concat()), staying);
        assert_eq!(agent.start(user("reader", "true")).inside("app", "cat /data/file"), "precious");
    });
}

#[test]
fn diff_shows_what_apply_would_do_and_no_value_of_a_secret() {
    on_node(|node| {
        let _agent = node.agent();
        let settings = |colour| config_map("settings", json!({"colour": colour}));
        let keys = |password| secret("keys", json!({"password": password, "user": "hunter0"}));
        write_release(&[settings("red"), keys("hunter1"), secret("old", json!({"token": "hunter3"}))]);
        node.ask(&format!("apply {PRUNE}"));
        assert_eq!(node.ask(&format!("diff {PRUNE}")), "");

        write_release(&[settings("blue"), keys("hunter2"), config_map("new", json!({}))]);
        let output = podward(node, &format!("diff {PRUNE}")).assert_code(1);
        let pruned = "--- live/default/secret/old\n+++ /dev/null\n";
        let created = "--- /dev/null\n+++ given/default/configmap/new\n";
        assert_contains(&output.stdout, &["-  colour: red\n+  colour: blue\n", "+  password: ", pruned, created]);
        assert!(!format!("{output:?}").contains("hunter") && !output.stdout.contains("+  user"), "{output:?}");
        let without_prune = podward(node, "diff -f release.json").assert_code(1).stdout;
        assert_eq!(output.stdout.split_once(pruned).unwrap().0, without_prune);

        node.ask(&format!("apply {PRUNE}"));
        assert_eq!(node.ask(&format!("diff {PRUNE}")), "");
    });
}

const PAGE_TEMPLATE: &str = r#"apiVersion: v1
kind: ConfigMap
metadata:
  name: page-{{ .Values.page }}
  labels:
    {{- include "shop.labels" . | nindent 4 }}
data:
  index.html: {{ .Values.page }}
"#;

/// Serves the ConfigMap, and gives its open requests a moment after SIGTERM.
const SERVER: &str = "trap 'sleep 1; exit' TERM; httpd -f -p 80 -h /page & wait";

fn helm(args: &[&str]) -> Command {
    let mut helm = Command::new(paths::program("helm"));
    helm.args(args).current_dir(paths::SCRATCH).env("HOME", paths::SCRATCH);
    helm
}

/// `helm template ... | podward ...`, for the version of the chart that serves `page`.
fn piped(node: &Node, page: &str, helm_flags: &[&str], command: &str) -> Output {
    let values = json!({
        "page": page,
        "image": {"repository": "podward.test/shop", "tag": "1"},
        "volumes": [{"name": "page", "configMap": {"name": format!("page-{page}")}}],
        "volumeMounts": [{"name": "page", "mountPath": "/page"}],
        "readinessProbe": {"periodSeconds": 1, "timeoutSeconds": 20},
        "livenessProbe": {"timeoutSeconds": 20},
    });
    let values = paths::write("values.json", values.to_string());
    let mut template = helm(&["template", "demo", "./shop", "--values", &values]);
    let mut rendering = template.args(helm_flags).stdout(Stdio::piped()).spawn().unwrap();
    let words: Vec<_> = command.split(' ').collect();
    let output = node.podward_command(&words).stdin(rendering.stdout.take().unwrap()).output().unwrap();
    assert!(rendering.wait().unwrap().success());
    let [stdout, stderr] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    Output { code: output.status.code(), stdout, stderr }
}

/// scripts/test provides Helm for the tests whose names begin so.
#[test]
fn helm_chart_is_installed_upgraded_pruned_and_removed_and_answers_throughout() {
    on_node(|node| {
        let image = Image::named("podward.test/shop:1").with(json!({"Cmd": ["sh", "-c", SERVER]}));
        node.containerd().import(&[image]);
        let agent = node.agent();
        assert!(helm(&["create", "shop"]).output().unwrap().status.success());
        paths::write("shop/templates/page.yaml", PAGE_TEMPLATE);
        assert_contains(piped(node, "one", &[], "check -").assert_code(0).stderr, &["no effect", "--skip-tests"]);
        let release = |page, command: &str| piped(node, page, &["--skip-tests"], command);
        let prune = "-f - --prune -l app.kubernetes.io/instance=demo";

        assert_contains(release("one", &format!("apply {prune}")).assert_code(0).stdout, &["demo-shop created"]);
        let service: Value = serde_json::from_str(&node.ask("get service demo-shop -o json")).unwrap();
        let address = format!("{}:80", service["spec"]["clusterIP"].as_str().unwrap());
        let visit = move || front_page(&address);
        assert_eq!(wait_for("the first answer", || visit().ok()), "one");

        let is_over = Arc::new(AtomicBool::new(false));
        let load = std::thread::spawn({
            let (is_over, visit, mut answers) = (is_over.clone(), visit.clone(), Vec::new());
            move || loop {
                let is_last = is_over.load(Ordering::Relaxed);
                answers.push(visit());
                if is_last {
                    return answers;
                }
                let_pass(0.01);
            }
        });
        let diff = release("two", &format!("diff {prune}")).assert_code(1).stdout;
        assert_contains(diff, &["name: page-two\n", "--- live/default/configmap/page-one\n+++ /dev/null"]);
        let lines = release("two", &format!("apply {prune}")).assert_code(0).stdout;
        assert_contains(lines, &["page-two created", "deployment/demo-shop configured", "page-one pruned"]);
        wait_until("only the new pod is left", || visit().is_ok_and(|page| page == "two") && agent.pods().len() == 1);
        is_over.store(true, Ordering::Relaxed);
        let answers = load.join().unwrap();

        let all = [
            "configmap/page-one",
            "configmap/page-two",
            "deployment/demo-shop",
            "service/demo-shop",
            "serviceaccount/demo-shop",
        ];
        assert_eq!(held(node, &all), all[1..]);
        release("two", "delete -f -").assert_code(0);
        assert_eq!((held(node, &all), agent.pod_names()), (vec![], vec![]));
        node.assert_nothing_left();

        let failed: Vec<_> = answers.iter().filter(|answer| !matches!(answer.as_deref(), Ok("one" | "two"))).collect();
        assert!(failed.is_empty(), "of {} requests during the upgrade, these failed: {failed:#?}", answers.len());
        assert_eq!([&answers[0], &answers[answers.len() - 1]].map(Result::as_deref), [Ok("one"), Ok("two")]);
    });
}
