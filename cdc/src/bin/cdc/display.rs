//! What goes to stderr: the log, and on a terminal a live line per changefeed below it.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use indicatif::{HumanCount, MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};
use tiderace::{FeedState, FeedStatus};
use tracing::Level;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;

use crate::log::{may_be_logged, one_line};
use crate::snapshot::{self, Standing};

const REFRESH: Duration = Duration::from_secs(1);
/// The refreshes between two log lines about a changefeed that is held up, and about one that is not.
const LOG_TROUBLE_EVERY: u32 = 10;
const LOG_PROGRESS_EVERY: u32 = 60;

pub(crate) struct Display {
    lines: MultiProgress,
}

/// Writes to stderr without tearing the live lines. Is given each event whole, in one call.
struct LogWriter {
    lines: MultiProgress,
    /// There an event keeps its colours, and a statement its lines.
    is_terminal: bool,
}

impl Display {
    pub(crate) fn install(level: Level) -> Self {
        let lines = MultiProgress::new();
        let (writer, is_terminal) = (lines.clone(), io::stderr().is_terminal());
        let log = tracing_subscriber::fmt::layer()
            .with_target(false)
            .with_ansi(is_terminal)
            .with_writer(move || LogWriter { lines: writer.clone(), is_terminal });
        let filter = filter_fn(move |event| may_be_logged(event) && *event.level() <= level).with_max_level_hint(level);
        tracing_subscriber::registry().with(log).with(filter).init();
        Self { lines }
    }

    /// Shows the statuses until `replicating` ends.
    pub(crate) async fn show(
        &self,
        statuses: impl Fn() -> Vec<FeedStatus>,
        replicating: impl Future<Output = tiderace::Result<()>>,
    ) -> tiderace::Result<()> {
        if io::stdout().is_terminal() && statuses().iter().any(|status| status.id.as_str().starts_with("stdout")) {
            // Rows and live lines would overwrite each other.
            self.lines.set_draw_target(ProgressDrawTarget::hidden());
        }
        let outcome = tokio::select! {
            outcome = replicating => outcome,
            never = self.refresh(&statuses) => never,
        };
        for status in statuses() {
            let (rows, ddls) = (status.rows_written, status.ddls_written);
            tracing::info!(changefeed = %status.id, checkpoint = %status.checkpoint, rows, ddls, "ended");
        }
        outcome
    }

    async fn refresh<T>(&self, statuses: &impl Fn() -> Vec<FeedStatus>) -> T {
        let style = ProgressStyle::with_template("{wide_msg}").unwrap_or_else(|_| ProgressStyle::default_spinner());
        let line = |_| (self.lines.add(ProgressBar::no_length().with_style(style.clone())), 0, 0);
        let mut lines: Vec<_> = statuses().iter().map(line).collect();
        let mut refreshes = 0_u32;
        loop {
            let began = Instant::now();
            tokio::time::sleep(REFRESH).await;
            refreshes = refreshes.wrapping_add(1);
            for (status, (line, rows_before, troubled_for)) in statuses().iter().zip(&mut lines) {
                let rows = status.rows_written - std::mem::replace(rows_before, status.rows_written);
                let summary = summary(status, rows as f64 / began.elapsed().as_secs_f64());
                let trouble = trouble(status).as_deref().map(crate::terminal::plain);
                if let Some(trouble) = trouble.as_ref().filter(|_| *troubled_for % LOG_TROUBLE_EVERY == 0) {
                    tracing::warn!(changefeed = %status.id, checkpoint = %status.checkpoint, "{trouble}");
                }
                *troubled_for = if trouble.is_some() { *troubled_for + 1 } else { 0 };
                let is_logged = self.lines.is_hidden() && trouble.is_none();
                if let Some(standing) = status.snapshot.as_ref().filter(|it| !it.is_done()).map(Standing::from) {
                    if is_logged && refreshes % snapshot::LOG_EVERY == 1 {
                        tracing::info!(changefeed = %status.id, "copying the snapshot: {standing}");
                    }
                    standing.draw(line, status.id.as_str(), trouble.as_deref());
                    continue;
                }
                if is_logged && refreshes.is_multiple_of(LOG_PROGRESS_EVERY) {
                    tracing::info!(changefeed = %status.id, checkpoint = %status.checkpoint, "{summary}");
                }
                let last = trouble.unwrap_or_else(|| format!("checkpoint {}", status.checkpoint));
                line.set_style(style.clone());
                line.set_message(format!("{}  {summary}  {last}", status.id));
            }
        }
    }
}

fn summary(status: &FeedStatus, rate: f64) -> String {
    format!(
        "lag {:.1}s  {} rows/s  {} tables",
        status.lag.as_secs_f64(),
        HumanCount(rate.round() as u64),
        status.tables
    )
}

fn trouble(status: &FeedStatus) -> Option<String> {
    match (&status.state, &status.blocker) {
        (FeedState::Failed(error), _) => Some(format!("failed: {error}")),
        (FeedState::Running | FeedState::Retrying(_), Some(blocker)) => Some(format!("stalled: {blocker}")),
        (FeedState::Retrying(error), None) => Some(format!("retrying: {error}")),
        _ => None,
    }
}

impl Write for LogWriter {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = (!self.is_terminal).then(|| one_line(event) + "\n");
        let line = line.as_ref().map_or(event, String::as_bytes);
        self.lines.suspend(|| io::stderr().write_all(line)).map(|()| event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}
