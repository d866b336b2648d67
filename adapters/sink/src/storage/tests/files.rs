//! What is written where.

use std::time::Duration;

use tiderace_common::rows::RowBatch;
use tiderace_common::schema::TableName;

use super::store::Fault;
use super::*;

fn rows_of_partition(table: &Arc<TableSchema>, partition: i64, change: &str) -> RowWrite {
    let mut rows = RowBatch::new(table.clone(), TableId(partition));
    rows.push_change(write(table, &[change]).rows.get(0).unwrap()).unwrap();
    RowWrite::new(Arc::new(rows), false)
}

/// A ts at noon of a day that no clock has reached.
fn ts_on(day: &str) -> Ts {
    Ts::from_parts(format!("{day}T12:00Z").parse::<jiff::Timestamp>().unwrap().as_millisecond() as u64, 0)
}

#[tokio::test]
async fn defaults_give_ticdc_s_keys_in_the_order_schema_data_index() {
    let (store, table) = (Store::default(), table(1, "t", 5).build());
    let config = config("noop://?protocol=canal-json&enable-tidb-extension=true", json!({})).unwrap();
    let sink = StorageSink::new(&config, Bucket::new("test", Arc::new(store.clone())), &context());
    let ts = ts_on("2999-01-02");
    sink.write_rows(&[write(&table, &[format!("{ts} +1|a")]), write(&table, &[format!("{ts} -1|a")])]).await.unwrap();

    let schema = SchemaFile::new(table.name(), Ts(5), SchemaColumn::all(&table, false)).path(None);
    let (data, index) = ("d/t/5/2999-01-02/CDC00000000000000000001.json", "d/t/5/2999-01-02/meta/CDC.index");
    assert_eq!(*store.log.lock(), [&schema, data, index]);
    let objects = store.objects();
    assert_eq!(objects[index], "CDC00000000000000000001.json\n");
    let messages = objects[data].strip_suffix("\r\n").unwrap().split("\r\n");
    let messages: Vec<Json> = messages.map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(messages.iter().map(|it| &it["type"]).collect::<Vec<_>>(), ["INSERT", "DELETE"]);
    assert_eq!(messages[0]["_tidb"]["commitTs"], ts.0);
}

#[tokio::test]
async fn number_starts_again_in_each_date_and_the_date_never_goes_back() {
    let (store, table) = (Store::default(), table(1, "t", 5).build());
    let sink = sink(&store, json!({ "date-separator": "month", "csv": { "quote": "" } }));
    for (id, day) in ["2999-01-31", "2999-02-01", "2999-01-31"].into_iter().enumerate() {
        sink.write_rows(&[write(&table, &[format!("{} +{id}|a", ts_on(day))])]).await.unwrap();
    }
    let expected = [
        "d/t/5/2999-01/CDC000001.csv: I,t,d,0,a",
        "d/t/5/2999-02/CDC000001.csv: I,t,d,1,a",
        "d/t/5/2999-02/CDC000002.csv: I,t,d,2,a",
    ];
    assert_eq!(data(&store), expected);
}

#[tokio::test]
async fn routed_table_has_its_new_name_in_paths_and_rows() {
    let (store, table) = (Store::default(), Arc::new(table(1, "t", 5).build().routed(TableName::new("x", "y"))));
    sink(&store, json!({ "csv": { "quote": "" } })).write_rows(&[write(&table, &["7 +1|a"])]).await.unwrap();
    assert_eq!(data(&store), ["x/y/5/CDC000001.csv: I,y,x,1,a"]);
}

#[tokio::test]
async fn partitions_have_their_own_directories_or_share_one() {
    let table = table(1, "t", 5).partitions(&[11, 12]).build();
    for (settings, expected) in [
        (json!({}), ["d/t/5/11/CDC000001.csv", "d/t/5/12/CDC000001.csv"]),
        (json!({ "enable-partition-separator": false }), ["d/t/5/CDC000001.csv", "d/t/5/CDC000002.csv"]),
        (
            json!({ "cloud-storage-config": { "use-table-id-as-path": true } }),
            ["11/5/CDC000001.csv", "12/5/CDC000001.csv"],
        ),
    ] {
        let store = Store::default();
        let rows = [rows_of_partition(&table, 11, "7 +1|a"), rows_of_partition(&table, 12, "7 +2|b")];
        sink(&store, settings).write_rows(&rows).await.unwrap();
        assert_eq!(store.objects().keys().filter(|key| key.ends_with(".csv")).collect::<Vec<_>>(), expected);
    }
}

