//! Rows for tests, written as text.

use std::sync::Arc;

use tiderace_common::rows::RowBatch;
use tiderace_common::schema::TableSchema;
use tiderace_common::value::OwnedValue;
use tiderace_common::{RowWrite, Ts};

/// Each change is a commit ts and `+new`, `-old` or `old>new`. An image is its values with `|` between them.
pub(crate) fn write(table: &Arc<TableSchema>, changes: &[impl AsRef<str>]) -> RowWrite {
    let image = |text: &str| -> Vec<OwnedValue> {
        let value = |(column, text)| match text {
            "NULL" => OwnedValue::null(),
            text => OwnedValue::parse(column, text).expect(text),
        };
        table.columns().iter().zip(text.split('|')).map(value).collect()
    };
    let mut batch = RowBatch::new(table.clone(), table.id());
    for change in changes {
        let (ts, change) = change.as_ref().split_once(' ').unwrap();
        let images = match change.split_at(1) {
            ("+", new) => [None, Some(image(new))],
            ("-", old) => [Some(image(old)), None],
            _ => change.split_once('>').map(|(old, new)| [Some(image(old)), Some(image(new))]).unwrap(),
        };
        let [old, new] = images
            .each_ref()
            .map(|row| row.as_ref().map(|row| row.iter().map(OwnedValue::as_value).collect::<Vec<_>>()));
        let ts = Ts(ts.parse().unwrap());
        batch.push_values(ts, ts.prev(), b"", old.as_deref(), new.as_deref()).unwrap();
    }
    RowWrite::new(Arc::new(batch), false)
}
