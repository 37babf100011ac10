//! Plans followed step by step, against pods that do as the test says.

use super::*;
use crate::pod::End;

const MAX_DELAY: Duration = Duration::from_secs(30);

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// An object named `w` and its pods. The tests tell versions of its template apart by the image.
struct World {
    kind: &'static str,
    object: Object,
    members: Members,
}

fn object(kind: &str, image: &str, spec: &str) -> Object {
    let (version, policy, selector) = match kind {
        "Job" => ("batch/v1", "Never", ""),
        _ => ("apps/v1", "Always", "selector: {matchLabels: {a: b}},"),
    };
    let pod = format!("{{restartPolicy: {policy}, containers: [{{name: c, image: {image}}}]}}");
    let spec = format!("{{{selector} template: {{metadata: {{labels: {{a: b}}}}, spec: {pod}}}, {spec}}}");
    let text = format!("{{apiVersion: {version}, kind: {kind}, metadata: {{name: w}}, spec: {spec}}}");
    crate::manifest::load("f", text.as_bytes()).objects.pop().expect(&text)
}

impl World {
    fn new(kind: &'static str, spec: &str) -> Self {
        Self { kind, object: object(kind, "v1", spec), members: Members::new() }
    }

    fn edit(&mut self, image: &str, spec: &str) {
        self.object = object(self.kind, image, spec);
    }

    fn plan(&self) -> Plan {
        plan(&self.object, &self.members, MAX_DELAY)
    }

    /// Does what the supervisor would, and says what: `-name` is a delete, and `+name:image` a new pod.
    fn step(&mut self) -> String {
        let (plan, mut done) = (self.plan(), Vec::new());
        for (name, (pod, progress)) in &mut self.members {
            if !progress.is_deleted && !plan.pods.contains(pod) {
                progress.is_deleted = true;
                done.push(format!("-{name}"));
            }
        }
        for pod in plan.pods {
            self.members.entry(pod.metadata.name.clone()).or_insert_with_key(|name| {
                done.push(format!("+{name}:{}", pod.spec.containers[0].image));
                (pod, Progress::default())
            });
        }
        done.join(" ")
    }

    /// The same, once the deleted pods are gone.
    fn next(&mut self) -> String {
        self.members.retain(|_, (_, progress)| !progress.is_deleted);
        self.step()
    }

    fn progress(&mut self, name: &str) -> &mut Progress {
        &mut self.members.get_mut(name).expect(name).1
    }

    fn all_ready(&mut self) -> &mut Self {
        self.members.values_mut().for_each(|(_, progress)| _ = progress.ready_for.get_or_insert_default());
        self
    }

    fn settled(mut self) -> Self {
        while !self.all_ready().next().is_empty() {}
        self
    }

    fn end(&mut self, name: &str, succeeded: bool, reason: Option<&str>) -> &mut Self {
        self.progress(name).end = Some(End { succeeded, reason: reason.map(Into::into), ago: Duration::ZERO });
        self
    }

    fn wait(&mut self, count: u64) -> &mut Self {
        for (_, Progress { age, ready_for, end, .. }) in self.members.values_mut() {
            let spans = [Some(age), ready_for.as_mut(), end.as_mut().map(|end| &mut end.ago)];
            spans.into_iter().flatten().for_each(|span| *span += seconds(count));
        }
        self
    }

    fn verdict(&self) -> &'static str {
        match self.plan().verdict {
            None => "",
            Some(JobVerdict::Complete) => "Complete",
            Some(JobVerdict::Failed { reason, .. }) => reason,
        }
    }
}

#[test]
fn a_rollout_goes_down_from_the_highest_and_waits_for_each_to_be_available() {
    let spec = "replicas: 2, minReadySeconds: 5";
    let mut world = World::new("Deployment", spec);
    assert_eq!(world.step(), "+w-0:v1 +w-1:v1");
    world.all_ready().wait(5).edit("v2", spec);
    assert_eq!([world.step(), world.step(), world.next(), world.next()], ["-w-1", "", "+w-1:v2", ""]);
    assert_eq!(world.all_ready().wait(2).next(), "");
    assert_eq!(world.plan().review_in, Some(seconds(3)));
    assert_eq!([world.wait(3).next(), world.next()], ["-w-0", "+w-0:v2"]);
}

#[test]
fn a_fix_or_a_rollback_first_replaces_the_pod_that_is_down() {
    for (kind, image, then) in [("Deployment", "v3", "-w-2"), ("StatefulSet", "v3", "-w-2"), ("Deployment", "v1", "")] {
        let mut world = World::new(kind, "replicas: 3").settled();
        world.progress("w-1").ready_for = None;
        world.edit("broken", "replicas: 3");
        assert_eq!([world.next(), world.next(), world.next()], ["-w-1", "+w-1:broken", ""]);
        world.edit(image, "replicas: 3");
        assert_eq!([world.next(), world.next()], ["-w-1", &format!("+w-1:{image}")]);
        assert_eq!(world.all_ready().next(), then);
    }
}

#[test]
fn only_an_ordered_set_grows_and_shrinks_by_one() {
    let mut world = World::new("StatefulSet", "replicas: 11");
    assert_eq!([world.next(), world.next(), world.all_ready().next()], ["+w-0:v1", "", "+w-1:v1"]);
    let mut world = world.settled();
    world.edit("v1", "replicas: 9");
    assert_eq!([world.step(), world.step(), world.next(), world.next()], ["-w-10", "", "-w-9", ""]);

    let mut world = World::new("StatefulSet", "replicas: 2, podManagementPolicy: Parallel");
    assert_eq!(world.step(), "+w-0:v1 +w-1:v1");
    world.edit("v1", "replicas: 0, podManagementPolicy: Parallel");
    assert_eq!(world.step(), "-w-0 -w-1");
}

#[test]
fn a_job_fills_its_parallelism_until_it_has_its_completions() {
    let mut world = World::new("Job", "completions: 3, parallelism: 2, activeDeadlineSeconds: 60");
    assert_eq!([world.next(), world.next()], ["+w-0:v1 +w-1:v1", ""]);
    assert_eq!(world.end("w-1", true, None).next(), "+w-2:v1");
    assert_eq!(world.end("w-2", true, None).next(), "");
    assert_eq!(world.verdict(), "");
    assert_eq!(world.end("w-0", true, None).verdict(), "Complete");
    assert_eq!(world.wait(100).verdict(), "Complete");
    assert_eq!((world.next(), world.plan().review_in), (String::new(), None));
}

#[test]
fn retries_wait_twice_as_long_each_time_up_to_the_cap_and_the_limit() {
    let mut world = World::new("Job", "backoffLimit: 3");
    world.next();
    for (failed, delay, retry) in [("w-0", 10, "+w-0-1:v1"), ("w-0-1", 20, "+w-0-2:v1"), ("w-0-2", 30, "+w-0-3:v1")] {
        assert_eq!(world.end(failed, false, None).plan().review_in, Some(seconds(delay)));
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
