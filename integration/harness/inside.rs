//! Looking around from inside a container.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use super::containerd::ctr;
use super::manifest::{Container, shell};
use super::node::Node;
use super::paths;
use super::pod::Pod;

const CHECKER: &str = r#"
while [ $# -gt 0 ]; do
  found=$(eval "$1" 2>&1)
  found=$(set -f; echo $found)
  case $found in $2) ;; *) echo "'$1' gave '$found', not '$2'" | tee -a /dev/termination-log; code=1 ;; esac
  shift 2
done
exit ${code:-0}"#;

/// A container that runs each command, and fails unless its output matches the shell pattern beside it. The output
/// includes stderr, and each run of white space in it is one space.
pub fn checking(name: &str, checks: &[(&str, &str)]) -> Container {
    let unexpanded = |text: &str| text.replace('$', "$$");
    let words = checks.iter().flat_map(|(command, expected)| [*command, *expected]);
    let args: Vec<String> = ["checker"].into_iter().chain(words).map(unexpanded).collect();
    shell(name, &unexpanded(CHECKER)).with(json!({"args": args}))
}

impl Node {
    /// Runs the objects to their end, which every container must reach with exit code 0.
    #[track_caller]
    pub fn assert_all_succeed(&self, objects: &[Value]) {
        let output = self.run_all(objects).finish();
        assert_eq!(output.code, Some(0), "{}", output.stdout);
        assert!(!output.events("container_exited").is_empty(), "no container ran");
    }
}

impl Pod {
    /// What a script prints in a running container. It must succeed.
    #[track_caller]
    pub fn inside(&self, container: &str, script: &str) -> String {
        static EXECS: AtomicUsize = AtomicUsize::new(0);
        let (exec_id, status) = (EXECS.fetch_add(1, Ordering::Relaxed).to_string(), self.container(container));
        // ctr can lose the output of a short command.
        let script = format!("({script}) > /shared/inside");
        ctr(paths::CONTAINERD_SOCKET, &["tasks", "exec", "--exec-id", &exec_id, status.id(), "sh", "-c", &script]);
        paths::read(format!("{}/inside", paths::SHARED)).trim_end().to_owned()
    }
}
