//! The controller and the store, step by step, against pods that do as the test says.

mod cron_jobs;
mod eviction;
mod identity;
mod jobs;
mod kubelet;
mod names_and_room;
mod orphans;
mod replicas;
mod resizing;
mod services;

use super::*;
use crate::manifest::{self, Document};
use crate::pod::{End, EventKind, Eviction, Progress, Stage, Wall, human};
use crate::simulation::agent::disk::ModelDisk;

const MAX_FINISHED: usize = 5;

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// An object named `w`, perhaps others, and their pods. The tests tell versions of a template apart by the image.
struct World {
    kind: &'static str,
    others: Vec<Document>,
    store: Store,
    disk: ModelDisk,
    controller: Controller,
    pods: BTreeMap<String, PodInfo>,
    problems: BTreeMap<String, Vec<Problem>>,
    data: BTreeMap<String, Vec<Arc<Object>>>,
    /// What the controller has done since the last step: `-name` is a delete, `-name:image` that of a predecessor, `+name:image` a new pod, `!name` one
    /// that is refused, `^name:grace` one that is evicted, `=name` one that is given its data, `name:Reason` a pending resize, and `~name` an orphan that is removed.
    done: Vec<String>,
    events: Vec<Event>,
    missing_image: &'static str,
    now: Now,
}

fn document(text: &str) -> Document {
    manifest::load("f", text.as_bytes()).into_documents().pop().expect(text)
}

/// `image` may go on with more of the container and the pod.
fn object(kind: &str, name: &str, image: &str, spec: &str) -> Document {
    let (version, policy, selector) = match kind {
        "Job" | "CronJob" => ("batch/v1", "Never", ""),
        _ => ("apps/v1", "Always", "selector: {matchLabels: {a: b}},"),
    };
    let (image, more) = image.split_once(';').unwrap_or((image, ""));
    let pod = format!("{{restartPolicy: {policy}, containers: [{{name: c, image: {image}}}], {more}}}");
    if kind == "Pod" {
        return document(&format!("{{apiVersion: v1, kind: Pod, metadata: {{name: {name}, {spec}}}, spec: {pod}}}"));
    }
    let template = format!("template: {{metadata: {{labels: {{a: b}}}}, spec: {pod}}}");
    let spec = match kind {
        "CronJob" => format!("{{jobTemplate: {{spec: {{backoffLimit: 0, {template}}}}}, {spec}}}"),
        _ => format!("{{{selector} {template}, {spec}}}"),
    };
    document(&format!("{{apiVersion: {version}, kind: {kind}, metadata: {{name: {name}}}, spec: {spec}}}"))
}

fn controller(max_pods: usize) -> Controller {
    let capacity = Capacity {
        pods: max_pods,
        millicores: 1000,
        memory: 1 << 30,
        storage: 1 << 30,
        allowed_unsafe_sysctls: Vec::new(),
    };
    let (owner_id, max_restart_delay) = ("owner".into(), seconds(30));
    let mut controller = Controller::new(Settings {
        owner_id,
        node_name: None,
        capacity,
        max_restart_delay,
        max_finished_pods: MAX_FINISHED,
        min_ready_without_probe: Duration::ZERO,
        time_zone: TimeZone::UTC,
    });
    controller.listed(None);
    controller
}

impl World {
    fn new(kind: &'static str, spec: &str) -> Self {
        Self::with_room(kind, spec, 110)
    }

    fn with_room(kind: &'static str, spec: &str, max_pods: usize) -> Self {
        let (others, disk, pods, problems, data, done, now): (_, ModelDisk, _, _, _, _, _) = Default::default();
        let (store, controller) = (Store::load(&disk, "/home".as_ref()), controller(max_pods));
        let mut world = Self {
            kind,
            others,
            store,
            disk,
            controller,
            pods,
            problems,
            data,
            done,
            events: Vec::new(),
            missing_image: "missing",
            now,
        };
        world.edit("v1", spec);
        world
    }

    fn key(&self) -> ObjectKey {
        object(self.kind, "w", "v1", if self.kind == "CronJob" { "schedule: '@daily'" } else { "" })
            .key
            .known()
            .unwrap()
            .clone()
    }

