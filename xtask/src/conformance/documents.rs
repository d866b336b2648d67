//! TiDB's JSON documents: databases, tables, DDL jobs and their arguments.

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value as Json, json};
use tiderace_common::job::{ActionType, Job, JobState, argument_names};
use tiderace_common::schema::{Column, ColumnInfo, DbInfo, HandleKind, IndexInfo, TableInfo, TableKind};

use super::expect::{self, text};
use super::rows;

pub(super) fn db_info(line: &Json) -> Result<()> {
    let info: DbInfo = serde_json::from_str(text(line, "input")?)?;
    let observed = json!({
        "schema_id": info.id, "name": *info.name, "charset": info.charset, "collate": info.collate,
    });
    expect::contains(&observed, &line["expected"])
}

pub(super) fn table_info(line: &Json) -> Result<()> {
    let info: TableInfo = serde_json::from_str(text(line, "input")?)?;
    let mut expected = line["expected"].clone();
    let fill_values = expect::take(&mut expected, "fill_values").unwrap_or_else(|| json!({}));
    for (id, expected) in fill_values.as_object().context("`fill_values` is not an object")? {
        fill_value(&info, id.parse()?, expected).with_context(|| format!("fill of column {id}"))?;
    }
    expect::contains(&describe_table(&info)?, &expected)
}

/// Decodes a row that lacks the column, in a table cut down to that column.
fn fill_value(info: &TableInfo, id: i64, expected: &Json) -> Result<()> {
    let mut alone = TableInfo::default();
    alone.columns.extend(info.columns.iter().find(|column| column.id == id).cloned());
    let schema = rows::schema_of(&alone)?;
    let column = schema.columns().first().context("no such column")?;
    rows::with_row(&schema, &rows::any_key(), rows::EMPTY_ROW, |row| expect::value(column, row.get(0), expected))
}

/// Lines list the whole document. What users see of it is read from the schema that the product keeps.
fn describe_table(info: &TableInfo) -> Result<Json> {
    let schema = rows::schema_of(info)?;
    let (layout, columns) = (schema.layout(), schema.columns());
    let column = |info: &ColumnInfo| {
        let kept = columns.iter().find(|column| column.id() == info.id).cloned();
        ensure!(kept.is_some() == info.is_visible(), "column {} is wrongly kept or not", info.name);
        let column = kept.unwrap_or_else(|| Column::new(info));
        Ok(json!({
            "id": column.id(), "name": column.name(), "tp": column.type_code(),
            "flen": column.length().map_or(-1, i64::from), "decimal": column.scale().map_or(-1, i64::from),
            "unsigned": column.is_unsigned(), "not_null": !column.is_nullable(),
            "charset": column.charset(), "elems": column.elements(),
        }))
    };
    let index = |info: &IndexInfo| {
        let kept = layout.indexes().iter().find(|index| index.name() == info.name.as_str());
        ensure!(kept.is_some() == info.state.is_public(), "index {} is wrongly kept or not", info.name);
        let (is_unique, is_primary) =
            kept.map_or((info.is_unique, info.is_primary), |it| (it.is_unique(), it.is_primary()));
        let names: Vec<_> = match kept.filter(|index| index.is_complete()) {
            Some(index) => index.positions().map(|at| columns[at].name()).collect(),
            None => info.columns.iter().map(|part| part.name.as_str()).collect(),
        };
        Ok(json!({"name": *info.name, "unique": is_unique, "primary": is_primary, "columns": names}))
    };
    let (object, physical_ids) = match schema.kind() {
        TableKind::Table => ("table", schema.physical_ids().to_vec()),
        TableKind::View => ("view", info.physical_ids()),
        TableKind::Sequence => ("sequence", info.physical_ids()),
        other => anyhow::bail!("the vectors have no name for {other:?}"),
    };
    let handle = match layout.handle_kind() {
        HandleKind::Int => "int",
        HandleKind::Common => "common",
        HandleKind::RowId => "rowid",
    };
    Ok(json!({
        "table_id": schema.id(), "name": schema.name().table, "object": object, "physical_ids": physical_ids,
        "handle": handle,
        "handle_columns": layout.handle_positions().map(|at| columns[at].name()).collect::<Json>(),
        "columns": info.columns.iter().map(column).collect::<Result<Json>>()?,
        "indexes": info.indexes.iter().map(index).collect::<Result<Json>>()?,
    }))
}

