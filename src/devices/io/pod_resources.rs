//! The answers on the pod resources socket, where exporters of metrics learn which pod has which device.

use prost::Message;
use tonic::Status;

use super::server::decode;
use crate::devices::{Device, Devices};
use crate::spec::{Pod, Role};

#[allow(dead_code, reason = "the client is for others")]
mod wire {
    tonic::include_proto!("v1");
}

/// `pods` are those that have not ended, each with its UID.
pub fn answer(method: &str, request: &[u8], devices: &Devices, pods: &[(&str, &Pod)]) -> Result<Vec<u8>, Status> {
    match method.strip_prefix("/v1.PodResourcesLister/") {
        Some("List") => {
            let pod_resources = pods.iter().map(|(uid, pod)| resources_of(devices, uid, pod)).collect();
            Ok(wire::ListPodResourcesResponse { pod_resources }.encode_to_vec())
        }
        Some("Get") => {
            let wire::GetPodResourcesRequest { pod_name, pod_namespace } = decode(request)?;
            let is_it = |pod: &Pod| pod.metadata.name == pod_name && pod.metadata.namespace == pod_namespace;
            let (uid, pod) = pods.iter().find(|(_, pod)| is_it(pod)).ok_or_else(|| Status::not_found("no such pod"))?;
            Ok(wire::GetPodResourcesResponse { pod_resources: Some(resources_of(devices, uid, pod)) }.encode_to_vec())
        }
        Some("GetAllocatableResources") => {
            let devices = devices.allocatable().flat_map(|(resource, id, device)| entries(resource, id, Some(device)));
            Ok(wire::AllocatableResourcesResponse { devices: devices.collect() }.encode_to_vec())
        }
        _ => Err(Status::unimplemented("this socket serves v1.PodResourcesLister")),
    }
}

fn resources_of(devices: &Devices, uid: &str, Pod { metadata, spec }: &Pod) -> wire::PodResources {
    let lasting = spec.own_containers().enumerate().filter(|(index, _)| spec.role(*index) != Role::Init);
    let containers = lasting.map(|(_, container)| {
        let own = devices.assignments(uid).iter().filter(|it| it.container == container.name);
        let ids = own.flat_map(|it| it.ids.iter().map(|id| (&it.resource, id)));
        let own = ids.flat_map(|(resource, id)| entries(resource, id, devices.device(resource, id)));
        wire::ContainerResources { name: container.name.clone(), devices: own.collect() }
    });
    let (name, namespace) = (metadata.name.clone(), metadata.namespace.clone());
    wire::PodResources { name, namespace, containers: containers.collect() }
}

/// Like the kubelet, one for each of a device's NUMA nodes.
fn entries(resource: &str, id: &str, device: Option<&Device>) -> Vec<wire::ContainerDevices> {
    let entry = |node: Option<i64>| wire::ContainerDevices {
        resource_name: resource.to_owned(),
        device_ids: vec![id.to_owned()],
        topology: node.map(|id| wire::TopologyInfo { nodes: vec![wire::NumaNode { id }] }),
    };
    match device.map_or(&[][..], |device| &device.numa_nodes) {
        [] => vec![entry(None)],
        nodes => nodes.iter().map(|node| entry(Some(*node))).collect(),
    }
}
