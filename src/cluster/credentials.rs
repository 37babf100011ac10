//! The Node's client certificate: got with a bootstrap token, and renewed in time.

use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube::config::Kubeconfig;
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use x509_cert::der::Decode;

use super::Cluster;
use super::api::{Api, Change, Retry, Watched, condition, text};
use crate::clock;
use crate::host::{Host, make_private_dir, replace_durably, sync_with_folder};
use crate::pod::Wall;

/// The kubelet's name, so that either can take over from the other.
const CURRENT: &str = "kubelet-client-current.pem";
const APPROVAL_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// A request that was denied is not made again sooner.
const DENIAL_PAUSE: Duration = Duration::from_secs(60);
/// The wall clock may jump, and someone else may replace the certificate.
const MAX_SLEEP: Duration = Duration::from_secs(300);

pub struct Credentials {
    node_name: String,
    kubeconfig: PathBuf,
    bootstrap: Option<PathBuf>,
    cert_dir: PathBuf,
    rotates: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
struct Validity {
    from: Wall,
    until: Wall,
}

impl Validity {
    fn of(pem: &[u8]) -> Option<Self> {
        let certificate = x509_cert::Certificate::from_der(&CertificateDer::from_pem_slice(pem).ok()?).ok()?;
        let validity = certificate.tbs_certificate().validity();
        let wall = |time: x509_cert::time::Time| i64::try_from(time.to_unix_duration().as_millis()).ok().map(Wall);
        Some(Self { from: wall(validity.not_before)?, until: wall(validity.not_after)? })
    }

    /// Signers date a certificate back by five minutes, which must not make a short one due as soon as it has come.
    fn renewal(self, fraction: f64, obtained: Option<Wall>) -> Wall {
        let from = obtained.map_or(self.from, |obtained| obtained.max(self.from));
        Wall(from.0 + ((self.until.0 - from.0) as f64 * fraction) as i64)
    }
}

fn read(file: &Path) -> Result<Kubeconfig> {
    Kubeconfig::read_from(file).map_err(|error| match error {
        // The parser's own message quotes the file, which may hold a key or a token.
        kube::config::KubeconfigError::Parse(_) => anyhow!("{} is not a valid kubeconfig", file.display()),
        error => anyhow!("cannot read the kubeconfig {}: {}", file.display(), anyhow!(error).root_cause()),
    })
}

fn resolve(file: &Path) -> Result<kube::Config> {
    kube::Config::try_from(read(file)?)
        .map_err(|error| anyhow!("cannot use the kubeconfig {}: {error}", file.display()))
}

impl Credentials {
    pub fn check(host: &Host, kubeconfig: &Path, cert_dir: &Path) -> Result<Self> {
        let config = &host.config.cluster;
        let credentials = Self {
            node_name: host.name.clone(),
            kubeconfig: kubeconfig.to_owned(),
            bootstrap: config.bootstrap_kubeconfig.clone(),
            cert_dir: cert_dir.to_owned(),
            rotates: config.rotates_certificates,
        };
        match (credentials.load(), &credentials.bootstrap) {
            (Ok(_), _) => {}
            (Err(_), Some(bootstrap)) if bootstrap.exists() || !kubeconfig.exists() => drop(resolve(bootstrap)?),
            (Err(error), _) => bail!("{error:#}; correct it, or give a --bootstrap-kubeconfig with a token"),
        }
        Ok(credentials)
    }

