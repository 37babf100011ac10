//! `$(VAR)` expansion.

/// Replaces each `$(NAME)` that `lookup` knows, in one pass. `$$` gives `$`; all else stays as written.
///
/// `None` if the result would be longer than `max_bytes`.
pub fn expand<'a>(text: &str, max_bytes: usize, lookup: impl Fn(&str) -> Option<&'a str>) -> Option<String> {
    let mut expanded = String::with_capacity(text.len().min(max_bytes));
    // Past the last `)` no reference can close, which keeps a run of `$(` from taking quadratic time.
    let unclosed_length = text.len() - text.rfind(')').unwrap_or(0);
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('$') {
        expanded.push_str(before);
        let opened = after.strip_prefix('(').filter(|inner| inner.len() >= unclosed_length);
        if let Some((name, tail)) = opened.and_then(|inner| inner.split_once(')')) {
            match lookup(name) {
                Some(value) if expanded.len() + value.len() > max_bytes => return None,
                Some(value) => expanded.push_str(value),
                None => expanded.extend(["$(", name, ")"]),
            }
            rest = tail;
        } else {
            expanded.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
        }
    }
    (expanded.len() + rest.len() <= max_bytes).then(|| expanded + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lookup(name: &str) -> Option<&'static str> {
        [("A", "one"), ("B", "$(A)"), ("E", "")].into_iter().find(|(known, _)| *known == name).map(|(_, value)| value)
    }

    #[test]
    fn follows_kubernetes_rules() {
        let cases = [
            ("$(A)-$(A)$(E)", "one-one"),
            ("$(B)", "$(A)"),
            ("$(X) $() $A $", "$(X) $() $A $"),
            ("$$(A) $$$(A) $$", "$(A) $one $"),
            ("$(A $$", "$(A $"),
            ("$(X$(A))", "$(X$(A))"),
            ("é$é$(A)", "é$éone"),
        ];
        for (text, expanded) in cases {
            assert_eq!(expand(text, expanded.len(), lookup).unwrap(), expanded, "{text}");
            assert_eq!(expand(text, expanded.len() - 1, lookup), None, "{text}");
        }
    }

    #[test]
    fn doubling_each_dollar_protects_any_text() {
        let alphabet: Vec<char> = "$$(()AAé".chars().collect();
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let text: String = (0..rng.usize(..12)).filter_map(|_| rng.choice(&alphabet)).collect();
            assert_eq!(expand(&text.replace('$', "$$"), usize::MAX, lookup).unwrap(), text);
            if !text.contains("$$") {
                assert_eq!(expand(&text, usize::MAX, |_| None).unwrap(), text);
            }
        }
    }
}
