//! `cdc playground`.

use rustix::process::Signal;

use crate::rig::Cdc;

#[tokio::test]
async fn shows_every_kind_of_change_and_ends_by_itself() {
    let mut cdc = Cdc::spawn(&["playground", "--duration", "1ms"]);
    cdc.succeeds().await;
    let messages = cdc.messages();
    let orders: Vec<_> = messages.iter().filter(|message| message["table"] == "orders").collect();
    let kinds: Vec<_> = orders.iter().map(|message| message["type"].as_str().unwrap()).collect();
    assert_eq!(kinds[..6], ["CREATE", "INSERT", "UPDATE", "ALTER", "INSERT", "DELETE"]);
    assert_eq!((&orders[2]["old"][0]["status"], &orders[2]["data"][0]["status"]), (&"1".into(), &"2".into()));
    assert_eq!(orders[5]["data"][0]["gift_wrap"], "0", "a row older than its column reads as the default");
}

#[tokio::test]
async fn with_no_duration_it_runs_until_interrupted() {
    let mut cdc = Cdc::spawn(&["playground", "--duration", "0s"]);
    cdc.until(|cdc| cdc.messages().len() > 15).await;
    assert!(cdc.end_with(Signal::INT).await.success(), "{}", cdc.log());
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn stdout_pipe_holds_a_whole_chunk() {
    let (reader, writer) = std::io::pipe().unwrap();
    let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_cdc"));
    command.args(["playground", "--duration", "1ms"]).stdout(writer).kill_on_drop(true);
    assert!(tokio::time::timeout(crate::rig::PATIENCE, command.status()).await.unwrap().unwrap().success());
    assert_eq!(rustix::pipe::fcntl_getpipe_size(reader), Ok(1 << 20));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn limit_on_open_files_is_raised_to_the_hard_one() {
    let script = r#"ulimit -Sn 200 && ulimit -Hn 900 && exec "$0" playground --duration 0s"#;
    let mut cdc = Cdc::start(tokio::process::Command::new("sh").args(["-c", script, env!("CARGO_BIN_EXE_cdc")]));
    cdc.until(|cdc| cdc.log().contains("the console is at")).await;
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", cdc.pid())).unwrap();
    let files = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    assert_eq!(Vec::from_iter(files.split_whitespace()), ["900", "900", "files"]);
    assert!(cdc.end_with(Signal::TERM).await.success(), "{}", cdc.log());
}
