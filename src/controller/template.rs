//! From an object and a slot to a pod and its name.

use crate::spec::*;
use crate::store::Slot;

/// The names that a pod may have, the usual one first. The second is for when another owner's pod has that.
pub fn names(owner: &ObjectKey, slot: Slot, suffix: &str) -> Vec<PodKey> {
    let key = |name: String| PodKey { namespace: owner.namespace.clone(), name: name + suffix };
    let (name, kind) = (&owner.name, owner.kind.lower_case());
    match owner.kind {
        Kind::Pod => vec![key(name.clone())],
        _ => vec![key(format!("{name}-{slot}")), key(format!("{name}-{kind}-{slot}"))],
    }
}

/// `None` for an object that has no pods.
pub fn pod(object: &Object, slot: Slot, name: &str) -> Option<Pod> {
    let mut pod = match object {
        Object::Pod(pod) => pod.clone(),
        Object::Job(job) => attempt(job, slot.index),
        other => replica(other.workload()?, slot.index, name),
    };
    pod.metadata.name = name.to_owned();
    Some(pod)
}

fn from_template(owner: &Meta, template: &Template) -> Pod {
    let TemplateMeta { labels, annotations } = template.metadata.clone();
    let metadata = Meta { name: String::new(), namespace: owner.namespace.clone(), labels, annotations };
    Pod { metadata, spec: template.spec.clone() }
}

fn replica(Workload { metadata, spec }: &Workload, index: u32, name: &str) -> Pod {
    let mut pod = from_template(metadata, &spec.template);
    if spec.pod_management_policy.is_none() {
        return pod;
    }
    let identity = format!("{}-{index}", metadata.name);
    pod.metadata.labels.insert("statefulset.kubernetes.io/pod-name".into(), identity.clone());
    pod.metadata.labels.insert("apps.kubernetes.io/pod-index".into(), index.to_string());
    for template in &spec.volume_claim_templates {
        let (volume, claim_name) = (template.metadata.name.clone(), format!("{}-{identity}", template.metadata.name));
        pod.spec.volumes.retain(|other| other.name != volume);
        let source = VolumeSource::PersistentVolumeClaim(ClaimRef { claim_name, read_only: false });
        pod.spec.volumes.push(Volume { name: volume, source });
    }
    // Its peers know it by this, whatever the pod is called.
    (pod.spec.hostname, pod.spec.subdomain) =
        ((!name.starts_with(&identity)).then_some(identity), spec.service_name.clone());
    pod
}

fn attempt(job: &Job, index: u32) -> Pod {
    let mut pod = from_template(&job.metadata, &job.spec.template);
    for label in ["job-name", "batch.kubernetes.io/job-name"] {
        pod.metadata.labels.insert(label.into(), job.metadata.name.clone());
    }
    if job.spec.completion_mode == CompletionMode::Indexed {
        for map in [&mut pod.metadata.labels, &mut pod.metadata.annotations] {
            map.insert("batch.kubernetes.io/job-completion-index".into(), index.to_string());
        }
        pod.spec.hostname = Some(format!("{}-{index}", job.metadata.name));
        let variable = EnvVar { name: "JOB_COMPLETION_INDEX".into(), source: EnvValue::Value(index.to_string()) };
        let containers = pod.spec.init_containers.iter_mut().chain(&mut pod.spec.containers);
        containers.for_each(|container| container.env.insert(0, variable.clone()));
    }
    pod
}

/// Whether the claim is that of one of a StatefulSet's replicas.
pub fn makes_claim(object: &Object, claim: &ObjectKey) -> bool {
    claim_template(object, claim).is_some()
}

pub fn claim_template<'a>(object: &'a Object, claim: &ObjectKey) -> Option<&'a Claim> {
    let (Workload { metadata, spec }, (stem, index)) = object.workload().zip(claim.name.rsplit_once('-'))?;
    let is_replicas = (claim.kind, &claim.namespace) == (Kind::PersistentVolumeClaim, &metadata.namespace)
        && index.parse().is_ok_and(|index: u32| index < spec.replicas);
    let mut templates = spec.volume_claim_templates.iter().filter(|_| is_replicas);
    templates.find(|it| format!("{}-{}", it.metadata.name, metadata.name) == stem)
}
