//! Runs credential provider plugins, and remembers their answers. Nothing that a plugin prints is ever quoted.

use std::cell::RefCell;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use super::credentials::covers;
use super::{Credentials, blocking, cri};
use crate::clock::{self, parse_duration};
use crate::config::CredentialProvider;
use crate::pod::{Moment, human};
use crate::spec::ImageRef;

/// The kubelet's.
const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_ANSWER_BYTES: usize = 1 << 20;
const MAX_CACHE_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Default)]
pub struct Plugins(RefCell<Vec<Answer>>);

struct Answer {
    provider: String,
    scope: Scope,
    until: Moment,
    logins: Credentials,
}

/// What an answer is kept for, the narrowest first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    Image(String),
    Registry(String),
    Global,
}

impl Plugins {
    /// The logins of every provider that is meant for the image, and why some gave none.
    pub async fn ask(&self, providers: &[CredentialProvider], image: &ImageRef) -> (Vec<cri::AuthConfig>, String) {
        let (mut logins, mut remarks, repository) = (Vec::new(), String::new(), image.repository());
        for provider in providers.iter().filter(|it| it.match_images.iter().any(|it| covers(it, &repository))) {
            match self.ask_one(provider, image, TIMEOUT).await {
                Ok(found) => logins.extend(found),
                Err(error) => {
                    let (message, cause) =
                        (format!("credential provider {} failed", provider.name), format!("{error:#}"));
                    tracing::warn!(event = "credential_provider_failed", cause, message);
                    remarks += &format!(" ({message}: {cause})");
                }
            }
        }
        (logins, remarks)
    }

    async fn ask_one(
        &self,
        provider: &CredentialProvider,
        image: &ImageRef,
        limit: Duration,
    ) -> Result<Vec<cri::AuthConfig>> {
        if let Some(logins) = self.remembered(provider, image) {
            return Ok(logins);
        }
        let request = json!({"kind": "CredentialProviderRequest", "apiVersion": provider.api_version, "image": image.repository()});
        let output = tokio::time::timeout(limit, run(provider, format!("{request}\n"))).await;
        let output = output.map_err(|_| anyhow!("it did not finish within {}", human(limit)))??;
        let answer = Answer::read(provider, image, &output)?;
        let logins = answer.logins.for_image(image);
        let mut answers = self.0.borrow_mut();
        answers.retain(|it| (&it.provider, &it.scope) != (&answer.provider, &answer.scope));
        answers.extend((answer.until > clock::now().boot).then_some(answer));
        Ok(logins)
    }

    fn remembered(&self, provider: &CredentialProvider, image: &ImageRef) -> Option<Vec<cri::AuthConfig>> {
        let (mut answers, now) = (self.0.borrow_mut(), clock::now().boot);
        answers.retain(|answer| answer.until > now);
        let scopes = [Scope::Image(image.repository()), Scope::Registry(image.registry().into()), Scope::Global];
        let fitting = answers.iter().filter(|it| it.provider == provider.name && scopes.contains(&it.scope));
        Some(fitting.min_by_key(|answer| &answer.scope)?.logins.for_image(image))
    }
}

impl Answer {
    fn read(provider: &CredentialProvider, image: &ImageRef, output: &[u8]) -> Result<Self> {
        let answer: Value = serde_json::from_slice(output).ok().context("its answer is not JSON")?;
        ensure!(
            answer["kind"] == "CredentialProviderResponse" && answer["apiVersion"] == provider.api_version,
            "its answer is not a CredentialProviderResponse of {}",
            provider.api_version
        );
        let scope = match answer["cacheKeyType"].as_str() {
            Some("Image") => Scope::Image(image.repository()),
            Some("Registry") => Scope::Registry(image.registry().into()),
            Some("Global") => Scope::Global,
            _ => bail!("its cacheKeyType is none of Image, Registry and Global"),
        };
        let duration = match &answer["cacheDuration"] {
            Value::Null => provider.default_cache_duration,
            given => {
                given.as_str().and_then(|it| parse_duration(it).ok()).context("its cacheDuration is no duration")?
            }
        };
        let mut logins = Credentials::default();
        logins.add_auths(&provider.name, &answer["auth"]);
        let until = clock::now().boot + duration.min(MAX_CACHE_DURATION);
        Ok(Self { provider: provider.name.clone(), scope, until, logins })
    }
}

/// A plugin that is given up on goes, with all that it has started.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        // It has an id until it has been waited for, so the id is not yet another's.
        if let Some(id) = self.0.id() {
            let _ = killpg(Pid::from_raw(id.cast_signed()), Signal::SIGKILL);
        }
    }
}

