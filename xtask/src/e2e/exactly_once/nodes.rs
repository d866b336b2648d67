//! Several `cdc server` processes: frozen, killed, and with tables that move between them.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::relay::{Step, Trap};
use super::rig::{Ground, Rig, Watched};
use super::source::{ROWS, Source, TABLES, note};
use crate::e2e::etcd::Etcd;
use crate::e2e::server::{Api, Node};

const FEED: &str = "/api/v2/changefeeds/main";
/// The least that a node accepts.
const SETTINGS: &str = "capture-session-ttl = 5\n";
/// Most probes are requests to a node, which should have time for other things.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// Ample for an order to reach the dispatchers. If it does not, the case only tests less.
const HOLD: Duration = Duration::from_secs(1);

pub(super) struct Nodes {
    nodes: Vec<Node>,
    /// The node that is asked. A case keeps it on one that runs.
    asked: usize,
    etcd: Etcd,
}

impl Watched for Nodes {
    fn check(&mut self) -> Result<()> {
        self.etcd.check()?;
        self.nodes.iter_mut().try_for_each(Node::check)
    }

    fn state(&self) -> String {
        self.nodes.iter().map(Node::log_tail).collect::<Vec<_>>().join("\n")
    }
}

impl Rig<Nodes> {
    /// Starts the nodes, and no changefeed.
    async fn prepare(ground: &Ground<'_>, count: usize) -> Result<Self> {
        let etcd = Etcd::start(ground.dir).await?;
        let source = Source::start(Some(etcd.url())).await?;
        let pd_url = source.cluster().pd_url();
        let start = |number| Node::launch(ground.cdc, &pd_url, ground.dir, number, SETTINGS);
        let nodes = try_join_all((0..count).map(start)).await?;
        Ok(Self::new(Nodes { nodes, asked: 0, etcd }, source, ground.judge().await?))
    }

    /// Returns once the changefeed is there, with `config` added to its settings.
    async fn create(&self, ground: &Ground<'_>, mut config: Value) -> Result<()> {
        config["memory_quota"] = 32768.into();
        config["sink"] = json!({"dispatchers": [{"matcher": ["d.*"], "partition": "index-value"}]});
        // A request that is held must not be given up before its node is frozen.
        let uri = ground.uri("read-timeout=60s");
        let body =
            json!({"changefeed_id": "main", "sink_uri": uri, "start_ts": self.start_ts, "replica_config": config});
        self.api().post("/api/v2/changefeeds", &body).await.map(drop)
    }

    fn api(&self) -> &Api {
        &self.tested.nodes[self.tested.asked].api
    }

    async fn home(&self) -> Result<usize> {
        let address = self.api().get(FEED).await?["maintainer_addr"].take();
        self.tested.nodes.iter().position(|node| address == node.address()).context("no node has the maintainer")
    }

    /// Calls one of the changefeed's routes for a table, until that succeeds. A term may be ending or beginning.
    async fn schedule(&mut self, route: &str, table: &str, target: Option<usize>) -> Result<()> {
        let path = format!("{FEED}/{route}?tableID={}", self.source.table_id(table).await?);
        let call = async |rig: &Self| {
            let mut path = path.clone();
            if let Some(node) = target {
                path += &format!("&targetNodeID={}", rig.tested.nodes[node].id().await?);
            }
            rig.api().post(&path, &Value::Null).await
        };
        let succeeds = async |rig: &Self| {
            tokio::time::sleep(POLL_INTERVAL).await;
            call(rig).await.is_ok()
        };
        self.wait(&format!("{route} of {table}"), succeeds).await
    }

    /// Returns once the next term has caught up.
    async fn kill_home_at(&mut self, trap: &Trap) -> Result<()> {
        self.wait("the write", async |_| trap.has_sprung()).await?;
        let victim = self.home().await?;
        self.tested.asked = (victim + 1) % self.tested.nodes.len();
        self.tested.nodes[victim].start().await?;
        trap.release();
        self.catch_up().await
    }

    /// Freezes the node that has a table at a step of a write, until its successors have written past that.
    async fn overtake(&mut self, ground: &Ground<'_>, is_home: bool, step: Step) -> Result<()> {
        self.catch_up().await?;
        let victim = (self.home().await? + usize::from(!is_home)) % self.tested.nodes.len();
        self.tested.asked = (victim + 1) % self.tested.nodes.len();
        self.schedule("move_table", TABLES[0], Some(victim)).await?;
        let label = format!("{step:?}-{is_home}");
        let trap = ground.relay.trap_write(&note(&label, ROWS / 2 + 2), step);
        self.source.rewrite(&label).await?;
        self.wait("the write", async |_| trap.has_sprung()).await?;
        self.tested.nodes[victim].freeze()?;
        self.source.update("later", TABLES[0], ROWS / 2 + 2).await?;
        self.catch_up().await?;
        trap.release();
        self.wait("the late request", async |_| trap.is_over()).await?;
        self.tested.nodes[victim].thaw()?;
        // It has joined again once it can be given a table.
        self.schedule("move_table", TABLES[1], Some(victim)).await
    }
}

