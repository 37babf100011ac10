//! Jobs, under the agent and under `podward run`.

use serde_json::{Value, json};

use crate::harness::*;

fn job(name: &str, app: Container, spec: Value) -> Value {
    manifest(name).restart("Never").app(app).template_of("Job", spec)
}

#[test]
fn completions_run_so_many_at_once_are_retried_and_never_run_again() {
    on_node(|node| {
        let (mut agent, pods, retry) = (node.agent_with_short_back_off(), pods_of::<3>("sum"), Pod::named("sum-1-1"));
        let spec = json!({"completions": 3, "parallelism": 2, "completionMode": "Indexed"});
        agent.put("sum", &[job("sum", workload("app"), spec)]);
        pods[..2].iter().for_each(|pod| drop(pod.wait_until_ready()));
        assert_eq!(agent.pod_names(), ["sum-0", "sum-1"]);

        pods[1].exit("app", 1);
        assert_between("the retry's delay", retry.wait_for("app start") - pods[1].time("app exit"), 1.0..);
        retry.wait_until_ready();
        assert_eq!(retry.inside("app", "echo $JOB_COMPLETION_INDEX `hostname`"), "1 sum-1");
        pods[2].assert_never("app start");
        [&pods[0], &retry, &pods[2]].iter().for_each(|pod| pod.exit("app", 0));
        assert_contains(agent.wait_for_event("job_finished"), &["is complete"]);

        agent.restart();
        agent.start(plain_manifest("witness"));
        let phases: Vec<_> = agent.pods().iter().map(|pod| format!("{} {}", pod.name(), pod.phase())).collect();
        assert_eq!(phases[..4], ["sum-0 Succeeded", "sum-1 Failed", "sum-1-1 Succeeded", "sum-2 Succeeded"]);
        assert_eq!(phases.len(), 5);
        pods.iter().chain([&retry]).for_each(|pod| pod.assert_count("app start", 1));
    });
}

#[test]
fn past_its_backoff_limit_or_deadline_a_job_fails_and_stops_its_pods() {
    on_node(|node| {
        let agent = node.agent_with_short_back_off();
        let [failing, bystander] = pods_of("never");
        let restarting = manifest("restarting").restart("OnFailure").app(workload("app").exits(1));
        let jobs = [
            job("never", workload("app"), json!({"completions": 2, "parallelism": 2, "backoffLimit": 1})),
            restarting.template_of("Job", json!({"backoffLimit": 1})),
            job("late", workload("app"), json!({"activeDeadlineSeconds": 2})),
        ];
        agent.put("jobs", &jobs);
        bystander.wait_for("app start");
        [&failing, &Pod::named("never-0-1")].iter().for_each(|pod| pod.exit("app", 1));
        let reason = |name| Pod::named(name).wait_for_phase("Failed").field("reason").to_owned();
        assert_eq!(reason("never-1"), "BackoffLimitExceeded");
        assert_eq!(reason("restarting-0"), "BackoffLimitExceeded");
        assert_eq!(reason("late-0"), "DeadlineExceeded");
        bystander.wait_for("app signal SIGTERM");
        assert!(Pod::named("restarting-0").count("app exit 1") >= 2);
        let all = ["late-0", "never-0", "never-0-1", "never-1", "restarting-0"];
        holds_for(1.5, "no further try", || agent.pod_names() == all);
    });
}

#[test]
fn a_suspended_job_keeps_its_finished_completions() {
    on_node(|node| {
        let (agent, [done, interrupted]) = (node.agent(), pods_of("batch"));
        let batch = |suspend| [job("batch", workload("app"), json!({"completions": 2, "suspend": suspend}))];
        done.exit("app", 0);
        agent.put("batch", &batch(false));
        interrupted.wait_for("app start");
        agent.put("batch", &batch(true));
        interrupted.wait_until_gone();
        assert_eq!(agent.pod_names(), ["batch-0"]);

        agent.put("batch", &batch(false));
        interrupted.wait_for_nth(2, "app start");
        done.assert_count("app start", 1);
    });
}

#[test]
fn run_exits_with_the_jobs_verdict_and_not_with_a_retried_pods_code() {
    on_node(|node| {
        let settings = json!({"crashLoopBackOff": {"maxContainerRestartPeriod": "1s"}});
        let config = paths::write("config.json", settings.to_string());
        let run = |backoff_limit: u32| {
            let app = shell("app", "echo $POD; [ $POD = flaky-0-1 ] || exit 7");
            let file = paths::write("job.json", job("flaky", app, json!({"backoffLimit": backoff_limit})).to_string());
            node.podward(&["run", "--config", &config, &file]).finish()
        };
        assert_eq!(run(1).assert_code(0).stdout, "[flaky-0/app] flaky-0\n[flaky-0-1/app] flaky-0-1\n");
        assert_eq!(run(0).assert_code(7).stdout, "[flaky-0/app] flaky-0\n");
        node.assert_nothing_left();
    });
}
