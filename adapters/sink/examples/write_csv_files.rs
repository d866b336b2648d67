//! Writes three changes to a directory as CSV, and reads the file back.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::{env, fs, process};

use tiderace_common::mock::{row_batch, row_change};
use tiderace_common::schema::TableBuilder;
use tiderace_common::{RowWrite, Ts};
use tiderace_sink::{SinkConfig, SinkContext, SinkSettings};

const EXPECTED: [&str; 3] =
    [r#""I","item","shop",1,"paddle""#, r#""U","item","shop",1,"oar""#, r#""D","item","shop",1,"oar""#];

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let directory = env::temp_dir().join(format!("write-csv-files-{}", process::id()));
    fs::create_dir(&directory)?;
    let written = write_and_read(&directory).await;
    fs::remove_dir_all(&directory)?;

    let written = written?;
    print!("{written}");
    assert!(written.lines().eq(EXPECTED), "the file holds other records");
    Ok(())
}

async fn write_and_read(directory: &Path) -> Result<String, Box<dyn Error>> {
    let mut settings = SinkSettings::default();
    settings.date_separator = Some("none".into());
    let config = SinkConfig::parse(&format!("file://{}?protocol=csv", directory.display()), &settings)?;
    let sink = config.open(SinkContext::new("default", "example".parse()?)).await?;

    let table = TableBuilder::new(100, "shop", "item").columns(&["id bigint", "name varchar(32)"]);
    let table = table.primary_key(&["id"]).version(Ts(5)).build();
    let changes = [
        row_change(&table, Ts(10), None, Some(&["1", "paddle"])),
        row_change(&table, Ts(20), Some(&["1", "paddle"]), Some(&["1", "oar"])),
        row_change(&table, Ts(30), Some(&["1", "oar"]), None),
    ];
    sink.write_rows(&[RowWrite::new(Arc::new(row_batch(&table, &changes)), false)]).await?;
    sink.close().await;

    // A table has a directory for each version, whose index names its last file.
    let version = directory.join("shop/item/5");
    let file = version.join(fs::read_to_string(version.join("meta/CDC.index"))?.trim_end());
    println!("{}:", file.display());
    Ok(fs::read_to_string(file)?)
}
