//! Runs a case's SQL on MySQL, which the testbed follows.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use tiderace_common::sql::{SqlMode, Token, quote_identifier, tokenize};
use tiderace_common::{TableFilter, Ts};
use tiderace_testbed::unstable::cluster::{Cluster, ClusterOptions};
use tiderace_testbed::unstable::follow::{self, Follower, Progress};
use tiderace_testbed::unstable::tidb::{Tidb, TidbOptions};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::case::Case;
use super::changefeed::Node;
use super::output::Output;
use crate::e2e::mysql::{Mysql, Options, Server};

const CASE_LIMIT: Duration = Duration::from_secs(120);
/// A case waits for a few rounds of resolved timestamps.
const RESOLVED_TS_INTERVAL: Duration = Duration::from_millis(20);

pub(super) struct Upstream {
    node: Node,
    follower: AbortOnDropHandle<follow::Error>,
    progress: watch::Receiver<Progress>,
    /// Set while a case runs, and left so by one that may have stopped the follower or the schema store.
    is_broken: bool,
    cluster: Cluster,
    source: Server,
    _shadow: Server,
}

impl Upstream {
    pub(super) async fn start(mysql: &Mysql) -> Result<Self> {
        let (source, shadow) = tokio::try_join!(
            mysql.start("source", Options { binlog: true, ..Options::default() }),
            mysql.start("shadow", Options::default()),
        )?;
        let options = ClusterOptions {
            stores: 1,
            pd_members: 1,
            resolved_ts_interval: RESOLVED_TS_INTERVAL,
            ..Default::default()
        };
        let cluster = Cluster::start(options).await?;
        let tidb = Tidb::bootstrap(cluster.clone(), TidbOptions { split_every: 0, ..Default::default() }).await?;
        let follower = Follower::connect(&source.url(), &shadow.url()).await?.clustering_by_default();
        let (reports, progress) = watch::channel(Progress::default());
        let follower = AbortOnDropHandle::new(tokio::spawn(async move { follower.run(&tidb, &reports).await }));
        let node = Node::start(cluster.pd_url()).await?;
        Ok(Self { node, follower, progress, is_broken: false, cluster, source, _shadow: shadow })
    }

    pub(super) fn is_broken(&self) -> bool {
        self.is_broken
    }

    /// What a changefeed makes of the case's statements, which start from empty databases.
    pub(super) async fn evaluate(&mut self, case: &Case) -> Result<Output> {
        self.is_broken = true;
        let output = timeout(CASE_LIMIT, self.replicate(case)).await.context("the case takes too long")??;
        self.is_broken = false;
        Ok(output)
    }

    async fn replicate(&mut self, case: &Case) -> Result<Output> {
        let mut conn = self.source.connect().await?;
        reset(&mut conn, case).await?;
        let start = self.followed(&mut conn).await?;
        let (mut before_last, mut end) = (start, start);
        for statement in case.statements() {
            execute(&mut conn, statement).await.with_context(|| format!("MySQL refuses {statement}"))?;
            (before_last, end) = (end, self.followed(&mut conn).await?);
        }
        conn.disconnect().await?;
        let (rows, ddls) = self.node.replicate(case, start, end).await?;
        Ok(Output { rows, ddls, before_last })
    }

    /// A ts above all that the source has committed, and below all that it will.
    async fn followed(&mut self, conn: &mut Conn) -> Result<Ts> {
        let status: mysql_async::Row = conn.query_first("SHOW BINARY LOG STATUS").await?.context("no binlog")?;
        let end: (String, u64) = status.get(0).zip(status.get(1)).context("no binlog position")?;
        let has_arrived = self.progress.wait_for(|at| (&at.file, at.position) >= (&end.0, end.1)).await.is_ok();
        if has_arrived { Ok(self.cluster.now()) } else { Err(anyhow!((&mut self.follower).await?)) }
    }
}

