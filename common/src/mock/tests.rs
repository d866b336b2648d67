use std::sync::Arc;

use parking_lot::Mutex;

use super::*;
use crate::codec::{Key, databases_range, tables_range};
use crate::job::{JOB_META_COLUMN, JOB_TABLE, Job, job_meta};
use crate::schema::{TableBuilder, TableName, TableSchema};
use crate::*;

const TABLE: TableId = TableId(7);

fn item() -> TableBuilder {
    TableBuilder::new(TABLE.0, "shop", "item").columns(&["name varchar(9)", "id int"]).primary_key(&["id"])
}

/// The insert of the row whose id is its commit ts.
fn insert(ts: u64) -> RawChange {
    row_change(&item().build(), Ts(ts), None, Some(&["tea", &ts.to_string()]))
}

fn feed() -> ChangefeedId {
    "feed".parse().unwrap()
}

#[derive(Default)]
struct Heard {
    progress: Mutex<Vec<ReadProgress>>,
    changes: Mutex<Vec<RawChange>>,
}

impl StoreListener for Heard {
    fn advanced(&self, progress: &[ReadProgress]) {
        self.progress.lock().extend(progress);
    }

    fn failed(&self, _: ReaderId, error: Error) {
        panic!("{error}");
    }
}

#[async_trait]
impl ChangeConsumer for Heard {
    async fn changes(&self, changes: Vec<(SubscriptionId, RawChange)>) {
        self.changes.lock().extend(changes.into_iter().map(|(_, change)| change));
    }

    async fn resolved(&self, _: Vec<(SubscriptionId, Ts)>) {}

    async fn failed(&self, _: SubscriptionId, error: Error) {
        panic!("{error}");
    }
}

#[test]
fn rows_read_back_as_they_were_spelled() {
    let (table, before, after) = (item().build(), ["NULL", "-3"], ["tea", "-3"]);
    let batch = row_batch(&table, &[row_change(&table, Ts(5), Some(&before), Some(&after))]);
    let change = batch.last().unwrap();
    assert!(change.before().unwrap().get(0).is_null());
    assert_eq!([change.before(), change.after()].map(|row| row_texts(row.unwrap())), [before, after]);
}

#[test]
#[should_panic(expected = "a delete and an insert")]
fn update_of_the_primary_key_is_not_one_change() {
    row_change(&item().build(), Ts(5), Some(&["tea", "1"]), Some(&["tea", "2"]));
}

#[tokio::test]
async fn upstream_shows_a_ddl_in_its_job_table_and_in_later_snapshots() {
    let (upstream, heard) = (FakeUpstream::default(), Arc::new(Heard::default()));
    upstream.add_table(&item());
    let start = upstream.pd.gc_bound();
    let jobs = upstream.source.open(heard.clone());
    jobs.subscribe(vec![Subscription::new(SubscriptionId(1), Span::whole(JOB_TABLE), start)]).await.unwrap();

    let ts = upstream.run_ddl(ActionType::ADD_COLUMN, "ALTER TABLE item ADD n int", &item().column("n int")).await;

    let row = heard.changes.lock().remove(0);
    let job = Job::parse_done(job_meta(&row.value, JOB_META_COLUMN).unwrap()).unwrap().unwrap();
    assert_eq!((row.commit_ts, job.action, job.table_id), (ts, ActionType::ADD_COLUMN, TABLE));
    let databases = upstream.snapshot.scan(databases_range(), start, 9).await.unwrap();
    let database = Key::decode(&databases[0].0).unwrap().as_database().unwrap();
    for (at, columns) in [(start, 2), (ts, 3)] {
        let stored = upstream.snapshot.scan(tables_range(database), at, 9).await.unwrap();
        assert_eq!(TableSchema::from_json(database, "shop", &stored[0].1, at).unwrap().columns().len(), columns);
    }
}

#[tokio::test]
async fn schema_store_applies_the_filter_and_answers_only_what_is_resolved() {
    let keyless = |id, schema| TableBuilder::new(id, schema, "log").column("n int").build();
    let store = FakeSchemaStore::new([item().build(), keyless(8, "shop"), keyless(9, "other")]);
    let filter = TableFilter::new(TableMatcher::parse(&["shop.*"], false).unwrap());
    assert_eq!(store.tables(&filter, Ts(5)).await.unwrap_err().kind(), ErrorKind::Unavailable);

    let (resolved, ()) = tokio::join!(store.wait_resolved_above(Ts(4)), async { store.resolve(Ts(5)) });

    let set = store.tables(&filter, resolved.unwrap()).await.unwrap();
    assert_eq!((set.replicated, set.ineligible), (vec![TABLE], vec![TableName::new("shop", "log")]));
    let forced = store.tables(&filter.with_force_replicate(true), Ts(5)).await.unwrap();
    assert_eq!(forced.replicated, [TABLE, TableId(8)]);
    let definitions = store.table_schemas(&[(TABLE, Ts(5)), (TableId(1), Ts(5))]).await;
    assert_eq!(definitions, Ok(vec![Some(item().build()), None]));
}

