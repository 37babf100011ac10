//! Defaults and validation of a pod's spec.

use serde_json::{Value, json};

use super::{assert_says, clean, loaded, messages, pod};

fn spec_of(text: &str) -> Value {
    json!(loaded(text).objects[0].pod_spec())
}

/// Each line of `cases` is the fields for a manifest, ` => `, and a part of the one message about them.
#[track_caller]
pub fn assert_cases(manifest: impl Fn(&str) -> String, cases: &str) {
    for case in cases.lines().map(str::trim).filter(|case| !case.is_empty()) {
        let (fields, expected) = case.split_once(" => ").unwrap();
        assert_says(&manifest(fields), expected);
    }
}

#[test]
fn defaults_are_those_of_kubernetes() {
    let text = pod(
        "hostNetwork: true, volumes: [{name: a}, {name: b, secret: {secretName: s}}]",
        "ports: [{containerPort: 80}], env: [{name: E}], resources: {limits: {cpu: 0.5}},
         readinessProbe: {httpGet: {port: 80}, periodSeconds: 0}",
    );
    let container = json!({
        "name": "c", "image": "i", "imagePullPolicy": "Always",
        "ports": [{ "containerPort": 80, "hostPort": 80, "protocol": "TCP" }],
        "env": [{ "name": "E", "value": "" }],
        "resources": { "requests": { "cpu": "500m" }, "limits": { "cpu": "500m" } },
        "readinessProbe": {
            "httpGet": { "port": 80, "path": "/", "scheme": "HTTP" },
            "periodSeconds": 10, "timeoutSeconds": 1, "successThreshold": 1, "failureThreshold": 3,
        },
        "terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File",
    });
    let expected = json!({
        "containers": [container],
        "volumes": [{ "name": "a", "emptyDir": {} }, { "name": "b", "secret": { "secretName": "s", "defaultMode": 420 } }],
        "restartPolicy": "Always", "terminationGracePeriodSeconds": 30, "hostNetwork": true, "dnsPolicy": "ClusterFirst",
    });
    assert_eq!(spec_of(&text), expected);
}

#[test]
fn values_are_brought_to_one_form() {
    let text = pod(
        "restartPolicy: None, terminationGracePeriodSeconds: -5, volumes: [{name: v}],
         securityContext: {sysctls: [{name: net/ipv4/conf/eth0.1/forwarding, value: '1'}]}",
        "securityContext: {capabilities: {drop: [all, cap_net_raw]}}, volumeMounts: [{name: v, mountPath: data}]",
    );
    let annotation = "annotations: {container.apparmor.security.beta.kubernetes.io/c: localhost/strict}";
    let spec = spec_of(&text.replace("name: p", &format!("name: p, {annotation}")));
    let container = &spec["containers"][0];
    assert_eq!((&spec["restartPolicy"], &spec["terminationGracePeriodSeconds"]), (&json!("Never"), &json!(1)));
    assert_eq!(spec["securityContext"]["sysctls"][0]["name"], "net.ipv4.conf.eth0/1.forwarding");
    assert_eq!(container["securityContext"]["capabilities"]["drop"], json!(["ALL", "NET_RAW"]));
    assert_eq!(container["securityContext"]["appArmorProfile"]["localhostProfile"], "strict");
    assert_eq!(container["volumeMounts"][0]["mountPath"], "/data");
}

#[test]
fn values_that_ask_for_nothing_pass_quietly() {
    let text = pod(
        "hostUsers: true, automountServiceAccountToken: false, enableServiceLinks: true, resources: {}, affinity: null,
         tolerations: [], nodeName: '', os: {name: linux}, priority: 0, serviceAccountName: default,
         imagePullSecrets: [{name: ''}], securityContext: {supplementalGroupsPolicy: Merge, seLinuxChangePolicy: Recursive}",
        "resources: {limits: {example.com/gpu: 0}}, volumeDevices: [], lifecycle: {}, securityContext: {procMount: Default}",
    );
    assert_eq!(clean(text), clean(pod("", "")));
}

#[test]
fn every_fault_is_found_in_one_pass() {
    let text = "apiVersion: v1\nkind: Pod\nmetadata:\n  name: web\nspec:\n  containers:\n  - name: web\n    imag: nginx\n    \
                ports:\n    - containerPort: 70000\n  restartPolicy: never\n  nodeName: a\n  serviceAccountName: b\n";
    let expected = [
        "f.yaml:8:5: error: spec.containers[0].imag: unknown field; did you mean \"image\"?",
        "f.yaml:10:7: error: spec.containers[0].ports[0].containerPort: 70000 is out of range; use 1 to 65535",
        "f.yaml:11:3: error: spec.restartPolicy: \"never\" is not a supported value; did you mean \"Never\"?",
        "f.yaml:13:3: notice: spec.serviceAccountName: skipped serviceAccountName, nodeName: one machine has no \
         scheduler or service accounts",
    ];
    assert_eq!(messages(&loaded(text)), expected);
}

