//! `kubectl logs`. The file is read only as fast as the client takes it.

use std::io::Write;
use std::rc::Rc;
use std::time::Duration;

use axum::response::Response;
use futures_util::{StreamExt, stream};
use jiff::Timestamp;

use super::query::Query;
use crate::blocking::blocking;
use crate::clock;
use crate::cluster::Refusal;
use crate::host::{LogLine, LogReader};
use crate::server::clients::Place;
use crate::server::local;
use crate::server::response::with_type;
use crate::worker::io::PodHandle;

const CHUNK: usize = 64 << 10;
const POLL: Duration = Duration::from_millis(100);

struct Excerpt {
    reader: LogReader,
    since: Option<Timestamp>,
    has_timestamps: bool,
    bytes_left: usize,
    is_mid_line: bool,
}

impl Excerpt {
    /// Empty when all that has been written is read. `is_last` says that no more will be.
    fn next_chunk(&mut self, is_last: bool) -> Vec<u8> {
        let mut chunk = Vec::new();
        while chunk.len() < CHUNK.min(self.bytes_left) {
            let Some(line) = self.reader.next().or_else(|| is_last.then(|| self.reader.unfinished().next())?) else {
                break;
            };
            self.write(line, &mut chunk);
        }
        chunk.truncate(self.bytes_left);
        self.bytes_left -= chunk.len();
        chunk
    }

    fn write(&mut self, LogLine { time, text, is_complete }: LogLine, chunk: &mut Vec<u8>) {
        if self.since.is_some_and(|since| time < since) {
            return;
        }
        if self.has_timestamps && !self.is_mid_line {
            let _ = write!(chunk, "{time:.9} ");
        }
        chunk.extend(text);
        chunk.extend(is_complete.then_some(b'\n'));
        self.is_mid_line = !is_complete;
    }
}

pub async fn serve(pod: Rc<PodHandle>, container: &str, query: &Query, place: Place) -> Result<Response, Refusal> {
    let index = pod.host.pod().spec.find_container(container).map_err(Refusal::bad_request)?;
    let (previous, ended) = (query.flag("previous"), pod.machine().last_ending(index).map(|(attempt, _)| attempt));
    let status = pod.machine().status(None, clock::now().boot);
    let Some(attempt) = status.container(container).and_then(|status| status.logged_attempt(ended, previous)) else {
        return Err(Refusal::bad_request(match previous {
            true => format!("container {container} has not been restarted, so there is no previous log"),
            false => format!("container {container} is waiting to start. The pod {}", pod.machine().why(clock::now())),
        }));
    };
    let ago =
        |seconds| clock::now().wall.timestamp().checked_sub(Duration::from_secs(seconds)).unwrap_or(Timestamp::MIN);
    let since = query.parsed("sinceSeconds")?.map(ago).or(query.parsed("sinceTime")?);
    let (tail, bytes_left) = (query.parsed("tailLines")?, query.parsed("limitBytes")?.unwrap_or(usize::MAX));
    let (file, follows) = (pod.host.log_file(container, attempt), query.flag("follow"));
    let reader = blocking(move || {
        let mut reader = LogReader::open(file, tail).in_short_pieces();
        if !follows {
            reader.end_here();
        }
        reader
    });
    let has_timestamps = query.flag("timestamps");
    let excerpt = Excerpt { reader: reader.await, since, has_timestamps, bytes_left, is_mid_line: false };

    let goes_on = Rc::new(move || follows && pod.machine().may_write_output(index, attempt));
    let chunks = stream::unfold(excerpt, move |excerpt| next_frame(excerpt, goes_on.clone()));
    Ok(with_type("text/plain", local::body(chunks.map(move |chunk| place.hold(chunk)))))
}

async fn next_frame(mut excerpt: Excerpt, goes_on: Rc<impl Fn() -> bool>) -> Option<(Vec<u8>, Excerpt)> {
    loop {
        let (is_last, chunk);
        is_last = !goes_on();
        (chunk, excerpt) = blocking(move || (excerpt.next_chunk(is_last), excerpt)).await;
        if !chunk.is_empty() {
            return Some((chunk, excerpt));
        }
        if is_last || excerpt.bytes_left == 0 {
            return None;
        }
        tokio::time::sleep(POLL).await;
    }
}
