//! What an operator can ask of a running maintainer.

use std::sync::Arc;
use std::time::Duration;

use tiderace_common::{Error, KeyRange, NodeId, PdClient, Position, Result, Span, TableId};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

use crate::Progress;
use crate::driver::Driver;
use crate::scheduler::cuts;
use crate::spans::{Owner, Part};

const QUEUE_DEPTH: usize = 16;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// Reaches a maintainer on this node. A table that it has moved, split or merged is left so for the rest of the term,
/// unless its node is drained.
#[derive(Clone)]
pub struct MaintainerHandle {
    pd: Arc<dyn PdClient>,
    requests: mpsc::Sender<Request>,
    progress: watch::Receiver<Progress>,
}

/// One span at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SpanStatus {
    /// Its keys. The trigger's table is [`TableId::TRIGGER`].
    pub span: Span,
    /// Where its dispatcher runs. There is none while it starts or changes hands.
    pub node: Option<NodeId>,
    /// Everything up to here is durable in the sink.
    pub flushed: Position,
}

pub(crate) enum Request {
    Spans(oneshot::Sender<Result<Vec<SpanStatus>>>),
    Change(TableId, Change, oneshot::Sender<Result<()>>),
}

pub(crate) enum Change {
    Move(NodeId),
    /// With the table's regions.
    Split(Vec<KeyRange>),
    Merge,
}

impl MaintainerHandle {
    pub(crate) fn new(pd: Arc<dyn PdClient>, progress: watch::Receiver<Progress>) -> (Self, mpsc::Receiver<Request>) {
        let (requests, receiver) = mpsc::channel(QUEUE_DEPTH);
        (Self { pd, requests, progress }, receiver)
    }

    /// How far the changefeed has got, and what holds it.
    pub fn progress(&self) -> Progress {
        self.progress.borrow().clone()
    }

    /// Every span, in no order.
    pub async fn spans(&self) -> Result<Vec<SpanStatus>> {
        self.ask(Request::Spans).await
    }

    /// Begins to move all of a table's spans to `node`.
    pub async fn move_table(&self, table: TableId, node: NodeId) -> Result<()> {
        self.ask(|answer| Request::Change(table, Change::Move(node), answer)).await
    }

    /// Begins to cut a table into spans of [so many regions](crate::Splitting::regions_per_span), and at least two.
    pub async fn split_table(&self, table: TableId) -> Result<()> {
        let regions = self.pd.region_ranges(Span::whole(table).range()).await?;
        self.ask(|answer| Request::Change(table, Change::Split(regions), answer)).await
    }

    /// Begins to make one span of a table.
    pub async fn merge_table(&self, table: TableId) -> Result<()> {
        self.ask(|answer| Request::Change(table, Change::Merge, answer)).await
    }

    async fn ask<T>(&self, request: impl FnOnce(oneshot::Sender<Result<T>>) -> Request) -> Result<T> {
        let (answer, answered) = oneshot::channel();
        let ask = async {
            self.requests.send(request(answer)).await.ok()?;
            answered.await.ok()
        };
        let answer = timeout(ANSWER_TIMEOUT, ask).await.ok().flatten();
        answer.unwrap_or_else(|| Err(Error::unavailable("the changefeed's maintainer is starting or has stopped")))
    }
}

impl Driver<'_> {
    /// An error ends the term. The asker's own errors go to the asker.
    pub(crate) async fn handle_request(&mut self, request: Request) -> Result<()> {
        match request {
            Request::Spans(answer) => {
                let spans = &self.controller.spans;
                let status = |part: &Part| {
                    let node = spans.locate(part.status.id).filter(|_| part.owner == Owner::Running);
                    let node = node.map(|(_, node)| spans.nodes[node].id.clone());
                    SpanStatus { span: part.span.clone(), node, flushed: part.status.flushed }
                };
                _ = answer.send(Ok(spans.parts().map(status).collect()));
            }
            // Whoever has given up waiting has been told that it failed.
            Request::Change(.., answer) if answer.is_closed() => {}
            Request::Change(table, change, answer) => {
                if let Change::Move(node) = &change {
                    self.arrange(Some(node.clone())).await?;
                }
                _ = answer.send(self.change(table, change).await);
            }
        }
        Ok(())
    }

    async fn change(&mut self, table: TableId, change: Change) -> Result<()> {
        let (at, spans) = (self.controller.applied(), &mut self.controller.spans);
        let parts = spans.of(table);
        if parts.is_empty() || table == TableId::TRIGGER {
            return Err(
                Error::invalid(format_args!("the changefeed has no table {table}")).with_code("ErrTableIsNotFounded")
            );
        }
        if !parts.iter().all(Part::can_hand_over) {
            return Err(Error::unavailable(format_args!("table {table} is starting or changing hands; try again")));
        }
        let refused = |why: &str| Error::invalid(format_args!("table {table} {why}")).with_code("ErrAPIInvalidParam");
        match change {
            Change::Move(node) => {
                let to = spans.nodes.find(&node).filter(|to| spans.nodes[*to].is_open).ok_or_else(|| {
                    Error::invalid(format_args!("node {node} is unknown, or takes no tables"))
                        .with_code("ErrCaptureNotExist")
                })?;
                let ids: Vec<_> = parts.iter().filter(|it| it.node != Some(to)).map(|it| it.status.id).collect();
                ids.into_iter().for_each(|id| spans.relocate(id, to));
            }
            Change::Split(regions) => {
                let splitting = self.context.options.splitting.as_ref();
                let splitting = splitting.ok_or_else(|| refused("is not split without enable-table-across-nodes"))?;
                if !self.context.allows_parts(table, at).await? {
                    return Err(refused("can be split only if a clustered primary key is its one unique key"));
                }
                match cuts(&regions, splitting.parts_for(regions.len())) {
                    cuts if cuts.is_empty() => return Err(refused("has only one region")),
                    cuts => _ = spans.regroup(table, cuts),
                }
            }
            Change::Merge if parts.len() > 1 => _ = spans.regroup(table, Vec::new()),
            Change::Merge => {}
        }
        self.controller.scheduler.pinned.insert(table);
        Ok(())
    }
}
