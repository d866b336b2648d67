use serde_json::Value::Null;
use serde_json::{Value, json};
use tiderace_testbed::unstable::tidb::{TableName, Transaction};

use super::{Rig, feed};

fn each<'a>(list: &'a Value, field: &str) -> Vec<&'a Value> {
    list.as_array().unwrap().iter().map(|item| &item[field]).collect()
}

#[tokio::test]
async fn changefeeds_are_counted_selected_sorted_and_paged() {
    let (rig, uri) = (Rig::new().await, "mysql://me:hunter2@db/");
    let now = rig.tidb.cluster().now().0;
    let error = json!({"time": "2026-01-02T03:04:05Z", "message": format!("cannot open {uri}")});
    for (id, state, age) in [("a", "stopped", 1), ("b", "finished", 9), ("c", "failed", 2), ("d", "stopped", 3)] {
        let error = (state == "failed").then_some(&error);
        let info = json!({"sink-uri": uri, "state": state, "start-ts": now - (age << 18), "error": error});
        rig.put(&format!("default/changefeed/info/{id}"), info).await;
    }
    let node = rig.node().await;
    for (query, total, expected) in [
        ("", 4, "cadb"),
        ("sort=id&offset=1&limit=2", 4, "bc"),
        ("sort=lag", 4, "dcab"),
        ("state=stopped", 2, "ad"),
        ("search=ME:XXX&offset=9", 4, ""),
        ("search=hunter", 0, ""),
    ] {
        let overview = node.ok(&format!("GET overview?{query}"), Null).await;
        let ids: String = each(&overview["items"], "id").iter().map(|id| id.as_str().unwrap()).collect();
        assert_eq!((&overview["total"], ids.as_str()), (&json!(total), expected), "{query}");
        assert_eq!(overview["states"], json!({"failed": 1, "finished": 1, "stopped": 2}));
        assert!(overview["lag_seconds"].is_null() && !overview.to_string().contains("hunter2"), "{overview}");
    }
    let events = node.until("GET events", Null, |events| events["errors"] != json!([])).await;
    assert_eq!(each(&events["errors"], "text"), ["cannot open mysql://me:xxxxx@db/"]);
    node.refused("GET overview?changefeed=e", Null, 400, "ErrChangeFeedNotExists").await;
}

#[tokio::test]
async fn each_node_knows_the_rows_the_tables_and_the_ddl_of_all() {
    let rig = Rig::new().await;
    let nodes = [rig.node().await, rig.node().await];
    nodes[0].ok("POST changefeeds", feed("a")).await;
    for nth in 0..11 {
        rig.create_table(&format!("t{nth}"), true).await;
    }
    for node in &nodes {
        let spans = |it: &Value| each(&it["nodes"], "spans").iter().map(|it| it.as_u64().unwrap()).sum::<u64>();
        node.until("GET overview", Null, |it| spans(it) == 12 && it["items"][0]["tables"] == 12).await;
        let is_named = |it: &Value| it["total"] == 10 && each(&it["items"], "database_name") == ["shop"; 10];
        node.until("GET changefeeds/a/slowest_tables", Null, is_named).await;
        let events = node.until("GET events", Null, |it| each(&it["ddls"], "text").len() == 11).await;
        assert!(each(&events["ddls"], "text").contains(&&json!("CREATE TABLE t10 (id INT PRIMARY KEY)")));
    }
    let write = async {
        for id in 0_i64.. {
            let table = TableName::new("shop", "items");
            rig.tidb.commit(Transaction::default().insert(&table, vec![id.into()])).await.unwrap();
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    };
    let has_rate = |it: &Value| it["items"][0]["rows_per_second"].as_f64() > Some(0.0);
    let read = futures::future::join_all(nodes.iter().map(|node| node.until("GET overview", Null, has_rate)));
    tokio::select! {
        () = write => unreachable!(),
        _ = read => {}
    }
}

#[tokio::test]
async fn page_comes_with_its_policy_and_no_route_serves_another_origin() {
    let rig = Rig::new().await;
    let node = rig.node().await;
    let page = node.request("GET /").send().await.unwrap();
    let policy = page.headers()["content-security-policy"].to_str().unwrap();
    assert!(policy.starts_with("default-src 'none';") && policy.contains("frame-ancestors 'none'"), "{policy}");
    assert_eq!(page.headers()["x-content-type-options"], "nosniff");
    let control = format!("POST {}Deliver", tiderace_cluster::unstable::GrpcTransport::PATH_PREFIX);
    for line in ["POST owner/resign", "POST /api/v1/changefeeds", "GET /metrics", "GET /console/main.js", &control] {
        let reply = node.request(line).header("sec-fetch-site", "same-site").send().await.unwrap();
        assert_eq!(reply.status(), 403, "{line}");
    }
}
