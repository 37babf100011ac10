//! What only a cluster does to a pod: edits, ephemeral containers, readiness gates, and a phase after a delete.

use super::*;
use crate::pod::ConditionKind::{ContainersReady, Ready};

const APPS: &str = "restartPolicy: Never, initContainers: [{@proxy, SIDECAR}], containers: [{@app}, {@other}]";

pub fn bound_pod(spec: &str) -> Arc<Pod> {
    let json = manifest::parse_json_value("test", document(&format!("nodeName: node, {spec}")).as_bytes()).unwrap();
    Arc::new(manifest::read_bound_pod(&json).0.unwrap())
}

pub fn simulate_bound(spec: &str, scripts: &[(&str, Script)]) -> Run {
    simulate_pod(Settings { is_replaced_elsewhere: true, ..Settings::default() }, bound_pod(spec), scripts)
}

impl Run {
    /// A container that is added follows `script`.
    fn edit(&mut self, spec: &str, script: Script) -> &mut Self {
        let pod = bound_pod(spec);
        self.model.scripts.resize(pod.spec.container_count(), script);
        self.model.pod = pod.clone();
        let now = self.now();
        self.machine.as_mut().expect("the agent is up").edit(pod, now);
        self.give(Input::Tick);
        self
    }
}

fn with_new_image(spec: &str) -> String {
    spec.replace("@app", "image: 'i:2', name: app")
}

#[test]
fn an_image_edit_restarts_that_container_alone_whatever_the_policy() {
    let mut run = simulate_bound(APPS, &[("app", lingers(2.0))]);
    run.until(10.0).edit(&with_new_image(APPS), Script::default()).until(11.0);
    assert_eq!(run.container("app").image, "i:1");
    run.until(100.0);
    assert_eq!(run.trace("SIG|exit|app start"), "0 app start, 10 app SIGTERM, 12 app exit 0, 12 app start");
    assert_eq!((run.container("app").image.as_str(), run.container("app").restart_count), ("i:2", 1));
}

#[test]
fn an_image_edit_ends_a_crash_loops_wait_and_a_pull() {
    let mut run = simulate_bound("containers: [{@app}]", &[("app", exits(1.0, &[1]))]);
    run.until(5.0).edit(&with_new_image("containers: [{@app}]"), Script::default()).until(5.5);
    assert_eq!(run.times("start"), [0.0, 1.0, 5.0]);

    let hanging = Script { has_image: false, pull: Response::HANG, ..Script::default() };
    let mut run = simulate_bound("containers: [{@app}]", &[("app", hanging)]);
    run.until(5.0).edit(&with_new_image("containers: [{@app}]"), Script::default()).until(6.0);
    assert_eq!(run.times("pull"), [0.0, 5.0]);
}

#[test]
fn an_ephemeral_container_runs_once_and_bears_on_nothing() {
    let spec = "initContainers: [{@proxy, SIDECAR}], containers: [{@app}]";
    let mut run = simulate_bound(spec, &[]);
    run.until(10.0).edit(&format!("{spec}, ephemeralContainers: [{{@first}}]"), exits(1.0, &[3])).until(20.0);
    assert_eq!((run.times("first start"), run.state("first").as_str()), (vec![10.0], "Error 3"));
    assert!(run.status().holds(Ready) && run.events_of(EventKind::PodNotReady).is_empty());

    // A shell that ignores its signal holds up no sidecar.
    run.edit(&format!("{spec}, ephemeralContainers: [{{@first}}, {{@shell}}]"), deaf()).delete().until(200.0);
    assert_eq!(
        run.trace("proxy SIG|shell SIGTERM|shell exit"),
        "100 shell SIGTERM, 100 proxy SIGTERM, 130 shell exit 137"
    );
    assert_eq!(run.status().phase, Phase::Succeeded);
}

