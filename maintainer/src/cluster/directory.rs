//! Reads and changes a cluster's changefeeds and nodes.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxBuildHasher;
use serde_json::json;
use tiderace_common::{
    ChangefeedId, Condition, Entry, Error, ErrorKind, KEYSPACE, KeyValueStore, MaintainerEpoch, NodeId, PdClient,
    Result, Revision, Ts, Write,
};
use tokio::time::{Instant, sleep};

use super::format;
use super::keys::{FeedName, Key, Keys};
use super::record::document;
use super::roster::Roster;
use super::store::Step;
use super::{ChangefeedInfo, Liveness, NodeInfo, Record, State};
use crate::GcHold;

/// How long GC is held for a changefeed that is being created or resumed, if no coordinator takes that over.
pub(super) const PASSING_HOLD: Duration = Duration::from_secs(3600);
/// How long a call waits for a changefeed's nodes to stop. That is enough for the lease of a lost one to end too.
pub(super) const PATIENCE: Duration = Duration::from_secs(25);
pub(super) const POLL: Duration = Duration::from_millis(50);

/// One cluster's metadata. It can be used from any process, since the coordinator acts on whatever is stored.
///
/// A refusal is an error of kind [`Invalid`](ErrorKind::Invalid) that begins with TiCDC's code for it. A call that
/// meets a value in the format of a newer release fails, and changes nothing.
#[derive(Clone)]
pub struct Directory {
    pub(super) store: Arc<dyn KeyValueStore>,
    pub(super) pd: Arc<dyn PdClient>,
    pub(super) keys: Arc<Keys>,
}

impl Directory {
    /// `cluster` is the `--cluster-id`, and `etcd_cluster` the id that etcd gives in its answers.
    pub fn new(store: Arc<dyn KeyValueStore>, pd: Arc<dyn PdClient>, cluster: &str, etcd_cluster: u64) -> Self {
        Self { store, pd, keys: Arc::new(Keys::new(cluster, etcd_cluster)) }
    }

    /// The nodes, and which of them is the coordinator.
    pub async fn nodes(&self) -> Result<(Vec<NodeInfo>, Option<NodeId>)> {
        let roster = self.roster(&self.keys.meta).await?;
        let coordinator = roster.coordinator().map(|(_, candidate)| candidate.value.clone());
        Ok((roster.nodes.into_values().map(|node| node.value).collect(), coordinator))
    }

    /// Fails, and says why, if a node of TiCDC's is live in this cluster, or a value is in a newer format.
    pub async fn check_joinable(&self) -> Result<()> {
        let mut nodes = self.roster(&self.keys.base).await?.nodes.into_values().map(|node| node.value);
        nodes.find(|node| node.liveness.is_none()).map_or(Ok(()), |node| Err(node.refusal()))
    }

    /// Has the coordinator stand again, behind the other nodes.
    pub async fn resign(&self) -> Result<()> {
        let roster = self.roster(&self.keys.meta).await?;
        let Some((key, candidate)) = roster.coordinator() else { return Ok(()) };
        let step = Step::default().when(Condition::Created(key.clone(), candidate.created)).delete(key.clone());
        step.commit(&*self.store).await.map(drop)
    }

    /// Has a node's work moved to the others, for good, and returns how many changefeeds it still takes part in.
    pub async fn drain(&self, node: &NodeId) -> Result<usize> {
        let roster = self.roster(&self.keys.meta).await?;
        let stored = roster.nodes.get(node).filter(|stored| stored.value.liveness.is_some());
        let stored = stored.ok_or_else(|| refusal("ErrCaptureNotExist", format_args!("there is no node {node}")))?;
        let is_alone = roster.open_nodes().all(|open| open.value.id == *node);
        if is_alone || roster.coordinator().is_some_and(|(_, candidate)| candidate.value == *node) {
            return Err(refusal("ErrSchedulerRequestFailed", "the owner cannot be drained; have it resign first"));
        }
        let is_new = stored.value.liveness == Some(Liveness::Alive);
        if is_new {
            let (key, draining) =
                (self.keys.node(node), NodeInfo { liveness: Some(Liveness::Draining), ..stored.value.clone() });
            let step = Step::default().when(Condition::Modified(key.clone(), stored.modified));
            step.put(key, &draining, stored.lease).commit(&*self.store).await?;
        }
        // At first the others may still seat it.
        Ok(self.roster(&self.keys.seats).await?.seats_on(node).max(is_new.into()))
    }

