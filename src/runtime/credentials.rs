//! Registry credentials, from pull Secrets and Docker's config.json.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::engine::general_purpose::NO_PAD;
use base64::engine::{Engine, GeneralPurpose};
use serde_json::Value;

use super::cri::AuthConfig;
use crate::config::CredentialProvider;
use crate::spec::{ImageRef, Secret};

#[derive(Default)]
pub struct Credentials {
    /// In the order in which they are tried.
    entries: Vec<(String, AuthConfig)>,
    /// Sources that could not be used, to explain a failed pull.
    troubles: Vec<String>,
    /// Asked only when there is something to download, and tried last.
    pub providers: Arc<[CredentialProvider]>,
}

/// These files are written for Go's JSON reader, to which a name's case means nothing, and null is absence.
fn field<'a>(object: &'a Value, name: &str) -> &'a Value {
    let mut fields = object.as_object().into_iter().flatten();
    fields.rfind(|(key, value)| key.eq_ignore_ascii_case(name) && !value.is_null()).map_or(&Value::Null, |it| it.1)
}

/// What one registry's entry gives, in the order to try. `auth` is taken apart here, since containerd quotes a
/// malformed one in its error. `None` for such a one.
fn logins(entry: &Value) -> Option<Vec<AuthConfig>> {
    let text = |name| field(entry, name).as_str().unwrap_or_default().to_owned();
    let (username, password) = match text("auth").replace(['=', '\n', '\r'], "") {
        auth if auth.is_empty() => (text("username"), text("password")),
        auth => {
            let base64 = GeneralPurpose::new(&base64::alphabet::STANDARD, NO_PAD.with_decode_allow_trailing_bits(true));
            let pair = String::from_utf8(base64.decode(auth).ok()?).ok()?;
            pair.split_once(':').map(|(user, password)| (user.into(), password.into()))?
        }
    };
    // Apart, since Docker stores a placeholder user beside a token, and containerd would prefer the user.
    let both = [
        AuthConfig { identity_token: text("identitytoken"), ..AuthConfig::default() },
        AuthConfig { username, password, ..AuthConfig::default() },
    ];
    Some(both.into_iter().filter(|auth| !(auth.password.is_empty() && auth.identity_token.is_empty())).collect())
}

impl Credentials {
    pub fn add_secret(&mut self, name: &str, secret: Option<&Secret>) {
        let source = format!("Secret {name}");
        let Some(secret) = secret else { return self.troubles.push(format!("{source} does not exist")) };
        let (config, auths) = (secret.data.get(".dockerconfigjson"), secret.data.get(".dockercfg"));
        if config.or(auths).is_none() {
            self.troubles.push(format!("{source} has no key .dockerconfigjson"));
        }
        config.into_iter().for_each(|config| self.add_config(&source, &config.0));
        if let Some(auths) = auths.and_then(|auths| self.parse(&source, &auths.0)) {
            self.add_auths(&source, &auths);
        }
    }

    /// Adds `config.json` from the root dir and from Docker's folder.
    pub fn add_files(&mut self, root_dir: &Path) {
        let home = || std::env::home_dir().map(|home| home.join(".docker"));
        let docker = std::env::var_os("DOCKER_CONFIG").map(PathBuf::from).or_else(home);
        for path in std::iter::once(root_dir.to_owned()).chain(docker).map(|folder| folder.join("config.json")) {
            if let Ok(bytes) = std::fs::read(&path) {
                self.add_config(&path.display().to_string(), &bytes);
            }
        }
    }

    fn parse(&mut self, source: &str, bytes: &[u8]) -> Option<Value> {
        // The parser's own message may quote a password.
        let parsed = serde_json::from_slice(bytes).ok().filter(Value::is_object);
        self.troubles.extend(parsed.is_none().then(|| format!("{source} is not in Docker's JSON format")));
        parsed
    }

    fn add_config(&mut self, source: &str, bytes: &[u8]) {
        let Some(config) = self.parse(source, bytes) else { return };
        if field(&config, "credsStore").as_str().is_some_and(|store| !store.is_empty())
            || field(&config, "credHelpers").as_object().is_some_and(|helpers| !helpers.is_empty())
        {
            self.troubles.push(format!("{source} names a credential helper, which podward does not run"));
        }
        self.add_auths(source, field(&config, "auths"));
    }

