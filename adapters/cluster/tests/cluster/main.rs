//! The data directory, and the clients against servers in this process. `cargo xtask e2e cluster` has a real etcd.

#![cfg(test)]

mod data_dir;
mod failover;
mod transport;

use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

/// A port that takes connections, and says nothing until it is served.
async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

fn serve(mut server: Server, listener: TcpListener, routes: Routes) -> AbortOnDropHandle<()> {
    let serving = server.add_routes(routes).serve_with_incoming(TcpIncoming::from(listener));
    AbortOnDropHandle::new(tokio::spawn(async { serving.await.unwrap() }))
}

async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future).await.unwrap()
}
