//! Takes the tables in turn, and again those that DDL got in the way of.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tiderace_common::rows::Row;
use tiderace_common::schema::{Column, TableName, TableSchema};
use tiderace_common::sql::{SqlMode, tokenize};
use tiderace_common::{Changefeed, Error, ErrorKind, Result, TableFilter, TableId};
use tiderace_sink::unstable::readback::{Downstream, Target};
use tokio::time::{Instant, sleep};

use super::allowance::{Allowance, Judgement};
use super::compare::Subject;
use super::feed;
use super::interim::Interim;
use super::output::Output;
use super::ranges::key_ranges;
use super::settle::Pool;
use super::upstream::{Fit, Upstream};
use super::{Finding, FindingKind, VerifyOptions};

const PASS_PAUSE: Duration = Duration::from_millis(200);
const RETRY_PAUSES: [Duration; 3] = [Duration::from_millis(200), Duration::from_secs(2), Duration::from_secs(8)];
const LOG_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Verifier<'a, 'o> {
    pub(super) options: &'a VerifyOptions,
    changefeed: &'a Changefeed,
    pub(super) upstream: &'a Upstream,
    pub(super) downstream: &'a Downstream,
    pub(super) output: &'a mut Output<'o>,
    pub(super) pool: Pool,
    /// When the downstream was last seen catching up.
    pub(super) progressed_at: Instant,
    /// The tables for the next pass, by their names upstream. One is found again by its name or by its id.
    again: BTreeMap<TableName, TableId>,
    /// Since when a definition has not fitted the downstream.
    misfits: BTreeMap<TableName, (Arc<TableSchema>, Instant)>,
    /// When the passes after the first have to end.
    deadline: Option<Instant>,
    logged_at: Instant,
}

/// Why a table could not be compared this time.
pub(super) enum Setback {
    /// DDL has changed it, or its suspects change too often to be remembered.
    Restless,
    /// The downstream lacks these columns, or with none the table. A DDL may be in flight.
    Lacking(Vec<String>),
    /// As when one side's DDL has come between the look at its columns and a read.
    Unreadable(Error),
}

impl<'a, 'o> Verifier<'a, 'o> {
    pub(super) fn new(
        options: &'a VerifyOptions,
        changefeed: &'a Changefeed,
        upstream: &'a Upstream,
        downstream: &'a Downstream,
        output: &'a mut Output<'o>,
    ) -> Self {
        let (now, pool, again, misfits) = (Instant::now(), Pool::default(), BTreeMap::new(), BTreeMap::new());
        let (progressed_at, logged_at, deadline) = (now, now, None);
        Self {
            options,
            changefeed,
            upstream,
            downstream,
            output,
            pool,
            progressed_at,
            again,
            misfits,
            deadline,
            logged_at,
        }
    }

    pub(super) async fn run(&mut self) -> Result<()> {
        let filter = &self.changefeed.filter;
        let (mut tables, keyless) = self.upstream.tables(filter, self.upstream.now().await?).await?;
        if tables.is_empty() {
            let (all, unkeyed) = self.upstream.tables(&TableFilter::default(), self.upstream.recent().await?).await?;
            if !all.is_empty() || !unkeyed.is_empty() {
                return Err(Error::invalid(
                    "there is nothing to compare: the settings leave out every table, by its name or for lack of a key",
                ));
            }
            tracing::warn!("the upstream has no table");
        }
        keyless.iter().try_for_each(|table| self.output.report(&Finding::new(FindingKind::Skipped, table)))?;
        loop {
            for table in &tables {
                self.take(table).await.map_err(|error| error.context(format_args!("table {}", table.name())))?;
            }
            self.settle().await?;
            if self.again.is_empty() {
                return self.upstream.confirm_hold().await;
            }
            self.deadline.get_or_insert(Instant::now() + self.options.max_wait + self.options.wait);
            sleep(PASS_PAUSE).await;
            let again = std::mem::take(&mut self.again);
            let ids: BTreeSet<_> = again.values().collect();
            tables = self.upstream.tables(filter, self.upstream.now().await?).await?.0;
            tables.retain(|table| again.contains_key(table.source_name()) || ids.contains(&table.id()));
        }
    }

