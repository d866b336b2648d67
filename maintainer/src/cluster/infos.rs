//! Follows the changefeeds' settings and states as they are stored.

use std::convert::Infallible;
use std::time::Duration;

use tiderace_common::{ChangefeedId, KEYSPACE, KeyChange};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::keys::Key;
use super::record::document;
use super::store::{UPDATES_DEPTH, follow};
use super::{ChangefeedInfo, Directory};

/// After an info in a newer format, which may go again.
const REFUSAL_PAUSE: Duration = Duration::from_secs(60);

impl Directory {
    /// Gives `see` the info of each changefeed, and again whenever it changes. A saved checkpoint is no change.
    ///
    /// Of the changes during an outage of the store, it gives only each changefeed's last.
    pub async fn follow_infos(&self, mut see: impl FnMut(&ChangefeedId, &ChangefeedInfo)) -> Infallible {
        let (sender, mut updates) = mpsc::channel(UPDATES_DEPTH);
        let prefix = format!("{}{KEYSPACE}/changefeed/info/", self.keys.base);
        let read = async {
            while let Some((_, changes)) = updates.recv().await {
                for change in changes {
                    if let KeyChange::Put(entry) = change
                        && let Some(Key::Info(name)) = self.keys.parse(&entry.key)
                        && let (Ok(info), _) = document(&entry)
                    {
                        see(&name.id, &info);
                    }
                }
            }
        };
        let following = async {
            loop {
                let refusal = follow(&*self.store, &self.keys, &prefix, &sender).await;
                tracing::error!("cannot follow the changefeeds: {refusal}");
                sleep(REFUSAL_PAUSE).await;
            }
        };
        tokio::join!(following, read).0
    }
}
