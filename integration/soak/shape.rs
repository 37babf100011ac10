//! A random pod spec.

use fastrand::Rng;
use serde_json::json;

use crate::harness::*;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    Init,
    Sidecar,
    App,
}

#[derive(Debug)]
pub struct Member {
    pub name: String,
    pub role: Role,
    /// How many runs exit 1 before the one that counts.
    pub crashes: usize,
    /// Whether that run exits 0 by itself.
    pub completes: bool,
    pub has_post_start: bool,
    pub has_pre_stop: bool,
    pub has_probes: bool,
}

#[derive(Debug)]
pub struct Shape {
    /// In the order in which they start.
    pub members: Vec<Member>,
    pub has_memory_volume: bool,
}

impl Shape {
    /// Container names end in `version`, so that the journal tells an edited pod from its forerunner.
    pub fn choose(version: &str, is_job: bool, rng: &mut Rng) -> Self {
        let mut roles: Vec<Role> =
            (0..rng.usize(..4)).map(|_| if rng.u8(..3) == 0 { Role::Init } else { Role::Sidecar }).collect();
        roles.extend(vec![Role::App; 1 + usize::from(rng.u8(..5) == 0)]);
        let member = |(index, role)| {
            let completes = role == Role::Init || (role == Role::App && is_job);
            let crashes = usize::from(role != Role::Sidecar && rng.u8(..5) == 0);
            // A hook in a run that ends by itself would race with that end.
            let mut maybe = || !completes && crashes == 0 && rng.u8(..3) == 0;
            let (has_post_start, has_pre_stop, has_probes) = (maybe(), maybe(), maybe());
            let name = format!("{role:?}{index}{version}").to_lowercase();
            Member { name, role, crashes, completes, has_post_start, has_pre_stop, has_probes }
        };
        Self { members: roles.into_iter().enumerate().map(member).collect(), has_memory_volume: rng.bool() }
    }

    pub fn manifest(&self, name: &str) -> Manifest {
        let medium = if self.has_memory_volume { "Memory" } else { "" };
        let pod = manifest(name).with(json!({"volumes": [{"name": "scratch", "emptyDir": {"medium": medium}}]}));
        self.members.iter().zip(HTTP_PORT..).fold(pod, |pod, (member, port)| match member.role {
            Role::Init => pod.init(member.container(port)),
            Role::Sidecar => pod.sidecar(member.container(port)),
            Role::App => pod.app(member.container(port)),
        })
    }
}

impl Member {
    fn container(&self, port: u16) -> Container {
        let plan = "1,".repeat(self.crashes) + if self.completes { "0" } else { "stay" };
        let mut container = workload(&self.name).exits_after(0.2, plan).lingers(0.2);
        if self.has_post_start {
            container = container.post_start(exec_hook("up").taking(0.1));
        }
        if self.has_pre_stop {
            container = container.pre_stop(exec_hook("down").taking(0.2));
        }
        if self.has_probes {
            let ask = |switch| http(switch).request(json!({"port": port}));
            container = container.option("--listen", port).startup(ask("startup").failures(300));
            container = container.liveness(ask("live").period(2)).readiness(exec_probe("ready").period(2));
        }
        container.with(json!({"volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}]}))
    }
}
