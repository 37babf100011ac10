//! Waiting for something to happen, and watching that something does not.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// Long enough for anything on a busy machine. A test that must rule out a timer sets that timer well above this.
const TIMEOUT: Duration = Duration::from_secs(60);

#[track_caller]
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < TIMEOUT, "gave up after {TIMEOUT:?} of waiting for: {what}");
        // Quick at first, but a long wait must not take the processor from other tests.
        sleep((began.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_millis(150)));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

#[track_caller]
pub fn holds_for(seconds: f64, what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    loop {
        let elapsed = began.elapsed().as_secs_f64();
        assert!(condition(), "no longer true after {elapsed:.1} s: {what}");
        if elapsed >= seconds {
            return;
        }
        let_pass(0.1);
    }
}

/// For when the passing of time is itself the input. To wait for an effect, use [`wait_until`].
pub fn let_pass(seconds: f64) {
    sleep(Duration::from_secs_f64(seconds));
}
