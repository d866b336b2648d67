use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::codec::mock::encode_row;
use crate::{seeded, value};

fn done(action: ActionType, raw_args: Value) -> Job {
    let job = json!({
        "id": 1, "type": action, "state": 4, "schema_id": 20, "table_id": 7, "raw_args": raw_args,
        "binlog": {"TableInfo": {"id": 7, "name": name("New")}, "MultipleTableInfos": null},
        "involving_schema_info": [{"database": "old", "table": "t"}], "multi_schema_info": null,
    });
    Job::parse_done(job.to_string().as_bytes()).unwrap().unwrap()
}

fn name(name: &str) -> Value {
    json!({"O": name, "L": name.to_lowercase()})
}

fn rename(old_schema_id: Option<i64>, old_schema: &str, old_table: Option<&str>) -> Rename {
    Rename {
        table_id: TableId(7),
        old_schema_id: old_schema_id.map(SchemaId),
        old_schema_name: Some(old_schema.into()),
        old_table_name: old_table.map(Into::into),
        new_schema_id: SchemaId(20),
        new_table_name: "New".into(),
    }
}

#[test]
fn rename_trusts_only_arguments_that_cannot_be_damaged() {
    let one = |args| done(ActionType::RENAME_TABLE, args).renames().unwrap();
    assert_eq!(one(json!([10, name("New"), name("Old")])), [rename(Some(10), "Old", None)]);
    assert_eq!(one(json!([20])), [rename(None, "old", None)]);
    let named = json!({"old_schema_id": 20, "old_schema_name": name("Old"), "old_table_name": name("")});
    assert_eq!(one(named), [rename(Some(20), "Old", None)]);

    let many = |args| done(ActionType::RENAME_TABLES, args).renames();
    let whole = [rename(Some(10), "Old", Some("T"))];
    assert_eq!(many(json!([[10], [20], ["New"], [7], ["Old"], ["T"]])).unwrap(), whole);
    assert_eq!(many(json!([[20], [20], ["New"], [7], ["Old"]])).unwrap(), [rename(None, "Old", None)]);
    let step = json!({"old_schema_id": 10, "new_schema_id": 20, "new_table_name": "New", "table_id": 7,
                      "old_schema_name": "Old", "old_table_name": "T"});
    assert_eq!(many(json!({"rename_table_infos": [step]})).unwrap(), whole);
    assert_eq!(many(json!([[10], [20], [], [7]])).unwrap_err().kind(), ErrorKind::Corrupt);
    assert!(many(json!(null)).is_err());
}

#[test]
fn added_indexes_are_found_in_every_shape() {
    let ids = |args| done(ActionType::ADD_INDEX, args).added_index_ids();
    assert_eq!(ids(json!([3, false, [8, 9]])), [3]);
    assert_eq!(ids(json!([[3, 4], [false, false], null, [false, false]])), [3, 4]);
    assert_eq!(ids(json!({"index_args": [{"index_id": 3}]})), [3]);
    assert!(ids(json!([false, name("still as submitted")])).is_empty());

    let parts = json!([{"type": 8, "state": 4, "raw_args": [name("i"), false, 2]},
                       {"type": 7, "state": 4, "raw_args": [[5], [false]]}]);
    let job = json!({"type": 61, "multi_schema_info": {"sub_jobs": parts}}).to_string();
    assert_eq!(Job::parse(job.as_bytes()).unwrap().added_index_ids(), [5]);
}

#[test]
fn version_1_lists_take_the_shape_of_version_2() {
    for (action, list, named) in [
        (ActionType::TRUNCATE_TABLE, json!(["", [5]]), json!({"old_partition_ids": [5]})),
        (ActionType::DROP_COLUMN, json!(["c"]), json!({"column_info": {"name": "c"}})),
        (
            ActionType::CREATE_TABLES,
            json!([[{"id": 1}], true]),
            json!({"tables": [{"table_info": {"id": 1}, "fk_check": true}]}),
        ),
        (
            ActionType::RENAME_INDEX,
            json!(["a", "b"]),
            json!({"index_args": [{"index_name": "a"}, {"index_name": "b"}]}),
        ),
        (ActionType(200), json!([1]), json!({})),
    ] {
        assert_eq!(Value::from(done(action, list).named_args()), named, "{action}");
    }
}

#[test]
fn recovered_table_reads_alike_in_both_versions() {
    let table = json!({"SchemaID": 2, "TableInfo": {"id": 7}, "SnapshotTS": u64::MAX, "OldTableName": "t"});
    let listed = done(ActionType::RECOVER_TABLE, json!([table, 1])).recovery().unwrap();
    let named = json!({"recover_info": {"RecoverTableInfos": [table]}});
    assert_eq!(done(ActionType::RECOVER_TABLE, named).recovery().unwrap(), listed);
    assert_eq!((listed.tables[0].table_info.id, listed.tables[0].snapshot_ts), (TableId(7), Ts::MAX));
}

#[test]
fn job_comes_out_of_either_row_format() {
    let json = br#"{"state":1}"#;
    let v1 = [&[0x08, 0x04, 0x08, 0x00, 0x08, 0x0a, 0x02, 22], &json[..]].concat();
    let v2 = encode_row(&[(2, value::Value::Int(0)), (5, value::Value::Binary(json))]);
    for row in [v1, v2] {
        assert_eq!(job_meta(&row, JOB_META_COLUMN).unwrap(), json);
        assert!(job_meta(&row, 6).is_err());
    }
    assert_eq!(Job::parse_done(json), Ok(None));
    assert_eq!(Job::parse(b"{").unwrap_err().kind(), ErrorKind::Corrupt);
}

#[test]
fn job_nests_up_to_the_limit() {
    let nested = |depth: usize| {
        let job = format!(r#"{{"raw_args": {}{}}}"#, "[".repeat(depth - 1), "]".repeat(depth - 1));
        Job::parse(job.as_bytes()).map(drop).map_err(|error| error.kind())
    };
    assert_eq!([127, 128, 100_000].map(nested), [Ok(()), Err(ErrorKind::Corrupt), Err(ErrorKind::Corrupt)]);
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaves = vec![json!(null), json!(true), json!(-1), json!(u64::MAX), json!("a"), name("n")];
    prop::sample::select(leaves)
        .prop_recursive(3, 20, 6, |inner| prop::collection::vec(inner, 0..7).prop_map(Value::from))
}

proptest! {
    #![proptest_config(seeded::cases(1000))]

    #[test]
    fn arguments_of_any_shape_are_read_or_called_corrupt(action in 0..80_u8, state in 0..7, raw_args in any_json()) {
        let job = Job { action: ActionType(action), state: JobState(state), raw_args, ..Job::default() };
        job.added_index_ids();
        let errors = [job.renames().err(), job.exchange().err(), job.recovery().err(), job.flashback().err()];
        prop_assert!(errors.iter().flatten().all(|error| error.kind() == ErrorKind::Corrupt));
    }
}
