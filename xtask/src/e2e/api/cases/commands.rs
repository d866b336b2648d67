//! `cdc cli` against real nodes.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tiderace_common::codec::{Handle, record_key};
use tiderace_common::{KeyValueStore, TableId};
use tiderace_testbed::unstable::cluster::Mutation;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::BLACKHOLE;
use super::creation::closed_port;
use crate::e2e::api::Suite;
use crate::e2e::api::check::{array, includes, mentions, number, same, text, until, wall_clock};
use crate::e2e::api::client::NO_BODY;
use crate::e2e::api::site::{BASE, Site};

/// The output with the JSON taken out of its `Info:` line, and that JSON.
fn without_info(out: &str) -> Result<(String, Value)> {
    let info = out.lines().find_map(|line| line.strip_prefix("Info: ")).with_context(|| format!("no Info in {out}"))?;
    Ok((out.replace(info, "{}"), serde_json::from_str(info)?))
}

/// The names of the fields that are indented by `depth` levels, in the order of the output.
fn field_order(out: &str, depth: usize) -> String {
    let prefix = format!("{}\"", "  ".repeat(depth));
    out.lines().filter_map(|line| line.strip_prefix(&prefix)?.split('"').next()).collect::<Vec<_>>().join(" ")
}

pub(super) async fn cli_takes_a_changefeed_through_its_life(suite: &Suite<'_>) -> Result<()> {
    let site = suite.shared().await?;
    let (api, cli) = (site.api(), site.cli());
    let counts = "IneligibleTablesCount: 0\nEligibleTablesCount: 1\nAllTablesCount: 1\n";
    let masked = format!("mysql://cdc:xxxxx@127.0.0.1:{}/", suite.downstream.port());
    site.database("cli").await?;
    suite.sql("CREATE DATABASE cli; CREATE TABLE cli.t (id INT PRIMARY KEY)").await?;
    site.file(
        "cli.toml",
        "\u{feff}case-sensitive = true\r\n[mounter]\r\nworker-num = 4\r\n[filter]\r\nrules = ['cli.*']\r\n",
    )?;

    let create = format!("changefeed create --changefeed-id=cli --config cli.toml --sink-uri={}", suite.sink_uri());
    let (out, notices) = cli.exits(&create, 0).await?;
    let (out, info) = without_info(&out)?;
    same(out, format!("Create changefeed successfully!\nID: cli\nInfo: {{}}\n{counts}"))?;
    includes(&info, json!({"sink_uri": masked, "config": {"case_sensitive": true, "ignore_ineligible_table": false}}))?;
    mentions(notices, &["worker-num"])?;
    mentions(cli.fails(&create).await?, &["Error: [CDC:ErrChangeFeedAlreadyExists]"])?;
    api.reaches("cli", site.insert("cli", 1).await?).await?;

    let mut statistics = cli.spawn("changefeed statistics -c cli -I 1")?;
    let mut lines = BufReader::new(statistics.stdout.take().context("no stdout")?).lines();
    for expected in ["{", "  \"sink_gap\": \"ms\",", "  \"replication_gap\": \"ms\"", "}"].repeat(2) {
        let line = tokio::time::timeout(Duration::from_secs(60), lines.next_line()).await??;
        same(line.context("it has ended")?.replace(|c: char| c.is_ascii_digit(), ""), expected)?;
    }
    drop(statistics);
    mentions(cli.fails("changefeed resume -c cli").await?, &["ErrChangefeedUpdateRefused"])?;
    same(cli.run("changefeed remove -c cli -k tenant").await?, "Changefeed not found.\nID: cli\n")?;
    same(cli.run("changefeed pause -c cli -k default").await?, "")?;

    let info = api.info("cli").await?;
    let (ts, time) = (number(&info["checkpoint_ts"])?, text(&info["checkpoint_time"])?);
    let summary = json!({"state": "stopped", "tso": ts, "checkpoint": time, "error": null});
    let listed = json!({"id": "cli", "keyspace": "default", "summary": summary});
    ensure!(array(&cli.json("changefeed list").await?)?.contains(&listed), "{listed} is not listed");
    let simple = cli.run("changefeed query -s -c cli").await?;
    same(field_order(&simple, 1), "upstream_id id keyspace state checkpoint_tso checkpoint_time error")?;
    same(
        field_order(&cli.run("changefeed query -c cli").await?, 1),
        "upstream_id id keyspace sink_uri config create_time start_ts resolved_ts target_ts checkpoint_tso \
         checkpoint_time state creator_version",
    )?;
    let created = text(&info["create_time"])?.parse::<jiff::Timestamp>()?.as_millisecond().cast_unsigned();
    let detail = json!({"config": info["config"], "checkpoint_tso": ts, "create_time": wall_clock(created << 18)?});
    includes(&cli.json("changefeed query -c cli").await?, detail)?;

    let unchanged = "changefeed config is the same with the old one, do nothing\n";
    same(cli.run("changefeed update -c cli --config cli.toml").await?, unchanged)?;
    site.file("cli-more.toml", "[filter]\nrules = ['cli.*', '!cli.x']\n")?;
    let update = "changefeed update -c cli --config cli-more.toml --target-ts 18446744073709551614";
    let diff = "Diff of changefeed config:\n{Type:create Path:[config filter rules 1] From:<nil> To:!cli.x}\n\
        {Type:update Path:[target_ts] From:0 To:18446744073709551614}\n\
        Could you agree to apply changes above to changefeed [Y/N]\n";
    same(cli.answering("n\n").run(update).await?, format!("{diff}No update to changefeed.\n"))?;
    same(&api.info("cli").await?["config"], &info["config"])?;
    let (out, updated) = without_info(&cli.answering("Y\n").run(update).await?)?;
    same(out, format!("{diff}Update changefeed config successfully! \nID: cli\nInfo: {{}}\n{counts}Warning: none\n"))?;
    includes(&updated, json!({"target_ts": u64::MAX - 1, "config": {"case_sensitive": true}}))?;

    // The password has outlasted an update that never saw it.
    same(cli.run("changefeed resume -c cli").await?, "Resume changefeed successfully! \nID: cli\n")?;
    api.reaches("cli", site.insert("cli", 2).await?).await?;
    cli.run("changefeed pause -c cli").await?;
    let update = format!("changefeed update -c cli --no-confirm=true --sink-uri {}?safe-mode=true", suite.sink_uri());
    mentions(cli.run(&update).await?, &[&format!("Path:[sink_uri] From:{masked} To:{masked}?safe-mode=true}}")])?;
    site.insert("cli", 3).await?;
    let overwrite = "changefeed resume -c cli --overwrite-checkpoint-ts now -v";
    mentions(cli.answering("no\n").run(overwrite).await?, &["You are overwriting", "Abort changefeed resume.\n"])?;
    let lists = "EligibleTables: [cli.t]\nIneligibleTables: []\nAllTables: [cli.t]\n";
    let resumed = format!("Resume changefeed successfully! \nID: cli\n{counts}Warning: none\n{lists}");
    mentions(cli.answering("y\n").run(overwrite).await?, &[&resumed])?;
    api.reaches("cli", site.insert("cli", 4).await?).await?;
    same(suite.ids("cli").await?, "1,2,4")?;

    cli.run("changefeed pause -c cli").await?;
    let ts = number(&api.info("cli").await?["checkpoint_ts"])?;
    let removed =
        format!("Changefeed remove successfully.\nID: cli\nCheckpointTs: {ts}\nSinkURI: {masked}?safe-mode=true\n");
    same(cli.run("changefeed remove -c cli").await?, removed)?;
    same(cli.run("changefeed remove -c cli").await?, "Changefeed not found.\nID: cli\n")
}

