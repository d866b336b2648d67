//! Register, Ready, reset and handshake.

use std::time::Duration;

use tiderace_common::*;
use tokio::sync::Semaphore;

use crate::world::{Client, ID, TABLE, World, change, changefeed};

#[tokio::test(start_paused = true)]
async fn reset_is_answered_at_once_though_the_event_store_never_notifies() {
    let (_, broker) = World::new(vec![], 50).broker(1, 1 << 20);
    let mut client = Client::open(&broker, changefeed("a")).await;
    // The last reset goes to where the stream already is, so there is nothing new to resolve.
    for (epoch, from) in [(2, 10), (3, 50), (4, 50)] {
        let resolved = client.next().await;
        assert!(matches!(resolved, StreamEvent { sequence: 1, event: Event::Resolved(Ts(50)), .. }), "{resolved:?}");
        client.reset(epoch, Position::ddl(Ts(from)).into()).await;
    }
    assert!(matches!(client.next().await.event, Event::Resolved(Ts(50))));
}

#[tokio::test(start_paused = true)]
async fn with_every_scan_worker_busy_100_000_resets_get_their_handshake_and_their_scan() {
    const COUNT: usize = 100_000;
    let mut world = World::new(vec![change((5, 6), 1, None, Some((1, 1)))], 50);
    world.scans = Semaphore::new(0);
    let (world, broker) = world.broker(1, 1 << 20);
    let mut busy = Client::open(&broker, changefeed("busy")).await;
    while busy.try_next().await.is_some() {}
    assert_eq!(world.log.lock().scans_begun, 1);

    let mut client = Client::connect(&broker, changefeed("many")).await;
    let from = Position::ddl(Ts(1));
    let register = |id| (DispatcherId(id as u64), Request::register(Span::whole(TABLE), from));
    client.connection.requests.send((0..COUNT).map(register).collect()).await.unwrap();
    let mut resets = Vec::new();
    while let Some(StreamEvent { dispatcher, event: Event::Ready(registration), .. }) = client.try_next().await {
        resets.push((dispatcher, Request::reset(registration, StreamEpoch(1), from.into())));
    }
    // No event is read meanwhile, and there are far more batches than either queue holds.
    for batch in resets.chunks(100) {
        let sent = tokio::time::timeout(Duration::from_millis(1), client.connection.requests.send(batch.to_vec()));
        sent.await.expect("the broker takes requests").unwrap();
    }
    let mut handshakes = vec![0; COUNT];
    while let Some(event) = client.try_next().await {
        handshakes[event.dispatcher.0 as usize] += usize::from(matches!(event.event, Event::Handshake(_)));
    }
    assert!(handshakes.iter().all(|count| *count == 1));
    assert_eq!(world.log.lock().scans_begun, 1, "the only worker is still busy");

    world.scans.add_permits(10 * COUNT);
    let mut rows = vec![0; COUNT];
    while let Some(event) = client.try_next().await {
        rows[event.dispatcher.0 as usize] += usize::from(matches!(event.event, Event::Rows(_)));
    }
    assert!(rows.iter().all(|count| *count == 1));
}

#[tokio::test(start_paused = true)]
async fn nothing_flows_before_a_reset_and_ready_is_repeated() {
    let (_, broker) = World::new(vec![change((5, 6), 1, None, Some((1, 1)))], 50).broker(1, 1 << 20);
    let mut client = Client::connect(&broker, changefeed("a")).await;
    client.register().await;
    assert!(client.try_next().await.is_none());
    let repeated = client.connection.events.recv().await.unwrap();
    assert!(matches!(repeated[..], [StreamEvent { epoch: StreamEpoch(0), event: Event::Ready(_), .. }]));
}

#[tokio::test(start_paused = true)]
async fn reset_of_an_old_epoch_is_ignored_and_of_another_registration_refused() {
    let (_, broker) = World::new(vec![], 50).broker(1, 1 << 20);
    let mut client = Client::open(&broker, changefeed("a")).await;
    client.next().await;
    let from = Cursor::from(Position::ddl(Ts(1)));
    client.send(Request::reset(client.registration, StreamEpoch(1), from.clone())).await;
    assert!(client.try_next().await.is_none());
    client.send(Request::reset(Registration(99), StreamEpoch(7), from)).await;
    assert!(matches!(client.next().await, StreamEvent { epoch: StreamEpoch(7), event: Event::Unknown, .. }));
}

#[tokio::test(start_paused = true)]
async fn registration_is_all_or_nothing() {
    let (world, broker) = World::new(vec![], 50).broker(1, 1 << 20);
    let mut client = Client::connect(&broker, changefeed("a")).await;
    client.send(Request::register(Span::whole(TABLE), Position::ddl(Ts::ZERO))).await;
    assert!(matches!(client.next().await.event, Event::Failed(error) if error.kind() == ErrorKind::Collected));

    world.log.lock().failing_registrations = 1;
    client.send(Request::register(Span::whole(TABLE), Position::ddl(Ts(1)))).await;
    assert!(client.try_next().await.is_none());
    assert!(world.log.lock().listeners.is_empty());
    client.register().await;
    client.reset(1, Position::ddl(Ts(1)).into()).await;
}

#[tokio::test(start_paused = true)]
async fn registration_that_fails_once_in_the_schema_store_draws_no_ready_and_can_be_repeated() {
    let (world, broker) = World::new(vec![], 50).broker(1, 1 << 20);
    let mut client = Client::connect(&broker, changefeed("a")).await;
    world.log.lock().failing_pins = 1;
    client.send(Request::register(Span::whole(TABLE), Position::ddl(Ts(1)))).await;
    assert!(client.try_next().await.is_none());
    assert!(world.log.lock().listeners.is_empty());
    client.register().await;
    client.reset(1, Position::ddl(Ts(1)).into()).await;
}

