//! Sorts any number of row digests by key, in bounded memory.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};

use tiderace_common::{Error, Result};

/// So many files of one size are merged into one, which bounds those that are open.
const FAN_IN: usize = 32;

/// One row of one side.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Entry {
    pub(super) key: Vec<u8>,
    pub(super) digest: u64,
    /// Its record key upstream. Empty downstream.
    pub(super) handle: Vec<u8>,
}

type Run = Box<dyn Iterator<Item = io::Result<Entry>> + Send>;

pub(super) struct Sorter {
    dir: PathBuf,
    limit: usize,
    held: Vec<Entry>,
    bytes: usize,
    /// A file of one level holds `FAN_IN` of the level below.
    levels: Vec<Vec<Run>>,
}

/// The entries of several runs, in order.
pub(super) struct Sorted {
    runs: Vec<Run>,
    heads: BinaryHeap<Reverse<(Entry, usize)>>,
}

impl Sorter {
    /// Entries past `limit` bytes go to files in `dir`.
    pub(super) fn new(dir: &Path, limit: usize) -> Self {
        Self { dir: dir.to_owned(), limit, held: Vec::new(), bytes: 0, levels: Vec::new() }
    }

    pub(super) async fn push(&mut self, entry: Entry) -> Result<()> {
        self.bytes += size_of::<Entry>() + entry.key.capacity() + entry.handle.capacity();
        self.held.push(entry);
        if self.bytes > self.limit {
            let mut full = std::mem::replace(self, Self::new(&self.dir, self.limit));
            let spilled = tokio::task::spawn_blocking(move || full.spill().map(|()| full)).await;
            *self = spilled.map_err(io::Error::other).flatten().map_err(failed)?;
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<Sorted> {
        let last = self.take_held();
        Sorted::of(self.levels.into_iter().flatten().chain([last]).collect()).map_err(failed)
    }

    fn take_held(&mut self) -> Run {
        self.bytes = 0;
        self.held.sort_unstable();
        Box::new(std::mem::take(&mut self.held).into_iter().map(Ok))
    }

    fn spill(&mut self) -> io::Result<()> {
        let held = self.take_held();
        let mut run = write_run(&self.dir, held)?;
        for level in &mut self.levels {
            level.push(run);
            if level.len() < FAN_IN {
                return Ok(());
            }
            let mut merged = Sorted::of(std::mem::take(level))?;
            run = write_run(&self.dir, std::iter::from_fn(|| merged.pop().transpose()))?;
        }
        self.levels.push(vec![run]);
        Ok(())
    }
}

impl Sorted {
    fn of(mut runs: Vec<Run>) -> io::Result<Self> {
        let mut heads = BinaryHeap::new();
        for (index, run) in runs.iter_mut().enumerate() {
            heads.extend(run.next().transpose()?.map(|entry| Reverse((entry, index))));
        }
        Ok(Self { runs, heads })
    }

    /// The key of the next entry.
    pub(super) fn key(&self) -> Option<&[u8]> {
        self.heads.peek().map(|Reverse((entry, _))| entry.key.as_slice())
    }

    /// The next entry, if it has `key`.
    pub(super) fn next_with(&mut self, key: &[u8]) -> Result<Option<Entry>> {
        if self.key() == Some(key) { self.pop().map_err(failed) } else { Ok(None) }
    }

    /// Drops the entries whose keys come before `key`.
    pub(super) fn skip_to(&mut self, key: &[u8]) -> Result<()> {
        while self.key().is_some_and(|next| next < key) {
            self.pop().map_err(failed)?;
        }
        Ok(())
    }

    fn pop(&mut self) -> io::Result<Option<Entry>> {
        let Some(Reverse((entry, index))) = self.heads.pop() else { return Ok(None) };
        self.heads.extend(self.runs[index].next().transpose()?.map(|next| Reverse((next, index))));
        Ok(Some(entry))
    }
}

fn write_run(dir: &Path, entries: impl Iterator<Item = io::Result<Entry>>) -> io::Result<Run> {
    let mut file = BufWriter::new(tempfile::tempfile_in(dir)?);
    for entry in entries {
        let Entry { key, digest, handle } = entry?;
        file.write_all(&digest.to_le_bytes())?;
        for bytes in [key, handle] {
            file.write_all(&u32::try_from(bytes.len()).map_err(io::Error::other)?.to_le_bytes())?;
            file.write_all(&bytes)?;
        }
    }
    let mut file = file.into_inner()?;
    file.rewind()?;
    let mut file = BufReader::with_capacity(64 << 10, file);
    Ok(Box::new(std::iter::from_fn(move || read_entry(&mut file).transpose())))
}

fn read_entry(file: &mut impl BufRead) -> io::Result<Option<Entry>> {
    if file.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut digest = [0; 8];
    file.read_exact(&mut digest)?;
    Ok(Some(Entry { digest: u64::from_le_bytes(digest), key: read_counted(file)?, handle: read_counted(file)? }))
}

fn read_counted(file: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    file.read_exact(&mut length)?;
    let mut bytes = vec![0; u32::from_le_bytes(length) as usize];
    file.read_exact(&mut bytes).map(|()| bytes)
}

fn failed(error: io::Error) -> Error {
    Error::invalid(format_args!("cannot sort keys in the temporary directory: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(number: u64) -> Entry {
        Entry { key: (number * 7919 % 1000).to_string().into(), digest: number, handle: vec![1; number as usize % 3] }
    }

    #[tokio::test]
    async fn entries_come_back_sorted_through_few_files() {
        let dir = tempfile::tempdir().unwrap();
        let mut sorter = Sorter::new(dir.path(), 150);
        for number in 0..4000 {
            sorter.push(entry(number)).await.unwrap();
            assert!(sorter.held.len() < 3 && sorter.levels.iter().all(|level| level.len() < FAN_IN));
        }
        assert_eq!(sorter.levels.len(), 3);
        let (mut sorted, mut expected) = (sorter.finish().unwrap(), (0..4000).map(entry).collect::<Vec<_>>());
        expected.sort();
        assert_eq!(std::iter::from_fn(|| sorted.pop().unwrap()).collect::<Vec<_>>(), expected);
        assert_eq!(dir.path().read_dir().unwrap().count(), 0);
    }

    #[tokio::test]
    async fn directory_that_cannot_be_written_is_an_error() {
        let dir = tempfile::tempdir().unwrap();
        let error = Sorter::new(&dir.path().join("absent"), 0).push(entry(1)).await.unwrap_err();
        assert!(error.to_string().contains("temporary directory"), "{error}");
    }
}
