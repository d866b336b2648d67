//! Where messages go.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tiderace_common::Ts;
use tiderace_testbed::unstable::tidb::{Ddl, Transaction};

use super::rig::{Rig, name, never_restarted, text, wait};
use crate::e2e::cases::same;

/// For each partition, the types of its messages without the watermarks, and its highest watermark.
async fn outline(rig: &Rig<'_>, topic: &str, partitions: usize) -> Result<Vec<(String, Ts)>> {
    let mut outline = vec![(String::new(), Ts::ZERO); partitions];
    for (partition, message) in rig.messages(topic).await? {
        let (types, highest) = &mut outline[partition as usize];
        match message["_tidb"]["watermarkTs"].as_u64() {
            Some(watermark) => *highest = Ts(watermark),
            None => *types = format!("{types} {}", text(&message["type"])).trim().to_owned(),
        }
    }
    Ok(outline)
}

pub(super) async fn ddl_and_watermarks_reach_each_tables_topic(rig: &mut Rig<'_>) -> Result<()> {
    // New topics are like the default one.
    rig.broker.client().create_topics(&[&rig.topic("rest")], 2, &[]).await?;
    let settings = format!("[[sink.dispatchers]]\nmatcher = ['*.*']\ntopic = '{}'", rig.topic("{schema}_{table}"));
    let mut cdc = rig.cdc(&rig.uri("rest", "protocol=canal-json&enable-tidb-extension=true"), &settings)?;
    rig.tidb.create_database("other").await?;
    rig.create("old").await?;
    rig.insert("old", [1], "").await?;
    let renamed =
        rig.tidb.execute("RENAME TABLE old TO new", Ddl::RenameTables(vec![(name("old"), name("new"))])).await?;
    cdc.start()?;
    let has_passed = async |topic, ts| Ok(outline(rig, topic, 2).await?.iter().all(|(_, highest)| *highest >= ts));
    rig.catch_up(&mut cdc).await?;
    wait(&mut cdc, "a watermark past the rename", async |_| has_passed("d_old", renamed).await).await?;
    let later = rig.insert("new", [2], "").await?;
    rig.catch_up(&mut cdc).await?;
    cdc.stop().await?;

    let last = Ts(cdc.checkpoint().unwrap_or_default());
    let on = |table: &str, types: [&str; 2]| match crc32fast::hash(format!("d{table}").as_bytes()) % 2 {
        0 => [types[0].replace('?', "INSERT"), types[1].replace('?', "")],
        _ => [types[0].replace("? ", "").replace('?', ""), types[1].replace('?', "INSERT")],
    };
    same(outline(rig, "rest", 2).await?, [("QUERY".to_owned(), last), (String::new(), last)])?;
    same(outline(rig, "d_t", 2).await?, vec![(String::new(), last); 2])?;
    same(outline(rig, "d_new", 2).await?, on("new", ["?", "?"]).map(|types| (types, last)))?;
    let (types, highest): (Vec<_>, Vec<_>) = outline(rig, "d_old", 2).await?.into_iter().unzip();
    ensure!(highest.iter().all(|ts| *ts < later), "a topic without a table still gets watermarks");
    same(types, on("old", ["CREATE ? RENAME", "?"]))
}

/// The sink forgets a topic without a table, while the broker remembers the numbers of its batches.
pub(super) async fn topic_that_comes_back_gets_its_rows(rig: &mut Rig<'_>) -> Result<()> {
    let settings = format!("[[sink.dispatchers]]\nmatcher = ['d.again']\ntopic = '{}'", rig.topic("again"));
    let uri = rig.uri("rest", "protocol=canal-json&enable-tidb-extension=true&partition-num=1");
    let mut cdc = rig.start(&uri, &settings).await?;
    for id in 0..3 {
        rig.create("again").await?;
        rig.insert("again", [id], "").await?;
        let dropped = rig.tidb.execute("DROP TABLE again", Ddl::DropTable(name("again"))).await?;
        rig.catch_up(&mut cdc).await?;
        wait(&mut cdc, "its last watermark", async |_| Ok(outline(rig, "again", 1).await?[0].1 >= dropped)).await?;
    }
    never_restarted(&cdc)?;
    rig.expect_ids("again", 0..3).await
}