#[tokio::test]
async fn event_store_pages_in_order_and_refuses_what_was_released() {
    let (store, heard, id) = (FakeEventStore::default(), Arc::new(Heard::default()), ReaderId(1));
    store.commit([30, 12, 11, 10].map(insert).into());
    store.register(vec![Reader::new(id, Span::whole(TABLE), Ts(10))], heard.clone()).await.unwrap();
    store.resolve(Ts(20));
    assert_eq!(*heard.progress.lock(), [ReadProgress::new(id, Ts(20), Ts(12))]);

    let scan = |after| store.scan(id, after, Ts(20), 0);
    assert_eq!(scan(ChangeKey::after_commit(Ts(10))).await, Ok(ChangePage::new(vec![insert(11)], true)));
    assert_eq!(scan(insert(11).sort_key()).await, Ok(ChangePage::new(vec![insert(12)], false)));
    store.release(vec![(id, Ts(11))]).await;
    assert_eq!(scan(ChangeKey::after_commit(Ts(10))).await.unwrap_err().kind(), ErrorKind::Collected);
}

#[tokio::test]
async fn event_service_sends_resolved_rows_from_each_reset_on() {
    let (service, id) = (FakeEventService::default(), DispatcherId(1));
    service.commit(row_batch(&item().build(), &[10, 11, 12, 30].map(insert)));
    service.resolve(Ts(20));
    let mut connection = service.connect(Arc::new(Changefeed::new(feed()))).await.unwrap();
    let mut ask = async |request| {
        connection.requests.send(vec![(id, request)]).await.unwrap();
        let describe = |StreamEvent { sequence, event, .. }| match event {
            Event::Handshake(table) => format!("{sequence} {}", table.unwrap().name()),
            Event::Rows(rows) => format!("{sequence} {} to {}", rows.rows.len(), rows.cursor.position),
            other => format!("{sequence} {other:?}"),
        };
        connection.events.recv().await.unwrap().into_iter().map(describe).collect::<Vec<_>>()
    };
    let at = |ts| Position::ddl(Ts(ts));
    let reset = |n, ts| Request::Reset { registration: Registration(1), epoch: StreamEpoch(n), from: at(ts).into() };

    assert_eq!(ask(reset(1, 10)).await, ["0 Unknown"]);
    assert_eq!(ask(Request::Register { span: Span::whole(TABLE), from: at(10) }).await, ["0 Ready(Registration(1))"]);
    assert_eq!(ask(reset(1, 10)).await, ["1 `shop`.`item`", "2 2 to rows at 12", "2 Resolved(Ts(20))"]);
    assert_eq!(ask(reset(2, 11)).await, ["1 `shop`.`item`", "2 1 to rows at 12", "2 Resolved(Ts(20))"]);
}

#[tokio::test]
async fn metadata_fences_an_earlier_term_and_never_lowers_a_checkpoint() {
    let (store, feed) = (FakeMetadata::default(), feed());
    let first = store.begin_term(&feed, Ts(5)).await.unwrap();
    for checkpoint in [Ts(9), Ts(7)] {
        store.save_checkpoint(&feed, first.epoch, checkpoint).await.unwrap();
    }
    assert_eq!(store.begin_term(&feed, Ts(5)).await, Ok(Term::new(MaintainerEpoch(2), Ts(9))));
    assert_eq!(store.save_checkpoint(&feed, first.epoch, Ts(10)).await.unwrap_err().kind(), ErrorKind::Fenced);
}

#[tokio::test]
async fn transport_reaches_only_a_listener_on_its_own_node() {
    let (transport, feed) = (FakeTransport::new("here".into()), feed());
    let reports = Reports::new(transport.node(), MaintainerEpoch(1));
    let send = async |to: &str| transport.send_reports(&to.into(), &feed, reports.clone()).await.is_ok();
    assert!(!send("here").await);
    let mut mailbox = transport.clone().listen_for_reports(&feed);
    assert_eq!((send("there").await, send("here").await), (false, true));
    assert_eq!(mailbox.try_recv().as_ref(), Ok(&reports));
}
