//! Control messages between a maintainer and its dispatchers.

use async_trait::async_trait;
use tokio::sync::mpsc;

use crate::{
    Blocker, ChangefeedId, CopyStatus, CopyTask, Cursor, DispatcherId, Error, MaintainerEpoch, NodeId, PartialScan,
    Position, Result, Scope, Span, Ts,
};

/// Carries control messages, and never rows. A message may be lost, repeated, delayed or reordered.
///
/// Sending never waits for the receiver. It fails if the message is known not to have been queued, as when
/// the receiver's bounded mailbox is full or nobody listens.
#[cfg_attr(feature = "mock", mockall::automock)]
#[async_trait]
pub trait Transport: Send + Sync {
    /// The node that this end belongs to.
    fn node(&self) -> NodeId;

    /// The mailbox of the changefeed's dispatchers on this node. It replaces any earlier one.
    fn listen_for_orders(&self, changefeed: &ChangefeedId) -> mpsc::Receiver<Orders>;

    /// The mailbox of the changefeed's maintainer on this node. It replaces any earlier one.
    fn listen_for_reports(&self, changefeed: &ChangefeedId) -> mpsc::Receiver<Reports>;

    /// Sends to the changefeed's dispatchers on `to`.
    async fn send_orders(&self, to: &NodeId, changefeed: &ChangefeedId, orders: Orders) -> Result<()>;

    /// Sends to the changefeed's maintainer on `to`.
    async fn send_reports(&self, to: &NodeId, changefeed: &ChangefeedId, reports: Reports) -> Result<()>;
}

/// A batch from a maintainer. Each order is resent until a [`Status`] shows its effect.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Orders {
    /// Orders of any other epoch than the receiver's are ignored.
    pub epoch: MaintainerEpoch,
    /// No dispatcher with a lower id may be started any more, which makes a late [`Order::Start`] harmless.
    pub start_floor: DispatcherId,
    /// The changefeed's saved checkpoint for the node that has the trigger, and zero for the others.
    pub checkpoint: Ts,
    /// What to do.
    pub orders: Vec<(DispatcherId, Order)>,
}

impl Orders {
    /// A batch from the maintainer of `epoch`.
    pub fn new(
        epoch: MaintainerEpoch,
        start_floor: DispatcherId,
        checkpoint: Ts,
        orders: Vec<(DispatcherId, Order)>,
    ) -> Self {
        Self { epoch, start_floor, checkpoint, orders }
    }
}

/// What a maintainer asks of one dispatcher.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// Create it, unless it exists or was told to stop.
    #[non_exhaustive]
    Start {
        /// Its span.
        span: Span,
        /// Everything up to here is in the sink. The sink's ledger may raise it.
        from: Position,
        /// Rows committed up to here may have been written by a predecessor.
        replay_until: Ts,
    },
    /// Like [`Start`](Self::Start), as the successor of dispatchers that have stopped in this term. Their place is
    /// exact, so the sink's ledger is not asked.
    #[non_exhaustive]
    Resume {
        /// Its span.
        span: Span,
        /// Everything up to here is in the sink.
        from: Cursor,
        /// Rows committed up to here may have been written by a predecessor.
        replay_until: Ts,
    },
    /// Write the barrier, if it waits at exactly that one.
    Write(Position),
    /// Go past the barrier, which another has written, if it waits at exactly that one.
    Pass(Position),
    /// Let the running write end, and write nothing more.
    Stop,
    /// Its [`Stage::Stopped`] has been heard.
    Forget,
    /// Say what holds it, in [`Reports::blockers`].
    Explain,
    /// Copy a key range of a snapshot, and answer in [`Reports::copies`]. The id names no dispatcher, but one of the
    /// node's copiers: a new one, or one that has finished its last task.
    Copy(Box<CopyTask>),
}

impl Order {
    /// An [`Order::Start`].
    pub fn start(span: Span, from: Position, replay_until: Ts) -> Self {
        Self::Start { span, from, replay_until }
    }

