//! Commits transactions through `tikv-client`, reads them back, and resolves the locks of two that it leaves half done.
//!
//! `official-client PD_ADDRESS HEX_PREFIX` writes keys that are the prefix and one more byte, below 100. For each
//! committed change it prints `COMMIT_TS,KEY,VALUE,OLD_VALUE`, with bytes in hex and nothing for an absent value.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tikv_client::{CheckLevel, Timestamp, TimestampExt, Transaction, TransactionClient, TransactionOptions};

const KEYS: u8 = 100;
const LOCK_POLL: Duration = Duration::from_millis(100);

type Rows = BTreeMap<Vec<u8>, Vec<u8>>;
/// A key's last byte, and its new value unless it is deleted.
type Write = (u8, Option<Vec<u8>>);

struct Session {
    client: TransactionClient,
    prefix: Vec<u8>,
    /// What the cluster must hold as of each commit.
    history: Vec<(Timestamp, Rows)>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let [_, pd, prefix] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: official-client PD_ADDRESS HEX_PREFIX");
    };
    let client = TransactionClient::new(vec![pd]).await?;
    let history = vec![(client.current_timestamp().await?, Rows::new())];
    let mut session = Session { client, prefix: hex::decode(prefix)?, history };

    session.commit(options(), &puts(0..KEYS, "first")).await.context("two-phase commit")?;
    session.commit(options(), &[(3, None), (4, Some(b"short".into())), (90, None)]).await.context("deletes")?;
    session.commit(options().try_one_pc(), &puts(3..4, "one phase")).await.context("one-phase commit")?;
    session.commit(options().use_async_commit(), &puts(20..80, "async")).await.context("async commit")?;
    session.lose_a_conflict().await.context("a write conflict")?;
    session.abandon_after_prewrite().await.context("locks that never commit")?;
    session.abandon_secondaries().await.context("locks of a committed primary")?;
    for (ts, rows) in &session.history {
        session.expect(ts, rows).await.context("reading the past")?;
    }
    Ok(())
}

fn options() -> TransactionOptions {
    TransactionOptions::new_optimistic().drop_check(CheckLevel::None)
}

/// Values too long to be kept in a lock.
fn puts(numbers: Range<u8>, text: &str) -> Vec<Write> {
    numbers.map(|number| (number, Some(format!("{text:>300} {number}").into()))).collect()
}

impl Session {
    fn key(&self, number: u8) -> Vec<u8> {
        [&self.prefix[..], &[number]].concat()
    }

    fn latest(&self) -> Rows {
        self.history.last().map(|(_, rows)| rows.clone()).unwrap_or_default()
    }

    async fn begin(&self, options: TransactionOptions, writes: &[Write]) -> Result<Transaction> {
        let mut txn = self.client.begin_with_options(options).await?;
        for (number, value) in writes {
            match value {
                Some(value) => txn.put(self.key(*number), value.clone()).await?,
                None => txn.delete(self.key(*number)).await?,
            }
        }
        Ok(txn)
    }

    async fn commit(&mut self, options: TransactionOptions, writes: &[Write]) -> Result<()> {
        let mut txn = self.begin(options, writes).await?;
        self.finish(&mut txn, writes).await?;
        self.read_back().await
    }

    async fn finish(&mut self, txn: &mut Transaction, writes: &[Write]) -> Result<()> {
        let commit_ts = txn.commit().await?.context("the commit has no timestamp")?;
        let mut rows = self.latest();
        for (number, value) in writes {
            let key = self.key(*number);
            let old_value = match value {
                Some(value) => rows.insert(key.clone(), value.clone()),
                None => rows.remove(&key),
            };
            let fields = [Some(key), value.clone(), old_value].map(|bytes| hex::encode(bytes.unwrap_or_default()));
            println!("{},{}", commit_ts.version(), fields.join(","));
        }
        self.history.push((commit_ts, rows));
        Ok(())
    }

    async fn read_back(&self) -> Result<()> {
        self.expect(&self.client.current_timestamp().await?, &self.latest()).await
    }

    /// Reads every key singly, in a batch and by a scan. The single reads resolve the locks that they meet.
    async fn expect(&self, ts: &Timestamp, rows: &Rows) -> Result<()> {
        let keys = || (0..KEYS).map(|number| self.key(number));
        // A snapshot caches what it has read.
        let snapshot = || self.client.snapshot(ts.clone(), options());
        let at = ts.version();
        for key in keys() {
            ensure!(snapshot().get(key.clone()).await?.as_ref() == rows.get(&key), "{key:?} differs at {at}");
        }
        let batch: Rows = snapshot().batch_get(keys()).await?.map(|pair| (pair.0.into(), pair.1)).collect();
        ensure!(batch == *rows, "a batch differs at {at}");
        let scan = snapshot().scan(self.key(0)..self.key(KEYS), KEYS.into()).await?;
        ensure!(scan.map(|pair| (Vec::from(pair.0), pair.1)).eq(rows.clone()), "a scan differs at {at}");
        Ok(())
    }

    async fn locks_of(&self, txn: &Transaction) -> Result<Vec<tikv_client::ProtoLockInfo>> {
        let now = self.client.current_timestamp().await?;
        let mut locks = self.client.scan_locks(&now, self.key(0)..self.key(KEYS), KEYS.into()).await?;
        locks.retain(|lock| lock.lock_version == txn.start_timestamp().version());
        Ok(locks)
    }

    async fn lose_a_conflict(&mut self) -> Result<()> {
        let mut loser = self.begin(options(), &puts(7..8, "loser")).await?;
        self.commit(options(), &puts(7..8, "winner")).await?;
        let error = loser.commit().await.err().context("both transactions committed")?;
        ensure!(format!("{error:?}").contains("conflict: Some"), "{error:?}");
        self.read_back().await
    }

    async fn abandon_after_prewrite(&mut self) -> Result<()> {
        let writes = puts(10..60, "abandoned");
        let mut txn = self.begin(options(), &writes).await?;
        fail::cfg("after-prewrite", "1*return").map_err(anyhow::Error::msg)?;
        ensure!(txn.commit().await.is_err(), "the commit went on after its prewrite");
        let locks = self.locks_of(&txn).await?;
        ensure!(locks.len() == writes.len(), "{} locks are left of {}", locks.len(), writes.len());
        // Its heartbeats end with it.
        let start_ts = txn.start_timestamp();
        drop(txn);
        let expiry = start_ts.physical + i64::try_from(locks[0].lock_ttl)?;
        while self.client.current_timestamp().await?.physical <= expiry {
            tokio::time::sleep(LOCK_POLL).await;
        }
        self.read_back().await
    }

    async fn abandon_secondaries(&mut self) -> Result<()> {
        let writes = puts(10..60, "primary only");
        let mut txn = self.begin(options(), &writes).await?;
        fail::cfg("before-commit-secondary", "return(0)").map_err(anyhow::Error::msg)?;
        self.finish(&mut txn, &writes).await?;
        let left = self.locks_of(&txn).await?.len();
        ensure!(left == writes.len() - 1, "{left} locks are left of {}", writes.len());
        self.read_back().await?;
        ensure!(self.locks_of(&txn).await?.is_empty(), "reading left locks behind");
        Ok(())
    }
}
