//! `podward top`: what pods and the machine use, in kubectl's units.

use std::cmp::Reverse;
use std::io::{Write, stdout};
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};

use super::select::{self, Namespaces, wrong_usage};
use super::table::Table;
use super::{Globals, note};
use crate::host::Space;
use crate::server::protocol::{NodeUse, PodUse, Top, TopReport, Use};
use crate::spec::{Kind, Selector};
use crate::text::printable;

const UNKNOWN: &str = "<unknown>";

/// Show the CPU, memory and disk that pods and the machine use
#[derive(clap::Args)]
#[command(after_help = "Examples:
  podward top
  podward top pod -A --sort-by memory
  podward top pod web --containers
  podward top node")]
pub struct Args {
    /// pod or node [default: both]
    kind: Option<String>,
    /// One pod's name
    #[arg(conflicts_with_all = ["selector", "all_namespaces"])]
    name: Option<String>,
    #[command(flatten)]
    namespaces: Namespaces,
    /// Only pods with these labels, such as app=web
    #[arg(short = 'l', long)]
    selector: Option<Selector>,
    /// A row for each container
    #[arg(long)]
    containers: bool,
    /// Put the largest first
    #[arg(long, value_name = "FIELD")]
    sort_by: Option<Field>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Field {
    Cpu,
    Memory,
    Disk,
}

#[derive(Clone, Copy, PartialEq)]
enum Subject {
    Node,
    Pods,
    Both,
}

impl Args {
    fn subject(&self) -> (Subject, Option<String>) {
        let Some(word) = &self.kind else { return (Subject::Both, None) };
        let (kind, name) = match (word.split_once('/'), &self.name) {
            (Some((kind, name)), None) => (kind, Some(name.to_owned())),
            (_, name) => (word.as_str(), name.clone()),
        };
        match kind {
            "node" | "nodes" | "no" if self.selector.is_some() || self.containers => {
                wrong_usage("-l and --containers are for pods; write `podward top pod`")
            }
            "node" | "nodes" | "no" => (Subject::Node, name),
            _ if select::kind(kind) == Some(Kind::Pod) => (Subject::Pods, name),
            _ => wrong_usage(&format!("top takes `pod`, `pod NAME`, `pod -l SELECTOR` or `node`, not {word:?}")),
        }
    }
}

pub fn run(args: Args, globals: &Globals) -> Result<ExitCode> {
    let (subject, name) = args.subject();
    let scope = args.namespaces.scope(name.clone());
    let wanted = (subject != Subject::Node).then(|| (scope.clone(), args.selector.clone()));
    let TopReport { node, pods } = globals.ask(&Top { pods: wanted })?.one()?;
    match (subject, &name) {
        (Subject::Node, Some(name)) if *name != node.name => bail!("this machine is {}, not {name:?}", node.name),
        (Subject::Node, _) => return print_node(node).map(|()| ExitCode::SUCCESS),
        (Subject::Both, _) => print_node(node).and_then(|()| Ok(writeln!(stdout())?))?,
        (Subject::Pods, _) => ensure!(name.is_none() || !pods.is_empty(), "there is no such pod"),
    }
    if pods.is_empty() {
        let which = if args.selector.is_some() { " with those labels" } else { "" };
        let place = scope.namespace.map(|name| format!(" in namespace {}", printable(&name))).unwrap_or_default();
        note(&format!("No pods{which}{place}."));
    } else {
        let names: &[_] = if args.containers { &["NAMESPACE", "POD", "NAME"] } else { &["NAMESPACE", "NAME"] };
        let columns = [names, &["CPU(cores)", "MEMORY(bytes)", "DISK"]].concat();
        Table::new(&columns, args.namespaces.all_namespaces, false).print(rows(pods, args.containers, args.sort_by))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn print_node(NodeUse { name, nano_cores, all_millicores, memory, disk }: NodeUse) -> Result<()> {
    let share = |part: Option<u64>, all: u64| {
        let percent = part.and_then(|part| (u128::from(part) * 100).checked_div(all.into()));
        percent.map_or(UNKNOWN.into(), |percent| format!("{}%", percent.min(100)))
    };
    let mut row = vec![String::new(), name, cores(nano_cores), share(nano_cores, all_millicores * 1_000_000)];
    for space in [memory, disk] {
        let used = space.map(Space::used);
        row.extend([mebibytes(used), share(used, space.unwrap_or_default().all)]);
    }
    let columns = ["NAMESPACE", "NAME", "CPU(cores)", "CPU%", "MEMORY(bytes)", "MEMORY%", "DISK", "DISK%"];
    Table::new(&columns, false, false).print(vec![row])
}

/// A pod's containers stay together, as with kubectl.
fn rows(mut pods: Vec<PodUse>, by_container: bool, sort_by: Option<Field>) -> Vec<Vec<String>> {
    let rank = |it: &Use| {
        Reverse(sort_by.and_then(|field| match field {
            Field::Cpu => it.nano_cores,
            Field::Memory => it.memory,
            Field::Disk => Some(it.disk.bytes),
        }))
    };
    let row = |names: &[&String], Use { nano_cores, memory, disk }: Use| {
        let disk = format!("{}{}", if disk.is_partial { ">" } else { "" }, mebibytes(Some(disk.bytes)));
        names.iter().map(ToString::to_string).chain([cores(nano_cores), mebibytes(memory), disk]).collect()
    };
    pods.sort_by_cached_key(|pod| (rank(&pod.total), pod.key.clone()));
    let mut rows = Vec::new();
    for PodUse { key, total, mut containers } in pods {
        if by_container {
            containers.sort_by_key(|(_, it)| rank(it));
            rows.extend(containers.iter().map(|(name, it)| row(&[&key.namespace, &key.name, name], *it)));
        } else {
            rows.push(row(&[&key.namespace, &key.name], total));
        }
    }
    rows
}

fn cores(nano_cores: Option<u64>) -> String {
    nano_cores.map_or(UNKNOWN.into(), |nano| format!("{}m", nano.div_ceil(1_000_000)))
}

fn mebibytes(bytes: Option<u64>) -> String {
    bytes.map_or(UNKNOWN.into(), |bytes| format!("{}Mi", bytes >> 20))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::Size;
    use crate::spec::PodKey;

    #[test]
    fn rows_have_kubectls_units_and_the_largest_comes_first() {
        let small = Use { nano_cores: Some(1), memory: Some((9 << 20) - 1), disk: Size::of(7 << 20) };
        let large = Use { nano_cores: None, memory: Some(2 << 30), disk: Size { bytes: 1 << 20, is_partial: true } };
        let shown = |by_container, sort_by| {
            let pod = |name: &str, total| PodUse {
                key: PodKey { namespace: "ns".into(), name: name.into() },
                total,
                containers: vec![("x".into(), small), ("y".into(), total)],
            };
            let rows = rows(vec![pod("b", large), pod("a", small)], by_container, sort_by);
            rows.iter().map(|row| row.join(" ")).collect::<Vec<_>>()
        };
        let [a, b] = ["ns a 1m 8Mi 7Mi", "ns b <unknown> 2048Mi >1Mi"];
        for field in [None, Some(Field::Cpu), Some(Field::Disk)] {
            assert_eq!(shown(false, field), [a, b]);
        }
        assert_eq!(shown(false, Some(Field::Memory)), [b, a]);
        assert_eq!(shown(true, Some(Field::Memory))[..2], ["ns b y <unknown> 2048Mi >1Mi", "ns b x 1m 8Mi 7Mi"]);
    }
}
