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

/// Takes the work from the plugins, as podward has set them up. While pods have their rules, it is only given back.
pub fn take_over(list: &mut Value, has_firewalld: bool, is_unused: bool) {
    let Some(Value::Array(plugins)) = list.get_mut("plugins") else { return };
    let (firewall, bridge) = (json!({ "type": "firewall" }), &mut plugins[0]);
    if is_unused && bridge["ipMasq"] == true && bridge[OWN_MASQUERADE].is_null() {
        (bridge["ipMasq"], bridge[OWN_MASQUERADE]) = (json!(false), json!(true));
    }
    // Only the plugin speaks to firewalld, which no rule of iptables can overrule.
    match (plugins.contains(&firewall), plugins[0][OWN_FORWARDING].as_bool()) {
        (true, None) if is_unused && !has_firewalld => {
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

/// A chain that is named after the network, and the built-in one that leads to it.
#[derive(Debug, PartialEq)]
struct Chain {
    program: &'static str,
    table: &'static str,
    parent: &'static str,
    rules: Vec<String>,
}

const PLACES: [(&str, &str); 2] = [("nat", "POSTROUTING"), ("filter", "FORWARD")];
const PROGRAMS: [&str; 2] = ["iptables", "ip6tables"];

/// A user may have renamed the bridge, or put a plugin before it.
fn chains(list: &Value) -> Result<Vec<Chain>> {
    let is_own = |plugin: &&Value| plugin[OWN_MASQUERADE] == true || plugin[OWN_FORWARDING] == true;
    let Some(plugin) = list["plugins"].as_array().into_iter().flatten().find(is_own) else { return Ok(Vec::new()) };
    let (bridge, mut chains) = (plugin["bridge"].as_str().unwrap_or("cni0"), Vec::new());
    // They go into a script.
    for word in subnets_of(plugin).chain([bridge]) {
        let is_plain = word.chars().all(|it| it.is_ascii_alphanumeric() || "._-:/".contains(it));
        ensure!(is_plain, "{word:?} cannot be part of a rule; correct the pod network's file");
    }
    for (program, multicast) in PROGRAMS.into_iter().zip(["224.0.0.0/4", "ff00::/8"]) {
        let subnets: Vec<&str> = subnets_of(plugin).filter(|it| it.contains(':') == multicast.contains(':')).collect();
        let masquerade = subnets.iter().map(|subnet| format!("-s {subnet} ! -d {subnet} -j MASQUERADE"));
        let masquerade = [format!("-d {multicast} -j RETURN")].into_iter().chain(masquerade).collect();
        let accept = |subnet| {
            let replies = format!("-d {subnet} -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT");
            [replies, format!("-s {subnet} -i {bridge} -j ACCEPT")]
        };
        let forward = [format!("-j {ADMIN_CHAIN}")].into_iter().chain(subnets.iter().flat_map(accept)).collect();
        let jobs = [(OWN_MASQUERADE, masquerade), (OWN_FORWARDING, forward)];
        for ((table, parent), (key, rules)) in PLACES.into_iter().zip(jobs) {
            if plugin[key] == true && !subnets.is_empty() {
                chains.push(Chain { program, table, parent, rules });
            }
        }
    }
    Ok(chains)
}

fn iptables(program: &str, table: &str, args: &[&str]) -> Command {
    let mut iptables = command(program);
    iptables.args(["--wait", "-t", table]).args(args).stdout(Stdio::null()).stderr(Stdio::null());
    iptables
}

/// Puts back what a firewall's reload has removed. With `anew`, the rules are written even if they seem to be there.
pub fn keep(list: &Value, name: &str, anew: bool) -> Result<()> {
    let chains = chains(list)?;
    let check = |chain: &Chain| iptables(chain.program, chain.table, &["-C", chain.parent, "-j", name]).spawn();
    let checks: Vec<_> = chains.iter().map(check).collect();
    let found: Vec<_> =
        checks.into_iter().map(|check| check.and_then(|mut it| it.wait()).is_ok_and(|it| it.success())).collect();
    let due = chains.iter().zip(found).filter(|(_, is_reached)| anew || !is_reached);
    due.into_iter().try_for_each(|(chain, is_reached)| chain.write(name, is_reached))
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

pub fn remove(name: &str) {
    for (program, (table, parent)) in PROGRAMS.into_iter().flat_map(|program| PLACES.map(|place| (program, place))) {
        let steps = [&["-D", parent, "-j", name][..], &["-F", name], &["-X", name]];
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
        chains(list).unwrap().iter().map(|chain| chain.table).collect()
    }

    #[test]
    fn each_job_is_the_plugins_or_podwards_and_never_nobodys() {
        let mut list = released();
        assert_eq!(tables(&list), [""; 0]);
        for (has_firewalld, own, plugins) in
            [(false, &["nat", "filter"][..], 2), (true, &["nat"], 3), (false, &["nat", "filter"], 2)]
        {
            take_over(&mut list, has_firewalld, true);
            assert_eq!((&*tables(&list), list["plugins"].as_array().unwrap().len()), (own, plugins));
            assert_eq!(list["plugins"][0]["ipMasq"], false);
        }
    }

    #[test]
    fn a_network_in_use_keeps_its_plugins_and_a_renamed_bridge_its_rules() {
        let mut list = released();
        take_over(&mut list, false, false);
        assert_eq!(list, released());
        take_over(&mut list, false, true);
        list["plugins"][0]["bridge"] = json!("pods0");
        list["plugins"].as_array_mut().unwrap().insert(0, json!({ "type": "tuning" }));
        assert_eq!(chains(&list).unwrap()[1].rules[2], "-s 10.213.4.0/22 -i pods0 -j ACCEPT");
        list["plugins"][1]["bridge"] = json!("a\n-F");
        assert!(chains(&list).is_err());
    }

    #[test]
    fn a_users_edit_stays() {
        let mut list = released();
        (list["plugins"][0]["ipMasq"], list["plugins"][2]["backend"]) = (json!(false), json!("firewalld"));
        let before = list.clone();
        take_over(&mut list, false, true);
        assert_eq!((&list, tables(&list)), (&before, Vec::new()));
    }
}
