//! The fields of one container.

use serde_json::{Value, json};

use super::data::IMAGES;
use super::dice::Dice;
use super::{Draft, Role, Rule, pod, volumes, when};
use crate::harness::{NODE_ADDRESS, field_variable, merge};

pub const RULES: &[Rule] = &[
    ("image", 100, |dice, _| json!(dice.pick(&IMAGES))),
    ("imagePullPolicy", 30, |dice, _| dice.one_of(json!(["Never", "IfNotPresent"]))),
    ("command", 40, |dice, _| dice.one_of(json!([["/workload", "run"], ["/workload", "run", "--note", "$(POD)"]]))),
    ("workingDir", 25, |dice, _| dice.one_of(json!(["/bin", "/v/made/for/it"]))),
    ("stdin", 15, |_, _| json!(true)),
    ("stdinOnce", 10, |_, _| json!(true)),
    ("tty", 10, |_, _| json!(true)),
    ("ports", 40, ports),
    ("args", 100, arguments),
    ("envFrom", 35, env_from),
    ("env", 70, variables),
    ("resources", 100, resources),
    ("restartPolicy", 100, |dice, draft| match draft.role {
        Role::Init => Value::Null,
        Role::Sidecar => json!("Always"),
        Role::App => when(dice.chance(20), dice.pick(&["Always", "OnFailure", "Never", "Never"])),
    }),
    ("restartPolicyRules", 60, |dice, draft| {
        let codes = dice.one_of(json!([{"operator": "In", "values": [42]}, {"operator": "NotIn", "values": [0, 2]}]));
        when(draft.container["restartPolicy"] == "Never", json!([{"action": "Restart", "exitCodes": codes}]))
    }),
    ("startupProbe", 15, |dice, draft| probe(dice, draft, "startup")),
    ("livenessProbe", 15, |dice, draft| probe(dice, draft, "liveness")),
    ("readinessProbe", 20, |dice, draft| probe(dice, draft, "readiness")),
    ("lifecycle.postStart", 12, |dice, draft| hook(dice, draft, "post-start")),
    ("lifecycle.preStop", 25, |dice, draft| hook(dice, draft, "pre-stop")),
    ("terminationMessagePath", 20, |dice, _| dice.one_of(json!(["/v/last-words", "/tmp/last-words"]))),
    // A server's log tells of each probe.
    ("terminationMessagePolicy", 50, |dice, draft| {
        when(!listens(draft), dice.pick(&["File", "FallbackToLogsOnError", "FallbackToLogsOnError"]))
    }),
    ("securityContext.runAsUser", 20, |dice, _| dice.one_of(json!([0, 1000, 2500]))),
    ("securityContext.runAsGroup", 20, |dice, _| dice.one_of(json!([0, 3500]))),
    ("securityContext.runAsNonRoot", 100, |dice, draft| {
        match draft.container["securityContext"]["runAsUser"].as_u64() {
            Some(0) => json!(false),
            Some(_) => dice.maybe(json!([true])),
            None => when(
                draft.container["image"] == IMAGES[1] && draft.spec["securityContext"]["runAsUser"].is_null(),
                true,
            ),
        }
    }),
    ("securityContext.privileged", 15, |dice, _| json!(dice.chance(70))),
    ("securityContext.allowPrivilegeEscalation", 25, |dice, draft| json!(is_privileged(draft) || dice.chance(30))),
    ("securityContext.readOnlyRootFilesystem", 25, |dice, _| json!(dice.chance(80))),
    ("securityContext.capabilities.add", 20, |dice, _| {
        dice.some_of(3, json!(["NET_ADMIN", "sys_nice", "CHOWN", "IPC_LOCK"]))
    }),
    ("securityContext.capabilities.drop", 20, |dice, _| {
        dice.some_of(2, json!(["ALL", "all", "NET_RAW", "chown", "DAC_OVERRIDE"]))
    }),
    // An API server takes `Unmasked` only with a user namespace.
    ("securityContext.procMount", 10, |_, _| json!("Default")),
    ("securityContext.seccompProfile", 15, pod::seccomp),
    ("securityContext.appArmorProfile", 5, pod::app_armor),
    ("securityContext.seLinuxOptions", 5, pod::se_linux),
    ("volumeMounts", 100, volumes::mounts),
];

