//! Who is calling, and whether the cluster allows them this. Without an answer from the cluster, they are refused.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{HeaderMap, Method, StatusCode};
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc4519::{COMMON_NAME, ORGANIZATION_NAME};

use super::Refusal;
use crate::clock;
use crate::cluster::api::{Api, Error, to_body};
use crate::cluster::objects::{
    AccessReview, AccessReviewSpec, NewAccessReview, NewTokenReview, ResourceAttributes, TokenReview, TokenReviewSpec,
    UserInfo,
};
use crate::config::ServerConfig;
use crate::pod::Moment;
use crate::text::fingerprint;

const MAX_CACHED: usize = 1024;

#[derive(Debug, Clone, PartialEq)]
pub struct User(UserInfo);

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
        Some(Self(UserInfo { username, groups, ..UserInfo::default() }))
    }

    fn anonymous() -> Self {
        let (username, groups) = ("system:anonymous".into(), vec!["system:unauthenticated".into()]);
        Self(UserInfo { username, groups, ..UserInfo::default() })
    }
}

/// The verb on the Node, and the subresources of which any one will do.
#[derive(Debug, PartialEq)]
pub struct Permission(&'static str, &'static [&'static str]);

impl Permission {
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
            ["configz", ..] => &["configz", "proxy"],
            ["pods", ..] => &["pods", "proxy"],
            ["healthz", ..] => &["healthz", "proxy"],
            _ => &["proxy"],
        };
        Self(verb, subresources)
    }
}

/// Answers of the API server, by a digest of the question, each until it expires.
struct Cache<T>(RefCell<HashMap<String, (T, Moment)>>);

impl<T: Clone> Cache<T> {
    /// A failure is not cached.
    async fn get_or_ask(
        &self,
        question: &[u8],
        ask: impl Future<Output = Result<(T, Duration), Error>>,
    ) -> Result<T, Error> {
        let (key, now) = (fingerprint(question, 64), clock::now().boot);
        if let Some((answer, _)) = self.0.borrow().get(&key).filter(|(_, until)| now < *until) {
            return Ok(answer.clone());
        }
        let (answer, ttl) = ask.await?;
        let mut known = self.0.borrow_mut();
        if known.len() >= MAX_CACHED {
            known.clear();
        }
        known.insert(key, (answer.clone(), now + ttl));
        Ok(answer)
    }
}

pub struct Guard {
    config: ServerConfig,
    api: Api,
    /// Anyone can make up tokens, and their reviews must not crowd out those of callers who are known.
    token_api: Api,
    node_name: String,
    users: Cache<Option<User>>,
    decisions: Cache<bool>,
}

impl Guard {
    pub fn new(config: ServerConfig, api: Api, node_name: &str) -> Self {
        let (users, decisions) = (Cache(RefCell::default()), Cache(RefCell::default()));
        Self { config, token_api: api.with_own_queue(), api, node_name: node_name.to_owned(), users, decisions }
    }

    pub async fn clear(&self, headers: &HeaderMap, certified: Option<&User>, need: Permission) -> Result<(), Refusal> {
        let user = match certified {
            Some(user) => Some(user.clone()),
            None => self.identify(headers).await,
        };
        let user = user.ok_or_else(|| Refusal(StatusCode::UNAUTHORIZED, "Unauthorized".into()))?;
        let Permission(verb, subresources) = need;
        for subresource in subresources {
            let undecided = |error| Refusal::of_runtime(format!("the API server cannot tell what you may do: {error}"));
            if self.allows(&user, verb, subresource).await.map_err(undecided)? {
                return Ok(());
            }
        }
        let (name, subresources) = (user.0.username, subresources.join(" or "));
        let why = format!("Forbidden (user={name}, verb={verb}, resource=nodes, subresource={subresources})");
        Err(Refusal(StatusCode::FORBIDDEN, why))
    }

    /// A token that is bad, or cannot be reviewed, does not pass for none.
    async fn identify(&self, headers: &HeaderMap) -> Option<User> {
        let header = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.trim().split_once(' '));
        let token = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
        let Some((token, ttl)) = token.zip(self.config.token_memory) else {
            return self.config.allows_anonymous.then(User::anonymous);
        };
        let review = async {
            let review = NewTokenReview { spec: TokenReviewSpec { token } };
            let answer = self.token_api.create("/apis/authentication.k8s.io/v1/tokenreviews", &review).await?;
            let TokenReview { status } = answer.parse()?;
            Ok((status.user.filter(|_| status.authenticated).map(User), ttl))
        };
        self.users.get_or_ask(token.as_bytes(), review).await.ok()?
    }

    async fn allows(&self, User(user): &User, verb: &str, subresource: &str) -> Result<bool, Error> {
        let Some((allowed_ttl, denied_ttl)) = self.config.verdict_memory else { return Ok(true) };
        let resource_attributes =
            ResourceAttributes { verb, version: "v1", resource: "nodes", subresource, name: &self.node_name };
        let UserInfo { username, uid, groups, extra } = user;
        let review =
            NewAccessReview { spec: AccessReviewSpec { user: username, uid, groups, extra, resource_attributes } };
        let ask = async {
            let answer = self.api.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review).await?;
            let is_allowed = answer.parse::<AccessReview>()?.status.allowed;
            Ok((is_allowed, if is_allowed { allowed_ttl } else { denied_ttl }))
        };
        self.decisions.get_or_ask(&to_body(&review), ask).await
    }
}
