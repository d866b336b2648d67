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

/// The checkpoint of the only changefeed in a data directory.
pub(super) struct Checkpoint {
    file: PathBuf,
    ts: Option<u64>,
}

impl Checkpoint {
    pub(super) fn in_dir(data_dir: &Path) -> Self {
        Self { file: data_dir.join("checkpoint.json"), ts: None }
    }

    /// As of the last poll. `None` until the changefeed has fixed its start.
    pub(super) fn ts(&self) -> Option<u64> {
        self.ts
    }

    /// Reads the file. Fails if it is torn, or if the checkpoint has fallen or vanished.
    pub(super) fn poll(&mut self) -> Result<()> {
        let ts = match fs::read(&self.file) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            json => {
                let saved: Saved = serde_json::from_slice(&json?).context("checkpoint.json is malformed")?;
                ensure!(saved.changefeeds.len() <= 1, "checkpoint.json has several changefeeds");
                saved.changefeeds.values().next().map(|changefeed| changefeed.checkpoint)
            }
        };
        ensure!(ts >= self.ts, "the checkpoint fell from {:?} to {ts:?}", self.ts);
        self.ts = ts;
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
        assert_eq!(poll(r#"{"a":{"checkp"#), None);
    }
}
