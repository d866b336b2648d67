//! Holds the encoders to what TiCDC writes.
//!
//! A case's SQL runs on a real MySQL, and reaches a changefeed in this process through the testbed. What the
//! changefeed hands to its sink gets the case's timestamps and ids, and is then encoded.

mod avro;
mod case;
mod changefeed;
mod compare;
mod dispatch;
mod messages;
mod output;
mod storage;
mod upstream;

use std::path::Path;

use anyhow::{Result, bail};
use serde_json::Value as Json;

use self::case::Case;
use self::compare::Verdict;
use self::output::Output;
use self::upstream::Upstream;
use super::{Line, read_lines};
use crate::e2e::mysql::Mysql;
use crate::report::Report;

pub(super) async fn run(dir: &Path, only: &str, report: &mut Report) -> Result<()> {
    let lines = read_lines(dir, report)?;
    let mysql = Mysql::prepare().await?;
    let mut upstream = Upstream::start(&mysql).await?;
    for Line { format, place, json } in lines {
        let name = json["id"].as_str().map_or(place, |id| format!("{format}/{id}"));
        if !name.contains(only) {
            continue;
        }
        match check(&format, json, &mut upstream).await {
            Ok(Verdict::Same) => report.pass(name),
            Ok(Verdict::Deliberate(reason)) => report.skip(name, reason),
            Err(error) => report.fail(name, error),
        }
        if upstream.is_broken() {
            upstream = Upstream::start(&mysql).await?;
        }
    }
    Ok(())
}

async fn check(format: &str, line: Json, upstream: &mut Upstream) -> Result<Verdict> {
    let case: Case = serde_json::from_value(line)?;
    let output = if case.statements().next().is_some() { upstream.evaluate(&case).await? } else { Output::default() };
    let observed = observe(format, &case, &output).await;
    match (observed, case.expect["error"].as_str()) {
        (Err(error), Some(code)) if format!("{error:#}").contains(&format!("[{code}]")) => Ok(Verdict::Same),
        (Ok(observed), Some(code)) => bail!("expected {code}, got {observed}"),
        (observed, _) => compare::judge(&case, observed?, &output),
    }
}

/// What the product makes of a case, in the shape of its `expect`.
async fn observe(format: &str, case: &Case, output: &Output) -> Result<Json> {
    const PROTOCOLS: [&str; 4] = ["canal-json", "open-protocol", "debezium", "simple"];
    let is = |name: &str| format.starts_with(name);
    match PROTOCOLS.into_iter().find(|protocol| is(protocol)) {
        Some(protocol) => messages::observe(protocol, case, output).await,
        None if is("avro") => avro::observe(case, output).await,
        None if is("csv") => storage::csv(case, output),
        None if is("storage-schema") => storage::schema(case),
        None if is("partition") => dispatch::partition(case, output),
        None if is("topic") => dispatch::topic(case),
        None => bail!("`{format}` is no known format"),
    }
}
