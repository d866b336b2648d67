//! The sink that prints one message per line.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use parking_lot::Mutex;
use tiderace_common::{DdlEvent, Error, Result, RowWrite, Sink, SnapshotTargets, Ts};

use crate::announce::announce_snapshot;
use crate::codec::canal::{CanalEncoder, CanalOptions};
use crate::kind::SinkKind;
use crate::uri::Params;
use crate::{SinkContext, SinkSettings};

/// Lines are written once this many bytes have gathered.
const CHUNK: usize = 1 << 20;
const READ_AHEAD: usize = 32;
const SPARE_ENCODERS: usize = 8;
const STALL_REPORT: Duration = Duration::from_secs(30);

pub(crate) struct StdoutConfig(CanalOptions);

impl StdoutConfig {
    pub(crate) fn parse(params: &mut Params, settings: &SinkSettings) -> Result<Self> {
        let is_canal = |name: &str| name.eq_ignore_ascii_case("canal-json").then_some(());
        params.read("protocol", settings.protocol.as_ref(), "canal-json", is_canal)?;
        CanalOptions::read(params, settings).map(Self)
    }
}

#[async_trait]
impl SinkKind for StdoutConfig {
    fn destination(&self) -> String {
        "stdout://".to_owned()
    }

    async fn open(&self, context: SinkContext) -> Result<Arc<dyn Sink>> {
        Ok(Arc::new(LineSink::stdout(self.0, context.time_zone)))
    }
}

/// Writes and flushes whole lines, and may block.
type Output = Arc<dyn Fn(&[u8]) -> io::Result<()> + Send + Sync>;

struct LineSink {
    options: CanalOptions,
    zone: TimeZone,
    output: Output,
    /// Each call takes an encoder and a buffer for itself, so calls encode in parallel.
    spare: Mutex<Vec<(CanalEncoder, Vec<u8>)>>,
}

impl LineSink {
    fn stdout(options: CanalOptions, zone: TimeZone) -> Self {
        // The lock keeps the lines of all changefeeds in the process whole.
        let output = Arc::new(|lines: &[u8]| {
            let mut stdout = io::stdout().lock();
            stdout.write_all(lines).and_then(|()| stdout.flush())
        });
        Self { options, zone, output, spare: Mutex::default() }
    }

    fn encoder(&self) -> CanalEncoder {
        CanalEncoder::new(self.options, self.zone.clone())
    }

    /// Writes `lines` and hands the buffer back empty.
    async fn flush(&self, mut lines: Vec<u8>) -> Result<Vec<u8>> {
        if lines.is_empty() {
            return Ok(lines);
        }
        let output = self.output.clone();
        let mut write = tokio::task::spawn_blocking(move || {
            output(&lines)?;
            lines.clear();
            lines.shrink_to(2 * CHUNK);
            Ok(lines)
        });
        // A write to a pipe cannot be taken back, so a slow reader is waited for.
        let written: io::Result<_> = loop {
            match tokio::time::timeout(STALL_REPORT, &mut write).await {
                Ok(ended) => break ended.map_err(Error::unavailable)?,
                Err(_) => tracing::warn!("standard output is not being read"),
            }
        };
        // Part of a line may be out, so a restart could not repair the stream.
        written.map_err(|error| {
            let message = match error.kind() {
                io::ErrorKind::BrokenPipe => "the reader of standard output has closed it".to_owned(),
                _ => format!("cannot write to standard output: {error}"),
            };
            Error::invalid(message)
        })
    }
}

#[async_trait]
impl Sink for LineSink {
    async fn write_rows(&self, rows: &[RowWrite]) -> Result<()> {
        let spare = self.spare.lock().pop();
        let (mut encoder, mut lines) = spare.unwrap_or_else(|| (self.encoder(), Vec::new()));
        let mut now = now_ms();
        for (index, write) in rows.iter().enumerate() {
            if index % READ_AHEAD == 0 {
                prefetch(rows.iter().skip(index).take(READ_AHEAD));
            }
            let mut table = encoder.table(write.rows.schema());
            for change in write.rows.iter() {
                table.row(change, now, &mut lines);
                lines.push(b'\n');
                if lines.len() >= CHUNK {
                    lines = self.flush(lines).await?;
                    now = now_ms();
                }
            }
        }
        let lines = self.flush(lines).await?;
        let mut spare = self.spare.lock();
        if spare.len() < SPARE_ENCODERS {
            spare.push((encoder, lines));
        }
        Ok(())
    }

