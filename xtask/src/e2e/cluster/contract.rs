//! What `KeyValueStore` promises. The fake that other tests and the simulation rely on has to pass as etcd does.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::future::try_join_all;
use tiderace_common::{
    Condition, Entry, ErrorKind, KeyChange, KeyValueStore, LeaseId, MAX_COMMIT_SIZE, Revision, Write,
};
use tokio::sync::mpsc;

use crate::e2e::cases::same;

const WAIT_LIMIT: Duration = Duration::from_secs(30);
const SECRET: &str = "hunter2";

pub(super) type Store<'a> = &'a dyn KeyValueStore;
pub(super) type Watch = mpsc::Receiver<Vec<KeyChange>>;

pub(super) fn put(key: &str, value: impl Into<Bytes>) -> Write {
    Write::Put(key.to_owned(), value.into(), None)
}

fn leased(key: &str, lease: LeaseId) -> Write {
    Write::Put(key.to_owned(), SECRET.into(), Some(lease))
}

pub(super) async fn write(store: Store<'_>, writes: impl Into<Vec<Write>>) -> Result<Revision> {
    store.commit(Vec::new(), writes.into()).await?.context("a commit without conditions was not made")
}

/// `None` if the watch has closed.
pub(super) async fn next(watch: &mut Watch) -> Result<Option<Vec<KeyChange>>> {
    tokio::time::timeout(WAIT_LIMIT, watch.recv()).await.context("a watch neither delivers nor closes")
}

async fn take(watch: &mut Watch, count: usize) -> Result<Vec<KeyChange>> {
    let mut changes = Vec::new();
    while changes.len() < count {
        changes.extend(next(watch).await?.context("the watch has closed")?);
    }
    Ok(changes)
}

async fn keys(store: Store<'_>, prefix: &str) -> Result<String> {
    Ok(store.list(prefix).await?.1.into_iter().map(|entry| entry.key).collect::<Vec<_>>().join(" "))
}

/// Each part keeps to a prefix of its own.
pub(super) async fn check(store: Store<'_>) -> Result<()> {
    entries(store).await.context("entries")?;
    conditions(store).await.context("conditions")?;
    limits(store).await.context("limits")?;
    lists(store).await.context("lists")?;
    watches(store).await.context("watches")?;
    large_commit(store).await.context("a large commit")?;
    revoked_lease(store).await.context("a revoked lease")?;
    expiring_lease(store).await.context("an expiring lease")
}

async fn entries(store: Store<'_>) -> Result<()> {
    same(store.get("e/é").await?, None)?;
    let created = write(store, [put("e/é", ""), put("e/éé", "x"), put("e/ê", "x"), put("e0", "x")]).await?;
    let modified = write(store, [put("e/é", &b"\0\xff"[..])]).await?;
    let entry = Entry::new("e/é".into(), Bytes::from_static(b"\0\xff"), created, modified, None);
    ensure!(Revision(0) < created && created < modified, "the revisions are {created} and {modified}");
    same(store.get("e/é").await?, Some(entry))?;
    same(store.get("e/").await?, None)?;
    same(&*keys(store, "e/é").await?, "e/é e/éé")?;
    same(&*keys(store, "").await?, "e/é e/éé e/ê e0")?;

    // A commit that changes nothing takes no revision.
    same(write(store, [Write::Delete("e/".into())]).await?, modified)?;
    write(store, [Write::Delete("e/é".into())]).await?;
    same(&*keys(store, "e").await?, "e/éé e/ê e0")?;
    write(store, [Write::Clear("e/".into())]).await?;
    same(&*keys(store, "e").await?, "e0")?;
    let again = write(store, [put("e/é", "")]).await?;
    same(store.get("e/é").await?.map(|entry| entry.created), Some(again))
}

async fn conditions(store: Store<'_>) -> Result<()> {
    let (created, modified) = (write(store, [put("c/k", "1")]).await?, write(store, [put("c/k", "2")]).await?);
    let (key, absent) = (|| "c/k".to_owned(), || "c/".to_owned());
    for (condition, holds) in [
        (Condition::Created(key(), created), true),
        (Condition::Created(key(), modified), false),
        (Condition::Created(key(), Revision(0)), false),
        (Condition::Created(absent(), Revision(0)), true),
        (Condition::Created(absent(), created), false),
        (Condition::Modified(key(), modified), true),
        (Condition::Modified(key(), created), false),
        (Condition::Modified(absent(), Revision(0)), true),
        (Condition::Modified(absent(), modified), false),
        (Condition::Empty("c/".into()), false),
        (Condition::Empty(key()), false),
        (Condition::Empty("c/j".into()), true),
    ] {
        let (name, always) = (format!("{condition:?}"), Condition::Empty("c/none".into()));
        let made = store.commit(vec![always, condition], vec![put("c-mark", name.clone())]).await?;
        let mark = store.get("c-mark").await?.filter(|mark| mark.value == name);
        same((made.is_some(), mark.map(|mark| mark.modified)), (holds, made)).context(name)?;
    }
    let claim = |_| store.commit(vec![Condition::Created("c/one".into(), Revision(0))], vec![put("c/one", "")]);
    same(try_join_all((0..16).map(claim)).await?.into_iter().flatten().count(), 1)
}

