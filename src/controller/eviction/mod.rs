//! Eviction: when the node runs short, pods are stopped one at a time until it has enough again.
//!
//! The wiring measures, and only as much as the last answer calls for: the node at every look, and the pods only when one
//! of them has to go. Nothing here is stored. After a crash the next look finds what is still short.

mod policy;
mod preemption;
mod ranking;
mod returning;
mod storage;
mod thresholds;

use std::collections::BTreeMap;
use std::time::Duration;

pub use policy::{Amount, Policy, Pressure, Signal, Threshold};
use ranking::Candidate;
pub use storage::{StorageUse, Stored};
use thresholds::{Gauge, Shortage};
pub use thresholds::{Reading, headroom};

use super::admission::Refusal;
use super::queue::Wait;
use super::{Action, Controller, PodInfo};
use crate::pod::{EVICTED, Eviction, EvictionKind, Input, Moment, Now, Stage, human};
use crate::problem::Problem;
use crate::spec::{CRITICAL_PRIORITY, Pod, PodKey, QosClass};

/// For a hard threshold and for a pod's own limit.
const IMMEDIATE: Duration = Duration::from_secs(1);
/// After its grace period, an evicted pod has this long to give back what it holds before the next one goes too.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(30);
/// Between looks, where the kernel gives no notice.
pub const LOOK_INTERVAL: Duration = Duration::from_secs(10);

/// Between looks while a threshold is crossed. Also the time that the kernel and containerd get, after a pod has gone,
/// to count as free what it held.
fn pace(pressure: Pressure) -> Duration {
    match pressure {
        Pressure::Memory | Pressure::ProcessIds => Duration::from_millis(250),
        Pressure::Disk => Duration::from_secs(2),
    }
}

/// One look at one kind of pressure.
pub struct Look {
    pub pressure: Pressure,
    pub began: Moment,
    pub readings: Vec<Reading>,
}

pub struct Evictions {
    policy: Policy,
    gauges: [Gauge; 3],
    /// The evicted pods that may still hold what they were evicted for, by UID.
    victims: BTreeMap<(Pressure, String), Victim>,
}

struct Victim {
    is_hard: bool,
    given_up: Moment,
    released: Option<Moment>,
}

impl Evictions {
    fn gauge(&self, pressure: Pressure) -> &Gauge {
        &self.gauges[pressure as usize]
    }

    /// At once, since a pod's successor has the same UID.
    pub(super) fn pod_changed(&mut self, before: Option<&PodInfo>, after: Option<&PodInfo>, now: Moment) {
        let has_ended =
            |pod: &&PodInfo| after.is_none_or(|after| after.uid != pod.uid || after.stage >= Stage::Released);
        let Some(ended) = before.filter(has_ended) else { return };
        for (_, victim) in self.victims.iter_mut().filter(|((_, uid), _)| *uid == ended.uid) {
            victim.released.get_or_insert(now);
        }
    }

    /// A soft eviction that takes its time does not hold up a hard one.
    fn to_act_on(&self, pressure: Pressure, now: Moment) -> Option<Shortage> {
        let shortage = *self.gauge(pressure).crossed().find(|shortage| shortage.due() <= now)?;
        let is_awaited = |victim: &Victim| {
            victim.released.is_some() || (now < victim.given_up && (victim.is_hard || !shortage.is_hard()))
        };
        (!self.victims.iter().any(|((of, _), victim)| *of == pressure && is_awaited(victim))).then_some(shortage)
    }
}

impl Controller {
    /// Until this is called, nothing is evicted or preempted.
    pub fn start_evicting(&mut self, policy: Policy, now: Now) {
        let mut victims = BTreeMap::new();
        // The last agent may have died in the middle of an eviction.
        for pod in self.pods.all().filter(|pod| pod.stage < Stage::Released) {
            if pod.progress.end.as_ref().is_some_and(|end| end.eviction == Some(EvictionKind::Pressure)) {
                let victim = || Victim { is_hard: false, given_up: now.boot + RELEASE_TIMEOUT, released: None };
                victims.extend(Pressure::ALL.map(|pressure| ((pressure, pod.uid.clone()), victim())));
            }
        }
        self.evictions = Some(Evictions { policy, gauges: Default::default(), victims });
    }

    /// The conditions that hold.
    pub fn pressures(&self) -> Vec<Pressure> {
        let holds = |pressure: &Pressure| self.evictions.iter().any(|it| it.gauge(*pressure).condition.is_some());
        Pressure::ALL.into_iter().filter(holds).collect()
    }

    /// Returns the signal of which more must be freed now, by [`Self::evict`] if nothing else does it.
    pub fn pressure_measured(&mut self, Look { pressure, began, readings }: &Look, now: Now) -> Option<Signal> {
        let (it, pressure) = (self.evictions.as_mut()?, *pressure);
        let gauge = &mut it.gauges[pressure as usize];
        let before = (gauge.is_measured, gauge.condition.is_some());
        gauge.update(&it.policy, pressure, readings, now.boot);
        if before != (true, gauge.condition.is_some()) {
            let problem = gauge.condition.map(|(shortage, _)| {
                let period = human(it.policy.transition_period);
                let message = format!("the node is under {pressure}, until it has had enough for {period}");
                Problem::new("node_pressure", message, shortage.describe())
            });
            self.actions.push(Action::Problems(pressure.to_string(), Vec::from_iter(problem)));
            self.queue.wake(&Wait::Pressure);
        }
        // Only a look that began afterwards can tell whether that was enough.
        it.victims
            .retain(|(of, _), victim| *of != pressure || victim.released.is_none_or(|at| *began < at + pace(pressure)));
        it.to_act_on(pressure, now.boot).filter(|_| !self.is_shutting_down).map(|it| it.threshold.signal)
    }