    /// Every changefeed, by name.
    pub async fn changefeeds(&self) -> Result<Vec<Record>> {
        let entries = self.list(&self.keys.base).await?;
        let (mut infos, mut statuses) = (BTreeMap::new(), BTreeMap::new());
        for entry in &entries {
            match self.keys.parse(&entry.key) {
                Some(Key::Info(name)) => _ = infos.insert(name, document(entry)),
                Some(Key::Status(name)) => _ = statuses.insert(name, document(entry)),
                _ => {}
            }
        }
        Ok(infos.into_iter().map(|(name, info)| Record::new(&name, info, statuses.remove(&name))).collect())
    }

    /// One changefeed. It is a refusal if there is none.
    pub async fn changefeed(&self, id: &ChangefeedId) -> Result<Record> {
        self.find(id)
            .await?
            .ok_or_else(|| refusal("ErrChangeFeedNotExists", format_args!("changefeed not exists, {id}")))
    }

    /// One changefeed, if there is one.
    pub async fn find(&self, id: &ChangefeedId) -> Result<Option<Record>> {
        Record::read(&*self.store, &self.keys, &id.into()).await
    }

    /// A changefeed that TiCDC left in another keyspace than `default`. It never runs here.
    pub async fn find_foreign(&self, keyspace: &str, id: &ChangefeedId) -> Result<Option<Record>> {
        if keyspace == KEYSPACE || keyspace.contains('/') {
            return Ok(None);
        }
        Record::read(&*self.store, &self.keys, &FeedName { id: id.clone(), keyspace: keyspace.into() }).await
    }

