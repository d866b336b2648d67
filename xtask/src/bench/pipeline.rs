//! Rows per CPU-second from gRPC to canal-json, against a client that only receives them.

use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tiderace_testbed::unstable::trace::Trace;

use super::cdc::{Cdc, Output, Setup};
use super::figures::{Series, number, quantile, rates, ratio};
use super::stage::Stage;
use super::{Bench, usage};

const ROWS: u64 = 5_000_000;
pub(super) const TABLES: u64 = 1000;
const MAIN: &str = "1000-tables";
const ONE_TABLE: &str = "1-table";
const SETUP: Setup = Setup { threads: Some(2), ..Setup::new(Output::Discarded) };

pub(super) async fn run(bench: &Bench) -> Result<Value> {
    let main = Trace { rows: bench.scaled_rows(ROWS), tables: bench.scaled(TABLES), ..Trace::default() };
    let others = [
        (ONE_TABLE, (Trace { tables: 1, regions_per_table: 12, ..main.clone() }, SETUP)),
        ("100000-tables", (Trace { tables: bench.scaled(100_000), ..main.clone() }, SETUP)),
        ("backlog", (Trace { held: true, ..main.clone() }, Setup { budget_mib: 256, ..SETUP })),
    ];
    let other_names = others.each_ref().map(|(name, _)| *name);
    let mut variants = json!({});
    for (name, (trace, setup)) in bench.select([(MAIN, (main, SETUP))].into_iter().chain(others))? {
        variants[name] = compare(bench, name, trace, setup).await.context(name)?;
    }
    Ok(json!({
        "ratio": variants[MAIN]["ratio"],
        "worst_ratio": quantile(other_names.map(|name| number(&variants[name]["ratio"])), 0.0),
        "two_thread_speedup": variants[MAIN]["two_thread_speedup"],
        "variants": variants,
    }))
}

async fn compare(bench: &Bench, name: &str, trace: Trace, setup: Setup) -> Result<Value> {
    let (rows, on_one_thread_too) = (trace.rows, [MAIN, ONE_TABLE].contains(&name));
    let mut stage = Stage::start(bench, trace, setup).await?;
    Cdc::replay(&mut stage, Setup { output: Output::Checked, ..setup }).await?;
    let [mut baseline, mut two, mut one] =
        ["bare client", "cdc", "cdc on one thread"].map(|who| Series::new(format!("{name}, {who}")));
    for _ in bench.runs() {
        baseline.push(bare_client(&mut stage).await?);
        two.push(product(&mut stage, setup).await?);
        if on_one_thread_too {
            one.push(product(&mut stage, Setup { threads: Some(1), ..setup }).await?);
        }
    }
    let mut variant = json!({"rows": rows, "baseline": baseline.summary(), "cdc": two.summary()});
    variant["ratio"] = json!(ratio(&variant["cdc"], &variant["baseline"], "rows_per_cpu_second"));
    if on_one_thread_too {
        variant["cdc_one_thread"] = one.summary();
        variant["two_thread_speedup"] = json!(ratio(&variant["cdc"], &variant["cdc_one_thread"], "rows_per_second"));
    }
    Ok(variant)
}

async fn bare_client(stage: &mut Stage<'_>) -> Result<Value> {
    let mut client = stage.bare_client().await?;
    let (server_before, began) = (usage::cpu_seconds(&stage.testbed.process)?, Instant::now());
    stage.play().await?;
    let rows = stage.received(&mut client).await?.rows;
    let mut run = rates(rows, began.elapsed().as_secs_f64(), usage::cpu_seconds(&client.process)?);
    run["testbed_cpu_seconds"] = json!(usage::cpu_seconds(&stage.testbed.process)? - server_before);
    drop(client);
    stage.rewind().await.map(|()| run)
}

async fn product(stage: &mut Stage<'_>, setup: Setup) -> Result<Value> {
    let cost = Cdc::replay(stage, setup).await?;
    let mut run = rates(stage.trace.rows, cost.seconds, cost.cpu_seconds);
    (run["startup_cpu_seconds"], run["peak_mib"]) = (cost.startup_cpu_seconds.into(), cost.peak_mib.into());
    Ok(run)
}
