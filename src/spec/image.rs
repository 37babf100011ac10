//! Image references: `[registry/]path[:tag][@digest]`.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::PullPolicy;

/// A well-formed reference, kept as it was written.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ImageRef(String);

const DOCKER_HUB: &str = "docker.io";
const MAX_PATH_LENGTH: usize = 255;

struct Parts<'a> {
    registry: Option<&'a str>,
    path: &'a str,
    tag: Option<&'a str>,
    digest: Option<&'a str>,
}

impl<'a> Parts<'a> {
    fn of(text: &'a str) -> Self {
        let (rest, digest) = text.split_once('@').map_or((text, None), |(rest, digest)| (rest, Some(digest)));
        let (registry, rest) = match rest.split_once('/') {
            Some((first, rest)) if names_a_host(first) => (Some(first), rest),
            _ => (None, rest),
        };
        let (path, tag) = rest.split_once(':').map_or((rest, None), |(path, tag)| (path, Some(tag)));
        Self { registry, path, tag, digest }
    }
}

/// Whether the part before the first slash is a registry, and not a Docker Hub account.
fn names_a_host(first: &str) -> bool {
    first == "localhost" || first.contains(|c: char| c == '.' || c == ':' || c.is_ascii_uppercase())
}

impl ImageRef {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The registry's host, with its port if one was given.
    pub fn registry(&self) -> &str {
        match Parts::of(&self.0).registry {
            None | Some("index.docker.io") => DOCKER_HUB,
            Some(registry) => registry,
        }
    }

    /// Registry and path, such as `docker.io/library/redis`.
    pub fn repository(&self) -> String {
        let (registry, path) = (self.registry(), Parts::of(&self.0).path);
        let library = if registry == DOCKER_HUB && !path.contains('/') { "library/" } else { "" };
        format!("{registry}/{library}{path}")
    }

    /// Whether this is `sha256:` with an image's id, or with as much of it as tools show.
    pub fn is_id(&self) -> bool {
        self.0.strip_prefix("sha256:").is_some_and(|hash| (12..=64).contains(&hash.len()) && is_hex(hash, hash.len()))
    }

    pub fn digest(&self) -> Option<&str> {
        Parts::of(&self.0).digest
    }

    /// With both a tag and a digest, it stands for two names.
    pub fn qualified_names(&self) -> Vec<String> {
        let Parts { tag, digest, .. } = Parts::of(&self.0);
        let tagged = digest.and(tag).map(|tag| format!("{}:{tag}", self.repository()));
        tagged.into_iter().chain([self.qualified()]).collect()
    }

    /// The name that containerd stores the image under. A digest wins over a tag.
    pub fn qualified(&self) -> String {
        match Parts::of(&self.0) {
            _ if self.is_id() => self.0.clone(),
            Parts { digest: Some(digest), .. } => format!("{}@{digest}", self.repository()),
            Parts { tag, .. } => format!("{}:{}", self.repository(), tag.unwrap_or("latest")),
        }
    }

    pub fn default_pull_policy(&self) -> PullPolicy {
        match Parts::of(&self.0) {
            Parts { tag: Some("latest"), .. } | Parts { tag: None, digest: None, .. } => PullPolicy::Always,
            _ => PullPolicy::IfNotPresent,
        }
    }
}

impl FromStr for ImageRef {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Parts { registry, path, tag, digest } = Parts::of(text);
        let fault = if text.is_empty() {
            "it is empty"
        } else if text.contains(char::is_whitespace) {
            "it holds white space"
        } else if text.contains("://") {
            "it begins with a URL scheme"
        } else if !registry.is_none_or(is_registry) {
            "its registry is not a host name or address with an optional port"
        } else if path.contains(|c: char| c.is_ascii_uppercase()) {
            "its repository is not in lower case"
        } else if !path.split('/').all(is_path_component) {
            "its repository is not letters and digits, joined by '.', '_', '-' or '/'"
        } else if path.len() > MAX_PATH_LENGTH {
            "its repository is longer than 255 characters"
        } else if is_hex(text, 64) {
            "it is an image ID, which needs sha256: in front"
        } else if !tag.is_none_or(is_tag) {
            "its tag is not 1 to 128 letters, digits, '_', '.' and '-', with neither of the last two first"
        } else if !digest.is_none_or(is_digest) {
            "its digest is not sha256:, sha384: or sha512: with the whole hash in lower-case hex"
        } else {
            return Ok(Self(text.to_owned()));
        };
        Err(fault.to_owned())
    }
}

