//! What `cdc run` cannot do ends it with a message that names the cause, and leaves nothing behind.

use tiderace_testbed::unstable::tidb::{Column, Ddl, Table, TableName};
use tokio::net::TcpSocket;

use crate::rig::{Rig, STDOUT};

/// A port that is ours, and on which nothing listens.
fn closed_port() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    (socket, address)
}

fn assert_nothing_is_left(rig: &Rig) {
    assert_eq!((rig.checkpoint(), rig.services("tiderace"), rig.services("cdc")), (None, vec![], vec![]));
}

#[tokio::test]
async fn unreachable_pd() {
    let (rig, (_socket, address)) = (Rig::new().await, closed_port());
    rig.run_on(&format!("http://{address}"), STDOUT, &[]).fails_naming(&["PD", &address, "refused"]).await;
}

#[tokio::test]
async fn bad_or_unreachable_sink_whose_password_stays_secret() {
    let (rig, (_socket, address)) = (Rig::new().await, closed_port());
    for (uri, cause) in [
        (format!("pulsar://root:hunter2@{address}/topic"), "Pulsar"),
        (format!("mysql://root:hunter2@{address}/?worker-count=many"), "worker-count"),
        (format!("mysql://root:hunter2@{address}/"), address.as_str()),
        ("mysql://root:hunter2@127.0.0.1:port/".into(), "port"),
        ("stdout://?protocol=morse".into(), "morse"),
    ] {
        let mut cdc = rig.run(&uri, &["--log-level", "trace"]);
        cdc.fails_naming(&[cause]).await;
        assert!(!cdc.log().contains("hunter2"), "{}", cdc.log());
    }
    assert_nothing_is_left(&rig);
}

#[tokio::test]
async fn bad_config() {
    let rig = Rig::new().await;
    let misspelt = rig.file("feed.toml", "[filter]\nrulez = ['shop.*']\n");
    rig.run(STDOUT, &["--config", &misspelt]).fails_naming(&[&misspelt, "line 2", "rulez"]).await;
    let missing = format!("{misspelt}.missing");
    rig.run(STDOUT, &["--config", &missing]).fails_naming(&[&missing, "No such file"]).await;
}

#[tokio::test]
async fn start_ts_behind_gc_in_the_future_or_past_the_target() {
    let rig = Rig::new().await;
    let old = rig.insert(1).await.to_string();
    let safe_point = rig.cluster().advance_gc(rig.cluster().now()).to_string();
    rig.run(STDOUT, &["--start-ts", &old]).fails_naming(&[&old, "GC safe point", &safe_point]).await;
    rig.run(STDOUT, &["--start-ts", &safe_point]).fails_naming(&["GC safe point"]).await;
    rig.run(STDOUT, &["--start-ts", &u64::MAX.to_string()]).fails_naming(&["in the future"]).await;
    rig.run(STDOUT, &["--target-ts", &old]).fails_naming(&["target ts", &old]).await;
    assert_nothing_is_left(&rig);
}

#[tokio::test]
async fn table_without_a_key_unless_the_config_says_what_to_do() {
    let rig = Rig::new().await;
    let keyless = Ddl::CreateTable(TableName::new("shop", "log"), Table::new(vec![Column::new("n", "int").unwrap()]));
    rig.tidb.execute("CREATE TABLE log (n INT)", keyless).await.unwrap();
    rig.run(STDOUT, &[]).fails_naming(&["`shop`.`log`", "force-replicate"]).await;
    assert_nothing_is_left(&rig);

    let mut cdc = rig.run(STDOUT, &["--config", &rig.file("feed.toml", "ignore-ineligible-table = true")]);
    rig.catch_up(&mut cdc).await;
    cdc.until(|cdc| cdc.log().contains("`shop`.`log`; they are left out")).await;
}

#[tokio::test]
async fn data_directory_in_use() {
    let rig = Rig::new().await;
    let mut first = rig.run(STDOUT, &[]);
    rig.catch_up(&mut first).await;
    rig.run(STDOUT, &[]).fails_naming(&["another process is using it"]).await;
    rig.insert(1).await;
    first.until(|cdc| cdc.ids() == [1]).await;
}

#[tokio::test]
async fn different_uris_to_one_destination_are_refused() {
    let other = format!("{STDOUT}&enable-tidb-extension=true");
    Rig::new().await.run(STDOUT, &["--sink-uri", &other]).fails_naming(&["two different sink URIs", "stdout://"]).await;
}
