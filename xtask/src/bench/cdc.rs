//! One `cdc run` against a trace, from its start to the proof that it wrote everything.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tempfile::TempDir;
use tiderace_testbed::unstable::trace::Checked;

use super::stage::Stage;
use super::talker::Talker;
use super::{WAIT_LIMIT, usage};
use crate::e2e::checkpoint::Checkpoint;
use crate::e2e::process::{Deadline, Process};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Output {
    /// canal-json through a pipe to `testbed check`, which holds every row against the trace.
    Checked,
    /// canal-json to `/dev/null`.
    Discarded,
    Blackhole,
    /// To [`Stage::kafka_uri`].
    Kafka,
}

#[derive(Clone, Copy)]
pub(super) struct Setup {
    pub(super) output: Output,
    pub(super) changefeeds: u8,
    pub(super) budget_mib: u64,
    pub(super) whole_transactions: bool,
    /// Unless it is one for each core.
    pub(super) threads: Option<usize>,
    pub(super) checkpoint_interval: Duration,
}

impl Setup {
    pub(super) const fn new(output: Output) -> Self {
        // The saved checkpoint is how a benchmark sees progress, so the default of a second would blur its times.
        Self {
            output,
            changefeeds: 1,
            budget_mib: 1024,
            whole_transactions: false,
            threads: None,
            checkpoint_interval: Duration::from_millis(50),
        }
    }

    pub(super) fn command(&self, stage: &Stage<'_>, data_dir: &Path) -> Command {
        let mut uri = match self.output {
            Output::Checked => "stdout://?protocol=canal-json&enable-tidb-extension=true",
            Output::Discarded => "stdout://?protocol=canal-json",
            Output::Blackhole => "blackhole://",
            Output::Kafka => &stage.kafka_uri,
        }
        .to_owned();
        uri.extend(self.whole_transactions.then_some("&transaction-atomicity=table"));
        let mut command = Command::new(&stage.bench.binaries.cdc);
        command.args(["run", "--tz=UTC", "--pd", &stage.pd_url]).arg("--data-dir").arg(data_dir);
        command.arg(format!("--start-ts={}", stage.start_ts)).arg(format!("--memory-budget={}", self.budget_mib));
        command.arg(format!("--checkpoint-interval={}ms", self.checkpoint_interval.as_millis()));
        command.args((0..self.changefeeds).map(|_| format!("--sink-uri={uri}")));
        command.envs(self.threads.map(|threads| ("TOKIO_WORKER_THREADS", threads.to_string())));
        command
    }
}

pub(super) struct Cdc<'a, 'b> {
    pub(super) stage: &'a mut Stage<'b>,
    pub(super) process: Process,
    pub(super) checker: Option<Talker>,
    /// From the start of the process until every table had a checkpoint above the start ts.
    pub(super) startup: Duration,
    pub(super) data_dir: PathBuf,
    saved: Checkpoint,
    setup: Setup,
    dir: TempDir,
}

/// The cost of one whole replay.
pub(super) struct Cost {
    /// From the first change to the last checkpoint.
    pub(super) seconds: f64,
    /// Of the whole life of the process.
    pub(super) cpu_seconds: f64,
    pub(super) startup_cpu_seconds: f64,
    pub(super) peak_mib: f64,
    /// To the regions of the tables.
    pub(super) subscriptions: u64,
}

impl<'a, 'b> Cdc<'a, 'b> {
    /// Returns once every changefeed follows every table.
    pub(super) async fn start(stage: &'a mut Stage<'b>, setup: Setup) -> Result<Self> {
        let dir = TempDir::new_in(stage.dir.path().canonicalize()?)?;
        let data_dir = dir.path().join("data");
        let mut command = setup.command(stage, &data_dir);
        let checker = if setup.output == Output::Checked {
            let (reader, writer) = std::io::pipe()?;
            let mut check = stage.tool("check");
            check.arg(format!("--copies={}", setup.changefeeds)).stdin(reader);
            command.stdout(writer);
            Some(Talker::spawn("check", check, dir.path())?)
        } else {
            command.stdout(Stdio::null());
            None
        };
        let (spawned, start_ts) = (Instant::now(), stage.start_ts);
        let process = Process::spawn_as_wired("cdc", &mut command, &dir.path().join("cdc.log"))?;
        let saved = Checkpoint::in_dir(&data_dir);
        let mut cdc = Self { stage, process, checker, startup: Duration::ZERO, data_dir, saved, setup, dir };
        cdc.reach(start_ts + 1, |_, _| {}).await?;
        cdc.startup = spawned.elapsed();
        Ok(cdc)
    }

