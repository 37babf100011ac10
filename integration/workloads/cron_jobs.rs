//! CronJobs on the real clock, and the Jobs' own rules that they lean on.

use serde_json::{Value, json};

use crate::harness::*;

fn job(name: &str, app: Container, spec: Value) -> Value {
    manifest(name).restart("Never").app(app).template_of("Job", spec)
}

fn cron_job(app: Container, mut spec: Value) -> Value {
    spec["jobTemplate"] = json!({"spec": job("backup", app, json!({}))["spec"]});
    object("CronJob", "backup", json!({"spec": spec}))
}

fn jobs(node: &Node) -> Vec<String> {
    node.ask("get jobs -o name").lines().map(|line| line.trim_start_matches("job/").to_owned()).collect()
}

#[test]
fn a_tick_runs_once_through_crashes_and_a_bad_edit() {
    on_bare_node_for(std::time::Duration::from_secs(240), |node| {
        node.start_containerd(PodNetwork::Ipv4);
        let (mut agent, began) = (node.agent(), jiff::Timestamp::now().as_second());
        let version = |schedule: &str| {
            [cron_job(workload("app").exits(0), json!({"schedule": schedule, "timeZone": "Asia/Kathmandu"}))]
        };
        agent.put("backup", &version("* * * * *"));
        wait_until("its schedule", || {
            node.podward(&["describe", "cronjob/backup"]).finish().stdout.contains("runs next")
        });
        agent.put("backup", &version("* * * *"));
        assert_contains(agent.wait_for_event("manifest_refused"), &["backup.yaml:2:", "4 fields"]);
        agent.restart();
        while jobs(node).is_empty() {
            let_pass(0.5);
        }
        let name = jobs(node).remove(0);
        assert!(name.strip_prefix("backup-").unwrap().parse::<i64>().unwrap() * 60 > began, "{name} is of the past");
        agent.restart();
        node.ask(&format!("wait job/{name} --for succeeded"));
        node.cut_power(&mut agent);
        node.containerd().restart();
        agent.restart();
        node.ask(&format!("wait job/{name} --for succeeded"));
        Pod::named(&format!("{name}-0")).assert_count("app start", 1);
        let status: Value = serde_json::from_str(&node.ask("get cronjob backup -o json")).unwrap();
        assert!(status["status"]["lastScheduleTime"].is_string() && status["status"]["lastSuccessfulTime"].is_string());
    });
}

#[test]
fn a_job_that_is_started_by_hand_follows_the_policy_and_goes_with_its_cron_job() {
    on_node(|node| {
        let (mut agent, spec) = (node.agent(), json!({"schedule": "0 0 29 2 *", "concurrencyPolicy": "Forbid"}));
        node.apply(&[cron_job(workload("app"), spec)]);
        assert_contains(node.ask(&format!("explain {}/applied.yaml", paths::SCRATCH)), &["Next runs", "-02-29 00:00"]);
        assert_contains(node.refused("create job Bad_Name --from cronjob/backup"), &["not a valid name"]);
        assert_eq!(node.ask("create job now --from cronjob/backup"), "job/now created\n");
        assert_contains(node.refused("create job --from cronjob/backup"), &["is active", "Forbid"]);
        let pod = Pod::named("now-0");
        pod.wait_for("app start");
        assert_contains(node.ask("get cronjobs"), &["LAST SCHEDULE", "0 0 29 2 *", "False     1"]);
        node.ask("delete job now");
        agent.restart();
        assert_eq!((jobs(node), pod.count("app start"), pod.count("app exit")), (vec![], 1, 1));
        node.ask("create job --from cronjob/backup");
        node.ask(&format!("wait job/{} --for ready", jobs(node)[0]));
        assert_contains(node.ask("events cronjob/backup"), &["starts Job now", "sandbox created"]);
        node.ask("delete cronjob backup");
        assert_eq!((jobs(node), agent.pod_names()), (vec![], vec![]));
        node.assert_nothing_left();
    });
}

#[test]
fn an_expired_job_runs_no_more_and_a_failure_policy_ends_one_at_once() {
    on_node(|node| {
        let mut agent = node.agent();
        let rule = json!({"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}});
        let short = job("short", workload("app").exits(0), json!({"ttlSecondsAfterFinished": 1}));
        let fatal = job("fatal", workload("app").exits(42), json!({"podFailurePolicy": {"rules": [rule]}}));
        agent.put("jobs", &[short, fatal]);
        assert_contains(node.refused("wait job/fatal --for succeeded"), &["code 42", "podFailurePolicy"]);
        node.ask("wait job/short --for condition=complete");
        node.ask("wait short-0 --for deleted");
        node.cut_power(&mut agent);
        node.containerd().restart();
        agent.restart();
        node.ask("wait job/short --for succeeded");
        assert_contains(node.ask("get jobs"), &["fatal   Failed     0/1", "short   Complete   1/1"]);
        assert_eq!((agent.pod_names(), Pod::named("short-0").count("app start")), (vec!["fatal-0".to_owned()], 1));
    });
}
