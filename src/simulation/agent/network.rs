//! The packet rules of the one Service, which outlive the agent, and what a user expects of them.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use super::objects::App;
use super::runtime::Labels;
use super::{Kind, World};
use crate::pod::Id;

/// Time for the agent to learn of an edit of the Service, and for the rules to follow.
const SETTLING_MILLIS: i64 = 2000;

#[derive(Default)]
pub struct Network {
    endpoints: BTreeSet<Ipv4Addr>,
    /// The life of the agent that last wrote them.
    written_by: u32,
    /// When the Service or the agent last changed.
    pub disturbed: i64,
}

impl World {
    /// As `agent/network.rs` does, a moment from now.
    pub(super) fn write_rules(&mut self, then: impl FnOnce(&mut Self) + 'static) {
        let delay = self.delay();
        self.schedule(Kind::Agent, delay, |world| {
            let is_whole = world.network.written_by != world.life;
            let changes = world.update(|core, now| {
                core.update_services(now);
                core.controller.services.take_changes(is_whole)
            });
            let Some(changes) = changes else { return };
            if is_whole || !changes.services.is_empty() {
                let ports = changes.services.iter().flat_map(|(_, route)| route).flat_map(|route| &route.ports);
                world.network.endpoints = ports.flat_map(|port| &port.endpoints).map(|it| *it.ip()).collect();
                world.trace(format_args!("    the endpoints are {:?}", world.network.endpoints));
            }
            world.network.written_by = world.life;
            then(world);
        });
    }

    /// The running containers, each with its pod's address.
    fn servers(&self) -> impl Iterator<Item = (&Id, &Labels, Ipv4Addr)> {
        self.runtime.running().filter_map(|container| {
            let (_, seen) = self.runtime.sandboxes.iter().find(|(_, it)| it.sandbox.id == container.seen.sandbox)?;
            let IpAddr::V4(address) = seen.sandbox.ips[0] else { return None };
            Some((&container.seen.id, &container.labels, address))
        })
    }

    /// No process is signalled while it gets new connections that a pod which stays could take.
    pub(super) fn judge_signal(&self, id: &Id) {
        let endpoints = || self.servers().filter(|(.., address)| self.network.endpoints.contains(address));
        let Some((_, Labels { key, uid, .. }, _)) = endpoints().find(|(own, ..)| *own == id) else { return };
        let is_settled = self.time > self.network.disturbed + SETTLING_MILLIS && self.is_service_wanted();
        let is_known = !self.judge.lost_records.contains(uid);
        let stays = endpoints().any(|(_, other, _)| {
            self.judge.is_to_stay(other)
                && !self.may_be_restarted(other.place.app)
                && self.flaw(other.place.app, other.place.template).is_none()
        });
        assert!(!(is_settled && is_known && stays), "{key} is signalled while it is an endpoint");
    }

    fn is_service_wanted(&self) -> bool {
        self.user.apps.get(&App::Service).is_some_and(|desired| desired.version.is_some())
    }

    /// After the calm.
    pub(super) fn judge_endpoints(&self) {
        let is_selected =
            |labels: &Labels| self.is_service_wanted() && !matches!(labels.place.app, App::Pod | App::CronJob);
        let selected = self.servers().filter(|(_, labels, _)| is_selected(labels)).map(|(.., address)| address);
        assert_eq!(self.network.endpoints, selected.collect(), "the endpoints are not the pods that run");
    }
}
