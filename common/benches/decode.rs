//! From stored changes to a batch of rows. Half of the changes are updates, which have two images.

use std::hint::black_box;
use std::time::Duration;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use tiderace_common::RawChange;
use tiderace_common::codec::RowFormat;
use tiderace_common::mock::Sample;
use tiderace_common::rows::RowBatch;

const ROWS: usize = 1000;

/// Into a new batch, as each scan does.
fn decode_all(sample: &Sample, changes: &[RawChange]) -> RowBatch {
    let mut batch = RowBatch::new(sample.schema.clone(), Sample::TABLE);
    for change in changes {
        let (before, after) = change.images();
        batch.push_encoded(change.commit_ts, change.start_ts, &change.key, before, after).expect("a sound row");
    }
    batch
}

fn decode(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("decode");
    group.throughput(Throughput::Elements(ROWS as u64));
    let cases = Sample::all().into_iter().map(|sample| (sample.name, sample, RowFormat::V2));
    for (name, sample, format) in cases.chain([("sysbench_format_1", Sample::sysbench(), RowFormat::V1)]) {
        let changes = sample.changes(ROWS, format);
        sample.assert_decoded([&decode_all(&sample, &changes)], ROWS);
        group.bench_function(name, |bencher| bencher.iter(|| decode_all(&sample, black_box(&changes))));
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(Duration::from_secs(1)).measurement_time(Duration::from_secs(3)).sample_size(20).nresamples(10_000);
    targets = decode
}
criterion_main!(benches);
