//! Naming pods and objects on the command line, as kubectl does.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use clap::CommandFactory;

use super::{Cli, Globals, note, services};
use crate::server::Client;
use crate::server::protocol::{Get, Inspect, ObjectReport, PodReport, Scope, Snapshot};
use crate::spec::{Kind, ObjectKey, PodKey, Selector};

const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";

#[derive(clap::Args)]
pub struct Namespace {
    /// The namespace
    #[arg(short, long, default_value = "default")]
    pub namespace: String,
}

#[derive(clap::Args)]
pub struct Namespaces {
    #[command(flatten)]
    one: Namespace,
    /// Every namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
}

impl Namespaces {
    pub fn scope(&self, name: Option<String>) -> Scope {
        Scope { namespace: (!self.all_namespaces).then(|| self.one.namespace.clone()), name }
    }
}

#[derive(clap::Args)]
pub struct Labels {
    /// Only what has these labels, such as app=web,tier!=db
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    pub selector: Option<Selector>,
}

impl Labels {
    pub fn select(&self, pod: &PodReport) -> bool {
        self.matches(&pod.view.metadata.meta.labels)
    }

    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.selector.as_ref().is_none_or(|selector| selector.matches(labels))
    }
}

#[derive(clap::Args)]
pub struct OneObject {
    /// NAME for a pod, else KIND/NAME or KIND NAME
    #[arg(required = true, num_args = 1..=2, value_name = "OBJECT")]
    words: Vec<String>,
    #[command(flatten)]
    namespace: Namespace,
}

impl OneObject {
    pub fn key(&self) -> ObjectKey {
        one_object(&self.words, &self.namespace.namespace)
    }
}

pub fn one_object(words: &[String], namespace: &str) -> ObjectKey {
    match &objects(words)[..] {
        [(kind, name)] => ObjectKey::new(*kind, namespace, name),
        _ => wrong_usage("name one pod or other object; a container is chosen with -c"),
    }
}

/// Several objects, by their names or by their kind and labels.
#[derive(clap::Args)]
pub struct Objects {
    /// NAME for a pod, else KIND NAME... or KIND/NAME...; with -l, a KIND or nothing for pods
    #[arg(required_unless_present = "selector", value_name = "OBJECT")]
    words: Vec<String>,
    #[command(flatten)]
    labels: Labels,
    #[command(flatten)]
    namespace: Namespace,
}

impl Objects {
    /// Labels that select nothing are an error, unless `may_be_none`.
    pub fn keys(&self, globals: &Globals, may_be_none: bool) -> Result<Vec<ObjectKey>> {
        let keys = keys(globals, &self.words, &self.labels, &self.namespace.namespace)?;
        ensure!(may_be_none || !keys.is_empty(), "nothing in namespace {} has those labels", self.namespace.namespace);
        Ok(keys)
    }
}

pub fn keys(globals: &Globals, words: &[String], labels: &Labels, namespace: &str) -> Result<Vec<ObjectKey>> {
    if labels.selector.is_none() {
        return Ok(objects(words).into_iter().map(|(kind, name)| ObjectKey::new(kind, namespace, &name)).collect());
    }
    let (scope, mut keys) = (Scope { namespace: Some(namespace.to_owned()), name: None }, Vec::new());
    for kind in kinds(words).unwrap_or_else(|| wrong_usage("with -l, give a kind and no name")) {
        if kind == Kind::Pod {
            let pods = globals.ask(&Get { scope: scope.clone(), watch: false })?.one()?.pods;
            let names = pods.iter().filter(|pod| labels.select(pod)).map(|pod| &pod.view.metadata.meta.name);
            keys.extend(names.map(|name| ObjectKey::new(kind, namespace, name)));
        } else {
            let (scope, selector) = (scope.clone(), labels.selector.clone());
            let found = globals.ask(&Inspect { kind, scope, selector, with_documents: false, watch: false })?.one()?;
            keys.extend(found.objects.iter().map(|report| report.object.key()));
        }
    }
    Ok(keys)
}

/// Exits with code 2, as clap does for what it can check by itself.
pub fn wrong_usage(message: &str) -> ! {
    Cli::command().error(clap::error::ErrorKind::InvalidValue, crate::text::printable(message)).exit()
}

pub fn kind(word: &str) -> Option<Kind> {
    let word = word.split('.').next()?.to_ascii_lowercase();
    let short_names = [
        "po",
        "deploy",
        "rs",
        "rc",
        "sts",
        "ds",
        "job",
        "cj",
        "cm",
        "secret",
        "pvc",
        "pv",
        "svc",
        "ep",
        "endpointslice",
    ];
    let is_named = |(kind, short): &(Kind, &str)| {
        word == *short || [Some(&*word), word.strip_suffix('s')].contains(&Some(&kind.lower_case()))
    };
    Kind::ALL.into_iter().zip(short_names).find(is_named).map(|(kind, _)| kind)
}

/// `KIND[,KIND...]`, or nothing for pods. `None` if the words name objects.
pub fn kinds(words: &[String]) -> Option<Vec<Kind>> {
    match words {
        [] => Some(vec![Kind::Pod]),
        [word] if !word.contains(['/', '.']) => word.split(',').map(kind).collect(),
        _ => None,
    }
}

