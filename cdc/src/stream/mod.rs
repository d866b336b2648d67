//! The pipeline as a stream: a [`Run`] whose sink is a channel, and whose checkpoint waits for acknowledgements.

mod acks;
mod change;
mod channel;
mod saver;

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::stream::{FusedStream, Stream};
use tiderace_cluster::DataDir;
use tiderace_common::{Error, Result, Ts};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use self::acks::Acks;
pub use self::change::{Change, Operation};
use self::channel::{Receiver, channel};
use self::saver::{Monitor, Saver};
use crate::run::never_stopped;
use crate::{Destination, FeedStatus, Options, Run, plan};

/// The changefeed's name in the data directory.
const NAME: &str = "stream";
/// How often what costs only a look at memory is done.
const PACE: Duration = Duration::from_millis(10);
/// How long a stream that closes waits for the other tables to reach the changes that were acknowledged.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a start waits for the data directory, in which a dropped stream may still be winding down.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

/// A cluster's changes as a [`Stream`], which resumes after those that were [acknowledged](Change::ack).
///
/// **Delivery** is at least once. The checkpoint never passes a change that is not acknowledged, so after a drop or a
/// crash that change comes again. Acknowledged ones can come again too: those since the last save, and those that
/// committed no earlier than one that is not acknowledged.
///
/// **Order.** The changes of one table, or of one partition of a partitioned table, come in commit order. A DDL comes
/// after its tables' earlier rows and before their later ones. A snapshot's `CREATE` statements come first, and a
/// table's rows in no order but before its changes. Tables are not ordered among each other, so a transaction on
/// several does not arrive in one piece. After a restart, the order starts again at the checkpoint.
///
/// **Repeats within one stream.** After a [retryable](Error::is_retryable) failure the pipeline restarts by itself, so
/// a table's latest changes can come a second time, in order, even if they were acknowledged.
///
/// **Pace.** Changes never wait for an acknowledgement, so acknowledge as rarely as suits you. Those that you have not
/// taken wait within the memory budget, and then on disk. The upstream's GC stays behind the checkpoint: if nothing is
/// acknowledged for five seconds, [`status`](Self::status) and the log say so.
///
/// **The end.** The stream ends at the target ts, or after its only error. What can pass, such as an outage of the
/// upstream's, is waited for; failures that keep a restarted pipeline from moving for the config's
/// `changefeed-error-stuck-duration` are an error. Changes can be acknowledged until it is [closed](Self::close).
pub struct Changes {
    receiver: Receiver,
    /// `None` once the reader has seen the end.
    ended: Option<oneshot::Receiver<Result<()>>>,
    monitor: Arc<Monitor>,
    closing: DropGuard,
    task: JoinHandle<Result<Ts>>,
}

impl Changes {
    /// Connects, and resumes from the checkpoint in the data directory if there is one. The pipeline runs on tasks of
    /// the current tokio runtime.
    ///
    /// It waits up to ten seconds for a data directory that is in use.
    pub async fn start(options: Options) -> Result<Self> {
        let (options, acks) = (options.settled()?, Arc::new(Acks::new()));
        let (sender, receiver) = channel(acks.clone(), options.time_zone.clone());
        let sink = Destination::sink(NAME, move || std::future::ready(Ok(sender.clone())));
        let mut planned = plan::changefeeds(&options, vec![sink])?;
        for tuning in planned.iter_mut().map(|planned| &mut planned.resolved.options) {
            // The parts of a split table would come in no common order.
            (tuning.save_interval, tuning.splitting) = (PACE, None);
        }
        let directory = open_patiently(&options).await?;
        let run = Run::open(&options, planned, directory.clone(), std::future::pending()).await?;
        let mut run = run.ok_or_else(never_stopped)?;
        run.services.metadata = acks.clone();
        let FeedStatus { id, checkpoint, .. } = run.watch(0)();
        let saver = match Saver::new(directory, id, checkpoint, acks.clone()).await {
            Ok(saver) => saver,
            Err(error) => {
                run.close(false).await;
                return Err(error);
            }
        };

        let (monitor, closing) = (Arc::new(saver.monitor(run.watch(0))), CancellationToken::new());
        let (end, ended) = oneshot::channel();
        let pipeline = Pipeline { run, acks, monitor: monitor.clone(), closing: closing.clone() };
        let task = tokio::spawn(pipeline.serve(saver, options.checkpoint_interval.max(PACE), end));
        Ok(Self { receiver, ended: Some(ended), monitor, closing: closing.drop_guard(), task })
    }

