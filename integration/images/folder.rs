//! Archives that are copied to `<root>/images/`.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::import::{assert_runs_with_marker, import, marked, zstd};
use crate::harness::*;

fn in_folder(name: &str) -> PathBuf {
    let folder = PathBuf::from(paths::ROOT_DIR).join("images");
    wait_until("the agent makes the folder", || folder.is_dir());
    folder.join(name)
}

/// Too small to run, and quick to import.
fn small(name: &str, content: &str) -> Vec<u8> {
    Image::docker_tar(&[Image::empty(&format!("podward.test/{name}:1")).with_file("content", content)])
}

/// The files that this agent has logged the event for.
fn files(agent: &Agent, event: &str) -> Vec<String> {
    let file = |entry: serde_json::Value| entry["message"].as_str().unwrap().rsplit('/').next().unwrap().to_owned();
    agent.events(event).into_iter().map(file).collect()
}

/// Once this archive is in, the agent has looked at all that came before it.
fn pass_a_look(agent: &Agent, name: &str) {
    let file = format!("{name}.tar");
    paths::write(in_folder(&file), small("look", name));
    wait_until(&file, || files(agent, "imported").contains(&file));
}

#[test]
fn a_copy_is_imported_once_it_is_whole_and_its_waiting_pods_start() {
    on_node(|node| {
        let agent = node.agent();
        let name = Registry::reference("slow:1");
        let waiting = |pod, policy| agent.add(manifest(pod).app(workload("app").image(&name).pull(policy)));
        let [never, backing_off] = [waiting("never", "Never"), waiting("backing-off", "IfNotPresent")];
        never.wait_for_state("app", "waiting ErrImageNeverPull");
        backing_off.wait_for_state("app", "waiting ImagePullBackOff");

        let trace = Trace::file_calls_of_main_thread(&agent);
        let (tar, mut copy) = (zstd(&Image::named(&name).oci_tar()), File::create(in_folder("slow.tar.zst")).unwrap());
        copy.write_all(&tar[..tar.len() / 2]).unwrap();
        for temporary in [".rsync.tar.x7Kq2b", "browser.tar.part"] {
            fs::write(in_folder(temporary), small("renamed", "1")).unwrap();
        }
        pass_a_look(&agent, "first");
        assert_eq!(files(&agent, "importing"), ["first.tar"]);

        copy.write_all(&tar[tar.len() / 2..]).unwrap();
        drop(copy);
        [never, backing_off].iter().for_each(|pod| _ = pod.wait_for("app start"));
        fs::rename(in_folder(".rsync.tar.x7Kq2b"), in_folder("rsync.tar")).unwrap();
        wait_until("the renamed file", || files(&agent, "imported").len() == 3);
        assert_eq!(files(&agent, "importing"), ["first.tar", "slow.tar.zst", "rsync.tar"]);
        // glibc reads this once, on whichever thread first shrinks a heap.
        assert_eq!(trace.end().into_iter().find(|call| !call.contains("overcommit_memory")), None);
    });
}

#[test]
fn an_import_of_either_kind_ends_a_pull_that_hangs() {
    on_node(|node| {
        let agent = node.agent();
        for is_copied in [true, false] {
            let registry = HangingRegistry::start();
            let pod = agent.add(manifest(&format!("copied-{is_copied}")).app(workload("app").image(&registry.image)));
            wait_until("the pull", || registry.waiting_requests() > 0);
            let tar = Image::named(&registry.image).with_file("copied", is_copied.to_string()).oci_tar();
            match is_copied {
                true => drop(paths::write(in_folder("app.tar"), tar)),
                false => drop(import(node, &tar).assert_code(0)),
            }
            pod.wait_for("app start");
            wait_until("containerd hangs up", || registry.waiting_requests() == 0);
        }
    });
}