    async fn take(&mut self, table: &Arc<TableSchema>) -> Result<()> {
        let allowance = Allowance::new(self.changefeed, table)?;
        let target = match self.downstream.target(table).await {
            Ok(Some(target)) if target.missing_columns().is_empty() => target,
            Ok(target) => {
                let columns = target.map(|target| target.missing_columns().to_vec());
                return self.set_back(table, Setback::Lacking(columns.unwrap_or_default())).await;
            }
            Err(error) if is_of_one_table(&error) => return self.set_back(table, Setback::Unreadable(error)).await,
            Err(error) => return Err(error),
        };
        if !target.added_columns().is_empty() {
            tracing::info!(table = %table.name(), columns = ?target.added_columns(), "only the downstream has these");
        }
        if !target.has_ranges() {
            let reason = if target.has_key() { "the downstream has no key to seek in" } else { "it has no key" };
            tracing::info!(table = %table.name(), "read with one statement, since {reason}");
        }
        let subject = Arc::new(Subject::new(target, allowance));
        let setback = match self.compare(&subject).await {
            Ok(Some(setback)) => setback,
            Err(error) if is_of_one_table(&error) => Setback::Unreadable(error),
            Err(error) => return Err(error),
            Ok(None) => {
                let name = table.source_name();
                if !self.again.contains_key(name) && self.misfits.get(name).is_some_and(|(known, _)| known == table) {
                    // The DDL that it was waiting for has arrived, so others may follow.
                    self.progressed_at = Instant::now();
                }
                return Ok(());
            }
        };
        self.pool.withdraw(&subject);
        self.set_back(table, setback).await
    }

    /// Puts the table's suspects into the pool, one stretch of its leading integer after the other, or all at once.
    async fn compare(&mut self, subject: &Arc<Subject>) -> Result<Option<Setback>> {
        let (table, sides, options) = (subject.schema(), (self.upstream, self.downstream), self.options);
        let mut from = None;
        loop {
            let at = self.upstream.recent().await?;
            self.upstream.let_go_below(self.pool.since.unwrap_or(at));
            if self.upstream.fit(table, at).await? == Fit::Changed {
                return Ok(Some(Setback::Restless));
            }
            let read = async || {
                let to = sides.1.range_end(&subject.target, from).await?;
                Ok((to, subject.compare(sides, (from, to), at, &options.temp_dir).await?))
            };
            let began = Instant::now();
            let (to, mut comparison) = patiently(read).await?;
            let took_several = subject.target.has_ranges() && comparison.downstream_rows > options.range_rows;
            if took_several && comparison.differs().await? {
                let now = self.upstream.now().await?;
                if self.upstream.fit(table, now).await? == Fit::Changed {
                    return Ok(Some(Setback::Restless));
                }
                // The changes may take as long to read as they took to be made.
                let deadline = Instant::now() + began.elapsed() + options.max_wait + feed::GRACE;
                let source = self.upstream.change_source();
                comparison.interim =
                    Some(Interim::read(&*source, subject, at..now, deadline, &options.temp_dir).await?);
            }
            let found_at = Instant::now();
            self.count(table, comparison.rows);
            loop {
                let next = comparison.next_suspect().await?;
                let is_last = next.is_none();
                if let Some((key, suspect)) = next {
                    match suspect.difference() {
                        (kind, rows) if subject.allowance.expects(kind) => {
                            self.output.tally(table.name()).filtered += rows;
                        }
                        _ => self.pool.add(subject, key, suspect, found_at),
                    }
                }
                if self.pool.is_full() || is_last && self.pool.is_old(at) {
                    self.settle().await?;
                    // A setback has taken its tally, and has seen to the rest.
                    if !self.output.has_tally(table.name()) {
                        return Ok(None);
                    }
                }
                if is_last {
                    break;
                }
            }
            if to.is_none() {
                return Ok(None);
            }
            from = to;
        }
    }

    fn count(&mut self, table: &TableSchema, rows: u64) {
        let tally = self.output.tally(table.name());
        tally.rows += rows;
        if self.logged_at.elapsed() >= LOG_INTERVAL {
            tracing::info!(table = %table.name(), rows = tally.rows, "comparing");
            self.logged_at = Instant::now();
        }
    }

