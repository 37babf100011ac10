//! The private containerd's pod network, fitted to the machine's. All of this blocks.
//!
//! Users may edit the file. podward changes only the values that it chose itself.

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::rules;
use crate::host::{Links, Route, make_private_dir, replace_durably};
use crate::text::fingerprint;

/// Each is a /16, of which pods get a /22. The later ones are for machines that route all of an earlier one.
const POOLS: [[u8; 2]; 4] = [[10, 213], [172, 29], [100, 125], [198, 19]];
const PREFIX: u32 = 22;
const USUAL_MTU: u32 = 1500;
const MIN_IPV6_MTU: u32 = 1280;
/// Beside `mtu`, the value that podward gave it. CNI ignores the key.
const OWN_MTU: &str = "podwardMtu";

fn file(dir: &Path) -> PathBuf {
    dir.join("cni/10-podward.conflist")
}

/// Names the bridge and the network, apart from those of any other root dir.
fn name(dir: &Path) -> String {
    format!("podward{}", fingerprint(dir.as_os_str().as_encoded_bytes(), 8))
}

pub fn remove_bridge(dir: &Path) {
    // An empty bridge does no harm, so a machine without `ip` keeps it.
    let _ = crate::process::command("ip").args(["link", "delete", &name(dir)]).stderr(Stdio::null()).status();
    rules::remove(&name(dir));
}

/// Before containerd starts.
pub fn write(dir: &Path, plugin_dir: &Path) -> Result<()> {
    if fs::read(file(dir)).is_ok_and(|bytes| is_torn(&bytes)) {
        fs::rename(file(dir), file(dir).with_extension("torn"))?;
    }
    if file(dir).exists() {
        // The file as it is will do on a disk that takes no write, and one that cannot be read is its editor's to mend.
        let _ = update(dir, &Links::of_machine());
        return Ok(());
    }
    let name = name(dir);
    let ipam = json!({
        "type": "host-local",
        "dataDir": dir.join("addresses"),
        "ranges": [[{ "subnet": subnets(&name).next().map(with_prefix) }]],
        "routes": [{ "dst": "0.0.0.0/0" }],
    });
    let mut plugins = vec![
        json!({ "type": "bridge", "bridge": name, "isGateway": true, "ipMasq": true, "hairpinMode": true, "ipam": ipam }),
        json!({ "type": "portmap", "capabilities": { "portMappings": true } }),
    ];
    // Docker and ufw make the host drop forwarded packets unless a rule lets them through.
    if plugin_dir.join("firewall").is_file() {
        plugins.push(json!({ "type": "firewall" }));
    }
    let mut list = json!({ "cniVersion": "0.4.0", "name": name, "plugins": plugins });
    fit(&mut list, &name, &Links::of_machine());
    make_private_dir(&dir.join("cni"))?;
    replace_durably(&file(dir), &serde_json::to_vec_pretty(&list)?)
}

/// Cut short or zeroed, as a power cut leaves a file. Any other fault is a user's, for containerd to report.
fn is_torn(json: &[u8]) -> bool {
    json.contains(&0) || serde_json::from_slice::<serde::de::IgnoredAny>(json).is_err_and(|error| error.is_eof())
}

fn read(dir: &Path) -> Result<Value> {
    let parse = || anyhow::Ok(serde_json::from_slice(&fs::read(file(dir))?)?);
    parse().with_context(|| format!("cannot read {}; correct it, or delete it to get a new one", file(dir).display()))
}

pub fn fitted(dir: &Path) -> Option<Result<Value>> {
    let fitted = |mut list| {
        fit(&mut list, &name(dir), &Links::of_machine());
        list
    };
    file(dir).exists().then(|| read(dir).map(fitted))
}

/// Returns the list, and whether it has changed.
fn update(dir: &Path, links: &Links) -> Result<(Value, bool)> {
    let before = read(dir)?;
    let mut list = before.clone();
    fit(&mut list, &name(dir), links);
    let has_changed = list != before;
    if has_changed {
        replace_durably(&file(dir), &serde_json::to_vec_pretty(&list)?)?;
    }
    Ok((list, has_changed))
}

