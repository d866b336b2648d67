//! What all changefeeds of this node share: the puller, the event store and the event service.

use std::collections::BTreeMap;

use tiderace_common::Ts;
use tiderace_eventservice::unstable::{Front, Load};
use tiderace_eventstore::SegmentStore;
use tiderace_tikv::Setback;

use super::NAMESPACE;
use super::page::Page;

pub(super) fn describe_puller(page: &mut Page, setbacks: &[(Setback, u64)]) {
    let mut counts = BTreeMap::<_, u64>::new();
    for (setback, count) in setbacks {
        let label = match setback {
            Setback::NotLeader => "NotLeader",
            Setback::EpochNotMatch => "EpochNotMatch",
            Setback::RegionNotFound => "RegionNotFound",
            Setback::DuplicateRequest => "DuplicateRequest",
            Setback::Busy => "KvIsBusy",
            Setback::Congested => "KvCongested",
            Setback::Silent => "RegionSilent",
            Setback::Unlocated => "RPCCtxUnavailable",
            Setback::Stream => "SendRequestToStore",
            _ => "Unknown",
        };
        *counts.entry(label).or_default() += count;
    }
    for (label, count) in counts {
        let help = "Times that a region or a store had to be subscribed again.";
        page.counter("ticdc_kvclient_event_feed_error_count", help, &[("type", label)], count);
    }
}

pub(super) fn describe_store(page: &mut Page, store: &SegmentStore, now: Ts) {
    let help = "Bytes of changes that the event store has been given.";
    page.counter("ticdc_event_store_write_bytes", help, &[], store.ingested_bytes());
    let help = "Seconds by which the slowest subscription to TiKV is behind PD's clock.";
    page.lag("ticdc_event_store_resolved_ts_lag", help, &[], store.lowest_resolved(), now);
    page.gauge(
        "tiderace_event_store_disk_bytes",
        "The size of the event store's files.",
        &[],
        store.disk_usage().stored,
    );
}

pub(super) fn describe_broker(page: &mut Page, loads: &[Load], now: Ts) {
    // A name can come twice, and a series must not. The later quota is the one in force.
    let mut memory = BTreeMap::<_, (usize, usize)>::new();
    for load in loads {
        let (used, quota) = memory.entry(load.changefeed.as_str()).or_default();
        (*used, *quota) = (*used + load.memory_used, load.memory_quota);
    }
    for (changefeed, (used, quota)) in memory {
        for (kind, bytes) in [("used", used), ("max", quota)] {
            let labels = [("module", "event-collector"), ("type", kind), NAMESPACE, ("area", changefeed)];
            let help = "Bytes of a changefeed's rows on their way to the sink, and its quota.";
            page.gauge("ticdc_dynamic_stream_memory_usage", help, &labels, bytes);
        }
    }
    let front = loads.iter().map(|load| load.front).fold(Front::default(), Front::join);
    for (kind, ts) in [("received", front.received), ("sent", front.sent)] {
        let help = "Seconds by which the event service's slowest stream is behind PD's clock.";
        page.lag("ticdc_event_service_resolved_ts_lag", help, &[("type", kind)], ts, now);
    }
}
