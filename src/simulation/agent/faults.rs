//! What goes wrong, and how often. Each seed draws its own rates, and many of them are zero.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::disk::Health;
use super::effects::{DAMAGED, HOME, PODS, folder_of};
use super::objects::App;
use super::ticks::CLOCK_STEPS;
use super::{Kind, World, devices};
use crate::agent::{Core, Saved, Settings};
use crate::controller::{self, Capacity, SavedAddresses};
use crate::disk::Disk;
use crate::pod::Moment;
use crate::spec::{ServiceRange, TimeZone};
use crate::worker::Record;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Fault {
    Crash,
    PowerCut,
    RuntimeOutage,
    Disk(Health),
    Plugin(devices::Health),
    ContainerCrash,
    ClockStep,
    LostRecord,
    FolderUnreadable,
}

/// How the records that an agent finds differ from those that it would write.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Upgrade {
    None,
    /// The last version decoded the same manifests to other pods.
    Decoder,
    Format1,
}

#[derive(Debug)]
pub struct Rates {
    /// Of all that happens, in percent.
    pub edits: u32,
    /// Each as often as it is listed.
    faults: Vec<Fault>,
    /// In ten thousand, before each effect.
    pub crashes: u32,
    /// In a thousand.
    pub call_faults: u32,
    pub lost_events: u32,
    /// In milliseconds.
    pub max_delay: i64,
    pub max_disk_delay: i64,
    pub max_pods: usize,
    pub upgrade: Upgrade,
    pub has_bad_versions: bool,
    pub hears_of_crashes: bool,
}

impl Rates {
    pub fn draw(random: &mut Rng, has_devices: bool) -> Self {
        use Fault::*;
        let disk = [Health::Full, Health::ReadOnly, Health::Hanging].map(Disk);
        let plugin = [devices::Health::Dead, devices::Health::Hanging, devices::Health::Failing].map(Plugin);
        let all = [
            Crash,
            Crash,
            PowerCut,
            PowerCut,
            RuntimeOutage,
            ContainerCrash,
            ClockStep,
            ClockStep,
            LostRecord,
            FolderUnreadable,
        ];
        let faults = all
            .into_iter()
            .chain(disk)
            .chain(plugin.into_iter().filter(|_| has_devices))
            .flat_map(|fault| vec![fault; [0, 0, 1, 3][random.usize(..4)]])
            .collect();
        fn one_of<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
            choices[random.usize(..choices.len())]
        }
        let lost_events = one_of(random, &[0, 0, 0, 100]);
        Self {
            has_bad_versions: random.bool(),
            hears_of_crashes: lost_events == 0,
            faults,
            edits: one_of(random, &[10, 25, 45]),
            crashes: one_of(random, &[0, 0, 20, 80]),
            call_faults: one_of(random, &[0, 0, 10, 80]),
            lost_events,
            max_delay: one_of(random, &[1, 20, 120]),
            max_disk_delay: one_of(random, &[1, 30, 200, 500]),
            max_pods: one_of(random, &[2, 4, 100, 100]),
            upgrade: one_of(random, &[Upgrade::None, Upgrade::None, Upgrade::Decoder, Upgrade::Format1]),
        }
    }
}

impl World {
    pub(super) fn inject_fault(&mut self) {
        let Some(&fault) = self.random.choice(&self.rates.faults) else { return };
        self.trace(format_args!("{fault:?}"));
        let length = if self.random.u8(..6) == 0 { 12_000 } else { self.random.i64(1..3000) };
        match fault {
            Fault::Crash => self.crash(),
            Fault::PowerCut => self.cut_power(),
            Fault::RuntimeOutage => {
                self.set_runtime(false);
                self.schedule(Kind::World, length, |world| world.set_runtime(true));
            }
            Fault::Disk(health) => {
                self.set_disk(health);
                self.schedule(Kind::World, length, |world| world.set_disk(Health::Good));
            }
            Fault::Plugin(health) => {
                self.set_plugin(health);
                self.schedule(Kind::World, length, |world| world.set_plugin(devices::Health::Good));
            }
            Fault::ContainerCrash => {
                let running: Vec<_> =
                    self.runtime.running().map(|it| (it.seen.id.clone(), it.labels.clone())).collect();
                if let Some((id, labels)) = self.random.choice(running) {
                    self.rollouts.disturb(Some(labels.place.app));
                    self.exit(&id, 1);
                    self.expect_restart(labels);
                }
            }
            Fault::ClockStep => {
                let step = CLOCK_STEPS[self.random.usize(..CLOCK_STEPS.len())];
                self.step_clock(step);
            }
            Fault::LostRecord => self.lose_record(),
            Fault::FolderUnreadable => {
                self.set_folder_readable(false);
                self.schedule(Kind::World, length, |world| world.set_folder_readable(true));
            }
        }
    }

    pub(super) fn end_faults(&mut self) {
        self.trace(format_args!("the faults end"));
        (self.rates.crashes, self.rates.call_faults, self.rates.lost_events) = (0, 0, 0);
        self.set_disk(Health::Good);
        self.set_runtime(true);
        self.set_plugin(devices::Health::Good);
        self.set_folder_readable(true);
        self.start_agent();
    }

    fn set_runtime(&mut self, is_up: bool) {
        if std::mem::replace(&mut self.runtime.is_down, !is_up) == is_up {
            self.trace(format_args!("containerd is up: {is_up}"));
            self.judge.disturbed = self.time;
            self.update(
                |core, now| if is_up { core.runtime_back(now) } else { core.runtime_lost(Duration::ZERO, now) },
            );
        }
    }

