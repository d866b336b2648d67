//! The Python programs in `xtask/readers`, and the requests that the reader answers.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout};

use crate::e2e::install;
use crate::workspace;

const ANSWER_LIMIT: Duration = Duration::from_secs(300);
const CONNECT_JARS: [&str; 3] =
    ["org.apache.kafka:connect-json:4.4.0", "org.apache.kafka:connect-api:4.4.0", "org.slf4j:slf4j-nop:1.7.36"];

/// The programs, with an environment that has their libraries.
pub(crate) struct Readers {
    dir: PathBuf,
    python: PathBuf,
}

impl Readers {
    pub(crate) async fn install() -> Result<Self> {
        Self::with("readers", &["requirements.txt"]).await
    }

    pub(crate) async fn install_with_linters() -> Result<Self> {
        Self::with("linters", &["requirements.txt", "requirements-lint.txt"]).await
    }

    async fn with(name: &str, requirements: &[&str]) -> Result<Self> {
        let dir = workspace::root().await?.join("xtask/readers");
        let requirements: Vec<_> = requirements.iter().map(|file| dir.join(file)).collect();
        Ok(Self { python: install::python(name, &requirements).await?, dir })
    }

    /// Installs Kafka Connect's `JsonConverter`. Returns the class path that `connect.py` needs.
    pub(crate) async fn connect_class_path() -> Result<PathBuf> {
        install::maven("kafka-connect", &CONNECT_JARS).await
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.dir
    }

    /// The interpreter, in their directory.
    pub(crate) fn python(&self) -> Command {
        let mut python = Command::new(&self.python);
        // Without it, a proxy in the environment would get the requests for the schema registry.
        python.current_dir(&self.dir).env("no_proxy", "127.0.0.1");
        python
    }

    /// Starts a reader, which serves one case after another.
    pub(crate) fn start(&self) -> Result<Reader> {
        self.start_program("serve.py")
    }

    /// Starts a program that answers requests as the reader does.
    pub(crate) fn start_program(&self, file: &str) -> Result<Reader> {
        let mut command = tokio::process::Command::from(self.python());
        command.arg(file).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().context("cannot start the reader")?;
        let (requests, answers) = child.stdin.take().zip(child.stdout.take()).context("the reader has no pipes")?;
        Ok(Reader { _child: child, requests, answers: BufReader::new(answers).lines() })
    }
}

/// Dropping it kills the process.
pub(crate) struct Reader {
    _child: Child,
    requests: ChildStdin,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Reader {
    pub(crate) async fn call<T: DeserializeOwned>(&mut self, method: &str, arguments: serde_json::Value) -> Result<T> {
        let exchange = async {
            self.requests.write_all(format!("{}\n", json!([method, arguments])).as_bytes()).await?;
            self.answers.next_line().await?.context("the reader has ended")
        };
        let answer = tokio::time::timeout(ANSWER_LIMIT, exchange).await.context("the reader does not answer")??;
        serde_json::from_str::<Result<T, String>>(&answer)?.map_err(|error| anyhow!(error))
    }
}
