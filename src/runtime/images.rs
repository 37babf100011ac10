//! Finding and pulling images.

use std::cell::RefCell;
use std::collections::HashMap;
use std::error::Error;
use std::rc::{Rc, Weak};

use containerd_client::services::v1::ListStatusesRequest;
use containerd_client::services::v1::content_client::ContentClient;
use serde_json::Value;
use tokio::sync::{Mutex, watch};

use super::client::{counted, failure, native};
use super::credential_plugins::Plugins;
use super::{Credentials, PodPlan, Runtime, cri};
use crate::pod::{Failure, FailureKind, Image, ImageUser};
use crate::spec::{ImageRef, PullPolicy};

#[derive(Default)]
pub struct Pulls {
    /// One for each image that is being pulled, so that it is downloaded once.
    locks: RefCell<HashMap<String, Weak<Mutex<()>>>>,
    imports: watch::Sender<()>,
    plugins: Plugins,
}

impl Pulls {
    fn lock_for(&self, image: String) -> Rc<Mutex<()>> {
        let mut locks = self.locks.borrow_mut();
        locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = locks.get(&image).and_then(Weak::upgrade).unwrap_or_default();
        locks.insert(image, Rc::downgrade(&lock));
        lock
    }
}

/// A layer on its way in.
pub struct Download {
    pub name: String,
    pub done: u64,
    pub total: u64,
}

pub struct StoredImage {
    pub id: String,
    pub tags: Vec<String>,
    pub digests: Vec<String>,
    pub size: u64,
    pub is_pinned: bool,
}

impl StoredImage {
    /// containerd 2 does not tell its pause image's name, but pins the image.
    pub fn may_be_pause(&self) -> bool {
        self.is_pinned || self.tags.iter().any(|tag| tag.contains("/pause:"))
    }

    /// Its tags, then its digests.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.tags.iter().chain(&self.digests)
    }

    /// By its id, a tag or a digest.
    pub fn is_called(&self, name: &str) -> bool {
        (name.starts_with("sha256:") && self.id.starts_with(name)) || self.names().any(|own| own == name)
    }
}

pub(super) fn image_spec(image: String) -> Option<cri::ImageSpec> {
    Some(cri::ImageSpec { image, ..Default::default() })
}

/// containerd unpacks into the snapshotter of the pod's runtime, which it learns from the annotation.
fn pull_request(image: &ImageRef, auth: Option<cri::AuthConfig>, pod: &PodPlan) -> cri::PullImageRequest {
    let mut sandbox = pod.sandbox_config(0);
    sandbox.annotations.extend(pod.runtime_handler.clone().map(|it| ("io.containerd.cri.runtime-handler".into(), it)));
    cri::PullImageRequest { image: image_spec(image.qualified()), auth, sandbox_config: Some(sandbox) }
}

impl Runtime {
    pub async fn find_image(&self, name: String) -> Result<Option<Image>, Failure> {
        let request = cri::ImageStatusRequest { image: image_spec(name), verbose: true };
        let reply = self.call("ImageStatus", self.cri_images().image_status(request)).await?;
        let Some(image) = reply.image else { return Ok(None) };
        let info: Value = reply.info.get("info").and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        Ok(Some(Image {
            reference: image.repo_digests.into_iter().next().unwrap_or_else(|| image.id.clone()),
            id: image.id,
            stop_signal: info["imageSpec"]["config"]["StopSignal"].as_str().and_then(|name| name.parse().ok()),
            user: match image.uid {
                None if !image.username.is_empty() => ImageUser::Name(image.username),
                uid => ImageUser::Uid(uid.map_or(0, |uid| uid.value)),
            },
        }))
    }

    pub async fn images(&self) -> Result<Vec<StoredImage>, Failure> {
        let images = self.call("ListImages", self.cri_images().list_images(cri::ListImagesRequest {})).await?.images;
        let stored = |image: cri::Image| StoredImage {
            id: image.id,
            tags: image.repo_tags,
            digests: image.repo_digests,
            size: image.size,
            is_pinned: image.pinned,
        };
        Ok(images.into_iter().map(stored).collect())
    }

