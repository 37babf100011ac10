//! A life for a pod: its start, some probes' verdicts, a restart, and an end.

use serde_json::Value;

use super::dice::Dice;
use crate::differential::case::{Goal, Look, Step, Trouble, containers, items, text};

/// Read inside each container. Those of the other cgroup version are absent under both agents.
const VALUES: &str = "/proc/self/oom_score_adj /proc/self/cgroup /proc/self/limits /proc/sys/kernel/hostname \
    /proc/sys/kernel/shm_rmid_forced /proc/sys/net/core/somaxconn /proc/sys/net/ipv4/ip_local_port_range \
    /proc/sys/net/ipv4/ip_unprivileged_port_start /proc/sys/net/ipv4/ping_group_range /proc/sys/net/ipv4/tcp_fin_timeout";
pub const CGROUP_FILES: &str = "cpu/cpu.shares cpu/cpu.cfs_quota_us cpu/cpu.cfs_period_us memory/memory.limit_in_bytes \
    memory/memory.memsw.limit_in_bytes memory/memory.soft_limit_in_bytes pids/pids.max \
    cpu.weight cpu.max memory.max memory.swap.max memory.oom.group pids.max";
const TREES: &str = "/v /etc /var/run/secrets /tmp /dev/termination-log /dev/shm";
/// Every rule restarts on this code, and none on 0 or 2.
const RESTART_CODE: i32 = 42;

struct Script<'a> {
    dice: &'a mut Dice,
    spec: &'a Value,
    before: Vec<Step>,
    steps: Vec<Step>,
    /// Of the containers whose turn has come.
    looks: Vec<(&'a Value, Look)>,
}

pub fn steps(dice: &mut Dice, spec: &Value, trouble: Option<Trouble>) -> Vec<Step> {
    let mut script = Script { dice, spec, before: vec![], steps: vec![Step::Create], looks: vec![] };
    match trouble {
        Some(Trouble::UnsafeSysctl) => script.steps.push(Step::Until(Goal::Refused)),
        _ => script.live(trouble),
    }
    script.before.into_iter().chain(script.steps).collect()
}

fn set(container: &Value, switch: &'static str, answer: impl ToString) -> Step {
    Step::Set { container: text(&container["name"]).into(), switch, answer: answer.to_string() }
}

/// Whether a switch decides this probe's verdict. Nothing fails a `tcpSocket`.
fn is_steered(container: &Value, switch: &str) -> bool {
    let probe = &container[format!("{switch}Probe")];
    probe.is_object() && probe["tcpSocket"].is_null()
}

/// A server that passes also writes down the request.
fn pass(container: &Value) -> &'static str {
    if container["ports"].is_array() { "headers" } else { "pass" }
}

impl<'a> Script<'a> {
    fn live(&mut self, trouble: Option<Trouble>) {
        for container in containers(self.spec) {
            for switch in ["startup", "readiness"].into_iter().filter(|switch| is_steered(container, switch)) {
                self.before.push(set(container, switch, "fail"));
            }
            self.before.push(set(container, "pre-stop", "headers"));
        }
        for container in items(&self.spec["initContainers"]) {
            if container["restartPolicy"] == "Always" {
                self.start(container);
                self.pass_startup(container);
            } else if !self.run_init(container, trouble.is_none()) {
                return;
            }
        }
        let mut apps: Vec<&Value> = items(&self.spec["containers"]).iter().collect();
        if let Some(trouble) = trouble.filter(|trouble| *trouble != Trouble::Deadline) {
            let state = match trouble {
                Trouble::MissingImage => "waiting ErrImageNeverPull",
                Trouble::MissingProgram => "terminated StartError 128",
                _ => "waiting CreateContainerConfigError",
            };
            self.show(apps.pop().expect("a pod has an app"), state);
            if trouble == Trouble::MissingProgram && apps.is_empty() {
                return self.until(Goal::Over);
            }
        }
        apps.iter().for_each(|app| self.start(app));
        self.until(Goal::Containers);
        apps.iter().for_each(|app| self.pass_startup(app));
        self.serve(trouble.is_none());
        if trouble == Some(Trouble::Deadline) {
            return self.end_with(Step::Expire);
        }
        let can_end = trouble.is_none_or(|trouble| trouble == Trouble::MissingProgram)
            && apps.iter().all(|app| self.policy(app) != "Always");
        if can_end && self.dice.chance(80) { self.finish(&apps) } else { self.steps.push(Step::Delete) }
    }

    fn policy(&self, container: &'a Value) -> &'a str {
        container["restartPolicy"].as_str().or(self.spec["restartPolicy"].as_str()).unwrap_or("Always")
    }

    fn look(&mut self, container: &'a Value) -> &mut Look {
        let name = text(&container["name"]);
        let known = self.looks.iter().position(|(_, look)| look.container == name);
        let index = known.unwrap_or_else(|| {
            let look =
                Look { container: name.into(), state: String::new(), restarts: 0, is_started: false, is_ready: false };
            self.looks.push((container, look));
            self.looks.len() - 1
        });
        &mut self.looks[index].1
    }

    fn show(&mut self, container: &'a Value, state: &str) -> &mut Look {
        let look = self.look(container);
        (look.state, look.is_started, look.is_ready) = (state.into(), false, false);
        look
    }

    fn until(&mut self, goal: fn(Vec<Look>) -> Goal) {
        self.steps.push(Step::Until(goal(self.looks.iter().map(|(_, look)| look.clone()).collect())));
    }

    fn running(&self) -> Vec<&'a Value> {
        self.looks.iter().filter(|(_, look)| look.state == "running").map(|(container, _)| *container).collect()
    }

