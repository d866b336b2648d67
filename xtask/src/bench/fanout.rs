//! The CPU of twenty changefeeds on the same tables, against that of one.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tiderace_testbed::unstable::trace::Trace;

use super::Bench;
use super::cdc::{Cdc, Output, Setup};
use super::figures::{Series, highest, number, ratio};
use super::pipeline::TABLES;
use super::stage::Stage;

const ROWS: u64 = 1_000_000;
const CHANGEFEEDS: u8 = 20;

pub(super) async fn run(bench: &Bench) -> Result<Value> {
    let trace = Trace { rows: bench.scaled_rows(ROWS), tables: bench.scaled(TABLES), ..Trace::default() };
    let (rows, regions) = (trace.rows, trace.tables);
    let outputs = bench.select([("canal-json", Output::Discarded), ("blackhole", Output::Blackhole)])?;
    let setup = |output, changefeeds| Setup { changefeeds, ..Setup::new(output) };
    let mut stage = Stage::start(bench, trace, setup(outputs[0].1, CHANGEFEEDS)).await?;
    Cdc::replay(&mut stage, setup(Output::Checked, CHANGEFEEDS)).await?;

    let (mut variants, mut subscriptions) = (json!({}), Vec::new());
    for (name, output) in outputs {
        let mut both = [1, CHANGEFEEDS].map(|count| (count, Series::new(format!("{name}, {count} changefeed(s)"))));
        for _ in bench.runs() {
            for (changefeeds, series) in &mut both {
                let cost = Cdc::replay(&mut stage, setup(output, *changefeeds)).await.context(name)?;
                subscriptions.push(cost.subscriptions as f64 / regions as f64);
                series
                    .push(json!({"cpu_seconds": cost.cpu_seconds, "seconds": cost.seconds, "peak_mib": cost.peak_mib}));
            }
        }
        let [one, many] = both.map(|(_, series)| series.summary());
        variants[name] = json!({"ratio": ratio(&many, &one, "cpu_seconds"), "one": one, "many": many});
    }
    Ok(json!({
        "ratio": number(&variants["canal-json"]["ratio"]),
        "subscriptions_per_region": highest(subscriptions),
        "changefeeds": CHANGEFEEDS,
        "rows": rows,
        "variants": variants,
    }))
}
