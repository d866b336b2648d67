//! Control messages as they are sent. What has no form on the wire leaves its oneof empty, which receivers refuse.

use std::collections::HashMap;

use bytes::Bytes;
use prost::Message;
use tiderace_common::{
    Barrier, ChangefeedId, CopyStatus, CopyTask, Error, KeyRange, Order, Orders, PartialScan, Position, Reports,
    Result, Scope, Span, Stage, Status, TableId, Ts,
};

use super::MAX_ENVELOPE;
use super::numbering::Numbered;
use crate::proto::control as wire;
use crate::proto::control::envelope::Content;

/// A failure's message is cut here, so that the failure itself always arrives.
const MAX_FAILURE: usize = 64 << 10;

/// The bytes that `orders` take on the wire, without the changefeed's id and the framing.
pub fn orders_size(orders: &Orders) -> usize {
    orders.content().encoded_len()
}

/// The bytes that `reports` take on the wire, without the changefeed's id and the framing.
pub fn reports_size(reports: &Reports) -> usize {
    reports.content().encoded_len()
}

/// [`Orders`] or [`Reports`].
pub(super) trait Outgoing: Sized {
    fn content(&self) -> Content;

    /// Moves about half of it into a message of its own, unless it has only one item.
    fn halve(&mut self) -> Option<Self>;
}

/// Encodes `message` as one envelope, or as several if it is larger than [`MAX_ENVELOPE`].
pub(super) fn envelopes(changefeed: &ChangefeedId, message: impl Outgoing) -> Result<Vec<Bytes>> {
    let (mut parts, mut envelopes) = (vec![message], Vec::new());
    while let Some(mut part) = parts.pop() {
        let envelope = wire::Envelope { changefeed: changefeed.to_string(), content: Some(part.content()) };
        let size = envelope.encoded_len();
        if size <= MAX_ENVELOPE {
            envelopes.push(envelope.encode_to_vec().into());
        } else if let Some(second) = part.halve() {
            parts.extend([second, part]);
        } else {
            let limit = super::MAX_MESSAGE_SIZE;
            return Err(Error::invalid(format_args!(
                "one order or report of {size} bytes exceeds the {limit} allowed"
            )));
        }
    }
    Ok(envelopes)
}

impl Outgoing for Orders {
    fn content(&self) -> Content {
        let orders = self.orders.iter().map(|(id, order)| wire::Order { dispatcher: id.0, kind: order_kind(order) });
        Content::Orders(wire::Orders {
            epoch: self.epoch.0,
            start_floor: self.start_floor.0,
            checkpoint: self.checkpoint.0,
            orders: orders.collect(),
        })
    }

    fn halve(&mut self) -> Option<Self> {
        let half = self.orders.len() / 2;
        (half > 0).then(|| Self::new(self.epoch, self.start_floor, self.checkpoint, self.orders.split_off(half)))
    }
}

fn order_kind(order: &Order) -> Option<wire::order::Kind> {
    use wire::order::Kind;
    Some(match order {
        Order::Start { span, from, replay_until, .. } => Kind::Start(start(span, *from, None, *replay_until)),
        Order::Resume { span, from, replay_until, .. } => {
            Kind::Resume(start(span, from.position, from.partial.as_deref(), *replay_until))
        }
        Order::Write(at) => Kind::Write(position(*at)),
        Order::Pass(at) => Kind::Pass(position(*at)),
        Order::Stop => Kind::Stop(wire::Nothing {}),
        Order::Forget => Kind::Forget(wire::Nothing {}),
        Order::Explain => Kind::Explain(wire::Nothing {}),
        Order::Copy(task) => {
            let CopyTask { serial, ref span, ts, may_repeat, rate_limit, .. } = **task;
            let (table, KeyRange { start: start_key, end: end_key }) = (span.table().0, span.range());
            Kind::Copy(wire::CopyTask { serial, table, start_key, end_key, ts: ts.0, may_repeat, rate_limit })
        }
        _ => {
            tracing::error!(?order, "this order has no form on the wire");
            return None;
        }
    })
}

fn start(span: &Span, from: Position, partial: Option<&PartialScan>, replay_until: Ts) -> wire::Start {
    let KeyRange { start, end } = if span.is_whole() { KeyRange::default() } else { span.range() };
    wire::Start {
        table: span.table().0,
        start_key: start,
        end_key: end,
        from: Some(position(from)),
        partial: partial.map(partial_scan),
        replay_until: replay_until.0,
    }
}

