//! Holds the event subscription, and notices when containerd goes and comes.

use std::path::Path;
use std::pin::pin;
use std::time::{Duration, Instant};

use containerd_client::events::{TaskExit, TaskOom};
use containerd_client::services::v1::SubscribeRequest;
use containerd_client::services::v1::events_client::EventsClient;
use prost::Message;
use prost_types::Any;
use tokio::net::UnixStream;
use tokio::time::{sleep, sleep_until};

use super::client::{NAMESPACE, failure};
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

impl Connection {
    /// Tells of containerd for ever. A private one that has died is started again.
    pub async fn monitor(&self, tell: impl Fn(RuntimeEvent)) -> ! {
        let runtime = &self.runtime;
        let reported = std::cell::Cell::new(false);
        let report = |silent_for, why| {
            if !reported.replace(true) {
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
                        reported.set(false);
                        facts.into_iter().for_each(|facts| tell(RuntimeEvent::Back(facts)));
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
}

/// Ends early if a closed socket opens: an exit that a shim resends before we have subscribed is lost for good.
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
        let mut events = match EventsClient::new(self.channel.clone()).subscribe(request).await {
            Ok(response) => response.into_inner(),
            Err(status) => return failure(&status),
        };
        loop {
            match events.message().await {
                Ok(Some(envelope)) => envelope.event.and_then(decode).into_iter().for_each(tell),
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
    let at = exit.exited_at.map(|time| Wall(time.seconds.saturating_mul(1000) + i64::from(time.nanos) / 1_000_000));
    let at = at.unwrap_or_else(|| crate::clock::now().wall);
    Some(RuntimeEvent::Exited { id: exit.id.as_str().into(), code: exit.exit_status.cast_signed(), at })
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
