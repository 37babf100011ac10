//! What is wrong and is not one pod's state, such as a refused file. It is logged once, and shown while it lasts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Problem {
    pub event: String,
    pub message: String,
    pub cause: String,
}

impl Problem {
    pub fn new(event: &str, message: String, cause: impl ToString) -> Self {
        Self { event: event.to_owned(), message, cause: cause.to_string() }
    }
}

/// By what they concern.
#[derive(Default)]
pub struct Problems(BTreeMap<String, Vec<Problem>>);

impl Problems {
    /// Replaces the problems of one subject, and logs the new ones. Returns whether anything changed.
    pub fn set(&mut self, subject: String, problems: Vec<Problem>) -> bool {
        let before = self.0.remove(&subject).unwrap_or_default();
        for Problem { event, message, cause } in problems.iter().filter(|problem| !before.contains(problem)) {
            tracing::error!(event, cause, message);
        }
        let has_changed = before != problems;
        if !problems.is_empty() {
            self.0.insert(subject, problems);
        }
        has_changed
    }

    pub fn list(&self) -> Vec<Problem> {
        let mut all: Vec<Problem> = self.0.values().flatten().cloned().collect();
        all.sort();
        all.dedup();
        all
    }
}
