//! A command's end of the local socket.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde::de::DeserializeOwned;

use super::Request;
use crate::host::Layout;

const FIRST_ANSWER: Duration = Duration::from_secs(30);

pub struct Client {
    answers: BufReader<UnixStream>,
    line: Vec<u8>,
}

impl Client {
    pub fn ask(layout: &Layout, request: &Request) -> Result<Self> {
        let socket = layout.socket();
        let mut stream = layout.with_socket_path(UnixStream::connect).map_err(|error| match error.kind() {
            ErrorKind::PermissionDenied => anyhow!("only root may use {}; run this with sudo", socket.display()),
            _ => anyhow!("no agent answers at {}; start `podward agent`, or give its --root-dir", socket.display()),
        })?;
        // A frozen agent still accepts connections. A change may take as long as a pod takes to stop.
        stream.set_read_timeout(match request {
            Request::Get { .. } | Request::Objects | Request::Events { .. } => Some(FIRST_ANSWER),
            Request::Wait { timeout, .. } => timeout.checked_add(FIRST_ANSWER),
            Request::Apply(_) | Request::Delete { .. } | Request::Restart { .. } => None,
        })?;
        let mut line = serde_json::to_vec(request)?;
        line.push(b'\n');
        // An agent that hangs up early has said why, or has gone. Reading tells which.
        let _ = stream.write_all(&line);
        Ok(Self { answers: BufReader::new(stream), line: Vec::new() })
    }

    /// Waits for the next answer. `None` when the agent has said all.
    pub fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        if self.answers.read_until(b'\n', &mut self.line).is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            bail!("the agent does not answer; it is frozen, or has too many clients that follow or wait");
        }
        self.answers.get_ref().set_read_timeout(None)?;
        let line = std::mem::take(&mut self.line);
        if !line.ends_with(b"\n") {
            bail!("the agent has gone away; its pods are unharmed, so try again when it is back");
        }
        let answer: Result<Option<T>, String> =
            serde_json::from_slice(&line).context("the agent is another version of podward; restart it")?;
        answer.map_err(anyhow::Error::msg)
    }

    pub fn one<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.next()?.context("the agent gave no answer")
    }

    /// Whether an answer begins within `limit`.
    pub fn has_answer_within(&mut self, limit: Duration) -> Result<bool> {
        self.answers.get_ref().set_read_timeout(Some(limit))?;
        let has_answer = self.answers.fill_buf().is_ok();
        self.answers.get_ref().set_read_timeout(None)?;
        Ok(has_answer)
    }
}