#[tokio::test(start_paused = true)]
async fn slowest_reader_holds_the_schema_history_until_it_leaves() {
    let (world, broker) = World::new(vec![], 50).broker(1, 1 << 20);
    let pinned_after_a_sweep = async || {
        tokio::time::sleep(Duration::from_secs(3)).await;
        world.log.lock().pins.iter().filter_map(|pin| Some(*pin.upgrade()?.lock())).min()
    };
    let (client, slow) = (Client::open(&broker, changefeed("a")).await, DispatcherId(2));
    let register = Request::register(Span::whole(TABLE), Position::ddl(Ts(20)));
    client.connection.requests.send(vec![(slow, register)]).await.unwrap();
    assert_eq!(pinned_after_a_sweep().await, Some(Ts(1)));
    client.send(Request::heartbeat(StreamEpoch(1), Position::ddl(Ts(40)))).await;
    assert_eq!(pinned_after_a_sweep().await, Some(Ts(20)));
    client.connection.requests.send(vec![(slow, Request::Remove)]).await.unwrap();
    assert_eq!(pinned_after_a_sweep().await, Some(Ts(40)));
}

#[tokio::test(start_paused = true)]
async fn heartbeat_releases_only_what_its_epoch_has_delivered() {
    let (world, broker) = World::new(vec![], 50).broker(1, 1 << 20);
    let mut client = Client::open(&broker, changefeed("a")).await;
    client.reset(2, Position::ddl(Ts(1)).into()).await;
    for (epoch, flushed) in [(1, 40), (2, 30), (2, 90)] {
        client.send(Request::heartbeat(StreamEpoch(epoch), Position::ddl(Ts(flushed)))).await;
    }
    while client.try_next().await.is_some() {}
    assert_eq!(world.log.lock().released, [Ts(30), Ts(50)]);
}

#[tokio::test(start_paused = true)]
async fn silent_dispatcher_expires_and_is_then_told_so() {
    let (world, broker) = World::new(vec![], 50).broker(1, 1 << 20);
    let mut client = Client::open(&broker, changefeed("a")).await;
    while tokio::time::timeout(Duration::from_secs(10), client.connection.events.recv()).await.is_ok() {}
    assert_eq!(world.log.lock().unregistered, 1);
    client.send(Request::heartbeat(StreamEpoch(1), Position::ddl(Ts(1)))).await;
    let answer = client.connection.events.recv().await.unwrap();
    assert!(matches!(answer[..], [StreamEvent { dispatcher: ID, event: Event::Unknown, .. }]));
}

#[tokio::test(start_paused = true)]
async fn stream_follows_the_slower_store_and_names_it() {
    let (world, broker) = World::new(vec![], 50).broker(1, 1 << 20);
    let mut client = Client::open(&broker, changefeed("a")).await;
    client.next().await;
    let (reader, listener) = world.log.lock().listeners[0].clone();
    listener.advanced(&[ReadProgress::new(reader, Ts(70), Ts::ZERO)]);
    client.send(Request::Explain).await;
    assert!(matches!(client.next().await.event, Event::Blocked(blocker) if blocker.what.contains("the DDL stream")));

    world.schema_resolved.send_replace(Ts(90));
    assert!(matches!(client.next().await.event, Event::Resolved(Ts(70))));
    client.send(Request::Explain).await;
    assert!(
        matches!(client.next().await.event, Event::Blocked(blocker) if blocker.what == "a lock (table `shop`.`item`)")
    );

    listener.failed(reader, Error::unavailable("damaged segment"));
    assert!(matches!(client.next().await.event, Event::Failed(error) if error.to_string() == "damaged segment"));
}

#[tokio::test(start_paused = true)]
async fn explanations_do_not_put_off_the_repeat_of_a_quiet_stream() {
    let (_, broker) = World::new(vec![], 50).broker(1, 1 << 20);
    let mut client = Client::open(&broker, changefeed("a")).await;
    client.next().await;
    let mut repeats = 0;
    for _ in 0..5 {
        client.send(Request::Explain).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
        while let Some(StreamEvent { event, .. }) = client.try_next().await {
            repeats += usize::from(matches!(event, Event::Resolved(Ts(50))));
        }
    }
    assert_eq!(repeats, 1);
}

#[tokio::test(start_paused = true)]
async fn load_shows_a_stream_that_waits_for_its_scan_and_goes_with_the_connection() {
    let mut world = World::new(vec![change((2, 3), 1, None, Some((1, 1)))], 50);
    world.scans = Semaphore::new(0);
    let (world, broker) = world.broker(1, 1 << 20);
    let loads = async || {
        tokio::time::sleep(Duration::from_secs(3)).await;
        Vec::from_iter(broker.loads().iter().map(|load| (load.front.received, load.front.sent, load.memory_used > 0)))
    };
    let mut client = Client::open(&broker, changefeed("feed")).await;
    assert_eq!(loads().await, [(Some(Ts(50)), Some(Ts(1)), true)]);
    world.scans.add_permits(9);
    while client.try_next().await.is_some() {}
    assert_eq!(loads().await, [(Some(Ts(50)), Some(Ts(50)), false)]);
    drop(client);
    assert_eq!(loads().await, []);
}
