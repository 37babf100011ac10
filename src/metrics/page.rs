//! Prometheus' text format, for the series that bear the kubelet's names. They are written and forgotten, not registered.

use std::fmt::Write;
use std::time::Duration;

use crate::text::printable;

#[derive(Clone, Copy)]
pub enum Kind {
    Counter,
    Gauge,
    Histogram,
    /// For a name of the kubelet's that breaks Prometheus' rule on `_total`, which `promtool` would refuse.
    Untyped,
}

/// A family's samples follow its heading, and no family comes twice.
#[derive(Default)]
pub struct Page {
    text: String,
    name: &'static str,
}

/// Such as `a="1",b="2"`.
pub fn labels(pairs: &[(&str, &str)]) -> String {
    let mut text = String::new();
    for (name, value) in pairs {
        text.extend([if text.is_empty() { "" } else { "," }, name, "=\""]);
        for c in printable(value).chars() {
            text.extend(matches!(c, '\\' | '"').then_some('\\'));
            text.push(c);
        }
        text.push('"');
    }
    text
}

impl Page {
    pub fn family(&mut self, name: &'static str, kind: Kind, help: &str) -> &mut Self {
        let kind = match kind {
            Kind::Counter => "counter",
            Kind::Gauge => "gauge",
            Kind::Histogram => "histogram",
            Kind::Untyped => "untyped",
        };
        self.text.extend(["# HELP ", name, " ", help, "\n# TYPE ", name, " ", kind, "\n"]);
        self.name = name;
        self
    }

    /// Goes on with the family that the page before this one ended with.
    pub fn resume(&mut self, name: &'static str) {
        self.name = name;
    }

    /// `labels` are runs that [`labels`] has made.
    pub fn sample(&mut self, labels: &[&str], value: f64) {
        self.line("", labels, value);
    }

    pub fn histogram(&mut self, labels: &str, histogram: &Histogram) {
        let mut count = 0;
        for (position, bound) in histogram.bounds.iter().enumerate() {
            count += histogram.counts[position];
            self.line("_bucket", &[labels, &format!("le=\"{bound}\"")], count as f64);
        }
        self.line("_bucket", &[labels, "le=\"+Inf\""], histogram.count() as f64);
        self.line("_sum", &[labels], histogram.sum);
        self.line("_count", &[labels], histogram.count() as f64);
    }

    fn line(&mut self, suffix: &str, labels: &[&str], value: f64) {
        self.text.extend([self.name, suffix]);
        let mut opening = "{";
        for run in labels.iter().filter(|run| !run.is_empty()) {
            self.text.extend([std::mem::replace(&mut opening, ","), run]);
        }
        // Writing to a string cannot fail.
        let _ = writeln!(self.text, "{} {value}", if opening == "{" { "" } else { "}" });
    }

    pub fn into_text(self) -> String {
        self.text
    }
}

#[derive(Clone)]
pub struct Histogram {
    /// In seconds.
    bounds: &'static [f64],
    /// Of each bucket alone, and last of what is beyond all.
    counts: Box<[u64]>,
    sum: f64,
}

impl Histogram {
    /// The default of Go's client.
    pub const USUAL: &[f64] = &[0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];

    pub fn new(bounds: &'static [f64]) -> Self {
        Self { bounds, counts: vec![0; bounds.len() + 1].into(), sum: 0.0 }
    }

    pub fn observe(&mut self, span: Duration) {
        let seconds = span.as_secs_f64();
        self.counts[self.bounds.iter().take_while(|&&bound| bound < seconds).count()] += 1;
        self.sum += seconds;
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_cannot_leave_its_label() {
        let mut page = Page::default();
        page.family("x", Kind::Gauge, "Help").sample(&["", &labels(&[("a", "\"} 1\ny\\"), ("b", "")])], 1e12);
        page.sample(&[], 0.5);
        let samples = r#"x{a="\"} 1\\ny\\",b=""} 1000000000000"#;
        assert_eq!(page.into_text(), format!("# HELP x Help\n# TYPE x gauge\n{samples}\nx 0.5\n"));
    }

    #[test]
    fn a_bucket_holds_its_bound_and_all_below() {
        let (mut page, mut histogram) = (Page::default(), Histogram::new(&[1.0, 2.5]));
        [1, 2, 3].into_iter().for_each(|seconds| histogram.observe(Duration::from_secs(seconds)));
        page.family("x", Kind::Histogram, "Help").histogram("", &histogram);
        let buckets = "x_bucket{le=\"1\"} 1\nx_bucket{le=\"2.5\"} 2\nx_bucket{le=\"+Inf\"} 3\n";
        assert!(page.into_text().ends_with(&format!("{buckets}x_sum 6\nx_count 3\n")));
    }
}
