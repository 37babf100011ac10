//! Carries out one probe or hook. Knows nothing of schedules or thresholds.

mod grpc;
mod http;
mod net;
mod tls;

use std::cell::LazyCell;
use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

pub use tls::crypto_provider;

use crate::pod::{Answer, Failure, FailureKind, Id, Verdict, human};
use crate::runtime::{Executed, Runtime};
use crate::spec::{Container, EnvValue, Hook, PortRef, Probe, ProbeHandler, expand};

/// containerd's timeout runs from the process's start, and getting there is not the probe's time.
const EXEC_SLACK: Duration = Duration::from_secs(1);
/// A timer that fires later than this shows that the agent stood still, not the target.
const STALL: Duration = Duration::from_millis(500);
const MAX_COMMAND_BYTES: usize = 256 << 10;

/// The container that is probed or hooked.
pub struct Target<'a> {
    pub runtime: &'a Runtime,
    pub id: &'a Id,
    pub spec: &'a Container,
    pub address: IpAddr,
}

/// `Err` means that the attempt says nothing about the container, and may be made again.
type Attempt = Result<Answer, Failure>;

impl Target<'_> {
    pub async fn probe(&self, probe: &Probe) -> Attempt {
        let timeout = Duration::from_secs(probe.timeout_seconds.into());
        let limit = if matches!(probe.handler, ProbeHandler::Exec(_)) { timeout + EXEC_SLACK } else { timeout };
        // What stands if time runs out. A handler changes it as it gets further.
        let mut at_timeout = timed_out(timeout);
        let attempt = async {
            match &probe.handler {
                ProbeHandler::Exec(exec) => match self.expanded(&exec.command) {
                    Some(command) => self.exec(command, Some(timeout)).await,
                    None => Ok(Answer::new(Verdict::Error, "the command expands to more than 256 KiB; shorten it")),
                },
                ProbeHandler::HttpGet(get) => match self.port(&get.port) {
                    Ok(port) => http::probe(get, self.host(&get.host), port, &mut at_timeout).await,
                    Err(unknown) => Ok(unknown),
                },
                ProbeHandler::TcpSocket(socket) => match self.port(&socket.port) {
                    Ok(port) => net::connect(&self.host(&socket.host), port)
                        .await
                        .map(|_| Answer::new(Verdict::Passed, "connected"))
                        .or_else(net::Trouble::into_attempt),
                    Err(unknown) => Ok(unknown),
                },
                ProbeHandler::Grpc(check) => {
                    grpc::check(check, self.host(&None)).await.or_else(net::Trouble::into_attempt)
                }
            }
        };
        let began = Instant::now();
        match tokio::time::timeout(limit, attempt).await {
            Ok(attempt) => attempt,
            Err(_) if began.elapsed() > limit + STALL => {
                Err(Failure::new(FailureKind::Interrupted, "podward itself was stalled"))
            }
            Err(_) => Ok(at_timeout),
        }
    }

    /// Has no time limit: the pod machine ends a hook that runs too long.
    pub async fn hook(&self, hook: &Hook) -> Attempt {
        match hook {
            Hook::Exec(exec) => self.exec(exec.command.clone(), None).await,
            Hook::HttpGet(get) => match self.port(&get.port) {
                Ok(port) => http::hook(get, self.host(&get.host), port).await,
                Err(unknown) => Ok(unknown),
            },
            Hook::TcpSocket(_) => {
                Ok(Answer::new(Verdict::Error, "a hook cannot use tcpSocket; use exec, httpGet or sleep"))
            }
            Hook::Sleep { .. } => unreachable!("the pod machine times a sleep itself"),
        }
    }

    async fn exec(&self, command: Vec<String>, timeout: Option<Duration>) -> Attempt {
        match self.runtime.exec_sync(self.id, command, timeout).await {
            Ok(Executed::Exited { code, output }) => {
                let verdict = if code == 0 { Verdict::Passed } else { Verdict::Failed };
                Ok(Answer { verdict, summary: format!("exit code {code}"), output: start_of(&output) })
            }
            Ok(Executed::TimedOut) => Ok(timed_out(timeout.unwrap_or_default())),
            Err(failure) if failure.is_transient() => Err(failure),
            Err(failure) => {
                // containerd wraps the OCI runtime's message in its own.
                let wrappings = ["OCI runtime exec failed: ", "unable to start container process: "];
                let cause = wrappings.iter().fold(&*failure.message, |text, it| text.rsplit(it).next().unwrap_or(text));
                Ok(Answer::new(Verdict::Error, cause.trim_end_matches(": unknown")))
            }
        }
    }

    /// A probe's command sees only values that are written out in the spec.
    fn expanded(&self, command: &[String]) -> Option<Vec<String>> {
        let literals = self.spec.env.iter().map(|variable| match &variable.source {
            EnvValue::Value(value) => (variable.name.as_str(), value.as_str()),
            EnvValue::ValueFrom(_) => (variable.name.as_str(), ""),
        });
        let (literals, mut left) = (LazyCell::new(|| literals.collect::<HashMap<_, _>>()), MAX_COMMAND_BYTES);
        let word =
            |word: &String| expand(word, left, |name| literals.get(name).copied()).inspect(|it| left -= it.len());
        command.iter().map(word).collect()
    }

    fn host(&self, named: &Option<String>) -> String {
        named.clone().unwrap_or_else(|| self.address.to_string())
    }

    fn port(&self, port: &PortRef) -> Result<u16, Answer> {
        match port {
            PortRef::Number(number) => Ok(*number),
            PortRef::Name(name) => (self.spec.ports.iter().find(|port| port.name.as_ref() == Some(name)))
                .map(|port| port.container_port)
                .ok_or_else(|| Answer::new(Verdict::Error, format!("the container has no port named {name:?}"))),
        }
    }
}

/// More than is shown in the end, so that a Secret which straddles that cut is still recognised.
fn start_of(output: &[u8]) -> String {
    String::from_utf8_lossy(&output[..output.len().min(1024)]).into_owned()
}

fn timed_out(timeout: Duration) -> Answer {
    Answer::new(Verdict::Failed, format!("timed out after {}", human(timeout)))
}
