//! When a CronJob is due.

use std::fmt;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::Timestamp;
use jiff::tz;
use serde::{Deserialize, Serialize};

/// One that comes again and again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Schedule {
    text: String,
    cron: Cron,
}

impl TryFrom<String> for Schedule {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        const MACROS: [&str; 7] = ["@yearly", "@annually", "@monthly", "@weekly", "@daily", "@midnight", "@hourly"];
        let pattern = text.trim();
        let fields = pattern.split_whitespace().count();
        // The crate has more operators than Kubernetes, where such a schedule would not work.
        let is_foreign =
            |word: &str| word.len() != 3 && word.contains(['L', 'l', 'W', 'w']) || word.contains(['#', '+']);
        if pattern.starts_with('@') && !MACROS.contains(&pattern) {
            return Err(format!("the macros are {}", MACROS.join(", ")));
        } else if pattern.contains("TZ=") {
            return Err("a time zone belongs in timeZone".into());
        } else if fields != 5 && !pattern.starts_with('@') {
            return Err(format!("it has {fields} fields, not 5"));
        } else if !pattern.starts_with('@') && pattern.split([' ', '\t', ',', '-', '/']).any(is_foreign) {
            return Err("it has a word or operator that Kubernetes does not know".into());
        }
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).sloppy_ranges(true);
        // As in cron(8): a time of day that daylight saving skips or repeats still comes once.
        let parser = parser.fixed_time_rule(FixedTimeRule::NoWildcard).build();
        let cron = parser.parse(&pattern.replace('?', "*")).map_err(|error| error.to_string())?;
        let schedule = Self { text, cron };
        schedule.next(&TimeZone::UTC, Timestamp::UNIX_EPOCH).ok_or("that day never comes")?;
        Ok(schedule)
    }
}

impl From<Schedule> for String {
    fn from(schedule: Schedule) -> Self {
        schedule.text
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

impl Schedule {
    /// The first tick after `time`.
    pub fn next(&self, zone: &TimeZone, time: Timestamp) -> Option<Timestamp> {
        self.cron.find_next_occurrence(&zone.at_second(time)?, false).ok().map(|tick| tick.timestamp())
    }

    /// The last tick that is not after `time`.
    pub fn latest(&self, zone: &TimeZone, time: Timestamp) -> Option<Timestamp> {
        self.cron.find_previous_occurrence(&zone.at_second(time)?, true).ok().map(|tick| tick.timestamp())
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct TimeZone(pub tz::TimeZone);

impl TimeZone {
    pub const UTC: Self = Self(tz::TimeZone::UTC);

    fn at_second(&self, time: Timestamp) -> Option<jiff::ZonedDateTime> {
        Some(Timestamp::from_second(time.as_second()).ok()?.to_zoned_datetime(self.0.clone()))
    }

    /// Such as `Sun 2027-03-28 03:00 CEST`.
    pub fn show(&self, time: Timestamp) -> String {
        time.to_zoned_datetime(self.0.clone()).strftime("%a %Y-%m-%d %H:%M %Z").to_string()
    }
}

/// It may read the zone's file, as the decoding of a manifest may.
impl TryFrom<String> for TimeZone {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        tz::TimeZone::get(&name).ok().filter(|zone| !zone.is_unknown()).map(Self).ok_or("there is no such time zone")
    }
}

impl From<TimeZone> for String {
    fn from(zone: TimeZone) -> Self {
        zone.0.iana_name().unwrap_or("UTC").to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ticks(schedule: &str, from: &str, count: usize) -> String {
        let (schedule, zone) = (Schedule::try_from(schedule.to_owned()).unwrap(), "Europe/Berlin".to_owned());
        let zone = TimeZone::try_from(zone).unwrap();
        let all = std::iter::successors(Some(from.parse().unwrap()), |&time| schedule.next(&zone, time)).skip(1);
        let all: Vec<_> = all.take(count).collect();
        assert!(
            all.iter().all(|&tick| schedule.latest(&zone, tick + jiff::SignedDuration::from_secs(59)) == Some(tick))
        );
        all.iter().map(|&tick| zone.show(tick)[9..].to_owned()).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn a_time_of_day_comes_once_whatever_daylight_saving_does() {
        assert_eq!(ticks("30 2 * * *", "2027-03-27T12:00Z", 2), "03-28 03:00 CEST, 03-29 02:30 CEST");
        assert_eq!(ticks("30 2 * * *", "2027-10-30T12:00Z", 2), "10-31 02:30 CEST, 11-01 02:30 CET");
        assert_eq!(ticks("30 * * * *", "2027-10-31T00:00Z", 2), "10-31 02:30 CEST, 10-31 02:30 CET");
    }

    #[test]
    fn the_forms_of_kubernetes_are_read_and_no_others() {
        for (schedule, expected) in [
            ("@midnight", "01-02 00:00 CET, 01-03 00:00 CET"),
            ("5/50 ? * * ?", "01-01 01:05 CET, 01-01 01:55 CET"),
            ("0 0 2 * wed", "01-02 00:00 CET, 01-06 00:00 CET"),
            ("0 9 1 JUL-aug *", "07-01 09:00 CEST, 08-01 09:00 CEST"),
        ] {
            assert_eq!(ticks(schedule, "2027-01-01T00:00Z", 2), expected, "{schedule}");
        }
        let bad = ["", "* * * *", "* * * * * *", "60 * * * *", "*/0 * * * *", "0 0 30 2 *", "0 0 L * *", "0 0 * * 1#2"];
        for schedule in bad.into_iter().chain(["@every 1h", "@reboot", "TZ=UTC * * * * *", "é * * * *"]) {
            assert!(Schedule::try_from(schedule.to_owned()).is_err(), "{schedule}");
        }
    }
}
