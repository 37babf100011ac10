//! Generated trees in every spelling, and damaged manifests on their way through the store.

use fastrand::Rng;
use serde_json::{Value, json};

use super::mutations::mutate;
use super::{EXPORTED, SHOP, SUPPORTED, loaded};
use crate::fuzz::{fuzz, pick, text_of};
use crate::manifest::{Document, parse_json_value, yaml};
use crate::spec::AnyKey;
use crate::text::{printable, printable_json};

fn tree(rng: &mut Rng, depth: u8) -> Value {
    let text = |rng: &mut Rng| text_of(rng, "a|no|1|~| |: |#|-|[|{|,|\"|'|\\|\n|\t|*|&|!|é|😀|\u{9b}|\u{2028}", 4);
    match rng.u8(..if depth == 0 { 5 } else { 8 }) {
        0 => [Value::Null, true.into(), false.into()][rng.usize(..3)].clone(),
        1 => (rng.i64(..) >> rng.u8(..64)).into(),
        2 => (f64::from(rng.i16(..)) + 0.25).into(),
        3 | 4 => text(rng).into(),
        5 => (0..rng.u8(..4)).map(|_| tree(rng, depth - 1)).collect(),
        _ => (0..rng.u8(..4)).map(|_| (text(rng), tree(rng, depth - 1))).collect(),
    }
}

fn count(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(count).sum::<usize>(),
        Value::Object(entries) => 1 + entries.values().map(|value| 1 + count(value)).sum::<usize>(),
        _ => 1,
    }
}

/// What follows a key's colon or an item's dash. A value that has an anchor already may be written as its alias.
fn spell(value: &Value, indent: usize, anchored: &mut Vec<Value>, rng: &mut Rng) -> String {
    if let Some(number) = anchored.iter().position(|known| known == value).filter(|_| rng.bool()) {
        return format!(" *a{number}");
    }
    let deeper = indent + rng.usize(1..4);
    let mut nested = |head: String, value, rng: &mut Rng| {
        format!("{}\n{:deeper$}{head}", pick(rng, &["", " # a: [", "\n"]), "") + &spell(value, deeper, anchored, rng)
    };
    let quoted = |value: &Value| printable_json(value.to_string());
    let text = match value {
        Value::Array(items) if !items.is_empty() && rng.u8(..4) > 0 => {
            items.iter().map(|item| nested("-".into(), item, rng)).collect()
        }
        Value::Object(entries) if !entries.is_empty() && rng.u8(..4) > 0 => {
            entries.iter().rev().map(|(key, value)| nested(quoted(&json!(key)) + ":", value, rng)).collect()
        }
        Value::String(text) if printable(text) == *text && rng.bool() => format!(" '{}'", text.replace('\'', "''")),
        _ => format!(" {}", quoted(value)),
    };
    if rng.u8(..3) > 0 {
        return text;
    }
    anchored.push(value.clone());
    format!(" &a{}{text}", anchored.len() - 1)
}

#[test]
fn fuzz_a_tree_reads_the_same_in_every_style_and_encoding() {
    fuzz(3000, |rng| {
        let whole = json!({"top": tree(rng, 4)});
        let text = match rng.u8(..4) {
            0 => printable_json(format!("{whole:#}")),
            _ => {
                format!("{}top:{}\n", pick(rng, &["", "---\n", "# a\n"]), spell(&whole["top"], 0, &mut Vec::new(), rng))
            }
        };
        let saved = pick(rng, &["", "\u{feff}"]).to_owned() + &text.replace('\n', pick(rng, &["\n", "\r\n", "\r"]));
        let bytes: Vec<u8> = match rng.u8(..4) {
            0 => saved.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            1 => saved.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            _ => saved.into(),
        };
        assert_eq!(parse_json_value("f", &bytes).as_ref(), Ok(&whole), "{text}");

        // Pods' identities are digests of this text.
        let (compact, mut written) = (whole.to_string(), String::new());
        yaml::for_each_document(&text, |it| written = serde_json::to_string(&it.value).unwrap()).unwrap();
        assert_eq!(written, compact);
        assert_eq!(serde_json::from_str::<yaml::Value>(&compact).unwrap().to_json(), whole);
        assert_eq!([compact, format!("{whole:#}")].map(|json| yaml::count_nodes(json.as_bytes())), [count(&whole); 2]);
    });
}

#[test]
fn fuzz_what_a_file_gives_is_stored_as_written_and_reads_back_the_same() {
    let samples: Vec<&str> = [SHOP, SUPPORTED, EXPORTED].iter().flat_map(|text| text.split("---\n")).collect();
    fuzz(4000, |rng| {
        let mut bytes = pick(rng, &samples).as_bytes().to_vec();
        (0..rng.u8(..3)).for_each(|_| mutate(&mut bytes, rng));
        let (loaded, shown) = (loaded(&bytes), String::from_utf8_lossy(&bytes));
        assert!(loaded.diagnostics.iter().map(ToString::to_string).all(|it| printable(&it) == it), "{shown}");
        if loaded.has_errors() {
            return;
        }
        for Document { key, json, object } in loaded.into_documents() {
            let again = Document::read(&json).unwrap_or_else(|fault| panic!("{fault}: {shown}"));
            assert_eq!((&again.key, again.json.get(), &again.object), (&key, json.get(), &object), "{shown}");
            if let (Ok(mut written), AnyKey::Known(key)) = (parse_json_value("f", &bytes), &key)
                && written["kind"] == json!(key.kind)
            {
                written.as_object_mut().unwrap().remove("status");
                written["metadata"]["namespace"] = json!(key.namespace);
                assert_eq!(json.get(), written.to_string());
            }
        }
    });
}