pub fn is_privileged(draft: &Draft) -> bool {
    draft.container["securityContext"]["privileged"] == true
}

fn listens(draft: &Draft) -> bool {
    draft.container["ports"].is_array()
}

fn ports(dice: &mut Dice, draft: &Draft) -> Value {
    let is_mapped = dice.chance(35);
    let host_ip = dice.maybe(json!([NODE_ADDRESS]));
    let served = json!({
        "name": "served", "containerPort": draft.port, "protocol": dice.maybe(json!(["TCP"])),
        "hostPort": when(is_mapped, draft.port), "hostIP": when(is_mapped, host_ip),
    });
    when(
        draft.role != Role::Init,
        json!([served, dice.maybe(json!([{"containerPort": draft.port, "protocol": "UDP"}]))]),
    )
}

fn arguments(dice: &mut Dice, draft: &Draft) -> Value {
    let notes =
        json!(["$(POD) $(FIRST)", "$$(POD) $$$(POD) $$", "$(OF_IMAGE) $(ABSENT) $POD $(", "", "$(LATER)$(P_FIRST)"]);
    let mut words = if dice.chance(50) { vec![json!("--note"), dice.one_of(notes)] } else { vec![] };
    if listens(draft) {
        words.extend([json!("--listen"), json!(draft.port.to_string())]);
    }
    when(!words.is_empty(), words)
}

fn env_from(dice: &mut Dice, _: &Draft) -> Value {
    let sources = json!([
        {"configMapRef": {"name": "settings"}, "prefix": dice.maybe(json!(["P_"]))},
        {"secretRef": {"name": "login"}, "prefix": dice.maybe(json!(["P_", "a.b-"]))},
        {"configMapRef": {"name": "absent", "optional": true}},
        {"secretRef": {"name": "absent", "optional": true}},
    ]);
    dice.some_of(3, sources)
}

fn variables(dice: &mut Dice, _: &Draft) -> Value {
    let from = |name: &str, source: Value| json!({"name": name, "valueFrom": source});
    let mut field = || {
        let path = dice.pick(&[
            "metadata.namespace",
            "metadata.uid",
            "metadata.labels['tier']",
            "metadata.labels['absent']",
            "metadata.annotations['note']",
            "spec.nodeName",
            "spec.serviceAccountName",
            "status.hostIP",
            "status.hostIPs",
            "status.podIP",
            "status.podIPs",
        ]);
        field_variable(&path.replace(|letter: char| !letter.is_alphabetic(), "_"), path)
    };
    let fields = [field(), field(), field()];
    let amounts = ["AMOUNT", "OTHER_AMOUNT"].map(|name| {
        let container = dice.maybe(json!(["app"]));
        from(name, json!({"resourceFieldRef": resource_field(dice, container)}))
    });
    let mut choices = json!([
        {"name": "FIRST", "value": "literal"},
        {"name": "FIRST", "value": "$(FIRST) again"},
        {"name": "EARLY", "value": "$(LATER) $(POD) $$(POD) $(OF_IMAGE) $(KUBERNETES_SERVICE_PORT_ABSENT)"},
        {"name": "LATER", "value": "later"},
        {"name": "EMPTY"},
        {"name": "odd name.1", "value": "two\nlines é"},
        {"name": dice.pick(&["HOME", "HOSTNAME", "PATH", "TERM"]), "value": "/own"},
        from("NAME", json!({"fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.name"}})),
        from("OF_MAP", json!({"configMapKeyRef": {"name": "settings", "key": dice.pick(&["app.conf", "empty"])}})),
        from("OF_SECRET", json!({"secretKeyRef": {"name": "login", "key": "password"}})),
        from("FIRST", json!({"configMapKeyRef": {"name": "settings", "key": dice.pick(&["absent", "blob"]), "optional": true}})),
        from("NO_SECRET", json!({"secretKeyRef": {"name": "absent", "key": "password", "optional": true}})),
    ]);
    merge(&mut choices, fields.into_iter().chain(amounts).collect());
    dice.some_of(9, choices)
}