impl Outgoing for Reports {
    fn content(&self) -> Content {
        let Self { node, epoch, statuses, copies, blockers, traffic, received, last_commit, failure, .. } = self;
        let mut scopes = Scopes::default();
        let statuses =
            statuses.iter().map(|status| wire::Status { dispatcher: status.id.0, stage: scopes.stage(status) });
        let statuses = statuses.collect();
        let blockers = blockers.iter().map(|(id, blocker)| wire::Blocker {
            dispatcher: id.0,
            kind: blocker.kind.number(),
            what: blocker.what.clone(),
            waited_nanos: blocker.waited.as_nanos().try_into().unwrap_or(u64::MAX),
        });
        let copies =
            copies.iter().cloned().map(|CopyStatus { copier, serial, rest, rows, rows_left, is_writing, .. }| {
                wire::CopyStatus { copier: copier.0, serial, rest, rows, rows_left, is_writing }
            });
        let failure = failure.as_ref().map(|error| {
            let mut message = error.to_string();
            message.truncate(message.floor_char_boundary(MAX_FAILURE));
            wire::Failure { kind: error.kind().number(), message }
        });
        Content::Reports(wire::Reports {
            node: node.to_string(),
            epoch: epoch.0,
            statuses,
            scopes: scopes.encoded,
            copies: copies.collect(),
            blockers: blockers.collect(),
            traffic: traffic.iter().map(|&(id, bytes)| wire::Traffic { dispatcher: id.0, bytes }).collect(),
            received: received.0,
            last_commit: last_commit.0,
            failure,
        })
    }

    fn halve(&mut self) -> Option<Self> {
        fn take<T>(items: &mut Vec<T>, wanted: &mut usize) -> Vec<T> {
            let taken = items.split_off(items.len().saturating_sub(*wanted));
            *wanted -= taken.len();
            taken
        }
        let mut half = (self.statuses.len() + self.copies.len() + self.blockers.len() + self.traffic.len()) / 2;
        (half > 0).then(|| {
            let mut second = Self::new(self.node.clone(), self.epoch);
            second.traffic = take(&mut self.traffic, &mut half);
            second.blockers = take(&mut self.blockers, &mut half);
            second.copies = take(&mut self.copies, &mut half);
            second.statuses = take(&mut self.statuses, &mut half);
            (second.received, second.last_commit) = (self.received, self.last_commit);
            second.failure.clone_from(&self.failure);
            second
        })
    }
}

/// The scopes of one message. Every table of a wide barrier reports the whole scope, which is encoded once.
#[derive(Default)]
struct Scopes<'a> {
    encoded: Vec<wire::Scope>,
    by_tables: HashMap<&'a [TableId], u32>,
    /// Saves reading a list again for each status that shares it.
    by_address: HashMap<*const [TableId], u32>,
}

impl<'a> Scopes<'a> {
    fn stage(&mut self, status: &'a Status) -> Option<wire::status::Stage> {
        use wire::status::Stage as Wire;
        let flushed = position(status.flushed);
        Some(match &status.stage {
            Stage::Running => Wire::Running(flushed),
            Stage::Waiting(barrier) => Wire::Waiting(self.barrier(barrier, flushed)),
            Stage::Writing(barrier) => Wire::Writing(self.barrier(barrier, flushed)),
            Stage::Stopped(at) => {
                Wire::Stopped(wire::Stopped { partial: at.as_deref().map(partial_scan), flushed: Some(flushed) })
            }
            stage => {
                tracing::error!(?stage, "this stage has no form on the wire");
                return None;
            }
        })
    }

    fn barrier(&mut self, barrier: &'a Barrier, flushed: wire::Position) -> wire::Barrier {
        let scope = match &barrier.scope {
            Scope::All => None,
            Scope::Tables(tables) => Some(self.index(tables)),
        };
        wire::Barrier { position: Some(position(barrier.position)), scope, flushed: Some(flushed) }
    }

    fn index(&mut self, tables: &'a [TableId]) -> u32 {
        *self.by_address.entry(tables).or_insert_with(|| {
            *self.by_tables.entry(tables).or_insert_with(|| {
                let steps = tables.iter().scan(0, |last, id| Some(id.0.wrapping_sub(std::mem::replace(last, id.0))));
                self.encoded.push(wire::Scope { steps: steps.collect() });
                self.encoded.len() as u32 - 1
            })
        })
    }
}

fn position(position: Position) -> wire::Position {
    wire::Position { ts: position.ts.0, phase: position.phase.number() }
}

fn partial_scan(PartialScan { after, pass, .. }: &PartialScan) -> wire::PartialScan {
    wire::PartialScan {
        commit_ts: after.commit_ts.0,
        start_ts: after.start_ts.0,
        kind: after.kind.number(),
        key: after.key.clone(),
        pass: pass.number(),
    }
}
