//! kubectl's columns for each kind, but for pods and Services.

use std::time::Duration;

use super::get::age;
use crate::clock;
use crate::controller::{JobVerdict, Report};
use crate::pod::human;
use crate::server::protocol::ObjectReport;
use crate::spec::{Kind, Object};

/// Those between the name and the age.
pub fn header(kind: Kind) -> &'static [&'static str] {
    match kind {
        Kind::Deployment => &["READY", "UP-TO-DATE", "AVAILABLE"],
        Kind::StatefulSet => &["READY"],
        Kind::DaemonSet => &["DESIRED", "CURRENT", "READY", "UP-TO-DATE", "AVAILABLE"],
        Kind::ReplicaSet | Kind::ReplicationController => &["DESIRED", "CURRENT", "READY"],
        Kind::Job => &["STATUS", "COMPLETIONS", "DURATION"],
        Kind::CronJob => &["SCHEDULE", "TIMEZONE", "SUSPEND", "ACTIVE", "LAST SCHEDULE"],
        Kind::ConfigMap => &["DATA"],
        Kind::Secret => &["TYPE", "DATA"],
        _ => &[],
    }
}

pub fn cells(ObjectReport { object, report, data, .. }: &ObjectReport) -> Vec<String> {
    let (kind, none) = (object.key().kind, || "<none>".to_owned());
    match (object, report) {
        (_, Some(Report::Rollout(it))) => {
            let cell = |column: &&str| match *column {
                "READY" if matches!(kind, Kind::Deployment | Kind::StatefulSet) => {
                    format!("{}/{}", it.ready, it.desired)
                }
                "READY" => it.ready.to_string(),
                "DESIRED" => it.desired.to_string(),
                "CURRENT" => it.pods.to_string(),
                "UP-TO-DATE" => it.updated.to_string(),
                _ => it.available.to_string(),
            };
            header(kind).iter().map(cell).collect()
        }
        (Object::Job(job), Some(Report::Job(it))) => {
            let status = match &it.verdict {
                Some((JobVerdict::Complete, _)) => "Complete",
                Some(_) => "Failed",
                None if job.spec.suspend => "Suspended",
                None => "Running",
            };
            let end = it.verdict.as_ref().map_or(clock::now().wall, |(_, at)| *at);
            let took = it.started.map(|started| human(Duration::from_secs(end.since(started).as_secs())));
            vec![
                status.into(),
                format!("{}/{}", it.succeeded, job.spec.completions.unwrap_or(1)),
                took.unwrap_or_else(none),
            ]
        }
        (Object::CronJob(cron), Some(Report::CronJob(it))) => vec![
            cron.spec.schedule.to_string(),
            cron.spec.time_zone.clone().map_or_else(none, String::from),
            if cron.spec.suspend { "True" } else { "False" }.into(),
            it.active.len().to_string(),
            it.last_schedule_time.map_or_else(none, age),
        ],
        (Object::ConfigMap(_), _) => vec![data.len().to_string()],
        (Object::Secret(secret), _) => vec![secret.r#type.clone(), data.len().to_string()],
        // The agent has not looked at it yet.
        _ => vec!["<unknown>".into(); header(kind).len()],
    }
}