    /// The kubeconfig, with the cert dir's certificate if that has replaced its own. A kubeconfig that was written
    /// later may be for another cluster.
    fn load(&self) -> Result<(kube::Config, Option<Validity>)> {
        let mut config = resolve(&self.kubeconfig)?;
        let user = &mut config.auth_info;
        let own = match (&user.client_certificate_data, &user.client_certificate) {
            (Some(data), _) => STANDARD.decode(data).ok(),
            (None, Some(file)) => fs::read(file).ok(),
            (None, None) => return Ok((config, None)),
        };
        let current = self.cert_dir.join(CURRENT);
        let [own, stored] = [own, fs::read(&current).ok()].map(|pem| Validity::of(&pem?));
        let written = |file: &Path| fs::metadata(file).and_then(|found| found.modified()).ok();
        let is_own_valid = own.is_some_and(|own| clock::now().wall < own.until);
        let is_replaced = stored > own && !(is_own_valid && written(&self.kubeconfig) > written(&current));
        if is_replaced {
            (user.client_certificate_data, user.client_key_data) = (None, None);
            user.client_certificate = Some(current.display().to_string());
            user.client_key.clone_from(&user.client_certificate);
        }
        let latest = if is_replaced { stored } else { own };
        let missing = || format!("the client certificate of {} cannot be read", self.kubeconfig.display());
        Ok((config, Some(latest.with_context(missing)?)))
    }

    pub async fn maintain(self, cluster: Rc<Cluster>) {
        let connect = async {
            loop {
                // Until the first certificate has come, there is nothing to connect with.
                if let Ok((config, _)) = self.load() {
                    cluster.note("connection", "the kubeconfig cannot be used", &cluster.api.connect(config));
                }
                cluster.api.wants_reconnect.notified().await;
            }
        };
        tokio::select! { never = connect => never, never = self.keep_valid(&cluster) => never }
    }

    async fn keep_valid(&self, cluster: &Cluster) -> ! {
        let (fraction, mut obtained, mut retry) = (0.7 + fastrand::f64() / 5.0, None, Retry::default());
        loop {
            let now = clock::now().wall;
            let bootstrap = self.bootstrap.as_deref().filter(|file| file.exists());
            let outcome = match (self.load().map(|(_, validity)| validity), bootstrap) {
                (Ok(Some(validity)), _) if now < validity.until => {
                    let wait = validity.renewal(fraction, obtained).since(now);
                    if !self.rotates || !wait.is_zero() {
                        cluster.node.set_problem("certificate", None);
                        sleep(if self.rotates { wait.min(MAX_SLEEP) } else { MAX_SLEEP }).await;
                        continue;
                    }
                    self.obtain(&cluster.api, validity.until.since(now).min(APPROVAL_TIMEOUT)).await
                }
                (Ok(None), _) => std::future::pending().await,
                (_, Some(bootstrap)) => self.bootstrap(bootstrap).await,
                (Ok(Some(validity)), None) => {
                    Err(anyhow!("it expired at {}; give a --bootstrap-kubeconfig with a token", validity.until))
                }
                (Err(error), None) => Err(error),
            };
            let outcome = outcome.map_err(|error| format!("{error:#}"));
            cluster.note("certificate", "the Node cannot get a new client certificate", &outcome);
            match retry.after(&outcome) {
                Some(_) if outcome.is_err_and(|why| why.contains(DENIED)) => sleep(DENIAL_PAUSE).await,
                Some(pause) => sleep(pause).await,
                None => {
                    obtained = Some(clock::now().wall);
                    cluster.api.wants_reconnect.notify_one();
                }
            }
        }
    }

    async fn bootstrap(&self, file: &Path) -> Result<()> {
        let api = Api::new();
        api.connect(resolve(file)?)?;
        self.obtain(&api, APPROVAL_TIMEOUT).await?;
        let (mut kubeconfig, current) = (json!(read(file)?), self.cert_dir.join(CURRENT));
        kubeconfig["users"] = json!([{"name": "node", "user": {"client-certificate": current, "client-key": current}}]);
        for context in kubeconfig["contexts"].as_array_mut().into_iter().flatten() {
            context["context"]["user"] = json!("node");
        }
        make_private_dir(self.kubeconfig.parent().unwrap_or(&self.kubeconfig))?;
        replace_durably(&self.kubeconfig, format!("{kubeconfig:#}\n").as_bytes())
    }

