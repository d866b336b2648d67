//! sysbench's `oltp_write_only`, against one of our MySQL servers.

use std::process::Command;

use anyhow::{Context, Result};

use super::install;

/// For a run beside DDL. It goes on after deadlocks, lock timeouts, and a table changed under a transaction.
pub(crate) const BESIDE_DDL: [&str; 2] = ["--db-ps-mode=disable", "--mysql-ignore-errors=1213,1205,1412"];

/// The caller adds the pace and the action.
pub(crate) fn command(port: u16, tables: u64, table_rows: u64) -> Result<Command> {
    let mut command = install::tool("sysbench").context("install sysbench, for example with apt-get")?;
    command.args(["oltp_write_only", "--mysql-host=127.0.0.1", "--mysql-user=root", "--rand-type=uniform"]);
    command.args([format!("--mysql-port={port}"), format!("--tables={tables}"), format!("--table-size={table_rows}")]);
    Ok(command)
}
