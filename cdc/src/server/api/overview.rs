//! The route that shows a cluster at one look: its totals, its nodes and one page of its changefeeds.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract;
use axum::http::Request;
use serde::Serialize;
use tiderace_common::{ChangefeedId, NodeId, Ts};
use tiderace_maintainer::unstable::{Liveness, NodeInfo, Record, State};
use tiderace_sink::mask_uri;

use super::activity::{Load, Share, ask};
use super::error::{ApiError, Reply};
use super::read::shown_error;
use super::request::{Id, Query, Ready};
use crate::server::{Joined, Shared};

const PLAIN_LIMIT: usize = 50;
const MOST_ITEMS: usize = 200;
const MOST_CAUSE_CHARACTERS: usize = 300;

#[derive(Serialize)]
pub(super) struct Overview {
    time_ms: u64,
    cluster_id: String,
    version: String,
    user_required: bool,
    states: BTreeMap<String, usize>,
    /// The highest among the changefeeds that run.
    lag_seconds: Option<f64>,
    rows_per_second: f64,
    events_digest: u32,
    nodes: Vec<Node>,
    /// Those that `search` and `state` select.
    total: usize,
    items: Vec<Item>,
}

#[derive(Serialize)]
struct Node {
    id: NodeId,
    address: String,
    version: String,
    is_owner: bool,
    liveness: Option<Liveness>,
    /// If not, its counts are zero, and missing from every sum.
    answers: bool,
    maintainers: usize,
    spans: usize,
    rows_per_second: f64,
}

#[derive(Serialize)]
struct Item {
    id: ChangefeedId,
    keyspace: String,
    state: State,
    sink_uri: String,
    /// As text, since JavaScript's numbers would round it.
    checkpoint_ts: String,
    checkpoint_ms: u64,
    lag_seconds: Option<f64>,
    rows_per_second: f64,
    tables: Option<usize>,
    /// Its error, or what its checkpoint waits for.
    cause: Option<String>,
    /// Of a snapshot that is not done.
    snapshot_percent: Option<u8>,
}

#[derive(Clone, Copy)]
enum Order {
    State,
    Id,
    Lag,
    Rows,
}

pub(super) async fn overview(
    extract::State(shared): extract::State<Arc<Shared>>,
    query: Query,
    Ready(joined): Ready,
) -> Reply<Json<Overview>> {
    let (order, offset) = (Order::parse(query.get("sort"))?, number(&query, "offset", usize::MAX)?.unwrap_or(0));
    let limit = number(&query, "limit", MOST_ITEMS)?.unwrap_or(PLAIN_LIMIT);
    let only = query.get("changefeed").map(Id::parse).transpose()?;
    let (members, owner) = joined.directory.nodes().await?;
    let loads = futures::future::join_all(members.iter().map(|node| load_of(&shared, &joined, node, only.as_ref())));
    let loads = loads.await;
    let records = match &only {
        None => joined.directory.changefeeds().await?,
        Some(id) => match joined.directory.find_foreign(query.keyspace(), id).await? {
            None => vec![joined.directory.changefeed(id).await?],
            Some(foreign) => vec![foreign],
        },
    };
    let now = joined.exporter.now().await;

    let shares_of = |id: &ChangefeedId| -> Vec<_> {
        loads.iter().flatten().filter_map(|load| load.changefeeds.get(id.as_str())).collect()
    };
    let mut items: Vec<_> = records.iter().map(|record| Item::new(record, &shares_of(&record.id), now)).collect();
    let mut states = BTreeMap::new();
    items.iter().for_each(|item| *states.entry(item.state.to_string()).or_default() += 1);
    let lag_seconds = items.iter().filter(|it| it.state.runs()).filter_map(|it| it.lag_seconds).reduce(f64::max);
    let rows_per_second = total(items.iter().map(|item| item.rows_per_second));

    let search = query.get("search").unwrap_or_default().to_lowercase();
    items.retain(|item| item.matches(&search) && query.get("state").is_none_or(|it| it == item.state.to_string()));
    order.sort(&mut items);
    let mut nodes: Vec<_> =
        members.into_iter().zip(&loads).map(|(node, load)| Node::new(node, owner.as_ref(), load.as_ref())).collect();
    nodes.sort_by(|one, other| one.address.cmp(&other.address));
    Ok(Json(Overview {
        time_ms: now.physical_ms(),
        cluster_id: shared.options.cluster_id.clone(),
        version: shared.node.version.clone(),
        user_required: shared.options.security.user_required,
        states,
        lag_seconds,
        rows_per_second,
        events_digest: loads.iter().flatten().fold(0, |sum, load| load.events_digest.wrapping_add(sum)),
        nodes,
        total: items.len(),
        items: items.into_iter().skip(offset).take(limit).collect(),
    }))
}

