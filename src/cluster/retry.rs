//! When to try again.

use std::time::Duration;

use crate::pod::doubled;

/// The pauses between failures, spread so that a cluster's nodes do not all come back in one instant.
#[derive(Default)]
pub struct Retry(u32);

impl Retry {
    pub fn next_pause(&mut self) -> Duration {
        self.0 = self.0.saturating_add(1);
        doubled(Duration::from_millis(50), self.0, Duration::from_secs(8)).mul_f64(0.5 + fastrand::f64() / 2.0)
    }

    pub async fn pause(&mut self) {
        tokio::time::sleep(self.next_pause()).await;
    }

    /// How long to wait before the next try, if that is called for.
    pub fn after<T, E>(&mut self, outcome: &Result<T, E>) -> Option<Duration> {
        if outcome.is_ok() {
            self.0 = 0;
        }
        outcome.is_err().then(|| self.next_pause())
    }
}

/// Sleeps for ever without a length.
pub async fn sleep_for(length: Option<Duration>) {
    crate::clock::sleep_until(length.map(|length| crate::clock::now().boot + length)).await;
}