    /// Deletes such a changefeed, and returns it as it was.
    pub async fn remove_foreign(&self, keyspace: &str, id: &ChangefeedId) -> Result<Option<Record>> {
        let name = FeedName { id: id.clone(), keyspace: keyspace.into() };
        while let Some(record) = self.find_foreign(keyspace, id).await? {
            let (info, status) = (self.keys.info(&name), self.keys.status(&name));
            let step = Step::default().when(Condition::Modified(info.clone(), record.info_revision)).delete(info);
            let step = step.when(Condition::Modified(status.clone(), record.status_revision)).delete(status);
            if step.commit(&*self.store).await?.is_some() {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    /// The nodes that take part in the changefeed's term. The first has the maintainer. There is none between terms.
    pub async fn nodes_of(&self, id: &ChangefeedId) -> Result<Vec<NodeId>> {
        let roster = self.roster(&self.keys.seats_of(id)).await?;
        let Some((home, _)) = roster.home(id).filter(|(_, seat)| seat.value.ending.is_none()) else {
            return Ok(Vec::new());
        };
        let guests = roster.seats.values().flat_map(|seats| seats.keys()).filter(|node| *node != home);
        Ok([home].into_iter().chain(guests).cloned().collect())
    }

    /// Stores a new changefeed, which starts at its `start_ts`, if `check` passes. GC is held from before `check`.
    pub async fn create(
        &self,
        id: &ChangefeedId,
        mut info: ChangefeedInfo,
        check: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let taken = || refusal("ErrChangeFeedAlreadyExists", format_args!("changefeed already exists, {id}"));
        if self.find(id).await?.is_some() {
            return Err(taken());
        }
        let [service, _] = self.keys.passing_gc_services(id);
        let hold = self.hold(service, info.start_ts).await?;
        let checked = async { check.await.and(self.pd.now().await) }.await;
        if checked.is_err() && self.find(id).await.is_ok_and(|rival| rival.is_none()) {
            _ = hold.release().await;
        }
        let (now, name) = (checked?, FeedName::from(id));
        info.enter(State::Normal, None);
        info.epoch = MaintainerEpoch(now.0);
        let gid = json!({"low": now.0, "high": FxBuildHasher.hash_one((&self.keys.gc_service, id))});
        let display = json!({"name": id, "keyspace": KEYSPACE, "namespace": KEYSPACE});
        info.other.insert("id".to_owned(), json!({"id": gid, "display": display}));
        let step = Step::default().when(Condition::Created(self.keys.info(&name), Revision(0)));
        let step = step.put(self.keys.info(&name), &info, None);
        let step = step.put(self.keys.status(&name), &info.first_status(), None);
        step.commit(&*self.store).await?.map(drop).ok_or_else(taken)
    }

    /// Stops a changefeed that runs, and returns once it writes no more.
    pub async fn pause(&self, id: &ChangefeedId) -> Result<()> {
        self.change(id, |record| {
            if record.info.state.runs() {
                record.info.enter(State::Stopped, None);
            }
            Ok(Step::default())
        })
        .await?;
        let has_stopped = || async { Ok(self.seats(id).await? == 0 || self.changefeed(id).await?.info.state.runs()) };
        wait_until(has_stopped, "the changefeed is paused, but its nodes have not all stopped yet").await
    }

    /// Runs a changefeed that is stopped, has failed or has finished: from its checkpoint, or else from `overwrite`.
    ///
    /// `check` is run once GC is held there.
    pub async fn resume(
        &self,
        id: &ChangefeedId,
        overwrite: Option<Ts>,
        check: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        const FROM: &[State] = &[State::Stopped, State::Failed, State::Finished];
        let (record, [_, service]) = (self.changefeed(id).await?, self.keys.passing_gc_services(id));
        record.require("resumed", FROM)?;
        let hold = self.hold(service, overwrite.unwrap_or(record.checkpoint)).await?;
        let checked = async { check.await.and(self.pd.now().await) }.await;
        if checked.is_err() {
            _ = hold.release().await;
        }
        let now = checked?;
        self.change(id, |record| {
            record.require("resumed", FROM)?;
            record.info.enter(State::Normal, None);
            (record.info.warning, record.info.epoch) = (None, MaintainerEpoch(now.0).max(record.info.epoch));
            let step = Step::default().when(Condition::Empty(self.keys.seats_of(id)));
            let status = overwrite.map_or_else(|| Ok(record.status()), |checkpoint| record.status_at(checkpoint))?;
            let key = self.keys.status(&id.into());
            Ok(step.when(Condition::Modified(key.clone(), record.status_revision)).put(key, &status, None))
        })
        .await
        .map(drop)
    }

    /// Edits a changefeed that is stopped or has failed. `edit` is called again if something else changes it meanwhile.
    pub async fn update(&self, id: &ChangefeedId, edit: impl Fn(&mut ChangefeedInfo) -> Result<()>) -> Result<Record> {
        self.change(id, |record| {
            record.require("updated", &[State::Stopped, State::Failed])?;
            edit(&mut record.info).map(|()| Step::default().when(Condition::Empty(self.keys.seats_of(id))))
        })
        .await
    }

    /// Stops a changefeed and deletes it. Returns it as it was, unless there was none.
    pub async fn remove(&self, id: &ChangefeedId) -> Result<Option<Record>> {
        let Some(before) = self.find(id).await? else { return Ok(None) };
        let mark = |record: &mut Record| {
            record.info.enter(State::Removed, None);
            record.is_readable = true;
            Ok(Step::default())
        };
        let is_gone = || async { Ok(self.find(id).await?.is_none_or(|record| record.info.state != State::Removed)) };
        match self.change(id, mark).await {
            Err(error) if error.kind() == ErrorKind::Invalid => {}
            marked => marked.map(drop)?,
        }
        wait_until(is_gone, "the changefeed is being removed, but its nodes have not all stopped yet").await?;
        for service in self.keys.passing_gc_services(id) {
            // It expires otherwise.
            _ = GcHold::new(self.pd.clone(), service, PASSING_HOLD).release().await;
        }
        Ok(Some(before))
    }

    /// Every key of the cluster, in whatever format. The values hold secrets.
    pub async fn entries(&self) -> Result<Vec<Entry>> {
        Ok([self.store.list(&self.keys.base).await?.1, self.store.list(&self.keys.seats).await?.1].concat())
    }

    /// Deletes every key of the cluster and lets go of GC. Nodes that are running drop their work and join again.
    pub async fn reset(&self) -> Result<()> {
        format::check(&self.keys, &self.entries().await?)?;
        self.store.commit(Vec::new(), vec![Write::Clear(self.keys.base.clone())]).await?;
        self.release_gc().await
    }

    /// Removes the cluster's service safe point. A coordinator sets it again while a changefeed needs it.
    pub async fn release_gc(&self) -> Result<()> {
        GcHold::new(self.pd.clone(), &self.keys.gc_service, PASSING_HOLD).release().await
    }

    /// The id of the cluster's service safe point.
    pub fn gc_service(&self) -> &str {
        &self.keys.gc_service
    }

    /// Stores what `edit` makes of the info, together with the step that it returns.
    async fn change(&self, id: &ChangefeedId, edit: impl Fn(&mut Record) -> Result<Step>) -> Result<Record> {
        let (key, deadline) = (self.keys.info(&id.into()), Instant::now() + PATIENCE);
        while Instant::now() < deadline {
            let mut record = self.changefeed(id).await?;
            let step = edit(&mut record)?.when(Condition::Modified(key.clone(), record.info_revision));
            if !record.is_readable {
                return Err(refusal(
                    "ErrChangefeedUpdateRefused",
                    "the changefeed is damaged, and can only be removed",
                ));
            }
            if step.put(key.clone(), &record.info, None).commit(&*self.store).await?.is_some() {
                return Ok(record);
            }
            sleep(POLL).await;
        }
        Err(Error::unavailable("the changefeed's nodes have not all stopped yet; try again"))
    }

    async fn hold(&self, service: String, ts: Ts) -> Result<GcHold> {
        let hold = GcHold::new(self.pd.clone(), service, PASSING_HOLD);
        match hold.keep(ts).await {
            Err(error) if error.kind() == ErrorKind::Collected => {
                _ = hold.release().await;
                Err(refusal("ErrStartTsBeforeGC", error))
            }
            kept => kept.map(|()| hold),
        }
    }

    async fn seats(&self, id: &ChangefeedId) -> Result<usize> {
        Ok(self.list(&self.keys.seats_of(id)).await?.len())
    }

    pub(super) async fn roster(&self, prefix: &str) -> Result<Roster> {
        Ok(Roster::of(&self.keys, &self.list(prefix).await?))
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Entry>> {
        let (_, entries) = self.store.list(prefix).await?;
        format::check(&self.keys, &entries).map(|()| entries)
    }
}

impl Record {
    pub(super) fn require(&self, done: &str, states: &[State]) -> Result<()> {
        if states.contains(&self.info.state) {
            return Ok(());
        }
        let (state, states) = (self.info.state, states.iter().map(State::to_string).collect::<Vec<_>>().join(" or "));
        Err(refusal(
            "ErrChangefeedUpdateRefused",
            format_args!("only a changefeed that is {states} can be {done}, and this one is {state}"),
        ))
    }
}

pub(super) fn refusal(code: &str, why: impl std::fmt::Display) -> Error {
    Error::invalid(why).with_code(code)
}

async fn wait_until<F: Future<Output = Result<bool>>>(holds: impl Fn() -> F, otherwise: &str) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    while !holds().await? {
        if Instant::now() >= deadline {
            return Err(Error::unavailable(otherwise));
        }
        sleep(POLL).await;
    }
    Ok(())
}
