//! The `httpGet` handler.

use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONNECTION, HOST, LOCATION, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Request, StatusCode, Uri};
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

use super::net::{Trouble, authority, connect};
use super::{Attempt, tls};
use crate::pod::{Answer, Verdict};
use crate::spec::{HttpGet, Scheme};

const MAX_BODY_BYTES: usize = 10 << 10;
const MAX_HEAD_BYTES: usize = 256 << 10;
const MAX_HEADERS: usize = 1000;
const MAX_REQUESTS: usize = 10;
// Servers and meshes recognise probes by these.
const PROBE_AGENT: &str = "kube-probe/1.34";
const HOOK_AGENT: &str = "kube-lifecycle/1.34";

#[derive(Debug, Clone, PartialEq)]
struct Url {
    scheme: Scheme,
    host: String,
    port: u16,
    path: String,
}

struct Reply {
    status: StatusCode,
    location: Option<String>,
    /// The start of the body, or why it could not be read.
    body: Result<Vec<u8>, String>,
}

pub async fn probe(get: &HttpGet, host: String, port: u16, at_timeout: &mut Answer) -> Attempt {
    let url = Url { scheme: get.scheme, host, port, path: get.path.clone() };
    follow(url, &headers(get, PROBE_AGENT), at_timeout).await.or_else(Trouble::into_attempt)
}

/// Any answer at all is a success, as with the kubelet.
pub async fn hook(get: &HttpGet, host: String, port: u16) -> Attempt {
    let url = Url { scheme: get.scheme, host, port, path: get.path.clone() };
    let (mut headers, unused) = (headers(get, HOOK_AGENT), &mut Answer::new(Verdict::Failed, ""));
    let answer = match follow(url.clone(), &headers, unused).await {
        Err(Trouble::NotTls) => {
            headers.remove(AUTHORIZATION);
            let answer = follow(Url { scheme: Scheme::Http, ..url }, &headers, unused).await;
            answer.map(|answer| Answer {
                verdict: Verdict::Warning,
                summary: answer.summary + " without TLS",
                ..answer
            })
        }
        // A failed hook would get its container killed.
        Err(Trouble::Unsupported(why)) => Ok(Answer::new(Verdict::Warning, format!("not delivered: {why}"))),
        answer => answer,
    };
    let lenient =
        |answer: Answer| if answer.passed() { answer } else { Answer { verdict: Verdict::Warning, ..answer } };
    answer.map(lenient).or_else(Trouble::into_attempt)
}

fn headers(get: &HttpGet, agent: &'static str) -> HeaderMap {
    // The manifest reader has refused whatever would not parse here.
    let own = get.http_headers.iter().filter_map(|header| {
        Some((HeaderName::try_from(&header.name).ok()?, HeaderValue::try_from(&header.value).ok()?))
    });
    let mut headers: HeaderMap = own.collect();
    for (name, default) in [(USER_AGENT, agent), (ACCEPT, "*/*"), (CONNECTION, "close")] {
        if headers.entry(&name).or_insert(HeaderValue::from_static(default)).is_empty() {
            headers.remove(name);
        }
    }
    headers
}

