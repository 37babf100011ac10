//! Drives one pod's machine and keeps its record. It holds no lifecycle rule.
//!
//! A [`Worker`] does no I/O, so the simulation runs it as it is. `io/` carries out its effects.

pub mod io;
mod record;
mod recorder;
mod set;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use record::{Found, Record};
pub use set::{SharedWorker, Workers};

use crate::disk::FORMAT;
use crate::pod::{self, Action, Call, CallId, Event, Failure, FailureKind, Machine, Moment, Now, Reply, Stage, State};
use crate::spec::{Object, Pod, PodKey};
use crate::store::Origin;
use recorder::Recorder;

/// How long a slow disk may hold up the pod. After that it goes on ahead of its record, until that has caught up.
const WRITE_TIMEOUT: Duration = Duration::from_millis(250);

pub enum Input {
    Pod(pod::Input),
    /// An edit that needs no new pod.
    Edit(Arc<Pod>, Origin),
    Saved(Result<(), String>),
    Flushed(Result<(), String>),
}

pub enum Effect {
    Added,
    /// Answered by [`pod::Input::Reply`].
    Call(CallId, Call),
    Cancel(CallId),
    Event(Event),
    /// Answered by [`Input::Saved`].
    Save(Box<Record>),
    /// Answered by [`Input::Flushed`].
    Flush,
    Edited,
    /// A local pod's ConfigMaps, Secrets and claims.
    Data(Vec<Arc<Object>>),
    /// Its status may be another.
    Changed,
    /// No reply to any call is wanted any more.
    Gone,
}

/// What there is of a pod on disk when its worker starts.
#[derive(Clone, Copy, PartialEq)]
pub enum RecordOnDisk {
    Record,
    Nothing,
    /// It was refused, and never gets a record.
    Never,
}

pub struct Worker {
    /// What it is listed as: its own name, unless a successor has that.
    pub key: PodKey,
    /// The runtime keeps writing where it was told to, whatever `podLogsDir` says now.
    pub log_dir: PathBuf,
    pub is_refused: bool,
    machine: Machine,
    origin: Origin,
    boot_id: Arc<str>,
    /// The state that has the recorder's latest number.
    state: State,
    recorder: Recorder,
    /// What waits for the record, each with the state that it follows from, and its deadline.
    held: VecDeque<(u64, Moment, Effect)>,
    is_ahead_of_record: bool,
    /// It waits for the writes that are under way.
    purge: Option<CallId>,
}

impl Worker {
    pub fn new(
        key: PodKey,
        machine: Machine,
        origin: Origin,
        log_dir: PathBuf,
        boot_id: Arc<str>,
        on_disk: RecordOnDisk,
    ) -> Self {
        let is_refused = on_disk == RecordOnDisk::Never;
        Self {
            key,
            log_dir,
            is_refused,
            state: machine.state().clone(),
            machine,
            origin,
            boot_id,
            recorder: if is_refused { Recorder::closed() } else { Recorder::new(on_disk == RecordOnDisk::Record) },
            held: VecDeque::new(),
            is_ahead_of_record: false,
            purge: None,
        }
    }

    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    pub fn record_trouble(&self) -> Option<&str> {
        self.recorder.trouble()
    }

    pub fn is_recorded(&self) -> bool {
        self.recorder.is_up_to_date()
    }

    /// The number of its state, if what follows from that still waits for the record.
    pub fn unrecorded_state(&self) -> Option<u64> {
        self.held.back().map(|(version, ..)| *version)
    }

    pub fn has_acted_on(&self, state: u64) -> bool {
        self.held.front().is_none_or(|(version, ..)| *version > state)
    }

    /// When it next needs a [`pod::Input::Tick`].
    fn deadline(&self) -> Option<Moment> {
        let held = self.held.front().map(|(_, until, _)| *until);
        [self.machine.deadline(), self.recorder.deadline(), held].into_iter().flatten().min()
    }

    /// Returns whether the pod has changed.
    fn step(&mut self, input: Input, now: Now, emit: &mut dyn FnMut(Effect)) -> bool {
        let had_trouble = self.recorder.trouble().is_some();
        let mut has_changed = self.take_in(input, now, emit);
        self.recorder.check_for_stall(now.boot);
        if had_trouble != self.recorder.trouble().is_some() {
            self.log_trouble();
            emit(Effect::Changed);
            has_changed |= had_trouble && self.step_machine(pod::Input::Retry, now, emit);
        }
        while let Some((call, result)) = self.recorder.take_answer() {
            has_changed |= self.step_machine(answer(call, result), now, emit);
        }
        if let Some(call) = self.purge.take_if(|_| self.recorder.close()) {
            emit(Effect::Call(call, Call::Purge));
        }
        if self.recorder.start_write(now.boot) {
            emit(Effect::Save(Box::new(self.record(now))));
        }
        if self.recorder.start_flush(now.boot) {
            emit(Effect::Flush);
        }
        self.release(now.boot, emit);
        has_changed
    }

