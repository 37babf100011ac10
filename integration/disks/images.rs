//! Images that a power cut has caught on their way to the disk.

use std::fs;
use std::path::PathBuf;

use super::{import, private, start_import, wait_for_log};
use crate::harness::*;

const SYSTEM_ROOT: &str = "/run/node/containerd/root";

fn unpacked_workloads(root: impl Into<PathBuf>) -> Vec<PathBuf> {
    paths::descendants(root.into()).into_iter().filter(|path| path.ends_with("fs/workload")).collect()
}

fn is_empty(file: &PathBuf) -> bool {
    fs::metadata(file).unwrap().len() == 0
}

#[test]
fn a_pod_runs_after_a_power_cut_that_follows_its_images_first_start() {
    on_bare_node(|node| {
        let disk = LoopDisk::mount(paths::ROOT_DIR);
        let mut agent = node.agent();
        import(node, &Image::workload());
        let pod = agent.start(plain_manifest("web"));
        let unflushed = private("unflushed");
        fs::write(&unflushed, "lost").unwrap();
        disk.commit_journal();
        disk.cut_power();
        assert!(is_empty(&unflushed), "the cut has lost nothing");
        agent.restart();
        pod.wait_for_nth(2, "app start");
    });
}

/// Cuts the power when the agent is about to flush what containerd has unpacked for `pod`.
fn cut_before_the_flush(disk: &LoopDisk, root: &str, agent: &Agent, pod: Manifest) -> Pod {
    let trace = Trace::inject(agent, "syncfs", "delay_enter=300s");
    let pod = agent.add(pod);
    wait_until("the flush", || trace.has_seen("syncfs("));
    disk.commit_journal();
    disk.cut_power();
    assert!(unpacked_workloads(root).iter().any(is_empty), "the cut has torn nothing");
    pod
}

fn import_and_cut_before_the_flush(disk: &LoopDisk) {
    let tar = paths::write("image.tar", Image::docker_tar(&[Image::workload()]));
    let mut dying = std::process::Command::new(paths::program("strace"));
    dying.args(["-f", "-o/dev/null", "--trace=syncfs", "--inject=syncfs:signal=SIGKILL"]).arg(paths::podward());
    dying.args(["--root-dir", paths::ROOT_DIR, "image", "import", &tar]);
    assert_eq!(Process::spawn("import", dying).finish().code, None);
    disk.commit_journal();
    disk.cut_power();
}

fn bystander() -> (Image, Manifest) {
    let image = Image::busybox("podward.test/plain:1");
    let pod = manifest("bystander").app(shell("app", "sleep 600").image(&image.name)).grace(0);
    (image, pod)
}

#[test]
fn layers_that_were_unpacked_but_not_flushed_are_unpacked_again() {
    on_bare_node(|node| {
        let disk = LoopDisk::mount(paths::ROOT_DIR);
        let mut agent = node.agent();
        let (image, bystander) = bystander();
        import(node, &image);
        let bystander = agent.start(bystander);
        import_and_cut_before_the_flush(&disk);
        assert!(unpacked_workloads(paths::ROOT_DIR).iter().any(is_empty), "the cut has torn nothing");
        agent.restart();
        wait_for_log(&agent, "image_repaired", "unpacked again");
        agent.start(plain_manifest("web"));
        bystander.wait_for_restart("app", 1);
    });
}

#[test]
fn so_are_those_of_a_pull_into_the_systems_containerd() {
    on_bare_node(|node| {
        let disk = LoopDisk::mount(SYSTEM_ROOT);
        node.start_containerd(PodNetwork::Ipv4);
        let mut agent = node.agent();
        let (image, bystander) = bystander();
        node.containerd().import(&[image]);
        agent.start(bystander);
        let image = Image::busybox(&Registry::reference("app:1"));
        let image =
            image.with_file("workload", [fs::read(paths::workload_program("workload")).unwrap(), vec![0]].concat());
        Registry::start().push(&image);
        let pod = manifest("web").app(workload("app").image(&image.name));
        let pod = cut_before_the_flush(&disk, SYSTEM_ROOT, &agent, pod);
        // In case the cut has taken a blob too.
        let _registry = Registry::start();
        node.containerd().restart();
        agent.restart();
        pod.wait_for("app start");
        assert_eq!(pod.container("app").restarts(), 0);
    });
}

#[test]
fn an_image_whose_blob_was_torn_before_its_import_returned_is_not_kept() {
    on_bare_node(|node| {
        let disk = LoopDisk::mount(paths::ROOT_DIR);
        let mut agent = node.agent();
        import_and_cut_before_the_flush(&disk);
        fs::write(largest_blob(), "").unwrap();

        agent.restart();
        wait_for_log(&agent, "image_removed", WORKLOAD_IMAGE);
        let pod = agent.add(manifest("web").app(workload("app").pull("Never")));
        pod.wait_for_state("app", "waiting ErrImageNeverPull");
        import(node, &Image::workload());
        pod.wait_for("app start");
    });
}

fn largest_blob() -> PathBuf {
    let blobs = paths::entries(private("root/io.containerd.content.v1.content/blobs/sha256"));
    blobs.into_iter().max_by_key(|blob| fs::metadata(blob).unwrap().len()).unwrap()
}

#[test]
fn a_new_import_cures_an_image_that_was_damaged_in_any_other_way_and_harms_no_running_pod() {
    on_bare_node(|node| {
        let agent = node.agent_with_short_back_off();
        import(node, &Image::workload());
        let pod = agent.start(plain_manifest("web"));
        let layers = unpacked_workloads(private("root"));
        start_import(node, &Image::workload()).finish().assert_code(0);
        assert_eq!(node.ask("exec web -- ls /workload"), "/workload\n");
        assert_eq!(unpacked_workloads(private("root")), layers);

        for file in layers.into_iter().chain([largest_blob()]) {
            fs::remove_file(&file).and_then(|()| fs::write(file, "")).unwrap();
        }
        pod.exit("app", 1);
        pod.wait_until("it cannot start", |status| status.container("app").restarts() >= 2);
        // A try to start it can be under way during an import, and keeps the layer that it lies on.
        wait_until("an import has cured it", || {
            import(node, &Image::workload());
            pod.count("app start") == 2
        });
    });
}
