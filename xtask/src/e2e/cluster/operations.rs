//! What an operator does to a cluster that is well.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::Method;
use serde_json::{Value, json};

use super::run::{Ground, MAIN, Plan, Run};

/// TiUP's calls, in its order and through the first version of the API. It takes the owner last.
pub(super) async fn rolling_restart(ground: Ground<'_>) -> Result<String> {
    let mut run = Run::start(ground, Plan::default()).await?;
    let owner = run.owner().await?;
    for node in [1, 2, 3].map(|step| (owner + step) % 3) {
        run.asked = node;
        restart(&mut run, node).await.with_context(|| format!("node {node}"))?;
    }
    run.settle().await?;
    run.expect_no_trouble()?;
    run.finish().await.map(|()| String::new())
}

async fn restart(run: &mut Run<'_>, node: usize) -> Result<()> {
    run.wait("health", async |run| run.api().get("/api/v1/health").await).await?;
    let (captures, address) = (run.api().get("/api/v1/captures").await?, run.rig.nodes[node].address());
    let capture = captures.as_array().into_iter().flatten().find(|capture| capture["address"] == address);
    let capture = capture.with_context(|| format!("it is not among {captures}"))?;
    if capture["is_owner"] == true {
        run.api().post("/api/v1/owner/resign", &Value::Null).await?;
        let owner = run.wait("an owner", async |run| run.owner().await).await?;
        ensure!(owner != node, "it is the owner after it has resigned");
    }
    let (body, mut left) = (json!({"capture_id": capture["id"]}), Value::Null);
    for _ in 0..60 {
        left = run.api().call(Method::PUT, "/api/v1/captures/drain", &body).await?["current_table_count"].take();
        if left == 0 {
            break;
        }
        run.pause(Duration::from_secs(1)).await?;
    }
    ensure!(left == 0, "draining leaves {left} tables");
    let spans = run.wait("the spans", async |run| run.spans().await).await?;
    ensure!(spans[node].is_empty(), "it is drained, and has {:?}", spans[node]);

    run.rig.nodes[node].terminate().await?;
    run.rig.nodes[node].start().await?;
    let status = run.api().get("/api/v1/status").await?;
    ensure!(status["liveness"] == 0, "its status is {status}");
    Ok(())
}

/// SIGTERM alone, as Kubernetes sends it: the node hands its work over rather than letting its lease run out.
pub(super) async fn terminated_nodes_hand_over(ground: Ground<'_>) -> Result<String> {
    // So long that a lease which runs out cannot pass for a hand-over.
    let plan = Plan { lease: Duration::from_secs(60), ..Plan::default() };
    let (mut run, mut pauses) = (Run::start(ground, plan).await?, Vec::new());
    for node in 0..3 {
        run.asked = (node + 1) % 3;
        run.rig.nodes[node].terminate().await?;
        let pause = run.progress().await?;
        ensure!(pause < Duration::from_secs(10), "the checkpoint stood still for {pause:.1?}");
        pauses.push(pause);
        run.rig.nodes[node].start().await?;
        run.settle().await?;
    }
    run.expect_no_trouble()?;
    run.finish().await?;
    Ok(format!("moved again after {pauses:.1?}"))
}

pub(super) async fn joining_node_takes_its_share(ground: Ground<'_>) -> Result<String> {
    let mut run = Run::start(ground, Plan { nodes: 2, ..Plan::default() }).await?;
    let names = [MAIN, "b", "c", "d", "e", "f"];
    for name in &names[1..] {
        run.create(name, "blackhole://", json!({"filter": {"rules": ["side.quiet"]}})).await?;
    }
    for nodes in [2, 3] {
        if nodes > run.rig.nodes.len() {
            run.rig.add_node().await?;
        }
        let even = async |run: &Run| {
            let mut maintainers = vec![0; nodes];
            for name in names {
                maintainers[run.maintainer(name).await?] += 1;
            }
            ensure!(maintainers == vec![names.len() / nodes; nodes], "the maintainers are {maintainers:?}");
            let mut spans: Vec<_> = run.spans().await?.iter().map(Vec::len).collect();
            spans.sort_unstable();
            ensure!(spans[0] > 0 && spans[nodes - 1] - spans[0] <= 1, "the spans are {spans:?}");
            Ok(())
        };
        run.wait(&format!("even shares on {nodes} nodes"), even).await?;
    }
    let joined = run.watcher.changefeed(MAIN).checkpoint;
    let all_move = async |run: &Run| {
        let mut feeds = names.iter().map(|name| (name, run.watcher.changefeed(name)));
        let held = feeds.find(|(_, feed)| feed.checkpoint <= joined || !feed.troubles.is_empty());
        ensure!(held.is_none(), "{held:?}");
        Ok(())
    };
    run.wait("every changefeed to move on untroubled", all_move).await?;
    run.finish().await.map(|()| String::new())
}
