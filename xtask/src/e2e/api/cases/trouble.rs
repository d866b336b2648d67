//! Warnings, failures, stalls, and the ways out of them.

use anyhow::{Result, ensure};
use mysql_async::prelude::Queryable;
use serde_json::{Value, json};
use tiderace_common::Ts;
use tiderace_testbed::unstable::tidb::{Action, Ddl, Index, Table, TableName};

use super::BLACKHOLE;
use crate::e2e::api::Suite;
use crate::e2e::api::check::{array, has_fields, includes, items, mentions, number, same, text, until};
use crate::e2e::api::client::{Api, NO_BODY};
use crate::e2e::mysql::Options;

const RUNNING_ERROR: &str = "time addr code message";
const WHY: &str = "id state checkpoint_ts checkpoint_time lag_seconds held kind cause waited_seconds advice \
    maintainer_addr? slowest? error?";

fn stays_below(status: &Value, ts: Ts) -> Result<()> {
    ensure!(number(&status["checkpoint_ts"])? < ts.0, "the checkpoint has passed {ts}, which is not written: {status}");
    Ok(())
}

pub(super) async fn lost_downstream_is_a_warning_until_a_retry_succeeds(suite: &Suite<'_>) -> Result<()> {
    let site = suite.shared().await?;
    let (api, mut downstream) = (site.api(), suite.mysql.start("unsteady", Options::default()).await?);
    api.create("retry", &downstream.url(), json!({})).await?;
    api.reaches("retry", site.database("retry").await?).await?;
    downstream.stop().await?;
    let unwritten = site.insert("retry", 1).await?;

    let warning = json!({"state": "warning", "error": {"code": "CDC:ErrChangefeedRetryable"}});
    let info = api.shows("changefeeds/retry", warning).await?;
    has_fields(&info["error"], RUNNING_ERROR)?;
    mentions(&info["error"]["message"], &["refused"])?;
    text(&info["error"]["time"])?.parse::<jiff::Timestamp>()?;
    stays_below(&info, unwritten)?;
    let status = api.get("changefeeds/retry/status").await?;
    has_fields(&status["last_warning"], RUNNING_ERROR)?;
    let warned = api.get("changefeeds?state=warning").await?;
    ensure!(items(&warned)?.iter().any(|item| item["id"] == "retry" && item["error"].is_object()), "not in {warned}");
    includes(&api.get("changefeeds/retry/why").await?, json!({"state": "warning", "held": true}))?;
    api.refuses("POST changefeeds/retry/resume", NO_BODY, "ErrChangefeedUpdateRefused").await?;
    api.refuses("PUT changefeeds/retry", json!({"target_ts": u64::MAX}), "ErrChangefeedUpdateRefused").await?;

    downstream.restart().await?;
    api.reaches("retry", unwritten).await?;
    api.shows("changefeeds/retry", json!({"state": "normal", "error": null})).await?;
    same(downstream.connect().await?.query::<i32, _>("SELECT id FROM retry.t").await?, [1])?;
    api.call("DELETE changefeeds/retry", NO_BODY).await.map(drop)
}

