//! `cdc run`, and the brokers, killed at chosen steps.

use anyhow::{Context, Result, ensure};

use super::judge::{Judge, has_lost_its_first_record, is_settled};
use super::relay::{Relay, Step, Trap};
use super::rig::{Ground, PARTITIONS, Rig, Watched};
use super::source::{ROWS, Source, TABLES, note};
use crate::e2e::cdc::Cdc;
use crate::e2e::kafka::broker::{Broker, Listener, Options};

/// The small quota cuts a large upstream transaction into many of Kafka's.
const SETTINGS: &str = "memory-quota = 32768\n[[sink.dispatchers]]\nmatcher = ['d.*']\npartition = 'index-value'";
/// Then every life but the last starts from near the start ts.
const NEVER: &str = "1h";
const OFTEN: &str = "20ms";

impl Watched for Cdc {
    fn check(&mut self) -> Result<()> {
        Cdc::check(self)
    }

    fn state(&self) -> String {
        Cdc::state(self)
    }
}

impl Rig<Cdc> {
    async fn prepare(ground: &Ground<'_>, uri: &str, judge: Judge) -> Result<Self> {
        let source = Source::start(None).await?;
        let cdc = Cdc::new(ground.cdc, &source.cluster().pd_url(), uri, "UTC", ground.dir)?;
        let mut rig = Self::new(cdc, source, judge);
        rig.tested.configure(SETTINGS)?;
        rig.tested.arguments.push(format!("--start-ts={}", rig.start_ts));
        Ok(rig)
    }

    fn start(&mut self, checkpoint_interval: &'static str) -> Result<()> {
        self.tested.checkpoint_interval = checkpoint_interval;
        self.tested.start()
    }

    /// Starts it, and returns the error with which it ends.
    async fn refusal(&mut self, words: &[&str]) -> Result<String> {
        self.start(OFTEN)?;
        self.tested.await_refusal(words).await
    }

    /// Kills it at a step of writing the row with `text`. What it had sent stays in the trap.
    async fn kill_at(&mut self, relay: &Relay, text: &str, step: Step) -> Result<Trap> {
        let trap = relay.trap_write(text, step);
        self.start(NEVER)?;
        self.wait(&format!("the {step:?} of {text}"), async |_| trap.has_sprung()).await?;
        self.tested.kill().map(|_| trap)
    }

    /// Kills it among the updates, the inserts and the split updates' inserts of one transaction, with DDL before it.
    async fn kill_inside_a_transaction(&mut self, relay: &Relay, steps: [Step; 4]) -> Result<String> {
        self.source.rewrite("early").await?;
        self.source.alter().await?;
        self.source.create("new").await?;
        let (ts, mut late) = (self.source.rewrite("late").await?, None);
        for (id, step) in [ROWS / 2 + 1, 4, ROWS - 398, ROWS - 198].into_iter().zip(steps) {
            if let Some(trap) = late.replace(self.kill_at(relay, &note("late", id), step).await?) {
                trap.release();
                self.wait("the late request", async |_| trap.is_over()).await?;
            }
        }
        self.wait("a part of the transaction", async |rig| rig.judge.count_at(ts.0) > 0).await?;
        let part = self.judge.count_at(ts.0);
        late.inspect(|trap| trap.release());
        self.start(OFTEN)?;
        let verdict = self.verdict().await?;
        ensure!(part < self.judge.count_at(ts.0), "the transaction was whole before the last kill");
        self.tested.stop().await.map(|()| verdict)
    }
}

pub(super) async fn killed_at_each_step_inside_a_large_transaction(ground: Ground<'_>) -> Result<String> {
    let mut rig = Rig::prepare(&ground, &ground.uri(""), ground.judge().await?).await?;
    rig.kill_inside_a_transaction(ground.relay, [Step::Commit, Step::Answer, Step::Rows, Step::Commit]).await
}

pub(super) async fn judge_finds_repeats_without_the_option(ground: Ground<'_>) -> Result<String> {
    let mut rig = Rig::prepare(&ground, &ground.uri("exactly-once=false"), ground.judge().await?).await?;
    rig.source.rewrite("only").await?;
    rig.kill_at(ground.relay, &note("only", ROWS / 2 + 2), Step::Rows).await?;
    rig.start(OFTEN)?;
    let finding = rig.verdict().await.err().context("the judge has found nothing")?.to_string();
    ensure!(finding.contains("is repeated"), "{finding}");
    Ok(String::new())
}

/// The process lives on, and has to find out whether its commit took place.
pub(super) async fn commit_goes_unanswered(ground: Ground<'_>) -> Result<String> {
    let uri = ground.uri("read-timeout=2s&write-timeout=1s&dial-timeout=30s");
    let mut rig = Rig::prepare(&ground, &uri, ground.judge().await?).await?;
    rig.start(OFTEN)?;
    for (label, step) in [("lost", Step::Commit), ("made", Step::Answer)] {
        rig.catch_up().await?;
        let trap = ground.relay.trap_write(&note(label, ROWS / 2 + 1), step);
        rig.source.rewrite(label).await?;
        rig.catch_up().await?;
        trap.release();
        rig.wait("the late request", async |_| trap.is_over()).await?;
    }
    ensure!(rig.tested.log()?.matches("the outcome of a Kafka transaction is unknown").count() >= 2, "no restart");
    rig.verdict().await
}

