//! A proxy that records the requests to a MySQL server, and can break the connection at one of them.

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::e2e::ports::listen;

const COM_RESET_CONNECTION: u8 = 0x1f;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cut {
    /// The server never sees the request.
    Request,
    /// The client loses its connection, while the server keeps its own until it has answered.
    Answer,
    /// The request waits for [`Proxy::thaw`] with both connections open, as if its sender were frozen.
    Freeze,
    /// The client loses its connection, while the server's is reset and kept, as a pooling proxy keeps it.
    Pool,
}

#[derive(Default)]
pub(super) struct Requests(Mutex<Vec<String>>);

impl Requests {
    pub(super) fn push(&self, request: &str) {
        self.0.lock().push(request.to_owned());
    }

    /// How many held `text`.
    pub(super) fn count(&self, text: &str) -> usize {
        self.0.lock().iter().filter(|request| request.contains(text)).count()
    }
}

#[derive(Default)]
struct Shared {
    executed: Requests,
    trap: Mutex<Option<(String, Cut)>>,
    sprung: Notify,
    thawed: Notify,
}

pub(super) struct Proxy {
    pub(super) port: u16,
    shared: Arc<Shared>,
    _tasks: JoinSet<()>,
}

impl Proxy {
    pub(super) async fn start(server_port: u16) -> Result<Self> {
        let shared = Arc::<Shared>::default();
        let state = shared.clone();
        let (port, tasks) = listen(move |client| relay(client, server_port, state.clone())).await?;
        Ok(Self { port, shared, _tasks: tasks })
    }

    /// Breaks the connection at the next request that holds `text`.
    pub(super) fn cut(&self, text: &str, cut: Cut) {
        *self.shared.trap.lock() = Some((text.to_owned(), cut));
    }

    /// Resolves once for each cut.
    pub(super) async fn has_cut(&self) {
        self.shared.sprung.notified().await;
    }

    pub(super) fn thaw(&self) {
        self.shared.thawed.notify_waiters();
    }

    /// How many requests that held `text` have reached the server.
    pub(super) fn count(&self, text: &str) -> usize {
        self.shared.executed.count(text)
    }
}

async fn relay(mut client: TcpStream, server_port: u16, shared: Arc<Shared>) -> Result<()> {
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, server_port)).await?;
    server.set_nodelay(true)?;
    let ((mut requests, mut to_client), (mut answers, mut to_server)) = (client.split(), server.split());
    let forward = async {
        loop {
            let (sequence, payload) = read_packet(&mut requests).await?;
            let text = String::from_utf8_lossy(&payload);
            let trap = shared.trap.lock().take_if(|(wanted, _)| holds_words(&text, wanted));
            match trap {
                Some((_, Cut::Freeze)) => {
                    let thawed = shared.thawed.notified();
                    shared.sprung.notify_one();
                    thawed.await;
                }
                Some((_, cut)) => return anyhow::Ok((cut, payload)),
                None => {}
            }
            shared.executed.push(&text);
            write_packet(&mut to_server, sequence, &payload).await?;
        }
    };
    let (cut, payload) = tokio::select! {
        trapped = forward => trapped?,
        _ = tokio::io::copy(&mut answers, &mut to_client) => return Ok(()),
    };
    if cut == Cut::Answer {
        shared.executed.push(&String::from_utf8_lossy(&payload));
        write_packet(&mut server, 0, &payload).await?;
    }
    if cut == Cut::Pool {
        write_packet(&mut server, 0, &[COM_RESET_CONNECTION]).await?;
        read_packet(&mut server).await?;
    }
    shared.sprung.notify_one();
    drop(client);
    if cut != Cut::Request {
        read_packet(&mut server).await?;
    }
    Ok(())
}

/// So that `COMMIT` is not found in `READ-COMMITTED`.
fn holds_words(request: &str, words: &str) -> bool {
    request.split(words).skip(1).any(|rest| !rest.starts_with(char::is_alphabetic))
}

pub(super) async fn read_packet(from: &mut (impl AsyncRead + Unpin)) -> Result<(u8, Vec<u8>)> {
    let header = from.read_u32_le().await?;
    let mut payload = vec![0; header as usize & 0xff_ffff];
    from.read_exact(&mut payload).await?;
    Ok(((header >> 24) as u8, payload))
}

pub(super) async fn write_packet(to: &mut (impl AsyncWrite + Unpin), sequence: u8, payload: &[u8]) -> Result<()> {
    let header = u32::from(sequence) << 24 | payload.len() as u32;
    Ok(to.write_all(&[&header.to_le_bytes(), payload].concat()).await?)
}
