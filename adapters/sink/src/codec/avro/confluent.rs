//! The client of a Confluent schema registry.

use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Method, StatusCode};
use rustc_hash::FxHashMap;
use serde_json::{Value as Json, json};
use tiderace_common::{Error, Result};
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep};
use url::Url;

use super::SchemaRegistry;
use crate::https;

const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const ACCEPTED: &str = "application/vnd.schemaregistry.v1+json, application/vnd.schemaregistry+json, application/json";
const ATTEMPT_DEADLINE: Duration = Duration::from_secs(10);
/// No attempt starts later than this after the first.
const PATIENCE: Duration = Duration::from_secs(20);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const MAX_ANSWER_BYTES: usize = 1 << 20;
/// The bytes of schemas whose ids are kept. Past that the cache starts afresh.
const CACHE_BYTES: usize = 16 << 20;

/// Where the registry is. The credentials are kept apart, so that the URL can be shown.
#[derive(Clone)]
pub(super) struct Address {
    url: Url,
    login: Option<(String, String)>,
}

impl Address {
    /// No error quotes `text`, since the password cannot be located in a malformed URL.
    pub(super) fn parse(text: &str) -> Result<Self> {
        let malformed = || Error::invalid("schema-registry must be a URL such as https://user:password@host:8081");
        let mut url = Url::parse(text).map_err(|_| malformed())?;
        if !matches!(url.scheme(), "http" | "https") || url[url::Position::BeforePath..].contains(['@', '?', '#']) {
            return Err(malformed());
        }
        let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let login = (decode(url.username()), decode(url.password().unwrap_or_default()));
        url.set_username("").and_then(|()| url.set_password(None)).map_err(|()| malformed())?;
        let path = url.path().trim_end_matches('/').to_owned();
        url.set_path(&path);
        Ok(Self { url, login: Some(login).filter(|login| *login != Default::default()) })
    }
}

pub(super) struct Client {
    address: Address,
    http: reqwest::Client,
    cache: Mutex<Cache>,
}

#[derive(Default)]
struct Cache {
    /// By subject and schema. Callers that ask at the same time share one request.
    ids: FxHashMap<(String, String), Arc<OnceCell<u32>>>,
    bytes: usize,
}

impl Client {
    pub(super) fn new(address: Address) -> Result<Self> {
        let http = https::client(Some(&address.url)).map_err(Error::invalid)?.timeout(ATTEMPT_DEADLINE);
        let http = http.build().map_err(|error| Error::invalid(causes(error)).context("schema-registry"))?;
        Ok(Self { address, http, cache: Mutex::default() })
    }

    /// Sends `body` to `path`, or else gets it, and tries again after a fault that may pass.
    async fn call(&self, path: &[&str], body: Option<String>) -> Result<Json> {
        let mut url = self.address.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        let (give_up, mut pause) = (Instant::now() + PATIENCE, FIRST_PAUSE);
        loop {
            match self.attempt(url.clone(), body.clone()).await {
                Err(error) if error.is_retryable() && Instant::now() + pause < give_up => {
                    tracing::warn!(registry = %self.address.url, %error, "trying the schema registry again");
                    sleep(pause).await;
                    pause = LONGEST_PAUSE.min(pause * 2);
                }
                outcome => return outcome,
            }
        }
    }

    async fn attempt(&self, url: Url, body: Option<String>) -> Result<Json> {
        let mut request = match body {
            Some(body) => self.http.request(Method::POST, url).header(CONTENT_TYPE, MEDIA_TYPE).body(body),
            None => self.http.get(url),
        };
        if let Some((user, password)) = &self.address.login {
            request = request.basic_auth(user, Some(password));
        }
        let lost = |error| Error::unavailable(causes(error));
        let mut response = request.header(ACCEPT, ACCEPTED).send().await.map_err(lost)?;
        let mut answer = Vec::new();
        while answer.len() < MAX_ANSWER_BYTES
            && let Some(chunk) = response.chunk().await.map_err(lost)?
        {
            answer.extend_from_slice(&chunk);
        }
        let answer: Json = serde_json::from_slice(&answer).unwrap_or_default();
        let status = response.status();
        let reason = || format!("{status} {:.1000}", answer["message"].as_str().unwrap_or_default());
        match status {
            StatusCode::OK => Ok(answer),
            StatusCode::CONFLICT => Err(Error::invalid(reason().trim_end())
                .context("the schema is incompatible with an earlier one, under the subject's compatibility level")),
            StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => Err(Error::unavailable(reason().trim_end())),
            _ if status.is_server_error() => Err(Error::unavailable(reason().trim_end())),
            _ => Err(Error::invalid(reason().trim_end())),
        }
    }

    fn blame(&self, error: Error) -> Error {
        error.context(format_args!("[CDC:ErrAvroSchemaAPIError] schema registry {}", self.address.url))
    }

    fn cached(&self, subject: &str, schema: &str) -> Arc<OnceCell<u32>> {
        let mut cache = self.cache.lock();
        if cache.bytes > CACHE_BYTES {
            *cache = Cache::default();
        }
        let Cache { ids, bytes } = &mut *cache;
        let id = ids.entry((subject.to_owned(), schema.to_owned())).or_insert_with(|| {
            *bytes += subject.len() + schema.len();
            Arc::default()
        });
        id.clone()
    }
}

#[async_trait]
impl SchemaRegistry for Client {
    async fn check(&self) -> Result<()> {
        match self.call(&[], None).await.map_err(|error| self.blame(error))? {
            answer if answer == json!({}) => Ok(()),
            _ => Err(self.blame(Error::invalid("its root is not `{}`, as that of a schema registry is"))),
        }
    }

    async fn register(&self, subject: &str, schema: &str) -> Result<u32> {
        let request = || async {
            let body = json!({ "schema": schema }).to_string();
            let answer = self.call(&["subjects", subject, "versions"], Some(body)).await?;
            let id = answer["id"].as_u64().and_then(|id| u32::try_from(id).ok()).filter(|&id| id > 0);
            id.ok_or_else(|| Error::invalid("the answer has no schema id"))
        };
        let id = self.cached(subject, schema).get_or_try_init(request).await.copied();
        id.map_err(|error| self.blame(error.context(format_args!("subject {subject:?}"))))
    }
}

fn causes(error: reqwest::Error) -> String {
    let error = error.without_url();
    let sources = std::iter::successors(error.source(), |&source| source.source());
    sources.fold(error.to_string(), |text, source| format!("{text}: {source}"))
}

#[cfg(test)]
mod tests;
