//! The directory of segment files, and the space that they take.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;

const SUFFIX: &str = ".segment";
const EIO: i32 = 5;

/// How a store has used its disk, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DiskUsage {
    /// The size of the segments now.
    pub stored: u64,
    /// All that was written, by spills and merges.
    pub written: u64,
    /// All that was read, by scans and merges.
    pub read: u64,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum DiskError {
    #[error("cannot read {}: {cause}", path.display())]
    Read { file: u64, path: PathBuf, cause: io::Error },
    #[error("cannot write in {}: {cause}", dir.display())]
    Write { dir: PathBuf, cause: io::Error },
    #[error("the event store is closed")]
    Closed,
}

impl DiskError {
    /// The file whose content is gone for good, as opposed to out of reach for now.
    pub(crate) fn lost_file(&self) -> Option<u64> {
        let Self::Read { file, cause, .. } = self else { return None };
        let damage = [ErrorKind::NotFound, ErrorKind::UnexpectedEof, ErrorKind::InvalidData];
        (damage.contains(&cause.kind()) || cause.raw_os_error() == Some(EIO)).then_some(*file)
    }
}

/// How far a writer may fill the disk.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Allowance {
    /// The size of all segments together.
    pub(crate) limit: u64,
    /// What has to stay available on the file system.
    pub(crate) keep_free: u64,
}

impl Allowance {
    /// A merge takes space before it gives any back, so spills leave some to it.
    pub(crate) fn for_spills(self) -> Self {
        Self { limit: self.limit - self.limit / 8, ..self }
    }

    pub(crate) fn for_merges(self) -> Self {
        Self { keep_free: self.keep_free / 8, ..self }
    }
}

pub(crate) struct Disk {
    dir: PathBuf,
    pub(crate) allowance: Allowance,
    next_file: AtomicU64,
    stored: AtomicU64,
    written: AtomicU64,
    read: AtomicU64,
}

impl Disk {
    /// Creates `dir`, or removes the segments that an earlier store left in it.
    pub(crate) fn open(dir: PathBuf, allowance: Allowance) -> io::Result<Self> {
        fs::create_dir_all(&dir)?;
        for entry in fs::read_dir(&dir)? {
            let entry = entry?;
            if entry.file_name().to_str().is_some_and(is_segment_name) && !entry.path().is_dir() {
                remove(entry.path())?;
            }
        }
        // A store that is still closing must not mistake its successor's files for its own.
        let next_file = RandomState::new().hash_one(0).into();
        Ok(Self { dir, allowance, next_file, stored: 0.into(), written: 0.into(), read: 0.into() })
    }

    pub(crate) fn usage(&self) -> DiskUsage {
        let [stored, written, read] = [&self.stored, &self.written, &self.read].map(|count| count.load(Relaxed));
        DiskUsage { stored, written, read }
    }
}

fn is_segment_name(name: &str) -> bool {
    let is_id = |id: &str| id.len() == 16 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    name.strip_suffix(SUFFIX).is_some_and(is_id)
}

fn remove(path: PathBuf) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

/// Where a block and its checksum lie in a file.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    pub(crate) offset: u64,
    pub(crate) length: usize,
}

/// A file that is removed when this is dropped, so drop it on a blocking thread and under no lock.
///
/// It is opened for each access, so that no backlog can use up the process's file descriptors.
pub(crate) struct SegmentFile {
    disk: Arc<Disk>,
    pub(crate) id: u64,
    pub(crate) size: u64,
}

impl SegmentFile {
    /// Takes a name. The first append creates the file.
    pub(crate) fn new(disk: Arc<Disk>) -> Self {
        Self { id: disk.next_file.fetch_add(1, Relaxed), disk, size: 0 }
    }

    /// Appends `bytes`, if `allowance` has room for them. After an error the file is of no use.
    pub(crate) fn append(&mut self, bytes: &[u8], allowance: Allowance) -> Result<(), DiskError> {
        self.try_append(bytes, allowance).map_err(|cause| DiskError::Write { dir: self.disk.dir.clone(), cause })
    }

    fn try_append(&mut self, bytes: &[u8], allowance: Allowance) -> io::Result<()> {
        let (length, is_new) = (bytes.len() as u64, self.size == 0);
        let add = |stored: u64| stored.checked_add(length).filter(|total| *total <= allowance.limit);
        if self.disk.stored.fetch_update(Relaxed, Relaxed, add).is_err() {
            return Err(io::Error::new(ErrorKind::StorageFull, "the disk limit is reached"));
        }
        self.size += length;
        if is_new {
            fs::create_dir_all(&self.disk.dir)?;
        }
        let space = rustix::fs::statvfs(&self.disk.dir)?;
        if space.f_bavail.saturating_mul(space.f_frsize) < allowance.keep_free.saturating_add(length) {
            let message = format!("less than {} MiB would stay free", allowance.keep_free >> 20);
            return Err(io::Error::new(ErrorKind::StorageFull, message));
        }
        File::options().append(true).create_new(is_new).open(self.path())?.write_all(bytes)?;
        self.disk.written.fetch_add(length, Relaxed);
        Ok(())
    }

    pub(crate) fn read(&self, extent: Extent) -> Result<Bytes, DiskError> {
        let mut bytes = vec![0; extent.length];
        File::open(self.path())
            .and_then(|file| file.read_exact_at(&mut bytes, extent.offset))
            .map_err(|cause| self.unreadable(cause))?;
        self.disk.read.fetch_add(extent.length as u64, Relaxed);
        Ok(bytes.into())
    }

    /// Covers the block's place too, so that a sound block in the wrong place or file is refused.
    pub(crate) fn checksum(&self, offset: u64, block: &[u8]) -> [u8; 4] {
        let place = [self.id, offset].map(u64::to_be_bytes);
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(place.as_flattened());
        hasher.update(block);
        hasher.finalize().to_be_bytes()
    }

    /// Checks the block that was read at `offset`, and cuts off its checksum.
    pub(crate) fn verify(&self, offset: u64, mut bytes: Bytes) -> Result<Bytes, DiskError> {
        match bytes.split_last_chunk() {
            Some((block, checksum)) if *checksum == self.checksum(offset, block) => {
                bytes.truncate(block.len());
                Ok(bytes)
            }
            _ => {
                let message = format!("the block at byte {offset} fails its checksum");
                Err(self.unreadable(io::Error::new(ErrorKind::InvalidData, message)))
            }
        }
    }

    fn unreadable(&self, cause: io::Error) -> DiskError {
        DiskError::Read { file: self.id, path: self.path(), cause }
    }

    fn path(&self) -> PathBuf {
        self.disk.dir.join(format!("{:016x}{SUFFIX}", self.id))
    }
}

impl Drop for SegmentFile {
    fn drop(&mut self) {
        if self.size > 0
            && let Err(error) = remove(self.path())
            && error.kind() != ErrorKind::NotADirectory
        {
            tracing::warn!(path = %self.path().display(), %error, "cannot remove a segment");
        }
        self.disk.stored.fetch_sub(self.size, Relaxed);
    }
}
