//! One node of a cluster, from joining to leaving.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tiderace_common::{ChangefeedId, Condition, Error, MaintainerEpoch, Result, Revision, SchemaStore, Transport, Ts};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::lease::Lease;
use super::roster::Roster;
use super::session::{Session, SessionEnd};
use super::store::Step;
use super::{Directory, Host, Liveness, NodeInfo};
use crate::requests::MaintainerHandle;

const REJOIN_PAUSE: Duration = Duration::from_millis(500);
const LAST_REVOKE_TIMEOUT: Duration = Duration::from_secs(2);

/// Tuning for a [`Member`]. All but the lease count only on the node that is the coordinator.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MemberOptions {
    /// How long the node keeps its work without being heard from.
    pub lease: Duration,
    /// How long a checkpoint may hold the upstream's GC.
    pub gc_ttl: Duration,
    /// How often the hold on GC follows the checkpoints.
    pub gc_interval: Duration,
    /// How long a checkpoint may stand still before its changefeed has a warning. It counts on the maintainer's node.
    pub stuck_after: Duration,
    /// The least and the most time before a changefeed that has failed is tried again.
    pub retry_pauses: (Duration, Duration),
}

impl Default for MemberOptions {
    fn default() -> Self {
        Self {
            lease: Duration::from_secs(10),
            gc_ttl: Duration::from_secs(24 * 3600),
            gc_interval: Duration::from_secs(5),
            stuck_after: Duration::from_secs(20),
            retry_pauses: (Duration::from_secs(10), Duration::from_secs(600)),
        }
    }
}

/// Where the upstream's GC is held, as the coordinator last saw it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SafePoints {
    /// By this cluster.
    pub own: Ts,
    /// By whichever service is furthest behind.
    pub lowest: Ts,
}

/// One node of a cluster. Clones are the same node, and can look at it while it runs.
#[derive(Clone)]
pub struct Member(Arc<Shared>);

pub(super) struct Shared {
    pub node: NodeInfo,
    pub directory: Directory,
    pub schemas: Arc<dyn SchemaStore>,
    pub transport: Arc<dyn Transport>,
    pub host: Arc<dyn Host>,
    pub options: MemberOptions,
    /// Empty between two leases.
    pub roster: Mutex<Roster>,
    pub liveness: Mutex<Liveness>,
    /// The epochs that it has served, while their terms last. It serves none twice: new dispatchers would not know
    /// which late orders to refuse.
    pub served: Mutex<BTreeMap<ChangefeedId, MaintainerEpoch>>,
    pub maintainers: Mutex<BTreeMap<ChangefeedId, MaintainerHandle>>,
    pub safe_points: Mutex<Option<SafePoints>>,
}

impl Member {
    /// `node` has the id that `transport` gives.
    pub fn new(
        node: NodeInfo,
        directory: Directory,
        schemas: Arc<dyn SchemaStore>,
        transport: Arc<dyn Transport>,
        host: Arc<dyn Host>,
        options: MemberOptions,
    ) -> Self {
        let (liveness, (roster, served, maintainers, safe_points)) = (Mutex::new(Liveness::Alive), Default::default());
        let shared = Shared {
            node,
            directory,
            schemas,
            transport,
            host,
            options,
            roster,
            liveness,
            served,
            maintainers,
            safe_points,
        };
        Self(Arc::new(shared))
    }

    /// Takes part until `stop`, and then hands its work to the other nodes, which takes under 30 seconds.
    ///
    /// After losing its lease it drops its work and joins again. It fails only if TiCDC runs the same cluster, or at
    /// a value in the format of a newer release.
    pub async fn run(&self, stop: CancellationToken) -> Result<()> {
        let (shared, store) = (&self.0, &*self.0.directory.store);
        loop {
            let granted = stop.run_until_cancelled(async {
                shared.directory.check_joinable().await?;
                Lease::grant(store, shared.options.lease).await
            });
            let Some(granted) = granted.await else { return Ok(()) };
            match granted.map(Arc::new) {
                Ok(lease) => {
                    let end = self.serve(&lease, &stop).await;
                    if let Err(error) = &end
                        && error.is_retryable()
                    {
                        tracing::warn!("this node has dropped its work, and joins the cluster again: {error}");
                        // Its old keys are in the way until then.
                        stop.run_until_cancelled(lease.revoke(store)).await;
                    } else {
                        _ = timeout(LAST_REVOKE_TIMEOUT, lease.revoke(store)).await;
                        return end;
                    }
                }
                Err(error) if error.is_retryable() => tracing::warn!(%error, "cannot join the cluster yet"),
                Err(error) => return Err(error),
            }
            stop.run_until_cancelled(sleep(REJOIN_PAUSE)).await;
        }
    }

    /// Whether it takes work.
    pub fn liveness(&self) -> Liveness {
        *self.0.liveness.lock()
    }

    /// The nodes, as it last heard. There is none while it has no lease.
    pub fn nodes(&self) -> Vec<NodeInfo> {
        self.0.roster.lock().nodes.values().map(|node| node.value.clone()).collect()
    }

    /// The node that is the coordinator, which TiCDC's API calls the owner, as it last heard.
    pub fn coordinator(&self) -> Option<NodeInfo> {
        let roster = self.0.roster.lock();
        roster.nodes.get(&roster.coordinator()?.1.value).map(|node| node.value.clone())
    }

    /// Whether it is the coordinator.
    pub fn is_coordinator(&self) -> bool {
        self.0.roster.lock().coordinator().is_some_and(|(_, candidate)| candidate.value == self.0.node.id)
    }

    /// The maintainers on this node.
    pub fn maintainers(&self) -> BTreeMap<ChangefeedId, MaintainerHandle> {
        self.0.maintainers.lock().clone()
    }

    /// The changefeed's maintainer, if it is on this node.
    pub fn maintainer(&self, changefeed: &ChangefeedId) -> Option<MaintainerHandle> {
        self.0.maintainers.lock().get(changefeed).cloned()
    }

    /// Known while it is the coordinator and some changefeed holds GC.
    pub fn safe_points(&self) -> Option<SafePoints> {
        self.0.safe_points.lock().filter(|_| self.is_coordinator())
    }

    /// A retryable error means that the lease is of no more use.
    async fn serve(&self, lease: &Arc<Lease>, stop: &CancellationToken) -> Result<()> {
        let (shared, Directory { store, keys, .. }) = (&self.0, &self.0.directory);
        let node = NodeInfo { liveness: Some(self.liveness()), ..shared.node.clone() };
        let register = Step::default().when(Condition::Created(keys.node(&node.id), Revision(0)));
        let register = register.put(keys.node(&node.id), &node, Some(lease.id));
        let registered = register.put(keys.topology(&node.address), &node, Some(lease.id)).commit(&**store).await;
        registered.map_err(Error::unavailable)?.ok_or_else(|| Error::unavailable("its last lease has not ended"))?;
        tracing::info!(id = %node.id, address = node.address, "this node has joined the cluster");

        let end = Session::run(shared, lease, stop).await;
        (*shared.roster.lock(), *shared.maintainers.lock()) = Default::default();
        match end {
            SessionEnd::Left => Ok(()),
            SessionEnd::Lost(why) => Err(Error::unavailable(why)),
            SessionEnd::Refused(refusal) => Err(refusal),
        }
    }
}
