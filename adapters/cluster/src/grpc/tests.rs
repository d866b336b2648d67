use std::time::Duration;

use prost::Message;
use tiderace_common::{
    Barrier, Blocker, BlockerKind, ChangeKey, ChangeKind, CopyStatus, CopyTask, Cursor, DispatcherId, ErrorKind,
    KeyRange, MaintainerEpoch, Order, PartialScan, Phase, Position, ScanPass, Scope, Span, Stage, Status, TableId, Ts,
};

use super::numbering::Numbered;
use super::refusal::Refusal;
use super::*;
use crate::proto::control as wire;
use crate::proto::control::envelope::Content;

fn feed() -> ChangefeedId {
    "feed".parse().unwrap()
}

fn every<T: Numbered>() -> impl Iterator<Item = T> {
    T::ALL.iter().copied()
}

fn partial_scans() -> impl Iterator<Item = Option<Box<PartialScan>>> {
    let scans = every().zip(every()).map(|(kind, pass)| {
        let after = ChangeKey { commit_ts: Ts(9), start_ts: Ts(8), kind, key: "t\0key".into() };
        Some(Box::new(PartialScan::new(after, pass)))
    });
    scans.chain([None])
}

fn orders(orders: impl IntoIterator<Item = Order>) -> Orders {
    let orders = (1..).map(DispatcherId).zip(orders).collect();
    Orders::new(MaintainerEpoch(3), DispatcherId(1), Ts::MAX, orders)
}

fn reports(stages: impl IntoIterator<Item = Stage>) -> Reports {
    let status = |(id, stage)| Status::new(DispatcherId(id), Position::ddl(Ts(id)), stage);
    Reports::new("n".into(), MaintainerEpoch(3)).with_statuses((1..).zip(stages).map(status).collect())
}

fn every_order() -> Orders {
    let whole = Span::whole(TableId(100)).range();
    let middle = [&whole.start[..], b"\x80"].concat();
    let spans = [
        Span::whole(TableId::TRIGGER),
        Span::whole(TableId(i64::MAX)),
        Span::part(TableId(100), KeyRange::new(whole.start, middle.clone())),
        Span::part(TableId(100), KeyRange::new(middle, whole.end)),
    ];
    let (position, replay_until) = (Position::syncpoint(Ts(7)), Ts(11));
    let starts = spans.clone().map(|span| Order::start(span, position, replay_until));
    let resume = |(span, partial)| Order::resume(span, Cursor { position, partial }, replay_until);
    let barriers =
        every().map(|phase| Position { ts: Ts(5), phase }).flat_map(|at| [Order::Write(at), Order::Pass(at)]);
    let copy = |span| {
        let mut task = CopyTask::new(2, span, Ts(5));
        (task.may_repeat, task.rate_limit) = (true, 9);
        Order::Copy(Box::new(task))
    };
    let others = barriers.chain([Order::Stop, Order::Forget, Order::Explain]).chain(spans.clone().map(copy));
    orders(spans.into_iter().zip(partial_scans()).map(resume).chain(starts).chain(others))
}

fn every_report() -> Reports {
    let scopes = [Scope::All, Scope::of([]), Scope::of([0, 7, 8].map(TableId)), Scope::of([i64::MIN, 1].map(TableId))];
    let barriers = scopes.map(|scope| Barrier::new(Position::ddl(Ts(5)), scope));
    let at_barriers = barriers.into_iter().flat_map(|at| [Stage::Waiting(at.clone()), Stage::Writing(at)]);
    let blocker = |kind| (DispatcherId(2), Blocker::new(kind, "région 7", Duration::from_nanos(1_234_567_891)));
    let copy = |(rest, rows_left)| {
        let mut status = CopyStatus::new(DispatcherId(1), 2, rest, 3);
        (status.rows_left, status.is_writing) = (rows_left, true);
        status
    };
    let mut reports = reports(at_barriers.chain(partial_scans().map(Stage::Stopped)).chain([Stage::Running]));
    reports.copies = [(None, Some(0)), (Some("t\0key".into()), None)].map(copy).into();
    reports.blockers = every().map(blocker).collect();
    reports.traffic = vec![(DispatcherId(1), 0), (DispatcherId(u64::MAX), u64::MAX)];
    (reports.received, reports.last_commit) = (Ts(20), Ts(19));
    reports
}

fn round_trip(message: impl Outgoing) -> Vec<Incoming> {
    let arrive = |envelope: bytes::Bytes| {
        assert!(envelope.len() <= MAX_ENVELOPE);
        let (changefeed, message) = decode::envelope(&envelope).unwrap();
        assert_eq!(changefeed, feed());
        message
    };
    encode::envelopes(&feed(), message).unwrap().into_iter().map(arrive).collect()
}

