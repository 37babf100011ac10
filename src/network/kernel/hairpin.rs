//! Lets a pod reach itself through a Service, on a pod network whose bridge was not set up for that.

use anyhow::Result;
use serde_json::Value;

use super::programs::run;

pub async fn turn_on(bridge: &str) -> Result<()> {
    let ports = run("ip", &["-json", "-details", "link", "show", "master", bridge, "type", "veth"], "").await?;
    let ports: Vec<Value> = serde_json::from_str(&ports)?;
    let lacking = ports.iter().filter(|port| port["linkinfo"]["info_slave_data"]["hairpin"] == false);
    for port in lacking.filter_map(|port| port["ifname"].as_str()) {
        // Its pod may have gone meanwhile.
        let _ = run("ip", &["link", "set", "dev", port, "type", "bridge_slave", "hairpin", "on"], "").await;
    }
    Ok(())
}
