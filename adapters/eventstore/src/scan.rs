//! Reads one page for one reader.

use std::ops::ControlFlow;
use std::sync::Arc;

use tiderace_common::{ChangeKey, ChangePage, Error, ErrorKind, ReaderId, Result, SubscriptionId, Ts};

use crate::merge::{Merge, Source};
use crate::record::{self, Commits};
use crate::shard::State;
use crate::shared::Shared;

/// The most changes that a page makes room for in advance.
const PAGE_GUESS: usize = 1024;

pub(crate) struct Scan {
    pub(crate) subscription: SubscriptionId,
    pub(crate) reader: ReaderId,
    pub(crate) after: ChangeKey,
    pub(crate) until: Ts,
    pub(crate) max_bytes: usize,
}

/// Retryable, because a scan can lose a race with the end of its reader.
pub(crate) fn unknown_reader(reader: ReaderId) -> Error {
    Error::unavailable(format_args!("reader {reader} is not registered with the event store"))
}

impl Scan {
    pub(crate) async fn run(self, shared: &Arc<Shared>, sources: Vec<Source>) -> Result<ChangePage> {
        if sources.iter().all(|source| matches!(source, Source::Memory(_))) {
            return self.read(shared, sources);
        }
        let shared = shared.clone();
        let page = tokio::task::spawn_blocking(move || self.read(&shared, sources));
        page.await.map_err(Error::unavailable)?
    }

    /// All that can hold the page. Later spills, merges and releases do not take it away.
    pub(crate) fn sources(&self, state: &mut State) -> Result<Vec<Source>> {
        let Self { subscription: id, reader, until, .. } = *self;
        let subscription = state.get(id).ok_or_else(|| unknown_reader(reader))?;
        if let Some(error) = &subscription.failure {
            return Err(Error::clone(error));
        }
        let attached = subscription.readers.iter().find(|attached| attached.id == reader);
        let attached = attached.ok_or_else(|| unknown_reader(reader))?;
        let wanted = Commits { min: self.after.commit_ts, max: until };
        if wanted.min <= attached.released {
            let message = format!(
                "changes committed at {} were asked for, but all up to {} are released",
                wanted.min, attached.released
            );
            return Err(Error::new(ErrorKind::Collected, message));
        }
        let resolved = subscription.progress(attached).resolved;
        if until > resolved {
            return Err(Error::invalid(format_args!(
                "changes up to {until} were asked for, but the resolved ts is {resolved}"
            )));
        }
        let mut sources = Vec::new();
        if wanted.min <= subscription.spilled {
            let on_disk = Commits { max: until.min(subscription.spilled), ..wanted };
            let segments = state.segments.iter().filter(|segment| segment.may_hold(id, on_disk));
            sources.extend(segments.cloned().map(Source::Disk));
        }
        state.update(id, |subscription| {
            if let Some(held) = &mut subscription.held {
                sources.extend(held.read(wanted, subscription.floor).map(Source::Memory));
            }
        });
        Ok(sources)
    }

    fn read(self, shared: &Shared, sources: Vec<Source>) -> Result<ChangePage> {
        let id = self.subscription;
        let expected = sources.iter().map(Source::known_records).sum::<usize>().min(PAGE_GUESS);
        let (mut changes, mut size) = (Vec::with_capacity(expected), 0);
        let merge = Merge::one_subscription(shared, sources, record::sort_key(id, &self.after));
        let more = merge.run(|record, buffer| {
            if record.subscription() != id || record.commit_ts() > self.until {
                return Ok(ControlFlow::Break(false));
            }
            if size >= self.max_bytes && !changes.is_empty() {
                return Ok(ControlFlow::Break(true));
            }
            let change = record.unpack(buffer);
            size += change.payload_size();
            changes.push(change);
            Ok(ControlFlow::Continue(()))
        });
        match more {
            Ok(more) => Ok(ChangePage::new(changes, more == Some(true))),
            Err(cause) if cause.lost_file().is_none() => Err(Error::unavailable(cause)),
            Err(cause) => {
                let error = Error::unavailable(cause).context("the event store lost changes");
                shared.shard(id).fail(id, &error);
                Err(error)
            }
        }
    }
}
