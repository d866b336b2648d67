//! What the testbed offers to other projects, as a client sees it.

use std::time::Duration;

use tiderace_common::mock::{row_batch, row_texts};
use tiderace_common::schema::TableBuilder;
use tiderace_common::{ErrorKind, RawChange, Result, Span, Ts};
use tiderace_testbed::{Options, Table, Testbed, Transaction, Value};
use tiderace_tikv::TikvCluster;

fn items() -> Table {
    let table = Table::new("shop", "items").with_column("id", "bigint").with_column("price", "decimal(8,2)");
    table.with_column("state", "enum('new','sold')").with_primary_key(["id"])
}

fn item(id: i64, state: &str) -> [Value; 3] {
    [id.into(), 19.9.into(), state.into()]
}

/// The rows of [`items`] at `ts`, read over gRPC and decoded by the product.
async fn read(testbed: &Testbed, more_columns: &[&str], ts: Ts) -> Vec<String> {
    let id = testbed.table_id(&items()).await.unwrap();
    let columns = ["id BIGINT", "price DECIMAL(8,2)", "state ENUM('new','sold')"];
    let table = TableBuilder::new(id.0, "shop", "items").columns(&columns).columns(more_columns).primary_key(&["id"]);
    let client = TikvCluster::connect(tiderace_tikv::Options::new([testbed.pd_url()])).await.unwrap();
    let pairs = client.snapshot_reader().scan(Span::whole(id).range(), ts, 9).await.unwrap();
    let changes: Vec<_> = pairs.into_iter().map(|(key, value)| RawChange::new(ts, ts.prev(), key, value, "")).collect();
    let batch = row_batch(&table.build(), &changes);
    batch.iter().map(|change| row_texts(change.after().unwrap()).join(" ")).collect()
}

#[tokio::test]
async fn client_reads_what_was_written_through_each_ddl() {
    let (testbed, items) = (Testbed::start(Options::default().with_stores(1)).await.unwrap(), items());
    testbed.create_table(&items).await.unwrap();
    let mut both = Transaction::new();
    both.insert(&items, item(1, "new")).insert(&items, item(2, "new"));
    let inserted = testbed.commit(&both).await.unwrap();
    let mut sale = Transaction::new();
    sale.update(&items, item(1, "new"), item(3, "sold")).delete(&items, item(2, "new"));
    let sold = testbed.commit(&sale).await.unwrap();
    assert_eq!(read(&testbed, &[], inserted).await, ["1 19.90 new", "2 19.90 new"]);
    assert_eq!(read(&testbed, &[], sold).await, ["3 19.90 sold"]);

    testbed.add_column(&items, "note", "text").await.unwrap();
    let noted = [4.into(), Value::NULL, "new".into(), "dented".into()];
    let ts = testbed.commit(Transaction::new().insert(&items, noted)).await.unwrap();
    assert_eq!(read(&testbed, &["note TEXT"], ts).await, ["3 19.90 sold NULL", "4 NULL new dented"]);
    testbed.drop_column(&items, "note").await.unwrap();
    testbed.commit(&both).await.unwrap();
    assert_eq!(testbed.count_rows(&items).await, Ok(4));

    let truncated = testbed.truncate_table(&items).await.unwrap();
    assert_eq!(read(&testbed, &[], truncated).await, [""; 0]);
    testbed.drop_table(&items).await.unwrap();
    testbed.create_table(&items).await.unwrap();
}

#[track_caller]
fn refused<T: std::fmt::Debug>(outcome: Result<T>, cause: &str) {
    let error = outcome.unwrap_err();
    assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains(cause), "{error}");
}

#[tokio::test]
async fn what_does_not_fit_is_refused_with_the_reason_and_writes_nothing() {
    let (testbed, items) = (Testbed::start(Options::default()).await.unwrap(), items());
    let insert = async |row: Vec<Value>| {
        testbed.commit(Transaction::new().insert(&items, item(1, "new")).insert(&items, row)).await
    };
    refused(insert(item(2, "new").into()).await, "no database");
    refused(testbed.create_table(&Table::new("shop", "t")).await, "needs a column");
    refused(testbed.create_table(&items.clone().with_column("ID", "int")).await, "\"ID\" exists");
    refused(testbed.create_table(&items.clone().with_primary_key(["key"])).await, "primary key");
    testbed.create_table(&items).await.unwrap();
    refused(testbed.create_table(&items).await, "exists");
    refused(insert(vec![2.into()]).await, "1 values for 3 columns");
    refused(insert(item(2, "lost").into()).await, "in `shop`.`items`: column \"state\"");
    refused(insert(vec![Value::NULL; 3]).await, "cannot be NULL");
    refused(testbed.add_column(&items, "price", "int").await, "exists");
    refused(testbed.drop_column(&items, "id").await, "can be dropped");
    refused(testbed.run_workload(async {}).await, "\"shop\" exists");
    assert_eq!(testbed.count_rows(&items).await, Ok(0));

    refused(Testbed::start(Options::default().with_stores(usize::MAX)).await, "at most 256");
    refused(Testbed::start(Options::default().with_resolved_ts_interval(Duration::MAX)).await, "at most a day");
    let taken = testbed.pd_url().trim_start_matches("http://").parse().unwrap();
    let error = Testbed::start(Options::default().with_address(taken)).await.unwrap_err();
    assert!(error.is_retryable() && error.to_string().contains(&format!("cannot listen on {taken}: ")), "{error}");
}

#[tokio::test]
async fn workload_fills_its_shop_before_it_stops_even_under_chaos() {
    let testbed = Testbed::start(Options::default().with_chaos(1)).await.unwrap();
    testbed.run_workload(async {}).await.unwrap();
    assert_eq!(testbed.count_rows(&Table::new("shop", "products")).await, Ok(3));
}
