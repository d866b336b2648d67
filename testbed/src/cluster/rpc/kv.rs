//! `tikvpb.Tikv`: the transactional key-value requests.

use std::net::SocketAddr;

use bytes::Bytes;
use prost::Message;
use tiderace_common::KeyRange;
use tiderace_tikv::unstable::proto::errorpb;
use tiderace_tikv::unstable::proto::kvrpcpb::{self as kv, Context, KeyError};
use tiderace_tikv::unstable::proto::tikvpb::tikv_server::Tikv;
use tonic::{Request, Response, Status};

use super::{Reply, StoreService};
use crate::cluster::mvcc::{KeyResult, Mvcc, Reader, abort};
use crate::cluster::state::State;
use crate::cluster::{HeldScan, keys};

const RAFT_ENTRY_LIMIT: usize = 8 << 20;

/// The two places where every response can carry a failure.
trait Answer: Default {
    fn region_error(error: errorpb::Error) -> Self;
    fn key_error(error: KeyError) -> Self;
}

macro_rules! answers {
    ($field:ident = $wrap:expr; $($response:ident),*) => {$(
        impl Answer for kv::$response {
            fn region_error(error: errorpb::Error) -> Self {
                Self { region_error: Some(error), ..Default::default() }
            }

            fn key_error(error: KeyError) -> Self {
                Self { $field: $wrap(error), ..Default::default() }
            }
        }
    )*};
}

answers!(errors = |error| vec![error]; PrewriteResponse, PessimisticRollbackResponse);
answers!(error = Some; GetResponse, ScanResponse, BatchGetResponse, CommitResponse, BatchRollbackResponse);
answers!(error = Some; TxnHeartBeatResponse, CheckTxnStatusResponse, CheckSecondaryLocksResponse);
answers!(error = Some; ScanLockResponse, ResolveLockResponse);

fn reader(context: &Option<Context>, ts: u64) -> Reader<'_> {
    let (resolved, committed) =
        context.as_ref().map_or((&[][..], &[][..]), |context| (&context.resolved_locks, &context.committed_locks));
    Reader { ts, resolved, committed }
}

fn region_error(message: impl Into<String>) -> errorpb::Error {
    errorpb::Error { message: message.into(), ..Default::default() }
}

impl StoreService {
    /// The keys of the region that `context` names, if this store may serve it and it holds all of `keys`.
    fn route<'a>(
        &self,
        state: &mut State,
        context: &Context,
        keys: impl IntoIterator<Item = &'a Bytes>,
    ) -> Result<KeyRange, Box<errorpb::Error>> {
        let peer = context.peer.unwrap_or_default();
        if peer.store_id != self.store {
            let mismatch = errorpb::StoreNotMatch { request_store_id: peer.store_id, actual_store_id: self.store };
            return Err(errorpb::Error { store_not_match: Some(mismatch), ..region_error("store not match") }.into());
        }
        let region = state.regions.check(self.store, context.region_id, context.region_epoch.as_ref())?;
        if peer.id != region.peer(self.store).id {
            return Err(region_error(format!("mismatch peer id {}", peer.id)).into());
        }
        if let Some(key) = keys.into_iter().find(|key| !region.range.contains(key)) {
            let meta = region.meta();
            let outside = errorpb::KeyNotInRegion {
                key: keys::encode_bound(key),
                region_id: region.id,
                start_key: meta.start_key,
                end_key: meta.end_key,
            };
            return Err(
                errorpb::Error { key_not_in_region: Some(outside), ..region_error("key is not in region") }.into()
            );
        }
        match state.refusals.remove(&region.id) {
            Some(fault) => Err(fault.request_error(region).into()),
            None => Ok(region.range.clone()),
        }
    }

    /// Runs `command` with the keys of the region, if the request passes every check.
    fn run<'a, T: Answer>(
        &self,
        context: &Option<Context>,
        keys: impl IntoIterator<Item = &'a Bytes>,
        command: impl FnOnce(&mut Mvcc, &KeyRange) -> KeyResult<T>,
    ) -> Reply<T> {
        let absent = Context::default();
        let context = context.as_ref().unwrap_or(&absent);
        if ![0, self.shared.cluster_id].contains(&context.cluster_id) {
            return Err(Status::invalid_argument("invalid cluster id"));
        }
        let mut state = self.shared.state.lock();
        Ok(Response::new(match self.route(&mut state, context, keys) {
            Ok(region) => state.apply(|mvcc| command(mvcc, &region)).unwrap_or_else(|error| T::key_error(*error)),
            Err(error) => T::region_error(*error),
        }))
    }
}