/// The broker gives up on the transaction while the process is frozen, and no successor comes.
pub(super) async fn frozen_past_the_transaction_timeout(ground: Ground<'_>) -> Result<String> {
    let mut rig = Rig::prepare(&ground, &ground.uri("transaction-timeout=2s"), ground.judge().await?).await?;
    let trap = ground.relay.trap_write(&note("slow", ROWS / 2 + 1), Step::Commit);
    rig.source.rewrite("slow").await?;
    rig.start(OFTEN)?;
    rig.wait("the commit", async |_| trap.has_sprung()).await?;
    rig.tested.freeze()?;
    let client = ground.broker.client();
    rig.wait("the abort", async |_| is_settled(&client, ground.topic, PARTITIONS).await).await?;
    trap.release();
    rig.tested.thaw()?;
    let verdict = rig.verdict().await?;
    ensure!(rig.tested.log()?.contains("restarting from"), "the transaction was not aborted");
    Ok(verdict)
}

/// There is no other load, which would pile up behind the small quota for as long as the broker takes to start.
pub(super) async fn broker_is_killed_with_a_transaction_open(ground: Ground<'_>) -> Result<String> {
    let mut rig = Rig::prepare(&ground, &ground.uri(""), ground.judge().await?).await?;
    rig.start(OFTEN)?;
    for (label, step) in [("rows", Step::Rows), ("commit", Step::Commit), ("answer", Step::Answer)] {
        rig.catch_up().await?;
        let trap = ground.relay.trap_write(&note(label, ROWS / 2 + 1), step);
        rig.source.rewrite(label).await?;
        rig.wait(label, async |_| trap.has_sprung()).await?;
        ground.broker.kill();
        trap.release();
        rig.source.alter().await?;
        ground.broker.restart().await?;
    }
    rig.verdict().await
}

/// Everything has three replicas, so leaders and coordinators move. The first broker is the controller, and stays.
pub(super) async fn brokers_of_three_are_killed_in_turn(ground: Ground<'_>) -> Result<String> {
    let first = Broker::start(Options::default()).await?;
    let mut peers = <[_; 2]>::from(tokio::try_join!(first.add_peer(2), first.add_peer(3))?);
    let client = first.client();
    let uri = ground.uri("replication-factor=3&dial-timeout=60s");
    let uri = uri.replace(&format!("127.0.0.1:{}", ground.relay.port), &first.address(Listener::Plain));
    let mut rig = Rig::prepare(&ground, &uri, Judge::new(&client, ground.topic, PARTITIONS)?).await?;
    let load = rig.source.load();
    rig.start(OFTEN)?;
    for peer in &mut peers {
        rig.catch_up().await?;
        rig.source.rewrite(&peer.address(Listener::Plain)).await?;
        peer.kill();
        rig.catch_up().await?;
        peer.restart().await?;
        rig.tested.kill()?;
        rig.start(OFTEN)?;
    }
    rig.catch_up().await?;
    load.stop().await?;
    rig.verdict().await
}

/// Regions are merged and split between the lives, so the ranges differ.
pub(super) async fn snapshot_is_killed_and_cut_anew(ground: Ground<'_>) -> Result<String> {
    let mut rig = Rig::prepare(&ground, &ground.uri(""), ground.judge().await?).await?;
    rig.tested.arguments.push("--initial-snapshot".to_owned());
    rig.copies = TABLES.map(|table| (table, rig.start_ts)).into();
    rig.source.alter().await?;
    rig.source.rewrite("meanwhile").await?;
    rig.kill_at(ground.relay, &note("first", ROWS / 2), Step::Answer).await?;
    rig.wait("a part of the snapshot", async |rig| rig.judge.count_at(rig.start_ts) > 0).await?;
    rig.source.recut(TABLES[0]).await?;
    rig.start(OFTEN)?;
    rig.verdict().await
}

/// The topic is made by hand, as the refusal asks, and so that the broker compacts it all the time.
pub(super) async fn positions_outlast_compaction(ground: Ground<'_>) -> Result<String> {
    let mut rig = Rig::prepare(&ground, &ground.uri("auto-create-topic=false"), ground.judge().await?).await?;
    let (client, refusal) = (ground.broker.client(), rig.refusal(&["-positions"]).await?);
    let topic = refusal.split([' ', ',']).find(|word| word.ends_with("-positions")).context(refusal.clone())?;
    client.create_topics(&[topic], 1, &[]).await?;
    rig.refusal(&["needs cleanup.policy=compact"]).await?;
    client.delete_topics(&[topic]).await?;
    let settings = [("cleanup.policy", "compact"), ("segment.ms", "50"), ("min.cleanable.dirty.ratio", "0")];
    client.create_topics(&[topic], 1, &settings).await?;

    let verdict = rig.kill_inside_a_transaction(ground.relay, [Step::Commit; 4]).await?;
    let compacted = async |_: &Rig<Cdc>| has_lost_its_first_record(&client, topic).await;
    rig.wait("compaction", compacted).await?;
    rig.source.rewrite("compacted").await?;
    rig.kill_at(ground.relay, &note("compacted", ROWS / 2 + 2), Step::Answer).await?;
    rig.start(OFTEN)?;
    rig.verdict().await.with_context(|| format!("after {verdict}"))
}
