//! Pods' references to other objects, held against the objects that were given.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::diagnostic::{Finding, Position, quote};
use super::service_advice::Neighbours;
use crate::spec::{Claim, Kind, Object, ObjectKey};

const ADD_IT: &str = "add it, unless it is already applied; `podward run` sees only its own files";

/// An object in the pod's namespace, or one key of it, that the pod does not mark as optional.
pub struct Reference {
    pub kind: Kind,
    pub name: String,
    pub key: Option<String>,
    pub position: Position,
    pub path: Rc<str>,
}

/// Every object that the files name. One that has errors is `None`.
pub type Given<'a> = HashMap<&'a ObjectKey, Option<&'a Object>>;

/// One finding for each distinct thing that one object needs and lacks.
pub fn unresolved<'a>(
    namespace: &str,
    mut references: Vec<Reference>,
    given: &Given<'a>,
    neighbours: &Neighbours<'a>,
) -> Vec<Finding> {
    references.sort_by_key(|reference| reference.position.line);
    let mut reported = HashSet::new();
    let mut findings = Vec::new();
    for Reference { kind, name, key, position, path } in &references {
        let target = ObjectKey::new(*kind, namespace, name);
        let (missing_key, cause, fix) = match (given.get(&target), key) {
            _ if *kind == Kind::PersistentVolume => match unpaired(name, given) {
                Some((cause, fix)) => (None, cause, fix),
                None => continue,
            },
            // A Service refers to itself: with its selector, and with each port by that one's name.
            (Some(Some(Object::Service(service))), _) => {
                match key.as_ref().map_or_else(|| neighbours.on_selector(service), |it| neighbours.on_port(service, it))
                {
                    Some((cause, fix)) => (key.as_ref(), cause, fix),
                    None => continue,
                }
            }
            (None, _) => (None, format!("{target} is not in the given files"), ADD_IT),
            (Some(Some(object)), Some(key)) if !has_key(object, key) => {
                (Some(key), format!("{target} has no key {}", quote(key)), "add the key, or set optional: true")
            }
            _ => continue,
        };
        if reported.insert((target, missing_key)) {
            findings.push(Finding { path: path.to_string(), ..Finding::new(*position, cause, fix) });
        }
    }
    findings
}

/// A PersistentVolume, which has no namespace, and a claim that names it are of use only together.
fn unpaired(volume: &str, given: &Given) -> Option<(String, &'static str)> {
    let names_it = |claim: &Claim| claim.volume_name.as_deref() == Some(volume);
    let has_claim = |object: &&Object| match object {
        Object::PersistentVolumeClaim(claim) => names_it(claim),
        other => other.workload().is_some_and(|set| set.spec.volume_claim_templates.iter().any(names_it)),
    };
    if !given.keys().any(|key| key.kind == Kind::PersistentVolume && key.name == volume) {
        let cause = format!("PersistentVolume {} is not in the given files", quote(volume));
        Some((cause, ADD_IT))
    } else if !given.values().flatten().any(has_claim) {
        let cause = "no claim in the given files names this volume, and podward matches none by class or size".into();
        Some((cause, "set volumeName in the claim, which otherwise gets an empty folder"))
    } else {
        None
    }
}

fn has_key(object: &Object, key: &str) -> bool {
    match object {
        Object::ConfigMap(map) => map.data.contains_key(key) || map.binary_data.contains_key(key),
        Object::Secret(secret) => secret.data.contains_key(key),
        _ => false,
    }
}
