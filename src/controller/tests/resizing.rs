//! Room for a pod's new size. The node has one core.

use super::*;
use crate::spec::Resource;
use crate::store::{BoundPod, Placement};

const POLICY: &str = "resizePolicy: [{resourceName: cpu, restartPolicy: NotRequired}]";

fn asking(millicores: u32) -> String {
    format!("resources: {{requests: {{cpu: {millicores}m}}}}")
}

fn bound_pod(name: &str, image: &str, millicores: u32) -> Arc<Pod> {
    let spec = format!("{{nodeName: node, containers: [{{name: c, image: {image}, {}}}]}}", asking(millicores));
    let text = format!("{{apiVersion: v1, kind: Pod, metadata: {{name: {name}}}, spec: {spec}}}");
    Arc::new(manifest::read_bound_pod(&manifest::parse_json_value("", text.as_bytes()).unwrap()).0.unwrap())
}

impl World {
    fn bind_sized(&mut self, name: &str, image: &str, millicores: u32) -> &mut Self {
        let bound = BoundPod {
            uid: name.into(),
            pod: Some(bound_pod(name, image, millicores)),
            before_resize: None,
            closed_gates: Vec::new(),
            deletion: None,
            has_ended: false,
            created: 0,
            tolerates_memory_pressure: false,
            placement: Placement::Fits,
        };
        self.store.bind(&PodKey { namespace: "default".into(), name: name.into() }, Some(bound));
        self
    }

    fn millicores<const N: usize>(&self, names: [&str; N]) -> [u64; N] {
        names.map(|name| self.pods[name].pod.spec.request(Resource::Cpu))
    }
}

#[test]
fn two_resizes_of_one_pass_do_not_get_the_same_room_and_a_shrink_makes_some() {
    let mut world = World::new("Pod", "");
    world.bind_sized("a", "v1", 300).bind_sized("b", "v1", 300).step();
    assert_eq!(world.bind_sized("a", "v1", 600).bind_sized("b", "v2", 600).step(), "b:Deferred");
    // The rest of its edit does not wait.
    assert_eq!(
        (world.millicores(["a", "b"]), world.pods["b"].pod.spec.containers[0].image.as_str()),
        ([600, 300], "v2")
    );
    assert_eq!(world.bind_sized("c", "v1", 200).step(), "!c");
    assert_eq!(world.bind_sized("a", "v1", 400).step(), "b:None");
    assert_eq!(world.millicores(["a", "b"]), [400, 600]);
    assert_eq!(world.bind_sized("a", "v1", 1001).step(), "a:Infeasible");
    assert_eq!(world.bind_sized("a", "v1", 400).step(), "a:None");
}

#[test]
fn a_local_pod_is_resized_only_if_it_has_a_policy_and_nothing_else_has_changed() {
    let version = |image: &str, millicores, policy| format!("{image}, {}, {policy}", asking(millicores));
    let mut world = World::new("Pod", "");
    world.edit(&version("v1", 100, ""), "").bind_sized("a", "v1", 500).step();
    assert_eq!(world.edit(&version("v1", 200, ""), "").step(), "-w");
    assert_eq!(world.next(), "+w:v1");
    assert_eq!(world.edit(&version("v1", 300, POLICY), "").step(), "");
    assert_eq!(world.edit(&version("v1", 900, POLICY), "").step(), "w:Deferred");
    assert_eq!(world.millicores(["w"]), [300]);
    assert_eq!(world.bind_sized("a", "v1", 100).step(), "w:None");
    assert_eq!(world.millicores(["w"]), [900]);
    assert_eq!(world.edit(&version("v2", 800, POLICY), "").step(), "-w");

    let mut world = World::new("Deployment", "");
    world.edit(&version("v1", 100, POLICY), "").roll();
    assert!(world.edit(&version("v1", 200, POLICY), "").roll().contains("+w-0:v1"));
}
