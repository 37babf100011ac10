//! Naming pods and objects on the command line, as kubectl does.

use anyhow::Result;
use clap::CommandFactory;

use super::{Cli, Globals};
use crate::server::Client;
use crate::server::protocol::{Get, PodReport, Scope, Snapshot};
use crate::spec::Kind;
use crate::spec::PodKey;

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
pub struct OnePod {
    /// The pod: NAME, pod/NAME or pod NAME
    #[arg(required = true, num_args = 1..=2, value_name = "POD")]
    words: Vec<String>,
    #[command(flatten)]
    namespace: Namespace,
}

impl OnePod {
    /// The Service that is named in the pod's place.
    pub fn service(&self) -> Option<Scope> {
        let [(Kind::Service, name)] = &objects(&self.words)[..] else { return None };
        Some(Scope { namespace: Some(self.namespace.namespace.clone()), name: Some(name.clone()) })
    }

    pub fn key(&self) -> PodKey {
        match &objects(&self.words)[..] {
            [(Kind::Pod, name)] => PodKey { namespace: self.namespace.namespace.clone(), name: name.clone() },
            _ => wrong_usage("name one pod; a container is chosen with -c"),
        }
    }
}

/// Exits with code 2, as clap does for what it can check by itself.
pub fn wrong_usage(message: &str) -> ! {
    Cli::command().error(clap::error::ErrorKind::InvalidValue, crate::text::printable(message)).exit()
}

pub fn kind(word: &str) -> Option<Kind> {
    let word = word.split('.').next()?.to_ascii_lowercase();
    let short_names =
        ["po", "deploy", "rs", "rc", "sts", "ds", "job", "cm", "secret", "pvc", "pv", "svc", "ep", "endpointslice"];
    let is_named = |(kind, short): &(Kind, &str)| {
        word == *short || [Some(&*word), word.strip_suffix('s')].contains(&Some(&kind.lower_case()))
    };
    Kind::ALL.into_iter().zip(short_names).find(is_named).map(|(kind, _)| kind)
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

/// The pod that a word stands for: `NAME`, `pod/NAME`, or one of the pods of `KIND/NAME`.
pub fn one_pod(_: &Globals, word: &str, namespace: &str) -> Result<PodKey> {
    Ok(OnePod { words: vec![word.to_owned()], namespace: Namespace { namespace: namespace.to_owned() } }.key())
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