#[test]
fn an_ephemeral_container_waits_for_its_target_and_is_created_with_its_id() {
    let spec = "containers: [{@app}]";
    let mut run = simulate_bound(spec, &[("app", Script { has_image: false, pull: takes(20.0), ..Script::default() })]);
    let edited = format!("{spec}, ephemeralContainers: [{{@shell, targetContainerName: app}}]");
    run.until(1.0).edit(&edited, Script::default()).until(19.0);
    assert_eq!(run.state("shell"), "CreateContainerConfigError");
    assert_eq!(run.causes_of(EventKind::ContainerFailed), ["its target app is not running"]);
    assert_eq!(run.until(30.0).state("shell"), "running");
    let app = run.running_id(0);
    assert_eq!(run.count_calls(|call| matches!(call, Call::Create { container: 1, target, .. } if *target == app)), 1);
}

#[test]
fn a_pod_that_ended_elsewhere_is_deleted_unless_it_has_an_outcome_or_a_delete() {
    let mut run = simulate_bound(APPS, &[("app", deaf())]);
    run.until(10.0).give(Input::EndedElsewhere);
    assert_eq!(run.until(99.0).trace("app SIG"), "10 app SIGTERM, 40 app SIGKILL");
    assert_eq!(run.machine().stage(), Stage::Gone);

    let mut run = simulate_bound(APPS, &[("app", exits(1.0, &[0])), ("other", exits(1.0, &[0]))]);
    run.until(10.0).give(Input::EndedElsewhere);
    assert_eq!(run.until(99.0).machine().stage(), Stage::Released);

    let mut run = simulate_bound(APPS, &[("app", deaf())]);
    run.until(10.0).give(Input::Delete(Grace::Seconds(60)));
    run.give(Input::EndedElsewhere);
    assert_eq!(run.until(99.0).times("app SIGKILL"), [70.0]);
}

#[test]
fn a_deleted_pod_keeps_its_record_while_a_status_is_owed() {
    let mut run = simulate_bound(APPS, &[]);
    run.give(Input::StatusOwed(true));
    assert_eq!(run.delete().until(200.0).machine().stage(), Stage::Released);
    assert!(run.holds_nothing() && !run.faults.calls.contains(&Call::Purge));
    run.give(Input::StatusOwed(false));
    assert_eq!(run.until(200.0).machine().stage(), Stage::Gone);
}

#[test]
fn a_closed_gate_keeps_the_pod_unready_and_says_so() {
    let mut run = simulate_bound("readinessGates: [{conditionType: lb}], containers: [{@app}]", &[]);
    run.until(10.0);
    assert_eq!([ContainersReady, Ready].map(|kind| run.status().holds(kind)), [true, false]);
    assert!(run.why().contains("readiness gates are closed: lb"), "{}", run.why());
    run.give(Input::Gates { closed: Vec::new() });
    assert!(run.status().holds(Ready));
}

#[test]
fn a_deleted_pod_of_a_cluster_ends_by_its_apps_exit_codes() {
    let phase = |scripts: &[(&str, Script)]| simulate_bound(APPS, scripts).delete().until(200.0).status().phase;
    assert_eq!(phase(&[("proxy", deaf())]), Phase::Succeeded);
    assert_eq!(phase(&[("other", deaf())]), Phase::Failed);
    assert_eq!(
        phase(&[("proxy", Script { has_image: false, pull: Response::HANG, ..Script::default() })]),
        Phase::Failed
    );
}

#[test]
fn an_ephemeral_container_that_cannot_be_run_is_left_out_and_spoils_nothing() {
    let spec = "nodeName: node, containers: [{@app}], imagePullSecrets: [{name: myKey}], \
                ephemeralContainers: [{name: bad, image: Busybox}, {@good}]";
    let (pod, warnings) = manifest::read_bound_pod(&manifest::parse_json_value("", document(spec).as_bytes()).unwrap());
    assert_eq!(pod.unwrap().spec.container_names(), "app, good");
    assert!(matches!(&warnings[..], [one, two] if one.contains("Busybox") && two.contains("myKey")), "{warnings:?}");
}
