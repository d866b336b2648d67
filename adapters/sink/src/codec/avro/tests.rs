use futures::FutureExt;
use parking_lot::Mutex;
use serde_json::{Value as Json, json};
use tiderace_common::rows::RowChecksums;
use tiderace_common::schema::{TableBuilder, TableName};
use tiderace_common::{ActionType, ErrorKind, Scope};

use super::*;
use crate::codec::{CodecConfig, Form};
use crate::fixtures::write;

/// Numbers the schemas from 1, as they come.
#[derive(Default)]
pub(crate) struct Recorder(Mutex<Vec<(String, Json)>>);

impl Recorder {
    pub(crate) fn take(&self) -> (Vec<String>, Vec<Json>) {
        self.0.lock().drain(..).unzip()
    }
}

#[async_trait]
impl SchemaRegistry for Recorder {
    async fn check(&self) -> Result<()> {
        Ok(())
    }

    async fn register(&self, subject: &str, schema: &str) -> Result<u32> {
        let mut all = self.0.lock();
        all.push((subject.to_owned(), serde_json::from_str(schema).unwrap()));
        Ok(all.len() as u32)
    }
}

/// Only a real registry makes a codec wait.
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    future.now_or_never().unwrap()
}

pub(crate) fn context() -> SinkContext {
    SinkContext::new("c", "feed".parse().unwrap())
}

/// The message of `change`, sent at 7 ms to the topic `a.b`.
pub(crate) fn encode(codec: &dyn Codec, table: &TableBuilder, change: &str) -> Result<Message> {
    let (table, mut out) = (table.build(), Message::default());
    let rows = block_on(codec.table(&Selection::all(table.clone()), "a.b"))?;
    rows.row(write(&table, &[change]).rows.get(0).unwrap(), Form::Whole, 7, &mut out).map(|()| out)
}

pub(crate) fn table(columns: &[&str]) -> TableBuilder {
    TableBuilder::new(1, "d", "t").column("id int").columns(columns).primary_key(&["id"])
}

fn open(query: &str, settings: &SinkSettings) -> (Arc<dyn Codec>, Arc<Recorder>) {
    let registry = Arc::new(Recorder::default());
    (with_registry(query, settings, &context(), registry.clone()).unwrap(), registry)
}

/// The fields of the value's schema after `id`, and in hex what follows `id` in the value.
fn after_id(query: &str, columns: &[&str], change: &str) -> (Vec<Json>, String) {
    let (codec, registry) = open(query, &SinkSettings::default());
    let message = encode(&*codec, &table(columns), change).unwrap();
    (registry.take().1[1]["fields"].as_array().unwrap()[1..].to_vec(), hex::encode(&message.value[6..]))
}

#[test]
fn key_and_value_are_framed_records_and_a_delete_has_no_value() {
    let (codec, registry) = open("", &SinkSettings::default());
    let table = TableBuilder::new(1, "1d", "t-x").columns(&["v varchar(9)", "id int"]).primary_key(&["id"]);
    let message = encode(&*codec, &table, "1 +hi|3").unwrap();
    assert_eq!((&*message.key, &*message.value), (&b"\0\0\0\0\x01\x06"[..], &b"\0\0\0\0\x02\x02\x04hi\x06"[..]));
    let (subjects, schemas) = registry.take();
    assert_eq!(subjects, ["a_b-key", "a_b-value"]);
    let id = json!({"name": "id", "type": {"type": "int", "connect.parameters": {"tidb_type": "INT"}}});
    assert_eq!(schemas[0], json!({"type": "record", "name": "t_x", "namespace": "default._1d", "fields": [id]}));
    let deletion = encode(&*codec, &table, "1 -hi|3").unwrap();
    assert_eq!((deletion.key, deletion.value), (message.key, vec![]));
    let keyless = TableBuilder::new(1, "d", "t").column("u int not null").unique("u", &["u"]);
    assert_eq!(encode(&*codec, &keyless, "1 +3").unwrap().key, b"");
}

/// pingcap/tiflow#5554
#[test]
fn decimals_of_several_precisions_in_one_record_are_each_exact() {
    let (fields, value) = after_id("", &["a decimal(12,2) not null", "b decimal(4,4) not null"], "1 +1|1234.56|0.1234");
    let digits = |field: &Json| json!([field["type"]["precision"], field["type"]["scale"]]);
    assert_eq!(fields.iter().map(digits).collect::<Vec<_>>(), [json!([12, 2]), json!([4, 4])]);
    assert_eq!(value, format!("06{:06x}04{:04x}", 123_456, 1234));
}

#[test]
fn each_type_has_its_datum() {
    let strings = "avro-decimal-handling-mode=string&avro-bigint-unsigned-handling-mode=string";
    let text = |text: &str| format!("{:02x}{}", text.len() * 2, hex::encode(text));
    for (query, definition, value, kind, datum) in [
        ("", "bigint unsigned", "18446744073709551615", "long", "01".to_owned()),
        (strings, "bigint unsigned", "18446744073709551615", "string", text("18446744073709551615")),
        (strings, "int unsigned", "4294967295", "long", "feffffff1f".to_owned()),
        (strings, "decimal(5,2)", "-1.5", "string", text("-1.50")),
        ("", "char(1) charset latin1", "a", "string", text("a")),
        ("latin1-handling-mode=bytes", "char(1) charset latin1", "a", "bytes", text("a")),
        ("", "float", "1.5", "float", "0000c03f".to_owned()),
        ("", "bit(10)", "683", "bytes", "0402ab".to_owned()),
        ("", "enum('a','b')", "", "string", text("")),
        ("", "set('a','b')", "a,b", "string", text("a,b")),
        ("", "datetime(2)", "0000-00-00 00:00:00", "string", text("0000-00-00 00:00:00.00")),
        ("", "year", "0", "int", "00".to_owned()),
    ] {
        let (fields, found) = after_id(query, &[&format!("c {definition} not null")], &format!("1 +1|{value}"));
        assert_eq!((&fields[0]["type"]["type"], found), (&json!(kind), datum), "{definition}");
    }
}

