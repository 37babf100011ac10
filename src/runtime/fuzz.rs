//! Pull credentials.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::Credentials;
use crate::fuzz::{damage, fuzz, pick, text_of};
use crate::spec::{Blob, Secret};

fn credentials(key: &str, config: Vec<u8>) -> Credentials {
    let secret =
        Secret { metadata: Default::default(), r#type: "Opaque".into(), data: [(key.into(), Blob(config))].into() };
    let mut credentials = Credentials::default();
    credentials.add_secret("pull", Some(&secret));
    credentials
}

#[test]
fn fuzz_a_password_reaches_its_own_registry_whole_and_no_other_nor_any_message() {
    fuzz(5000, |rng| {
        let host = format!("r{}.test{}", text_of(rng, "a|.b|-c", 3), pick(rng, &["", ":5000"]));
        let (user, password) = (text_of(rng, "u|@|é", 4), format!("sesame{}", text_of(rng, ":|=|\"|\\|\n|é|a", 6)));
        let entry = match rng.bool() {
            true => json!({"username": user, "password": password}),
            false => json!({"auth": BASE64_STANDARD.encode(format!("{user}:{password}"))}),
        };
        let auths = json!({format!("{}{host}{}", pick(rng, &["", "https://"]), pick(rng, &["", "/", "/v2/"])): entry});
        let (key, config) =
            if rng.bool() { (".dockercfg", auths) } else { (".dockerconfigjson", json!({"auths": auths})) };
        let mut config = config.to_string().into_bytes();
        let logins = |credentials: &Credentials, registry: &str| {
            let found = credentials.for_image(&format!("{registry}/app").parse().unwrap());
            found.into_iter().map(|auth| (auth.username, auth.password)).collect::<Vec<_>>()
        };
        let whole = credentials(key, config.clone());
        assert_eq!(logins(&whole, &host), [(user, password)]);
        for other in [
            format!("x{host}"),
            format!("x.{host}"),
            host.replace(".test", ".test.x"),
            format!("x.test/{}", host.replace(':', "/")),
        ] {
            assert_eq!(logins(&whole, &other), [], "{host} {other}");
        }

        damage(rng, &mut config);
        let damaged = credentials(key, config);
        assert!(!damaged.remarks().contains("sesame") && logins(&damaged, "elsewhere.example").is_empty());
    });
}
