//! `pdpb.PD`.

use std::sync::Arc;

use futures::StreamExt;
use parking_lot::MutexGuard;
use tiderace_common::{KeyRange, Ts};
use tiderace_tikv::unstable::proto::pdpb::pd_server::Pd;
use tiderace_tikv::unstable::proto::{metapb, pdpb};
use tonic::{Code, Request, Response, Status, Streaming};

use super::{Replies, Reply, VERSION, with_first_message};
use crate::cluster::Shared;
use crate::cluster::clock::{self, LOGICAL_LIMIT};
use crate::cluster::state::State;

#[derive(Clone)]
pub(super) struct PdService {
    pub(super) shared: Arc<Shared>,
    pub(super) member: usize,
}

impl PdService {
    fn header(&self) -> Option<pdpb::ResponseHeader> {
        Some(pdpb::ResponseHeader { cluster_id: self.shared.cluster_id, error: None })
    }

    /// The state, if this member leads and the request is for this cluster.
    fn admit(&self, header: Option<&pdpb::RequestHeader>) -> Result<MutexGuard<'_, State>, Status> {
        let state = self.shared.state.lock();
        let (need, got) = (state.cluster_id, header.map_or(0, |header| header.cluster_id));
        if state.pd_members.leader() != Some(self.member) {
            Err(Status::unavailable("not leader"))
        } else if state.pd_members.overloaded {
            Err(Status::resource_exhausted("rate limit exceeded"))
        } else if need != got {
            Err(Status::failed_precondition(format!("mismatch cluster id, need {need} but got {got}")))
        } else {
            Ok(state)
        }
    }

    fn timestamps(&self, request: &pdpb::TsoRequest) -> Result<pdpb::TsoResponse, Status> {
        let mut state = self.admit(request.header.as_ref()).map_err(|status| match status.code() {
            Code::Unavailable => Status::unknown("generate timestamp failed, requested pd is not leader of cluster"),
            _ => status,
        })?;
        if !(1..LOGICAL_LIMIT).contains(&request.count.into()) {
            return Err(Status::unknown(
                "generate timestamp failed, tso count should be positive and fit a millisecond",
            ));
        }
        let last = state.clock.allocate(request.count.into());
        let timestamp =
            pdpb::Timestamp { physical: clock::physical(last) as i64, logical: (last % LOGICAL_LIMIT) as i64 };
        Ok(pdpb::TsoResponse { header: self.header(), count: request.count, timestamp: Some(timestamp) })
    }

    fn stores(&self) -> impl Iterator<Item = metapb::Store> {
        (1..).zip(&self.shared.store_addrs).map(|(id, address)| metapb::Store {
            id,
            address: address.clone(),
            version: VERSION.into(),
            ..Default::default()
        })
    }

    fn region_reply(&self, found: Option<pdpb::Region>) -> Reply<pdpb::GetRegionResponse> {
        let pdpb::Region { region, leader, .. } = found.unwrap_or_default();
        Ok(Response::new(pdpb::GetRegionResponse { header: self.header(), region, leader, ..Default::default() }))
    }
}

#[tonic::async_trait]
impl Pd for PdService {
    type TsoStream = Replies<pdpb::TsoResponse>;

    async fn get_cluster_info(&self, _: Request<pdpb::GetClusterInfoRequest>) -> Reply<pdpb::GetClusterInfoResponse> {
        let service_modes = vec![pdpb::ServiceMode::PdSvcMode.into()];
        Ok(Response::new(pdpb::GetClusterInfoResponse { header: self.header(), service_modes, tso_urls: Vec::new() }))
    }

    async fn get_members(&self, _: Request<pdpb::GetMembersRequest>) -> Reply<pdpb::GetMembersResponse> {
        let members: Vec<_> = (1..)
            .zip(&self.shared.pd_urls)
            .map(|(member_id, url)| pdpb::Member {
                name: format!("pd-{member_id}"),
                member_id,
                client_urls: vec![url.clone()],
                binary_version: format!("v{VERSION}"),
                ..Default::default()
            })
            .collect();
        let leader = self.shared.state.lock().pd_members.leader().and_then(|leader| members.get(leader)).cloned();
        // etcd has a leader even while PD has none.
        let etcd_leader = leader.clone().or_else(|| members.first().cloned());
        Ok(Response::new(pdpb::GetMembersResponse { header: self.header(), members, leader, etcd_leader }))
    }