#[test]
fn an_archive_is_imported_again_only_when_it_has_changed() {
    on_node(|node| {
        let mut agent = node.agent();
        let is_listed = |name| node.ask("image list").contains(&format!("podward.test/{name}:1"));
        fs::write(in_folder("app.tar"), small("app", "1")).unwrap();
        agent.wait_for_event("imported");
        node.ask("image remove podward.test/app:1");
        fs::set_permissions(in_folder("app.tar"), PermissionsExt::from_mode(0o400)).unwrap();
        pass_a_look(&agent, "first");

        agent.kill();
        // The older has the later name.
        for (file, marker, age) in [("a.tar", "newer", 10), ("b.tar", "older", 20)] {
            let file = paths::write(in_folder(file), marked("podward.test/late:1", marker).oci_tar());
            let time = std::time::SystemTime::now() - std::time::Duration::from_secs(age);
            File::open(file).and_then(|file| file.set_modified(time)).unwrap();
        }
        agent.restart();
        pass_a_look(&agent, "second");
        assert_eq!(files(&agent, "importing"), ["app.tar", "first.tar", "b.tar", "a.tar", "second.tar"]);
        assert!(!is_listed("app"));
        assert_runs_with_marker(node, "podward.test/late:1", "newer");

        // As `cp -p` does it: the inode, the size and the time stay.
        let time = fs::metadata(in_folder("app.tar")).and_then(|file| file.modified()).unwrap();
        let mut file = File::options().write(true).open(in_folder("app.tar")).unwrap();
        file.write_all(&small("app", "2")).and_then(|()| file.set_modified(time)).unwrap();
        drop(file);
        wait_until("the new version", || is_listed("app"));
    });
}

#[test]
fn a_bad_archive_is_one_problem_until_it_is_mended_or_removed() {
    on_node(|node| {
        let agent = node.agent();
        let shown = || node.podward(&["get"]).finish().assert_code(0).stderr;
        let tar = small("torn", "1");
        fs::write(in_folder("torn.tar"), &tar[..1000]).unwrap();
        fs::write(in_folder("odd\x1b[2J.tar.xz"), b"\xfd7zXZ\0").unwrap();
        nix::unistd::mkfifo(&in_folder("pipe.tar"), nix::sys::stat::Mode::S_IRWXU).unwrap();
        wait_until("two problems", || agent.events("import_failed").len() == 2);
        assert_contains(shown(), &["images/torn.tar", "cut short", "odd\\u{1b}[2J.tar.xz", "use gzip or zstd"]);
        pass_a_look(&agent, "first");
        assert_eq!((agent.events("importing").len(), agent.events("import_failed").len()), (3, 2));

        File::options().append(true).open(in_folder("torn.tar")).and_then(|mut it| it.write_all(&tar[1000..])).unwrap();
        wait_until("the mended file", || files(&agent, "imported").contains(&"torn.tar".into()));
        assert!(!shown().contains("torn.tar"));
        fs::remove_file(in_folder("odd\x1b[2J.tar.xz")).unwrap();
        wait_until("no problem", || !shown().contains("problem"));

        fs::rename(in_folder(""), format!("{}/moved", paths::ROOT_DIR)).unwrap();
        pass_a_look(&agent, "in-a-new-folder");
    });
}

#[test]
fn an_import_that_is_cut_off_is_made_again_and_one_that_dies_harms_nothing() {
    on_node(|node| {
        let mut agent = node.agent();
        let is_importer = |pid: &i32| paths::read(format!("/proc/{pid}/comm")) == "podward-import\n";
        let importer = || processes().into_iter().map(|(pid, _)| pid).find(is_importer);
        // An import cannot end while containerd is frozen.
        let begin = |node: &mut Node, name: &str| {
            node.containerd().freeze();
            paths::write(in_folder(&format!("{name}.tar")), small(name, name));
            wait_for("the importer", importer)
        };
        pass_a_look(&agent, "first");

        begin(node, "orphaned");
        agent.kill();
        wait_until("it ends with the agent", || importer().is_none());
        node.containerd().thaw();
        agent.restart();
        wait_until("a second try", || files(&agent, "imported").len() == 2);

        begin(node, "interrupted");
        node.containerd().restart();
        wait_until("a second try", || files(&agent, "imported").len() == 3);
        assert_eq!(agent.events("import_failed").len(), 0);

        kill(Pid::from_raw(begin(node, "killed")), Signal::SIGKILL).unwrap();
        node.containerd().thaw();
        assert_contains(agent.wait_for_event("import_failed"), &["killed.tar", "SIGKILL"]);
    });
}