#[test]
fn every_kind_of_message_arrives_as_it_was_sent() {
    assert_eq!(round_trip(every_order()), [Incoming::Orders(every_order())]);
    for failure in every().map(|kind| Some(Error::new(kind, "the sink is down"))).chain([None]) {
        let mut reports = every_report();
        reports.failure = failure;
        assert_eq!(round_trip(reports.clone()), [Incoming::Reports(reports)]);
    }
}

/// The samples are what release 0.1.0 sends, and never change. Leave a later kind out of this comparison.
#[test]
fn messages_of_the_first_release_keep_their_meaning() {
    let read = |sample: &[u8]| decode::envelope(sample).unwrap();
    assert_eq!(read(include_bytes!("samples/orders-1.bin")), (feed(), Incoming::Orders(every_order())));
    assert_eq!(read(include_bytes!("samples/reports-1.bin")), (feed(), Incoming::Reports(every_report())));
}

/// The samples cannot show this: what they are compared with follows the same lists.
#[test]
fn kinds_of_the_first_release_keep_their_numbers() {
    use BlockerKind::{Backlog, Ddl, Disk, Lock, Memory, Metadata, Pd, Region, Sink, Startup};
    use ErrorKind::{Collected, Corrupt, Fenced, Invalid, Unavailable, Unsupported};
    assert!(Phase::ALL.starts_with(&[Phase::Dml, Phase::Ddl, Phase::Syncpoint]));
    assert!(ChangeKind::ALL.starts_with(&[ChangeKind::Delete, ChangeKind::Update, ChangeKind::Insert]));
    assert!(ScanPass::ALL.starts_with(&[ScanPass::First, ScanPass::FirstWithSplits, ScanPass::Second]));
    assert!(ErrorKind::ALL.starts_with(&[Unavailable, Invalid, Collected, Corrupt, Unsupported, Fenced]));
    let blockers = [Pd, Region, Lock, Disk, Memory, Startup, Backlog, BlockerKind::Barrier, Ddl, Sink, Metadata];
    assert!(BlockerKind::ALL.starts_with(&blockers));
}

/// Decodes `message` as a newer release might have sent it. A variant that is not known reads as an empty oneof.
fn altered(message: impl Outgoing, alter: impl FnOnce(&mut Content)) -> Result<Incoming, Refusal> {
    let mut content = message.content();
    alter(&mut content);
    let envelope = wire::Envelope { changefeed: feed().to_string(), content: Some(content) };
    decode::envelope(&envelope.encode_to_vec()).map(|(_, message)| message)
}

fn altered_orders(alter: fn(&mut wire::Orders)) -> Result<Incoming, Refusal> {
    altered(every_order(), |content| {
        let Content::Orders(orders) = content else { panic!("these are reports") };
        alter(orders);
    })
}

fn altered_reports(alter: fn(&mut wire::Reports)) -> Result<Incoming, Refusal> {
    altered(every_report(), |content| {
        let Content::Reports(reports) = content else { panic!("these are orders") };
        alter(reports);
    })
}

#[test]
fn whatever_only_a_newer_release_knows_is_refused_by_name() {
    fn resume(orders: &mut wire::Orders) -> &mut wire::Start {
        let Some(wire::order::Kind::Resume(start)) = &mut orders.orders[0].kind else { panic!("another order") };
        start
    }
    for (outcome, name) in [
        (altered_orders(|it| it.orders[1].kind = None), "an order"),
        (altered_orders(|it| resume(it).from.as_mut().unwrap().phase = 99), "a phase"),
        (altered_orders(|it| resume(it).partial.as_mut().unwrap().kind = 99), "a kind of change"),
        (altered_orders(|it| resume(it).partial.as_mut().unwrap().pass = 99), "a pass of a scan"),
        (altered_reports(|it| it.statuses[1].stage = None), "a stage"),
        (decode::envelope(b"\x0a\x04feed\x7a\x00").map(|(_, message)| message), "a kind of content"),
    ] {
        assert_eq!(outcome, Err(Refusal::Unknown(name)));
    }
}

#[test]
fn blocker_of_an_unknown_kind_keeps_its_text_and_the_statuses_beside_it() {
    let mut expected = every_report();
    expected.blockers[1].1.kind = BlockerKind::Backlog;
    assert_eq!(altered_reports(|it| it.blockers[1].kind = 99), Ok(Incoming::Reports(expected)));
}

