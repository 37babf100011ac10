//! Choosing a pod's devices, and asking their plugins. A pod gets all that it asks for, or holds nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Assignment, Devices, Effect, File, Grant, Work};
use crate::spec::{Pod, Role};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Ticket(u64);

#[derive(Debug, Clone, PartialEq)]
pub enum Question {
    /// `available` has those of `included` too.
    Prefer {
        available: Vec<String>,
        included: Vec<String>,
        count: usize,
    },
    Allocate(Vec<String>),
}

#[derive(Debug, Clone)]
pub enum Answer {
    Preferred(Vec<String>),
    Allocated(Grant),
}

/// How a pod's request stands. The texts say why it has no devices.
#[derive(Debug, Clone, PartialEq)]
pub enum Standing {
    Allocated,
    Waiting(String),
    /// Nothing happens until it asks again.
    Failed(String),
}

pub(super) struct Request {
    pod: Arc<Pod>,
    is_bound: bool,
    /// The lowest goes first.
    number: u64,
    /// The last may still await its grant.
    pub assignments: Vec<Assignment>,
    pub step: Step,
    /// It is still the best explanation while the next try is under way.
    last_failure: Option<String>,
}

#[derive(PartialEq)]
pub(super) enum Step {
    Waiting(String),
    Asking {
        ticket: Ticket,
        resource: String,
        method: &'static str,
    },
    /// For that version of the file.
    Saving(u64),
    Failed(String),
}

/// The next container's devices of one resource, before they are chosen.
struct Need {
    container: String,
    resource: String,
    count: usize,
    /// Those of the pod's inits, which it takes first.
    reused: Vec<String>,
}

impl Question {
    pub fn method(&self) -> &'static str {
        match self {
            Self::Prefer { .. } => "GetPreferredAllocation",
            Self::Allocate(_) => "Allocate",
        }
    }
}

impl Request {
    fn asks(&self, plugin: &str) -> bool {
        matches!(&self.step, Step::Asking { resource, .. } if resource == plugin)
    }

    pub fn fail(&mut self, cause: String) {
        self.assignments.clear();
        (self.step, self.last_failure) = (Step::Failed(cause.clone()), Some(cause));
    }

    /// Of each container, the index, a resource and how many.
    fn wants(&self) -> impl Iterator<Item = (usize, &str, usize)> {
        self.pod.spec.own_containers().enumerate().flat_map(|(index, container)| {
            let wanted = container.resources.requests.extended();
            wanted.map(move |(name, count)| (index, name, count.try_into().unwrap_or(usize::MAX)))
        })
    }

    /// Devices of inits that no later sidecar or app has taken.
    fn reusable(&self, resource: &str) -> BTreeSet<&String> {
        let (spec, mut reusable) = (&self.pod.spec, BTreeSet::new());
        for Assignment { container, ids, .. } in self.assignments.iter().filter(|it| it.resource == resource) {
            match spec.index_of(container).map(|index| spec.role(index)) {
                Some(Role::Init) => reusable.extend(ids),
                _ => ids.iter().for_each(|id| _ = reusable.remove(id)),
            }
        }
        reusable
    }
}

impl Devices {
    /// Asking again is harmless, and is what makes another try after a failure.
    pub fn request(&mut self, uid: &str, pod: &Arc<Pod>, is_bound: bool) {
        if self.unaccounted.contains_key(uid) || (self.held.contains_key(uid) && !self.requests.contains_key(uid)) {
            return;
        }
        self.counter += 1;
        let request = self.requests.entry(uid.to_owned()).or_insert_with(|| Request {
            pod: pod.clone(),
            is_bound,
            number: self.counter,
            assignments: Vec::new(),
            step: Step::Waiting(String::new()),
            last_failure: None,
        });
        if let Step::Failed(_) = request.step {
            // Behind the others, or a pod that always fails would keep them from the plugin.
            (request.step, request.number) = (Step::Waiting(String::new()), self.counter);
        }
        self.advance();
    }

    pub fn standing(&self, uid: &str) -> Standing {
        let Some(request) = self.requests.get(uid) else {
            return match self.held.contains_key(uid) {
                true => Standing::Allocated,
                false => self.standing_without_record(uid),
            };
        };
        match (&request.step, &request.last_failure) {
            (Step::Failed(cause), _) => Standing::Failed(cause.clone()),
            (Step::Waiting(cause), _) | (_, Some(cause)) => Standing::Waiting(cause.clone()),
            (Step::Asking { resource, method, .. }, None) => {
                Standing::Waiting(format!("the device plugin of {resource} has not answered {method} yet"))
            }
            (Step::Saving(_), None) => Standing::Waiting("its devices are not on record yet".into()),
        }
    }

    /// An answer that nobody waits for any more is dropped.
    pub fn answered(&mut self, ticket: Ticket, answer: Result<Answer, String>) {
        let asker = self.requests.iter().find_map(|(uid, request)| match &request.step {
            Step::Asking { ticket: open, resource, method } if *open == ticket => {
                Some((uid.clone(), format!("the device plugin of {resource}"), *method))
            }
            _ => None,
        });
        let Some((uid, plugin, method)) = asker else { return };
        let Some(request) = self.requests.get_mut(&uid) else { return };
        match answer {
            Err(cause) => request.fail(format!("{plugin} has failed {method}: {cause}")),
            Ok(Answer::Allocated(grant)) => match grant.fault() {
                Some(fault) => request.fail(format!("{plugin} has answered {method} with nonsense: {fault}")),
                None => {
                    request.assignments.last_mut().into_iter().for_each(|last| last.grant = grant.clone());
                    self.proceed(&uid, None);
                }
            },
            Ok(Answer::Preferred(ids)) => self.proceed(&uid, Some(ids)),
        }
        self.advance();
    }

