//! A cluster as kubectl sees it. Nothing here needs the cluster to be on this machine.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use super::image::Image;
use super::manifest::{Manifest, manifest, shell};
use super::pod::{Place, Pod};
use super::process::command;
use super::status::Status;
use super::wait::wait_until;

#[derive(Clone)]
pub struct Kube {
    kubeconfig: PathBuf,
    pub namespace: String,
    /// The Node that podward runs.
    pub node: String,
    /// Whether the workloads' journal and switches are reached through a pod, and not on this machine's disk.
    pub(super) is_remote: bool,
}

/// Runs a scenario against the cluster that `PODWARD_TEST_KUBECONFIG` names, or else against one made for it.
/// Either way it gets no more than a kubeconfig and a Node's name.
pub fn on_any_cluster(scenario: impl FnOnce(&Kube)) {
    let Some(kubeconfig) = std::env::var_os("PODWARD_TEST_KUBECONFIG") else {
        return super::on_cluster(|_, plane, _| play(plane.kube.kubeconfig.clone(), &plane.kube.node, scenario));
    };
    let variable = |name| std::env::var(name).unwrap_or_else(|_| panic!("set {name} too; see docs/testing.md"));
    let import = command("sh", &["-c", &variable("PODWARD_TEST_IMPORT")]);
    run(import, &Image::docker_tar(&[Image::workload()])).expect("the workload's image is imported");
    play(kubeconfig.into(), &variable("PODWARD_TEST_NODE"), scenario);
}

fn play(kubeconfig: PathBuf, node: &str, scenario: impl FnOnce(&Kube)) {
    let namespace = format!("podward-test-{:08x}", fastrand::u32(..));
    let kube = Kube { is_remote: true, ..Kube::new(kubeconfig, &namespace, node) };
    kube.ask(&format!("create namespace {namespace}"));
    kube.wait_until_namespace_is_usable();
    let reader = manifest("reader").grace(1).app(shell("app", ": > /shared/journal; exec sleep 1000000"));
    kube.apply(&[kube.pinned(reader).object()]);
    kube.pod("reader").wait_until_ready();
    scenario(&kube);
    kube.ask(&format!("delete namespace {namespace} --wait=false"));
}

/// The stdout of a command that succeeds, or all the output of one that fails.
fn run(mut command: Command, input: &[u8]) -> Result<String, String> {
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = piped.spawn().expect("the program starts");
    let _ = child.stdin.take().expect("stdin is piped").write_all(input);
    let output = child.wait_with_output().expect("it is our child");
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    if output.status.success() { Ok(stdout) } else { Err(format!("{}: {stdout}{stderr}", output.status)) }
}

/// A kubectl that runs beside the test, and ends with it.
pub struct Background {
    child: Child,
    output: tempfile::NamedTempFile,
}

impl Background {
    pub fn spawn(mut command: Command) -> Self {
        let output = tempfile::NamedTempFile::new().expect("there is a folder for temporary files");
        let to_output = || output.as_file().try_clone().expect("a descriptor is free");
        let child = command.stdin(Stdio::piped()).stdout(to_output()).stderr(to_output()).spawn();
        Self { child: child.expect("the program starts"), output }
    }

    pub fn output(&self) -> String {
        super::paths::read(self.output.path())
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        wait_until(&format!("{text:?} from kubectl"), || self.output().contains(text));
    }

    pub fn type_in(&mut self, text: &str) {
        self.child.stdin.as_mut().expect("stdin is piped").write_all(text.as_bytes()).expect("it reads");
    }

    #[track_caller]
    pub fn exit_code(&mut self) -> Option<i32> {
        super::wait::wait_for("the end of kubectl", || self.child.try_wait().ok()?).code()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        if std::thread::panicking() {
            println!("--- a kubectl in the background ---\n{}", self.output());
        }
    }
}

impl Kube {
    pub(super) fn new(kubeconfig: PathBuf, namespace: &str, node: &str) -> Self {
        Self { kubeconfig, namespace: namespace.into(), node: node.into(), is_remote: false }
    }

    pub fn kubeconfig(&self) -> &std::path::Path {
        &self.kubeconfig
    }

    /// The words are split at spaces.
    pub fn command(&self, words: &str) -> Command {
        let mut kubectl = command("kubectl", &["--namespace", &self.namespace, "--cache-dir", ""]);
        kubectl.arg("--kubeconfig").arg(&self.kubeconfig).args(words.split(' '));
        kubectl
    }

