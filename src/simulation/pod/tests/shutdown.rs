//! The host's shutdown.

use super::cluster::simulate_bound;
use super::*;

const SHOP: &str =
    "restartPolicy: Never, initContainers: [{@setup}, {@mesh, SIDECAR}, {@logs, SIDECAR}], containers: [{@web}]";

fn scripts() -> [(&'static str, Script); 3] {
    [("setup", exits(1.0, &[0])), ("web", lingers(2.0)), ("logs", lingers(1.0))]
}

fn shut_down(mut run: Run, limit: f64) -> Run {
    run.until(100.0).give(Input::Shutdown(secs(limit)));
    run
}

#[test]
fn a_local_pod_stops_in_order_stays_down_and_is_back_after_the_boot() {
    let mut run = shut_down(simulate(SHOP, &scripts()), 45.0);
    run.until(101.0).crash().restart_agent().until(500.0);
    assert_eq!(run.trace("SIG"), "100 web SIGTERM, 102 logs SIGTERM, 103 mesh SIGTERM");
    assert!(run.machine().stage() == Stage::Suspended && run.model.sandboxes.is_empty() && run.model.is_prepared);
    assert!(run.why().contains("after the next boot"), "{}", run.why());

    run.cut_power(false).start_containerd().restart_agent().until(600.0);
    assert_eq!(run.trace("setup start|web start"), "0 setup start, 1 web start, 500 setup start, 501 web start");
    assert_eq!(run.status().phase, Phase::Running);
}

#[test]
fn a_pod_has_the_shorter_of_its_own_grace_and_its_groups_time() {
    for (limit, killed) in [(10.0, 110.0), (45.0, 130.0)] {
        let mut run = shut_down(simulate("containers: [{@app}]", &[("app", deaf())]), limit);
        assert_eq!(run.until(200.0).times("exit 137"), [killed]);
    }
    let mut run = simulate("containers: [{@app}]", &[("app", deaf())]);
    run.delete().give(Input::Shutdown(secs(5.0)));
    assert_eq!(run.until(200.0).times("exit 137"), [105.0]);
}

#[test]
fn a_shutdown_that_is_called_off_brings_the_pod_back_and_a_delete_does_not() {
    for called_off_at in [101.0, 150.0] {
        let mut run = shut_down(simulate(SHOP, &scripts()), 45.0);
        run.until(called_off_at).give(Input::ShutdownCalledOff);
        assert_eq!(run.until(200.0).times("web start"), [1.0, called_off_at.max(103.0) + 1.0]);
    }
    let mut run = shut_down(simulate(SHOP, &scripts()), 45.0);
    run.until(150.0).give(Input::Delete(Grace::FromSpec));
    assert!(run.until(200.0).machine().stage() == Stage::Gone && run.holds_nothing());
}

#[test]
fn a_pod_of_a_cluster_fails_unless_it_had_succeeded() {
    let mut run = shut_down(simulate_bound(SHOP, &scripts()), 45.0);
    let status = run.until(200.0).status();
    assert_eq!((status.phase, status.reason.as_deref()), (Phase::Failed, Some("Terminated")));
    assert_eq!(run.trace("SIG"), "100 web SIGTERM, 102 logs SIGTERM, 103 mesh SIGTERM");

    let finishing = [("setup", exits(1.0, &[0])), ("web", exits(98.0, &[0])), ("logs", lingers(10.0))];
    assert_eq!(shut_down(simulate_bound(SHOP, &finishing), 45.0).until(200.0).status().phase, Phase::Succeeded);
}

#[test]
fn a_shutdown_is_no_failure_of_a_job_even_if_the_host_does_not_wait_for_its_end() {
    let [setup, _, logs] = scripts();
    let dies = Script { on_signal: Some((secs(2.0), 143)), ..Script::default() };
    for host_goes_down_at in [101.0, 150.0] {
        let mut run = shut_down(simulate(SHOP, &[setup.clone(), logs.clone(), ("web", dies.clone())]), 45.0);
        run.until(host_goes_down_at);
        assert_eq!(run.machine().progress().retries, 0);
        run.cut_power(true).restart_agent().until(300.0);
        assert_eq!((run.state("web").as_str(), run.machine().progress().retries), ("running", 0));
    }
}

#[test]
fn hooks_and_order_get_their_second_if_the_time_ran_out_before_the_stop_could_begin() {
    let spec = "initContainers: [{@mesh, SIDECAR}], containers: [{@web, lifecycle: {preStop: {EXEC}}}]";
    for is_deleted_too in [false, true] {
        let mut run = simulate(spec, &[("web", Script { pre_stop: takes(0.5), ..lingers(0.25) })]);
        run.until(100.0).stop_containerd().give(Input::Shutdown(secs(5.0)));
        if is_deleted_too {
            run.remove_manifest();
        }
        run.until(110.0).start_containerd().until(120.0);
        assert_eq!(run.trace("web preStop|SIG"), "110 web preStop, 110.5 web SIGTERM, 110.75 mesh SIGTERM");
    }
}
