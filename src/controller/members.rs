//! An object's pods, held against what it calls for now.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::plan::{Member, Outdated};
use super::pods::Known;
use super::{Controller, PodInfo, template};
use crate::pod::Grace;
use crate::spec::{Kind, Object, ObjectKey, PodKey, PodSpec, Strategy, VolumeSource};
use crate::store::{Origin, Slot, Store, Stored, format1};

fn uses_host(spec: &PodSpec) -> bool {
    spec.host_network || spec.lasting_ports().any(|port| port.host_port.is_some())
}

fn written_claims(spec: &PodSpec) -> impl Iterator<Item = &str> {
    let mounts = spec.all_containers().flat_map(|container| &container.volume_mounts).filter(|mount| !mount.read_only);
    spec.volumes.iter().filter_map(move |volume| match &volume.source {
        VolumeSource::PersistentVolumeClaim(claim) if !claim.read_only => {
            mounts.clone().any(|mount| mount.name == volume.name).then_some(claim.claim_name.as_str())
        }
        _ => None,
    })
}

/// Whether a pod cannot, or should not, run beside one of the object's present version.
fn is_exclusive(old: &PodSpec, object: &Object) -> bool {
    let Some(spec) = object.workload().map(|workload| &workload.spec) else { return true };
    let new = &spec.template.spec;
    let asks_for_surge = matches!(&spec.strategy, Strategy::RollingUpdate(it) if it.max_surge.is_some());
    let writes_to = |one, other: &PodSpec| written_claims(one).any(|claim| other.claim_names().any(|it| it == claim));
    (uses_host(old) && uses_host(new)) || (!asks_for_surge && (writes_to(old, new) || writes_to(new, old)))
}

impl Controller {
    /// In the order of their slots.
    pub(super) fn members(
        &mut self,
        store: &Store,
        stored: &Stored,
        owner: &ObjectKey,
        object: &Object,
    ) -> Vec<Member> {
        let is_open = |pod: &Known| pod.fits_template.is_none() || pod.info.progress.has_pending_resize;
        let unchecked = self.pods.of_owner(owner).filter(|(_, pod)| is_open(pod));
        for (key, info) in unchecked.map(|(key, pod)| (key.clone(), pod.info.clone())).collect::<Vec<_>>() {
            let fits = self.check_member(stored, object, &key, &info);
            self.pods.get_mut(&key).into_iter().for_each(|pod| pod.fits_template = Some(fits));
        }
        let (restarts, restarts_on_change) = (self.restarts(store, owner), object.restarts_on_change());
        let (mut members, mut slots, mut strays) = (Vec::new(), BTreeSet::new(), Vec::new());
        for (key, pod) in self.pods.of_owner(owner) {
            let PodInfo { is_deleted, is_refused, ref progress, ref origin, .. } = pod.info;
            let Some(slot) = self.slot_of(&pod.info).filter(|slot| owner.kind.is_workload() || slots.insert(*slot))
            else {
                strays.extend((!is_deleted).then(|| key.clone()));
                continue;
            };
            let outdated = match pod.fits_template {
                Some(false) | None => Some(Outdated::Template),
                // Nothing tells whether the kubelet made it from this version of the manifest.
                _ if origin.inherited.is_some() && !pod.info.pod.spec.can_finish() => Some(Outdated::Template),
                _ if origin.restarts < restarts => Some(Outdated::Restart),
                _ => (restarts_on_change && progress.has_changed_values).then_some(Outdated::Values),
            };
            let spec = &pod.info.pod.spec;
            members.push(Member {
                name: key.clone(),
                slot,
                outdated,
                is_deleted,
                is_refused,
                // A Node's pods have mirrors, which go by their names.
                is_exclusive: (outdated.is_some() || is_deleted)
                    && (self.settings.node_name.is_some() || is_exclusive(spec, object)),
                is_probed: spec.containers.iter().all(|it| it.readiness_probe.is_some() || it.startup_probe.is_some()),
                accepted: progress.accepted,
                ready_since: pod.ready_since,
                is_in_doubt: progress.is_in_doubt,
                retries: progress.retries,
                end: progress.end.clone().filter(|_| !is_refused),
                failure_policy: origin.failure_policy.clone(),
            });
        }
        strays.iter().for_each(|stray| self.delete_pod(stray, Grace::FromSpec));
        members.sort_by_key(|member| member.slot);
        members
    }

    pub(super) fn slot_of(&self, PodInfo { pod, origin, .. }: &PodInfo) -> Option<Slot> {
        origin.slot.or_else(|| format1::slot(&origin.owner, &pod.metadata.name, &self.name_suffix()))
    }

    /// Whether the pod can stay. If so, it takes what of its owner can change in place.
    ///
    /// It is replaced only if what was submitted has changed, and in a way that matters to it. So neither a version
    /// that honours more fields nor a default that is spelled out restarts anything.
    fn check_member(&mut self, stored: &Stored, object: &Object, key: &PodKey, info: &PodInfo) -> bool {
        let PodInfo { pod, origin, .. } = info;
        let Some(slot) = self.slot_of(info) else { return false };
        let Some(mut wanted) = template::pod(object, slot, &pod.metadata.name) else { return false };
        // A workload rolls on any change of its template, which is how its users ask for a restart.
        let looks_the_same = || {
            (origin.owner.kind == Kind::Pod || wanted.metadata == pod.metadata)
                && (wanted.spec == pod.spec || (origin.revision.is_none() && format1::is_same_spec(pod, &wanted)))
        };
        let is_same = (origin.revision.is_some() && origin.revision == stored.revision) || looks_the_same();
        let is_resized = !is_same && self.resizes_locally(info, &wanted);
        // Joining or leaving a cluster renames pods, but must not run a Job again.
        if !(is_same || is_resized)
            || (origin.owner.kind != Kind::Job
                && !template::names(&origin.owner, slot, &self.name_suffix()).contains(&PodKey::of(pod)))
        {
            return false;
        }
        let (source, revision) = (stored.source.clone(), stored.revision.clone().or(origin.revision.clone()));
        let updated = Origin { source, slot: Some(slot), revision, ..origin.clone() };
        let is_relabelled = origin.owner.kind == Kind::Pod && wanted.metadata != pod.metadata;
        if !info.is_deleted {
            if !is_resized {
                wanted.spec = pod.spec.clone();
            }
            let pod = if is_relabelled || is_resized { Arc::new(wanted) } else { pod.clone() };
            self.edit_pod(key, info, &pod, &updated);
        }
        true
    }
}
