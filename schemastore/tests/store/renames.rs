//! Renames, in each form that TiDB records them.

use serde_json::{Value as Json, json};
use tiderace_common::Ts;
use tiderace_common::job::ActionType as A;

use crate::upstream::*;

const MOVE: &str = "[0, 5] RENAME TABLE `a`.`t` TO `b`.`u`";

/// `USE a; RENAME TABLE t TO b.u` in version 2, in version 1, and as older TiDB damages it.
fn moves() -> [Json; 3] {
    let job = job(A::RENAME_TABLE, "rename table t to b.u", &table(5, "b.u"));
    let named = json!({"old_schema_id": 1, "old_schema_name": {"O": "a"}, "new_table_name": {"O": "u"}});
    let involved = json!([{"database": "a", "table": "t"}, {"database": "b", "table": "u"}]);
    [
        with(with(job.clone(), "raw_args", named), "version", json!(2)),
        with(job.clone(), "raw_args", json!([1, {"O": "u"}, {"O": "a"}])),
        with(with(job, "raw_args", json!([2])), "involving_schema_info", involved),
    ]
}

#[tokio::test(start_paused = true)]
async fn unqualified_source_keeps_its_schema_whatever_the_snapshot_shows() {
    for rename in moves() {
        for shown in ["a.t", "b.u"] {
            let mut running = Running::with(&[table(5, shown)]).await;
            running.run(rename.clone()).await;
            running.expect(&all(), 5, MOVE).await;
            assert_eq!(running.name(5, running.now).await.unwrap(), "b.u");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn rows_keep_the_old_name_until_a_rename_under_way_at_start_is_done() {
    for rename in moves() {
        let upstream = Upstream::with(&[table(5, "b.u")]);
        let under_way = row(&with(with(rename.clone(), "state", json!(1)), "binlog", json!({})), Ts(90));
        upstream.snapshot.put(under_way.key, under_way.value, Ts(90));
        let mut running = upstream.start().await;
        assert_eq!(running.name(5, START).await.unwrap(), "a.t");
        running.run(rename).await;
        running.expect(&filter(&["a.*"]), 5, "[0, 5] -[5] RENAME TABLE `a`.`t` TO `b`.`u`").await;
    }
}

#[tokio::test(start_paused = true)]
async fn swap_may_pass_through_a_name_outside_the_filter() {
    let pairs = [(5, "x", "tmp"), (6, "y", "x"), (5, "tmp", "y"), (7, "other", "another")];
    let named = pairs.map(|(id, old, new)| {
        json!({"table_id": id, "old_schema_id": 1, "new_schema_id": 1, "old_table_name": old, "new_table_name": new})
    });
    let listed =
        json!([[1, 1, 1, 1], [1, 1, 1, 1], pairs.map(|pair| pair.2), pairs.map(|pair| pair.0), ["a", "a", "a", "a"]]);
    for args in [json!({"rename_table_infos": named}), listed] {
        let mut running = Running::with(&[table(5, "a.x"), table(6, "a.y"), table(7, "a.other")]).await;
        let after = [table(5, "a.y"), table(6, "a.x"), table(5, "a.y"), table(7, "a.another")];
        let job = job(A::RENAME_TABLES, "rename table x to tmp, y to x, tmp to y, other to another", &after[0]);
        let binlog = json!({"SchemaVersion": 9, "MultipleTableInfos": after.map(|table| table.json())});
        running.run(with(with(job, "raw_args", args), "binlog", binlog)).await;
        let expected = "[0, 5, 6] RENAME TABLE `a`.`x` TO `a`.`tmp`; RENAME TABLE `a`.`y` TO `a`.`x`; \
                        RENAME TABLE `a`.`tmp` TO `a`.`y`";
        running.expect(&filter(&["a.x", "a.y"]), 6, expected).await;
        assert_eq!(running.name(5, running.now).await.unwrap(), "a.y");
    }
}
