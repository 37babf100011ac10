//! From the containers' reports and journal to facts that can be compared.

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::Value;

use super::compare::Facts;
use super::play::Record;

pub fn facts(record: &Record) -> Facts {
    let mut facts = Facts::new();
    // A namespace is named after the first that was seen in it.
    let mut namespaces: Vec<(&str, &str)> = record.node_namespaces.iter().map(|id| (id.as_str(), "the node")).collect();
    for (run, report) in &record.reports {
        let container = run.split(' ').next().unwrap_or_default();
        let is_first_process = report.contains("is the first process\ttrue");
        for (topic, value) in report.lines().filter_map(|line| line.split_once('\t')) {
            let (topic, value) = match topic {
                "mount" => mount(value),
                "content /etc/resolv.conf" => (topic.into(), with_sorted_options(value)),
                // These end with their container, and the kernel then gives their number to another.
                "namespace pid" if is_first_process => (topic.into(), "its own".into()),
                "namespace cgroup" if !record.node_namespaces.iter().any(|id| id == value) => {
                    (topic.into(), "its own".into())
                }
                _ if topic.starts_with("namespace ") => {
                    namespaces.push((value, container));
                    let (_, owner) = namespaces.iter().find(|(id, _)| *id == value).expect("it was just added");
                    (topic.into(), format!("that of {owner}"))
                }
                _ => (without_stamp(topic), claims(value).unwrap_or_else(|| without_stamp(value))),
            };
            let fact = facts.entry(format!("{run}: {topic}")).or_default();
            *fact += &format!("{}{value}", if fact.is_empty() { "" } else { " | " });
        }
    }
    facts.extend(journal(&record.journal));
    facts.extend(record.outside.iter().map(|(topic, value)| (format!("node: {topic}"), value.clone())));
    facts
}

/// Leaves out the mount's numbers, and where on the node its source lies.
fn mount(line: &str) -> (String, String) {
    let (own, file_system) = line.split_once(" - ").expect("a line of mountinfo");
    let (own, file_system): (Vec<&str>, Vec<&str>) = (own.split(' ').collect(), file_system.split(' ').collect());
    let propagation: Vec<&str> = own[6..].iter().filter_map(|tag| tag.split(':').next()).collect();
    let is_path = |option: &&str| ["lowerdir=", "upperdir=", "workdir="].iter().any(|name| option.starts_with(name));
    let options: Vec<&str> = file_system[2].split(',').filter(|option| !is_path(option)).collect();
    (format!("mount {}", own[4]), format!("{} {propagation:?} {} {}", own[5], file_system[0], options.join(",")))
}

/// The kubelet's order is that of a Go map.
fn with_sorted_options(resolv_conf: &str) -> String {
    let sorted = |line: &str| match line.strip_prefix("options ") {
        Some(options) => format!("options {:?}", options.split(' ').collect::<BTreeSet<_>>()),
        None => line.to_owned(),
    };
    resolv_conf.split("\\n").map(sorted).collect::<Vec<_>>().join("\\n")
}

/// The folder behind `..data` is named after the time.
fn without_stamp(path: &str) -> String {
    let is_stamp =
        |part: &str| part.strip_prefix("..").is_some_and(|rest| rest.starts_with(|it: char| it.is_ascii_digit()));
    path.split('/').map(|part| if is_stamp(part) { "..<time>" } else { part }).collect::<Vec<_>>().join("/")
}

/// What a token says, less its times and ids.
fn claims(text: &str) -> Option<String> {
    let payload = URL_SAFE_NO_PAD.decode(text.strip_prefix("eyJ")?.split('.').nth(1)?).ok()?;
    let token: Value = serde_json::from_slice(&payload).ok()?;
    let (life, pod) = (token["exp"].as_u64()? - token["iat"].as_u64()?, &token["kubernetes.io"]["pod"]["name"]);
    Some(format!("a token of {} in {pod} for {}, good for {life} s", token["sub"], token["aud"]))
}

/// Each container's starts, hooks, signals and exits in order, and the requests that it was sent.
fn journal(journal: &str) -> Facts {
    let (mut facts, mut requests) = (Facts::new(), BTreeSet::new());
    for line in journal.lines() {
        let [_, _, container, event] = line.splitn(4, ' ').collect::<Vec<_>>()[..] else { continue };
        let topic = match event.split_once(' ').unwrap_or((event, "")) {
            // How often a probe runs is a matter of time.
            ("listen" | "tcp" | "probe", _) => continue,
            ("http", rest) if !rest.starts_with("pre-stop") => continue,
            ("head", rest) => {
                requests.extend(rest.split_once(' ').map(|(switch, line)| (container, switch, line)));
                continue;
            }
            // This one races with the start.
            (_, "post-start") => "postStart",
            _ => "life",
        };
        *facts.entry(format!("{container}: {topic}")).or_default() += &format!("{event}; ");
    }
    for (container, switch, line) in requests {
        let (name, value) = line.split_once(' ').unwrap_or((line, ""));
        *facts
            .entry(format!("{container}: {switch} request {}", name.trim_end_matches(':').to_lowercase()))
            .or_default() += value;
    }
    facts
}
