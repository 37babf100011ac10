//! Diagnostics go to the log, so no way of getting a secret value wrong may put it in one.

use super::{loaded, messages, pod};

#[test]
fn no_message_quotes_a_secret_or_a_variables_value() {
    let values = [
        "Zq9!x",
        "\"Zq9",
        "'Zq9",
        "\"\\Zq9\"",
        "\"Zq9\\0\"",
        "*Zq9",
        "!Zq9 x",
        "&Zq9 [",
        "@Zq9",
        "%Zq9",
        "[Zq9]",
        "{Zq9: 1}",
        "{{Zq9}}",
        "a,Zq9",
        "a,Zq9!",
        "a,Zq9,Zq9",
        "a: Zq9",
        "a\nZq9: b",
        "\"a\"Zq9",
        "7979",
        "79.79",
    ];
    let secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\n";
    let places = [
        format!("{secret}data:\n  key: #\n"),
        format!("{secret}stringData:\n  key: #\n"),
        format!("{secret}data: {{key: #}}\n"),
        format!("{secret}stringData: key=#\n"),
        format!("{secret}type: kubernetes.io/dockerconfigjson\nstringData:\n  .dockerconfigjson: #\n"),
        pod("", "env: [{name: A, value: #}]"),
        pod("", "env: [{name: A=#}]"),
        pod("", "env: [#]"),
    ];
    let mut checked = 0;
    for text in places.iter().flat_map(|place| values.map(|value| place.replace('#', value))) {
        for message in messages(&loaded(&text)) {
            assert!(!["Zq", "979", "79.7", "@", "%"].iter().any(|part| message.contains(part)), "{message}\n{text}");
            checked += 1;
        }
    }
    assert!(checked > 100, "only {checked} messages");
}