#[test]
fn null_stays_null_and_a_default_is_of_the_first_branch() {
    let columns = [
        "a int default 5",
        "b varbinary(4) default 'é'",
        "c decimal(3,1) default 1.5",
        "d int default 'rand()'",
        "e int not null as (id) virtual",
    ];
    let (fields, value) = after_id("", &columns, "1 +1|NULL|NULL|NULL|NULL|NULL");
    let shapes: Vec<_> = fields.iter().map(|field| json!([field["type"][0] == "null", field["default"]])).collect();
    assert_eq!(json!(shapes), json!([[false, 5], [false, "Ã©"], [true, null], [true, null], [true, null]]));
    assert_eq!(value, "0202000000");
}

#[test]
fn before_value_and_extension_follow_the_columns() {
    let query = "avro-include-before-value=true&enable-tidb-extension=true";
    let (fields, update) = after_id(query, &["v int not null"], "262144 1|2>1|3");
    let names: Vec<_> = fields.iter().map(|field| field["name"].as_str().unwrap()).collect();
    assert_eq!(names, ["v", "_ticdc_before", "_tidb_op", "_tidb_commit_ts", "_tidb_commit_physical_time"]);
    assert_eq!(fields[1]["type"][1]["name"], "t_before");
    assert_eq!(update, "06 020204 0275 808020 02".replace(' ', ""));
    assert_eq!(after_id("avro-include-before-value=true", &[], "1 -1").1, "02020264");
    assert_eq!(after_id("avro-include-before-value=true", &[], "1 +1").1, "000263");
}

#[test]
fn checksums_order_the_columns_by_id_and_need_exact_modes() {
    let settings = SinkSettings { row_checksums: true, ..Default::default() };
    let query = "enable-tidb-extension=true&avro-decimal-handling-mode=string";
    assert!(with_registry(query, &settings, &context(), Arc::new(Recorder::default())).is_err());
    let (codec, registry) = open(&format!("{query}&avro-bigint-unsigned-handling-mode=string"), &settings);
    let table = table(&["v int not null"]).set("cols/0/id", 9.into()).build();
    let mut rows = (*write(&table, &["1 1|2>1|3"]).rows).clone();
    rows.mark_last(Some(RowChecksums::new(2, 5, 77)), true);
    let (encoder, mut out) = (block_on(codec.table(&Selection::all(table), "t")).unwrap(), Message::default());
    encoder.row(rows.get(0).unwrap(), Form::Whole, 0, &mut out).unwrap();
    assert_eq!(registry.take().1[1]["fields"][0]["name"], "v");
    assert_eq!(&out.value[5..], b"\x06\x02\x02u\x02\x00\x0477\x01\x04");
}

#[test]
fn ddl_watermarks_and_marked_deletes_need_both_options() {
    let ddl = DdlEvent::new(Ts(9), ActionType::CREATE_TABLES, Scope::All);
    let statement = DdlStatement::new(TableName::new("d", "t"), "CREATE TABLE t (a int)");
    let values = |query| {
        let codec = open(query, &SinkSettings::default()).0;
        let (mut announcement, mut watermark) = <(Message, Message)>::default();
        let sent = block_on(codec.ddl(&ddl, &statement, 0, &mut announcement)).unwrap();
        assert_eq!(block_on(codec.watermark(Ts(8), 0, &mut watermark)).unwrap(), sent);
        (sent, [announcement.value, watermark.value, encode(&*codec, &table(&[]), "7 -1").unwrap().value])
    };
    assert_eq!(values("avro-enable-watermark=true"), Default::default());
    let (sent, [announcement, watermark, deletion]) = values("avro-enable-watermark=true&enable-tidb-extension=true");
    let expected = br#"{"query":"CREATE TABLE t (a int)","type":3,"schema":"d","table":"t","commitTs":9}"#;
    assert!(sent);
    assert_eq!(announcement, [&[1], &expected[..]].concat());
    assert_eq!([hex::encode(watermark), hex::encode(deletion)], ["020000000000000008", "030000000000000007"]);
}

#[test]
fn names_that_become_one_are_refused_before_anything_is_registered() {
    let (codec, registry) = open("enable-tidb-extension=true", &SinkSettings::default());
    for (columns, name) in [(&["`a b` int", "`a-b` int"], "\"a_b\""), (&["v int", "_tidb_op int"], "\"_tidb_op\"")] {
        let error = encode(&*codec, &table(columns), "1 +1|1|1").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().contains(name) && error.to_string().contains("`d`.`t`"), "{error}");
    }
    assert!(registry.take().0.is_empty());
}

#[test]
fn bad_options_are_refused_by_name() {
    let mut glue = SinkSettings::default();
    glue.kafka_config.glue_schema_registry_config = Some(Default::default());
    for (query, settings, reason) in [
        ("protocol=avro", &SinkSettings::default(), "need schema-registry"),
        ("protocol=avro", &glue, "AWS Glue"),
        ("protocol=debezium-avro", &glue, "AWS Glue"),
        ("protocol=debezium", &glue, "debezium-avro has"),
        ("protocol=avro&avro-decimal-handling-mode=double", &glue, "precise or string"),
        ("protocol=debezium-avro&debezium-include-start-ts=true", &glue, "debezium-include-start-ts"),
    ] {
        let error = CodecConfig::parse(query, settings).err().unwrap().to_string();
        assert!(error.contains(reason), "{query}: {error}");
    }
}
