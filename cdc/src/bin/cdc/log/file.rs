//! A log file that is set aside when it is full, under the names that TiCDC gives its backups.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use jiff::civil::DateTime;
use jiff::{SignedDuration, ZonedDateTime};
use tiderace::unstable::LogOptions;

const STAMP: &str = "%Y-%m-%dT%H-%M-%S%.3f";

pub(super) struct LogFile {
    path: PathBuf,
    file: File,
    options: LogOptions,
}

impl LogFile {
    pub(super) fn open(path: &Path, options: &LogOptions) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let log = Self { file: open(&path)?, path, options: options.clone() };
        log.prune();
        Ok(log)
    }

    pub(super) fn append(&mut self, line: &[u8]) -> io::Result<()> {
        let open_file = self.file.metadata()?;
        // The path may name a device or a pipe, or be a link to one such as /dev/stdout.
        if open_file.is_file() {
            if fs::metadata(&self.path).map_or(true, |named| named.ino() != open_file.ino()) {
                // Someone has moved or deleted it.
                self.file = open(&self.path)?;
            } else if open_file.len() > 0
                && open_file.len() + line.len() as u64 > self.options.max_size
                && !self.path.is_symlink()
            {
                self.rotate()?;
            }
        }
        self.file.write_all(line)
    }

    fn rotate(&mut self) -> io::Result<()> {
        let ((prefix, suffix), now) = (self.affixes(), ZonedDateTime::now().datetime());
        // After the newest, even if the clock has gone back or has not moved.
        let next = self.backups().first().and_then(|(at, _)| at.checked_add(SignedDuration::from_millis(1)).ok());
        let stamp = next.map_or(now, |next| next.max(now)).strftime(STAMP);
        fs::rename(&self.path, self.path.with_file_name(format!("{prefix}{stamp}{suffix}")))?;
        self.file = open(&self.path)?;
        self.prune();
        Ok(())
    }

    fn prune(&self) {
        let now = ZonedDateTime::now().datetime();
        for (newer, (at, path)) in self.backups().into_iter().enumerate() {
            let is_old =
                self.options.max_age.is_some_and(|age| now.duration_since(at).as_secs_f64() > age.as_secs_f64());
            if is_old || self.options.max_backups.is_some_and(|most| newer >= most) {
                _ = fs::remove_file(path);
            }
        }
    }

    /// The newest comes first.
    fn backups(&self) -> Vec<(DateTime, PathBuf)> {
        let (prefix, suffix) = self.affixes();
        let backup = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().ok()?;
            let at = DateTime::strptime("%Y-%m-%dT%H-%M-%S%.f", name.strip_prefix(&prefix)?.strip_suffix(&suffix)?);
            Some((at.ok()?, entry.path()))
        };
        let entries = self.path.parent().and_then(|directory| fs::read_dir(directory).ok());
        let mut backups: Vec<_> = entries.into_iter().flatten().flatten().filter_map(backup).collect();
        backups.sort_unstable_by(|one, other| other.cmp(one));
        backups
    }

    /// What stands before and after the time in a backup's name.
    fn affixes(&self) -> (String, String) {
        let suffix = self.path.extension().map(|extension| format!(".{}", extension.display()));
        (format!("{}-", self.path.file_stem().unwrap_or_default().display()), suffix.unwrap_or_default())
    }
}

fn open(path: &Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    File::options().create(true).append(true).mode(0o640).open(path)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn contents(directory: &Path) -> Vec<String> {
        let mut paths: Vec<_> = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        paths.iter().map(|path| fs::read_to_string(path).unwrap()).collect()
    }

    #[test]
    fn newest_backups_are_kept_and_no_line_is_cut() {
        let (directory, mut options) = (tempfile::tempdir().unwrap(), LogOptions::default());
        (options.max_size, options.max_backups) = (5, Some(2));
        fs::write(directory.path().join("cdc-stderr.log"), "other").unwrap();
        let mut log = LogFile::open(&directory.path().join("cdc.log"), &options).unwrap();
        ["a\n", "b\n", "c\n", "too long\n", "d\n", "e\n", "f\n"]
            .iter()
            .for_each(|it| log.append(it.as_bytes()).unwrap());
        assert_eq!(contents(directory.path()), ["too long\n", "d\ne\n", "other", "f\n"]);
    }

    #[test]
    fn old_backup_goes_and_deleted_file_returns() {
        let (directory, mut options) = (tempfile::tempdir().unwrap(), LogOptions::default());
        options.max_age = Some(Duration::from_secs(24 * 3600));
        fs::write(directory.path().join("cdc-2001-01-02T15-04-05.000.log"), "old").unwrap();
        fs::write(directory.path().join(format!("cdc-{}.log", ZonedDateTime::now().strftime(STAMP))), "new").unwrap();
        let mut log = LogFile::open(&directory.path().join("cdc.log"), &options).unwrap();
        fs::remove_file(directory.path().join("cdc.log")).unwrap();
        log.append(b"again").unwrap();
        assert_eq!(contents(directory.path()), ["new", "again"]);
    }
}