pub(super) fn ddl_job(line: &Json) -> Result<()> {
    let job = Job::parse(text(line, "input")?.as_bytes())?;
    let mut observed = json!({
        "job_id": job.id, "type": job.action, "action": job.action.name(), "state": job.state.0,
        "schema_id": job.schema_id, "table_id": job.table_id,
        "schema_name": job.schema_name, "table_name": job.table_name,
        "start_ts": job.start_ts, "query": job.query, "version": job.version,
        "schema_version": job.binlog.schema_version, "finished_ts": job.binlog.finished_ts,
    });
    if let Some(table) = job.named_args().get("table_info") {
        observed["args_table"] = describe_table(&TableInfo::deserialize(table)?)?;
    }
    if let Some(table) = &job.binlog.table_info {
        observed["binlog_table"] = describe_table(table)?;
    }
    expect::contains(&observed, &line["expected"])
}

pub(super) fn ddl_args(line: &Json) -> Result<()> {
    let state = match text(line, "stage")? {
        "submitted" => JobState::QUEUEING,
        "running" => JobState::RUNNING,
        "finished" => JobState::DONE,
        "rolling back" => JobState::ROLLING_BACK,
        "rollback done" | "rolled back" => JobState::ROLLBACK_DONE,
        other => bail!("`{other}` is no known stage"),
    };
    let raw_args: Json = text(line, "input")?.parse()?;
    let job = json!({"type": line["type"], "version": line["version"], "state": state.0, "raw_args": raw_args});
    let job = Job::parse(job.to_string().as_bytes())?;
    if let Some(action) = line.get("action") {
        expect::contains(&json!(job.action.name()), action).context("action")?;
    }
    let mut observed = job.named_args();
    if let Json::Object(typed) = typed_args(&job)? {
        observed.extend(typed);
    }
    // Go leaves an empty argument out, or writes it as null.
    for &name in argument_names(job.action, state) {
        let empty = [json!(0), json!(false), json!(""), json!([]), Json::Null];
        let expected = line["expected"].get(name).filter(|expected| empty.contains(expected));
        if let (Some(empty), None | Some(Json::Null)) = (expected, observed.get(name)) {
            observed.insert(name.into(), empty.clone());
        }
    }
    expect::contains(&observed.into(), &line["expected"])
}

/// Where the product has a typed accessor, that is what gets checked.
fn typed_args(job: &Job) -> Result<Json> {
    Ok(match job.action {
        ActionType::EXCHANGE_PARTITION => {
            let it = job.exchange()?;
            json!({
                "partition_id": it.partition_id, "pt_schema_id": it.schema_id, "pt_table_id": it.table_id,
                "partition_name": it.partition_name, "with_validation": it.with_validation,
            })
        }
        ActionType::FLASHBACK_CLUSTER => {
            let it = job.flashback()?;
            json!({"flashback_ts": it.flashback_ts, "start_ts": it.start_ts, "commit_ts": it.commit_ts})
        }
        ActionType::RECOVER_TABLE | ActionType::RECOVER_SCHEMA => {
            let it = job.recovery()?;
            let tables = it.tables.iter().map(|table| {
                json!({
                    "schema_id": table.schema_id, "table_id": table.table_info.id,
                    "old_schema_name": *table.old_schema_name, "old_table_name": *table.old_table_name,
                    "drop_job_id": table.drop_job_id, "snapshot_ts": table.snapshot_ts,
                })
            });
            json!({
                "schema_id": it.schema.id, "schema_name": *it.schema.name,
                "old_schema_name": *it.old_schema_name, "drop_job_id": it.drop_job_id,
                "snapshot_ts": it.snapshot_ts, "tables": tables.collect::<Json>(),
            })
        }
        _ => Json::Null,
    })
}