async fn run(provider: &CredentialProvider, request: String) -> Result<Vec<u8>> {
    let mut command = crate::process::command(&provider.program);
    // As under the kubelet, a cloud's settings may be in the agent's own environment.
    let inherited = std::env::vars_os().filter(|(name, _)| name != "PATH" && name != "NOTIFY_SOCKET");
    command.args(&provider.args).envs(inherited).envs(provider.env.iter().cloned());
    command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let running = blocking(move || Command::from(command).spawn().map(Running)).await;
    let Running(child) = &mut running.with_context(|| format!("cannot run {}", provider.program.display()))?;
    let (mut stdin, stdout) = child.stdin.take().zip(child.stdout.take()).context("it has no pipes")?;
    // Some answer without reading.
    let _ = stdin.write_all(request.as_bytes()).await;
    drop(stdin);
    let mut output = Vec::new();
    stdout.take(MAX_ANSWER_BYTES as u64 + 1).read_to_end(&mut output).await?;
    ensure!(output.len() <= MAX_ANSWER_BYTES, "its answer is larger than {} MiB", MAX_ANSWER_BYTES >> 20);
    let status = child.wait().await?;
    ensure!(status.success(), "it ended with {status}; run it by hand to see why");
    Ok(output)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATIENCE: Duration = Duration::from_secs(60);

    fn provider(script: &str) -> CredentialProvider {
        CredentialProvider {
            name: "test".into(),
            program: "/bin/sh".into(),
            match_images: vec!["*.test".into()],
            default_cache_duration: Duration::from_secs(3600),
            api_version: "v1".into(),
            args: vec!["-c".into(), script.into()],
            env: Vec::new(),
        }
    }

    /// Its password is its process id, so each run has another.
    fn answering(fields: &str) -> CredentialProvider {
        let auth = r#""auth": {"*.test": {"username": "a", "password": "hunter2-'$$'"}}"#;
        provider(&format!(r#"echo '{{"kind": "CredentialProviderResponse", "apiVersion": "v1", {auth}, {fields}}}'"#))
    }

    #[tokio::test]
    async fn an_answer_is_kept_for_its_key_and_its_duration() {
        let cases = [
            (r#""cacheKeyType": "Image""#, 3),
            (r#""cacheKeyType": "Registry""#, 2),
            (r#""cacheKeyType": "Global", "cacheDuration": "5m0s""#, 1),
            (r#""cacheKeyType": "Global", "cacheDuration": "0s""#, 4),
        ];
        for (fields, runs) in cases {
            let (plugins, providers, mut passwords) = (Plugins::default(), [answering(fields)], Vec::new());
            for image in ["a.test/one:1", "a.test/one:2", "a.test/two", "b.test/one", "example.com/one"] {
                let (logins, remarks) = plugins.ask(&providers, &image.parse().unwrap()).await;
                assert_eq!((logins.len(), remarks.as_str()), (image.contains(".test").into(), ""));
                passwords.extend(logins.into_iter().map(|login| login.password));
            }
            passwords.dedup();
            assert_eq!(passwords.len(), runs, "{fields}");
        }
    }

    #[tokio::test]
    async fn nonsense_is_named_and_never_quoted() {
        let cases = [
            (provider("echo hunter2"), "not JSON"),
            (provider(r#"echo '["hunter2"]'"#), "not a CredentialProviderResponse"),
            (provider("echo hunter2 >&2; exit 3"), "exit status: 3"),
            (provider("yes hunter2"), "larger than 1 MiB"),
            (answering(r#""cacheKeyType": "hunter2""#), "cacheKeyType"),
            (answering(r#""cacheKeyType": "Image", "cacheDuration": "hunter2""#), "cacheDuration"),
        ];
        for (provider, cause) in cases {
            let error = Plugins::default().ask_one(&provider, &"a.test/app".parse().unwrap(), PATIENCE).await;
            let error = format!("{:#}", error.unwrap_err());
            assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
        }
    }

    #[tokio::test]
    async fn a_plugin_that_hangs_is_ended_with_its_children() {
        let (plugins, image) = (Plugins::default(), "a.test/app".parse().unwrap());
        let error = plugins.ask_one(&provider("sleep 600"), &image, Duration::from_millis(50)).await.unwrap_err();
        assert!(error.to_string().contains("did not finish"), "{error}");

        let file = tempfile::NamedTempFile::new().unwrap();
        let forking = provider(&format!("sleep 600 & echo $! >{}; wait", file.path().display()));
        let read = |file: &std::path::Path| std::fs::read_to_string(file).unwrap_or_default();
        let until = async |holds: &dyn Fn() -> bool| {
            while !holds() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        let has_forked = || read(file.path()).ends_with('\n');
        tokio::select! { _ = plugins.ask_one(&forking, &image, PATIENCE) => panic!(), () = until(&has_forked) => {} }
        let command_line = format!("/proc/{}/cmdline", read(file.path()).trim());
        tokio::time::timeout(PATIENCE, until(&|| read(command_line.as_ref()).is_empty())).await.unwrap();
    }
}
