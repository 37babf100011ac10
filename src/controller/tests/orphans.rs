//! Pods that the runtime has, and the root dir does not.

use super::*;
use crate::manifest::{FileState, FolderUpdate};

fn stopped(name: &str, uid: &str) -> (String, PodResources) {
    let key = PodKey { namespace: "default".into(), name: name.into() };
    (uid.into(), PodResources { sandboxes: vec![(uid.into(), false)], ..PodResources::none(key) })
}

#[test]
fn a_stopped_orphan_is_kept_until_the_folder_has_been_read() {
    let uid = World::new("Job", "").settled().pods["w-0"].uid.clone();
    let mut world = World::new("Job", "");
    world.restart_agent();
    let list = |world: &mut World| {
        world.controller.listed(Some([stopped("w-0", &uid), stopped("other", "x")].into()));
        world.step()
    };
    assert_eq!([list(&mut world), list(&mut world)], ["", ""]);
    let files = vec![("/w.yaml".into(), FileState::Valid(vec![object("Job", "w", "v1", "")], Vec::new()))];
    world.store.update_folder("/".as_ref(), FolderUpdate { files, ..Default::default() });
    assert_eq!([list(&mut world), list(&mut world)], ["+w-0:v1", "~other"]);
    assert_eq!(world.pods["w-0"].uid, uid);
}
