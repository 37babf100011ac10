//! A folder stands in for the container's root. The integration tests have a real one, with its user and its mounts.

use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::sync::atomic::Ordering;

use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use tempfile::TempDir;

use super::tree::{MAX_DEPTH, stays_inside};
use super::*;

/// Holds `root`, `out`, and `host` with a file `secret`.
struct Scene(TempDir);

impl Scene {
    fn new() -> Self {
        let scene = Self(tempfile::tempdir().unwrap());
        scene.write("host/secret", "the machine's");
        scene.write("root/work/tree/inner/file", "the container's");
        fs::create_dir(scene.path("out")).unwrap();
        scene
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    fn names(&self, folder: &str) -> Vec<String> {
        crate::host::files::names_in(&self.path(folder))
    }

    fn transfer(&self, is_cancelled: bool, go: impl FnOnce(Transfer) -> Result<()>) -> Result<Vec<Remark>, String> {
        let user = User { uid: Uid::effective().into(), gid: Gid::effective().into(), additional_gids: Vec::new() };
        let container =
            &ContainerFiles { root: File::open(self.path("root")).unwrap(), working_dir: "/work".into(), user };
        let (mut remarks, is_cancelled) = (Vec::new(), &is_cancelled.into());
        let outcome = go(Transfer { container, on_remark: &mut |remark| remarks.push(remark), is_cancelled });
        outcome.map(|()| remarks).map_err(|error| error.to_string())
    }

    fn copy_out(&self, source: &str, target: &str) -> Result<Vec<Remark>, String> {
        self.transfer(false, |it| it.copy_out(source.as_ref(), &self.path(target)))
    }

    fn copy_in(&self, source: &str, target: &str) -> Result<Vec<Remark>, String> {
        self.transfer(false, |it| it.copy_in(&self.path(source), target.as_ref()))
    }

    #[track_caller]
    fn assert_host_untouched(&self) {
        assert_eq!((self.names("host"), self.read("host/secret")), (vec!["secret".into()], "the machine's".into()));
    }
}

#[test]
fn a_copy_lands_where_cp_would_put_it() {
    let scene = Scene::new();
    for (source, target, lands) in [
        ("tree/inner/file", "out/renamed", "out/renamed"),
        ("/work/tree/inner/file", "out", "out/file"),
        ("tree", "out/new/", "out/new/inner/file"),
        ("tree", "out", "out/tree/inner/file"),
        ("tree/.", "out", "out/inner/file"),
        ("/", "out/all", "out/all/work/tree/inner/file"),
    ] {
        assert_eq!(scene.copy_out(source, target), Ok(vec![]));
        assert_eq!(scene.read(lands), "the container's");
    }
    for (source, target, lands) in [
        ("host/secret", "renamed", "root/work/renamed"),
        ("host/secret", "/", "root/secret"),
        ("host", "/new", "root/new/secret"),
        ("host/", "/work", "root/work/host/secret"),
        ("host/.", "tree", "root/work/tree/secret"),
    ] {
        assert_eq!(scene.copy_in(source, target), Ok(vec![]));
        assert_eq!(scene.read(lands), "the machine's");
    }
    for (source, target, says) in [
        ("absent", "/", "absent does not exist"),
        ("host/secret", "/absent/", "there is no folder /absent/ in the container"),
        ("host", "/absent/deeper", "there is no folder /absent in the container"),
        ("host", "/secret", "other than a plain folder"),
    ] {
        assert!(scene.copy_in(source, target).is_err_and(|error| error.contains(says)), "{says}");
    }
}

#[test]
fn a_containers_links_and_dots_stay_in_its_root() {
    let scene = Scene::new();
    symlink(scene.path("host"), scene.path("root/absolute")).unwrap();
    symlink("../host", scene.path("root/relative")).unwrap();
    for folder in ["/absolute", "/relative", "/../host", "../../host"] {
        assert!(scene.copy_out(&format!("{folder}/secret"), "out").is_err(), "{folder}");
        assert!(scene.copy_in("root/work/tree/inner/file", &format!("{folder}/secret")).is_err(), "{folder}");
    }
    scene.assert_host_untouched();
    scene.write("root/host/secret", "its own");
    scene.copy_out("/relative/secret", "out").unwrap();
    assert_eq!(scene.read("out/secret"), "its own");
}

#[test]
fn only_links_that_stay_in_the_copy_reach_the_machine() {
    for (link, depth) in [("a", 1), ("./a/b", 1), (".", 1), ("../a", 2), ("../..", 3)] {
        assert!(stays_inside(link.as_ref(), depth), "{link}");
    }
    for (link, depth) in [("/a", 9), ("..", 1), ("./../../a", 2), ("a/..", 9), ("../a/../b", 9), ("a", 0)] {
        assert!(!stays_inside(link.as_ref(), depth), "{link}");
    }
    let scene = Scene::new();
    for (link, name) in [("../inner/file", "inner/near"), ("../../host", "far"), ("/work/tree", "absolute")] {
        symlink(link, scene.path("root/work/tree").join(name)).unwrap();
    }
    assert!(matches!(scene.copy_out("tree/.", "out").unwrap()[..], [Remark::Skipped(_), Remark::Skipped(_)]));
    assert_eq!((scene.names("out"), scene.read("out/inner/near")), (vec!["inner".into()], "the container's".into()));
}

#[test]
fn nothing_is_written_through_what_is_in_the_target() {
    let scene = Scene::new();
    symlink(scene.path("host"), scene.path("out/inner")).unwrap();
    assert!(scene.copy_out("tree/.", "out").unwrap_err().contains("other than a plain folder"));
    assert!(scene.copy_out("tree", "out/inner").unwrap_err().contains("is a link to"));
    assert!(scene.copy_in("out/inner", "/").unwrap_err().contains("is a link to"));
    for link in [symlink::<PathBuf, PathBuf>, fs::hard_link] {
        link(scene.path("host/secret"), scene.path("out/file")).unwrap();
        scene.copy_out("tree/inner/.", "out").unwrap();
        assert_eq!(scene.read("out/file"), "the container's");
        fs::remove_file(scene.path("out/file")).unwrap();
    }
    scene.assert_host_untouched();
}

#[test]
fn a_folder_that_is_swapped_for_a_link_meanwhile_leads_nowhere() {
    let (scene, is_over) = (Scene::new(), AtomicBool::new(false));
    let [folder, link] = ["inner", "other"].map(|name| scene.path("root/work/tree").join(name));
    symlink(scene.path("host"), &link).unwrap();
    scene.write("in/inner/secret", "sent in");
    let leaks = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                let _ = renameat2(AT_FDCWD, &folder, AT_FDCWD, &link, RenameFlags::RENAME_EXCHANGE);
            }
        });
        let has_leaked = |_: &usize| {
            let _ = (scene.copy_in("in/.", "tree"), scene.copy_out("tree/.", "out"));
            let holds_secret = |name| fs::read(scene.path(name)).is_ok_and(|it| it == b"the machine's");
            ["out/inner/secret", "out/other/secret"].into_iter().any(holds_secret)
        };
        let leaks = (0..300).filter(has_leaked).count();
        is_over.store(true, Ordering::Relaxed);
        leaks
    });
    assert_eq!(leaks, 0);
    scene.assert_host_untouched();
}

