//! A CronJob: a Job for each tick of its schedule, at most once, whatever the agent and the clock do.
//!
//! Only the latest tick is ever looked at. The status keeps the ticks that were used, and not just the last of them: a
//! clock that was once years ahead would otherwise silence the CronJob for years.

use super::CronReport;
use crate::pod::{Event, EventKind, Wall, human};
use crate::spec::{ConcurrencyPolicy, CronJobSpec, ObjectKey, TimeZone};
use crate::store::{CronStatus, JobVerdict, Run, Stored};

/// Each outage or step of the clock begins a stretch.
const MAX_STRETCHES: usize = 16;
pub const MAX_ACTIVE: usize = 100;

/// How one of its Jobs is doing.
pub enum Child {
    Active,
    Finished { has_succeeded: bool, at: Wall, is_expired: bool },
}

impl Child {
    pub fn of(verdict: Option<&(JobVerdict, Wall)>, is_expired: bool) -> Self {
        verdict.map_or(Self::Active, |(it, at)| Self::Finished {
            has_succeeded: *it == JobVerdict::Complete,
            at: *at,
            is_expired,
        })
    }
}

pub struct Turn<'a> {
    pub key: &'a ObjectKey,
    pub stored: &'a Stored,
    pub spec: &'a CronJobSpec,
    pub zone: &'a TimeZone,
    pub status: CronStatus,
    /// Whether any pod of its Jobs may still run, those that are being removed too.
    pub is_busy: bool,
    pub is_name_taken: &'a dyn Fn(&str) -> bool,
    pub now: Wall,
    pub events: Vec<Event>,
}

fn wall(time: jiff::Timestamp) -> Wall {
    Wall(time.as_millisecond())
}

impl Turn<'_> {
    /// `children` go with the status's runs.
    pub fn take(&mut self, children: &[Child]) -> CronReport {
        let mut active = self.trim(children);
        let latest = self.latest(self.now).unwrap_or_default();
        let schedule = format!("{} {}", self.spec.schedule, String::from(self.zone.clone()));
        let mut delay = None;
        if self.status.schedule != schedule || latest < self.status.last_tick {
            // A new schedule, or a clock that was set back, has missed nothing.
            self.status.schedule = schedule;
            self.use_tick(latest);
        } else if self.status.used.iter().any(|(from, to)| (from..=to).contains(&&latest)) {
            self.status.last_tick = latest;
        } else if !self.spec.suspend {
            delay = self.run_tick(latest, &mut active);
        }
        let next = self.spec.schedule.next(self.zone, self.now.timestamp()).filter(|_| !self.spec.suspend);
        CronReport {
            active,
            last_schedule_time: self.status.last_schedule_time,
            last_successful_time: self.status.last_successful_time,
            next_run: next.map(|next| (wall(next), self.zone.show(next))),
            delay,
        }
    }

    fn latest(&self, time: Wall) -> Option<Wall> {
        self.spec.schedule.latest(self.zone, time.timestamp()).map(wall)
    }

    fn emit(&mut self, kind: EventKind, message: String) -> &mut Event {
        self.events.push_mut(Event::new(self.now, kind, message))
    }

    /// Drops the finished Jobs that are not to be kept, and returns the names of those that go on.
    fn trim(&mut self, children: &[Child]) -> Vec<String> {
        let mut room = [self.spec.failed_jobs_history_limit, self.spec.successful_jobs_history_limit];
        let mut active = Vec::new();
        for (run, child) in std::mem::take(&mut self.status.runs).into_iter().zip(children).rev() {
            match *child {
                Child::Active => active.insert(0, run.name.clone()),
                Child::Finished { has_succeeded, at, is_expired } => {
                    let (last, room) = (&mut self.status.last_successful_time, &mut room[usize::from(has_succeeded)]);
                    // One from the future is of a clock that was wrong.
                    *last = last
                        .filter(|last| *last <= self.now)
                        .max(Some(at).filter(|at| has_succeeded && *at <= self.now));
                    if is_expired || *room == 0 {
                        continue;
                    }
                    *room -= 1;
                }
            }
            self.status.runs.insert(0, run);
        }
        active
    }

    /// Returns why it has to wait.
    fn run_tick(&mut self, tick: Wall, active: &mut Vec<String>) -> Option<String> {
        let (key, time, late) = (self.key, self.zone.show(tick.timestamp()), self.now.since(tick));
        let name = format!("{}-{}", key.name, tick.0 / 60_000);
        let deadline = self.spec.starting_deadline_seconds.filter(|_| self.status.replacing != Some(tick));
        let why_not = match self.spec.concurrency_policy {
            _ if deadline.is_some_and(|limit| late.as_secs() > limit.into()) => {
                format!("it is {} late, which is past startingDeadlineSeconds", human(late))
            }
            _ if (self.is_name_taken)(&name) => format!("there is a Job named {name} already"),
            ConcurrencyPolicy::Allow if active.len() >= MAX_ACTIVE => format!("{MAX_ACTIVE} of its Jobs are active"),
            ConcurrencyPolicy::Forbid if let Some(job) = active.first() => {
                return Some(format!(
                    "its run of {time} waits for Job {job} to end, since concurrencyPolicy is Forbid"
                ));
            }
            ConcurrencyPolicy::Replace if !active.is_empty() => {
                self.status.replacing = Some(tick);
                self.status.runs.retain(|run| !active.contains(&run.name));
                let message = format!("{key} removes Job {}", std::mem::take(active).join(" and Job "));
                self.emit(EventKind::JobRemoved, message)
                    .warn()
                    .cause("the next run is due, and concurrencyPolicy is Replace");
                return Some(format!("its run of {time} waits for the last one's pods to stop"));
            }
            ConcurrencyPolicy::Forbid | ConcurrencyPolicy::Replace if self.is_busy => {
                return Some(format!("its run of {time} waits for the last one's pods to stop"));
            }
            _ => {
                self.status.runs.extend(Run::new(self.stored, name.clone(), Some(tick), self.now));
                self.status.last_schedule_time = Some(tick);
                self.emit(EventKind::JobCreated, format!("{key} starts Job {name} for {time}")).elapsed(late);
                active.push(name);
                self.use_tick(tick);
                return None;
            }
        };
        self.emit(EventKind::TickSkipped, format!("{key} skips its run of {time}")).warn().cause(why_not);
        self.use_tick(tick);
        None
    }

    fn use_tick(&mut self, tick: Wall) {
        let (previous, used) = (self.latest(Wall(tick.0 - 1000)), &mut self.status.used);
        let place = used.partition_point(|(from, _)| *from <= tick);
        match place.checked_sub(1).map(|before| &mut used[before]) {
            Some((_, to)) if Some(*to) >= previous => *to = tick.max(*to),
            _ => used.insert(place, (tick, tick)),
        }
        // The narrowest gap that is not ahead of the clock: to close one ahead would drop ticks that are yet to come.
        let gaps = (1..used.len()).map(|index| (used[index].0 > tick, used[index].0.since(used[index - 1].1), index));
        if let Some((.., index)) = gaps.min().filter(|_| used.len() > MAX_STRETCHES) {
            used[index - 1].1 = used.remove(index).1;
        }
        self.status.last_tick = tick;
    }
}
