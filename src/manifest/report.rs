//! Collects what the decoder has to say about one file.

use std::cell::{Cell, RefCell};

use super::diagnostic::{Diagnostic, Finding, Position, Severity};
use super::limits;
use super::references::Reference;

/// Shared by every field of the file, hence the cells.
#[derive(Default)]
pub struct Report {
    file: String,
    wants_traps: bool,
    /// The pod is one that an API server has bound to this node.
    pub is_from_api_server: bool,
    diagnostics: RefCell<Vec<Diagnostic>>,
    /// By severity; those past the limit count too.
    counts: [Cell<usize>; 3],
    skipped: RefCell<Vec<Skipped>>,
    references: RefCell<Vec<Reference>>,
}

/// What has been skipped for one reason. It makes one message, placed at the first.
struct Skipped {
    severity: Severity,
    first: Finding,
    names: Vec<String>,
    unnamed: usize,
}

impl Report {
    pub fn new(file: &str, wants_traps: bool) -> Self {
        Self { file: file.to_owned(), wants_traps, ..Self::default() }
    }

    pub fn of_api_server() -> Self {
        Self { is_from_api_server: true, ..Self::default() }
    }

    pub fn add(&self, severity: Severity, finding: Finding) {
        self.push(finding.in_file(&self.file, severity));
    }

    pub fn add_trap(&self, finding: Finding) {
        if self.wants_traps {
            self.push(Diagnostic { trap: true, ..finding.in_file(&self.file, Severity::Warning) });
        }
    }

    fn push(&self, diagnostic: Diagnostic) {
        let count = &self.counts[diagnostic.severity as usize];
        count.set(count.get() + 1);
        if count.get() <= limits::DIAGNOSTICS {
            self.diagnostics.borrow_mut().push(diagnostic);
        }
    }

    pub fn error_count(&self) -> usize {
        self.counts[Severity::Error as usize].get()
    }

    /// Whether no more errors will be shown, so that decoding may as well stop.
    pub fn is_full(&self) -> bool {
        self.error_count() > limits::DIAGNOSTICS
    }

    /// Adds `name` to the message for the reason given as the finding's cause.
    pub fn skip(&self, severity: Severity, name: String, finding: Finding) {
        const MAX_NAMES: usize = 20;
        let mut groups = self.skipped.borrow_mut();
        match groups.iter_mut().find(|group| group.first.cause == finding.cause) {
            None => groups.push(Skipped { severity, first: finding, names: vec![name], unnamed: 0 }),
            Some(group) if group.names.contains(&name) => {}
            Some(group) if group.names.len() < MAX_NAMES => group.names.push(name),
            Some(group) => group.unnamed += 1,
        }
    }

    /// Runs the decoder of one object, whose skipped fields get notices of their own.
    pub fn for_object<T>(&self, decode: impl FnOnce() -> T) -> (T, Vec<Reference>) {
        let of_the_file = self.skipped.take();
        let decoded = decode();
        self.announce_skipped();
        self.skipped.replace(of_the_file);
        (decoded, self.references.take())
    }

    fn announce_skipped(&self) {
        for Skipped { severity, first, names, unnamed } in self.skipped.take() {
            let more = if unnamed > 0 { format!(" and {unnamed} more") } else { String::new() };
            let cause = format!("skipped {}{more}: {}", names.join(", "), first.cause);
            self.add(severity, Finding { cause, ..first });
        }
    }

    pub fn refer(&self, reference: Reference) {
        self.references.borrow_mut().push(reference);
    }

    /// The diagnostics in the order of the file.
    pub fn finish(self) -> Vec<Diagnostic> {
        self.announce_skipped();
        let mut diagnostics = self.diagnostics.into_inner();
        diagnostics.sort_by_key(|diagnostic| (diagnostic.line, diagnostic.column, diagnostic.severity));
        for severity in [Severity::Error, Severity::Warning, Severity::Notice] {
            if self.counts[severity as usize].get() > limits::DIAGNOSTICS {
                let cause = format!("only the first {} {severity}s are shown", limits::DIAGNOSTICS);
                let finding = Finding::new(Position::default(), cause, "deal with those, or split the file");
                diagnostics.push(finding.in_file(&self.file, severity));
            }
        }
        diagnostics
    }
}
