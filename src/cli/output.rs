//! Containers' output on stdout, merged by time.

use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use tokio::sync::oneshot;

use crate::agent::Node;
use crate::host::{LogLine, LogReader};
use crate::log::progress_bars;
use crate::pod::EventKind;
use crate::text::{Colour, Palette, for_terminal};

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
        let prefix = match self.streams.iter().position(|stream| stream.label == label) {
            Some(earlier) => {
                self.print()?;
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
        self.streams.push(Stream { label, prefix, reader, next: None, is_mid_line: false });
        Ok(())
    }

    /// Prints what has been written so far, oldest first.
    pub fn print(&mut self) -> io::Result<()> {
        self.streams.iter_mut().for_each(|stream| stream.next = stream.reader.next());
        if self.streams.iter().all(|stream| stream.next.is_none()) {
            return Ok(());
        }
        let mut out = BufWriter::new(io::stdout().lock());
        let oldest = |streams: &[Stream]| {
            (0..streams.len()).filter_map(|index| Some((streams[index].next.as_ref()?.time, index))).min()
        };
        while let Some((_, index)) = oldest(&self.streams) {
            let stream = &mut self.streams[index];
            if let Some(line) = std::mem::replace(&mut stream.next, stream.reader.next()) {
                self.write(&mut out, index, &line)?;
            }
        }
        out.flush()
    }

    /// Prints the rest, with the last lines that had no newline.
    pub fn finish(mut self) -> io::Result<()> {
        self.print()?;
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
    logs: Sender<Option<(String, LogReader)>>,
    printed: oneshot::Receiver<()>,
}

impl LiveOutput {
    pub fn follow(node: &Node, with_pod_names: bool) -> Self {
        let ((logs, added), (done, printed)) = (mpsc::channel(), oneshot::channel());
        std::thread::spawn(move || {
            // If stdout is gone, the pods still run to their end.
            let _ = print_until_told(&added);
            let _ = done.send(());
        });
        let sender = logs.clone();
        node.listen(move |pod, event| {
            let event = &event.event;
            let (EventKind::ContainerStarted, Some(container), Some(attempt)) =
                (event.event, &event.container, event.restart_count)
            else {
                return true;
            };
            let label = if with_pod_names { format!("{}/{container}", pod.key.name) } else { container.clone() };
            // Opened here and now, the file stays readable however soon the pod is removed.
            sender.send(Some((label, LogReader::open(pod.host.log_file(container, attempt), None)))).is_ok()
        });
        Self { logs, printed }
    }

    pub async fn finish(self) {
        let _ = self.logs.send(None);
        let _ = self.printed.await;
    }
}

fn print_until_told(added: &Receiver<Option<(String, LogReader)>>) -> io::Result<()> {
    let mut merger = Merger::default();
    loop {
        match added.recv_timeout(POLL) {
            Ok(Some((label, reader))) => merger.add(label, reader)?,
            Ok(None) | Err(RecvTimeoutError::Disconnected) => return merger.finish(),
            Err(RecvTimeoutError::Timeout) => {}
        }
        merger.print()?;
    }
}
