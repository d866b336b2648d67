//! Finding a broker, and connecting to it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{fmt, io};

use parking_lot::Mutex;
use tiderace_common::{ChangefeedId, Result};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::health::Health;
use super::link::{Link, first_success};
use super::tls::Tls;
use crate::kafka::connection::Connection;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(in crate::kafka) struct Address {
    pub(in crate::kafka) host: Arc<str>,
    pub(in crate::kafka) port: u16,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

pub(in crate::kafka) struct Cluster {
    pub(in crate::kafka) health: Health,
    pub(super) options: Connection,
    tls: Option<TlsConnector>,
    client_id: Arc<str>,
    /// The brokers of the latest metadata, and then those of the sink URI.
    brokers: Mutex<Vec<Address>>,
    /// Each search starts at another broker, since one that is cut off from the others answers with stale metadata.
    searches: AtomicUsize,
}

impl Cluster {
    /// Reads the TLS files, and does not connect yet.
    pub(in crate::kafka) fn new(options: &Connection, changefeed: &ChangefeedId) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            health: Health::new(changefeed.clone()),
            tls: options.tls.as_ref().map(Tls::connector).transpose()?,
            client_id: options
                .client_id
                .clone()
                .unwrap_or_else(|| format!("TiCDC_producer_default_{changefeed}"))
                .into(),
            brokers: Mutex::new(options.brokers.clone()),
            searches: AtomicUsize::default(),
            options: options.clone(),
        }))
    }

    pub(super) fn learn(&self, mut brokers: Vec<Address>) {
        let others: Vec<_> = self.options.brokers.iter().filter(|given| !brokers.contains(given)).cloned().collect();
        brokers.extend(others);
        *self.brokers.lock() = brokers;
    }

    /// Returns `kept` if it is still good for `address`.
    pub(super) async fn link(&self, kept: Option<Link>, address: &Address) -> Option<Link> {
        if let Some(link) = kept.filter(|link| link.address == *address && link.is_fresh()) {
            return Some(link);
        }
        let connecting = async {
            let mut link = Link::open(address, self.tls.as_ref(), self.client_id.clone()).await?;
            if let Some(login) = &self.options.login {
                login.perform(&mut link).await?;
            }
            Ok(link)
        };
        self.within(self.options.dial_timeout, address, Box::pin(connecting)).await
    }

    /// Connects to the broker that answers first.
    pub(super) async fn any_link(&self) -> Option<Link> {
        let mut brokers = self.brokers.lock().clone();
        let first = self.searches.fetch_add(1, Ordering::Relaxed).checked_rem(brokers.len())?;
        brokers.rotate_left(first);
        let attempt = |address| async move { self.link(None, &address).await.ok_or(()) };
        first_success(brokers.into_iter().map(attempt)).await?.ok()
    }

    /// How long a request and its answer may take together.
    pub(super) fn request_limit(&self) -> Duration {
        self.options.write_timeout + self.options.read_timeout
    }

    /// Here and above, `None` means that the fault has been noted in [`Health`].
    pub(super) async fn within<T>(
        &self,
        limit: Duration,
        address: &Address,
        work: impl Future<Output = io::Result<T>>,
    ) -> Option<T> {
        let late = |_| Err(io::Error::other(format!("no answer within {limit:?}")));
        let note = |error: io::Error| {
            let is_tls = error.get_ref().is_some_and(|cause| cause.is::<rustls::Error>());
            let is_refusal = is_tls || error.kind() == io::ErrorKind::PermissionDenied;
            self.health.note(format_args!("{address}: {error}"), is_refusal);
        };
        timeout(limit, work).await.unwrap_or_else(late).map_err(note).ok()
    }
}
