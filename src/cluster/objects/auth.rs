//! Requests for certificates and tokens, and reviews of callers.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Conditions, Metadata, ObjectReference};
use crate::spec::Blob;

#[derive(Serialize)]
pub struct NewCertificateRequest {
    pub metadata: Metadata,
    pub spec: CertificateRequestSpec,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CertificateRequestSpec {
    pub request: Blob,
    pub signer_name: &'static str,
    pub usages: &'static [&'static str],
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(Serialize))]
#[serde(default)]
pub struct CertificateRequest {
    pub status: CertificateRequestStatus,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(Serialize))]
#[serde(default)]
pub struct CertificateRequestStatus {
    pub conditions: Conditions,
    pub certificate: Option<Blob>,
}

#[derive(Serialize)]
pub struct NewTokenRequest {
    pub spec: TokenRequestSpec,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TokenRequestSpec {
    pub audiences: Vec<String>,
    pub expiration_seconds: u64,
    pub bound_object_ref: ObjectReference,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(Serialize))]
#[serde(default)]
pub struct TokenRequest {
    pub spec: GrantedSpec,
    pub status: TokenRequestStatus,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(Serialize))]
#[serde(default, rename_all = "camelCase")]
pub struct GrantedSpec {
    pub expiration_seconds: Option<u64>,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(Serialize))]
#[serde(default)]
pub struct TokenRequestStatus {
    pub token: Option<String>,
}

#[derive(Serialize)]
pub struct NewTokenReview<'a> {
    pub spec: TokenReviewSpec<'a>,
}

#[derive(Serialize)]
pub struct TokenReviewSpec<'a> {
    pub token: &'a str,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(Serialize))]
#[serde(default)]
pub struct TokenReview {
    pub status: TokenReviewStatus,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(Serialize))]
#[serde(default)]
pub struct TokenReviewStatus {
    pub authenticated: bool,
    pub user: Option<UserInfo>,
}

#[derive(Debug, Clone, PartialEq, Default, Deserialize)]
#[cfg_attr(test, derive(Serialize))]
#[serde(default)]
pub struct UserInfo {
    pub username: String,
    pub uid: String,
    pub groups: Vec<String>,
    pub extra: BTreeMap<String, Vec<String>>,
}

#[derive(Serialize)]
pub struct NewAccessReview<'a> {
    pub spec: AccessReviewSpec<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AccessReviewSpec<'a> {
    pub user: &'a str,
    pub uid: &'a str,
    pub groups: &'a [String],
    pub extra: &'a BTreeMap<String, Vec<String>>,
    pub resource_attributes: ResourceAttributes<'a>,
}

#[derive(Serialize)]
pub struct ResourceAttributes<'a> {
    pub verb: &'a str,
    pub version: &'a str,
    pub resource: &'a str,
    pub subresource: &'a str,
    pub name: &'a str,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(Serialize))]
#[serde(default)]
pub struct AccessReview {
    pub status: AccessReviewStatus,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(Serialize))]
#[serde(default)]
pub struct AccessReviewStatus {
    pub allowed: bool,
}
