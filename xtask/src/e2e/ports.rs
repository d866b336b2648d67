//! Ports for servers that cannot be handed a socket, and that keep their port across a restart.

use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};

/// Below the ports that the system gives to connections and to port 0, which could take one while its server is down.
const PORTS: Range<u16> = 10_000..32_000;

/// They are given out in turn. Each run starts elsewhere, in case another is under way.
static NEXT: LazyLock<AtomicUsize> = LazyLock::new(|| fastrand::usize(..PORTS.len()).into());

/// A port on loopback that nothing listens on, and that no other call has returned lately.
pub(super) fn unused() -> Result<u16> {
    let mut candidates = PORTS.map(|_| PORTS.start + (NEXT.fetch_add(1, Ordering::Relaxed) % PORTS.len()) as u16);
    candidates.find(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok()).context("no port is free")
}
