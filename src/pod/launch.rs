//! The start sequence, and each container's way from image to process.

use std::time::Duration;

use super::calls::{RetryDelay, Slot};
use super::machine::HostStage;
use super::restart::Fate;
use super::scratch::{ImageStage, Start, Waiting};
use super::state::{Delay, FailedPull, Identity, Running};
use super::{Call, EventKind, Failure, FailureKind, Id, Image, Machine, human};
use crate::spec::{PullPolicy, Role};

const CUT_OFF_START_WAIT: Duration = Duration::from_secs(1);

impl Machine {
    pub(super) fn launch_containers(&mut self) {
        if !self.has_sandbox() || self.awaits_pod_growth() {
            return;
        }
        if self.state.stop.is_none() {
            while self.state.progress < self.apps().end && self.has_had_its_turn(self.state.progress) {
                self.state.progress += 1;
            }
        }
        for index in self.indexes() {
            if self.is_wanted(index) && self.due(self.state.containers[index].backoff.until) {
                self.launch(index);
            }
        }
    }

    /// Whether the start sequence may move past this container.
    fn has_had_its_turn(&self, index: usize) -> bool {
        let state = &self.state.containers[index];
        match self.role(index) {
            Role::Init => self.fate(index) == Fate::Succeeded,
            Role::Sidecar => state.running().is_some_and(Running::is_started),
            // An app's failure holds back no other app. Its pull and its postStart do.
            Role::App | Role::Ephemeral => match state.running() {
                Some(running) => !running.post_start.is_open(),
                None => {
                    self.scratch[index].waiting.is_some()
                        || self.failed_pull(index).is_some()
                        || self.fate(index) != Fate::Run
                        || state.backoff.until > self.now.boot
                }
            },
        }
    }

    /// Whether this container should be running and is not.
    pub(super) fn is_wanted(&self, index: usize) -> bool {
        let in_sequence = match self.role(index) {
            Role::Init => index == self.state.progress,
            Role::Sidecar | Role::App => index <= self.state.progress,
            Role::Ephemeral => true,
        };
        in_sequence
            && self.state.containers[index].running().is_none()
            && self.fate(index) == Fate::Run
            && (self.state.stop.is_none() || self.still_serves(index))
    }

    fn launch(&mut self, index: usize) {
        let state = &self.state.containers[index];
        if let Some(live) = &state.live {
            if !self.scratch[index].tracking.is_polling() {
                let Identity { id, sandbox, .. } = live.identity.clone();
                let runs_count = self.pod.spec.can_finish() || !self.always_restarts(index);
                self.call(Call::Start { container: index, id, sandbox, runs_count });
            }
            return;
        }
        if self.host != HostStage::Prepared {
            return self.prepare_host();
        }
        let always = self.spec(index).image_pull_policy == PullPolicy::Always;
        match self.scratch[index].image.clone() {
            ImageStage::Found(image) => self.create(index, image),
            ImageStage::Unchecked if !always => drop(self.call(Call::FindImage { container: index })),
            ImageStage::Unchecked | ImageStage::Absent => self.pull(index, always),
        }
    }

    fn create(&mut self, index: usize, image: Image) {
        let slot = Slot::Launch(index);
        if self.awaits_listing() || !self.is_free(slot) {
            return;
        }
        let Some(sandbox) = self.state.sandbox.as_ref().map(|state| state.sandbox.clone()) else { return };
        let attempt = self.state.containers[index].next_attempt();
        match self.target_of(index) {
            Ok(target) => {
                self.give_values(index);
                self.state.containers[index].unresized = None;
                self.begin(Call::Create { container: index, attempt, sandbox, image, target });
            }
            Err(failure) => {
                self.create_failed(index, &failure);
                let retry = self.calls.pause(slot, RetryDelay::SLOW, self.now.boot);
                self.due(retry);
            }
        }
    }

    pub(super) fn is_being_created(&self, index: usize) -> bool {
        matches!(self.calls.call(Slot::Launch(index)), Some(Call::Create { .. }))
    }

    fn target_of(&self, index: usize) -> Result<Option<Id>, Failure> {
        let Some(name) = &self.spec(index).target_container_name else { return Ok(None) };
        let target = self.pod.spec.index_of(name).and_then(|target| self.running_id(target).cloned());
        target.map(Some).ok_or_else(|| Failure::new(FailureKind::Config, format!("its target {name} is not running")))
    }

    fn pull(&mut self, index: usize, always: bool) {
        let retry = self.failed_pull(index).map(|failed| failed.delay.until);
        if retry.is_some_and(|retry| !self.due(retry)) {
            // The image may be imported in the meantime.
            if !always {
                self.call(Call::FindImage { container: index });
            }
            return;
        }
        if self.call(Call::PullImage { container: index }) {
            self.emit_for(index, EventKind::Pulling, format!("pulling image {}", self.spec(index).image));
        }
    }

    pub(super) fn failed_pull(&self, index: usize) -> Option<&FailedPull> {
        self.state.pulls.get(self.spec(index).image.as_str())
    }

