//! Ends the processes that a probe or hook leaves when it is cut off. containerd kills only the command itself.
//!
//! runc makes each command the leader of a session, and its children stay in that. CRI does not tell which process a call
//! made, but containerd's event for its exit does.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use containerd_client::events::TaskExit;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use prost::Message;
use prost_types::Any;
use tokio::sync::watch;

use super::{blocking, processes};
use crate::pod::Id;

const KILLED: u32 = 137;
/// Without news of a kill by then, the command may have exited by itself while a child held its output open.
const KILL_DELAY: Duration = Duration::from_secs(2);
const KILL_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_EXITS: usize = 64;
/// A process can fork between the look and the signal.
const MAX_ROUNDS: usize = 20;
const ROUND_PAUSE: Duration = Duration::from_millis(20);

/// The calls that are under way.
#[derive(Default)]
pub struct Execs(Mutex<Vec<Weak<Call>>>);

struct Call {
    container: Id,
    /// Of the commands in that container since the call began. Its own is among them, once that has ended.
    exits: watch::Sender<Vec<Exit>>,
}

#[derive(Clone, Copy)]
struct Exit {
    session: i32,
    was_killed: bool,
}

/// Ends them when it is dropped.
pub struct Remains {
    call: Option<Arc<Call>>,
    deadline: Option<Instant>,
}

impl Execs {
    pub fn begin(&self, container: &Id, timeout: Option<Duration>) -> Remains {
        let call = Arc::new(Call { container: container.clone(), exits: watch::Sender::default() });
        let mut calls = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        calls.retain(|call| call.strong_count() > 0);
        calls.push(Arc::downgrade(&call));
        Remains { call: Some(call), deadline: timeout.and_then(|timeout| Instant::now().checked_add(timeout)) }
    }

    pub fn note(&self, event: &Any) {
        let exit = event.type_url.ends_with("TaskExit").then(|| TaskExit::decode(&*event.value).ok()).flatten();
        // `podward exec` names its commands otherwise than CRI does.
        let is_of_cri =
            |exit: &TaskExit| exit.id != exit.container_id && exit.id.bytes().all(|it| it.is_ascii_hexdigit());
        let Some(TaskExit { container_id, pid, exit_status, .. }) = exit.filter(is_of_cri) else { return };
        let calls = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        for call in calls.iter().filter_map(Weak::upgrade).filter(|call| *call.container.0 == *container_id) {
            call.exits.send_modify(|exits| {
                exits.drain(..exits.len().saturating_sub(MAX_EXITS));
                exits.push(Exit { session: pid.cast_signed(), was_killed: exit_status == KILLED });
            });
        }
    }
}

impl Remains {
    /// A command that has ended in time may have started a daemon on purpose.
    pub fn spare(mut self) {
        self.call = None;
    }
}

impl Drop for Remains {
    fn drop(&mut self) {
        let (Some(call), Ok(runtime)) = (self.call.take(), tokio::runtime::Handle::try_current()) else { return };
        if self.deadline.is_none_or(|deadline| Instant::now() < deadline) {
            // It is cancelled, so its kill is still to come.
            call.exits.send_modify(Vec::clear);
        }
        runtime.spawn(end_remains(call));
    }
}

async fn end_remains(call: Arc<Call>) {
    let sessions = |was_killed| -> Vec<i32> {
        call.exits.borrow().iter().filter(|exit| exit.was_killed == was_killed).map(|exit| exit.session).collect()
    };
    let is_killed_within = async |limit| {
        let mut exits = call.exits.subscribe();
        tokio::time::timeout(limit, exits.wait_for(|exits| exits.iter().any(|exit| exit.was_killed))).await.is_ok()
    };
    let (exited, container) = (sessions(false), call.container.clone());
    if !exited.is_empty() && !is_killed_within(KILL_DELAY).await {
        let container = container.clone();
        let has_found_it = blocking(move || {
            let all = Process::all();
            let alive: Vec<_> = exited.into_iter().filter(|&it| !members(&all, it, &container).is_empty()).collect();
            // With several, one may be somebody's `kubectl exec`.
            alive.len() == 1 && end_sessions(&alive, &container)
        });
        if has_found_it.await {
            return;
        }
    }
    if is_killed_within(KILL_TIMEOUT).await {
        // Two probes of one container can time out together.
        tokio::time::sleep(ROUND_PAUSE).await;
        let killed = sessions(true);
        blocking(move || end_sessions(&killed, &container)).await;
    }
}

/// Returns whether none of their processes is left.
fn end_sessions(sessions: &[i32], container: &Id) -> bool {
    (0..MAX_ROUNDS).any(|_| {
        let all = Process::all();
        let found: Vec<_> = sessions.iter().flat_map(|&session| members(&all, session, container)).collect();
        found.iter().for_each(|&pid| _ = kill(Pid::from_raw(pid), Signal::SIGKILL));
        if !found.is_empty() {
            std::thread::sleep(ROUND_PAUSE);
        }
        found.is_empty()
    })
}

/// The pid means nothing here if the container runs in a VM or the agent in another namespace, hence the cgroup.
fn members(all: &[Process], session: i32, container: &Id) -> Vec<i32> {
    let is_inside =
        |pid: &i32| fs::read_to_string(format!("/proc/{pid}/cgroup")).is_ok_and(|it| it.contains(&*container.0));
    family(all, session).into_iter().filter(is_inside).collect()
}

/// Those in a session whose leader has ended, with their descendants.
fn family(all: &[Process], session: i32) -> BTreeSet<i32> {
    let (mut found, mut children) = (BTreeSet::new(), BTreeMap::<i32, Vec<i32>>::new());
    // Otherwise the number has been given out again.
    if session > 0 && all.iter().all(|process| process.pid != session) {
        all.iter().for_each(|process| children.entry(process.parent).or_default().push(process.pid));
        let mut next: Vec<_> = all.iter().filter(|process| process.session == session).map(|it| it.pid).collect();
        while let Some(pid) = next.pop() {
            found.insert(pid);
            next.extend(children.remove(&pid).unwrap_or_default());
        }
    }
    found
}

#[derive(Debug, PartialEq)]
struct Process {
    pid: i32,
    parent: i32,
    session: i32,
}

impl Process {
    /// Those that have not ended.
    fn all() -> Vec<Self> {
        let read = |folder: &Path| Self::parse(&String::from_utf8_lossy(&fs::read(folder.join("stat")).ok()?));
        processes::all().filter_map(|folder| read(&folder)).collect()
    }

    /// The name between the brackets is the process's own choice.
    fn parse(stat: &str) -> Option<Self> {
        let mut fields = stat.rsplit_once(") ")?.1.split(' ');
        fields.next().filter(|state| *state != "Z")?;
        let (parent, session) = (fields.next()?.parse().ok()?, fields.nth(1)?.parse().ok()?);
        Some(Self { pid: stat.split(' ').next()?.parse().ok()?, parent, session })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_forge_the_fields_after_it() {
        assert_eq!(Process::parse("9 (a) S 1 1 1) R 7 8 6 0"), Some(Process { pid: 9, parent: 7, session: 6 }));
        assert_eq!(Process::parse("9 (a) Z 7 8 6 0"), None);
    }

    #[test]
    fn a_family_is_a_dead_leaders_session_with_its_descendants() {
        let all = [(1, 0, 1), (2, 1, 1), (11, 1, 10), (12, 11, 12), (13, 12, 12), (21, 1, 20)];
        let all = all.map(|(pid, parent, session)| Process { pid, parent, session });
        assert_eq!(family(&all, 10), [11, 12, 13].into());
        assert_eq!(family(&all, 1), [].into());
    }
}
