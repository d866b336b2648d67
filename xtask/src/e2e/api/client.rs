//! One node's API. No reply gets past it that departs from the document or shows a secret.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::{Method, RequestBuilder};
use rustls::ClientConfig;
use serde_json::{Value, json};
use tiderace_common::Ts;

use super::check::{has_fields, includes, keeps_secrets, mentions, number, same, text, until};
use super::openapi::Contract;
use crate::e2e::server::http_client;

const REQUEST_LIMIT: Duration = Duration::from_secs(120);
pub(super) const NO_BODY: Value = Value::Null;

#[derive(Clone)]
pub(super) struct Api {
    pub(super) url: String,
    pub(super) login: Option<(String, String)>,
    http: reqwest::Client,
    contract: Rc<Contract>,
}

pub(super) struct Reply {
    pub(super) status: u16,
    pub(super) text: String,
    /// Null unless the body is JSON.
    pub(super) json: Value,
    request: String,
}

impl Api {
    pub(super) fn new(url: String, tls: ClientConfig, contract: &Rc<Contract>) -> Result<Self> {
        Ok(Self { url, login: None, http: http_client(tls, REQUEST_LIMIT)?, contract: contract.clone() })
    }

    /// `route` is a method and a path, which lies under `/api/v2/` unless it begins with a slash.
    pub(super) fn request(&self, route: &str) -> Result<RequestBuilder> {
        let (method, path) = route.split_once(' ').context("the route has no method")?;
        let prefix = if path.starts_with('/') { "" } else { "/api/v2/" };
        let request = self.http.request(method.parse::<Method>()?, format!("{}{prefix}{path}", self.url));
        Ok(match &self.login {
            Some((user, password)) => request.basic_auth(user, Some(password)),
            None => request,
        })
    }

    pub(super) async fn exchange(&self, request: RequestBuilder) -> Result<Reply> {
        if self.contract.document.get().is_none() {
            let document = self.request("GET openapi.json")?.send().await?.error_for_status()?.bytes().await?;
            // Another case may have been quicker.
            let _ = self.contract.document.set(serde_json::from_slice(&document)?);
        }
        let request = request.build()?;
        let (method, url) = (request.method().as_str().to_lowercase(), request.url().clone());
        let what = format!("{} {url}", request.method());
        let response = self.http.execute(request).await.with_context(|| what.clone())?;
        let media = response.headers().get("content-type").map(|media| media.to_str()).transpose()?;
        let media = media.and_then(|media| media.split(';').next()).unwrap_or_default().to_owned();
        let (status, text) = (response.status().as_u16(), response.text().await?);
        let check = || {
            keeps_secrets(&text)?;
            let json = if media == "application/json" { serde_json::from_str(&text)? } else { Value::Null };
            self.contract.check(&method, url.path(), status, &media, &json).map(|()| json)
        };
        let json = check().with_context(|| format!("{what} answers {status} {text}"))?;
        Ok(Reply { status, text, json, request: what })
    }

    pub(super) async fn send(&self, route: &str, body: Value) -> Result<Reply> {
        let mut request = self.request(route)?;
        if !body.is_null() {
            request = request.header("content-type", "application/json").body(body.to_string());
        }
        self.exchange(request).await
    }

    /// Expects status 200.
    pub(super) async fn call(&self, route: &str, body: Value) -> Result<Value> {
        self.send(route, body).await?.expect(200)
    }

    pub(super) async fn get(&self, path: &str) -> Result<Value> {
        self.call(&format!("GET {path}"), NO_BODY).await
    }

    /// Posts no body, and expects status 200 and `{}`.
    pub(super) async fn post(&self, path: &str) -> Result<()> {
        same(self.call(&format!("POST {path}"), NO_BODY).await?, json!({})).with_context(|| path.to_owned())
    }

    /// Expects status 400 and `code`. Returns the message.
    pub(super) async fn refuses(&self, route: &str, body: Value, code: &str) -> Result<String> {
        self.send(route, body).await?.error(400, code)
    }

    /// Creates the changefeed `name` for the database `name`, with `settings` laid over the request.
    pub(super) async fn create(&self, name: &str, sink_uri: &str, settings: Value) -> Result<Value> {
        self.call("POST changefeeds", creation(name, sink_uri, settings)).await
    }

    pub(super) async fn info(&self, id: &str) -> Result<Value> {
        self.get(&format!("changefeeds/{id}")).await
    }

    /// Waits until the reply from `path` includes `expected`.
    pub(super) async fn shows(&self, path: &str, expected: Value) -> Result<Value> {
        until(async || self.get(path).await, |found| includes(found, expected.clone())).await
    }

    pub(super) async fn reaches_state(&self, id: &str, state: &str) -> Result<Value> {
        self.shows(&format!("changefeeds/{id}"), json!({"state": state})).await
    }

    pub(super) async fn reaches(&self, id: &str, ts: Ts) -> Result<Value> {
        let read = async || {
            let info = self.info(id).await?;
            ensure!(info["state"] != "failed", "{id} has failed: {}", info["error"]);
            Ok(info)
        };
        until(read, |info| {
            ensure!(number(&info["checkpoint_ts"])? >= ts.0, "{id} has not reached {ts}: {}", info["error"]);
            Ok(())
        })
        .await
    }
}

/// The request that [`Api::create`] makes.
pub(super) fn creation(name: &str, sink_uri: &str, settings: Value) -> Value {
    fn lay_over(base: &mut Value, over: Value) {
        match over {
            Value::Object(fields) => fields.into_iter().for_each(|(name, field)| lay_over(&mut base[name], field)),
            value => *base = value,
        }
    }
    let config = json!({"filter": {"rules": [format!("{name}.*")]}});
    let mut request = json!({"changefeed_id": name, "sink_uri": sink_uri, "replica_config": config});
    lay_over(&mut request, settings);
    request
}

impl Reply {
    pub(super) fn expect(self, status: u16) -> Result<Value> {
        ensure!(self.status == status, "{} answers {} instead of {status}: {}", self.request, self.status, self.text);
        Ok(self.json)
    }

    /// Expects an error in the API's form, with `code` in its message. Returns the message.
    pub(super) fn error(self, status: u16, code: &str) -> Result<String> {
        let request = self.request.clone();
        let body = self.expect(status)?;
        let check = || {
            has_fields(&body, "error_msg error_code")?;
            let message = text(&body["error_msg"])?;
            mentions(message, &[&format!("[CDC:{code}]"), &format!("[{}]", text(&body["error_code"])?)])?;
            anyhow::Ok(message.to_owned())
        };
        check().context(request)
    }
}
