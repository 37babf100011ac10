//! A template kept running several times, as `<name>-0`, `<name>-1` and so on, and replaced one pod at a time.

use std::sync::Arc;
use std::time::Duration;

use super::{Members, Plan, from_template};
use crate::spec::{Claim, ClaimRef, Meta, Pod, PodManagementPolicy, Volume, VolumeSource, Workload};

pub fn plan(workload: &Workload, members: &Members) -> Plan {
    let mut plan = Plan::default();
    let in_order = workload.spec.pod_management_policy == Some(PodManagementPolicy::OrderedReady);
    let min_ready = Duration::from_secs(workload.spec.min_ready_seconds.into());
    // Each entry is an outdated pod's place in the plan, whether it is available, and its replacement.
    let mut outdated = Vec::new();
    let (mut all_available, mut is_changing) = (true, false);
    for ordinal in 0..workload.spec.replicas {
        let wanted = Arc::new(replica(workload, ordinal, &mut plan.claims));
        let member = members.get(&wanted.metadata.name).filter(|(_, progress)| !progress.is_deleted);
        let ready_for = member.and_then(|(_, progress)| progress.ready_for);
        let is_available = ready_for.is_some_and(|ready_for| ready_for >= min_ready);
        if let Some(ready_for) = ready_for.filter(|_| !is_available) {
            plan.review_within(min_ready - ready_for);
        }
        match member {
            Some((current, _)) if *current != wanted => {
                outdated.push((plan.pods.len(), is_available, wanted));
                plan.pods.push(current.clone());
            }
            None if in_order && !all_available => {}
            _ => {
                is_changing |= !is_available;
                plan.pods.push(wanted);
            }
        }
        all_available &= is_available;
    }
    // One that is down anyway goes first, so that a fix gets past a broken rollout. Then the highest.
    if let Some((place, _, replacement)) = outdated.into_iter().rev().min_by_key(|(_, is_available, _)| *is_available)
        && !is_changing
    {
        plan.pods[place] = replacement;
    }
    if in_order {
        let ordinal = |name: &str| name.rsplit('-').next().and_then(|ordinal| ordinal.parse::<u32>().ok());
        let mut surplus: Vec<_> =
            members.iter().filter(|(name, _)| ordinal(name) >= Some(workload.spec.replicas)).collect();
        surplus.sort_by_key(|(name, _)| ordinal(name));
        surplus.pop();
        plan.pods.extend(surplus.into_iter().map(|(_, (pod, _))| pod.clone()));
    }
    plan
}

fn replica(Workload { metadata, spec }: &Workload, ordinal: u32, claims: &mut Vec<Claim>) -> Pod {
    let name = format!("{}-{ordinal}", metadata.name);
    let mut pod = from_template(metadata, &spec.template, name.clone());
    if spec.pod_management_policy.is_none() {
        return pod;
    }
    pod.metadata.labels.insert("statefulset.kubernetes.io/pod-name".into(), name.clone());
    pod.metadata.labels.insert("apps.kubernetes.io/pod-index".into(), ordinal.to_string());
    (pod.spec.hostname, pod.spec.subdomain) = (None, spec.service_name.clone());
    for template in &spec.volume_claim_templates {
        let (volume, claim_name) = (template.metadata.name.clone(), format!("{}-{name}", template.metadata.name));
        claims.push(Claim {
            metadata: Meta { name: claim_name.clone(), namespace: metadata.namespace.clone(), ..Meta::default() },
        });
        pod.spec.volumes.retain(|other| other.name != volume);
        let source = VolumeSource::PersistentVolumeClaim(ClaimRef { claim_name, read_only: false });
        pod.spec.volumes.push(Volume { name: volume, source });
    }
    pod
}
