//! Another CRI client on the node's containerd, as a kubelet or `crictl` would be. Only the fields in use are here.

use std::collections::HashMap;

use prost::Message;
use tonic::client::Grpc;
use tonic::transport::Endpoint;

use super::containerd::Containerd;
use super::paths::CONTAINERD_ENDPOINT;

#[derive(Message)]
struct Id {
    #[prost(string, tag = "1")]
    id: String,
}

#[derive(Message)]
struct Metadata {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    uid: String,
    #[prost(string, tag = "3")]
    namespace: String,
}

#[derive(Message)]
struct SandboxConfig {
    #[prost(message, tag = "1")]
    metadata: Option<Metadata>,
    #[prost(map = "string, string", tag = "6")]
    labels: HashMap<String, String>,
}

#[derive(Message)]
struct RunSandbox {
    #[prost(message, tag = "1")]
    config: Option<SandboxConfig>,
}

impl Containerd {
    /// Starts a sandbox with a kubelet's labels, and returns its id.
    pub fn run_kubelet_sandbox(&self, name: &str) -> String {
        let (uid, namespace) = ("from-a-kubelet", "default");
        let labels = [("name", name), ("uid", uid), ("namespace", namespace)]
            .map(|(key, value)| (format!("io.kubernetes.pod.{key}"), value.to_owned()));
        let metadata = Some(Metadata { name: name.into(), uid: uid.into(), namespace: namespace.into() });
        call("RunPodSandbox", RunSandbox { config: Some(SandboxConfig { metadata, labels: labels.into() }) }).id
    }

    pub fn remove_pod(&self, name: &str) {
        for id in self.sandboxes(name) {
            call("RemovePodSandbox", Id { id });
        }
    }

    pub fn prune_container(&self, id: &str) {
        call("RemoveContainer", Id { id: id.into() });
    }
}

fn call(method: &str, request: impl Message + 'static) -> Id {
    let path = format!("/runtime.v1.RuntimeService/{method}").parse().expect("a method's name fits in a path");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a descriptor is free");
    runtime.block_on(async {
        let channel = Endpoint::from_static(CONTAINERD_ENDPOINT).connect().await.expect("containerd listens");
        let mut client = Grpc::new(channel);
        client.ready().await.expect("containerd answers");
        let reply = client.unary(tonic::Request::new(request), path, tonic_prost::ProstCodec::default()).await;
        reply.unwrap_or_else(|status| panic!("{method}: {status}")).into_inner()
    })
}
