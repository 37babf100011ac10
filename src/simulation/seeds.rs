//! Runs a simulation for a range of seeds. `PODWARD_SEEDS=FROM..TO` chooses them, and a single one prints its trace.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// `run` is given the seed, and whether to trace. `test` is the name by which to replay it.
pub fn for_each_seed(test: &str, default: &str, run: impl Fn(u64, bool) + Sync) {
    let seeds = std::env::var("PODWARD_SEEDS").unwrap_or(default.into());
    let number = |text: &str| text.parse::<u64>().expect("PODWARD_SEEDS is a number or FROM..TO");
    let (from, to) =
        seeds.split_once("..").map_or_else(|| (number(&seeds), number(&seeds) + 1), |(a, b)| (number(a), number(b)));
    assert!(from < to);
    let (next, failed) = (AtomicU64::new(from), AtomicU64::new(u64::MAX));
    let work = || {
        while let seed = next.fetch_add(1, Relaxed)
            && seed < to.min(failed.load(Relaxed))
        {
            if catch_unwind(AssertUnwindSafe(|| run(seed, to - from == 1))).is_err() {
                failed.fetch_min(seed, Relaxed);
            }
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    let seed = failed.into_inner();
    assert!(
        seed == u64::MAX,
        "seed {seed} fails; replay it with: PODWARD_SEEDS={seed} cargo test --bin podward {test}"
    );
}
