//! The plugins, their devices, and what the node has of each extended resource.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Devices, Effect, File};
use crate::pod::Moment;

/// A name is never forgotten, so that no pod runs without its devices because their plugin has been away for long.
const MAX_RESOURCES: usize = 256;
/// As under the kubelet, the devices of a plugin that has gone count as capacity for this long.
const CAPACITY_GRACE: Duration = Duration::from_secs(300);

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Options {
    pub needs_pre_start: bool,
    pub has_preferences: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Device {
    pub is_healthy: bool,
    pub numa_nodes: Vec<i64>,
}

pub(super) struct Plugin {
    pub state: State,
    /// As they were last listed to this agent.
    pub devices: BTreeMap<String, Device>,
    /// How many were healthy when they were last listed to any agent.
    pub healthy: u64,
    /// Until its name is on disk it is not advertised: the next agent could take it for a resource without a plugin.
    pub is_recorded: bool,
}

#[derive(PartialEq)]
pub(super) enum State {
    /// An earlier agent has known it.
    Remembered,
    Registered,
    Listed(Options),
    Lost {
        since: Moment,
        cause: String,
    },
}

/// What there is of an extended resource.
#[derive(Debug, Clone, PartialEq)]
pub struct Supply {
    /// What pods are admitted by. It stands while a plugin is away, so that a restart of one fails no pod.
    pub amount: u64,
    pub has_plugin: bool,
}

impl Plugin {
    pub fn remembered(healthy: u64) -> Self {
        Self { state: State::Remembered, devices: BTreeMap::new(), healthy, is_recorded: true }
    }

    /// Or else what is to be said of it.
    pub fn options(&self) -> Result<Options, String> {
        match &self.state {
            State::Listed(options) => Ok(*options),
            State::Remembered => Err("has not registered since the agent started; start it, or read its log".into()),
            State::Registered => Err("has registered, but has not listed its devices".into()),
            State::Lost { cause, .. } => Err(format!("is gone ({cause}); start it again")),
        }
    }

    pub fn healthy_ids(&self) -> impl Iterator<Item = &String> {
        self.devices.iter().filter(|(_, device)| device.is_healthy).map(|(id, _)| id)
    }
}

impl Devices {
    /// It takes the place of any earlier plugin of that resource.
    pub fn plugin_registered(&mut self, resource: &str) -> Result<(), String> {
        if !self.plugins.contains_key(resource) {
            if self.plugins.len() >= MAX_RESOURCES {
                return Err(format!("this node has had {MAX_RESOURCES} resources already"));
            }
            self.plugins.insert(resource.to_owned(), Plugin { is_recorded: false, ..Plugin::remembered(0) });
            self.files.note_change(File::Resources);
        }
        self.set_state(resource, State::Registered);
        Ok(())
    }

    /// An id that is listed twice is one device, and healthy only if it is so both times.
    pub fn plugin_listed(&mut self, resource: &str, options: Options, listed: Vec<(String, Device)>) {
        let Some(plugin) = self.plugins.get_mut(resource) else { return };
        plugin.devices.clear();
        for (id, device) in listed.into_iter().filter(|(id, _)| !id.is_empty()) {
            let is_healthy = device.is_healthy;
            plugin.devices.entry(id).or_insert(device).is_healthy &= is_healthy;
        }
        let healthy = plugin.healthy_ids().count() as u64;
        if std::mem::replace(&mut plugin.healthy, healthy) != healthy {
            self.files.note_change(File::Resources);
        }
        self.set_state(resource, State::Listed(options));
    }

    pub fn plugin_lost(&mut self, resource: &str, cause: String, now: Moment) {
        self.set_state(resource, State::Lost { since: now, cause });
    }

    fn set_state(&mut self, resource: &str, state: State) {
        let Some(plugin) = self.plugins.get_mut(resource) else { return };
        if std::mem::replace(&mut plugin.state, state) != plugin.state {
            self.start_over_with(resource);
        }
        self.effects.push(Effect::SuppliesChanged);
        self.advance();
    }

    /// Takes the extended resources in the Node's capacity.
    pub fn node_seen(&mut self, advertised: BTreeMap<String, u64>) {
        if self.advertised != advertised {
            self.advertised = advertised;
            self.effects.push(Effect::SuppliesChanged);
            self.advance();
        }
    }

    pub fn supplies(&self) -> BTreeMap<String, Supply> {
        let supply = |name: &String, amount, has_plugin| (name.clone(), Supply { amount, has_plugin });
        let advertised = self.advertised.iter().map(|(name, amount)| supply(name, *amount, false));
        advertised.chain(self.plugins.iter().map(|(name, plugin)| supply(name, plugin.healthy, true))).collect()
    }

    /// The capacity and the allocatable amount that the Node is to show of each plugin's resource.
    pub fn capacities(&self, now: Moment) -> BTreeMap<String, (u64, u64)> {
        let amounts = |plugin: &Plugin| match &plugin.state {
            State::Listed(_) => (plugin.devices.len() as u64, plugin.healthy),
            State::Lost { since, .. } if now.since(*since) >= CAPACITY_GRACE => (0, 0),
            State::Remembered | State::Registered | State::Lost { .. } => (plugin.devices.len() as u64, 0),
        };
        let recorded = self.plugins.iter().filter(|(_, plugin)| plugin.is_recorded);
        recorded.map(|(name, plugin)| (name.clone(), amounts(plugin))).collect()
    }

    /// What pods could be given now, if none had any: each with its resource and id.
    pub fn allocatable(&self) -> impl Iterator<Item = (&String, &String, &Device)> {
        let listed = self.plugins.iter().filter(|(_, plugin)| matches!(plugin.state, State::Listed(_)));
        let all = listed.flat_map(|(name, plugin)| plugin.devices.iter().map(move |(id, device)| (name, id, device)));
        all.filter(|(.., device)| device.is_healthy)
    }

    pub fn device(&self, resource: &str, id: &str) -> Option<&Device> {
        self.plugins.get(resource)?.devices.get(id)
    }

    /// Or else why the plugin cannot be asked.
    pub fn options(&self, resource: &str) -> Result<Options, String> {
        let unknown = || format!("no device plugin has registered {resource}; start one");
        let plugin = self.plugins.get(resource).ok_or_else(unknown)?;
        plugin.options().map_err(|state| format!("the device plugin of {resource} {state}"))
    }
}
