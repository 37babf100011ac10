//! Files as people save them, broken ones, and ones past the limits.

use serde_json::{Value, json};

use super::{EXPORTED, SHOP, SUPPORTED, assert_says, clean, loaded, messages, pod};
use crate::manifest::{limits, parse_json_value};

fn utf16(text: &str, bytes_of: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes_of).collect()
}

#[test]
fn a_sample_saved_another_way_gives_the_same_objects() {
    for sample in [SHOP, SUPPORTED] {
        let documents: Vec<Value> =
            sample.split("---\n").map(|document| parse_json_value("f", document.as_bytes()).unwrap()).collect();
        let list = json!({ "apiVersion": "v1", "kind": "List", "items": documents });
        let windows = format!("\u{feff}{}", sample.replace('\n', "\r\n"));
        let forms: [(&str, Vec<u8>); 13] = [
            ("CRLF and a mark", windows.clone().into()),
            ("CR", sample.replace('\n', "\r").into()),
            ("UTF-16LE", utf16(&windows, u16::to_le_bytes)),
            ("UTF-16BE", utf16(&windows, u16::to_be_bytes)),
            ("UTF-16 with no mark", utf16(sample, u16::to_le_bytes)),
            ("joined files with marks", sample.replace("---\n", "---\n\u{feff}").into()),
            ("no last line ending", sample.trim_end().into()),
            ("empty documents", format!("---\n{}---\n", sample.replace("---\n", "...\n---\n# none\n---\n")).into()),
            ("a directive", format!("%YAML 1.1\n---\n{sample}").into()),
            ("compact JSON", list.to_string().into()),
            ("JSON with tabs", format!("{list:#}").replace("  ", "\t").into()),
            ("JSON in ASCII", list.to_string().replace('😀', "\\ud83d\\ude00").replace('/', "\\/").into()),
            ("JSON objects in a row", documents.iter().map(|one| format!("{one:#}\n")).collect::<String>().into()),
        ];
        for (name, bytes) in forms {
            let loaded = loaded(bytes);
            assert_eq!(messages(&loaded), [""; 0], "{name}");
            assert_eq!(loaded.objects, clean(sample), "{name}");
        }
    }
}

#[test]
fn a_value_spelt_another_way_gives_the_same_objects() {
    let spellings = [
        ("cpu: 1000m", "cpu: 1"),
        ("cpu: 1000m", "cpu: 1.0"),
        ("cpu: 1000m", "cpu: \"1\""),
        ("defaultMode: 288", "defaultMode: 0440"),
        ("defaultMode: 288", "defaultMode: 0o440"),
        ("readOnly: true", "readOnly: yes"),
        ("replicas: 2", "replicas: 2.0"),
        ("image: migrate:3", "image: !!str migrate:3"),
        ("  name: uploads", "  name: uploads\n  creationTimestamp: null\n  labels:"),
        ("labels: {app: db}", "labels: {<<: [{app: db}, {app: other}]}"),
    ];
    for (from, to) in spellings {
        assert!(SHOP.contains(from));
        assert_eq!(json!(clean(SHOP.replace(from, to))), json!(clean(SHOP)), "{to}");
    }
}

#[test]
fn a_written_key_wins_over_a_merged_one() {
    let merged = pod("", "}, &base {name: a, image: x, tty: true}, {name: b, <<: *base");
    assert_eq!(clean(merged), clean(pod("", "}, {name: a, image: x, tty: true}, {name: b, image: x, tty: true")));
}

#[test]
fn what_kubectl_exports_gives_the_same_objects() {
    let (mut exported, shop) = (loaded(EXPORTED), clean(SHOP));
    // It spells out maxSurge, which lets pods that write to a claim overlap.
    let crate::spec::Object::Deployment(web) = &mut exported.objects[0] else { panic!("it is no Deployment") };
    assert_ne!(std::mem::take(&mut web.spec.strategy), Default::default());
    assert_eq!(exported.objects, [shop[0].clone(), shop[2].clone(), clean(pod("", "")).remove(0)]);
    let [notice] = &messages(&exported)[..] else { panic!("{:#?}", messages(&exported)) };
    assert!(notice.contains("notice: items[2].spec.nodeName: skipped nodeName, tolerations,"), "{notice}");
}

