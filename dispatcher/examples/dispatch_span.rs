//! Plays a maintainer: starts one table's dispatcher, and waits until it reports its rows as durable.

use std::sync::Arc;
use std::time::Duration;

use tiderace_common::mock::{FakeEventService, FakeSink, FakeTransport, row_batch, row_change, row_texts};
use tiderace_common::schema::TableBuilder;
use tiderace_common::{Changefeed, DispatcherId, MaintainerEpoch, Order, Orders, Position, Span, Transport, Ts};
use tiderace_dispatcher::{DispatcherManager, DispatcherOptions};
use tokio::sync::oneshot;
use tokio::time::timeout;

const ID: DispatcherId = DispatcherId(1);
const EPOCH: MaintainerEpoch = MaintainerEpoch(1);
const START: Ts = Ts(1);
const RESOLVED: Ts = Ts(30);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let item = TableBuilder::new(100, "shop", "item").columns(&["id int", "name text"]).primary_key(&["id"]).build();
    let insert = |ts, row: [&str; 2]| row_change(&item, Ts(ts), None, Some(&row));
    let (events, sink) = (FakeEventService::default(), FakeSink::default());
    events.commit(row_batch(&item, &[insert(10, ["1", "tea"]), insert(20, ["2", "milk"])]));
    events.resolve(RESOLVED);

    let (changefeed, transport) = (Arc::new(Changefeed::new("example".parse()?)), FakeTransport::new("here".into()));
    let manager = DispatcherManager::new(
        changefeed.clone(),
        (transport.node(), EPOCH),
        Arc::new(events),
        Arc::new(sink.clone()),
        Arc::new(transport.clone()),
        DispatcherOptions::default(),
    );
    let (stop, stopped) = oneshot::channel::<()>();
    let running = tokio::spawn(manager.run(async { _ = stopped.await }));

    let mut reports = transport.listen_for_reports(&changefeed.id);
    let start = Order::start(Span::whole(item.id()), Position::ddl(START), START);
    transport.send_orders(&transport.node(), &changefeed.id, Orders::new(EPOCH, ID, START, vec![(ID, start)])).await?;
    let mut flushed = START;
    while flushed < RESOLVED {
        let report = timeout(Duration::from_secs(30), reports.recv()).await?.ok_or("the mailbox is closed")?;
        report.failure.map_or(Ok(()), Err)?;
        for status in report.statuses {
            flushed = status.flushed.checkpoint();
            println!("dispatcher {} is flushed up to {flushed}", status.id);
        }
    }
    drop(stop);
    running.await?;

    let writes = sink.rows();
    let changes = writes.iter().flat_map(|write| write.rows.iter());
    let rows: Vec<_> = changes.filter_map(|change| change.after()).map(row_texts).collect();
    println!("the sink has {rows:?}");
    assert_eq!(rows, [["1", "tea"], ["2", "milk"]]);
    Ok(())
}
