//! What a running process uses, from Linux's `/proc`.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::e2e::process::Process;

pub(super) const MIB: f64 = (1 << 20) as f64;
/// `USER_HZ`, which is fixed by the kernel's interface.
const TICKS_PER_SECOND: f64 = 100.0;

/// User and system time of all its threads, past and present.
pub(super) fn cpu_seconds(process: &Process) -> Result<f64> {
    ticks_in_seconds(&process.id().to_string(), 11)
}

/// The same of all our children that have ended and been waited for.
pub(super) fn children_cpu_seconds() -> Result<f64> {
    ticks_in_seconds("self", 13)
}

/// Adds up two fields of a `stat` file. `field` counts from the one after the name.
fn ticks_in_seconds(pid: &str, field: usize) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let (_, after_name) = stat.rsplit_once(')').context("malformed /proc/PID/stat")?;
    let ticks: Result<f64, _> = after_name.split_whitespace().skip(field).take(2).map(str::parse::<f64>).sum();
    Ok(ticks? / TICKS_PER_SECOND)
}

/// The blocks of the files under `dir`, those included that have no name and that the process holds open.
pub(super) fn disk_mib(process: &Process, dir: &Path) -> f64 {
    // Files come and go meanwhile, so one that cannot be read is gone.
    let entries = |dir: &Path| fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let open = entries(&PathBuf::from(format!("/proc/{}/fd", process.id())));
    let mut paths: Vec<_> = open.filter(|link| fs::read_link(link).is_ok_and(|to| to.starts_with(dir))).collect();
    paths.push(dir.to_owned());
    let mut blocks = BTreeMap::new();
    while let Some(path) = paths.pop() {
        match fs::metadata(&path) {
            Ok(found) if found.is_dir() => paths.extend(entries(&path)),
            Ok(found) => drop(blocks.insert(found.ino(), found.blocks())),
            Err(_) => {}
        }
    }
    blocks.values().sum::<u64>() as f64 * 512.0 / MIB
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn file_without_a_name_counts_while_it_is_open() {
        let dir = tempfile::tempdir().unwrap();
        let (path, log) = (dir.path().canonicalize().unwrap(), tempfile::NamedTempFile::new().unwrap());
        let file = path.join("file");
        fs::write(&file, Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(2 << 20))).unwrap();
        let sleep = Process::spawn_with_stdout("sleep", Command::new("sleep").arg("600"), &file, log.path()).unwrap();
        assert_eq!(disk_mib(&sleep, &path).round(), 2.0);
        fs::remove_file(file).unwrap();
        assert_eq!(disk_mib(&sleep, &path).round(), 2.0);
        assert!(sleep.peak_rss_mib().unwrap() > 0.0 && cpu_seconds(&sleep).unwrap() < 10.0);
    }
}
