//! A network in front of MySQL that can delay one write for as long as a case likes.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::e2e::ports::listen;

/// Marks the write that is to be delayed.
pub(super) const MARKER: &str = "delayed on its way";

pub(super) struct Relay {
    port: u16,
    armed: Armed,
    _tasks: JoinSet<()>,
}

/// The delay that waits for a marked write.
type Armed = Arc<Mutex<Option<Arc<Delay>>>>;

/// Which request of a write is delayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Part {
    /// MySQL knows nothing of the write meanwhile.
    Statement,
    /// The transaction keeps its locks meanwhile.
    Commit,
}

pub(super) struct Delay {
    part: Part,
    has_begun: AtomicBool,
    release: CancellationToken,
    is_over: AtomicBool,
}

impl Relay {
    pub(super) async fn start(mysql_port: u16) -> Result<Self> {
        let armed = Armed::default();
        let shared = armed.clone();
        let (port, tasks) = listen(move |client| relay(client, mysql_port, shared.clone())).await?;
        Ok(Self { port, armed, _tasks: tasks })
    }

    pub(super) fn url(&self) -> String {
        format!("mysql://root@127.0.0.1:{}/", self.port)
    }

    /// Delays that part of the next marked write.
    pub(super) fn delay(&self, part: Part) -> Arc<Delay> {
        let (has_begun, release, is_over) = Default::default();
        self.armed.lock().insert(Arc::new(Delay { part, has_begun, release, is_over })).clone()
    }
}

impl Delay {
    pub(super) fn has_begun(&self) -> bool {
        self.has_begun.load(Ordering::SeqCst)
    }

    pub(super) fn release(&self) {
        self.release.cancel();
    }

    /// Whether the write's connection has ended on both sides, so that nothing more can come of it.
    pub(super) fn is_over(&self) -> bool {
        self.is_over.load(Ordering::SeqCst)
    }
}

async fn relay(mut client: TcpStream, mysql_port: u16, armed: Armed) -> Result<()> {
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, mysql_port)).await?;
    server.set_nodelay(true)?;
    let ((mut requests, mut to_client), (mut answers, mut to_server)) = (client.split(), server.split());
    let mut delay = None;
    let up = async {
        let mut buffer = vec![0; 1 << 20];
        while let Ok(length @ 1..) = requests.read(&mut buffer).await {
            let holds = |text: &str| buffer[..length].windows(text.len()).any(|window| window == text.as_bytes());
            if delay.is_none() && armed.lock().is_some() && holds(MARKER) {
                delay = armed.lock().take();
            }
            if let Some(delay) = delay.as_ref().filter(|delay| delay.part == Part::Statement || holds("COMMIT")) {
                delay.has_begun.store(true, Ordering::SeqCst);
                delay.release.cancelled().await;
            }
            if to_server.write_all(&buffer[..length]).await.is_err() {
                break;
            }
        }
        to_server.shutdown().await
    };
    let down = async {
        // If the client has gone, MySQL is still heard out.
        let _ = tokio::io::copy(&mut answers, &mut to_client).await;
        let _ = tokio::io::copy(&mut answers, &mut tokio::io::sink()).await;
        to_client.shutdown().await
    };
    let (up, down) = tokio::join!(up, down);
    delay.inspect(|delay| delay.is_over.store(true, Ordering::SeqCst));
    Ok(up.and(down)?)
}
