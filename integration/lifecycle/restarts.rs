//! Restart policies, restart rules and the back-off between restarts.

use serde_json::json;

use crate::harness::*;

#[test]
fn the_pods_policy_decides_which_exits_are_restarted() {
    on_node(|node| {
        let agent = node.agent();
        let pods = [("Always", 2, 2), ("OnFailure", 1, 2), ("Never", 1, 1)].map(|(policy, good_runs, bad_runs)| {
            let pod = manifest(&policy.to_lowercase()).restart(policy);
            let pod = pod.app(workload("good").exits("0,stay")).app(workload("bad").exits("1,stay"));
            (agent.add(pod), [("good", good_runs), ("bad", bad_runs)])
        });
        for (pod, expected) in &pods {
            assert_runs(pod, expected);
        }
    });
}

#[test]
fn a_containers_policy_overrides_the_pods() {
    on_node(|node| {
        let agent = node.agent();
        let eager = manifest("eager").restart("Never").app(workload("retried").restart("OnFailure").exits("1,stay"));
        let eager = agent.add(eager.app(workload("renewed").restart("Always").exits("0,stay")));
        let calm = agent.add(manifest("calm").restart("Always").app(workload("once").restart("Never").exits("1,stay")));

        assert_runs(&eager, &[("retried", 2), ("renewed", 2)]);
        assert_runs(&calm, &[("once", 1)]);
        calm.wait_for_phase("Failed");
    });
}

#[test]
fn rules_restart_by_exit_code_and_the_policy_decides_the_rest() {
    let with_rule = |name, operator, plan| {
        let rule = json!({"action": "Restart", "exitCodes": {"operator": operator, "values": [42, 43]}});
        workload(name).restart("Never").with(json!({"restartPolicyRules": [rule]})).exits(plan)
    };
    on_node(|node| {
        let agent = node.agent_with_short_back_off();
        let pod = manifest("rules").app(with_rule("in", "In", "42,43,1,stay"));
        let pod = agent.add(pod.app(with_rule("not-in", "NotIn", "0,43,stay")));

        let status = pod.wait_for_phase("Failed");
        assert_eq!(pod.details("in exit"), ["42", "43", "1"]);
        assert_eq!(pod.details("not-in exit"), ["0", "43"]);
        assert_eq!(status.container("in").restarts(), 2);
    });
}

#[test]
fn the_policy_none_is_read_as_never() {
    on_node(|node| {
        let pod = node.agent().add(manifest("none").restart("None").app(workload("app").exits("1,stay")));
        pod.wait_for_phase("Failed");
        pod.assert_count("app start", 1);
    });
}

#[test]
fn back_off_is_nothing_then_ten_seconds_then_twenty_and_shows_at_once() {
    on_node(|node| {
        let pod = node.agent().add(manifest("loop").app(workload("app").exits("1,1,1,stay")));
        pod.wait_for_nth(2, "app exit");
        let status = pod.wait_until("the first back-off", |status| {
            status.container("app").waiting_message().starts_with("back-off 10s restarting failed container=app")
        });
        assert_eq!(status.phase(), "Running");
        assert_eq!(status.container("app").state(), "waiting CrashLoopBackOff");
        assert_eq!(status.container("app").last_state(), "terminated Error 1");

        pod.wait_for_restart("app", 3);
        pod.wait_for_nth(4, "app start");
        let pauses = pauses_between_runs(&pod);
        assert_between("the first pause", pauses[0], ..10.0);
        assert_between("the second pause", pauses[1], 10.0..20.0);
        assert_between("the third pause", pauses[2], 20.0..40.0);
    });
}

#[test]
fn the_configured_maximum_caps_the_back_off_which_successes_get_too() {
    on_node(|node| {
        let agent = node.agent_with(json!({"crashLoopBackOff": {"maxContainerRestartPeriod": "2s"}}));
        let pod = agent.add(manifest("capped").app(workload("app").exits("0,1,0,1,0,stay")));
        pod.wait_for_nth(6, "app start");
        for pause in &pauses_between_runs(&pod)[1..] {
            assert_between("a capped pause", *pause, 2.0..10.0);
        }
    });
}

/// Containers that run twice stay the second time; the others have ended for good.
#[track_caller]
fn assert_runs(pod: &Pod, expected: &[(&str, usize)]) {
    for &(name, runs) in expected {
        pod.wait_for_nth(runs, &format!("{name} start"));
        let settled = if runs == 1 { "terminated" } else { "running" };
        pod.wait_until(settled, |status| status.container(name).state().starts_with(settled));
    }
    holds_for(1.0, "no further run", || {
        expected.iter().all(|(name, runs)| pod.count(&format!("{name} start")) == *runs)
    });
}

fn pauses_between_runs(pod: &Pod) -> Vec<f64> {
    pod.times("app exit").iter().zip(&pod.times("app start")[1..]).map(|(exit, start)| start - exit).collect()
}
