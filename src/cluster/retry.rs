//! When to try again.

use std::time::Duration;

use crate::pod::doubled;

/// The pauses between failures, spread so that a cluster's nodes do not all come back in one instant.
#[derive(Default)]
pub struct Retry {
    failures: u32,
    is_patient: bool,
}

impl Retry {
    /// For what costs the API server much, such as a listing. It begins as client-go's does.
    pub fn patient() -> Self {
        Self { failures: 0, is_patient: true }
    }

    pub fn next_pause(&mut self) -> Duration {
        self.failures = self.failures.saturating_add(1);
        let (first, cap) = if self.is_patient { (800, 30) } else { (50, 8) };
        doubled(Duration::from_millis(first), self.failures, Duration::from_secs(cap))
            .mul_f64(0.5 + fastrand::f64() / 2.0)
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }

    pub async fn pause(&mut self) {
        tokio::time::sleep(self.next_pause()).await;
    }

    /// How long to wait before the next try, if that is called for.
    pub fn after<T, E>(&mut self, outcome: &Result<T, E>) -> Option<Duration> {
        if outcome.is_ok() {
            self.reset();
        }
        outcome.is_err().then(|| self.next_pause())
    }
}

/// Sleeps for ever without a length.
pub async fn sleep_for(length: Option<Duration>) {
    crate::clock::sleep_until(length.map(|length| crate::clock::now().boot + length)).await;
}