    /// The saved checkpoint, the lag of the acknowledgements, and what holds them if they stand still. The state, the
    /// counts and the snapshot's progress go by what has been taken, acknowledged or not.
    pub fn status(&self) -> FeedStatus {
        self.monitor.status()
    }

    /// Stops, saves what has been acknowledged, unlocks the data directory and returns the checkpoint.
    ///
    /// It first waits, for at most five seconds, until every table has got as far as the acknowledged changes, so that
    /// they need not come again. Dropping the stream does the same in the background, if the runtime lives long enough.
    ///
    /// An error means that the checkpoint may not have been saved. The pipeline's own failure is given by the stream.
    pub async fn close(self) -> Result<Ts> {
        let Self { receiver, closing, task, .. } = self;
        drop((receiver, closing));
        task.await.map_err(|_| vanished())?
    }
}

impl Stream for Changes {
    type Item = Result<Change>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        let Some(ended) = &mut this.ended else { return Poll::Ready(None) };
        if let Poll::Ready(Some(change)) = this.receiver.poll_change(cx) {
            return Poll::Ready(Some(Ok(change)));
        }
        let outcome = ready!(Pin::new(ended).poll(cx)).unwrap_or_else(|_| Err(vanished()));
        this.ended = None;
        Poll::Ready(outcome.err().map(Err))
    }
}

impl FusedStream for Changes {
    fn is_terminated(&self) -> bool {
        self.ended.is_none()
    }
}

impl fmt::Debug for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Changes").field(&self.status()).finish()
    }
}

/// What runs behind a stream.
struct Pipeline {
    run: Run,
    acks: Arc<Acks>,
    monitor: Arc<Monitor>,
    closing: CancellationToken,
}

impl Pipeline {
    async fn serve(mut self, saver: Saver, interval: Duration, end: oneshot::Sender<Result<()>>) -> Result<Ts> {
        let (monitor, stopped) = (self.monitor.clone(), CancellationToken::new());
        let deliver = async {
            tokio::select! {
                () = self.deliver(end) => {}
                () = monitor.log_stalls() => {}
            }
            stopped.cancel();
        };
        let ((), saved) = tokio::join!(deliver, saver.run(interval, &stopped));
        self.run.close(saved.is_ok()).await;
        saved
    }

    async fn deliver(&mut self, end: oneshot::Sender<Result<()>>) {
        let Self { run, acks, closing, .. } = self;
        let settled = async {
            closing.cancelled().await;
            let caught_up = async {
                while !acks.is_settled() {
                    sleep(PACE).await;
                }
            };
            _ = timeout(SETTLE_TIMEOUT, caught_up).await;
        };
        _ = end.send(run.run_feeds(settled).await);
        // The last changes can still be acknowledged.
        if let Some(error) = closing.run_until_cancelled(run.keep_holding()).await {
            tracing::warn!(%error, "the stream cannot be resumed");
        }
    }
}

async fn open_patiently(options: &Options) -> Result<Arc<DataDir>> {
    let deadline = Instant::now() + LOCK_TIMEOUT;
    loop {
        match DataDir::open(&options.data_dir) {
            Err(error) if error.is_retryable() && Instant::now() < deadline => sleep(5 * PACE).await,
            opened => return opened.map(Arc::new),
        }
    }
}

fn vanished() -> Error {
    Error::unavailable("the stream's task has panicked, or its runtime has shut down")
}
