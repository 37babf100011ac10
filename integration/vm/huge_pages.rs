//! Huge pages, which only a machine of our own can be made to reserve.

use serde_json::json;

use super::{Driver, installed};
use crate::harness::*;

fn a_pod_gets_its_pages_and_no_more(driver: Driver) {
    let vm = installed(driver);
    vm.sh("echo 8 > /proc/sys/vm/nr_hugepages; systemctl restart podward");
    let asking = |name, pages| {
        let limit = json!({"name": "LIMIT", "valueFrom": {"resourceFieldRef": {"resource": "limits.hugepages-2Mi"}}});
        let more = json!({"env": [limit], "resources": {"limits": {"hugepages-2Mi": pages, "memory": "64Mi"}}});
        let app = workload("app").option("--quiet", true).mounting(&["pages"]).with(more);
        manifest(name).app(app).volume("pages", json!({"emptyDir": {"medium": "HugePages"}}))
    };
    let (first, second) = (asking("first", "6Mi"), asking("second", "12Mi"));
    vm.add(&first);
    vm.wait_until_started(&first);
    let inside = |script: &str| vm.attempt(&format!("podward exec first -- sh -c '{script}'"));
    assert_contains(inside("grep /pages /proc/mounts; echo $LIMIT").unwrap(), &["hugetlbfs", "pagesize=2M", "6291456"]);
    inside("fallocate -l 6M /pages/a").unwrap();
    inside("fallocate -l 2M /pages/b").unwrap_err();
    assert_contains(vm.sh("cat /sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages"), &["5"]);

    assert_eq!(vm.add(&second).wait_for_phase("Failed").field("reason"), "OutOfhugepages-2Mi");
    vm.sh("rm /etc/podward/manifests/first.json");
    vm.wait_until_started(&second);
    vm.sh("podward exec second -- fallocate -l 12M /pages/a");
}

#[test]
fn under_systemd() {
    a_pod_gets_its_pages_and_no_more(Driver::Systemd);
}

#[test]
fn under_cgroupfs() {
    a_pod_gets_its_pages_and_no_more(Driver::Cgroupfs);
}
