//! Ticks, through outages and steps of the clock.

use super::*;

const HOURLY: &str = "schedule: '@hourly'";
const HOUR: u64 = 3600;
const YEAR: i64 = 365 * 24;

impl World {
    fn step_clock(&mut self, hours: i64) -> &mut Self {
        self.now.wall.0 += hours * 3_600_000;
        self.controller.clock_stepped();
        self
    }

    /// The hours of the ticks that start now. Their Jobs succeed.
    fn ticks(&mut self) -> Vec<i64> {
        let started: Vec<_> = self
            .next()
            .split(' ')
            .filter_map(|it| Some(it.strip_prefix('+')?.strip_suffix(":v1")?.to_owned()))
            .collect();
        started.iter().for_each(|name| _ = self.end(name, true, None).step());
        started.iter().map(|name| name.split('-').nth(1).unwrap().parse::<i64>().unwrap() / 60).collect()
    }
}

#[test]
fn a_new_schedule_runs_no_past_tick_and_an_outage_only_the_latest() {
    let mut world = World::new("CronJob", HOURLY);
    assert_eq!((world.wait(HOUR + 60).ticks(), world.review_in()), (vec![], Some(seconds(HOUR - 60))));
    assert_eq!([world.wait(HOUR - 60).ticks(), world.ticks()], [vec![2], vec![]]);
    assert_eq!(world.restart_agent().edit("v1", HOURLY).ticks(), [0; 0]);
    assert_eq!(world.wait(5 * HOUR + 1900).restart_agent().edit("v1", HOURLY).ticks(), [7]);
    assert_eq!(world.edit("v1", "schedule: '30 * * * *'").ticks(), [0; 0]);
    let strict = "schedule: '30 * * * *', startingDeadlineSeconds: 99";
    assert_eq!(world.wait(HOUR).edit("v1", strict).ticks(), [0; 0]);
    assert_eq!(world.events.last().unwrap().event.to_string(), "tick_skipped");
}

#[test]
fn a_wrong_clock_neither_repeats_a_tick_nor_silences_the_schedule() {
    let mut world = World::new("CronJob", HOURLY);
    world.step_clock(50 * YEAR).ticks();
    let base = 50 * YEAR;
    assert_eq!([world.wait(HOUR).ticks(), world.wait(HOUR).ticks()], [[base + 1], [base + 2]]);
    assert!(
        world.step_clock(-2).ticks().is_empty()
            && world.wait(HOUR).ticks().is_empty()
            && world.wait(HOUR).ticks().is_empty()
    );
    assert_eq!(world.wait(HOUR).ticks(), [base + 3]);
    // A boot years behind, and the step after it.
    assert!(world.step_clock(-9 * YEAR).ticks().is_empty() && world.step_clock(9 * YEAR).ticks().is_empty());
    assert_eq!(world.step_clock(9 * YEAR).ticks(), [base + 9 * YEAR + 3]);
    assert!(world.step_clock(-9 * YEAR).ticks().is_empty());
    // So many outages that their stretches are joined.
    for hour in (5..100).step_by(2) {
        assert_eq!(world.wait(2 * HOUR).ticks(), [base + hour]);
    }
    assert!(serde_json::to_string(&world.store.cron_status(&world.key()).unwrap().used).unwrap().len() < 1000);
}

#[test]
fn the_concurrency_policy_says_what_becomes_of_a_run_that_is_still_active() {
    let second_tick = |policy| {
        let mut world =
            World::new("CronJob", &format!("{HOURLY}, startingDeadlineSeconds: 10, concurrencyPolicy: {policy}"));
        assert_eq!([world.step(), world.wait(HOUR).step()], ["", "+w-60-0:v1"]);
        (world.wait(HOUR).step(), world)
    };
    assert_eq!(second_tick("Allow").0, "+w-120-0:v1");
    let (done, mut world) = second_tick("Replace");
    assert_eq!([done, world.wait(30).step(), world.next()], ["-w-60-0", "", "+w-120-0:v1"]);
    let (done, mut world) = second_tick("Forbid");
    let (key, now) = (world.key(), world.now);
    assert!(world.controller.run_cron_job(&world.store, &key, None, now).is_err());
    assert_eq!([done, world.end("w-60-0", true, None).step()], ["", "+w-120-0:v1"]);
}

#[test]
fn the_latest_jobs_are_kept_and_an_edit_changes_none_of_them() {
    let spec = format!("{HOURLY}, successfulJobsHistoryLimit: 2");
    let mut world = World::new("CronJob", &spec);
    world.step();
    for (hour, has_succeeded) in [(1, false), (2, false), (3, true), (4, true), (5, true)] {
        world.wait(HOUR).next();
        world.end(&format!("w-{}-0", hour * 60), has_succeeded, None).step();
    }
    assert_eq!(world.edit("v2", &format!("{spec}, suspend: true")).wait(HOUR).next(), "");
    assert_eq!(world.pods.keys().collect::<Vec<_>>(), ["w-120-0", "w-240-0", "w-300-0"]);
    assert_eq!(world.edit("v2", &spec).next(), "+w-360-0:v2");
}
