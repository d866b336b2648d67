//! Where the event store leaves news for a session, without ever waiting for it.

use parking_lot::Mutex;
use tiderace_common::{Error, ReadProgress, ReaderId, StoreListener};
use tokio::sync::Notify;

/// Progress is merged per reader whenever it has doubled past this, so the inbox is bounded by the readers.
const MERGE_ABOVE: usize = 4096;

#[derive(Default)]
pub(crate) struct Inbox {
    news: Mutex<News>,
    arrived: Notify,
}

#[derive(Default)]
pub(crate) struct News {
    pub progress: Vec<ReadProgress>,
    pub failures: Vec<(ReaderId, Error)>,
    merged: usize,
}

impl Inbox {
    /// Waits for news and takes all of it. Cancel-safe.
    pub(crate) async fn take(&self) -> News {
        self.arrived.notified().await;
        let mut news = std::mem::take(&mut *self.news.lock());
        // In the order of their ids, the streams are walked through memory in order, here and downstream.
        news.merge();
        news
    }
}

impl News {
    fn merge(&mut self) {
        self.progress.sort_by_key(|progress| progress.reader);
        self.progress.dedup_by(|next, kept| {
            let same = next.reader == kept.reader;
            if same {
                kept.resolved = kept.resolved.max(next.resolved);
                kept.last_commit = kept.last_commit.max(next.last_commit);
            }
            same
        });
        self.merged = self.progress.len();
    }
}

impl StoreListener for Inbox {
    fn advanced(&self, progress: &[ReadProgress]) {
        let mut news = self.news.lock();
        if news.progress.len() > 2 * news.merged.max(MERGE_ABOVE) {
            news.merge();
        }
        news.progress.extend_from_slice(progress);
        self.arrived.notify_one();
    }

    fn failed(&self, reader: ReaderId, error: Error) {
        self.news.lock().failures.push((reader, error));
        self.arrived.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use tiderace_common::Ts;

    use super::*;

    #[tokio::test]
    async fn unread_progress_stays_bounded_and_keeps_the_highest() {
        let inbox = Inbox::default();
        for ts in (0..100_000).rev() {
            inbox.advanced(&[ReadProgress::new(ReaderId(1), Ts(ts), Ts(ts / 2))]);
        }
        assert!(inbox.news.lock().progress.len() <= 2 * MERGE_ABOVE + 1);
        let progress = inbox.take().await.progress;
        assert_eq!(progress, [ReadProgress::new(ReaderId(1), Ts(99_999), Ts(49_999))]);
    }
}
