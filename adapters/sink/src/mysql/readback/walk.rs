//! Reads a table along its [`Index`], one range in each statement.
//!
//! A range begins after the row that ended the last one, by the server's own order and equality. So the ranges leave
//! no gap and do not overlap, whatever that order is. Between them the session holds no lock and no snapshot.

use tiderace_common::{Error, ErrorKind, Result};

use super::index::{Index, Place};
use super::{Downstream, KEY_BYTES_PER_QUERY, Record, Target};
use crate::mysql::failure::Failure;

impl Downstream {
    /// Passes `take` every row that meets `condition`. That may only bound the index's leading integer.
    pub(super) async fn walk(
        &self,
        target: &Target,
        index: &Index,
        condition: &str,
        mut take: impl AsyncFnMut(Record) -> Result<()>,
    ) -> Result<()> {
        let (mut last, mut keys) = (None, self.keys_per_query());
        loop {
            let after = last.as_ref();
            let next = match &index.handler_fields {
                None => self.read_range(target, index, condition, after, &mut take).await?,
                Some(fields) => {
                    let (mut places, has_more) = self.seek(target, index, fields, after, keys).await?;
                    if !places.is_empty() {
                        // `HANDLER` takes no expressions, and prints some values inexactly.
                        let rows: Vec<_> = places.iter().map(|place| index.at(place)).collect();
                        self.stream(target, target.select(Some(index), &rows.join(" OR ")), &mut take).await?;
                    }
                    keys = self.keys_per_query().min(2 * places.len());
                    places.pop().filter(|_| has_more)
                }
            };
            // Under another definition, a place means other rows.
            let used_places = last.is_some() || index.handler_fields.is_some();
            if used_places && self.target(target.schema()).await?.is_none_or(|now| now.index != target.index) {
                return Err(Error::new(ErrorKind::Unsupported, "its key changed downstream while it was read"));
            }
            if next.is_none() {
                return Ok(());
            }
            if next == last {
                return Err(Error::new(ErrorKind::Unsupported, "the downstream's index gives a row again"));
            }
            last = next;
        }
    }

    /// Returns the place of its last row, unless no other can follow.
    async fn read_range(
        &self,
        target: &Target,
        index: &Index,
        condition: &str,
        after: Option<&Place>,
        mut take: impl AsyncFnMut(Record) -> Result<()>,
    ) -> Result<Option<Place>> {
        let (mut rows, mut last) = (0, Vec::new());
        let sql = target.select_range(index, condition, after, self.range_rows);
        self.each_row(&sql, async |mut fields| {
            (rows, last) = (rows + 1, fields.split_off(target.fields.len().min(fields.len())));
            take(target.downstream_record(&fields)).await
        })
        .await?;
        Ok((rows >= self.range_rows).then(|| index.place(last.iter().map(Option::as_deref))))
    }

    /// The next places of the index, at most `limit` and what fits a query, and whether more may follow.
    async fn seek(
        &self,
        target: &Target,
        index: &Index,
        fields: &[usize],
        after: Option<&Place>,
        limit: usize,
    ) -> Result<(Vec<Place>, bool)> {
        let start = after.map_or_else(|| "FIRST".to_owned(), |place| format!("> ({})", place.list()));
        let read = format!("HANDLER walked READ {} {start} LIMIT {limit}", index.quoted);
        let (mut places, mut bytes) = (Vec::new(), 0);
        let keep = async |row: Vec<Option<Vec<u8>>>| {
            if bytes < KEY_BYTES_PER_QUERY {
                let place = index.place(fields.iter().map(|&at| row.get(at)?.as_deref()));
                bytes += place.bytes();
                places.push(place);
            }
            Ok(())
        };
        let sought = async {
            // An open handler holds up DDL, and then loses its place without a word.
            let mut session = self.sessions.lease().await?;
            session.run(format!("HANDLER {} OPEN AS walked", target.schema().name())).await?;
            session.run("SET character_set_results=NULL").await?;
            session.each_row(read.as_bytes(), keep).await?;
            session.run("SET character_set_results=utf8mb4").await?;
            session.run("HANDLER walked CLOSE").await?;
            session.release();
            Ok(())
        };
        sought.await.map_err(Failure::into_error)?;
        let has_more = places.len() >= limit || bytes >= KEY_BYTES_PER_QUERY;
        Ok((places, has_more))
    }
}
