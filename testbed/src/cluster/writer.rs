//! Takes a whole transaction through its steps, as TiDB's client does.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tiderace_common::Ts;
use tokio::task::coop::consume_budget;
use tokio::time::Instant;

use super::chaos::{self, Ending, Plan, Protocol};
use super::{Error, Mutation, Result, Shared, Transaction};

/// TiDB cuts prewrites at this size.
const BATCH_BYTES: usize = 16 << 10;
const LOCK_TTL: Duration = Duration::from_secs(20);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
const CONFLICT_DEADLINE: Duration = Duration::from_secs(30);
const MAX_BACKOFF: Duration = Duration::from_millis(50);

pub(super) async fn commit(shared: &Arc<Shared>, mut mutations: Vec<Mutation>, source: u64) -> Result<Ts> {
    // The sort is stable, so the last mutation of a key comes first and survives.
    mutations.reverse();
    mutations.sort_by(|a, b| a.key.cmp(&b.key));
    mutations.dedup_by(|a, b| a.key == b.key);
    if mutations.is_empty() {
        return Ok(Ts(shared.state.lock().clock.next()));
    }
    let deadline = Instant::now() + CONFLICT_DEADLINE;
    let mut backoff = Duration::from_millis(1);
    loop {
        let plan = chaos::plan(&mut shared.state.lock(), &mutations, source);
        match attempt(shared, &mutations, source, &plan).await {
            Err(Error::Conflict { .. }) if Instant::now() < deadline => {
                tokio::time::sleep(backoff).await;
                backoff = MAX_BACKOFF.min(backoff * 2);
            }
            Ok(commit_ts) => {
                chaos::committed(&mut shared.state.lock(), &plan, &mutations);
                return Ok(commit_ts);
            }
            failed => return failed,
        }
    }
}

async fn attempt(shared: &Arc<Shared>, mutations: &[Mutation], source: u64, plan: &Plan) -> Result<Ts> {
    consume_budget().await;
    // Async locks can be finished only once they expire. Others must not expire before their primary commits.
    let expires = matches!((plan.protocol, plan.ending), (Protocol::Async { .. }, Ending::Abandon));
    let ttl = if expires { chaos::ABANDONED_TTL } else { LOCK_TTL };
    let mut txn = Transaction::begin(shared, plan.start_ts).with_ttl(ttl).with_source(source);
    let prewritten = match plan.protocol {
        Protocol::OnePhase => return txn.commit_one_phase(mutations),
        Protocol::Async { min_commit_ts } => txn.prewrite_async(mutations, Ts(min_commit_ts)).map(drop),
        protocol => prewrite(&mut txn, mutations, protocol).await,
    };
    if let Err(error) = prewritten {
        txn.rollback()?;
        return Err(error);
    }
    if plan.ending == Ending::Abandon
        && let Some(commit_ts) = txn.decided()
    {
        return Ok(commit_ts);
    }
    let commit_ts = txn.commit_primary()?;
    while plan.ending == Ending::Finish && txn.resolve_some(commit_ts)? {
        consume_budget().await;
    }
    Ok(commit_ts)
}

async fn prewrite(txn: &mut Transaction, mutations: &[Mutation], protocol: Protocol) -> Result<()> {
    let mut last_heartbeat = Instant::now();
    for batch in batches(mutations) {
        match protocol {
            Protocol::Pipelined => {
                txn.flush(&batch.iter().enumerate().map(|(index, last)| draft(index, last)).collect::<Vec<_>>())?;
                txn.flush(batch)?;
            }
            Protocol::Pessimistic => {
                txn.lock_pessimistic(&batch.iter().map(|mutation| mutation.key.clone()).collect::<Vec<_>>())?;
                txn.prewrite(batch)?;
            }
            _ => txn.prewrite(batch)?,
        }
        if last_heartbeat.elapsed() > HEARTBEAT_INTERVAL {
            txn.heartbeat(LOCK_TTL)?;
            last_heartbeat = Instant::now();
        }
        consume_budget().await;
    }
    match protocol {
        Protocol::Heartbeat => txn.heartbeat(LOCK_TTL * 2),
        Protocol::LockOnly => txn.prewrite_lock_only(&[chaos::beside(&mutations[0].key, 0)]),
        _ => Ok(()),
    }
}

/// What an earlier flush wrote to the key: every other put was a delete, and the rest had another value.
fn draft(index: usize, last: &Mutation) -> Mutation {
    let deleted = last.value.is_some() && index % 2 == 1;
    Mutation { key: last.key.clone(), value: (!deleted).then_some(Bytes::from_static(chaos::JUNK)) }
}

fn batches(mutations: &[Mutation]) -> impl Iterator<Item = &[Mutation]> {
    let mut bytes = 0;
    mutations.split_inclusive(move |mutation| {
        bytes += mutation.size();
        let full = bytes >= BATCH_BYTES;
        if full {
            bytes = 0;
        }
        full
    })
}
