//! The differences that are meant. Each is a row of docs/lifecycle.md, and excuses no more than that row says.

use serde_json::Value;

use super::case::{Mode, Trouble, containers, items};
use super::compare::Difference;

/// A row's first cell, and the differences that it covers.
type Row = (&'static str, fn(&Difference) -> bool);

const ROWS: &[Row] = &[
    ("Between an exit and an immediate restart", |it| {
        let is_between = |state: &str| !state.starts_with("running");
        let is_restart = |route: &str| route.starts_with("running #0") && route.ends_with("running #1");
        it.topic.ends_with(" state")
            && it.both().is_some_and(|routes| routes.into_iter().all(is_restart))
            && it.agrees_without(is_between)
    }),
    ("A pod that is deleted before one of its apps has run", |it| {
        let is_blocked =
            matches!(it.case.trouble, Some(Trouble::MissingKey | Trouble::RunsAsRoot | Trouble::MissingImage));
        let is_condition = ["Initialized", "Ready", "ContainersReady"]
            .iter()
            .any(|kind| it.topic.split('.').any(|part| part == *kind));
        let is_plain_wait =
            |state: &str| ["waiting ContainerCreating #0", "waiting PodInitializing #0"].contains(&state);
        is_blocked
            && it.is_at_the_end()
            && (is_condition || it.topic == "app state" && it.agrees_without(is_plain_wait))
    }),
    ("`lastState`", |it| {
        let has_none = |(of, _)| !it.theirs.contains_key(&format!("{}: {of}.lastState.terminated.reason", it.place));
        it.topic.split_once(".lastState.").is_some_and(has_none)
    }),
    ("`startedAt` of a `StartError`", |it| {
        let reason = |(of, _)| it.beside.get(&format!("{}: {of}.reason", it.place));
        it.topic.split_once(".startedAt").and_then(reason).is_some_and(|it| it == "StartError") && it.podward.is_none()
    }),
    ("`subPath` of a ConfigMap, Secret or the downward API", |it| {
        let has_sub_path = |mount: &Value| {
            it.topic.strip_prefix("mount /") == mount["mountPath"].as_str().map(|path| path.trim_start_matches('/'))
                && (mount["subPath"].is_string() || mount["subPathExpr"].is_string())
        };
        // What follows the bracket describes the file system.
        let is_copy = |[theirs, ours]: [&str; 2]| {
            theirs.split(']').next() == ours.split(']').next() && ours.contains("] tmpfs rw,size=65536k")
        };
        containers(&it.case.pod["spec"]).flat_map(|it| items(&it["volumeMounts"])).any(has_sub_path)
            && it.both().is_some_and(is_copy)
    }),
    ("A refused pod's status", |it| {
        it.case.trouble == Some(Trouble::UnsafeSysctl)
            && it.kubelet.is_none()
            && (it.place.starts_with("route") || !["phase", "reason"].contains(&&*it.topic))
    }),
    ("Host port of a sidecar", |it| {
        let is_its = |sidecar: &Value| {
            sidecar["ports"][0]["hostPort"].as_u64().is_some_and(|port| it.topic == format!("host port {port} opens"))
        };
        items(&it.case.pod["spec"]["initContainers"]).iter().any(is_its) && it.both() == Some(["false", "true"])
    }),
    ("An init or sidecar with no limit, after a sidecar with one", |it| {
        let borrows = |resource: &str| {
            let has_limit = |container: &Value| !container["resources"]["limits"][resource].is_null();
            let spec = &it.case.pod["spec"];
            let mut from_sidecar = items(&spec["initContainers"])
                .iter()
                .skip_while(|init| init["restartPolicy"] != "Always" && has_limit(init));
            from_sidecar.next().is_some_and(has_limit)
                && !from_sidecar.all(has_limit)
                && items(&spec["containers"]).iter().all(has_limit)
        };
        let but_size = |mount: &str| mount.split(',').filter(|option| !option.starts_with("size=")).collect::<String>();
        match it.topic.strip_prefix("pod cgroup burstable/") {
            Some("cpu.cfs_quota_us" | "cpu.max") => borrows("cpu"),
            Some("memory.limit_in_bytes" | "memory.max") => borrows("memory"),
            _ => {
                it.topic.starts_with("mount ")
                    && borrows("memory")
                    && it.both().is_some_and(|[a, b]| but_size(a) == but_size(b))
            }
        }
    }),
    ("A container's status", |it| {
        let field = it.topic.split('.').nth(2).filter(|_| it.topic.contains("ontainerStatuses."));
        match (field, it.both()) {
            (Some("image"), Some([full, written])) => full == format!("docker.io/library/{written}"),
            (Some("volumeMounts"), Some([written, ours])) => written.replace(r#"Path":"v/"#, r#"Path":"/v/"#) == ours,
            (Some("resources" | "allocatedResources"), Some(["76m", "75500u"])) => it.case.mode == Mode::Alone,
            (Some("user"), _) => it.case.mode == Mode::Alone && it.podward.is_none(),
            _ => false,
        }
    }),
    ("Why a container waits or never ran, or a pod is refused", |it| {
        let is_own_words = it.topic.ends_with("app.state.waiting.message")
            || it.topic == "message" && it.case.trouble == Some(Trouble::UnsafeSysctl)
            || it.podward.as_deref() == Some("the pod ended before this container had started");
        is_own_words && it.both().is_some()
    }),
    ("The request of an `httpGet` hook", |it| {
        let header = (it.topic.strip_prefix("pre-stop request "), it.kubelet.as_deref(), it.podward.as_deref());
        matches!(header, (Some("accept-encoding"), Some("gzip"), None) | (Some("connection"), None, Some("close")))
    }),
    ("Annotations in the downward API", |it| {
        let is_added = |line: &&str| line.starts_with("kubernetes.io/config.s");
        let without_added =
            |file: &str| file.split("\\n").filter(|line| !is_added(line)).collect::<Vec<_>>().join("\\n");
        it.topic.starts_with("content ") && it.both().is_some_and(|[theirs, ours]| without_added(theirs) == ours)
    }),
    ("A local pod", |it| {
        let of_cluster = it.topic.starts_with("variable KUBERNETES_") || it.topic.ends_with("observedGeneration");
        it.case.mode == Mode::Alone && of_cluster && it.podward.is_none()
    }),
];

impl Difference<'_> {
    fn both(&self) -> Option<[&str; 2]> {
        Some([self.kubelet.as_deref()?, self.podward.as_deref()?])
    }

    /// Whether two routes are the same but for such values.
    fn agrees_without(&self, is_left_out: impl Fn(&str) -> bool) -> bool {
        let rest = |route: &str| {
            let mut rest: Vec<String> =
                route.split(" → ").filter(|value| !is_left_out(value)).map(str::to_owned).collect();
            rest.dedup();
            rest
        };
        self.place.starts_with("route") && self.both().is_some_and(|[theirs, ours]| rest(theirs) == rest(ours))
    }

    /// At the last checkpoint, or on the way there.
    fn is_at_the_end(&self) -> bool {
        let last = self.case.checkpoints() - 1;
        self.place == format!("checkpoint {last}") || self.place == format!("route {last}")
    }
}

pub fn row_of(difference: &Difference) -> Option<&'static str> {
    ROWS.iter().find(|(_, covers)| covers(difference)).map(|(row, _)| *row)
}

#[test]
fn every_excused_difference_is_a_row_of_the_manual() {
    let manual = include_str!("../../docs/lifecycle.md");
    for (row, _) in ROWS {
        assert!(manual.contains(&format!("\n| {row} | ")), "docs/lifecycle.md has no row {row:?}");
    }
}
