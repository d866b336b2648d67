//! Calls to a server's API.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::redirect::Policy;
use reqwest::{Method, StatusCode};
use rustls::RootCertStore;
use rustls_platform_verifier::BuilderVerifierExt;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use tiderace::{Tls, Ts};
use tiderace_sink::unstable::tls_client;
use url::Url;

use super::credentials::{Credentials, HOW_TO_GIVE, Login, client_config};
use crate::terminal::{notice, plain};

const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
/// The first call asks nothing of the cluster, so it tells a frozen server quickly.
const STATUS_DEADLINE: Duration = Duration::from_secs(10);
/// A call can wait for the schema of a million tables.
const CALL_DEADLINE: Duration = Duration::from_secs(300);
/// The first release with the second version of the API.
const OLDEST_SERVER: (u32, u32) = (6, 2);
/// Of a reply that is not the API's.
const QUOTED_CHARACTERS: usize = 200;

pub(super) struct Client {
    http: reqwest::Client,
    server: Url,
    login: Option<Login>,
}

#[must_use]
pub(super) struct Call<'a> {
    client: &'a Client,
    method: Method,
    url: Url,
    body: Option<Vec<u8>>,
    deadline: Duration,
}

/// An error as the API gives it.
#[derive(Debug, Deserialize, thiserror::Error)]
#[error("{error_msg}")]
struct Refusal {
    error_msg: String,
}

/// Whether the server said that there is no such changefeed.
pub(super) fn is_missing(error: &anyhow::Error) -> bool {
    has_code(error, "ErrChangeFeedNotExists")
}

/// Whether the server answered at all, with an error of the API's.
pub(super) fn is_refusal(error: &anyhow::Error) -> bool {
    error.is::<Refusal>()
}

fn has_code(error: &anyhow::Error, code: &str) -> bool {
    error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.error_msg.contains(code))
}

impl Client {
    /// Checks that a recent enough server answers at `address`.
    pub(super) async fn connect(address: &str, credentials: Credentials) -> Result<Self> {
        #[derive(Deserialize)]
        struct Status {
            version: String,
        }

        let server = server_url(address, credentials.tls.is_some())?;
        if credentials.tls.is_some() && server.scheme() == "http" {
            notice("Notice: --server begins with http://, so it is reached without TLS");
        }
        let client = Self { http: http(&server, credentials.tls.as_ref())?, server, login: credentials.login };
        let status = Call { deadline: STATUS_DEADLINE, ..client.get(&["status"]) }.reply().await;
        // The command's own call waits a while for a server that has only just started.
        if status.as_ref().is_err_and(|error| has_code(error, "ErrServerIsNotReady")) {
            return Ok(client);
        }
        let Status { version } = status?;
        ensure!(
            release(&version).is_none_or(|release| release >= OLDEST_SERVER),
            "the server's version {} is too old: v6.2.0 or later is needed",
            plain(&version)
        );
        Ok(client)
    }

    /// Each part of `path` is one segment under `/api/v2`, whatever it holds.
    pub(super) fn call(&self, method: Method, path: &[&str]) -> Call<'_> {
        let mut url = self.server.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(["api", "v2"]).extend(path);
        }
        Call { client: self, method, url, body: None, deadline: CALL_DEADLINE }
    }

    pub(super) fn get(&self, path: &[&str]) -> Call<'_> {
        self.call(Method::GET, path)
    }

    pub(super) fn post(&self, path: &[&str]) -> Call<'_> {
        self.call(Method::POST, path)
    }

    /// PD's time.
    pub(super) async fn now(&self) -> Result<Ts> {
        #[derive(Deserialize)]
        struct Tso {
            timestamp: u64,
            logic_time: u64,
        }

        let tso: Tso = self.post(&["tso"]).body(&serde_json::json!({}))?.reply().await?;
        Ok(Ts::from_parts(tso.timestamp, tso.logic_time))
    }
}

