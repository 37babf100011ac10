//! What the interfaces of a network namespace have carried.

use std::fs::File;
use std::io::Read;

/// About a thousand interfaces. A privileged pod can make any number.
const MAX_TABLE_BYTES: u64 = 128 << 10;
/// As in cAdvisor: their traffic stays on the machine, or is counted at the other end.
const IGNORED: [&str; 4] = ["lo", "veth", "docker", "nerdctl"];

#[derive(Debug, PartialEq)]
pub struct Traffic {
    pub interface: String,
    /// Bytes, packets, errors and drops that were received, and then the same four for what was sent.
    pub counts: [u64; 8],
}

impl Traffic {
    /// In that process's namespace. Empty if it has ended.
    pub fn seen_by(pid: u32) -> Vec<Self> {
        let mut table = Vec::new();
        let _ =
            File::open(format!("/proc/{pid}/net/dev")).and_then(|it| it.take(MAX_TABLE_BYTES).read_to_end(&mut table));
        table.split_inclusive(|&byte| byte == b'\n').filter_map(Self::parse).collect()
    }

    fn parse(line: &[u8]) -> Option<Self> {
        let (interface, numbers) =
            str::from_utf8(line).ok()?.strip_suffix('\n')?.trim_start_matches(' ').split_once(':')?;
        if IGNORED.iter().any(|prefix| interface.starts_with(prefix)) {
            return None;
        }
        let mut counts = [0; 8];
        let mut wanted = numbers.split_ascii_whitespace().enumerate().filter(|(column, _)| column % 8 < 4);
        for count in &mut counts {
            *count = wanted.next()?.1.parse().ok()?;
        }
        Some(Self { interface: interface.to_owned(), counts })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headings_local_interfaces_and_a_line_that_is_cut_off_are_left_out() {
        let numbers = "1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16";
        let table = format!(" face |bytes\n    lo: {numbers}\n  eth0:{numbers}\nveth1: {numbers}\neth1: {numbers}");
        let found: Vec<_> = table.split_inclusive('\n').filter_map(|line| Traffic::parse(line.as_bytes())).collect();
        assert_eq!(found, [Traffic { interface: "eth0".into(), counts: [1, 2, 3, 4, 9, 10, 11, 12] }]);
    }
}
