//! `podward image list`, `remove` and `prune`.

use std::collections::BTreeMap;
use std::fs;

use serde_json::{Value, json};

use super::import::import;
use crate::harness::*;

const MEGABYTE: usize = 1_000_000;

fn name(short: &str) -> String {
    format!("podward.test/{short}:1")
}

fn small(short: &str) -> Image {
    Image::empty(&name(short)).with_file("content", short)
}

/// By first tag, or else by id.
fn listed(node: &Node) -> BTreeMap<String, Value> {
    let list: Value = serde_json::from_str(&node.ask("image list -o json")).unwrap();
    let key = |image: &Value| image["repoTags"][0].as_str().or(image["id"].as_str()).unwrap().to_owned();
    list["items"].as_array().unwrap().iter().map(|image| (key(image), image.clone())).collect()
}

fn scaled_to_zero(short: &str) -> Value {
    manifest(short).app(workload("app").image(&name(short))).template_of("Deployment", json!({"replicas": 0}))
}

#[test]
fn an_image_that_runs_or_may_yet_be_asked_for_stays_with_and_without_an_agent() {
    on_node(|node| {
        let mut agent = node.agent();
        let (running, by_digest) = (Image::named(&name("running")).with_file("own", ""), small("by-digest"));
        let images = [running.clone(), small("applied"), small("in-folder"), small("of-run"), small("late")];
        import(node, &Image::docker_tar(&images)).assert_code(0);
        import(node, &by_digest.oci_tar()).assert_code(0);
        agent.start(manifest("web").app(workload("app").image(&running.name)));
        // The name moves on, and the container stays.
        import(node, &Image::docker_tar(&[small("running")])).assert_code(0);
        node.apply(&[scaled_to_zero("applied")]);
        let pinned = manifest("pinned").app(workload("app").image(&format!("elsewhere@{}", by_digest.digest())));
        agent.put("zero", &[scaled_to_zero("in-folder"), pinned.template_of("StatefulSet", json!({"replicas": 0}))]);
        wait_until("the folder is read", || node.ask("get all").contains("in-folder"));
        let run = node.run(manifest("held").init(workload("first")).app(workload("app").image(&name("of-run"))));
        Pod::named("held").wait_for("first start");

        let check = || {
            let users = [
                (running.id()[7..19].to_owned(), "pod/web"),
                (name("applied"), "deployment/applied"),
                (name("in-folder"), "deployment/in-folder"),
                (name("by-digest"), "statefulset/pinned"),
                (name("of-run"), "pod/held"),
                (name("pause"), "pause image"),
            ];
            let refusals = node.refused(&format!("image remove {}", users.clone().map(|it| it.0).join(" ")));
            assert_eq!(refusals.lines().count(), users.len(), "{refusals}");
            refusals.lines().zip(&users).for_each(|(line, (image, user))| assert_contains(line, &[image, user]));
            let images = listed(node);
            assert_eq!(
                images[&running.id()]["usedBy"],
                json!([{"kind": "Pod", "namespace": "default", "name": "web"}])
            );
            assert_eq!(images.len(), 9);
        };
        check();
        assert_eq!(node.ask("image prune --dry-run"), format!("{} removed (dry run)\n", name("late")));
        let table = node.ask("image list");
        let row = |start: &str| table.lines().find(|row| row.starts_with(start)).unwrap();
        assert_contains(row(&name("applied")), &["kB", "deployment/applied"]);
        assert_contains(row(&name("late")), &["<none>"]);
        assert_contains(row(&running.id()[..19]), &["MB", "pod/web"]);

        agent.kill();
        agent.put("late", &[scaled_to_zero("late")]);
        assert_eq!(node.ask("image prune --foreign"), "freed 0B\n");
        check();
        drop(run);
    });
}

