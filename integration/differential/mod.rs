//! The same generated pods under the real kubelet and under podward. `docs/testing.md` explains it.

mod case;
mod compare;
mod coverage;
mod documented;
mod generate;
mod inside;
mod play;
mod statuses;
mod venue;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, thread};

use case::{Case, Mode};
use play::Record;
use venue::{Contender, Venue};

use crate::harness::*;

const CONTENDERS: [Contender; 4] = [Contender::Kubelet, Contender::Node, Contender::Alone, Contender::Altered];
/// Tells the test, as it runs again inside a node, whose records it is to make. To the test runner it is a filter.
const RECORDS_ARGUMENT: &str = "records=";
/// Played on [`Contender::Altered`] too, whatever the seeds.
const ALTERED_SEED: u64 = 1;

fn cases() -> Vec<Case> {
    let wanted = env::var("PODWARD_SEEDS").unwrap_or_else(|_| "0..24".into());
    let number = |text: &str| text.parse::<u64>().expect("PODWARD_SEEDS is such as 0..300 or 7,12");
    let range = |part: &str| {
        part.split_once("..").map_or_else(|| number(part)..number(part) + 1, |(from, to)| number(from)..number(to))
    };
    let seeds: std::collections::BTreeSet<u64> = wanted.split(',').flat_map(range).chain([ALTERED_SEED]).collect();
    seeds.into_iter().map(generate::case).collect()
}

impl Contender {
    fn folder(self, records: &Path) -> PathBuf {
        records.join(format!("{self:?}").to_lowercase())
    }

    fn is_due(self, case: &Case, records: &Path) -> bool {
        match self {
            Self::Kubelet => Record::load(&self.folder(records), case).is_none_or(|record| record.stuck_at.is_some()),
            Self::Node => case.mode == Mode::Node,
            Self::Alone => case.mode == Mode::Alone,
            Self::Altered => case.seed == ALTERED_SEED,
        }
    }

    /// On a node and a containerd of its own.
    fn play(self, test: &str, cases: &[Case], records: &Path) {
        let (folder, due): (_, Vec<&Case>) =
            (self.folder(records), cases.iter().filter(|case| self.is_due(case, records)).collect());
        if due.is_empty() {
            return;
        }
        fs::create_dir_all(&folder).expect("the records' folder can be made");
        // The kubelet spends most of a pod's life waiting for its next poll.
        let width = if self == Self::Kubelet { 24 } else { 6 };
        let argument = format!("{RECORDS_ARGUMENT}{}", folder.display());
        let limit = Duration::from_secs(400 + 10 * due.len() as u64);
        isolate(&[test, &argument, "--exact", "--nocapture"], limit, |node| {
            play::play_all(&Venue::open(node, self), due, width, &folder);
        });
    }

    fn record(self, case: &Case, records: &Path) -> Record {
        Record::load(&self.folder(records), case).unwrap_or_else(Record::unplayed)
    }
}

#[derive(Default)]
struct Verdict {
    faults: Vec<String>,
    by_row: BTreeMap<&'static str, usize>,
    facts: usize,
    statuses: usize,
}

impl Verdict {
    fn judge(&mut self, case: &Case, kubelet: &Record, podward: &Record) {
        for (agent, record) in [("the kubelet", kubelet), ("podward", podward)] {
            if let Some(step) = &record.stuck_at {
                let last = record.statuses.last().cloned().unwrap_or_default();
                return self.faults.push(format!("seed {}: {agent} never came to {step}\n    {last}", case.seed));
            }
        }
        for status in &podward.statuses {
            let contradiction = statuses::contradiction(status, &case.pod["spec"]);
            self.faults.extend(contradiction.map(|how| format!("seed {}: {how}\n    {status}", case.seed)));
        }
        let (theirs, ours) = (compare::facts(case, kubelet), compare::facts(case, podward));
        (self.facts, self.statuses) = (self.facts + theirs.len(), self.statuses + podward.statuses.len());
        for difference in compare::differences(case, &theirs, &ours) {
            match documented::row_of(&difference) {
                Some(row) => *self.by_row.entry(row).or_default() += 1,
                None => self.faults.push(difference.to_string()),
            }
        }
    }
}

#[test]
fn generated_pods_fare_as_under_the_kubelet() {
    let (test, cases) = (thread::current().name().expect("a test's thread has its name").to_owned(), cases());
    if let Some(folder) = env::args().find_map(|argument| argument.strip_prefix(RECORDS_ARGUMENT).map(PathBuf::from)) {
        let records = folder.parent().expect("it lies in the records' folder");
        let contender = CONTENDERS.into_iter().find(|contender| contender.folder(records) == folder);
        return contender.expect("the folder is a contender's").play(&test, &cases, records);
    }
    let scratch = tempfile::tempdir().expect("there is a folder for temporary files");
    let records = env::var_os("PODWARD_RECORDS").map_or_else(|| scratch.path().to_owned(), PathBuf::from);
    thread::scope(|scope| {
        let (test, cases, records) = (&test, &cases, &records);
        CONTENDERS.into_iter().for_each(|contender| drop(scope.spawn(move || contender.play(test, cases, records))));
    });

    let mut verdict = Verdict::default();
    for case in &cases {
        let podward = if case.mode == Mode::Node { Contender::Node } else { Contender::Alone };
        let known = verdict.faults.len();
        verdict.judge(case, &Contender::Kubelet.record(case, &records), &podward.record(case, &records));
        if verdict.faults.len() > known {
            println!("{}\nThe pod of seed {}: {}\n", verdict.faults[known..].join("\n"), case.seed, case.pod);
        }
    }
    let Verdict { faults, by_row, facts, statuses } = verdict;
    println!("{} pods, {facts} facts, {statuses} statuses of podward's, {} faults", cases.len(), faults.len());
    by_row.iter().for_each(|(row, count)| println!("{count:7} documented: {row}"));
    assert!(faults.is_empty(), "each difference above is a fault, or a row for docs/lifecycle.md and documented.rs");

    let (case, mut altered) = (generate::case(ALTERED_SEED), Verdict::default());
    altered.judge(&case, &Contender::Kubelet.record(&case, &records), &Contender::Altered.record(&case, &records));
    assert_contains(altered.faults.join("\n"), &["process Seccomp", "content /etc/hosts"]);
}
