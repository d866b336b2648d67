//! What is asked of PD and its etcd, and of no server.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tiderace::{Tls, Ts};
use tiderace_cluster::unstable::Etcd;
use tiderace_common::KeyValueStore;
use tiderace_common::codec::databases_range;
use tiderace_maintainer::unstable::Directory;
use tiderace_tikv::{Options, TikvCluster};

const ALL_CLUSTERS: &str = "/tidb/cdc/";
const DEFAULT_CLUSTER: &str = "default";
/// Where releases before v6.2 kept their keys, and where their migration left a copy. No cluster may be called so.
const RESERVED_NAMES: [&str; 7] = ["owner", "capture", "task", "changefeed", "job", "meta", "__backup__"];
/// Nobody holds a safe point under this name, so removing it only reads the bound.
const PROBE: &str = "tiderace-cli-probe";
const PAGE: usize = 1024;

pub(super) struct Pd {
    urls: Vec<String>,
    tls: Option<Tls>,
    cluster: TikvCluster,
}

impl Pd {
    /// `urls` are separated by commas.
    pub(super) async fn connect(urls: &str, tls: Option<Tls>) -> Result<Self> {
        let urls: Vec<_> = urls.split(',').map(|url| url.trim().to_owned()).collect();
        Ok(Self { cluster: TikvCluster::connect(Options::new(&urls).with_tls(tls.clone())).await?, urls, tls })
    }

    pub(super) async fn now(&self) -> Result<Ts> {
        Ok(self.cluster.pd().now().await?)
    }

    /// The address of the owner of the cluster `default`, which has to be the only one.
    pub(super) async fn owner(&self) -> Result<String> {
        let etcd = self.etcd().await?;
        let (_, entries) = etcd.list(ALL_CLUSTERS).await?;
        let mut clusters = entries.iter().filter_map(|entry| entry.key.strip_prefix(ALL_CLUSTERS)?.split('/').next());
        ensure!(
            clusters.all(|name| name == DEFAULT_CLUSTER || RESERVED_NAMES.contains(&name)),
            "[CDC:ErrMultipleCDCClustersExist]multiple TiCDC clusters exist while using --pd: name one with --server"
        );
        let (nodes, owner) = self.directory(etcd, DEFAULT_CLUSTER).nodes().await?;
        let owner = nodes.into_iter().find(|node| Some(&node.id) == owner.as_ref());
        Ok(owner.context("no capture is found: no server runs on this cluster")?.address)
    }

    pub(super) async fn reset(&self, cluster_id: &str) -> Result<()> {
        Ok(self.directory(self.etcd().await?, cluster_id).reset().await?)
    }

    /// The oldest ts that can still be read.
    pub(super) async fn safe_point(&self) -> Result<Ts> {
        Ok(self.cluster.pd().update_service_safe_point(PROBE, Duration::ZERO, Ts::ZERO).await?)
    }

    pub(super) async fn count_databases(&self, at: Ts) -> Result<usize> {
        let (mut range, mut count) = (databases_range(), 0);
        loop {
            let page = self.cluster.snapshot_reader().scan(range.clone(), at, PAGE).await?;
            count += page.len();
            match page.get(PAGE - 1) {
                Some((last, _)) => range.start = [&last[..], &[0]].concat().into(),
                None => return Ok(count),
            }
        }
    }

    async fn etcd(&self) -> Result<Etcd> {
        Ok(Etcd::connect(&self.urls, self.tls.clone()).await?)
    }

    fn directory(&self, etcd: Etcd, cluster_id: &str) -> Directory {
        let etcd_id = etcd.cluster_id();
        Directory::new(Arc::new(etcd), self.cluster.pd(), cluster_id, etcd_id)
    }
}
