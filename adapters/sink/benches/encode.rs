//! From decoded rows to canal-json messages, and to MySQL statements. Half of the changes are updates.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use jiff::tz::TimeZone;
use serde_json::{Value as Json, json};
use tiderace_common::RowWrite;
use tiderace_common::mock::Sample;
use tiderace_common::rows::RowBatch;
use tiderace_common::sql::{SqlMode, TokenKind, tokenize};
use tiderace_sink::canal::{CanalEncoder, CanalOptions};
use tiderace_sink::unstable::mysql_requests;

const ROWS: usize = 1000;

fn write_messages(encoder: &mut CanalEncoder, rows: &RowBatch, out: &mut Vec<u8>) {
    out.clear();
    let mut table = encoder.table(rows.schema());
    rows.iter().for_each(|change| table.row(change, 1_700_000_000_000, out));
}

fn assert_messages(sample: &Sample, text: &[u8]) {
    let messages = serde_json::Deserializer::from_slice(text).into_iter().collect::<Result<Vec<Json>, _>>();
    let messages = messages.expect("valid JSON");
    assert_eq!(messages.len(), ROWS);
    for (id, message) in (0..).zip(messages) {
        let names = || sample.schema.columns().iter().map(|column| column.name());
        let image = |version| json!([Json::from_iter(names().zip(sample.texts(id, version)))]);
        let expected = match id % 4 {
            0 => [json!("DELETE"), Json::Null, image(0)],
            3 => [json!("INSERT"), Json::Null, image(1)],
            _ => [json!("UPDATE"), image(0), image(1)],
        };
        assert_eq!([&message["type"], &message["old"], &message["data"]], expected.each_ref());
    }
}

/// The literals of the statements have to be the deleted keys and the new rows, each once.
fn assert_statements(sample: &Sample, requests: &[String]) {
    let (mode, mut found) = (SqlMode::default(), Vec::new());
    for request in requests {
        found.extend(tokenize(request, mode).filter_map(|token| {
            let sign = if request[..token.start].ends_with('-') { "-" } else { "" };
            match token.kind {
                TokenKind::Number if token.text.contains('e') => token.text.parse::<f64>().ok().map(|n| n.to_string()),
                TokenKind::Number => Some(format!("{sign}{}", token.text)),
                _ => token.string(mode).map(Into::into),
            }
        }));
    }
    let literals = |id| if id % 4 == 0 { vec![format!("{id}")] } else { sample.texts(id, 1) };
    let mut expected: Vec<_> = (0..ROWS as i64).flat_map(literals).collect();
    found.sort_unstable();
    expected.sort_unstable();
    assert!(found == expected, "the statements of {} hold other values", sample.name);
}

fn encode(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("encode");
    group.throughput(Throughput::Elements(ROWS as u64));
    for sample in Sample::all() {
        let writes = [RowWrite::new(Arc::new(sample.batch(ROWS)), false)];

        let (mut encoder, mut out) = (CanalEncoder::new(CanalOptions::default(), TimeZone::UTC), Vec::new());
        write_messages(&mut encoder, &writes[0].rows, &mut out);
        assert_messages(&sample, &out);
        group.bench_function(format!("canal_json/{}", sample.name), |bencher| {
            bencher.iter(|| write_messages(&mut encoder, &writes[0].rows, black_box(&mut out)));
        });

        let mut requests = Vec::new();
        mysql_requests(&writes, |request| requests.push(String::from_utf8_lossy(request).into())).expect("small rows");
        assert_statements(&sample, &requests);
        group.bench_function(format!("mysql/{}", sample.name), |bencher| {
            bencher.iter(|| mysql_requests(&writes, |request| _ = black_box(request)));
        });
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(Duration::from_secs(1)).measurement_time(Duration::from_secs(3)).sample_size(20).nresamples(10_000);
    targets = encode
}
criterion_main!(benches);
