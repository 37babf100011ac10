//! A container's main process, through which commands reach its files and its network. Not for the agent's main thread.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use containerd_client::services::v1::GetRequest;
use containerd_client::services::v1::tasks_client::TasksClient;
use nix::fcntl::{OFlag, openat};
use nix::sched::{CloneFlags, setns};
use nix::sys::stat::Mode;
use serde::Deserialize;

use super::Runtime;
use super::client::native;
use crate::host::{ContainerFiles, User};
use crate::pod::Id;

const ENDED: &str = "the container has just ended";

/// Its folder in `/proc`. The handle never comes to mean another process, as the number may.
pub struct Task(File);

impl Runtime {
    pub async fn task(&self, id: &Id) -> Result<Task> {
        let request = native(GetRequest { container_id: id.to_string(), exec_id: String::new() });
        let reply = self.call("GetTask", TasksClient::new(self.channel.clone()).get(request)).await?;
        let task = Task(File::open(format!("/proc/{}", reply.process.context(ENDED)?.pid)).context(ENDED)?);
        // If the container is in a VM, the number is the hypervisor's, whose files and network are the machine's.
        ensure!(
            task.open("cgroup", OFlag::O_RDONLY).and_then(io::read_to_string).context(ENDED)?.contains(&*id.0),
            "the container has just ended, or runs in a VM or another PID namespace, where only `podward exec` reaches"
        );
        Ok(task)
    }

    pub async fn files_of(&self, id: &Id) -> Result<ContainerFiles> {
        #[derive(Deserialize)]
        struct Process {
            user: User,
            cwd: PathBuf,
        }
        let Process { user, cwd } = serde_json::from_value(self.process_spec(id).await?)?;
        let task = self.task(id).await?;
        let [uids, gids] =
            ["uid_map", "gid_map"].map(|map| task.open(map, OFlag::O_RDONLY).and_then(io::read_to_string));
        let user = user.on_host(&uids.context(ENDED)?, &gids.context(ENDED)?).context(ENDED)?;
        let root = task.open("root", OFlag::O_PATH).context(ENDED)?;
        Ok(ContainerFiles { root, working_dir: cwd, user })
    }
}

impl Task {
    fn open(&self, name: &str, flags: OFlag) -> io::Result<File> {
        Ok(openat(&self.0, name, flags | OFlag::O_CLOEXEC, Mode::empty())?.into())
    }

    /// Runs `make` on a thread that has joined the container's network. A socket stays where it was made.
    pub fn in_network<T: Send>(&self, make: impl FnOnce() -> T + Send) -> Result<T> {
        let network = self.open("ns/net", OFlag::O_RDONLY).context(ENDED)?;
        let enter = || setns(network, CloneFlags::CLONE_NEWNET).map(|()| make());
        std::thread::scope(|scope| {
            let made = std::thread::Builder::new().spawn_scoped(scope, enter)?.join();
            made.unwrap_or_else(|panic| std::panic::resume_unwind(panic)).context("cannot enter the pod's network")
        })
    }
}
