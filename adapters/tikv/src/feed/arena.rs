//! Memory for the rows that have to wait.
//!
//! A row as decoded shares gRPC's receive buffer, and would pin megabytes that nobody can count. So a row that waits
//! is copied into a small chunk, which counts against the budget for as long as any row in it still waits.

use std::sync::Arc;

use bytes::BytesMut;
use tiderace_common::{MemoryBudget, Reservation};

use crate::proto::cdcpb::event::Row;

const CHUNK: usize = 16 << 10;

/// Keeps a chunk counted.
pub(super) type Charge = Arc<Reservation>;

pub(super) struct Arena {
    budget: MemoryBudget,
    chunk: Option<(BytesMut, Charge)>,
}

impl Arena {
    pub(super) fn new(budget: MemoryBudget) -> Self {
        Self { budget, chunk: None }
    }

    /// Moves the bytes of `row` into the arena.
    pub(super) fn keep(&mut self, row: &mut Row) -> Charge {
        let size = payload_size(row);
        self.chunk.take_if(|(free, _)| free.capacity() < size);
        let (free, charge) = self.chunk.get_or_insert_with(|| {
            let capacity = if size > CHUNK / 4 { size } else { CHUNK };
            (BytesMut::with_capacity(capacity), Arc::new(self.budget.force_reserve(capacity)))
        });
        for field in [&mut row.key, &mut row.value, &mut row.old_value] {
            if field.is_empty() {
                *field = Default::default();
            } else {
                free.extend_from_slice(field);
                *field = free.split().freeze();
            }
        }
        charge.clone()
    }

    /// Lets go of the chunk that is being filled.
    pub(super) fn trim(&mut self) {
        self.chunk = None;
    }
}

pub(super) fn payload_size(row: &Row) -> usize {
    row.key.len() + row.value.len() + row.old_value.len()
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;

    #[test]
    fn kept_row_frees_the_network_buffer_and_is_counted_until_dropped() {
        let budget = MemoryBudget::new(1 << 20);
        let mut arena = Arena::new(budget.clone());
        let message = Bytes::from(vec![7; 1 << 20]);
        let mut row = Row { key: message.slice(..4), value: message.slice(4..9), ..Row::default() };
        let charge = arena.keep(&mut row);
        arena.trim();
        assert!(message.is_unique());
        assert_eq!((&row.key[..], &row.value[..], budget.used()), (&[7; 4][..], &[7; 5][..], CHUNK));
        drop(charge);
        assert_eq!(budget.used(), 0);
    }
}
