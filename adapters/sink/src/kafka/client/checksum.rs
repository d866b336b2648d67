//! The CRC-32C of a batch, without reading the bytes that its records share again for each.

use std::sync::Arc;

use crc_fast::{CrcAlgorithm, Digest};

pub(super) struct Checksum(Digest);

/// The bytes that many values end with.
pub(in crate::kafka) struct Ending {
    pub(super) bytes: Arc<[u8]>,
    /// A CRC's state after any bytes is the state that they lead to from 0, XOR a fixed amount for each bit that was
    /// set before them.
    from_zero: u32,
    by_bit: [u32; 32],
}

impl Ending {
    pub(in crate::kafka) fn new(bytes: Arc<[u8]>) -> Arc<Self> {
        let after = |state| {
            let mut checksum = Checksum::at(state);
            checksum.add(&bytes);
            checksum.state()
        };
        let from_zero = after(0);
        let by_bit = std::array::from_fn(|bit| after(1 << bit) ^ from_zero);
        Arc::new(Self { bytes, from_zero, by_bit })
    }
}

impl Checksum {
    pub(super) fn new() -> Self {
        Self(Digest::new(CrcAlgorithm::Crc32Iscsi))
    }

    pub(super) fn add(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub(super) fn add_ending(&mut self, ending: &Ending) {
        let state = self.state();
        let amounts =
            ending.by_bit.iter().enumerate().map(|(bit, amount)| if state & (1 << bit) == 0 { 0 } else { *amount });
        *self = Self::at(amounts.fold(ending.from_zero, |sum, amount| sum ^ amount));
    }

    pub(super) fn finish(self) -> u32 {
        self.0.finalize() as u32
    }

    fn at(state: u32) -> Self {
        Self(Digest::new_with_init_state(CrcAlgorithm::Crc32Iscsi, state.into()))
    }

    fn state(&self) -> u32 {
        self.0.get_state() as u32
    }
}
