//! One changefeed's writers and positions, as its topic has them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use tiderace_common::{Error, ErrorKind, MaintainerEpoch, Result};
use tokio::time::Instant;
use uuid::Uuid;

use super::format::Note;
use super::marks::Marks;
use super::topic::Names;
use crate::kafka::client::{Cluster, Coordinator, Log, OpenTransactions};

const FENCED_AT_ONCE: usize = 16;
/// Writers that are struck off with one request.
const STRUCK_AT_ONCE: usize = 1000;
/// Taking over an id states one, though no transaction follows.
const ANY_TIMEOUT: Duration = Duration::from_secs(1);
/// After this, a reading starts from the beginning, since compaction may have dropped removals that it has not seen.
const READING_AGE: Duration = Duration::from_secs(600);

/// It is a copy of the topic as of the last reading, and changes in no other way.
pub(super) struct Ledger {
    cluster: Arc<Cluster>,
    names: Names,
    patience: Duration,
    log: Log,
    read_at: Instant,
    /// With the epochs of their terms.
    writers: BTreeMap<Uuid, u64>,
    marks: Marks,
}

impl Ledger {
    pub(super) fn new(cluster: Arc<Cluster>, names: Names, patience: Duration) -> Self {
        let log = Log::new(cluster.clone(), names.topic(), patience);
        Self {
            cluster,
            names,
            patience,
            log,
            read_at: Instant::now(),
            writers: BTreeMap::new(),
            marks: Marks::default(),
        }
    }

    pub(super) fn marks(&self) -> &Marks {
        &self.marks
    }

    /// Registers `writer`, fences its predecessors and only then reads their positions. Without an epoch, every other
    /// writer is a predecessor.
    ///
    /// `writer` has taken its transactional id already, and never takes it again. Of any two writers, the one that
    /// registers second sees the other. So however long one sleeps between two steps, it is either fenced for good or
    /// finds its successor here, before its first transaction.
    pub(super) async fn enter(&mut self, writer: Uuid, epoch: Option<MaintainerEpoch>) -> Result<()> {
        // So that it is not registered in a topic of a newer format.
        self.read(OpenTransactions::Pass).await?;
        let own = epoch.unwrap_or_default().0;
        self.read_after(Note::Writer(writer, Some(own)), OpenTransactions::Pass).await?;
        let mut others = self.writers.clone();
        others.remove(&writer);
        if let Some(later) = others.values().find(|other| epoch.is_some() && **other > own) {
            let cause = format_args!("the term with epoch {later} has taken over from this one, with epoch {own}");
            return Err(Error::new(ErrorKind::Fenced, cause));
        }
        others.retain(|_, other| epoch.is_none() || *other < own);
        let earlier: Vec<_> = others.into_keys().collect();
        let fences: Vec<_> = earlier.iter().map(|writer| self.fence(*writer)).collect();
        stream::iter(fences).buffer_unordered(FENCED_AT_ONCE).try_collect::<()>().await?;
        // Only now, since each of them also turns away the writers of yet earlier terms.
        for writers in earlier.chunks(STRUCK_AT_ONCE) {
            let entries: Vec<_> = writers.iter().map(|writer| Note::Writer(*writer, None).encode()).collect();
            self.log.append(&entries).await?;
        }
        self.read(OpenTransactions::Await).await
    }

    /// With [`OpenTransactions::Await`], it learns of every commit that was confirmed to any node before the call. That
    /// waits for this node's transaction too, so it must not be part of one.
    pub(super) async fn read(&mut self, open: OpenTransactions) -> Result<()> {
        self.read_after(Note::Reading, open).await
    }

    async fn fence(&self, writer: Uuid) -> Result<()> {
        let id = self.names.transactional_id(writer);
        Coordinator::new(self.cluster.clone(), id.clone(), self.patience).take_over(ANY_TIMEOUT).await?;
        tracing::info!(transactional_id = &*id, "fenced an earlier writer");
        Ok(())
    }

    async fn read_after(&mut self, note: Note, open: OpenTransactions) -> Result<()> {
        let Self { cluster, names, log, read_at, writers, marks, .. } = self;
        if std::mem::replace(read_at, Instant::now()).elapsed() > READING_AGE {
            log.rewind();
            (*writers, *marks) = Default::default();
        }
        let apply = |entry| {
            match Note::decode(&entry).map_err(|error| error.context(format_args!("the topic {}", names.topic())))? {
                Note::Writer(writer, Some(epoch)) => _ = writers.insert(writer, epoch),
                Note::Writer(writer, None) => _ = writers.remove(&writer),
                Note::Position(subject, Some(place)) => marks.raise(subject, place),
                Note::Position(subject, None) => marks.remove(&subject),
                Note::Reading => {}
            }
            Ok(())
        };
        let reading = async {
            let mark = log.append(&[note.encode()]).await?;
            log.read(mark, open, apply).await
        };
        // Half a reading leaves a copy that nothing may be decided by.
        cluster.health.or_fail(reading).await
    }
}
