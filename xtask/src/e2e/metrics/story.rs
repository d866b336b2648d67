//! Two changefeeds on two nodes: they run, one is held up and fails, and both go.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use reqwest::Method;
use serde_json::{Value, json};
use tiderace_testbed::unstable::cluster::{Cluster, ClusterOptions};
use tiderace_testbed::unstable::tidb::{TableName, Tidb, TidbOptions, Transaction};
use tokio::time::{sleep, timeout};

use super::prometheus::{Programs, Prometheus, items};
use super::{RULES, names};
use crate::e2e::binaries::Binaries;
use crate::e2e::etcd::Etcd;
use crate::e2e::mysql::{self, Mysql, Server};
use crate::e2e::server::{Api, Node};
use crate::e2e::tables;

/// The first has a quote, which gets into an error's message and so into a label.
const TABLES: [&str; 2] = ["it\"ems", "orders"];
const TRANSACTIONS: i64 = 100;
const ROWS_PER_TRANSACTION: i64 = 20;
/// Spreads the load over several scrapes.
const PACE: Duration = Duration::from_millis(30);
const SCRAPE_LIMIT: Duration = Duration::from_secs(5);
/// Its rules read TiKV's own metrics, which the testbed does not have.
const TIKV_RULES: &str = "tiderace-tikv";

pub(super) struct Story {
    prometheus: Prometheus,
    nodes: Vec<Node>,
    tidb: Tidb,
    etcd: Etcd,
    downstream: Conn,
    mysql: Server,
    programs: Programs,
    last_id: i64,
    root: PathBuf,
    dir: PathBuf,
}

impl Story {
    pub(super) async fn begin(
        binaries: &Binaries,
        mysql: &Mysql,
        programs: Programs,
        root: PathBuf,
        dir: &Path,
    ) -> Result<Self> {
        let (etcd, mysql) = tokio::try_join!(Etcd::start(dir), mysql.start("downstream", mysql::Options::default()))?;
        let (url, resolved_ts_interval) = (Some(etcd.url().into()), Duration::from_millis(100));
        let cluster = Cluster::start(ClusterOptions { etcd: url, resolved_ts_interval, ..Default::default() }).await?;
        let node = |name| Node::new(&binaries.cdc, &cluster.pd_url(), dir, name);
        let mut nodes = vec![node("cdc-0")?, node("cdc-1")?];
        let tidb = Tidb::bootstrap(cluster, TidbOptions::default()).await?;
        // Until TiDB has collected once, its own safe point is zero.
        tidb.cluster().advance_gc(tidb.cluster().now());
        let targets: Vec<_> = nodes.iter().map(Node::address).collect();
        let prometheus = programs.serve(&targets, &root.join(RULES), dir).await?;
        try_join_all(nodes.iter_mut().map(Node::start)).await?;
        let (downstream, dir) = (mysql.connect().await?, dir.to_owned());
        Ok(Self { prometheus, nodes, tidb, etcd, downstream, mysql, programs, last_id: 0, root, dir })
    }