/// `NAME...`, `KIND NAME...` or `KIND/NAME...`. A name alone is a pod's.
pub fn objects(words: &[String]) -> Vec<(Kind, String)> {
    let (common, names) = match words {
        [first, names @ ..]
            if !names.is_empty()
                && let Some(kind) = kind(first).filter(|_| !first.contains(['/', '.'])) =>
        {
            (kind, names)
        }
        _ => (Kind::Pod, words),
    };
    let read = |word: &String| match word.split_once('/') {
        Some((prefix, name)) => (
            kind(prefix).unwrap_or_else(|| {
                wrong_usage(&format!("{prefix:?} is not a kind that podward has; a namespace is given with -n"))
            }),
            name.to_owned(),
        ),
        None => (common, word.clone()),
    };
    names.iter().map(read).collect()
}

pub fn scope_of(key: &ObjectKey) -> Scope {
    Scope::of(&PodKey::named(key))
}

/// The agent's report on an object that is no pod.
pub fn inspect(globals: &Globals, key: &ObjectKey) -> Result<ObjectReport> {
    let request = Inspect { kind: key.kind, scope: scope_of(key), selector: None, with_documents: false, watch: false };
    let mut found = globals.ask(&request)?.one()?;
    found.objects.pop().with_context(|| {
        // A refused file is the likeliest reason.
        super::get::show_problems(&found.problems);
        key.not_found()
    })
}

/// Tells the pods that an object stands for: those that it owns, or that a Service selects.
pub fn belonging(globals: &Globals, key: &ObjectKey) -> Result<impl Fn(&PodReport) -> bool + use<>> {
    let service = match key.kind {
        Kind::Service => services::ask(globals, &scope_of(key))?.services.pop().map(|report| report.service.spec),
        Kind::Pod | Kind::Job | Kind::CronJob => None,
        kind if kind.is_workload() => None,
        kind => wrong_usage(&format!("a {kind:?} has no pods; name a pod, a workload, a Job or a Service")),
    };
    let key = key.clone();
    Ok(move |pod: &PodReport| match &service {
        Some(service) => service.selects(&pod.view.metadata.meta.labels),
        None if key.kind == Kind::Pod => pod.view.metadata.meta.name == key.name,
        None => pod.owners.contains(&key),
    })
}

pub fn pods_of(globals: &Globals, key: &ObjectKey) -> Result<Vec<PodReport>> {
    let (belongs, scope) = (belonging(globals, key)?, Scope { name: None, ..scope_of(key) });
    Ok(globals.ask(&Get { scope, watch: false })?.one()?.pods.into_iter().filter(belongs).collect())
}

/// The pod itself, or of an object's pods the one that is most likely meant: one that serves, or a Job's latest.
/// Returns how many there were to choose from.
fn choose_pod(globals: &Globals, key: &ObjectKey) -> Result<(PodKey, usize)> {
    if key.kind == Kind::Pod {
        return Ok((PodKey::named(key), 1));
    }
    let (pods, has_end) = (pods_of(globals, key)?, matches!(key.kind, Kind::Job | Kind::CronJob));
    let rank = |PodReport { view, .. }: &&PodReport| {
        let is_ready = !view.status.phase.is_terminal() && view.status.container_statuses.iter().all(|it| it.ready);
        let is_active = view.metadata.deletion_timestamp.is_none();
        let age = has_end.then_some((view.metadata.creation_timestamp, view.metadata.meta.name.len()));
        (is_active, is_ready && !has_end, age)
    };
    match pods.iter().rev().max_by_key(rank) {
        Some(pod) => Ok((PodKey::of_meta(&pod.view.metadata.meta), pods.len())),
        None => anyhow::bail!("{key} has no pod. {}", inspect(globals, key)?.why),
    }
}

/// Says which pod it took, if there was a choice.
pub fn pod_for(globals: &Globals, key: &ObjectKey) -> Result<PodKey> {
    let (pod, count) = choose_pod(globals, key)?;
    if count > 1 {
        note(&format!("Found {count} pods, using pod/{}", pod.name));
    }
    Ok(pod)
}

/// The pod that a word stands for: `NAME`, `pod/NAME`, or one of the pods of `KIND/NAME`.
pub fn one_pod(globals: &Globals, word: &str, namespace: &str) -> Result<PodKey> {
    Ok(choose_pod(globals, &one_object(&[word.to_owned()], namespace))?.0)
}

/// The agent's report on a pod, and the connection on which later ones come if `watch` is set.
pub fn look_up(globals: &Globals, key: &PodKey, watch: bool) -> Result<(PodReport, Snapshot, Client<Get>)> {
    let mut client = globals.ask(&Get { scope: Scope::of(key), watch })?;
    let mut snapshot = client.one()?;
    let Some(report) = snapshot.pods.pop() else {
        // A refused file is the likeliest reason.
        super::get::show_problems(&snapshot.problems);
        anyhow::bail!(key.not_found());
    };
    Ok((report, snapshot, client))
}

/// The index of the container that was named, or else of the pod's default one.
pub fn container(report: &PodReport, named: Option<&str>) -> Result<usize> {
    let (spec, annotations) = (&report.view.spec, &report.view.metadata.meta.annotations);
    if let Some(name) = named.or(annotations.get(DEFAULT_CONTAINER).map(String::as_str)) {
        return spec.find_container(name).map_err(anyhow::Error::msg);
    }
    if spec.container_count() > 1 {
        super::note(&format!("Defaulted container {:?} out of: {}", spec.containers[0].name, spec.container_names()));
    }
    Ok(spec.init_containers.len())
}
