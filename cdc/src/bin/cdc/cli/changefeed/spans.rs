//! Moving, splitting and merging a table by hand.

use anyhow::Result;
use serde::Serialize;

use crate::cli::client::{Call, Client, is_refusal};
use crate::cli::flags::Target;
use crate::flags::Switch;
use crate::terminal::say_json;

#[derive(clap::Args)]
pub(in crate::cli) struct Table {
    #[command(flatten)]
    target: Target,
    /// The table, or the partition.
    #[arg(short, long, value_name = "ID")]
    table_id: i64,
    /// Only 0 is supported: 1 is for redo logs.
    #[arg(long, default_value_t = 0, value_name = "N")]
    mode: i64,
}

#[derive(clap::Args)]
pub(in crate::cli) struct Move {
    #[command(flatten)]
    table: Table,
    /// The node, by its id in `capture list`.
    #[arg(short = 'd', long, value_name = "ID")]
    target_node_id: String,
}

#[derive(clap::Args)]
pub(in crate::cli) struct MoveTable {
    #[command(flatten)]
    to: Move,
    /// Return only when the table has moved.
    #[arg(long, switch(true))]
    wait: bool,
}

impl Table {
    pub(super) fn call<'a>(&self, client: &'a Client, route: &str) -> Call<'a> {
        let call = client.post(&["changefeeds", self.target.id.as_str(), route]);
        call.query("tableID", self.table_id).query("mode", self.mode)
    }
}

impl Move {
    pub(super) fn call<'a>(&self, client: &'a Client, route: &str) -> Call<'a> {
        self.table.call(client, route).query("targetNodeID", &self.target_node_id)
    }
}

impl MoveTable {
    pub(super) fn call<'a>(&self, client: &'a Client) -> Call<'a> {
        self.to.call(client, "move_table").query("wait", self.wait)
    }
}

/// A refusal is a result like any other, as scripts expect.
pub(super) async fn report(call: Call<'_>) -> Result<()> {
    #[derive(Serialize)]
    struct Outcome {
        success: bool,
        error: String,
    }

    let error = match call.done().await {
        Err(error) if !is_refusal(&error) => return Err(error),
        outcome => outcome.err().map(|error| format!("{error:#}")),
    };
    say_json(&Outcome { success: error.is_none(), error: error.unwrap_or_default() })
}