pub(super) async fn key_keeps_its_partition_and_hidden_column_stays_hidden(rig: &mut Rig<'_>) -> Result<()> {
    let settings = "[[sink.dispatchers]]\nmatcher = ['d.*']\npartition = 'index-value'\n\
                    [[sink.column-selectors]]\nmatcher = ['d.t']\ncolumns = ['*', '!v']";
    rig.broker.client().create_topics(&[&rig.topic("all")], 8, &[]).await?;
    let mut cdc = rig.start(&rig.uri("all", "protocol=canal-json&partition-num=5"), settings).await?;
    rig.insert("t", 0..40, "secret").await?;
    let row = |id: i64| vec![id.into(), "secret".into()];
    rig.tidb.commit(Transaction::default().update(&name("t"), row(0), row(40))).await?;
    rig.catch_up(&mut cdc).await?;
    let messages = rig.messages("all").await?;
    same(messages.len(), 42)?;
    for (partition, message) in messages {
        let id = text(&message["data"][0]["id"]);
        same(&message["data"], &json!([{ "id": id }]))?;
        same(partition as u32, (crc32fast::hash(b"dt") ^ crc32fast::hash(format!("id{id}").as_bytes())) % 5)?;
    }
    Ok(())
}

pub(super) async fn schema_precedes_rows_and_is_repeated(rig: &mut Rig<'_>) -> Result<()> {
    rig.create("idle").await?;
    let settings = "[sink]\nsend-all-bootstrap-at-start = true\nsend-bootstrap-in-msg-count = 3\n\
                    [[sink.dispatchers]]\nmatcher = ['d.*']\npartition = 'index-value'";
    let mut cdc = rig.start(&rig.uri("all", "protocol=simple&partition-num=2"), settings).await?;
    rig.insert("t", 0..10, "").await?;
    let announced = async |partition| {
        let messages = rig.messages("all").await?.into_iter().filter(|(on, _)| *on == partition);
        let label = |(_, message): (_, Value)| match text(&message["type"]).as_str() {
            "BOOTSTRAP" => Some(text(&message["tableSchema"]["table"])),
            "INSERT" => Some("row".to_owned()),
            _ => None,
        };
        let mut labels: Vec<_> = messages.filter_map(label).collect();
        labels.dedup_by(|next, last| next == "row" && last == "row");
        anyhow::Ok(labels)
    };
    wait(&mut cdc, "the schema to be repeated", async |_| {
        Ok(announced(0).await?.len() >= 5 && announced(1).await?.len() >= 5)
    })
    .await?;
    for partition in [0, 1] {
        same(announced(partition).await?, ["t", "idle", "t", "row", "t"])?;
    }
    Ok(())
}

pub(super) async fn what_cannot_work_is_refused_at_creation(rig: &mut Rig<'_>) -> Result<()> {
    rig.create_topic("one", 1 << 20).await?;
    let by = |rule: &str| format!("[[sink.dispatchers]]\nmatcher = ['d.*']\n{rule}\n");
    let showing = |columns: &str| format!("[[sink.column-selectors]]\nmatcher = ['d.*']\ncolumns = [{columns}]\n");
    let by_v = by("partition = 'columns'\ncolumns = ['v']");
    for (topic, query, settings, words) in [
        ("absent", "auto-create-topic=false", String::new(), ["absent", "auto-create-topic is false"]),
        (
            "absent",
            "replication-factor=3&dial-timeout=2s&read-timeout=2s",
            String::new(),
            ["absent", "INVALID_REPLICATION_FACTOR"],
        ),
        ("one", "partition-num=2", String::new(), ["partition-num is 2", "has 1"]),
        ("one", "", by("partition = 'index-value'\nindex = 'by_v'"), ["ErrDispatcherFailed", "by_v"]),
        ("one", "", showing("'v'"), ["ErrColumnSelectorFailed", "`d`.`t`"]),
        ("one", "", by_v.clone() + &showing("'id'"), ["ErrColumnSelectorFailed", "\"v\""]),
    ] {
        rig.refused(&rig.uri(topic, &format!("protocol=canal-json&{query}")), &settings, &words).await?;
    }

    // A later table is held to the same rules.
    let settings = "[[sink.dispatchers]]\nmatcher = ['d.late']\npartition = 'columns'\ncolumns = ['w']";
    let mut cdc = rig.start(&rig.uri("one", "protocol=canal-json"), settings).await?;
    rig.create("late").await?;
    rig.insert("late", [1], "").await?;
    cdc.await_refusal(&["ErrDispatcherFailed", "`d`.`late`", "no column \"w\""]).await.map(drop)
}