    fn set_disk(&mut self, health: Health) {
        self.trace(format_args!("the disk is {health:?}"));
        self.disk.health.set(health);
        for (kind, job) in std::mem::take(&mut self.stuck) {
            let delay = self.delay();
            self.schedule(kind, delay, job);
        }
    }

    /// `kill -9`. The agent is back a little later.
    pub(super) fn crash(&mut self) {
        if self.core.take().is_none() {
            return;
        }
        self.trace(format_args!("the agent dies"));
        self.stuck.clear();
        for (at, (kind, task)) in std::mem::take(&mut self.tasks) {
            match kind {
                Kind::Disk if self.disk.health.get() != Health::Hanging => {
                    self.disk.changes_left.set(Some(self.random.u32(..8)));
                    task(self);
                    self.disk.changes_left.set(None);
                }
                Kind::World => drop(self.tasks.insert(at, (kind, task))),
                Kind::Call if self.random.bool() => drop(self.tasks.insert(at, (kind, task))),
                Kind::Agent | Kind::Call | Kind::Disk => {}
            }
        }
        let pause = self.random.i64(1..1500);
        self.schedule(Kind::World, pause, Self::start_agent);
    }

    fn cut_power(&mut self) {
        self.crash();
        self.rollouts.disturb(None);
        self.tasks.retain(|_, (kind, _)| *kind == Kind::World);
        let was_down = std::mem::replace(&mut self.runtime.is_down, true);
        self.runtime
            .running()
            .map(|it| it.seen.id.clone())
            .collect::<Vec<_>>()
            .iter()
            .for_each(|id| self.exit(id, 255));
        self.runtime.is_down = was_down;
        self.runtime.sandboxes.iter_mut().for_each(|(_, seen)| seen.ready = false);
        self.runtime.cgroups.clear();
        let changed = self.disk.cut_power(&mut self.random);
        self.trace(format_args!("the power cut changes {changed:?}"));
        (self.origin.boot, self.boot) = (Moment(5000 - self.time), self.boot + 1);
        self.set_disk(Health::Good);
    }

    /// Someone deletes or spoils a running pod's folder while no agent runs.
    fn lose_record(&mut self) {
        let victims: Vec<_> = self
            .runtime
            .running()
            .map(|it| it.labels.clone())
            .filter(|it| !it.place.app.is_job() && it.place.app != App::CronJob)
            .collect();
        let Some(victim) = self.random.choice(victims) else { return };
        self.crash();
        let (disk, folder): (&dyn Disk, _) = (&*self.disk, folder_of(&victim.key, &victim.uid));
        match self.random.bool() {
            true => drop(disk.remove_tree(&folder)),
            false => disk
                .list(&folder)
                .iter()
                .filter(|it| *it != "files")
                .for_each(|it| drop(disk.write(&folder.join(it), b"{"))),
        }
        self.trace(format_args!("{} is lost", folder.display()));
        self.rollouts.disturb(Some(victim.place.app));
        self.judge.lost_records.insert(victim.uid);
    }

    pub(super) fn start_agent(&mut self) {
        if self.core.is_some() {
            return;
        }
        if self.disk.health.get() == Health::Hanging {
            return self.schedule(Kind::World, 500, Self::start_agent);
        }
        self.trace(format_args!("the agent starts"));
        let now = self.now();
        let mut saved = Saved::load(&*self.disk, HOME.as_ref(), PODS.as_ref(), DAMAGED.as_ref(), now.wall);
        saved
            .records
            .iter_mut()
            .filter(|(_, it, _)| !it.origin.is_bound())
            .for_each(|(_, it, _)| self.rates.upgrade.undo(it));
        saved.devices = self.saved_devices();
        let capacity = Capacity {
            storage: u64::MAX,
            pods: self.rates.max_pods,
            millicores: 1000,
            memory: 1 << 30,
            allowed_unsafe_sysctls: Vec::new(),
        };
        let controller = controller::Settings {
            owner_id: "owner".into(),
            node_name: self.user.has_cluster().then(|| "node".into()),
            capacity,
            max_restart_delay: Duration::from_secs(1),
            max_finished_pods: 1,
            min_ready_without_probe: Duration::from_millis(600),
            time_zone: TimeZone::UTC,
        };
        let range = Some(ServiceRange("10.96.0.0/20".parse().expect("it is a subnet")));
        let addresses =
            self.user.apps.contains_key(&App::Service).then(|| SavedAddresses { range, ..Default::default() });
        let settings = Settings {
            controller,
            boot_id: self.boot.to_string().into(),
            logs_dir: "/logs".into(),
            addresses,
            purpose: crate::agent::Purpose::RunPods,
        };
        (self.core, self.life, self.judge.disturbed) =
            (Some(Core::open(saved, settings, now)), self.life + 1, self.time);
        self.network.disturbed = self.time;
        self.write_rules(|_| {});
        self.register_plugin();
        self.connect_sources();
        self.update(Core::tick);
        let is_down = self.runtime.is_down;
        self.update(|core, now| if is_down { core.runtime_lost(Duration::ZERO, now) } else { core.runtime_back(now) });
    }
}

impl Upgrade {
    fn undo(self, record: &mut Record) {
        let has_second_name = ["-job-", "-deployment-"].iter().any(|kind| record.pod.metadata.name.contains(kind));
        match self {
            Self::None => {}
            Self::Decoder => Arc::make_mut(&mut record.pod).spec.priority = 7,
            Self::Format1 if has_second_name => {}
            Self::Format1 => {
                (record.origin.revision, record.origin.slot) = (None, None);
                Arc::make_mut(&mut record.pod).spec.enable_service_links = Some(true);
            }
        }
    }
}
