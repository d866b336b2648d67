//! Rows and batches at the limits of their topics.

use std::fs;
use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};

use super::rig::{Rig, events, noise, row_events, text};
use crate::e2e::cases::same;

const LIMIT: usize = 30_000;
/// What a broker counts besides the value of a keyless record of about that size.
const FRAMING: usize = 72;
const EXTENDED: &str = "protocol=canal-json&enable-tidb-extension=true";

fn large_messages(keys: &str) -> String {
    format!("[sink.kafka-config.large-message-handle]\n{keys}")
}

/// The limit is that of the row's own topic, not the default topic's or `max-message-bytes`.
pub(super) async fn row_that_the_broker_takes_is_sent_and_one_byte_more_is_reported(rig: &mut Rig<'_>) -> Result<()> {
    rig.create_topic("rest", 1000).await?;
    rig.create_topic("t", LIMIT).await?;
    let settings = format!("[[sink.dispatchers]]\nmatcher = ['d.t']\ntopic = '{}'", rig.topic("{table}"));
    let mut cdc = rig.start(&rig.uri("rest", "protocol=canal-json&max-message-bytes=10000"), &settings).await?;
    rig.insert("t", [1], "").await?;
    rig.catch_up(&mut cdc).await?;
    let empty = rig.records("t").await?.pop().and_then(|record| record.value).context("no row")?.len();
    let largest = LIMIT - FRAMING - empty;
    rig.insert("t", [2], &noise(largest)).await?;
    rig.catch_up(&mut cdc).await?;

    let refused = rig.insert("t", [3], &noise(largest + 1)).await?;
    let place = format!("the row of `d`.`t` with key (‹id=3›), committed at {refused} takes {} bytes", LIMIT + 1);
    cdc.await_refusal(&["ErrMessageTooLarge", &place]).await?;
    ensure!(cdc.checkpoint() < Some(refused.0), "the checkpoint has passed the row");

    // The broker draws the line at the same byte.
    let (producer, topic): (BaseProducer, _) = (rig.broker.client().config().create()?, rig.topic("t"));
    let same_size = vec![b' '; empty + largest + 1];
    producer.send(BaseRecord::<(), _>::to(&topic).payload(&same_size)).map_err(|(error, _)| error)?;
    producer.flush(Duration::from_secs(60))?;
    rig.expect_ids("t", [1, 2]).await
}

pub(super) async fn batches_are_sized_with_their_framing(rig: &mut Rig<'_>) -> Result<()> {
    for (topic, query) in [("open", "protocol=open-protocol&max-batch-size=1000"), ("few", "protocol=default")] {
        rig.create_topic(topic, 10_000).await?;
        rig.create(topic).await?;
        let mut cdc = rig.start(&rig.uri(topic, &format!("{query}&max-message-bytes=10000")), "").await?;
        // Records then end at many distances from the limit.
        for round in 0..20 {
            rig.insert(topic, round * 100..(round + 1) * 100, &noise(round as usize)).await?;
        }
        rig.catch_up(&mut cdc).await?;
        ensure!(!cdc.log()?.contains("too large"), "{}", cdc.log()?);
        let batches = row_events(rig.records(topic).await?)?;
        let fullest = batches.iter().map(Vec::len).max().unwrap_or_default();
        ensure!(if topic == "few" { fullest == 16 } else { fullest > 50 }, "the fullest record has {fullest} rows");
        let id = |(_, value): &(Value, Vec<u8>)| Ok(serde_json::from_slice::<Value>(value)?["u"]["id"]["v"].clone());
        same(batches.iter().flatten().map(id).collect::<Result<Vec<_>>>()?, (0..2000).collect::<Vec<_>>())?;
    }
    Ok(())
}

pub(super) async fn compressed_row_is_measured_by_the_broker(rig: &mut Rig<'_>) -> Result<()> {
    for codec in ["gzip", "snappy", "lz4", "zstd"] {
        rig.create_topic(codec, LIMIT).await?;
        rig.create(codec).await?;
        let mut cdc = rig.start(&rig.uri(codec, &format!("protocol=canal-json&compression={codec}")), "").await?;
        let regular = "x".repeat(5 * LIMIT);
        rig.insert(codec, [1], &regular).await?;
        rig.catch_up(&mut cdc).await?;
        let refused = rig.insert(codec, [2], &noise(5 * LIMIT)).await?;
        rig.insert(codec, [3], "").await?;
        cdc.await_refusal(&["ErrMessageTooLarge", &format!("(‹id=2›), committed at {refused}")]).await?;
        same(rig.rows(codec).await?, [(1, regular)]).context(codec)?;
    }
    Ok(())
}

