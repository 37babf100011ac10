//! A Deployment's `strategy`, and the `updateStrategy` of a StatefulSet or DaemonSet.

use crate::manifest::field::Field;
use crate::spec::{Kind, Percent, RollingUpdate, Share, Strategy};

pub fn strategy(field: &Field, kind: Kind) -> Option<Strategy> {
    let fields = field.fields()?;
    let (other_type, other) =
        if kind == Kind::Deployment { ("Recreate", Strategy::Recreate) } else { ("OnDelete", Strategy::OnDelete) };
    if fields.read("type", |field| field.keyword(&["RollingUpdate", other_type])) != Some(other_type) {
        let rolling = fields.read("rollingUpdate", |field| rolling_update(field, kind));
        return Some(Strategy::RollingUpdate(rolling.unwrap_or_default()));
    }
    match kind {
        // An API server leaves its defaults there.
        Kind::DaemonSet => fields.ignore(&["rollingUpdate"]),
        _ => fields.refuse("rollingUpdate", &format!("the type is {other_type}"), "remove one of the two"),
    }
    Some(other)
}

fn rolling_update(field: &Field, kind: Kind) -> Option<RollingUpdate> {
    let fields = field.fields()?;
    let max_unavailable = fields.get("maxUnavailable").and_then(|field| share(&field, 100));
    let (max_surge, partition) = match kind {
        Kind::StatefulSet => (None, fields.count("partition")),
        _ => (fields.get("maxSurge").and_then(|field| share(&field, u32::MAX)), None),
    };
    let is_zero = |share: Share| share.rounded_up(1) == 0;
    if max_unavailable.is_some_and(is_zero) && max_surge.map_or(kind != Kind::Deployment, is_zero) {
        let fix = if kind == Kind::StatefulSet { "use 1 or more" } else { "raise it or maxSurge" };
        field.child("maxUnavailable").error("with no pod added and none stopped, a rollout could never begin", fix);
    }
    Some(RollingUpdate { max_surge, max_unavailable, partition: partition.unwrap_or(0) })
}

fn share(field: &Field, max_percent: u32) -> Option<Share> {
    let Some(text) = field.as_text() else { return field.count().map(Share::Count) };
    match Percent::try_from(text.to_owned()) {
        Ok(percent) if percent.0 <= max_percent => Some(Share::Percent(percent)),
        Ok(_) => field.fail("that is more than all replicas", "use at most 100%"),
        Err(_) => field.fail("expected a number or a percentage", "write it like 1, without quotes, or like 25%"),
    }
}
