//! A label selector as kubectl's `-l` takes it.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// All of its requirements must hold. It has at least one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Selector(Vec<Requirement>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Requirement {
    key: String,
    /// `None` for any value.
    values: Option<Vec<String>>,
    is_negated: bool,
}

impl Selector {
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.iter().all(|Requirement { key, values, is_negated }| {
            labels.get(key).is_some_and(|value| values.as_ref().is_none_or(|all| all.contains(value))) != *is_negated
        })
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut is_in_set = false;
        let ends_requirement = |c| {
            is_in_set = c == '(' || (is_in_set && c != ')');
            c == ',' && !is_in_set
        };
        let read = |part: &str| {
            let forms = "app=web, app!=web, app in (a,b), app notin (a,b), app or !app";
            Requirement::parse(part.trim()).ok_or_else(|| format!("{part:?} is not a selector; write {forms}"))
        };
        text.split(ends_requirement).map(read).collect::<Result<_, _>>().map(Self)
    }
}

impl Requirement {
    fn parse(text: &str) -> Option<Self> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
        let unnegated = text.strip_prefix('!').map_or(text, str::trim_start);
        let (key, rest) = unnegated.split_at(unnegated.find(|c| !is_plain(c)).unwrap_or(unnegated.len()));
        let rest = rest.trim_start();
        let one = |operator| Some(vec![rest.strip_prefix(operator)?]);
        let set = |operator| {
            let inner = rest.strip_prefix(operator)?.trim_start().strip_prefix('(')?.strip_suffix(')')?;
            Some(inner.split(',').collect::<Vec<_>>())
        };
        let (values, is_negated) = match rest {
            "" => (None, unnegated != text),
            _ if unnegated != text => return None,
            _ if let Some(values) = one("!=").or(set("notin")) => (Some(values), true),
            _ => (Some(one("==").or(one("=")).or(set("in"))?), false),
        };
        let values = values.map(|all| all.into_iter().map(|value| value.trim().to_owned()).collect::<Vec<_>>());
        let is_valid = !key.is_empty() && values.iter().flatten().all(|value| value.chars().all(is_plain));
        is_valid.then(|| Self { key: key.to_owned(), values, is_negated })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_kubectl_selects_as_it_does_there() {
        let labels = BTreeMap::from([("app".to_owned(), "web".to_owned()), ("a.io/tier".to_owned(), String::new())]);
        let selects = |text: &str| text.parse::<Selector>().unwrap().matches(&labels);
        for text in ["app=web", "app == web", "app!=db", "x!=y", "app in (db, web),a.io/tier=", "!x", "x notin (y)"] {
            assert!(selects(text), "{text}");
        }
        for text in ["app=db", "app!=web", "app=web,x", "!app", "app notin (web,db)", "x in (y)", "x="] {
            assert!(!selects(text), "{text}");
        }
        for text in ["", "app=web,", "=web", "!app=web", "app in web", "app in (web", "app web", "app=w b"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}
