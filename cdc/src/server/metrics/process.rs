//! The process, as Linux sees it, under the names that a Go program gives. Without `/proc` most of it is left out.

use std::fs;

use super::page::Page;
use crate::server::version;

/// `USER_HZ`, in which `/proc` gives times. It is part of Linux's ABI.
const TICKS_PER_SECOND: f64 = 100.0;

/// It reads files, and so blocks.
pub(super) fn describe(page: &mut Page) {
    let build = [
        ("release_version", version::RELEASE),
        ("git_hash", version::GIT_HASH),
        ("utc_build_time", version::BUILD_TIME),
        ("kernel_type", version::KERNEL_TYPE),
        ("ticdc_arch", "newarch"),
    ];
    page.gauge("ticdc_server_build_info", "Always 1. The labels name the build.", &build, 1);
    let runtime = tokio::runtime::Handle::current().metrics();
    page.gauge("go_goroutines", "Asynchronous tasks that have not ended.", &[], runtime.num_alive_tasks());
    page.gauge("ticdc_server_go_max_procs", "Threads that run asynchronous tasks.", &[], runtime.num_workers());
    if let Ok(files) = fs::read_dir("/proc/self/fd") {
        page.gauge("process_open_fds", "Open file descriptors.", &[], files.count());
    }
    let [status, stat, system] =
        ["/proc/self/status", "/proc/self/stat", "/proc/stat"].map(|path| fs::read_to_string(path).unwrap_or_default());
    describe_usage(page, &status, &stat, &system);
}

fn describe_usage(page: &mut Page, status: &str, stat: &str, system: &str) {
    for (name, help, key, unit) in [
        ("go_threads", "Threads of the operating system.", "Threads:", 1),
        ("process_resident_memory_bytes", "Resident memory.", "VmRSS:", 1024),
        ("go_memstats_heap_alloc_bytes", "Resident memory that no file backs: the heap and stacks.", "RssAnon:", 1024),
    ] {
        if let Some(amount) = number_after(status, key) {
            page.gauge(name, help, &[], amount * unit);
        }
    }
    // proc(5) numbers the fields from 1. The second is the program's name in brackets, which can hold anything.
    let fields: Vec<_> = stat.rsplit(')').next().unwrap_or_default().split_whitespace().collect();
    let ticks = |field: usize| fields.get(field - 3)?.parse::<f64>().ok();
    if let Some((user, kernel)) = ticks(14).zip(ticks(15)) {
        page.counter("process_cpu_seconds_total", "CPU time used.", &[], (user + kernel) / TICKS_PER_SECOND);
    }
    if let Some((boot, start)) = number_after(system, "btime").zip(ticks(22)) {
        let start = boot as f64 + start / TICKS_PER_SECOND;
        page.gauge("process_start_time_seconds", "When the process started, in Unix time.", &[], start);
    }
}

fn number_after(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usage_is_read_whatever_the_program_is_called() {
        let status = "Name:\tc) 1 (c\nVmRSS:\t    3000 kB\nRssAnon:\t    2000 kB\nThreads:\t5\n";
        let stat = "7 (c) 1 (c) S 1 7 7 0 -1 4194304 81 0 0 0 250 25 8 9 20 0 5 0 1050 2990080 750\n";
        let mut page = Page::default();
        describe_usage(&mut page, status, stat, "cpu 1 2 3\nbtime 1700000000\n");
        let expected = [
            "go_memstats_heap_alloc_bytes 2048000",
            "go_threads 5",
            "process_cpu_seconds_total 2.75",
            "process_resident_memory_bytes 3072000",
            "process_start_time_seconds 1700000010.5",
        ];
        assert_eq!(page.finish().lines().filter(|line| !line.starts_with('#')).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn what_cannot_be_read_is_left_out() {
        let mut page = Page::default();
        describe_usage(&mut page, "", "", "");
        assert_eq!(page.finish(), "");
    }
}