async fn limits(store: Store<'_>) -> Result<()> {
    let puts = |count| (0..count).map(|n| put(&format!("m/{n}"), SECRET)).collect::<Vec<_>>();
    let absences = |count| (0..count).map(|n| Condition::Created(format!("m/{n}"), Revision(0))).collect::<Vec<_>>();
    for (conditions, writes) in [
        (absences(MAX_COMMIT_SIZE + 1), puts(1)),
        (Vec::new(), puts(MAX_COMMIT_SIZE + 1)),
        (Vec::new(), vec![put("m/0", SECRET), Write::Delete("m/0".into())]),
    ] {
        let error = store.commit(conditions, writes).await.err().context("a commit past the limits was taken")?;
        ensure!(error.kind() == ErrorKind::Invalid && !error.to_string().contains(SECRET), "{error:?}");
    }
    same(store.commit(absences(MAX_COMMIT_SIZE), puts(MAX_COMMIT_SIZE)).await?.is_some(), true)
}

/// More keys than one page holds, while a writer changes the first and the last together.
async fn lists(store: Store<'_>) -> Result<()> {
    let names: Vec<_> = (0..1300).map(|n| format!("l/{n:04}")).collect();
    for names in names.chunks(MAX_COMMIT_SIZE) {
        write(store, names.iter().map(|name| put(name, "")).collect::<Vec<_>>()).await?;
    }
    let touch = async || write(store, [put("l/0000", ""), put("l/1299", "")]).await;
    touch().await?;
    for _ in 0..10 {
        let (listed, touched) = tokio::join!(store.list("l/"), async { touch().await.and(touch().await) });
        let ((revision, entries), _) = (listed?, touched?);
        ensure!(entries.iter().map(|entry| &entry.key).eq(&names), "{} keys are listed", entries.len());
        same((entries[0].modified, entries[1299].modified), (revision, revision))?;
    }
    Ok(())
}

async fn watches(store: Store<'_>) -> Result<()> {
    let after = write(store, [put("w/a", "0")]).await?;
    let first = write(store, [put("w/b", "1"), put("w0", "")]).await?;
    let mut watch = store.watch("w/", after).await?;
    write(store, [put("w", "")]).await?;
    let second = write(store, [Write::Delete("w/a".into()), put("w/b", "2")]).await?;
    let third = write(store, [Write::Clear("w/".into())]).await?;
    let b =
        |value: &'static str, modified| KeyChange::Put(Entry::new("w/b".into(), value.into(), first, modified, None));
    let deleted = |key: &str, revision| KeyChange::Deleted(key.into(), revision);
    let expected = vec![b("1", first), deleted("w/a", second), b("2", second), deleted("w/b", third)];
    same(take(&mut watch, 4).await?, expected)
}

/// Twice gRPC's usual limit.
async fn large_commit(store: Store<'_>) -> Result<()> {
    let mut watch = store.watch("big/", store.list("big/").await?.0).await?;
    let value = Bytes::from(vec![7; 64 << 10]);
    write(store, (0..MAX_COMMIT_SIZE).map(|n| put(&format!("big/{n}"), value.clone())).collect::<Vec<_>>()).await?;
    same(next(&mut watch).await?.map(|batch| batch.len()), Some(MAX_COMMIT_SIZE))?;
    same(store.list("big/").await?.1.iter().filter(|entry| entry.value == value).count(), MAX_COMMIT_SIZE)
}

async fn revoked_lease(store: Store<'_>) -> Result<()> {
    let lease = store.grant(Duration::from_secs(600)).await?;
    write(store, [leased("r/a", lease), leased("r/b", lease), leased("r/freed", lease)]).await?;
    let mut watch = store.watch("r/", write(store, [put("r/freed", "")]).await?).await?;
    same((store.get("r/a").await?.and_then(|entry| entry.lease), store.renew(lease).await?), (Some(lease), true))?;
    store.revoke(lease).await?;
    store.revoke(lease).await?;
    let ended = store.list("r/").await?.0;
    same(next(&mut watch).await?, Some(["r/a", "r/b"].map(|key| KeyChange::Deleted(key.into(), ended)).into()))?;
    same(store.renew(lease).await?, false)?;

    let late = || vec![put("r/other", SECRET), leased("r/a", lease)];
    let error = store.commit(Vec::new(), late()).await.err().context("a put under an ended lease was taken")?;
    ensure!(error.kind() == ErrorKind::Fenced && !error.to_string().contains(SECRET), "{error:?}");
    same(store.commit(vec![Condition::Empty("r/".into())], late()).await?, None)?;
    same(&*keys(store, "r/").await?, "r/freed")
}

async fn expiring_lease(store: Store<'_>) -> Result<()> {
    // Not whole seconds, which is all that etcd takes.
    const TTL: Duration = Duration::from_millis(3900);
    let lease = store.grant(TTL).await?;
    let mut watch = store.watch("x/", write(store, [leased("x/a", lease)]).await?).await?;
    tokio::time::sleep(TTL / 4).await;
    let renewed = Instant::now();
    same(store.renew(lease).await?, true)?;
    ensure!(matches!(&take(&mut watch, 1).await?[..], [KeyChange::Deleted(..)]), "the key was not deleted");
    ensure!(renewed.elapsed() >= TTL, "it lasted {:?} from its renewal", renewed.elapsed());
    same(store.renew(lease).await?, false)
}