impl Call<'_> {
    pub(super) fn query(mut self, name: &str, value: impl ToString) -> Self {
        self.url.query_pairs_mut().append_pair(name, &value.to_string());
        self
    }

    pub(super) fn body(self, body: &impl Serialize) -> Result<Self> {
        Ok(Self { body: Some(serde_json::to_vec(body)?), ..self })
    }

    pub(super) async fn done(self) -> Result<()> {
        self.reply::<IgnoredAny>().await.map(drop)
    }

    /// The items of a list.
    pub(super) async fn items<T: DeserializeOwned>(self) -> Result<Vec<T>> {
        #[derive(Deserialize)]
        struct List<T> {
            items: Option<Vec<T>>,
        }

        Ok(self.reply::<List<T>>().await?.items.unwrap_or_default())
    }

    pub(super) async fn reply<T: DeserializeOwned>(self) -> Result<T> {
        let what = format!("{} {}", self.method, self.url);
        tracing::debug!("{what}");
        let mut request = self.client.http.request(self.method, self.url).timeout(self.deadline);
        if let Some(Login { user, password }) = &self.client.login {
            request = request.basic_auth(user, Some(password));
        }
        if let Some(body) = self.body {
            request = request.header(CONTENT_TYPE, "application/json").body(body);
        }
        let exchange = async {
            let response = request.header(ACCEPT, "application/json").send().await?;
            Ok((response.status(), response.bytes().await?))
        };
        let (status, body) = exchange.await.map_err(reqwest::Error::without_url).with_context(|| what.clone())?;
        if status.is_success() {
            return serde_json::from_slice(&body).with_context(|| format!("{what}: the reply is not the API's"));
        }
        match serde_json::from_slice::<Refusal>(&body) {
            Ok(refusal) if status == StatusCode::UNAUTHORIZED && self.client.login.is_none() => {
                bail!("{refusal}; {HOW_TO_GIVE}")
            }
            Ok(refusal) => Err(refusal.into()),
            Err(_) => {
                let text: String = String::from_utf8_lossy(&body).trim().chars().take(QUOTED_CHARACTERS).collect();
                bail!("{what}: {status} {}", plain(&text))
            }
        }
    }
}

/// No error quotes `address`, which could hold a password.
fn server_url(address: &str, has_tls: bool) -> Result<Url> {
    let scheme = if has_tls { "https" } else { "http" };
    let url = if address.contains("://") { Url::parse(address) } else { Url::parse(&format!("{scheme}://{address}")) };
    ensure!(!address.contains('@'), "--server takes no user or password: give --user and --password");
    let url = url.context("--server is malformed")?;
    ensure!(
        ["http", "https"].contains(&url.scheme()) && url.query().is_none() && url.fragment().is_none(),
        "--server must be http://HOST:PORT or https://HOST:PORT"
    );
    Ok(url)
}

/// Requests carry passwords, so they go to the named server only: through no proxy, and after no redirect.
fn http(server: &Url, files: Option<&Tls>) -> Result<reqwest::Client> {
    let tls = match files {
        Some(files) => client_config(files)?,
        None if server.scheme() == "https" => tls_client()?.with_platform_verifier()?.with_no_client_auth(),
        // A machine need not have root certificates for this.
        None => tls_client()?.with_root_certificates(RootCertStore::empty()).with_no_client_auth(),
    };
    let builder = reqwest::Client::builder().tls_backend_preconfigured(tls).no_proxy().redirect(Policy::none());
    // A kept connection would go stale while a question waits for its answer.
    Ok(builder.connect_timeout(CONNECT_DEADLINE).pool_max_idle_per_host(0).build()?)
}

/// The major and minor number. A build from a work tree has none.
fn release(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.trim_start_matches('v').split('.').map(|number| number.parse().ok());
    Some((numbers.next()??, numbers.next()??))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_own_release_is_recent_enough() {
        assert!(release(tiderace::unstable::version::RELEASE).unwrap() >= OLDEST_SERVER);
        assert_eq!([release("v10.1.0-alpha"), release("None")], [Some((10, 1)), None]);
    }

    #[test]
    fn a_bare_address_takes_its_scheme_from_the_tls_settings() {
        let url = |address, has_tls| server_url(address, has_tls).map(String::from).ok();
        assert_eq!(url("cdc:8300", false).unwrap(), "http://cdc:8300/");
        assert_eq!(url("[::1]:8300", true).unwrap(), "https://[::1]:8300/");
        assert_eq!(url("http://cdc:8300/proxied", true).unwrap(), "http://cdc:8300/proxied");
        assert_eq!([url("ftp://cdc", false), url("me:secret@cdc", false), url("cdc?x", false)], [None, None, None]);
    }
}
