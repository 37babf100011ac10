//! A CronJob's `spec`.

use super::{job, meta};
use crate::manifest::diagnostic::quote;
use crate::manifest::field::Field;
use crate::manifest::limits;
use crate::spec::{CronJob, CronJobSpec, JobTemplate, Meta, Schedule, TimeZone};

pub fn cron_job(field: &Field, metadata: Meta) -> Option<CronJob> {
    let fields = field.fields()?;
    let schedule = fields.require("schedule", schedule);
    let time_zone = fields.read("timeZone", time_zone);
    let concurrency_policy = fields.read("concurrencyPolicy", Field::choice).unwrap_or_default();
    let starting_deadline_seconds = fields.count("startingDeadlineSeconds");
    let suspend = fields.flag("suspend");
    let limit = |name| fields.get(name)?.integer(0..=limits::FINISHED_JOBS);
    let successful_jobs_history_limit = limit("successfulJobsHistoryLimit").unwrap_or(3);
    let failed_jobs_history_limit = limit("failedJobsHistoryLimit").unwrap_or(1);
    let job_template = fields.require("jobTemplate", job_template)?;
    let spec = CronJobSpec {
        schedule: schedule?,
        time_zone,
        concurrency_policy,
        starting_deadline_seconds,
        suspend,
        successful_jobs_history_limit,
        failed_jobs_history_limit,
        job_template,
    };
    Some(CronJob { metadata, spec })
}

fn schedule(field: &Field) -> Option<Schedule> {
    const MAX_LENGTH: usize = 512;
    const FIX: &str = "write minute, hour, day, month and weekday, such as \"30 2 * * 1-5\"";
    let text = field.text()?;
    let schedule = if text.len() > MAX_LENGTH { Err("it is too long".into()) } else { text.to_owned().try_into() };
    schedule.map_or_else(|why: String| field.fail(format!("{} is not a schedule: {why}", quote(text)), FIX), Some)
}

fn time_zone(field: &Field) -> Option<TimeZone> {
    const FIX: &str = "use an IANA name such as Europe/Berlin or UTC, or remove it for the machine's own";
    let text = field.text()?;
    TimeZone::try_from(text.to_owned()).ok().or_else(|| field.fail(format!("{} is not a time zone", quote(text)), FIX))
}

fn job_template(field: &Field) -> Option<JobTemplate> {
    let fields = field.fields()?;
    let metadata = fields.read("metadata", meta::template_meta).unwrap_or_default();
    Some(JobTemplate { metadata, spec: fields.require("spec", job::spec)? })
}
