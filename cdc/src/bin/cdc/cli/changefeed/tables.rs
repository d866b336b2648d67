//! The tables that a changefeed's filter selects, and what is said and asked about them.

use std::fmt::Write;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cli::client::Client;
use crate::terminal::{confirm, plain, say};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Tables {
    ineligible_tables: Vec<Table>,
    eligible_tables: Vec<Table>,
    all_tables: Vec<Table>,
}

#[derive(Deserialize)]
struct Table {
    database_name: String,
    table_name: String,
    table_id: i64,
    is_partition: bool,
}

impl Tables {
    /// For a changefeed that exists. A failure is only worth a warning, which comes with them.
    pub(super) async fn survey(client: &Client, config: &Value, at: u64) -> Result<(Self, String)> {
        let call = client.post(&["get_all_tables"]).body(&json!({"replica_config": config, "start_ts": at}))?;
        Ok(match call.reply().await {
            Ok(tables) => (tables, "none".to_owned()),
            Err(error) => (Self::default(), format!("{error:#}")),
        })
    }

    /// Names the tables that have no key, and returns whether any would be left out.
    pub(super) fn warn(&self, config: &Value) -> Result<bool> {
        if self.ineligible_tables.is_empty() {
            return Ok(false);
        }
        let tables: Vec<_> = self.ineligible_tables.iter().map(Table::in_go).collect();
        let cause =
            format!("do not have a primary key or a not-null unique key: []v2.TableName{{{}}}", tables.join(", "));
        let is_forced = config["force_replicate"] == true;
        if is_forced {
            say(format_args!("[WARN] Force to replicate some ineligible tables, these tables {cause}"))?;
            say("[WARN] This may cause data redundancy: after a restart their rows can be written twice.")?;
        } else {
            say(format_args!("[WARN] Some tables are not eligible to replicate, because they {cause}"))?;
        }
        Ok(!is_forced)
    }

    /// Warns, and asks unless `no_confirm`. Returns whether the user agrees to leave out tables that have no key.
    pub(super) fn agree_to_ignore(&self, config: &Value, no_confirm: bool, farewell: &str) -> Result<bool> {
        let leaves_out = self.warn(config)?;
        if leaves_out && !no_confirm {
            confirm(
                "Could you agree to ignore those tables, and continue to replicate [Y/N]\n\
                 Note: to replicate them too, set `force-replicate = true` in the changefeed config file.",
                farewell,
            )?;
        }
        Ok(leaves_out || no_confirm)
    }

    /// The last lines of a command's output.
    pub(super) fn summary(&self, warning: Option<&str>, is_verbose: bool) -> Result<String> {
        let Self { ineligible_tables: ineligible, eligible_tables: eligible, all_tables: all } = self;
        let mut text = format!(
            "IneligibleTablesCount: {}\nEligibleTablesCount: {}\nAllTablesCount: {}",
            ineligible.len(),
            eligible.len(),
            all.len()
        );
        if let Some(warning) = warning {
            write!(text, "\nWarning: {warning}")?;
        }
        if is_verbose {
            for (label, tables) in [("Eligible", eligible), ("Ineligible", ineligible), ("All", all)] {
                let names: Vec<_> = tables.iter().map(Table::name).collect();
                write!(text, "\n{label}Tables: [{}]", names.join(", "))?;
            }
        }
        Ok(text)
    }
}

impl Table {
    fn name(&self) -> String {
        plain(&format!("{}.{}", self.database_name, self.table_name))
    }

    /// As TiCDC prints it, for the scripts that read it.
    fn in_go(&self) -> String {
        let Self { database_name: schema, table_name: table, table_id: id, is_partition } = self;
        format!("v2.TableName{{Schema:{schema:?}, Table:{table:?}, TableID:{id}, IsPartition:{is_partition}}}")
    }
}
