//! JSON paths: `$`, then any of `.key`, `."key"`, `.*`, `[n]`, `[last]`, `[last-n]` and `[*]`.

use serde_json::Value as Json;
use tiderace_common::Result;

use super::json::members;
use crate::expr::{refusal, unsupported};

pub(super) struct Path(Vec<Leg>);

enum Leg {
    Member(String),
    AnyMember,
    Element(usize),
    FromLast(usize),
    AnyElement,
}

impl Path {
    pub(super) fn parse(text: &[u8]) -> Result<Self> {
        let text = String::from_utf8_lossy(text);
        let malformed = || refusal(format_args!("the JSON path '{text:.80}' is malformed"));
        let (mut rest, mut legs) = (text.trim().strip_prefix('$').ok_or_else(malformed)?.trim_start(), Vec::new());
        while !rest.is_empty() {
            let is_range = rest.starts_with('[') && rest.split(']').next().is_some_and(|index| index.contains(" to "));
            if is_range || rest.starts_with("**") {
                return Err(unsupported("`**` or a range in a JSON path"));
            }
            let (leg, tail) = Leg::split(rest).ok_or_else(malformed)?;
            legs.push(leg);
            rest = tail.trim_start();
        }
        Ok(Self(legs))
    }

    pub(super) fn has_wildcard(&self) -> bool {
        self.0.iter().any(|leg| matches!(leg, Leg::AnyMember | Leg::AnyElement))
    }

    pub(super) fn find<'a>(&self, document: &'a Json) -> Vec<&'a Json> {
        self.0.iter().fold(vec![document], |found, leg| found.into_iter().flat_map(|it| leg.follow(it)).collect())
    }
}

impl Leg {
    fn split(text: &str) -> Option<(Self, &str)> {
        if let Some(text) = text.strip_prefix('[') {
            let (index, rest) = text.split_once(']')?;
            let leg = match (index.trim(), index.trim().strip_prefix("last")) {
                ("*", _) => Self::AnyElement,
                (_, Some("")) => Self::FromLast(0),
                (_, Some(back)) => Self::FromLast(back.trim().strip_prefix('-')?.trim().parse().ok()?),
                (index, None) => Self::Element(index.parse().ok()?),
            };
            return Some((leg, rest));
        }
        let text = text.strip_prefix('.')?.trim_start();
        if let Some(rest) = text.strip_prefix('*') {
            return Some((Self::AnyMember, rest));
        }
        if text.starts_with('"') {
            let mut strings = serde_json::Deserializer::from_str(text).into_iter();
            return Some((Self::Member(strings.next()?.ok()?), text.get(strings.byte_offset()..)?));
        }
        let end = text.find(|it: char| !it.is_alphanumeric() && it != '_' && it != '$').unwrap_or(text.len());
        let (name, rest) = text.split_at(end);
        name.starts_with(|first: char| !first.is_ascii_digit()).then(|| (Self::Member(name.into()), rest))
    }

    fn follow<'a>(&self, value: &'a Json) -> Vec<&'a Json> {
        // To an index, anything else is an array of one.
        let elements = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        match self {
            Self::Member(name) => value.get(name).into_iter().collect(),
            Self::AnyMember => value.as_object().into_iter().flat_map(members).map(|(_, value)| value).collect(),
            Self::Element(index) => elements.get(*index).into_iter().collect(),
            Self::FromLast(back) => elements.iter().nth_back(*back).into_iter().collect(),
            Self::AnyElement => value.as_array().into_iter().flatten().collect(),
        }
    }
}
