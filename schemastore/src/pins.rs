//! What readers still need of the history.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use parking_lot::Mutex;
use tiderace_common::{HistoryPin, Result, Ts};

use crate::history::check_retained;

/// The floor shares a lock with the pins, so it never passes one that was granted.
#[derive(Clone)]
pub(crate) struct Pins(Arc<Mutex<State>>);

struct State {
    floor: Ts,
    holders: BTreeMap<Ts, usize>,
}

struct Pin {
    pins: Pins,
    from: Ts,
}

impl Pins {
    pub(crate) fn new(floor: Ts) -> Self {
        Self(Arc::new(Mutex::new(State { floor, holders: BTreeMap::new() })))
    }

    pub(crate) fn pin(&self, from: Ts) -> Result<Box<dyn HistoryPin>> {
        let mut state = self.0.lock();
        check_retained(from, state.floor)?;
        state.hold(from);
        Ok(Box::new(Pin { pins: self.clone(), from }))
    }

    /// Raises the floor as far towards `limit` as the pins allow, and returns it.
    pub(crate) fn raise_floor(&self, limit: Ts) -> Ts {
        let mut state = self.0.lock();
        let lowest = state.holders.keys().next().map_or(limit, |pinned| limit.min(*pinned));
        state.floor = state.floor.max(lowest);
        state.floor
    }
}

impl State {
    fn hold(&mut self, ts: Ts) {
        *self.holders.entry(ts).or_default() += 1;
    }

    fn release(&mut self, ts: Ts) {
        if let Entry::Occupied(mut holders) = self.holders.entry(ts) {
            *holders.get_mut() -= 1;
            if *holders.get() == 0 {
                holders.remove();
            }
        }
    }
}

impl HistoryPin for Pin {
    fn advance(&mut self, ts: Ts) {
        if ts > self.from {
            let mut state = self.pins.0.lock();
            state.hold(ts);
            state.release(std::mem::replace(&mut self.from, ts));
        }
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        self.pins.0.lock().release(self.from);
    }
}
