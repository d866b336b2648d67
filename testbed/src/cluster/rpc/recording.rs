//! Lets a recording answer in place of the stores' own data.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::{BufMut, Bytes};
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use prost::Message;
use tiderace_common::KeyRange;
use tiderace_tikv::unstable::proto::cdcpb::ChangeDataRequest;
use tiderace_tikv::unstable::proto::cdcpb::change_data_server::{ChangeDataServer, SERVICE_NAME};
use tonic::body::Body;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::codegen::{Service, http};
use tonic::server::{Grpc, NamedService, StreamingService};
use tonic::{Request, Status, Streaming};

use super::{Replies, Reply, StoreService, with_first_message};

/// Data that the cluster serves without holding it.
pub(crate) trait Recording: Send + Sync {
    /// Answers a change feed stream to `store` with encoded `ChangeDataEvent`s.
    fn feed(
        self: Arc<Self>,
        store: u64,
        requests: Streaming<ChangeDataRequest>,
    ) -> BoxStream<'static, Result<Vec<u8>, Status>>;

    /// The first `limit` pairs in `range`. They exist at every ts, and show only where the stores have none.
    fn scan(&self, range: &KeyRange, limit: usize) -> Vec<(Bytes, Bytes)>;
}

/// `cdcpb.ChangeData`, from the recording if there is one.
#[derive(Clone)]
pub(super) struct ChangeFeeds(pub(super) StoreService);

impl NamedService for ChangeFeeds {
    const NAME: &'static str = SERVICE_NAME;
}

impl Service<http::Request<Body>> for ChangeFeeds {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let Some(recording) = self.0.shared.recording.get().and_then(std::sync::Weak::upgrade) else {
            return ChangeDataServer::new(self.0.clone()).call(request);
        };
        let feed = RecordedFeed(recording, self.0.store);
        Box::pin(async move { Ok(Grpc::new(Encoded).streaming(feed, request).await) })
    }
}

struct RecordedFeed(Arc<dyn Recording>, u64);

impl StreamingService<ChangeDataRequest> for RecordedFeed {
    type Response = Vec<u8>;
    type ResponseStream = Replies<Vec<u8>>;
    type Future = BoxFuture<'static, Reply<Self::ResponseStream>>;

    fn call(&mut self, request: Request<Streaming<ChangeDataRequest>>) -> Self::Future {
        Box::pin(with_first_message(self.0.clone().feed(self.1, request.into_inner())))
    }
}

/// Passes on messages that are encoded already.
struct Encoded;

impl Codec for Encoded {
    type Encode = Vec<u8>;
    type Decode = ChangeDataRequest;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Encoded {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, message: Vec<u8>, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        out.put_slice(&message);
        Ok(())
    }
}

impl Decoder for Encoded {
    type Item = ChangeDataRequest;
    type Error = Status;

    fn decode(&mut self, bytes: &mut DecodeBuf<'_>) -> Result<Option<ChangeDataRequest>, Status> {
        ChangeDataRequest::decode(bytes).map(Some).map_err(|error| Status::internal(error.to_string()))
    }
}
