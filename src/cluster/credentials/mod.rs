//! The Node's certificates. The client's is got with a bootstrap token, and renewed in time.

mod files;
mod serving;
mod signing;
mod validity;

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use tokio::time::sleep;

use super::Cluster;
use super::api::Api;
use super::retry::Retry;
use crate::blocking::blocking;
use crate::clock;
use crate::host::Host;
use crate::metrics::{self, Certificate};
use files::{Files, resolve};
pub use serving::serving_certificate;
use signing::{Denied, Purpose, request_certificate};

const APPROVAL_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// A request that was denied is not made again sooner.
const DENIAL_PAUSE: Duration = Duration::from_secs(60);
/// The wall clock may jump, and someone else may replace the certificate.
const MAX_SLEEP: Duration = Duration::from_secs(300);

pub struct Credentials {
    node_name: String,
    files: Arc<Files>,
    rotates: bool,
}

impl Credentials {
    pub fn check(host: &Host, kubeconfig: &Path, cert_dir: &Path) -> Result<Self> {
        let config = &host.config.cluster;
        let bootstrap = config.bootstrap_kubeconfig.clone();
        let files = Files { kubeconfig: kubeconfig.to_owned(), bootstrap, cert_dir: cert_dir.to_owned() };
        match (files.load(), &files.bootstrap) {
            (Ok(_), _) => {}
            (Err(_), Some(bootstrap)) if bootstrap.exists() || !kubeconfig.exists() => drop(resolve(bootstrap)?),
            (Err(error), _) => bail!("{error:#}; correct it, or give a --bootstrap-kubeconfig with a token"),
        }
        Ok(Self { node_name: host.name.clone(), files: Arc::new(files), rotates: config.rotates_certificates })
    }

    fn with_files<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Files) -> T + Send + 'static,
    ) -> impl Future<Output = T> {
        let files = self.files.clone();
        blocking(move || work(&files))
    }

    pub async fn maintain(self, cluster: Rc<Cluster>) {
        let connect = async {
            loop {
                // Until the first certificate has come, there is nothing to connect with.
                if let Ok((config, _)) = self.with_files(Files::load).await {
                    cluster.track("connection", "the kubeconfig cannot be used", &cluster.api.connect(config).await);
                }
                cluster.api.wants_reconnect.notified().await;
            }
        };
        tokio::select! { never = connect => never, never = self.keep_valid(&cluster) => never }
    }

    async fn keep_valid(&self, cluster: &Cluster) -> ! {
        let (fraction, mut obtained, mut retry) = (0.7 + fastrand::f64() / 5.0, None, Retry::default());
        loop {
            let (validity, bootstrap) =
                self.with_files(|files| (files.load().map(|(_, validity)| validity), files.existing_bootstrap())).await;
            let now = clock::now().wall;
            if let Ok(Some(validity)) = &validity {
                metrics::note_expiry(Certificate::Client, validity.until);
            }
            let outcome = match (validity, bootstrap) {
                (Ok(Some(validity)), _) if now < validity.until => {
                    let wait = validity.renewal(fraction, obtained).since(now);
                    if !self.rotates || !wait.is_zero() {
                        cluster.agent.set_problem("certificate", None);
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
            let outcome = outcome.inspect_err(|_| metrics::count_failed_renewal(Certificate::Client));
            let is_denied = outcome.as_ref().is_err_and(|error| error.is::<Denied>());
            let outcome = outcome.map_err(|error| format!("{error:#}"));
            cluster.track("certificate", "the Node cannot get a new client certificate", &outcome);
            match retry.after(&outcome) {
                Some(_) if is_denied => sleep(DENIAL_PAUSE).await,
                Some(pause) => sleep(pause).await,
                None => {
                    obtained = Some(clock::now().wall);
                    cluster.api.wants_reconnect.notify_one();
                }
            }
        }
    }

    async fn bootstrap(&self, file: PathBuf) -> Result<()> {
        let (api, path) = (Api::new(), file.clone());
        api.connect(blocking(move || resolve(&path)).await?).await?;
        self.obtain(&api, APPROVAL_TIMEOUT).await?;
        self.with_files(move |files| files.write_kubeconfig(&file)).await
    }

    async fn obtain(&self, api: &Api, limit: Duration) -> Result<()> {
        let (pem, validity) = request_certificate(api, &self.node_name, Purpose::Client, Vec::new(), limit).await?;
        self.with_files(move |files| files::store(&files.cert_dir, Purpose::Client, &pem)).await?;
        tracing::info!(event = "certificate_issued", "the new client certificate is valid until {}", validity.until);
        Ok(())
    }
}