pub(super) async fn fatal_error_fails_it_at_once(suite: &Suite<'_>) -> Result<()> {
    let site = suite.shared().await?;
    let rules = |rule: &str| json!({"replica_config": {"filter": {"rules": [rule]}}});
    let api = site.api();
    api.create("fatal", BLACKHOLE, rules("fatal.inside")).await?;
    site.database("fatal").await?;
    let rename = Ddl::RenameTables(vec![(TableName::new("fatal", "t"), TableName::new("fatal", "inside"))]);
    let renamed = site.tidb.execute("RENAME TABLE t TO inside", rename).await?;

    let info = api.reaches_state("fatal", "failed").await?;
    has_fields(&info["error"], RUNNING_ERROR)?;
    mentions(&info["error"], &["CDC:ErrSyncRenameTableFailed", "inside"])?;
    stays_below(&info, renamed)?;
    has_fields(&api.get("changefeeds/fatal/status").await?["last_error"], RUNNING_ERROR)?;
    let listed = site.cli().json("changefeed query -s -c fatal").await?;
    includes(&listed, json!({"state": "failed", "error": info["error"]}))?;
    includes(&site.cli().json("changefeed query -c fatal").await?, json!({"error": info["error"]}))?;

    api.call("PUT changefeeds/fatal", rules("fatal.*")).await?;
    api.post("changefeeds/fatal/resume").await?;
    includes(&api.reaches("fatal", renamed).await?, json!({"error": null}))?;

    // An expression for a table that does not exist yet meets its columns at the first row.
    api.post("changefeeds/fatal/pause").await?;
    let rule = json!({"matcher": ["fatal.t"], "ignore_insert_value_expr": "absent = 1"});
    let filter = json!({"rules": ["fatal.*"], "event_filters": [rule]});
    api.call("PUT changefeeds/fatal", json!({"replica_config": {"filter": filter}})).await?;
    api.post("changefeeds/fatal/resume").await?;
    site.table("fatal", "t").await?;
    let unwritten = site.insert("fatal", 1).await?;
    let info = api.reaches_state("fatal", "failed").await?;
    mentions(&info["error"]["message"], &["[CDC:ErrExpressionColumnNotFound]", "absent"])?;
    stays_below(&info, unwritten)?;
    api.call("DELETE changefeeds/fatal", NO_BODY).await.map(drop)
}

pub(super) async fn stuck_changefeed_reads_warning_and_says_why(suite: &Suite<'_>) -> Result<()> {
    let site = suite.shared().await?;
    let (api, path) = (site.api(), "changefeeds/stuck/why");
    api.create("stuck", &suite.sink_uri(), json!({})).await?;
    api.reaches("stuck", site.database("stuck").await?).await?;
    has_fields(&api.shows(path, json!({"id": "stuck", "state": "normal", "held": false})).await?, WHY)?;

    let mut locker = suite.downstream.connect().await?;
    locker.query_drop("LOCK TABLES stuck.t READ").await?;
    let unwritten = site.insert("stuck", 1).await?;
    let table = site.table_id("stuck", "t").await?;
    for api in &site.apis {
        let held = json!({"state": "warning", "held": true, "kind": "sink", "slowest": {"table_id": table}});
        let why = api.shows(path, held).await?;
        has_fields(&why, WHY)?;
        has_fields(&why["slowest"], "table_id node_id checkpoint_ts")?;
        mentions(&why["cause"], &["`stuck`.`t`"])?;
        ensure!(why["waited_seconds"].as_f64() > Some(1.0) && !text(&why["advice"])?.is_empty(), "{why}");
        stays_below(&why, unwritten)?;
        same(&api.info("stuck").await?["state"], "warning")?;
    }
    let said = site.cli().run("changefeed why -c stuck").await?;
    mentions(said, &["stuck is warning\n", "\nHeld by:    sink, for ", "`stuck`.`t`", "\nAdvice:     "])?;
    has_fields(&site.cli().json("changefeed why -c stuck --json").await?, WHY)?;

    locker.disconnect().await?;
    api.reaches("stuck", unwritten).await?;
    api.shows(path, json!({"state": "normal", "held": false})).await?;
    same(suite.ids("stuck").await?, "1")?;
    api.post("changefeeds/stuck/pause").await?;
    mentions(api.shows(path, json!({"state": "stopped", "held": true})).await?, &["resume"])
}

/// Waits for the failure, from which an operator has to be able to tell what to skip.
async fn fails_at(api: &Api, id: &str, ts: Ts) -> Result<()> {
    stays_below(&api.reaches_state(id, "failed").await?, ts)?;
    let why = api.get(&format!("changefeeds/{id}/why")).await?;
    mentions(&why["cause"], &[&ts.to_string()])?;
    mentions(&why["advice"], &["skip"])
}

