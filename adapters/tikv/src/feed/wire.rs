//! The call that carries a store's change feed.

use bytes::{Buf, Bytes};
use futures::{FutureExt, Stream, TryStreamExt};
use prost::Message;
use tiderace_common::{Error, Result, prefetch};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Status;
use tonic::client::Grpc;
use tonic::codec::{Codec, DecodeBuf, Decoder};
use tonic::codegen::http::uri::PathAndQuery;
use tonic::metadata::MetadataValue;
use tonic::transport::Channel;
use tonic_prost::ProstEncoder;

use crate::dial::{MAX_MESSAGE, call_failed};
use crate::proto::cdcpb::{ChangeDataEvent, ChangeDataRequest};

/// TiKV sends no headers before its first event, so the call is part of the stream and is not waited for.
pub(super) fn open(
    channel: Channel,
    requests: UnboundedReceiver<ChangeDataRequest>,
) -> impl Stream<Item = Result<ChangeDataEvent>> {
    let mut request = tonic::Request::new(UnboundedReceiverStream::new(requests));
    request.metadata_mut().insert("features", MetadataValue::from_static("stream-multiplexing"));
    let mut client = Grpc::new(channel).max_decoding_message_size(MAX_MESSAGE);
    let call = async move {
        client.ready().await.map_err(Error::unavailable)?;
        let path = PathAndQuery::from_static("/cdcpb.ChangeData/EventFeedV2");
        let response = client.streaming(request, path, FeedCodec).await.map_err(call_failed)?;
        Ok::<_, Error>(response.into_inner().map_err(call_failed))
    };
    futures::stream::once(call.boxed()).try_flatten()
}

/// Decodes from [`Bytes`]. The generated client decodes from tonic's buffer, where each field costs a call that cannot
/// be inlined.
struct FeedCodec;

impl Codec for FeedCodec {
    type Encode = ChangeDataRequest;
    type Decode = ChangeDataEvent;
    type Encoder = ProstEncoder<ChangeDataRequest>;
    type Decoder = Self;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::default()
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Decoder for FeedCodec {
    type Item = ChangeDataEvent;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<ChangeDataEvent>, Status> {
        let message: Bytes = buffer.copy_to_bytes(buffer.remaining());
        prefetch(&message);
        ChangeDataEvent::decode(message).map(Some).map_err(|error| Status::internal(error.to_string()))
    }
}
