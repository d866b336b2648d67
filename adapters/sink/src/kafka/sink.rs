//! The sink's calls.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use parking_lot::Mutex;
use tiderace_common::job::ActionType;
use tiderace_common::schema::{TableKind, TableName, TableSchema};
use tiderace_common::{DdlEvent, DdlStatement, Result, RowWrite, Sink, SnapshotTargets, Ts};
use tokio::time::{Instant, sleep};

use super::client::{Cluster, Ending, Producer, Transactions};
use super::config::KafkaConfig;
use super::large::ClaimStore;
use super::live::LiveTopics;
use super::outbox::Outbox;
use super::rows::RowWriter;
use super::tables::{Table, Tables};
use super::topics::{Topic, Topics};
use crate::announce::announce_snapshot;
use crate::codec::{Codec, Message, Protocol, RowEncoder, open};
use crate::{SinkContext, SinkObserver};

const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);
/// How often watermarks look for added partitions, if other nodes may be using those.
const WIDENING_INTERVAL: Duration = Duration::from_secs(30);
/// A shorter one is copied into each record, rather than sent as a piece of its own.
const SHORTEST_ENDING: usize = 256;

pub(super) struct KafkaSink {
    config: Arc<KafkaConfig>,
    codec: Arc<dyn Codec>,
    zone: TimeZone,
    pub(super) producer: Producer,
    topics: Topics,
    claims: Option<ClaimStore>,
    tables: Mutex<Tables>,
    /// `None` if the default topic is the only one that gets watermarks.
    live: Option<Mutex<LiveTopics>>,
    /// Whether other nodes write to the same topics.
    is_shared: bool,
    widened: Mutex<Instant>,
    observer: Arc<dyn SinkObserver>,
}

/// Ends with the sink.
async fn keep_up(sink: Weak<KafkaSink>) {
    loop {
        sleep(UPKEEP_INTERVAL).await;
        let Some(sink) = sink.upgrade().filter(|sink| sink.producer.health().check().is_ok()) else { return };
        if let Err(error) = sink.producer.atomically(sink.repeat_bootstraps()).await {
            sink.producer.health().fail(error);
        }
    }
}

impl KafkaSink {
    pub(super) async fn open(
        config: &KafkaConfig,
        context: SinkContext,
        cluster: Arc<Cluster>,
        transactions: Option<Arc<Transactions>>,
    ) -> Result<Arc<Self>> {
        let (config, codec) = (Arc::new(config.clone()), config.codec.open(&context)?);
        codec.check().await?;
        let start = transactions.as_ref().map(|transactions| transactions.start);
        let sink = Arc::new(Self {
            claims: ClaimStore::open(&config.overflow).await?,
            topics: Topics::open(config.clone(), cluster.clone(), start).await?,
            producer: Producer::start(cluster, config.producing, transactions),
            live: (codec.has_watermarks() && config.dispatch.has_other_topics()).then(Mutex::default),
            tables: Mutex::default(),
            is_shared: context.epoch.is_some(),
            widened: Mutex::new(Instant::now()),
            zone: context.time_zone,
            observer: context.observer,
            config,
            codec,
        });
        tokio::spawn(keep_up(Arc::downgrade(&sink)));
        Ok(sink)
    }

