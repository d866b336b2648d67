//! An operator's decisions to go on without one DDL job or one transaction, which are kept in the changefeed's info.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::json;
use tiderace_common::{Error, EventFilter, Result, Ts};
use tiderace_maintainer::unstable::ChangefeedInfo;

const KEY: &str = "tiderace-skips";
const MAX_SKIPS: usize = 100;
const MAX_ERROR_BYTES: usize = 1024;

/// What was skipped, when, by whom and why. It is kept with its changefeed.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(super) struct Skip {
    /// A job and a transaction can share a commit ts.
    pub kind: SkipKind,
    /// As the changefeed's error names it.
    pub commit_ts: Ts,
    /// When it was asked for, in RFC 3339.
    pub time: String,
    /// Who asked for it. Empty if the server authenticates nobody.
    pub user: String,
    /// The error that the changefeed had then.
    pub error: String,
}

/// What a [`Skip`] leaves out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum SkipKind {
    /// The statements of a DDL job. It still changes the schema and the set of tables.
    Ddl,
    /// The rows of a transaction, in every table.
    Transaction,
}

impl Skip {
    /// A skip that is asked for now.
    pub(super) fn new(kind: SkipKind, commit_ts: Ts, user: &str, error: &str) -> Self {
        Self { kind, commit_ts, time: format!("{:.3}", jiff::Timestamp::now()), user: user.into(), error: error.into() }
    }

    pub(super) fn apply(&self, filter: &mut EventFilter) {
        match self.kind {
            SkipKind::Ddl => filter.skip_ddl(self.commit_ts),
            SkipKind::Transaction => filter.skip_transaction(self.commit_ts),
        }
    }
}

impl fmt::Display for SkipKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ddl => "ddl",
            Self::Transaction => "transaction",
        })
    }
}

impl FromStr for SkipKind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "ddl" => Ok(Self::Ddl),
            "transaction" => Ok(Self::Transaction),
            _ => Err(Error::invalid(format_args!("what can be skipped is ddl or transaction, not {text:?}"))),
        }
    }
}

pub(super) fn read(info: &ChangefeedInfo) -> Result<Vec<Skip>> {
    let skips = info.other.get(KEY).map_or(Ok(Vec::new()), Vec::deserialize);
    skips.map_err(|_| Error::invalid(format_args!("[CDC:ErrUnmarshalFailed]{KEY} in the changefeed's info is damaged")))
}

/// Makes room by forgetting the oldest skip that the checkpoint has passed. Adding one twice keeps the first.
pub(super) fn add(info: &mut ChangefeedInfo, mut skip: Skip, checkpoint: Ts) -> Result<()> {
    let mut skips = read(info)?;
    if skips.iter().any(|known| (known.kind, known.commit_ts) == (skip.kind, skip.commit_ts)) {
        return Ok(());
    }
    if skips.len() >= MAX_SKIPS {
        let passed = skips.iter().position(|known| known.commit_ts <= checkpoint).ok_or_else(|| {
            Error::invalid(format_args!(
                "[CDC:ErrChangefeedUpdateRefused]{MAX_SKIPS} skips lie ahead of the checkpoint, which is the limit"
            ))
        })?;
        skips.remove(passed);
    }
    skip.error.truncate(skip.error.floor_char_boundary(MAX_ERROR_BYTES));
    skips.push(skip);
    info.other.insert(KEY.to_owned(), json!(skips));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `skips.json` is what the first release stores. It must never be edited.
    #[test]
    fn frozen_skips_are_read_and_reach_the_filter() {
        let frozen: serde_json::Value = serde_json::from_str(include_str!("skips.json")).unwrap();
        let mut info = ChangefeedInfo::default();
        info.other.insert("tiderace-skips".into(), frozen.clone());
        let at = |skip| Skip { time: "2026-01-02T03:04:05.678Z".into(), ..skip };
        let skips =
            [Skip::new(SkipKind::Ddl, Ts(5), "ann", "refused"), Skip::new(SkipKind::Transaction, Ts(7), "", "")];
        skips[0].time.parse::<jiff::Timestamp>().unwrap();
        let skips = skips.map(at);
        assert_eq!((read(&info).unwrap(), json!(skips)), (skips.to_vec(), frozen));

        let mut events = EventFilter::default();
        skips.iter().for_each(|skip| skip.apply(&mut events));
        let skipped = |ts| (events.skips_ddl(Ts(ts)), events.skips_transaction(Ts(ts)));
        assert_eq!([5, 7].map(skipped), [(true, false), (false, true)]);
    }

    #[test]
    fn only_a_skip_that_has_been_passed_is_forgotten() {
        let (mut info, skip) = (ChangefeedInfo::default(), |ts| Skip::new(SkipKind::Ddl, Ts(ts), "", &"é".repeat(999)));
        (1..=100).chain([100]).for_each(|ts| add(&mut info, skip(ts), Ts(0)).unwrap());
        assert!(add(&mut info, skip(101), Ts(0)).unwrap_err().to_string().contains("the limit"));
        add(&mut info, skip(101), Ts(1)).unwrap();
        let skips = read(&info).unwrap();
        assert!(skips.iter().map(|skip| skip.commit_ts.0).eq(2..=101));
        assert_eq!(skips[0].error.len(), MAX_ERROR_BYTES);
    }
}
