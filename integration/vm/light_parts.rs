//! The light parts on cgroup v2, and a machine with little memory.

use super::{Driver, boot_for, installed_on, limits_and_poweroff, run_suite};
use crate::harness::*;

#[test]
fn limits_and_poweroff_with_containerd_2() {
    limits_and_poweroff(Driver::Newer);
}

#[test]
fn the_suite_with_containerd_2() {
    run_suite(
        Driver::Newer,
        "containers::resources:: containers::resizing:: cli::streams::exec cli::top:: sandbox_loss::",
    );
}

fn three_tiers_in_256_mib(driver: Driver) {
    let mut vm = installed_on(boot_for(driver, 256, &[]), driver);
    let rolled_out =
        "for it in statefulset/store deploy/api deploy/proxy; do podward rollout status $it --timeout 4m; done";
    let visit = |vm: &Vm| {
        vm.sh(rolled_out);
        vm.sh("busybox wget -qO- http://127.0.0.1:8080/")
    };
    vm.sh("cd /usr/share/podward/examples; ./demo-image /var/demo.tar; podward image import /var/demo.tar
           podward apply -f three-tiers.yaml");
    assert_contains(visit(&vm), &["visit 1, through api-"]);
    let light_shims = vm.sh(&format!("grep -l '{LIGHT_SHIM}' /proc/[0-9]*/maps 2>/dev/null || true"));
    assert_eq!(light_shims.lines().count(), 4);

    vm.sh("sed 's/, through/, by way of/' /usr/share/podward/examples/three-tiers.yaml | podward apply -f -");
    assert_contains(visit(&vm), &["visit 2, by way of api-"]);
    let assert_none_killed = |vm: &Vm| assert_eq!(vm.sh("grep oom_kill /proc/vmstat"), "oom_kill 0\n");
    assert_none_killed(&vm);

    vm.power_off_and_boot();
    vm.sh("for tier in store api proxy; do podward wait pods -l app=$tier --for ready --timeout 4m; done");
    assert_contains(visit(&vm), &["visit 3, by way of api-"]);
    assert_none_killed(&vm);
    println!("{}", vm.sh("grep -E 'MemTotal|MemAvailable' /proc/meminfo"));
}

#[test]
fn three_tiers_run_in_256_mib_with_containerd_2() {
    three_tiers_in_256_mib(Driver::Newer);
}

#[test]
fn three_tiers_run_in_256_mib_with_debians_containerd() {
    three_tiers_in_256_mib(Driver::Cgroupfs);
}