    fn outbox(&self) -> Result<Outbox<'_>> {
        self.producer.health().check()?;
        Ok(Outbox::new(&self.producer, self.config.producing.compression.is_some(), &*self.observer))
    }

    /// Compresses and frames a message that is not a row's.
    fn record(&self, mut message: Message) -> Result<Message> {
        self.config.compression.apply(&mut message)?;
        if self.config.codec.protocol() == Protocol::Open {
            let event = std::mem::take(&mut message);
            open::append_event(&mut message, &event.key, &event.value);
        }
        Ok(message)
    }

    async fn topic_of(&self, name: &TableName) -> Result<Arc<Topic>> {
        self.topics.get(&self.config.dispatch.topic(name)).await
    }

    async fn encoder(&self, schema: &Arc<TableSchema>) -> Result<(Arc<dyn RowEncoder>, Arc<Topic>)> {
        let selection = self.config.select(schema)?;
        let topic = self.topic_of(schema.source_name()).await?;
        Ok((self.codec.table(&selection, &topic.name).await?, topic))
    }

    async fn table(&self, schema: &Arc<TableSchema>, outbox: &mut Outbox<'_>) -> Result<Arc<Table>> {
        if let Some(table) = self.tables.lock().get(schema) {
            return Ok(table);
        }
        let partitioner = self.config.dispatch.partitioner(schema, &self.zone)?;
        let (encoder, topic) = self.encoder(schema).await?;
        let bootstrap = self.config.bootstrap.schedule(Instant::now(), self.is_shared).map(Mutex::new);
        // Queued before another partition's call can find the table, and send rows.
        if bootstrap.is_some() {
            self.announce(schema, &*encoder, &topic, outbox).await?;
        }
        let is_worth_sharing = |ending: &Arc<[u8]>| ending.len() >= SHORTEST_ENDING && self.config.compression.is_off();
        let ending = encoder.ending().filter(is_worth_sharing).map(Ending::new);
        let table = Arc::new(Table { schema: schema.clone(), encoder, ending, topic, partitioner, bootstrap });
        self.tables.lock().insert(table.clone());
        Ok(table)
    }

    async fn announce(
        &self,
        schema: &TableSchema,
        encoder: &dyn RowEncoder,
        topic: &Topic,
        outbox: &mut Outbox<'_>,
    ) -> Result<()> {
        let mut message = Message::default();
        if !encoder.bootstrap(now_ms(), &mut message) {
            return Ok(());
        }
        let partitions = if self.config.bootstrap.to_all_partitions { topic.partitions } else { 1 };
        outbox.send(topic, 0..partitions, &self.record(message)?, || format!("the schema of {}", schema.name())).await
    }

    async fn repeat_bootstraps(&self) -> Result<()> {
        let now = Instant::now();
        let is_due = |table: &&Arc<Table>| table.bootstrap.as_ref().is_some_and(|it| it.lock().take_turn(now));
        let due: Vec<_> = self.tables.lock().iter().filter(is_due).cloned().collect();
        let mut outbox = self.outbox()?;
        for table in due {
            self.announce(&table.schema, &*table.encoder, &table.topic, &mut outbox).await?;
        }
        outbox.flush().await
    }

    async fn send_ddl(&self, ddl: &DdlEvent, statement: &DdlStatement, outbox: &mut Outbox<'_>) -> Result<()> {
        let mut message = Message::default();
        let encoded = self.codec.ddl(ddl, statement, now_ms(), &mut message).await;
        if !encoded.map_err(|error| error.context(format_args!("DDL at {}", ddl.commit_ts)))? {
            return Ok(());
        }
        let is_rename = matches!(ddl.action, ActionType::RENAME_TABLE | ActionType::RENAME_TABLES);
        let name = match statement.source_other().filter(|_| is_rename).unwrap_or(statement.source_name()) {
            name if name.table.is_empty() => self.config.dispatch.default_topic().to_owned(),
            name => self.config.dispatch.topic(name),
        };
        let goes_to_all = self.config.codec.protocol() != Protocol::CanalJson;
        if goes_to_all && self.is_shared && !ddl.is_snapshot {
            self.topics.widen(&[&name]).await?;
        }
        let topic = self.topics.get(&name).await?;
        let subject = || format!("the DDL on {}, committed at {},", statement.source_name(), ddl.commit_ts);
        outbox.send(&topic, 0..if goes_to_all { topic.width() } else { 1 }, &self.record(message)?, subject).await
    }

    /// Finds or creates the topics of a snapshot with few requests.
    pub(super) async fn prepare_topics(&self, snapshot: &SnapshotTargets) -> Result<()> {
        let tables = snapshot.tables.iter().chain(&snapshot.views);
        let names: BTreeSet<_> = tables.map(|table| self.config.dispatch.topic(table.source_name())).collect();
        self.topics.prepare(&names.iter().map(String::as_str).collect::<Vec<_>>()).await
    }

    /// Takes note of a DDL that needs no message.
    pub(super) fn pass_ddl(&self, ddl: &DdlEvent) {
        ddl.statements.iter().for_each(|statement| self.follow(ddl, statement));
        self.follow_names(ddl);
    }

    /// The statements may have been withheld, and the table's rows may never pass this node.
    fn follow_names(&self, ddl: &DdlEvent) {
        if let Some(live) = &self.live {
            ddl.new_names.iter().for_each(|name| live.lock().add(name, &self.config.dispatch.topic(name)));
        }
    }

    /// Brings the cached tables and the live topics up to date.
    fn follow(&self, ddl: &DdlEvent, statement: &DdlStatement) {
        let (name, mut tables) = (statement.source_name(), self.tables.lock());
        let mut live = self.live.as_ref().map(Mutex::lock);
        if ddl.action == ActionType::DROP_SCHEMA {
            tables.retain(|table| table.source_name().schema != name.schema);
            live.iter_mut().for_each(|live| live.remove_schema(&name.schema, ddl.commit_ts));
        }
        if let Some(before) = &statement.before {
            tables.remove(before.id());
            live.iter_mut().for_each(|live| live.remove(before.source_name(), ddl.commit_ts));
        }
        // A table that is renamed out of the changefeed is still there afterwards.
        let stays = |table: &&Arc<TableSchema>| table.physical_ids().iter().any(|id| !ddl.dropped.contains(id));
        if let Some((live, after)) = live.as_mut().zip(statement.after.as_ref().filter(stays)) {
            live.add(after.source_name(), &self.config.dispatch.topic(after.source_name()));
        }
    }
}

