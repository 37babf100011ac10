//! No controller elsewhere replaces an evicted local pod. It stays on view until it could run again, and is then deleted,
//! which has its kind's rule make a new one.

use std::time::Duration;

use super::super::Controller;
use super::super::plan::{Member, Plan};
use super::super::queue::{Owner, Wait};
use super::policy::Pressure;
use crate::pod::{EvictionKind, Now, Stage};
use crate::spec::{Kind, ObjectKey, RestartPolicy};

/// So that a pod which is over its limit at once does not go round at the runtime's speed.
const MIN_DELAY: Duration = Duration::from_secs(10);

impl Controller {
    /// A Job counts an eviction as it does any failure, and a pod that is never to restart stays as it is.
    pub(in super::super) fn replace_evicted(&mut self, owner: &ObjectKey, pods: &[Member], plan: &mut Plan, now: Now) {
        for member in pods.iter().filter(|member| !member.is_deleted && owner.kind != Kind::Job) {
            let Some((end, kind)) = member.end.as_ref().and_then(|end| Some((end, end.eviction?))) else { continue };
            // A deleted pod keeps its room for its successor, which would take that from a critical pod again.
            let released = self.pods.get(&member.name).filter(|known| known.info.stage >= Stage::Released);
            let Some(pod) = released.map(|known| &known.info.pod) else { continue };
            if pod.spec.restart_policy == RestartPolicy::Never {
                continue;
            }
            let is_unmeasured = |it: &super::Evictions| Pressure::ALL.iter().any(|&of| !it.gauge(of).is_measured);
            let is_held = match kind {
                EvictionKind::Pressure => !self.pressures().is_empty() || self.evictions.iter().any(is_unmeasured),
                EvictionKind::StorageLimit | EvictionKind::Preemption => {
                    self.refusal_under_pressure(pod, false).is_some()
                }
            };
            // A new agent does not know that there was pressure, but the pod does.
            let transition = self.evictions.as_ref().filter(|_| kind == EvictionKind::Pressure);
            let delay = transition.map_or(Duration::ZERO, |it| it.policy.transition_period);
            let due = end.at + delay.max(MIN_DELAY.min(self.settings.max_restart_delay));
            if is_held {
                self.queue.wait(&Owner::Local(owner.clone()), Wait::Pressure);
            } else if now.boot < due {
                plan.review_at(due);
            } else {
                plan.delete.push(member.name.clone());
            }
        }
    }
}
