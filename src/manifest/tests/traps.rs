//! Each trap, beside the nearest settings that are none.

use super::file_sets::read_folder;
use super::{clean, messages, pod};
use crate::manifest::Severity;

/// `template` is a trap with `bad` in place of `@`, and is none with `good`.
#[track_caller]
fn assert_trap(template: &str, bad: &str, good: &str, cause: &str) {
    let read = |filling| read_folder(&[("f.yaml", &template.replace('@', filling))], None);
    let loaded = read(bad);
    let [found] = &loaded.diagnostics[..] else { panic!("{:#?}", messages(&loaded)) };
    assert!(found.trap && found.severity == Severity::Warning && found.cause.contains(cause), "{found}");
    assert!(!found.fix.is_empty());
    assert_eq!(messages(&read(good)), [""; 0]);
    assert_eq!(clean(template.replace('@', bad)), loaded.objects, "only read_all reports traps");
}

#[test]
fn probe_traps() {
    let liveness = |spec, more: &str| pod(spec, &format!("livenessProbe: {{exec: {{command: [ok]}}, {more}}}"));
    let with_readiness = liveness("", "timeoutSeconds: 2}, readinessProbe: {timeoutSeconds: 2, exec: {command: [@]}");
    assert_trap(&with_readiness, "ok", "ready", "the same check");
    assert_trap(&liveness("", "timeoutSeconds: 2, initialDelaySeconds: @"), "30", "29", "30 s delay");
    assert_trap(&liveness("", "@"), "", "timeoutSeconds: 1", "1 s by default");
    assert_trap(&liveness("", "timeoutSeconds: 1, periodSeconds: @"), "1", "2", "29 ms");
    assert_trap(&pod("", "livenessProbe: {timeoutSeconds: 1, @: {port: 80}}"), "tcpSocket", "httpGet", "hangs");
    let long_grace = liveness("terminationGracePeriodSeconds: 300", "timeoutSeconds: 1, @");
    assert_trap(&long_grace, "", "terminationGracePeriodSeconds: 5", "300 s grace");
}

#[test]
fn a_pre_stop_sleep_that_uses_up_the_grace() {
    let hook = |handler| pod("", &format!("lifecycle: {{preStop: {{{handler}}}}}"));
    assert_trap(&hook("sleep: {seconds: @}"), "30", "25", "uses up the 30 s");
    assert_trap(&hook("exec: {command: [/bin/sleep, '@']}"), "45", "5", "uses up the 30 s");
    assert_trap(&hook("exec: {command: [sh, -c, 'drain;sleep @&&quit']}"), "1m", "10s", "uses up the 30 s");
}

#[test]
fn a_sidecar_with_no_startup_probe() {
    let template = pod("initContainers: [{name: s, image: i, restartPolicy: Always, @}]", "");
    assert_trap(&template, "", "startupProbe: {tcpSocket: {port: 80}, timeoutSeconds: 1}", "no startup probe");
}
