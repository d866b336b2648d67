//! Holds our collations against MySQL's weight for every character of Unicode's first two planes.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, ensure};
use jiff::tz::TimeZone;
use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use tiderace_common::Ts;
use tiderace_common::rows::RowBatch;
use tiderace_common::schema::TableBuilder;
use tiderace_common::value::Value;
use tiderace_eventservice::unstable::Expression;

pub(super) async fn check(session: &mut Conn) -> Result<()> {
    session.query_drop("SET cte_max_recursion_depth = 200000").await?;
    check_order(session, "utf8mb4_general_ci").await?;
    check_ascii_equality(session, "utf8mb4_unicode_ci").await?;
    check_ascii_equality(session, "utf8mb4_0900_ai_ci").await
}

/// Each character and its weight, lightest first.
async fn weigh(session: &mut Conn, collation: &str) -> Result<Vec<(String, Vec<u8>)>> {
    let query = format!(
        "WITH RECURSIVE codes (code) AS (SELECT 0 UNION ALL SELECT code + 1 FROM codes WHERE code < 0x1ffff)
         SELECT c, WEIGHT_STRING(c COLLATE {collation}) FROM (
             SELECT CONVERT(CHAR(code USING utf32) USING utf8mb4) AS c FROM codes
             WHERE code NOT BETWEEN 0xd800 AND 0xdfff) AS characters"
    );
    let mut weighed: Vec<(String, Vec<u8>)> = session.query(query).await?;
    ensure!(weighed.len() > 120_000, "MySQL weighed only {} characters", weighed.len());
    weighed.sort_by(|left, right| left.1.cmp(&right.1));
    Ok(weighed)
}

/// Tells whether `text` holds for the columns `a` and `b`.
fn predicate(text: &str, collation: &str) -> Result<impl FnMut([&str; 2]) -> Result<bool> + use<>> {
    let [a, b] = ["a", "b"].map(|name| format!("{name} text collate {collation}"));
    let schema = TableBuilder::new(1, "d", "t").columns(&[&a, &b]).build();
    let expression = Expression::new(text, &schema, &TimeZone::UTC)?;
    let mut rows = RowBatch::new(schema.clone(), schema.id());
    Ok(move |texts: [&str; 2]| {
        rows.truncate(0);
        rows.push_values(Ts(2), Ts(1), b"", None, Some(&texts.map(|text| Value::Text(text.as_bytes()))))?;
        Ok(expression.matches(rows.last().and_then(|change| change.after()).context("a row is missing")?)?)
    })
}

async fn check_order(session: &mut Conn, collation: &str) -> Result<()> {
    let (mut is_equal, mut is_less) = (predicate("a = b", collation)?, predicate("a < b", collation)?);
    for [(left, left_weight), (right, right_weight)] in weigh(session, collation).await?.array_windows() {
        let agrees = if left_weight == right_weight { is_equal([left, right])? } else { is_less([left, right])? };
        ensure!(agrees, "{left:?} and {right:?} compare differently under {collation}");
    }
    Ok(())
}

async fn check_ascii_equality(session: &mut Conn, collation: &str) -> Result<()> {
    let weighed = weigh(session, collation).await?;
    let ascii: HashMap<_, _> = weighed.iter().filter(|it| it.0.is_ascii()).map(|it| (&it.1[..], &it.0[..])).collect();
    let mut by_form = BTreeMap::<Option<String>, Vec<&str>>::new();
    for (character, weights) in &weighed {
        let form = weights.chunks(2).map(|weight| ascii.get(weight).copied()).collect();
        by_form.entry(form).or_default().push(character);
    }
    let literal = |form: &String| mysql_async::Value::from(form).as_sql(false);
    let every_form = by_form.keys().flatten().map(literal).collect::<Vec<_>>().join(", ");
    for (form, characters) in &by_form {
        let text =
            form.as_ref().map_or_else(|| format!("a NOT IN ({every_form})"), |it| format!("a = {}", literal(it)));
        let mut holds = predicate(&text, collation)?;
        // Of those that equal no ASCII text, the alphabets of Europe and the Near East.
        for character in characters.iter().filter(|character| form.is_some() || character.len() == 2) {
            ensure!(holds([character, ""])?, "{character:?} is not {form:?} in ASCII under {collation}");
        }
    }
    Ok(())
}