pub(super) async fn cli_asks_about_tables_without_a_key(suite: &Suite<'_>) -> Result<()> {
    let site = suite.shared().await?;
    let (api, cli) = (site.api(), site.cli());
    site.database("asked").await?;
    site.keyless_table("asked").await?;
    site.file("asked.toml", "[filter]\nrules = ['asked.*']\n")?;
    site.file("forced.toml", "force-replicate = true\n[filter]\nrules = ['asked.*']\n")?;
    let create = |flags: &str| format!("changefeed create --sink-uri {BLACKHOLE} {flags}");
    let (warning, table) = ("[WARN] Some tables are not eligible", "Schema:\"asked\", Table:\"keyless\"");
    for answer in ["N\n", ""] {
        let out = cli.answering(answer).run(&create("-c asked --config asked.toml")).await?;
        mentions(out, &[warning, table, "[Y/N]", "No changefeed is created"])?;
    }
    let old = cli.answering("n\n").run(&create(&format!("-c asked --start-ts {}", 1_u64 << 50))).await?;
    mentions(old, &["is larger than 1 days", "Abort changefeed create.\n"])?;
    api.refuses("GET changefeeds/asked", NO_BODY, "ErrChangeFeedNotExists").await?;

    for (flags, words, is_asked, is_ignored) in [
        (
            "--config asked.toml -v",
            &[warning, "IneligibleTables: [asked.keyless]\n", "AllTablesCount: 2\n"][..],
            true,
            true,
        ),
        ("--config asked.toml --no-confirm", &[warning, "IneligibleTablesCount: 1\n"], false, true),
        ("--config forced.toml", &["[WARN] Force to replicate", table], false, false),
    ] {
        let out = cli.answering("y\n").run(&create(flags)).await?;
        mentions(&out, words)?;
        same(out.contains("[Y/N]"), is_asked)?;
        let (_, info) = without_info(&out)?;
        same(&info["config"]["ignore_ineligible_table"], is_ignored)?;
        mentions(&out, &[&format!("\nID: {}\n", text(&info["id"])?)])?;
        api.call(&format!("DELETE changefeeds/{}", text(&info["id"])?), NO_BODY).await?;
    }
    Ok(())
}

