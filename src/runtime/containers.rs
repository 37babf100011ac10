//! The calls that make, signal and remove sandboxes and containers.

use std::time::Duration;

use containerd_client::services::v1::KillRequest;
use containerd_client::services::v1::tasks_client::TasksClient;

use super::client::{Cause, config_in, native, network_trouble, or_gone, within};
use super::light_parts::is_usable_in;
use super::{ContainerPlan, PodPlan, Runtime, blocking, cri};
use crate::pod::{Failure, FailureKind, Id, SeenSandbox};
use crate::spec::Signal;

const CNI_RESULTS: &str = "/var/lib/cni/results";

impl Runtime {
    pub async fn run_sandbox(&self, plan: &PodPlan, attempt: u32) -> Result<SeenSandbox, Failure> {
        let spec = &plan.pod.spec;
        let status = self.call("Status", self.cri().status(cri::StatusRequest { verbose: true })).await?;
        if let Some(trouble) = network_trouble(&status).filter(|_| !spec.host_network) {
            let fix = "give containerd a CNI configuration, or use hostNetwork; `podward doctor` has more";
            return Err(Failure::new(FailureKind::Config, format!("containerd has no pod network ({trouble}); {fix}")));
        }
        self.check_user_namespace(plan).await?;
        let has_light_parts = blocking(move || is_usable_in(&config_in(&status))).await;
        let request = cri::RunPodSandboxRequest {
            config: Some(plan.sandbox_config(attempt)),
            runtime_handler: plan.handler(has_light_parts).to_owned(),
        };
        let reply = within(self.timeout * 2, "RunPodSandbox", self.cri().run_pod_sandbox(request)).await;
        self.sandbox(&reply.map_err(with_sandbox_fix)?.pod_sandbox_id).await
    }

    pub async fn stop_sandbox(&self, id: &Id) -> Result<(), Failure> {
        let request = cri::StopPodSandboxRequest { pod_sandbox_id: id.to_string() };
        let stopped = self.call("StopPodSandbox", self.cri().stop_pod_sandbox(request)).await;
        without_torn_results(id, or_gone(stopped)).await
    }

    /// Also stops it, and removes its containers.
    pub async fn remove_sandbox(&self, id: &Id) -> Result<(), Failure> {
        let request = cri::RemovePodSandboxRequest { pod_sandbox_id: id.to_string() };
        let removed = self.call("RemovePodSandbox", self.cri().remove_pod_sandbox(request)).await;
        without_torn_results(id, or_gone(removed)).await
    }

    pub async fn create(&self, pod: &PodPlan, container: ContainerPlan) -> Result<Id, Failure> {
        self.check_user_namespace(pod).await?;
        self.expect_start();
        let plan = pod.clone();
        let request = cri::CreateContainerRequest {
            pod_sandbox_id: container.sandbox.id.to_string(),
            sandbox_config: Some(pod.sandbox_config(container.sandbox.attempt)),
            // Its security context is checked against files.
            config: Some(blocking(move || plan.container_config(container)).await?),
        };
        Ok(self.call("CreateContainer", self.cri().create_container(request)).await?.container_id.as_str().into())
    }

    /// Gives a running container the CPU and memory that it has in the plan.
    pub async fn resize(&self, pod: &PodPlan, index: usize, id: &Id) -> Result<(), Failure> {
        let linux = Some(pod.resources(index));
        let request = cri::UpdateContainerResourcesRequest { container_id: id.to_string(), linux };
        self.call("UpdateContainerResources", self.cri().update_container_resources(request)).await.map(drop)
    }

    /// CRI can neither choose the signal nor send it without also owning the timer, so this goes around it.
    pub async fn signal(&self, id: &Id, signal: Signal) -> Result<(), Failure> {
        let request = KillRequest { container_id: id.to_string(), signal: signal.number(), ..Default::default() };
        self.call("Kill", TasksClient::new(self.channel.clone()).kill(native(request))).await
    }

    /// The image's stop signal, then SIGKILL after `grace`. With no grace, SIGKILL alone.
    pub async fn stop(&self, id: &Id, grace: Duration) -> Result<(), Failure> {
        let request = cri::StopContainerRequest { container_id: id.to_string(), timeout: whole_seconds(grace) };
        or_gone(within(self.timeout + grace, "StopContainer", self.cri().stop_container(request)).await)
    }

    pub async fn remove(&self, id: &Id) -> Result<(), Failure> {
        let request = cri::RemoveContainerRequest { container_id: id.to_string() };
        or_gone(self.call("RemoveContainer", self.cri().remove_container(request)).await)
    }

    pub async fn reopen_log(&self, id: &Id) -> Result<(), Failure> {
        let request = cri::ReopenContainerLogRequest { container_id: id.to_string() };
        self.call("ReopenContainerLog", self.cri().reopen_container_log(request)).await.map(drop)
    }
}

/// CNI does not flush its note of a sandbox's network. After a power cut that file can be empty, and containerd then
/// fails to stop the sandbox for ever. Without the file, the next try works.
async fn without_torn_results(sandbox: &Id, result: Result<(), Failure>) -> Result<(), Failure> {
    let (Err(mut failure), sandbox) = (result, sandbox.clone()) else { return Ok(()) };
    if Cause::of(&failure) == Some(Cause::TornCniResult) && blocking(move || remove_torn_results(&sandbox)).await > 0 {
        failure.kind = FailureKind::Interrupted;
    }
    Err(failure)
}

/// Returns how many there were.
fn remove_torn_results(sandbox: &Id) -> usize {
    let files = std::fs::read_dir(CNI_RESULTS).into_iter().flatten().flatten();
    let of_sandbox = files.filter(|file| file.file_name().to_string_lossy().contains(&format!("-{sandbox}-")));
    let is_torn = |bytes: Vec<u8>| serde_json::from_slice::<serde::de::IgnoredAny>(&bytes).is_err();
    let torn = of_sandbox.map(|file| file.path()).filter(|file| std::fs::read(file).is_ok_and(is_torn));
    torn.filter(|file| std::fs::remove_file(file).is_ok()).count()
}

pub(super) fn whole_seconds(span: Duration) -> i64 {
    i64::try_from(span.as_secs()).unwrap_or(i64::MAX)
}

fn with_sandbox_fix(mut failure: Failure) -> Failure {
    failure.message += match Cause::of(&failure) {
        Some(Cause::NoPauseImage) => {
            "; containerd lacks its pause image: let it reach the registry, or load it with `podward image import`"
        }
        Some(Cause::UnknownRuntime) => "; runtimeClassName must name a runtime in containerd's config.toml",
        _ => "",
    };
    failure
}
