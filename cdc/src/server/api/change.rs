//! The routes that create, pause, resume, update and remove a changefeed.

use std::sync::Arc;

use serde_json::{Map, Value};
use tiderace_common::{ChangefeedId, Error, ErrorKind, KEYSPACE, Result, Ts};
use tiderace_maintainer::unstable::{ChangefeedInfo, Record, State};

use super::error::{ApiError, Reply, coded};
use super::read::Info;
use super::request::{Fields, Id, Query, Ready, Version};
use super::secrets::{has_new_brokers, scrub, unmask_uri};
use crate::ChangefeedConfig;
use crate::server::{Joined, version};

const REFUSED: &str = "ErrChangefeedUpdateRefused";

pub(super) async fn create(version: Version, Ready(joined): Ready, fields: Fields) -> Reply {
    fields.check_upstream(&joined)?;
    if fields.text("keyspace")?.is_some_and(|keyspace| keyspace != KEYSPACE) {
        return Err(ApiError::invalid("keyspaces are not supported, other than `default`"));
    }
    let config = given_config(version, &fields, &ChangefeedConfig::default())?.unwrap_or_default();
    let (sink_uri, start, target) = (fields.text("sink_uri")?, fields.ts("start_ts")?, fields.ts("target_ts")?);
    let id = Id::parse(&fields.text("changefeed_id")?.unwrap_or_else(|| uuid::Uuid::new_v4().to_string()))?;
    if joined.directory.find(&id).await?.is_some() {
        return Err(ApiError::new("ErrChangeFeedAlreadyExists", format_args!("changefeed already exists, {id}")));
    }
    let sink_uri = sink_uri.ok_or_else(|| ApiError::new("ErrSinkURIInvalid", "sink_uri is empty"))?;
    let start = joined.past_ts("start-ts", start).await?;

    // Its error waits until GC has been checked, which TiCDC reports first.
    let admitted = joined.admit(&id, &sink_uri, &config);
    let mut info = ChangefeedInfo::default();
    (info.upstream_id, info.sink_uri) = (joined.host.upstream.id(), sink_uri);
    (info.start_ts, info.target_ts) = (start, target.unwrap_or_default());
    info.create_time = jiff::ZonedDateTime::now().strftime("%Y-%m-%dT%H:%M:%S%.f%:z").to_string();
    info.creator_version = version::RELEASE.into();
    info.config = admitted.as_ref().map(|(config, _)| config.to_stored()).unwrap_or_default();
    let check = async {
        if let Some(target) = target.filter(|target| *target <= start) {
            let cause = format_args!("target-ts {target} is not later than start-ts {start}");
            return Err(coded("ErrTargetTsBeforeStartTs", cause));
        }
        let (_, resolved) = admitted?;
        joined.check_tables(&resolved, start).await?;
        joined.check_sink(&resolved).await
    };
    joined.directory.create(&id, info, check).await?;
    let record = joined.directory.changefeed(&id).await?;
    tracing::info!(changefeed = %id, %start, sink = tiderace_sink::mask_uri(&record.info.sink_uri), "created");
    Ok(version.changed(Info::new(&record, None)))
}

/// Creates a changefeed with the default config, for a caller within the process.
pub(in crate::server) async fn create_plain(joined: Arc<Joined>, id: &ChangefeedId, sink_uri: &str) -> Result<()> {
    let fields = [("changefeed_id", id.as_str()), ("sink_uri", sink_uri)];
    let fields = Fields(Map::from_iter(fields.map(|(name, text)| (name.to_owned(), text.into()))));
    create(Version::V2, Ready(joined), fields).await.map(drop).map_err(|error| Error::invalid(error.message))
}

pub(super) async fn pause(version: Version, Id(id): Id, Ready(joined): Ready) -> Reply {
    joined.directory.pause(&id).await?;
    Ok(version.done())
}

pub(super) async fn resume(version: Version, Id(id): Id, Ready(joined): Ready, fields: Fields) -> Reply {
    fields.check_upstream(&joined)?;
    let (overwrite, record) = (fields.ts("overwrite_checkpoint_ts")?, joined.directory.changefeed(&id).await?);
    if overwrite.is_some() {
        joined.past_ts("checkpoint-ts", overwrite).await?;
    }
    joined.directory.resume(&id, overwrite, check_resume(&joined, &record, overwrite)).await?;
    if let Some(overwrite) = overwrite {
        tracing::warn!(changefeed = %id, from = %record.checkpoint, to = %overwrite, "the checkpoint was overwritten");
    }
    Ok(version.done())
}

async fn check_resume(joined: &Joined, record: &Record, overwrite: Option<Ts>) -> Result<()> {
    let mut resolved = joined.host.resolve_stored(record)?;
    if let Some(at) = overwrite {
        // As in TiCDC, a table without a key stops only a create or an update.
        resolved.changefeed.filter.ignore_ineligible = true;
        joined.check_tables(&resolved, at).await?;
    }
    // Only a downstream that may be TiDB is tried. Any other that is away is waited for by the changefeed.
    if resolved.sink.destination().starts_with("mysql://") { joined.check_sink(&resolved).await } else { Ok(()) }
}

