//! Measures the node for `controller/eviction/`: memory and process ids here, and disks in `disk_pressure.rs`.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::select_all;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, sleep_until};

use super::Agent;
use crate::blocking::blocking;
use crate::clock;
use crate::controller::eviction::{LOOK_INTERVAL, Look, Policy, Pressure, Reading, Signal, headroom};
use crate::host::{Alarm, CgroupReader, PodCgroup, Space};
use crate::problem::Problem;
use crate::worker::io::PodHandle;

/// The kernel tells of reclaim thousands of times a second. After a notice the looks begin this close, and thin out.
const MIN_GAP: Duration = Duration::from_millis(100);
/// The kernel's figure of usage is exact to about this.
const MARGIN: u64 = 1 << 20;

struct Listener(AsyncFd<OwnedFd>, Interest);

impl Listener {
    #[allow(unsafe_code)]
    fn new(alarm: std::io::Result<Alarm>) -> std::io::Result<Self> {
        let (descriptor, interest) = match alarm? {
            Alarm::Readable(descriptor) => (descriptor, Interest::READABLE),
            Alarm::Urgent(descriptor) => (descriptor, Interest::PRIORITY),
        };
        // SAFETY: an `OwnedFd` stays open, and the same, for as long as it is held.
        Ok(Self(unsafe { AsyncFd::register_with_interest(descriptor, interest) }?, interest))
    }

    async fn hear(&self) {
        match self.0.ready(self.1).await {
            Ok(mut ready) => ready.clear_ready(),
            Err(_) => std::future::pending().await,
        }
    }
}

/// A cgroup whose memory is one of the signals.
struct Watched {
    signal: Signal,
    cgroup: String,
    all: u64,
    /// With the usage at which a threshold would be crossed.
    alarm: Option<(Listener, u64)>,
}

impl Watched {
    /// Also returns the usage, which counts the idle page cache too.
    async fn read(&self) -> Option<(Reading, u64)> {
        let cgroup = self.cgroup.clone();
        let used = blocking(move || CgroupReader::of_machine().memory(&cgroup)).await;
        let free = self.all.saturating_sub(used.working_set? as u64);
        Some((Reading { signal: self.signal, free, all: self.all }, used.memory? as u64))
    }

    /// Returns whether the level was passed before the alarm was set.
    async fn set_alarm(&mut self, policy: &Policy, (reading, usage): (Reading, u64)) -> bool {
        let Some(room) = headroom(policy, reading) else { return false };
        let level = usage + room + MARGIN;
        if self.alarm.as_ref().is_some_and(|&(_, set)| set > usage && set.abs_diff(level) < 4 * MARGIN) {
            return false;
        }
        // Page cache that is dropped lowers the level, and shows as a fall of usage.
        let levels: Vec<_> = [level].into_iter().chain(usage.checked_sub(room / 4 + 4 * MARGIN)).collect();
        let cgroup = self.cgroup.clone();
        let alarm = Listener::new(blocking(move || Alarm::at_levels(&cgroup, &levels)).await);
        self.alarm = alarm.ok().map(|listener| (listener, level));
        self.read().await.is_some_and(|(_, usage)| usage >= level)
    }
}

impl Agent {
    /// Costs nothing where eviction is off.
    pub fn start_evicting(self: &Rc<Self>) {
        let Some(policy) = self.host.config.eviction_policy() else { return };
        let named = policy.thresholds.iter().filter(|it| it.signal != Signal::AllocatableMemory);
        let at: Vec<_> = named.map(ToString::to_string).collect();
        let at = if at.is_empty() { "no threshold".into() } else { at.join(", ") };
        tracing::info!(event = "eviction_on", "eviction is on, with {at}");
        self.update(|core, now| core.controller.start_evicting(policy.clone(), now));
        spawn_local(self.clone().watch_memory(policy.clone()));
        spawn_local(self.clone().watch_process_ids(policy.clone()));
        spawn_local(self.clone().watch_disks(policy.clone()));
        policy.enforces_storage_limits.then(|| spawn_local(self.clone().watch_storage_limits()));
    }

    /// Returns the signal of which more must be freed now.
    pub(super) fn report_look(self: &Rc<Self>, look: &Look) -> Option<Signal> {
        let holds = || self.core().controller.pressures().contains(&look.pressure);
        let held = holds();
        let signal = self.update(|core, now| core.controller.pressure_measured(look, now));
        if held && !holds() {
            tracing::info!(event = "pressure_passed", "the node is no longer under {}", look.pressure);
        }
        signal.filter(|_| self.may_evict())
    }

    /// A pod that has not been checked against containerd may have finished meanwhile, and must keep its result.
    pub(super) fn may_evict(&self) -> bool {
        let is_known = |pod: &Rc<PodHandle>| pod.machine().is_current() || !pod.machine().has_sandbox();
        self.is_runtime_up() && self.pods.borrow().values().all(is_known)
    }

    /// Returns whether a pod goes.
    pub(super) fn evict(self: &Rc<Self>, signal: Signal, used: &BTreeMap<String, u64>) -> bool {
        let victim = self.update(|core, now| core.controller.evict(signal, used, now));
        victim.inspect(|_| crate::metrics::count_eviction(signal.name())).is_some()
    }

