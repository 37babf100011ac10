//! How a container behaves in a simulation.

use std::rc::Rc;
use std::time::Duration;

use crate::pod::Verdict;
use crate::spec::{ProbeKind, Signal};

/// How a probe or hook is answered, and when. `Duration::MAX` is never.
#[derive(Debug, Clone, Copy)]
pub struct Response(pub Verdict, pub Duration);

impl Response {
    pub const PASS: Self = Self(Verdict::Passed, Duration::ZERO);
    pub const FAIL: Self = Self(Verdict::Failed, Duration::ZERO);
    pub const HANG: Self = Self(Verdict::Failed, Duration::MAX);
}

#[derive(Clone)]
pub struct Script {
    /// For each run, when and how it exits by itself. The last entry repeats.
    pub exits: Vec<Option<(Duration, i32)>>,
    /// When and how it exits after its stop signal. `None` ignores the signal.
    pub on_signal: Option<(Duration, i32)>,
    pub post_start: Response,
    pub pre_stop: Response,
    /// By the kind of probe and the age of the run.
    pub probe: Rc<dyn Fn(ProbeKind, Duration) -> Response>,
    pub has_image: bool,
    pub pull: Response,
    pub image_signal: Option<Signal>,
    pub can_start: bool,
}

/// Runs until it is signalled, and passes everything at once.
impl Default for Script {
    fn default() -> Self {
        Self {
            exits: vec![None],
            on_signal: Some((Duration::ZERO, 0)),
            post_start: Response::PASS,
            pre_stop: Response::PASS,
            probe: Rc::new(|_, _| Response::PASS),
            has_image: true,
            pull: Response::PASS,
            image_signal: None,
            can_start: true,
        }
    }
}