    /// Leaves the table for the next pass, or reports it if the cause has lasted.
    pub(super) async fn set_back(&mut self, table: &Arc<TableSchema>, setback: Setback) -> Result<()> {
        self.output.forget_tally(table.name());
        let (name, now) = (table.source_name(), Instant::now());
        let is_steady = !matches!(setback, Setback::Restless) && !self.is_altering([&**table]).await?;
        let known = self.misfits.remove(name).filter(|(known, _)| known == table);
        let since = known.map_or(now, |(_, since)| since);
        let has_lasted = is_steady
            && now >= since.max(self.progressed_at) + self.options.wait
            && self.upstream.fit(table, self.upstream.recent().await?).await? == Fit::Same;
        let doubt = match setback {
            Setback::Lacking(columns) if has_lasted => return self.report_lack(table, columns).await,
            Setback::Unreadable(error) if has_lasted => format!("it cannot be read: {error}"),
            _ if self.deadline.is_some_and(|deadline| now > deadline) => {
                "its definition or its rows changed faster than they could be checked".to_owned()
            }
            _ => {
                self.misfits.extend(is_steady.then(|| (name.clone(), (table.clone(), since))));
                self.again.insert(name.clone(), table.id());
                return Ok(());
            }
        };
        self.output.report(&Finding { doubt: Some(doubt), ..Finding::new(FindingKind::Unchecked, table.name()) })
    }

    /// Whether a table that is compared now may have been partly reported already.
    pub(super) fn is_repeating(&self) -> bool {
        self.deadline.is_some()
    }

    /// Whether the downstream is in the middle of a long DDL that names one of `tables`.
    pub(super) async fn is_altering<'t>(&self, tables: impl IntoIterator<Item = &'t TableSchema>) -> Result<bool> {
        let statements = self.downstream.running_ddl().await?;
        let tokens = statements.iter().flat_map(|statement| tokenize(statement, SqlMode::default()));
        let words: BTreeSet<_> = tokens.filter_map(|token| Some(token.identifier()?.to_lowercase())).collect();
        Ok(!words.is_empty() && tables.into_iter().any(|table| words.contains(&table.name().table.to_lowercase())))
    }

    async fn report_lack(&mut self, table: &Arc<TableSchema>, columns: Vec<String>) -> Result<()> {
        let kind = if columns.is_empty() { FindingKind::MissingTable } else { FindingKind::MissingColumns };
        let allowance = Allowance::new(self.changefeed, table)?;
        let doubt = match allowance.judge(kind, &[], || None) {
            Judgement::Doubtful(doubt) => Some(doubt.to_owned()),
            Judgement::Wrong | Judgement::Filtered => None,
        };
        let finding = Finding { columns, doubt, ..Finding::new(kind, table.name()) };
        self.output.report(&finding)?;
        if finding.doubt.is_some() || !self.output.wants_repairs() {
            return Ok(());
        }
        let target = self.downstream.as_created(self.upstream.creatable(&self.changefeed.filter, table).await?);
        self.output.repair_definition(&target.definition_statements(&finding.columns))?;
        let is_stored = |column: &&Column| !column.is_virtual();
        let mut stored = table.columns().iter().filter(is_stored).map(Column::name);
        if kind == FindingKind::MissingColumns && !stored.any(|name| finding.columns.iter().any(|it| it == name)) {
            return Ok(());
        }
        if allowance.keeps_rows_apart() {
            tracing::warn!(table = %table.name(), "the repair mends only its definition, since filters apply to its rows");
            return Ok(());
        }
        self.refill(&target).await
    }

    /// Adds the repair that gives a table all of the upstream's rows, and no other.
    async fn refill(&mut self, target: &Target) -> Result<()> {
        let (table, at) = (target.schema(), self.upstream.recent().await?);
        self.output.set_refilling(true);
        self.output.repair_rows([target.empty_statement()])?;
        for range in key_ranges(table, None, None) {
            let take =
                async |_: &[u8], row: Row<'_>| self.output.repair_rows([target.insert_statement(&target.record(row))]);
            self.upstream.scan(table, range, at, take).await?;
        }
        self.output.set_refilling(false);
        Ok(())
    }
}

/// Whether the other tables can still be compared, and this one perhaps after a DDL has passed.
pub(super) fn is_of_one_table(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::Corrupt)
}

/// Runs `read` again a few times if a server was away.
pub(super) async fn patiently<T>(read: impl AsyncFn() -> Result<T>) -> Result<T> {
    for pause in RETRY_PAUSES {
        match read().await {
            Err(error) if error.is_retryable() => tracing::warn!(%error, "reading again in {pause:?}"),
            outcome => return outcome,
        }
        sleep(pause).await;
    }
    read().await
}
