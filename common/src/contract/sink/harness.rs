//! What the suite needs from the author of a sink.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;

use crate::schema::TableName;
use crate::{Error, MaintainerEpoch, Result, Sink};

/// One downstream, empty at first, for [`Contract::check_sink`](crate::contract::Contract::check_sink).
///
/// The suite writes to tables of the database `contract`, which it creates through the sink. Their columns are the
/// integer primary key `id`, the unique text `name`, the integer `stock` and, after a DDL, the integer `weight`.
#[async_trait]
pub trait SinkHarness: Send + Sync {
    /// Opens another sink of one and the same changefeed. The last one may have been dropped without being closed.
    ///
    /// Epochs rise, except under [`Clause::Fence`](crate::contract::Clause::Fence). A sink without a fence ignores them.
    async fn open(&self, epoch: MaintainerEpoch) -> Result<Arc<dyn Sink>>;

    /// What would be left of `table` if every sink crashed now. Read it from the downstream, not through a sink.
    async fn durable(&self, table: &TableName) -> Result<Durable>;

    /// Makes the downstream refuse all rows, or take them again. Only
    /// [`Clause::Outage`](crate::contract::Clause::Outage) calls it.
    async fn set_outage(&self, _is_out: bool) -> Result<()> {
        Err(Error::invalid("the harness does not implement it"))
    }
}

/// What a downstream holds of one table. A row is its values in the order of the columns, as
/// [`row_texts`](crate::mock::row_texts) gives them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Durable {
    /// The rows of a downstream that applies changes, in any order.
    Rows(Vec<Vec<String>>),
    /// Every message of a downstream that keeps changes, repeats included, in the order in which a consumer applies
    /// them. Only the order of those for one row, and of the DDL among them, matters.
    Log(Vec<Record>),
    /// The downstream keeps nothing, so only the outcomes of the calls are checked.
    Discarded,
}

/// One message of a [`Durable::Log`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Record {
    /// The row after an insert or an update.
    Put(Vec<String>),
    /// The `id` of a deleted row.
    Delete(String),
    /// The text of a DDL statement.
    Ddl(String),
}

impl Record {
    /// For Tiderace's own harnesses: the canal-json `messages` about `table`, or `None` if one cannot be read.
    #[doc(hidden)]
    pub fn from_canal_json(messages: impl IntoIterator<Item: AsRef<[u8]>>, table: &TableName) -> Option<Vec<Self>> {
        let record = |message: &Value| {
            let value = |column: &str| message["data"][0][column].as_str().map(str::to_owned);
            Some(match message["type"].as_str()? {
                "INSERT" | "UPDATE" => {
                    Self::Put(["id", "name", "stock", "weight"].into_iter().map_while(value).collect())
                }
                "DELETE" => Self::Delete(value("id")?),
                _ => Self::Ddl(message["sql"].as_str()?.to_owned()),
            })
        };
        let messages: Vec<Value> =
            messages.into_iter().map(|it| serde_json::from_slice(it.as_ref()).ok()).collect::<Option<_>>()?;
        messages
            .iter()
            .filter(|it| it["database"] == *table.schema && it["table"] == *table.table)
            .map(record)
            .collect()
    }
}
