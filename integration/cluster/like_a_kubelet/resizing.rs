//! `kubectl patch --subresource resize`, and the resources of a pod as a whole.

use serde_json::{Value, json};

use super::{bound, join};
use crate::harness::*;

const PENDING: &str = "PodResizePending";
const IN_PROGRESS: &str = "PodResizeInProgress";

struct Resized<'a> {
    kube: &'a Kube,
    pod: Pod,
}

impl Resized<'_> {
    /// Each is a container's name, requests and limits.
    fn ask(&self, sizes: &[(&str, &str, &str)]) {
        let mut spec = json!({});
        for (name, requests, limits) in sizes {
            let list = if *name == "proxy" { "initContainers" } else { "containers" };
            merge(&mut spec, json!({list: [{"name": name, "resources": size(requests, limits)}]}));
        }
        self.kube.ask(&format!("patch pod {} --subresource resize -p {}", self.pod.name, json!({"spec": spec})));
    }

    #[track_caller]
    fn wait_for(&self, sizes: &[(&str, &str, &str)]) {
        self.pod.wait_until("the end of the resize", |status| {
            let has = |(name, requests, limits): &(&str, &str, &str)| {
                let (shown, wanted) = (status.container(name).0, size(requests, limits));
                shown["resources"] == wanted && shown["allocatedResources"] == wanted["requests"]
            };
            sizes.iter().all(has)
                && status.is_ready()
                && [PENDING, IN_PROGRESS].map(|it| status.condition(it)) == [""; 2]
        });
        sizes.iter().for_each(|(name, _, limits)| assert_eq!(self.limits_in(name), *limits, "in {name}"));
    }

    #[track_caller]
    fn to(&self, sizes: &[(&str, &str, &str)]) {
        self.ask(sizes);
        self.wait_for(sizes);
    }

    /// Returns what the app is shown to have been allocated, and its limits as shown.
    #[track_caller]
    fn wait_for_condition(&self, kind: &str, value: &str) -> [Value; 2] {
        let mut app = self.pod.wait_until(value, |status| status.condition(kind) == value).container("app").0;
        [app["allocatedResources"].take(), app["resources"]["limits"].take()]
    }

    fn limits_in(&self, container: &str) -> String {
        self.pod.inside(container, &limits_script(""))
    }

    fn limits_of_pod(&self, class: &str) -> String {
        let cgroup = format!("kubepods/{class}/pod{}", self.pod.status().uid());
        output_of("sh", &["-c", &limits_script(&cgroup)]).trim().to_owned()
    }

    fn starts(&self) -> [usize; 3] {
        ["proxy", "app", "jvm"].map(|name| self.pod.count(&format!("{name} start")))
    }
}

fn list(amounts: &str) -> Value {
    size(amounts, "")["requests"].take()
}

fn grows_shrinks_and_restarts_by_policy(web: &Resized) {
    assert_eq!(web.limits_of_pod("burstable"), "700m 192Mi");
    // Above what the whole pod had, which cgroup v1 refuses unless the pod's grows first.
    web.to(&[("app", "200m 64Mi", "1500m 256Mi")]);
    assert_eq!(web.limits_of_pod("burstable"), "1900m 352Mi");
    wait_until("the downward API", || web.pod.inside("app", "cat /facts/memory") == "256");
    assert_contains(web.kube.wait_for_event("web", "ResizeCompleted", 1), &["esize"]);

    // And the pod's cannot shrink before the container's has.
    web.to(&[("app", "100m 48Mi", "300m 96Mi"), ("proxy", "50m 16Mi", "400m 64Mi"), ("jvm", "50m 16Mi", "100m 64Mi")]);
    assert_eq!((web.limits_of_pod("burstable").as_str(), web.starts()), ("800m 224Mi", [1, 1, 1]));

    web.to(&[("jvm", "50m 16Mi", "900m 48Mi")]);
    web.pod.wait_for_nth(2, "jvm start");
    web.pod.assert_order(&["jvm hook-done down", "jvm signal SIGTERM", "jvm exit 0"]);
    assert_eq!((web.starts(), web.pod.container("jvm").restarts()), ([1, 1, 2], 1));
    wait_until("the pod's limits", || web.limits_of_pod("burstable") == "1600m 208Mi");
}

