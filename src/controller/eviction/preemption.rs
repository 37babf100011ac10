//! A critical pod that does not fit takes the room of others: as few as it can, and of the lowest class of service.

use super::super::admission::Verdict;
use super::super::{Controller, PodInfo};
use crate::pod::{Eviction, EvictionKind, Now};
use crate::spec::{Pod, PodKey, QosClass, Resource};

type Holder = (PodKey, PodInfo);

impl Controller {
    /// Returns whether pods are now leaving for it. None does unless that makes room.
    pub(in super::super) fn preempt_for(&mut self, pod: &Pod, shortage: &str, now: Now) -> bool {
        if self.evictions.is_none() || !self.is_critical(pod) {
            return false;
        }
        let may_go = |other: &PodInfo| {
            let is_static = self.settings.node_name.is_some() && !other.origin.is_bound();
            let is_lower = other.pod.spec.effective_priority() < pod.spec.effective_priority();
            let holds_room = !other.is_refused && !other.is_deleted && other.progress.end.is_none();
            holds_room && (!self.is_critical(&other.pod) || (is_lower && !is_static))
        };
        let mut rest: Vec<Holder> =
            self.pods.iter().filter(|(_, it)| may_go(it)).map(|(key, it)| (key.clone(), it.clone())).collect();
        rest.sort_by_key(|(_, it)| [Resource::Memory, Resource::Cpu].map(|kind| it.pod.spec.request(kind)));
        if !self.fits_without(pod, &rest.iter().collect::<Vec<_>>()) {
            return false;
        }
        // A class gives only what all of the lower ones together could not.
        let mut chosen: Vec<Holder> = Vec::new();
        for class in [QosClass::Guaranteed, QosClass::Burstable, QosClass::BestEffort] {
            let mut peers: Vec<_> = rest.extract_if(.., |(_, it)| it.pod.spec.qos_class() == class).collect();
            loop {
                let mut fits_without = |more: Option<&Holder>| {
                    self.fits_without(pod, &chosen.iter().chain(&rest).chain(more).collect::<Vec<_>>())
                };
                if peers.is_empty() || fits_without(None) {
                    break;
                }
                // The smallest that is enough, or else the largest.
                let enough = peers.iter().position(|peer| fits_without(Some(peer)));
                chosen.push(peers.remove(enough.unwrap_or(peers.len() - 1)));
            }
        }
        // The largest may have held nothing of what is short.
        for place in (0..chosen.len()).rev() {
            let others = chosen.iter().enumerate().filter(|(other, _)| *other != place).map(|(_, it)| it);
            if self.fits_without(pod, &others.collect::<Vec<_>>()) {
                chosen.remove(place);
            }
        }
        let shortage = shortage.split(';').next().unwrap_or_default();
        let message = format!("Preempted in order to admit critical pod {}: {shortage}.", PodKey::of(pod));
        for (key, info) in chosen {
            let eviction = Eviction { kind: EvictionKind::Preemption, message: message.clone(), max_grace: None };
            self.send_eviction(&key, eviction);
            // The rule may be asked again before the worker has told, and must not take more.
            self.pod_changed(&key, Some(PodInfo { is_deleted: true, ..info }), now);
        }
        true
    }

    fn fits_without(&mut self, pod: &Pod, others: &[&Holder]) -> bool {
        let leaving: Vec<_> = others.iter().map(|(_, info)| PodInfo { is_deleted: true, ..info.clone() }).collect();
        let pairs = || others.iter().zip(&leaving);
        pairs().for_each(|((key, info), leaving)| _ = self.admission.pod_changed(key, Some(info), Some(leaving)));
        let fits = !matches!(self.admission.judge(pod), Verdict::Refuse(_));
        pairs().for_each(|((key, info), leaving)| _ = self.admission.pod_changed(key, Some(leaving), Some(info)));
        fits
    }
}
