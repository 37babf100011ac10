//! Has the images and claims of a pod that does not exist yet, so that its predecessor is not stopped in vain.

use std::sync::Arc;

use super::perform::credentials;
use super::{Performer, redact};
use crate::blocking::blocking;
use crate::controller::Fetch;
use crate::host::{DataSource, Host, PodHost, Resolved};
use crate::spec::{Kind, ObjectKey, PullPolicy};

impl Performer {
    pub async fn fetch(&self, host: Arc<Host>, Fetch { pod, objects, may_pull, .. }: &Fetch) -> Result<(), String> {
        let future = Arc::new(PodHost::new(host, pod.clone(), String::new(), None, DataSource::Store));
        future.set_resolved(Ok(Resolved { objects: objects.clone(), ..Resolved::default() }));
        let asked = future.clone();
        let (claim, credentials) = blocking(move || (missing_claim(&asked), credentials(&asked))).await;
        if let Some(claim) = claim {
            return Err(format!("{claim} does not exist; add it to the manifests or with `podward apply`"));
        }
        for container in pod.spec.all_containers() {
            let (image, policy) = (&container.image, container.image_pull_policy);
            let found = async {
                match self.runtime().look_up(image).await? {
                    Some(_) if policy != PullPolicy::Always => Ok(true),
                    _ if policy == PullPolicy::Never || !may_pull => Ok(false),
                    _ => {
                        let pulled = self.runtime().pull(image, policy, &credentials, &self.plan(&future).await?).await;
                        self.image_pulled.notify_one();
                        pulled.map(|image| image.is_some())
                    }
                }
            };
            let subject = format!("image {image} of container {}", container.name);
            match found.await {
                Ok(true) => {}
                Ok(false) => {
                    return Err(format!("{subject} is not on this machine; load it with `podward image import`"));
                }
                Err(failure) => {
                    return Err(format!("{subject} cannot be pulled: {}", redact::message(&future, &failure.message)));
                }
            }
        }
        Ok(())
    }
}

/// A claim's folder stands in for its manifest.
fn missing_claim(host: &PodHost) -> Option<ObjectKey> {
    let (pod, objects) = (host.pod(), host.objects());
    let mut claims =
        pod.spec.claim_names().map(|name| ObjectKey::new(Kind::PersistentVolumeClaim, &pod.metadata.namespace, name));
    claims.find(|key| !objects.contains_key(key) && !host.host.layout.claim(&key.namespace, &key.name).exists())
}
