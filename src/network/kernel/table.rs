//! The parts of the table that come and go, and the `nft` commands that take the kernel from one state to the next.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::rc::Rc;

/// In the order in which they can be added. A name stands for one content, so nothing is ever changed in place.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Item {
    /// `kind` is `set` or `map`.
    Set {
        kind: &'static str,
        name: String,
        declaration: String,
    },
    Chain {
        name: String,
        rules: Vec<String>,
    },
    Element {
        set: String,
        key: String,
        value: Option<String>,
    },
}

impl Item {
    fn add(&self, table: &str, script: &mut String) -> std::fmt::Result {
        match self {
            Self::Set { kind, name, declaration } => {
                writeln!(script, "add {kind} ip {table} {name} {{ {declaration} }}")
            }
            Self::Chain { name, rules } => {
                writeln!(script, "add chain ip {table} {name}")?;
                rules.iter().try_for_each(|rule| writeln!(script, "add rule ip {table} {name} {rule}"))
            }
            Self::Element { set, key, value: None } => writeln!(script, "add element ip {table} {set} {{ {key} }}"),
            Self::Element { set, key, value: Some(value) } => {
                writeln!(script, "add element ip {table} {set} {{ {key} : {value} }}")
            }
        }
    }

    fn delete(&self, table: &str, script: &mut String) -> std::fmt::Result {
        match self {
            Self::Set { kind, name, .. } => writeln!(script, "delete {kind} ip {table} {name}"),
            Self::Chain { name, .. } => {
                writeln!(script, "flush chain ip {table} {name}\ndelete chain ip {table} {name}")
            }
            Self::Element { set, key, .. } => writeln!(script, "delete element ip {table} {set} {{ {key} }}"),
        }
    }
}

/// Each item stays for as long as some subject has it.
pub struct Table<Subject> {
    by_subject: BTreeMap<Subject, Vec<Rc<Item>>>,
    counts: BTreeMap<Rc<Item>, usize>,
    /// Each with whether the kernel has it.
    touched: BTreeMap<Rc<Item>, bool>,
    /// Elements whose key has another value already. With both, `nft` would refuse the whole table.
    waiting: BTreeSet<Rc<Item>>,
}

impl<Subject> Default for Table<Subject> {
    fn default() -> Self {
        Self {
            by_subject: BTreeMap::new(),
            counts: BTreeMap::new(),
            touched: BTreeMap::new(),
            waiting: BTreeSet::new(),
        }
    }
}

impl<Subject: Ord> Table<Subject> {
    pub fn set(&mut self, subject: Subject, items: Vec<Item>) {
        let before = self.by_subject.remove(&subject).unwrap_or_default();
        let items: Vec<_> = items.into_iter().map(|item| self.count(item)).collect();
        for item in before {
            if self.counts.get_mut(&item).is_some_and(|count| (*count -= 1, *count == 0).1) {
                self.counts.remove(&item);
                self.touched.entry(item).or_insert(true);
            }
        }
        self.by_subject.extend((!items.is_empty()).then_some((subject, items)));
    }

    fn count(&mut self, item: Item) -> Rc<Item> {
        let known = self.counts.get_key_value(&item).map(|(known, _)| known.clone());
        let item = known.unwrap_or_else(|| {
            let item = Rc::new(item);
            self.touched.entry(item.clone()).or_insert(false);
            item
        });
        *self.counts.entry(item.clone()).or_default() += 1;
        item
    }

    /// What has changed since the last call, as one transaction.
    pub fn take_changes(&mut self, table: &str) -> String {
        let touched = std::mem::take(&mut self.touched);
        let changed = touched.iter().filter(|(item, was_there)| **was_there != self.counts.contains_key(*item));
        let (old, new): (Vec<_>, Vec<_>) = changed.partition(|(_, was_there)| **was_there);
        let mut script = String::new();
        for (item, _) in old.into_iter().rev().filter(|(item, _)| !self.waiting.remove(*item)) {
            let _ = item.delete(table, &mut script);
        }
        self.waiting.extend(new.into_iter().map(|(item, _)| item.clone()));
        for item in self.waiting.clone() {
            if !self.is_key_taken(&item) {
                self.waiting.remove(&item);
                let _ = item.add(table, &mut script);
            }
        }
        script
    }

    fn is_key_taken(&self, item: &Item) -> bool {
        let Item::Element { set, key, value: Some(_) } = item else { return false };
        let from = self.counts.range::<Item, _>(Item::Element { set: set.clone(), key: key.clone(), value: None }..);
        let is_rival = |it: &&Rc<Item>| matches!(&***it, Item::Element { set: s, key: k, .. } if (s, k) == (set, key));
        from.map(|(it, _)| it).take_while(is_rival).any(|rival| !self.waiting.contains(rival))
    }

    /// As of the last [`Self::take_changes`].
    pub fn whole(&self, table: &str) -> String {
        let (mut script, mut present) = (String::new(), self.counts.keys().filter(|it| !self.waiting.contains(*it)));
        let _ = present.try_for_each(|item| item.add(table, &mut script));
        script
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_names_only_what_differs_and_what_is_shared_stays() {
        let element =
            |key: &str, value: &str| Item::Element { set: "m".into(), key: key.into(), value: Some(value.into()) };
        let chain = || Item::Chain { name: "c".into(), rules: vec!["drop".into()] };
        let mut table = Table::default();
        table.set(1, vec![element("1", "a"), chain()]);
        table.set(2, vec![element("2", "a"), chain()]);
        assert_eq!(table.take_changes("t"), table.whole("t"));

        table.set(1, vec![element("1", "b")]);
        table.set(3, vec![element("3", "a")]);
        table.set(3, Vec::new());
        assert_eq!(table.take_changes("t"), "delete element ip t m { 1 }\nadd element ip t m { 1 : b }\n");
        table.set(2, Vec::new());
        assert_eq!(table.take_changes("t"), "delete element ip t m { 2 }\nflush chain ip t c\ndelete chain ip t c\n");

        table.set(2, vec![element("1", "a")]);
        assert_eq!(table.take_changes("t") + &table.whole("t"), "add element ip t m { 1 : b }\n");
        table.set(1, Vec::new());
        assert_eq!(table.take_changes("t"), "delete element ip t m { 1 }\nadd element ip t m { 1 : a }\n");
    }
}