    pub(super) fn image_looked_up(&mut self, index: usize, image: Option<Image>) {
        if let Some(image) = image {
            return self.image_found(index, image);
        }
        let spec = self.spec(index);
        if spec.image_pull_policy == PullPolicy::Never {
            let message = format!(
                "image {} is not on this machine and imagePullPolicy is Never; load it with `podward image import`",
                spec.image
            );
            self.block(index, "ErrImageNeverPull", &Failure::new(FailureKind::Config, message));
        } else {
            self.scratch[index].image = ImageStage::Absent;
            if self.failed_pull(index).is_none() {
                return self.calls.resume(Slot::Launch(index));
            }
        }
        self.calls.pause(Slot::Launch(index), RetryDelay::SLOW, self.now.boot);
        if let Some(next_pull) = self.failed_pull(index).map(|failed| failed.delay.until) {
            self.calls.end_pause_by(Slot::Launch(index), next_pull);
        }
    }

    fn image_found(&mut self, index: usize, image: Image) {
        self.state.pulls.remove(self.pod.spec.container(index).image.as_str());
        self.scratch[index].image = ImageStage::Found(image);
    }

    pub(super) fn image_pulled(&mut self, index: usize, image: Option<Image>, took: Duration) {
        let Some(image) = image else {
            return self
                .pull_failed(index, &Failure::new(FailureKind::NotFound, "it was removed right after the pull"));
        };
        let message = format!("pulled image {} in {}", self.spec(index).image, human(took));
        self.emit_for(index, EventKind::Pulled, message).elapsed(took);
        self.image_found(index, image);
    }

    pub(super) fn pull_failed(&mut self, index: usize, failure: &Failure) {
        if failure.is_transient() {
            return;
        }
        let (image, now) = (self.spec(index).image.to_string(), self.now.boot);
        let mut delay = self.failed_pull(index).map_or_else(Delay::default, |failed| failed.delay.clone());
        // Containers that shared one pull share its failure.
        if delay.until <= now {
            (delay.until, delay.from) = (now + delay.failures.after_failed_pull(now.since(delay.from)), now);
        }
        let message = format!("cannot pull image {image}; trying again in {}", human(delay.until.since(now)));
        self.emit_for(index, EventKind::PullFailed, message).warn().cause(failure);
        self.state.pulls.insert(image, FailedPull { delay, error: failure.message.clone() });
    }

    pub(super) fn container_created(&mut self, index: usize, id: Id, sandbox: Id, attempt: u32, image: Image) {
        let scratch = &mut self.scratch[index];
        (scratch.image, scratch.waiting, scratch.start) = (ImageStage::Unchecked, None, Start::Clean);
        self.take_instance(index, Identity { id, sandbox, attempt, image: image.reference }, image.stop_signal);
    }

    pub(super) fn create_failed(&mut self, index: usize, failure: &Failure) {
        if failure.kind == FailureKind::Config {
            return self.block(index, "CreateContainerConfigError", failure);
        }
        // It may exist after all, or its image or sandbox may be gone.
        self.request_listing();
        // A better image may be imported, but a registry is not asked again and again.
        let is_local = self.spec(index).image_pull_policy != PullPolicy::Always;
        if failure.kind == FailureKind::NotFound || (is_local && !failure.is_transient()) {
            self.scratch[index].image = ImageStage::Unchecked;
        }
        self.block(index, "CreateContainerError", failure);
    }

    pub(super) fn start_returned(&mut self, index: usize, id: &Id) {
        if self.state.containers[index].is_live(id) {
            self.mark_running(index, self.now.wall);
        }
    }

    pub(super) fn start_failed(&mut self, index: usize, id: &Id, failure: &Failure) {
        if !self.state.containers[index].is_live(id) {
            return;
        }
        let scratch = &mut self.scratch[index];
        scratch.tracking.poll();
        // What is left of a start that was cut off can make the next one fail. A fault of the container's own
        // shows again on the instance that replaces this one.
        if failure.is_transient() {
            scratch.start = Start::MaybeInterrupted;
        } else if scratch.start != Start::MaybeInterrupted {
            scratch.start = Start::Refused;
            // Usually the runtime marks it as exited, and the exit is what gets logged.
            scratch.waiting = Some(Waiting { reason: "RunContainerError", message: failure.message.clone() });
            self.request_listing();
        }
    }

    /// Shows why the container waits, and logs it unless it is a repeat.
    pub(super) fn block(&mut self, index: usize, reason: &'static str, failure: &Failure) {
        let waiting = Some(Waiting { reason, message: failure.message.clone() });
        if !failure.is_transient() && self.scratch[index].waiting != waiting {
            self.scratch[index].waiting = waiting;
            self.emit_for(index, EventKind::ContainerFailed, format!("cannot start ({reason})")).warn().cause(failure);
        }
    }

    /// Gives up on a container that has not started. A create or start in flight is waited for, never cancelled.
    pub(super) fn call_off_launch(&mut self, index: usize) {
        // A start that a crash cut off may still go through, and a removal would then kill without a signal.
        let may_yet_start =
            self.state.containers[index].live.is_some() && self.scratch[index].start == Start::MaybeInterrupted;
        let is_too_soon = may_yet_start && !self.due(self.resumed + CUT_OFF_START_WAIT);
        match self.calls.call(Slot::Launch(index)) {
            Some(Call::Create { .. } | Call::Start { .. }) => {}
            _ if is_too_soon => self.scratch[index].tracking.poll(),
            _ if self.scratch[index].tracking.is_polling() => {}
            _ => {
                self.cancel(Slot::Launch(index));
                self.scratch[index].image = ImageStage::Unchecked;
                self.discard_instance(index);
            }
        }
    }
}
