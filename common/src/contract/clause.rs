//! The promises that are checked.

/// One promise of [`Sink`](crate::Sink) or of [`EventStore`](crate::EventStore).
///
/// A [`Contract`](super::Contract) checks all of its trait's, in this order, except those that are marked optional.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Clause {
    /// A sink opens, takes a table and its rows, and closes. The rows stay.
    Lifecycle,
    /// Rows are durable once their write has returned, and outlast a sink that is never closed.
    Durability,
    /// A span's changes take effect in order: within a transaction, within a call, and from call to call.
    Order,
    /// One call holds the rows of any number of spans.
    Spans,
    /// Calls for different spans run at once.
    Concurrency,
    /// A DDL takes effect after the earlier rows and before the later ones. It may have no statement.
    Ddl,
    /// There is one resume position for each table, and none lies past the table's last DDL or syncpoint.
    ResumePositions,
    /// Rows that come again after a crash leave the downstream as if they had come once.
    RepeatedRows,
    /// So does a DDL, which comes again unless the resume position has passed it.
    RepeatedDdl,
    /// Syncpoints and checkpoints are taken, also a second time.
    Syncpoints,
    /// A successor completes a call that was dropped part-way.
    DroppedCall,
    /// A snapshot is prepared twice, its key ranges are written at once, and its table's changes follow.
    Snapshot,
    /// After `clear_ledger` there is no resume position, and nothing is skipped for being old.
    ClearLedger,
    /// Optional: the resume position is exactly that of the table's last DDL or syncpoint.
    Ledger,
    /// Optional: a log holds nothing twice, although rows and DDL come again.
    ExactlyOnce,
    /// Optional: once a higher epoch has opened a sink, a lower one fails as `Fenced` and writes nothing.
    Fence,
    /// Optional: while the downstream takes nothing, a write fails, and neither succeeds nor hangs. It needs
    /// [`SinkHarness::set_outage`](super::SinkHarness::set_outage).
    Outage,

    /// A store's `register` returns each reader's progress in the order given, without waiting for the upstream.
    Register,
    /// The listener hears how far the upstream is resolved and no further, with a `last_commit` that hides no change.
    Progress,
    /// A scan gives each change once and in order, however the upstream delivered them.
    ScanOrder,
    /// A scan keeps to its span, and to what lies between `after` and `until`.
    ScanBounds,
    /// A page ends once it holds `max_bytes`, is not empty while changes remain, and says if they do.
    Paging,
    /// What a reader has released is refused as `Collected`. Lower values and other readers change nothing.
    Release,
    /// An unregistered reader is forgotten, and the others go on. Unknown ids are ignored.
    Unregister,
    /// If the upstream refuses a subscription, either no reader is registered, or each is failed.
    RefusedRegister,
    /// If the upstream ends a subscription, the store fetches the changes again or fails the reader.
    LostUpstream,
    /// `filter_loop` reaches the upstream, for the readers that ask for it and only for them.
    FilterLoop,
    /// There is no blocker for an unknown reader.
    Blocker,
}

impl Clause {
    pub(super) const OPTIONAL: [Self; 4] = [Self::Ledger, Self::ExactlyOnce, Self::Fence, Self::Outage];
}
