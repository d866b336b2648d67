//! Deletes the data directories of days that are long past.

use std::sync::Arc;
use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use futures::{StreamExt, stream};
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, Timestamp, ZonedDateTime};
use tiderace_common::{Error, Result, Ts};
use tokio::sync::watch;

use super::Bucket;

/// The directories that are listed at once.
const CONCURRENCY: usize = 8;

#[derive(Clone)]
pub(super) struct Expiry {
    pub(super) days: i64,
    pub(super) schedule: Schedule,
}

#[derive(Clone)]
pub(super) enum Schedule {
    Cron(Box<Cron>),
    Every(Duration),
}

/// What the name of a directory stands for, given its depth.
#[derive(Clone, Copy)]
enum Level {
    Root,
    Schema,
    Table,
    Version,
    Partition,
}

impl Schedule {
    /// The seconds come first, and the day of the week may be left out.
    pub(super) fn parse(spec: &str) -> Result<Self> {
        let wrong = |cause: &dyn std::fmt::Display| {
            Error::invalid(format_args!("file-cleanup-cron-spec {spec:?} is not a cron expression: {cause}"))
        };
        if let Some(period) = spec.strip_prefix("@every ") {
            let period: SignedDuration = period.trim().parse().map_err(|error| wrong(&error))?;
            return Ok(Self::Every(period.max(SignedDuration::from_secs(1)).unsigned_abs()));
        }
        let pattern = match spec.split_whitespace().count() {
            5 => format!("{spec} *"),
            _ => spec.replace("@midnight", "@daily"),
        };
        let parser = CronParser::builder().seconds(Seconds::Required).year(Year::Disallowed).sloppy_ranges(true);
        parser.build().parse(&pattern).map(|cron| Self::Cron(Box::new(cron))).map_err(|error| wrong(&error))
    }

    /// `None` if the time never comes.
    pub(super) fn wait_from(&self, now: &ZonedDateTime) -> Option<Duration> {
        match self {
            Self::Cron(cron) => cron.find_next_occurrence(now, false).ok()?.duration_since(now).try_into().ok(),
            Self::Every(period) => Some(*period),
        }
    }
}

impl Expiry {
    /// Only the sink that is told the checkpoint deletes anything.
    pub(super) async fn run(self, bucket: Arc<Bucket>, has_id_paths: bool, zone: TimeZone, ts: watch::Receiver<Ts>) {
        while let Some(wait) = self.schedule.wait_from(&Timestamp::now().to_zoned_datetime(zone.clone())) {
            tokio::time::sleep(wait).await;
            let Some(first_kept) = self.first_kept(*ts.borrow(), &zone) else { continue };
            if let Err(error) = delete_before(&bucket, has_id_paths, first_kept).await {
                tracing::warn!("some expired files are left for the next cleanup: {error}");
            }
        }
    }

    fn first_kept(&self, checkpoint: Ts, zone: &TimeZone) -> Option<Date> {
        let time =
            Timestamp::from_millisecond(checkpoint.physical_ms() as i64).ok().filter(|_| checkpoint > Ts::ZERO)?;
        zone.to_datetime(time).date().checked_sub(Span::new().try_days(self.days).ok()?).ok()
    }
}

/// Follows the layout down, so that only a date in the place of one counts. It goes on past a failure.
async fn delete_before(bucket: &Bucket, has_id_paths: bool, first_kept: Date) -> Result<()> {
    let (mut pending, mut outcome) = (vec![(String::new(), Level::Root)], Ok(()));
    while !pending.is_empty() {
        // Taking from the end keeps the list as short as the layout is deep.
        let next = pending.split_off(pending.len().saturating_sub(CONCURRENCY));
        let visits =
            next.into_iter().map(|(directory, level)| visit(bucket, directory, level, has_id_paths, first_kept));
        for visited in stream::iter(visits).buffer_unordered(CONCURRENCY).collect::<Vec<_>>().await {
            match visited {
                Ok(children) => pending.extend(children),
                Err(error) => outcome = Err(error),
            }
        }
    }
    outcome
}

/// Deletes what has expired in `directory`, and returns the directories in it that may hold more.
async fn visit(
    bucket: &Bucket,
    directory: String,
    level: Level,
    has_id_paths: bool,
    first_kept: Date,
) -> Result<Vec<(String, Level)>> {
    let mut children = Vec::new();
    for name in bucket.list(&directory).await?.directories {
        let path = if directory.is_empty() { name.clone() } else { format!("{directory}/{name}") };
        let is_number = name.bytes().all(|byte| byte.is_ascii_digit());
        let has_expired = || name.parse::<Date>().is_ok_and(|date| date < first_kept && date.to_string() == name);
        match level {
            Level::Root if !has_id_paths => children.push((path, Level::Schema)),
            Level::Root if is_number => children.push((path, Level::Table)),
            Level::Schema => children.push((path, Level::Table)),
            Level::Table if is_number => children.push((path, Level::Version)),
            Level::Version if is_number && !has_id_paths => children.push((path, Level::Partition)),
            Level::Version | Level::Partition if has_expired() => bucket.delete_all(&path).await?,
            _ => {}
        }
    }
    Ok(children)
}
