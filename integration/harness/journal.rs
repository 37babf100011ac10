//! Reading what a pod's workloads wrote.
//!
//! A pattern is the first words of `<container> <event...>`: `web signal` matches `web signal SIGTERM`. Times are
//! seconds on the boot clock.

use std::fmt::Debug;
use std::ops::RangeBounds;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

use super::paths;
use super::pod::{Place, Pod};
use super::wait::wait_for;

pub fn now() -> f64 {
    Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME).expect("the boot clock is readable")).as_secs_f64()
}

#[track_caller]
pub fn assert_between(what: &str, seconds: f64, range: impl RangeBounds<f64> + Debug) {
    assert!(range.contains(&seconds), "{what}: {seconds:.3} s is not in {range:?}");
}

impl Pod {
    fn matching(&self, pattern: &str) -> Vec<(f64, String)> {
        let prefix = format!("{} {pattern} ", self.name);
        let entry = |line: &str| {
            let (time, text) = line.strip_suffix('\n')?.split_once(' ')?;
            let rest = format!("{text} ").strip_prefix(&prefix)?.trim_end().to_string();
            Some((time.parse().ok()?, rest))
        };
        let file = if let Place::Vm(_, file) = self.place { file } else { "journal" };
        let journal = self.afar(&format!("cat {file}")).unwrap_or_else(|| paths::read(paths::JOURNAL));
        journal.split_inclusive('\n').filter_map(entry).collect()
    }

    pub fn times(&self, pattern: &str) -> Vec<f64> {
        self.matching(pattern).into_iter().map(|(time, _)| time).collect()
    }

    /// What follows the pattern in each matching entry.
    pub fn details(&self, pattern: &str) -> Vec<String> {
        self.matching(pattern).into_iter().map(|(_, rest)| rest).collect()
    }

    pub fn count(&self, pattern: &str) -> usize {
        self.matching(pattern).len()
    }

    /// The time of the first match, which must be there already.
    #[track_caller]
    pub fn time(&self, pattern: &str) -> f64 {
        let Some(time) = self.times(pattern).first().copied() else {
            panic!("the journal of {} has no {pattern:?}", self.name)
        };
        time
    }

    /// Waits for the first match and returns its time.
    #[track_caller]
    pub fn wait_for(&self, pattern: &str) -> f64 {
        self.wait_for_nth(1, pattern)
    }

    /// Counts from 1.
    #[track_caller]
    pub fn wait_for_nth(&self, nth: usize, pattern: &str) -> f64 {
        wait_for(&format!("{pattern:?} number {nth} of {}", self.name), || self.times(pattern).get(nth - 1).copied())
    }

    /// Waits for that many matches beyond those that are there now.
    #[track_caller]
    pub fn wait_for_more(&self, more: usize, pattern: &str) -> f64 {
        self.wait_for_nth(self.count(pattern) + more, pattern)
    }

    /// The first matches of the patterns are all there, in this order.
    #[track_caller]
    pub fn assert_order(&self, patterns: &[&str]) {
        for pair in patterns.windows(2) {
            assert!(
                self.time(pair[0]) < self.time(pair[1]),
                "in {}, {:?} came after {:?}",
                self.name,
                pair[0],
                pair[1]
            );
        }
    }

    /// The time from the first match of one pattern to the first of another is in the range.
    #[track_caller]
    pub fn assert_gap(&self, from: &str, to: &str, range: impl RangeBounds<f64> + Debug) {
        assert_between(&format!("{from:?} to {to:?} in {}", self.name), self.time(to) - self.time(from), range);
    }

    #[track_caller]
    pub fn assert_count(&self, pattern: &str, expected: usize) {
        assert_eq!(self.count(pattern), expected, "entries like {pattern:?} in {}", self.name);
    }

    #[track_caller]
    pub fn assert_never(&self, pattern: &str) {
        self.assert_count(pattern, 0);
    }
}