    fn edit(&mut self, image: &str, spec: &str) -> &mut Self {
        let documents = [object(self.kind, "w", image, spec)].into_iter().chain(self.others.clone()).collect();
        let files = vec![("/f".into(), manifest::FileState::Valid(documents, Vec::new()))];
        self.store.update_folder("/".as_ref(), manifest::FolderUpdate { files, ..Default::default() });
        self
    }

    /// It has yet to read the folder.
    fn restart_agent(&mut self) -> &mut Self {
        (self.store, self.controller) = (Store::load(&self.disk, "/home".as_ref()), controller(110));
        self.pods.keys().cloned().collect::<Vec<_>>().iter().for_each(|name| self.tell(name));
        self
    }

    fn tell(&mut self, name: &str) {
        let key = PodKey { namespace: "default".into(), name: name.into() };
        self.controller.pod_changed(&key, self.pods.get(name).cloned(), self.now);
    }

    /// Does what the workers and the disk would, until the controller rests.
    fn settle(&mut self) {
        loop {
            for job in self.store.start_batches(self.now.boot) {
                self.store.finish_batch(job.run(&self.disk), self.now.boot);
            }
            self.store.take_changes().into_iter().for_each(|change| self.controller.store_changed(change));
            let mut actions = self.controller.update_services(&self.store, self.now);
            actions.extend(self.controller.reconcile(&self.store, self.now));
            let names: Vec<_> = actions.into_iter().filter_map(|action| self.act(action)).collect();
            names.iter().for_each(|name| self.tell(name));
            if self.controller.is_idle() && !self.controller.services.is_due() && self.store.deadline().is_none() {
                return;
            }
        }
    }

    /// Returns the pod that it changed.
    fn act(&mut self, action: Action) -> Option<String> {
        match action {
            Action::Create(NewPod { uid, pod, origin, entry }) => {
                let (name, is_refused) = (pod.metadata.name.clone(), matches!(entry, Entry::Refused(_)));
                self.done.push(if is_refused {
                    format!("!{name}")
                } else {
                    format!("+{name}:{}", pod.spec.containers[0].image)
                });
                let progress = Progress { accepted: self.now, ..Progress::default() };
                self.pods.insert(
                    name.clone(),
                    PodInfo { uid, pod, origin, is_refused, is_deleted: false, stage: Stage::Active, progress },
                );
                return Some(name);
            }
            Action::Update { key, pod, origin } => {
                self.pods.entry(key.name.clone()).and_modify(|info| (info.pod, info.origin) = (pod, origin));
                return Some(key.name);
            }
            Action::Send(PodKey { name, .. }, Input::Delete(_)) => {
                let pod = self.pods.get_mut(&name)?;
                let has_changed = !std::mem::replace(&mut pod.is_deleted, true);
                let is_beside = name != pod.pod.metadata.name;
                let label = if is_beside {
                    format!("{}:{}", pod.pod.metadata.name, pod.pod.spec.containers[0].image)
                } else {
                    name.clone()
                };
                self.done.extend(has_changed.then(|| format!("-{label}")));
                return Some(name);
            }
            Action::Send(PodKey { name, .. }, Input::ResizePending(pending)) => {
                let progress = &mut self.pods.get_mut(&name)?.progress;
                if std::mem::replace(&mut progress.has_pending_resize, pending.is_some()) != pending.is_some() {
                    self.done
                        .push(format!("{name}:{}", pending.map_or("None".into(), |it| format!("{:?}", it.reason))));
                }
                return Some(name);
            }
            Action::Send(PodKey { name, .. }, Input::Evict(Eviction { kind, message, max_grace })) => {
                self.done.push(format!("^{name}{}", max_grace.map(|it| format!(":{}", human(it))).unwrap_or_default()));
                self.events.push(Event::new(self.now.wall, EventKind::PodEvicted, message));
                let (at, finished, eviction) = (self.now.boot, self.now.wall, Some(kind));
                let end = End {
                    succeeded: false,
                    reason: Some("Evicted".into()),
                    eviction,
                    at,
                    finished,
                    failed: Vec::new(),
                };
                let pod = self.pods.get_mut(&name)?;
                pod.progress.end.get_or_insert(end);
                (pod.stage, pod.progress.ready_since) = (Stage::Terminating, None);
                return Some(name);
            }
            Action::Rename { from, to } => {
                let pod = self.pods.remove(&from.name)?;
                self.pods.insert(to.name, pod);
            }
            Action::Event(_, event) => self.events.push(*event),
            Action::Request(Request::Fetch(fetch)) => {
                let is_missing = fetch.pod.spec.containers[0].image.as_str() == self.missing_image;
                self.controller.fetched(&fetch, if is_missing { Err("no image".into()) } else { Ok(()) }, self.now);
            }
            Action::Provide { key, objects, .. } => {
                self.done.push(format!("={}", key.name));
                self.data.insert(key.name, objects);
            }
            Action::Request(Request::Remove(orphan)) => self.done.push(format!("~{}", orphan.resources.key.name)),
            Action::SetStatus(key, status) => self.store.set_status(key, status),
            Action::Problems(subject, problems) => drop(self.problems.insert(subject, problems)),
            Action::EndpointsChanged(service, change) => {
                self.done.push(format!("{}{}{}", service.name, if change.is_added { '>' } else { '<' }, change.pod?))
            }
            Action::Request(Request::ReadOthers) => self.controller.others_read(&[]),
            Action::Send(..) | Action::Request(_) => {}
        }
        None
    }

