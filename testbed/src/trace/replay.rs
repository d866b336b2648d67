//! A trace installed in a cluster, and the state that its streams share.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tiderace_common::job::JOB_TABLE;
use tiderace_common::{KeyRange, Ts};
use tiderace_tikv::unstable::proto::cdcpb::ChangeDataRequest;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;
use tonic::{Status, Streaming};

use super::catalog::{self, Catalog, Recorded, all_tables, table_id};
use super::player::Player;
use super::rows::{self, Rows};
use super::{Result, Trace};
use crate::cluster::{Cluster, Mutation, Recording};
use crate::encode::table_prefix;

/// Longer than any replay.
const LOCK_TTL: Duration = Duration::from_secs(30 * 24 * 3600);
const UNREAD_CUES: usize = 1024;

/// A step in the life of a replay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cue {
    /// It has begun. Its last commit is at or below this ts.
    Playing(Ts),
    /// Every stream has been handed its last change. The tables' regions were subscribed to this often.
    Played(u64),
    /// The last client has gone, and the next gets the trace from its start.
    Rewound,
}

impl fmt::Display for Cue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Playing(end) => write!(f, "playing {}", end.0),
            Self::Played(subscriptions) => write!(f, "played {subscriptions}"),
            Self::Rewound => write!(f, "rewound"),
        }
    }
}

/// One playing of the trace.
#[derive(Clone, Copy)]
pub(super) struct Take {
    /// Above every resolved ts that was sent before, and below every ts of the trace.
    pub(super) base: u64,
    pub(super) end: u64,
    pub(super) began: Instant,
}

#[derive(Default)]
struct Audience {
    streams: usize,
    /// Those that were open when the take began, and have not reached its end.
    unfinished: usize,
    /// To regions of the first tables, and how many different regions that makes.
    subscriptions: u64,
    regions: usize,
}

/// Serves a trace for as long as it lives. Each stream gets the changes of its own subscriptions, at its own speed.
///
/// There are no incremental scans, so a region with changes can be subscribed to only before the replay begins.
pub struct Replay {
    pub(super) trace: Trace,
    pub(super) rows: Rows,
    pub(super) jobs: Vec<Mutation>,
    /// The id and leader of each region: those of the tables in key order, then that of the job table.
    pub(super) regions: Vec<(u64, u64)>,
    pub(super) positions: FxHashMap<u64, usize>,
    /// The time between two rounds of resolved timestamps before and after the replay.
    pub(super) idle_interval: Duration,
    pub(super) take: watch::Sender<Option<Take>>,
    catalog: Catalog,
    cluster: Cluster,
    start: Ts,
    audience: Mutex<Audience>,
    cues: mpsc::Sender<Cue>,
}

impl Replay {
    /// Sets an empty cluster up for `trace`.
    pub async fn install(
        cluster: &Cluster,
        trace: Trace,
        idle_interval: Duration,
    ) -> Result<(Arc<Self>, mpsc::Receiver<Cue>)> {
        trace.validate()?;
        let Recorded { catalog, bootstrap, jobs } = catalog::record(&trace, cluster.now())?;
        cluster.advance_gc(cluster.commit(bootstrap).await?);

        let (rows, parts) = (Rows::new(&trace), trace.regions_per_table);
        let first_key = |region| rows::key(region / parts, rows.first_id(region));
        for region in 0..all_tables(&trace) * parts {
            cluster.split_at(if region % parts == 0 {
                table_prefix(table_id(region / parts))
            } else {
                first_key(region)
            });
        }
        cluster.split_at(table_prefix(JOB_TABLE));
        // The first region holds the meta keys.
        let regions: Vec<_> = cluster.regions().iter().skip(1).map(|region| (region.id, region.leader)).collect();
        if trace.held {
            // A client that looks for what holds the resolved ts must find a live lock. Only one that writes can.
            let locked = Vec::from_iter((0..trace.tables * parts).map(|region| Mutation::delete(first_key(region))));
            cluster.begin().with_ttl(LOCK_TTL).prewrite(&locked)?;
        }

        let (cues, unread) = mpsc::channel(UNREAD_CUES);
        let replay = Arc::new(Self {
            positions: regions.iter().enumerate().map(|(position, (id, _))| (*id, position)).collect(),
            take: watch::Sender::new(None),
            cluster: cluster.clone(),
            start: cluster.now(),
            audience: Mutex::default(),
            trace,
            rows,
            jobs,
            regions,
            idle_interval,
            catalog,
            cues,
        });
        cluster.serve_recording(Arc::<Self>::downgrade(&replay));
        Ok((replay, unread))
    }

    /// A ts at which the tables exist and no change has been made.
    pub fn start_ts(&self) -> Ts {
        self.start
    }

    /// Begins the replay, unless it has begun or there is no client.
    pub fn play(&self) {
        let mut audience = self.audience.lock();
        if audience.streams == 0 || self.take.borrow().is_some() {
            return;
        }
        audience.unfinished = audience.streams;
        let base = self.cluster.now();
        let end = Ts(base.0 + (self.trace.batches() + self.jobs.len() as u64 + 1) * self.trace.ts_step());
        if self.trace.rows_per_second.is_none() {
            self.cluster.advance_clock(end.since(base));
        }
        self.take.send_replace(Some(Take { base: base.0, end: end.0, began: Instant::now() }));
        self.announce(Cue::Playing(end));
    }

    /// The regions of the tables that exist at the start.
    pub(super) fn first_regions(&self) -> usize {
        (self.trace.tables * self.trace.regions_per_table) as usize
    }

    /// PD's time, and the take if it began before that.
    pub(super) fn now(&self) -> (u64, Option<Take>) {
        let _audience = self.audience.lock();
        (self.cluster.now().0, *self.take.borrow())
    }

    /// Counts a stream in. Returns whether it has come in time for the take.
    pub(super) fn enter(&self) -> bool {
        let mut audience = self.audience.lock();
        audience.streams += 1;
        self.take.borrow().is_none()
    }

    pub(super) fn count_subscription(&self, is_new_region: bool) {
        let mut audience = self.audience.lock();
        audience.subscriptions += 1;
        audience.regions += usize::from(is_new_region);
        let is_complete = audience.regions == self.first_regions();
        drop(audience);
        if is_complete && !self.trace.manual_start {
            self.play();
        }
    }

    pub(super) fn finish(&self) {
        let mut audience = self.audience.lock();
        audience.unfinished -= 1;
        if audience.unfinished == 0 {
            self.announce(Cue::Played(audience.subscriptions));
        }
    }

    pub(super) fn leave(&self) {
        let mut audience = self.audience.lock();
        audience.streams -= 1;
        if audience.streams == 0 {
            *audience = Audience::default();
            self.take.send_replace(None);
            self.announce(Cue::Rewound);
        }
    }

    fn announce(&self, cue: Cue) {
        // Nobody has to listen.
        let _ = self.cues.try_send(cue);
    }
}

impl Recording for Replay {
    fn feed(
        self: Arc<Self>,
        store: u64,
        requests: Streaming<ChangeDataRequest>,
    ) -> BoxStream<'static, Result<Vec<u8>, Status>> {
        let next = |mut player: Player| async move { Some((player.next_message().await.transpose()?, player)) };
        futures::stream::unfold(Player::new(self, store, requests), next).boxed()
    }

    fn scan(&self, range: &KeyRange, limit: usize) -> Vec<(Bytes, Bytes)> {
        self.catalog.scan(range, limit)
    }
}
