//! The package on a real systemd with cgroup v2. `scripts/vm-test` runs these.

mod eviction;
mod huge_pages;
mod kubeadm;
mod light_parts;
mod resources;

use std::path::PathBuf;

use serde_json::json;

use crate::harness::*;

#[derive(Clone, Copy, PartialEq)]
enum Driver {
    /// On the system's containerd, set up as for a kubelet.
    Systemd,
    /// On the private containerd, which is what a fresh machine gets.
    Cgroupfs,
    /// The same with containerd 2.
    Newer,
}

const SYSTEM_CONTAINERD: &str = r#"version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "podward.test/pause:1"
cni = { bin_dir = "/usr/lib/cni", conf_dir = "/etc/cni/net.d" }
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = { SystemdCgroup = true }"#;

fn installed(driver: Driver) -> Vm {
    installed_on(boot_for(driver, 2048, &[]), driver)
}

fn boot_for(driver: Driver, memory_mib: u32, files: &[PathBuf]) -> Vm {
    if driver != Driver::Newer {
        return Vm::boot_with_memory(memory_mib, VmClock::Real, files);
    }
    let cache = paths::cache();
    let containerd =
        ["containerd", USUAL_SHIM, "ctr"].map(|name| format!("{cache}/containerd-2/usr/bin/{name}").into());
    let files = [&containerd[..], files].concat();
    let vm = Vm::boot_with_memory(memory_mib, VmClock::Real, &files);
    vm.sh(&format!("systemctl disable --now containerd; mv {cache}/containerd-2/usr/bin/* /usr/bin"));
    vm
}

