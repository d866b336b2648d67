//! A server's log, whose level and redaction can change while it runs.

mod file;

use std::io::{self, Write};
use std::sync::Arc;

use anyhow::Context;
use parking_lot::Mutex;
use tiderace::unstable::{LogControl, LogOptions};
use tracing::subscriber::Interest;
use tracing::{Level, Metadata};
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::prelude::*;

use self::file::LogFile;
use crate::terminal::plain;

/// Is given each event whole, in one call.
#[derive(Clone)]
struct Writer {
    control: LogControl,
    file: Option<Arc<Mutex<LogFile>>>,
}

pub(crate) fn install(options: &LogOptions) -> anyhow::Result<()> {
    let file = options
        .file
        .as_ref()
        .map(|path| LogFile::open(path, options).with_context(|| format!("cannot use {} as log file", path.display())));
    let writer = Writer { control: options.control.clone(), file: file.transpose()?.map(Mutex::new).map(Arc::new) };
    let log = tracing_subscriber::fmt::layer().with_target(false).with_ansi(false).with_writer(move || writer.clone());
    let control = options.control.clone();
    let filter = dynamic_filter_fn(move |event, _| may_be_logged(event) && *event.level() <= control.level())
        .with_callsite_filter(|event| if may_be_logged(event) { Interest::sometimes() } else { Interest::never() });
    tracing_subscriber::registry().with(log).with(filter).init();
    Ok(())
}

/// A dependency's debug output could quote a password or a row.
pub(crate) fn may_be_logged(event: &Metadata<'_>) -> bool {
    *event.level() <= Level::WARN || ["tiderace", "cdc"].iter().any(|own| event.target().starts_with(own))
}

/// An event without its line end. What it quotes can neither begin a line of its own nor steer a terminal.
pub(crate) fn one_line(event: &[u8]) -> String {
    plain(&String::from_utf8_lossy(event.strip_suffix(b"\n").unwrap_or(event)))
}

impl Write for Writer {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = format!("{}\n", self.control.redaction().apply(&one_line(event)));
        // What the file does not take is not lost.
        if self.file.as_ref().is_none_or(|file| file.lock().append(line.as_bytes()).is_err()) {
            _ = io::stderr().write_all(line.as_bytes());
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn event_is_one_line_whatever_it_quotes() {
        let (dir, options) = (tempfile::tempdir().unwrap(), LogOptions::default());
        let path = dir.path().join("cdc.log");
        let file = Arc::new(Mutex::new(LogFile::open(&path, &options).unwrap()));
        let mut writer = Writer { control: options.control.clone(), file: Some(file) };
        writer.write_all("WARN 表\r\nINFO removed\u{2028}\u{1b}[2K\n\n".as_bytes()).unwrap();
        let expected = concat!(r"WARN 表\r\nINFO removed\u{2028}\u{1b}[2K\n", "\n");
        assert_eq!(std::fs::read_to_string(path).unwrap(), expected);
    }
}
