use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;
use tiderace_cluster::DataDir;
use tiderace_common::{ChangefeedId, ErrorKind, MaintainerEpoch, MetadataStore, Term, Ts};

const FILE: &str = "checkpoint.json";
/// Saved by `cdc run` 0.1.0 in the middle of a snapshot. Every later release has to read it, so it never changes.
const FORMAT_1: &str = include_str!("samples/checkpoint-1.json");

#[tokio::test]
async fn file_of_the_first_release_is_read_whole() {
    let (dir, feed) = (tempfile::tempdir().unwrap(), "blackhole".parse::<ChangefeedId>().unwrap());
    fs::write(dir.path().join(FILE), FORMAT_1).unwrap();
    let (store, checkpoint) = (DataDir::open(dir.path()).unwrap(), Ts(471_512_646_958_972_929));
    assert_eq!(store.id(), "b46a7be0ee27d7c3");
    assert_eq!(store.checkpoints(), BTreeMap::from([(feed.clone(), checkpoint)]));
    assert_eq!(store.begin_term(&feed, Ts(1)).await.unwrap(), Term::new(MaintainerEpoch(2), checkpoint));
    drop(store);

    // Only the maintainer knows a snapshot's fields, so each has to outlast that save as it was.
    let snapshot = DataDir::open(dir.path()).unwrap().snapshot(&feed).await.unwrap().unwrap();
    let sample: Value = serde_json::from_str(FORMAT_1).unwrap();
    assert_eq!(snapshot, sample["changefeeds"]["blackhole"]["snapshot"]);
    assert_eq!((snapshot["stage"].as_str(), snapshot["rows"].as_u64()), (Some("copying"), Some(11)));
}

#[tokio::test]
async fn successor_resumes_from_the_highest_checkpoint_and_fences_its_predecessor() {
    let (dir, feed) = (tempfile::tempdir().unwrap(), "feed".parse().unwrap());
    let store = DataDir::open(dir.path()).unwrap();
    let (id, first) = (store.id(), store.begin_term(&feed, Ts(5)).await.unwrap());
    store.save_checkpoint(&feed, first.epoch, Ts(u64::MAX - 1)).await.unwrap();
    store.save_checkpoint(&feed, first.epoch, Ts(7)).await.unwrap();
    drop(store);

    let store = DataDir::open(dir.path()).unwrap();
    assert_eq!(store.id(), id);
    let second = store.begin_term(&feed, Ts(1)).await.unwrap();
    assert_eq!(second, Term::new(MaintainerEpoch(2), Ts(u64::MAX - 1)));
    assert_eq!(store.save_checkpoint(&feed, first.epoch, Ts::MAX).await.unwrap_err().kind(), ErrorKind::Fenced);
}

#[tokio::test]
async fn snapshot_is_kept_beside_the_checkpoint_and_fenced_like_it() {
    let (dir, feed) = (tempfile::tempdir().unwrap(), "feed".parse().unwrap());
    let store = DataDir::open(dir.path()).unwrap();
    store.create(&feed, Ts(5), Some("asked for".into())).await.unwrap();
    let first = store.begin_term(&feed, Ts(1)).await.unwrap();
    assert_eq!((first.checkpoint, store.snapshot(&feed).await.unwrap()), (Ts(5), Some("asked for".into())));
    store.save_snapshot(&feed, first.epoch, "begun".into()).await.unwrap();
    store.save_checkpoint(&feed, first.epoch, Ts(7)).await.unwrap();
    drop(store);

    let store = DataDir::open(dir.path()).unwrap();
    store.create(&feed, Ts(9), None).await.unwrap();
    assert_eq!(store.begin_term(&feed, Ts(1)).await.unwrap().checkpoint, Ts(7));
    assert_eq!(store.save_snapshot(&feed, first.epoch, "late".into()).await.unwrap_err().kind(), ErrorKind::Fenced);
    assert_eq!(store.snapshot(&feed).await.unwrap(), Some("begun".into()));
}

#[test]
fn new_directory_is_private_and_has_one_user_at_a_time() {
    let parent = tempfile::tempdir().unwrap();
    let dir = parent.path().join("data");
    let first = DataDir::open(&dir).unwrap();
    assert_eq!(fs::metadata(&dir).unwrap().permissions().mode() & 0o077, 0);
    let error = DataDir::open(&dir).unwrap_err();
    assert!(error.is_retryable() && error.to_string().contains("another process is using it"), "{error}");
    drop(first);
    DataDir::open(&dir).unwrap();
}

#[test]
fn damaged_or_newer_file_is_refused_and_the_directory_left_as_it_was() {
    let both_versions = "in format 2, and this release reads only format 1";
    for (contents, kind, says) in [
        (&FORMAT_1[..FORMAT_1.len() / 2], ErrorKind::Corrupt, "damaged"),
        ("", ErrorKind::Corrupt, "damaged"),
        (r#"{"id":"a","changefeeds":{}}"#, ErrorKind::Corrupt, "damaged"),
        (r#"{"version":0,"id":"a","changefeeds":{}}"#, ErrorKind::Corrupt, "damaged"),
        (r#"{"version":2,"feeds":[]}"#, ErrorKind::Unsupported, both_versions),
        (&FORMAT_1.replacen(r#""version": 1"#, r#""version": 2"#, 1), ErrorKind::Unsupported, both_versions),
    ] {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join(FILE), contents).unwrap();
        let error = DataDir::open(dir.path()).unwrap_err();
        let text = error.to_string();
        assert!(error.kind() == kind && text.contains(says) && text.contains(FILE), "{text}");
        assert_eq!(dir.path().read_dir().unwrap().count(), 1);
        assert_eq!(fs::read_to_string(dir.path().join(FILE)).unwrap(), contents);
    }
}
