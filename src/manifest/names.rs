//! Kubernetes' rules for names, keys and paths.

use std::net::IpAddr;

pub struct Rule {
    pub what: &'static str,
    pub fix: &'static str,
    pub allows: fn(&str) -> bool,
}

pub const DNS_LABEL: Rule = Rule {
    what: "name",
    fix: "use at most 63 lower-case letters, digits and '-', with a letter or digit at each end",
    allows: |text| text.len() <= 63 && is_lower_case_word(text, b"-"),
};

pub const DNS_SUBDOMAIN: Rule = Rule {
    what: "name",
    fix: "use at most 253 lower-case letters, digits, '-' and '.', with a letter or digit at each end of each part",
    allows: is_subdomain,
};

pub const SEARCH_DOMAIN: Rule = Rule {
    what: "search domain",
    fix: "use a domain name in lower case, such as example.com",
    allows: |text| {
        let mut labels = text.strip_suffix('.').unwrap_or(text).split('.');
        text == "." || text.len() <= 254 && labels.all(|l| is_lower_case_word(l.strip_prefix('_').unwrap_or(l), b"-_"))
    },
};

pub const RESOLVER_OPTION: Rule = Rule {
    what: "resolver option",
    fix: "use printable ASCII without spaces",
    allows: |text| text.bytes().all(|byte| byte.is_ascii_graphic()),
};

pub const ADDRESS: Rule = Rule {
    what: "IP address",
    fix: "write an address such as 192.0.2.1 or 2001:db8::1",
    allows: |text| text.parse::<IpAddr>().is_ok(),
};

pub const HOST: Rule = Rule {
    what: "host",
    fix: "write a host name or IP address with no scheme or port, or leave it out to use the pod's address",
    allows: |text| (ADDRESS.allows)(text) || text.len() <= 254 && is_word(text.trim_end_matches('.'), b"-_."),
};

pub const PORT_NAME: Rule = Rule {
    what: "port name",
    fix: "use at most 15 lower-case letters, digits and single '-', not only digits; a number takes no quotes",
    allows: |text| {
        text.len() <= 15
            && is_lower_case_word(text, b"-")
            && !text.contains("--")
            && text.bytes().any(|byte| byte.is_ascii_lowercase())
    },
};

pub const QUALIFIED_NAME: Rule = Rule {
    what: "key",
    fix: "use at most 63 letters, digits and inner '-', '_' and '.', after an optional prefix such as example.com/",
    allows: is_qualified,
};

pub const ANNOTATION_KEY: Rule = Rule { allows: |text| is_qualified(&text.to_ascii_lowercase()), ..QUALIFIED_NAME };

pub const LABEL_VALUE: Rule = Rule {
    what: "label value",
    fix: "use at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end",
    allows: |text| text.is_empty() || text.len() <= 63 && is_word(text, b"-_."),
};

/// Keys become file names, beside the `..data` link that makes updates atomic.
pub const DATA_KEY: Rule = Rule {
    what: "data key",
    fix: "use at most 253 letters, digits, '-', '_' and '.', other than \".\" and not beginning with \"..\"",
    allows: |text| {
        (1..=253).contains(&text.len()) && consists_of(text, b"-_.") && text != "." && !text.starts_with("..")
    },
};

pub const SYSCTL: Rule = Rule {
    what: "sysctl name",
    fix: "write it as in net.ipv4.ip_local_port_range",
    allows: |text| text.len() <= 253 && text.split(['.', '/']).all(|part| is_lower_case_word(part, b"-_")),
};

pub const HEADER_NAME: Rule = Rule {
    what: "HTTP header name",
    fix: "use letters, digits and '-', with no colon",
    allows: |text| http::HeaderName::from_bytes(text.as_bytes()).is_ok(),
};

pub const HOST_PATH: Rule = Rule {
    what: "host path",
    fix: "write an absolute path with no \"..\" in it",
    allows: |text| text.starts_with('/') && never_climbs(text),
};

pub const RELATIVE_PATH: Rule = Rule {
    what: "relative path",
    fix: "write a path with no leading \"/\" and no \"..\" in it",
    allows: |text| !text.starts_with('/') && never_climbs(text),
};

pub const FILE_IN_VOLUME: Rule = Rule {
    what: "path for a file in a volume",
    fix: "write a relative path that has no \"..\" part and does not begin with \"..\"",
    allows: |text| {
        (RELATIVE_PATH.allows)(text)
            && path_parts(text).next().is_some_and(|first| !first.starts_with(".."))
            && path_parts(text).all(|part| part.len() <= 255)
    },
};

/// The parts of a path that count: `a//./b/` has `a` and `b`.
pub fn path_parts(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|part| !matches!(*part, "" | "."))
}

fn never_climbs(path: &str) -> bool {
    !path.contains('\0') && path_parts(path).all(|part| part != "..")
}

fn is_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(|label| is_lower_case_word(label, b"-"))
}

fn is_qualified(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_subdomain) && name.len() <= 63 && is_word(name, b"-_.")
}

fn is_lower_case_word(text: &str, inner: &[u8]) -> bool {
    is_word(text, inner) && !text.bytes().any(|byte| byte.is_ascii_uppercase())
}

/// Letters and digits, with `inner` allowed anywhere but at the ends.
fn is_word(text: &str, inner: &[u8]) -> bool {
    let is_alphanumeric = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(is_alphanumeric) && text.ends_with(is_alphanumeric) && consists_of(text, inner)
}

fn consists_of(text: &str, punctuation: &[u8]) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || punctuation.contains(&byte))
}
