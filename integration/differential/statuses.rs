//! From the statuses that an agent published to facts that can be compared.
//!
//! At each checkpoint every field is a fact. Between two, each of the status's *aspects* takes a *route*: the values
//! that it had, in order. A value that lasts only as long as the runtime takes may be missed by either agent, so
//! those are left out.

use serde_json::{Value, json};

use super::case::{containers, items, text};
use super::compare::Facts;
use super::play::Record;
use crate::harness::*;

const CONDITIONS: [&str; 5] = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"];
const TIMES: [&str; 4] = ["startTime", "lastTransitionTime", "startedAt", "finishedAt"];

/// Of the first `count` checkpoints.
pub fn facts(record: &Record, spec: &Value, count: usize) -> Facts {
    let (mut facts, mut from) = (Facts::new(), 0);
    for (number, &to) in record.checkpoints.iter().take(count).enumerate() {
        flatten(&format!("checkpoint {number}: "), "", &record.statuses[to - 1], &mut facts);
        // The first is the API server's own.
        let stretch = record.statuses[from..to].iter().filter(|status| status["containerStatuses"].is_array());
        let stretch: Vec<Status> = stretch.map(|status| Status(json!({"status": status}))).collect();
        for (aspect, route) in routes(&stretch, spec, number == 0) {
            facts.insert(format!("route {number}: {aspect}"), route.join(" → "));
        }
        from = to - 1;
    }
    facts
}

fn flatten(prefix: &str, path: &str, value: &Value, facts: &mut Facts) {
    let below = |step: &str| if path.is_empty() { step.to_owned() } else { format!("{path}.{step}") };
    let key = |item: &Value| item["name"].as_str().or(item["type"].as_str()).map(str::to_owned);
    let fact = match value {
        Value::Null => return,
        Value::Object(fields) => {
            return fields.iter().for_each(|(name, field)| flatten(prefix, &below(name), field, facts));
        }
        Value::Array(list) if path.ends_with("Statuses") || path == "conditions" => {
            let keys: Vec<String> = list.iter().filter_map(key).collect();
            keys.iter().zip(list).for_each(|(key, item)| flatten(prefix, &below(key), item, facts));
            keys.join(" ")
        }
        // The API server ends the name of a token's volume at random.
        Value::Array(_) if path.ends_with("volumeMounts") => match value.to_string().split_once("kube-api-access-") {
            Some((before, after)) => format!("{before}kube-api-access{}", &after[5..]),
            None => value.to_string(),
        },
        _ if TIMES.iter().any(|name| path.ends_with(name)) => "<time>".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    facts.insert(format!("{prefix}{path}"), fact);
}

fn routes(stretch: &[Status], spec: &Value, is_first: bool) -> Vec<(String, Vec<String>)> {
    let (Some(first), Some(last)) = (stretch.first(), stretch.last()) else { return Vec::new() };
    let names: Vec<&str> = containers(spec).map(|container| text(&container["name"])).collect();
    let is_restarted = |name: &str| first.container(name).restarts() < last.container(name).restarts();
    let has_ended = ["Succeeded", "Failed"].contains(&last.phase());
    let route = |aspect: &dyn Fn(&Status) -> String, is_fleeting: &dyn Fn(&str) -> bool| {
        let mut route: Vec<String> = stretch.iter().map(aspect).collect();
        route.dedup();
        let (end, mut position) = (route.len(), 0);
        route.retain(|value| {
            position += 1;
            // An agent may be past the state of a new pod when it first publishes.
            let is_opening = is_first && position == 1;
            let is_initial =
                ["Pending", "False", "false", "waiting ContainerCreating #0", "waiting PodInitializing #0"];
            let is_missable = is_opening && is_initial.iter().any(|initial| value.starts_with(initial));
            position == end || !(is_missable || ((is_opening || position > 1) && is_fleeting(value)))
        });
        route.dedup();
        route
    };

    let mut routes = vec![("phase".to_owned(), route(&|status| status.phase().into(), &|_| false))];
    for kind in CONDITIONS {
        let is_fleeting = |value: &str| match value {
            "False ContainersNotReady" => has_ended || names.iter().any(|name| is_restarted(name)),
            // The pod may be over as soon as its sandbox is up, or its inits are through.
            "True" => has_ended && !kind.ends_with("Ready"),
            _ => false,
        };
        routes.push((kind.into(), route(&|status| status.condition(kind), &is_fleeting)));
    }
    for name in names {
        let is_brief = first.container(name).state() != "running" || is_first;
        let is_brief = is_brief && last.container(name).state().starts_with("terminated");
        let state =
            |status: &Status| format!("{} #{}", status.container(name).state(), status.container(name).restarts());
        routes.push((
            format!("{name} state"),
            route(&state, &|value| is_brief && ["running #0", "waiting RunContainerError #0"].contains(&value)),
        ));
        let started = |status: &Status| status.container(name).is_started().to_string();
        let is_fleeting = |value: &str| if value == "true" { is_brief } else { is_restarted(name) };
        routes.push((format!("{name} started"), route(&started, &is_fleeting)));
        let ready = |status: &Status| status.container(name).is_ready().to_string();
        routes.push((format!("{name} ready"), route(&ready, &|value| value == "false" && is_restarted(name))));
    }
    routes
}

/// How the parts of one status contradict each other, if they do.
pub fn contradiction(status: &Value, spec: &Value) -> Option<&'static str> {
    let status = Status(json!({"status": status}));
    let is_init = |container: &Value| {
        items(&spec["initContainers"]).contains(container) && container["restartPolicy"] != "Always"
    };
    let all: Vec<(bool, ContainerStatus)> =
        containers(spec).map(|it| (is_init(it), status.container(text(&it["name"])))).collect();
    let open_init = all.iter().position(|(is_init, it)| *is_init && it.state() != "terminated Completed 0");
    let has_begun =
        |it: &ContainerStatus| it.state() == "running" || it.0["state"]["terminated"]["containerID"].is_string();
    let is_ready = status.condition("ContainersReady") == "True";
    let rules = [
        (open_init.is_some() && status.phase() == "Running", "the pod is Running before its inits are through"),
        (open_init.is_some() && status.condition("Initialized").starts_with("True"), "Initialized comes too early"),
        (open_init.is_some_and(|init| all[init + 1..].iter().any(|(_, it)| has_begun(it))), "one is ahead of an init"),
        (is_ready && all.iter().any(|(is_init, it)| !is_init && !it.is_ready()), "ContainersReady, though one is not"),
        (status.is_ready() && !is_ready, "Ready, though its containers are not"),
        (
            status.phase() == "Succeeded" && all.iter().any(|(_, it)| it.state() == "running"),
            "Succeeded, though one runs",
        ),
        (all.iter().any(|(_, it)| it.restarts() > 0 && it.last_state().is_empty()), "a restart has no last state"),
    ];
    rules.into_iter().find(|(is_broken, _)| *is_broken).map(|(_, rule)| rule)
}