    pub(super) fn next_look(&self, pressure: Pressure) -> Duration {
        self.core().controller.next_look(pressure, clock::now())
    }

    /// The pods' cgroups say what each of them uses.
    async fn look_at(self: &Rc<Self>, look: Look) {
        let Some(signal) = self.report_look(&look) else { return };
        let driver = self.cgroup_driver();
        let pods = self.pods_with_uids(self.core().controller.evictable_pods());
        let cgroups: Vec<_> = pods.iter().map(|pod| (pod.host.uid.clone(), pod.host.cgroup(driver).parent())).collect();
        let measure = move || {
            let mut reader = CgroupReader::of_machine();
            let mut used = |cgroup: &str| match signal {
                Signal::ProcessIds => reader.tasks(cgroup),
                _ => reader.memory(cgroup).working_set,
            };
            cgroups.into_iter().filter_map(|(uid, cgroup)| Some((uid, used(&cgroup)? as u64))).collect()
        };
        self.evict(signal, &blocking(measure).await);
    }

    async fn watch_process_ids(self: Rc<Self>, policy: Policy) {
        let pressure = Pressure::ProcessIds;
        loop {
            let began = clock::now().boot;
            let reading = |Space { free, all }| Reading { signal: Signal::ProcessIds, free, all };
            let readings = Vec::from_iter(blocking(Space::of_process_ids).await.map(reading));
            self.look_at(Look { pressure, began, readings }).await;
            if policy.of(pressure).next().is_none() {
                return;
            }
            sleep(self.next_look(pressure)).await;
        }
    }

    async fn watch_memory(self: Rc<Self>, policy: Policy) {
        let pressure = Pressure::Memory;
        spawn_local(self.clone().limit_all_pods());
        if policy.of(pressure).next().is_none() {
            return self.look_at(Look { pressure, began: clock::now().boot, readings: Vec::new() }).await;
        }
        let (has_levels, reclaim) = blocking(|| (Alarm::has_levels(), Alarm::at_reclaim())).await;
        let reclaim = Listener::new(reclaim).inspect_err(|error| {
            let message = "the kernel does not tell of memory pressure, so it may take 10 s to notice; boot with psi=1";
            tracing::warn!(event = "pressure_unwatched", cause = %error, message);
        });
        let machine = Watched { signal: Signal::Memory, cgroup: "/".into(), all: self.host.memory, alarm: None };
        let (mut watched, mut pause) = (vec![machine], LOOK_INTERVAL);
        loop {
            // Only containerd can say under which name `kubepods` is.
            if let (Some(all), [_], true) = (self.host.limit_of_all_pods(), &watched[..], self.is_runtime_up()) {
                let cgroup = PodCgroup::of_all_pods(self.cgroup_driver(), &self.host.config.cgroup_root).parent();
                watched.push(Watched { signal: Signal::AllocatableMemory, cgroup, all, alarm: None });
            }
            let (began, rested) = (clock::now().boot, Instant::now() + MIN_GAP);
            let mut found = Vec::new();
            for cgroup in &watched {
                found.push(cgroup.read().await);
            }
            let readings = found.iter().flatten().map(|(reading, _)| *reading).collect();
            self.look_at(Look { pressure, began, readings }).await;
            let mut is_late = false;
            for (cgroup, found) in watched.iter_mut().zip(found).filter(|_| has_levels) {
                if let Some(found) = found {
                    is_late |= cgroup.set_alarm(&policy, found).await;
                }
            }
            let levels = watched.iter().filter_map(|it| Some(&it.alarm.as_ref()?.0));
            let notices: Vec<_> = levels.chain(reclaim.as_ref().ok()).map(|it| Box::pin(it.hear())).collect();
            let was_up = self.is_runtime_up();
            pause = tokio::select! {
                () = sleep(pause.min(self.next_look(pressure))), if !is_late => (2 * pause).min(LOOK_INTERVAL),
                _ = async { select_all(notices).await }, if !is_late && !notices.is_empty() => MIN_GAP,
                () = self.until(|| self.is_runtime_up().then_some(())), if !is_late && !was_up => MIN_GAP,
                else => MIN_GAP,
            };
            sleep_until(rested).await;
        }
    }

    /// Pods that are over the limit already are evicted down to it first. Setting it then would have them killed at random.
    async fn limit_all_pods(self: Rc<Self>) {
        let Some(limit) = self.host.limit_of_all_pods() else { return };
        loop {
            self.until(|| self.is_runtime_up().then_some(())).await;
            let (host, driver) = (self.host.clone(), self.cgroup_driver());
            let set = move || PodCgroup::of_all_pods(driver, &host.config.cgroup_root).limit_all_pods(&host, limit);
            let Err(error) = blocking(set).await else { return self.set_problem("kubepods", None) };
            let message = "the memory of all pods together has no limit yet; trying again".to_owned();
            self.set_problem("kubepods", Some(Problem::new("cgroup_failed", message, format!("{error:#}"))));
            sleep(LOOK_INTERVAL).await;
        }
    }
}
