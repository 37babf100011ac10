//! One pod's status on its way to the API server, and the last step of its deletion.
//!
//! Only the latest status is ever sent, so changes that come while a patch is under way share the next.

use std::rc::Rc;
use std::time::Duration;

use tokio::sync::watch;

use super::api::{Error, Outcome, to_body};
use super::bindings::{Binding, Content};
use super::objects::{Metadata, Pod, PodStatusPatch, StatusPatch};
use super::retry::{Retry, sleep_for};
use super::users::Users;
use super::{Cluster, pod_status, resize};
use crate::clock;
use crate::pod::Stage;
use crate::text::fingerprint;
use crate::worker::io::PodHandle;

/// Some reasons give way to others by time alone, as `ErrImagePull` does.
const RECHECK_DELAY: Duration = Duration::from_millis(2500);

/// The last patch that was taken. The watch may not have caught up with it yet.
struct Sent {
    fingerprint: String,
    version: u64,
    has_ended: bool,
}

#[derive(Default)]
struct Reporter {
    /// Kept when the pod has left the node.
    pod: Option<Rc<PodHandle>>,
    sent: Option<Sent>,
    users: Users,
    has_deleted: bool,
    /// A pod is usually taken on within an instant of the first check.
    has_checked: bool,
}

impl Cluster {
    pub(super) async fn report_pod(self: Rc<Self>, mut versions: watch::Receiver<Rc<Binding>>) {
        let (mut reporter, mut retry) = (Reporter::default(), Retry::default());
        let subject = format!("status of {}", versions.borrow().uid);
        loop {
            let binding = versions.borrow_and_update().clone();
            reporter.pod = self.local_pod(&binding).or(reporter.pod);
            let outcome = Box::pin(reporter.report(&self, &binding)).await;
            self.track_request(&subject, &format!("the status of pod {} cannot be updated", binding.key), &outcome);
            let pause = retry.after(&outcome);
            let local_change = async {
                match &reporter.pod {
                    // While the API server is in trouble, a busy pod must not hammer it.
                    _ if pause.is_some() => std::future::pending().await,
                    Some(pod) if pod.machine().stage() != Stage::Gone => pod.changed.notified().await,
                    _ => drop(
                        self.agent
                            .until(|| self.local_pod(&binding).filter(|pod| pod.machine().stage() != Stage::Gone))
                            .await,
                    ),
                }
            };
            tokio::select! {
                changed = versions.changed() => if changed.is_err() { break },
                () = local_change => {}
                () = sleep_for(pause.or(outcome.is_ok_and(|rechecks| rechecks).then_some(RECHECK_DELAY))) => {}
            }
        }
        self.agent.set_problem(&subject, None);
    }
}

impl Reporter {
    /// Returns whether to check again shortly.
    async fn report(&mut self, cluster: &Cluster, binding: &Binding) -> Result<bool, Error> {
        if self.pod.is_none() && binding.is_deleted && cluster.agent.abandon(&binding.uid) {
            return Ok(true);
        }
        let theirs = &binding.status;
        let mut status = self.status(cluster, binding);
        if let Some(status) = &mut status {
            self.users.add_to(status, theirs, &cluster.agent).await;
        }
        let status = status.filter(|status| match &self.sent {
            Some(sent) if sent.version >= binding.version => sent.fingerprint != fingerprint(to_body(status), 32),
            _ => !pod_status::is_applied(status, theirs),
        });
        if let Some(status) = &status {
            cluster.agent.until_recorded(self.pod.as_slice()).await;
            self.send(cluster, binding, status).await?;
        }
        let has_ended = theirs.has_ended() || self.sent.as_ref().is_some_and(|sent| sent.has_ended);
        let is_released = self.pod.as_ref().is_none_or(|pod| pod.machine().stage() >= Stage::Released);
        let is_mirror = matches!(binding.content, Content::Mirror(_));
        if binding.is_deleted && has_ended && is_released && !is_mirror && !self.has_deleted {
            cluster.api.delete(&binding.path(), &binding.uid).await?;
            // A finalizer may keep the object for long.
            self.has_deleted = true;
        }
        let is_first = !std::mem::replace(&mut self.has_checked, true);
        Ok(status.is_some() || is_first)
    }

    fn status(&self, cluster: &Cluster, binding: &Binding) -> Option<PodStatusPatch> {
        let theirs = &binding.status;
        let Some(pod) = &self.pod else {
            return match &binding.content {
                Content::Mirror(_) => None,
                _ if binding.is_deleted => Some(pod_status::of_absent(theirs)),
                Content::Unsupported(why) => Some(pod_status::of_unsupported(why, binding.generation)),
                Content::Runnable(_) if !self.has_checked || theirs.has_ended() => None,
                Content::Runnable(_) => Some(pod_status::of_waiting(match cluster.agent.pod(&binding.key) {
                    Some(_) => {
                        "it waits until an earlier pod of its name is gone; `podward describe` on the node tells why"
                    }
                    None => {
                        "it waits for room that stopping pods still hold, or for a problem that `podward get` shows"
                    }
                })),
            };
        };
        let machine = pod.machine();
        // What the record says may be out of date until it has been held against containerd.
        (machine.is_current() || machine.stage() >= Stage::Stopped).then(|| {
            let ours = machine.status(pod.host.host.ips(), clock::now().boot);
            pod_status::of_local(
                ours,
                machine.stage() >= Stage::Stopped,
                resize::observed_generation(binding, &machine),
                theirs,
            )
        })
    }

    async fn send(&mut self, cluster: &Cluster, binding: &Binding, status: &PodStatusPatch) -> Result<(), Error> {
        let (path, mut answer) = (format!("{}/status", binding.path()), Ok(None));
        for status in pod_status::fallbacks(status) {
            // With the UID in it, the patch cannot land on a later pod of this name.
            let metadata = Metadata { uid: binding.uid.clone(), ..Metadata::default() };
            // If the pod is gone or has a successor, the watch is about to say so.
            answer = cluster.api.patch(&path, &StatusPatch { metadata, status: &status }).await.unless(404);
            if !answer.as_ref().is_err_and(|error| error.code == Some(422)) {
                break;
            }
        }
        if let Some(Some(pod)) = answer.unless(409)? {
            let has_ended = pod.parse().is_ok_and(|pod: Pod| pod.status.has_ended());
            let fingerprint = fingerprint(to_body(status), 32);
            self.sent = Some(Sent { fingerprint, version: pod.metadata().version(), has_ended });
        }
        Ok(())
    }
}
