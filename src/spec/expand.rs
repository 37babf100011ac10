//! `$(VAR)` expansion.

/// Replaces each `$(NAME)` that `lookup` knows, in one pass. `$$` gives `$`; all else stays as written.
pub fn expand<'a>(text: &str, lookup: impl Fn(&str) -> Option<&'a str>) -> String {
    let mut expanded = String::with_capacity(text.len());
    // Past the last `)` no reference can close, which keeps a run of `$(` from taking quadratic time.
    let unclosed_length = text.len() - text.rfind(')').unwrap_or(0);
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('$') {
        expanded.push_str(before);
        let opened = after.strip_prefix('(').filter(|inner| inner.len() >= unclosed_length);
        if let Some((name, tail)) = opened.and_then(|inner| inner.split_once(')')) {
            match lookup(name) {
                Some(value) => expanded.push_str(value),
                None => expanded.extend(["$(", name, ")"]),
            }
            rest = tail;
        } else {
            expanded.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
        }
    }
    expanded + rest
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
            assert_eq!(expand(text, lookup), expanded, "{text}");
        }
    }

    #[test]
    fn doubling_each_dollar_protects_any_text() {
        let alphabet: Vec<char> = "$$(()AAé".chars().collect();
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let text: String = (0..rng.usize(..12)).filter_map(|_| rng.choice(&alphabet)).collect();
            assert_eq!(expand(&text.replace('$', "$$"), lookup), text);
            if !text.contains("$$") {
                assert_eq!(expand(&text, |_| None), text);
            }
        }
    }
}