    /// What that plugin was asked will not be answered, and what it has granted may be void.
    pub(super) fn start_over_with(&mut self, resource: &str) {
        for request in self.requests.values_mut().filter(|request| !matches!(request.step, Step::Saving(_))) {
            if request.wants().any(|(_, wanted, _)| wanted == resource) {
                request.assignments.clear();
                (request.step, request.last_failure) = (Step::Waiting(String::new()), None);
            }
        }
    }

    pub(super) fn advance(&mut self) {
        let waiting = self.requests.iter().filter(|(_, request)| matches!(request.step, Step::Waiting(_)));
        let mut waiting: Vec<_> = waiting.map(|(uid, request)| (request.number, uid.clone())).collect();
        waiting.sort();
        waiting.into_iter().for_each(|(_, uid)| self.proceed(&uid, None));
    }

    /// Takes a request's next step. `preferred` is what the plugin has said about that one.
    fn proceed(&mut self, uid: &str, preferred: Option<Vec<String>>) {
        let Some(mut request) = self.requests.remove(uid) else { return };
        request.step = match (self.obstacle(&request), self.next_need(&request)) {
            (Some(cause), _) => {
                request.assignments.clear();
                Step::Waiting(cause)
            }
            (None, Some(need)) => self.ask_for(&mut request, need, preferred),
            // That a pod has none is saved too: a plugin may yet come for its resource.
            (None, None) => {
                self.held.insert(uid.to_owned(), std::mem::take(&mut request.assignments));
                Step::Saving(self.files.note_change(File::Allocations))
            }
        };
        self.requests.insert(uid.to_owned(), request);
    }

    /// The kubelet runs a cluster's pod whose resource it has never heard of: a scheduler may have counted that.
    fn needs_plugin(&self, request: &Request, resource: &str) -> bool {
        self.plugins.contains_key(resource) || !(request.is_bound || self.advertised.contains_key(resource))
    }

    /// What keeps the request, which is not among `self.requests` meanwhile, from being met in full.
    fn obstacle(&self, request: &Request) -> Option<String> {
        let spec = &request.pod.spec;
        let mut totals = spec.named_requests();
        totals.retain(|name, _| spec.extended_resources().any(|it| it == *name) && self.needs_plugin(request, name));
        totals.into_iter().find_map(|(resource, total)| {
            if let Some(cause) = self.options(resource).err().or_else(|| self.doubt_about(resource)) {
                return Some(cause);
            }
            let own = request.assignments.iter().filter(|it| it.resource == resource).flat_map(|it| &it.ids);
            let usable = own.collect::<BTreeSet<_>>().len() + self.free(request, resource).len();
            let all = self.plugins.get(resource).map_or(0, |plugin| plugin.devices.len());
            ((usable as u64) < total).then(|| {
                format!("it asks for {total} of {resource}, and {usable} of its plugin's {all} are healthy and free")
            })
        })
    }

    fn free(&self, request: &Request, resource: &str) -> BTreeSet<&String> {
        let reserved = self.requests.values().chain([request]).map(|request| &request.assignments);
        let all = self.held.values().chain(self.kubelets.values()).chain(reserved).flatten();
        let taken: BTreeSet<_> = all.filter(|it| it.resource == resource).flat_map(|it| &it.ids).collect();
        let healthy = self.plugins.get(resource).into_iter().flat_map(|plugin| plugin.healthy_ids());
        healthy.filter(|id| !taken.contains(id)).collect()
    }

    fn next_need(&self, request: &Request) -> Option<Need> {
        let name = |index| &request.pod.spec.container(index).name;
        let (index, resource, count) = request.wants().find(|&(index, resource, _)| {
            let is_it = |it: &Assignment| it.container == *name(index) && it.resource == resource;
            self.needs_plugin(request, resource) && !request.assignments.iter().any(is_it)
        })?;
        let reused = request.reusable(resource).into_iter().take(count).cloned().collect();
        Some(Need { container: name(index).clone(), resource: resource.to_owned(), count, reused })
    }

    fn ask_for(&mut self, request: &mut Request, need: Need, preferred: Option<Vec<String>>) -> Step {
        let Need { container, resource, count, reused: mut ids } = need;
        // Plugins are written for the kubelet, which asks one thing at a time.
        if self.requests.values().any(|other| other.asks(&resource)) {
            return Step::Waiting(format!("the device plugin of {resource} has yet to answer for another pod"));
        }
        let (options, mut free) = (self.options(&resource).unwrap_or_default(), self.free(request, &resource));
        let question = match preferred {
            None if options.has_preferences && ids.len() < count => {
                let available = ids.iter().chain(free).cloned().collect();
                Question::Prefer { available, included: ids, count }
            }
            preferred => {
                // A preference counts only as far as it names free devices.
                ids.extend(preferred.into_iter().flatten().filter(|id| free.remove(id)));
                ids.extend(free.into_iter().take(count).cloned());
                ids.truncate(count);
                let (resource, needs_pre_start, grant) = (resource.clone(), options.needs_pre_start, Grant::default());
                request.assignments.push(Assignment { container, resource, ids: ids.clone(), needs_pre_start, grant });
                Question::Allocate(ids)
            }
        };
        self.counter += 1;
        let (ticket, method) = (Ticket(self.counter), question.method());
        self.effects.push(Effect::Work(Work::Ask(ticket, resource.clone(), question)));
        Step::Asking { ticket, resource, method }
    }
}
