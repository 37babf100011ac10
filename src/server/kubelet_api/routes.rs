//! The routes of port 10250.

use std::rc::Rc;

use axum::extract::{RawPathParams, Request};
use axum::response::Response;
use axum::routing::{MethodRouter, get};
use axum::{RequestExt, Router};
use http::StatusCode;

use super::query::Query;
use super::stats::Sampler;
use super::{configz, logs, streams};
use crate::agent::Agent;
use crate::cluster::Refusal;
use crate::server::clients::Place;
use crate::server::local::{LocalHandler, handler};
use crate::server::read_only;
use crate::server::response::{json, with_type};
use crate::spec::PodKey;
use crate::worker::io::PodHandle;

type Answer = Result<Response, Refusal>;

pub fn all(agent: &Rc<Agent>, serves_debugging: bool) -> Router {
    let sampler = Rc::new(Sampler::new(agent.clone()));
    let router = read_only::routes(agent)
        .route("/metrics/resource", only_get(handler(&sampler, resource_metrics)))
        .route("/stats/summary", only_get(handler(&sampler, summary)));
    if !serves_debugging {
        return router.fallback(handler(&(), without_debugging));
    }
    let stream = |handler: LocalHandler| only_get(handler.clone()).post(handler);
    router
        .route("/configz", only_get(handler(agent, settings)))
        .route("/containerLogs/{namespace}/{pod}/{container}", only_get(handler(agent, container_logs)))
        .route("/exec/{namespace}/{pod}/{container}", stream(handler(agent, |agent, it| enter(agent, it, true))))
        .route("/attach/{namespace}/{pod}/{container}", stream(handler(agent, |agent, it| enter(agent, it, false))))
        .route("/portForward/{namespace}/{pod}", stream(handler(agent, port_forward)))
        .fallback(handler(&(), not_found))
}

/// Any other method is 404, HEAD too.
fn only_get(answer: LocalHandler) -> MethodRouter {
    get(answer).head(handler(&(), not_found)).fallback(handler(&(), not_found))
}

async fn not_found((): (), _: Request) -> Refusal {
    Refusal(StatusCode::NOT_FOUND, "podward does not serve this route".into())
}

async fn without_debugging((): (), request: Request) -> Refusal {
    match request.uri().path().split('/').nth(1) {
        Some("containerLogs" | "exec" | "attach" | "portForward") => {
            Refusal(StatusCode::METHOD_NOT_ALLOWED, "enableDebuggingHandlers is false on this node".into())
        }
        _ => not_found((), request).await,
    }
}

async fn resource_metrics(sampler: Rc<Sampler>, _: Request) -> Answer {
    Ok(with_type("text/plain; version=0.0.4", sampler.take().await?.metrics()))
}

async fn summary(sampler: Rc<Sampler>, request: Request) -> Answer {
    let (place, query) = (Place::of(&request), Query::of(request.uri())?);
    let mut sample = sampler.take().await?;
    if !query.flag("only_cpu_and_memory") {
        sampler.add_disks_and_traffic(&mut sample).await;
    }
    Ok(place.paced(|| json(&place, &sample.summary())).await)
}

async fn settings(agent: Rc<Agent>, request: Request) -> Response {
    json(&Place::of(&request), &configz::settings(&agent))
}

async fn container_logs(agent: Rc<Agent>, mut request: Request) -> Answer {
    let Target { pod, container, query } = Target::of(&agent, &mut request).await?;
    logs::serve(pod, &container, &query, Place::of(&request)).await
}

async fn enter(agent: Rc<Agent>, mut request: Request, is_exec: bool) -> Answer {
    let Target { pod, container, query } = Target::of(&agent, &mut request).await?;
    streams::relay(&agent, streams::into_container(&pod, &container, is_exec, &query)?, request).await
}

async fn port_forward(agent: Rc<Agent>, mut request: Request) -> Answer {
    let Target { pod, query, .. } = Target::of(&agent, &mut request).await?;
    streams::relay(&agent, streams::into_sandbox(&pod, &query)?, request).await
}

/// What a request's path and query name.
struct Target {
    pod: Rc<PodHandle>,
    /// Empty on a route that names none.
    container: String,
    query: Query,
}

impl Target {
    async fn of(agent: &Agent, request: &mut Request) -> Result<Self, Refusal> {
        let missing = |what| Refusal(StatusCode::NOT_FOUND, format!("this node has no {what}"));
        let params: RawPathParams = request.extract_parts().await.map_err(|_| missing("such pod".into()))?;
        let param = |name| params.iter().find(|&(given, _)| given == name).unwrap_or_default().1.to_owned();
        let key = PodKey { namespace: param("namespace"), name: param("pod") };
        let pod = agent.pod(&key).ok_or_else(|| missing(format!("pod {key}")))?;
        Ok(Self { pod, container: param("container"), query: Query::of(request.uri())? })
    }
}
