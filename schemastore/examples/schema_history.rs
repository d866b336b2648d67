//! Follows a table through an `ALTER TABLE`, and reads its definition on both sides of it.

use std::sync::Arc;

use tiderace_common::mock::FakeUpstream;
use tiderace_common::schema::TableBuilder;
use tiderace_common::{ActionType, SchemaStore, TableFilter, TableId};
use tiderace_schemastore::{Options, SchemaHistory};

const ITEM: TableId = TableId(100);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let item = TableBuilder::new(ITEM.0, "shop", "item").columns(&["id int", "name text"]).primary_key(&["id"]);
    let tidb = FakeUpstream::default();
    tidb.add_table(&item);
    let (pd, snapshots, changes) = (tidb.pd.clone(), tidb.snapshot.clone(), tidb.source.clone());
    let store = SchemaHistory::open(Arc::new(pd), Arc::new(snapshots), Arc::new(changes), Options::new("example"));
    let store = store.await?;

    let query = "ALTER TABLE item ADD COLUMN price INT";
    let altered = tidb.run_ddl(ActionType::ADD_COLUMN, query, &item.column("price int")).await;
    store.wait_resolved_above(altered.prev()).await?;

    for (ts, expected) in [(altered.prev(), &["id", "name"][..]), (altered, &["id", "name", "price"])] {
        let table = store.table_schemas(&[(ITEM, ts)]).await?.pop().flatten().ok_or("the table is missing")?;
        let columns: Vec<_> = table.columns().iter().map(|column| column.name()).collect();
        println!("at {ts}, {} has the columns {columns:?}", table.name());
        assert_eq!(columns, expected);
    }

    let mut ddls = store.next_ddls(&TableFilter::default(), &[(ITEM, altered.prev())]).await?;
    let ddl = ddls.next.pop().flatten().ok_or("the DDL is missing")?;
    println!("at {}, a downstream runs: {}", ddl.commit_ts, ddl.statements[0].query);
    assert_eq!((ddl.commit_ts, ddl.action), (altered, ActionType::ADD_COLUMN));

    Ok(store.close().await?)
}