fn installed_on(vm: Vm, driver: Driver) -> Vm {
    if driver == Driver::Systemd {
        let ipam = json!({"type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]});
        let network = json!({"cniVersion": "0.4.0", "name": "test", "plugins": [{"type": "bridge", "isGateway": true, "ipam": ipam}]});
        vm.write("/etc/cni/net.d/10-test.conflist", &network.to_string());
        vm.write("/etc/containerd/config.toml", SYSTEM_CONTAINERD);
        vm.sh("systemctl restart containerd");
    }
    // `Type=notify` makes the install return only when the agent serves.
    vm.sh("dpkg -i /podward.deb; podward image import /image.tar; sync");
    assert_eq!(vm.attempt("test -e /var/lib/podward/containerd").is_ok(), driver != Driver::Systemd);
    vm
}

fn shop() -> Manifest {
    let slow = |name| workload(name).option("--quiet", true).lingers(1.0);
    let pod = manifest("shop").sidecar(slow("mesh")).sidecar(slow("logs")).sidecar(slow("otel"));
    // Longer than the 5 s that logind allows by default.
    pod.app(slow("web").pre_stop(exec_hook("down")).lingers(6.0)).app(slow("redis"))
}

fn limited() -> Manifest {
    let limits = json!({"resources": {"limits": {"cpu": "1500m", "memory": "64Mi"}}});
    manifest("limited")
        .with(json!({"priorityClassName": "system-node-critical"}))
        .app(workload("app").option("--quiet", true).with(limits))
}

/// The container's cgroup and the pod's above it both hold the limits. Returns the container's.
#[track_caller]
fn assert_limited(vm: &Vm, driver: Driver) -> String {
    let status = vm.pod("limited").status();
    let (uid, app) = (status.uid(), status.container("app"));
    let (pod, container) = match driver {
        Driver::Systemd => (
            format!("kubepods.slice/kubepods-pod{}.slice", uid.replace('-', "_")),
            format!("cri-containerd-{}.scope", app.id()),
        ),
        Driver::Cgroupfs | Driver::Newer => (format!("kubepods/pod{uid}"), app.id().to_owned()),
    };
    let limits = format!("150000 100000\n{}\n59\n", 64 << 20);
    let script = format!(
        "cd /sys/fs/cgroup/{pod}; cat cpu.max memory.max cpu.weight; cd {container}; cat cpu.max memory.max cpu.weight"
    );
    assert_eq!(vm.sh(&script), format!("{limits}{limits}"));
    assert_eq!(
        vm.sh(&format!("cat /proc/$(head -1 /sys/fs/cgroup/{pod}/{container}/cgroup.procs)/oom_score_adj")),
        "-997\n"
    );
    let cores: u64 = vm.sh("getconf _NPROCESSORS_ONLN").trim().parse().expect("a number");
    let all_pods = vm.sh(&format!("cat /sys/fs/cgroup/{pod}/../cpu.weight"));
    assert_eq!(all_pods, format!("{}\n", 1 + (cores * 1024 - 2) * 9999 / 262_142));
    format!("/sys/fs/cgroup/{pod}/{container}")
}

fn limits_and_poweroff(driver: Driver) {
    let mut vm = installed(driver);
    // Several, since containerd misses only some OOM kills.
    let eaters = ["app", "second", "third", "fourth"];
    let eater =
        |name| workload(name).option("--allocate", 128).with(json!({"resources": {"limits": {"memory": "32Mi"}}}));
    let greedy = eaters.map(eater).into_iter().fold(manifest("greedy").restart("Never"), Manifest::app);
    for manifest in [limited(), greedy, shop()] {
        vm.add(&manifest);
    }
    vm.wait_until_started(&shop());
    vm.wait_until_started(&limited());
    let cgroup = assert_limited(&vm, driver);
    assert_eq!(vm.sh(&format!("cat {cgroup}/memory.oom.group")), "1\n");
    // No burstable pod asks for CPU, and the default is 100.
    assert_eq!(vm.sh("cat /sys/fs/cgroup/kubepods*/*burstable*/cpu.weight"), "1\n");
    let greedy = vm.pod("greedy").wait_for_phase("Failed");
    assert_eq!(eaters.map(|name| greedy.container(name).state()), ["terminated OOMKilled 137"; 4]);
    let cgroups_of_greedy = format!("find /sys/fs/cgroup -name '*pod{}*'", &greedy.uid()[..8]);
    wait_until("the removal of its cgroup", || vm.sh(&cgroups_of_greedy).is_empty());
    assert_contains(vm.sh("systemd-inhibit --list --no-pager"), &["podward", "delay"]);

    vm.power_off_and_boot();
    let (before, critical) = (vm.pod_before_the_boot("shop"), vm.pod_before_the_boot("limited"));
    before.assert_order(&["web hook-done down", "web signal SIGTERM", "web exit 0", "otel signal", "otel exit 0"]);
    before.assert_order(&["redis exit 0", "otel exit 0", "logs signal", "logs exit 0", "mesh signal", "mesh exit 0"]);
    assert!(before.time("mesh exit 0") < critical.time("app signal SIGTERM"));
    let after = vm.wait_until_started(&shop());
    assert_eq!(after.container("web").last_state(), "terminated Completed 0");
    vm.wait_until_started(&limited());
    assert_limited(&vm, driver);
    vm.pod("greedy").assert_never("app start");
}

#[test]
fn limits_and_poweroff_with_the_systemd_driver() {
    limits_and_poweroff(Driver::Systemd);
}

#[test]
fn limits_and_poweroff_with_cgroupfs() {
    limits_and_poweroff(Driver::Cgroupfs);
}

fn power_cut_and_reinstall(driver: Driver) {
    let mut vm = installed(driver);
    let claim = object("PersistentVolumeClaim", "data", json!({"spec": claim_spec()}));
    vm.write("/etc/podward/manifests/claim.json", &claim.to_string());
    let db = manifest("db").volume("data", json!({"persistentVolumeClaim": {"claimName": "data"}}));
    let db = db.init(workload("first").exits_after(1.0, 0)).sidecar(workload("proxy").option("--quiet", true));
    let db = db
        .init(workload("second").exits_after(1.0, 0))
        .app(workload("app").option("--quiet", true).mounting(&["data"]));
    for manifest in [&db, &limited()] {
        vm.add(manifest);
        vm.wait_until_started(manifest);
    }
    vm.sh("podward exec db -c app -- sh -c 'echo kept > /data/file; sync /data/file /data'");

    vm.cut_power_and_boot();
    let pod = vm.wait_until_started(&db);
    pod.assert_order(&["first exit 0", "proxy start"]);
    pod.assert_order(&["second start", "second exit 0", "app start"]);
    assert_eq!(vm.sh("podward exec db -c app -- cat /data/file"), "kept\n");

    vm.wait_until_started(&limited());
    let agent = || vm.sh("systemctl show podward -p MainPID");
    let ids = || ["proxy", "app"].map(|name| pod.container(name).id().to_owned());
    let (first_agent, first_ids) = (agent(), ids());
    vm.sh("dpkg -i /podward.deb");
    let second_agent = agent();
    assert_ne!(first_agent, second_agent);
    // A stuck agent is replaced by the watchdog.
    vm.sh("systemctl kill --kill-whom=main --signal=STOP podward");
    vm.sh("until journalctl -u podward | grep -q 'Watchdog timeout'; do sleep 3; done");
    wait_until("a third agent", || agent() != second_agent && vm.attempt("podward get db").is_ok());
    assert_eq!(
        (ids(), pod.count("app start"), pod.count("app signal"), pod.status().is_ready()),
        (first_ids, 1, 0, true)
    );
    assert_limited(&vm, driver);

    let documents = "/usr/share/man/man1/podward-agent.1.gz /usr/share/bash-completion/completions/podward";
    vm.sh(&format!("ls {documents}"));
    assert_contains(vm.sh("dpkg --purge podward"), &["pods run on"]);
    assert_eq!(
        vm.sh("cat /var/lib/podward/claims/default/data/file; ls -1 /etc/podward/manifests"),
        "kept\nclaim.json\ndb.json\nlimited.json\n"
    );
}

#[test]
fn power_cut_and_reinstall_with_the_systemd_driver() {
    power_cut_and_reinstall(Driver::Systemd);
}

#[test]
fn power_cut_and_reinstall_with_cgroupfs() {
    power_cut_and_reinstall(Driver::Cgroupfs);
}

fn services_across_a_reboot(driver: Driver) {
    let mut vm = installed(driver);
    let app =
        workload("app").listening().option("--quiet", true).option("--echo", 7000).readiness(http("ready").timeout(20));
    let (web, client) = (manifest("server").metadata(json!({"labels": {"app": "web"}})).app(app), limited());
    let spec = json!({"type": "NodePort", "selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": 7000}]});
    vm.write("/etc/podward/manifests/service.json", &object("Service", "web", json!({"spec": spec})).to_string());
    let _ = [&web, &client].map(|manifest| vm.add(manifest));
    // Returns the Service's addresses.
    let assert_serves = |vm: &Vm| {
        let _ = [&web, &client].map(|manifest| vm.wait_until_started(manifest));
        let service: serde_json::Value = serde_json::from_str(&vm.sh("podward get service web -o json")).unwrap();
        let (ip, port) =
            (service["spec"]["clusterIP"].to_string(), service["spec"]["ports"][0]["nodePort"].to_string());
        let script = format!(
            "busybox nc {ip} 80 </dev/null; busybox nc 127.0.0.1 {port} </dev/null
             for pod in limited server; do podward exec $pod -- nc web 80; done"
        );
        assert_eq!(vm.sh(&script).matches("server ").count(), 4);
        (ip, port)
    };
    let before = assert_serves(&vm);
    assert_contains(vm.sh("podward doctor | cat"), &["ok    services"]);

    // Debian's unit for nftables flushes every rule, and the agent is away meanwhile.
    let helper = || vm.sh("grep -l podward-network /proc/[0-9]*/comm 2>/dev/null || true");
    let first = helper();
    vm.sh(&format!(
        "systemctl stop podward; systemctl restart nftables; until busybox nc {} 80 </dev/null; do sleep 1; done
         systemctl start podward",
        before.0
    ));
    assert!(first.lines().count() == 1 && helper() == first);
    vm.sh("dpkg -i /podward.deb");
    assert_eq!(assert_serves(&vm), before);

    vm.power_off_and_boot();
    assert_eq!(assert_serves(&vm), before);
}