    async fn write_ddl(&self, ddl: &DdlEvent) -> Result<()> {
        let (encoder, mut lines) = (self.encoder(), Vec::new());
        for statement in &ddl.statements {
            encoder.ddl(ddl, statement, now_ms(), &mut lines);
            lines.push(b'\n');
        }
        self.flush(lines).await.map(drop)
    }

    async fn prepare_snapshot(&self, snapshot: &SnapshotTargets) -> Result<()> {
        announce_snapshot(self, snapshot, &self.zone).await
    }

    async fn write_checkpoint(&self, ts: Ts) -> Result<()> {
        let mut line = Vec::new();
        if self.encoder().watermark(ts, now_ms(), &mut line) {
            line.push(b'\n');
        }
        self.flush(line).await.map(drop)
    }
}

/// With a few rows each for many tables, encoding mostly waits for memory. These reads overlap their cache misses.
fn prefetch<'a>(writes: impl Iterator<Item = &'a RowWrite>) {
    let touch = |RowWrite { rows, .. }: &RowWrite| {
        let first_key = rows.get(0).and_then(|change| change.key().first());
        first_key.unwrap_or(&0) ^ rows.schema().name().table.as_bytes().first().unwrap_or(&0)
    };
    std::hint::black_box(writes.map(touch).fold(0, |sum, byte| sum ^ byte));
}

fn now_ms() -> i64 {
    Timestamp::now().as_millisecond()
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use tiderace_common::MaintainerEpoch;
    use tiderace_common::contract::{Clause, Contract, Durable, Record, SinkHarness};
    use tiderace_common::schema::{TableBuilder, TableName};

    use super::*;
    use crate::fixtures::write;

    fn sink(output: Output) -> LineSink {
        let options = CanalOptions { tidb_extension: true, ..Default::default() };
        LineSink { output, ..LineSink::stdout(options, TimeZone::UTC) }
    }

    #[derive(Clone, Default)]
    struct Pipe {
        text: Arc<Mutex<Vec<u8>>>,
        is_closed: Arc<AtomicBool>,
    }

    #[async_trait]
    impl SinkHarness for Pipe {
        async fn open(&self, _: MaintainerEpoch) -> Result<Arc<dyn Sink>> {
            let pipe = self.clone();
            Ok(Arc::new(sink(Arc::new(move |lines| match pipe.is_closed.load(Ordering::SeqCst) {
                true => Err(io::ErrorKind::BrokenPipe.into()),
                false => pipe.text.lock().write_all(lines),
            }))))
        }

        async fn durable(&self, table: &TableName) -> Result<Durable> {
            Ok(Durable::Log(
                Record::from_canal_json(str::from_utf8(&self.text.lock()).unwrap().lines(), table).unwrap(),
            ))
        }

        async fn set_outage(&self, is_out: bool) -> Result<()> {
            self.is_closed.store(is_out, Ordering::SeqCst);
            Ok(())
        }
    }

    #[tokio::test]
    async fn keeps_the_contract() {
        Contract::new().with(Clause::Outage).check_sink(&Pipe::default()).await.unwrap();
    }

    #[tokio::test]
    async fn large_call_is_written_in_bounded_chunks_of_whole_lines() {
        let chunks = Arc::new(Mutex::new(Vec::new()));
        let seen = chunks.clone();
        let sink = sink(Arc::new(move |lines| {
            seen.lock().push(String::from_utf8(lines.to_vec()).unwrap());
            Ok(())
        }));
        let table = TableBuilder::new(1, "d", "t").column("c text").build();
        let change = format!("1 +{}", "x".repeat(10_000));
        sink.write_rows(&[write(&table, &[change.as_str(); 300])]).await.unwrap();
        sink.write_checkpoint(Ts(1)).await.unwrap();

        let chunks = chunks.lock();
        assert!(chunks.iter().all(|chunk| chunk.ends_with("}\n") && chunk.len() < 2 * CHUNK));
        assert_eq!(chunks.concat().lines().count(), 301);
        assert!(chunks.last().unwrap().contains("TIDB_WATERMARK"));
    }

    #[tokio::test]
    async fn closed_pipe_is_final() {
        let sink = sink(Arc::new(|_| Err(io::ErrorKind::BrokenPipe.into())));
        let error = sink.write_checkpoint(Ts(1)).await.unwrap_err();
        assert!(!error.is_retryable());
        assert_eq!(error.to_string(), "the reader of standard output has closed it");
    }
}