pub(super) async fn cli_refuses_by_name(suite: &Suite<'_>) -> Result<()> {
    let site = suite.shared().await?;
    let (cli, (_socket, closed)) = (site.cli(), closed_port()?);
    site.file("misspelt.toml", "case-sensitive = true\n\n[filter]\nrulez = ['a.*']\n")?;
    site.file("redo.toml", "[consistent]\nlevel = 'eventual'\nstorage = 'blackhole://'\n")?;
    site.file("nothing.toml", "[filter]\nrules = ['nothing.*']\n")?;
    let create = format!("changefeed create -c refused --sink-uri {BLACKHOLE} --no-confirm");
    for (flags, words) in [
        ("--config misspelt.toml", &["misspelt.toml", "line 4", "rulez", "rules"][..]),
        ("--config absent.toml", &["absent.toml"]),
        ("--config redo.toml", &["redo"]),
        ("--keyspace tenant", &["keyspace"]),
        ("--sort-dir /sort", &["--sort-dir"]),
        (&format!("--upstream-pd http://{closed}"), &["--upstream-pd"]),
        (&format!("--start-ts {}", site.collected), &["ErrStartTsBeforeGC"]),
        ("--target-ts 1", &["ErrTargetTsBeforeStartTs"]),
    ] {
        mentions(cli.fails(&format!("{create} {flags}")).await?, words)?;
    }
    for command in ["query", "query -s", "pause", "resume", "update", "statistics", "why", "skip --ddl 1"] {
        mentions(cli.fails(&format!("changefeed {command} -c refused")).await?, &["ErrChangeFeedNotExists"])?;
    }

    // The cluster's own PD is no other upstream.
    let retired = "--tz UTC --sort-engine unified --disable-gc-check --config nothing.toml";
    let out = cli.run(&format!("{create} {retired} --upstream-pd {}", site.cluster.pd_url())).await?;
    mentions(out, &["[WARN] --tz is deprecated", "Create changefeed successfully!"])?;
    cli.run("changefeed pause -c refused").await?;
    for (ts, code) in
        [("0", "InvalidCheckpointTs"), ("soon", "InvalidCheckpointTs"), (&u64::MAX.to_string(), "IsInFuture")]
    {
        mentions(cli.fails(&format!("changefeed resume -c refused --overwrite-checkpoint-ts {ts}")).await?, &[code])?;
    }
    Ok(())
}

pub(super) async fn cli_finds_the_cluster_through_pd(suite: &Suite<'_>) -> Result<()> {
    let site = suite.shared().await?;
    let cli = site.cli_with(&[&format!("--pd={}", site.cluster.pd_urls().join(","))]);
    let captures = cli.json("capture list").await?;
    same(&captures, &site.cli().json("capture list").await?)?;
    same(field_order(&cli.run("capture list").await?, 2), ["id is-owner address cluster-id"; 2].join(" "))?;
    let (id, address) = (site.nodes[0].id().await?, site.nodes[0].address());
    let owner = json!({"id": id, "is-owner": true, "address": address, "cluster-id": "default"});
    ensure!(array(&captures)?.contains(&owner), "{owner} is not one of {captures}");

    let before = site.cluster.now().0;
    let (ts, log) = cli.exits("tso query", 0).await?;
    ensure!((before..site.cluster.now().0).contains(&ts.trim_end().parse()?), "{ts} is not PD's time");
    same(log, "")?;
    mentions(site.cli().fails("tso query").await?, &["--pd"])?;
    mentions(cli.fails(&format!("capture list --server {address}")).await?, &["--pd", "--server"])
}