    /// An [`Order::Resume`].
    pub fn resume(span: Span, from: Cursor, replay_until: Ts) -> Self {
        Self::Resume { span, from, replay_until }
    }
}

/// A batch from a node's dispatchers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reports {
    /// The sender.
    pub node: NodeId,
    /// Reports of any other epoch than the receiver's are ignored.
    pub epoch: MaintainerEpoch,
    /// Sent on change, in answer to an order, and now and then.
    pub statuses: Vec<Status>,
    /// Sent after each write of a snapshot's rows, and in answer to [`Order::Copy`].
    pub copies: Vec<CopyStatus>,
    /// The answers to [`Order::Explain`].
    pub blockers: Vec<(DispatcherId, Blocker)>,
    /// The bytes of rows that dispatchers have written since they last said so. It only guides their placement.
    pub traffic: Vec<(DispatcherId, u64)>,
    /// Every dispatcher of the node has been given its changes up to here. It only informs operators, as does the next.
    pub received: Ts,
    /// The highest commit ts of the rows and DDL that they have written.
    pub last_commit: Ts,
    /// Why the dispatchers cannot go on. Repeated until the changefeed is stopped.
    pub failure: Option<Error>,
}

/// A dispatcher's one report. There is no separate "done": a barrier is done when `flushed` has reached it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The dispatcher.
    pub id: DispatcherId,
    /// Everything up to here is durable in the sink.
    pub flushed: Position,
    /// What it is doing there.
    pub stage: Stage,
}

/// Declared in the order in which a dispatcher can go through them at one flushed position.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// Writing rows, or idle.
    Running,
    /// Flushed up to just before the barrier, and waiting for [`Order::Write`] or [`Order::Pass`].
    Waiting(Barrier),
    /// The sink is writing the barrier.
    Writing(Barrier),
    /// No write is running, and none will follow. With how far it got into the next commit ts, if it stopped there.
    Stopped(Option<Box<PartialScan>>),
}

/// A DDL or a syncpoint. Its position is its identity.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Barrier {
    /// Where it stands.
    pub position: Position,
    /// Who takes part.
    pub scope: Scope,
}

impl Barrier {
    /// The barrier at `position` among the dispatchers of `scope`.
    pub fn new(position: Position, scope: Scope) -> Self {
        Self { position, scope }
    }
}

impl Reports {
    /// A batch with nothing in it.
    pub fn new(node: NodeId, epoch: MaintainerEpoch) -> Self {
        let (statuses, copies, blockers, traffic, received, last_commit) = Default::default();
        Self { node, epoch, statuses, copies, blockers, traffic, received, last_commit, failure: None }
    }

    /// Sets [`statuses`](Self::statuses).
    #[must_use]
    pub fn with_statuses(self, statuses: Vec<Status>) -> Self {
        Self { statuses, ..self }
    }

    /// Sets [`copies`](Self::copies).
    #[must_use]
    pub fn with_copies(self, copies: Vec<CopyStatus>) -> Self {
        Self { copies, ..self }
    }
}

impl Status {
    /// The report of dispatcher `id`.
    #[inline]
    pub fn new(id: DispatcherId, flushed: Position, stage: Stage) -> Self {
        Self { id, flushed, stage }
    }

    /// Whether this is a later report than `other` of the same dispatcher, whichever arrived first.
    pub fn supersedes(&self, other: &Self) -> bool {
        (self.flushed, self.stage.rank()) > (other.flushed, other.stage.rank())
    }
}

impl Stage {
    /// Whether it is [`Stopped`](Self::Stopped).
    pub fn is_stopped(&self) -> bool {
        matches!(self, Self::Stopped(_))
    }

    fn rank(&self) -> u8 {
        match self {
            Self::Running => 0,
            Self::Waiting(_) => 1,
            Self::Writing(_) => 2,
            Self::Stopped(_) => 3,
        }
    }
}
