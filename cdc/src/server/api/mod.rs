//! TiCDC's HTTP API. `openapi.json` describes every route.

mod activity;
mod admit;
mod advice;
mod auth;
mod browsers;
mod change;
mod checks;
mod console;
mod error;
mod forward;
mod nodes;
mod overview;
mod read;
mod repair;
mod request;
mod secrets;
mod skip;
mod slowest;
mod snapshot;
mod spans;
mod tables;
mod why;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::handler::Handler;
use axum::http::header::CONTENT_TYPE;
use axum::http::{StatusCode, Uri};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, MethodRouter, on};
use axum::{Extension, Router};
use tiderace_cluster::unstable::GrpcTransport;
use tokio::time::timeout;

pub(super) use self::change::create_plain;
use self::error::ApiError;
pub(super) use self::secrets::scrub;
use super::Shared;
use super::port::{Caller, Limits};

const OPENAPI: &str = include_str!("../../../openapi.json");

const GET: MethodFilter = MethodFilter::GET;
const POST: MethodFilter = MethodFilter::POST;
const PUT: MethodFilter = MethodFilter::PUT;
const DELETE: MethodFilter = MethodFilter::DELETE;

struct Route {
    method: MethodFilter,
    path: String,
    handler: Box<dyn FnOnce(MethodFilter) -> MethodRouter<Arc<Shared>>>,
    needs_user: bool,
    needs_maintainer: bool,
    is_probe: bool,
}

impl Route {
    fn new<T: 'static>(method: MethodFilter, path: &str, handler: impl Handler<T, Arc<Shared>>) -> Self {
        let handler = Box::new(|method| on(method, handler));
        Self { method, path: path.to_owned(), handler, needs_user: false, needs_maintainer: false, is_probe: false }
    }

    fn guarded(self) -> Self {
        Self { needs_user: true, ..self }
    }

    fn probe(self) -> Self {
        Self { is_probe: true, ..self }
    }

    fn at_home(self) -> Self {
        Self { needs_maintainer: true, ..self }
    }
}

fn routes() -> Vec<Route> {
    let unversioned = vec![
        Route::new(GET, "/status", nodes::status).probe(),
        Route::new(GET, "/metrics", nodes::metrics).probe(),
        Route::new(GET, "/config", nodes::config),
        Route::new(GET, "/debug/info", repair::debug_info).guarded(),
    ];
    let parts = [
        ("", unversioned),
        ("/api/v1", in_both()),
        ("/api/v1", only_v1()),
        ("/api/v2", in_both()),
        ("/api/v2", only_v2()),
    ];
    let under = |(prefix, routes): (&'static str, Vec<Route>)| {
        routes.into_iter().map(move |route| Route { path: format!("{prefix}{}", route.path), ..route })
    };
    parts.into_iter().flat_map(under).collect()
}

fn in_both() -> Vec<Route> {
    vec![
        Route::new(GET, "/status", nodes::status).probe(),
        Route::new(GET, "/health", nodes::health).probe(),
        Route::new(POST, "/log", nodes::set_log_level),
        Route::new(GET, "/captures", nodes::captures),
        Route::new(POST, "/owner/resign", nodes::resign),
        Route::new(GET, "/processors", nodes::processors),
        Route::new(GET, "/processors/{changefeed_id}/{capture_id}", nodes::processor),
        Route::new(GET, "/changefeeds", read::list),
        Route::new(POST, "/changefeeds", change::create).guarded(),
        Route::new(GET, "/changefeeds/{changefeed_id}", read::get),
        Route::new(PUT, "/changefeeds/{changefeed_id}", change::update).guarded(),
        Route::new(DELETE, "/changefeeds/{changefeed_id}", change::remove).guarded(),
        Route::new(POST, "/changefeeds/{changefeed_id}/pause", change::pause).guarded(),
        Route::new(POST, "/changefeeds/{changefeed_id}/resume", change::resume).guarded(),
    ]
}

fn only_v1() -> Vec<Route> {
    vec![
        Route::new(PUT, "/captures/drain", nodes::drain).guarded(),
        Route::new(POST, "/changefeeds/{changefeed_id}/tables/move_table", spans::move_table_v1).guarded().at_home(),
        Route::new(POST, "/changefeeds/{changefeed_id}/tables/rebalance_table", spans::rebalance).guarded(),
    ]
}

