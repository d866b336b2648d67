//! TiDB's VECTOR: a count, then that many 32-bit floats, all little-endian.

use std::fmt;

use super::text;
use crate::codec::DecodeError;

const MALFORMED: DecodeError = DecodeError::Malformed("vector");

/// A valid VECTOR in its stored form.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Vector<'a>(pub(super) &'a [u8]);

impl<'a> Vector<'a> {
    /// Checks that `bytes` are exactly one vector.
    pub fn new(bytes: &'a [u8]) -> Result<Self, DecodeError> {
        Self::from_prefix(bytes).and_then(|it| (it.0.len() == bytes.len()).then_some(it).ok_or(MALFORMED))
    }

    /// The vector at the start of `bytes`.
    pub(crate) fn from_prefix(bytes: &'a [u8]) -> Result<Self, DecodeError> {
        let count = u32::from_le_bytes(*bytes.first_chunk().ok_or(MALFORMED)?);
        let size = usize::try_from(4 + 4 * u64::from(count)).map_err(|_| MALFORMED)?;
        let vector = Self(bytes.get(..size).ok_or(MALFORMED)?);
        vector.iter().all(f32::is_finite).then_some(vector).ok_or(MALFORMED)
    }

    /// The stored bytes.
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// The elements.
    pub fn iter(self) -> impl ExactSizeIterator<Item = f32> {
        self.0.as_chunks().0.iter().skip(1).map(|bytes| f32::from_le_bytes(*bytes))
    }

    /// Appends the vector in the form `[1.5,2]`.
    pub fn write_text(self, out: &mut Vec<u8>) {
        out.push(b'[');
        for (nth, element) in self.iter().enumerate() {
            if nth > 0 {
                out.push(b',');
            }
            text::formatted(format_args!("{element}"), out);
        }
        out.push(b']');
    }

    /// Appends the stored form of the vector that `text` shows.
    pub(super) fn parse(text: &str, out: &mut Vec<u8>) -> Option<()> {
        let inner = text.trim().strip_prefix('[')?.strip_suffix(']')?.trim();
        let elements = inner.split_terminator(',');
        out.extend(u32::try_from(elements.clone().count()).ok()?.to_le_bytes());
        for element in elements {
            out.extend(element.trim().parse::<f32>().ok()?.to_le_bytes());
        }
        Some(())
    }
}

impl fmt::Debug for Vector<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        text::debug(f, |out| self.write_text(out))
    }
}