#[test]
fn faults_of_the_pod() {
    let cases = r#"
        restartPolicy: None => warning: spec.restartPolicy: podward reads None as Never, but Kubernetes refuses it
        activeDeadlineSeconds: 0 => 0 is out of range
        hostNetwork: "true" => expected a boolean, found a string
        hostPID: true, shareProcessNamespace: true => cannot be combined with hostPID
        hostUsers: false, hostNetwork: true => spec.hostUsers: false cannot be combined with hostNetwork
        resources: {limits: {cpu: 1}}, initContainers: [{name: a, image: i, resources: {requests: {cpu: 2}}}] => 1 is less than the 2
        hostname: a.b => "a.b" is not a valid name
        hostAliases: [{ip: 1.2.3}] => not a valid IP address
        dnsPolicy: None => no name server
        dnsConfig: {nameservers: [1.1.1.1, 1.1.1.2, 1.1.1.3, 1.1.1.4]} => too many name servers
        dnsConfig: {searches: ["a b"]} => not a valid search domain
        dnsConfig: {options: [{name: "a\nnameserver"}]} => not a valid resolver option
        initContainers: [{name: c, image: i}] => containers[0].name: "c" is used twice
        initContainers: [{name: a, image: i, readinessProbe: {grpc: {port: 1}}}] => runs to its end cannot have this
        initContainers: [{name: a, image: i, lifecycle: {stopSignal: SIGINT}}] => runs to its end cannot have this
        initContainers: [{name: a, image: i, startupProbe: {grpc: {port: 1}}}] => warning: spec.initContainers[0].startupProbe
        securityContext: {runAsUser: -1} => -1 is out of range
        securityContext: {seccompProfile: {type: Localhost}} => localhostProfile: a required field
        securityContext: {seccompProfile: {type: Localhost, localhostProfile: ../x}} => not a valid relative path
        securityContext: {appArmorProfile: {type: Unconfined, localhostProfile: x}} => only the type Localhost
        securityContext: {windowsOptions: {hostProcess: true}} => error: spec.securityContext.windowsOptions.hostProcess
        securityContext: {sysctls: [{name: vm.swappiness, value: "1"}]} => applies to the whole machine
        securityContext: {sysctls: [{name: net.a, value: "1"}, {name: net/a, value: "2"}]} => is set twice
        hostNetwork: true, securityContext: {sysctls: [{name: net.a, value: "1"}]} => with hostNetwork
        hostIPC: true, securityContext: {sysctls: [{name: kernel.shmmax, value: "1"}]} => with hostIPC
    "#;
    assert_cases(|fields| pod(fields, ""), cases);
    assert_says(&pod("", "").replace("[{name: c, image: i, }]", "[]"), "spec.containers: a required field");
    assert_says(&pod("hostNetwork: true", "ports: [{containerPort: 80, hostPort: 81}]"), "cannot be mapped");
}

#[test]
fn faults_of_a_container() {
    let cases = r#"
        }, {name: d, image: Nginx => "Nginx" is not an image reference: its repository is not in lower case
        }, {name: ../d, image: i => "../d" is not a valid name
        command: sleep 1 => expected a list, found a string
        args: [3600] => args[0]: expected a string, found a number; put the value in quotes
        args: ["a\0"] => holds a NUL
        ports: [{containerPort: 1, name: a}, {containerPort: 2, name: a}] => "a" is used twice
        ports: [{containerPort: 1, hostPort: 80}]}, {name: d, image: i, ports: [{containerPort: 2, hostPort: 80}] => port 80 twice
        env: [{name: A, value: yes}] => found a boolean
        env: [{name: A=B}] => not a valid name for a variable
        env: [{name: A, value: b, valueFrom: {fieldRef: {fieldPath: metadata.name}}}] => cannot be combined with value
        env: [{name: A, valueFrom: {fieldRef: {fieldPath: status.podIp}}}] => did you mean "status.podIP"?
        env: [{name: A, valueFrom: {fieldRef: {fieldPath: metadata.labels}}}] => cannot hold the whole map
        env: [{name: A, valueFrom: {resourceFieldRef: {resource: limits.cpu, divisor: 1Mi}}}] => not a unit
        env: [{name: A, valueFrom: {resourceFieldRef: {resource: limits.cpu, containerName: x}}}] => no container "x"
        envFrom: [{prefix: A}] => set one of configMapRef, secretRef
        resources: {requests: {cpu: 2}, limits: {cpu: 1500m}} => the request of 2 is above the limit of 1500m
        resizePolicy: [{resourceName: gpu, restartPolicy: NotRequired}] => "gpu" is not a supported value
        resizePolicy: [{resourceName: cpu}] => restartPolicy: a required field
        resources: {limits: {memory: 1GB}} => "1GB" is not a quantity
        resources: {limits: {memroy: 1Gi}} => did you mean "memory"?
        resources: {limits: {memory: 512m}} => warning: spec.containers[0].resources.limits.memory: the suffix m
        resources: {requests: {nvidia.com/gpu: 1}} => write only the limit
        resources: {limits: {nvidia.com/gpu: 500m}} => no whole number,
        resources: {limits: {hugepages-2Mi: 3Mi}} => no whole number of pages
        resources: {limits: {kubernetes.io/gpu: 1}} => warning: spec.containers[0].resources.limits["kubernetes.io/gpu"]
        resources: {requests: {ephemeral-storage: 1Gi}, limits: {ephemeral-storage: 1Gi}} => evictionHard
        restartPolicyRules: [{action: Restart, exitCodes: {operator: In, values: [1]}}] => set restartPolicy
        restartPolicy: Never, restartPolicyRules: [{action: Restart}] => exitCodes: a required field
        restartPolicy: Never, restartPolicyRules: [{action: RestartAllContainers, exitCodes: {operator: In}}] => not support
        securityContext: {privileged: true, allowPrivilegeEscalation: false} => contradicts
        securityContext: {capabilities: {drop: [NET_RAWW]}} => did you mean "NET_RAW"?
    "#;
    assert_cases(|fields| pod("", fields), cases);
    let rules = "{action: Restart, exitCodes: {operator: In}}, ".repeat(21);
    assert_says(&pod("", &format!("restartPolicy: Never, restartPolicyRules: [{rules}]")), "too many rules");
}