#[test]
fn prune_takes_only_podwards_images_unless_asked_and_says_what_the_disk_has_gained() {
    on_bare_node(|node| {
        let disk = format!("{}/containerd/root", paths::SCRATCH);
        mount("tmpfs", &disk, "size=200m");
        node.start_containerd(PodNetwork::Ipv4);
        let (agent, registry) = (node.agent(), Registry::start());
        let pulled = Image::named(&Registry::reference("pulled:1")).with_file("content", "pulled");
        registry.push(&pulled);
        agent.start(manifest("puller").app(workload("app").image(&pulled.name))).delete_and_wait();
        let old = small("app").with_file("bulk", vec![1; 2 * MEGABYTE]);
        import(node, &Image::docker_tar(&[old.clone(), small("shared")])).assert_code(0);
        import(node, &Image::docker_tar(&[small("app")])).assert_code(0);
        node.containerd().ctr(&["images", "tag", &name("shared"), &name("theirs")]);
        wait_until("CRI has the tag", || node.ask("image list").contains("theirs"));
        let images = listed(node);
        let sources = [&old.id(), &pulled.name, &name("shared"), &name("workload")].map(|it| &images[it]["source"]);
        assert_eq!(sources, ["imported", "pulled", "foreign", "foreign"]);
        // As a blob, and unpacked.
        assert_eq!(images[&old.id()]["sizeBytes"].as_u64().unwrap() as usize / MEGABYTE, 4);

        agent.put("typo", &[json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "typo"}})]);
        agent.wait_for_event("manifest_refused");
        assert_contains(node.refused("image prune"), &["nothing was removed", "podward get"]);
        agent.remove("typo");
        wait_until("the file is missed", || node.podward(&["image", "prune", "--dry-run"]).finish().code == Some(0));

        let free =
            || nix::sys::statvfs::statvfs(disk.as_str()).map(|it| it.blocks_free() * it.fragment_size()).unwrap();
        let (before, pruned) = (free(), node.podward(&["image", "prune"]).finish().assert_code(0));
        let (removed, freed) = pruned.stdout.split_once("freed ").unwrap();
        assert_eq!(removed, format!("{} removed\n{} removed\n{:.19} removed\n", pulled.name, name("app"), old.id()));
        let (said, gained) = (freed.trim_end().trim_end_matches("MB").parse::<f64>().unwrap(), free() - before);
        assert!(said > 4.0 && (said - gained as f64 / 1e6).abs() < 0.5, "{said} MB, but {gained} bytes");
        assert_contains(pruned.stderr, &["2", "--foreign"]);

        let mixed = node.podward(&["image", "remove", "absent:1", &name("theirs")]).finish().assert_code(1);
        assert_eq!(mixed.stdout, format!("{} untagged\n", name("theirs")));
        assert_contains(mixed.stderr, &["absent:1", "no such image"]);
        assert_contains(node.ask("image prune --foreign"), &["shared:1 removed", "workload:1 removed"]);
        assert_eq!(Vec::from_iter(listed(node).into_keys()), [name("pause")]);
        node.podward(&["image", "remove", "Not a name"]).finish().assert_code(2);
    });
}

#[test]
fn a_private_containerd_that_is_made_anew_gets_back_no_image_that_was_removed() {
    on_bare_node(|node| {
        let mut agent = node.agent();
        // Its blobs stay, under its other name.
        let alias = Image::empty(&name("alias")).with_file("content", "kept");
        let tar = Image::docker_tar(&[small("kept"), alias, small("removed")]);
        wait_until("the folder", || fs::exists(format!("{}/images", paths::ROOT_DIR)).unwrap());
        paths::write(format!("{}/images/all.tar", paths::ROOT_DIR), tar);
        agent.wait_for_event("imported");
        let noted = || paths::read(format!("{}/containerd/images.json", paths::ROOT_DIR));
        assert_contains(noted(), &["kept", "alias", "removed"]);
        node.ask(&format!("image remove {} {}", name("alias"), name("removed")));
        assert!(!noted().contains("alias") && !noted().contains("removed"), "{}", noted());

        agent.signal(nix::sys::signal::Signal::SIGTERM);
        agent.finish().assert_code(0);
        fs::write(format!("{}/containerd/root/io.containerd.metadata.v1.bolt/meta.db", paths::ROOT_DIR), "").unwrap();
        let rebuilt = node.podward(&["image", "list"]).finish().assert_code(0);
        assert_eq!((rebuilt.events("runtime_rebuilt").len(), rebuilt.events("image_removed").len()), (1, 0));
        let names: Vec<_> = rebuilt.stdout.lines().filter_map(|row| row.split(' ').next()).collect();
        assert_eq!(names, ["NAME", "podward.local/pause:1", &name("kept")]);
        assert_contains(node.ask("image prune"), &["kept:1 removed"]);
        node.assert_nothing_left();
    });
}

#[test]
fn prune_makes_room_on_a_full_disk() {
    on_bare_node(|node| {
        let disk = LoopDisk::mount(paths::ROOT_DIR);
        let _agent = node.agent();
        import(node, &Image::docker_tar(&[small("bulky").with_file("bulk", vec![1; 2 * MEGABYTE])])).assert_code(0);
        let reserve = format!("{}/containerd/reserve/space", paths::ROOT_DIR);
        wait_until("the reserve", || fs::metadata(&reserve).is_ok_and(|found| found.len() > 0));
        let _full = disk.suffer(DiskFault::Full);
        assert_contains(node.ask("image prune"), &["bulky:1 removed", "freed 4."]);
    });
}