/// Leaves `test`, which becomes the current database, and the databases that the case uses without creating them.
async fn reset(conn: &mut Conn, case: &Case) -> Result<()> {
    conn.query_drop("SET foreign_key_checks = 0").await?;
    for database in conn.query::<String, _>("SHOW DATABASES").await? {
        if !TableFilter::is_system_schema(&database) {
            conn.query_drop(format!("DROP DATABASE {}", quote_identifier(&database))).await?;
        }
    }
    for database in assumed_databases(case.statements()) {
        conn.query_drop(format!("CREATE DATABASE {}", quote_identifier(&database))).await?;
    }
    conn.query_drop("SET foreign_key_checks = 1; USE test").await?;
    Ok(conn.exec_drop("SET time_zone = ?", (case.context.tz.as_deref().unwrap_or("+00:00"),)).await?)
}

fn assumed_databases<'a>(statements: impl Iterator<Item = &'a String>) -> BTreeSet<String> {
    let (mut assumed, mut created) = (BTreeSet::from(["test".to_owned()]), BTreeSet::new());
    for statement in statements {
        let tokens = words(statement);
        let is_one_of = |at: usize, words: &[&str]| words.iter().any(|word| tokens[at].is_keyword(word));
        for at in 1..tokens.len() {
            let Some(name) = tokens[at].identifier().filter(|_| !is_one_of(at, &["IF", "NOT", "EXISTS"])) else {
                continue;
            };
            let is_qualifier = tokens.get(at + 1).is_some_and(|next| next.is_symbol('.'));
            let names_database =
                is_one_of(1, &["DATABASE", "SCHEMA"]) && is_one_of(at - 1, &["DATABASE", "SCHEMA", "EXISTS"]);
            if names_database && is_one_of(0, &["CREATE"]) {
                created.insert(name.into_owned());
            } else if (is_qualifier || names_database || is_one_of(at - 1, &["USE"])) && !created.contains(&*name) {
                assumed.insert(name.into_owned());
            }
        }
    }
    assumed
}

pub(super) fn words(statement: &str) -> Vec<Token<'_>> {
    tokenize(statement, SqlMode::default()).filter(|token| !token.is_trivia()).collect()
}

async fn execute(conn: &mut Conn, statement: &str) -> mysql_async::Result<()> {
    const NOT_A_VECTOR: u16 = 6136;
    match conn.query_drop(for_mysql(statement)).await {
        Err(mysql_async::Error::Server(error)) if error.code == NOT_A_VECTOR => {
            conn.query_drop(with_vectors_converted(statement)).await
        }
        outcome => outcome,
    }
}

/// TiDB reads a string as a vector where it needs one, and MySQL has to be told to.
fn with_vectors_converted(statement: &str) -> String {
    let mode = SqlMode::default();
    let convert = |token: Token<'_>| match token.string(mode) {
        Some(text) if serde_json::from_str::<Vec<f32>>(&text).is_ok() => format!("STRING_TO_VECTOR({})", token.text),
        _ => token.text.to_owned(),
    };
    tokenize(statement, mode).map(convert).collect()
}

/// Puts TiDB's words for clustering in the comment that MySQL passes over, and that the testbed reads.
fn for_mysql(statement: &str) -> String {
    let (mut text, mut follows_key) = (String::new(), false);
    for token in tokenize(statement, SqlMode::default()) {
        if follows_key && (token.is_keyword("CLUSTERED") || token.is_keyword("NONCLUSTERED")) {
            text += &format!("/*T![clustered_index] {} */", token.text);
        } else {
            text += token.text;
        }
        if !token.text.trim().is_empty() {
            follows_key = token.is_keyword("KEY") || token.is_symbol(')');
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn databases_that_are_used_but_not_created_are_assumed() {
        let statements = ["create database if not exists a", "create table a.t like `b`.t", "use c", "drop schema d"];
        let assumed = assumed_databases(statements.map(String::from).iter());
        assert_eq!(Vec::from_iter(assumed), ["b", "c", "d", "test"]);
    }

    #[test]
    fn only_bare_clustering_is_put_in_a_comment() {
        let commented = "create table t (clustered int primary key /*T![clustered_index] NONCLUSTERED */)";
        assert_eq!(for_mysql("create table t (clustered int primary key NONCLUSTERED)"), commented);
        assert_eq!(for_mysql(commented), commented);
    }
}
