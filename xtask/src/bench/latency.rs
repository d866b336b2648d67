//! The time from a resolved ts reaching a bare client to its rows leaving the sink, and to the checkpoint's save.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tiderace_testbed::unstable::trace::{Trace, unix_micros};

use super::Bench;
use super::cdc::{Cdc, Output, Setup};
use super::figures::{Series, quantile};
use super::pipeline::TABLES;
use super::stage::Stage;

const ROWS_PER_SECOND: u64 = 20_000;
const SECONDS: u64 = 10;
const MAIN: &str = "100ms";
/// What the checkpoint adds is measured as `cdc run` comes.
const SETUP: Setup = Setup { checkpoint_interval: Duration::from_secs(1), ..Setup::new(Output::Checked) };

pub(super) async fn run(bench: &Bench) -> Result<Value> {
    let mut variants = json!({});
    for (name, rounds_per_second) in bench.select([(MAIN, 10), ("1s", 1)])? {
        let trace = Trace {
            tables: bench.scaled(TABLES),
            rows: bench.scaled_rows(ROWS_PER_SECOND * SECONDS),
            rows_per_second: Some(ROWS_PER_SECOND),
            rows_per_round: ROWS_PER_SECOND / rounds_per_second,
            ..Trace::default()
        };
        let (mut stage, mut series) = (Stage::start(bench, trace, SETUP).await?, Series::new(name));
        for _ in bench.runs() {
            series.push(measure(&mut stage).await.context(name)?);
        }
        variants[name] = series.summary();
    }
    let main = &variants[MAIN];
    Ok(json!({"p99_ms": main["p99_ms"], "checkpoint_p99_ms": main["checkpoint_p99_ms"], "variants": variants}))
}

async fn measure(stage: &mut Stage<'_>) -> Result<Value> {
    let mut client = stage.bare_client().await?;
    let mut cdc = Cdc::start(stage, SETUP).await?;
    let (end, mut saved) = (cdc.stage.play().await?, BTreeMap::new());
    cdc.reach(end, |_, checkpoint| _ = saved.entry(checkpoint).or_insert_with(unix_micros)).await?;
    let resolved = cdc.stage.received(&mut client).await?.resolved;
    drop(client);
    let arrivals = cdc.finish().await?.arrivals;

    let since_resolved = |ts, micros| Some((micros as f64 - first_to_cover(&resolved, ts)? as f64) / 1000.0);
    let rows: Option<Vec<_>> = arrivals.iter().map(|&(ts, read)| since_resolved(ts, read)).collect();
    let saves: Option<Vec<_>> =
        arrivals.iter().map(|&(ts, _)| since_resolved(ts, first_to_cover(&saved, ts)?)).collect();
    let (rows, saves) = rows.zip(saves).context("a row lies above every resolved ts or checkpoint")?;
    Ok(json!({
        "rows": rows.len(),
        "p50_ms": quantile(rows.clone(), 0.5),
        "p99_ms": quantile(rows.clone(), 0.99),
        "highest_ms": quantile(rows, 1.0),
        "checkpoint_p50_ms": quantile(saves.clone(), 0.5),
        "checkpoint_p99_ms": quantile(saves, 0.99),
    }))
}

/// When the lowest timestamp at or above `ts` was seen.
pub(super) fn first_to_cover(seen: &BTreeMap<u64, u64>, ts: u64) -> Option<u64> {
    seen.range(ts..).next().map(|(_, micros)| *micros)
}
