//! Holds the event subscription, and notices when containerd goes and comes.

use std::collections::BTreeSet;
use std::path::Path;
use std::pin::pin;
use std::time::{Duration, Instant};

use containerd_client::events::{TaskExit, TaskOom};
use containerd_client::services::v1::SubscribeRequest;
use containerd_client::services::v1::events_client::EventsClient;
use prost::Message;
use prost_types::Any;
use tokio::net::UnixStream;
use tokio::sync::watch;
use tokio::time::{sleep, sleep_until};

use super::client::{NAMESPACE, counted, failure};
use super::shim::{self, Exit};
use super::{Connection, Facts, Runtime};
use crate::pod::{Failure, FailureKind, Id, Wall};

/// Only a freeze needs a ping to be noticed, and pings are most of what an idle agent does.
const PING_INTERVAL: Duration = Duration::from_secs(4);
const PING_TIMEOUT: Duration = Duration::from_secs(5);
const RECONNECT_INTERVAL: Duration = Duration::from_millis(100);
const SOCKET_POLL_INTERVAL: Duration = Duration::from_millis(5);

pub enum RuntimeEvent {
    /// Events flow from here on. What happened before must be found by listing.
    Back(Facts),
    /// Comes once for each outage, with the cause and the fix.
    Lost {
        silent_for: Duration,
        why: String,
    },
    Exited {
        id: Id,
        code: i32,
        at: Wall,
    },
    OutOfMemory {
        id: Id,
    },
}

impl From<Exit> for RuntimeEvent {
    fn from(Exit { id, code, at }: Exit) -> Self {
        Self::Exited { id, code, at }
    }
}

impl Connection {
    /// Tells of containerd for ever. A private one that has died is started again.
    ///
    /// `running` gives the sandbox and the id of each container that has been created and has not ended. While
    /// containerd is away, their exits come from their shims. An exit may be told twice.
    pub async fn monitor(&self, tell: impl Fn(RuntimeEvent), running: impl Fn() -> Vec<(Id, Id)>) -> ! {
        let (is_away, mut changes) = watch::channel(false);
        let ask_shims_while_away = async {
            loop {
                let is_away = *changes.borrow_and_update();
                tokio::select! {
                    // An exit that has been sent is read before the watch ends.
                    biased;
                    never = shim::watch(&running, |exit| tell(exit.into())), if is_away => never,
                    _ = changes.changed() => {}
                }
            }
        };
        tokio::select! {
            biased;
            never = ask_shims_while_away => never,
            never = self.stay_subscribed(&tell, &running, &is_away) => never,
        }
    }

    async fn stay_subscribed(
        &self,
        tell: impl Fn(RuntimeEvent),
        running: impl Fn() -> Vec<(Id, Id)>,
        is_away: &watch::Sender<bool>,
    ) -> ! {
        let runtime = &self.runtime;
        // Returns whether that is news.
        let set_away = |new| is_away.send_if_modified(|old| std::mem::replace(old, new) != new);
        let report = |silent_for, why| {
            if set_away(true) {
                tell(RuntimeEvent::Lost { silent_for, why });
            }
        };
        // The subscription outlasts a freeze, so that the exits during one still arrive with their codes.
        let heartbeat = || async {
            let mut is_known = false;
            loop {
                let asked = Instant::now();
                let answer = match is_known {
                    true => runtime.ping(PING_TIMEOUT).await.map(|()| None),
                    false => runtime.facts(PING_TIMEOUT).await.map(Some),
                };
                is_known = answer.is_ok();
                match answer {
                    Ok(facts) => {
                        if let Some(facts) = facts {
                            self.tell_saved_exits(&tell, &running).await;
                            set_away(false);
                            tell(RuntimeEvent::Back(facts));
                        }
                        sleep(PING_INTERVAL).await;
                    }
                    Err(failure) => {
                        report(asked.elapsed(), runtime.explain(&failure));
                        sleep(RECONNECT_INTERVAL).await;
                    }
                }
            }
        };
        loop {
            // Polled first, the subscription is sent before the call that announces the return.
            let broken = tokio::select! {
                biased;
                broken = runtime.relay_events(&tell) => broken,
                never = pin!(heartbeat()) => never,
            };
            report(Duration::ZERO, runtime.explain(&broken));
            let next_try = Instant::now() + RECONNECT_INTERVAL;
            self.revive().await;
            pause_unless_opened(runtime.socket(), next_try).await;
        }
    }

    async fn tell_saved_exits(&self, tell: impl Fn(RuntimeEvent), running: impl Fn() -> Vec<(Id, Id)>) {
        let saved = self.saved_exits().await;
        if !saved.is_empty() {
            let ours: BTreeSet<Id> = running().into_iter().map(|(_, id)| id).collect();
            saved.into_iter().filter(|exit| ours.contains(&exit.id)).for_each(|exit| tell(exit.into()));
        }
    }
}

/// Ends early if a closed socket opens: an event that a shim resends before we have subscribed never comes again.
async fn pause_unless_opened(socket: &Path, until: Instant) {
    let is_open = || async { UnixStream::connect(socket).await.is_ok() };
    if is_open().await {
        return sleep_until(until.into()).await;
    }
    while Instant::now() < until && !is_open().await {
        sleep(SOCKET_POLL_INTERVAL).await;
    }
}

impl Runtime {
    /// Returns when the stream breaks.
    async fn relay_events(&self, tell: &impl Fn(RuntimeEvent)) -> Failure {
        let filters =
            ["/tasks/exit", "/tasks/oom"].map(|topic| format!(r#"namespace=="{NAMESPACE}",topic=="{topic}""#));
        let request = SubscribeRequest { filters: filters.into() };
        // containerd sends no headers before the first event, so this may take for ever.
        let mut events = match counted("Subscribe", EventsClient::new(self.channel.clone()).subscribe(request)).await {
            Ok(events) => events,
            Err(status) => return failure(&status),
        };
        loop {
            match events.message().await {
                Ok(Some(envelope)) => {
                    envelope.event.inspect(|event| self.execs.note(event)).and_then(decode).into_iter().for_each(tell)
                }
                Ok(None) => return Failure::new(FailureKind::Interrupted, "it closed the event stream"),
                Err(status) => return failure(&status),
            }
        }
    }
}

fn decode(event: Any) -> Option<RuntimeEvent> {
    if event.type_url.ends_with("TaskOOM") {
        return Some(RuntimeEvent::OutOfMemory {
            id: TaskOom::decode(&*event.value).ok()?.container_id.as_str().into(),
        });
    }
    // Every exec ends with such an event too, under an id of its own.
    let exit = TaskExit::decode(&*event.value).ok().filter(|exit| exit.id == exit.container_id)?;
    Some(Exit::new(exit.id.as_str().into(), exit.exit_status, exit.exited_at).into())
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::net::UnixListener;
    use tokio::time::timeout;

    use super::*;

    #[tokio::test]
    async fn only_a_socket_that_opens_cuts_the_pause_short() {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("containerd.sock");
        let lasts_to_its_end = || async {
            let until = Instant::now() + RECONNECT_INTERVAL;
            pause_unless_opened(&socket, until).await;
            Instant::now() >= until
        };
        assert!(lasts_to_its_end().await, "the socket stayed closed");

        let mut pause = pin!(pause_unless_opened(&socket, Instant::now() + Duration::from_secs(3600)));
        assert!(pause.as_mut().now_or_never().is_none());
        let _listener = UnixListener::bind(&socket).unwrap();
        timeout(Duration::from_secs(60), pause).await.expect("the socket has opened");

        assert!(lasts_to_its_end().await, "the socket was open all along");
    }
}
