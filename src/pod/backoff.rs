//! The doubling delay behind crash and pull back-off.

use std::time::Duration;

use serde::{Deserialize, Serialize};

const FIRST_DELAY: Duration = Duration::from_secs(10);
pub const MAX_DELAY: Duration = Duration::from_secs(300);
/// After this long without trouble, the count starts again.
const RESET_AFTER: Duration = Duration::from_secs(600);

/// Counts failures in a row.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Backoff(u32);

impl Backoff {
    /// The delay after a crash that ended a run of length `ran`: 0, 10, 20, 40 s and so on.
    pub fn after_crash(&mut self, ran: Duration, cap: Duration) -> Duration {
        self.count(ran).checked_sub(1).map_or(Duration::ZERO, |step| doubled(FIRST_DELAY, step, cap))
    }

    /// The delay after a failed pull, `quiet` after the one before: 10, 20, 40 s and so on.
    pub fn after_failed_pull(&mut self, quiet: Duration) -> Duration {
        doubled(FIRST_DELAY, self.count(quiet), MAX_DELAY)
    }

    /// Adds a failure, and returns how many came before it.
    fn count(&mut self, quiet: Duration) -> u32 {
        let before = if quiet > RESET_AFTER { 0 } else { self.0 };
        self.0 = before.saturating_add(1);
        before
    }
}

pub fn doubled(first: Duration, times: u32, cap: Duration) -> Duration {
    first.saturating_mul(2u32.saturating_pow(times)).min(cap)
}
