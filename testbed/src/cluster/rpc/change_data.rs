//! `cdcpb.ChangeData`.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::Stream;
use tiderace_tikv::unstable::proto::cdcpb::change_data_server::ChangeData;
use tiderace_tikv::unstable::proto::cdcpb::{ChangeDataEvent, ChangeDataRequest};
use tokio_util::sync::DropGuard;
use tonic::{Request, Status, Streaming};

use super::{Replies, Reply, StoreService, with_first_message};
use crate::cluster::Shared;
use crate::cluster::feed::StreamId;

/// The response half of a stream. Dropping it ends the subscriptions and the request half.
struct Events {
    shared: Arc<Shared>,
    id: StreamId,
    _stop_reading: DropGuard,
}

impl Stream for Events {
    type Item = Result<ChangeDataEvent, Status>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let state = &mut *self.shared.state.lock();
        state.feed.poll(self.id, &state.mvcc, cx)
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        self.shared.state.lock().feed.close(self.id);
    }
}

impl StoreService {
    fn open(&self, mut requests: Streaming<ChangeDataRequest>, multiplexing: bool) -> Events {
        let id = self.shared.state.lock().feed.open(self.store, multiplexing);
        let stop = self.shared.stop.child_token();
        let shared = Arc::clone(&self.shared);
        self.shared.spawn({
            let reading = stop.clone().run_until_cancelled_owned(async move {
                let status = loop {
                    match requests.message().await {
                        Ok(Some(request)) => {
                            let state = &mut *shared.state.lock();
                            state.feed.handle(id, &request, &state.regions, &state.mvcc);
                        }
                        Ok(None) => break Status::ok(""),
                        Err(status) => break status,
                    }
                    tokio::task::coop::consume_budget().await;
                };
                shared.state.lock().feed.end(id, status);
            });
            futures::FutureExt::map(reading, drop)
        });
        Events { shared: Arc::clone(&self.shared), id, _stop_reading: stop.drop_guard() }
    }
}

#[tonic::async_trait]
impl ChangeData for StoreService {
    type EventFeedStream = Replies<ChangeDataEvent>;
    type EventFeedV2Stream = Replies<ChangeDataEvent>;

    async fn event_feed(&self, request: Request<Streaming<ChangeDataRequest>>) -> Reply<Self::EventFeedStream> {
        with_first_message(self.open(request.into_inner(), false)).await
    }

    async fn event_feed_v2(&self, request: Request<Streaming<ChangeDataRequest>>) -> Reply<Self::EventFeedV2Stream> {
        let mut multiplexing = false;
        for features in request.metadata().get_all("features") {
            for feature in String::from_utf8_lossy(features.as_bytes()).split(',') {
                if feature.trim() != "stream-multiplexing" {
                    return Err(Status::unimplemented(format!("unknown feature {feature:?}")));
                }
                multiplexing = true;
            }
        }
        with_first_message(self.open(request.into_inner(), multiplexing)).await
    }
}
