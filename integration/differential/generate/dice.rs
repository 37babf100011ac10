//! Seeded choices.

use serde_json::Value;
use sha2::{Digest, Sha256};

pub struct Dice(fastrand::Rng);

impl Dice {
    /// Each topic has dice of its own, so that a new rule leaves the rest of a seed's pod as it was.
    pub fn new(seed: u64, topic: &str) -> Self {
        let digest = Sha256::digest(format!("{seed} {topic}"));
        Self(fastrand::Rng::with_seed(digest.iter().take(8).fold(0, |seed, &byte| seed << 8 | u64::from(byte))))
    }

    pub fn chance(&mut self, percent: u8) -> bool {
        self.0.u8(..100) < percent
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())].clone()
    }

    pub fn one_of(&mut self, list: Value) -> Value {
        self.pick(list.as_array().expect("a list of choices"))
    }

    /// One of the list, or null.
    pub fn maybe(&mut self, list: Value) -> Value {
        if self.chance(50) { self.one_of(list) } else { Value::Null }
    }

    /// At least one of the list, and at most `most`, in any order.
    pub fn some_of(&mut self, most: usize, mut list: Value) -> Value {
        let items = list.as_array_mut().expect("a list of choices");
        self.0.shuffle(items);
        items.truncate(self.0.usize(1..=most));
        list
    }
}
