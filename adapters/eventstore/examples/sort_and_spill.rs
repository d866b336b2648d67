//! Feeds a store more changes than fit in its memory, newest first, and reads them back in order.

use std::error::Error;
use std::sync::Arc;

use tiderace_common::mock::FakeChangeSource;
use tiderace_common::{
    ChangeKey, EventStore, MemoryBudget, RawChange, ReadProgress, Reader, ReaderId, Span, StoreListener, TableId, Ts,
};
use tiderace_eventstore::{Options, SegmentStore};
use tokio::sync::watch;

const CHANGES: u64 = 10_000;
const MEMORY: usize = 256 << 10;

/// Keeps the highest resolved ts of the one reader.
struct Resolved(watch::Sender<Ts>);

impl StoreListener for Resolved {
    fn advanced(&self, progress: &[ReadProgress]) {
        for reader in progress {
            self.0.send_modify(|resolved| *resolved = reader.resolved.max(*resolved));
        }
    }

    fn failed(&self, reader: ReaderId, error: tiderace_common::Error) {
        panic!("reader {reader} has failed: {error}");
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let dir = std::env::temp_dir().join(format!("sort-and-spill-{}", std::process::id()));
    let source = FakeChangeSource::default();
    let store =
        SegmentStore::open(Arc::new(source.clone()), Options::new(&dir).with_memory(MemoryBudget::new(MEMORY)))?;
    let (reader, span) = (ReaderId(1), Span::whole(TableId(100)));
    let (listener, mut resolved) = watch::channel(Ts::ZERO);
    store.register(vec![Reader::new(reader, span.clone(), Ts::ZERO)], Arc::new(Resolved(listener))).await?;

    let insert = |row: u64| {
        let key = [&span.range().start[..], &row.to_be_bytes()].concat();
        RawChange::new(Ts(row + 1), Ts(row), key, format!("{row:>200}"), "")
    };
    let written: Vec<_> = (1..=CHANGES).map(insert).collect();
    source.commit(written.iter().rev().cloned().collect()).await;
    source.resolve(Ts(CHANGES + 1)).await;
    let until = *resolved.wait_for(|resolved| *resolved > Ts(CHANGES)).await?;
    let spilled = store.disk_usage().stored;
    println!(
        "{CHANGES} changes came newest first; with {} KiB of memory, {} KiB are on disk",
        MEMORY >> 10,
        spilled >> 10
    );

    let mut read: Vec<RawChange> = Vec::new();
    loop {
        let after = read.last().map_or(ChangeKey::after_commit(Ts::ZERO), RawChange::sort_key);
        let page = store.scan(reader, after, until, 64 << 10).await?;
        read.extend(page.changes);
        if !page.more {
            break;
        }
    }
    store.release(vec![(reader, until)]).await;
    assert!(spilled > 0 && read == written);
    println!("all {} were read back oldest first, up to ts {until}", read.len());

    // The store removes its files in the background, and leaves the directory.
    drop(store);
    let _ = std::fs::remove_dir_all(dir);
    Ok(())
}