    /// How long until the next look, unless the kernel gives notice first.
    pub fn next_look(&self, pressure: Pressure, now: Now) -> Duration {
        let Some(it) = &self.evictions else { return LOOK_INTERVAL };
        let gauge = it.gauge(pressure);
        if gauge.crossed().next().is_some() || it.victims.keys().any(|(of, _)| *of == pressure) {
            return pace(pressure);
        }
        let ends = gauge.condition.map(|(_, last)| (last + it.policy.transition_period).since(now.boot));
        let in_time = gauge.time_left.map(|left| (left / 2).max(pace(pressure)));
        ends.into_iter().chain(in_time).fold(LOOK_INTERVAL, Duration::min)
    }

    /// Whether it is never evicted, and is admitted under any pressure. On a Node the local pods are static ones.
    pub(super) fn is_critical(&self, Pod { spec, .. }: &Pod) -> bool {
        spec.effective_priority() >= CRITICAL_PRIORITY
            || (self.settings.node_name.is_some() && spec.node_name.is_none())
    }

    /// One that is leaving anyway still counts. If it ranks first, no other has to go.
    fn is_evictable(&self, info: &PodInfo) -> bool {
        info.stage < Stage::Released && info.stage != Stage::Suspended && !self.is_critical(&info.pod)
    }

    /// The UIDs of the pods whose use [`Self::evict`] wants to know.
    pub fn evictable_pods(&self) -> Vec<&str> {
        self.pods.all().filter(|pod| self.is_evictable(pod)).map(|pod| pod.uid.as_str()).collect()
    }

    /// `used` is by UID, and of the signal that the last look has named. Returns the pod that goes.
    pub fn evict(&mut self, signal: Signal, used: &BTreeMap<String, u64>, now: Now) -> Option<PodKey> {
        let (it, pressure) = (self.evictions.as_ref()?, signal.pressure());
        let shortage = it.to_act_on(pressure, now.boot).filter(|it| it.threshold.signal == signal)?;
        // One that could not be made to go in its time is not chosen again.
        let is_stuck =
            |uid: &String| it.victims.get(&(pressure, uid.clone())).is_some_and(|it| it.given_up <= now.boot);
        let pods = self.pods.iter().filter(|(_, pod)| self.is_evictable(pod) && !is_stuck(&pod.uid));
        let mut ranked: Vec<_> = pods
            .filter_map(|(key, pod)| {
                let used = used.get(&pod.uid).filter(|&&used| used > 0)?;
                Some(Candidate::new(key, &pod.uid, &pod.pod.spec, signal, *used))
            })
            .collect();
        // What a pod that is leaving for a soft threshold holds is the first to be had.
        ranked.sort_by_key(|pod| (!it.victims.contains_key(&(pressure, pod.uid.to_owned())), pod.rank()));
        let chosen = ranked.first()?;
        let (key, uid, message) =
            (chosen.key.clone(), chosen.uid.to_owned(), ranking::message(&shortage, chosen, ranked.get(1)));
        let max_grace = if shortage.is_hard() { Some(IMMEDIATE) } else { it.policy.max_pod_grace };
        let own = Duration::from_secs(self.pods.get(&key)?.info.pod.spec.termination_grace_period_seconds.into());
        let given_up = now.boot + own.min(max_grace.unwrap_or(own)) + RELEASE_TIMEOUT;
        let victim = Victim { is_hard: shortage.is_hard(), given_up, released: None };
        self.evictions.as_mut()?.victims.insert((pressure, uid), victim);
        self.send_eviction(&key, Eviction { kind: EvictionKind::Pressure, message, max_grace });
        Some(key)
    }

    fn send_eviction(&mut self, key: &PodKey, eviction: Eviction) {
        self.actions.push(Action::Send(key.clone(), Input::Evict(eviction)));
    }

    /// The UIDs of the pods whose use [`Self::storage_measured`] wants to know.
    pub fn pods_with_storage_limits(&self) -> impl Iterator<Item = &str> {
        let is_on = self.evictions.as_ref().is_some_and(|it| it.policy.enforces_storage_limits);
        let pods = self.pods.all().take_while(move |_| is_on);
        pods.filter(|pod| {
            pod.stage == Stage::Active && !self.is_critical(&pod.pod) && storage::has_limits(&pod.pod.spec)
        })
        .map(|pod| pod.uid.as_str())
    }

    pub fn storage_measured(&mut self, uid: &str, used: &StorageUse) {
        let found = self.pods.iter().find(|(_, pod)| pod.uid == uid && pod.stage == Stage::Active);
        if let Some((key, message)) = found.and_then(|(key, pod)| Some((key.clone(), used.excess(&pod.pod.spec)?))) {
            self.send_eviction(
                &key,
                Eviction { kind: EvictionKind::StorageLimit, message, max_grace: Some(IMMEDIATE) },
            );
        }
    }

    /// Under memory pressure alone, a pod that has requested something is still admitted.
    pub(super) fn refusal_under_pressure(&self, pod: &Pod, tolerates_memory_pressure: bool) -> Option<Refusal> {
        let pressures = self.pressures();
        let is_excused = || tolerates_memory_pressure || pod.spec.qos_class() != QosClass::BestEffort;
        if pressures.is_empty() || self.is_critical(pod) || (pressures == [Pressure::Memory] && is_excused()) {
            return None;
        }
        let names: Vec<_> = pressures.iter().map(ToString::to_string).collect();
        let admitted = if pressures == [Pressure::Memory] { "pods with requests" } else { "critical pods" };
        let message =
            format!("The node had condition: [{}]. Until that has passed, only {admitted} start.", names.join(" "));
        Some(Refusal { reason: EVICTED.into(), message })
    }
}
