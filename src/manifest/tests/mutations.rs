//! Damaged manifests must neither panic nor hang the reader, nor vanish without an error.

use std::time::{Duration, Instant};
use std::{panic, thread};

use fastrand::Rng;

use super::{EXPORTED, SHOP, SUPPORTED};
use crate::manifest::loader::{Advice, Loader};
use crate::manifest::{Severity, parse_json_value};
use crate::spec::Object;

const THREADS: u64 = 2;
const MUTANTS: u64 = 100_000;
const PIECES: [&str; 36] = [
    "{",
    "}",
    "[",
    "]",
    ": ",
    "- ",
    ",",
    "\n",
    "\t",
    "\r",
    " ",
    "\"",
    "'",
    "#",
    "&a ",
    "*a",
    "<<: ",
    "!!int ",
    "|",
    ">-",
    "? ",
    "---\n",
    "\\",
    "\u{feff}",
    "é",
    "😀",
    "~",
    "{}",
    "[]",
    "\"\"",
    "-1",
    "0",
    "1e999",
    "99999999999999999999",
    "../",
    "{{",
];

pub fn mutate(bytes: &mut Vec<u8>, rng: &mut Rng) {
    let at = rng.usize(..=bytes.len());
    let piece = PIECES[rng.usize(..PIECES.len())].bytes();
    let next =
        |from: usize, stops: &[u8]| (from..bytes.len()).find(|&i| stops.contains(&bytes[i])).unwrap_or(bytes.len());
    let line_start = (next(at, b"\n") + 1).min(bytes.len());
    let line = line_start..(next(line_start, b"\n") + 1).min(bytes.len());
    let value_start = (next(at, b":") + 2).min(bytes.len());
    let value = value_start..next(value_start, b",}\n");
    match rng.u8(..10) {
        0 => bytes.insert(at, rng.u8(..)),
        1 => bytes.truncate(at),
        2 => drop(bytes.drain(at..(at + rng.usize(..8)).min(bytes.len()))),
        3 => drop(bytes.splice(at..at, piece)),
        // The rest tend to keep the syntax, and so reach the decoder.
        4 | 5 => drop(bytes.drain(line)),
        6 => drop(bytes.splice(line.start..line.start, bytes[line].to_vec())),
        _ => drop(bytes.splice(value, piece)),
    }
}

/// Returns whether the mutant was accepted.
fn check(bytes: &[u8]) -> bool {
    let started = Instant::now();
    let mut loader = Loader::new("default", Advice::Wanted);
    loader.add("f", Ok(bytes));
    let loaded = loader.finish();
    assert!(started.elapsed() < Duration::from_secs(10));

    assert!(loaded.documents == 0 || !loaded.objects.is_empty() || !loaded.diagnostics.is_empty() || is_a_list(bytes));
    for diagnostic in &loaded.diagnostics {
        assert!(!diagnostic.to_string().contains(char::is_control), "{diagnostic}");
        assert!(diagnostic.severity == Severity::Notice || !diagnostic.fix.is_empty(), "{diagnostic}");
    }
    // What is accepted must survive the record on disk.
    for object in &loaded.objects {
        assert_eq!(&serde_json::from_slice::<Object>(&serde_json::to_vec(object).unwrap()).unwrap(), object);
    }
    !loaded.has_errors()
}

fn is_a_list(bytes: &[u8]) -> bool {
    parse_json_value("f", bytes).is_ok_and(|document| document["kind"] == "List")
}

#[test]
fn a_hundred_thousand_mutated_manifests_are_handled() {
    let small: Vec<&str> = SHOP.split("---\n").collect();
    let json = format!("{:#}", parse_json_value("f", small[0].as_bytes()).unwrap());
    let large = [SUPPORTED, SUPPORTED, EXPORTED, &json];
    let run = |seed: u64| {
        let mut rng = Rng::with_seed(seed);
        // A large sample costs as much as twenty small ones.
        let sample = if rng.u8(..20) == 0 { rng.choice(&large) } else { rng.choice(&small) };
        let mut bytes = sample.unwrap().as_bytes().to_vec();
        (0..rng.u8(1..=3)).for_each(|_| mutate(&mut bytes, &mut rng));
        panic::catch_unwind(|| check(&bytes)).unwrap_or_else(|_| panic!("seed {seed}:\n{}", bytes.escape_ascii()))
    };
    let accepted: usize = thread::scope(|scope| {
        let share =
            |first| scope.spawn(move || (first..MUTANTS).step_by(THREADS as usize).filter(|&seed| run(seed)).count());
        let threads: Vec<_> = (0..THREADS).map(share).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    assert!((2_000..50_000).contains(&accepted), "{accepted} accepted: the mutations are too harsh or too mild");
}
