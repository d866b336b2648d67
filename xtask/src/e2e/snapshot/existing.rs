//! A downstream that has some of the tables already.

use anyhow::{Result, ensure};

use super::rig::{Ground, ROWS, Rig};

/// `bare` is empty. `used` has a row that the source has with other values, and one that it lacks.
const DOWNSTREAM: &str = "
    CREATE DATABASE d;
    CREATE TABLE d.bare (id INT NOT NULL, v INT, note VARCHAR(40), PRIMARY KEY (id));
    CREATE TABLE d.used LIKE d.bare;
    INSERT INTO d.used VALUES (1, 99, 'stale'), (-1, 99, 'foreign')";

async fn prepare(ground: Ground<'_>) -> Result<Rig<'_>> {
    let mut rig = Rig::new(ground).await?;
    for table in ["bare", "missing", "used"] {
        rig.create(table).await?;
    }
    rig.downstream(DOWNSTREAM).await.map(|()| rig)
}

fn start_with(rig: &mut Rig<'_>, existing_rows: &str) -> Result<()> {
    rig.cdc.arguments.extend(["--snapshot-existing-rows", existing_rows].map(str::to_owned));
    rig.cdc.start()
}

pub(super) async fn rows_downstream_are_refused_then_kept(ground: Ground<'_>) -> Result<()> {
    let mut rig = prepare(ground).await?;
    // A restart must not take the rows for its own.
    for _ in 0..2 {
        rig.cdc.start()?;
        let refusal = rig.cdc.await_refusal(&["used", "existing-rows"]).await?;
        ensure!(!refusal.contains("bare"), "the refusal names an empty table: {refusal}");
        rig.expect("SELECT GROUP_CONCAT(note ORDER BY id) FROM d.used", "foreign,stale").await?;
        rig.expect("SELECT COUNT(*) FROM d.bare", 0).await?;
    }

    start_with(&mut rig, "keep")?;
    rig.catch_up().await?;
    rig.expect("SELECT COUNT(*) FROM d.used", ROWS + 1).await?;
    rig.downstream("DELETE FROM d.used WHERE id = -1 AND v = 99 AND note = 'foreign'").await?;
    rig.finish().await
}

pub(super) async fn rows_downstream_are_replaced(ground: Ground<'_>) -> Result<()> {
    let mut rig = prepare(ground).await?;
    start_with(&mut rig, "replace")?;
    rig.expect_equal().await?;
    // A restart must not empty them again.
    rig.kill().await?;
    rig.cdc.start()?;
    rig.finish().await
}
