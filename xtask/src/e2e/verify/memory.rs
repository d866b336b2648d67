//! The peak memory of `cdc verify`, on tables that grow fourfold once they have filled its buffers.

use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::rig::{Rig, Stage, numbers};
use crate::e2e::sql::destination::Replica;

const BOUND_MIB: f64 = 160.0;
/// What an allocator's peak varies by. Keeping 50 bytes of each narrow row would take more.
const NOISE_MIB: f64 = 24.0;
const GROWTH: usize = 4;
const TRANSACTIONS: usize = 8;
/// Repairs are made, and not kept.
const FLAGS: &[&str] = &["--wait", "0s", "--repair-sql", "/dev/null"];

struct Shape {
    name: &'static str,
    /// Beside `v`.
    columns: &'static str,
    /// Of those columns, from a number `n`.
    values: &'static str,
    /// Before it grows.
    rows: usize,
    /// Whether every row has another `v` downstream.
    differs: bool,
}

const SHAPES: [Shape; 5] = [
    Shape { name: "integer key", columns: "k INT PRIMARY KEY", values: "n", rows: 100_000, differs: false },
    Shape {
        name: "text key",
        columns: "k VARCHAR(20) COLLATE utf8mb4_general_ci PRIMARY KEY",
        values: "LPAD(n, 20, 'k')",
        rows: 200_000,
        differs: false,
    },
    Shape { name: "no key", columns: "k VARCHAR(20)", values: "LPAD(n, 20, 'k')", rows: 200_000, differs: false },
    Shape {
        name: "keys of 400 bytes, every row differs",
        columns: "k VARCHAR(400) PRIMARY KEY",
        values: "RPAD(n + 1000000, 400, 'k')",
        rows: 40_000,
        differs: true,
    },
    Shape {
        name: "rows of 256 KiB, every row differs",
        columns: "k VARCHAR(20) PRIMARY KEY, body LONGTEXT",
        values: "LPAD(n, 20, 'k'), REPEAT(SHA2(n, 256), 4096)",
        rows: 480,
        differs: true,
    },
];

pub(super) async fn stays_bounded(stage: Stage<'_>) -> Result<()> {
    let mut replica = Replica::default();
    let mut rig = Rig::start(stage, &mut replica).await?;
    // The downstream is filled by the same statements, which is faster.
    rig.pipeline.cdc.stop().await?;
    rig.pipeline.cdc.configure("force-replicate = true")?;
    for shape in &SHAPES {
        let create = format!("CREATE DATABASE d; CREATE TABLE d.t ({}, v INT)", shape.columns);
        tokio::try_join!(rig.source(&create), rig.downstream(&create))?;
        let small = measure(&mut rig, shape, 0, shape.rows).await.context(shape.name)?;
        let large = measure(&mut rig, shape, shape.rows, GROWTH * shape.rows).await.context(shape.name)?;
        ensure!(large <= small + NOISE_MIB, "{}: the peak grew from {small:.0} to {large:.0} MiB", shape.name);
        tokio::try_join!(rig.source("DROP DATABASE d"), rig.downstream("DROP DATABASE d"))?;
    }
    Ok(())
}

/// Fills the table, which `had` so many, up to `rows`. Returns the peak of a run on it, in MiB.
async fn measure(rig: &mut Rig<'_>, shape: &Shape, had: usize, rows: usize) -> Result<f64> {
    let step = shape.rows / TRANSACTIONS;
    for first in (had..rows).step_by(step) {
        let [above, below] = [0, u8::from(shape.differs)].map(|v| {
            let select = format!("SELECT {}, {v} FROM {}", shape.values, numbers(first..=first + step - 1));
            format!("SET cte_max_recursion_depth = {step}; INSERT INTO d.t {select}")
        });
        tokio::try_join!(rig.source(&above), rig.downstream(&below))?;
    }
    rig.follow().await?;

    let began = Instant::now();
    let (ended, peak_mib) = rig.spawn(FLAGS)?.end_with_peak_mib().await?;
    let rate = rows as f64 / began.elapsed().as_secs_f64();
    println!("  {}: {rows} rows, peak {peak_mib:.0} MiB, {rate:.0} rows a second", shape.name);
    let compared = format!("compared {rows} rows in 1 table");
    match shape.differs {
        true => ended.exits_with(1)?.sums_up(&format!("different: {compared}, {rows} differences"))?,
        false => ended.exits_with(0)?.sums_up(&format!("equal: {compared}"))?.never_logs("checking again")?,
    };
    ensure!(peak_mib <= BOUND_MIB, "{rows} rows took {peak_mib:.0} MiB");
    Ok(peak_mib)
}