    /// What the controller has done, deletes first.
    fn step(&mut self) -> String {
        self.settle();
        self.done.sort_by_key(|it| (!it.starts_with('-'), it.len(), it.clone()));
        std::mem::take(&mut self.done).join(" ")
    }

    /// The same, once the deleted pods are gone.
    fn next(&mut self) -> String {
        let gone: Vec<_> = self.pods.extract_if(.., |_, pod| pod.is_deleted).collect();
        gone.iter().for_each(|(name, _)| self.tell(name));
        self.step()
    }

    fn change(&mut self, name: &str, change: impl FnOnce(&mut Progress)) -> &mut Self {
        let pod = self.pods.get_mut(name).expect(name);
        change(&mut pod.progress);
        pod.stage = if pod.progress.end.is_some() { Stage::Released } else { Stage::Active };
        self.tell(name);
        self
    }

    fn all_ready(&mut self) -> &mut Self {
        let now = self.now.wall;
        for name in self.pods.keys().cloned().collect::<Vec<_>>() {
            self.change(&name, |progress| (_, progress.has_run) = (progress.ready_since.get_or_insert(now), true));
        }
        self
    }

    /// Each step of a rollout whose pods all become ready.
    fn roll(&mut self) -> String {
        let steps = [self.step()].into_iter().chain((0..20).map(|_| self.all_ready().next()));
        steps.filter(|step| !step.is_empty()).collect::<Vec<_>>().join(", ")
    }

    fn settled(mut self) -> Self {
        while !self.all_ready().next().is_empty() {}
        self
    }

    fn end(&mut self, name: &str, succeeded: bool, reason: Option<&str>) -> &mut Self {
        let end = End {
            succeeded,
            reason: reason.map(Into::into),
            eviction: None,
            at: self.now.boot,
            finished: self.now.wall,
            failed: Vec::new(),
        };
        self.change(name, |progress| progress.end = Some(end))
    }

    fn wait(&mut self, count: u64) -> &mut Self {
        self.now = Now { boot: self.now.boot + seconds(count), wall: Wall(self.now.wall.0 + 1000 * count as i64) };
        self
    }

    fn review_in(&mut self) -> Option<Duration> {
        self.settle();
        self.controller.deadline().map(|at| at.since(self.now.boot))
    }

    fn verdict(&mut self) -> &'static str {
        self.settle();
        match self.controller.jobs()[&self.key()] {
            None => "",
            Some(JobVerdict::Complete) => "Complete",
            Some(JobVerdict::Failed { reason, .. }) => reason.name(),
        }
    }

    fn problems(&self) -> Vec<&str> {
        self.problems.values().flatten().map(|problem| problem.message.as_str()).collect()
    }
}