#[tonic::async_trait]
impl Tikv for StoreService {
    async fn kv_get(&self, request: Request<kv::GetRequest>) -> Reply<kv::GetResponse> {
        let request = request.get_ref();
        self.run(&request.context, [&request.key], |mvcc, _| {
            let value = mvcc.get(&request.key, reader(&request.context, request.version))?;
            Ok(kv::GetResponse { not_found: value.is_none(), value: value.unwrap_or_default(), ..Default::default() })
        })
    }

    async fn kv_batch_get(&self, request: Request<kv::BatchGetRequest>) -> Reply<kv::BatchGetResponse> {
        let request = request.get_ref();
        self.run(&request.context, &request.keys, |mvcc, _| {
            let pairs = mvcc.batch_get(&request.keys, reader(&request.context, request.version));
            Ok(kv::BatchGetResponse { pairs, ..Default::default() })
        })
    }

    async fn kv_scan(&self, request: Request<kv::ScanRequest>) -> Reply<kv::ScanResponse> {
        let client = request.extensions().get::<Option<SocketAddr>>().copied().flatten();
        let request = request.get_ref();
        let reads = self.shared.reads.lock().upgrade().filter(|_| !request.key_only);
        if let Some(reads) = &reads {
            let region = request.context.as_ref().map_or(0, |context| context.region_id);
            reads.admit(&request.start_key, HeldScan { region, client }).await;
        }
        self.run(&request.context, [], |mvcc, region| {
            let (from, to) = (request.start_key.clone(), request.end_key.clone());
            let asked = if request.reverse { KeyRange::new(to, from) } else { KeyRange::new(from, to) };
            let range = keys::intersect(&asked, region);
            // An empty `end_key` means "to the region's edge". Any other bound outside the region is refused.
            let start_fits = range.start == asked.start || (request.reverse && asked.start.is_empty());
            if !start_fits || (range.end != asked.end && !asked.end.is_empty()) {
                let error = Some(*abort("InvalidReqRange: the request's range exceeds the region's bounds"));
                let pairs = vec![kv::KvPair { error: error.clone(), ..Default::default() }];
                return Ok(kv::ScanResponse { error, pairs, region_error: None });
            }
            let reader = reader(&request.context, request.version);
            let mut pairs = mvcc.scan(&range, reader, request.limit as usize, request.reverse);
            let recording = self.shared.recording.get().and_then(std::sync::Weak::upgrade);
            if let Some(recording) = recording.filter(|_| pairs.is_empty() && !request.reverse) {
                let recorded = recording.scan(&range, request.limit as usize).into_iter();
                pairs.extend(recorded.map(|(key, value)| kv::KvPair { key, value, ..Default::default() }));
            }
            if request.key_only {
                pairs.iter_mut().for_each(|pair| pair.value.clear());
            }
            if let Some(reads) = &reads {
                reads.note_sent(pairs.iter().map(|pair| &pair.key));
            }
            Ok(kv::ScanResponse { pairs, ..Default::default() })
        })
    }

    async fn kv_prewrite(&self, request: Request<kv::PrewriteRequest>) -> Reply<kv::PrewriteResponse> {
        let request = request.get_ref();
        self.run(&request.context, request.mutations.iter().map(|mutation| &mutation.key), |mvcc, _| {
            Ok(match request.encoded_len() {
                ..=RAFT_ENTRY_LIMIT => mvcc.prewrite(request, 0),
                size => Answer::region_error(region_error(format!("raft entry is too large, entry size {size}"))),
            })
        })
    }

