//! Terse builders for Pod manifests. `with` sets any field that has no shorthand.

use std::fmt;

use serde_json::{Value, json};

use super::image::{GATEWAY_IMAGE, WORKLOAD_IMAGE};
use super::paths;

/// The port of [`Container::listening`].
pub const HTTP_PORT: u16 = 8080;

#[derive(Clone)]
pub struct Manifest(Value);

#[derive(Clone)]
pub struct Container(Value);

/// The action of a hook or a probe, with the probe's timings.
#[derive(Clone)]
pub struct Handler(Value);

/// Objects merge and lists are joined; anything else is replaced.
pub fn merge(base: &mut Value, addition: Value) {
    match (base, addition) {
        (Value::Object(base), Value::Object(fields)) => {
            fields.into_iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value));
        }
        (Value::Array(base), Value::Array(elements)) => base.extend(elements),
        (base, addition) => *base = addition,
    }
}

pub fn manifest(name: &str) -> Manifest {
    let volumes = json!([{"name": "shared", "hostPath": {"path": paths::SHARED}}]);
    Manifest(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {"volumes": volumes}}))
}

/// A pod whose one container is a workload named `app`.
pub fn plain_manifest(name: &str) -> Manifest {
    manifest(name).app(workload("app"))
}

impl Manifest {
    pub fn name(&self) -> &str {
        self.0["metadata"]["name"].as_str().expect("a manifest has a name")
    }

    /// Merges fields into `spec`.
    pub fn with(mut self, fields: Value) -> Self {
        merge(&mut self.0["spec"], fields);
        self
    }

    pub fn metadata(mut self, fields: Value) -> Self {
        merge(&mut self.0["metadata"], fields);
        self
    }

    pub fn app(self, container: Container) -> Self {
        self.container("containers", container)
    }

    pub fn init(self, container: Container) -> Self {
        self.container("initContainers", container)
    }

    pub fn sidecar(self, container: Container) -> Self {
        self.init(container.restart("Always"))
    }

    fn container(self, list: &str, container: Container) -> Self {
        let name = format!("{} {}", self.name(), container.name());
        let container = container.with(json!({
            "env": [{"name": "WORKLOAD_NAME", "value": name}],
            "volumeMounts": [{"name": "shared", "mountPath": "/shared"}],
        }));
        self.with(json!({list: [container.0]}))
    }

    pub fn restart(self, policy: &str) -> Self {
        self.with(json!({"restartPolicy": policy}))
    }

    pub fn grace(self, seconds: u64) -> Self {
        self.with(json!({"terminationGracePeriodSeconds": seconds}))
    }

    /// Writes the manifest outside the agent's folder, and returns the path.
    pub fn save(&self) -> String {
        paths::write(format!("{}.json", self.name()), self.to_string())
    }

    /// The names of the containers that write `start` to the journal.
    pub(super) fn workloads(&self) -> Vec<String> {
        let lists = ["initContainers", "containers"].map(|list| self.0["spec"][list].as_array());
        let containers = lists.into_iter().flatten().flatten().cloned().map(Container);
        containers.filter(|container| container.0["command"][0] == "/workload").map(|it| it.name().into()).collect()
    }
}

impl fmt::Display for Manifest {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        writeln!(formatter, "{:#}", self.0)
    }
}

/// A container that runs whatever its image says.
pub fn container(name: &str, image: &str) -> Container {
    Container(json!({"name": name, "image": image}))
}

/// Runs until it is signalled, and then exits 0.
pub fn workload(name: &str) -> Container {
    container(name, WORKLOAD_IMAGE).with(json!({"command": ["/workload", "run"]}))
}

pub fn shell(name: &str, script: &str) -> Container {
    container(name, WORKLOAD_IMAGE).with(json!({"command": ["sh", "-c", script]}))
}

/// Serves gRPC health and HTTPS. The test must import `Image::gateway()`.
pub fn gateway(name: &str) -> Container {
    container(name, GATEWAY_IMAGE).with(json!({"command": ["/gateway"]}))
}

/// Waits for ever, for an image that is absent and may not be pulled.
pub fn never_starting(name: &str) -> Container {
    workload(name).image("podward.test/absent:1").pull("Never")
}

impl Container {
    fn name(&self) -> &str {
        self.0["name"].as_str().expect("a container has a name")
    }

    pub fn with(mut self, fields: Value) -> Self {
        merge(&mut self.0, fields);
        self
    }

    /// Passes an option to the workload; `integration/programs/run.rs` lists them.
    pub fn option(self, name: &str, value: impl ToString) -> Self {
        self.with(json!({"args": [name, value.to_string()]}))
    }

