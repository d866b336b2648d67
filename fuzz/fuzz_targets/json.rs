//! A document in TiDB's binary JSON.
#![no_main]

use libfuzzer_sys::fuzz_target;
use tiderace_common::schema::TableBuilder;
use tiderace_common::value::{Json, OwnedValue, Value};
use tiderace_fuzz::seed_corpus;

fn seeds() -> Vec<Vec<u8>> {
    let table = TableBuilder::new(1, "d", "t").column("j json").build();
    let texts = [r#"{"a": [1, 2.5, "é\n", null, {"k": true}], "b": [[], {}]}"#, "18446744073709551615", "[[[[0]]]]"];
    let stored = |text| match OwnedValue::parse(&table.columns()[0], text).as_ref().map(OwnedValue::as_value) {
        Some(Value::Json(json)) => json.as_bytes().to_vec(),
        _ => panic!("{text} is no document"),
    };
    texts.map(stored).into()
}

fuzz_target!(init: seed_corpus(seeds()), |bytes: &[u8]| {
    let Ok(json) = Json::new(bytes) else { return };
    let mut text = Vec::new();
    json.write_text(&mut text);
    assert!(text.len() <= Json::MAX_EXPANSION * bytes.len());
    // A raw value is checked for syntax, at any depth.
    serde_json::from_slice::<&serde_json::value::RawValue>(&text).expect("valid JSON");
});
