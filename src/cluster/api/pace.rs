//! Keeps requests from coming faster than the API server can bear, whatever their callers do.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{Request, Response, StatusCode};
use kube::Client;
use kube::client::Body;
use tokio::time::{Instant, sleep, sleep_until};

use crate::cluster::retry::Retry;

const MAX_HOLD: Duration = Duration::from_secs(300);
/// A watch that ends sooner has failed, whatever its status was.
const SHORT_WATCH: Duration = Duration::from_secs(1);
/// One that lasts this long shows that the trouble is over.
pub const HEALTHY_WATCH: Duration = Duration::from_secs(120);

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Until when `Retry-After` has closed each path. By path, so that too many Events never hold up the heartbeat.
#[derive(Clone, Default)]
pub struct Holds(Arc<Mutex<HashMap<String, Instant>>>);

impl Holds {
    fn until(&self, path: &str) -> Option<Instant> {
        locked(&self.0).get(path).copied().filter(|until| *until > Instant::now())
    }

    pub fn is_held(&self, path: &str) -> bool {
        self.until(path).is_some()
    }

    pub async fn wait(&self, path: &str) {
        while let Some(until) = self.until(path) {
            sleep_until(until).await;
        }
    }

    pub async fn send(&self, client: &Client, request: Request<Body>) -> kube::Result<Response<Body>> {
        let path = request.uri().path().to_owned();
        let (method, began) = (request.method().clone(), Instant::now());
        let response = client.send(request).await;
        crate::metrics::count_request(&method, response.as_ref().ok().map(Response::status), began.elapsed());
        let response = response?;
        if let Some(hold) = retry_after(&response) {
            let (mut holds, now) = (locked(&self.0), Instant::now());
            holds.retain(|_, until| *until > now);
            // All Nodes get the same figure.
            let until = now + hold.mul_f64(1.0 + fastrand::f64() / 10.0);
            holds.entry(path).and_modify(|earlier| *earlier = until.max(*earlier)).or_insert(until);
        }
        Ok(response)
    }

    /// The client for one watcher, which by itself reopens at once a watch that has ended without an error.
    pub fn for_watcher(&self, client: Client) -> Client {
        let (holds, last) = (self.clone(), Arc::new(Mutex::new((None::<Instant>, Retry::patient()))));
        let send = move |request: Request<Body>| {
            let (client, holds, last) = (client.clone(), holds.clone(), last.clone());
            async move {
                let is_watch = request.uri().query().is_some_and(|query| query.split('&').any(|it| it == "watch=true"));
                let pause = {
                    let (opened, retry) = &mut *locked(&last);
                    opened.take().and_then(|opened| pause_after(opened.elapsed(), retry))
                };
                if let Some(pause) = pause {
                    sleep(pause).await;
                }
                holds.wait(request.uri().path()).await;
                let response = holds.send(&client, request).await?;
                locked(&last).0 = (is_watch && response.status().is_success()).then(Instant::now);
                Ok::<_, kube::Error>(response)
            }
        };
        Client::new(tower::service_fn(send), "")
    }
}

fn pause_after(watched_for: Duration, retry: &mut Retry) -> Option<Duration> {
    if watched_for >= HEALTHY_WATCH {
        retry.reset();
    }
    (watched_for < SHORT_WATCH).then(|| retry.next_pause())
}

fn retry_after<B>(response: &Response<B>) -> Option<Duration> {
    let is_busy = response.status() == StatusCode::TOO_MANY_REQUESTS || response.status().is_server_error();
    let seconds = response.headers().get(RETRY_AFTER).filter(|_| is_busy)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds).min(MAX_HOLD))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_busy_servers_whole_seconds_hold_a_path() {
        let hold = |code: u16, value: &str| {
            let response = Response::builder().status(code).header(RETRY_AFTER, value).body(()).unwrap();
            retry_after(&response).map(|hold| hold.as_secs())
        };
        assert_eq!([hold(429, "8"), hold(503, "1"), hold(500, "99999999999")], [Some(8), Some(1), Some(300)]);
        assert_eq!([hold(200, "8"), hold(403, "8"), hold(429, "-1"), hold(429, "soon")], [None; 4]);
    }

    #[test]
    fn short_watches_are_reopened_ever_later_until_one_has_lasted() {
        let mut retry = Retry::patient();
        let mut after = |seconds| pause_after(Duration::from_secs(seconds), &mut retry).map(|it| it.as_secs_f64());
        let pauses: Vec<f64> = (0..10).map(|_| after(0).unwrap()).collect();
        assert!((0.8..=1.6).contains(&pauses[0]) && (15.0..=30.0).contains(&pauses[9]), "{pauses:?}");
        assert_ne!(pauses[8], pauses[9]);
        assert!(after(5).is_none() && after(0) >= Some(15.0));
        assert!(after(120).is_none() && after(0) <= Some(1.6));
    }
}
