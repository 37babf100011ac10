//! What a container sees, as lines of `<topic>\t<value>`. It holds no judgement, and normalises nothing.
//!
//! The switch `observe` has one order a line: `write COUNT PATH`, `read PATH`, `walk PATH`, and last `report NAME`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::journal;

const STATUS: [&str; 13] = [
    "Umask",
    "Uid",
    "Gid",
    "Groups",
    "CapInh",
    "CapPrm",
    "CapEff",
    "CapBnd",
    "CapAmb",
    "NoNewPrivs",
    "Seccomp",
    "Seccomp_filters",
    "Cpus_allowed_list",
];

#[derive(Default)]
struct Report(String);

pub fn obey_switch() {
    let Some(orders) = journal::read_switch("observe") else { return };
    fs::remove_file(journal::switch_path("observe")).expect("the switch can be removed");
    let mut report = Report::default();
    report.process();
    for order in orders.lines() {
        match order.split_once(' ').expect("an order has an argument") {
            ("write", rest) => report.write(rest),
            ("read", path) => report.add(&format!("value {path}"), read(path).trim_end()),
            ("walk", path) => report.walk(Path::new(path)),
            ("report", name) => {
                let draft = journal::switch_path("draft");
                let written =
                    fs::write(&draft, &report.0).and_then(|()| fs::rename(&draft, journal::switch_path(name)));
                written.expect("the shared folder is writable");
            }
            other => panic!("unknown order {other:?}"),
        }
    }
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read(path).map_or_else(|error| error.kind().to_string(), |bytes| String::from_utf8_lossy(&bytes).into_owned())
}

fn link(path: impl AsRef<Path>) -> String {
    fs::read_link(path).map_or_else(|error| error.kind().to_string(), |target| target.display().to_string())
}

impl Report {
    fn add(&mut self, topic: &str, value: &str) {
        self.0 += &format!("{topic}\t{}\n", value.replace('\\', "\\\\").replace('\n', "\\n"));
    }

    fn process(&mut self) {
        self.add("arguments", &format!("{:?}", std::env::args().collect::<Vec<_>>()));
        self.add("folder", &link("/proc/self/cwd"));
        self.add("is the first process", &(std::process::id() == 1).to_string());
        for variable in read("/proc/self/environ").split_terminator('\0') {
            let (name, value) = variable.split_once('=').unwrap_or((variable, ""));
            self.add(&format!("variable {name}"), value);
        }
        for (name, value) in read("/proc/self/status").lines().filter_map(|line| line.split_once(':')) {
            if STATUS.contains(&name) {
                self.add(&format!("process {name}"), value.trim());
            }
        }
        for number in 0..3 {
            let target = link(format!("/proc/self/fd/{number}"));
            self.add(&format!("descriptor {number}"), target.split(":[").next().unwrap_or_default());
        }
        for kind in ["cgroup", "ipc", "net", "pid", "user", "uts"] {
            self.add(&format!("namespace {kind}"), &link(format!("/proc/self/ns/{kind}")));
        }
        read("/proc/self/mountinfo").lines().for_each(|line| self.add("mount", line));
    }

    fn write(&mut self, count_and_path: &str) {
        let (count, path) = count_and_path.split_once(' ').expect("a count and a path");
        let text: String = (0..)
            .flat_map(|number| format!("{number} ").into_bytes())
            .map(char::from)
            .take(count.parse().expect("a count"))
            .collect();
        let outcome = fs::write(path, text).map_or_else(|error| error.kind().to_string(), |()| "done".into());
        self.add(&format!("write {path}"), &outcome);
    }

    /// Follows no link.
    fn walk(&mut self, path: &Path) {
        let Ok(found) = path.symlink_metadata() else { return };
        self.add(&format!("file {}", path.display()), &format!("{:o} {}:{}", found.mode(), found.uid(), found.gid()));
        let content = format!("content {}", path.display());
        if found.is_symlink() {
            self.add(&content, &link(path));
        } else if found.is_file() {
            self.add(&content, &read(path));
        } else if found.is_dir() {
            fs::read_dir(path).into_iter().flatten().flatten().for_each(|entry| self.walk(&entry.path()));
        }
    }
}