fn only_v2() -> Vec<Route> {
    vec![
        Route::new(GET, "/openapi.json", || async { ([(CONTENT_TYPE, "application/json")], OPENAPI) }),
        Route::new(POST, "/log/redact", nodes::set_redaction),
        Route::new(POST, "/tso", nodes::tso),
        Route::new(GET, "/overview", overview::overview),
        Route::new(GET, "/load", activity::load),
        Route::new(GET, "/events", activity::events).guarded(),
        Route::new(POST, "/verify_table", tables::verify),
        Route::new(POST, "/get_all_tables", tables::all),
        Route::new(GET, "/changefeeds/{changefeed_id}/status", read::status).guarded(),
        Route::new(GET, "/changefeeds/{changefeed_id}/synced", read::synced).guarded(),
        Route::new(GET, "/changefeeds/{changefeed_id}/why", why::why),
        Route::new(POST, "/changefeeds/{changefeed_id}/skip", skip::skip).guarded(),
        Route::new(GET, "/changefeeds/{changefeed_id}/snapshot", snapshot::show),
        Route::new(POST, "/changefeeds/{changefeed_id}/snapshot", snapshot::copy_table).guarded(),
        Route::new(GET, "/changefeeds/{changefeed_id}/tables", spans::tables).at_home(),
        Route::new(GET, "/changefeeds/{changefeed_id}/slowest_tables", slowest::tables).at_home(),
        Route::new(GET, "/changefeeds/{changefeed_id}/get_dispatcher_count", spans::count).at_home(),
        Route::new(POST, "/changefeeds/{changefeed_id}/move_table", spans::move_table).guarded().at_home(),
        Route::new(POST, "/changefeeds/{changefeed_id}/move_split_table", spans::move_table).guarded().at_home(),
        Route::new(POST, "/changefeeds/{changefeed_id}/split_table_by_region_count", spans::split).guarded().at_home(),
        Route::new(POST, "/changefeeds/{changefeed_id}/merge_table", spans::merge).guarded().at_home(),
        Route::new(GET, "/unsafe/metadata", repair::metadata).guarded(),
        Route::new(POST, "/unsafe/resolve_lock", repair::resolve_lock).guarded(),
        Route::new(DELETE, "/unsafe/service_gc_safepoint", repair::release_gc).guarded(),
    ]
}

fn places() -> admit::Places {
    admit::Places::new(routes().into_iter().filter(|route| route.is_probe).map(|route| route.path).collect())
}

/// All that the port serves.
pub(super) fn router(shared: &Arc<Shared>, limits: Limits) -> Router {
    let mut api = console::router();
    for route in routes() {
        let mut handler = (route.handler)(route.method);
        if route.needs_maintainer {
            handler = handler.route_layer(from_fn_with_state(shared.clone(), forward::at_home));
        }
        if route.needs_user {
            handler = handler.route_layer(from_fn_with_state(shared.clone(), auth::authenticate));
        }
        api = api.route(&route.path, handler);
    }
    let api = api.fallback(unknown_path).method_not_allowed_fallback(unknown_method);
    let api = api.layer(from_fn_with_state(places(), admit::admit));
    let calls = format!("{}{{*call}}", GrpcTransport::PATH_PREFIX);
    let control = Router::new().route_service(&calls, shared.transport.service());
    let control = control.route_layer(from_fn_with_state(limits.node_call, admit_node));
    api.with_state(shared.clone()).merge(control).layer(from_fn_with_state(shared.options.clone(), browsers::guard))
}

async fn admit_node(
    State(limit): State<Duration>,
    caller: Extension<Caller>,
    request: Request,
    next: Next,
) -> Response {
    if !caller.may_be_node {
        return StatusCode::FORBIDDEN.into_response();
    }
    timeout(limit, next.run(request)).await.unwrap_or_else(|_| StatusCode::REQUEST_TIMEOUT.into_response())
}

async fn unknown_path(uri: Uri) -> ApiError {
    let cause = match uri.path() {
        path if path.starts_with("/debug/pprof") => "pprof is not supported: this is not a Go program",
        path if path.starts_with("/debug/failpoints") => "failpoints are not supported",
        _ => "there is no such route; /api/v2/openapi.json lists them",
    };
    ApiError::invalid(cause).with_status(StatusCode::NOT_FOUND)
}

async fn unknown_method() -> ApiError {
    ApiError::invalid("the route does not take this method").with_status(StatusCode::METHOD_NOT_ALLOWED)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::Value;

    use super::*;

    #[test]
    fn router_and_document_have_the_same_operations_and_guards() {
        let names = [(GET, "get"), (POST, "post"), (PUT, "put"), (DELETE, "delete")];
        let name = |route: &Route| names.iter().find(|(method, _)| *method == route.method).unwrap().1;
        let served: BTreeSet<_> = routes().iter().map(|it| (it.path.clone(), name(it), it.needs_user)).collect();
        let document: Value = serde_json::from_str(OPENAPI).unwrap();
        let mut described = BTreeSet::new();
        for (path, item) in document["paths"].as_object().unwrap() {
            for (method, operation) in item.as_object().unwrap() {
                described.insert((path.clone(), method.as_str(), operation.get("security").is_some()));
            }
        }
        assert_eq!(served.symmetric_difference(&described).collect::<Vec<_>>(), Vec::<&(String, &str, bool)>::new());
    }

    #[test]
    fn every_reference_in_the_document_leads_somewhere() {
        let document: Value = serde_json::from_str(OPENAPI).unwrap();
        let targets: Vec<_> = OPENAPI.split("\"#").skip(1).map(|rest| rest.split('"').next().unwrap()).collect();
        assert!(!targets.is_empty());
        assert_eq!(targets.into_iter().find(|target| document.pointer(target).is_none()), None);
    }
}
