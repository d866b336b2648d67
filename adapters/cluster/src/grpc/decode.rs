//! Control messages as they are received.

use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use tiderace_common::{
    Barrier, Blocker, BlockerKind, ChangeKey, ChangefeedId, CopyStatus, CopyTask, Cursor, DispatcherId, Error,
    KeyRange, MaintainerEpoch, Order, Orders, PartialScan, Position, Reports, Scope, Span, Stage, Status, TableId, Ts,
};

use super::numbering::Numbered;
use super::refusal::Refusal::{self, Malformed, Unknown};
use crate::proto::control as wire;
use crate::proto::control::envelope::Content;

type Result<T> = std::result::Result<T, Refusal>;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Incoming {
    Orders(Orders),
    Reports(Reports),
}

pub(super) fn envelope(encoded: &[u8]) -> Result<(ChangefeedId, Incoming)> {
    // From a slice, so that a key that is kept is a copy and does not keep its whole batch.
    let wire::Envelope { changefeed, content } = wire::Envelope::decode(encoded).or(Err(Malformed))?;
    let changefeed = changefeed.parse().or(Err(Malformed))?;
    let message = match content.ok_or(Unknown("a kind of content"))? {
        Content::Orders(content) => Incoming::Orders(orders(content)?),
        Content::Reports(content) => Incoming::Reports(reports(content)?),
    };
    Ok((changefeed, message))
}

fn orders(wire::Orders { epoch, start_floor, checkpoint, orders }: wire::Orders) -> Result<Orders> {
    let orders = orders.into_iter().map(order).collect::<Result<_>>()?;
    Ok(Orders::new(MaintainerEpoch(epoch), DispatcherId(start_floor), Ts(checkpoint), orders))
}

fn order(wire::Order { dispatcher, kind }: wire::Order) -> Result<(DispatcherId, Order)> {
    use wire::order::Kind;
    let order = match kind.ok_or(Unknown("an order"))? {
        Kind::Start(wire::Start { table, start_key, end_key, from, replay_until, .. }) => {
            Order::start(span(table, start_key, end_key), position(from)?, Ts(replay_until))
        }
        Kind::Resume(wire::Start { table, start_key, end_key, from, partial, replay_until }) => Order::resume(
            span(table, start_key, end_key),
            Cursor { position: position(from)?, partial: partial.map(partial_scan).transpose()? },
            Ts(replay_until),
        ),
        Kind::Write(at) => Order::Write(position(Some(at))?),
        Kind::Pass(at) => Order::Pass(position(Some(at))?),
        Kind::Stop(_) => Order::Stop,
        Kind::Forget(_) => Order::Forget,
        Kind::Explain(_) => Order::Explain,
        Kind::Copy(wire::CopyTask { serial, table, start_key, end_key, ts, may_repeat, rate_limit }) => {
            let mut task = CopyTask::new(serial, span(table, start_key, end_key), Ts(ts));
            (task.may_repeat, task.rate_limit) = (may_repeat, rate_limit);
            Order::Copy(Box::new(task))
        }
    };
    Ok((DispatcherId(dispatcher), order))
}

fn span(table: i64, start: Bytes, end: Bytes) -> Span {
    match start.is_empty() && end.is_empty() {
        true => Span::whole(TableId(table)),
        false => Span::part(TableId(table), KeyRange { start, end }),
    }
}

fn reports(reports: wire::Reports) -> Result<Reports> {
    let wire::Reports { node, epoch, statuses, scopes, blockers, traffic, received, last_commit, failure, copies } =
        reports;
    let scopes: Vec<_> = scopes.iter().map(scope).collect();
    let mut reports = Reports::new(node.as_str().into(), MaintainerEpoch(epoch));
    reports.statuses = statuses.into_iter().map(|it| status(it, &scopes)).collect::<Result<_>>()?;
    reports.copies = copies.into_iter().map(copy_status).collect();
    reports.blockers = blockers.into_iter().map(blocker).collect();
    reports.traffic = traffic.into_iter().map(|it| (DispatcherId(it.dispatcher), it.bytes)).collect();
    (reports.received, reports.last_commit) = (Ts(received), Ts(last_commit));
    reports.failure = failure.map(error);
    Ok(reports)
}

fn copy_status(wire::CopyStatus { copier, serial, rest, rows, rows_left, is_writing }: wire::CopyStatus) -> CopyStatus {
    let mut status = CopyStatus::new(DispatcherId(copier), serial, rest, rows);
    (status.rows_left, status.is_writing) = (rows_left, is_writing);
    status
}

/// One of an unknown kind keeps its text. Refusing it would hide a stall's cause, and lose the statuses beside it.
fn blocker(wire::Blocker { dispatcher, kind, what, waited_nanos }: wire::Blocker) -> (DispatcherId, Blocker) {
    let kind = Numbered::numbered(kind).unwrap_or(BlockerKind::Backlog);
    (DispatcherId(dispatcher), Blocker::new(kind, what, Duration::from_nanos(waited_nanos)))
}

/// Refusing a failure would hide it. One of an unknown kind restarts the changefeed, which is always safe.
fn error(wire::Failure { kind, message }: wire::Failure) -> Error {
    match Numbered::numbered(kind) {
        Ok(kind) => Error::new(kind, message),
        Err(_) => {
            Error::unavailable(format_args!("{message} (an error of kind {kind}, which only a newer release knows)"))
        }
    }
}

fn scope(scope: &wire::Scope) -> Scope {
    Scope::of(scope.steps.iter().scan(0_i64, |id, step| {
        *id = id.wrapping_add(*step);
        Some(TableId(*id))
    }))
}

fn status(wire::Status { dispatcher, stage }: wire::Status, scopes: &[Scope]) -> Result<Status> {
    use wire::status::Stage as Wire;
    let barrier = |at: wire::Barrier| {
        let scope = at.scope.map_or(Some(&Scope::All), |index| scopes.get(index as usize)).ok_or(Malformed)?;
        Ok(Barrier::new(position(at.position)?, scope.clone()))
    };
    let (flushed, stage) = match stage.ok_or(Unknown("a stage"))? {
        Wire::Running(flushed) => (Some(flushed), Stage::Running),
        Wire::Waiting(at) => (at.flushed, Stage::Waiting(barrier(at)?)),
        Wire::Writing(at) => (at.flushed, Stage::Writing(barrier(at)?)),
        Wire::Stopped(at) => (at.flushed, Stage::Stopped(at.partial.map(partial_scan).transpose()?)),
    };
    Ok(Status::new(DispatcherId(dispatcher), position(flushed)?, stage))
}

fn position(position: Option<wire::Position>) -> Result<Position> {
    let wire::Position { ts, phase } = position.ok_or(Malformed)?;
    Ok(Position { ts: Ts(ts), phase: Numbered::numbered(phase)? })
}

fn partial_scan(
    wire::PartialScan { commit_ts, start_ts, kind, key, pass }: wire::PartialScan,
) -> Result<Box<PartialScan>> {
    let after = ChangeKey { commit_ts: Ts(commit_ts), start_ts: Ts(start_ts), kind: Numbered::numbered(kind)?, key };
    Ok(Box::new(PartialScan::new(after, Numbered::numbered(pass)?)))
}
