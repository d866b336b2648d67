//! Bringing bytes into the processor's cache ahead of their use.

const CACHE_LINE: usize = 64;

/// Reads a byte of each cache line of `bytes`. These misses overlap, where a decoder that learns from each field where
/// the next one lies would wait for one after the other.
#[inline]
pub fn prefetch(bytes: &[u8]) {
    let last = bytes.last().copied().unwrap_or(0);
    std::hint::black_box(bytes.iter().step_by(CACHE_LINE).fold(last, |sum, byte| sum ^ byte));
}