pub(super) async fn compressed_values_can_be_undone(rig: &mut Rig<'_>) -> Result<()> {
    for (id, method) in [(1, "snappy"), (2, "lz4")] {
        let undo = |bytes: &[u8]| {
            let mut plain = Vec::new();
            match method {
                "snappy" => plain = snap::raw::Decoder::new().decompress_vec(bytes)?,
                _ => drop(lz4_flex::frame::FrameDecoder::new(bytes).read_to_end(&mut plain)?),
            }
            anyhow::Ok(serde_json::from_slice::<Value>(&plain)?)
        };
        let [canal, open, debezium] = ["canal", "open", "debezium"].map(|protocol| format!("{protocol}-{method}"));
        for topic in [&canal, &open, &debezium] {
            rig.create_topic(topic, LIMIT).await?;
        }
        let settings = large_messages(&format!("large-message-handle-compression = '{method}'"));
        let mut cdc = rig.cdc(&rig.uri(&canal, EXTENDED), &settings)?;
        cdc.add_sink(&rig.uri(&open, "protocol=open-protocol"));
        cdc.add_sink(&rig.uri(&debezium, "protocol=debezium"));
        cdc.start()?;
        let regular = "x".repeat(5 * LIMIT);
        rig.insert("t", [id], &regular).await?;
        rig.catch_up(&mut cdc).await?;
        cdc.stop().await?;

        let values = rig.records(&canal).await?.into_iter().map(|record| undo(&record.value.unwrap_or_default()));
        let values = values.collect::<Result<Vec<_>>>()?;
        ensure!(values.iter().any(|value| value["type"] == "TIDB_WATERMARK"), "no watermark");
        ensure!(values.iter().any(|value| value["data"][0]["v"] == regular), "no row in {canal}");
        let (_, value) = row_events(rig.records(&open).await?)?.concat().pop().context("no row")?;
        same(&undo(&value)?["u"]["v"]["v"], &json!(BASE64_STANDARD.encode(&regular)))?;
        let record = rig.records(&debezium).await?.pop().context("no row")?;
        same(&undo(&record.key.unwrap_or_default())?["payload"], &json!({ "id": id }))?;
        same(text(&undo(&record.value.unwrap_or_default())?["payload"]["after"]["v"]), regular)?;
    }
    Ok(())
}

/// Replicates a small row and a large one. Returns the large one's message in canal-json and simple, and its event's
/// key and value in the open protocol.
async fn overflow(rig: &mut Rig<'_>, settings: &str) -> Result<[Value; 4]> {
    for topic in ["canal", "simple", "open"] {
        rig.create_topic(topic, LIMIT).await?;
    }
    let mut cdc = rig.cdc(&rig.uri("canal", EXTENDED), &large_messages(settings))?;
    cdc.add_sink(&rig.uri("simple", "protocol=simple"));
    cdc.add_sink(&rig.uri("open", "protocol=open-protocol"));
    cdc.start()?;
    rig.insert("t", [1], "small").await?;
    rig.insert("t", [2], &noise(LIMIT)).await?;
    rig.catch_up(&mut cdc).await?;
    same(rig.rows("canal").await?, [(1, "small".to_owned()), (2, String::new())])?;
    let last_insert = async |topic| {
        let inserts = rig.messages(topic).await?.into_iter().rfind(|(_, message)| message["type"] == "INSERT");
        inserts.map(|(_, message)| message).context("no insert")
    };
    let (key, value) = row_events(rig.records("open").await?)?.concat().pop().context("no row")?;
    let [canal, simple] = [last_insert("canal").await?, last_insert("simple").await?];
    let value: Value = serde_json::from_slice(&value)?;
    same([&canal["data"], &simple["data"]], [&json!([{ "id": "2" }]), &json!({ "id": "2" })])?;
    same(value["u"].as_object().map(|columns| columns.len()), Some(1))?;
    Ok([canal, simple, key, value])
}

pub(super) async fn large_row_is_sent_as_its_key(rig: &mut Rig<'_>) -> Result<()> {
    let [canal, simple, key, _] = overflow(rig, "large-message-handle-option = 'handle-key-only'").await?;
    same([&canal["_tidb"]["onlyHandleKey"], &simple["handleKeyOnly"], &key["ohk"]], [&json!(true); 3])
}

pub(super) async fn large_row_is_stored_before_its_claim(rig: &mut Rig<'_>) -> Result<()> {
    let store = format!("file://{}", rig.dir.join("claims").display());
    let settings = format!("large-message-handle-option = 'claim-check'\nclaim-check-storage-uri = '{store}'\n");
    let [canal, simple, key, _] = overflow(rig, &settings).await?;
    let object = |location: &Value| {
        let name = text(location).strip_prefix(&format!("{store}/")).context("another location")?.to_owned();
        anyhow::Ok(serde_json::from_slice::<Value>(&fs::read(rig.dir.join("claims").join(name))?)?)
    };
    let part = |location, part: &str| anyhow::Ok(BASE64_STANDARD.decode(text(&object(location)?[part]))?);
    let whole = |location| anyhow::Ok(serde_json::from_slice::<Value>(&part(location, "value")?)?);
    same(text(&whole(&canal["_tidb"]["claimCheckLocation"])?["data"][0]["v"]), noise(LIMIT))?;
    same(text(&whole(&simple["claimCheckLocation"])?["data"]["v"]), noise(LIMIT))?;
    let (_, value) = events(&part(&key["ccl"], "key")?, &part(&key["ccl"], "value")?)?.pop().context("no event")?;
    same(text(&serde_json::from_slice::<Value>(&value)?["u"]["v"]["v"]), BASE64_STANDARD.encode(noise(LIMIT)))?;

    rig.create_topic("raw", LIMIT).await?;
    let settings = large_messages(&format!("{settings}claim-check-raw-value = true"));
    let mut cdc = rig.start(&rig.uri("raw", EXTENDED), &settings).await?;
    rig.insert("t", [3], &noise(LIMIT)).await?;
    rig.catch_up(&mut cdc).await?;
    let (_, claim) = rig.messages("raw").await?.into_iter().find(|(_, it)| it["type"] == "INSERT").context("no row")?;
    let path = text(&claim["_tidb"]["claimCheckLocation"]).replacen("file://", "", 1);
    same(text(&serde_json::from_slice::<Value>(&fs::read(path)?)?["data"][0]["v"]), noise(LIMIT))
}
