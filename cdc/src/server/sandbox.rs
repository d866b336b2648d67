//! A node that is a cluster by itself, and needs no etcd.

use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tiderace_common::{ChangefeedId, Error, KeyValueStore, MemoryKeyValue, Result};
use tiderace_maintainer::unstable::State;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::{Joined, PLAIN_MEMORY_BUDGET, Server, ServerOptions, api};
use crate::plan::Namer;
use crate::{ChangefeedConfig, FeedState, FeedStatus};

const WATCH_INTERVAL: Duration = Duration::from_millis(100);

/// A [`Server`] on loopback that keeps its changefeeds in memory, and begins with one. It is what `cdc playground`
/// runs. Nothing of it outlasts the process, so it is no way to keep a replica.
pub struct Sandbox {
    address: String,
    joined: Arc<Joined>,
    /// That of the first changefeed.
    status: watch::Sender<FeedStatus>,
    stop: CancellationToken,
    serving: AbortOnDropHandle<Result<()>>,
}

impl Sandbox {
    /// Serves the API and the console on `port`, or on any that is free if that is 0, and creates a changefeed to
    /// `sink_uri` that starts now.
    pub async fn start(pd_url: String, port: u16, data_dir: PathBuf, sink_uri: &str) -> Result<Self> {
        let id = Namer::default().name(&ChangefeedConfig::default().sink(sink_uri)?.destination())?;
        let options = ServerOptions {
            addr: format!("127.0.0.1:{port}"),
            pd_urls: vec![pd_url],
            cluster_id: "playground".into(),
            data_dir: Some(data_dir),
            memory_budget: Some(PLAIN_MEMORY_BUDGET),
            is_for_loopback: true,
            ..ServerOptions::default()
        };
        let (server, stop) = (Server::bind(options).await?, CancellationToken::new());
        let (address, mut joined) = (server.address().to_owned(), server.shared.joined.subscribe());
        let store: Arc<dyn KeyValueStore> = Arc::new(MemoryKeyValue::default());
        let run = server.run_with(async { Ok((store, 0)) }, stop.clone().cancelled_owned());
        let mut serving = AbortOnDropHandle::new(tokio::spawn(run));
        let joined = tokio::select! {
            Some(joined) = async { joined.wait_for(Option::is_some).await.ok()?.clone() } => joined,
            ended = &mut serving => return Err(ended.map_err(Error::unavailable)?.err().unwrap_or_else(stopped)),
        };
        api::create_plain(joined.clone(), &id, sink_uri).await?;
        let status = watch::Sender::new(status_of(&joined, &id).await?.ok_or_else(stopped)?);
        Ok(Self { address, joined, status, stop, serving })
    }

    /// Where a browser finds the console.
    pub fn url(&self) -> String {
        format!("http://{}/", self.address)
    }

    /// Returns a function that gives the status of the first changefeed. One that was removed reads as stopped.
    pub fn monitor(&self) -> impl Fn() -> Vec<FeedStatus> + Send + Sync + use<> {
        let status = self.status.subscribe();
        move || vec![status.borrow().clone()]
    }

    /// Replicates until `stop` completes, or until the first changefeed fails, whose error it then returns.
    pub async fn replicate(self, stop: impl Future<Output = ()>) -> Result<()> {
        let Self { joined, status, stop: stopping, mut serving, .. } = self;
        let (mut stop, mut counted) = (pin!(stop), [0; 2]);
        let outcome = loop {
            let is_stopped = tokio::select! {
                ended = &mut serving => return ended.map_err(Error::unavailable)?,
                () = &mut stop => true,
                () = sleep(WATCH_INTERVAL) => false,
            };
            let last = status.borrow().clone();
            let mut next = FeedStatus { state: FeedState::Stopped, blocker: None, ..last.clone() };
            if let Some(found) = status_of(&joined, &last.id).await? {
                // The node forgets the counts of a changefeed that has left it.
                let counts = [found.rows_written, found.ddls_written];
                let [rows, ddls] = [0, 1].map(|nth| counts[nth].checked_sub(counted[nth]).unwrap_or(counts[nth]));
                let (rows_written, ddls_written) = (last.rows_written + rows, last.ddls_written + ddls);
                (next, counted) = (FeedStatus { rows_written, ddls_written, ..found }, counts);
            }
            status.send_replace(next.clone());
            match next.state {
                FeedState::Failed(error) => break Err(error.context(format_args!("changefeed {}", next.id))),
                _ if is_stopped => break Ok(()),
                _ => {}
            }
        };
        stopping.cancel();
        outcome.and(serving.await.map_err(Error::unavailable)?)
    }
}

async fn status_of(joined: &Joined, id: &ChangefeedId) -> Result<Option<FeedStatus>> {
    let Some(record) = joined.directory.find(id).await? else { return Ok(None) };
    let progress = joined.member.maintainer(id).map(|maintainer| maintainer.progress()).unwrap_or_default();
    let work = joined.host.metrics.work().remove(id).unwrap_or_default();
    let cause = record.info.error.as_ref().map_or("", |error| &error.message);
    let state = match record.info.state {
        State::Normal => FeedState::Running,
        State::Warning => FeedState::Retrying(Error::unavailable(cause)),
        State::Failed => FeedState::Failed(Error::invalid(cause)),
        State::Finished => FeedState::Finished,
        _ => FeedState::Stopped,
    };
    // No restart could resume from a saved checkpoint, so there is no need to wait for that.
    let checkpoint = record.checkpoint.max(progress.flushed);
    Ok(Some(FeedStatus {
        id: id.clone(),
        state,
        checkpoint,
        lag: joined.exporter.now().await.since(checkpoint),
        tables: progress.tables,
        rows_written: work.rows,
        ddls_written: work.ddls,
        blocker: progress.blocker,
        snapshot: progress.snapshot,
    }))
}

fn stopped() -> Error {
    Error::unavailable("the playground's node has stopped")
}
