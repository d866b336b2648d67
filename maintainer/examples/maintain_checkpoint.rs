//! Plays the dispatchers of two tables, and shows that the saved checkpoint is that of the slower one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tiderace_common::mock::{FakeMetadata, FakePd, FakeSchemaStore, FakeTransport};
use tiderace_common::schema::TableBuilder;
use tiderace_common::{Changefeed, MetadataStore, Order, Position, Reports, Stage, Status, TableId, Transport, Ts};
use tiderace_maintainer::{Maintainer, MaintainerOptions, Progress, Services};
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

const START: Ts = Ts(10);
const PATIENCE: Duration = Duration::from_secs(30);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let table = |id, name| TableBuilder::new(id, "shop", name).column("id int").primary_key(&["id"]).build();
    let schemas = FakeSchemaStore::new([table(100, "item"), table(101, "sale")]);
    schemas.resolve(Ts(99));
    let (metadata, transport) = (Arc::new(FakeMetadata::default()), Arc::new(FakeTransport::new("here".into())));
    let services = Services::new(Arc::new(FakePd::default()), Arc::new(schemas), metadata.clone(), transport.clone());

    let changefeed = Arc::new(Changefeed::new("example".parse()?));
    let (id, mut orders) = (&changefeed.id, transport.listen_for_orders(&changefeed.id));
    let term = metadata.begin_term(id, START).await?;
    let ((publisher, mut progress), (stop, stopped)) = (watch::channel(Progress::default()), oneshot::channel::<()>());
    let maintainer = Maintainer::new(changefeed.clone(), term, services, MaintainerOptions::default(), publisher);
    let running = tokio::spawn(maintainer.run(async { _ = stopped.await }));

    // The trigger has no rows. It sees the DDL that adds and drops tables.
    let mut flushed = BTreeMap::from([(TableId::TRIGGER, Ts(90)), (TableId(100), Ts(70)), (TableId(101), Ts(40))]);
    while !flushed.is_empty() {
        for (dispatcher, order) in timeout(PATIENCE, orders.recv()).await?.ok_or("the mailbox is closed")?.orders {
            let Order::Start { span, .. } = order else { continue };
            let Some(ts) = flushed.remove(&span.table()) else { continue };
            println!("dispatcher {dispatcher} is started for table {}, and flushes up to {ts}", span.table());
            let status = Status::new(dispatcher, Position::ddl(ts), Stage::Running);
            let reports = Reports::new(transport.node(), term.epoch).with_statuses(vec![status]);
            transport.send_reports(&transport.node(), id, reports).await?;
        }
    }
    timeout(PATIENCE, progress.wait_for(|progress| progress.checkpoint > START)).await??;
    drop(stop);
    running.await??;

    let saved = metadata.checkpoint(id).await?.ok_or("nothing is saved")?;
    println!("the saved checkpoint is {saved}");
    assert_eq!(saved, Ts(40));
    Ok(())
}