fn waits_for_room(web: &Resized, restart_agent: &mut dyn FnMut()) {
    let unchanged = [list("100m 48Mi"), list("300m 96Mi")];
    web.ask(&[("app", "1k 48Mi", "1k 96Mi")]);
    assert_eq!(web.wait_for_condition(PENDING, "True Infeasible"), unchanged);
    web.to(&[("app", "100m 48Mi", "300m 96Mi")]);

    let cores: u64 = output_of("getconf", &["_NPROCESSORS_ONLN"]).trim().parse().unwrap();
    let most = json!({"resources": {"requests": {"cpu": format!("{}m", cores * 1000 - 400)}}});
    let hog = web.kube.start(bound("hog", json!({})).app(workload("app").with(most)));
    web.ask(&[("app", "600m 48Mi", "700m 96Mi")]);
    assert_eq!(web.wait_for_condition(PENDING, "True Deferred"), unchanged);
    // A container that restarts meanwhile has the size that was admitted, also if podward has to learn that anew.
    if !is_kubelet() {
        let folder = web.pod.folder().unwrap();
        ["record.json", "record.flushed.json"].iter().for_each(|name| std::fs::remove_file(folder.join(name)).unwrap());
    }
    restart_agent();
    web.pod.exit("app", 1);
    web.pod.wait_for_restart("app", 1);
    web.pod.wait_until_ready();
    assert_eq!(web.wait_for_condition(PENDING, "True Deferred"), unchanged);
    assert_eq!(web.limits_in("app"), "300m 96Mi");
    web.kube.ask(&format!("delete pod {}", hog.name));
    web.wait_for(&[("app", "600m 48Mi", "700m 96Mi")]);
}

fn kills_nothing_to_shrink(web: &Resized, restart_agent: &mut dyn FnMut()) {
    web.pod.inside("app", "head -c 50000000 /dev/zero > /dev/shm/ballast");
    web.ask(&[("app", "600m 16Mi", "700m 32Mi")]);
    assert_eq!(web.wait_for_condition(IN_PROGRESS, "True Error"), [list("600m 16Mi"), list("700m 96Mi")]);
    restart_agent();
    assert_eq!(web.limits_in("app"), "700m 96Mi");
    web.pod.inside("app", "rm /dev/shm/ballast");
    web.wait_for(&[("app", "600m 16Mi", "700m 32Mi")]);
    assert_eq!((web.limits_of_pod("burstable").as_str(), web.starts()), ("2000m 144Mi", [1, 2, 2]));
}

fn shares_the_pods_own_resources(kube: &Kube) {
    let limit = json!({"name": "LIMIT", "valueFrom": {"resourceFieldRef": {"resource": "limits.memory"}}});
    let start = |name, resources| {
        let own = workload("own").sized("100m 16Mi", "200m 32Mi");
        let pod = bound(name, json!({"resources": resources})).app(workload("app").with(json!({"env": [limit]})));
        Resized { kube, pod: kube.start(pod.app(own)) }
    };
    let pool = start("pool", size("300m 128Mi", "300m 128Mi"));
    assert_eq!(pool.pod.status().field("qosClass"), "Guaranteed");
    assert_eq!(
        [pool.limits_of_pod(""), pool.limits_in("app"), pool.limits_in("own")],
        ["300m 128Mi", "300m 128Mi", "200m 32Mi"]
    );
    assert_eq!(pool.pod.inside("app", "echo $LIMIT"), (128 << 20).to_string());
    let weight = "cd /sys/fs/cgroup; cat cpu/cpu.shares 2>/dev/null || cat cpu.weight";
    assert!(["307", "12"].contains(&pool.pod.inside("app", weight).as_str()));

    // Each container is credited with half of what the pod requests beyond them.
    let memory = nix::sys::sysinfo::sysinfo().unwrap().ram_total();
    let wide = start("wide", json!({"requests": {"memory": memory / 2 + (16 << 20) + 2}}));
    assert_eq!(wide.pod.status().field("qosClass"), "Burstable");
    assert_eq!(wide.pod.inside("app", "cat /proc/1/oom_score_adj"), "750");
    let greedy = bound("greedy", json!({"resources": {"requests": {"cpu": "1k"}}})).app(workload("app"));
    assert_eq!(kube.add(greedy).wait_for_phase("Failed").field("reason"), "OutOfcpu");
}

#[test]
fn a_pod_is_resized_in_place_when_there_is_room_and_can_have_resources_of_its_own() {
    on_node(|_| {
        let plane = ControlPlane::start_api_server("");
        let (kube, mut restart_agent) = (&plane.kube, join(&plane, NODE_ADDRESS, &[]).restart);
        let memory = json!({"containerName": "app", "resource": "limits.memory", "divisor": "1Mi"});
        let jvm = workload("jvm").sized("50m 16Mi", "200m 64Mi").resize_policy("memory", "RestartContainer");
        let web = bound("web", json!({}))
            .volume("facts", json!({"downwardAPI": {"items": [{"path": "memory", "resourceFieldRef": memory}]}}))
            .sidecar(workload("proxy").sized("50m 16Mi", "200m 32Mi"))
            .app(workload("app").sized("100m 48Mi", "300m 96Mi").mounting(&["facts"]))
            .app(jvm.pre_stop(exec_hook("down")));
        let web = Resized { kube, pod: kube.start(web) };
        grows_shrinks_and_restarts_by_policy(&web);
        waits_for_room(&web, &mut restart_agent);
        kills_nothing_to_shrink(&web, &mut restart_agent);
        shares_the_pods_own_resources(kube);
    });
}
