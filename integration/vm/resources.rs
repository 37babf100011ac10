//! Resizing, pod-level resources and user namespaces, on cgroup v2 under both drivers.

use serde_json::json;

use super::{Driver, installed, installed_on};
use crate::harness::*;

/// A step can take longer here than a wait on the status allows.
fn wait_for_event(vm: &Vm, event: &str, count: usize) {
    let seen = format!("journalctl -u podward -o cat | grep -c {event}");
    vm.sh(&format!("timeout 280 sh -c 'until [ $({seen}) -ge {count} ]; do sleep 5; done'"));
}

/// A CPU limit below one core would slow the emulated runc further.
fn web(app: &str, jvm: &str) -> Manifest {
    let sized = |name, limits| workload(name).option("--quiet", true).sized("50m 16Mi", limits);
    manifest("web")
        .app(sized("app", app).resize_policy("memory", "NotRequired"))
        .app(sized("jvm", jvm).resize_policy("memory", "RestartContainer"))
}

/// Of the app, as it sees them, and of its pod.
fn limits(vm: &Vm, pod: &str) -> String {
    let uid = vm.pod(pod).status().uid()[..8].to_owned();
    let cgroup = vm.sh(&format!("cd /sys/fs/cgroup; find . -type d -name '*pod{uid}*' -prune"));
    vm.sh(&format!("podward exec {pod} -c app -- sh -c '{}'; {}", limits_script(""), limits_script(cgroup.trim())))
}

fn resizing(driver: Driver) {
    let vm = installed(driver);
    let pod = vm.add(&web("1100m 96Mi", "1200m 64Mi"));
    vm.wait_until_started(&web("1100m 96Mi", "1200m 64Mi"));
    let wait_for = |app: &str, condition: &str| {
        pod.wait_until(app, |status| {
            let shown = status.container("app").0["resources"] == size("50m 16Mi", app);
            shown && status.is_ready() && status.condition("PodResizeInProgress") == condition
        })
    };
    vm.add(&web("2500m 128Mi", "1250m 48Mi"));
    wait_for_event(&vm, "resize_completed", 1);
    wait_for_event(&vm, "pod_ready", 2);
    wait_for("2500m 128Mi", "");
    assert_eq!(limits(&vm, "web"), "2500m 128Mi\n3750m 176Mi\n");
    assert_eq!(vm.sh(&format!("podward exec web -c jvm -- sh -c '{}'", limits_script(""))), "1250m 48Mi\n");

    // Here the kernel would take the lower limit, and kill the app.
    vm.sh("podward exec web -c app -- sh -c 'head -c 50000000 /dev/zero > /dev/shm/ballast'");
    vm.add(&web("1400m 32Mi", "1250m 48Mi"));
    wait_for_event(&vm, "resize_failed", 1);
    wait_for("2500m 128Mi", "True Error");
    vm.sh("systemctl kill --kill-whom=main --signal=KILL podward; systemctl restart podward");
    assert_eq!(limits(&vm, "web"), "2500m 128Mi\n3750m 176Mi\n");
    vm.sh("podward exec web -c app -- rm /dev/shm/ballast");
    wait_for_event(&vm, "resize_completed", 2);
    wait_for("1400m 32Mi", "");
    // systemd would put back whatever was written behind its back.
    vm.sh("systemctl daemon-reload");
    assert_eq!(limits(&vm, "web"), "1400m 32Mi\n2650m 80Mi\n");
    assert_eq!(["app", "jvm"].map(|name| pod.container(name).restarts()), [0, 1]);

    let pool = manifest("pool").with(json!({"resources": size("100m 32Mi", "1700m 80Mi")}));
    let pool = pool.app(workload("app").option("--quiet", true));
    vm.add(&pool);
    vm.wait_until_started(&pool);
    assert_eq!(limits(&vm, "pool"), "1700m 80Mi\n1700m 80Mi\n");
}

#[test]
fn resizing_with_the_systemd_driver() {
    resizing(Driver::Systemd);
}

#[test]
fn resizing_with_cgroupfs() {
    resizing(Driver::Cgroupfs);
}

#[test]
fn resizing_with_containerd_2() {
    resizing(Driver::Newer);
}

fn user_namespaces(driver: Driver) {
    let programs = user_namespace_programs();
    let library = std::fs::canonicalize(paths::cache() + "/runc/lib/libseccomp.so.2").unwrap();
    let mut vm = Vm::boot(&[&programs[..], std::slice::from_ref(&library)].concat());
    let [containerd, shim, ctr, runc] = programs.map(|program| program.display().to_string());
    vm.sh(&format!(
        "systemctl stop containerd; mv {containerd} {shim} {ctr} /usr/bin; ln -sf {runc} /usr/sbin/runc
         ln -s {0} \"$(dirname {0})/libseccomp.so.2\"; systemctl start containerd",
        library.display()
    ));
    vm = installed_on(vm, driver);
    let claim = object("PersistentVolumeClaim", "data", json!({"spec": claim_spec()}));
    vm.write("/etc/podward/manifests/claim.json", &claim.to_string());
    let apart = |name| {
        let pod = manifest(name).with(json!({"hostUsers": false}));
        let pod = pod.volume("data", json!({"persistentVolumeClaim": {"claimName": "data"}}));
        pod.app(workload("app").option("--quiet", true).mounting(&["data"]).sized("50m 16Mi", "1500m 64Mi"))
    };
    let names = ["one", "two"];
    names.iter().for_each(|name| _ = vm.add(&apart(name)));
    let assert_apart = |vm: &Vm| {
        let [one, two] = names.map(|name| {
            vm.wait_until_started(&apart(name));
            let map = vm.sh(&format!("podward exec {name} -- cat /proc/self/uid_map"));
            map.split_whitespace().map(|number| number.parse().unwrap()).collect::<Vec<u32>>()
        });
        assert!(one[1].abs_diff(two[1]) >= 65536 && one[1].min(two[1]) > 0 && one[2] == 65536, "{one:?} {two:?}");
    };
    assert_apart(&vm);
    assert_eq!(limits(&vm, "one"), "1500m 64Mi\n1500m 64Mi\n");
    vm.sh("podward exec one -- sh -c 'umask 77; echo kept > /data/file; sync'");
    assert_eq!(vm.sh("stat -c %u /var/lib/podward/claims/default/data/file"), "0\n");

    // Linux 6.1 cannot idmap a tmpfs.
    let in_memory = manifest("memory").with(json!({"hostUsers": false})).restart("Never");
    let in_memory = in_memory.volume("fast", json!({"emptyDir": {"medium": "Memory"}}));
    let pod = vm.add(&in_memory.app(workload("app").mounting(&["fast"])));
    wait_for_event(&vm, "container_exited", 1);
    assert_contains(&pod.wait_for_phase("Failed").container("app").0["state"], &["StartError", "idmap"]);
    pod.assert_never("app start");

    vm.cut_power_and_boot();
    assert_apart(&vm);
    assert_eq!(vm.sh("podward exec two -- stat -c %u /data/file; podward exec two -- cat /data/file"), "0\nkept\n");
}

#[test]
fn user_namespaces_with_the_systemd_driver() {
    user_namespaces(Driver::Systemd);
}

#[test]
fn user_namespaces_with_cgroupfs() {
    user_namespaces(Driver::Cgroupfs);
}
