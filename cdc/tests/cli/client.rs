//! `cdc cli` against a scripted server. `cargo xtask e2e api` runs it against real ones.

use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::rig::PATIENCE;

type Script = dyn Fn(&str) -> Option<(&'static str, String)> + Send + Sync;

#[derive(Clone, Debug)]
struct Request {
    /// The method and the target.
    line: String,
    login: Option<String>,
    body: Value,
}

struct Server {
    url: String,
    requests: Arc<Mutex<Vec<Request>>>,
    home: TempDir,
    _task: JoinSet<()>,
}

struct Outcome {
    code: i32,
    out: String,
    err: String,
}

fn ok(body: Value) -> Option<(&'static str, String)> {
    Some(("200 OK", body.to_string()))
}

impl Server {
    /// `script` gives the status, with any further headers, and the body for a request line.
    async fn start(script: impl Fn(&str) -> Option<(&'static str, String)> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, requests) = (format!("http://{}", listener.local_addr().unwrap()), Arc::<Mutex<_>>::default());
        let (mut task, seen) = (JoinSet::new(), requests.clone());
        task.spawn(async move {
            loop {
                answer(listener.accept().await.unwrap().0, &script, &seen).await;
            }
        });
        Self { url, requests, home: TempDir::new().unwrap(), _task: task }
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cdc"));
        command.env_clear().env("HOME", self.home.path()).current_dir(self.home.path()).kill_on_drop(true);
        command.args(["cli", "--server", &self.url]).args(line.split(' '));
        command
    }

    async fn run(&self, line: &str) -> Outcome {
        finish(&mut self.command(line)).await
    }

    fn last(&self) -> Request {
        self.requests.lock().unwrap().last().unwrap().clone()
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.home.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
}

async fn answer(stream: TcpStream, script: &Script, seen: &Mutex<Vec<Request>>) {
    let (mut stream, mut head) = (BufReader::new(stream), String::new());
    while stream.read_line(&mut head).await.unwrap() > 2 {}
    let header = |prefix: &str| head.lines().find_map(|line| line.strip_prefix(prefix));
    let mut body = vec![0; header("content-length: ").map_or(0, |length| length.parse().unwrap())];
    stream.read_exact(&mut body).await.unwrap();
    let login = header("authorization: Basic ").map(|login| BASE64_STANDARD.decode(login).unwrap());
    let line = head.split(" HTTP/").next().unwrap().replace("/api/v2/", "");
    let usual = || match line.as_str() {
        "GET status" => ok(json!({"version": "v8.5.4"})),
        "POST tso" => ok(json!({"timestamp": 1_u64 << 42, "logic_time": 1})),
        _ => ok(json!({})),
    };
    let (status, reply) = script(&line).or_else(usual).unwrap();
    let (login, body) = (login.map(|login| String::from_utf8(login).unwrap()), serde_json::from_slice(&body));
    seen.lock().unwrap().push(Request { line, login, body: body.unwrap_or_default() });
    let reply = format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n{reply}", reply.len());
    stream.write_all(reply.as_bytes()).await.unwrap();
}

async fn finish(command: &mut Command) -> Outcome {
    let output = timeout(PATIENCE, command.stdin(Stdio::null()).output()).await.unwrap().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(!out.contains("hunter2") && !err.contains("hunter2"), "{out}{err}");
    Outcome { code: output.status.code().unwrap(), out, err }
}

impl Outcome {
    #[track_caller]
    fn succeeded(self) -> String {
        assert_eq!(self.code, 0, "{}", self.err);
        self.out
    }

    #[track_caller]
    fn failed_naming(self, words: &[&str]) {
        assert!(self.code == 1 && words.iter().all(|word| self.err.contains(word)), "{}: {}", self.code, self.err);
    }
}

#[tokio::test]
async fn version_has_ticdcs_labels_and_redo_is_refused() {
    let cdc = async |line: &str| finish(Command::new(env!("CARGO_BIN_EXE_cdc")).args(line.split(' '))).await;
    let out = cdc("version").await.succeeded();
    let labels: Vec<_> = out.lines().map(|line| line.split_once(": ").unwrap().0).collect();
    let expected = "Release Version,Git Commit Hash,Git Branch,UTC Build Time,Go Version,Failpoint Build,Kernel Type";
    assert_eq!(labels.join(","), expected);
    assert!(out.starts_with(concat!("Release Version: v8.5.7-tiderace.", env!("CARGO_PKG_VERSION"), "\n")), "{out}");
    for line in ["redo", "redo --help", "redo apply --storage=blackhole:// --sink-uri blackhole://"] {
        cdc(line).await.failed_naming(&["redo logs are not supported"]);
    }
}

#[tokio::test]
async fn flags_are_read_as_go_reads_them() {
    let server = Server::start(|_| None).await;
    for (line, query) in [
        ("-c a changefeed -d list --wait -t 7 move-table", "tableID=7&mode=0&targetNodeID=list&wait=true"),
        ("changefeed move-table -c a -t 7 -d n", "tableID=7&mode=0&targetNodeID=n&wait=true"),
        (
            "changefeed --user= move-table -c=a -t7 -d=x&y#z --wait=F",
            "tableID=7&mode=0&targetNodeID=x%26y%23z&wait=false",
        ),
        (
            "changefeed move-table -c b -c a --table-id=7 -d n --wait --pd= -k=",
            "tableID=7&mode=0&targetNodeID=n&wait=true",
        ),
    ] {
        server.run(line).await.succeeded();
        assert_eq!(server.last().line, format!("POST changefeeds/a/move_table?{query}"));
    }
    server.requests.lock().unwrap().clear();
    for (line, word) in [
        ("changefeed pause", "--changefeed-id"),
        ("changefeed pause -c ../owner/resign", "letters and digits"),
        ("changefeed list --all=perhaps", "true or false"),
        ("changefeed list -k tenant", "keyspaces"),
        ("changefeed statistics -c a -I 0", "--interval"),
        ("changefeed skip -c a", "--ddl"),
        ("changefeed skip -c a --ddl 1 --transaction 1", "cannot be used with"),
        ("changefeed create --sink-uri= mysql://me:hunter2@db/", "unexpected argument"),
        ("changefeed create --start-ts mysql://me:hunter2@db/", "--start-ts"),
        ("unsafe reset --no-confirm --cluster-id=", "--cluster-id"),
        ("capture list --cert a.pem --key a.key", "--ca"),
        ("capture list --ca absent.pem", "absent.pem"),
        ("capture list --ca=-----BEGIN-hunter2", "path of a file"),
    ] {
        server.run(line).await.failed_naming(&[word]);
    }
    assert!(server.requests.lock().unwrap().is_empty());
}

#[tokio::test]
async fn table_command_reports_a_refusal_and_fails_without_an_answer() {
    let server = Server::start(|line| match line.strip_prefix("POST changefeeds/")?.split_once('/')?.0 {
        "refused" => Some(("400 Bad Request", json!({"error_msg": "no such table"}).to_string())),
        _ => Some(("502 Bad Gateway", String::new())),
    })
    .await;
    let outcome: Value =
        serde_json::from_str(&server.run("changefeed merge-table -c refused -t 7").await.succeeded()).unwrap();
    assert_eq!(outcome, json!({"success": false, "error": "no such table"}));
    server.run("changefeed merge-table -c lost -t 7").await.failed_naming(&["502"]);
}

#[tokio::test]
async fn snapshot_is_followed_through_a_poll_that_fails() {
    let polls = AtomicUsize::new(0);
    let server = Server::start(move |line| {
        let shown = |state| {
            let standing = json!({"state": state, "ts": 5, "rows": 9, "percent": 50,
                "tables_done": 0, "tables_total": 1, "ranges_done": 1, "ranges_total": 2});
            ok(standing)
        };
        match line.strip_prefix("GET changefeeds/a/")? {
            "why" => ok(json!({"state": "normal", "kind": "snapshot", "cause": ""})),
            _ => match polls.fetch_add(1, Ordering::Relaxed) {
                0 => shown("copying"),
                1 => Some(("503 Service Unavailable", json!({"error_msg": "loading\u{1b}[2J"}).to_string())),
                _ => shown("done"),
            },
        }
    })
    .await;
    let outcome = server.run("changefeed snapshot -c a").await;
    assert!(outcome.err.contains("loading") && !outcome.err.contains('\u{1b}'), "{}", outcome.err);
    assert!(outcome.succeeded().contains("is complete"));
}

#[tokio::test]
async fn wrong_command_line_is_not_taken_for_a_difference_by_verifys_caller() {
    for (line, code) in [("verify --pd", 2), ("--log-level info verify", 2), ("run --pd verify", 1), ("verify -h", 0)] {
        let outcome = finish(Command::new(env!("CARGO_BIN_EXE_cdc")).args(line.split(' '))).await;
        assert_eq!(outcome.code, code, "{line}: {}", outcome.err);
    }
}

#[tokio::test]
async fn initial_snapshot_flag_wins_over_the_file_both_ways() {
    let server = Server::start(|_| None).await;
    for (in_file, flag, expected) in
        [(true, "", true), (true, " --initial-snapshot=false", false), (false, " --initial-snapshot", true)]
    {
        server.write("feed.toml", &format!("initial-snapshot.enable = {in_file}"));
        let line = format!("changefeed create --no-confirm --sink-uri blackhole:// --config feed.toml{flag}");
        server.run(&line).await.succeeded();
        assert_eq!(server.last().body["replica_config"]["initial_snapshot"]["enable"] == true, expected, "{line}");
    }
}

#[tokio::test]
async fn credentials_come_from_flags_then_the_environment_then_the_file() {
    let server = Server::start(|_| None).await;
    let login = async |flags: &str, environment: &[(&str, &str)]| {
        finish(server.command(&format!("capture list{flags}")).envs(environment.iter().copied())).await.succeeded();
        server.last().login
    };
    let environment = [("TICDC_USER", "env"), ("TICDC_PASSWORD", "hunter2")];
    assert_eq!(login("", &[]).await, None);
    server.write(".ticdc/credentials", "\u{feff}ticdc_user = 'file'\r\nticdc_password = 'hunter2'\r\n");
    assert_eq!(login("", &[]).await.unwrap(), "file:hunter2");
    assert_eq!(login("", &environment).await.unwrap(), "env:hunter2");
    assert_eq!(
        login(" --user flag --password -hunter2 --log-level trace", &environment).await.unwrap(),
        "flag:-hunter2"
    );

    server.run("capture list --user flag").await.failed_naming(&["ErrCredentialNotFound", "--password"]);
    server.run("capture list --password hunter2").await.failed_naming(&["ErrCredentialNotFound", "no user"]);
    finish(server.command("capture list").env("TICDC_CA_PATH", "env.pem")).await.failed_naming(&["env.pem"]);
    server.write(".ticdc/credentials", "ca_path = 'file.pem'\n");
    server.run("capture list").await.failed_naming(&["file.pem"]);
    server.write(".ticdc/credentials", "ticdc_user = 'file'\nticdc_password = hunter2\n");
    server.run("capture list").await.failed_naming(&["line 2 of", ".ticdc/credentials"]);
}

#[tokio::test]
async fn no_proxy_or_redirect_gets_a_request() {
    let elsewhere = Server::start(|_| None).await;
    let redirect = &*format!("307 Temporary Redirect\r\nlocation: {}/api/v2/captures", elsewhere.url).leak();
    let server = Server::start(move |line| (line == "GET captures").then(|| (redirect, String::new()))).await;
    let proxies = ["http_proxy", "HTTP_PROXY", "all_proxy"].map(|name| (name, &elsewhere.url));
    finish(server.command("capture list --user me --password hunter2").envs(proxies)).await.failed_naming(&["307"]);
    assert_eq!(server.last().line, "GET captures");
    assert!(elsewhere.requests.lock().unwrap().is_empty());
}

#[tokio::test]
async fn servers_that_are_old_or_no_servers_are_named() {
    let old = Server::start(|_| ok(json!({"version": "v6.1.7"}))).await;
    old.run("capture list").await.failed_naming(&["v6.1.7", "v6.2.0"]);
    let page = Server::start(|_| Some(("200 OK", "<html>".to_owned()))).await;
    page.run("capture list").await.failed_naming(&[&page.url, "not the API's"]);
    let gateway = Server::start(|_| Some(("502 Bad Gateway", "<p>".repeat(1000)))).await;
    let outcome = gateway.run("capture list").await;
    assert!(outcome.err.len() < 400, "{}", outcome.err);
    outcome.failed_naming(&["502"]);
}

fn stopped(line: &str) -> Option<(&'static str, String)> {
    let config = json!({"sink": {"kafka_config": {"sasl_password": "******"}}});
    let info = json!({
        "id": "a", "state": "stopped", "sink_uri": "mysql://me:xxxxx@db/", "upstream_id": u64::MAX - 1,
        "create_time": "2025-03-04T05:06:07.123456789+08:00", "checkpoint_ts": (1_u64 << 60) + 1, "config": config,
    });
    ok(info).filter(|_| line.ends_with("changefeeds/a"))
}

#[tokio::test]
async fn numbers_stay_exact() {
    let server = Server::start(stopped).await;
    let shown: Value = serde_json::from_str(&server.run("changefeed query -c a").await.succeeded()).unwrap();
    assert_eq!((&shown["upstream_id"], &shown["checkpoint_tso"]), (&json!(u64::MAX - 1), &json!((1_u64 << 60) + 1)));
    assert_eq!(shown["create_time"], "2025-03-04 05:06:07.123");
    server.run("changefeed resume -c a --no-confirm --overwrite-checkpoint-ts now").await.succeeded();
    assert_eq!(server.last().body, json!({"overwrite_checkpoint_ts": (1_u64 << 60) + 1}));
}

#[tokio::test]
async fn update_sends_new_secrets_and_shows_none() {
    let server = Server::start(stopped).await;
    server.write("feed.toml", "[sink.kafka-config]\nsasl-password = 'hunter2'\n");
    let flags = "--config feed.toml --sink-uri mysql://me:hunter2@db/ --schema-registry http://me:hunter2@registry/";
    let out = server.run(&format!("changefeed update -c a --no-confirm {flags}")).await.succeeded();
    for path in ["sink_uri", "config sink kafka_config sasl_password", "config sink schema_registry"] {
        assert!(out.contains(&format!("Path:[{path}]")), "{out}");
    }
    assert_eq!(server.last().body.to_string().matches("hunter2").count(), 3);

    // A URI that was copied from `query` must not replace the password with its mask.
    server.run("changefeed update -c a --no-confirm --target-ts 9 --sink-uri mysql://me:xxxxx@db/").await.succeeded();
    assert_eq!((&server.last().body["sink_uri"], &server.last().body["target_ts"]), (&json!(""), &json!(9)));
}

#[tokio::test]
async fn files_of_rules_are_read_here_unless_the_server_names_them() {
    let config = json!({"filter": {"rules": ["@on-the-server"]}});
    let info = json!({"id": "a", "state": "stopped", "config": config});
    let server = Server::start(move |line| ok(info.clone()).filter(|_| line.ends_with("changefeeds/a"))).await;
    let sent = |pointer: &str| server.last().body["replica_config"].pointer(pointer).unwrap().clone();
    let (create, update) = (
        "changefeed create --no-confirm --sink-uri blackhole:// --config feed.toml",
        "changefeed update -c a --no-confirm --config feed.toml",
    );
    server.write("rules", "\u{feff}# ours\r\nshop.*\r\n\r\n !shop.log \r\n");
    server.write("feed.toml", "[[sink.dispatchers]]\nmatcher = ['a.*', '@rules']\n");
    for line in [create, update] {
        server.run(line).await.succeeded();
        assert_eq!(sent("/sink/dispatchers/0/matcher"), json!(["a.*", "shop.*", "!shop.log"]));
    }
    assert_eq!(sent("/filter/rules"), json!(["@on-the-server"]));

    server.write("feed.toml", "[filter]\nrules = ['@rules']\n");
    server.write("rules", "# none yet\n");
    server.run(create).await.succeeded();
    assert_eq!(sent("/filter/rules"), json!(["!*.*"]));
    for faulty in ["a.*\nshop\n", "a.*\n@rules\n"] {
        server.write("rules", faulty);
        server.run(create).await.failed_naming(&["ErrFilterRuleInvalid", "rules, line 2"]);
    }
}

#[tokio::test]
async fn config_that_cannot_be_read_is_only_replaced_by_a_file() {
    let server = Server::start(|_| None).await;
    server.run("changefeed update -c a --no-confirm --target-ts 9").await.failed_naming(&["--config"]);
    assert_eq!(server.last().line, "GET changefeeds/a");
    server.write("feed.toml", "");
    server.run("changefeed update -c a --no-confirm --config feed.toml").await.succeeded();
    assert_eq!(server.last().line, "PUT changefeeds/a");
}

#[tokio::test]
async fn server_that_still_loads_is_asked_all_the_same() {
    let loading = ("503 Service Unavailable", json!({"error_msg": "[CDC:ErrServerIsNotReady]"}).to_string());
    let server = Server::start(move |line| (line == "GET status").then(|| loading.clone())).await;
    server.run("capture list").await.succeeded();
    assert_eq!(server.last().line, "GET captures");
}

#[tokio::test]
async fn closed_stdout_ends_it_quietly() {
    let server = Server::start(stopped).await;
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = server.command("changefeed statistics -c a -I 1");
    let child = command.stdout(writer).stderr(Stdio::piped()).spawn().unwrap();
    let output = timeout(PATIENCE, child.wait_with_output()).await.unwrap().unwrap();
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(141), &b""[..]));
}
