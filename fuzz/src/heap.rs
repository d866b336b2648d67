//! A heap with a limit. libFuzzer's `-malloc_limit_mb` sees no allocation without a sanitizer.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// For all that is allocated at one time. Inputs are a few KiB.
const LIMIT: usize = 8 << 20;

struct Limited(AtomicUsize);

#[global_allocator]
static HEAP: Limited = Limited(AtomicUsize::new(0));

// SAFETY: every block comes from `System` and goes back to it with the same layout.
unsafe impl GlobalAlloc for Limited {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let add = |used: usize| used.checked_add(layout.size()).filter(|total| *total <= LIMIT);
        match self.0.fetch_update(Relaxed, Relaxed, add) {
            Ok(_) => unsafe { System.alloc(layout) },
            // The caller aborts, and libFuzzer saves the input.
            Err(_) => std::ptr::null_mut(),
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.0.fetch_sub(layout.size(), Relaxed);
        unsafe { System.dealloc(block, layout) }
    }
}
