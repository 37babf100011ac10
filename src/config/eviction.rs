//! The fields on eviction.

use std::time::Duration;

use super::Fields;
use crate::clock::parse_duration;
use crate::controller::eviction::{Amount, Policy, Signal, Threshold};
use crate::spec::Quantity;

/// Each signal that can be set, with the kubelet's default for `evictionHard`.
const SIGNALS: [(Signal, Option<Amount>); 6] = [
    (Signal::Memory, Some(Amount::Count(100 << 20))),
    (Signal::NodeDisk, Some(Amount::Percent(10.0))),
    (Signal::NodeInodes, Some(Amount::Percent(5.0))),
    (Signal::ImageDisk, Some(Amount::Percent(15.0))),
    (Signal::ImageInodes, Some(Amount::Percent(5.0))),
    (Signal::ProcessIds, None),
];

#[derive(Debug, Clone)]
pub struct EvictionConfig {
    pub policy: Policy,
    /// `evictionHard` or `evictionSoft` is there, which turns eviction on outside a cluster.
    pub is_asked_for: bool,
    /// `enforceNodeAllocatable` has `pods`.
    pub limits_all_pods: bool,
}

/// To the kubelet, none and all both turn a threshold off.
fn parse_amount(text: &str) -> Result<Amount, String> {
    match text.strip_suffix('%').map(str::parse) {
        Some(Ok(0.0 | 100.0)) => Ok(Amount::Count(0)),
        Some(Ok(percent)) if (0.0..100.0).contains(&percent) => Ok(Amount::Percent(percent)),
        Some(_) => Err(format!("{text:?} is not a percentage from 0% to 100%")),
        None => text.parse().map(|amount: Quantity| Amount::Count(amount.value())),
    }
}

impl EvictionConfig {
    /// Also returns the fields that it has read, which have no effect while eviction is off.
    pub(super) fn read(fields: &mut Fields) -> (Self, Vec<String>) {
        let before: Vec<String> = fields.rest.keys().cloned().collect();
        let [has_hard, has_soft] =
            ["evictionHard", "evictionSoft"].map(|name| fields.rest.get(name).is_some_and(|it| !it.is_null()));
        let has_defaults = fields.take("mergeDefaultEvictionSettings").unwrap_or(false) || !has_hard;
        let [hard, soft, min_reclaim] = ["evictionHard", "evictionSoft", "evictionMinimumReclaim"].map(|name| {
            fields.section(name, |fields| SIGNALS.map(|(signal, _)| fields.parsed(signal.name(), parse_amount)))
        });
        let graces = fields.section("evictionSoftGracePeriod", |fields| {
            SIGNALS.map(|(signal, _)| fields.parsed(signal.name(), parse_duration))
        });
        let mut thresholds = Vec::new();
        for (place, (signal, default)) in SIGNALS.into_iter().enumerate() {
            let min_reclaim = min_reclaim[place].unwrap_or(Amount::Count(0));
            let mut add = |least: Option<Amount>, grace| {
                let least = least.filter(|least| *least != Amount::Count(0));
                thresholds.extend(least.map(|least| Threshold { signal, least, grace, min_reclaim }));
                least.is_some()
            };
            add(hard[place].or(default.filter(|_| has_defaults)), None);
            let is_soft = add(soft[place], Some(graces[place].unwrap_or_default()));
            let fault =
                format!("evictionSoftGracePeriod.{}: must be set, such as 1m30s, for evictionSoft", signal.name());
            fields.require(!is_soft || graces[place].is_some(), &fault);
        }
        let limits_all_pods = limits_all_pods(fields);
        let of_memory = thresholds.iter().filter(|it| it.signal == Signal::Memory && limits_all_pods);
        let of_pods: Vec<_> = of_memory.map(|it| Threshold { signal: Signal::AllocatableMemory, ..*it }).collect();
        thresholds.extend(of_pods);
        thresholds.sort_by_key(|threshold| (threshold.grace.is_some(), threshold.signal));
        let max_pod_grace: i32 = fields.take("evictionMaxPodGracePeriod").unwrap_or(0);
        let policy = Policy {
            thresholds,
            transition_period: fields.duration("evictionPressureTransitionPeriod", 300),
            max_pod_grace: max_pod_grace.try_into().ok().map(Duration::from_secs),
            enforces_storage_limits: fields.take("localStorageCapacityIsolation").unwrap_or(true),
        };
        let read = before.into_iter().filter(|name| !fields.rest.contains_key(name)).collect();
        (Self { policy, is_asked_for: has_hard || has_soft, limits_all_pods }, read)
    }
}

fn limits_all_pods(fields: &mut Fields) -> bool {
    const NAME: &str = "enforceNodeAllocatable";
    let Some(list) = fields.take::<Vec<String>>(NAME) else { return true };
    // What is left unread is named in the warning on fields without effect.
    for other in list.iter().filter(|name| !["pods", "none", ""].contains(&name.as_str())) {
        fields.rest.insert(format!("{NAME}.{other}"), true.into());
    }
    list.iter().any(|name| name == "pods")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(json: Value) -> (EvictionConfig, Fields) {
        let mut fields = Fields { rest: serde_json::from_value(json).unwrap(), faults: Vec::new() };
        (EvictionConfig::read(&mut fields).0, fields)
    }

    fn thresholds(mut json: Value) -> String {
        json["enforceNodeAllocatable"] = json!(["none"]);
        read(json).0.policy.thresholds.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn default_thresholds_apply_only_without_the_map() {
        let disks = "nodefs.available<10%, nodefs.inodesFree<5%, imagefs.available<15%, imagefs.inodesFree<5%";
        for unset in [json!({}), json!({"evictionHard": null})] {
            assert!(!read(unset.clone()).0.is_asked_for);
            assert_eq!(thresholds(unset), format!("memory.available<100Mi, {disks}"));
        }
        let memory = json!({"memory.available": "1Mi", "pid.available": "0%"});
        assert_eq!(thresholds(json!({"evictionHard": memory})), "memory.available<1Mi");
        assert_eq!(thresholds(json!({"evictionHard": {"nodefs.available": "100%"}})), "");
        let merged = json!({"evictionHard": memory, "mergeDefaultEvictionSettings": true});
        assert_eq!(thresholds(merged), format!("memory.available<1Mi, {disks}"));
        assert!(read(json!({"evictionHard": {}})).0.is_asked_for);
    }

    #[test]
    fn a_soft_threshold_needs_its_grace_period_and_comes_after_the_hard_ones() {
        let mut soft = json!({"evictionHard": {"pid.available": "5"}, "evictionSoft": {"memory.available": "1Gi"}});
        assert!(read(soft.clone()).1.faults[0].starts_with("evictionSoftGracePeriod.memory.available: must be set"));
        soft["evictionSoftGracePeriod"] = json!({"memory.available": "30s"});
        assert_eq!(thresholds(soft), "pid.available<5, memory.available<1024Mi for 30s");
    }

    #[test]
    fn what_is_not_understood_is_named() {
        let hard = json!({"memory.availabel": "1Gi", "nodefs.available": "110%"});
        let (config, fields) = read(json!({"evictionHard": hard, "enforceNodeAllocatable": ["pods", "kube-reserved"]}));
        assert!(config.limits_all_pods);
        assert_eq!(fields.faults, [r#"evictionHard.nodefs.available: "110%" is not a percentage from 0% to 100%"#]);
        let mut unread: Vec<_> = fields.rest.keys().collect();
        unread.sort();
        assert_eq!(unread, ["enforceNodeAllocatable.kube-reserved", "evictionHard.memory.availabel"]);
    }
}
