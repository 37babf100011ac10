//! Resolves one pod's references to the cluster, keeps them fresh, and hands them over once all are known.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::select_all;
use tokio::sync::watch;

use super::api::path_in;
use super::bindings::Binding;
use super::object_cache::Lookup;
use super::objects::{NewTokenRequest, ObjectReference, RuntimeClass, TokenRequest, TokenRequestSpec};
use super::retry::{Retry, sleep_for};
use super::volumes::{Backing, inline_volume};
use super::{Cluster, services};
use crate::clock;
use crate::host::{Resolved, Token};
use crate::pod::{Stage, Wall};
use crate::spec::{Blob, Kind, ObjectKey, Pod, TokenKind, Volume, VolumeSource};
use crate::worker::io::PodHandle;

const MAX_TOKEN_USE: Duration = Duration::from_secs(24 * 3600);
/// Renewal goes by the wall clock, which may jump.
const MAX_SLEEP: Duration = Duration::from_secs(60);

struct Resolver {
    cluster: Rc<Cluster>,
    pod: Rc<PodHandle>,
    followed: BTreeMap<ObjectKey, watch::Receiver<Lookup>>,
    /// Grows as answers come. It begins as what the pod had before a restart of the agent.
    partial: Resolved,
}

impl Cluster {
    pub(super) async fn resolve_references(self: Rc<Self>, mut versions: watch::Receiver<Rc<Binding>>) {
        let binding = versions.borrow().clone();
        let unbound = async { while versions.changed().await.is_ok() {} };
        let resolve = async {
            let pod = self.agent.until(|| self.local_pod(&binding)).await;
            let partial = (*pod.host.resolved().unwrap_or_default()).clone();
            let resolver = Resolver { cluster: self.clone(), pod: pod.clone(), followed: BTreeMap::new(), partial };
            tokio::join!(resolver.run(), self.keep_csi_volumes(&pod));
        };
        tokio::select! { () = unbound => {}, () = resolve => {} }
        self.agent.set_problem(&format!("references of {}", binding.uid), None);
    }
}

impl Resolver {
    async fn run(mut self) {
        let (cluster, handle) = (self.cluster.clone(), self.pod.clone());
        let (mut retry, mut service_changes) = (Retry::default(), cluster.services.0.subscribe());
        while handle.machine().stage() < Stage::Stopped {
            let pod = handle.host.pod();
            self.follow_objects(&pod);
            service_changes.mark_unchanged();
            let fetched = Box::pin(self.fetch(&pod)).await.map_err(|error| format!("{error:#}"));
            let resolved = self.assemble(&pod, &fetched);
            // A pod whose references are resolved runs on them, and only the log can tell that they are going stale.
            let staleness = fetched.as_ref().map(drop).or_else(|why| if resolved.is_ok() { Err(why) } else { Ok(()) });
            let consequence = format!("a token of pod {} cannot be renewed", handle.key);
            cluster.track(&format!("references of {}", handle.host.uid), &consequence, &staleness);
            cluster.agent.set_resolved(&handle, resolved);

            let now = clock::now().wall;
            let renewal = self.partial.tokens.iter().map(|token| token.renew_at.since(now).min(MAX_SLEEP)).min();
            let object_changes = self.followed.values_mut().map(|object| Box::pin(object.changed()));
            let object_changes: Vec<_> = object_changes.collect();
            let is_another =
                || !std::sync::Arc::ptr_eq(&pod, &handle.host.pod()) || handle.machine().stage() >= Stage::Stopped;
            tokio::select! {
                _ = async { select_all(object_changes).await }, if !object_changes.is_empty() => {}
                _ = service_changes.changed() => {}
                () = handle.until(is_another) => {}
                () = sleep_for(retry.after(&fetched).or(renewal)) => {}
            }
        }
    }

    fn follow_objects(&mut self, pod: &Pod) {
        let pull_secrets = pod.spec.image_pull_secrets.iter().map(|secret| (Kind::Secret, secret.name.as_str()));
        for (kind, name) in pod.spec.data_sources().into_iter().chain(pull_secrets) {
            let key = ObjectKey::new(kind, &pod.metadata.namespace, name);
            self.followed.entry(key).or_insert_with_key(|key| self.cluster.follow_object(key));
        }
    }

