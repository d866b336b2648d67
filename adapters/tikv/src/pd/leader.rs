//! Finding PD's leader, and finding it again.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tiderace_common::{Error, Result};
use tonic::transport::Channel;

use super::check_header;
use crate::backoff::within;
use crate::dial::{Dialer, MAX_MESSAGE, call_failed};
use crate::proto::pdpb::GetMembersRequest;
use crate::proto::pdpb::pd_client::PdClient;

#[derive(Clone)]
pub(super) struct Leader {
    pub(super) url: String,
    pub(super) client: PdClient<Channel>,
    pub(super) cluster_id: u64,
}

pub(super) struct Discovery {
    dialer: Dialer,
    seeds: Vec<String>,
    timeout: Duration,
    known: Mutex<Known>,
    searching: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Known {
    cluster_id: Option<u64>,
    members: Vec<String>,
    leader: Option<Leader>,
}

impl Discovery {
    pub(super) fn new(dialer: Dialer, seeds: &[String], timeout: Duration) -> Result<Self> {
        if seeds.is_empty() {
            return Err(Error::invalid("no PD URL is given"));
        }
        for seed in seeds {
            dialer.endpoint(seed).map_err(|error| error.context("PD"))?;
        }
        let (known, searching) = Default::default();
        Ok(Self { dialer, seeds: seeds.to_vec(), timeout, known, searching })
    }

    pub(super) async fn leader(&self) -> Result<Leader> {
        let _one_search_at_a_time = self.searching.lock().await;
        let mut urls = {
            let known = self.known.lock();
            if let Some(leader) = &known.leader {
                return Ok(leader.clone());
            }
            [&self.seeds[..], &known.members].concat()
        };
        urls.sort();
        urls.dedup();
        // All at once, so that a member that hangs delays nothing.
        let ask = |url: String| async move {
            within(self.timeout, self.ask(&url)).await.map_err(|error| format!("{url}: {error}"))
        };
        let mut answers: FuturesUnordered<_> = urls.into_iter().map(ask).collect();
        let mut causes = Vec::new();
        while let Some(answer) = answers.next().await {
            match answer {
                Ok((leader, members)) => {
                    let cluster_id = Some(leader.cluster_id);
                    *self.known.lock() = Known { cluster_id, members, leader: Some(leader.clone()) };
                    return Ok(leader);
                }
                Err(cause) => causes.push(cause),
            }
        }
        Err(Error::unavailable(format_args!("cannot reach PD at {}", causes.join("; "))))
    }

    /// Makes the next call search again.
    pub(super) fn doubt(&self, leader: &Leader) {
        self.known.lock().leader.take_if(|known| known.url == leader.url);
    }

    /// The leader according to the member at `url`, and the URLs of all members.
    async fn ask(&self, url: &str) -> Result<(Leader, Vec<String>)> {
        let mut channel = self.dialer.connect(url).await?;
        let request = GetMembersRequest { header: Some(Default::default()) };
        let answer = PdClient::new(channel.clone()).get_members(request).await;
        let answer = answer.map_err(call_failed)?.into_inner();
        check_header(answer.header.as_ref())?;
        let cluster_id = answer.header.unwrap_or_default().cluster_id;
        if let Some(ours) = self.known.lock().cluster_id.filter(|ours| *ours != cluster_id) {
            return Err(Error::unavailable(format_args!("it is cluster {cluster_id}, not {ours}")));
        }
        let urls = answer.leader.unwrap_or_default().client_urls;
        let usable = urls.iter().find(|url| self.dialer.endpoint(url).is_ok());
        let leader = usable.or(urls.first()).ok_or_else(|| Error::unavailable("no leader is elected"))?;
        if leader != url {
            let connected = self.dialer.connect(leader).await;
            channel = connected.map_err(|error| error.context(format_args!("its leader {leader}")))?;
        }
        let client = PdClient::new(channel).max_decoding_message_size(MAX_MESSAGE);
        let members = answer.members.into_iter().flat_map(|member| member.client_urls).collect();
        Ok((Leader { url: leader.clone(), client, cluster_id }, members))
    }
}
