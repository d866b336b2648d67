//! PD's timestamp stream.

use tiderace_common::{Error, Result, Ts};
use tokio::sync::{Mutex, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use super::{Client, check_header};
use crate::dial::call_failed;
use crate::proto::pdpb::{RequestHeader, TsoRequest, TsoResponse};

#[derive(Default)]
pub(super) struct Tso(Mutex<Option<(mpsc::Sender<TsoRequest>, Streaming<TsoResponse>)>>);

impl Tso {
    pub(super) async fn next(&self, mut client: Client, header: Option<RequestHeader>) -> Result<Ts> {
        let ended = || Error::unavailable("the timestamp stream ended");
        let request = TsoRequest { header, count: 1 };
        let mut idle = self.0.lock().await;
        // The stream is put back only once answered. Else the next caller would read this call's stale timestamp.
        let (requests, mut answers) = match idle.take() {
            Some((requests, answers)) => {
                requests.try_send(request).map_err(|_| ended())?;
                (requests, answers)
            }
            None => {
                // PD sends no headers before its first answer, so the request goes first.
                let (requests, queue) = mpsc::channel(1);
                requests.try_send(request).map_err(|_| ended())?;
                let opened = client.tso(ReceiverStream::new(queue)).await;
                (requests, opened.map_err(call_failed)?.into_inner())
            }
        };
        let answer = answers.message().await.map_err(call_failed)?.ok_or_else(ended)?;
        check_header(answer.header.as_ref())?;
        let time = answer.timestamp.unwrap_or_default();
        let (Ok(physical @ 1..), Ok(logical)) = (time.physical.try_into(), time.logical.try_into()) else {
            return Err(Error::unavailable("the answer holds no timestamp"));
        };
        *idle = Some((requests, answers));
        Ok(Ts::from_parts(physical, logical))
    }
}
