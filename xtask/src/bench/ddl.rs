//! The time per DDL among many tables, against the same among a tenth of them.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tiderace_testbed::unstable::trace::Trace;

use super::Bench;
use super::cdc::{Cdc, Output, Setup};
use super::figures::{Series, ratio};
use super::stage::Stage;

const DDLS: u64 = 10_000;
const MANY: &str = "100000-tables";
const FEW: &str = "10000-tables";
const SETUP: Setup = Setup::new(Output::Blackhole);

pub(super) async fn run(bench: &Bench) -> Result<Value> {
    // At least one DDL of each kind, and a table for each.
    let ddls = bench.scaled(DDLS).max(6);
    let mut sizes = Vec::new();
    for (name, tables) in bench.select([(FEW, ddls), (MANY, 10 * ddls)])? {
        let mut stage = Stage::start(bench, Trace { tables, ddls, ..Trace::default() }, SETUP).await?;
        Cdc::replay(&mut stage, Setup::new(Output::Checked)).await.context(name)?;
        sizes.push((name, stage, Series::new(name)));
    }
    for _ in bench.runs() {
        for (name, stage, series) in &mut sizes {
            let cost = Cdc::replay(stage, SETUP).await.context(*name)?;
            series.push(json!({
                "tables": stage.trace.tables,
                "ms_per_ddl": 1000.0 * cost.seconds / ddls as f64,
                "cpu_ms_per_ddl": 1000.0 * (cost.cpu_seconds - cost.startup_cpu_seconds) / ddls as f64,
                "peak_mib": cost.peak_mib,
            }));
        }
    }
    let variants: Value = sizes.into_iter().map(|(name, _, series)| (name, series.summary())).collect();
    Ok(json!({"ratio": ratio(&variants[MANY], &variants[FEW], "ms_per_ddl"), "ddls": ddls, "variants": variants}))
}
