//! What a client asks for on a stream.

use tiderace_common::KeyRange;
use tiderace_tikv::unstable::proto::cdcpb::change_data_request::{KvApi, Request};
use tiderace_tikv::unstable::proto::cdcpb::{self, ChangeDataRequest};

use super::{Feed, Phase, StreamId, SubId, Subscription};
use crate::cluster::mvcc::Mvcc;
use crate::cluster::regions::Regions;
use crate::cluster::{fault, keys};

/// Major, minor, patch, and whether it is a release, which sorts after its pre-releases.
type Version = (u64, u64, u64, bool);

#[derive(Clone, Copy)]
pub(super) struct Features {
    pub(super) multiplexing: bool,
    /// From the first request of the stream.
    version: Option<Version>,
}

impl Features {
    pub(super) fn new(multiplexing: bool) -> Self {
        Self { multiplexing, version: None }
    }

    pub(super) fn batches_resolved_ts(self) -> bool {
        self.version >= Some((4, 0, 8, true))
    }

    fn checks_cluster_id(self) -> bool {
        self.version >= Some((5, 3, 0, true))
    }
}

fn parse_version(text: &str) -> Option<Version> {
    let text = text.split('+').next()?;
    let (numbers, release) = text.split_once('-').map_or((text, true), |(numbers, _)| (numbers, false));
    let numbers: Option<Vec<u64>> = numbers.split('.').map(|number| number.parse().ok()).collect();
    let [major, minor, patch] = numbers?.try_into().ok()?;
    Some((major, minor, patch, release))
}

impl Feed {
    pub(in crate::cluster) fn handle(
        &mut self,
        stream: StreamId,
        request: &ChangeDataRequest,
        regions: &Regions,
        mvcc: &Mvcc,
    ) {
        let id = SubId { stream, request: request.request_id, region: request.region_id };
        let Some(stream) = self.streams.get_mut(&stream).filter(|stream| stream.ended.is_none()) else {
            return;
        };
        let version = request.header.as_ref().map_or("", |header| &header.ticdc_version);
        stream.features.version.get_or_insert_with(|| parse_version(version).unwrap_or_default());
        let (store, features) = (stream.store, stream.features);
        match request.request {
            None | Some(Request::Register(_)) => match self.register(id, store, features, request, regions) {
                Ok(()) => self.start_scans(store, mvcc),
                Err(error) => self.send_error(id, *error),
            },
            Some(Request::Deregister(_)) => self.deregister(id),
            Some(Request::NotifyTxnStatus(_)) => {
                tracing::error!(store, "a client sent notify_txn_status, on which TiKV panics");
                self.drop_streams(store);
            }
        }
    }

    fn register(
        &mut self,
        id: SubId,
        store: u64,
        features: Features,
        request: &ChangeDataRequest,
        regions: &Regions,
    ) -> Result<(), Box<cdcpb::Error>> {
        let cluster_id = request.header.as_ref().map_or(0, |header| header.cluster_id);
        let scans = &mut self.stores.entry(store).or_default().scans;
        if features.checks_cluster_id() && cluster_id != self.cluster_id {
            return Err(fault::cluster_id_mismatch(self.cluster_id, cluster_id).into());
        } else if request.kv_api() != KvApi::TiDb {
            return Err(fault::compatibility().into());
        } else if scans.len() >= self.scan_limit {
            return Err(fault::too_many_scans().into());
        } else if self.subs.contains_key(&id) {
            return Err(fault::duplicate_request(id.region).into());
        }
        let region = regions.check(store, id.region, request.region_epoch.as_ref());
        let region = region.map_err(|error| fault::for_feed(id.region, *error))?;
        // If either bound is not a memcomparable key, TiKV drops both without a word.
        let asked = keys::decode(&request.start_key).zip(keys::decode(&request.end_key));
        let asked = asked.map_or_else(KeyRange::default, |(start, end)| KeyRange { start, end });
        let range = keys::intersect(&asked, &region.range);
        let sub = Subscription {
            store,
            whole_region: range == region.range,
            range,
            filter_loop: request.filter_loop,
            silent: false,
            phase: Phase::Waiting { ticket: scans.enqueue(id), checkpoint: request.checkpoint_ts },
        };
        self.subs.insert(id, sub);
        self.by_region.insert((id.region, id));
        Ok(())
    }

    /// Region 0 stands for all regions of the request.
    fn deregister(&mut self, id: SubId) {
        let last = if id.region == 0 { SubId { region: u64::MAX, ..id } } else { id };
        for id in self.subs.range(id..=last).map(|(&id, _)| id).collect::<Vec<_>>() {
            self.remove(id);
            self.send_error(id, fault::region_not_found(id.region));
        }
    }
}
