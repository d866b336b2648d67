//! The program's allocator. `docs/performance.md` has what it gains.

/// Rows are allocated on one thread and freed on another, which glibc's allocator serves under a lock.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// Huge pages spare the walk over many tables its misses in the TLB. With few arenas, what one stage frees is what
/// the next one gets, and what nobody takes goes back within a second. That keeps the process near its budget.
// SAFETY: jemalloc reads this symbol as a pointer to a C string, which it is, and nothing else defines it strongly.
#[cfg(target_os = "linux")]
#[expect(unsafe_code)]
#[unsafe(export_name = "malloc_conf")]
static OPTIONS: &[u8; 41] = b"thp:always,narenas:2,dirty_decay_ms:1000\0";
