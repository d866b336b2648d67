//! Numbers, strings, and the literals that a word introduces.

use tiderace_common::Result;
use tiderace_common::sql::{SqlMode, TokenKind};

use super::{Parser, Syntax, Tree};
use crate::expr::collation::{Collated, Collation};
use crate::expr::datum::Datum;
use crate::expr::decimal::{Decimal, MAX_DIGITS, MAX_SCALE};
use crate::expr::types::Type;
use crate::expr::{refusal, temporal};

type Literal = (Type, Datum<'static>);

impl Tree {
    pub(super) fn string(text: &str) -> Result<Self> {
        let (ty, value) = string(text.into(), Collation::DEFAULT);
        Self::new(Syntax::Literal(ty, value))
    }
}

impl Parser<'_> {
    pub(super) fn literal(&mut self) -> Result<Option<Tree>> {
        if self.take("NULL") {
            return Tree::new(Syntax::Null).map(Some);
        }
        let Some(token) = self.peek() else { return Ok(None) };
        let next = self.tokens.get(self.at + 1).filter(|next| next.kind == TokenKind::String);
        let quoted = next.and_then(|next| next.string(SqlMode::default()));
        let touches = next.is_some_and(|next| next.start == token.range().end);
        let (literal, length) = match (token.kind, token.text.to_ascii_lowercase().as_str(), quoted.as_deref()) {
            (TokenKind::String, ..) => (Some(string(self.strings(), Collation::DEFAULT)), 0),
            (TokenKind::Number, text, _) => (number(text), 1),
            (TokenKind::Word, word @ ("true" | "false"), _) => (Some((Type::Bool, (word == "true").into())), 1),
            (TokenKind::Word, "x", Some(digits)) if touches => (bits(digits, 4).filter(|_| digits.len() % 2 == 0), 2),
            (TokenKind::Word, "b", Some(digits)) if touches => (bits(digits, 1), 2),
            (TokenKind::Word, word @ ("date" | "time" | "timestamp"), Some(text)) => (temporal(word, text), 2),
            (TokenKind::Word, word, Some(_)) if word.starts_with('_') || word == "n" && touches => {
                let collation = Collation::of_charset(word.strip_prefix('_').unwrap_or("utf8"))?;
                self.at += 1;
                (Some(string(self.strings(), collation)), 0)
            }
            _ => return Ok(None),
        };
        self.at += length;
        let malformed = || refusal(format_args!("the literal at byte {} is malformed or out of range", token.start));
        let (ty, value) = literal.ok_or_else(malformed)?;
        Tree::new(Syntax::Literal(ty, value)).map(Some)
    }

    /// Strings that follow each other are one.
    fn strings(&mut self) -> String {
        let mut joined = String::new();
        while let Some(part) = self.peek().and_then(|token| token.string(SqlMode::default())) {
            joined.push_str(&part);
            self.at += 1;
        }
        joined
    }
}

fn string(text: String, collation: Collation) -> Literal {
    (Type::Text(Collated::literal(collation)), Datum::Bytes(text.into_bytes().into()))
}

fn number(text: &str) -> Option<Literal> {
    if let Some(digits) = text.strip_prefix("0x") {
        return bits(digits, 4);
    }
    if let Some(digits) = text.strip_prefix("0b") {
        return bits(digits, 1);
    }
    if text.contains('e') {
        return text.parse().ok().filter(|it: &f64| it.is_finite()).map(|it| (Type::Double, Datum::Double(it)));
    }
    if let Ok(number) = text.parse::<u64>() {
        return Some((Type::Int { unsigned: i64::try_from(number).is_err() }, Datum::Int(number.into())));
    }
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let fits = fraction.len() <= MAX_SCALE as usize
        && whole.trim_start_matches('0').len() + fraction.len() <= MAX_DIGITS as usize;
    fits.then(|| (Type::Decimal { scale: fraction.len() as u32 }, Datum::Decimal(Decimal::parse(text.as_bytes()))))
}

/// A binary string that is also a number, from digits of `width` bits each.
fn bits(digits: &str, width: usize) -> Option<Literal> {
    let mut bytes = Vec::new();
    for chunk in digits.as_bytes().rchunks(8 / width).rev() {
        let push = |byte: u32, digit: &u8| Some(byte << width | char::from(*digit).to_digit(1 << width)?);
        bytes.push(chunk.iter().try_fold(0, push)? as u8);
    }
    let number = bytes.iter().fold(0_u64, |number, byte| number << 8 | u64::from(*byte));
    Some((Type::Hex, Datum::Dual(bytes.into(), number)))
}

fn temporal(kind: &str, text: &str) -> Option<Literal> {
    if kind == "time" {
        let (micros, digits) = temporal::parse_time(text.as_bytes())?;
        return Some((Type::Time { digits }, Datum::Time(micros, digits)));
    }
    let read = temporal::parse_date(text.as_bytes()).filter(|read| read.is_whole && read.offset.is_none())?;
    match (kind, read.digits) {
        ("date", None) => Some((Type::Date, Datum::Date(read.value))),
        ("timestamp", Some(digits)) => Some((Type::DateTime { digits }, Datum::DateTime(read.value, digits))),
        _ => None,
    }
}
