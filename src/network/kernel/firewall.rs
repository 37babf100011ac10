//! Docker and ufw have iptables drop what no rule accepts, and no other table can overrule that. So there podward adds
//! one rule for its own connections. It is the last, so that an administrator's rules come first.

use anyhow::Result;

use super::programs::{is_installed, run};
use super::rules::MARK;

pub const CHAINS: [&str; 2] = ["FORWARD", "INPUT"];

/// Whether it is the legacy iptables that filters.
pub fn sends_no_events() -> bool {
    std::fs::read_to_string("/proc/net/ip_tables_names").is_ok_and(|names| names.lines().any(|name| name == "filter"))
}

async fn edit(action: &str, chain: &str, comment: &str) -> Result<()> {
    let mark = format!("{MARK}/{MARK}");
    let rule = ["-m", "connmark", "--mark", &mark, "-m", "comment", "--comment", comment, "-j", "ACCEPT"];
    run("iptables", &[&["--wait", action, chain], &rule[..]].concat(), "").await.map(drop)
}

/// Each chain, with whether it drops by default and whether it has the rule.
async fn survey(comment: &str) -> Result<Vec<(&'static str, bool, bool)>> {
    let listed = if is_installed("iptables") { run("iptables", &["--wait", "-S"], "").await? } else { String::new() };
    let has = |start: String, part: &str| listed.lines().any(|line| line.starts_with(&start) && line.contains(part));
    Ok(CHAINS.map(|chain| (chain, has(format!("-P {chain} "), "DROP"), has(format!("-A {chain} "), comment))).into())
}

pub async fn let_through(comment: &str) -> Result<()> {
    for (chain, drops, has_rule) in survey(comment).await? {
        if drops && !has_rule {
            edit("--append", chain, comment).await?;
        }
    }
    Ok(())
}

pub async fn remove(comment: &str) {
    for (chain, ..) in survey(comment).await.unwrap_or_default().into_iter().filter(|(.., has_rule)| *has_rule) {
        let _ = edit("--delete", chain, comment).await;
    }
}