pub(super) async fn update(version: Version, Id(id): Id, Ready(joined): Ready, fields: Fields) -> Reply {
    fields.check_upstream(&joined)?;
    let record = joined.directory.changefeed(&id).await?;
    let has_snapshot = record.snapshot()?.is_some();
    let Record { info: old, checkpoint, .. } = record;
    if !matches!(old.state, State::Stopped | State::Failed) {
        let cause =
            format_args!("only a changefeed that is stopped or failed can be updated, and this one is {}", old.state);
        return Err(ApiError::new(REFUSED, cause));
    }
    let target = fields.ts("target_ts")?;
    if let Some(target) = target.filter(|target| *target <= old.start_ts) {
        return Err(ApiError::new(
            REFUSED,
            format_args!("target_ts {target} is not later than start_ts {}", old.start_ts),
        ));
    }
    if fields.ts("start_ts")?.is_some() {
        return Err(ApiError::invalid("start_ts can not be updated"));
    }
    let given_uri = fields.text("sink_uri")?.map(|uri| unmask_uri(&uri, &old.sink_uri)).transpose()?;
    let is_replaced = version == Version::V2 && fields.value("replica_config").is_some();
    let stored = match ChangefeedConfig::from_stored(&old.config) {
        Ok(stored) => stored,
        Err(_) if is_replaced => ChangefeedConfig::default(),
        Err(error) => {
            let cause = "the stored config cannot be read, so send a whole replica_config to /api/v2";
            return Err(ApiError::new(REFUSED, format_args!("{cause}: {error}")));
        }
    };
    // What the request leaves out counts as sent back masked, so that no secret follows a new URI unasked.
    let shown = stored.masked();
    let given = given_config(version, &fields, &shown)?;
    let affects_tables = given_uri.is_some() || given.is_some();
    let (mut config, sink_uri) = (given.unwrap_or(shown), given_uri.unwrap_or_else(|| old.sink_uri.clone()));
    config.keep_secrets_of(&stored, has_new_brokers(&sink_uri, &old.sink_uri)).map_err(ApiError::invalid)?;
    if config.has_initial_snapshot() && !has_snapshot {
        let cause =
            "an initial snapshot can be asked for only when a changefeed is created; copy single tables instead";
        return Err(ApiError::new(REFUSED, cause));
    }
    let (config, resolved) = joined.admit(&id, &sink_uri, &config)?;
    if affects_tables {
        let checked = match joined.check_tables(&resolved, checkpoint).await {
            // It can only be resumed from a later ts.
            Err(error) if error.kind() == ErrorKind::Collected => {
                joined.check_tables(&resolved, joined.now().await?).await
            }
            checked => checked,
        };
        checked.map_err(|error| match error.code() {
            Some("ErrTableIneligible") => error,
            _ => coded(REFUSED, error),
        })?;
    }
    joined.check_sink(&resolved).await?;

    let edit = |info: &mut ChangefeedInfo| {
        if (&info.sink_uri, &info.config, info.start_ts) != (&old.sink_uri, &old.config, old.start_ts) {
            return Err(coded(REFUSED, "the changefeed was changed while this update was being checked; try again"));
        }
        // Replies mask only the present URI.
        for error in info.error.iter_mut().chain(&mut info.warning) {
            error.message = scrub(&error.message, &old.sink_uri);
        }
        (info.sink_uri, info.config) = (sink_uri.clone(), config.to_stored());
        info.target_ts = target.unwrap_or(info.target_ts);
        Ok(())
    };
    let record = joined.directory.update(&id, edit).await?;
    tracing::info!(changefeed = %id, sink = %resolved.sink, "updated");
    Ok(version.changed(Info::new(&record, None)))
}

pub(super) async fn remove(version: Version, Id(id): Id, query: Query, Ready(joined): Ready) -> Reply {
    let removed = match query.keyspace() {
        KEYSPACE => joined.directory.remove(&id).await?,
        other => match joined.directory.remove_foreign(other, &id).await? {
            // A request that is repeated must not go on to the changefeed that has taken the other's place.
            None if joined.directory.find(&id).await?.is_some() => {
                let cause = format_args!("changefeed {id} is in the keyspace {KEYSPACE}, and not in {other:?}");
                return Err(ApiError::invalid(cause));
            }
            foreign => foreign,
        },
    };
    let Some(record) = removed else { return Ok(version.changed(Value::Null)) };
    tracing::info!(changefeed = %id, keyspace = record.keyspace, checkpoint = %record.checkpoint, "removed");
    Ok(version.done())
}

/// The config that a request asks for, if any.
fn given_config(version: Version, fields: &Fields, stored: &ChangefeedConfig) -> Reply<Option<ChangefeedConfig>> {
    let config = match version {
        Version::V1 => given_in_v1(fields, stored)?,
        Version::V2 => fields.value("replica_config").map(ChangefeedConfig::from_api).transpose()?,
    };
    config.iter().try_for_each(|config| config.refuse_rule_files(stored))?;
    Ok(config)
}

/// Version 1 can spell only a few keys, which are laid over `stored`.
fn given_in_v1(fields: &Fields, stored: &ChangefeedConfig) -> Reply<Option<ChangefeedConfig>> {
    const V1_FIELDS: [(&str, Option<&str>, &str); 6] = [
        ("force_replicate", None, "force-replicate"),
        ("ignore_ineligible_table", None, "ignore-ineligible-table"),
        ("filter_rules", Some("filter"), "rules"),
        ("ignore_txn_start_ts", Some("filter"), "ignore-txn-start-ts"),
        ("mounter_worker_num", Some("mounter"), "worker-num"),
        ("sink_config", None, "sink"),
    ];
    if V1_FIELDS.iter().all(|(name, ..)| fields.value(name).is_none()) {
        return Ok(None);
    }
    // Written anew, so that what is indexed below is a table or absent.
    let mut tree = stored.to_stored();
    for (name, table, key) in V1_FIELDS {
        match (fields.value(name), table) {
            (Some(value), Some(table)) => tree[table][key] = value.clone(),
            (Some(value), None) => tree[key] = value.clone(),
            (None, _) => {}
        }
    }
    ChangefeedConfig::from_stored(&tree).map(Some).map_err(ApiError::invalid)
}
