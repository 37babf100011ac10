//! Settings that are valid but often go wrong in use.

use super::field::Field;
use crate::spec::{Container, Hook, Probe, ProbeHandler, ProbeKind, Role};

/// From here on, a liveness probe's delay is standing in for a startup probe.
const LONG_DELAY_SECONDS: u32 = 30;
const LONG_GRACE_SECONDS: u32 = 60;
/// What a container gets between the signal and SIGKILL even when the grace period is spent.
const SIGNAL_FLOOR_SECONDS: f64 = 2.0;

/// `field` is what `container` was read from, and `grace` is its pod's grace period.
pub fn check(container: &Container, field: &Field, role: Role, grace: u32) {
    if let Some(liveness) = container.probe(ProbeKind::Liveness) {
        check_liveness(container, liveness, &probe_field(field, ProbeKind::Liveness), grace);
    }
    check_timing(container, field);
    check_pre_stop(container, field, grace);
    if role == Role::Sidecar && container.startup_probe.is_none() {
        trap(
            field,
            "this sidecar has no startup probe, so the next container may start before it is able to serve",
            "add a startupProbe; a readiness probe does not hold the start back",
        );
    }
}

fn trap(field: &Field, cause: impl Into<String>, fix: impl Into<String>) {
    field.report.add_trap(field.finding(cause, fix));
}

fn probe_field<'a>(container: &Field<'a>, kind: ProbeKind) -> Field<'a> {
    container.child(&format!("{kind}Probe"))
}

fn check_liveness(container: &Container, liveness: &Probe, field: &Field, grace: u32) {
    if container.probe(ProbeKind::Readiness).is_some_and(|readiness| readiness.handler == liveness.handler) {
        trap(
            field,
            "liveness and readiness make the same check, so a container that is only busy or waiting is restarted",
            "let liveness check only what a restart would cure",
        );
    }
    let delay = liveness.initial_delay_seconds;
    if delay >= LONG_DELAY_SECONDS && container.startup_probe.is_none() {
        trap(
            &field.child("initialDelaySeconds"),
            format!("a fixed {delay} s delay leaves a quick start unwatched and still kills a slow one"),
            "replace it with a startupProbe",
        );
    }
    if matches!(liveness.handler, ProbeHandler::TcpSocket(_)) {
        trap(
            &field.child("tcpSocket"),
            "the kernel accepts connections for a process that hangs, so this probe goes on passing",
            "use httpGet, grpc or exec, which need an answer",
        );
    }
    if grace > LONG_GRACE_SECONDS && liveness.termination_grace_period_seconds.is_none() {
        trap(
            field,
            format!(
                "a hung container that fails this probe gets the pod's whole {grace} s grace before it is replaced"
            ),
            "give the probe a short terminationGracePeriodSeconds of its own",
        );
    }
}

fn check_timing(container: &Container, field: &Field) {
    for kind in ProbeKind::ALL {
        let Some(probe) = container.probe(kind) else { continue };
        let field = probe_field(field, kind);
        if field.child("timeoutSeconds").is_null() {
            trap(
                &field,
                "the timeout is 1 s by default, which a healthy container can miss on a busy machine",
                "set timeoutSeconds, to 1 if that is what you want",
            );
        }
        // A startup probe ends, so its cost does not add up.
        if kind != ProbeKind::Startup && probe.period_seconds == 1 && matches!(probe.handler, ProbeHandler::Exec(_)) {
            trap(
                &field.child("periodSeconds"),
                "each exec probe costs about 29 ms of CPU, so one a second takes 3% of a core",
                "probe less often, or use httpGet or grpc",
            );
        }
    }
}

fn check_pre_stop(container: &Container, field: &Field, grace: u32) {
    let sleep = match container.lifecycle.pre_stop.as_deref() {
        Some(Hook::Sleep { seconds }) => f64::from(*seconds),
        Some(Hook::Exec(exec)) => longest_sleep(&exec.command),
        _ => return,
    };
    if sleep > 0.0 && f64::from(grace) - sleep < SIGNAL_FLOOR_SECONDS {
        trap(
            &field.child("lifecycle").child("preStop"),
            format!("the hook's sleep uses up the {grace} s grace period, leaving 2 s between the signal and SIGKILL"),
            "sleep less, or raise terminationGracePeriodSeconds to cover the sleep and the shutdown",
        );
    }
}

/// The seconds of the longest `sleep N` in a command or in a script that it hands to a shell.
fn longest_sleep(command: &[String]) -> f64 {
    let words = (command.iter())
        .flat_map(|argument| argument.split(|c: char| c.is_whitespace() || ";&|()'\"".contains(c)))
        .filter(|word| !word.is_empty());
    (words.clone().zip(words.skip(1)))
        .filter(|(program, _)| program.rsplit('/').next() == Some("sleep"))
        .filter_map(|(_, duration)| seconds_in(duration))
        .fold(0.0, f64::max)
}

fn seconds_in(duration: &str) -> Option<f64> {
    [("", 1.0), ("s", 1.0), ("m", 60.0), ("h", 3600.0), ("d", 86400.0)]
        .into_iter()
        .find_map(|(unit, seconds)| Some(duration.strip_suffix(unit)?.parse::<f64>().ok()? * seconds))
}