    /// Until then it cannot answer a signal or a request.
    fn hear_start(&mut self, container: &'a Value) {
        let event = if container["ports"].is_array() { "listen" } else { "start" };
        let Look { container, restarts, .. } = self.look(container).clone();
        self.steps.push(Step::Hear { container, event, times: restarts as usize + 1 });
    }

    /// The order, and the wait for its report.
    fn observation(&mut self, container: &'a Value) -> [Step; 2] {
        let mut orders = Vec::new();
        if self.dice.chance(40) {
            let file = container["terminationMessagePath"].as_str().unwrap_or("/dev/termination-log");
            orders.push(format!("write {} {file}", self.dice.pick(&[10, 10, 5000])));
        }
        for mount in items(&container["volumeMounts"]).iter().filter(|mount| mount["name"] != "shared") {
            orders.push(format!(
                "write 4 /{}/{}",
                text(&mount["mountPath"]).trim_start_matches('/'),
                text(&container["name"])
            ));
        }
        orders.extend(VALUES.split(' ').map(|file| format!("read {file}")));
        orders.extend(CGROUP_FILES.split(' ').map(|file| format!("read /sys/fs/cgroup/{file}")));
        // The node's own /dev/shm is not the pod's doing.
        let trees = TREES.split(' ').filter(|tree| *tree != "/dev/shm" || self.spec["hostIPC"] != true);
        orders.extend(trees.map(|tree| format!("walk {tree}")));
        let Look { container: name, restarts, .. } = self.look(container).clone();
        let report = format!("run {restarts}");
        orders.push(format!("report {report}"));
        [set(container, "observe", orders.join("\n")), Step::Collect { container: name, report }]
    }

    fn observe(&mut self, container: &'a Value) {
        self.hear_start(container);
        let observation = self.observation(container);
        self.steps.extend(observation);
    }

    /// Returns whether the pod goes on.
    fn run_init(&mut self, init: &'a Value, may_fail: bool) -> bool {
        if self.dice.chance(45) {
            let [order, collect] = self.observation(init);
            self.before.extend([order, set(init, "exit", 0)]);
            self.steps.push(collect);
        } else {
            self.show(init, "running").is_started = true;
            self.until(Goal::Containers);
            self.observe(init);
            if may_fail && self.dice.chance(40) {
                if self.policy(init) == "Never" {
                    self.show(init, "terminated Error 2");
                    self.end_with(set(init, "exit", 2));
                    return false;
                }
                self.restart(init);
            }
            self.steps.push(set(init, "exit", 0));
        }
        self.show(init, "terminated Completed 0").is_ready = true;
        true
    }

    fn start(&mut self, container: &'a Value) {
        let look = self.show(container, "running");
        look.is_started = !is_steered(container, "startup");
        look.is_ready = look.is_started && !is_steered(container, "readiness");
    }

    fn pass_startup(&mut self, container: &'a Value) {
        if is_steered(container, "startup") {
            self.until(Goal::Containers);
            self.steps.push(set(container, "startup", pass(container)));
            let look = self.look(container);
            (look.is_started, look.is_ready) = (true, !is_steered(container, "readiness"));
        }
    }

    fn set_readiness(&mut self, container: &'a Value, is_ready: bool) {
        self.steps.push(set(container, "readiness", if is_ready { pass(container) } else { "fail" }));
        self.look(container).is_ready = is_ready;
        self.until(Goal::Containers);
    }

    fn restart(&mut self, container: &'a Value) {
        self.steps.push(set(container, "exit", RESTART_CODE));
        self.look(container).restarts += 1;
        self.until(Goal::Containers);
        self.observe(container);
    }

    /// What happens while all run.
    fn serve(&mut self, may_restart: bool) {
        self.until(Goal::Containers);
        let running = self.running();
        for &container in &running {
            self.observe(container);
            if let Some(port) = container["ports"][0]["hostPort"].as_u64() {
                self.steps.push(Step::Knock { port: port as u16 });
            }
            if is_steered(container, "readiness") {
                self.set_readiness(container, true);
            }
        }
        for &container in &running {
            let restarts = self.policy(container) != "Never" || container["restartPolicyRules"].is_array();
            if may_restart && restarts && self.dice.chance(20) {
                self.restart(container);
            } else if is_steered(container, "readiness") && self.dice.chance(30) {
                self.set_readiness(container, false);
            }
        }
    }

    fn finish(&mut self, apps: &[&'a Value]) {
        for (index, &app) in apps.iter().enumerate() {
            let is_final = self.policy(app) == "Never";
            let (cause, state) = if is_final && app["livenessProbe"]["exec"].is_object() {
                (set(app, "liveness", "fail"), "terminated Completed 0")
            } else if is_final && self.dice.chance(60) {
                (set(app, "exit", 2), "terminated Error 2")
            } else {
                (set(app, "exit", 0), "terminated Completed 0")
            };
            self.show(app, state);
            if index + 1 == apps.len() {
                return self.end_with(cause);
            }
            self.steps.push(cause);
            self.until(Goal::Containers);
        }
    }

    /// What still runs is stopped once that step has ended the pod.
    fn end_with(&mut self, cause: Step) {
        for container in self.running() {
            self.hear_start(container);
        }
        self.steps.push(cause);
        self.looks.retain(|(_, look)| look.state != "running");
        self.until(Goal::Over);
    }
}
