//! The ordered stream of events that each dispatcher reads.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::mpsc;

use crate::ids::number;
use crate::rows::RowBatch;
use crate::schema::TableSchema;
use crate::{
    Blocker, ChangeKey, Changefeed, DdlEvent, DispatcherId, Error, Position, Reservation, Result, SnapshotScan, Span,
    StreamEpoch, Ts,
};

/// Serves event streams to dispatchers.
///
/// A stream opens in four steps: [`Register`](Request::Register), [`Ready`](Event::Ready), [`Reset`](Request::Reset),
/// [`Handshake`](Event::Handshake). Any message may be lost, repeated, delayed or reordered, so the dispatcher
/// resends each request until it is answered, and resets the stream when it sees a gap.
///
/// Events come in the order of their [`Position`]. Nothing is sent past a DDL or a syncpoint until a heartbeat shows
/// that the dispatcher has passed it, so a dispatcher that waits at a barrier holds no rows.
#[cfg_attr(feature = "mock", mockall::automock)]
#[async_trait]
pub trait EventService: Send + Sync {
    /// Opens a connection for any number of the changefeed's dispatchers. Dropping it removes them all.
    ///
    /// Connections are served in parallel. Those of one changefeed share its memory quota.
    async fn connect(&self, changefeed: Arc<Changefeed>) -> Result<EventConnection>;

    /// Reads the rows that a span holds at `ts`, filtered and routed as inserts are. The caller holds GC behind `ts`.
    async fn read_snapshot(&self, _changefeed: Arc<Changefeed>, _span: Span, _ts: Ts) -> Result<Box<dyn SnapshotScan>> {
        Err(Error::invalid("this event service reads no snapshots"))
    }
}

/// Two bounded queues of message batches. The service takes requests even while no event is being read.
#[derive(Debug)]
#[non_exhaustive]
pub struct EventConnection {
    /// To the service.
    pub requests: mpsc::Sender<Vec<(DispatcherId, Request)>>,
    /// From the service.
    pub events: mpsc::Receiver<Vec<StreamEvent>>,
}

impl EventConnection {
    /// The dispatchers' ends of the two queues.
    pub fn new(requests: mpsc::Sender<Vec<(DispatcherId, Request)>>, events: mpsc::Receiver<Vec<StreamEvent>>) -> Self {
        Self { requests, events }
    }
}

number! {
    /// One registration of a dispatcher. A late reset cannot restart an old epoch under a new registration.
    Registration(u64)
}

/// From a dispatcher to the event service.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Request {
    /// Pins the span's rows and schema history after `from`, both or neither.
    #[non_exhaustive]
    Register {
        /// The dispatcher's span.
        span: Span,
        /// Its flushed position.
        from: Position,
    },
    /// Abandons the stream's scan and starts again. Ignored unless the epoch is higher than the current one.
    #[non_exhaustive]
    Reset {
        /// From [`Event::Ready`].
        registration: Registration,
        /// The new epoch.
        epoch: StreamEpoch,
        /// The last thing that the dispatcher received. If that is a DDL or a syncpoint, it has been passed.
        from: Cursor,
    },
    /// Keeps the registration alive, releases stored rows and lets the stream go on past a barrier.
    #[non_exhaustive]
    Heartbeat {
        /// Other epochs release nothing.
        epoch: StreamEpoch,
        /// Everything up to here is durable in the sink.
        flushed: Position,
    },
    /// Asks for [`Event::Blocked`].
    Explain,
    /// Ends the registration.
    Remove,
}

impl Request {
    /// A [`Request::Register`].
    pub fn register(span: Span, from: Position) -> Self {
        Self::Register { span, from }
    }

    /// A [`Request::Reset`].
    pub fn reset(registration: Registration, epoch: StreamEpoch, from: Cursor) -> Self {
        Self::Reset { registration, epoch, from }
    }

    /// A [`Request::Heartbeat`].
    pub fn heartbeat(epoch: StreamEpoch, flushed: Position) -> Self {
        Self::Heartbeat { epoch, flushed }
    }
}

/// An [`Event`] with its place in one dispatcher's stream.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StreamEvent {
    /// The receiver.
    pub dispatcher: DispatcherId,
    /// The stream's epoch. For [`Event::Unknown`], that of the request which it answers.
    pub epoch: StreamEpoch,
    /// 1 for the handshake. Rows, DDL and syncpoints take the next number; other events repeat the last.
    pub sequence: u64,
    /// What happened.
    pub event: Event,
}

impl StreamEvent {
    /// `event`, at `sequence` in one epoch of the stream of `dispatcher`.
    #[inline]
    pub fn new(dispatcher: DispatcherId, epoch: StreamEpoch, sequence: u64, event: Event) -> Self {
        Self { dispatcher, epoch, sequence, event }
    }
}

/// From the event service to a dispatcher.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// The dispatcher is registered, and may reset.
    Ready(Registration),
    /// The service does not know the dispatcher, which has to register again.
    Unknown,
    /// Opens an epoch, with the table's definition at its start. The trigger and a dropped table have none.
    Handshake(Option<Arc<TableSchema>>),
    /// Row changes.
    Rows(Arc<RowsEvent>),
    /// A DDL that the dispatcher takes part in.
    Ddl(Arc<DdlEvent>),
    /// A syncpoint.
    Syncpoint(Ts),
    /// No more rows or DDL at or below the ts will follow. Repeated on a quiet stream, to expose a lost tail.
    Resolved(Ts),
    /// What the stream is waiting for.
    Blocked(Box<Blocker>),
    /// The stream cannot go on. Repeated until the dispatcher is removed.
    Failed(Error),
}

/// The rows of one scan. They count against the changefeed's memory quota until this is dropped.
#[derive(Debug)]
#[non_exhaustive]
pub struct RowsEvent {
    /// At least one row.
    pub rows: Arc<RowBatch>,
    /// Where the stream stands after them.
    pub cursor: Cursor,
    /// Their share of the quota.
    pub memory: Reservation,
}

impl RowsEvent {
    /// `rows`, which take the stream to `cursor`.
    pub fn new(rows: Arc<RowBatch>, cursor: Cursor, memory: Reservation) -> Self {
        Self { rows, cursor, memory }
    }
}

/// An exact place in a stream: a reset to it neither skips nor repeats a row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cursor {
    /// Everything up to here has been sent.
    pub position: Position,
    /// How far the stream has got into the rows of the next commit ts, if it stopped among them.
    pub partial: Option<Box<PartialScan>>,
}

/// A place among the rows of one commit ts.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartialScan {
    /// The last change read.
    pub after: ChangeKey,
    /// What is still owed for that change's transaction.
    pub pass: ScanPass,
}

impl PartialScan {
    /// The place just past the change `after`, in `pass`.
    pub fn new(after: ChangeKey, pass: ScanPass) -> Self {
        Self { after, pass }
    }
}

/// A transaction with split updates is read twice, so that their inserts follow all of its deletes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ScanPass {
    /// The first reading, with no update split so far.
    First,
    /// The first reading; a second is owed.
    FirstWithSplits,
    /// The second reading, which yields only the inserts of split updates.
    Second,
}

impl From<Position> for Cursor {
    fn from(position: Position) -> Self {
        Self { position, partial: None }
    }
}
