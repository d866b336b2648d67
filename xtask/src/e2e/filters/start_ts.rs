//! `ignore-txn-start-ts`, which needs a testbed in this process to learn a transaction's start ts.

use std::path::Path;

use anyhow::{Context, Result};
use tiderace_common::Span;
use tiderace_testbed::unstable::cluster::Mutation;

use crate::e2e::binaries::Binaries;
use crate::e2e::faults::rig::{Rig, name};
use crate::e2e::mysql::Mysql;

pub(super) const NAME: &str = "filters/start_ts";

pub(super) async fn run(mysql: &Mysql, binaries: &Binaries, dir: &Path) -> Result<()> {
    let mut rig = Rig::new(mysql, &binaries.cdc, dir).await?;
    rig.start().await?;
    rig.create("t").await?;
    rig.insert("t", 1).await?;
    rig.insert("t", 2).await?;
    rig.catch_up().await?;
    rig.cdc.stop().await?;

    let mut starts = Vec::new();
    for (key, _) in rig.cluster.scan(&Span::whole(rig.tidb.table(&name("t")).await?.id).range()) {
        let mut deletion = rig.cluster.begin();
        deletion.prewrite(&[Mutation::delete(key)])?;
        starts.push(deletion.start_ts());
        deletion.commit()?;
    }
    rig.cdc.configure(&format!("[filter]\nignore-txn-start-ts = [{}]", starts.first().context("no row is stored")?))?;
    rig.cdc.start()?;
    rig.catch_up().await?;
    rig.expect_ids("t", "1").await
}
