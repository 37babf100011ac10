//! What has become of a task whose start containerd did not live to see through.
//!
//! When containerd hangs up, the shim kills `runc start`, perhaps just after that has let the process go. The shim then
//! goes on calling the task created, so only the kernel can tell.

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::exits::{Task, state_of};
use super::wire::Status;
use crate::pod::{Id, SIGKILL_CODE};
use crate::runtime::processes::has_executed;

const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// A process that was let go has left runc's code well within this.
const EXEC_TIMEOUT: Duration = Duration::from_secs(1);

/// With `may_have_run`, a task that is gone proves nothing, since containerd's rollback deletes one that has begun too.
pub async fn ask_after_cut_off_start(id: Id, socket: &Path, may_have_run: bool) -> io::Result<Task> {
    let (began, mut was_waiting) = (Instant::now(), false);
    while let Some((task, state)) = state_of(id.clone(), socket).await? {
        match state.status() {
            Status::Created if has_executed(Pid::from_raw(state.pid.cast_signed())) => return Ok(Task::Running(task)),
            Status::Created if began.elapsed() < EXEC_TIMEOUT => was_waiting = true,
            // containerd kills a waiting process, as it rolls back or as it boots.
            Status::Stopped if was_waiting && state.exit_status.cast_signed() == SIGKILL_CODE => break,
            _ => return Ok(task.in_state(state)),
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    if may_have_run && !was_waiting { Err(io::ErrorKind::NotFound.into()) } else { Ok(Task::NotStarted) }
}
