//! A request's query, in which a name may repeat.

use http::Uri;

use crate::cluster::Refusal;

pub struct Query(Vec<(String, String)>);

impl Query {
    pub fn of(uri: &Uri) -> Result<Self, Refusal> {
        let pairs = axum::extract::Query::try_from_uri(uri).map_err(|_| Refusal::bad_request("the query is malformed"));
        Ok(Self(pairs?.0))
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(given, _)| given == name).map(|(_, value)| value.as_str())
    }

    pub fn flag(&self, name: &str) -> bool {
        self.all(name).any(|value| matches!(value, "1" | "true"))
    }

    pub fn parsed<T: std::str::FromStr>(&self, name: &str) -> Result<Option<T>, Refusal> {
        let parse =
            |value: &str| value.parse().map_err(|_| Refusal::bad_request(format!("{name} cannot be {value:?}")));
        self.all(name).next().map(parse).transpose()
    }
}
