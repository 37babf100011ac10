//! The `--name value` options of a subcommand. An option parser would triple the size of the image.

use std::fmt::Debug;
use std::str::FromStr;
use std::time::Duration;

pub struct Options(Vec<(String, String)>);

impl Options {
    pub fn parse(args: &[&str], known: &[&str]) -> Self {
        let pair = |pair: &[&str]| match pair {
            [name, value] if known.contains(name) => (name.to_string(), value.to_string()),
            _ => panic!("{pair:?} is not one of {known:?} with a value"),
        };
        Self(args.chunks(2).map(pair).collect())
    }

    pub fn get<T: FromStr<Err: Debug>>(&self, name: &str) -> Option<T> {
        let (_, value) = self.0.iter().rfind(|(given, _)| given == name)?;
        Some(value.parse().unwrap_or_else(|error| panic!("{name} {value}: {error:?}")))
    }

    /// A number of seconds, zero if absent.
    pub fn duration(&self, name: &str) -> Duration {
        Duration::from_secs_f64(self.get(name).unwrap_or(0.0))
    }
}
