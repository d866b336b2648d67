//! Plays a dispatcher: opens one table's stream, and reads its decoded rows up to a resolved ts.

use std::sync::Arc;
use std::time::Duration;

use tiderace_common::mock::{FakeEventStore, FakeSchemaStore, row_change, row_texts};
use tiderace_common::schema::TableBuilder;
use tiderace_common::{Changefeed, DispatcherId, Event, EventService, Position, Request, Span, StreamEpoch, Ts};
use tiderace_eventservice::{BrokerOptions, EventBroker};
use tokio::time::timeout;

const ID: DispatcherId = DispatcherId(1);
const START: Position = Position::ddl(Ts(1));
const RESOLVED: Ts = Ts(30);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let item = TableBuilder::new(100, "shop", "item").columns(&["id int", "name text"]).primary_key(&["id"]).build();
    let (changes, schemas) = (FakeEventStore::default(), FakeSchemaStore::new([item.clone()]));
    changes.commit(vec![
        row_change(&item, Ts(10), None, Some(&["1", "tea"])),
        row_change(&item, Ts(20), Some(&["1", "tea"]), Some(&["1", "green tea"])),
    ]);
    changes.resolve(RESOLVED);
    schemas.resolve(RESOLVED);

    let broker = EventBroker::new(Arc::new(changes), Arc::new(schemas), BrokerOptions::default());
    let mut connection = broker.connect(Arc::new(Changefeed::new("example".parse()?))).await?;
    connection.requests.send(vec![(ID, Request::register(Span::whole(item.id()), START))]).await?;

    // Nothing is lost here. A real dispatcher also resends, checks sequence numbers and sends heartbeats.
    let (mut written, mut resolved) = (Vec::new(), Ts::ZERO);
    while resolved < RESOLVED {
        for sent in timeout(Duration::from_secs(30), connection.events.recv()).await?.ok_or("the broker has gone")? {
            match sent.event {
                Event::Ready(registration) => {
                    let reset = Request::reset(registration, StreamEpoch(1), START.into());
                    connection.requests.send(vec![(ID, reset)]).await?;
                }
                Event::Handshake(_) => println!("the stream is open"),
                Event::Rows(event) => {
                    for change in event.rows.iter() {
                        let (before, after) = (change.before().map(row_texts), change.after().map(row_texts));
                        println!("at {}: {before:?} -> {after:?}", change.commit_ts());
                        written.extend(after);
                    }
                }
                Event::Resolved(ts) => resolved = ts,
                other => return Err(format!("unexpected {other:?}").into()),
            }
        }
    }
    println!("resolved up to {resolved}");
    assert_eq!(written, [["1", "tea"], ["1", "green tea"]]);
    Ok(())
}
