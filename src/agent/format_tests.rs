//! A root dir of every released format must open whole. The fixtures are never edited; a new format adds its own.

use std::path::Path;

use super::catalog::Catalog;
use super::record::{Found, Record};
use super::{PodKey, history};
use crate::host::Layout;
use crate::pod::{EventKind, Settings};
use crate::runtime::Choice;

/// Copied from a running agent, with one pod in a crash loop and one half way through its stop.
#[test]
fn format_1_opens_and_its_pods_carry_on() {
    let layout = Layout::at(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src/agent/fixtures/format-1"));
    assert_eq!(Choice::recorded(&layout), Some(Choice::Private));
    let catalog = Catalog::load(layout.sources());
    let (objects, problems) = catalog.resolve();
    assert_eq!(
        objects.iter().map(|(_, object)| object.key().short()).collect::<Vec<_>>(),
        ["secret/login", "pod/worker"]
    );
    assert_eq!(problems, []);

    let summary = |folder: &String| {
        let Found::Whole(record) = Record::load(&layout.pods().join(folder)) else { panic!("{folder} does not open") };
        let (boot, now) = (record.boot_id.clone(), record.written);
        let machine = record.into_machine(Settings::default(), &boot, now);
        let events = history::read(&history::file_of(&layout.history(), &PodKey::of(machine.pod())));
        assert_eq!(events[0].event.event, EventKind::PodAdded);
        let restarts = machine.status(None, now.boot).container_statuses[0].restart_count;
        (machine.pod().metadata.name.clone(), machine.is_deleted(), machine.running().count(), restarts)
    };
    let pods: Vec<_> = layout.pod_folders().iter().map(summary).collect();
    assert_eq!(pods, [("shop".to_owned(), true, 2, 0), ("worker".to_owned(), false, 0, 1)]);
}
