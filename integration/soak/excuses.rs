//! Which repeats the guarantees allow: those of a call that a kill cut off before its end was on record.

use std::ops::Range;

use crate::records::{Call, Progress, Records};

/// On a busy machine a call, its effect and its record lie this far apart. A record that lags further is a fault.
const MAX_LAG: f64 = 3.0;

pub struct Kill {
    /// Or else of the agent.
    pub is_of_containerd: bool,
    /// From just before the signal until the victim was gone.
    pub during: Range<f64>,
    /// As they were then.
    pub records: Records,
}

#[derive(Default)]
pub struct Outages {
    pub kills: Vec<Kill>,
    /// These lose nothing, so they excuse nothing. They only hold an answer back.
    pub freezes: Vec<Range<f64>>,
}

/// A call as its container saw it.
pub struct Effect {
    pub call: Call,
    pub began: f64,
    /// `None` for a hook that was killed.
    pub ended: Option<f64>,
    /// When the call took effect once more, if it did.
    pub repeated: Option<f64>,
}

impl Outages {
    /// The indexes of the kills that can have cut the call off.
    pub fn cutting_off(&self, pod: &str, container: &str, effect: &Effect) -> Vec<usize> {
        let cuts_off = |Kill { is_of_containerd, during, records }: &Kill| {
            let was_open = match records.progress(pod, container, effect.call) {
                // The starter outlives the agent.
                _ if effect.call == Call::Start && !is_of_containerd => false,
                Progress::Done => false,
                // A call that was on its way may take effect after the kill.
                Progress::Open => effect.began < during.end + MAX_LAG,
                // A slow write is not waited for.
                Progress::NotDue => effect.began < during.end,
            };
            let lag = self.thawed_time(effect.ended.unwrap_or(effect.began)..during.start);
            was_open && lag < MAX_LAG && effect.repeated.is_none_or(|repeated| during.start < repeated)
        };
        (0..self.kills.len()).filter(|&index| cuts_off(&self.kills[index])).collect()
    }

    fn thawed_time(&self, span: Range<f64>) -> f64 {
        let overlap = |freeze: &Range<f64>| (freeze.end.min(span.end) - freeze.start.max(span.start)).max(0.0);
        span.end - span.start - self.freezes.iter().map(overlap).sum::<f64>()
    }
}
