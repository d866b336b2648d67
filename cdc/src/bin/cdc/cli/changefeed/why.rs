//! `why`.

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::cli::client::Client;
use crate::cli::flags::Target;
use crate::flags::Switch;
use crate::terminal::{plain, say, say_json};

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    target: Target,
    /// Print the API's reply.
    #[arg(long, switch(false))]
    json: bool,
}

#[derive(Deserialize)]
struct Why {
    id: String,
    state: String,
    checkpoint_ts: u64,
    checkpoint_time: String,
    lag_seconds: f64,
    held: bool,
    kind: Option<String>,
    cause: Option<String>,
    waited_seconds: Option<f64>,
    advice: Option<String>,
    maintainer_addr: Option<String>,
    slowest: Option<Slowest>,
    error: Option<Failure>,
}

#[derive(Deserialize)]
struct Slowest {
    table_id: i64,
    node_id: String,
    checkpoint_ts: u64,
}

#[derive(Deserialize)]
struct Failure {
    time: String,
    addr: String,
    message: String,
}

impl Args {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let reply: Box<RawValue> = client.get(&["changefeeds", self.target.id.as_str(), "why"]).reply().await?;
        if self.json {
            return say_json(&reply);
        }
        say(serde_json::from_str::<Why>(reply.get()).context("the reply is not the API's")?.lines())
    }
}

impl Why {
    fn lines(self) -> String {
        let held = match self.waited_seconds {
            _ if !self.held => Some("nothing".to_owned()),
            Some(seconds) if seconds >= 1.0 => self.kind.map(|kind| format!("{kind}, for {seconds:.0}s")),
            _ => self.kind,
        };
        let slowest = self.slowest.map(|Slowest { table_id, node_id, checkpoint_ts }| {
            format!("table {table_id} on node {node_id}, at {checkpoint_ts}")
        });
        let error = self.error.map(|Failure { time, addr, message }| {
            let is_the_cause = self.cause.as_ref().is_some_and(|cause| cause.contains(&message));
            if is_the_cause { format!("at {time} on {addr}") } else { format!("at {time} on {addr}: {message}") }
        });
        let checkpoint = format!("{} ({}), {:.1}s behind", self.checkpoint_ts, self.checkpoint_time, self.lag_seconds);
        let lines = [
            ("Changefeed:", Some(format!("{} is {}", self.id, self.state))),
            ("Checkpoint:", Some(checkpoint)),
            ("Held by:", held),
            ("Cause:", self.cause),
            ("Slowest:", slowest),
            ("Last error:", error),
            ("Maintainer:", self.maintainer_addr),
            ("Advice:", self.advice),
        ];
        let line = |(label, text): (&str, Option<String>)| {
            text.filter(|text| !text.is_empty()).map(|text| format!("{label:12}{}", plain(&text)))
        };
        lines.into_iter().filter_map(line).collect::<Vec<_>>().join("\n")
    }
}