    /// Asks for what is not watched, unless it is there and fresh.
    async fn fetch(&mut self, pod: &Pod) -> Result<()> {
        for kind in pod.spec.tokens() {
            let now = clock::now().wall;
            if !self.partial.tokens.iter().any(|token| token.kind == *kind && now < token.renew_at) {
                let token = self.token(pod, kind).await.context("cannot get its service account token")?;
                self.partial.tokens.retain(|token| token.kind != *kind);
                self.partial.tokens.push(token);
            }
        }
        for volume in pod.spec.mounted_volumes() {
            if self.lacks(pod, volume) {
                self.fetch_volume(pod, volume).await?;
            }
        }
        if let (Some(name), None) = (&pod.spec.runtime_class_name, &self.partial.runtime_handler) {
            let class = self.cluster.api.get(&format!("/apis/node.k8s.io/v1/runtimeclasses/{name}")).await;
            let class = class.and_then(|class| Ok(class.parse::<RuntimeClass>()?));
            let class = class.with_context(|| format!("cannot get RuntimeClass {name}"))?;
            self.partial.runtime_handler = Some(class.handler);
        }
        Ok(())
    }

    fn lacks(&self, pod: &Pod, volume: &Volume) -> bool {
        !self.partial.csi.contains_key(&volume.name)
            && match pod.claim_of(volume) {
                Some(claim) => !self.partial.volumes.contains_key(&claim.claim_name),
                None => matches!(volume.source, VolumeSource::Csi(_)),
            }
    }

    async fn fetch_volume(&mut self, pod: &Pod, volume: &Volume) -> Result<()> {
        let uid = &self.pod.host.uid;
        let csi = match (&volume.source, pod.claim_of(volume)) {
            (VolumeSource::Csi(source), _) => inline_volume(pod, uid, &volume.name, source),
            (_, Some(claim)) => {
                let backing = self.cluster.volume_of(pod, uid, volume, &claim).await;
                match backing.with_context(|| format!("claim {}", claim.claim_name))? {
                    Backing::Csi(csi) => *csi,
                    Backing::Path(bound) => {
                        self.partial.volumes.insert(claim.claim_name, bound);
                        return Ok(());
                    }
                }
            }
            (_, None) => return Ok(()),
        };
        // The name is that of its folder.
        let (name, others) = (&csi.identity.name, self.partial.csi.values());
        ensure!(
            others.map(|other| &other.identity).all(|other| other.name != *name || *other == csi.identity),
            "the inline volume {name} has the name of a PersistentVolume of the pod; rename it"
        );
        self.partial.csi.insert(volume.name.clone(), csi);
        Ok(())
    }

    fn assemble(&mut self, pod: &Pod, fetched: &Result<(), String>) -> Result<Resolved, String> {
        let lookups: Vec<Lookup> = self.followed.values_mut().map(|it| it.borrow_and_update().clone()).collect();
        let Resolved { tokens, volumes, csi, runtime_handler, .. } = self.partial.clone();
        let has_all = pod.spec.tokens().all(|kind| tokens.iter().any(|token| token.kind == *kind))
            && !pod.spec.mounted_volumes().any(|volume| self.lacks(pod, volume))
            && pod.spec.runtime_class_name.is_some() == runtime_handler.is_some();
        if !has_all {
            fetched.clone()?;
        }
        let objects = lookups.into_iter().filter_map(Result::transpose).collect::<Result<_, _>>()?;
        let service_variables = services::variables(&self.cluster.services.0.borrow(), pod)
            .ok_or("the cluster's Services have not been listed yet")?;
        Ok(Resolved { objects, tokens, volumes, csi, runtime_handler, service_variables })
    }

    async fn token(&self, Pod { metadata, spec }: &Pod, kind: &TokenKind) -> Result<Token> {
        let account = spec.service_account_name.as_deref().unwrap_or("default");
        let spec = TokenRequestSpec {
            audiences: kind.audience.iter().cloned().collect(),
            expiration_seconds: kind.expiration_seconds,
            bound_object_ref: ObjectReference::new("Pod", "", &metadata.name, &self.pod.host.uid),
        };
        let path = format!("{}/{account}/token", path_in(&metadata.namespace, "serviceaccounts"));
        let answer: TokenRequest = self.cluster.api.create(&path, &NewTokenRequest { spec }).await?.parse()?;
        // The answer has the life that was granted. The expiry is on the server's clock, which may differ from ours.
        let life = answer.spec.expiration_seconds.unwrap_or(kind.expiration_seconds);
        let value = answer.status.token.context("the answer holds no token")?;
        Ok(Token { kind: kind.clone(), value: Blob(value.into()), renew_at: renewal(clock::now().wall, life) })
    }
}

fn renewal(now: Wall, life_seconds: u64) -> Wall {
    Wall(now.0 + Duration::from_secs(life_seconds / 5 * 4).min(MAX_TOKEN_USE).as_millis() as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_renewed_at_four_fifths_of_its_life_or_after_a_day() {
        assert_eq!([600, u64::MAX].map(|life| renewal(Wall(0), life)), [Wall(480_000), Wall(86_400_000)]);
    }
}
