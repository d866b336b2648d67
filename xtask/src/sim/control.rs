//! Checks what a maintainer and its dispatchers say to each other in one term, before any fault strikes it.

use std::collections::BTreeMap;

use tiderace_common::{Cursor, DispatcherId, NodeId, Order, Position, RowWrite, Span, Stage, Status, Ts};

use super::chaos::{Chaos, Violation};
use super::judge::{Judge, Verdict, check};
use super::model::{KEYS, row_key};
use super::totals::Seen;

#[derive(Default)]
pub(super) struct Control {
    /// The saved checkpoint when the term began.
    from: Ts,
    dispatchers: BTreeMap<DispatcherId, Known>,
    writers: BTreeMap<Position, DispatcherId>,
    /// The spans that a call is writing rows of, on any node.
    pub busy: Vec<Span>,
}

struct Known {
    span: Span,
    node: NodeId,
    last: Option<Status>,
    /// The position that it first said Stopped at, with how far it had got into the next commit ts.
    end: Option<Cursor>,
}

pub(super) fn overlap(one: &Span, other: &Span) -> bool {
    one.table() == other.table() && one.range().start < other.range().end && other.range().start < one.range().end
}

impl Control {
    pub(super) fn new(from: Ts) -> Self {
        Self { from, ..Self::default() }
    }

    pub(super) fn check_order(
        &mut self,
        (judge, chaos): (&mut Judge, &Chaos),
        to: &NodeId,
        id: DispatcherId,
        order: &Order,
    ) -> Verdict {
        let saw = |seen, has_happened: bool| chaos.count(|totals| _ = has_happened.then(|| totals.saw(seen)));
        let known = self.dispatchers.get(&id);
        match order {
            Order::Start { span, from, .. } if known.is_none() => self.start(id, to, span, *from)?,
            Order::Resume { span, from, .. } if known.is_none() => {
                let keys =
                    (0..KEYS).map(|handle| row_key(span.table(), handle)).filter(|key| span.range().contains(key));
                let last_owner = |key: Vec<u8>| self.dispatchers.values().rfind(|it| it.span.range().contains(&key));
                let mut before: Vec<_> = keys.filter_map(last_owner).collect();
                before.dedup_by_key(|it| &it.span);
                let is_exact = before.iter().all(|it| it.end.as_ref() == Some(from));
                saw(Seen::Move, before.iter().any(|it| it.span == *span && it.node != *to));
                saw(Seen::Split, before.iter().any(|it| it.span.is_whole()) && !span.is_whole());
                saw(Seen::Merge, before.len() > 1);
                saw(Seen::MergeOfUnevenParts, !is_exact);
                saw(Seen::ResumeInsideTs, from.partial.is_some());
                // Only parts can stop at different places.
                let is_move = before.iter().any(|it| it.span == *span && it.span.is_whole());
                check!("handover", is_exact || !is_move, "dispatcher {id} does not start where its table stopped");
                if !is_exact {
                    judge.owe_again(span, from.position);
                }
                self.start(id, to, span, from.position)?;
            }
            Order::Stop => {
                let stage = known.and_then(|known| known.last.as_ref()).map(|last| &last.stage);
                saw(Seen::StopAtBarrier, matches!(stage, Some(Stage::Waiting(_))));
                saw(Seen::StopWhileWriting, matches!(stage, Some(Stage::Writing(_))));
            }
            Order::Write(at) => {
                let earlier = self.writers.insert(*at, id).filter(|earlier| *earlier != id);
                let end = earlier.map(|earlier| self.dispatchers.get(&earlier).and_then(|it| it.end.as_ref()));
                let is_free = end.is_none_or(|end| end.is_some_and(|end| end.position < *at));
                check!("one writer", is_free, "dispatchers {earlier:?} and {id} are both to write the {at}");
                saw(Seen::WriterReplaced, earlier.is_some());
            }
            Order::Pass(at) => {
                check!("pass", judge.is_written(*at), "dispatcher {id} is to pass the {at}, which is not written");
                let is_dropped = known.is_some_and(|known| judge.drops(*at, known.span.table()));
                check!("pass", !is_dropped, "dispatcher {id} is to pass the {at}, which drops its table");
                saw(Seen::PartCrossesBarrier, known.is_some_and(|known| !known.span.is_whole()));
            }
            _ => {}
        }
        let node = self.dispatchers.get(&id).map(|known| &known.node);
        check!("one owner", node.is_none_or(|node| node == to), "dispatcher {id} is on {node:?}, not on {to}");
        Ok(())
    }

    pub(super) fn check_status(&mut self, judge: &Judge, status: &Status) -> Verdict {
        let Some(Known { span, last, end, .. }) = self.dispatchers.get_mut(&status.id) else {
            check!("status", status.stage.is_stopped(), "{status:?} comes from no dispatcher of this term");
            return Ok(());
        };
        // One that has been forgotten knows no position, and a successor may be replaying the rows of one that has not.
        if last.as_ref() == Some(status) || end.is_some() && status.stage.is_stopped() {
            return Ok(());
        }
        // Done for a barrier is the fact that `flushed` has reached it.
        judge.check_flushed("false Done", span, status.flushed)?;
        match &status.stage {
            Stage::Waiting(barrier) | Stage::Writing(barrier) => {
                check!(
                    "status",
                    status.flushed == barrier.position.prev(),
                    "{status:?} is not just short of its barrier"
                );
            }
            Stage::Stopped(partial) => *end = Some(Cursor { position: status.flushed, partial: partial.clone() }),
            stage => {
                check!("status", *stage == Stage::Running, "{status:?} has a stage that the model lacks");
            }
        }
        if let Some(last) = last.as_ref() {
            check!("status", !last.stage.is_stopped() && status.supersedes(last), "{status:?} follows {last:?}");
        }
        *last = Some(status.clone());
        Ok(())
    }

    /// The span of the dispatcher on `node` that these rows can only have come from.
    pub(super) fn span_of(&self, node: &NodeId, RowWrite { rows, .. }: &RowWrite) -> Verdict<Span> {
        let key = rows.iter().next().map(|row| row.key()).unwrap_or_default();
        let mut owners = self.dispatchers.values().filter(|known| known.end.is_none() && known.node == *node);
        let owner = owners.find(|known| known.span.table() == rows.table() && known.span.range().contains(key));
        let detail = || format!("{node} writes rows of table {} that no dispatcher there has", rows.table());
        owner.map(|known| known.span.clone()).ok_or_else(|| Violation { check: "one owner", detail: detail() })
    }

    fn start(&mut self, id: DispatcherId, node: &NodeId, span: &Span, from: Position) -> Verdict {
        check!("start", from >= Position::ddl(self.from), "{span:?} starts below the checkpoint");
        for earlier in self.dispatchers.values().filter(|earlier| overlap(&earlier.span, span)) {
            check!("one owner", earlier.end.is_some(), "{span:?} gets dispatcher {id} before its last one has stopped");
        }
        let (span, node) = (span.clone(), node.clone());
        self.dispatchers.insert(id, Known { span, node, last: None, end: None });
        Ok(())
    }
}
