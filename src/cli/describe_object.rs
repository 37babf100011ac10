//! `podward describe` for what is neither a pod nor a Service.

use anyhow::Result;

use super::describe::Page;
use super::get::{self, age};
use super::{Globals, events, select};
use crate::controller::{Report, limits};
use crate::pod::Level;
use crate::server::protocol::ObjectReport;
use crate::spec::{Object, ObjectKey, Strategy};
use crate::worker::io::PodEvent;

const MAX_PODS: usize = 20;

pub fn describe(page: &mut Page, globals: &Globals, key: &ObjectKey) -> Result<()> {
    let it = select::inspect(globals, key)?;
    page.heading(&if it.why.is_empty() { key.to_string() } else { it.why.clone() });
    page.gap();
    fields(page, &it);
    let containers = it.object.pod_spec().into_iter().flat_map(|spec| spec.all_containers());
    page.field("Images:", &containers.map(|container| container.image.to_string()).collect::<Vec<_>>().join(", "));
    let labels = it.object.metadata().labels.iter().map(|(name, value)| format!("{name}={value}"));
    page.field("Labels:", &labels.collect::<Vec<_>>().join(", "));
    page.field("Age:", &it.created.map(age).unwrap_or_default());
    page.field("From:", &it.source);
    if !it.data.is_empty() {
        page.heading("Data");
        it.data.iter().for_each(|(key, size)| page.item(&format!("{key}: {size} bytes")));
    }
    if it.object.pod_spec().is_none() {
        return Ok(());
    }
    let pods = select::pods_of(globals, key)?;
    if !pods.is_empty() {
        page.heading("Pods");
    }
    for pod in &pods[pods.len().saturating_sub(MAX_PODS)..] {
        let row = get::pod_row(pod);
        page.item(&format!("{}: {}, {} ready, restarts {}, age {}", row[1], row[3], row[2], row[4], row[5]));
        let mut older: Vec<_> = pod.containers.iter().flat_map(|container| container.older_values.clone()).collect();
        older.sort();
        older.dedup();
        if !older.is_empty() {
            page.item(&format!("{} has older values of {}", row[1], older.join(" and ")));
        }
    }
    // Of the pods' events, only the troubles that last.
    let is_troubled = |uid: &str| {
        let mut own = pods.iter().filter(|pod| pod.view.metadata.uid == uid);
        own.any(|pod| pod.view.status.container_statuses.iter().any(|container| !container.ready))
    };
    let is_telling = |it: &PodEvent| it.pod.is_empty() || (it.event.level == Level::Warn && is_troubled(&it.uid));
    page.events(&events::history_of(globals, key)?.into_iter().filter(is_telling).collect::<Vec<_>>(), true);
    Ok(())
}

fn fields(page: &mut Page, it: &ObjectReport) {
    let ago = |time| format!("{} ago", age(time));
    match (&it.object, &it.report) {
        (object, Some(Report::Rollout(rollout))) if let Some(workload) = object.workload() => {
            let (spec, (surge, unavailable)) = (&workload.spec, limits(object.key().kind, &workload.spec));
            let counts = [
                (rollout.desired, "desired"),
                (rollout.updated, "updated"),
                (rollout.pods, "total"),
                (rollout.available, "available"),
            ];
            page.field("Replicas:", &counts.map(|(count, what)| format!("{count} {what}")).join(", "));
            let strategy = match &spec.strategy {
                Strategy::RollingUpdate(rolling) if rolling.partition > 0 => {
                    format!("RollingUpdate, {unavailable} max unavailable, partition {}", rolling.partition)
                }
                Strategy::RollingUpdate(_) => {
                    format!("RollingUpdate, {unavailable} max unavailable, {surge} max surge")
                }
                other => format!("{other:?}"),
            };
            page.field("Strategy:", &strategy);
            page.field("Revision:", &it.versions.last().map(|version| version.number.to_string()).unwrap_or_default());
        }
        (Object::Job(job), Some(Report::Job(summary))) => {
            let (active, succeeded, failed) = (summary.active, summary.succeeded, summary.failed);
            page.field(
                "Attempts:",
                &format!(
                    "{active} active, {succeeded} succeeded, {failed} failed; backoffLimit {}",
                    job.spec.backoff_limit
                ),
            );
            page.field("Started:", &summary.started.map(ago).unwrap_or_default());
            page.field("Finished:", &summary.verdict.as_ref().map(|(_, at)| ago(*at)).unwrap_or_default());
        }
        (Object::CronJob(cron), Some(Report::CronJob(report))) => {
            let zone = cron.spec.time_zone.clone().map_or("the machine's time zone".into(), String::from);
            page.field("Schedule:", &format!("{}, in {zone}", cron.spec.schedule));
            page.field("Concurrency:", &format!("{:?}", cron.spec.concurrency_policy));
            page.field("Active:", &report.active.join(", "));
            page.field("Last run:", &report.last_schedule_time.map_or("none".into(), ago));
            page.field("Last success:", &report.last_successful_time.map_or("none".into(), ago));
        }
        (Object::Secret(secret), _) => page.field("Type:", &secret.r#type),
        _ => {}
    }
}
