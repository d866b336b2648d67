//! The route that has a changefeed go on without one DDL or one transaction.

use axum::Extension;
use tiderace_common::{ChangefeedId, Result, SchemaStore, TableId, Ts};
use tiderace_maintainer::unstable::{Record, State};

use super::auth::User;
use super::error::{ApiError, Reply};
use super::read::shown_error;
use super::request::{Fields, Id, Ready, Version};
use super::secrets::scrub;
use crate::server::Joined;
use crate::server::skips::{self, Skip, SkipKind};

pub(super) async fn skip(Id(id): Id, user: Option<Extension<User>>, Ready(joined): Ready, fields: Fields) -> Reply {
    let kind = fields.text("kind")?.unwrap_or_default().parse::<SkipKind>().map_err(ApiError::invalid)?;
    let commit_ts = fields.ts("commit_ts")?.ok_or_else(|| ApiError::invalid("commit_ts is missing"))?;
    let record = able_to_skip(&joined, &id, commit_ts).await?;
    joined.past_ts("commit_ts", Some(commit_ts)).await?;
    if kind == SkipKind::Ddl && !joined.with_schema(has_ddl_at(&joined, &record, commit_ts)).await? {
        return Err(ApiError::invalid(format_args!("no DDL of this changefeed was committed at {commit_ts}")));
    }
    // The schema can take long, and meanwhile the changefeed may have been paused, or gone on.
    let (directory, record) = (&joined.directory, able_to_skip(&joined, &id, commit_ts).await?);
    let (state, checkpoint) = (record.info.state, record.checkpoint);

    // A pause clears the error, and leaves the warning.
    let error = shown_error(&record).or_else(|| record.info.warning.clone());
    let error = error.map(|error| scrub(&error.message, &record.info.sink_uri)).unwrap_or_default();
    let skip = Skip::new(kind, commit_ts, user.as_ref().map_or("", |user| &user.0.0), &error);
    // A refusal should come before the pause.
    skips::add(&mut record.info.clone(), skip.clone(), checkpoint)?;
    let recorded = async {
        if state == State::Warning {
            directory.pause(&id).await?;
        }
        directory.update(&id, |info| skips::add(info, skip.clone(), checkpoint)).await?;
        tracing::warn!(changefeed = %id, %kind, %commit_ts, user = skip.user, error, "a skip was recorded");
        Ok::<_, ApiError>(())
    };
    let recorded = recorded.await;
    if state == State::Warning || state == State::Failed && recorded.is_ok() {
        let resumed = directory.resume(&id, None, async { Ok(()) }).await;
        recorded.clone()?;
        resumed.map_err(|error| error.context("the skip is recorded, but the changefeed has yet to be resumed"))?;
    }
    recorded.map(|()| Version::V2.done())
}

async fn able_to_skip(joined: &Joined, id: &ChangefeedId, commit_ts: Ts) -> Reply<Record> {
    let record = joined.directory.changefeed(id).await?;
    let (state, checkpoint) = (record.info.state, record.checkpoint);
    if !matches!(state, State::Stopped | State::Failed | State::Warning) {
        let cause =
            format_args!("only a changefeed that is stopped, failed or warning can skip, and this one is {state}");
        return Err(ApiError::new("ErrChangefeedUpdateRefused", cause));
    }
    if commit_ts <= checkpoint {
        let cause =
            format_args!("commit_ts {commit_ts} is not above the checkpoint {checkpoint}, so it has been written");
        return Err(ApiError::invalid(cause));
    }
    Ok(record)
}

async fn has_ddl_at(joined: &Joined, record: &Record, commit_ts: Ts) -> Result<bool> {
    let (filter, stores) = (joined.host.resolve_stored(record)?.changefeed.filter, &joined.host.stores);
    stores.schemas.wait_resolved_above(commit_ts.prev()).await?;
    let tables = stores.tables(&filter, commit_ts.prev()).await?.replicated;
    let asked: Vec<_> = tables.into_iter().chain([TableId::TRIGGER]).map(|table| (table, commit_ts.prev())).collect();
    Ok(stores.schemas.next_ddls(&filter, &asked).await?.next.iter().flatten().any(|ddl| ddl.commit_ts == commit_ts))
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::FutureExt;
    use serde_json::{Map, Value, json};

    use super::*;
    use crate::server::tests::{Rig, feed};

    #[tokio::test]
    async fn changefeed_that_is_resumed_while_the_skip_is_checked_does_not_get_it() {
        let rig = Rig::new().await;
        let (node, other) = (rig.node().await, rig.node().await);
        node.ok("POST changefeeds", feed("a")).await;
        other.ok("POST changefeeds/a/pause", Value::Null).await;
        let fields =
            [("kind".to_owned(), json!("transaction")), ("commit_ts".to_owned(), json!(rig.tidb.cluster().now()))];
        let ready = Ready(node.shared.joined().unwrap());
        let mut skipping = pin!(skip(Id("a".parse().unwrap()), None, ready, Fields(Map::from_iter(fields))));
        // It has found the changefeed stopped, and has the turn at PD, so its node can do nothing else that asks PD.
        assert!(skipping.as_mut().now_or_never().is_none());

        other.ok("POST changefeeds/a/resume", Value::Null).await;
        let refusal = skipping.await.unwrap_err().message;
        assert!(refusal.contains("can skip, and this one is normal"), "{refusal}");
        assert_eq!(node.ok("GET changefeeds/a", Value::Null).await["skips"][0], Value::Null);
    }
}