#[test]
fn failure_of_an_unknown_kind_still_arrives_and_says_so() {
    let arrived = altered_reports(|it| it.failure = Some(wire::Failure { kind: 99, message: "no room".into() }));
    let Ok(Incoming::Reports(Reports { failure: Some(error), .. })) = arrived else { panic!("{arrived:?}") };
    assert_eq!(error, Error::unavailable("no room (an error of kind 99, which only a newer release knows)"));
}

#[tokio::test(start_paused = true)]
async fn lasting_refusal_is_logged_at_once_and_then_every_ten_seconds() {
    let (pace, mut logged) = (LogPace::default(), Vec::new());
    for second in 0..25 {
        logged.extend(pace.is_due().then_some(second));
        tokio::time::advance(Duration::from_secs(1)).await;
    }
    assert_eq!(logged, [0, 10, 20]);
}

#[test]
fn scope_is_encoded_once_and_shared_again_on_arrival() {
    let scope = || Scope::of((1..=2000).map(TableId));
    let waiting = |scope| Stage::Waiting(Barrier::new(Position::ddl(Ts(5)), scope));
    let shared = reports(std::iter::repeat_n(scope(), 2000).chain([scope()]).map(waiting));
    let unscoped = reports(std::iter::repeat_n(Scope::All, 2001).map(waiting));
    // A byte for each table, and two for each status.
    assert!(reports_size(&shared) - reports_size(&unscoped) < 6100);

    let [Incoming::Reports(arrived)] = &round_trip(shared)[..] else { panic!("it was cut") };
    let Stage::Waiting(Barrier { scope: Scope::Tables(tables), .. }) = &arrived.statuses[0].stage else { panic!() };
    assert_eq!((tables.len(), Arc::strong_count(tables)), (2000, 2001));
}

#[test]
fn large_messages_are_cut_and_lose_nothing() {
    let key = [&Span::whole(TableId(1)).range().start[..], &[7; 3000]].concat();
    let span = Span::part(TableId(1), KeyRange::new(key, ""));
    let sent = orders(vec![Order::start(span, Position::ddl(Ts(5)), Ts(6)); 3001]);
    assert!(orders_size(&sent) > 2 * MAX_MESSAGE_SIZE);
    let mut joined = orders([]);
    for part in round_trip(sent.clone()) {
        let Incoming::Orders(mut part) = part else { panic!() };
        joined.orders.append(&mut part.orders);
        assert_eq!(part, orders([]));
    }
    assert!(joined == sent);

    let mut sent = every_report();
    sent.blockers.iter_mut().for_each(|(_, blocker)| blocker.what = "x".repeat(1 << 20));
    let mut joined = sent.clone();
    (joined.statuses, joined.blockers, joined.traffic) = Default::default();
    for part in round_trip(sent.clone()) {
        let Incoming::Reports(part) = part else { panic!() };
        assert_eq!((part.epoch, part.received), (sent.epoch, sent.received));
        joined.statuses.extend(part.statuses);
        joined.blockers.extend(part.blockers);
        joined.traffic.extend(part.traffic);
    }
    assert!(joined == sent);
}

#[test]
fn one_item_past_the_limit_is_refused_but_a_long_failure_arrives() {
    let mut large = reports([]);
    large.blockers = every_report().blockers.split_off(10);
    large.blockers[0].1.what = "x".repeat(MAX_MESSAGE_SIZE);
    assert_eq!(encode::envelopes(&feed(), large).unwrap_err().kind(), ErrorKind::Invalid);

    let mut failed = reports([]);
    failed.failure = Some(Error::invalid("€".repeat(MAX_MESSAGE_SIZE)));
    let [Incoming::Reports(arrived)] = &round_trip(failed)[..] else { panic!("it was cut") };
    assert!(arrived.failure.as_ref().unwrap().to_string().starts_with("€€"));
}

#[test]
fn damaged_envelopes_are_refused_or_read_without_a_panic() {
    let whole = [encode::envelopes(&feed(), every_order()), encode::envelopes(&feed(), every_report())];
    for envelope in whole.into_iter().flat_map(Result::unwrap) {
        let mut refused = 0;
        for at in 0..envelope.len() {
            assert!(decode::envelope(&envelope[..at]).is_err());
            for byte in [0, 1, 9, 0x7f, 0x80, 0xff] {
                let mut damaged = envelope.to_vec();
                damaged[at] = byte;
                refused += usize::from(decode::envelope(&damaged).is_err());
            }
        }
        assert!(refused > envelope.len());
    }
}