async fn follow(mut url: Url, headers: &HeaderMap, at_timeout: &mut Answer) -> Result<Answer, Trouble> {
    for _ in 0..MAX_REQUESTS {
        let connection = connect(&url.host, url.port).await?;
        let reply = match url.scheme {
            Scheme::Http => exchange(connection, &url, headers, at_timeout).await?,
            // Boxed, so that a plain probe's future does not carry the size of a TLS session.
            Scheme::Https => {
                Box::pin(async {
                    exchange(tls::handshake(connection, &url.host).await?, &url, headers, at_timeout).await
                })
                .await?
            }
        };
        let summary = format!("HTTP {}", reply.status.as_u16());
        let is_redirect = matches!(reply.status.as_u16(), 301..=303 | 307 | 308);
        let Some(location) = reply.location.filter(|_| is_redirect) else {
            let verdict = if (200..400).contains(&reply.status.as_u16()) { Verdict::Passed } else { Verdict::Failed };
            return Ok(match reply.body {
                Ok(body) => Answer { verdict, summary, output: super::start_of(&body) },
                Err(error) => Answer::new(Verdict::Error, format!("{summary} with a broken body: {error}")),
            });
        };
        let next =
            url.join(&location).ok_or_else(|| Trouble::Theirs(format!("{summary} with a malformed Location")))?;
        if !next.host.eq_ignore_ascii_case(&url.host) {
            return Ok(Answer::new(
                Verdict::Warning,
                format!("{summary}, a redirect to another host ({}) that was not followed", next.host),
            ));
        }
        url = next;
    }
    Err(Trouble::Theirs(format!("stopped after {MAX_REQUESTS} redirects")))
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    url: &Url,
    headers: &HeaderMap,
    at_timeout: &mut Answer,
) -> Result<Reply, Trouble> {
    let mut request = Request::get(escaped(&url.path)).body(Empty::<Bytes>::new()).map_err(Trouble::theirs)?;
    *request.headers_mut() = headers.clone();
    let host = HeaderValue::try_from(authority(&url.host, url.port)).map_err(Trouble::theirs)?;
    request.headers_mut().entry(HOST).or_insert(host);
    let mut builder = hyper::client::conn::http1::Builder::new();
    // As lenient as Go's client, which is what servers have been tried against.
    builder.max_buf_size(MAX_HEAD_BYTES).max_headers(MAX_HEADERS).title_case_headers(true);
    builder.ignore_invalid_headers_in_responses(true).allow_obsolete_multiline_headers_in_responses(true);
    let (mut sender, connection) = builder.handshake(TokioIo::new(stream)).await.map_err(Trouble::theirs)?;
    let reply = async {
        let blame = |error: hyper::Error| match error.is_parse_too_large() {
            true => Trouble::Unsupported(format!(
                "the answer has over {MAX_HEADERS} headers, or {} KiB of them",
                MAX_HEAD_BYTES >> 10
            )),
            false => Trouble::theirs(error),
        };
        let (head, mut incoming) = sender.send_request(request).await.map_err(blame)?.into_parts();
        // The kubelet counts a body that never ends as an error, and kills nothing for it.
        let stalled =
            Answer::new(Verdict::Error, format!("HTTP {}, but the body did not end in time", head.status.as_u16()));
        let without_head = std::mem::replace(at_timeout, stalled);
        let mut body = Ok(Vec::new());
        while let Ok(read) = &mut body
            && read.len() < MAX_BODY_BYTES
            && let Some(frame) = incoming.frame().await
        {
            match frame {
                Ok(frame) => read.extend(frame.data_ref().into_iter().flatten().take(MAX_BODY_BYTES)),
                Err(error) => body = Err(error.to_string()),
            }
        }
        *at_timeout = without_head;
        let location = head.headers.get(LOCATION).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
        Ok(Reply { status: head.status, location, body })
    };
    // The connection's own errors reach the reply too.
    let carry = async {
        let _ = connection.await;
        std::future::pending().await
    };
    tokio::select! { biased; reply = reply => reply, never = carry => never }
}

/// The path and query, with a leading slash and nothing that a request line cannot hold.
fn escaped(path: &str) -> String {
    let path = path.split('#').next().unwrap_or_default();
    let mut target = String::from(if path.starts_with('/') { "" } else { "/" });
    for byte in path.bytes() {
        match byte {
            b'!'..=b'~' if !b"\"<>`\\^".contains(&byte) => target.push(byte.into()),
            _ => target += &format!("%{byte:02X}"),
        }
    }
    target
}

impl Url {
    fn join(&self, location: &str) -> Option<Self> {
        let (scheme, rest) = match location.split_once("//") {
            Some(("", rest)) => (self.scheme, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http:") => (Scheme::Http, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https:") => (Scheme::Https, rest),
            _ => {
                let file = self.path.split('?').next().unwrap_or_default();
                let base = match location.chars().next() {
                    Some('/') => "",
                    Some('?') => file,
                    _ => &file[..file.rfind('/').map_or(0, |slash| slash + 1)],
                };
                return Some(Self { path: without_dots(&format!("{base}{location}")), ..self.clone() });
            }
        };
        let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let authority: Uri = authority.parse().ok()?;
        let port = authority.port_u16().unwrap_or(if scheme == Scheme::Https { 443 } else { 80 });
        Some(Self { scheme, host: authority.host()?.trim_matches(['[', ']']).to_owned(), port, path: path.to_owned() })
    }
}

fn without_dots(target: &str) -> String {
    let (path, query) = target.split_at(target.find('?').unwrap_or(target.len()));
    let mut parts = Vec::new();
    for part in path.strip_prefix('/').unwrap_or(path).split('/').filter(|part| *part != ".") {
        match part {
            ".." => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    format!("/{}{query}", parts.join("/"))
}

#[cfg(test)]
mod fuzz;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_is_read_against_the_request() {
        let base = Url { scheme: Scheme::Http, host: "fd00::1".into(), port: 8080, path: "/a/b?x=/1".into() };
        for (location, path) in
            [("/c", "/c"), ("c", "/a/c"), ("../c/", "/c/"), ("?y", "/a/b?y"), ("/go?to=http://x", "/go?to=http://x")]
        {
            assert_eq!(base.join(location), Some(Url { path: path.into(), ..base.clone() }), "{location}");
        }
        let secure = Url { scheme: Scheme::Https, port: 443, path: "/c".into(), ..base.clone() };
        assert_eq!(base.join("https://[fd00::1]/c"), Some(secure));
        assert_eq!(base.join("//other:81").map(|url| (url.host, url.port)), Some(("other".into(), 81)));
    }

    #[test]
    fn a_path_cannot_break_out_of_the_request_line() {
        assert_eq!(escaped("a b\r\nHost: x?q=%20#part"), "/a%20b%0D%0AHost:%20x?q=%20");
    }
}
