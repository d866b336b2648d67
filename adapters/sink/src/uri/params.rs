//! The parameters of a sink URI, laid over the settings of the same meaning.

use std::collections::BTreeMap;
use std::fmt::Display;
#[cfg(any(feature = "kafka", feature = "mysql"))]
use std::time::Duration;

use tiderace_common::{Error, Result};
use url::Url;

use super::{MASK, is_content, shown};

/// The parameters of a URI that have not been read yet.
#[derive(Clone)]
pub(crate) struct Params(BTreeMap<String, String>);

impl Params {
    pub(crate) fn new(url: &Url) -> Self {
        Self::from_query(url.query().unwrap_or_default())
    }

    pub(crate) fn from_query(query: &str) -> Self {
        let mut params = BTreeMap::new();
        for (name, value) in url::form_urlencoded::parse(query.as_bytes()).into_owned() {
            params.entry(name).or_insert(value);
        }
        Self(params)
    }

    /// The parameter `name`, or else `setting`. An empty value counts as none.
    pub(crate) fn text(&mut self, name: &str, setting: Option<impl Display>) -> Option<String> {
        let given = |value: &String| !value.is_empty();
        self.0.remove(name).filter(given).or_else(|| setting.map(|s| s.to_string()).filter(given))
    }

    /// Like [`text`](Self::text), for the path of a file.
    #[cfg(any(feature = "kafka", feature = "mysql"))]
    pub(crate) fn path(&mut self, name: &str, setting: Option<&String>) -> Result<Option<String>> {
        self.text(name, setting).map(|path| super::check_path(name, &path).map(|()| path)).transpose()
    }

    /// Like [`text`](Self::text), converted by `convert`. The error says that it must be `expected`.
    pub(crate) fn read<T>(
        &mut self,
        name: &str,
        setting: Option<impl Display>,
        expected: &str,
        convert: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(value) = self.text(name, setting) else { return Ok(None) };
        convert(&value).map(Some).ok_or_else(|| {
            Error::invalid(format_args!("sink parameter {name} must be {expected}, not {:?}", shown(name, &value)))
        })
    }

    pub(crate) fn flag(&mut self, name: &str, setting: Option<bool>) -> Result<Option<bool>> {
        self.read(name, setting, "true or false", |value| match value {
            "1" | "t" | "T" | "true" | "TRUE" | "True" => Some(true),
            "0" | "f" | "F" | "false" | "FALSE" | "False" => Some(false),
            _ => None,
        })
    }

    /// A number of at least `min`, lowered to `max` if it is larger.
    #[cfg(any(feature = "mysql", feature = "storage"))]
    pub(crate) fn count(&mut self, name: &str, setting: Option<i64>, min: usize, max: usize) -> Result<Option<usize>> {
        self.read(name, setting, &format!("a whole number of at least {min}"), |value| {
            value.parse::<usize>().ok().filter(|&count| count >= min).map(|count| count.min(max))
        })
    }

    /// A duration above zero, lowered to a year if it is longer.
    #[cfg(any(feature = "kafka", feature = "mysql"))]
    pub(crate) fn duration(&mut self, name: &str, setting: &Option<String>, default_secs: u64) -> Result<Duration> {
        const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);
        let given = self.read(name, setting.as_ref(), "a duration such as 1m30s", |value| {
            let signed: jiff::SignedDuration = value.parse().ok()?;
            Duration::try_from(signed).ok().filter(|duration| !duration.is_zero())
        })?;
        Ok(given.unwrap_or(Duration::from_secs(default_secs)).min(YEAR))
    }

    /// The names that nobody asked for, as they may be shown. One without a value may be the rest of a secret that
    /// holds `&`, with or without base64's padding.
    pub(crate) fn into_unread(self) -> Vec<String> {
        let show = |(name, value): (String, String)| match value.trim_matches('=').is_empty() || is_content(&name) {
            true => MASK.to_owned(),
            false => name,
        };
        self.0.into_iter().map(show).collect()
    }
}
