//! The sink as a library, against what only a real server can show.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::json;
use tiderace_common::rows::RowBatch;
use tiderace_common::schema::TableBuilder;
use tiderace_common::value::Value;
use tiderace_common::{ErrorKind, RowWrite, Sink, Ts};
use tiderace_sink::{SinkConfig, SinkContext};

use super::stores::{Kind, Place, Pool, SECRET, Stores};
use crate::e2e::Args;
use crate::e2e::cases::limited;
use crate::e2e::process::Deadline;
use crate::report::Report;

type Objects = BTreeMap<String, String>;

pub(super) async fn run(args: &Args, pool: &Pool<'_>, report: &mut Report) -> Result<()> {
    macro_rules! scenarios {
        ($($scenario:ident: $kinds:expr),*) => {$(
            for kind in $kinds {
                let name = format!("storage/scenarios/{}/{}", stringify!($scenario), kind.name());
                if args.selects(&name) {
                    let mut stores = pool.take().await?;
                    let place = stores.new_place(kind);
                    let outcome = limited($scenario(&mut stores, &place)).await;
                    // A scenario that was cut short may have left a request unanswered.
                    if outcome.is_ok() {
                        pool.put_back(stores);
                    }
                    report.record(name, outcome);
                }
            }
        )*};
    }
    scenarios!(
        file_of_another_writer_is_never_replaced: Kind::ALL,
        odd_names_stay_under_the_prefix_and_are_found_again: Kind::ALL,
        old_days_expire: Kind::ALL,
        write_outlasts_a_restart_of_the_server: Kind::SERVED,
        wrong_secret_or_bucket_is_refused_at_once: [Kind::S3, Kind::Azure]
    );
    Ok(())
}

/// Writes CSV without quotes. `storage` is `[sink.cloud-storage-config]`.
async fn open(uri: &str, date_separator: &str, storage: serde_json::Value) -> Result<Arc<dyn Sink>> {
    let settings = json!({
        "terminator": "\n", "file-index-digit": 6, "date-separator": date_separator, "csv": {"quote": ""},
        "cloud-storage-config": storage,
    });
    let config = SinkConfig::parse(&format!("{uri}protocol=csv"), &serde_json::from_value(settings)?)?;
    Ok(config.open(SinkContext::new("default", "feed".parse()?)).await?)
}

/// One row of a table that has `name` for its schema too.
fn insert(name: &str, text: &str) -> Result<[RowWrite; 1]> {
    let table = TableBuilder::new(1, name, name).column("v longtext").version(Ts(5)).build();
    let mut rows = RowBatch::new(table.clone(), table.id());
    rows.push_values(Ts(7), Ts(6), b"", None, Some(&[Value::Text(text.as_bytes())]))?;
    Ok([RowWrite::new(Arc::new(rows), false)])
}

/// The larger file goes to S3 in parts.
async fn file_of_another_writer_is_never_replaced(stores: &mut Stores, place: &Place) -> Result<()> {
    let sink = open(&place.sink_uri(""), "none", json!({"flush-concurrency": 3})).await?;
    let large = "0123456789".repeat(1_100_000);
    let key = |number| format!("t/t/5/CDC00000{number}.csv");
    sink.write_rows(&insert("t", "first")?).await?;
    for (taken, text) in [(2, "small"), (4, &large)] {
        stores.put(place, &key(taken), "theirs").await?;
        sink.write_rows(&insert("t", text)?).await?;
        let objects: Objects = stores.ask("objects", place).await?;
        ensure!(objects.get(&key(taken)).is_some_and(|kept| kept == "theirs"), "file {taken} was replaced");
        ensure!(objects.get(&key(taken + 1)) == Some(&format!("I,t,t,{text}\n")), "the rows are not in the next file");
        let index = objects.get("t/t/5/meta/CDC.index");
        ensure!(index == Some(&format!("CDC00000{}.csv\n", taken + 1)), "the index is {index:?}");
    }
    Ok(())
}

