//! What every request to the API goes through: its limits, and the log.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use axum::extract::{Request, State};
use axum::http::header::{CONTENT_LENGTH, EXPECT};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout};

use super::auth::User;
use super::error::{ApiError, Reply};
use crate::server::port::Caller;

/// What is stored of a request has to fit into one commit of etcd's.
pub(super) const MAX_BODY_BYTES: usize = 1 << 20;
const MAX_REQUESTS: usize = 256;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// A client that is still sending would see the connection break, and not the refusal.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(1);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(280);

/// Probes have places of their own, so that a node is not taken for dead while slow requests fill the others.
#[derive(Clone)]
pub(super) struct Places {
    probe_paths: Arc<[String]>,
    probes: Arc<Semaphore>,
    others: Arc<Semaphore>,
}

impl Places {
    pub(super) fn new(probe_paths: Arc<[String]>) -> Self {
        let places = || Arc::new(Semaphore::new(MAX_REQUESTS));
        Self { probe_paths, probes: places(), others: places() }
    }

    fn take(self, path: &str) -> Option<OwnedSemaphorePermit> {
        let is_probe = self.probe_paths.iter().any(|probe| probe == path);
        if is_probe { self.probes } else { self.others }.try_acquire_owned().ok()
    }
}

pub(super) async fn admit(State(places): State<Places>, request: Request, next: Next) -> Response {
    let (method, path, began) = (request.method().clone(), request.uri().path().to_owned(), Instant::now());
    let client = request.extensions().get::<Caller>().map(|caller| tracing::field::display(caller.address));
    let Some(place) = places.take(&path) else {
        let error = ApiError::new("ErrServerIsNotReady", format_args!("{MAX_REQUESTS} requests are being answered"));
        return error.with_status(StatusCode::SERVICE_UNAVAILABLE).into_response();
    };
    // A task of its own finishes what it has begun, and logs it, even if the client hangs up.
    let answer = tokio::spawn(async move {
        let reply = answer(request, next).await.into_response();
        let (status, millis) = (reply.status().as_u16(), began.elapsed().as_millis());
        let user = reply.extensions().get::<User>().map(|user| user.0.as_str());
        let error = reply.extensions().get::<ApiError>().map(|error| error.message.as_str());
        if matches!(method, Method::GET | Method::HEAD) && reply.status() != StatusCode::UNAUTHORIZED {
            tracing::debug!(%method, path, status, millis, client, user, error, "answered");
        } else {
            tracing::info!(%method, path, status, millis, client, user, error, "answered");
        }
        drop(place);
        reply
    });
    answer
        .await
        .unwrap_or_else(|_| ApiError::new("ErrInternalServerError", "the request was cut short").into_response())
}

async fn answer(request: Request, next: Next) -> Reply {
    let (parts, body) = request.into_parts();
    let body = timeout(BODY_TIMEOUT, read(&parts.headers, body.into_data_stream())).await.map_err(|_| {
        let error = ApiError::invalid(format_args!("the body did not arrive within {BODY_TIMEOUT:?}"));
        error.with_status(StatusCode::REQUEST_TIMEOUT)
    })??;
    let reply = timeout(REQUEST_TIMEOUT, next.run(Request::from_parts(parts, Body::from(body)))).await;
    reply.map_err(|_| ApiError::new("ErrInternalServerError", format_args!("no answer within {REQUEST_TIMEOUT:?}")))
}

async fn read(headers: &HeaderMap, mut chunks: BodyDataStream) -> Reply<Vec<u8>> {
    let declared = headers.get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
    let (mut body, is_declared_too_large) = (Vec::new(), declared.is_some_and(|bytes| bytes > MAX_BODY_BYTES as u64));
    while !is_declared_too_large && body.len() <= MAX_BODY_BYTES {
        let Some(chunk) = chunks.next().await else { return Ok(body) };
        body.extend_from_slice(&chunk.map_err(|error| ApiError::invalid(format_args!("the body is broken: {error}")))?);
    }
    if !(is_declared_too_large && headers.contains_key(EXPECT)) {
        _ = timeout(DISCARD_TIMEOUT, async { while let Some(Ok(_)) = chunks.next().await {} }).await;
    }
    let error = ApiError::invalid(format_args!("the body is larger than the limit of {} MiB", MAX_BODY_BYTES >> 20));
    Err(error.with_status(StatusCode::PAYLOAD_TOO_LARGE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn probes_are_admitted_while_other_requests_are_not() {
        let places = crate::server::api::places();
        let taken: Vec<_> = std::iter::from_fn(|| places.clone().take("/api/v2/verify_table")).collect();
        assert_eq!(taken.len(), MAX_REQUESTS);
        assert!(places.clone().take("/api/v2/changefeeds/a/status").is_none());
        for path in ["/status", "/metrics", "/api/v1/status", "/api/v2/health"] {
            assert!(places.clone().take(path).is_some(), "{path}");
        }
    }
}