#[test]
fn holes_times_and_plain_permissions_are_kept() {
    let scene = Scene::new();
    let file = File::create(scene.path("root/sparse")).unwrap();
    let data: Vec<u8> = (0..=250).cycle().take(9 << 20).collect();
    std::os::unix::fs::FileExt::write_all_at(&file, &data, 64 << 20).unwrap();
    file.set_len(128 << 20).unwrap();
    file.set_permissions(fs::Permissions::from_mode(0o6700)).unwrap();
    file.set_modified(std::time::UNIX_EPOCH).unwrap();
    scene.copy_out("/sparse", "out").unwrap();
    let copy = fs::metadata(scene.path("out/sparse")).unwrap();
    assert_eq!((copy.mode() & 0o7777, copy.mtime(), copy.len()), (0o700, 0, 128 << 20));
    assert!(copy.blocks() * 512 < 16 << 20);
    assert!(fs::read(scene.path("out/sparse")).unwrap() == fs::read(scene.path("root/sparse")).unwrap());
}

#[test]
fn a_copy_has_an_end() {
    let scene = Scene::new();
    assert!(matches!(scene.copy_out("tree", "root/work/tree/copy").unwrap()[..], [Remark::Skipped(_)]));
    assert!(scene.copy_out("tree", "root/work").unwrap_err().contains("the same folder"));
    fs::create_dir_all(scene.path("root").join("d/".repeat(MAX_DEPTH + 1))).unwrap();
    assert!(matches!(scene.copy_out("/d", "out/deep").unwrap()[..], [Remark::Failed(_)]));
}

#[test]
fn an_interrupted_copy_leaves_the_old_file_and_no_draft() {
    let scene = Scene::new();
    let outcome = scene.transfer(true, |it| it.copy_out("tree/inner/file".as_ref(), &scene.path("host/secret")));
    assert!(outcome.unwrap_err().contains("interrupted"));
    scene.assert_host_untouched();
}