    async fn kv_commit(&self, request: Request<kv::CommitRequest>) -> Reply<kv::CommitResponse> {
        let request = request.get_ref();
        self.run(&request.context, &request.keys, |mvcc, _| {
            mvcc.commit(&request.keys, request.start_version, request.commit_version)?;
            Ok(kv::CommitResponse { commit_version: request.commit_version, ..Default::default() })
        })
    }

    async fn kv_batch_rollback(&self, request: Request<kv::BatchRollbackRequest>) -> Reply<kv::BatchRollbackResponse> {
        let request = request.get_ref();
        self.run(&request.context, &request.keys, |mvcc, _| {
            mvcc.rollback(&request.keys, request.start_version).map(|()| Default::default())
        })
    }

    async fn kv_pessimistic_rollback(
        &self,
        request: Request<kv::PessimisticRollbackRequest>,
    ) -> Reply<kv::PessimisticRollbackResponse> {
        let request = request.get_ref();
        self.run(&request.context, &request.keys, |mvcc, region| {
            let mut keys = request.keys.clone();
            if keys.is_empty() {
                keys.extend(
                    mvcc.scan_locks(region, request.start_version, usize::MAX).into_iter().map(|lock| lock.key),
                );
            }
            keys.iter().for_each(|key| mvcc.unlock_pessimistic(key, request.start_version, request.for_update_ts));
            Ok(Default::default())
        })
    }

    async fn kv_txn_heart_beat(&self, request: Request<kv::TxnHeartBeatRequest>) -> Reply<kv::TxnHeartBeatResponse> {
        let request = request.get_ref();
        self.run(&request.context, [&request.primary_lock], |mvcc, _| {
            let lock_ttl = mvcc.heartbeat(&request.primary_lock, request.start_version, request.advise_lock_ttl)?;
            Ok(kv::TxnHeartBeatResponse { lock_ttl, ..Default::default() })
        })
    }

    async fn kv_check_txn_status(
        &self,
        request: Request<kv::CheckTxnStatusRequest>,
    ) -> Reply<kv::CheckTxnStatusResponse> {
        let request = request.get_ref();
        self.run(&request.context, [&request.primary_key], |mvcc, _| mvcc.check_txn_status(request))
    }

    async fn kv_check_secondary_locks(
        &self,
        request: Request<kv::CheckSecondaryLocksRequest>,
    ) -> Reply<kv::CheckSecondaryLocksResponse> {
        let request = request.get_ref();
        self.run(&request.context, &request.keys, |mvcc, _| {
            Ok(mvcc.check_secondaries(&request.keys, request.start_version))
        })
    }

    async fn kv_scan_lock(&self, request: Request<kv::ScanLockRequest>) -> Reply<kv::ScanLockResponse> {
        let request = request.get_ref();
        self.run(&request.context, [], |mvcc, region| {
            let range = keys::intersect(&KeyRange::new(request.start_key.clone(), request.end_key.clone()), region);
            let limit = if request.limit == 0 { usize::MAX } else { request.limit as usize };
            mvcc.note_read(request.max_version);
            Ok(kv::ScanLockResponse {
                locks: mvcc.scan_locks(&range, request.max_version, limit),
                ..Default::default()
            })
        })
    }

    async fn kv_resolve_lock(&self, request: Request<kv::ResolveLockRequest>) -> Reply<kv::ResolveLockResponse> {
        let request = request.get_ref();
        self.run(&request.context, &request.keys, |mvcc, region| {
            let outcome = |start_ts| match request.start_version {
                0 => request.txn_infos.iter().find(|info| info.txn == start_ts).map(|info| info.status),
                named => (named == start_ts).then_some(request.commit_version),
            };
            for key in &request.keys {
                mvcc.resolve(key, request.start_version, request.commit_version)?;
            }
            if request.keys.is_empty() {
                for lock in mvcc.scan_locks(region, u64::MAX, usize::MAX) {
                    if let Some(commit_ts) = outcome(lock.lock_version) {
                        mvcc.resolve(&lock.key, lock.lock_version, commit_ts)?;
                    }
                }
            }
            Ok(Default::default())
        })
    }
}