    pub(super) async fn counters_match_what_was_written(&mut self) -> Result<()> {
        let files = format!("file://{}?protocol=csv&flush-interval=2s", self.dir.join("files").display());
        for (id, uri) in [("mysql", self.mysql.url()), ("files", files)] {
            self.api().post("/api/v2/changefeeds", &json!({"changefeed_id": id, "sink_uri": uri})).await?;
        }
        self.tidb.create_database("shop").await?;
        for name in TABLES {
            tables::create_keyed(&self.tidb, "shop", name).await?;
        }
        self.prometheus.until("sum(ticdc_dispatchermanager_table_dispatcher_count)", 4.0).await?;
        self.prometheus.until("count(ticdc_scheduler_table_count == 2)", 2.0).await?;
        for table in TABLES.iter().cycle().take(TRANSACTIONS as usize) {
            self.insert(table).await?;
            sleep(PACE).await;
        }

        let rows = (TRANSACTIONS * ROWS_PER_TRANSACTION) as f64;
        for metric in ["ticdc_sink_dml_event_count", "ticdc_sink_batch_row_count_sum"] {
            self.prometheus.until(&format!(r#"sum({metric}{{changefeed="mysql"}})"#), rows).await?;
            self.prometheus.until(&format!(r#"sum({metric}{{changefeed="files"}})"#), rows).await?;
        }
        let count = TABLES.map(|table| format!("(SELECT COUNT(*) FROM shop.`{table}`)")).join(" + ");
        let in_mysql: Option<f64> = self.downstream.query_first(format!("SELECT {count}")).await?;
        ensure!(in_mysql == Some(rows), "MySQL has {in_mysql:?} rows");
        let csv = csv_under(&self.dir.join("files"))?;
        ensure!(csv.lines().count() as f64 == rows, "the files have {} rows", csv.lines().count());
        self.prometheus.until(r#"sum(ticdc_sink_write_bytes_total{type="cloudstorage"})"#, csv.len() as f64).await
    }

    pub(super) async fn healthy_cluster_has_one_coordinator_and_no_alert(&mut self) -> Result<()> {
        self.prometheus.until("round(sum(rate(ticdc_owner_ownership_counter[4s])))", 1.0).await?;
        self.prometheus.until("count(ticdc_owner_status == 0)", 2.0).await?;
        self.prometheus.until("count(ticdc_owner_checkpoint_ts_lag < 20)", 2.0).await?;
        self.prometheus.until("count(abs(time() - ticdc_owner_checkpoint_ts / 1000) < 20)", 2.0).await?;
        for (name, query) in self.prometheus.rules(TIKV_RULES).await? {
            // Its rate is over two minutes, which is longer than the nodes have run.
            if name != "NoCoordinator" {
                ensure!(self.prometheus.values(&query).await?.is_empty(), "the expression of {name} is true");
            }
        }
        Ok(())
    }

    pub(super) async fn blocked_write_is_shown_where_it_waits(&mut self) -> Result<()> {
        self.downstream.query_drop(format!("LOCK TABLES shop.`{}` WRITE", TABLES[0])).await?;
        self.insert(TABLES[0]).await?;
        for query in [
            r#"count(tiderace_changefeed_blocked_seconds{changefeed="mysql",kind="sink"})"#,
            r#"count(ticdc_dynamic_stream_memory_usage{area="mysql",type="used"} > 0)"#,
            r#"count(ticdc_dispatchermanager_checkpoint_ts_lag{changefeed="mysql"}
                - ticdc_dispatchermanager_resolved_ts_lag > 3)"#,
            r#"count(ticdc_maintainer_checkpoint_ts_lag{changefeed="mysql"} - ticdc_maintainer_resolved_ts_lag > 3)"#,
        ] {
            self.prometheus.until(query, 1.0).await?;
        }
        Ok(())
    }

    pub(super) async fn failed_changefeed_fires_its_alerts(&mut self) -> Result<()> {
        self.downstream.query_drop(format!("DROP TABLE shop.`{}`; UNLOCK TABLES", TABLES[0])).await?;
        for alert in ["ChangefeedFailed", "SinkErrors"] {
            let firing = format!(r#"ALERTS{{alertname="{alert}",alertstate="firing",changefeed="mysql"}}"#);
            self.prometheus.until(&firing, 1.0).await?;
        }
        let cause = format!("ticdc_owner_changefeed_error_info{{state='failed',message=~'.*{}.*'}}", TABLES[0]);
        self.prometheus.until(&cause, 1.0).await?;
        self.prometheus.until(r#"ticdc_owner_status{changefeed="files"}"#, 0.0).await
    }

    pub(super) async fn scrapes_pass_promtool_with_ticdc_s_names_types_and_labels(&mut self) -> Result<()> {
        let (scrapes, file) = (self.scrapes().await?, self.dir.join("scrape.txt"));
        for scrape in &scrapes {
            fs::write(&file, scrape)?;
            let lints: Vec<_> = self.programs.lints(&file)?.into_iter().filter(|it| !names::is_inherited(it)).collect();
            ensure!(lints.is_empty(), "{}", lints.join("\n"));
        }
        names::check_declarations(&scrapes.concat(), &fs::read_to_string(self.root.join("docs/monitoring.md"))?)?;
        self.require_data(names::ticdc().map(|metric| metric.selector())).await
    }

    pub(super) async fn every_query_of_the_dashboard_has_data(&mut self) -> Result<()> {
        let dashboard: Value = serde_json::from_slice(&fs::read(self.root.join("monitoring/dashboard.json"))?)?;
        let (mut queries, instances) = (Vec::new(), self.nodes.iter().map(Node::address).collect::<Vec<_>>());
        for target in items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"])) {
            queries.push(target["expr"].as_str().context("a panel has no query")?);
        }
        for variable in items(&dashboard["templating"]["list"]).filter(|variable| variable["type"] == "query") {
            let arguments = variable["query"].as_str().and_then(|query| query.strip_prefix("label_values("));
            queries.push(arguments.and_then(|it| it.rsplit_once(',')).context("a variable has no selector")?.0);
        }
        let variables =
            [("$cluster", ".*"), ("$changefeed", ".*"), ("$node", &instances.join("|")), ("$__rate_interval", "2s")];
        let fill = |query: &str| variables.iter().fold(query.to_owned(), |query, (name, all)| query.replace(name, all));
        self.require_data(queries.into_iter().map(fill)).await
    }

    /// With `bool`, a comparison keeps the series that do not meet it. So only a wrong name or label leaves nothing.
    pub(super) async fn every_rule_has_data(&mut self) -> Result<()> {
        let unfiltered = |(_, query): (String, String)| {
            [" == ", " != ", " < ", " > "]
                .iter()
                .fold(query, |query, sign| query.replace(sign, &format!("{sign}bool ")))
        };
        self.require_data(self.prometheus.rules(TIKV_RULES).await?.into_iter().map(unfiltered)).await
    }

    pub(super) async fn series_of_a_paused_or_removed_changefeed_go(&mut self) -> Result<()> {
        self.api().post("/api/v2/changefeeds/files/pause", &Value::Null).await?;
        self.api().call(Method::DELETE, "/api/v2/changefeeds/mysql", &Value::Null).await?;
        self.prometheus.until("absent(ticdc_dynamic_stream_memory_usage)", 1.0).await?;
        self.prometheus.until(r#"count({job="cdc",changefeed!=""})"#, 1.0).await?;
        self.prometheus.until(r#"ticdc_owner_status{changefeed="files"}"#, 3.0).await
    }

    pub(super) async fn scrape_is_answered_while_etcd_is_frozen(&mut self) -> Result<()> {
        self.etcd.freeze()?;
        for scrape in self.scrapes().await? {
            ensure!(scrape.contains("\nticdc_owner_ownership_counter "), "{scrape}");
            ensure!(!scrape.contains("ticdc_owner_status"), "a state was not read from etcd: {scrape}");
        }
        Ok(())
    }

    fn api(&self) -> &Api {
        &self.nodes[0].api
    }

    async fn insert(&mut self, table: &str) -> Result<()> {
        let mut transaction = Transaction::default();
        for _ in 0..ROWS_PER_TRANSACTION {
            self.last_id += 1;
            transaction.insert(&TableName::new("shop", table), vec![self.last_id.into()]);
        }
        Ok(self.tidb.commit(&transaction).await.map(drop)?)
    }

    async fn scrapes(&self) -> Result<Vec<String>> {
        let scrape = async |node: &Node| {
            let answer = timeout(SCRAPE_LIMIT, node.api.send(Method::GET, "/metrics", &Value::Null)).await;
            let (status, text) = answer.context("a scrape is not answered")??;
            ensure!(status.is_success(), "a scrape is answered with {status}: {text}");
            Ok(text)
        };
        try_join_all(self.nodes.iter().map(scrape)).await
    }

    async fn require_data(&self, queries: impl Iterator<Item = String>) -> Result<()> {
        let (queries, mut empty) = (queries.collect::<Vec<_>>(), Vec::new());
        ensure!(!queries.is_empty(), "there is no query");
        for query in queries {
            if !self.prometheus.has_drawn(&query).await? {
                empty.push(query);
            }
        }
        ensure!(empty.is_empty(), "these have no data:\n{}", empty.join("\n"));
        Ok(())
    }
}

/// All data files, one after the other.
fn csv_under(path: &Path) -> Result<String> {
    if path.is_dir() {
        return path.read_dir()?.map(|entry| csv_under(&entry?.path())).collect();
    }
    Ok(if path.extension().is_some_and(|it| it == "csv") { fs::read_to_string(path)? } else { String::new() })
}
