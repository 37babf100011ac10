//! Docker and ufw have iptables drop what no rule accepts, and no other table can overrule that. So there podward adds
//! a rule for its own connections. It is the last, so that an administrator's rules come first. Only the name server's
//! is the first, since pods that used to ask the host's servers never came through `INPUT`.

use std::net::Ipv4Addr;

use anyhow::Result;
use serde_json::Value;

use super::programs::{is_installed, run};
use super::rules::MARK;

/// Those of iptables, and the usual one of `/etc/nftables.conf`.
pub const CHAINS: [&str; 3] = ["FORWARD", "INPUT", "input"];

/// Whether it is the legacy iptables that filters.
pub fn sends_no_events() -> bool {
    std::fs::read_to_string("/proc/net/ip_tables_names").is_ok_and(|names| names.lines().any(|name| name == "filter"))
}

async fn listing() -> Result<String> {
    if is_installed("iptables") { run("iptables", &["--wait", "-S"], "").await } else { Ok(String::new()) }
}

async fn edit(command: &str) -> Result<()> {
    run("iptables", &Vec::from_iter(["--wait"].into_iter().chain(command.split(' '))), "").await.map(drop)
}

/// The arguments of each `iptables` that is due, given what `iptables -S` prints.
fn edits(listing: &str, comment: &str, name_server: Ipv4Addr) -> Vec<String> {
    let accept = format!("-m connmark --mark {MARK}/{MARK} -m comment --comment {comment} -j ACCEPT");
    let (for_names, mut due) = (format!("-d {name_server}/32"), Vec::new());
    for chain in ["FORWARD", "INPUT"] {
        let prefix = format!("-A {chain} ");
        let rules: Vec<&str> = listing.lines().filter_map(|line| line.strip_prefix(&prefix)).collect();
        let own =
            |is_for_names| rules.iter().position(|it| it.contains(comment) && it.contains(&for_names) == is_for_names);
        let drops_by_default = listing.lines().any(|line| line == format!("-P {chain} DROP"));
        match own(false) {
            None if drops_by_default => due.push(format!("-A {chain} {accept}")),
            // Of two equal rules the first is deleted.
            Some(index) if rules[index..].iter().any(|it| !it.contains("podward-")) => {
                due.extend(["-A", "-D"].map(|action| format!("{action} {chain} {accept}")));
            }
            _ => {}
        }
        if chain == "INPUT"
            && own(true).is_none()
            && (drops_by_default || rules.iter().any(|it| !it.contains("podward-")))
        {
            due.push(format!("-I {chain} {for_names} {accept}"));
        }
    }
    due
}

pub async fn let_through(comment: &str, name_server: Ipv4Addr) -> Result<()> {
    for command in edits(&listing().await?, comment, name_server) {
        edit(&command).await?;
    }
    Ok(())
}

pub async fn remove(comment: &str) {
    for rule in listing().await.unwrap_or_default().lines().filter(|line| line.contains(comment)) {
        let _ = edit(&rule.replacen("-A", "-D", 1).replace('"', "")).await;
    }
}

/// A chain of nftables' own that drops incoming packets by default, and knows nothing of podward's. With the fix.
pub async fn closed_input() -> Option<String> {
    let listed: Value = serde_json::from_str(&run("nft", &["--json", "list", "chains"], "").await.ok()?).ok()?;
    for chain in listed["nftables"].as_array()?.iter().map(|entry| &entry["chain"]) {
        let [family, table, name] = ["family", "table", "name"].map(|key| chain[key].as_str().unwrap_or_default());
        let is_closed = chain["hook"] == "input" && chain["policy"] == "drop" && ["ip", "inet"].contains(&family);
        if is_closed
            && name != "INPUT"
            && !run("nft", &["list", "table", family, table], "").await.ok()?.contains("0x00001000")
        {
            return Some(format!(
                "the nftables chain `{family} {table} {name}` drops by default; add `ct mark & {MARK} != 0 accept` to it"
            ));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rule_stays_the_last_and_that_of_the_name_server_is_the_first() {
        let edits = |listing: &str| {
            let due = edits(listing, "podward-1", Ipv4Addr::new(10, 96, 0, 10));
            Vec::from_iter(due.iter().map(|it| it.split(" -m ").next().unwrap().to_owned())).join(", ")
        };
        assert_eq!(edits("-P INPUT ACCEPT\n-P FORWARD ACCEPT\n-A FORWARD -j DOCKER"), "");
        assert_eq!(edits("-P INPUT DROP\n-P FORWARD DROP"), "-A FORWARD, -A INPUT, -I INPUT -d 10.96.0.10/32");
        assert_eq!(edits("-P INPUT ACCEPT\n-A INPUT -j REJECT"), "-I INPUT -d 10.96.0.10/32");
        assert_eq!(edits("-A INPUT -d 10.96.0.10/32 --comment podward-1\n-A INPUT -j REJECT"), "");
        let forward = "-P FORWARD DROP\n-A FORWARD --comment podward-1\n-A FORWARD ";
        assert_eq!(edits(&format!("{forward}--comment podward-2")), "");
        assert_eq!(edits(&format!("{forward}-s 192.0.2.9/32 -j DROP")), "-A FORWARD, -D FORWARD");
    }
}