#[tokio::test]
async fn file_ends_between_transactions_once_it_has_its_size_and_each_has_the_header() {
    let (store, table, long) = (Store::default(), table(1, "t", 5).build(), "x".repeat(600));
    let settings = json!({
        "cloud-storage-config": { "file-size": 1 }, "csv": { "quote": "", "output-field-header": true },
        "column-selectors": [{ "matcher": ["d.t"], "columns": ["id", "v"] }],
    });
    let changes: Vec<_> = [7, 8, 8, 9].iter().enumerate().map(|(id, ts)| format!("{ts} +{id}|{long}")).collect();
    sink(&store, settings).write_rows(&[write(&table, &changes)]).await.unwrap();
    let header = "ticdc-meta$operation,ticdc-meta$table,ticdc-meta$schema,id,v";
    let expected = [
        format!("d/t/5/CDC000001.csv: {header} I,t,d,0,_ I,t,d,1,_ I,t,d,2,_"),
        format!("d/t/5/CDC000002.csv: {header} I,t,d,3,_"),
    ];
    assert_eq!(data(&store).iter().map(|file| file.replace(&long, "_")).collect::<Vec<_>>(), expected);
}

#[tokio::test]
async fn rows_follow_the_last_schema_file_before_them_that_has_their_columns() {
    let store = Store::default();
    let sink = sink(&store, json!({}));
    let (created, truncated) = (table(1, "t", 10).build(), table(2, "t", 20).build());
    sink.write_ddl(&ddl(ActionType::CREATE_TABLE, &created, "create")).await.unwrap();
    sink.write_ddl(&ddl(ActionType::TRUNCATE_TABLE, &truncated, "truncate")).await.unwrap();
    // As after a restart, when a definition dates from the snapshot.
    sink.write_rows(&[write(&table(1, "t", 15).build(), &["20 +1|a"])]).await.unwrap();
    sink.write_rows(&[write(&table(2, "t", 25).build(), &["26 +2|b"])]).await.unwrap();
    // As after a DDL that a filter has withheld.
    sink.write_rows(&[write(&table(2, "t", 30).column("w int").build(), &["31 +3|c|4"])]).await.unwrap();
    let expected = [
        "d/t/10/CDC000001.csv: I,t,d,20,1,a",
        "d/t/20/CDC000001.csv: I,t,d,26,2,b",
        "d/t/30/CDC000001.csv: I,t,d,31,3,c,4",
    ];
    assert_eq!(data(&store), expected);
    let expected =
        [r#"d/t/meta/schema_10: 3 "create""#, r#"d/t/meta/schema_20: 11 "truncate""#, r#"d/t/meta/schema_30: 0 """#];
    assert_eq!(schemas(&store), expected);
}

#[tokio::test]
async fn changefeed_that_starts_earlier_in_the_same_place_drops_no_row() {
    let store = Store::default();
    sink(&store, json!({})).write_rows(&[write(&table(1, "t", 20).build(), &["21 +2|b"])]).await.unwrap();
    sink(&store, json!({})).write_rows(&[write(&table(1, "t", 10).build(), &["11 +1|a", "21 +2|b"])]).await.unwrap();
    let expected = [
        "d/t/10/CDC000001.csv: I,t,d,11,1,a",
        "d/t/20/CDC000001.csv: I,t,d,21,2,b",
        "d/t/20/CDC000002.csv: I,t,d,21,2,b",
    ];
    assert_eq!(data(&store), expected);
}

#[tokio::test]
async fn database_has_a_schema_file_unless_paths_are_ids() {
    let mut event = DdlEvent::new(Ts(3), ActionType::CREATE_SCHEMA, Scope::All);
    event.statements.push(DdlStatement::new(TableName::new("d", ""), "create"));
    for (has_id_paths, expected) in [(false, vec![r#"d/meta/schema_3: 1 "create""#]), (true, vec![])] {
        let (store, settings) = (Store::default(), json!({ "use-table-id-as-path": has_id_paths }));
        sink(&store, json!({ "cloud-storage-config": settings })).write_ddl(&event).await.unwrap();
        assert_eq!(schemas(&store), expected);
    }
}

#[tokio::test]
async fn exchange_starts_a_version_of_both_tables() {
    let store = Store::default();
    let mut event = ddl(ActionType::EXCHANGE_PARTITION, &table(1, "p", 9).partitions(&[11]).build(), "exchange");
    event.statements[0].other = Some(TableName::new("e", "t"));
    sink(&store, json!({})).write_ddl(&event).await.unwrap();
    assert_eq!(schemas(&store), [r#"d/p/meta/schema_9: 42 "exchange""#, r#"e/t/meta/schema_9: 0 """#]);
}

#[tokio::test]
async fn renames_have_a_file_each_unless_their_order_matters() {
    let swap = r#"d/b/meta/schema_9: 14 "RENAME TABLE `d`.`a` TO `d`.`x`, `d`.`b` TO `d`.`a`, `d`.`x` TO `d`.`b`""#;
    for (renames, expected) in [
        (vec![("a", "x"), ("b", "y")], [r#"d/x/meta/schema_9: 14 "a""#, r#"d/y/meta/schema_9: 14 "b""#]),
        (vec![("a", "x"), ("b", "a"), ("x", "b")], [r#"d/a/meta/schema_9: 0 """#, swap]),
    ] {
        let (store, mut event) = (Store::default(), DdlEvent::new(Ts(9), ActionType::RENAME_TABLES, Scope::All));
        for (old, new) in renames {
            let mut statement = ddl(event.action, &table(1, new, 9).build(), old).statements.remove(0);
            statement.other = Some(TableName::new("d", old));
            event.statements.push(statement);
        }
        sink(&store, json!({})).write_ddl(&event).await.unwrap();
        assert_eq!(schemas(&store), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn metadata_is_written_every_two_seconds_at_most_and_ends_at_the_last_checkpoint() {
    let store = Store::default();
    let sink = sink(&store, json!({}));
    for ts in 1..=10 {
        sink.write_checkpoint(Ts(ts)).await.unwrap();
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
    assert_eq!(store.objects()["metadata"], r#"{"checkpoint-ts":7}"#);
    sink.close().await;
    assert_eq!((store.log.lock().len(), &*store.objects()["metadata"]), (3, r#"{"checkpoint-ts":10}"#));
}

#[tokio::test(start_paused = true)]
async fn metadata_that_cannot_be_written_fails_a_later_checkpoint() {
    let store = Store::default();
    store.plan(|_| Fault::Refuse);
    let sink = sink(&store, json!({}));
    sink.write_checkpoint(Ts(1)).await.unwrap();
    tokio::time::sleep(Duration::from_secs(100)).await;
    assert!(sink.write_checkpoint(Ts(2)).await.unwrap_err().is_retryable());
}

#[tokio::test(start_paused = true)]
async fn expiry_deletes_only_old_date_directories() {
    let by_name = (
        vec![
            "d/t/5/2999-01-07/CDC1.csv",
            "d/t/5/2999-01-07/meta/CDC.index",
            "2000-01-01/meta/5/11/2999-01-01/CDC1.csv",
        ],
        vec![
            "d/t/5/2999-01-08/CDC1.csv",
            "2000-01-01/2000-01-01/5/2999-01-09/CDC1.csv",
            "2000-01-01/2000-01-01/meta/schema_5_0000000001.json",
            "d/2000-01-01/5/CDC1.csv",
            "d/t/backup/2000-01-01/CDC1.csv",
            "d/t/5/20000101/CDC1.csv",
        ],
    );
    let by_id = (vec!["1/5/2999-01-07/CDC1.csv"], vec!["1/meta/schema_5_0000000001.json", "d/5/2000-01-01/CDC1.csv"]);
    for (has_id_paths, (expired, mut kept)) in [(false, by_name), (true, by_id)] {
        let store = Store::default();
        expired.iter().chain(&kept).for_each(|key| store.plant(key, ""));
        let storage = json!({
            "file-expiration-days": 2, "file-cleanup-cron-spec": "* * * * * *", "use-table-id-as-path": has_id_paths,
        });
        let sink = sink(&store, json!({ "date-separator": "day", "cloud-storage-config": storage }));
        tokio::time::sleep(Duration::from_secs(2)).await;
        assert_eq!(store.objects().len(), expired.len() + kept.len());
        sink.write_checkpoint(ts_on("2999-01-10")).await.unwrap();
        tokio::time::sleep(Duration::from_secs(2)).await;
        kept.push("metadata");
        kept.sort_unstable();
        assert_eq!(store.objects().keys().collect::<Vec<_>>(), kept);
    }
}

#[tokio::test]
async fn no_name_leads_out_of_a_directory_on_disk() {
    let outer = tempfile::tempdir().unwrap();
    let root = outer.path().join("a/b/out");
    let config = config(&format!("file://{}?protocol=csv", root.display()), json!({})).unwrap();
    let sink = config.open(context()).await.unwrap();
    let names = ["..", ".", "../../x", "/x", "%2E%2E", "meta", "metadata", "a\nb", "x#1", "表 1"];
    for (id, name) in (1..).zip(names) {
        let table = TableBuilder::new(id, name, name).column("id int").version(Ts(5)).build();
        sink.write_rows(&[write(&table, &["7 +1"])]).await.unwrap();
    }
    sink.write_checkpoint(Ts(9)).await.unwrap();
    sink.close().await;
    let count = |directory: &std::path::Path| std::fs::read_dir(directory).unwrap().count();
    assert_eq!(root.ancestors().take(4).map(count).collect::<Vec<_>>(), [names.len() + 1, 1, 1, 1]);
    assert!(root.join("metadata").is_file() && root.join("表 1/表 1/5").is_dir());
}
