//! From readings to crossed thresholds, and to the node's conditions.

use std::collections::BTreeMap;
use std::time::Duration;

use super::policy::{Policy, Pressure, Signal, Threshold};
use crate::pod::{Moment, human};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Reading {
    pub signal: Signal,
    pub free: u64,
    pub all: u64,
}

/// A threshold that is crossed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Shortage {
    pub threshold: Threshold,
    reading: Reading,
    since: Moment,
}

impl Shortage {
    pub fn is_hard(&self) -> bool {
        self.threshold.grace.is_none()
    }

    /// From when pods are evicted for it.
    pub fn due(&self) -> Moment {
        self.since + self.threshold.grace.unwrap_or_default()
    }

    pub fn describe(&self) -> String {
        let (Threshold { signal, least, grace, min_reclaim }, Reading { free, all, .. }) =
            (self.threshold, self.reading);
        let mut text = format!("{} was {}, below the ", signal.name(), signal.show(free));
        text += &format!("{} threshold of {}", self.threshold.kind(), signal.show(least.of(all)));
        if free >= least.of(all) {
            text += &format!(" and its minimum reclaim of {}", signal.show(min_reclaim.of(all)));
        }
        text.extend(grace.map(|grace| format!(", which may last {}", human(grace))));
        text
    }
}

/// What is known of one kind of pressure.
#[derive(Default)]
pub struct Gauge {
    pub is_measured: bool,
    /// By their place in the policy.
    crossed: BTreeMap<usize, Shortage>,
    /// While the condition holds: what began it, and when a threshold was last crossed.
    pub condition: Option<(Shortage, Moment)>,
    last: (Vec<Reading>, Moment),
    /// Until a threshold is crossed, if use goes on growing as it has since the look before.
    pub time_left: Option<Duration>,
}

impl Gauge {
    /// A signal without a reading counts as not crossed: no pod is stopped on a guess.
    pub fn update(&mut self, policy: &Policy, pressure: Pressure, readings: &[Reading], now: Moment) {
        let crossed = |(place, &threshold): (usize, &Threshold)| {
            let &reading = readings.iter().find(|reading| reading.signal == threshold.signal)?;
            let since = self.crossed.get(&place).map(|shortage| shortage.since);
            let more = since.map_or(0, |_| threshold.min_reclaim.of(reading.all));
            (reading.free < threshold.least.of(reading.all).saturating_add(more))
                .then_some((place, Shortage { threshold, reading, since: since.unwrap_or(now) }))
        };
        self.crossed = policy.of(pressure).enumerate().filter_map(crossed).collect();
        self.is_measured = true;
        let (earlier, then) = std::mem::replace(&mut self.last, (readings.to_vec(), now));
        let time_left = |reading: &Reading| {
            let taken = earlier.iter().find(|it| it.signal == reading.signal)?.free.checked_sub(reading.free)?;
            let millis =
                (u128::from(headroom(policy, *reading)?) * now.since(then).as_millis()).checked_div(taken.into())?;
            Some(Duration::from_millis(millis.try_into().ok()?))
        };
        self.time_left = readings.iter().filter_map(time_left).min();
        self.condition = match (self.crossed.values().next(), self.condition) {
            (Some(&shortage), earlier) => Some((earlier.map_or(shortage, |(first, _)| first), now)),
            (None, earlier) => earlier.filter(|&(_, last)| now < last + policy.transition_period),
        };
    }

    pub fn crossed(&self) -> impl Iterator<Item = &Shortage> {
        self.crossed.values()
    }
}

/// How much more can be taken before the next threshold of this signal is crossed.
pub fn headroom(policy: &Policy, reading: Reading) -> Option<u64> {
    let own = policy.thresholds.iter().filter(|threshold| threshold.signal == reading.signal);
    own.filter_map(|threshold| reading.free.checked_sub(threshold.least.of(reading.all))).min()
}
