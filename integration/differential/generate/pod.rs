//! The fields of the pod as a whole.

use serde_json::{Value, json};

use super::dice::Dice;
use super::{Draft, Mode, Rule, volumes, when};

pub const RULES: &[Rule] = &[
    ("restartPolicy", 85, |dice, _| dice.one_of(json!(["Always", "OnFailure", "OnFailure", "Never", "Never"]))),
    ("terminationGracePeriodSeconds", 30, |_, _| json!(120)),
    ("activeDeadlineSeconds", 10, |_, _| json!(3600)),
    ("hostNetwork", 25, |_, _| json!(true)),
    ("hostPID", 10, |_, _| json!(true)),
    ("hostIPC", 10, |_, _| json!(true)),
    ("shareProcessNamespace", 15, |dice, draft| when(!draft.has("hostPID"), dice.chance(80))),
    ("hostname", 25, |_, _| json!("box")),
    ("subdomain", 30, |_, _| json!("shelf")),
    ("setHostnameAsFQDN", 30, |dice, _| json!(dice.chance(80))),
    ("hostAliases", 25, |dice, _| {
        let aliases = json!([
            {"ip": "192.0.2.7", "hostnames": ["one", "two.test"]},
            {"ip": "2001:db8::7", "hostnames": ["six"]},
            {"ip": "192.0.2.8"},
        ]);
        dice.some_of(3, aliases)
    }),
    ("dnsPolicy", 50, |dice, _| dice.one_of(json!(["ClusterFirst", "ClusterFirstWithHostNet", "Default", "None"]))),
    ("dnsConfig.nameservers", 100, |dice, draft| {
        let servers = dice.some_of(3, json!(["192.0.2.2", "192.0.2.11", "192.0.2.12", "2001:db8::53"]));
        when(draft.spec["dnsPolicy"] == "None" || dice.chance(25), servers)
    }),
    ("dnsConfig.searches", 25, |dice, _| {
        dice.some_of(3, json!(["more.test", "lan.test", "cluster.local", "dot.test."]))
    }),
    ("dnsConfig.options", 25, |dice, _| {
        let options = json!([
            {"name": "ndots", "value": "2"}, {"name": "edns0"}, {"name": "timeout", "value": "3"}, {"name": "rotate", "value": ""},
        ]);
        dice.some_of(3, options)
    }),
    ("runtimeClassName", 15, |dice, draft| {
        json!(if draft.mode == Mode::Node && dice.chance(60) { "heavy" } else { "runc" })
    }),
    ("priorityClassName", 12, |dice, _| dice.one_of(json!(["system-node-critical", "system-cluster-critical"]))),
    ("priority", 50, |_, draft| when(draft.spec["priorityClassName"] == "system-node-critical", 2_000_001_000)),
    ("serviceAccountName", 15, |_, _| json!("robot")),
    ("automountServiceAccountToken", 50, |_, _| json!(false)),
    ("enableServiceLinks", 50, |_, _| json!(false)),
    ("securityContext.runAsUser", 30, |dice, _| dice.one_of(json!([0, 1000, 2000]))),
    // The kubelet's sandbox does not start with a group and no user.
    ("securityContext.runAsGroup", 60, |_, draft| when(!draft.spec["securityContext"]["runAsUser"].is_null(), 3000)),
    ("securityContext.runAsNonRoot", 40, |_, draft| {
        json!(draft.spec["securityContext"]["runAsUser"].as_u64() > Some(0))
    }),
    ("securityContext.supplementalGroups", 25, |dice, _| dice.some_of(3, json!([0, 4000, 5000, 6000]))),
    ("securityContext.fsGroup", 35, |dice, _| dice.one_of(json!([0, 4000, 4000, 7000]))),
    ("securityContext.fsGroupChangePolicy", 20, |dice, _| dice.one_of(json!(["Always", "OnRootMismatch"]))),
    ("securityContext.seccompProfile", 20, seccomp),
    ("securityContext.appArmorProfile", 10, app_armor),
    ("securityContext.seLinuxOptions", 10, se_linux),
    ("securityContext.sysctls", 25, sysctls),
    ("volumes", 80, volumes::volumes),
];

pub fn seccomp(dice: &mut Dice, _: &Draft) -> Value {
    let own = json!({"type": "Localhost", "localhostProfile": "own/profile.json"});
    dice.one_of(json!([{"type": "RuntimeDefault"}, {"type": "Unconfined"}, own]))
}

/// The node's containerd has AppArmor turned off.
pub fn app_armor(_: &mut Dice, _: &Draft) -> Value {
    json!({"type": "Unconfined"})
}

pub fn se_linux(dice: &mut Dice, _: &Draft) -> Value {
    dice.one_of(
        json!([{"level": "s0"}, {"user": "system_u", "role": "system_r", "type": "container_t", "level": "s0:c1,c2"}]),
    )
}

fn sysctls(dice: &mut Dice, draft: &Draft) -> Value {
    let (own_network, own_ipc) = (!draft.has("hostNetwork"), !draft.has("hostIPC"));
    let sysctls = [
        (own_network, "net.ipv4.ip_unprivileged_port_start", "80"),
        (own_network, "net/ipv4/tcp_fin_timeout", "17"),
        (own_network, "net.ipv4.ip_local_port_range", "40000 50000"),
        (own_network, "net.core.somaxconn", "777"),
        (own_ipc, "kernel.shm_rmid_forced", "1"),
    ];
    dice.some_of(4, sysctls.map(|(fits, name, value)| when(fits, json!({"name": name, "value": value}))).into())
}
