//! What a user expects of a CronJob, whatever the clock does.

use std::collections::BTreeSet;

use super::World;
use super::objects::{App, EACH_MINUTE};
use super::runtime::Labels;
use crate::pod::Wall;
use crate::spec::TimeZone;

const MINUTE: i64 = 60_000;
const DAY: i64 = 1440 * MINUTE;
const YEAR: i64 = 365 * DAY;
/// Five seconds before daylight saving begins in Berlin in 2027, and before the hour that its end repeats.
pub const ORIGINS: [Wall; 2] = [Wall(1_806_195_595_000), Wall(1_824_940_795_000)];
pub const CLOCK_STEPS: [i64; 10] =
    [-DAY, DAY, -60 * MINUTE, 60 * MINUTE, -MINUTE, MINUTE, MINUTE, 2 * MINUTE, -3 * YEAR, 3 * YEAR];

/// The ticks that have run, as a user would name them.
#[derive(Default)]
pub struct Ticks(BTreeSet<String>);

impl World {
    fn name_of_tick(&self, time: Wall) -> String {
        let local = TimeZone::try_from("Europe/Berlin".to_owned()).expect("it is built in").show(time.timestamp());
        if self.user.variant.schedule == EACH_MINUTE { local } else { local[..14].to_owned() }
    }

    pub(super) fn judge_tick(&mut self, Labels { key, place, .. }: &Labels) {
        let tick = self.name_of_tick(Wall(i64::from(place.index) * MINUTE));
        let is_new = self.ticks.0.insert(tick.clone());
        assert!(is_new || self.judge.is_excused(*place), "{key} runs the tick of {tick} again");
    }

    pub(super) fn step_clock(&mut self, millis: i64) {
        self.origin.wall.0 += millis;
        self.trace(format_args!("it is {}", self.now().wall));
        self.deliver(|core, now| core.tick(now));
    }

    /// Whatever has gone before, a tick that it has not met runs.
    pub(super) fn judge_next_tick(&mut self) {
        if self.user.apps.get(&App::CronJob).is_some_and(|it| it.version.is_some()) && self.rates.max_pods > 20 {
            let noon = (self.now().wall.0 + 200 * YEAR) / DAY * DAY + DAY / 2;
            self.step_clock(noon - self.now().wall.0);
            self.pass(30_000);
            assert!(self.ticks.0.contains(&self.name_of_tick(Wall(noon))), "the CronJob runs no more");
        }
    }
}
