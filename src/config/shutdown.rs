//! How the time of a host shutdown is divided between pods.

use std::time::Duration;

use serde::Deserialize;

use super::Fields;
use crate::spec::CRITICAL_PRIORITY;

/// Each group's least priority and its time, lowest first. Without a group, shutdowns are not watched for.
#[derive(Debug, Clone)]
pub struct ShutdownPlan(Vec<(i32, Duration)>);

impl ShutdownPlan {
    pub(super) fn read(fields: &mut Fields) -> Self {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        struct Group {
            priority: i32,
            shutdown_grace_period_seconds: u32,
        }
        let all = fields.duration("shutdownGracePeriod", 0);
        let critical = fields.duration("shutdownGracePeriodCriticalPods", 0);
        let listed: Vec<Group> = fields.take("shutdownGracePeriodByPodPriority").unwrap_or_default();
        fields.require(critical <= all, "shutdownGracePeriodCriticalPods: must be within shutdownGracePeriod");
        fields.require(
            listed.is_empty() || all.is_zero(),
            "shutdownGracePeriodByPodPriority: cannot be combined with shutdownGracePeriod; keep one of the two",
        );
        let timed = |group: Group| (group.priority, Duration::from_secs(group.shutdown_grace_period_seconds.into()));
        let mut groups: Vec<_> = listed.into_iter().map(timed).collect();
        if !all.is_zero() {
            groups = vec![(0, all.saturating_sub(critical)), (CRITICAL_PRIORITY, critical)];
        }
        groups.sort();
        Self(groups)
    }

    pub fn total(&self) -> Duration {
        self.times().fold(Duration::ZERO, Duration::saturating_add)
    }

    pub fn times(&self) -> impl Iterator<Item = Duration> {
        self.0.iter().map(|&(_, time)| time)
    }

    /// A pod below every group belongs to the first.
    pub fn group_of(&self, priority: i32) -> usize {
        self.0.iter().rposition(|&(least, _)| least <= priority).unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(json: serde_json::Value) -> (ShutdownPlan, Vec<String>) {
        let mut fields = Fields { rest: serde_json::from_value(json).unwrap(), faults: Vec::new() };
        (ShutdownPlan::read(&mut fields), fields.faults)
    }

    #[test]
    fn critical_pods_get_their_share_of_the_period_and_groups_go_by_priority() {
        let (plan, _) = read(json!({"shutdownGracePeriod": "60s", "shutdownGracePeriodCriticalPods": "15s"}));
        assert_eq!(plan.times().map(|time| time.as_secs()).collect::<Vec<_>>(), [45, 15]);
        assert_eq!([-5, 0, CRITICAL_PRIORITY - 1, CRITICAL_PRIORITY].map(|it| plan.group_of(it)), [0, 0, 0, 1]);

        let groups = [(100, 1), (10, 2)].map(|(it, time)| json!({"priority": it, "shutdownGracePeriodSeconds": time}));
        let (plan, faults) = read(json!({"shutdownGracePeriodByPodPriority": groups}));
        assert_eq!(([0, 99, 100].map(|it| plan.group_of(it)), plan.total().as_secs(), faults), ([0, 0, 1], 3, vec![]));
        assert_eq!(read(json!({"shutdownGracePeriodByPodPriority": groups, "shutdownGracePeriod": "1s"})).1.len(), 1);
        assert_eq!(read(json!({"shutdownGracePeriodCriticalPods": "1s"})).1.len(), 1);
    }
}
