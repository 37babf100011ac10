//! Completions, retries and verdicts.

use std::path::Path;

use super::*;
use crate::disk::Disk;

#[test]
fn a_job_fills_its_parallelism_until_it_has_its_completions() {
    let mut world = World::new("Job", "completions: 3, parallelism: 2, activeDeadlineSeconds: 60");
    assert_eq!([world.next(), world.next()], ["+w-0:v1 +w-1:v1", ""]);
    assert_eq!(world.end("w-1", true, None).next(), "+w-2:v1");
    assert_eq!(world.end("w-2", true, None).next(), "");
    assert_eq!(world.verdict(), "");
    assert_eq!(world.end("w-0", true, None).verdict(), "Complete");
    assert_eq!(world.wait(100).verdict(), "Complete");
    assert_eq!((world.next(), world.review_in()), (String::new(), None));
}

#[test]
fn retries_wait_twice_as_long_each_time_up_to_the_cap_and_the_limit() {
    let mut world = World::new("Job", "backoffLimit: 3");
    world.next();
    for (failed, delay, retry) in [("w-0", 10, "+w-0-1:v1"), ("w-0-1", 20, "+w-0-2:v1"), ("w-0-2", 30, "+w-0-3:v1")] {
        assert_eq!(world.end(failed, false, None).review_in(), Some(seconds(delay)));
        assert_eq!([world.wait(delay - 1).next(), world.wait(1).next()], ["", retry]);
    }
    assert_eq!(world.end("w-0-3", false, None).wait(100).next(), "");
    assert_eq!(world.verdict(), "BackoffLimitExceeded");
}

#[test]
fn a_work_queue_starts_nothing_after_a_success_and_keeps_its_verdict() {
    let after_a_success = |spec| {
        let mut world = World::new("Job", &format!("parallelism: 2, {spec}"));
        assert_eq!([world.next(), world.end("w-0", true, None).next()], ["+w-0:v1 +w-1:v1", ""]);
        assert_eq!(world.verdict(), "");
        world
    };
    assert_eq!(after_a_success("").end("w-1", false, None).verdict(), "Complete");
    assert_eq!(after_a_success("backoffLimit: 0").end("w-1", false, None).verdict(), "BackoffLimitExceeded");

    let mut world = after_a_success("activeDeadlineSeconds: 60");
    assert_eq!(world.wait(60).verdict(), "DeadlineExceeded");
    assert_eq!(world.end("w-1", false, Some("DeadlineExceeded")).wait(5).verdict(), "DeadlineExceeded");

    // Here it is the pod's own deadline.
    let mut world = after_a_success("activeDeadlineSeconds: 60");
    assert_eq!(world.wait(10).end("w-1", false, Some("DeadlineExceeded")).wait(100).verdict(), "Complete");
}

#[test]
fn suspending_a_job_costs_it_neither_a_completion_nor_a_retry() {
    let spec = "completions: 2, backoffLimit: 0";
    let mut world = World::new("Job", spec);
    assert_eq!([world.next(), world.end("w-0", true, None).next()], ["+w-0:v1", "+w-1:v1"]);
    world.edit("v1", &format!("{spec}, suspend: true"));
    assert_eq!([world.step(), world.end("w-1", false, None).step()], ["-w-1", ""]);
    assert_eq!([world.verdict(), &world.next()], ["", ""]);
    world.edit("v1", spec);
    assert_eq!(world.next(), "+w-1:v1");
}

#[test]
fn an_edited_job_runs_anew_once_its_old_pods_are_gone() {
    let mut world = World::new("Job", "");
    world.next();
    world.end("w-0", true, None).edit("v2", "");
    assert_eq!([world.step(), world.step()], ["-w-0", ""]);
    // Even if the edit is undone meanwhile.
    world.edit("v1", "");
    assert_eq!([world.verdict(), &world.step()], ["", ""]);
    world.edit("v2", "");
    assert_eq!(world.next(), "+w-0:v2");
}

#[test]
fn an_endless_job_keeps_a_few_pods_and_runs_each_completion_once() {
    let mut world = World::new("Job", "completions: 2000000000, parallelism: 2, backoffLimit: 1000");
    assert_eq!(world.next(), "+w-0:v1 +w-1:v1");
    // The first never ends, and every tenth fails once.
    for index in 1..300 {
        let mut name = format!("w-{index}");
        if index % 10 == 0 {
            assert!(world.end(&name, false, None).wait(30).next().contains(&format!("+{name}-1:v1")));
            name += "-1";
        }
        let made: Vec<_> = world
            .wait(1)
            .end(&name, true, None)
            .next()
            .split(' ')
            .filter(|it| it.starts_with('+'))
            .map(String::from)
            .collect();
        assert_eq!(made, [format!("+w-{}:v1", index + 1)]);
        assert!(world.pods.len() <= MAX_FINISHED + 4, "{:?}", world.pods.keys());
    }
    let status = world.store.job_status(&world.key()).unwrap();
    assert!(serde_json::to_string(status).unwrap().len() < 80 && status.succeeded() > 290 && status.failed > 25);
}

