//! The real clocks, as the values that the pod machine takes.

use std::os::fd::AsFd;
use std::time::Duration;

use nix::sys::time::TimeSpec;
use nix::sys::timerfd::{self, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use nix::time::{ClockId, clock_gettime};
use tokio::net::unix::pipe;

use crate::pod::{Moment, Now, Wall};
use crate::spec::TimeZone;

fn millis(clock: ClockId) -> i64 {
    // Both clocks exist on every kernel that runs containerd.
    let time = clock_gettime(clock).map(Duration::from).unwrap_or_default();
    i64::try_from(time.as_millis()).unwrap_or(i64::MAX)
}

pub fn now() -> Now {
    Now { boot: Moment(millis(ClockId::CLOCK_BOOTTIME)), wall: Wall(millis(ClockId::CLOCK_REALTIME)) }
}

/// Sleeps for ever without a deadline.
pub async fn sleep_until(deadline: Option<Moment>) {
    // Tokio's clock stands still during a suspend, so a long sleep is checked now and then.
    const MAX_SLEEP: Duration = Duration::from_secs(60);
    let Some(deadline) = deadline else { return std::future::pending().await };
    while now().boot < deadline {
        tokio::time::sleep(deadline.since(now().boot).min(MAX_SLEEP)).await;
    }
}

/// Calls `stepped` whenever the wall clock has been set. It costs no timer.
pub async fn on_each_step(stepped: impl Fn()) -> ! {
    let watch = async || -> anyhow::Result<()> {
        let timer = TimerFd::new(timerfd::ClockId::CLOCK_REALTIME, TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC)?;
        let flags = TimerSetTimeFlags::TFD_TIMER_ABSTIME | TimerSetTimeFlags::TFD_TIMER_CANCEL_ON_SET;
        timer.set(Expiration::OneShot(TimeSpec::new(i64::from(u32::MAX) << 1, 0)), flags)?;
        // Once it is armed, so that no step falls in between.
        stepped();
        Ok(pipe::Receiver::from_owned_fd_unchecked(timer.as_fd().try_clone_to_owned()?)?.readable().await?)
    };
    // Without it, the next listing of the runtime notices.
    while watch().await.is_ok() {}
    std::future::pending().await
}

/// The machine's. It reads files.
pub fn zone() -> TimeZone {
    jiff::tz::TimeZone::try_system().map_or(TimeZone::UTC, TimeZone)
}

/// Parses a duration as Go writes it, such as `500ms`, `1.5s` or `2m30s`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let parsed = if text == "0" {
        Some(Duration::ZERO)
    } else {
        text.parse::<jiff::SignedDuration>().ok().and_then(|span| span.try_into().ok())
    };
    parsed.ok_or_else(|| format!("{text:?} is not a duration; write it like 500ms, 30s or 2m30s"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_go_writes_them() {
        for (text, millis) in
            [("0", 0), ("0s", 0), ("500ms", 500), ("1.5s", 1500), ("2m0s", 120_000), ("1h", 3_600_000)]
        {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "5", "-1s", "soon"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
