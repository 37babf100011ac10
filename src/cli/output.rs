//! Containers' output on stdout, merged by time.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use anyhow::Context;
use tokio::sync::oneshot;

use crate::agent::Agent;
use crate::host::{LogLine, LogReader};
use crate::log::progress_bars;
use crate::pod::EventKind;
use crate::text::{Colour, Palette, for_terminal};
use crate::worker::io::PodEvent;

pub const POLL: Duration = Duration::from_millis(20);
const COLOURS: [Colour; 5] = [Colour::Cyan, Colour::Green, Colour::Magenta, Colour::Blue, Colour::Yellow];

struct Stream {
    /// Empty for no prefix.
    label: String,
    prefix: String,
    reader: LogReader,
    next: Option<LogLine>,
    is_mid_line: bool,
}

/// Several logs as one.
#[derive(Default)]
pub struct Merger {
    streams: Vec<Stream>,
    colours_used: usize,
    pub timestamps: bool,
    pub since: Option<jiff::Timestamp>,
}

impl Merger {
    /// A log takes the place of an earlier one with the same label, once that is read out.
    pub fn add(&mut self, label: String, reader: LogReader) -> io::Result<()> {
        self.add_as(label.clone(), label, reader)
    }

    /// The same, where two logs may have one label.
    pub fn add_as(&mut self, id: String, label: String, reader: LogReader) -> io::Result<()> {
        let prefix = match self.streams.iter().position(|stream| stream.label == id) {
            Some(earlier) => {
                while self.print()? && self.streams[earlier].next.is_some() {}
                self.print_unfinished(earlier)?;
                self.streams.remove(earlier).prefix
            }
            None if label.is_empty() => String::new(),
            None => {
                self.colours_used += 1;
                Palette::of(&io::stdout())
                    .paint(COLOURS[(self.colours_used - 1) % COLOURS.len()], format_args!("[{label}]"))
                    + " "
            }
        };
        self.streams.push(Stream { label: id, prefix, reader, next: None, is_mid_line: false });
        Ok(())
    }

    /// Prints a batch of what has been written so far, oldest first. Returns whether there may be more.
    pub fn print(&mut self) -> io::Result<bool> {
        // After this many, the quiet logs are looked at again.
        const BATCH: usize = 1000;
        self.streams.iter_mut().for_each(|stream| stream.next = stream.next.take().or_else(|| stream.reader.next()));
        let mut out = BufWriter::new(io::stdout().lock());
        for _ in 0..BATCH {
            let waiting =
                self.streams.iter().enumerate().filter_map(|(index, stream)| Some((stream.next.as_ref()?.time, index)));
            let Some((_, index)) = waiting.min() else { return out.flush().map(|()| false) };
            let stream = &mut self.streams[index];
            if let Some(line) = std::mem::replace(&mut stream.next, stream.reader.next()) {
                self.write(&mut out, index, &line)?;
            }
        }
        out.flush().map(|()| true)
    }

    /// Prints the rest, with the last lines that had no newline.
    pub fn finish(mut self) -> io::Result<()> {
        self.streams.iter_mut().for_each(|stream| stream.reader.end_here());
        while self.print()? {}
        (0..self.streams.len()).try_for_each(|index| self.print_unfinished(index))
    }

    fn print_unfinished(&mut self, index: usize) -> io::Result<()> {
        let mut out = BufWriter::new(io::stdout().lock());
        for line in self.streams[index].reader.unfinished().collect::<Vec<_>>() {
            self.write(&mut out, index, &LogLine { is_complete: true, ..line })?;
        }
        out.flush()
    }

    fn write(&mut self, out: &mut BufWriter<StdoutLock>, index: usize, line: &LogLine) -> io::Result<()> {
        static IS_TERMINAL: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| io::stdout().is_terminal());
        if self.since.is_some_and(|since| line.time < since) {
            return Ok(());
        }
        let stream = &mut self.streams[index];
        if !std::mem::replace(&mut stream.is_mid_line, !line.is_complete) {
            out.write_all(stream.prefix.as_bytes())?;
            if self.timestamps {
                write!(out, "{:.9} ", line.time)?;
            }
        }
        match *IS_TERMINAL {
            true => out.write_all(for_terminal(&String::from_utf8_lossy(&line.text)).as_bytes())?,
            false => out.write_all(&line.text)?,
        }
        out.write_all(if line.is_complete { b"\n" } else { b"" })?;
        if *IS_TERMINAL { progress_bars().suspend(|| out.flush()) } else { Ok(()) }
    }
}

/// Prints every container's output from a thread, so that a slow reader holds up nothing else.
pub struct LiveOutput {
    news: Sender<LogChange>,
    printed: oneshot::Receiver<io::Result<()>>,
}

/// A reader is opened at once, so its files stay readable however soon the pod is removed.
enum LogChange {
    Started(String, LogReader),
    Exited(String, LogReader),
    Finished,
}

impl LiveOutput {
    pub fn follow(agent: &Agent, with_pod_names: bool) -> Self {
        let ((news, heard), (done, printed)) = (mpsc::channel(), oneshot::channel());
        // If stdout is gone, the pods still run to their end.
        std::thread::spawn(move || done.send(print_until_told(&heard)));
        let (sender, mut logs) = (news.clone(), BTreeMap::new());
        agent.listen(move |pod, PodEvent { event, namespace, .. }| {
            let Some(container) = &event.container else { return true };
            let label = match (with_pod_names, namespace.as_str()) {
                (false, _) => container.clone(),
                (true, "default") => format!("{}/{container}", pod.key.name),
                (true, _) => format!("{}/{container}", pod.key),
            };
            let news = match (event.event, event.restart_count) {
                (EventKind::ContainerStarted, Some(attempt)) => {
                    let log = pod.host.log_file(container, attempt);
                    logs.insert(label.clone(), log.clone());
                    LogChange::Started(label, LogReader::open(log, None))
                }
                (EventKind::ContainerExited, _) if let Some(log) = logs.remove(&label) => {
                    LogChange::Exited(label, LogReader::open(log, None))
                }
                _ => return true,
            };
            sender.send(news).is_ok()
        });
        Self { news, printed }
    }

    /// A reader who has left has lost nothing that they wanted.
    pub async fn finish(self) -> anyhow::Result<()> {
        let _ = self.news.send(LogChange::Finished);
        match self.printed.await {
            Ok(Err(error)) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(error).context("some of the containers' output is lost")
            }
            _ => Ok(()),
        }
    }
}

fn print_until_told(heard: &Receiver<LogChange>) -> io::Result<()> {
    let mut merger = Merger::default();
    loop {
        let has_more = merger.print()?;
        match heard.recv_timeout(if has_more { Duration::ZERO } else { POLL }) {
            Ok(LogChange::Started(label, reader)) => merger.add(label, reader)?,
            Ok(LogChange::Exited(label, later)) => {
                if let Some(stream) = merger.streams.iter_mut().find(|stream| stream.label == label) {
                    stream.reader.catch_up_with(later);
                }
            }
            Ok(LogChange::Finished) | Err(RecvTimeoutError::Disconnected) => return merger.finish(),
            Err(RecvTimeoutError::Timeout) => {}
        }
    }
}
