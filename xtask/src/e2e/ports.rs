//! Ports on loopback, for other programs and for servers in this process.

use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

/// Below the ports that the system gives to connections and to port 0, which could take one while its server is down.
const PORTS: Range<u16> = 10_000..32_000;

/// They are given out in turn. Each run starts elsewhere, in case another is under way.
static NEXT: LazyLock<AtomicUsize> = LazyLock::new(|| fastrand::usize(..PORTS.len()).into());

/// A port on loopback that nothing listens on, and that no other call has returned lately. It is for a server that
/// cannot be handed a socket, or that keeps its port across a restart.
pub(super) fn unused() -> Result<u16> {
    let mut candidates = PORTS.map(|_| PORTS.start + (NEXT.fetch_add(1, Ordering::Relaxed) % PORTS.len()) as u16);
    candidates.find(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok()).context("no port is free")
}

/// Serves connections to a new port on loopback until the returned set is dropped.
pub(super) async fn listen<F>(serve: impl Fn(TcpStream) -> F + Send + 'static) -> Result<(u16, JoinSet<()>)>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let (port, mut tasks) = (listener.local_addr()?.port(), JoinSet::new());
    tasks.spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((client, _)) = listener.accept().await {
            let _ = client.set_nodelay(true);
            connections.spawn(serve(client));
        }
    });
    Ok((port, tasks))
}
