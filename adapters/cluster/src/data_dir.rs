//! Checkpoints in a local directory.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, Write};
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tiderace_common::{ChangefeedId, Error, ErrorKind, MaintainerEpoch, MetadataStore, Result, Term, Ts};

use crate::lock::{lock_directory, unusable};

const FILE: &str = "checkpoint.json";
/// A release drops the fields that it does not know when it saves, so a new field that matters needs a new version.
const FORMAT_VERSION: u64 = 1;

/// A [`MetadataStore`] in the file `checkpoint.json` of a directory, which is locked for as long as this lives.
///
/// The file is replaced by a rename once its new content is on disk, so a crash leaves the old or the new one.
pub struct DataDir(Arc<Inner>);

struct Inner {
    path: PathBuf,
    /// What is on disk.
    saved: Mutex<Contents>,
    /// Held through a write, which readers of `saved` never wait for.
    writing: Mutex<()>,
    _lock: File,
}

#[derive(Clone, Serialize, Deserialize)]
struct Contents {
    version: u64,
    id: String,
    changefeeds: BTreeMap<ChangefeedId, Entry>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Entry {
    epoch: MaintainerEpoch,
    checkpoint: Ts,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    snapshot: Option<Value>,
}

impl DataDir {
    /// Locks `path` and reads its checkpoints. This blocks.
    ///
    /// A new directory is created, for its owner alone, and given a random id. One that is open elsewhere is refused
    /// with a [retryable](Error::is_retryable) error. One that is damaged, or was saved in a newer release's format, is
    /// refused for good, and nothing in it is changed.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        // Locking may create a file, so a refusal comes first. Only what is read under the lock is current.
        Contents::read(path)?;
        let lock = lock_directory(path)?;
        let contents = match Contents::read(path)? {
            Some(contents) => contents,
            None => {
                let id = format!("{:016x}", fastrand::u64(..));
                let contents = Contents { version: FORMAT_VERSION, id, changefeeds: BTreeMap::new() };
                contents.write(path).map_err(|error| unusable(path, error))?;
                contents
            }
        };
        Ok(Self(Arc::new(Inner {
            path: path.into(),
            saved: Mutex::new(contents),
            writing: Mutex::new(()),
            _lock: lock,
        })))
    }

    /// The directory's id, which names what its owner keeps in PD and in the downstream.
    pub fn id(&self) -> String {
        self.0.saved.lock().id.clone()
    }

    /// Every changefeed that has begun here, with its saved checkpoint.
    pub fn checkpoints(&self) -> BTreeMap<ChangefeedId, Ts> {
        self.0.saved.lock().changefeeds.iter().map(|(id, entry)| (id.clone(), entry.checkpoint)).collect()
    }

    /// Records a new changefeed together with its first [snapshot](MetadataStore::snapshot), so that no crash can
    /// leave the one without the other. One that exists stays as it is.
    pub async fn create(&self, changefeed: &ChangefeedId, start_ts: Ts, snapshot: Option<Value>) -> Result<()> {
        let new = Entry { epoch: MaintainerEpoch(0), checkpoint: start_ts, snapshot };
        self.update(changefeed, |entry| Ok(entry.unwrap_or(new))).await.map(drop)
    }

    async fn update<F>(&self, changefeed: &ChangefeedId, change: F) -> Result<Entry>
    where
        F: FnOnce(Option<Entry>) -> Result<Entry> + Send + 'static,
    {
        let (inner, changefeed) = (self.0.clone(), changefeed.clone());
        let write = tokio::task::spawn_blocking(move || {
            let _writing = inner.writing.lock();
            let mut contents = inner.saved.lock().clone();
            let entry = change(contents.changefeeds.get(&changefeed).cloned())?;
            contents.changefeeds.insert(changefeed, entry.clone());
            contents.write(&inner.path).map_err(|error| {
                Error::unavailable(format_args!("cannot save {}: {error}", inner.path.join(FILE).display()))
            })?;
            *inner.saved.lock() = contents;
            Ok(entry)
        });
        write.await.map_err(Error::unavailable)?
    }
}

impl Contents {
    fn read(directory: &Path) -> Result<Option<Self>> {
        let file = directory.join(FILE);
        match fs::read(&file) {
            Ok(json) => Self::parse(&json).map(Some).map_err(|error| error.context(file.display())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(unusable(directory, error)),
        }
    }

    fn parse(json: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: NonZeroU64,
        }
        let damaged = |error| Error::new(ErrorKind::Corrupt, format_args!("the file is damaged: {error}"));
        let Versioned { version } = serde_json::from_slice(json).map_err(damaged)?;
        if version.get() > FORMAT_VERSION {
            return Err(Error::new(
                ErrorKind::Unsupported,
                format_args!(
                    "a newer release has saved it in format {version}, and this release reads only format \
                 {FORMAT_VERSION}; run the newer release, or start anew with another data directory"
                ),
            ));
        }
        serde_json::from_slice(json).map_err(damaged)
    }

    fn write(&self, directory: &Path) -> io::Result<()> {
        let draft = directory.join(FILE).with_extension("new");
        let mut file = File::create(&draft)?;
        file.write_all(&serde_json::to_vec_pretty(self)?)?;
        file.sync_all()?;
        fs::rename(draft, directory.join(FILE))?;
        File::open(directory)?.sync_all()
    }
}

impl fmt::Debug for DataDir {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DataDir").field(&self.0.path).finish()
    }
}

#[async_trait]
impl MetadataStore for DataDir {
    async fn checkpoint(&self, changefeed: &ChangefeedId) -> Result<Option<Ts>> {
        Ok(self.0.saved.lock().changefeeds.get(changefeed).map(|entry| entry.checkpoint))
    }

    async fn begin_term(&self, changefeed: &ChangefeedId, start_ts: Ts) -> Result<Term> {
        let next = move |entry: Option<Entry>| {
            let entry = entry.unwrap_or(Entry { epoch: MaintainerEpoch(0), checkpoint: start_ts, snapshot: None });
            Ok(Entry { epoch: MaintainerEpoch(entry.epoch.0.saturating_add(1)), ..entry })
        };
        let Entry { epoch, checkpoint, .. } = self.update(changefeed, next).await?;
        Ok(Term::new(epoch, checkpoint))
    }

    async fn save_checkpoint(&self, changefeed: &ChangefeedId, epoch: MaintainerEpoch, checkpoint: Ts) -> Result<()> {
        let raise = move |entry: Entry| Entry { checkpoint: checkpoint.max(entry.checkpoint), ..entry };
        self.update(changefeed, move |entry| of_term(entry, epoch).map(raise)).await.map(drop)
    }

    async fn snapshot(&self, changefeed: &ChangefeedId) -> Result<Option<Value>> {
        Ok(self.0.saved.lock().changefeeds.get(changefeed).and_then(|entry| entry.snapshot.clone()))
    }

    async fn save_snapshot(&self, changefeed: &ChangefeedId, epoch: MaintainerEpoch, snapshot: Value) -> Result<()> {
        let replace = move |entry| Ok(Entry { snapshot: Some(snapshot), ..of_term(entry, epoch)? });
        self.update(changefeed, replace).await.map(drop)
    }
}

fn of_term(entry: Option<Entry>, epoch: MaintainerEpoch) -> Result<Entry> {
    let fenced = || Error::new(ErrorKind::Fenced, format_args!("epoch {epoch} is not the changefeed's latest"));
    entry.filter(|entry| entry.epoch == epoch).ok_or_else(fenced)
}