pub(super) async fn cli_unsafe_commands(suite: &Suite<'_>) -> Result<()> {
    let mut site = Site::start(suite, "unsafe", &[], "").await?;
    let (cli, through_pd) = (site.cli(), site.cli_with(&["--pd", &site.cluster.pd_url()]));
    site.database("tampered").await?;
    let safe_point =
        site.cluster.service_safe_points().iter().map(|held| held.safe_point).min().context("no safe point")?;
    let verified = through_pd.run("unsafe verify-gc-safepoint -k default").await?;
    mentions(verified, &[&format!("verified, snapshot-ts: {safe_point}, databases: ")])?;

    // No changefeed reads this table, so nothing else resolves its lock.
    let key = record_key(TableId(site.table_id("tampered", "t").await?), Handle::Int(1));
    let region = site.cluster.region_at(&key).id;
    for is_cli in [false, true] {
        let mut abandoned = site.cluster.begin().with_ttl(Duration::ZERO);
        abandoned.prewrite(&[Mutation::put(key.clone(), b"row".to_vec())])?;
        site.cluster.advance_clock(Duration::from_millis(10));
        let now = site.cluster.now();
        if is_cli {
            same(cli.run(&format!("unsafe resolve-lock --region {region} --ts {now}")).await?, "")?;
        } else {
            same(
                site.api().call("POST unsafe/resolve_lock", json!({"region_id": region, "ts": now.0})).await?,
                json!({}),
            )?;
        }
        ensure!(abandoned.commit().is_err(), "the lock is still there");
    }
    cli.run(&format!("unsafe resolve-lock --region {region}")).await?;

    site.api().create("tampered", &suite.sink_uri(), json!({})).await?;
    site.api().post("changefeeds/tampered/pause").await?;
    let shown = cli.run("unsafe show-metadata").await?;
    mentions(&shown, &[&format!("Key: {BASE}/default/changefeed/info/tampered, Value: {{")])?;
    same(shown.lines().last(), Some(&format!("Show {} KVs", shown.lines().count() - 1)))?;

    let service = site.gc_service();
    let is_held = async || until(async || Ok(site.safe_point(&service)), |held| same(held.is_some(), true)).await;
    is_held().await?;
    let delete = "unsafe delete-service-gc-safepoint";
    mentions(cli.answering("n\n").fails(delete).await?, &["abort meta command"])?;
    // The owner soon takes hold again, so it may take several tries to see the gap.
    let through_cli = async || {
        let said = cli.answering("y\n").run(delete).await?;
        let held = site.safe_point(&service);
        mentions(said, &["[Y/N]\nCDC service GC safepoint truncated in PD!\n"]).map(|()| held)
    };
    until(through_cli, |held| same(held.is_some(), false)).await?;
    is_held().await?;
    let through_api = async || {
        same(site.api().call("DELETE unsafe/service_gc_safepoint", json!({})).await?, json!({}))?;
        Ok(site.safe_point(&service))
    };
    until(through_api, |held| same(held.is_some(), false)).await?;

    // What a dead cluster has left, and a neighbour's keys that must stay.
    is_held().await?;
    site.nodes[0].kill();
    let neighbour = "/tidb/cdc/default-2/default/changefeed/status/kept";
    site.store(neighbour, json!({}), None).await?;
    mentions(through_pd.answering("n\n").fails("unsafe reset").await?, &["abort meta command"])?;
    same(through_pd.run("unsafe --no-confirm reset").await?, "reset and all metadata truncated in PD!\n")?;
    same(site.etcd.list("/tidb/cdc/").await?.1.iter().map(|entry| &entry.key).collect::<Vec<_>>(), [neighbour])?;
    same(site.safe_point(&service).is_some(), false)?;
    site.nodes[0].start().await?;
    same(cli.run("changefeed list -a").await?, "[]\n")
}
