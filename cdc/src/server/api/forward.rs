//! Sends a request on to the node that has a changefeed's maintainer.

use std::sync::Arc;
use std::time::Duration;

use axum::BoxError;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tiderace_common::{ChangefeedId, Result};
use tiderace_maintainer::unstable::NodeInfo;
use tokio::time::{Instant, sleep};

use super::admit::MAX_BODY_BYTES;
use super::error::{ApiError, Reply};
use super::request::{Id, Ready};
use crate::server::{Joined, Shared, tls};

/// Marks a request that is not sent on again.
pub(super) const FORWARDED: &str = "tiderace-forwarded-by";
/// How long a changefeed that runs is given to get a maintainer.
const MAINTAINER_PATIENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(100);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(90);
const MAX_ANSWER_BYTES: usize = 64 << 20;

/// What another node has replied.
pub(super) struct Answer {
    pub status: StatusCode,
    pub json: Bytes,
}

impl IntoResponse for Answer {
    fn into_response(self) -> Response {
        (self.status, [(CONTENT_TYPE, "application/json")], self.json).into_response()
    }
}

impl Joined {
    /// The node that has the changefeed's maintainer. There is none between two terms.
    pub(super) async fn home(&self, id: &ChangefeedId) -> Result<Option<NodeInfo>> {
        let Some(home) = self.directory.nodes_of(id).await?.into_iter().next() else { return Ok(None) };
        Ok(self.directory.nodes().await?.0.into_iter().find(|node| node.id == home))
    }
}

/// Passes the request to its handler, which is given the maintainer, or to the node where that can be done.
pub(super) async fn at_home(
    State(shared): State<Arc<Shared>>,
    Id(id): Id,
    Ready(joined): Ready,
    mut request: Request,
    next: Next,
) -> Reply {
    let deadline = Instant::now() + MAINTAINER_PATIENCE;
    loop {
        let state = joined.directory.changefeed(&id).await?.info.state;
        if let Some(maintainer) = joined.member.maintainer(&id).filter(|_| state.runs()) {
            request.extensions_mut().insert(maintainer);
            return Ok(next.run(request).await);
        }
        let elsewhere = joined.home(&id).await?.filter(|home| home.id != shared.node.id);
        let why = match elsewhere {
            _ if !state.runs() => format!("it is {state}"),
            Some(_) if request.headers().contains_key(FORWARDED) => "it has just moved; try again".into(),
            Some(home) => {
                let (parts, body) = request.into_parts();
                let body = to_bytes(body, MAX_BODY_BYTES).await.map_err(ApiError::invalid)?;
                return Ok(send(&shared, &home, &parts, body, ANSWER_TIMEOUT).await?.into_response());
            }
            None if Instant::now() >= deadline => "it is waiting to be started; try again".into(),
            None => {
                sleep(POLL).await;
                continue;
            }
        };
        return Err(ApiError::new("ErrMaintainerNotFounded", format_args!("changefeed {id} has no maintainer: {why}")));
    }
}

/// The other node checks the caller's credentials again.
pub(super) async fn send(
    shared: &Shared,
    to: &NodeInfo,
    request: &Parts,
    body: Bytes,
    deadline: Duration,
) -> Reply<Answer> {
    let files = shared.options.security.files();
    let (scheme, tls) = (if files.is_some() { "https" } else { "http" }, tls::client(files.as_ref())?);
    let exchange = async {
        let client = reqwest::Client::builder().tls_backend_preconfigured(tls).no_proxy();
        let client = client.redirect(reqwest::redirect::Policy::none()).connect_timeout(CONNECT_TIMEOUT).build()?;
        let target = request.uri.path_and_query().map_or("/", |target| target.as_str());
        let mut call = client.request(request.method.clone(), format!("{scheme}://{}{target}", to.address));
        if let Some(credentials) = request.headers.get(AUTHORIZATION) {
            call = call.header(AUTHORIZATION, credentials);
        }
        let reply = call.header(FORWARDED, shared.node.id.as_str()).body(body).timeout(deadline).send().await?;
        let (status, json) = (reply.status(), Body::new(reqwest::Body::from(reply)));
        Ok(Answer { status, json: to_bytes(json, MAX_ANSWER_BYTES).await? })
    };
    exchange.await.map_err(|error: BoxError| {
        let causes = std::iter::successors(Some(&*error as &dyn std::error::Error), |error| error.source());
        let cause = causes.skip(1).last().map_or_else(|| "the request failed".into(), ToString::to_string);
        let message = format_args!("the node at {}, which has the maintainer, does not answer: {cause}", to.address);
        ApiError::new("ErrRequestForwardErr", message)
    })
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;
    use crate::server::tests::Rig;

    #[tokio::test]
    async fn answer_that_never_ends_is_cut_off_at_its_limit() {
        let (rig, listener) = (Rig::new().await, TcpListener::bind("127.0.0.1:0").await.unwrap());
        let node = rig.node().await;
        let mut other = node.shared.node.clone();
        other.address = listener.local_addr().unwrap().to_string();
        let endless = async {
            let (mut stream, _) = listener.accept().await.unwrap();
            stream.read_u8().await.unwrap();
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            tokio::io::copy(&mut tokio::io::repeat(b' '), &mut stream).await.unwrap_err()
        };
        let request = Request::new(()).into_parts().0;
        let (sent, _) = tokio::join!(send(&node.shared, &other, &request, Bytes::new(), ANSWER_TIMEOUT), endless);
        let refusal = sent.err().unwrap().message;
        assert!(refusal.ends_with("length limit exceeded"), "{refusal}");
    }
}