async fn odd_names_stay_under_the_prefix_and_are_found_again(stores: &mut Stores, place: &Place) -> Result<()> {
    let kept = ["表 é", "a+b&c=d?e#f", "100%", "<a>'\"*", "meta"].map(|name| (name, name));
    let escaped = [("..", "%2E%2E"), ("%2E%2E", "%252E%252E"), ("../a\\b", "..%2Fa%5Cb"), ("a\nb", "a%0Ab")];
    let mut expected = Vec::new();
    for (name, part) in kept.into_iter().chain(escaped) {
        for _ in 0..2 {
            open(&place.sink_uri(""), "none", json!({})).await?.write_rows(&insert(name, "row")?).await?;
        }
        let files = ["5/CDC000001.csv", "5/CDC000002.csv", "5/meta/CDC.index", "meta/schema_5"];
        expected.extend(files.map(|file| format!("{part}/{part}/{file}")));
    }
    expected.sort();
    let objects: Objects = stores.ask("objects", place).await?;
    let keys: Vec<_> = objects.keys().map(|key| key.rsplit_once('_').map_or(&**key, |(start, _)| start)).collect();
    ensure!(keys == expected, "the keys are {keys:#?}");
    Ok(())
}

async fn old_days_expire(stores: &mut Stores, place: &Place) -> Result<()> {
    let expired = ["d/t/5/2020-01-07/CDC1.csv", "d/t/5/2020-01-07/meta/CDC.index", "表 é/t/5/9/2020-01-01/CDC1.csv"];
    let kept = ["2000-01-01/t/meta/schema_5_0000000001.json", "d/t/5/2020-01-08/CDC1.csv", "metadata"];
    for key in expired.iter().chain(&kept) {
        stores.put(place, key, "old").await?;
    }
    let storage = json!({"file-expiration-days": 2, "file-cleanup-cron-spec": "* * * * * *"});
    let sink = open(&place.sink_uri(""), "day", storage).await?;
    let now: jiff::Timestamp = "2020-01-10T12:00Z".parse()?;
    sink.write_checkpoint(Ts::from_parts(now.as_millisecond().try_into()?, 0)).await?;
    let deadline = Deadline::after(Duration::from_secs(60));
    loop {
        let objects: Objects = stores.ask("objects", place).await?;
        if objects.keys().eq(kept) {
            sink.close().await;
            return Ok(());
        }
        deadline.tick(|| format!("{:?} to become {kept:?}", objects.keys())).await?;
    }
}

async fn write_outlasts_a_restart_of_the_server(stores: &mut Stores, place: &Place) -> Result<()> {
    let sink = open(&place.sink_uri(""), "none", json!({})).await?;
    sink.write_rows(&insert("t", "before")?).await?;
    stores.interrupt(place.kind).await?;
    let rows = insert("t", "during")?;
    let (written, resumed) = tokio::join!(sink.write_rows(&rows), stores.resume());
    resumed.and(written.map_err(Into::into))?;
    let objects: Objects = stores.ask("objects", place).await?;
    let data: Vec<_> = objects.iter().filter(|(key, _)| key.ends_with(".csv")).map(|(_, content)| content).collect();
    ensure!(data == ["I,t,t,before\n", "I,t,t,during\n"], "the files hold {data:?}");
    Ok(())
}

async fn wrong_secret_or_bucket_is_refused_at_once(_: &mut Stores, place: &Place) -> Result<()> {
    const WRONG: &str = "notTheRightSecret123";
    let uri = place.sink_uri("");
    for (uri, cause) in [(uri.replace(SECRET, WRONG), "403"), (uri.replacen("://", "://no-", 1), "404")] {
        let Err(error) = open(&uri, "none", json!({})).await else { bail!("{uri} was opened") };
        let error = error.downcast::<tiderace_common::Error>()?;
        let text = error.to_string();
        ensure!(error.kind() == ErrorKind::Invalid && text.contains(cause), "{error:?}");
        ensure!(!text.contains(WRONG) && !text.contains(SECRET), "{error}");
    }
    Ok(())
}
