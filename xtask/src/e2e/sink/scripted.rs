//! A server that speaks enough of MySQL's protocol to pass for TiDB, and answers from a script.

use std::sync::Arc;

use anyhow::Result;
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::proxy::{Requests, read_packet, write_packet};
use crate::e2e::ports::listen;

const OK: &[u8] = &[0, 0, 0, 2, 0, 0, 0];
const EOF: &[u8] = &[0xfe, 0, 0, 2, 0];
const COM_QUERY: u8 = 3;

pub(super) enum Reply {
    /// Which a query's caller reads as no rows.
    Done,
    /// One row of short values.
    Row(Vec<&'static str>),
    Number(u64),
    Error(u16),
    Silence,
    Disconnect,
}

/// Gets each query and those before it. `None` leaves the answer to a TiDB on which nothing happens.
type Script = dyn Fn(&str, &Requests) -> Option<Reply> + Send + Sync;

pub(super) struct ScriptedTidb {
    pub(super) uri: String,
    pub(super) requests: Arc<Requests>,
    _tasks: JoinSet<()>,
}

impl ScriptedTidb {
    pub(super) async fn start(
        script: impl Fn(&str, &Requests) -> Option<Reply> + Send + Sync + 'static,
    ) -> Result<Self> {
        let (script, requests) = (Arc::new(script), Arc::<Requests>::default());
        let seen = requests.clone();
        let (port, tasks) = listen(move |client| serve(client, script.clone(), seen.clone())).await?;
        Ok(Self { uri: format!("tidb://127.0.0.1:{port}/"), requests, _tasks: tasks })
    }
}

fn usual(query: &str) -> Reply {
    match query {
        "SELECT tidb_version()" => Reply::Row(vec!["Release Version: v8.5.1\nEdition: Community"]),
        "SELECT @@max_allowed_packet" => Reply::Row(vec!["67108864"]),
        _ if query.contains("GET_LOCK") => Reply::Row(vec!["1"]),
        _ => Reply::Done,
    }
}

async fn serve(mut client: TcpStream, script: Arc<Script>, requests: Arc<Requests>) -> Result<()> {
    write_packet(&mut client, 0, &greeting()).await?;
    read_packet(&mut client).await?;
    write_packet(&mut client, 2, OK).await?;
    while let [COM_QUERY, query @ ..] = &read_packet(&mut client).await?.1[..] {
        let query = String::from_utf8_lossy(query);
        let reply = script(&query, &requests).unwrap_or_else(|| usual(&query));
        requests.push(&query);
        let packets = match reply {
            Reply::Done => vec![OK.to_vec()],
            Reply::Row(values) => result_set(&values),
            Reply::Number(number) => result_set(&[&number.to_string()]),
            Reply::Error(code) => {
                vec![[&[0xff], &code.to_le_bytes()[..], b"#HY000scripted"].concat()]
            }
            Reply::Silence => Vec::new(),
            Reply::Disconnect => break,
        };
        for (packet, sequence) in packets.iter().zip(1..) {
            write_packet(&mut client, sequence, packet).await?;
        }
    }
    Ok(())
}

fn greeting() -> Vec<u8> {
    let parts: [&[u8]; 6] = [
        b"\x0a8.0.11-TiDB-v8.5.1\0\x01\0\0\0",
        b"12345678\0",
        // Protocol 4.1 with secure login; utf8mb4; autocommit; multiple statements and login plugins.
        &[0x01, 0xa2, 46, 2, 0, 0x0b, 0x00, 21],
        &[0; 10],
        b"123456789012\0",
        b"mysql_native_password\0",
    ];
    parts.concat()
}

fn result_set(values: &[&str]) -> Vec<Vec<u8>> {
    // A VARCHAR in utf8mb4 that is called `c`.
    let column = b"\x03def\0\0\0\x01c\0\x0c\x2e\0\xff\0\0\0\xfd\0\0\0\0\0";
    let row = values.iter().flat_map(|value| [value.len() as u8].into_iter().chain(value.bytes()));
    let mut packets = vec![vec![values.len() as u8]];
    packets.extend(values.iter().map(|_| column.to_vec()));
    packets.extend([EOF.to_vec(), row.collect(), EOF.to_vec()]);
    packets
}