    /// Tries each of the credentials that fit, or none if none does. Dropping the future ends the download.
    pub async fn pull(
        &self,
        image: &ImageRef,
        policy: PullPolicy,
        credentials: &Credentials,
        pod: &PodPlan,
    ) -> Result<Option<Image>, Failure> {
        let lock = self.pulls.lock_for(image.qualified());
        let _turn = lock.lock().await;
        self.repair_images().await?;
        let imports = self.pulls.imports.subscribe();
        let present = self.look_up(image).await?;
        if present.is_some() && (policy != PullPolicy::Always || image.is_id()) {
            return Ok(present);
        } else if image.is_id() {
            let fix = "name the image, or load it with `podward image import`";
            return Err(Failure::new(FailureKind::Other, format!("no registry can find an image by its id; {fix}")));
        }
        let mut write = self.begin_write().await?;
        // A registry that is out of reach can take minutes to fail.
        let pulled = tokio::select! {
            pulled = self.download(image, credentials, pod, present.is_some()) => pulled,
            imported = self.until_imported(image, imports), if policy != PullPolicy::Always => Ok(Some(imported)),
        };
        write.has_changed_nothing = present.is_some() && pulled.as_ref().is_ok_and(|pulled| *pulled == present);
        drop(write);
        // If this fails, it is tried again before the image's first container starts.
        let _ = self.flush_images().await;
        pulled
    }

    async fn until_imported(&self, image: &ImageRef, mut imports: watch::Receiver<()>) -> Image {
        loop {
            // The sender lives as long as `self`.
            let _ = imports.changed().await;
            if let Ok(Some(found)) = self.look_up(image).await {
                return found;
            }
        }
    }

    /// Ends the pulls that another process's import has made needless.
    pub fn note_import(&self) {
        self.pulls.imports.send_replace(());
    }

    async fn download(
        &self,
        image: &ImageRef,
        credentials: &Credentials,
        pod: &PodPlan,
        is_present: bool,
    ) -> Result<Option<Image>, Failure> {
        let (foreign, mut errors) = (self.foreign_names().await?, Vec::new());
        let (provided, remarks) = Box::pin(self.pulls.plugins.ask(&credentials.providers, image)).await;
        let fitting = [credentials.for_image(image), provided].concat();
        let anonymous = fitting.is_empty().then_some(None);
        for auth in fitting.into_iter().map(Some).chain(anonymous) {
            let request = pull_request(image, auth, pod);
            match counted("PullImage", self.cri_images().pull_image(request)).await {
                Ok(reply) => {
                    let _ = self.mark_pulled(&reply.image_ref, &foreign).await;
                    return self.find_image(reply.image_ref).await;
                }
                Err(status) if status.source().is_some() => return Err(failure(&status)),
                Err(status) => errors.push(without_queries(status.message())),
            }
        }
        errors.dedup();
        let error = errors.join("; ");
        let fix = if is_present {
            "the image is on this machine, so imagePullPolicy: IfNotPresent would run it"
        } else if ["401", "403", "authoriz", "denied", "credentials"].iter().any(|word| error.contains(word)) {
            "check the image's name, and give the registry's password in imagePullSecrets or Docker's config.json"
        } else {
            "check the image's name and the registry, or load the image with `podward image import`"
        };
        Err(Failure::new(FailureKind::Other, format!("{error}; {fix}{}{remarks}", credentials.remarks())))
    }

    pub fn is_pulling(&self) -> bool {
        self.pulls.locks.borrow().values().any(|lock| lock.strong_count() > 0)
    }

    /// The layers that are being downloaded, of all pulls.
    pub async fn downloads(&self) -> Result<Vec<Download>, Failure> {
        let request = native(ListStatusesRequest::default());
        let reply = self.call("ListStatuses", ContentClient::new(self.channel.clone()).list_statuses(request)).await?;
        let layers = reply.statuses.into_iter().filter_map(|status| {
            let name = status.r#ref.split_once("sha256:")?.1.get(..12)?.to_owned();
            Some(Download { name, done: status.offset.try_into().ok()?, total: status.total.try_into().ok()? })
        });
        Ok(layers.collect())
    }
}

/// A registry may redirect to a signed URL, whose query is as good as a password.
fn without_queries(text: &str) -> String {
    let words = text.split(' ').map(|word| match word.split_once('?') {
        Some((url, _)) if url.contains("://") => url,
        _ => word,
    });
    words.collect::<Vec<_>>().join(" ")
}