async fn load_of(shared: &Shared, joined: &Joined, node: &NodeInfo, only: Option<&ChangefeedId>) -> Option<Load> {
    let only = only.map(ChangefeedId::as_str);
    if node.id == shared.node.id {
        return Some(Load::of(joined, only));
    }
    let request = Request::get(format!("/api/v2/load?changefeed={}", only.unwrap_or_default())).body(()).ok()?;
    ask(shared, node, &request.into_parts().0).await
}

fn number(query: &Query, name: &str, most: usize) -> Reply<Option<usize>> {
    let parse = |text: &str| {
        let number = text.parse().ok().filter(|number| *number <= most);
        number.ok_or_else(|| ApiError::invalid(format_args!("{name} must be a whole number of at most {most}")))
    };
    query.get(name).map(parse).transpose()
}

/// An empty `sum` would be minus zero.
fn total(rates: impl Iterator<Item = f64>) -> f64 {
    rates.fold(0.0, |sum, rate| sum + rate)
}

impl Node {
    fn new(node: NodeInfo, owner: Option<&NodeId>, load: Option<&Load>) -> Self {
        let shares = || load.into_iter().flat_map(|load| load.changefeeds.values());
        Self {
            is_owner: owner == Some(&node.id),
            id: node.id,
            address: node.address,
            version: node.version,
            liveness: node.liveness,
            answers: load.is_some(),
            maintainers: shares().filter(|share| share.maintainer.is_some()).count(),
            spans: shares().map(|share| share.spans).sum(),
            rows_per_second: total(shares().map(|share| share.rows_per_second)),
        }
    }
}

impl Item {
    fn new(record: &Record, shares: &[&Share], now: Ts) -> Self {
        let (state, checkpoint) = (record.info.state, record.checkpoint);
        let shares = if state.runs() { shares } else { &[] };
        let maintainer = shares.iter().find_map(|share| share.maintainer.as_ref());
        let waiting = maintainer.and_then(|it| it.waiting_for.as_ref()).map(|what| format!("waiting for {what}"));
        let cause = waiting.or_else(|| shown_error(record).map(|error| error.message));
        // One that cannot be read has no checkpoint.
        let lags = !matches!(state, State::Finished | State::Removed) && checkpoint > Ts::ZERO;
        Self {
            id: record.id.clone(),
            keyspace: record.keyspace.clone(),
            state,
            sink_uri: mask_uri(&record.info.sink_uri),
            checkpoint_ts: checkpoint.to_string(),
            checkpoint_ms: checkpoint.physical_ms(),
            lag_seconds: lags.then(|| now.since(checkpoint).as_secs_f64()),
            rows_per_second: total(shares.iter().map(|share| share.rows_per_second)),
            tables: maintainer.map(|maintainer| maintainer.tables),
            cause: cause.map(|cause| cause.chars().take(MOST_CAUSE_CHARACTERS).collect()),
            snapshot_percent: record.snapshot().ok().flatten().filter(|it| !it.is_done()).map(|it| it.percent),
        }
    }

    /// Only what is shown is searched, so that a secret cannot be guessed letter by letter.
    fn matches(&self, search: &str) -> bool {
        [self.id.as_str(), &self.sink_uri].iter().any(|text| text.to_lowercase().contains(search))
    }

    fn urgency(&self) -> u8 {
        match self.state {
            State::Failed => 0,
            State::Warning => 1,
            State::Normal if self.cause.is_some() => 2,
            State::Normal => 3,
            State::Stopped => 4,
            _ => 5,
        }
    }
}

impl Order {
    fn parse(name: Option<&str>) -> Reply<Self> {
        match name {
            None | Some("state") => Ok(Self::State),
            Some("id") => Ok(Self::Id),
            Some("lag") => Ok(Self::Lag),
            Some("rows") => Ok(Self::Rows),
            Some(_) => Err(ApiError::invalid("sort must be state, id, lag or rows")),
        }
    }

    /// `items` come by id, and those that are equal stay so.
    fn sort(self, items: &mut [Item]) {
        let lag = |item: &Item| item.lag_seconds.unwrap_or(-1.0);
        match self {
            Self::State => items.sort_by_key(Item::urgency),
            Self::Id => {}
            Self::Lag => items.sort_by(|one, other| lag(other).total_cmp(&lag(one))),
            Self::Rows => items.sort_by(|one, other| other.rows_per_second.total_cmp(&one.rows_per_second)),
        }
    }
}
