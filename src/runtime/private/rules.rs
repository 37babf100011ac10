//! Masquerading and a way through the host's firewall, with one set of rules for all pods. All of this blocks.
//!
//! CNI's plugins would run `iptables` 19 times for each pod, and each pod's rules would slow the next one's start.

use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::process::command;
use crate::runtime::cni::{OWN_FORWARDING, OWN_MASQUERADE, subnets_of};

/// Where CNI's `firewall` plugin has administrators put their rules.
const ADMIN_CHAIN: &str = "CNI-ADMIN";

/// Takes the work from the plugins, as podward has set them up. No pod may be on the network.
pub fn take_over(list: &mut Value, has_firewalld: bool) {
    let Some(Value::Array(plugins)) = list.get_mut("plugins") else { return };
    let (firewall, bridge) = (json!({ "type": "firewall" }), &mut plugins[0]);
    if bridge["ipMasq"] == true && bridge[OWN_MASQUERADE].is_null() {
        (bridge["ipMasq"], bridge[OWN_MASQUERADE]) = (json!(false), json!(true));
    }
    // Only the plugin speaks to firewalld, which no rule of iptables can overrule.
    match (plugins.contains(&firewall), plugins[0][OWN_FORWARDING].as_bool()) {
        (true, None) if !has_firewalld => {
            plugins.retain(|plugin| *plugin != firewall);
            plugins[0][OWN_FORWARDING] = json!(true);
        }
        (false, Some(true)) if has_firewalld => {
            plugins.push(firewall);
            plugins[0][OWN_FORWARDING] = Value::Null;
        }
        _ => {}
    }
}

/// A chain that is named after the bridge, and the built-in one that leads to it.
#[derive(Debug, PartialEq)]
struct Chain {
    program: &'static str,
    table: &'static str,
    parent: &'static str,
    rules: Vec<String>,
}

const PLACES: [(&str, &str); 2] = [("nat", "POSTROUTING"), ("filter", "FORWARD")];
const PROGRAMS: [&str; 2] = ["iptables", "ip6tables"];

fn chains(plugin: &Value) -> Vec<Chain> {
    let (bridge, mut chains) = (plugin["bridge"].as_str().unwrap_or_default(), Vec::new());
    for program in PROGRAMS {
        // They are the user's text, and go into a script.
        let is_subnet = |text: &&str| text.chars().all(|it| it.is_ascii_hexdigit() || ".:/".contains(it));
        let of_family = |text: &&str| text.contains(':') == (program == "ip6tables");
        let subnets: Vec<&str> = subnets_of(plugin).filter(is_subnet).filter(of_family).collect();
        let masquerade = subnets.iter().map(|subnet| format!("-s {subnet} ! -o {bridge} -j MASQUERADE")).collect();
        let accept = |subnet| {
            let replies = format!("-d {subnet} -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT");
            [replies, format!("-s {subnet} -i {bridge} -j ACCEPT")]
        };
        let forward = [format!("-j {ADMIN_CHAIN}")].into_iter().chain(subnets.iter().flat_map(accept)).collect();
        for ((table, parent), (key, rules)) in
            PLACES.into_iter().zip([(OWN_MASQUERADE, masquerade), (OWN_FORWARDING, forward)])
        {
            if plugin[key] == true && !subnets.is_empty() {
                chains.push(Chain { program, table, parent, rules });
            }
        }
    }
    chains
}

fn iptables(program: &str, table: &str, args: &[&str]) -> Command {
    let mut iptables = command(program);
    iptables.args(["--wait", "-t", table]).args(args).stdout(Stdio::null()).stderr(Stdio::null());
    iptables
}

/// Puts back what a firewall's reload has removed. With `anew`, the rules are written even if they seem to be there.
pub fn keep(plugin: &Value, bridge: &str, anew: bool) -> Result<()> {
    if plugin["bridge"] != bridge {
        return Ok(());
    }
    let chains = chains(plugin);
    let check = |chain: &Chain| iptables(chain.program, chain.table, &["-C", chain.parent, "-j", bridge]).spawn();
    let checks: Vec<_> = chains.iter().map(check).collect();
    let found: Vec<_> =
        checks.into_iter().map(|check| check.and_then(|mut it| it.wait()).is_ok_and(|it| it.success())).collect();
    let due = chains.iter().zip(found).filter(|(_, is_reached)| anew || !is_reached);
    due.into_iter().try_for_each(|(chain, is_reached)| chain.write(bridge, is_reached))
}

impl Chain {
    fn write(&self, name: &str, is_reached: bool) -> Result<()> {
        let Self { program, table, parent, rules } = self;
        let is_filter = *table == "filter";
        if is_filter {
            // It fails if the chain is there.
            let _ = iptables(program, table, &["-N", ADMIN_CHAIN]).status();
        }
        let rules: String = rules.iter().map(|rule| format!("-A {name} {rule}\n")).collect();
        let jump = if is_reached {
            String::new()
        } else {
            format!("-{} {parent} -j {name}\n", if is_filter { 'I' } else { 'A' })
        };
        let mut restore = command(format!("{program}-restore"));
        restore.args(["--wait", "--noflush"]).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut restore = restore.spawn().with_context(|| format!("cannot run {program}-restore"))?;
        let script = format!("*{table}\n:{name} - [0:0]\n{rules}{jump}COMMIT\n");
        // One that does not read says why in its output.
        let _ = restore.stdin.take().map(|mut stdin| stdin.write_all(script.as_bytes()));
        let output = restore.wait_with_output()?;
        ensure!(output.status.success(), "{program}-restore fails: {}", crate::text::excerpt(&output.stderr));
        Ok(())
    }
}

pub fn remove(bridge: &str) {
    for (program, (table, parent)) in PROGRAMS.into_iter().flat_map(|program| PLACES.map(|place| (program, place))) {
        let steps = [&["-D", parent, "-j", bridge][..], &["-F", bridge], &["-X", bridge]];
        // Rules for a bridge that is gone do no harm.
        let _ = steps.iter().all(|step| iptables(program, table, step).status().is_ok_and(|status| status.success()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn released() -> Value {
        let ipam = json!({ "ranges": [[{ "subnet": "10.213.4.0/22" }]] });
        json!({ "plugins": [{ "bridge": "b", "ipMasq": true, "ipam": ipam }, { "type": "portmap" }, { "type": "firewall" }] })
    }

    fn tables(list: &Value) -> Vec<&'static str> {
        chains(&list["plugins"][0]).iter().map(|chain| chain.table).collect()
    }

    #[test]
    fn each_job_is_the_plugins_or_podwards_and_never_nobodys() {
        let mut list = released();
        assert_eq!(tables(&list), [""; 0]);
        for (has_firewalld, own, plugins) in
            [(false, &["nat", "filter"][..], 2), (true, &["nat"], 3), (false, &["nat", "filter"], 2)]
        {
            take_over(&mut list, has_firewalld);
            assert_eq!((&*tables(&list), list["plugins"].as_array().unwrap().len()), (own, plugins));
            assert_eq!(list["plugins"][0]["ipMasq"], false);
        }
    }

    #[test]
    fn a_users_edit_stays() {
        let mut list = released();
        (list["plugins"][0]["ipMasq"], list["plugins"][2]["backend"]) = (json!(false), json!("firewalld"));
        let before = list.clone();
        take_over(&mut list, false);
        assert_eq!((&list, tables(&list)), (&before, Vec::new()));
    }
}