    async fn obtain(&self, api: &Api, limit: Duration) -> Result<()> {
        let (key, mut wanted) = (KeyPair::generate()?, CertificateParams::default());
        wanted.distinguished_name = DistinguishedName::new();
        wanted.distinguished_name.push(DnType::OrganizationName, "system:nodes");
        wanted.distinguished_name.push(DnType::CommonName, format!("system:node:{}", self.node_name));
        let spec = json!({
            "request": STANDARD.encode(wanted.serialize_request(&key)?.pem()?),
            "signerName": "kubernetes.io/kube-apiserver-client-kubelet",
            "usages": ["digital signature", "client auth"],
        });
        let request = json!({"metadata": {"generateName": "csr-"}, "spec": spec});
        let request = api.create("/apis/certificates.k8s.io/v1/certificatesigningrequests", &request).await?;
        let name = text(&request["metadata"]["name"]);
        let fix = format!("if nothing approves it, run `kubectl certificate approve {name}`");
        tracing::info!(event = "certificate_requested", "asked for a client certificate; {fix}");
        let pem =
            timeout(limit, issued(api, name)).await.ok().with_context(|| format!("{name} was not approved"))??;
        let validity = Validity::of(&pem).context("the signer's answer is no certificate")?;
        self.store(&[pem, key.serialize_pem().into()].concat())?;
        tracing::info!(event = "certificate_issued", "the new client certificate is valid until {}", validity.until);
        Ok(())
    }

    /// The certificate and its key share a file, so that no crash can part them.
    fn store(&self, pem: &[u8]) -> Result<()> {
        make_private_dir(&self.cert_dir)?;
        let (current, draft) = (self.cert_dir.join(CURRENT), self.cert_dir.join("kubelet-client-next.pem"));
        let name = format!("kubelet-client-{}.pem", clock::now().wall.timestamp().strftime("%Y-%m-%d-%H-%M-%S%.3f"));
        let before = fs::read_link(&current).map(|target| self.cert_dir.join(target));
        replace_durably(&self.cert_dir.join(&name), pem)?;
        let _ = fs::remove_file(&draft);
        (std::os::unix::fs::symlink(name, &draft).and_then(|()| fs::rename(&draft, &current)))
            .with_context(|| format!("cannot replace {}", current.display()))?;
        sync_with_folder(&current)?;
        before.iter().filter(|file| file.parent() == Some(&self.cert_dir)).for_each(|file| drop(fs::remove_file(file)));
        Ok(())
    }
}

const DENIED: &str = "was turned down";

async fn issued(api: &Api, name: &str) -> Result<Vec<u8>> {
    let (sender, mut latest) = watch::channel(json!({}));
    let tell = |change| match change {
        Change::Listed(mut found) => drop(sender.send(found.pop().unwrap_or_default())),
        Change::Applied(request) => drop(sender.send(request)),
        Change::Deleted(_) => drop(sender.send(Value::Null)),
        Change::Trouble(_) => {}
    };
    let verdict = |request: &Value| {
        let status = &request["status"];
        let refusal = ["Denied", "Failed"].map(|kind| condition(status, kind)).into_iter().find(|it| !it.is_null());
        match refusal {
            _ if request.is_null() => Some(Err(anyhow!("{name} was deleted"))),
            Some(refusal) => Some(Err(anyhow!("{name} {DENIED}: {}", text(&refusal["message"])))),
            None => status["certificate"].as_str().map(|pem| Ok(STANDARD.decode(pem)?)),
        }
    };
    let watched = Watched::one("certificates.k8s.io/v1", "certificatesigningrequests", None, name);
    tokio::select! {
        never = api.watch(watched, |request| request, tell) => never,
        settled = latest.wait_for(|request| verdict(request).is_some()) => verdict(&*settled?).context("it has a verdict")?,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_is_renewed_late_in_its_life_and_never_at_once() {
        let validity = Validity { from: Wall(0), until: Wall(310_000) };
        assert_eq!(validity.renewal(0.75, None), Wall(232_500));
        assert_eq!(validity.renewal(0.75, Some(Wall(300_000))), Wall(307_500));
    }

    #[test]
    fn a_broken_kubeconfig_is_not_quoted() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "users:\n- name: a\n  user: {token: hunter2\n").unwrap();
        let error = format!("{:#}", read(file.path()).unwrap_err());
        assert!(error.contains("is not a valid kubeconfig") && !error.contains("hunter2"), "{error}");
    }
}
