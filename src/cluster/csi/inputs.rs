//! What a driver's CSIDriver object asks the node to add to its calls.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use super::STORAGE;
use crate::cluster::Cluster;
use crate::cluster::api::{Outcome, path_in};
use crate::cluster::objects::{
    CsiDriver, CsiDriverSpec, DriverToken, DriverTokenRequest, DriverTokenStatus, LifecycleMode, NewTokenRequest,
    ObjectReference, TokenRequestSpec,
};
use crate::csi::{Inputs, Purpose, Request};
use crate::host::PodHost;
use crate::manifest::is_object_name;
use crate::spec::{CsiKind, Secret, SecretReference};

const CONTEXT_PREFIX: &str = "csi.storage.k8s.io";
const DEFAULT_TOKEN_SECONDS: u64 = 3600;

impl Cluster {
    pub(super) async fn driver_spec(&self, driver: &str) -> Result<CsiDriverSpec> {
        let found = self.api.get(&format!("{STORAGE}/csidrivers/{driver}")).await.unless(404);
        let found = found.with_context(|| format!("cannot get CSIDriver {driver}"))?;
        Ok(found.map(|found| found.parse::<CsiDriver>()).transpose()?.unwrap_or_default().spec)
    }

    pub(super) async fn csi_inputs(&self, Request { pod, volume }: &Request, purpose: Purpose) -> Result<Inputs> {
        let (id, is_inline) = (&volume.identity.id, volume.identity.kind == CsiKind::Inline);
        let spec = self.driver_spec(&id.driver).await?;
        // Anyone who can make a pod can write an inline volume, so a driver has to allow that.
        let mode = if is_inline { LifecycleMode::Ephemeral } else { LifecycleMode::Persistent };
        ensure!(
            spec.volume_lifecycle_modes.contains(&mode) || (spec.volume_lifecycle_modes.is_empty() && !is_inline),
            "CSI driver {} has no CSIDriver object that lists {mode:?} in its volumeLifecycleModes",
            id.driver
        );
        let mut inputs = Inputs { fs_group_policy: spec.fs_group_policy, ..Inputs::default() };
        if !is_inline && spec.attach_required != Some(false) {
            inputs.publish_context = self.publish_context(id).await?;
        }
        match purpose {
            Purpose::Check => {}
            Purpose::Stage => inputs.secrets = self.driver_secret(&volume.stage_secret).await?,
            Purpose::Publish => {
                inputs.secrets = self.driver_secret(&volume.publish_secret).await?;
                let mut context = if spec.pod_info_on_mount { pod_information(pod, is_inline) } else { Vec::new() };
                let mut tokens = BTreeMap::new();
                for request in &spec.token_requests {
                    let token = self.driver_token(pod, request).await;
                    let token = token.with_context(|| format!("cannot get a token for CSI driver {}", id.driver))?;
                    inputs.tokens.push(token.token.clone());
                    tokens.insert(&request.audience, token);
                }
                if !tokens.is_empty() {
                    context.push(("serviceAccount.tokens", serde_json::to_string(&tokens)?));
                }
                inputs.pod_context.extend(context.into_iter().map(|(key, it)| (format!("{CONTEXT_PREFIX}/{key}"), it)));
            }
        }
        Ok(inputs)
    }

    pub(super) async fn driver_secret(&self, reference: &Option<SecretReference>) -> Result<BTreeMap<String, String>> {
        let Some(SecretReference { namespace, name }) = reference else { return Ok(BTreeMap::new()) };
        let title = format!("Secret {namespace}/{name}");
        // Such a name must not become part of a request.
        ensure!(is_object_name(namespace) && is_object_name(name), "{title} cannot exist; correct the name");
        let found = self.api.get(&format!("{}/{name}", path_in(namespace, "secrets"))).await.unless(404);
        let found = found.with_context(|| format!("cannot get {title}"))?;
        let secret: Secret = found.with_context(|| format!("{title} does not exist; create it"))?.parse()?;
        let text = |(key, value): (String, crate::spec::Blob)| match String::from_utf8(value.0) {
            Ok(value) => Ok((key, value)),
            Err(_) => anyhow::bail!("the key {key} of {title} is not UTF-8, and CSI carries only text"),
        };
        secret.data.into_iter().map(text).collect()
    }

    async fn driver_token(&self, host: &PodHost, request: &DriverTokenRequest) -> Result<DriverTokenStatus> {
        let pod = host.pod();
        let spec = TokenRequestSpec {
            audiences: Some(request.audience.clone()).filter(|audience| !audience.is_empty()).into_iter().collect(),
            expiration_seconds: request.expiration_seconds.unwrap_or(DEFAULT_TOKEN_SECONDS),
            bound_object_ref: ObjectReference::new("Pod", "", &pod.metadata.name, &host.uid),
        };
        let account = pod.spec.service_account_name.as_deref().unwrap_or("default");
        let path = format!("{}/{account}/token", path_in(&pod.metadata.namespace, "serviceaccounts"));
        Ok(self.api.create(&path, &NewTokenRequest { spec }).await?.parse::<DriverToken>()?.status)
    }
}

fn pod_information(host: &PodHost, is_inline: bool) -> Vec<(&'static str, String)> {
    let pod = host.pod();
    vec![
        ("pod.name", pod.metadata.name.clone()),
        ("pod.namespace", pod.metadata.namespace.clone()),
        ("pod.uid", host.uid.clone()),
        ("serviceAccount.name", pod.spec.service_account_name.clone().unwrap_or_else(|| "default".to_owned())),
        ("ephemeral", is_inline.to_string()),
    ]
}
