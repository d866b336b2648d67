//! Parallel writers, folding and safe mode, with the server as the judge of which keys are equal.

use anyhow::{Context, Result};
use mysql_async::prelude::Queryable;
use tiderace_common::ErrorKind;

use super::rig::{Rig, changes, fails, table};
use crate::e2e::cases::same;

const COLUMNS: &str = "id varchar(9) COLLATE utf8mb4_unicode_ci PRIMARY KEY, u varchar(9) COLLATE utf8mb4_0900_ai_ci, \
                       n int, g int AS (n % 13) VIRTUAL, v int, UNIQUE (u(1)), UNIQUE (g)";

/// Random statements run on one table, and the differences that they make go through the sink to its twin.
pub(super) async fn keys_that_only_the_server_can_compare(rig: &mut Rig<'_>) -> Result<()> {
    rig.run(&format!("CREATE TABLE source ({COLUMNS}); CREATE TABLE t LIKE source")).await?;
    let schema = table(&["id varchar(9)", "u varchar(9)", "n int", "g int as (n) virtual", "v int"])
        .primary_key(&["id"])
        .unique("u", &["u(1)"])
        .unique("g", &["g"])
        .build();
    let read = |table: &str| format!("SELECT id, u, n, NULL, v FROM {table}");
    let mut random = fastrand::Rng::with_seed(5);
    let mut history = vec![(Vec::new(), Vec::<String>::new())];
    for step in 0..300 {
        let mut word = |letters: &str, ends: [&str; 2]| {
            let letter = letters.chars().nth(random.usize(..letters.chars().count())).unwrap_or('a');
            format!("'{letter}{}'", ends[random.usize(..2)])
        };
        let (id, unique) = (word("aAábBcdeéfghij", ["", " "]), word("oOöpPqrstuüvwx", ["1", "2"]));
        let n = random.u8(..40);
        rig.run(&match random.u8(..8) {
            0 => format!("DELETE FROM source WHERE id={id}"),
            1 => format!("UPDATE source SET v={step} WHERE id>{id}"),
            2 => format!("UPDATE IGNORE source SET id={id}, n={n} WHERE u>{unique}"),
            3 => format!("REPLACE INTO source (id,v) VALUES ({id},{step})"),
            _ => format!("REPLACE INTO source (id,u,n,v) VALUES ({id},{unique},{n},{step})"),
        })
        .await?;
        let new = rig.rows(&read("source")).await?;
        history.push((difference(&history[step].1, &new), new));
    }
    let runs = [
        "max-txn-row=1",
        "max-txn-row=3&multi-stmt-enable=0",
        "max-txn-row=4&transaction-atomicity=table",
        "batch-dml-enable=0",
    ];
    for params in runs {
        rig.run("DELETE FROM t").await?;
        let sink = rig.sink(params).await?;
        // The second pass is a replay over the state that the first left.
        for may_repeat in [false, true] {
            for call in history.chunks(random.usize(5..30)) {
                let mut rows = changes(&schema, &call.iter().flat_map(|(changes, _)| changes).collect::<Vec<_>>())?;
                rows[0].may_repeat = may_repeat;
                let replaces = rig.proxy.count("REPLACE");
                sink.write_rows(&rows).await?;
                if let (false, Some((_, state))) = (may_repeat, call.last()) {
                    same(&rig.rows(&read("t")).await?, state).context(params)?;
                    same(rig.proxy.count("REPLACE"), replaces).context("rows collided")?;
                }
            }
            same(rig.rows(&read("t")).await?, rig.rows(&read("source")).await?).context(params)?;
        }
    }
    Ok(())
}

/// Deletes, then updates of the last column alone, and inserts.
fn difference(old: &[String], new: &[String]) -> Vec<String> {
    let keys = |row: &str| row.rsplit_once('|').map(|(keys, _)| keys.to_owned());
    let twin = |of: &str, among: &[String]| among.iter().find(|row| keys(row) == keys(of)).cloned();
    let gone = old.iter().filter(|row| twin(row, new).is_none()).map(|row| format!("{row}>"));
    let written = new.iter().filter(|row| !old.contains(row));
    gone.chain(written.map(|row| format!("{}>{row}", twin(row, old).unwrap_or_default()))).collect()
}

pub(super) async fn safe_mode(rig: &mut Rig<'_>) -> Result<()> {
    rig.run("CREATE TABLE t (id int PRIMARY KEY AUTO_INCREMENT, v int); INSERT INTO t VALUES (1,10),(2,20)").await?;
    let schema = table(&["id int", "v int"]).primary_key(&["id"]).build();
    let shift = changes(&schema, &["1|10>", "2|20>", ">2|10", ">3|20"])?;
    let sink = rig.sink("safe-mode=true").await?;
    for _ in 0..2 {
        sink.write_rows(&shift).await?;
        rig.expect("SELECT * FROM t", &["2|10", "3|20"]).await?;
    }
    same(rig.proxy.count("INSERT INTO `d`"), 0)?;

    rig.sink("").await?.write_rows(&changes(&schema, &["2|10>", ">0|0", ">3|30"])?).await?;
    rig.expect("SELECT * FROM t", &["0|0", "3|30"]).await?;
    same(rig.proxy.count("INSERT INTO `d`"), 1)
}

pub(super) async fn deadlock(rig: &mut Rig<'_>) -> Result<()> {
    rig.run("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1,0),(2,0)").await?;
    let schema = table(&["id int", "v int"]).primary_key(&["id"]).build();
    let (sink, rows) = (rig.sink("").await?, changes(&schema, &["1|0>1|1", "2|0>2|1"])?);
    // InnoDB rolls back the smaller transaction, which is the sink's.
    let mut rival = rig.server.connect().await?;
    let ballast = "INSERT INTO d.t VALUES (3,0),(4,0),(5,0),(6,0),(7,0),(8,0),(9,0)";
    rival.query_drop(format!("BEGIN; {ballast}; UPDATE d.t SET v=5 WHERE id=2")).await?;
    let close_cycle = async {
        rig.run("SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED").await?;
        rig.await_row("SELECT 1 FROM t WHERE id=1 AND v=1").await?;
        anyhow::Ok(rival.query_drop("UPDATE d.t SET v=5 WHERE id=1; ROLLBACK").await?)
    };
    tokio::try_join!(async { Ok(sink.write_rows(&rows).await?) }, close_cycle)?;
    same(rig.proxy.count("INSERT INTO `d`"), 2)?;
    rig.expect("SELECT * FROM t", &["1|1", "2|1"]).await
}

pub(super) async fn rejected_transaction_is_named(rig: &mut Rig<'_>) -> Result<()> {
    rig.run("CREATE TABLE t (id int PRIMARY KEY, v int, CONSTRAINT small CHECK (v < 10))").await?;
    let schema = table(&["id int", "v int"]).primary_key(&["id"]).build();
    let sink = rig.sink("").await?;
    for rejected in [&[1][..], &[40], &[17, 30]] {
        // The nth change commits at n, and the rows are written in the opposite order.
        let row = |ts: u8| format!(">{}|{}", 100 - ts, if rejected.contains(&ts) { 10 } else { 0 });
        let rows = changes(&schema, &(1..=40).map(row).collect::<Vec<_>>())?;
        let naming = format!("rows of `d`.`t`, committed at {}: error 3819: ‹Check constraint", rejected[0]);
        fails(sink.write_rows(&rows).await, ErrorKind::Unsupported, &naming)?;
        rig.expect("SELECT * FROM t", &[]).await?;
    }
    Ok(())
}