#[async_trait]
impl Sink for KafkaSink {
    fn wants_tables(&self) -> bool {
        self.live.is_some() || self.config.bootstrap.at_start
    }

    async fn write_tables(&self, tables: &[Arc<TableSchema>]) -> Result<()> {
        let tables = tables.iter().filter(|table| table.kind() == TableKind::Table);
        let mut all = LiveTopics::default();
        tables.clone().for_each(|it| all.add(it.source_name(), &self.config.dispatch.topic(it.source_name())));
        self.topics.prepare(&all.topics().iter().map(|topic| &**topic).collect::<Vec<_>>()).await?;
        if let Some(live) = &self.live {
            *live.lock() = all;
        }
        let mut outbox = self.outbox()?;
        if self.config.bootstrap.at_start {
            for table in tables {
                let (encoder, topic) = self.encoder(table).await?;
                self.announce(table, &*encoder, &topic, &mut outbox).await?;
            }
        }
        outbox.flush().await
    }

    async fn write_rows(&self, rows: &[RowWrite]) -> Result<()> {
        let mut writer = RowWriter::new(self.outbox()?, &self.config, self.claims.as_ref());
        for RowWrite { rows, .. } in rows.iter().filter(|write| !write.rows.is_empty()) {
            let table = self.table(rows.schema(), &mut writer.outbox).await.map_err(|error| {
                let first = rows.get(0).map(|change| change.commit_ts()).unwrap_or_default();
                error.context(format_args!("rows of {}, committed at {first}", rows.schema().source_name()))
            })?;
            if table.bootstrap.as_ref().is_some_and(|it| it.lock().before_rows(rows.len(), Instant::now())) {
                self.announce(&table.schema, &*table.encoder, &table.topic, &mut writer.outbox).await?;
            }
            writer.write(&table, rows).await?;
        }
        writer.outbox.flush().await
    }

    async fn write_ddl(&self, ddl: &DdlEvent) -> Result<()> {
        let mut outbox = self.outbox()?;
        for statement in &ddl.statements {
            self.send_ddl(ddl, statement, &mut outbox).await?;
            self.follow(ddl, statement);
        }
        self.follow_names(ddl);
        outbox.flush().await
    }

    async fn prepare_snapshot(&self, snapshot: &SnapshotTargets) -> Result<()> {
        announce_snapshot(self, snapshot, &self.zone).await
    }

    async fn write_checkpoint(&self, ts: Ts) -> Result<()> {
        let (mut outbox, mut message) = (self.outbox()?, Message::default());
        if !self.codec.watermark(ts, now_ms(), &mut message).await? {
            return Ok(());
        }
        let (record, default) = (self.record(message)?, self.config.dispatch.default_topic());
        let live = self.live.as_ref().map(|live| live.lock().topics()).unwrap_or_default();
        let names: Vec<_> = live.iter().map(|name| &**name).filter(|name| *name != default).chain([default]).collect();
        self.topics.prepare(&names).await?;
        if self.is_shared && self.widened.lock().elapsed() >= WIDENING_INTERVAL {
            self.topics.widen(&names).await?;
            *self.widened.lock() = Instant::now();
        }
        for name in names {
            let topic = self.topics.get(name).await?;
            outbox.send(&topic, 0..topic.width(), &record, || "a watermark".to_owned()).await?;
        }
        outbox.flush().await?;
        let retired = self.live.as_ref().map(|live| live.lock().retire(ts)).unwrap_or_default();
        retired.iter().for_each(|name| self.topics.forget(name));
        Ok(())
    }

    async fn close(&self) {
        self.producer.close().await;
        *self.tables.lock() = Tables::default();
    }
}

fn now_ms() -> i64 {
    Timestamp::now().as_millisecond()
}