    pub(super) fn add_auths(&mut self, source: &str, auths: &Value) {
        let mut auths: Vec<_> =
            auths.as_object().into_iter().flatten().map(|(key, entry)| (without_scheme(key), entry)).collect();
        // Backwards, a longer path comes before its prefix.
        auths.sort_by(|a, b| b.0.cmp(a.0));
        for (pattern, entry) in auths {
            match logins(entry) {
                Some(logins) => self.entries.extend(logins.into_iter().map(|auth| (pattern.to_owned(), auth))),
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

fn without_scheme(key: &str) -> &str {
    key.split_once("://").map_or(key, |(_, rest)| rest)
}

/// Whether a key of `auths` is meant for a repository: the same port, a host whose every label fits, and a path that
/// begins with the key's.
pub(super) fn covers(pattern: &str, repository: &str) -> bool {
    fn split(text: &str) -> (Vec<String>, &str, &str) {
        let (authority, path) = text.split_once('/').unwrap_or((text, ""));
        let (host, port) = authority.rsplit_once(':').filter(|it| !it.1.ends_with(']')).unwrap_or((authority, ""));
        let host = if matches!(host, "index.docker.io" | "registry-1.docker.io") { "docker.io" } else { host };
        (host.split('.').map(str::to_ascii_lowercase).collect(), port, path)
    }
    let ((wanted, port, prefix), (labels, actual_port, path)) = (split(without_scheme(pattern)), split(repository));
    let prefix = match prefix.split_once('/').unwrap_or((prefix, "")) {
        ("v1" | "v2", rest) => rest,
        _ => prefix,
    };
    (port, wanted.len()) == (actual_port, labels.len())
        && wanted.iter().zip(&labels).all(|(wanted, label)| fits(wanted, label))
        && format!("{path}/").starts_with(prefix)
}

/// Each `*` stands for any part of the label.
fn fits(pattern: &str, label: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == label };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = label.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
    inner.and_then(|inner| middle.split('*').try_fold(inner, |rest, part| Some(rest.split_once(part)?.1))).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_an_entry_gives_a_password_or_a_token() {
        let cases: [(&str, &[&str]); 10] = [
            (r#"{"username": "a", "password": "b"}"#, &["a b "]),
            (r#"{"Username": "a", "PASSWORD": "b", "auth": null, "email": null}"#, &["a b "]),
            (r#"{"username": "a", "auth": "YTpiOmM="}"#, &["a b:c "]),
            (r#"{"Auth": "YTpi\nOmM"}"#, &["a b:c "]),
            (r#"{"auth": "YTpiOmN="}"#, &["a b:c "]),
            (r#"{"username": "a", "auth": "YTo=", "identitytoken": "t"}"#, &["  t"]),
            (r#"{"auth": "YTpi", "IdentityToken": "t"}"#, &["  t", "a b "]),
            (r#"{"auth": "YWJj"}"#, &[]),
            ("null", &[]),
            ("7", &[]),
        ];
        for (entry, expected) in cases {
            let mut credentials = Credentials::default();
            let config = format!(r#"{{"Auths": {{"other.test": null, "r.test": {entry}}}, "credHelpers": null}}"#);
            credentials.add_config("a file", config.as_bytes());
            let found = credentials.for_image(&"r.test/app".parse().unwrap());
            let found = found.into_iter().map(|auth| [auth.username, auth.password, auth.identity_token].join(" "));
            assert_eq!(found.collect::<Vec<_>>(), expected, "{entry}");
        }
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
            ("*host:5001", "localhost:5001/app", true),
            ("e*-*t.example.*", "eu-west.example.com/app", true),
            ("[::1]:5000", "[::1]:5000/app", true),
            ("example.com/team", "example.com/teammate/app", true),
            ("example.com/team/", "example.com/teammate/app", false),
            ("*host:5001", "localhost:5002/app", false),
            ("*host", "evil.localhost/app", false),
            ("*", "localhost:5000/app", false),
            ("ab*ba.test", "aba.test/app", false),
        ];
        for (pattern, repository, expected) in cases {
            assert_eq!(covers(pattern, repository), expected, "{pattern} {repository}");
        }
    }
}
