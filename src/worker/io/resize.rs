//! Carries out one step of a resize.

use std::sync::Arc;

use super::perform::on_host;
use super::{Performer, PodHandle};
use crate::pod::{Failure, ResizeStep};
use crate::runtime::PodPlan;
use crate::spec::Pod;

impl Performer {
    /// `to` is the version that the machine has in mind, which an edit may have followed since.
    pub(super) async fn resize(&self, pod: &PodHandle, to: Arc<Pod>, step: ResizeStep) -> Result<(), Failure> {
        let driver = self.cgroup_driver.get();
        match step {
            ResizeStep::GrowPod => on_host(&pod.host, move |host| host.grow_cgroup(driver, &to.spec)).await,
            ResizeStep::FitPod => on_host(&pod.host, move |host| host.fit_cgroup(driver, &to.spec)).await,
            ResizeStep::Container { container, id } => {
                let (plan, checked) = (PodPlan { pod: to.clone(), ..self.plan(&pod.host).await? }, id.clone());
                on_host(&pod.host, move |host| host.check_container_memory(driver, &to.spec, container, &checked))
                    .await?;
                self.runtime().resize(&plan, container, &id).await
            }
        }
    }
}
