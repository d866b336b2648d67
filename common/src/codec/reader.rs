//! Reads primitives from the front of a slice.

/// The bytes that are still unread. Every method returns `None` if there are too few.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub(crate) fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    #[inline]
    pub(crate) fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    #[inline]
    pub(crate) fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    pub(crate) fn u32_le(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    /// An integer whose bytes sort as it does.
    #[inline]
    pub(crate) fn comparable_int(&mut self) -> Option<i64> {
        Some(i64::from_be_bytes(self.array()?) ^ i64::MIN)
    }

    /// A double whose bytes sort as it does.
    #[inline]
    pub(crate) fn comparable_float(&mut self) -> Option<f64> {
        const SIGN: u64 = 1 << 63;
        let bits = u64::from_be_bytes(self.array()?);
        Some(f64::from_bits(if bits & SIGN == 0 { !bits } else { bits ^ SIGN }))
    }

    pub(crate) fn uvarint(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return (shift < 63 || byte <= 1).then_some(number);
            }
        }
        None
    }

    pub(crate) fn varint(&mut self) -> Option<i64> {
        let zigzag = self.uvarint()?;
        Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// Bytes that follow their length as a uvarint.
    pub(crate) fn counted(&mut self) -> Option<&'a [u8]> {
        let length = self.uvarint()?.try_into().ok()?;
        self.take(length)
    }
}