    fn take_in(&mut self, input: Input, now: Now, emit: &mut dyn FnMut(Effect)) -> bool {
        match input {
            Input::Pod(input) => self.step_machine(input, now, emit),
            Input::Edit(pod, origin) if self.machine.can_become(&pod) => {
                self.machine.edit(pod, now);
                self.origin = origin;
                self.recorder.note_change(true);
                emit(Effect::Edited);
                self.hold(Effect::Changed, now.boot);
                self.step_machine(pod::Input::Tick, now, emit);
                true
            }
            Input::Edit(..) => false,
            Input::Saved(result) => {
                self.recorder.write_ended(result, now.boot);
                false
            }
            Input::Flushed(result) => {
                let failed = self.recorder.flush_ended(result.clone(), now.boot).into_iter();
                failed.fold(false, |changed, call| self.step_machine(answer(call, result.clone()), now, emit) | changed)
            }
        }
    }

    fn step_machine(&mut self, input: pod::Input, now: Now, emit: &mut dyn FnMut(Effect)) -> bool {
        let standing = |machine: &Machine| (machine.stage(), machine.is_current());
        let before = standing(&self.machine);
        let actions = self.machine.step(input, now);
        let (state, mut has_changed) = (self.machine.state(), before != standing(&self.machine));
        if *state != self.state {
            self.recorder.note_change(state.outcome().is_some() != self.state.outcome().is_some());
            self.state = state.clone();
            has_changed = true;
        }
        has_changed |= actions.iter().any(|action| matches!(action, Action::Emit(_)));
        for action in actions {
            match action {
                Action::Call(id, Call::Record(durability)) => self.recorder.wait(id, durability),
                Action::Call(id, Call::Purge) => self.purge = Some(id),
                // It changes nothing, so no crash can mind that it was made.
                Action::Call(id, probe @ Call::Probe { .. }) => emit(Effect::Call(id, probe)),
                Action::Call(id, call) => self.hold(Effect::Call(id, call), now.boot),
                Action::Cancel(id) => self.hold(Effect::Cancel(id), now.boot),
                Action::Emit(event) => self.hold(Effect::Event(event), now.boot),
            }
        }
        if has_changed {
            self.hold(Effect::Changed, now.boot);
        }
        has_changed
    }

    fn hold(&mut self, effect: Effect, now: Moment) {
        self.held.push_back((self.recorder.version, now + WRITE_TIMEOUT, effect));
    }

    /// A state is on record before it is acted on. A write that fails or hangs never keeps the pod from going on.
    fn release(&mut self, now: Moment, emit: &mut dyn FnMut(Effect)) {
        let Recorder { attempted, version, .. } = self.recorder;
        self.is_ahead_of_record |= self.held.front().is_some_and(|(_, until, _)| *until <= now);
        self.is_ahead_of_record &= attempted < version;
        let is_free = self.is_ahead_of_record || self.machine.stage() == Stage::Gone;
        while let Some((.., effect)) = self.held.pop_front_if(|(follows, ..)| is_free || *follows <= attempted) {
            emit(effect);
        }
        if self.held.is_empty() {
            // An idle pod would keep the room that its start needed.
            self.held.shrink_to_fit();
        }
    }

    fn record(&self, now: Now) -> Record {
        Record {
            format: FORMAT,
            uid: self.machine.uid().to_owned(),
            origin: self.origin.clone(),
            log_dir: self.log_dir.clone(),
            boot_id: self.boot_id.to_string(),
            written: now,
            pod: self.machine.pod().clone(),
            state: self.state.clone(),
        }
    }

    fn log_trouble(&self) {
        let PodKey { namespace, name: pod } = &self.key;
        match self.record_trouble() {
            None => tracing::info!(event = "record_restored", namespace, pod, "the pod's record is up to date again"),
            Some(cause) => {
                let message = "cannot update the pod's record; the pod goes on, but a crash now could repeat a hook or \
                               signal. Free or repair the disk";
                tracing::error!(event = "record_failed", namespace, pod, cause, message);
            }
        }
    }
}

fn answer(call: CallId, result: Result<(), String>) -> pod::Input {
    let failure = |cause| Failure::new(FailureKind::Config, format!("{cause}; free or repair the disk"));
    pod::Input::Reply(call, result.map(|()| Reply::Done).map_err(failure))
}
