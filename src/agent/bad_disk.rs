//! What keeps the agent going, and telling, while the root dir's disk fails or hangs.

use std::pin::pin;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::{sleep, timeout};

use super::Agent;
use crate::blocking::blocking;
use crate::disk::STALL_TIMEOUT;
use crate::host::Layout;
use crate::problem::Problem;
use crate::runtime::Choice;

const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// Whether a write would wait for the disk, as on a frozen file system. One that fails at once does not.
pub(super) async fn do_writes_hang(layout: &Layout) -> bool {
    let layout = layout.clone();
    timeout(PROBE_TIMEOUT, blocking(move || layout.touch())).await.is_err()
}

/// Which containerd is in use, for as long as the disk has not taken that. No record may get there first, since the
/// next agent could not tell where its pod runs.
pub(super) struct UnrecordedChoice(Mutex<Option<(Choice, Layout)>>);

impl UnrecordedChoice {
    pub fn new(choice: Choice, layout: Layout) -> Self {
        let is_recorded = Choice::recorded(&layout).as_ref() == Some(&choice);
        Self(Mutex::new((!is_recorded).then_some((choice, layout))))
    }

    pub fn record(&self) -> Result<()> {
        let mut unrecorded = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        unrecorded.iter().try_for_each(|(choice, layout)| choice.record(layout))?;
        *unrecorded = None;
        Ok(())
    }
}

impl Agent {
    /// Every write of the store or of a record goes through here, so that one which hangs is reported while it does.
    pub async fn write_to_disk<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let mut write = pin!(blocking(work));
        if let Ok(result) = timeout(STALL_TIMEOUT, &mut write).await {
            return result;
        }
        let message = format!(
            "the disk of {} hangs; pods go on, but what changes is not stored. Thaw or repair it",
            self.host.layout.root().display()
        );
        let cause = format!("a write has not returned for {STALL_TIMEOUT:?}");
        self.hung_writes.update(|count| count + 1);
        self.set_problem("disk", Some(Problem::new("record_failed", message, cause)));
        let result = write.await;
        self.hung_writes.update(|count| count - 1);
        if self.hung_writes.get() == 0 {
            tracing::info!(event = "record_restored", "the disk answers again");
            self.set_problem("disk", None);
        }
        result
    }

    /// Waits for a change that is carried through anyway, but not for a disk that hangs.
    pub async fn unless_disk_hangs<T>(&self, change: impl Future<Output = Result<T>>) -> Result<T> {
        let hangs = async {
            sleep(PROBE_TIMEOUT).await;
            self.until(|| (self.hung_writes.get() > 0).then_some(())).await;
        };
        tokio::select! {
            biased;
            result = change => result,
            () = hangs => bail!("the root dir's disk hangs; the change is stored once it answers, unless the agent ends first"),
        }
    }

    pub async fn record_choice(&self) -> Result<()> {
        let choice = self.unrecorded_choice.clone();
        self.write_to_disk(move || choice.record()).await
    }
}
