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
use crate::proto::cdcpb::{ChangeDataEvent, ChangeDataRequest, Event, ResolvedTs};

pub(super) const PIECE_BYTES: usize = 256 << 10;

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
        let messages = response.into_inner().map_err(call_failed);
        Ok::<_, Error>(messages.map_ok(futures::stream::iter).try_flatten())
    };
    futures::stream::once(call.boxed()).try_flatten()
}

/// Decodes from [`Bytes`]. The generated client decodes from tonic's buffer, where each field costs a call that cannot
/// be inlined.
struct FeedCodec;

impl Codec for FeedCodec {
    type Encode = ChangeDataRequest;
    type Decode = Pieces;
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
    type Item = Pieces;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Pieces>, Status> {
        let message = Undecoded::decode(buffer.copy_to_bytes(buffer.remaining()));
        message.map(|message| Some(message.into())).map_err(|error| Status::internal(error.to_string()))
    }
}

/// A [`ChangeDataEvent`] whose events are still bytes.
#[derive(Message)]
struct Undecoded {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    events: Vec<Bytes>,
    #[prost(message, optional, tag = "2")]
    resolved_ts: Option<ResolvedTs>,
}

/// One message as several, each small enough to be still in the processor's cache when its rows are stored.
struct Pieces {
    /// `None` after the last piece.
    events: Option<std::vec::IntoIter<Bytes>>,
    resolved_ts: Option<ResolvedTs>,
}

impl From<Undecoded> for Pieces {
    fn from(Undecoded { events, resolved_ts }: Undecoded) -> Self {
        Self { events: Some(events.into_iter()), resolved_ts }
    }
}

impl Iterator for Pieces {
    type Item = Result<ChangeDataEvent>;

    fn next(&mut self) -> Option<Self::Item> {
        let (mut rest, mut events, mut bytes) = (self.events.take()?, Vec::new(), 0);
        while bytes < PIECE_BYTES
            && let Some(event) = rest.next()
        {
            bytes += event.len();
            prefetch(&event);
            match Event::decode(event) {
                Ok(event) => events.push(event),
                Err(error) => return Some(Err(Error::unavailable(error))),
            }
        }
        self.events = (rest.len() > 0).then_some(rest);
        Some(Ok(ChangeDataEvent { events, resolved_ts: self.resolved_ts.take_if(|_| self.events.is_none()) }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::cdcpb::event::{self, Entries, Row};

    #[test]
    fn pieces_add_up_to_their_message_with_its_resolved_ts_last() {
        let event = |region_id| {
            let entries = vec![Row { value: vec![7; PIECE_BYTES / 2].into(), ..Row::default() }];
            Event { region_id, event: Some(event::Event::Entries(Entries { entries })), ..Event::default() }
        };
        for (events, count) in [(0, 1), (2, 1), (5, 3)] {
            let resolved_ts = Some(ResolvedTs { ts: 9, ..ResolvedTs::default() });
            let message = ChangeDataEvent { events: (0..events).map(event).collect(), resolved_ts };
            let pieces = Pieces::from(Undecoded::decode(&*message.encode_to_vec()).unwrap());
            let pieces: Vec<_> = pieces.map(Result::unwrap).collect();
            assert_eq!(pieces.iter().position(|piece| piece.resolved_ts.is_some()), Some(count - 1));
            assert_eq!((pieces.len(), &pieces[count - 1].resolved_ts), (count, &message.resolved_ts));
            assert!(pieces.into_iter().flat_map(|piece| piece.events).eq(message.events));
        }
    }
}
