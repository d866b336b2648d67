//! Memcomparable bytes: groups of eight, each followed by 0xff less the number of zeros that pad it.

use super::{DecodeError, Reader};

const GROUP: usize = 8;
const MALFORMED: DecodeError = DecodeError::Malformed("memcomparable bytes");

/// The memcomparable form of `raw`, which region bounds and subscriptions use.
pub fn encode_comparable(raw: &[u8]) -> Vec<u8> {
    let (groups, last) = raw.as_chunks::<GROUP>();
    let mut encoded = Vec::with_capacity((groups.len() + 1) * (GROUP + 1));
    for group in groups {
        encoded.extend(group);
        encoded.push(0xff);
    }
    let padding = GROUP - last.len();
    encoded.extend(last);
    encoded.extend(std::iter::repeat_n(0, padding));
    encoded.push(0xff - padding as u8);
    encoded
}

/// The raw form of `encoded`, which has to be exactly one memcomparable string.
pub fn decode_comparable(encoded: &[u8]) -> Result<Vec<u8>, DecodeError> {
    let (raw, rest) = decode_comparable_prefix(encoded)?;
    rest.is_empty().then_some(raw).ok_or(MALFORMED)
}

/// The raw form of the memcomparable string at the start of `encoded`, and what follows it.
pub fn decode_comparable_prefix(encoded: &[u8]) -> Result<(Vec<u8>, &[u8]), DecodeError> {
    let mut reader = Reader(encoded);
    let mut raw = Vec::new();
    Comparable::read(&mut reader).ok_or(MALFORMED)?.append_to(&mut raw);
    Ok((raw, reader.0))
}

/// A valid memcomparable string that has not been copied yet.
#[derive(Clone, Copy)]
pub(super) struct Comparable<'a>(&'a [[u8; GROUP + 1]]);

impl<'a> Comparable<'a> {
    pub(super) fn read(reader: &mut Reader<'a>) -> Option<Self> {
        let groups = reader.0.as_chunks::<{ GROUP + 1 }>().0;
        let last = groups.iter().position(|group| group[GROUP] != 0xff)?;
        let [data @ .., marker] = &groups[last];
        let length = GROUP.checked_sub(usize::from(0xff - marker))?;
        data[length..].iter().all(|&byte| byte == 0).then_some(())?;
        reader.take((last + 1) * (GROUP + 1))?;
        Some(Self(&groups[..=last]))
    }

    pub(super) fn append_to(self, out: &mut Vec<u8>) {
        out.reserve(self.0.len() * GROUP);
        for [data @ .., marker] in self.0 {
            out.extend_from_slice(&data[..GROUP - usize::from(0xff - marker)]);
        }
    }
}
