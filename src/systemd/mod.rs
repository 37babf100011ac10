//! The agent as a service: readiness, the watchdog, and logind's warning of a shutdown.

mod logind;

pub use logind::Logind;
use sd_notify::NotifyState;

/// Does nothing unless systemd has asked for it.
pub fn announce_ready() {
    let _ = sd_notify::notify(&[NotifyState::Ready]);
}

/// This runs on the thread that drives the pods, so it falls silent when that is stuck.
pub async fn feed_watchdog() {
    while let Some(limit) = sd_notify::watchdog_enabled() {
        let _ = sd_notify::notify(&[NotifyState::Watchdog]);
        tokio::time::sleep(limit / 2).await;
    }
}
