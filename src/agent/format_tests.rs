//! A root dir of every released format must open whole. The fixtures are never edited; a new format adds its own.

use std::path::Path;
use std::time::Duration;

use super::core::{Core, Settings};
use super::recovery::Saved;
use crate::controller::{self, Capacity};
use crate::host::{DISK, Layout};
use crate::manifest::FolderUpdate;
use crate::pod::EventKind;
use crate::runtime::Choice;
use crate::spec::{Kind, ObjectKey, PodKey};
use crate::store::{JobStatus, format1};
use crate::worker::io::History;

fn open(fixture: &str) -> (Layout, Saved) {
    let layout = Layout::at(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src/agent/fixtures").join(fixture));
    let saved = Saved::load(DISK, layout.home(), &layout.pods(), &layout.damaged(), Default::default());
    assert_eq!(Choice::recorded(&layout), Some(Choice::Private));
    assert!(saved.orphans.is_empty() && saved.records.iter().all(|(.., is_latest)| *is_latest));
    (layout, saved)
}

/// Its name, whether it is deleted, its running containers and its restarts.
type PodSummary = (String, bool, usize, u32);

/// The objects and the pods, once the controller has had its look.
fn carry_on(layout: &Layout, saved: Saved) -> (Vec<String>, Vec<PodSummary>) {
    let (boot_id, now) = (saved.records[0].1.boot_id.as_str().into(), saved.records[0].1.written);
    let capacity = Capacity {
        pods: 110,
        millicores: 2000,
        memory: 1 << 30,
        storage: u64::MAX,
        allowed_unsafe_sysctls: Vec::new(),
    };
    let (owner_id, max_restart_delay) = (layout.owner_id(DISK), Duration::from_secs(300));
    let controller = controller::Settings {
        owner_id,
        node_name: None,
        capacity,
        max_restart_delay,
        max_finished_pods: 100,
        min_ready_without_probe: Duration::ZERO,
        time_zone: crate::spec::TimeZone::UTC,
    };
    let mut core = Core::open(
        saved,
        Settings { controller, boot_id, logs_dir: "/logs".into(), addresses: None, purpose: super::Purpose::RunPods },
        now,
    );
    core.store.update_folder("/".as_ref(), FolderUpdate::default());
    core.runtime_lost(Duration::ZERO, now);
    while !core.is_settled() {
        core.tick(now);
        core.take_effects(now).for_each(drop);
    }
    assert_eq!(core.problems.list(), []);
    let pods = core.workers.all().map(|worker| {
        let worker = worker.borrow();
        assert_eq!(History::load(&layout.history(), &worker.key)[0].event.event, EventKind::PodAdded);
        let machine = worker.machine();
        let restarts = machine.status(None, now.boot).container_statuses[0].restart_count;
        (worker.key.name.clone(), machine.deletion().is_some(), machine.running().count(), restarts)
    });
    (core.store.objects().map(|object| object.key.short()).collect(), pods.collect())
}

/// Copied from a running agent, with one pod in a crash loop and one half way through its stop.
#[test]
fn format_1_opens_and_its_pods_carry_on() {
    let (layout, saved) = open("format-1");
    for (_, record, _) in &saved.records {
        assert_eq!(format1::pod_uid(&layout.owner_id(DISK), &record.pod), record.uid, "{}", PodKey::of(&record.pod));
    }
    let (objects, pods) = carry_on(&layout, saved);
    assert_eq!(objects, ["pod/worker", "secret/login"]);
    assert_eq!(pods, [("shop".to_owned(), true, 2, 0), ("worker".to_owned(), false, 0, 1)]);
}

/// Copied from a running agent. The Job's status, which only a long Job has, was added to that.
#[test]
fn format_2_opens_and_its_pods_carry_on() {
    let (layout, saved) = open("format-2");
    assert_eq!(
        saved.store.job_status(&ObjectKey::new(Kind::Job, "default", "once")).map(JobStatus::succeeded),
        Some(1)
    );
    let (mut objects, pods) = carry_on(&layout, saved);
    objects.sort();
    assert_eq!(objects, ["deployment/web", "job/once", "secret/login", "service/web"]);
    assert_eq!(pods, [("once-0".to_owned(), false, 0, 0), ("web-0".to_owned(), false, 1, 0)]);
}
