//! Holds our value of an expression against MySQL's, row by row.

use anyhow::{Context, Result, bail, ensure};
use jiff::tz::TimeZone;
use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use tiderace_common::rows::RowBatch;
use tiderace_common::value::Value;
use tiderace_eventservice::unstable::Expression;

use super::{collations, fixed, grammar, table};
use crate::e2e::Args;
use crate::e2e::cases::limited;
use crate::e2e::mysql::{Mysql, Options};
use crate::report::Report;

const ZONE: &str = "America/New_York";
const RANDOM_EXPRESSIONS: usize = 5000;
/// The differences that a failure lists.
const SHOWN: usize = 40;
/// MySQL's `ER_DATA_OUT_OF_RANGE`.
const OUT_OF_RANGE: u16 = 1690;
/// The share of expressions that may go uncompared because one of their constants overflows.
const MOST_UNCOMPARED_PERCENT: usize = 2;
const NAMES: [&str; 3] = ["filters/expressions_fixed", "filters/expressions_random", "filters/expressions_collations"];

type Answer = Option<Vec<u8>>;

pub(super) async fn run(args: &Args, mysql: &Mysql, report: &mut Report) -> Result<()> {
    if !NAMES.iter().any(|name| args.selects(name)) {
        return Ok(());
    }
    let server = mysql.start("judge", Options::default()).await?;
    let mut session = server.connect().await?;
    session.query_drop("SET NAMES utf8mb4 COLLATE utf8mb4_bin; SET sql_mode = ''").await?;
    let rows = table::create(&mut session).await?;
    session.query_drop(format!("SET time_zone = '{ZONE}'")).await?;
    let mut judge = Judge { session, rows, zone: TimeZone::get(ZONE)? };
    let [fixed, random, weights] = NAMES;
    if args.selects(fixed) {
        report.record(fixed, limited(judge.hear_all(fixed::expressions())).await);
    }
    if args.selects(random) {
        let mut rng = fastrand::Rng::with_seed(args.chaos.unwrap_or(0));
        let expressions = std::iter::repeat_with(|| grammar::expression(&mut rng)).take(RANDOM_EXPRESSIONS);
        report.record(random, limited(judge.hear_all(expressions)).await);
    }
    if args.selects(weights) {
        report.record(weights, limited(collations::check(&mut judge.session)).await);
    }
    Ok(())
}

enum Verdict {
    Agreed,
    /// We refuse it: constants are computed beforehand, even those that MySQL never gets to.
    ConstantOverflows {
        has_mysql_answered: bool,
    },
}

struct Judge {
    session: Conn,
    rows: RowBatch,
    zone: TimeZone,
}

impl Judge {
    async fn hear_all(&mut self, expressions: impl Iterator<Item = String>) -> Result<()> {
        let (mut agreed, mut refused, mut answered, mut differences) = (0, Vec::new(), 0, Vec::new());
        for text in expressions {
            match self.hear(&text).await {
                Ok(Verdict::Agreed) => agreed += 1,
                Ok(Verdict::ConstantOverflows { has_mysql_answered }) => {
                    answered += usize::from(has_mysql_answered);
                    refused.push(text.trim_end().to_owned());
                }
                Err(difference) => differences.push(format!("{} => {difference:#}", text.trim_end())),
            }
        }
        let heard = agreed + refused.len() + differences.len();
        let count = differences.len();
        differences.sort_by_key(String::len);
        differences.truncate(SHOWN);
        ensure!(count == 0, "{count} of {heard} expressions differ:\n{}", differences.join("\n"));
        let (rows, count) = (self.rows.len(), refused.len());
        println!("{agreed} expressions agree on {rows} rows");
        println!("{count} are not compared, since a constant overflows; MySQL answers {answered} of those");
        refused.truncate(SHOWN);
        let is_rare = 100 * count <= MOST_UNCOMPARED_PERCENT * heard;
        ensure!(is_rare, "{count} of {heard} expressions were not compared:\n{}", refused.join("\n"));
        Ok(())
    }

    async fn hear(&mut self, text: &str) -> Result<Verdict> {
        let query = format!("SELECT CAST(({text}) AS BINARY) FROM t");
        let all = self.ask(&format!("{query} ORDER BY id")).await?;
        let expression = match Expression::new(text, self.rows.schema(), &self.zone) {
            Err(refusal) if refusal.to_string().contains("value is out of range") => {
                return Ok(Verdict::ConstantOverflows { has_mysql_answered: all.is_some() });
            }
            bound => bound?,
        };
        Expression::check_syntax(text)?;
        for index in 0..self.rows.len() {
            let theirs = match &all {
                Some(all) => all.get(index).cloned(),
                None => self.ask(&format!("{query} WHERE id = {}", index + 1)).await?.and_then(|mut it| it.pop()),
            };
            let row = self.rows.get(index).and_then(|change| change.after()).context("a row is missing")?;
            match (expression.text(row), theirs) {
                (Ok(ours), Some(theirs)) if ours == theirs => {}
                // After a NULL operand we evaluate no other, and so may miss an overflow.
                (Err(_) | Ok(None), None) => {}
                (Ok(ours), None) => bail!("{:?}, but MySQL overflows in row {}", readable(ours), index + 1),
                (ours, Some(theirs)) => {
                    let columns = self.rows.schema().columns().iter().zip(row.iter());
                    let words = || text.split(|it: char| !it.is_alphanumeric() && it != '_');
                    let inputs = columns.filter(|(column, _)| words().any(|word| word == column.name()));
                    let inputs: Vec<_> =
                        inputs.map(|(column, value)| format!("{}={}", column.name(), shown(value))).collect();
                    bail!("{:?}, MySQL {:?}, for {}", ours.map(readable), readable(theirs), inputs.join(" "));
                }
            }
        }
        Ok(Verdict::Agreed)
    }

    /// `None` if a value overflows.
    async fn ask(&mut self, query: &str) -> Result<Option<Vec<Answer>>> {
        match self.session.query(query).await {
            Err(mysql_async::Error::Server(error)) if error.code == OUT_OF_RANGE => Ok(None),
            answers => Ok(Some(answers?)),
        }
    }
}

fn readable(answer: Answer) -> String {
    answer.map_or("NULL".to_owned(), |bytes| String::from_utf8_lossy(&bytes).into())
}

fn shown(value: Value<'_>) -> String {
    match value {
        Value::Text(bytes) | Value::Binary(bytes) => format!("{:?}", String::from_utf8_lossy(bytes)),
        other => format!("{other:?}"),
    }
}
