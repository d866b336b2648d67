//! TiDB's collations: how strings are cut into characters and compared, and which one an operation uses.

use std::cmp::Ordering;

use tiderace_common::Result;

use super::ascii_forms::Uca;
use super::{general_ci, refusal, unsupported};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Collation {
    name: &'static str,
    charset: Charset,
    /// `None` for those of the Unicode Collation Algorithm, whose weights we do not have.
    order: Option<Order>,
}

/// A later one can hold whatever an earlier one can. TiDB keeps them all as UTF-8.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Charset {
    Ascii,
    Latin1,
    Utf8,
    Utf8mb4,
    Binary,
}

/// How strings compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Order {
    Bytes,
    CodePoints,
    /// By code point, with the shorter string padded with spaces.
    Padded,
    General,
}

/// How firmly a string holds to its collation. The least wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Coercibility {
    Explicit,
    Implicit,
    Literal,
    Number,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Collated {
    pub collation: Collation,
    pub coercibility: Coercibility,
}

/// The first of each character set is its default.
const COLLATIONS: [Collation; 11] = [
    Collation::BINARY,
    Collation::new("ascii_bin", Charset::Ascii, Some(Order::Padded)),
    Collation::new("latin1_bin", Charset::Latin1, Some(Order::Padded)),
    Collation::new("utf8_bin", Charset::Utf8, Some(Order::Padded)),
    Collation::new("utf8_general_ci", Charset::Utf8, Some(Order::General)),
    Collation::new("utf8_unicode_ci", Charset::Utf8, None),
    Collation::DEFAULT,
    Collation::new("utf8mb4_0900_bin", Charset::Utf8mb4, Some(Order::CodePoints)),
    Collation::new("utf8mb4_general_ci", Charset::Utf8mb4, Some(Order::General)),
    Collation::new("utf8mb4_unicode_ci", Charset::Utf8mb4, None),
    Collation::new("utf8mb4_0900_ai_ci", Charset::Utf8mb4, None),
];

fn canonical(name: &str) -> String {
    name.to_ascii_lowercase().replace("utf8mb3", "utf8")
}

impl Collation {
    pub(super) const BINARY: Self = Self::new("binary", Charset::Binary, Some(Order::Bytes));
    /// That of literals, as in a session of TiDB.
    pub(super) const DEFAULT: Self = Self::new("utf8mb4_bin", Charset::Utf8mb4, Some(Order::Padded));

    const fn new(name: &'static str, charset: Charset, order: Option<Order>) -> Self {
        Self { name, charset, order }
    }

    pub(super) fn named(name: &str) -> Result<Self> {
        let found = COLLATIONS.into_iter().find(|it| it.name == canonical(name));
        found.ok_or_else(|| unsupported(format_args!("the collation {name}")))
    }

    pub(super) fn of_charset(name: &str) -> Result<Self> {
        let found = COLLATIONS.into_iter().find(|it| it.name.split('_').next() == Some(&canonical(name)));
        found.ok_or_else(|| unsupported(format_args!("the character set {name}")))
    }

    pub(super) fn is_binary(self) -> bool {
        self.charset == Charset::Binary
    }

    /// Whether converting to it never replaces a character.
    pub(super) fn holds_any_text(self) -> bool {
        self.charset >= Charset::Utf8mb4
    }

    pub(super) fn ignores_case(self) -> bool {
        self.name.ends_with("_ci")
    }

    /// Checks that `COLLATE self` can follow a string in `other`.
    pub(super) fn check_fits(self, other: Self) -> Result<()> {
        if self.charset == other.charset {
            return Ok(());
        }
        Err(refusal(format_args!("COLLATE {} does not fit a string in {}", self.name, other.name)))
    }

    pub(super) fn uca(self) -> Option<Uca> {
        self.order.is_none().then(|| if self.name.contains("0900") { Uca::V900 } else { Uca::V400 })
    }