#[test]
fn the_failures_of_pods_that_are_gone_still_count() {
    let mut world = World::new("Job", "backoffLimit: 9");
    world.next();
    for retry in 0..10 {
        assert_eq!(world.verdict(), "");
        let name = if retry == 0 { "w-0".to_owned() } else { format!("w-0-{retry}") };
        world.end(&name, false, None).wait(30).next();
    }
    assert!(world.pods.len() < 10);
    assert_eq!(world.verdict(), "BackoffLimitExceeded");
}

#[test]
fn a_counted_pod_that_a_power_cut_brings_back_is_deleted() {
    let mut world = World::new("Job", "completions: 20");
    for index in 0..MAX_FINISHED + 2 {
        world.step();
        world.end(&format!("w-{index}"), true, None).wait(1);
    }
    assert_eq!(world.step(), "-w-1 +w-7:v1");
    world.pods.get_mut("w-1").unwrap().is_deleted = false;
    assert_eq!(world.change("w-1", |progress| progress.end = None).step(), "-w-1");
}

#[test]
fn a_stored_copy_stops_no_pod_and_starts_no_job_until_its_file_is_read() {
    let file = |documents| {
        let files = vec![("/f".into(), manifest::FileState::Valid(documents, Vec::new()))];
        manifest::FolderUpdate { files, ..Default::default() }
    };
    let version = |image| vec![object("Job", "w", image, ""), object("Deployment", "d", image, "replicas: 1")];
    let mut world = World::new("Job", "");
    world.store.update_folder("/".as_ref(), file(version("v1")));
    assert_eq!(world.step(), "+d-0:v1 +w-0:v1");

    // The disk stores nothing of the edit, and the agent dies before it has made the Job's new pod.
    world.pods.remove("w-0");
    Arc::make_mut(&mut world.pods.get_mut("d-0").unwrap().pod).spec.priority = 2;
    world.pods.get_mut("d-0").unwrap().origin.revision = None;
    (world.store, world.controller) = (Store::load(&world.disk, "/home".as_ref()), controller(110));
    world.tell("d-0");
    world
        .store
        .update_folder("/".as_ref(), manifest::FolderUpdate { error: Some("gone".into()), ..Default::default() });
    assert_eq!(world.step(), "");
    assert_eq!(world.problems().iter().filter(|it| it.ends_with("until /f can be read")).count(), 2);

    world.store.update_folder("/".as_ref(), file(version("v2")));
    assert_eq!(world.step(), "+d-0:v2 +w-0:v2");
    assert_eq!(world.problems(), [""; 0]);
}

#[test]
fn a_job_whose_pods_have_expired_stays_finished_until_its_template_changes() {
    let spec = "ttlSecondsAfterFinished: 60";
    let mut world = World::new("Job", spec);
    world.next();
    assert_eq!(world.wait(100).end("w-0", true, None).review_in(), Some(seconds(60)));
    assert_eq!([world.wait(59).next(), world.wait(1).next(), world.next()], ["", "-w-0", ""]);
    world.restart_agent().edit("v1; dnsPolicy: ClusterFirst", spec);
    assert_eq!([&world.next(), world.verdict()], ["", "Complete"]);
    assert_eq!(world.edit("v2", spec).next(), "+w-0:v2");

    assert_eq!([world.end("w-0", true, None).wait(60).next(), world.next()], ["-w-0", ""]);
    let status = Path::new("/home/status").join(world.disk.list("/home/status".as_ref()).remove(0));
    world.disk.write(&status, b"{").unwrap();
    assert_eq!(world.restart_agent().edit("v2", spec).next(), "");
}

#[test]
fn a_failure_policy_fails_the_job_or_spares_its_retries_and_only_for_pods_made_under_it() {
    let rule = |action, code| format!("{{action: {action}, onExitCodes: {{operator: In, values: [{code}]}}}}");
    let policy =
        format!("backoffLimit: 1, podFailurePolicy: {{rules: [{}, {}]}}", rule("Ignore", 3), rule("FailJob", 4));
    let exit = |world: &mut World, name: &str, code| {
        let failed = |progress: &mut Progress| progress.end.as_mut().unwrap().failed = vec![("c".into(), code)];
        world.end(name, false, None).change(name, failed).wait(30).next();
        world.verdict()
    };
    let mut world = World::new("Job", &policy);
    world.next();
    // More than the Job keeps pods of.
    for retry in 0..12 {
        assert_eq!(exit(&mut world, &if retry == 0 { "w-0".into() } else { format!("w-0-{retry}") }, 3), "");
    }
    assert_eq!([exit(&mut world, "w-0-12", 1), exit(&mut world, "w-0-13", 1)], ["", "BackoffLimitExceeded"]);

    let mut world = World::new("Job", &policy);
    world.next();
    assert_eq!(exit(&mut world, "w-0", 4), "PodFailurePolicy");

    let mut world = World::new("Job", "backoffLimit: 1");
    world.next();
    assert_eq!([exit(&mut world, "w-0", 3), exit(&mut world, "w-0-1", 3)], ["", "BackoffLimitExceeded"]);
    assert_eq!([&world.edit("v1", &policy).next(), world.verdict()], ["", "BackoffLimitExceeded"]);
}
