//! `hostUsers: false`, in CRI's terms.

use super::{PodPlan, Runtime, cri};
use crate::pod::{Failure, FailureKind};

impl PodPlan {
    /// Empty for a pod that has the host's users.
    pub(super) fn id_mappings(&self) -> Vec<cri::IdMapping> {
        Vec::from_iter(self.user_ids.map(|ids| cri::IdMapping {
            host_id: ids.first,
            container_id: 0,
            length: ids.length,
        }))
    }

    pub(super) fn user_namespace(&self) -> Option<cri::UserNamespace> {
        let (mode, uids, gids) = (cri::NamespaceMode::Pod as i32, self.id_mappings(), self.id_mappings());
        self.pod.spec.has_user_namespace().then_some(cri::UserNamespace { mode, uids, gids })
    }
}

impl Runtime {
    /// containerd 1.6 would pass over the request, and run the pod as the host's users.
    pub(super) async fn check_user_namespace(&self, plan: &PodPlan) -> Result<(), Failure> {
        if !plan.pod.spec.has_user_namespace() {
            return Ok(());
        }
        let (facts, wanted) = (self.facts(self.timeout).await?, plan.runtime_handler.as_deref().unwrap_or_default());
        let cause = match facts.handlers.iter().find(|handler| handler.name == wanted) {
            Some(handler) if handler.has_user_namespaces && plan.user_ids.is_some() => return Ok(()),
            Some(handler) if handler.has_user_namespaces => "its user ids are not on record; delete the pod".into(),
            Some(_) => "containerd's runtime cannot make user namespaces with idmapped mounts; \
                        install runc 1.2 or later and restart containerd, or remove the field"
                .into(),
            None if facts.handlers.is_empty() => {
                format!("{} has no user namespaces; install containerd 2, or remove the field", facts.version)
            }
            None => format!("containerd has no runtime {wanted:?}; correct runtimeClassName"),
        };
        Err(Failure::new(FailureKind::Config, format!("hostUsers is false, but {cause}")))
    }
}
