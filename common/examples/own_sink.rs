//! Implements `Sink`, and feeds it changes that are decoded from TiKV's bytes.

use std::sync::{Arc, Mutex};

use tiderace_common::mock::row_change;
use tiderace_common::rows::{Row, RowBatch};
use tiderace_common::schema::TableBuilder;
use tiderace_common::{DdlEvent, Error, Result, RowWrite, Sink, TimeZone, Ts, async_trait};

/// Keeps a line of text for each change.
#[derive(Default)]
struct Journal(Mutex<Vec<String>>);

#[async_trait]
impl Sink for Journal {
    async fn write_rows(&self, writes: &[RowWrite]) -> Result<()> {
        let mut lines = self.0.lock().map_err(Error::unavailable)?;
        for RowWrite { rows, .. } in writes {
            for change in rows.iter() {
                let [before, after] = [change.before(), change.after()].map(|row| row.map_or("nothing".into(), text));
                lines.push(format!("{} at {}: {before} -> {after}", rows.schema().name(), change.commit_ts()));
            }
        }
        Ok(())
    }

    async fn write_ddl(&self, ddl: &DdlEvent) -> Result<()> {
        let mut lines = self.0.lock().map_err(Error::unavailable)?;
        lines.extend(ddl.statements.iter().map(|statement| statement.query.clone()));
        Ok(())
    }
}

fn text(row: Row<'_>) -> String {
    let mut text = Vec::new();
    for (value, column) in row.iter().zip(row.layout().columns()) {
        text.extend(format!(" {}=", column.name()).bytes());
        value.write_text(column, &TimeZone::UTC, &mut text);
    }
    String::from_utf8_lossy(&text).trim_start().to_owned()
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let item = TableBuilder::new(100, "shop", "item").columns(&["id int", "price decimal(6,2)"]);
    let item = item.primary_key(&["id"]).build();
    let changes = [
        row_change(&item, Ts(10), None, Some(&["1", "3.5"])),
        row_change(&item, Ts(20), Some(&["1", "3.5"]), Some(&["1", "4"])),
    ];

    let mut rows = RowBatch::new(item.clone(), item.id());
    for change in &changes {
        let (before, after) = change.images();
        rows.push_encoded(change.commit_ts, change.start_ts, &change.key, before, after)?;
    }
    let journal = Journal::default();
    journal.write_rows(&[RowWrite::new(Arc::new(rows), false)]).await?;

    let lines = journal.0.into_inner().map_err(Error::unavailable)?;
    println!("{}", lines.join("\n"));
    let expected =
        ["`shop`.`item` at 10: nothing -> id=1 price=3.50", "`shop`.`item` at 20: id=1 price=3.50 -> id=1 price=4.00"];
    assert_eq!(lines, expected);
    Ok(())
}
