//! Holds a host shutdown back while the pods stop, group by group.

use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{sleep, timeout};

use super::Agent;
use crate::clock;
use crate::pod::{Input, Stage, human};
use crate::problem::Problem;
use crate::systemd::Logind;
use crate::worker::io::PodHandle;

/// After the last group's time: for its SIGKILLs, the records, and the statuses that a cluster is owed.
const FINISH_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(5);

impl Agent {
    pub fn is_shutting_down(&self) -> bool {
        self.core().controller.is_shutting_down()
    }

    pub async fn follow_shutdowns(self: Rc<Self>) {
        while !self.host.config.shutdown.total().is_zero() {
            let Err(error) = self.watch_logind().await;
            let message = "a host shutdown would not wait for the pods; run systemd-logind and D-Bus, or unset \
                           shutdownGracePeriod";
            self.set_problem("logind", Some(Problem::new("shutdown_unwatched", message.into(), format!("{error:#}"))));
            sleep(RETRY).await;
        }
        self.resume_pods();
    }

    async fn watch_logind(self: &Rc<Self>) -> Result<std::convert::Infallible> {
        let mut logind = Logind::connect().await?;
        loop {
            // The agent may have been restarted in the middle of a shutdown, when no lock can be had any more.
            let mut lock = None;
            if !logind.is_shutting_down().await? {
                self.resume_pods();
                lock = Some(logind.delay_shutdown().await?);
                let raised =
                    logind.raise_limit_to(self.host.config.shutdown.total().saturating_add(FINISH_TIMEOUT)).await;
                let message = "a host shutdown would wait less long than the pods may need".to_owned();
                self.set_problem("logind", raised.err().map(|why| Problem::new("shutdown_unwatched", message, why)));
                logind.until_shutting_down_is(true).await?;
            }
            self.stop_all_pods().await;
            drop(lock);
            logind.until_shutting_down_is(false).await?;
            tracing::warn!(event = "shutdown_called_off", "the host stays up, so local pods start again");
        }
    }

    fn resume_pods(self: &Rc<Self>) {
        self.update(|core, _| core.controller.set_shutting_down(false));
        let suspended = self.pods().into_iter().filter(|pod| pod.machine().is_shutting_down());
        suspended.for_each(|pod| self.send(&pod, Input::ShutdownCalledOff));
        self.changes.send_replace(());
    }

    fn is_status_owed(&self, pod: &PodHandle) -> bool {
        let core = self.core();
        pod.origin().is_bound() && core.controller.is_status_owed(&core.store, &pod.key, &pod.host.uid)
    }

    async fn stop_all_pods(self: &Rc<Self>) {
        let (plan, began) = (&self.host.config.shutdown, clock::now().boot);
        tracing::info!(event = "shutdown_started", "the host is shutting down; pods have {}", human(plan.total()));
        self.update(|core, _| core.controller.set_shutting_down(true));
        self.changes.send_replace(());
        let pods = self.pods();
        let has_stopped = |pod: &Rc<PodHandle>| {
            let stage = pod.machine().stage();
            stage == Stage::Suspended || stage >= Stage::Releasing
        };
        for (group, time) in plan.times().enumerate() {
            let members = pods.iter().filter(|pod| plan.group_of(pod.host.pod().spec.effective_priority()) == group);
            let members: Vec<_> = members.collect();
            members.iter().for_each(|pod| self.send(pod, Input::Shutdown(time)));
            let _ = timeout(time, self.until(|| members.iter().copied().all(has_stopped).then_some(()))).await;
        }
        let is_done = |pod: &Rc<PodHandle>| has_stopped(pod) && !self.is_status_owed(pod);
        let _ = timeout(FINISH_TIMEOUT, async {
            self.until(|| pods.iter().all(is_done).then_some(())).await;
            self.until_written().await;
        })
        .await;
        let late: Vec<_> = pods.iter().filter(|pod| !has_stopped(pod)).map(|pod| pod.key.to_string()).collect();
        let cause = (!late.is_empty()).then(|| format!("these have not stopped: {}", late.join(", ")));
        let elapsed_ms = clock::now().boot.since(began).as_millis() as u64;
        tracing::info!(event = "shutdown_finished", elapsed_ms, cause, "the shutdown may go on");
    }
}
