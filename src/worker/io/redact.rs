//! Takes the values of a pod's Secrets out of text that is on its way to the log.

use crate::host::PodHost;
use crate::spec::Object;

/// Hiding a shorter value would garble ordinary words, and give the value away by where it does so.
const MIN_LENGTH: usize = 4;
/// Output is cut short before it gets here, so a long value is known by its start.
const MAX_LENGTH: usize = 64;

pub fn redact(pod: &PodHost, mut text: String) -> String {
    if text.len() < MIN_LENGTH {
        return text;
    }
    for secret in pod.secrets() {
        let Object::Secret(secret) = &*secret else { continue };
        for line in
            secret.data.values().filter_map(|value| str::from_utf8(&value.0).ok()).flat_map(str::lines).map(str::trim)
        {
            // runc quotes what it complains of.
            text = without(without(text, line), &line.replace('\\', "\\\\").replace('"', "\\\""));
        }
    }
    // An earlier token begins like the present one.
    for token in &pod.resolved().unwrap_or_default().tokens {
        text = without(text, &String::from_utf8_lossy(&token.value.0));
    }
    text
}

fn without(text: String, value: &str) -> String {
    let start = &value[..value.floor_char_boundary(MAX_LENGTH)];
    if start.len() < MIN_LENGTH || !text.contains(start) {
        return text;
    }
    let text = text.replace(value, "[secret]");
    // What still begins like the value was cut off, and runs to the end.
    text.find(start).filter(|_| start != value).map_or(text.clone(), |at| format!("{}[secret]", &text[..at]))
}

#[cfg(test)]
mod tests {
    use super::without;

    #[test]
    fn a_value_is_hidden_whole_or_cut_off() {
        assert_eq!(without("bad password hunter2, hunter2".into(), "hunter2"), "bad password [secret], [secret]");
        let long = "0123456789".repeat(20);
        assert_eq!(without(format!("token {}", &long[..150]), &long), "token [secret]");
        assert_eq!(without("not ok".into(), "ok"), "not ok");
    }
}
