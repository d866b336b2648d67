//! Changefeed files: each is read, and comes back unchanged from the API's form, from etcd's and from TOML.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use tiderace::{ChangefeedConfig, ErrorKind};

use crate::files::files_in;
use crate::report::Report;

/// Checks every `.toml` file in `dir`.
pub(super) fn run(dir: &Path, report: &mut Report) -> Result<()> {
    for file in files_in(dir, "toml")? {
        let name = file.file_name().unwrap_or_default().display();
        match ChangefeedConfig::load(&file) {
            Ok(config) => report.record(name, round_trip(&config)),
            Err(error) if error.kind() == ErrorKind::Unsupported => report.skip(name, error),
            Err(error) => report.fail(name, error),
        }
    }
    Ok(())
}

fn round_trip(config: &ChangefeedConfig) -> Result<()> {
    let mut shown = ChangefeedConfig::from_api(&config.masked().to_api()).context("the API's masked form")?;
    shown.keep_secrets_of(config, false)?;
    for (form, returned) in [
        ("the API's form", ChangefeedConfig::from_api(&config.to_api())),
        ("the API's masked form", Ok(shown)),
        ("the stored form", ChangefeedConfig::from_stored(&config.to_stored())),
        ("TOML", config.to_toml().to_string().parse()),
    ] {
        let returned = returned.context(form)?;
        ensure!(returned == *config, "it comes back from {form} as {}", returned.masked().to_stored());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_a_missing_feature_is_skipped() {
        let (dir, mut report) = (tempfile::tempdir().unwrap(), Report::default());
        for (name, text) in [
            ("good.toml", "[sink.kafka-config]\nsasl-password = 'p'"),
            ("redo.toml", "[consistent]\nlevel = 'eventual'"),
            ("misspelt.toml", "[consistent]\nlevel = 'eventual'\nstorag = ''"),
            ("notes.md", "not a config"),
        ] {
            fs::write(dir.path().join(name), text).unwrap();
        }
        run(dir.path(), &mut report).unwrap();
        assert_eq!(report.to_string(), "1 passed, 1 failed, 1 skipped");
    }
}
