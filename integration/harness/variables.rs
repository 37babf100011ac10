//! What a script chooses through the environment.

/// The size or the seed of a long run.
pub fn setting<T: std::str::FromStr>(name: &str, default: T) -> T {
    std::env::var(name).map_or(default, |value| value.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// Whether the real kubelet takes the test in podward's place.
pub fn is_kubelet() -> bool {
    std::env::var("PODWARD_TEST_AGENT").is_ok_and(|agent| agent == "kubelet")
}
