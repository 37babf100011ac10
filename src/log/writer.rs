//! Writes the log from a thread of its own, so that a reader who has stopped reading stalls no pod.

use std::io::{self, Write, stderr};
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use indicatif::MultiProgress;

use super::format::{Fields, Style};

/// Lines beyond this are dropped and counted.
const BACKLOG_BYTES: usize = 1 << 20;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

struct Backlog {
    text: Vec<u8>,
    dropped: u64,
    writing: bool,
}

static BACKLOG: Mutex<Backlog> = Mutex::new(Backlog { text: Vec::new(), dropped: 0, writing: false });
static FILLED: Condvar = Condvar::new();
static DRAINED: Condvar = Condvar::new();
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Bars added here stay below the log's lines. They show on a terminal only.
pub fn progress_bars() -> &'static MultiProgress {
    &BARS
}

fn backlog() -> MutexGuard<'static, Backlog> {
    BACKLOG.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Takes a whole line with each write, and never blocks.
pub struct Queue;

impl Write for Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut backlog = backlog();
        if backlog.dropped > 0 || backlog.text.len() > BACKLOG_BYTES {
            backlog.dropped += 1;
        } else {
            backlog.text.extend_from_slice(line);
        }
        FILLED.notify_one();
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn start(style: Style) {
    std::thread::spawn(move || {
        loop {
            let waited = FILLED.wait_while(backlog(), |backlog| backlog.text.is_empty());
            let mut taken = waited.unwrap_or_else(PoisonError::into_inner);
            let (mut text, dropped) = (std::mem::take(&mut taken.text), std::mem::take(&mut taken.dropped));
            taken.writing = true;
            drop(taken);
            if dropped > 0 {
                let message = format!("dropped {dropped} lines, because the log was not being read");
                let fields = Fields(vec![("event", "log_dropped".into()), ("message", message.into())]);
                let _ = writeln!(text, "{}", style.render(tracing::Level::WARN, &fields));
            }
            // There is nowhere to report that the log is broken.
            let _ = BARS.suspend(|| stderr().write_all(&text));
            backlog().writing = false;
            DRAINED.notify_all();
        }
    });
}

/// Waits a little for the backlog to be written.
pub fn flush() {
    let _ = DRAINED.wait_timeout_while(backlog(), FLUSH_TIMEOUT, |backlog| backlog.writing || !backlog.text.is_empty());
}