pub(super) async fn frozen_node_wakes_with_a_commit_in_hand(ground: Ground<'_>) -> Result<String> {
    freeze(&ground, 2, &[(false, Step::Commit)]).await
}

pub(super) async fn frozen_home_and_frozen_guest_at_each_step(ground: Ground<'_>) -> Result<String> {
    freeze(&ground, 3, &[(true, Step::Commit), (false, Step::Rows), (true, Step::Rows), (false, Step::Answer)]).await
}

async fn freeze(ground: &Ground<'_>, nodes: usize, rounds: &[(bool, Step)]) -> Result<String> {
    let mut rig = Rig::prepare(ground, nodes).await?;
    rig.create(ground, json!({})).await?;
    let load = rig.source.load();
    for &(is_home, step) in rounds {
        rig.overtake(ground, is_home, step).await.with_context(|| format!("{step:?}, at home: {is_home}"))?;
    }
    load.stop().await?;
    rig.verdict().await
}

/// Each change of the spans meets a large transaction, so that parts stop at different places in it.
pub(super) async fn table_is_split_merged_and_moved_between_kills(ground: Ground<'_>) -> Result<String> {
    let mut rig = Rig::prepare(&ground, 3).await?;
    // The second unique key stands against a split otherwise.
    let scheduler = json!({
        "enable_table_across_nodes": true,
        "force_split": true,
        "region_threshold": 3,
        "region_count_per_span": 2,
    });
    rig.create(&ground, json!({"scheduler": scheduler})).await?;
    let load = rig.source.load();
    for round in 0..3 {
        let steps = [("split_table_by_region_count", None), ("merge_table", None), ("move_table", Some(round))];
        for (route, target) in steps {
            rig.catch_up().await?;
            // One of the first rows is held until the spans have been told to stop.
            let label = format!("{round}{route:.5}");
            let trap = ground.relay.trap_write(&note(&label, 1), Step::Answer);
            rig.source.rewrite(&label).await?;
            rig.wait("the transaction to begin", async |_| trap.has_sprung()).await?;
            let release = async {
                tokio::time::sleep(HOLD).await;
                trap.release();
            };
            tokio::join!(rig.schedule(route, TABLES[0], target), release).0?;
        }
        rig.schedule("split_table_by_region_count", TABLES[0], None).await?;
        let (label, victim) = (format!("{round}kill"), (rig.home().await? + round) % 3);
        let ts = rig.source.rewrite(&label).await?;
        rig.wait("the transaction to begin", async |rig| rig.judge.count_at(ts.0) > 0).await?;
        rig.tested.asked = (victim + 1) % 3;
        rig.tested.nodes[victim].start().await?;
    }
    load.stop().await?;
    rig.verdict().await
}

pub(super) async fn snapshot_loses_a_node_and_a_table_is_copied_again(ground: Ground<'_>) -> Result<String> {
    let mut rig = Rig::prepare(&ground, 3).await?;
    rig.copies = TABLES.map(|table| (table, rig.start_ts)).into();
    let (trap, load) = (ground.relay.trap_write(&note("first", ROWS / 2), Step::Answer), rig.source.load());
    rig.create(&ground, json!({"initial_snapshot": {"enable": true}})).await?;
    rig.kill_home_at(&trap).await?;
    // Changes above the checkpoint would follow the second copy again.
    load.stop().await?;
    rig.source.rewrite("last").await?;
    rig.verdict().await?;

    let trap = ground.relay.trap_write(&note("last", ROWS / 2 + 1), Step::Answer);
    rig.api().post(&format!("{FEED}/snapshot"), &json!({"schema": "d", "table": TABLES[0]})).await?;
    rig.kill_home_at(&trap).await?;
    let snapshot = rig.api().get(&format!("{FEED}/snapshot")).await?;
    ensure!(snapshot["state"] == "done", "the snapshot is {snapshot}");
    rig.copies.push((TABLES[0], snapshot["ts"].as_u64().context("the snapshot has no ts")?));
    rig.source.rewrite("after").await?;
    rig.verdict().await
}
