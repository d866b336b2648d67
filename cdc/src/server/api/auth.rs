//! Admits an allowed user whose password an upstream TiDB accepts.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use mysql_async::{Conn, DriverError, OptsBuilder, SslOpts};
use tiderace_common::Entry;
use tokio::time::timeout;

use super::error::{ApiError, Reply};
use super::request::Ready;
use crate::server::Shared;

/// Each TiDB keeps `host:port/info` there, and writes the time to `host:port/ttl`.
const TOPOLOGY: &str = "/topology/tidb/";
/// The length of a TiDB's lease in etcd.
const ALIVE_FOR_NANOS: i128 = 45_000_000_000;
const LOGIN_TIMEOUT: Duration = Duration::from_secs(3);
const MOST_TIDBS_TRIED: usize = 5;

/// Comes with a request that has been authenticated, and with its reply.
#[derive(Clone)]
pub(super) struct User(pub String);

pub(super) async fn authenticate(State(shared): State<Arc<Shared>>, mut request: Request, next: Next) -> Response {
    if !shared.options.security.user_required {
        return next.run(request).await;
    }
    match verify(&shared, request.headers()).await {
        Ok(user) => {
            request.extensions_mut().insert(user.clone());
            (axum::Extension(user), next.run(request).await).into_response()
        }
        // The node is still loading, which is no fault of the user's.
        Err(error) if error.status == StatusCode::SERVICE_UNAVAILABLE => error.into_response(),
        Err(error) => {
            // The console has a form of its own. A browser that is offered Basic would put its prompt over that.
            let is_scripted = request.headers().contains_key("x-requested-with");
            let challenge = if is_scripted { "Console realm=\"cdc\"" } else { "Basic realm=\"cdc\"" };
            ([(WWW_AUTHENTICATE, challenge)], error.with_status(StatusCode::UNAUTHORIZED)).into_response()
        }
    }
}

async fn verify(shared: &Shared, headers: &HeaderMap) -> Reply<User> {
    let (user, password) = credentials(headers).ok_or_else(|| {
        ApiError::new("ErrCredentialNotFound", "credential not found: give a user and a password by HTTP Basic")
    })?;
    if !shared.options.security.allowed_users.contains(&user) {
        // A name that is not known may be a password in the wrong place.
        return Err(ApiError::new("ErrUnauthorized", "user unauthorized: it is not in client-allowed-user"));
    }
    let refused = |cause: &str| ApiError::new("ErrUnauthorized", format_args!("user {user} unauthorized: {cause}"));
    let topology = Ready::wait(shared).await?.host.store.list(TOPOLOGY).await;
    let (_, entries) = topology.map_err(|error| refused(&format!("no TiDB can be found: {error}")))?;
    let mut cause = "no TiDB is registered in PD as alive, so the password cannot be checked".to_owned();
    for (host, port) in live_tidbs(&entries, Timestamp::now()).into_iter().take(MOST_TIDBS_TRIED) {
        match timeout(LOGIN_TIMEOUT, log_in(host, port, &user, &password)).await {
            Ok(Ok(())) => return Ok(User(user)),
            // Each further try would count towards locking the account.
            Ok(Err(mysql_async::Error::Server(denial))) if denial.state == "28000" => {
                return Err(refused(&denial.to_string()));
            }
            Ok(Err(error)) => cause = format!("TiDB at {host}:{port}: {error}"),
            Err(_) => cause = format!("TiDB at {host}:{port} does not answer"),
        }
    }
    Err(refused(&cause))
}

fn credentials(headers: &HeaderMap) -> Option<(String, String)> {
    let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let decoded = String::from_utf8(STANDARD.decode(encoded.trim()).ok()?).ok()?;
    let (user, password) = decoded.split_once(':').filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    Some((user.to_owned(), password.to_owned()))
}

/// The one that was heard from last comes first.
fn live_tidbs(entries: &[Entry], now: Timestamp) -> Vec<(&str, u16)> {
    let mut live = Vec::new();
    for entry in entries {
        let Some(address) = entry.key.strip_prefix(TOPOLOGY).and_then(|key| key.strip_suffix("/ttl")) else { continue };
        let heard = std::str::from_utf8(&entry.value).ok().and_then(|nanos| nanos.parse::<u64>().ok());
        let info = format!("{TOPOLOGY}{address}/info");
        if let Some(heard) = heard.filter(|heard| now.as_nanosecond() - i128::from(*heard) <= ALIVE_FOR_NANOS)
            && let Some((host, port)) = address.rsplit_once(':')
            && let Ok(port) = port.parse()
            && entries.iter().any(|entry| entry.key == info)
        {
            live.push((heard, host.trim_matches(['[', ']']), port));
        }
    }
    live.sort_unstable();
    live.into_iter().rev().map(|(_, host, port)| (host, port)).collect()
}

/// With TLS if TiDB offers it. Its SQL port has a certificate of its own, often self-signed, so that is not checked.
async fn log_in(host: &str, port: u16, user: &str, password: &str) -> Result<(), mysql_async::Error> {
    let plain = OptsBuilder::default().ip_or_hostname(host).tcp_port(port).user(Some(user)).pass(Some(password));
    // With these set, the driver sends no query.
    let plain = plain.prefer_socket(false).max_allowed_packet(Some(1 << 20)).wait_timeout(Some(60));
    let unchecked = SslOpts::default().with_danger_accept_invalid_certs(true).with_danger_skip_domain_validation(true);
    let connection = match Conn::new(plain.clone().ssl_opts(unchecked)).await {
        Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer)) => Conn::new(plain).await,
        connection => connection,
    };
    _ = connection?.disconnect().await;
    Ok(())
}

#[cfg(test)]
mod tests {
    use tiderace_common::Revision;

    use super::*;

    #[test]
    fn tidb_counts_while_its_ttl_is_fresh() {
        let entry = |key: &str, seconds: u64| {
            let value = (seconds * 1_000_000_000).to_string().into();
            Entry::new(format!("{TOPOLOGY}{key}"), value, Revision(1), Revision(1), None)
        };
        let tidbs = [("a:4000", 990), ("[::1]:4001", 999), ("stale:4000", 954), ("no-port", 999)];
        let both = |(address, heard)| [entry(&format!("{address}/info"), 0), entry(&format!("{address}/ttl"), heard)];
        let entries: Vec<_> = tidbs.into_iter().flat_map(both).chain([entry("no-info:4000/ttl", 999)]).collect();
        assert_eq!(live_tidbs(&entries, Timestamp::from_second(1000).unwrap()), [("::1", 4001), ("a", 4000)]);
    }

    #[test]
    fn password_may_hold_anything() {
        let header = |value: String| HeaderMap::from_iter([(AUTHORIZATION, value.parse().unwrap())]);
        let basic = format!("basic {}", STANDARD.encode("ops:a:b@tcp(c)/é"));
        assert_eq!(credentials(&header(basic)), Some(("ops".into(), "a:b@tcp(c)/é".into())));
        assert_eq!(credentials(&header(format!("Bearer {}", STANDARD.encode("ops:a")))), None);
    }
}
