//! `cdc cli`, with the flags and the output of TiCDC's.

mod changefeed;
mod client;
mod credentials;
mod flags;
mod pd;
mod repair;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use self::client::Client;
use self::credentials::Credentials;
use self::flags::given;
use self::pd::Pd;
use crate::terminal::{say, say_json};

const DEFAULT_SERVER: &str = "127.0.0.1:8300";

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    /// Any node of the cluster [default: 127.0.0.1:8300]
    #[arg(long, global = true, value_name = "URL", help_heading = "Connection")]
    server: Option<String>,
    /// PD's client URLs, separated by commas, through which to find the cluster instead.
    #[arg(long, global = true, value_name = "URL", help_heading = "Connection")]
    pd: Option<String>,
    #[command(flatten, next_help_heading = "Connection")]
    credentials: credentials::Source,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Manage changefeeds.
    #[command(subcommand)]
    Changefeed(changefeed::Command),
    /// Look at the nodes.
    #[command(subcommand)]
    Capture(Capture),
    /// Ask PD for the time.
    #[command(subcommand)]
    Tso(Tso),
    /// Inspect and repair what the cluster keeps in PD, at your own risk.
    Unsafe(repair::Args),
}

#[derive(clap::Subcommand)]
enum Capture {
    /// List the nodes.
    List,
}

#[derive(clap::Subcommand)]
enum Tso {
    /// Print a fresh ts. Needs --pd.
    Query,
}

/// The ways to the cluster.
struct Cluster {
    server: Option<String>,
    pd: Option<String>,
    credentials: Credentials,
}

impl Cluster {
    async fn pd(&self) -> Result<Pd> {
        Pd::connect(given(&self.pd).context("this command goes to PD: give --pd")?, self.credentials.tls.clone()).await
    }

    async fn server(self) -> Result<Client> {
        let address = match (given(&self.server), given(&self.pd)) {
            (Some(_), Some(_)) => bail!("--pd and --server cannot both be given; --pd is deprecated, so use --server"),
            (None, Some(_)) => self.pd().await?.owner().await?,
            (server, None) => server.unwrap_or(DEFAULT_SERVER).to_owned(),
        };
        Client::connect(&address, self.credentials).await
    }
}

/// No signal is caught, so that Ctrl-C ends it at a question too.
pub(crate) fn run(args: Args) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().context("cannot start")?;
    let outcome = runtime.block_on(execute(args));
    // A name that is still being looked up must not keep the process alive.
    runtime.shutdown_background();
    outcome
}

async fn execute(Args { command, server, pd, credentials }: Args) -> Result<()> {
    let cluster = Cluster { server, pd, credentials: Credentials::find(credentials)? };
    match command {
        Command::Changefeed(command) => command.run(&cluster.server().await?).await,
        Command::Capture(Capture::List) => list_captures(&cluster.server().await?).await,
        Command::Tso(Tso::Query) => say(cluster.pd().await?.now().await?),
        Command::Unsafe(args) => args.run(cluster).await,
    }
}

async fn list_captures(client: &Client) -> Result<()> {
    #[derive(Deserialize, Serialize)]
    #[serde(rename_all(serialize = "kebab-case"))]
    struct Capture {
        id: String,
        is_owner: bool,
        address: String,
        #[serde(default)]
        cluster_id: String,
    }

    say_json(&client.get(&["captures"]).items::<Capture>().await?)
}