#[test]
fn faults_of_probes_and_hooks() {
    let cases = r#"
        livenessProbe: {periodSeconds: 1} => set one of exec, httpGet, tcpSocket, grpc
        livenessProbe: {grpc: {port: 1}, tcpSocket: {port: 1}} => cannot be combined
        livenessProbe: {grpc: {port: 1}, successThreshold: 2} => passes on its first success
        livenessProbe: {grpc: {port: 1}, timeoutSeconds: -1} => out of range
        livenessProbe: {grpc: {port: 1}, periodSeconds: 10s} => without quotes or a unit
        livenessProbe: {grpc: {port: 1}, terminationGracePeriodSeconds: 0} => out of range
        readinessProbe: {grpc: {port: 1}, terminationGracePeriodSeconds: 5} => never stops a container
        startupProbe: {exec: {command: []}} => command: a required field
        startupProbe: {grpc: {port: http}} => expected a whole number
        startupProbe: {tcpSocket: {port: "80"}} => a number takes no quotes
        startupProbe: {tcpSocket: {port: http}} => warning: spec.containers[0].startupProbe.tcpSocket.port
        startupProbe: {httpGet: {port: 1, host: "http://a"}} => not a valid host
        startupProbe: {httpGet: {port: 1, path: "/\r\n"}} => control character
        startupProbe: {httpGet: {port: 1, httpHeaders: [{name: "A B", value: c}]}} => not a valid HTTP header name
        startupProbe: {httpGet: {port: 1, httpHeaders: [{name: A, value: "b\nc"}]}} => control character
        lifecycle: {preStop: {sleep: {seconds: 31}}} => longer than the pod's grace period of 30 s
        lifecycle: {postStart: {tcpSocket: {port: 1}}} => warning: spec.containers[0].lifecycle.postStart.tcpSocket
        lifecycle: {stopSignal: SIGNOPE} => not a Linux signal
    "#;
    assert_cases(|fields| pod("", fields), cases);
}

#[test]
fn faults_of_volumes_and_mounts() {
    let volumes = r#"
        }, {name: data => "data" is used twice
        emptyDir: {}, hostPath: {path: /a} => cannot be combined with emptyDir
        emptyDir: {medium: Tape} => use Memory
        emptyDir: {sizeLimit: 1Gi} => notice: spec.volumes[0].emptyDir.sizeLimit
        hostPath: {path: /a/../b} => not a valid host path
        persistentVolumeClaim: {claimName: ../a} => not a valid name
        configMap: {name: a, defaultMode: 644} => write octal with a leading zero
        configMap: {name: a, items: [{key: k, path: a/../../b}]} => not a valid path
        configMap: {name: a, items: [{key: k, path: ./..data}]} => not a valid path
        secret: {secretName: a, items: [{key: k, path: .}]} => not a valid path
        downwardAPI: {items: [{path: a, fieldRef: {fieldPath: status.podIP}}]} => only fields of metadata
        downwardAPI: {items: [{path: a, resourceFieldRef: {resource: limits.cpu}}]} => containerName: a required field
        projected: {sources: [{secret: {name: a, items: [{key: k, path: p}, {key: l, path: ./p}]}}]} => two items write "p"
    "#;
    assert_cases(
        |source| pod(&format!("volumes: [{{name: data, {source}}}]"), "volumeMounts: [{name: data, mountPath: /d}]"),
        volumes,
    );

    let mounts = r#"
        }, {name: date, mountPath: /e => the pod has no volume "date"; did you mean "data"?
        }, {name: data, mountPath: /d => mounted on twice
        subPath: /etc => not a valid relative path
        subPathExpr: $(A)/.. => not a valid relative path
        subPath: a, subPathExpr: b => cannot be combined with subPath
        mountPropagation: Bidirectional => only for privileged containers
        readOnly: true, recursiveReadOnly: IfPossible => notice: spec.containers[0].volumeMounts[0].recursiveReadOnly
    "#;
    assert_cases(
        |more| pod("volumes: [{name: data}]", &format!("volumeMounts: [{{name: data, mountPath: /d, {more}}}]")),
        mounts,
    );
}
