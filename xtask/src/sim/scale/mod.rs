//! How control traffic and scheduling time grow with nodes and changefeeds: the real members, coordinator, maintainers
//! and dispatchers on virtual time, with idle tables and no fault but the loss of one node.

mod meters;
mod node;

use std::fmt::{self, Display};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tiderace_common::{PdClient, Ts};
use tiderace_maintainer::unstable::{ChangefeedInfo, Directory};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use self::meters::Site;
use self::node::Node;
use super::runtime::{Ended, run_alone};
use crate::report::Report;

const SIZES: [Size; 6] = [
    Size { nodes: 3, changefeeds: 10, tables: 4 },
    Size { nodes: 10, changefeeds: 100, tables: 4 },
    Size { nodes: 10, changefeeds: 1000, tables: 4 },
    Size { nodes: 100, changefeeds: 1000, tables: 4 },
    Size { nodes: 100, changefeeds: 10_000, tables: 4 },
    Size { nodes: 100, changefeeds: 1, tables: 100_000 },
];
const STEADY: Duration = Duration::from_secs(10);
const LIMIT: Duration = Duration::from_secs(300);
const POLL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
struct Size {
    nodes: usize,
    changefeeds: usize,
    /// Of each changefeed.
    tables: usize,
}

/// Times are virtual, except those of the processor.
struct Figures {
    start: Duration,
    start_cpu: Duration,
    /// Per second, while nothing changes: etcd's commits, its bytes in and out, and the messages and bytes between nodes.
    rates: [u64; 5],
    steady_cpu: Duration,
    failover: Duration,
    /// The changefeeds that the loss of one node restarts.
    restarted: u64,
    join: Duration,
}

pub(super) async fn run(report: &mut Report) -> Result<()> {
    for size in SIZES {
        // Not a blocking task, which the process would wait for after a signal.
        let (sender, measured) = oneshot::channel();
        thread::Builder::new().spawn(move || _ = sender.send(measure_alone(size))).context("cannot start a thread")?;
        match measured.await? {
            Ok(figures) => report.pass(format_args!("{size}\n{figures}")),
            Err(error) => report.fail(size, error),
        }
    }
    Ok(())
}

fn measure_alone(size: Size) -> Result<Figures> {
    match run_alone(measure(size)) {
        Ended { panic: Some(panic), .. } => bail!("{panic}"),
        Ended { output, .. } => output?,
    }
}

async fn measure(size: Size) -> Result<Figures> {
    let site = Arc::new(Site::new(size.tables));
    let directory = Directory::new(Arc::new(site.store.clone()), site.clone(), "default", 1);
    let mut info = ChangefeedInfo::default();
    info.start_ts = site.now().await?;
    for number in 0..size.changefeeds {
        directory.create(&format!("feed{number}").parse()?, info.clone(), async { Ok(()) }).await?;
    }
    let cpu = std::time::Instant::now();
    let mut nodes: Vec<_> = (0..size.nodes).map(|number| Node::start(&site, number)).collect();
    let start = until_all_move(&site, size, Duration::ZERO).await?;
    let start_cpu = cpu.elapsed();

    sleep(STEADY).await;
    let (before, cpu) = (site.meters.read(), std::time::Instant::now());
    sleep(STEADY).await;
    let (after, steady_cpu) = (site.meters.read(), cpu.elapsed() / STEADY.as_secs() as u32);
    let rates = std::array::from_fn(|nth| (after[nth] - before[nth]) / STEADY.as_secs());

    // The coordinator's, which is the worst one to lose.
    let terms = site.terms.load(Relaxed);
    nodes.retain(|node| !node.member.is_coordinator());
    ensure!(nodes.len() == size.nodes - 1, "there is not exactly one coordinator");
    let failover = until_all_move(&site, size, Duration::from_secs(1)).await?;
    let restarted = site.terms.load(Relaxed) - terms;

    let (newcomer, joined) = (Node::start(&site, size.nodes), Instant::now());
    until("the new node has its share", || match size.changefeeds / size.nodes {
        0 => newcomer.dispatchers.load(Relaxed) >= size.tables / size.nodes,
        share => newcomer.member.maintainers().len() >= share,
    })
    .await?;
    until_all_move(&site, size, Duration::ZERO).await?;
    Ok(Figures { start, start_cpu, rates, steady_cpu, failover, restarted, join: joined.elapsed() })
}

/// How long it takes until every saved checkpoint is more than `margin` past the present.
async fn until_all_move(site: &Site, size: Size, margin: Duration) -> Result<Duration> {
    let mark = Ts::from_parts(site.time().physical_ms() + margin.as_millis() as u64 + 1, 0);
    until("every checkpoint moves", || {
        site.checkpoints.lock().values().filter(|it| **it >= mark).count() == size.changefeeds
    })
    .await
}

async fn until(what: &str, holds: impl Fn() -> bool) -> Result<Duration> {
    let began = Instant::now();
    while !holds() {
        ensure!(began.elapsed() < LIMIT, "it takes over {LIMIT:?} until {what}");
        sleep(POLL).await;
    }
    Ok(began.elapsed())
}

impl Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} nodes, {} changefeeds of {} tables", self.nodes, self.changefeeds, self.tables)
    }
}

impl Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { start, start_cpu, rates: [commits, written, watched, messages, bytes], steady_cpu, .. } = self;
        writeln!(f, "     start     {start:.1?}, with {start_cpu:.2?} of CPU for all nodes")?;
        writeln!(
            f,
            "     a second  {steady_cpu:.1?} of CPU; etcd: {commits} commits, {written} bytes in, {watched} out"
        )?;
        writeln!(f, "               between nodes: {messages} messages, {bytes} bytes")?;
        write!(
            f,
            "     failover  {:.1?}, restarting {} changefeeds; join {:.1?}",
            self.failover, self.restarted, self.join
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lost_node_is_replaced_within_two_leases_and_many_small_changefeeds_stay_on_one_node_each() {
        for (changefeeds, are_spread) in [(1, true), (60, false)] {
            let figures = measure_alone(Size { nodes: 3, changefeeds, tables: 6 }).unwrap();
            assert!(figures.failover < Duration::from_secs(20), "{figures}");
            let [commits, _, _, messages, _] = figures.rates;
            assert!(commits <= 30 && (messages > 0) == are_spread, "{figures}");
            assert_eq!(figures.restarted, if are_spread { 1 } else { 20 });
        }
    }
}
