//! Starts a stand-in cluster, and writes rows and DDL to it as a test would.

use std::error::Error;
use std::net::TcpStream;

use tiderace_testbed::{Options, Table, Testbed, Transaction};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let testbed = Testbed::start(Options::default()).await?;
    println!("PD listens at {}", testbed.pd_url());
    TcpStream::connect(testbed.pd_url().trim_start_matches("http://"))?;

    let items = Table::new("shop", "items").with_column("id", "bigint").with_column("name", "varchar(64)");
    let items = items.with_primary_key(["id"]);
    let created = testbed.create_table(&items).await?;
    println!("{created}: created shop.items as table {}", testbed.table_id(&items).await?);

    let mut delivery = Transaction::new();
    for (id, name) in [(1, "paddle"), (2, "dry bag"), (3, "chart")] {
        delivery.insert(&items, [id.into(), name.into()]);
    }
    let inserted = testbed.commit(&delivery).await?;
    println!("{inserted}: inserted three rows");

    let altered = testbed.add_column(&items, "price", "decimal(8,2)").await?;
    println!("{altered}: added a column");
    let unpriced = |id: i64, name: &str| [id.into(), name.into(), None::<f64>.into()];
    let mut sale = Transaction::new();
    sale.update(&items, unpriced(1, "paddle"), [1.into(), "paddle".into(), "249.00".into()]);
    sale.delete(&items, unpriced(3, "chart"));
    let sold = testbed.commit(&sale).await?;
    let rows = testbed.count_rows(&items).await?;
    println!("{sold}: updated a row and deleted one, which leaves {rows}");

    assert!(created < inserted && inserted < altered && altered < sold);
    assert_eq!(rows, 2);
    testbed.shutdown().await;
    Ok(())
}
