//! A runtime for one run, so that nothing of it reaches the next.

use std::cell::Cell;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

thread_local! {
    static FIRST_PANIC: Cell<Option<String>> = const { Cell::new(None) };
}

pub(super) struct Ended<T> {
    /// Fails if the runtime cannot start, or if the future itself has panicked.
    pub output: io::Result<T>,
    /// The place and the message of the first one, in any task.
    pub panic: Option<String>,
}

/// Runs `work` and all that it spawns on this thread, with a paused clock.
pub(super) fn run_alone<T>(work: impl Future<Output = T>) -> Ended<T> {
    record_panics();
    FIRST_PANIC.set(None);
    let output = panic::catch_unwind(AssertUnwindSafe(|| {
        Ok(tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?.block_on(work))
    }));
    Ended { output: output.unwrap_or_else(|_| Err(io::Error::other("the run panicked"))), panic: FIRST_PANIC.take() }
}

/// Only a hook sees them all. Tokio catches the panic of a task, and a cluster recovers from it as from a fault.
fn record_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            // A thread that is ending may have lost its locals.
            _ = FIRST_PANIC.try_with(|first| first.set(first.take().or_else(|| Some(info.to_string()))));
            print(info);
        }));
    });
}
