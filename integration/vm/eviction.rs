//! Eviction on cgroup v2, under both drivers.

use serde_json::json;

use super::{Driver, installed};
use crate::harness::*;

/// The emulated processor is too slow to be asked again and again.
fn wait_for_event(vm: &Vm, event: &str) {
    vm.sh(&format!("timeout 280 sh -c 'until journalctl -u podward -o cat | grep -q {event}; do sleep 3; done'"));
}

fn the_pod_that_eats_the_memory_goes_and_comes_back(driver: Driver) {
    let vm = installed(driver);
    vm.sh("kib=$(sed -n 's/^MemTotal: *\\([0-9]*\\) kB/\\1/p' /proc/meminfo)
           echo \"systemReserved: {memory: $((kib - 400 * 1024))Ki}
evictionHard: {memory.available: 250Mi}
evictionPressureTransitionPeriod: 20s\" >> /etc/podward/config.yaml; systemctl restart podward");
    let requests = json!({"resources": {"requests": {"memory": "100Mi"}}});
    let within =
        manifest("within").app(workload("app").option("--quiet", true).option("--allocate", 70).with(requests));
    // Only its first run eats, and it is the smaller of the two but for its request.
    let script = "test -e /shared/eaten || { touch /shared/eaten; set -- --allocate 65; }; exec /workload run --quiet true \"$@\"";
    let bystander = manifest("small").app(workload("app").option("--quiet", true).option("--allocate", 25));
    for pod in [&within, &bystander] {
        vm.add(pod);
        vm.wait_until_started(pod).wait_for("app allocated");
    }
    assert_eq!(vm.sh("cat /sys/fs/cgroup/kubepods*/memory.max"), format!("{}\n", 400 << 20));
    let hog = vm.add(&manifest("hog").app(shell("app", script)));

    wait_for_event(&vm, "pressure_passed");
    vm.sh("timeout 280 sh -c 'until podward get hog | grep -q Running; do sleep 5; done'");
    hog.wait_for_nth(2, "app start");
    hog.assert_count("app signal SIGTERM", 1);
    let log = vm.sh("journalctl -u podward -o cat | grep -E 'pod_evicted|pressure_unwatched|cgroup_failed'");
    assert_contains(&log, &["allocatableMemory.available was", "Next in line was default/small"]);
    assert_eq!(log.lines().count(), 1, "{log}");
    ["within", "small"].iter().for_each(|name| vm.pod(name).assert_never("app signal"));
    // The kernel runs this thread only for a trigger.
    vm.sh("grep -qx psimon /proc/[0-9]*/comm; ls -l /proc/$(systemctl show podward -p MainPID --value)/fd | grep -q memory.pressure");
}

#[test]
fn with_the_systemd_driver() {
    the_pod_that_eats_the_memory_goes_and_comes_back(Driver::Systemd);
}

#[test]
fn with_cgroupfs() {
    the_pod_that_eats_the_memory_goes_and_comes_back(Driver::Cgroupfs);
}
