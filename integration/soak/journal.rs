//! What one pod's containers wrote, as a value, so that the judge can be given a made-up one.

/// Each entry's time, and its `<container> <event...>`.
pub struct Journal(Vec<(f64, String)>);

impl Journal {
    pub fn of(pod: &str, text: &str) -> Self {
        let entry = |line: &str| {
            let (time, rest) = line.split_once(' ')?;
            Some((time.parse().ok()?, format!("{} ", rest.strip_prefix(pod)?.strip_prefix(' ')?)))
        };
        let mut entries: Vec<(f64, String)> = text.lines().filter_map(entry).collect();
        // A process can be held up between reading the clock and writing.
        entries.sort_by(|a, b| a.0.total_cmp(&b.0));
        Self(entries)
    }

    /// Of the entries that begin with these words.
    pub fn times(&self, words: &str) -> Vec<f64> {
        let prefix = format!("{words} ");
        self.0.iter().filter(|(_, entry)| entry.starts_with(&prefix)).map(|(time, _)| *time).collect()
    }
}
