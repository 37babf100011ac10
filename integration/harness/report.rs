//! What a failed test prints, since its node is about to vanish.

use super::{paths, pod};

pub fn print() {
    for file in paths::entries(paths::OUTPUT) {
        let name = paths::file_name(&file);
        print_tail(name, &paths::read(&file), if name.contains("podward") { 150 } else { 15 });
    }
    print_tail("the private containerd", &paths::read(format!("{}/containerd/containerd.log", paths::ROOT_DIR)), 15);
    print_tail("the journal", &paths::read(paths::JOURNAL), 150);
    let statuses = pod::list().unwrap_or_default();
    print_tail("/pods", &statuses.iter().map(|status| format!("{status:?}\n")).collect::<String>(), 30);
}

fn print_tail(title: &str, text: &str, max_lines: usize) {
    let lines: Vec<&str> = text.lines().collect();
    let left_out = lines.len().saturating_sub(max_lines);
    if !lines.is_empty() {
        println!("\n--- {title}, from line {} ---", left_out + 1);
    }
    for line in &lines[left_out..] {
        println!("{line:.1500}");
    }
}

/// A panic in one of podward's tasks need not end the process, and no test should pass with one.
pub fn assert_nothing_panicked() {
    for file in paths::entries(paths::OUTPUT) {
        // Rust's wording. The API server has the bare word in its log.
        assert!(!paths::read(&file).contains("panicked at "), "{} tells of a panic", paths::file_name(&file));
    }
}
