//! Who is calling, and whether the cluster allows them this. Without an answer from the cluster, they are refused.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{HeaderMap, Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc4519::{COMMON_NAME, ORGANIZATION_NAME};

use super::server::Refusal;
use crate::clock;
use crate::cluster::api::{Api, Error};
use crate::config::ServerConfig;
use crate::pod::Moment;
use crate::text::fingerprint;

const MAX_REMEMBERED: usize = 1024;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct User {
    username: String,
    uid: String,
    groups: Vec<String>,
    extra: Value,
}

impl User {
    /// The handshake has verified it.
    pub fn of_certificate(der: &[u8]) -> Option<Self> {
        let certificate = x509_cert::Certificate::from_der(der).ok()?;
        let values = |oid| {
            let matching = certificate.tbs_certificate().subject().iter().filter(move |entry| entry.oid == oid);
            matching.filter_map(|entry| String::from_utf8(entry.value.value().to_vec()).ok())
        };
        let username = values(COMMON_NAME).last().filter(|name| !name.is_empty())?;
        let groups = values(ORGANIZATION_NAME).chain(["system:authenticated".to_owned()]).collect();
        Some(Self { username, groups, ..Self::default() })
    }

    fn anonymous() -> Self {
        Self { username: "system:anonymous".into(), groups: vec!["system:unauthenticated".into()], ..Self::default() }
    }
}

/// The verb on the Node, and the subresources of which any one will do.
#[derive(Debug, PartialEq)]
pub struct Need(&'static str, &'static [&'static str]);

impl Need {
    pub fn of(method: &Method, path: &[&str]) -> Self {
        let verb = match (method, path) {
            // A WebSocket opens with GET. The kubelet takes that for reading, which lets a monitor run commands.
            (_, ["exec" | "attach" | "portForward", ..]) => "create",
            (&Method::GET | &Method::HEAD, _) => "get",
            _ => "create",
        };
        let subresources: &[_] = match path {
            ["stats", ..] => &["stats"],
            ["metrics", ..] => &["metrics"],
            ["pods", ..] => &["pods", "proxy"],
            ["healthz", ..] => &["healthz", "proxy"],
            _ => &["proxy"],
        };
        Self(verb, subresources)
    }
}

/// Answers of the API server, by a digest of the question, each until it expires.
struct Memory<T>(RefCell<HashMap<String, (T, Moment)>>);

impl<T: Clone> Memory<T> {
    /// A failure is not remembered.
    async fn ask(&self, question: &str, ask: impl Future<Output = Result<(T, Duration), Error>>) -> Result<T, Error> {
        let (key, now) = (fingerprint(question, 64), clock::now().boot);
        if let Some((answer, _)) = self.0.borrow().get(&key).filter(|(_, until)| now < *until) {
            return Ok(answer.clone());
        }
        let (answer, life) = ask.await?;
        let mut known = self.0.borrow_mut();
        if known.len() >= MAX_REMEMBERED {
            known.clear();
        }
        known.insert(key, (answer.clone(), now + life));
        Ok(answer)
    }
}

pub struct Guard {
    config: ServerConfig,
    api: Api,
    /// Anyone can make up tokens, and their reviews must not crowd out those of callers who are known.
    token_lane: Api,
    node_name: String,
    users: Memory<Option<User>>,
    verdicts: Memory<bool>,
}

impl Guard {
    pub fn new(config: ServerConfig, api: Api, node_name: &str) -> Self {
        let (users, verdicts) = (Memory(RefCell::default()), Memory(RefCell::default()));
        Self { config, token_lane: api.own_lane(), api, node_name: node_name.to_owned(), users, verdicts }
    }

    pub async fn clear(&self, headers: &HeaderMap, certified: Option<&User>, need: Need) -> Result<(), Refusal> {
        let user = match certified {
            Some(user) => Some(user.clone()),
            None => self.identify(headers).await,
        };
        let user = user.ok_or_else(|| Refusal(StatusCode::UNAUTHORIZED, "Unauthorized".into()))?;
        let Need(verb, subresources) = need;
        for subresource in subresources {
            let undecided = |error| Refusal::of_runtime(format!("the API server cannot tell what you may do: {error}"));
            if self.allows(&user, verb, subresource).await.map_err(undecided)? {
                return Ok(());
            }
        }
        let (name, subresources) = (user.username, subresources.join(" or "));
        let why = format!("Forbidden (user={name}, verb={verb}, resource=nodes, subresource={subresources})");
        Err(Refusal(StatusCode::FORBIDDEN, why))
    }

    /// A token that is bad, or cannot be reviewed, does not pass for none.
    async fn identify(&self, headers: &HeaderMap) -> Option<User> {
        let header = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.trim().split_once(' '));
        let token = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
        let Some((token, life)) = token.zip(self.config.token_memory) else {
            return self.config.allows_anonymous.then(User::anonymous);
        };
        let review = async {
            let review = json!({"spec": {"token": token}});
            let mut answer = self.token_lane.create("/apis/authentication.k8s.io/v1/tokenreviews", &review).await?;
            let user = serde_json::from_value(answer["status"]["user"].take()).ok();
            Ok((user.filter(|_| answer["status"]["authenticated"] == true), life))
        };
        self.users.ask(token, review).await.ok()?
    }

    async fn allows(&self, user: &User, verb: &str, subresource: &str) -> Result<bool, Error> {
        let Some((life_of_yes, life_of_no)) = self.config.verdict_memory else { return Ok(true) };
        let resource = json!({
            "verb": verb, "version": "v1", "resource": "nodes", "subresource": subresource, "name": self.node_name,
        });
        let review = json!({"spec": {
            "user": user.username, "uid": user.uid, "groups": user.groups, "extra": user.extra,
            "resourceAttributes": resource,
        }});
        let ask = async {
            let answer = self.api.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review).await?;
            let is_allowed = answer["status"]["allowed"] == true;
            Ok((is_allowed, if is_allowed { life_of_yes } else { life_of_no }))
        };
        self.verdicts.ask(&review.to_string(), ask).await
    }
}