    pub fn attempt(&self, words: &str) -> Result<String, String> {
        self.feed(words, "")
    }

    pub fn feed(&self, words: &str, input: &str) -> Result<String, String> {
        run(self.command(words), input.as_bytes())
    }

    #[track_caller]
    pub fn ask(&self, words: &str) -> String {
        self.attempt(words).unwrap_or_else(|error| panic!("kubectl {words}: {error}"))
    }

    pub fn spawn(&self, words: &str) -> Background {
        Background::spawn(self.command(words))
    }

    /// Null if there is no such object.
    pub fn get(&self, what: &str) -> Value {
        self.attempt(&format!("get {what} -o json")).map_or(Value::Null, |json| parse(&json))
    }

    #[track_caller]
    pub fn apply(&self, objects: &[Value]) {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        self.feed("apply --validate=false -f -", &list.to_string()).expect("the objects are applied");
    }

    /// The output of a shell script in a pod's container `app`.
    #[track_caller]
    pub fn sh(&self, pod: &str, script: &str) -> String {
        let mut exec = self.command(&format!("exec {pod} -c app -- sh -c"));
        exec.arg(script);
        run(exec, &[]).unwrap_or_else(|error| panic!("{script} in {pod}: {error}"))
    }

    pub fn pinned(&self, manifest: Manifest) -> Manifest {
        manifest.with(json!({"nodeSelector": {"kubernetes.io/hostname": self.node}}))
    }

    pub fn pod(&self, name: &str) -> Pod {
        Pod { name: name.into(), place: Place::Cluster(self.clone()) }
    }

    /// Creates the pod on podward's Node.
    pub fn add(&self, manifest: Manifest) -> Pod {
        self.apply(&[self.pinned(manifest.clone()).object()]);
        self.pod(manifest.name())
    }

    /// The same, and waits until the pod is ready and its workloads can be signalled.
    #[track_caller]
    pub fn start(&self, manifest: Manifest) -> Pod {
        self.add(manifest.clone()).wait_until_started(&manifest)
    }

    /// `found` is given the items of a list.
    #[track_caller]
    pub fn wait_for_items<T>(&self, what: &str, found: impl Fn(Vec<Value>) -> Option<T>) -> T {
        super::wait::wait_for(what, || found(self.get(what)["items"].as_array()?.clone()))
    }

    /// The pods of a workload, once it has so many and all are ready.
    #[track_caller]
    pub fn wait_for_replicas(&self, app: &str, count: usize) -> Vec<Status> {
        self.wait_for_items(&format!("pods -l app={app}"), |items| {
            let pods: Vec<Status> = items.into_iter().map(Status).collect();
            (pods.len() == count && pods.iter().all(|pod| pod.is_ready() && !pod.is_being_deleted())).then_some(pods)
        })
    }

    /// Waits for an Event about that object whose count is at least `count`.
    #[track_caller]
    pub fn wait_for_event(&self, name: &str, reason: &str, count: u64) -> String {
        self.wait_for_items(&format!("events --field-selector involvedObject.name={name},reason={reason}"), |events| {
            let event = events.iter().find(|event| event["count"].as_u64() >= Some(count))?;
            event["message"].as_str().map(str::to_owned)
        })
    }

    /// `subject` is such as `--user=name`.
    pub fn grant(&self, cluster_role: &str, subject: &str) {
        let name = format!("test-{:08x}", fastrand::u32(..));
        self.ask(&format!("create clusterrolebinding {name} --clusterrole={cluster_role} {subject}"));
    }

    pub(super) fn wait_until_namespace_is_usable(&self) {
        wait_until("the namespace's account", || self.attempt("get sa/default configmap/kube-root-ca.crt").is_ok());
    }

    #[track_caller]
    pub fn wait_for_node(&self, name: &str) {
        wait_until(&format!("a Ready Node {name} that takes pods"), || {
            let node = Status(self.get(&format!("node {name}")));
            node.condition("Ready").starts_with("True")
                && !node.0["spec"]["taints"].to_string().contains("node.kubernetes.io/")
        });
    }
}

fn parse(json: &str) -> Value {
    serde_json::from_str(json).expect("kubectl prints JSON")
}
