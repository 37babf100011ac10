//! The kubeconfigs and the certificates on disk. All of this blocks.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube::config::{AuthInfo, Kubeconfig, NamedAuthInfo};

use super::signing::Purpose;
use super::validity::Validity;
use crate::clock;
use crate::host::{DISK, make_private_dir, replace_durably};

const USER: &str = "node";

pub struct Files {
    pub kubeconfig: PathBuf,
    pub bootstrap: Option<PathBuf>,
    pub cert_dir: PathBuf,
}

fn read(file: &Path) -> Result<Kubeconfig> {
    Kubeconfig::read_from(file).map_err(|error| match error {
        // The parser's own message quotes the file, which may hold a key or a token.
        kube::config::KubeconfigError::Parse(_) => anyhow!("{} is not a valid kubeconfig", file.display()),
        error => anyhow!("cannot read the kubeconfig {}: {}", file.display(), anyhow!(error).root_cause()),
    })
}

pub fn resolve(file: &Path) -> Result<kube::Config> {
    kube::Config::try_from(read(file)?)
        .map_err(|error| anyhow!("cannot use the kubeconfig {}: {error}", file.display()))
}

impl Files {
    /// The kubeconfig, with the cert dir's certificate if that has replaced its own. A kubeconfig that was written
    /// later may be for another cluster.
    pub fn load(&self) -> Result<(kube::Config, Option<Validity>)> {
        let mut config = resolve(&self.kubeconfig)?;
        let user = &mut config.auth_info;
        let own = match (&user.client_certificate_data, &user.client_certificate) {
            (Some(data), _) => STANDARD.decode(data).ok(),
            (None, Some(file)) => fs::read(file).ok(),
            (None, None) => return Ok((config, None)),
        };
        let current = current(&self.cert_dir, Purpose::Client);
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

    pub fn existing_bootstrap(&self) -> Option<PathBuf> {
        self.bootstrap.clone().filter(|file| file.exists())
    }

    /// It is the bootstrap kubeconfig, with the stored certificate as its only user.
    pub fn write_kubeconfig(&self, bootstrap: &Path) -> Result<()> {
        let (mut kubeconfig, current) =
            (read(bootstrap)?, Some(current(&self.cert_dir, Purpose::Client).display().to_string()));
        let user = AuthInfo { client_certificate: current.clone(), client_key: current, ..Default::default() };
        kubeconfig.auth_infos = vec![NamedAuthInfo { name: USER.into(), auth_info: Some(user), ..Default::default() }];
        for named in &mut kubeconfig.contexts {
            named.context.get_or_insert_default().user = Some(USER.into());
        }
        make_private_dir(self.kubeconfig.parent().unwrap_or(&self.kubeconfig))?;
        replace_durably(&self.kubeconfig, format!("{:#}\n", serde_json::to_value(kubeconfig)?).as_bytes())
    }
}

/// The kubelet's name, so that either can take over from the other.
pub fn current(cert_dir: &Path, purpose: Purpose) -> PathBuf {
    cert_dir.join(format!("kubelet-{purpose}-current.pem"))
}

/// The certificate and its key share a file, so that no crash can part them.
pub fn store(cert_dir: &Path, purpose: Purpose, pem: &[u8]) -> Result<()> {
    make_private_dir(cert_dir)?;
    let (current, draft) = (current(cert_dir, purpose), cert_dir.join(format!("kubelet-{purpose}-next.pem")));
    let name = format!("kubelet-{purpose}-{}.pem", clock::now().wall.timestamp().strftime("%Y-%m-%d-%H-%M-%S%.3f"));
    let before = fs::read_link(&current).map(|target| cert_dir.join(target));
    replace_durably(&cert_dir.join(&name), pem)?;
    let _ = fs::remove_file(&draft);
    (std::os::unix::fs::symlink(name, &draft).and_then(|()| fs::rename(&draft, &current)))
        .with_context(|| format!("cannot replace {}", current.display()))?;
    DISK.flush(&current)?;
    before.iter().filter(|file| file.parent() == Some(cert_dir)).for_each(|file| drop(fs::remove_file(file)));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broken_kubeconfig_is_not_quoted() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "users:\n- name: a\n  user: {token: hunter2\n").unwrap();
        let error = format!("{:#}", read(file.path()).unwrap_err());
        assert!(error.contains("is not a valid kubeconfig") && !error.contains("hunter2"), "{error}");
    }
}