/// Returns the list if it has changed.
pub fn prepare_for_pod(dir: &Path) -> Result<Option<Value>> {
    let links = Links::of_machine();
    // On a disk that takes no write the pod gets the network as it was. containerd tells of a file that cannot be read.
    let Ok((list, has_changed)) = update(dir, &links).or_else(|_| read(dir).map(|list| (list, false))) else {
        return Ok(None);
    };
    if ranges(&list).contains(&ipv6_range(&name(dir))) {
        links.keep_advertised_routes();
    }
    // Without the bridge, rules that are there may be for an earlier subnet.
    let kept = rules::keep(&list, &name(dir), has_changed || !links.has(&name(dir)));
    kept.context("cannot write the pod network's rules; `podward doctor` tells what the machine lacks")?;
    Ok(has_changed.then_some(list))
}

fn ranges(list: &Value) -> &[Value] {
    list["plugins"][0]["ipam"]["ranges"].as_array().map_or(&[], Vec::as_slice)
}

fn fit(list: &mut Value, name: &str, links: &Links) {
    let Some(bridge) = list.pointer_mut("/plugins/0").filter(|bridge| bridge["bridge"] == name) else { return };
    let Some(Value::Array(ranges)) = bridge.pointer_mut("/ipam/ranges") else { return };
    // Pods keep their addresses, and without the bridge there is no pod.
    let is_unused = !links.has(name);
    if let Some(range) = ranges.first_mut().filter(|_| is_unused)
        && let Some(subnet) = subnets(name).find(|subnet| *range == json!([{ "subnet": with_prefix(*subnet) }]))
        && route_into(subnet, PREFIX, name, links).is_some()
        && let Some(free) = subnets(name).find(|subnet| route_into(*subnet, PREFIX, name, links).is_none())
    {
        *range = json!([{ "subnet": with_prefix(free) }]);
    }
    let (range, route) = (ipv6_range(name), json!({ "dst": "::/0" }));
    let had_ipv6 = ranges.contains(&range);
    let has_ipv6 = links.is_ipv6_only() || (had_ipv6 && !is_unused);
    for (path, entry) in [("/ipam/ranges", range), ("/ipam/routes", route)] {
        match bridge.pointer_mut(path) {
            Some(Value::Array(entries)) if has_ipv6 && !had_ipv6 => entries.push(entry),
            Some(Value::Array(entries)) if had_ipv6 && !has_ipv6 => entries.retain(|other| *other != entry),
            _ => {}
        }
    }
    if bridge["mtu"] == bridge[OWN_MTU] || bridge["mtu"].is_null() {
        let mtu = links.least_mtu().unwrap_or(USUAL_MTU).clamp(if has_ipv6 { MIN_IPV6_MTU } else { 0 }, USUAL_MTU);
        (bridge["mtu"], bridge[OWN_MTU]) = (json!(mtu), json!(mtu));
    }
    rules::take_over(list, Path::new("/run/firewalld").exists(), is_unused);
}

/// In the order in which this network tries them.
fn subnets(name: &str) -> impl Iterator<Item = Ipv4Addr> {
    let start = u8::from_str_radix(&name[name.len() - 2..], 16).unwrap_or(0);
    let of_pool = move |[a, b]: [u8; 2]| (0..64).map(move |step| Ipv4Addr::new(a, b, start.wrapping_add(step) << 2, 0));
    POOLS.into_iter().flat_map(of_pool)
}

fn with_prefix(subnet: Ipv4Addr) -> String {
    format!("{subnet}/{PREFIX}")
}

fn ipv6_range(name: &str) -> Value {
    let (first, second) = name[name.len() - 8..].split_at(4);
    json!([{ "subnet": format!("fd70:{first}:{second}::/64") }])
}

fn route_into<'a>(subnet: Ipv4Addr, prefix: u32, bridge: &str, links: &'a Links) -> Option<&'a Route> {
    // A default route, whole or in halves, leads everywhere.
    let routes = links.routes.iter().filter(|route| route.prefix >= 8 && route.interface != bridge);
    routes.into_iter().find(|route| (route.to.to_bits() ^ subnet.to_bits()).leading_zeros() >= route.prefix.min(prefix))
}

