//! What handlers take from a request.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tiderace_common::{ChangefeedId, KEYSPACE, Ts};
use tokio::time::timeout;

use super::error::{ApiError, Reply};
use crate::server::{Joined, Shared};

/// How long a request waits for a node that is still loading.
const LOADING_PATIENCE: Duration = Duration::from_secs(10);

/// The node, once it has loaded.
pub(super) struct Ready(pub Arc<Joined>);

/// The changefeed that the path names.
pub(super) struct Id(pub ChangefeedId);

pub(super) struct Query(BTreeMap<String, String>);

/// A JSON object. As in Go, its names match whatever their case, and null is the same as absent. So is no body.
pub(super) struct Fields(pub Map<String, Value>);

/// The two versions of the API differ only in how they wrap a reply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Version {
    V1,
    V2,
}

impl Ready {
    pub(super) async fn wait(shared: &Shared) -> Reply<Arc<Joined>> {
        let mut joined = shared.joined.subscribe();
        _ = timeout(LOADING_PATIENCE, joined.wait_for(Option::is_some)).await.map(drop);
        shared.joined().ok_or_else(ApiError::loading)
    }
}

impl FromRequestParts<Arc<Shared>> for Ready {
    type Rejection = ApiError;

    async fn from_request_parts(_: &mut Parts, shared: &Arc<Shared>) -> Reply<Self> {
        Self::wait(shared).await.map(Self)
    }
}

impl Id {
    pub(super) fn parse(name: &str) -> Reply<ChangefeedId> {
        if name.len() > 128 {
            return Err(ApiError::invalid("invalid changefeed_id: it is longer than 128 characters"));
        }
        name.parse().map_err(|error| ApiError::invalid(format_args!("invalid changefeed_id: {error}")))
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Id {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Reply<Self> {
        let Path(name) = Path::<String>::from_request_parts(parts, state).await.map_err(ApiError::invalid)?;
        Self::parse(&name).map(Self)
    }
}

impl Query {
    /// An empty value counts as none.
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// As in TiCDC on a classic TiDB most routes ignore it. It names a changefeed that TiCDC left in that keyspace.
    pub(super) fn keyspace(&self) -> &str {
        self.get("keyspace").unwrap_or(KEYSPACE)
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Query {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self(url::form_urlencoded::parse(parts.uri.query().unwrap_or("").as_bytes()).into_owned().collect()))
    }
}

impl Fields {
    /// The error does not quote the value, which may be a secret.
    pub(super) fn get<T: DeserializeOwned>(&self, name: &str, expected: &str) -> Reply<Option<T>> {
        let value = self.0.get(name).map(T::deserialize).transpose();
        value.map_err(|_| ApiError::invalid(format_args!("{name} must be {expected}")))
    }

    /// An empty string counts as none.
    pub(super) fn text(&self, name: &str) -> Reply<Option<String>> {
        Ok(self.get::<String>(name, "a string")?.filter(|text| !text.is_empty()))
    }

    /// Zero counts as none.
    pub(super) fn ts(&self, name: &str) -> Reply<Option<Ts>> {
        Ok(self.get(name, "a TSO, as a whole number")?.filter(|ts| *ts != Ts::ZERO))
    }

    pub(super) fn value(&self, name: &str) -> Option<&Value> {
        self.0.get(name)
    }

    /// Refuses a request that is meant for another upstream. No address that it names is dialled.
    pub(super) fn check_upstream(&self, joined: &Joined) -> Reply<()> {
        let address = |url: &String| url.rsplit("://").next().unwrap_or("").trim().trim_end_matches('/').to_lowercase();
        let asked: Vec<String> = self.get("pd_addrs", "a list of strings")?.unwrap_or_default();
        let own: Vec<_> = joined.host.options.pd_urls.iter().map(address).collect();
        if asked.iter().all(String::is_empty) || asked.iter().any(|url| own.contains(&address(url))) {
            return Ok(());
        }
        Err(ApiError::invalid("a second upstream is not supported, and pd_addrs has no address of the server's --pd"))
    }
}

impl<S: Send + Sync> FromRequest<S> for Fields {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Reply<Self> {
        let body = Bytes::from_request(request, state).await.map_err(ApiError::invalid)?;
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body).trim_ascii();
        let malformed = |error| ApiError::invalid(format_args!("the body is not JSON: {error}"));
        let fields =
            match if body.is_empty() { Value::Null } else { serde_json::from_slice(body).map_err(malformed)? } {
                Value::Null => Map::new(),
                Value::Object(fields) => fields,
                _ => return Err(ApiError::invalid("the body must be a JSON object")),
            };
        let given = fields.into_iter().filter(|(_, value)| !value.is_null());
        Ok(Self(given.map(|(name, value)| (name.to_ascii_lowercase(), value)).collect()))
    }
}

impl Version {
    pub(super) fn list<T: Serialize>(self, items: Vec<T>) -> Response {
        #[derive(Serialize)]
        struct List<T> {
            total: usize,
            items: Vec<T>,
        }

        match self {
            Self::V1 => Json(items).into_response(),
            Self::V2 => Json(List { total: items.len(), items }).into_response(),
        }
    }

    /// The reply to a change.
    pub(super) fn changed(self, body: impl Serialize) -> Response {
        (if self == Self::V1 { StatusCode::ACCEPTED } else { StatusCode::OK }, Json(body)).into_response()
    }

    pub(super) fn done(self) -> Response {
        self.changed(json!({}))
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Version {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(if parts.uri.path().starts_with("/api/v1/") { Self::V1 } else { Self::V2 })
    }
}