#[test]
fn services_across_a_reboot_with_the_systemd_driver() {
    services_across_a_reboot(Driver::Systemd);
}

#[test]
fn services_across_a_reboot_with_cgroupfs() {
    services_across_a_reboot(Driver::Cgroupfs);
}

#[test]
fn the_readmes_steps_run_the_example() {
    let vm = Vm::boot(&[]);
    let readme = paths::read(paths::repository("README.md"));
    let block = readme.split("```").find(|block| block.contains("scripts/package")).expect("the README installs it");
    // The VM has the package's dependencies, but neither the checkout nor sudo.
    let steps = block.lines().skip_while(|line| !line.contains("scripts/package")).skip(1);
    let output =
        vm.sh(&format!("sudo() {{ \"$@\"; }}; dpkg -i /podward.deb\n{}", steps.collect::<Vec<_>>().join("\n")));
    assert_contains(output, &["successfully rolled out", "web-0 old", "web-0 new"]);
}

/// Integration tests, on cgroup v2 and against the installed podward.
fn run_suite(driver: Driver, default_filters: &str) {
    let filters = std::env::var("PODWARD_VM_SUITE").unwrap_or(default_filters.into());
    let program = std::env::current_exe().unwrap();
    let files: Vec<PathBuf> =
        ["workload", "gateway"].map(paths::workload_program).into_iter().chain([program.clone()]).collect();
    let vm = boot_for(driver, 2048, &files);
    vm.sh("dpkg -i /podward.deb; systemctl stop podward containerd");
    let output = vm.sh(&format!(
        "PATH=/usr/lib/podward/bin:$PATH PODWARD_TEST_BINARY=/usr/bin/podward {} --test-threads 1 --skip vm:: {filters}",
        program.display()
    ));
    println!("{output}");
    assert!(output.contains("test result: ok.") && !output.contains("ok. 0 passed"));
}

#[test]
fn the_suite() {
    run_suite(
        Driver::Cgroupfs,
        "containers::resources:: cli::streams::exec cli::top::cpu termination::apps_are sandbox_loss::",
    );
}