pub(super) async fn rejected_ddl_can_be_skipped(suite: &Suite<'_>) -> Result<()> {
    let site = suite.shared().await?;
    let (api, cli) = (site.api(), site.cli());
    api.create("skipddl", &suite.sink_uri(), json!({})).await?;
    api.reaches("skipddl", site.database("skipddl").await?).await?;
    let add_index = async |text: &str, name: &str| {
        let change = |table: &mut Table| table.indexes.push(Index::new(name, &["id"]));
        site.tidb.alter_table(text, &TableName::new("skipddl", "t"), Action::AddIndex, change).await
    };
    // MySQL takes no prefix of a number.
    let rejected = add_index("ALTER TABLE t ADD INDEX rejected (id(2))", "rejected").await?;
    add_index("ALTER TABLE t ADD INDEX taken (id)", "taken").await?;
    let last = site.insert("skipddl", 1).await?;
    fails_at(api, "skipddl", rejected).await?;

    let skip = format!("changefeed skip -c skipddl --ddl {rejected}");
    mentions(cli.answering("n\n").run(&skip).await?, &["[Y/N]", "Abort changefeed skip."])?;
    includes(&api.info("skipddl").await?, json!({"state": "failed", "skips": null}))?;
    mentions(cli.answering("y\n").run(&skip).await?, &["Skip recorded successfully!\nID: skipddl\nKind: ddl\n"])?;
    api.reaches("skipddl", last).await?;
    same(suite.ids("skipddl").await?, "1")?;
    let indexes = "SELECT GROUP_CONCAT(index_name ORDER BY index_name) FROM information_schema.statistics \
        WHERE table_schema = 'skipddl'";
    same(suite.value(indexes).await?, "PRIMARY,taken")?;
    let shown = cli.json("changefeed query -c skipddl").await?;
    same(array(&shown["skips"])?.len(), 1)?;
    includes(&shown["skips"][0], json!({"kind": "ddl", "commit_ts": rejected.0}))?;
    api.post("changefeeds/skipddl/pause").await
}

pub(super) async fn rejected_transaction_can_be_skipped(suite: &Suite<'_>) -> Result<()> {
    let site = suite.shared().await?;
    let (api, skip) = (site.api(), "POST changefeeds/skiptxn/skip");
    let transaction = |ts: Ts| json!({"kind": "transaction", "commit_ts": ts.0});
    api.create("skiptxn", &suite.sink_uri(), json!({})).await?;
    let created = site.database("skiptxn").await?;
    api.reaches("skiptxn", created).await?;
    api.reaches_state("skiptxn", "normal").await?;
    api.refuses(skip, transaction(site.cluster.now()), "ErrChangefeedUpdateRefused").await?;
    suite.sql("ALTER TABLE skiptxn.t ADD CHECK (id <> 2)").await?;
    site.insert("skiptxn", 1).await?;
    let rejected = site.insert("skiptxn", 2).await?;
    let last = site.insert("skiptxn", 3).await?;
    fails_at(api, "skiptxn", rejected).await?;

    for bad in [json!({"kind": "table", "commit_ts": rejected.0}), json!({"kind": "ddl"}), transaction(site.collected)]
    {
        api.refuses(skip, bad, "ErrAPIInvalidParam").await?;
    }
    api.call(skip, transaction(rejected)).await?;
    api.reaches("skiptxn", last).await?;
    same(suite.ids("skiptxn").await?, "1,3")?;

    // A changefeed that was paused stays so.
    api.post("changefeeds/skiptxn/pause").await?;
    let unwanted = site.insert("skiptxn", 4).await?;
    let said = site.cli().run(&format!("changefeed skip -c skiptxn --transaction {unwanted} --no-confirm")).await?;
    mentions(said, &["stays stopped"])?;
    let info = api.info("skiptxn").await?;
    same(&info["state"], "stopped")?;
    same(
        array(&info["skips"])?.iter().map(|skip| &skip["commit_ts"]).collect::<Vec<_>>(),
        [&json!(rejected.0), &json!(unwanted.0)],
    )?;
    api.post("changefeeds/skiptxn/resume").await?;
    site.insert("skiptxn", 5).await?;
    until(async || suite.ids("skiptxn").await, |ids| same(ids, "1,3,5")).await?;
    api.post("changefeeds/skiptxn/pause").await
}
