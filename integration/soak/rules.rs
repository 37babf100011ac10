//! Holds what a pod's containers wrote against the lifecycle's promises.

use std::collections::BTreeSet;

use crate::excuses::{Effect, Outages};
use crate::journal::Journal;
use crate::life::{Life, Plot};
use crate::records::Call;
use crate::shape::{Member, Role, Shape};

#[derive(Default)]
pub struct Verdict {
    pub violations: Vec<String>,
    /// Starts, hooks and signals that a kill cut off, which may then be done again.
    pub excused: usize,
}

struct Judge<'a> {
    pod: &'a str,
    journal: Journal,
    outages: &'a Outages,
    /// A kill excuses one repeat of each call of each container.
    used_kills: BTreeSet<(usize, String, Call)>,
    /// From here on, hooks and order yield to the deadline.
    grace_ends: f64,
    is_deleted_early: bool,
    verdict: Verdict,
}

/// `deleted` is `None` for a life that never came to its end.
pub fn judge(life: &Life, deleted: Option<f64>, journal: Journal, outages: &Outages) -> Verdict {
    let Some(deleted) = deleted else {
        return Verdict { violations: vec![format!("{} got stuck", life.name)], excused: 0 };
    };
    let mut judge = Judge {
        pod: &life.name,
        journal,
        outages,
        used_kills: BTreeSet::new(),
        grace_ends: deleted + f64::from(life.grace()),
        is_deleted_early: matches!(life.plot, Plot::DeletedEarly(_)),
        verdict: Verdict::default(),
    };
    for shape in &life.shapes {
        judge.start_order(shape);
        judge.stop_order(shape);
        shape.members.iter().for_each(|member| judge.runs(member));
    }
    if let [old, new] = &life.shapes[..] {
        let all = |shape: &Shape| shape.members.iter().flat_map(|member| judge.journal.times(&member.name)).collect();
        let (old, new): (Vec<f64>, Vec<f64>) = (all(old), all(new));
        judge.require(all_before(&old, &new), "the edited pod began before the old one was gone".into());
    }
    judge.verdict
}

fn all_before(earlier: &[f64], later: &[f64]) -> bool {
    earlier.iter().all(|earlier| later.iter().all(|later| earlier < later))
}

impl Judge<'_> {
    fn times(&self, member: &Member, event: &str) -> Vec<f64> {
        self.journal.times(&format!("{} {event}", member.name))
    }

    fn require(&mut self, holds: bool, otherwise: String) {
        if !holds {
            self.verdict.violations.push(format!("{}: {otherwise}", self.pod));
        }
    }

    fn require_cut_off(&mut self, member: &Member, effect: Effect, otherwise: String) {
        let mut kills = self.outages.cutting_off(self.pod, &member.name, &effect).into_iter();
        // An init's process is held until containerd has noted its start.
        let can_be_cut_off = effect.call != Call::Start || member.role != Role::Init;
        let is_excused =
            can_be_cut_off && kills.any(|kill| self.used_kills.insert((kill, member.name.clone(), effect.call)));
        self.verdict.excused += usize::from(is_excused);
        self.require(is_excused, otherwise);
    }

    fn start_order(&mut self, shape: &Shape) {
        for (index, member) in shape.members.iter().enumerate() {
            let gates = [
                (member.role == Role::Init, "exit 0"),
                (member.has_post_start, "hook-done up"),
                (member.has_probes && member.role == Role::Sidecar, "http startup pass"),
            ];
            for later in &shape.members[index + 1..] {
                let Some(&start) = self.times(later, "start").first() else { continue };
                for (_, gate) in gates.iter().filter(|(applies, _)| *applies) {
                    let was_open = self.times(member, gate).first().is_some_and(|time| *time < start);
                    self.require(was_open, format!("{} started before {} {gate}", later.name, member.name));
                }
                let is_over = member.role != Role::Init || all_before(&self.journal.times(&member.name), &[start]);
                self.require(is_over, format!("{} ran after {} had started", member.name, later.name));
            }
        }
    }

    fn stop_order(&mut self, shape: &Shape) {
        for (index, member) in shape.members.iter().enumerate() {
            let Some(&signal) = self.times(member, "signal").first().filter(|time| **time < self.grace_ends) else {
                continue;
            };
            let was_hooked = self.times(member, "hook-done down").first().is_some_and(|time| *time < signal);
            self.require(was_hooked || !member.has_pre_stop, format!("{} was signalled before preStop", member.name));
            for later in shape.members[index + 1..].iter().filter(|_| member.role == Role::Sidecar) {
                let had_ended = all_before(&self.journal.times(&later.name), &[signal]);
                self.require(had_ended, format!("{} was signalled while {} ran", member.name, later.name));
            }
        }
    }

    /// No twin, no needless run, no SIGKILL, and nothing twice in a run.
    fn runs(&mut self, member: &Member) {
        let (name, starts) = (&member.name, self.times(member, "start"));
        for (number, &start) in starts.iter().enumerate() {
            let next = starts.get(number + 1).copied();
            // A postStart races with the process, and can be the first to write.
            let run = if number == 0 { f64::MIN } else { start }..next.unwrap_or(f64::MAX);
            let in_run = |event| self.times(member, event).into_iter().filter(|time| run.contains(time)).collect();
            let [exits, signals, ups, ups_done, downs, downs_done]: [Vec<f64>; 6] =
                ["exit", "signal", "hook up", "hook-done up", "hook down", "hook-done down"].map(in_run);
            // Each signal makes a workload exit, so only those beyond the signals tell of a second process.
            self.require(exits.len() <= signals.len().max(1), format!("{name} ran twice at once"));
            let started = Effect { call: Call::Start, began: start, ended: Some(start), repeated: next };
            if next.is_some() && number >= member.crashes {
                self.require_cut_off(member, started, format!("{name} was run again"));
            } else if exits.is_empty() && !self.is_deleted_early {
                self.require_cut_off(member, started, format!("{name} was killed"));
            }
            for (call, what, times, ends) in [
                (Call::Signal, "signal", &signals, &signals),
                (Call::PostStart, "postStart", &ups, &ups_done),
                (Call::PreStop, "preStop", &downs, &downs_done),
            ] {
                for pair in times.windows(2) {
                    let ended = ends.iter().copied().find(|end| (pair[0]..pair[1]).contains(end));
                    let effect = Effect { call, began: pair[0], ended, repeated: Some(pair[1]) };
                    self.require_cut_off(member, effect, format!("the {what} of {name} was repeated"));
                }
            }
        }
    }
}
