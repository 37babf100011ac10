//! Whether one long-lived agent's heap and descriptors stay flat.

/// Until then its caches and its histories of departed pods still fill.
const WARM_UP_LIVES: usize = 250;
/// Single samples swing by nearly the tolerance, so fewer show no trend.
const MIN_SAMPLES: usize = 10;
/// The allocator's own slack. In a default run it lets about 1 KiB a life pass.
const HEAP_TOLERANCE_KIB: f64 = 768.0;

/// The idle agent.
pub struct Sample {
    /// How many this process has seen.
    pub lives: usize,
    pub heap_kib: u64,
    pub descriptors: usize,
}

/// How many lives it takes to judge the heap, with a sample after each `round`.
pub const fn lives_needed(round: usize) -> usize {
    WARM_UP_LIVES + MIN_SAMPLES * round
}

/// Prints the figures, and returns what grows.
pub fn judge(samples: &[Sample], print: impl Fn(String)) -> Vec<String> {
    let mut findings = Vec::new();
    let (early, late) = (samples[samples.len() / 4].descriptors, samples[samples.len() - 1].descriptors);
    print(format!("descriptors: {early}, then {late}"));
    findings.extend((late > early).then(|| format!("{} more descriptors", late - early)));

    print(format!("heap after each round: {:?} KiB", samples.iter().map(|sample| sample.heap_kib).collect::<Vec<_>>()));
    let warm: Vec<&Sample> = samples.iter().filter(|sample| sample.lives > WARM_UP_LIVES).collect();
    if warm.len() < MIN_SAMPLES {
        print("heap: not judged in so short a run".into());
        return findings;
    }
    let (slope, lives) = (median_slope(&warm), warm[warm.len() - 1].lives - warm[0].lives);
    let growth = slope * lives as f64;
    print(format!("heap: {slope:+.2} KiB a life, or {growth:+.0} KiB over the last {lives} lives"));
    findings.extend((growth > HEAP_TOLERANCE_KIB).then(|| format!("{growth:.0} KiB more heap")));
    findings
}

/// Over all pairs of samples (Theil-Sen), so that a few outliers move it little.
fn median_slope(samples: &[&Sample]) -> f64 {
    let slope = |a: &Sample, b: &Sample| (b.heap_kib as f64 - a.heap_kib as f64) / (b.lives - a.lives) as f64;
    let pairs = samples.iter().enumerate().flat_map(|(index, a)| samples[index + 1..].iter().map(move |b| (a, b)));
    let mut slopes: Vec<f64> = pairs.map(|(a, b)| slope(a, b)).collect();
    slopes.sort_by(f64::total_cmp);
    slopes[slopes.len() / 2]
}