#[test]
fn the_last_of_two_keys_wins_with_a_warning() {
    let loaded = loaded(SHOP.replace("  replicas: 2\n", "  replicas: 5\n  replicas: 2\n"));
    assert_eq!(loaded.objects, clean(SHOP));
    assert_eq!(
        messages(&loaded),
        ["f.yaml:7:3: warning: spec.replicas: the key is also on line 6, and the last one wins; remove one of the two"]
    );
}

#[test]
fn only_documents_with_content_count() {
    assert_eq!(loaded("").documents, 0);
    assert_eq!(loaded("# nothing\n---\n---\n~\n").documents, 0);
    assert_eq!(loaded("kind: Service\n---\n").documents, 1);
}

#[test]
fn a_broken_file_is_told_its_cause() {
    let cases = [
        ("kind: Pod\nmetadata:\n\tname: p\n", ":3:2: error: this line is indented with a tab"),
        ("kind: Pod\nmetadata:\n  name: {{ .Release.Name }}\n", "an unrendered template"),
        ("{{- if .Values.on }}\nkind: Pod\n{{- end }}\n", "an unrendered template"),
        ("kind: Pod\nspec:\n  {{- toYaml .Values | nindent 2 }}\n", "an unrendered template"),
        ("kind: Pod\n<<<<<<< HEAD\na: 1\n=======\n", "merge conflict"),
        ("apiVersion:\u{a0}v1\nkind: Pod\n", "a no-break space"),
        ("kind: Pod\nmetadata:\n\u{a0}\u{a0}name: p\n", "replace no-break spaces"),
        ("```yaml\nkind: Pod\n```\n", "a Markdown code fence"),
        ("kind: Pod\na: *nowhere\n", "an alias of an anchor"),
        ("a: &a [*a]\n", "inside its own anchor"),
        ("kind: !Ref Pod\n", "a YAML tag"),
        ("kind: Pod\n\0\0\0", ":2:1: error: a NUL byte"),
        ("kind: \"Pod\n", "unclosed quote"),
        ("- kind: Pod\n", "expected a Kubernetes object, found a list"),
        ("{\"kind\": \"Service\"} {\"a\": 1}", ":1:21: error: kind: the document has no kind"),
    ];
    for (text, expected) in cases {
        let messages = messages(&loaded(text));
        assert!(messages.iter().any(|message| message.contains(expected)), "{expected}: {messages:?}");
    }
    assert_says(&pod("", "").replace("image: i", "image: \"${IMAGE}\""), "render the template first");
    assert!(messages(&loaded(b"a: 1\nb: caf\xe9\n"))[0].starts_with("f.yaml:2:7: error: the text is neither UTF-8"));
}

#[test]
fn a_file_past_a_limit_is_refused() {
    assert_says(&"#".repeat(limits::FILE_BYTES + 1), "larger than 16 MiB");
    assert_says(&"[".repeat(100_000), "nested more than 128 deep");
    assert_says(&"- ".repeat(100_000), "nested more than 128 deep");
    let (open, close) = ("[".repeat(100), "]".repeat(100));
    assert_says(&format!("a: &a {open}{close}\nb: {open}*a{close}"), "nested more than 128 deep");

    let levels: String = (1..10).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9))).collect();
    assert_says(&format!("a0: &a0 x\n{levels}"), "aliases expand to more than");
    assert_says(&format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a, ".repeat(200)), "aliases expand to more than");
}

#[test]
fn messages_are_bounded_in_number_and_length() {
    let many = loaded(pod("", &format!("args: [{}]", "1, ".repeat(5000))));
    assert_eq!(many.diagnostics.len(), limits::DIAGNOSTICS + 1);
    assert!(many.objects.is_empty() && messages(&many).last().unwrap().contains("only the first 1000 errors"));

    let hostile = format!("\"\\e[2J\\n{}\"", "x".repeat(900));
    let messages = messages(&loaded(pod(&format!("hostname: {hostile}, {hostile}: 1"), "")));
    assert_eq!(messages.len(), 2);
    assert!(messages.iter().all(|message| message.len() < 250 && !message.contains(char::is_control)), "{messages:?}");
}

#[test]
fn a_configuration_file_is_one_document() {
    let parsed = parse_json_value("f", b"maxPods: 10\nratio: 0.5\nfail: no\nperiod: 0s\n");
    assert_eq!(parsed, Ok(json!({ "maxPods": 10, "ratio": 0.5, "fail": false, "period": "0s" })));
    assert_eq!(parse_json_value("f", b"# nothing\n"), Ok(Value::Null));
    assert_eq!(parse_json_value("f", b"a: 1\n---\nb: 2\n").unwrap_err().line, 3);
}