    /// What each run does, such as `1,1,stay`.
    pub fn exits(self, plan: impl ToString) -> Self {
        self.option("--exits", plan)
    }

    pub fn exits_after(self, seconds: f64, plan: impl ToString) -> Self {
        self.exits(plan).option("--exit-after", seconds)
    }

    /// Takes that long to exit after a signal.
    pub fn lingers(self, seconds: f64) -> Self {
        self.option("--linger", seconds)
    }

    /// Writes signals down, but ends only by SIGKILL or by `Pod::exit`.
    pub fn ignores_signals(self) -> Self {
        self.lingers(1e6)
    }

    pub fn listening(self) -> Self {
        self.option("--listen", HTTP_PORT)
    }

    pub fn image(self, image: &str) -> Self {
        self.with(json!({"image": image}))
    }

    pub fn pull(self, policy: &str) -> Self {
        self.with(json!({"imagePullPolicy": policy}))
    }

    pub fn restart(self, policy: &str) -> Self {
        self.with(json!({"restartPolicy": policy}))
    }

    pub fn post_start(self, handler: Handler) -> Self {
        self.with(json!({"lifecycle": {"postStart": handler.0}}))
    }

    pub fn pre_stop(self, handler: Handler) -> Self {
        self.with(json!({"lifecycle": {"preStop": handler.0}}))
    }

    pub fn startup(self, handler: Handler) -> Self {
        self.probe("startupProbe", handler)
    }

    pub fn liveness(self, handler: Handler) -> Self {
        self.probe("livenessProbe", handler)
    }

    pub fn readiness(self, handler: Handler) -> Self {
        self.probe("readinessProbe", handler)
    }

    /// Unless the handler says otherwise, a probe runs every second, with a time-out that a busy machine cannot trip.
    fn probe(self, kind: &str, handler: Handler) -> Self {
        self.with(json!({kind: {"periodSeconds": 1, "timeoutSeconds": 20}})).with(json!({kind: handler.0}))
    }
}

pub fn exec(command: &[&str]) -> Handler {
    Handler(json!({"exec": {"command": command}}))
}

/// Writes `hook <name>` and `hook-done <name>` to the journal.
pub fn exec_hook(name: &str) -> Handler {
    exec(&["/workload", "hook", name])
}

pub fn sleep_hook(seconds: u64) -> Handler {
    Handler(json!({"sleep": {"seconds": seconds}}))
}

/// Answers as the switch says, and writes `probe <switch> <answer>` to the journal.
pub fn exec_probe(switch: &str) -> Handler {
    exec(&["/workload", "probe", switch])
}

/// A listening workload answers as the switch says, and writes `http <switch> <answer>` to the journal.
pub fn http(switch: &str) -> Handler {
    Handler(json!({"httpGet": {"path": format!("/{switch}"), "port": HTTP_PORT}}))
}

pub fn tcp(port: impl Into<Value>) -> Handler {
    Handler(json!({"tcpSocket": {"port": port.into()}}))
}

/// Asks a [`gateway`] about a service; the empty name is the whole server.
pub fn grpc(service: &str) -> Handler {
    Handler(json!({"grpc": {"port": 9000, "service": service}}))
}

impl Handler {
    pub fn with(mut self, fields: Value) -> Self {
        merge(&mut self.0, fields);
        self
    }

    /// Merges fields into `httpGet`.
    pub fn request(self, fields: Value) -> Self {
        self.with(json!({"httpGet": fields}))
    }

    /// How long an [`exec_hook`] takes.
    pub fn taking(self, seconds: f64) -> Self {
        self.with(json!({"exec": {"command": ["--takes", seconds.to_string()]}}))
    }

    /// Makes an [`exec_hook`] exit 1.
    pub fn failing(self) -> Self {
        self.with(json!({"exec": {"command": ["--code", "1"]}}))
    }

    pub fn delay(self, seconds: u64) -> Self {
        self.with(json!({"initialDelaySeconds": seconds}))
    }

    pub fn period(self, seconds: u64) -> Self {
        self.with(json!({"periodSeconds": seconds}))
    }

    pub fn timeout(self, seconds: u64) -> Self {
        self.with(json!({"timeoutSeconds": seconds}))
    }

    pub fn failures(self, threshold: u64) -> Self {
        self.with(json!({"failureThreshold": threshold}))
    }

    pub fn successes(self, threshold: u64) -> Self {
        self.with(json!({"successThreshold": threshold}))
    }

    pub fn grace(self, seconds: u64) -> Self {
        self.with(json!({"terminationGracePeriodSeconds": seconds}))
    }
}
