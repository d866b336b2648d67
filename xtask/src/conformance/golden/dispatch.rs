//! Topics and partitions.

use anyhow::{Context, Result};
use serde_json::{Value as Json, json};
use tiderace_common::schema::TableName;
use tiderace_sink::unstable::{Dispatch, Protocol};

use super::super::expect::text;
use super::case::Case;
use super::output::{Output, only};

pub(super) fn topic(case: &Case) -> Result<Json> {
    let name = TableName::new(text(&case.input, "schema")?, text(&case.input, "table")?);
    Ok(json!({"topic": dispatch(case, json!({"topic": case.input["expression"]}))?.topic(&name)}))
}

pub(super) fn partition(case: &Case, output: &Output) -> Result<Json> {
    let keys = ["partition", "dispatcher", "index", "columns"].into_iter().filter(|key| !case.option(key).is_null());
    let dispatch = dispatch(case, keys.map(|key| (key, case.option(key).clone())).collect())?;
    let partitioner = dispatch.partitioner(&*output.table(case)?, &case.zone()?)?;
    let count = case.option("partition-num").as_u64().context("the case has no partition-num")?.try_into()?;
    Ok(json!({"partition": partitioner.partition(only(&output.change(case)?)?, count, &mut Vec::new())}))
}

/// With `rule` for every table.
fn dispatch(case: &Case, mut rule: Json) -> Result<Dispatch> {
    rule["matcher"] = json!(["*.*"]);
    let mut settings = case.settings()?;
    settings.dispatchers.push(serde_json::from_value(rule)?);
    let is_avro = case.option("protocol").as_str().is_some_and(|protocol| protocol.ends_with("avro"));
    Ok(Dispatch::parse("default", if is_avro { Protocol::Avro } else { Protocol::CanalJson }, &settings)?)
}