fn is_registry(registry: &str) -> bool {
    let host = match registry.rsplit_once(':') {
        Some((host, port)) if !port.is_empty() && port.bytes().all(|byte| byte.is_ascii_digit()) => host,
        _ => registry,
    };
    if let Some(address) = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        return address.parse::<Ipv6Addr>().is_ok();
    }
    host.split('.').all(|label| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    })
}

fn is_path_component(component: &str) -> bool {
    let is_word = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_separator = |gap: &str| matches!(gap, "." | "_" | "__") || gap.bytes().all(|byte| byte == b'-');
    component.starts_with(is_word) && component.ends_with(is_word) && component.split(is_word).all(is_separator)
}

fn is_tag(tag: &str) -> bool {
    (1..=128).contains(&tag.len())
        && !tag.starts_with(['.', '-'])
        && tag.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
}

fn is_digest(digest: &str) -> bool {
    [("sha256:", 64), ("sha384:", 96), ("sha512:", 128)]
        .iter()
        .any(|&(algorithm, length)| digest.strip_prefix(algorithm).is_some_and(|hash| is_hex(hash, length)))
}

fn is_hex(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

impl fmt::Display for ImageRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl TryFrom<String> for ImageRef {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<ImageRef> for String {
    fn from(image: ImageRef) -> String {
        image.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn image(text: &str) -> ImageRef {
        text.parse().unwrap_or_else(|error| panic!("{text}: {error}"))
    }

    #[test]
    fn short_names_are_qualified() {
        let cases = [
            ("redis", "docker.io/library/redis:latest"),
            ("redis:7", "docker.io/library/redis:7"),
            ("team/app", "docker.io/team/app:latest"),
            ("index.docker.io/redis", "docker.io/library/redis:latest"),
            ("localhost/app", "localhost/app:latest"),
            ("localhost:5000", "docker.io/library/localhost:5000"),
            ("[::1]:5000/a/b:c", "[::1]:5000/a/b:c"),
            ("sha256:0123456789ab", "sha256:0123456789ab"),
            ("sha256:1", "docker.io/library/sha256:1"),
        ];
        for (text, qualified) in cases {
            assert_eq!(image(text).qualified(), qualified);
        }
    }

    #[test]
    fn malformed_references_are_refused() {
        let id = "a".repeat(64);
        for text in
            ["", "Redis", "a b", "a:", ":a", "a//b", "a/", "-a", "a..b", "a___b", "a@sha256:12", "http://a/b", &id]
        {
            assert!(text.parse::<ImageRef>().is_err(), "{text}");
        }
    }

    #[test]
    fn generated_references_split_into_their_parts() {
        let digest = format!("@sha256:{}", "0f".repeat(32));
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let registry = rng.choice(["example.com", "localhost", "10.0.0.1:5000", "[fd00::1]", "Host"]).unwrap();
            let components: Vec<_> = (0..rng.usize(1..4)).filter_map(|_| rng.choice(["a", "b--c", "d__e.0"])).collect();
            let repository = format!("{registry}/{}", components.join("/"));
            let tag = rng.choice(["", ":latest", ":V1.2-rc_3"]).unwrap();
            let digest = if rng.bool() { digest.as_str() } else { "" };

            let parsed = image(&format!("{repository}{tag}{digest}"));
            let version = [digest, tag, ":latest"].into_iter().find(|part| !part.is_empty()).unwrap();
            assert_eq!(parsed.registry(), registry);
            assert_eq!(parsed.qualified(), format!("{repository}{version}"));
            assert_eq!(parsed.default_pull_policy() == PullPolicy::Always, tag == ":latest" || version == ":latest");
        }
    }

    #[test]
    fn qualifying_twice_changes_nothing() {
        let alphabet: Vec<char> = "aab01A./:@_-[]é".chars().collect();
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..50_000 {
            let text: String = (0..rng.usize(..10)).filter_map(|_| rng.choice(&alphabet)).collect();
            if let Ok(parsed) = text.parse::<ImageRef>() {
                assert_eq!(image(&parsed.qualified()).qualified(), parsed.qualified(), "{text}");
            }
        }
    }
}
