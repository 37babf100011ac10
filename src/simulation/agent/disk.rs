//! A disk that promises no more than POSIX does. In a power cut, each name that its folder has not synced is old or
//! new by chance, and so is each file's content that was not synced.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Bound;
use std::path::Path;
use std::rc::Rc;

use fastrand::Rng;

use crate::disk::Disk;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Health {
    #[default]
    Good,
    Full,
    ReadOnly,
    /// The world holds its jobs back.
    Hanging,
}

#[derive(Clone)]
enum Node {
    Folder,
    File(Rc<File>),
}

struct File {
    bytes: RefCell<Vec<u8>>,
    is_synced: Cell<bool>,
}

#[derive(Default)]
struct Name {
    present: Option<Node>,
    durable: Option<Node>,
}

#[derive(Default)]
pub struct ModelDisk {
    names: RefCell<BTreeMap<String, Name>>,
    pub health: Cell<Health>,
    /// For a process that dies in the middle of a job.
    pub changes_left: Cell<Option<u32>>,
}

fn text(path: &Path) -> &str {
    path.to_str().expect("the simulation's paths are text").trim_end_matches('/')
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

/// The range of all that is below a folder.
fn below(folder: &str) -> (Bound<String>, Bound<String>) {
    (Bound::Excluded([folder, "/"].concat()), Bound::Excluded([folder, "0"].concat()))
}

impl ModelDisk {
    fn get(&self, path: &str) -> Option<Node> {
        if path.is_empty() { Some(Node::Folder) } else { self.names.borrow().get(path)?.present.clone() }
    }

    fn set(&self, path: &str, node: Option<Node>) {
        let mut names = self.names.borrow_mut();
        match names.get_mut(path) {
            Some(name) => name.present = node,
            None => drop(names.insert(path.to_owned(), Name { present: node, durable: None })),
        }
    }

    fn change(&self, needs_space: bool) -> io::Result<()> {
        let left = self.changes_left.replace(self.changes_left.get().map(|left| left.saturating_sub(1)));
        match self.health.get() {
            _ if left == Some(0) => Err(ErrorKind::Interrupted.into()),
            Health::ReadOnly => Err(ErrorKind::ReadOnlyFilesystem.into()),
            Health::Full if needs_space => Err(ErrorKind::StorageFull.into()),
            _ => Ok(()),
        }
    }

    fn require(&self, path: &str) -> io::Result<Node> {
        self.get(path).ok_or(ErrorKind::NotFound.into())
    }

    /// Every file and folder below this one.
    pub fn all_below(&self, folder: &str) -> Vec<String> {
        let names = self.names.borrow();
        names.range(below(folder)).filter(|(_, name)| name.present.is_some()).map(|(path, _)| path.clone()).collect()
    }

    /// Returns the paths that it changed.
    pub fn cut_power(&self, random: &mut Rng) -> Vec<String> {
        let mut changed = Vec::new();
        // A folder sorts before what is in it.
        for (path, Name { present, durable }) in self.names.take() {
            let identity = |node: &Option<Node>| {
                node.as_ref().map(|it| if let Node::File(file) = it { Rc::as_ptr(file) } else { std::ptr::null() })
            };
            let before = identity(&present);
            let node = if random.bool() { present } else { durable }.filter(|_| self.get(parent(&path)).is_some());
            let is_torn = matches!(&node, Some(Node::File(file)) if !file.is_synced.replace(true) && random.bool());
            if let (true, Some(Node::File(file))) = (is_torn, &node) {
                let length = file.bytes.borrow().len() * random.usize(..2) / 2;
                file.bytes.borrow_mut().truncate(length);
            }
            changed.extend((is_torn || before != identity(&node)).then(|| path.clone()));
            self.names.borrow_mut().insert(path, Name { present: node.clone(), durable: node });
        }
        changed
    }
}

impl Disk for ModelDisk {
    fn read(&self, file: &Path) -> io::Result<Vec<u8>> {
        let Node::File(file) = self.require(text(file))? else { return Err(ErrorKind::IsADirectory.into()) };
        Ok(file.bytes.borrow().clone())
    }

    fn list(&self, folder: &Path) -> Vec<String> {
        let all = self.all_below(text(folder));
        all.iter()
            .filter(|path| parent(path) == text(folder))
            .map(|path| path[text(folder).len() + 1..].to_owned())
            .collect()
    }

    fn exists(&self, path: &Path) -> bool {
        self.get(text(path)).is_some()
    }

    fn create_dir(&self, folder: &Path) -> io::Result<()> {
        if !self.exists(folder) {
            self.create_dir(parent(text(folder)).as_ref())?;
            self.change(true)?;
            self.set(text(folder), Some(Node::Folder));
        }
        Ok(())
    }

    fn write(&self, file: &Path, bytes: &[u8]) -> io::Result<()> {
        self.require(parent(text(file)))?;
        self.change(false)?;
        let written = self.change(true);
        let bytes = RefCell::new(if written.is_ok() { bytes.to_vec() } else { Vec::new() });
        self.set(text(file), Some(Node::File(Rc::new(File { bytes, is_synced: Cell::new(false) }))));
        written
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let node = self.require(parent(text(to))).and(self.require(text(from)))?;
        self.change(false)?;
        self.set(text(from), None);
        self.set(text(to), Some(node));
        Ok(())
    }

    fn sync(&self, path: &Path) -> io::Result<()> {
        let node = self.require(text(path))?;
        self.change(false)?;
        let Node::File(file) = node else {
            let (mut names, mut gone) = (self.names.borrow_mut(), Vec::new());
            for (child, name) in names.range_mut(below(text(path))).filter(|(child, _)| parent(child) == text(path)) {
                if matches!((&name.present, &name.durable), (None, Some(Node::Folder))) {
                    gone.push(child.clone());
                }
                name.durable = name.present.clone();
            }
            gone.iter().for_each(|folder| names.extract_if(below(folder), |_, _| true).for_each(drop));
            return Ok(());
        };
        file.is_synced.set(true);
        Ok(())
    }

    fn remove(&self, file: &Path) -> io::Result<()> {
        self.require(text(file))?;
        self.change(false).map(|()| self.set(text(file), None))
    }

    fn remove_tree(&self, folder: &Path) -> anyhow::Result<()> {
        let all =
            self.all_below(text(folder)).into_iter().rev().chain(self.exists(folder).then(|| text(folder).into()));
        Ok(all.collect::<Vec<_>>().iter().try_for_each(|path| self.remove(path.as_ref()))?)
    }
}

#[test]
fn a_power_cut_can_lose_or_tear_only_what_was_not_synced() {
    let outcomes = |durably: bool| {
        let after_cut = |seed| {
            let (model, file) = (ModelDisk::default(), Path::new("/file"));
            let disk: &dyn Disk = &model;
            disk.write(file, b"old!").and_then(|()| disk.sync(file)).and_then(|()| disk.sync("".as_ref())).unwrap();
            disk.replace(file, b"new!").unwrap();
            durably.then(|| disk.sync(file).and_then(|()| disk.sync("".as_ref())).unwrap());
            model.cut_power(&mut Rng::with_seed(seed));
            String::from_utf8(disk.read(file).unwrap()).unwrap()
        };
        Vec::from_iter((0..100).map(after_cut).collect::<std::collections::BTreeSet<_>>())
    };
    assert_eq!(outcomes(false), ["", "ne", "new!", "old!"]);
    assert_eq!(outcomes(true), ["new!"]);
}