pub fn clash(dir: &Path) -> Option<String> {
    let list = fitted(dir)?.ok()?;
    let subnet = ranges(&list).first()?[0]["subnet"].as_str()?;
    let ((address, prefix), links) = (subnet.split_once('/')?, Links::of_machine());
    let bridge = list["plugins"][0]["bridge"].as_str()?;
    let Route { interface, to, prefix } = route_into(address.parse().ok()?, prefix.parse().ok()?, bridge, &links)?;
    Some(format!(
        "the pods' subnet {subnet} overlaps the route to {to}/{prefix} on {interface}, which hides one from the other; \
         stop all pods and the agent so that podward picks another, or name one in {}",
        file(dir).display()
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::Link;

    const NAME: &str = "podward12345601";

    fn machine(address: &str, mtu: u32, routes: &[(&str, u32)]) -> Links {
        let route = |&(to, prefix): &(&str, u32)| Route { interface: "eth0".into(), to: to.parse().unwrap(), prefix };
        let link = Link { name: "eth0".into(), addresses: vec![address.parse().unwrap()], mtu: Some(mtu) };
        Links { links: vec![link], routes: routes.iter().map(route).collect(), ..Links::default() }
    }

    fn fitted(mut bridge: Value, links: &Links) -> Value {
        bridge["bridge"] = json!(NAME);
        let mut list = json!({ "plugins": [bridge] });
        fit(&mut list, NAME, links);
        list["plugins"][0].take()
    }

    fn with_subnet(subnet: &str) -> Value {
        json!({ "ipam": { "ranges": [[{ "subnet": subnet }]], "routes": [{ "dst": "0.0.0.0/0" }] } })
    }

    #[test]
    fn a_subnet_that_is_routed_already_is_passed_over_unless_it_is_in_use_or_the_users() {
        let subnet =
            |before, links: &Links| fitted(with_subnet(before), links)["ipam"]["ranges"][0][0]["subnet"].take();
        let routing = |routes| machine("192.0.2.1", 1500, routes);
        assert_eq!(subnet("10.213.4.0/22", &routing(&[("0.0.0.0", 0), ("0.0.0.0", 1)])), "10.213.4.0/22");
        assert_eq!(subnet("10.213.4.0/22", &routing(&[("10.213.5.0", 24)])), "10.213.8.0/22");
        let mut vpn = routing(&[("10.0.0.0", 8)]);
        assert_eq!(subnet("10.213.4.0/22", &vpn), "172.29.4.0/22");
        assert_eq!(subnet("10.9.0.0/24", &vpn), "10.9.0.0/24");
        vpn.links.push(Link { name: NAME.into(), addresses: Vec::new(), mtu: None });
        assert_eq!(subnet("10.213.4.0/22", &vpn), "10.213.4.0/22");
    }

    #[test]
    fn the_mtu_follows_the_machines_unless_the_user_has_set_it() {
        let mut bridge = with_subnet("10.213.4.0/22");
        for (uplink, expected) in [(1380, 1380), (9000, 1500)] {
            bridge = fitted(bridge, &machine("192.0.2.1", uplink, &[]));
            assert_eq!(bridge["mtu"], expected);
        }
        bridge["mtu"] = json!(9000);
        assert_eq!(fitted(bridge, &machine("192.0.2.1", 1380, &[]))["mtu"], 9000);
    }

    #[test]
    fn pods_have_ipv6_while_the_machine_has_nothing_else() {
        let plain = with_subnet("10.213.4.0/22");
        let both = fitted(plain.clone(), &machine("2001:db8::1", 1500, &[]));
        assert_eq!(both["ipam"]["ranges"][1][0]["subnet"], "fd70:1234:5601::/64");
        assert_eq!(fitted(both, &machine("192.0.2.1", 1500, &[]))["ipam"], plain["ipam"]);
    }

    #[test]
    fn a_file_of_another_shape_is_left_alone() {
        for list in [json!(7), json!({ "plugins": [7] }), json!({ "plugins": [{ "bridge": NAME, "ipam": [] }] })] {
            let mut fitted = list.clone();
            fit(&mut fitted, NAME, &machine("192.0.2.1", 1380, &[]));
            assert_eq!(fitted, list);
        }
    }
}
