//! What a million tables cost in memory, start-up time, idle CPU and lag.

use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tiderace_common::Ts;
use tiderace_testbed::unstable::trace::{Trace, unix_micros};

use super::Bench;
use super::cdc::{Cdc, Output, Setup};
use super::figures::{Series, highest, number, quantile, ratio};
use super::stage::{RESOLVED_INTERVAL, Stage};
use super::usage::{self, MIB};

const MANY: &str = "1000000-tables";
const FEW: &str = "100000-tables";
const LAYOUTS: u64 = 128;
const ROWS_PER_SECOND: u64 = 20_000;
const WRITING_SECONDS: u64 = 5;
/// In rounds of resolved timestamps.
const IDLE_ROUNDS: f64 = 20.0;
const SETUP: Setup = Setup::new(Output::Checked);

pub(super) async fn run(bench: &Bench) -> Result<Value> {
    let mut sizes = Vec::new();
    for (name, tables) in bench.select([(FEW, 100_000), (MANY, 1_000_000)])? {
        let trace = Trace {
            tables: bench.scaled(tables),
            layouts: LAYOUTS,
            write_every: 100,
            rows: bench.scaled_rows(ROWS_PER_SECOND * WRITING_SECONDS),
            rows_per_second: Some(ROWS_PER_SECOND),
            rows_per_round: ROWS_PER_SECOND * RESOLVED_INTERVAL.as_secs(),
            ..Trace::default()
        };
        sizes.push((name, Stage::start(bench, trace, SETUP).await?, Series::new(name)));
    }
    for _ in bench.runs() {
        for (name, stage, series) in &mut sizes {
            series.push(measure(stage).await.context(*name)?);
        }
    }
    let variants: Value = sizes.into_iter().map(|(name, _, series)| (name, series.summary())).collect();
    let (many, few) = (&variants[MANY], &variants[FEW]);
    let [startup, idle] = ["startup_seconds", "idle_cores"].map(|field| ratio(many, few, field));
    let more = |field| number(&many[field]) - number(&few[field]);
    Ok(json!({
        "bytes_per_table": highest([many, few].map(|size| number(&size["bytes_per_table"]))),
        "bytes_per_further_table": more("peak_mib") * MIB / more("tables"),
        "growth": highest([startup, idle]),
        "startup_growth": startup,
        "idle_cpu_growth": idle,
        "lag_seconds": many["lag_seconds"],
        "variants": variants,
    }))
}

async fn measure(stage: &mut Stage<'_>) -> Result<Value> {
    let (tables, idle) = (stage.trace.tables, RESOLVED_INTERVAL.mul_f64(IDLE_ROUNDS * stage.bench.args.scale));
    let mut cdc = Cdc::start(stage, SETUP).await?;
    let (startup_cpu, idle_since) = (usage::cpu_seconds(&cdc.process)?, Instant::now());
    cdc.wait("the idle time to pass", |_| Ok(idle_since.elapsed() >= idle)).await?;
    let idle_cores = (usage::cpu_seconds(&cdc.process)? - startup_cpu) / idle_since.elapsed().as_secs_f64();

    let (end, mut lags) = (cdc.stage.play().await?, Vec::new());
    let lag = |checkpoint| unix_micros() as f64 / 1e6 - Ts(checkpoint).physical_ms() as f64 / 1e3;
    cdc.reach(end, |_, checkpoint| lags.push(lag(checkpoint))).await?;
    let peak_mib = cdc.process.peak_rss_mib()?;
    let run = json!({
        "tables": tables,
        "peak_mib": peak_mib,
        "bytes_per_table": peak_mib * MIB / tables as f64,
        "startup_seconds": cdc.startup.as_secs_f64(),
        "startup_cpu_seconds": startup_cpu,
        "idle_cores": idle_cores,
        "lag_seconds": quantile(lags.clone(), 0.5),
        "highest_lag_seconds": highest(lags),
    });
    cdc.finish().await.map(|_| run)
}
