//! The `Location` of a redirect, which a container chooses.

use super::{Url, escaped};
use crate::fuzz::{fuzz, pick, text_of};
use crate::spec::Scheme;

#[test]
fn fuzz_a_redirect_stays_one_request_line_and_only_an_authority_changes_the_host() {
    fuzz(20_000, |rng| {
        let base = Url { scheme: Scheme::Http, host: "pod.test".into(), port: 80, path: "/a/b?c=/d".into() };
        let start = pick(rng, &["", "", "/", "//", "http://", "HTTPS://"]);
        let location = start.to_owned() + &text_of(rng, "/|..|.|?|#|a|:|81|@|[::1]|%| |\r\n|\\|é|\0|{|\"", 8);
        let has_authority = location.starts_with("//") || start.contains(':');
        let Some(next) = base.join(&location) else { return assert!(has_authority, "{location:?}") };
        assert!(has_authority || (next.scheme, &next.host, next.port) == (base.scheme, &base.host, 80), "{location:?}");
        assert!(has_authority || !next.path.split('?').next().unwrap().split('/').any(|it| it == ".."), "{location:?}");
        let target = escaped(&next.path);
        assert!(target.starts_with('/') && target.bytes().all(|byte| byte.is_ascii_graphic()), "{location:?}");
        assert!(http::Request::get(&target).body(()).is_ok() && escaped(&target) == target, "{location:?}");
    });
}