    pub(super) fn order(self) -> Result<Order> {
        self.order.ok_or_else(|| {
            let charset = self.name.split('_').next().unwrap_or_default();
            refusal(format_args!(
                "the collation {} is supported only for equality with an ASCII constant; add COLLATE \
                 {charset}_general_ci or COLLATE {charset}_bin to the column",
                self.name
            ))
        })
    }

    /// Enough to cut strings into characters, which needs no weights.
    pub(super) fn units(self) -> Order {
        if self.is_binary() { Order::Bytes } else { Order::CodePoints }
    }
}

impl Collated {
    pub(super) const NUMBER: Self = Self { collation: Collation::DEFAULT, coercibility: Coercibility::Number };

    pub(super) fn literal(collation: Collation) -> Self {
        Self { collation, coercibility: Coercibility::Literal }
    }

    pub(super) fn implicit(collation: Collation) -> Self {
        Self { collation, coercibility: Coercibility::Implicit }
    }

    /// The collation of an operation on both.
    pub(super) fn merge(self, other: Self) -> Result<Self> {
        let (left, right) = (self.collation, other.collation);
        let is_bin = |it: Collation| it.name.ends_with("_bin");
        let by_name = || match self.coercibility {
            Coercibility::Explicit => Ordering::Equal,
            _ => is_bin(right).cmp(&is_bin(left)),
        };
        match self.coercibility.cmp(&other.coercibility).then(right.charset.cmp(&left.charset)).then_with(by_name) {
            Ordering::Greater => Ok(other),
            Ordering::Equal if left != right => {
                Err(refusal(format_args!("the collations {} and {} cannot be mixed", left.name, right.name)))
            }
            _ => Ok(self),
        }
    }
}

impl Order {
    /// The first character and the rest. A byte that is not UTF-8 is a character.
    pub(super) fn split_first(self, text: &[u8]) -> Option<(&[u8], &[u8])> {
        let length = match *text.first()? {
            lead @ 0xc2.. if self != Self::Bytes => lead.leading_ones() as usize,
            _ => 1,
        };
        let is_valid = length == 1 || text.get(..length).is_some_and(|bytes| str::from_utf8(bytes).is_ok());
        text.split_at_checked(if is_valid { length } else { 1 })
    }

    pub(super) fn characters(self, mut text: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
        std::iter::from_fn(move || {
            let (first, rest) = self.split_first(text)?;
            text = rest;
            Some(first)
        })
    }

    /// The byte offset after `count` characters.
    pub(super) fn offset(self, text: &[u8], count: usize) -> usize {
        self.characters(text).take(count).map(<[u8]>::len).sum()
    }

    pub(super) fn weight(self, character: &[u8]) -> u32 {
        match str::from_utf8(character).ok().and_then(|text| text.chars().next()) {
            Some(character) if self == Self::General => general_ci::weight(character).into(),
            Some(character) => character.into(),
            None => u32::from(char::MAX) + character.first().map_or(0, |byte| u32::from(*byte)),
        }
    }

    pub(super) fn weights(self, text: &[u8]) -> impl Iterator<Item = u32> + Clone {
        self.characters(text).map(move |character| self.weight(character))
    }

    pub(super) fn compare(self, left: &[u8], right: &[u8]) -> Ordering {
        match self {
            Self::Bytes | Self::CodePoints => left.cmp(right),
            Self::Padded => compare_padded(left.iter().copied(), right.iter().copied(), b' '),
            Self::General => compare_padded(self.weights(left), self.weights(right), b' '.into()),
        }
    }
}

pub(super) fn compare_padded<T: Ord + Copy>(
    mut left: impl Iterator<Item = T>,
    mut right: impl Iterator<Item = T>,
    space: T,
) -> Ordering {
    let pairs = std::iter::from_fn(|| match (left.next(), right.next()) {
        (None, None) => None,
        (left, right) => Some(left.unwrap_or(space).cmp(&right.unwrap_or(space))),
    });
    pairs.into_iter().find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}
