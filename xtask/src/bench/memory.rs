//! Peak memory and disk use under inputs far larger than the budget.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use serde_json::{Value, json};
use tiderace_testbed::unstable::trace::Trace;

use super::Bench;
use super::cdc::{Cdc, Output, Setup};
use super::figures::{Series, highest, number, ratio};
use super::stage::Stage;
use super::usage::{self, MIB};

const INPUT_BYTES: u64 = 4 << 30;
const SETUP: Setup = Setup { budget_mib: 256, ..Setup::new(Output::Checked) };
/// A sink takes such a transaction in one call, so no budget can bound it. It only has to pass.
const WHOLE: &str = "whole-transaction";
const DISK_SAMPLE_INTERVAL: Duration = Duration::from_millis(100);
/// Once all is written, the data directory must shrink to this size within this time.
const DISK_AT_REST_MIB: f64 = 1.0;
const DISK_RETURN_LIMIT: Duration = Duration::from_secs(60);

pub(super) async fn run(bench: &Bench) -> Result<Value> {
    let base = Trace { text_bytes: bench.args.text_bytes, ..Trace::default() };
    let many = Trace { tables: bench.scaled(1000), ..base.clone() };
    let transaction = Trace { regions_per_table: 48, one_transaction: true, held: true, ..base };
    let cases = [
        ("transaction", (transaction.clone(), false)),
        ("backlog", (Trace { held: true, ..many.clone() }, false)),
        ("stalled-sink", (many, true)),
    ];
    let names = cases.each_ref().map(|(name, _)| *name);
    let mut variants = json!({});
    for (name, (trace, stalls)) in bench.select(cases.into_iter().chain([(WHOLE, (transaction, false))]))? {
        let rows = INPUT_BYTES.div_ceil(trace.bytes_per_row());
        let setup = Setup { whole_transactions: name == WHOLE, ..SETUP };
        let summarize = async |size, rows, runs: Range<usize>| {
            let mut stage =
                Stage::start(bench, Trace { rows: bench.scaled_rows(rows), ..trace.clone() }, setup).await?;
            let mut series = Series::new(format!("{name}, {size}"));
            for _ in runs {
                series.push(measure(&mut stage, setup, stalls).await.context(name)?);
            }
            anyhow::Ok(series.summary())
        };
        variants[name] = if name == WHOLE {
            summarize("full", rows, 0..1).await?
        } else {
            let full = summarize("full", rows, bench.runs()).await?;
            let tenth = summarize("tenth", rows / 10, bench.runs()).await?;
            json!({"growth": ratio(&full, &tenth, "peak_mib"), "full": full, "tenth": tenth})
        };
    }
    let worst = |field| highest(names.map(|name| number(&variants[name]["full"][field])));
    Ok(json!({
        "peak_mib": worst("peak_mib"),
        "growth": highest(names.map(|name| number(&variants[name]["growth"]))),
        "disk_per_input": worst("disk_per_input"),
        "disk_return_seconds": worst("disk_return_seconds"),
        "budget_mib": SETUP.budget_mib,
        "variants": variants,
    }))
}

struct DiskWatch {
    peak_mib: f64,
    sampled: Instant,
}

impl DiskWatch {
    fn sample(&mut self, cdc: &Cdc<'_, '_>) {
        if self.sampled.elapsed() >= DISK_SAMPLE_INTERVAL {
            self.peak_mib = self.peak_mib.max(usage::disk_mib(&cdc.process, &cdc.data_dir));
            self.sampled = Instant::now();
        }
    }
}

async fn measure(stage: &mut Stage<'_>, setup: Setup, stalls: bool) -> Result<Value> {
    let input_mib = (stage.trace.rows * stage.trace.bytes_per_row()) as f64 / MIB;
    let mut cdc = Cdc::start(stage, setup).await?;
    let began = Instant::now();
    let mut disk = DiskWatch { peak_mib: 0.0, sampled: began };
    let signal_reader = |cdc: &mut Cdc<'_, '_>, signal| {
        cdc.checker.as_mut().filter(|_| stalls).map_or(Ok(()), |checker| checker.process.signal(signal))
    };

    signal_reader(&mut cdc, Signal::STOP)?;
    let end = cdc.stage.play().await?;
    cdc.wait("the whole input to be taken", |cdc| {
        disk.sample(cdc);
        Ok(cdc.stage.testbed.heard("played")?.is_some())
    })
    .await?;
    let peak_while_receiving = cdc.process.peak_rss_mib()?;
    signal_reader(&mut cdc, Signal::CONT)?;
    cdc.reach(end, |cdc, _| disk.sample(cdc)).await?;

    let (seconds, written) = (began.elapsed().as_secs_f64(), Instant::now());
    cdc.wait("the disk to be freed", |cdc| {
        let left = usage::disk_mib(&cdc.process, &cdc.data_dir);
        ensure!(written.elapsed() < DISK_RETURN_LIMIT, "{left:.0} MiB stay on disk after all was written");
        Ok(left <= DISK_AT_REST_MIB)
    })
    .await?;
    let mut run = json!({
        "input_mib": input_mib,
        "peak_mib": cdc.process.peak_rss_mib()?,
        "peak_while_receiving_mib": peak_while_receiving,
        "peak_disk_mib": disk.peak_mib,
        "disk_per_input": disk.peak_mib / input_mib,
        "disk_return_seconds": written.elapsed().as_secs_f64(),
        "seconds": seconds,
        "cpu_seconds": usage::cpu_seconds(&cdc.process)?,
    });
    run["rows"] = cdc.finish().await?.rows.into();
    Ok(run)
}
