//! Starts a stand-in TiDB cluster, and reads a table's rows and changes into a struct: once, and again after a restart.

use futures::TryStreamExt;
use serde::Deserialize;
use tiderace::{Changes, Operation, Options};
use tiderace_testbed::{Table, Testbed, Transaction};

#[derive(Debug, PartialEq, Deserialize)]
struct Item {
    id: u64,
    name: String,
    stock: Option<u32>,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let testbed = Testbed::start(Default::default()).await?;
    let items = Table::new("shop", "items").with_column("id", "bigint").with_primary_key(["id"]);
    let items = items.with_column("name", "varchar(64)").with_column("stock", "int");
    let item = |id: u64, name: &str, stock: Option<u32>| [id.into(), name.into(), stock.into()];
    testbed.create_table(&items).await?;
    testbed.commit(Transaction::new().insert(&items, item(1, "paddle", Some(3)))).await?;

    let data_dir = tempfile::tempdir()?;
    let options = Options::new([testbed.pd_url()], data_dir.path()).with_tables(["shop.*"]).with_initial_snapshot(true);
    let mut changes = Changes::start(options.clone()).await?;
    testbed.commit(Transaction::new().update(&items, item(1, "paddle", Some(3)), item(1, "paddle", Some(2)))).await?;
    let last = testbed.commit(Transaction::new().insert(&items, item(2, "tide chart", None))).await?;

    while let Some(change) = changes.try_next().await? {
        match change.operation() {
            Operation::Ddl { statement, .. } => println!("{}", statement.query),
            Operation::Snapshot(row) => println!("there was {:?}", row.deserialize::<Item>()?),
            Operation::Update { before, after } => {
                println!("{:?} became {:?}", before.deserialize::<Item>()?, after.deserialize::<Item>()?);
            }
            other => println!("{other:?}"),
        }
        if change.commit_ts() == last {
            break;
        }
        change.ack();
    }
    println!("stopped at {}, with the last change not acknowledged", changes.close().await?);

    let mut changes = Changes::start(options).await?;
    let change = changes.try_next().await?.ok_or("the stream has ended")?;
    let again: Item = change.after().ok_or("it is no row")?.deserialize()?;
    println!("so it comes again: {again:?}");
    assert_eq!(again, Item { id: 2, name: "tide chart".into(), stock: None });
    change.ack();
    assert!(changes.close().await? >= last);
    Ok(())
}
