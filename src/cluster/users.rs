//! Whom each container of one pod runs as. Only containerd knows, and it is asked once for each.

use std::time::Duration;

use super::objects::{PodStatus, PodStatusPatch};
use crate::agent::Agent;
use crate::pod::ContainerUser;

/// The rest of the status waits no longer.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(500);

/// By the containers' ids, as a status has them.
#[derive(Default)]
pub struct Users(Vec<(String, Option<ContainerUser>)>);

impl Users {
    /// `theirs` still knows what an earlier agent was told, of a container that may be gone by now.
    pub async fn add_to(&mut self, patch: &mut PodStatusPatch, theirs: &PodStatus, agent: &Agent) {
        let told = [&theirs.init_container_statuses, &theirs.container_statuses, &theirs.ephemeral_container_statuses];
        let ours = [
            &mut patch.init_container_statuses,
            &mut patch.container_statuses,
            &mut patch.ephemeral_container_statuses,
        ];
        let (known, mut can_ask) = (std::mem::take(&mut self.0), agent.is_runtime_up());
        for container in ours.into_iter().flatten().flatten() {
            let Some(id) = &container.container_id else { continue };
            let earlier = || told.into_iter().flatten().find(|it| it.container_id.as_ref() == Some(id))?.user.clone();
            let mut answer = known.iter().find(|it| it.0 == *id).map(|it| it.1.clone()).or_else(|| earlier().map(Some));
            if answer.is_none() && can_ask {
                answer = agent.runtime().user_of(id.trim_start_matches("containerd://"), ANSWER_TIMEOUT).await.ok();
                can_ask = answer.is_some();
            }
            self.0.extend(answer.clone().map(|user| (id.clone(), user)));
            container.user = answer.flatten();
        }
    }
}
