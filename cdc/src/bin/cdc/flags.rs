//! Flags and kinds of values that several of the program's commands take.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::TypedValueParser;
use clap::{Arg, ArgAction};
use tiderace::Tls;
use tiderace::unstable::parse_duration;

const LEAST_MEMORY_MIB: i64 = 16;

// How PD and TiKV are reached. A doc comment here would become the help of the command that takes them.
#[derive(clap::Args)]
pub(crate) struct TlsFlags {
    /// The authorities that sign PD's and TiKV's certificates, in PEM. Switches TLS on.
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// The client certificate for PD and TiKV, in PEM.
    #[arg(long, requires_all = ["ca", "key"], value_name = "FILE")]
    cert: Option<PathBuf>,
    /// The client certificate's private key, in PEM.
    #[arg(long, requires = "cert", value_name = "FILE")]
    key: Option<PathBuf>,
}

impl TlsFlags {
    pub(crate) fn files(self) -> Option<Tls> {
        let tls = Tls::new(self.ca?);
        Some(match self.cert.zip(self.key) {
            Some((certificate, key)) => tls.with_identity(certificate, key),
            None => tls,
        })
    }
}

/// Booleans as Go reads them: `--name`, `--name=true` or `--name=false`.
pub(crate) trait Switch {
    fn switch(self, default: bool) -> Self;

    /// For an `Option<bool>`, where leaving the flag out differs from both.
    fn optional_switch(self) -> Self;
}

impl Switch for Arg {
    fn switch(self, default: bool) -> Self {
        self.optional_switch().hide_default_value(!default).default_value(if default { "true" } else { "false" })
    }

    fn optional_switch(self) -> Self {
        let flag = self.action(ArgAction::Set).num_args(0..=1).require_equals(true).value_name("BOOL");
        flag.value_parser(boolean).default_missing_value("true")
    }
}

fn boolean(text: &str) -> Result<bool, &'static str> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Ok(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Ok(false),
        _ => Err("it must be true or false"),
    }
}

/// Reads MiB, and gives bytes.
pub(crate) fn memory_budget() -> impl TypedValueParser<Value = usize> {
    clap::value_parser!(u32).range(LEAST_MEMORY_MIB..).try_map(|mib| usize::try_from(u64::from(mib) << 20))
}

/// A duration, or as in TiCDC a number of seconds.
pub(crate) fn gc_ttl(text: &str) -> tiderace::Result<Duration> {
    let ttl = text.parse().map(Duration::from_secs).or_else(|_| parse_duration(text))?;
    if ttl.as_secs() == 0 { Err(tiderace::Error::invalid("it must be at least one second")) } else { Ok(ttl) }
}
