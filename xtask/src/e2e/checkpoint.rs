//! Watches the checkpoint file of `cdc run`.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

#[derive(Deserialize)]
struct Saved {
    changefeeds: BTreeMap<String, Changefeed>,
}

#[derive(Deserialize)]
struct Changefeed {
    checkpoint: u64,
}

/// The checkpoints of the changefeeds in a data directory.
pub(crate) struct Checkpoint {
    file: PathBuf,
    changefeeds: BTreeMap<String, Changefeed>,
}

impl Checkpoint {
    pub(crate) fn in_dir(data_dir: &Path) -> Self {
        Self { file: data_dir.join("checkpoint.json"), changefeeds: BTreeMap::new() }
    }

    /// The lowest as of the last poll. `None` until a changefeed has fixed its start.
    pub(crate) fn ts(&self) -> Option<u64> {
        self.changefeeds.values().map(|changefeed| changefeed.checkpoint).min()
    }

    /// How many changefeeds have fixed their start.
    pub(crate) fn count(&self) -> usize {
        self.changefeeds.len()
    }

    /// Reads the file. Fails if it is torn, or if a checkpoint has fallen or vanished.
    pub(crate) fn poll(&mut self) -> Result<()> {
        let changefeeds = match fs::read(&self.file) {
            Err(error) if error.kind() == ErrorKind::NotFound => BTreeMap::new(),
            json => serde_json::from_slice::<Saved>(&json?).context("checkpoint.json is malformed")?.changefeeds,
        };
        for (name, Changefeed { checkpoint }) in &self.changefeeds {
            let ts = changefeeds.get(name).map(|changefeed| changefeed.checkpoint);
            ensure!(ts >= Some(*checkpoint), "the checkpoint of {name} fell from {checkpoint} to {ts:?}");
        }
        self.changefeeds = changefeeds;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoint_may_only_rise() {
        let dir = tempfile::tempdir().unwrap();
        let mut checkpoint = Checkpoint::in_dir(dir.path());
        checkpoint.poll().unwrap();
        assert_eq!(checkpoint.ts(), None);
        let mut poll = |changefeeds: &str| {
            fs::write(&checkpoint.file, format!(r#"{{"changefeeds":{changefeeds}}}"#)).unwrap();
            checkpoint.poll().map(|()| checkpoint.ts()).ok()
        };
        assert_eq!(poll("{}"), Some(None));
        assert_eq!(poll(r#"{"a":{"checkpoint":7}}"#), Some(Some(7)));
        assert_eq!(poll(r#"{"a":{"checkpoint":6}}"#), None);
        assert_eq!(poll("{}"), None);
        assert_eq!(poll(r#"{"a":{"checkpoint":9},"b":{"checkpoint":8}}"#), Some(Some(8)));
        assert_eq!(poll(r#"{"a":{"checkpoint":8},"b":{"checkpoint":8}}"#), None);
        assert_eq!(poll(r#"{"a":{"checkp"#), None);
    }
}
