//! An interactive process in a container, through containerd's own API. CRI's streams cannot close stdin.

use std::path::Path;

use anyhow::{Context, Result};
use containerd_client::services::v1 as api;
use containerd_client::services::v1::containers_client::ContainersClient;
use containerd_client::services::v1::tasks_client::TasksClient;
use serde_json::{Value, json};
use tonic::transport::Channel;

use super::Runtime;
use super::client::{counted, failure, native};
use crate::pod::Id;
use crate::spec::Signal;

/// The streams are named pipes that the caller has made.
pub struct ExecRequest<'a> {
    pub command: &'a [String],
    pub terminal: bool,
    pub stdin: Option<&'a Path>,
    pub stdout: &'a Path,
    pub stderr: Option<&'a Path>,
}

pub struct ExecProcess<'a> {
    runtime: &'a Runtime,
    container_id: String,
    exec_id: String,
}

impl Runtime {
    /// The `process` of the container's OCI spec.
    pub(super) async fn process_spec(&self, id: &Id) -> Result<Value> {
        let lookup = native(api::GetContainerRequest { id: id.to_string() });
        let reply = self.call("GetContainer", ContainersClient::new(self.channel.clone()).get(lookup)).await?;
        let spec =
            reply.container.and_then(|container| container.spec).context("containerd has no spec for the container")?;
        let mut spec: Value = serde_json::from_slice(&spec.value)?;
        Ok(spec.get_mut("process").context("the container has no process")?.take())
    }

    /// Sets up a process with the user, environment and limits of the container's own.
    pub async fn prepare_exec(&self, id: &Id, request: ExecRequest<'_>) -> Result<ExecProcess<'_>> {
        let mut process = self.process_spec(id).await?;
        (process["args"], process["terminal"]) = (json!(request.command), json!(request.terminal));
        if let Some(env) = process["env"].as_array_mut().filter(|_| request.terminal) {
            env.insert(0, json!("TERM=xterm"));
        }
        let exec_id = format!("podward-{}-{}", std::process::id(), crate::clock::now().boot.0);
        let exec = ExecProcess { runtime: self, container_id: id.to_string(), exec_id };
        let path = |pipe: Option<&Path>| pipe.map(|pipe| pipe.display().to_string()).unwrap_or_default();
        let type_url = "types.containerd.io/opencontainers/runtime-spec/1/Process".to_owned();
        let (container_id, exec_id) = exec.ids();
        let request = api::ExecProcessRequest {
            container_id,
            exec_id,
            stdin: path(request.stdin),
            stdout: path(Some(request.stdout)),
            stderr: path(request.stderr),
            terminal: request.terminal,
            spec: Some(prost_types::Any { type_url, value: process.to_string().into() }),
        };
        self.call("Exec", exec.tasks().exec(native(request))).await?;
        Ok(exec)
    }
}

impl ExecProcess<'_> {
    fn tasks(&self) -> TasksClient<Channel> {
        TasksClient::new(self.runtime.channel.clone())
    }

    fn ids(&self) -> (String, String) {
        (self.container_id.clone(), self.exec_id.clone())
    }

    pub async fn start(&self) -> Result<()> {
        let (container_id, exec_id) = self.ids();
        self.runtime.call("Start", self.tasks().start(native(api::StartRequest { container_id, exec_id }))).await?;
        Ok(())
    }

    pub async fn wait(&self) -> Result<u32> {
        let (container_id, exec_id) = self.ids();
        let reply = counted("Wait", self.tasks().wait(native(api::WaitRequest { container_id, exec_id }))).await;
        Ok(reply.map_err(|status| failure(&status))?.exit_status)
    }

    // The rest fail only when the process has ended, which `wait` reports.

    pub async fn resize(&self, width: u16, height: u16) {
        let (container_id, exec_id) = self.ids();
        let request = api::ResizePtyRequest { container_id, exec_id, width: width.into(), height: height.into() };
        let _ = self.runtime.call("ResizePty", self.tasks().resize_pty(native(request))).await;
    }

    pub async fn close_stdin(&self) {
        let (container_id, exec_id) = self.ids();
        let request = api::CloseIoRequest { container_id, exec_id, stdin: true };
        let _ = self.runtime.call("CloseIO", self.tasks().close_io(native(request))).await;
    }

    pub async fn signal(&self, signal: Signal) {
        let (container_id, exec_id) = self.ids();
        let request = api::KillRequest { container_id, exec_id, signal: signal.number(), all: false };
        let _ = self.runtime.call("Kill", self.tasks().kill(native(request))).await;
    }

    pub async fn remove(&self) {
        let (container_id, exec_id) = self.ids();
        let request = api::DeleteProcessRequest { container_id, exec_id };
        let _ = self.runtime.call("DeleteProcess", self.tasks().delete_process(native(request))).await;
    }
}
