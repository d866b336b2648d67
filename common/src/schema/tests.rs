use std::sync::Arc;

use serde_json::json;

use super::*;
use crate::codec::{Handle, RowFormat, record_key};
use crate::mock::{Damage, Sample, row_texts};
use crate::rows::RowBatch;
use crate::{ErrorKind, SchemaId, TableId, Ts};

fn table() -> TableBuilder {
    let columns = ["a int not null", "b varchar(9) not null", "n int", "v int not null as (a)"];
    TableBuilder::new(100, "d", "t").columns(&columns)
}

fn identity(table: TableBuilder) -> Option<String> {
    let schema = table.build();
    assert_eq!(schema.is_eligible(), schema.layout().identity_key().is_some());
    schema.layout().identity_key().map(|key| key.name().into())
}

#[test]
fn identity_is_the_primary_key_else_the_narrowest_sound_unique_index() {
    let wide = || table().unique("wide", &["a", "b"]);
    assert_eq!(identity(wide().unique("x", &["b"]).unique("y", &["a"])).unwrap(), "x");
    assert_eq!(identity(wide().unique("x", &["n"]).unique("y", &["v"])).unwrap(), "wide");
    assert_eq!(identity(table().unique("x", &["a"]).primary_key(&["b", "n"])).unwrap(), "PRIMARY");
    assert_eq!(identity(table().unique("x", &["b"]).primary_key(&["a"])).unwrap(), "PRIMARY");
    assert_eq!(identity(table().index("x", &["a"])), None);
    assert_eq!(identity(wide().set("index_info/0/state", json!(3))), None);
    assert_eq!(identity(wide().set("cols/0/hidden", json!(true))), None);
    assert_eq!(identity(wide().set("index_info/0/condition_expr_string", json!("n > 0"))), None);
}

#[test]
fn positions_skip_the_columns_that_users_do_not_see() {
    let schema = table().primary_key(&["n", "b(3)"]).set("cols/0/state", json!(2)).build();
    let layout = schema.layout();
    assert!(layout.columns().iter().map(Column::name).eq(["b", "n", "v"]));
    let parts = [IndexPart { position: 1, prefix: None }, IndexPart { position: 0, prefix: Some(3) }];
    assert_eq!(layout.primary_key().unwrap().parts(), parts);
    assert!(layout.handle_positions().eq([1, 0]));
    assert_eq!((layout.position_of("N"), layout.position_of("a")), (Some(1), None));
}

#[test]
fn rows_live_under_partitions_only_while_partitioning_is_enabled() {
    let partitioned = table().partitions(&[101, 102]);
    assert_eq!(partitioned.build().physical_ids(), [TableId(101), TableId(102)]);
    assert_eq!(partitioned.build().partition_name(TableId(102)), Some("p1"));
    assert_eq!(partitioned.set("partition/enable", json!(false)).build().physical_ids(), [TableId(100)]);
    assert_eq!(table().view("select 1").build().physical_ids(), []);
    assert_eq!(table().build().with_id(TableId(7), Ts(5)).physical_ids(), [TableId(7)]);
}

#[test]
fn document_may_have_nulls_bare_names_and_unknown_fields() {
    let text = r#"{"id":5,"name":"a`b","cols":null,"index_info":null,"novel":[1],"partition":null,
        "fk_info":[{"ref_table":{"O":"P","L":"p"},"ref_schema":null,"cols":null,"state":5}]}"#;
    let info = serde_json::from_str(text).unwrap();
    let schema = TableSchema::new(SchemaId(1), "d", &info, Ts(3), &mut LayoutCache::new()).unwrap();
    assert_eq!(schema.name().to_string(), "`d`.`a``b`");
    assert_eq!(schema.foreign_key_parents(), [TableName::new("d", "P")]);
}

#[test]
fn repeated_column_id_is_corrupt() {
    let info = table().set("cols/1/id", json!(1)).info();
    assert_eq!(LayoutCache::new().intern(&info).unwrap_err().kind(), ErrorKind::Corrupt);
}

#[test]
fn layouts_are_shared_and_let_go() {
    let mut cache = LayoutCache::new();
    let kept = cache.intern(&table().info()).unwrap();
    for n in 0..300 {
        cache.intern(&TableBuilder::new(n, "d", "t").column(&format!("c{n} int")).info()).unwrap();
        assert!(cache.len() <= 64);
    }
    let twin = table().set("id", json!(7)).set("comment", json!("other")).partitions(&[8]);
    assert!(Arc::ptr_eq(&kept, &cache.intern(&twin.info()).unwrap()));
    cache.sweep();
    assert_eq!(cache.len(), 1);
    assert!(size_of::<TableSchema>() <= 80);
}

#[test]
fn damaged_document_is_refused_or_decodes_rows_that_can_be_printed() {
    let (documents, sample) = (Sample::documents(), Sample::every_type());
    let rows = [vec![0], sample.stored(1, 0, RowFormat::V1), sample.stored(1, 0, RowFormat::V2)];
    let (key, mut decoded) = (record_key(Sample::TABLE, Handle::Int(1)), 0);
    for (seed, document) in (0..1500).zip(documents.iter().cycle()) {
        let Ok(info) = serde_json::from_value(Damage::new(seed).json(document)) else { continue };
        let schema = match TableSchema::new(SchemaId(1), "d", &info, Ts(1), &mut LayoutCache::new()) {
            Ok(schema) => Arc::new(schema),
            Err(error) => {
                assert!(error.kind() == ErrorKind::Corrupt && error.to_string().starts_with("table `d`."), "{error}");
                continue;
            }
        };
        let width = schema.columns().len();
        assert!(schema.layout().indexes().iter().flat_map(Index::positions).all(|at| at < width), "seed {seed}");
        let mut batch = RowBatch::new(schema, Sample::TABLE);
        for row in &rows {
            if batch.push_encoded(Ts(2), Ts(1), &key, Some(row), Some(row)).is_ok() {
                assert_eq!(row_texts(batch.last().unwrap().after().unwrap()).len(), width, "seed {seed}");
                decoded += 1;
            }
        }
    }
    assert!(decoded > 1000, "only {decoded} rows got as far as being printed");
}