pub fn resource_field(dice: &mut Dice, container: Value) -> Value {
    let resource = dice.pick(&["cpu", "memory", "cpu", "memory", "ephemeral-storage"]);
    let divisor = dice.maybe(if resource == "cpu" { json!(["1m", "1"]) } else { json!(["1", "1Ki", "1M", "1Mi"]) });
    let resource = format!("{}.{resource}", dice.pick(&["limits", "requests"]));
    json!({"resource": resource, "divisor": divisor, "containerName": container})
}

/// No container requests more than 80m. The class is drawn for the whole pod, or few would be Guaranteed.
fn resources(dice: &mut Dice, draft: &Draft) -> Value {
    let cpu = dice.one_of(json!(["70m", "0.08", "75500u"]));
    let memory = dice.one_of(json!(["64Mi", "100M", "0.5Gi", 123_456_789]));
    match Dice::new(draft.seed, "class").pick(&["BestEffort", "BestEffort", "Guaranteed", "Burstable", "Burstable"]) {
        "BestEffort" => {
            when(dice.chance(15), json!({"requests": {"cpu": "0"}, "limits": {"ephemeral-storage": "1Gi"}}))
        }
        "Guaranteed" => {
            let amounts = json!({"cpu": cpu, "memory": memory});
            json!({"requests": dice.maybe(json!([amounts])), "limits": amounts})
        }
        _ => {
            let cpu_request = dice.maybe(json!(["1m", "10m", "33m"]));
            let cpu_limit = dice.maybe(if cpu_request.is_null() { json!([cpu]) } else { json!(["500m", 3]) });
            json!({
                "requests": {"cpu": cpu_request, "memory": dice.maybe(json!(["1Mi", "60Mi"]))},
                "limits": {"cpu": cpu_limit, "memory": dice.maybe(json!([memory]))},
            })
        }
    }
}

fn http_get(dice: &mut Dice, draft: &Draft, switch: &str) -> Value {
    let headers = json!([
        {"name": "X-Own", "value": "1"}, {"name": "Host", "value": "shop.test"}, {"name": "Accept", "value": "text/plain"},
    ]);
    json!({"httpGet": {
        "path": format!("/{switch}{}", dice.pick(&["", "?a=b"])), "port": dice.one_of(json!(["served", draft.port])),
        "host": when(draft.has("hostNetwork"), "127.0.0.1"), "scheme": dice.maybe(json!(["HTTP"])),
        "httpHeaders": when(dice.chance(60), dice.some_of(2, headers)),
    }})
}

/// No slowness of the machine makes one of these kill its container.
fn probe(dice: &mut Dice, draft: &Draft, switch: &str) -> Value {
    let mut probe = match dice.pick(&["http", "http", "tcp"]) {
        _ if !listens(draft) => json!({"exec": {"command": ["/workload", "probe", switch]}}),
        "http" => http_get(dice, draft, switch),
        _ => json!({"tcpSocket": {"port": "served", "host": when(draft.has("hostNetwork"), "127.0.0.1")}}),
    };
    let can_be_early = switch == "startup" || (switch == "liveness" && listens(draft));
    let timings = json!({
        "periodSeconds": 1, "timeoutSeconds": 120, "initialDelaySeconds": dice.maybe(json!([1])),
        "failureThreshold": if can_be_early { 1000 } else { dice.pick(&[1, 2]) },
        "successThreshold": dice.maybe(json!([if switch == "readiness" { 2 } else { 1 }])),
        "terminationGracePeriodSeconds": when(switch != "readiness", dice.maybe(json!([60]))),
    });
    merge(&mut probe, timings);
    when(draft.role != Role::Init, probe)
}

fn hook(dice: &mut Dice, draft: &Draft, name: &str) -> Value {
    let hook = match dice.chance(70) {
        false => json!({"sleep": {"seconds": 1}}),
        true if name == "pre-stop" && listens(draft) => http_get(dice, draft, name),
        true => json!({"exec": {"command": ["/workload", "hook", name]}}),
    };
    when(draft.role != Role::Init, hook)
}
