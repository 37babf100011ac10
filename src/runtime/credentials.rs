//! Registry credentials, from pull Secrets and Docker's config.json.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use serde::Deserialize;

use super::cri::AuthConfig;
use crate::spec::{ImageRef, Secret};

#[derive(Default)]
pub struct Credentials {
    /// In the order in which they are tried.
    entries: Vec<(String, AuthConfig)>,
    /// Sources that could not be used, to explain a failed pull.
    troubles: Vec<String>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Entry {
    username: String,
    password: String,
    auth: String,
    identitytoken: String,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct DockerConfig {
    auths: BTreeMap<String, Entry>,
    creds_store: Option<String>,
    cred_helpers: BTreeMap<String, String>,
}

impl Entry {
    /// `auth` is taken apart here, since containerd quotes a malformed one in its error. `None` for such a one.
    fn into_auth(self) -> Option<AuthConfig> {
        let Self { mut username, mut password, auth, identitytoken } = self;
        // Docker stores a placeholder user beside a token, and containerd would prefer the user.
        if !identitytoken.is_empty() {
            return Some(AuthConfig { identity_token: identitytoken, ..AuthConfig::default() });
        }
        if !auth.is_empty() {
            let pair =
                String::from_utf8(BASE64_STANDARD_NO_PAD.decode(auth.replace(['=', '\n', '\r'], "")).ok()?).ok()?;
            (username, password) = pair.split_once(':').map(|(user, password)| (user.into(), password.into()))?;
        }
        Some(AuthConfig { username, password, ..AuthConfig::default() })
    }
}

impl Credentials {
    pub fn add_secret(&mut self, name: &str, secret: Option<&Secret>) {
        let source = format!("Secret {name}");
        let Some(secret) = secret else { return self.troubles.push(format!("{source} does not exist")) };
        match (secret.data.get(".dockerconfigjson"), secret.data.get(".dockercfg")) {
            (Some(config), _) => self.add(&source, serde_json::from_slice(&config.0)),
            (_, Some(auths)) => {
                let auths = serde_json::from_slice(&auths.0);
                self.add(&source, auths.map(|auths| DockerConfig { auths, ..DockerConfig::default() }));
            }
            _ => self.troubles.push(format!("{source} has no key .dockerconfigjson")),
        }
    }

    /// Adds `config.json` from the root dir and from Docker's folder.
    pub fn add_files(&mut self, root_dir: &Path) {
        let home = || std::env::home_dir().map(|home| home.join(".docker"));
        let docker = std::env::var_os("DOCKER_CONFIG").map(PathBuf::from).or_else(home);
        for path in std::iter::once(root_dir.to_owned()).chain(docker).map(|folder| folder.join("config.json")) {
            if let Ok(bytes) = std::fs::read(&path) {
                self.add(&path.display().to_string(), serde_json::from_slice(&bytes));
            }
        }
    }

    fn add(&mut self, source: &str, config: serde_json::Result<DockerConfig>) {
        // The parser's own message may quote a password.
        let Ok(config) = config else { return self.troubles.push(format!("{source} is not in Docker's JSON format")) };
        if config.creds_store.is_some() || !config.cred_helpers.is_empty() {
            self.troubles.push(format!("{source} names a credential helper, which podward does not run"));
        }
        // Backwards, a longer path comes before its prefix.
        for (pattern, entry) in config.auths.into_iter().rev() {
            match entry.into_auth() {
                Some(auth) if auth.password.is_empty() && auth.identity_token.is_empty() => {}
                Some(auth) => self.entries.push((pattern, auth)),
                None => self.troubles.push(format!("{source} has an auth that is not user:password in base64")),
            }
        }
    }

    pub(super) fn for_image(&self, image: &ImageRef) -> Vec<AuthConfig> {
        let fitting = self.entries.iter().filter(|(pattern, _)| covers(pattern, &image.repository()));
        fitting.map(|(_, auth)| auth.clone()).collect()
    }

    pub(super) fn remarks(&self) -> String {
        if self.troubles.is_empty() { String::new() } else { format!(" ({})", self.troubles.join("; ")) }
    }
}

/// Whether a key of `auths` is meant for a repository. A `*` stands for one label of the host's name.
fn covers(pattern: &str, repository: &str) -> bool {
    let pattern = pattern.split_once("://").map_or(pattern, |(_, rest)| rest);
    let (host, path) = pattern.split_once('/').unwrap_or((pattern, ""));
    let host = if matches!(host, "index.docker.io" | "registry-1.docker.io") { "docker.io" } else { host };
    let mut path = path.split('/').filter(|part| !part.is_empty()).peekable();
    path.next_if(|part| matches!(*part, "v1" | "v2"));
    let mut parts = repository.split('/');
    let labels = |host: &str| host.replace(':', ".:").split('.').map(str::to_ascii_lowercase).collect::<Vec<_>>();
    let (wanted, actual) = (labels(host), labels(parts.next().unwrap_or_default()));
    wanted.len() == actual.len()
        && wanted
            .iter()
            .zip(&actual)
            .all(|(wanted, actual)| wanted == actual || (wanted == "*" && !actual.starts_with(':')))
        && path.all(|part| parts.next() == Some(part))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_an_entry_gives_a_password_or_a_token() {
        let auth = |json: &str| {
            let auth = serde_json::from_str::<Entry>(json).unwrap().into_auth()?;
            Some([auth.username, auth.password, auth.identity_token].join(" "))
        };
        assert_eq!(auth(r#"{"username": "a", "password": "b"}"#).unwrap(), "a b ");
        assert_eq!(auth(r#"{"username": "a", "auth": "YTpiOmM="}"#).unwrap(), "a b:c ");
        assert_eq!(auth(r#"{"auth": "YTpi\nOmM"}"#).unwrap(), "a b:c ");
        assert_eq!(auth(r#"{"username": "a", "auth": "YTo=", "identitytoken": "t"}"#).unwrap(), "  t");
        assert_eq!(auth(r#"{"auth": "YWJj"}"#), None);
    }

    #[test]
    fn a_password_goes_only_to_the_registry_that_it_is_for() {
        let cases = [
            ("https://index.docker.io/v1/", "docker.io/library/redis", true),
            ("example.com", "example.com/team/app", true),
            ("*.example.com", "eu.example.com/app", true),
            ("example.com/team", "example.com/team/app", true),
            ("localhost:5000", "localhost:5000/app", true),
            ("example.com", "example.com.other.test/app", false),
            ("example.com", "example.com:5000/app", false),
            ("*.example.com", "example.com/app", false),
            ("example.com/team", "example.com/teammate/app", false),
        ];
        for (pattern, repository, expected) in cases {
            assert_eq!(covers(pattern, repository), expected, "{pattern} {repository}");
        }
    }
}