    async fn tso(&self, request: Request<Streaming<pdpb::TsoRequest>>) -> Reply<Self::TsoStream> {
        let service = self.clone();
        with_first_message(request.into_inner().map(move |request| service.timestamps(&request?))).await
    }

    async fn get_store(&self, request: Request<pdpb::GetStoreRequest>) -> Reply<pdpb::GetStoreResponse> {
        let request = request.into_inner();
        drop(self.admit(request.header.as_ref())?);
        let store = self.stores().find(|store| store.id == request.store_id);
        let error = store.is_none().then(|| pdpb::Error {
            r#type: pdpb::ErrorType::Unknown.into(),
            message: format!("invalid store ID {}, not found", request.store_id),
        });
        let header = Some(pdpb::ResponseHeader { cluster_id: self.shared.cluster_id, error });
        Ok(Response::new(pdpb::GetStoreResponse { header, store }))
    }

    async fn get_all_stores(&self, request: Request<pdpb::GetAllStoresRequest>) -> Reply<pdpb::GetAllStoresResponse> {
        drop(self.admit(request.get_ref().header.as_ref())?);
        Ok(Response::new(pdpb::GetAllStoresResponse { header: self.header(), stores: self.stores().collect() }))
    }

    async fn get_region(&self, request: Request<pdpb::GetRegionRequest>) -> Reply<pdpb::GetRegionResponse> {
        let request = request.into_inner();
        self.region_reply(self.admit(request.header.as_ref())?.pd_view.by_key(&request.region_key))
    }

    async fn get_region_by_id(&self, request: Request<pdpb::GetRegionByIdRequest>) -> Reply<pdpb::GetRegionResponse> {
        let request = request.into_inner();
        self.region_reply(self.admit(request.header.as_ref())?.pd_view.by_id(request.region_id))
    }

    async fn scan_regions(&self, request: Request<pdpb::ScanRegionsRequest>) -> Reply<pdpb::ScanRegionsResponse> {
        let request = request.into_inner();
        let limit = usize::try_from(request.limit).ok().filter(|&limit| limit > 0).unwrap_or(usize::MAX);
        let range = KeyRange::new(request.start_key, request.end_key);
        let regions = self.admit(request.header.as_ref())?.pd_view.scan(&range, limit);
        Ok(Response::new(pdpb::ScanRegionsResponse {
            header: self.header(),
            region_metas: regions.iter().filter_map(|found| found.region.clone()).collect(),
            leaders: regions.iter().filter_map(|found| found.leader).collect(),
            regions,
        }))
    }

    async fn get_gc_safe_point(
        &self,
        request: Request<pdpb::GetGcSafePointRequest>,
    ) -> Reply<pdpb::GetGcSafePointResponse> {
        let safe_point = self.admit(request.get_ref().header.as_ref())?.safe_points.collected();
        Ok(Response::new(pdpb::GetGcSafePointResponse { header: self.header(), safe_point }))
    }

    async fn update_gc_safe_point(
        &self,
        request: Request<pdpb::UpdateGcSafePointRequest>,
    ) -> Reply<pdpb::UpdateGcSafePointResponse> {
        let request = request.into_inner();
        let mut state = self.admit(request.header.as_ref())?;
        let new_safe_point = state.safe_points.raise_collected(request.safe_point).map_err(Status::unknown)?;
        // The stores follow this point, whoever set it.
        state.mvcc.discard_up_to(new_safe_point);
        Ok(Response::new(pdpb::UpdateGcSafePointResponse { header: self.header(), new_safe_point }))
    }

    async fn update_service_gc_safe_point(
        &self,
        request: Request<pdpb::UpdateServiceGcSafePointRequest>,
    ) -> Reply<pdpb::UpdateServiceGcSafePointResponse> {
        let request = request.into_inner();
        let mut state = self.admit(request.header.as_ref())?;
        let (id, now) = (String::from_utf8_lossy(&request.service_id), state.unix_seconds());
        let minimum =
            state.safe_points.update(&id, request.ttl, Ts(request.safe_point), now).map_err(Status::unknown)?;
        Ok(Response::new(pdpb::UpdateServiceGcSafePointResponse {
            header: self.header(),
            service_id: minimum.service_id.into(),
            ttl: minimum.expires_at - now,
            min_safe_point: minimum.safe_point.0,
        }))
    }
}
