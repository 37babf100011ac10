use super::*;
use crate::spec::{ServiceAddress, ServiceRange};

fn service(name: &str, spec: &str) -> Document {
    let spec = format!("{{selector: {{a: b}}, ports: [{{port: 80}}], {spec}}}");
    document(&format!("{{apiVersion: v1, kind: Service, metadata: {{name: {name}}}, spec: {spec}}}"))
}

impl World {
    fn turn_services_on(&mut self, saved: SavedAddresses) {
        self.controller.services = Services::new("owner", saved);
        let occupied = vec!["192.0.2.0/24".parse().unwrap()];
        self.controller.services.set_range(ServiceRange("10.96.0.0/20".parse().unwrap()), occupied);
    }

    /// Two pods that run and are not ready. `s>w-0` is a new endpoint, and `s<w-0` one that goes.
    fn with_services(services: Vec<Document>) -> Self {
        let mut world = Self::new("Deployment", "replicas: 2");
        world.turn_services_on(SavedAddresses::default());
        world.set_services(services);
        for (name, last) in [("w-0", 2), ("w-1", 3)] {
            world.change(name, |it| (it.has_sandbox, it.address) = (true, Some([10, 1, 0, last].into())));
        }
        world
    }

    fn set_services(&mut self, services: Vec<Document>) -> &mut Self {
        self.others = services;
        self.edit("v1", "replicas: 2").step();
        self
    }

    fn address_of(&self, name: &str) -> String {
        let [report] = &self.controller.services.reports(|key| key.name == name, |_| String::new())[..] else {
            panic!()
        };
        format!("{:?} {:?}", report.service.spec.cluster_ip.unwrap(), report.service.spec.ports[0].node_port)
    }
}

#[test]
fn endpoints_are_the_ready_pods_or_else_those_that_stop_and_still_pass() {
    let mut world = World::with_services(vec![service("s", ""), service("all", "publishNotReadyAddresses: true")]);
    assert_eq!(world.step(), "all>w-0 all>w-1");
    assert_eq!(world.all_ready().step(), "s>w-0 s>w-1");
    assert_eq!(world.change("w-0", |it| it.is_stopping = true).step(), "s<w-0");
    assert_eq!(world.change("w-1", |it| it.ready_since = None).step(), "s<w-1 s>w-0");
    assert_eq!(world.change("w-0", |it| it.ready_since = None).step(), "s<w-0");
    assert_eq!(world.change("w-0", |it| it.has_sandbox = false).step(), "all<w-0");
}

#[test]
fn a_pods_change_touches_only_the_services_that_select_it() {
    let others = (0..50).map(|it| service(&format!("other{it}"), "selector: {a: c}"));
    let mut world = World::with_services(others.chain([service("s", "")]).collect());
    world.step();
    assert_eq!(world.controller.services.take_changes(false).services.len(), 51);
    world.all_ready().step();
    let changes = world.controller.services.take_changes(false);
    assert!(
        matches!(&changes.services[..], [(key, Some(route))] if key.name == "s" && route.ports[0].endpoints.len() == 2)
    );
    assert!(
        matches!(changes.services[0].1.as_ref().unwrap().address, ServiceAddress::ClusterIp(_))
            && changes.pods.is_empty()
    );
}

#[test]
fn an_address_that_is_asked_for_is_given_if_it_can_be_and_when_it_comes_free() {
    let asking =
        |name, ip| service(name, &format!("type: NodePort, clusterIP: {ip}, ports: [{{port: 1, nodePort: 30001}}]"));
    let mut world = World::with_services(vec![asking("a", "10.43.0.1"), asking("b", "10.43.0.1")]);
    assert_eq!(world.address_of("a"), "Address(10.43.0.1) Some(30001)");
    assert!(world.address_of("b").starts_with("Address(10.96.") && world.address_of("b").ends_with("None"));
    assert_eq!(world.problems().len(), 2);
    assert_eq!(world.set_services(vec![asking("b", "10.43.0.1")]).address_of("b"), "Address(10.43.0.1) Some(30001)");
    for (ip, why) in [("192.0.2.7", "lies in this machine's network"), ("10.96.0.10", "is podward's own")] {
        assert!(matches!(world.set_services(vec![asking("b", ip)]).problems()[..], [only] if only.contains(why)));
    }
}

#[test]
fn a_chosen_address_stays_through_edits_and_a_restart() {
    let many = || (0..400).map(|it| service(&format!("s{it}"), "type: NodePort")).collect::<Vec<_>>();
    let all = |world: &World| (200..400).map(|it| world.address_of(&format!("s{it}"))).collect::<Vec<_>>();
    let mut world = World::with_services(many());
    let (before, saved) = (all(&world), world.controller.services.take_unsaved().unwrap());
    let mut next = World::new("Deployment", "replicas: 2");
    next.turn_services_on(saved);
    assert_eq!(all(next.set_services(many().split_off(200))), before);
    let edited = (200..400).map(|it| service(&format!("s{it}"), "type: LoadBalancer")).collect();
    assert_eq!(all(world.set_services(edited)), before);
}
