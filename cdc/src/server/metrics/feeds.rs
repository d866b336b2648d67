//! The changefeeds that have sinks and dispatchers on this node.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tiderace_common::{ChangefeedId, Result, Sink, Ts};
use tiderace_dispatcher::DispatcherManager;
use tiderace_dispatcher::unstable::DispatcherMonitor;
use tiderace_maintainer::unstable::State;
use tiderace_sink::{SinkConfig, SinkContext};
use tokio::time::sleep;

use super::labels_of;
use super::page::Page;
use super::rate::Rate;
use super::sink::{CountedSink, SinkCounters, SinkKind};
use crate::server::journal::Journal;

/// How long the counters of a changefeed that has left wait for its next term, at least.
const GRACE: Duration = Duration::from_secs(5);
/// Between two questions to etcd, since thousands of changefeeds can be in trouble at once.
const LOOKUP_PAUSE: Duration = Duration::from_millis(200);

/// What a node's changefeeds record as they run. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct Metrics {
    feeds: Arc<Mutex<BTreeMap<ChangefeedId, Feed>>>,
    pub journal: Journal,
}

/// What one changefeed does on this node.
#[derive(Default)]
pub(crate) struct Work {
    pub spans: usize,
    pub rows: u64,
    pub ddls: u64,
    pub rows_per_second: f64,
}

#[derive(Clone)]
struct Feed {
    sink: Arc<SinkCounters>,
    dispatchers: Option<DispatcherMonitor>,
    rows: Rate,
}

impl Feed {
    fn new(kind: SinkKind) -> Self {
        Self { sink: Arc::new(SinkCounters::new(kind)), dispatchers: None, rows: Rate::new() }
    }

    /// Whether no sink of it is open, or being opened.
    fn has_left(&self) -> bool {
        Arc::strong_count(&self.sink) == 1
    }
}

impl Metrics {
    /// Opens the sink of a term. Its counters go on from those of the last.
    pub(crate) async fn open_sink(&self, config: &SinkConfig, mut context: SinkContext) -> Result<Arc<dyn Sink>> {
        let counters = self.counters(&context.changefeed, SinkKind::of(config));
        context.observer = counters.clone();
        let (changefeed, journal) = (context.changefeed.clone(), self.journal.clone());
        Ok(Arc::new(CountedSink { sink: config.open(context).await?, counters, changefeed, journal }))
    }

    /// Follows the dispatchers that write to such a sink.
    pub(crate) fn watch(&self, manager: &DispatcherManager) {
        if let Some(feed) = self.feeds.lock().get_mut(&manager.changefeed().id) {
            feed.dispatchers = Some(manager.monitor());
        }
    }

    pub(crate) fn work(&self) -> BTreeMap<ChangefeedId, Work> {
        let work = |feed: &Feed| {
            let spans = feed.dispatchers.as_ref().and_then(DispatcherMonitor::census).map_or(0, |census| census.spans);
            Work { spans, rows: feed.sink.rows(), ddls: feed.sink.ddls(), rows_per_second: feed.rows.per_second() }
        };
        self.feeds.lock().iter().map(|(id, feed)| (id.clone(), work(feed))).collect()
    }

    pub(super) fn sample_rates(&self) {
        self.feeds.lock().values_mut().for_each(|feed| feed.rows.sample(feed.sink.rows()));
    }

    pub(super) fn describe(&self, page: &mut Page, now: Ts) {
        let feeds = self.feeds.lock().clone();
        for (id, Feed { sink, dispatchers, .. }) in &feeds {
            let labels = labels_of(id);
            sink.describe(page, &labels);
            let Some(census) = dispatchers.as_ref().and_then(DispatcherMonitor::census) else { continue };
            let typed = [&labels[..], &[("event_type", "eventDispatcher")]].concat();
            let help = "Spans that have a dispatcher on this node.";
            page.gauge("ticdc_dispatchermanager_table_dispatcher_count", help, &typed, census.spans);
            let help = "Seconds by which this node's slowest dispatcher is behind in the sink.";
            page.lag("ticdc_dispatchermanager_checkpoint_ts_lag", help, &labels, census.flushed, now);
            let help = "Seconds by which this node's slowest dispatcher is behind in getting its changes.";
            page.lag("ticdc_dispatchermanager_resolved_ts_lag", help, &labels, census.received, now);
        }
    }

    /// Forgets the changefeeds that have left this node, unless `state_of` finds them in trouble.
    ///
    /// A failed write ends its term at once, so its count would otherwise be gone before any scrape.
    pub(super) async fn sweep<F>(&self, state_of: impl Fn(ChangefeedId) -> F)
    where
        F: Future<Output = Result<Option<State>>>,
    {
        let left: Vec<_> =
            self.feeds.lock().iter().filter(|(_, feed)| feed.has_left()).map(|(id, _)| id.clone()).collect();
        sleep(GRACE).await;
        for id in left {
            match state_of(id.clone()).await {
                Ok(Some(State::Warning | State::Failed)) | Err(_) => sleep(LOOKUP_PAUSE).await,
                Ok(_) => {
                    let mut feeds = self.feeds.lock();
                    if feeds.get(&id).is_some_and(Feed::has_left) {
                        feeds.remove(&id);
                    }
                }
            }
        }
    }

    fn counters(&self, id: &ChangefeedId, kind: SinkKind) -> Arc<SinkCounters> {
        let mut feeds = self.feeds.lock();
        let feed = feeds.entry(id.clone()).or_insert_with(|| Feed::new(kind));
        if feed.sink.kind != kind {
            *feed = Feed::new(kind);
        }
        feed.sink.clone()
    }
}

#[cfg(test)]
mod tests {
    use tiderace_common::mock::Sample;
    use tiderace_common::{Error, RowWrite};
    use tiderace_sink::SinkSettings;

    use super::*;

    async fn write(metrics: &Metrics, name: &str, rows: usize) -> Arc<dyn Sink> {
        let config = SinkConfig::parse("blackhole://", &SinkSettings::default()).unwrap();
        let sink = metrics.open_sink(&config, SinkContext::new("default", name.parse().unwrap())).await.unwrap();
        sink.write_rows(&[RowWrite::new(Arc::new(Sample::sysbench().batch(rows)), false)]).await.unwrap();
        sink
    }

    /// Each as its name and its count of rows.
    fn listed(metrics: &Metrics) -> Vec<String> {
        let mut page = Page::default();
        metrics.describe(&mut page, Ts::ZERO);
        let (page, prefix) = (page.finish(), r#"ticdc_sink_dml_event_count{namespace="default",changefeed=""#);
        page.lines().filter_map(|line| line.strip_prefix(prefix)).map(|rest| rest.replace("\"}", "")).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn counters_outlast_a_term_and_go_once_the_changefeed_has_left_in_peace() {
        let metrics = Metrics::default();
        for name in ["failed", "moved", "paused", "removed", "restarted", "unknown"] {
            write(&metrics, name, 1).await;
        }
        let state_of = async |id: ChangefeedId| match id.as_str() {
            "failed" => Ok(Some(State::Failed)),
            "paused" => Ok(Some(State::Stopped)),
            "removed" => Ok(None),
            "unknown" => Err(Error::unavailable("etcd is away")),
            _ => Ok(Some(State::Normal)),
        };
        let ((), _open) = tokio::join!(biased; metrics.sweep(state_of), write(&metrics, "restarted", 2));
        assert_eq!(listed(&metrics), ["failed 1", "restarted 3", "unknown 1"]);
        metrics.sweep(async |_| Ok(None)).await;
        assert_eq!(listed(&metrics), ["restarted 3"]);
    }
}
