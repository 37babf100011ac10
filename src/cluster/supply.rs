//! Fetches what one pod needs of the cluster, keeps it fresh, and hands it over once all of it is known.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::select_all;
use serde_json::json;
use tokio::sync::watch;

use super::api::{Retry, path_in, sleep_for, text};
use super::bindings::Binding;
use super::objects::Lookup;
use super::{Cluster, services};
use crate::agent::PodHandle;
use crate::clock;
use crate::host::{Resolved, Token};
use crate::pod::Wall;
use crate::spec::{Blob, Kind, ObjectKey, Pod, TokenKind};

const MAX_TOKEN_USE: Duration = Duration::from_secs(24 * 3600);
/// Renewal goes by the wall clock, which may jump.
const MAX_SLEEP: Duration = Duration::from_secs(60);

struct Resolver {
    cluster: Rc<Cluster>,
    pod: Rc<PodHandle>,
    followed: BTreeMap<ObjectKey, watch::Receiver<Lookup>>,
    /// Grows as answers come. It begins as what the pod had before a restart of the agent.
    gathered: Resolved,
}

impl Cluster {
    pub(super) async fn supply_pod(self: Rc<Self>, mut versions: watch::Receiver<Rc<Binding>>) {
        let binding = versions.borrow().clone();
        let unbound = async { while versions.changed().await.is_ok() {} };
        let supply = async {
            let pod = self.node.until(|| self.local_pod(&binding)).await;
            let gathered = (*pod.host.supplies().unwrap_or_default()).clone();
            Resolver { cluster: self.clone(), pod, followed: BTreeMap::new(), gathered }.run().await;
        };
        tokio::select! { () = unbound => {}, () = supply => {} }
        self.node.set_problem(&format!("supplies of {}", binding.uid), None);
    }
}

impl Resolver {
    async fn run(mut self) {
        let (cluster, handle) = (self.cluster.clone(), self.pod.clone());
        let (mut retry, mut directory) = (Retry::default(), cluster.services.0.subscribe());
        while !handle.machine().is_over() {
            let pod = handle.host.pod();
            self.follow_objects(&pod);
            directory.mark_unchanged();
            let fetched = Box::pin(self.fetch(&pod)).await.map_err(|error| format!("{error:#}"));
            let delivery = self.assemble(&pod, &fetched);
            // A pod that has its supplies runs on them, and only the log can tell that they are going stale.
            let staleness = fetched.as_ref().map(drop).or_else(|why| if delivery.is_ok() { Err(why) } else { Ok(()) });
            let consequence = format!("a token of pod {} cannot be renewed", handle.key);
            cluster.note(&format!("supplies of {}", handle.host.uid), &consequence, &staleness);
            cluster.node.supply(&handle, delivery);

            let now = clock::now().wall;
            let renewal = self.gathered.tokens.iter().map(|token| token.renew_at.since(now).min(MAX_SLEEP)).min();
            let object_changes = self.followed.values_mut().map(|object| Box::pin(object.changed()));
            let object_changes: Vec<_> = object_changes.collect();
            let is_another = || !std::sync::Arc::ptr_eq(&pod, &handle.host.pod()) || handle.machine().is_over();
            tokio::select! {
                _ = async { select_all(object_changes).await }, if !object_changes.is_empty() => {}
                _ = directory.changed() => {}
                () = cluster.node.until(|| is_another().then_some(())) => {}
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
            if !self.gathered.tokens.iter().any(|token| token.kind == *kind && now < token.renew_at) {
                let token = self.token(pod, kind).await.context("cannot get its service account token")?;
                self.gathered.tokens.retain(|token| token.kind != *kind);
                self.gathered.tokens.push(token);
            }
        }
        for claim in pod.spec.claim_names() {
            if !self.gathered.volumes.contains_key(claim) {
                let volume = self
                    .cluster
                    .volume_of(&pod.metadata.namespace, claim)
                    .await
                    .with_context(|| format!("claim {claim}"))?;
                self.gathered.volumes.insert(claim.to_owned(), volume);
            }
        }
        if let (Some(name), None) = (&pod.spec.runtime_class_name, &self.gathered.runtime_handler) {
            let class = self.cluster.api.get(&format!("/apis/node.k8s.io/v1/runtimeclasses/{name}")).await;
            let class = class.with_context(|| format!("cannot get RuntimeClass {name}"))?;
            self.gathered.runtime_handler = Some(text(&class["handler"]).to_owned());
        }
        Ok(())
    }

    fn assemble(&mut self, pod: &Pod, fetched: &Result<(), String>) -> Result<Resolved, String> {
        let lookups: Vec<Lookup> = self.followed.values_mut().map(|it| it.borrow_and_update().clone()).collect();
        let Resolved { tokens, volumes, runtime_handler, .. } = self.gathered.clone();
        let has_all = pod.spec.tokens().all(|kind| tokens.iter().any(|token| token.kind == *kind))
            && pod.spec.claim_names().all(|claim| volumes.contains_key(claim))
            && pod.spec.runtime_class_name.is_some() == runtime_handler.is_some();
        if !has_all {
            fetched.clone()?;
        }
        let objects = lookups.into_iter().filter_map(Result::transpose).collect::<Result<_, _>>()?;
        let service_variables = services::variables(&self.cluster.services.0.borrow(), pod)
            .ok_or("the cluster's Services have not been listed yet")?;
        Ok(Resolved { objects, tokens, volumes, runtime_handler, service_variables })
    }

    async fn token(&self, Pod { metadata, spec }: &Pod, kind: &TokenKind) -> Result<Token> {
        let account = spec.service_account_name.as_deref().unwrap_or("default");
        let request = json!({"spec": {
            "audiences": kind.audience.as_slice(),
            "expirationSeconds": kind.expiration_seconds,
            "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": metadata.name, "uid": self.pod.host.uid},
        }});
        let path = format!("{}/{account}/token", path_in(&metadata.namespace, "serviceaccounts"));
        let answer = self.cluster.api.create(&path, &request).await?;
        // The answer has the life that was granted. The expiry is on the server's clock, which may differ from ours.
        let life = answer["spec"]["expirationSeconds"].as_u64().unwrap_or(kind.expiration_seconds);
        let value = answer["status"]["token"].as_str().context("the answer holds no token")?;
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