    /// Takes a fresh process through the whole trace.
    pub(super) async fn replay(stage: &'a mut Stage<'b>, setup: Setup) -> Result<Cost> {
        let mut cdc = Self::start(stage, setup).await?;
        let (startup_cpu_seconds, began) = (usage::cpu_seconds(&cdc.process)?, Instant::now());
        let end = cdc.stage.play().await?;
        cdc.reach(end, |_, _| {}).await?;
        let (seconds, cpu_seconds) = (began.elapsed().as_secs_f64(), usage::cpu_seconds(&cdc.process)?);
        let peak_mib = cdc.process.peak_rss_mib()?;
        let subscriptions = cdc.stage.testbed.hear("played").await?.parse()?;
        cdc.finish().await?;
        Ok(Cost { seconds, cpu_seconds, startup_cpu_seconds, peak_mib, subscriptions })
    }

    /// Waits until every checkpoint is at `ts`, and shows `watch` the lowest every few milliseconds.
    pub(super) async fn reach(&mut self, ts: u64, mut watch: impl FnMut(&Self, u64)) -> Result<()> {
        self.wait(&format!("the checkpoint to reach {ts}"), |cdc| {
            let checkpoint = cdc.checkpoint()?;
            watch(cdc, checkpoint);
            Ok(checkpoint >= ts)
        })
        .await
    }

    /// Polls `is_over`. Fails as soon as a process has ended or the testbed has refused a request.
    pub(super) async fn wait(
        &mut self,
        awaited: &str,
        mut is_over: impl FnMut(&mut Self) -> Result<bool>,
    ) -> Result<()> {
        let deadline = Deadline::after(WAIT_LIMIT);
        loop {
            self.stage.testbed.process.check_alive()?;
            self.checker.as_mut().map_or(Ok(()), |checker| checker.process.check_alive())?;
            self.process.check_alive()?;
            let log = self.stage.testbed.process.log_tail();
            ensure!(!log.contains("refusing a request"), "{log}\n{}", self.process.log_tail());
            if is_over(self)? {
                return Ok(());
            }
            deadline.tick(|| format!("{awaited}\n{}", self.process.log_tail())).await?;
        }
    }

    /// The lowest one saved, or 0 while a changefeed has none.
    fn checkpoint(&mut self) -> Result<u64> {
        self.saved.poll()?;
        Ok(self.saved.ts().filter(|_| self.saved.count() == usize::from(self.setup.changefeeds)).unwrap_or(0))
    }

    /// Stops the process, and fails unless each changefeed has written the whole trace.
    pub(super) async fn finish(self) -> Result<Checked> {
        self.process.terminate(WAIT_LIMIT).await?;
        for (what, count) in [("rows", self.stage.trace.rows), ("ddls", self.stage.trace.ddls)] {
            let written = written(&self.dir.path().join("cdc.log"), what)?;
            let expected = vec![count; self.setup.changefeeds.into()];
            ensure!(written == expected, "the changefeeds wrote {written:?} {what}, not {expected:?}");
        }
        let checked = match self.checker {
            Some(mut checker) => serde_json::from_str(&checker.hear("checked").await?)?,
            None => Checked::default(),
        };
        self.stage.rewind().await.map(|()| checked)
    }
}

/// The `rows` or `ddls` that each changefeed's sink has acknowledged, as `cdc run` logs them at its end.
pub(super) fn written(log: &Path, what: &str) -> Result<Vec<u64>> {
    let (log, field) = (fs::read_to_string(log)?, format!(" {what}="));
    let counts = log.lines().filter(|line| line.contains(" ended ")).filter_map(|line| line.split_once(&field));
    counts.map(|(_, rest)| Ok(rest.split(' ').next().unwrap_or(rest).parse()?)).collect()
}
