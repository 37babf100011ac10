//! Seeded property tests of podward's parsers. Those of private parsers lie beside them, and all are named `fuzz_…`.

mod logs;
mod values;

use fastrand::Rng;

use crate::simulation::seeds::for_each_seed;

/// `PODWARD_SEEDS` overrides the count.
pub fn fuzz(count: u64, check: impl Fn(&mut Rng) + Sync) {
    let thread = std::thread::current();
    for_each_seed(thread.name().unwrap_or("fuzz_"), &format!("0..{count}"), |seed, _| check(&mut Rng::with_seed(seed)));
}

/// Up to `most` of the pieces, which are given with `|` between them.
pub fn text_of(rng: &mut Rng, pieces: &str, most: usize) -> String {
    let pieces: Vec<&str> = pieces.split('|').collect();
    (0..rng.usize(..=most)).map(|_| pieces[rng.usize(..pieces.len())]).collect()
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Changes, adds, drops or repeats some bytes.
pub fn damage(rng: &mut Rng, bytes: &mut Vec<u8>) {
    for _ in 0..rng.u8(1..4) {
        let start = rng.usize(..=bytes.len());
        let span = start..bytes.len().min(start + rng.usize(1..20));
        match rng.u8(..6) {
            0 => bytes.truncate(start),
            1 => drop(bytes.drain(span)),
            2 => drop(bytes.splice(start..start, bytes[span].to_vec())),
            3 => bytes.insert(start, rng.u8(..)),
            _ => bytes[span].iter_mut().take(1).for_each(|byte| *byte ^= 1 << rng.u8(..8)),
        }
    }
}
