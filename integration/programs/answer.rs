//! How an exec probe or an HTTP request is answered. A test chooses by writing a switch.

use std::thread;

use crate::journal;

pub enum Answer {
    /// `pass`, also the answer while the switch is unset.
    Pass,
    /// `fail`: exit code 1 or status 500.
    Fail,
    /// `hang`: nothing, ever.
    Hang,
    /// `endless`: output without end.
    Endless,
    /// An answer that only one kind of handler knows, with its argument.
    Special(String, String),
}

/// What a failing answer says, for tests to find in the agent's log.
pub const COMPLAINT: &str = "out of order";

impl Answer {
    /// Reads the switch and records `<kind> <switch> <answer>`. Answers separated by commas are given in rotation.
    pub fn next(kind: &str, switch: &str) -> Self {
        let setting = journal::read_switch(switch).unwrap_or_else(|| "pass".into());
        let answers: Vec<&str> = setting.split(',').collect();
        let turn = if answers.len() > 1 { journal::record(&format!("turn {switch}")) } else { 0 };
        let answer = answers[turn % answers.len()];
        journal::record(&format!("{kind} {switch} {answer}"));
        match answer.split_once(' ').unwrap_or((answer, "")) {
            ("pass", _) => Self::Pass,
            ("fail", _) => Self::Fail,
            ("hang", _) => Self::Hang,
            ("endless", _) => Self::Endless,
            (name, argument) => Self::Special(name.into(), argument.into()),
        }
    }
}

pub fn hang() -> ! {
    loop {
        thread::park();
    }
}

pub fn write_until_closed(mut output: impl std::io::Write) {
    while output.write_all(&[b'x'; 16 * 1024]).is_ok() {}
}
