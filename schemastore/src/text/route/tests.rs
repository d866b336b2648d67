use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tiderace_common::sql::{SqlMode, tokenize};

use super::*;

/// Routes a statement whose default schema is `default`. `a.*` becomes `m.{table}_r`, and `b.*` becomes `m.{table}_b`.
fn route_in(default: &str, sql: &str) -> Result<String, String> {
    let target = |name: &TableName| match &*name.schema {
        "a" => Some(TableName::new("m", format!("{}_r", name.table))),
        "b" => Some(TableName::new("m", format!("{}_b", name.table))),
        _ => None,
    };
    let routed_default = if default == "c" { "c" } else { "m" };
    route_with(sql, &Renaming { default, routed_default, target: &target })
}

fn route_with(sql: &str, renaming: &Renaming<'_>) -> Result<String, String> {
    let mut text = Statement::split(sql, SqlMode(0)).into_iter().next().unwrap_or_default();
    text.route_tables(renaming)?;
    Ok(text.render())
}

/// In `marked`, `<old|new>` is a part that changes. Back-quotes are left out of the comparison.
#[track_caller]
fn check_in(default: &str, marked: &str) {
    let side = |index: usize| -> String {
        let parts = marked.split(['<', '>']);
        parts.map(|part| part.split('|').nth(index).unwrap_or(part)).collect()
    };
    assert_eq!(route_in(default, &side(0)).unwrap().replace('`', ""), side(1).replace('`', ""));
}

#[track_caller]
fn check(marked: &str) {
    check_in("a", marked);
}

#[track_caller]
fn check_query(marked: &str) {
    check(&format!("CREATE VIEW <v|m.v_r> AS {marked}"));
}

#[test]
fn only_names_of_tables_change() {
    check("/* t */ create table if not exists <t|m.t_r> (t int comment 'a.t', key t (t)) comment \"references t\"");
    check("ALTER TABLE <a|m> /* . */ . <`t`|t_r> RENAME COLUMN t TO a, RENAME INDEX t TO a");
    check("TRUNCATE <t|m.t_r>");
    check("TRUNCATE TABLE <a.table|m.table_r>");
    check("CREATE UNIQUE INDEX t USING BTREE ON <t|m.t_r> (t)");
    check("DROP INDEX t ON <a.t|m.t_r>");
    check("DROP VIEW <a.v|m.v_r>");
    check("RECOVER TABLE <t|m.t_r>");
    check("FLASHBACK TABLE <t|m.t_r> TO <u|u_r>");
    check("/*!50001 ALTER TABLE <t|m.t_r> */ /*T![ttl] REMOVE TTL */");
}

#[test]
fn other_tables_are_routed_by_their_own_names() {
    check("CREATE TABLE <t|m.t_r> LIKE <b.u|m.u_b>");
    check("CREATE TABLE <t|m.t_r> (LIKE c.u)");
    check("ALTER TABLE <t|m.t_r> EXCHANGE PARTITION t WITH TABLE <u|m.u_r> WITHOUT VALIDATION");
    check("CREATE TABLE <t|m.t_r> (x INT PRIMARY KEY REFERENCES <t|m.t_r>(x), FOREIGN KEY (x) REFERENCES c.p (x))");
    check("ALTER TABLE <t|m.t_r> ADD x INT DEFAULT nextval(<s|m.s_r>), ADD KEY nextval (x)");
    check("ALTER TABLE <t|m.t_r> ALTER x SET DEFAULT NEXT VALUE FOR <b.s|m.s_b>");
    check_in("c", "ALTER TABLE t ADD FOREIGN KEY (x) REFERENCES <a.p|m.p_r> (x), ADD FOREIGN KEY (y) REFERENCES q (y)");
}

#[test]
fn columns_qualified_by_their_own_table_follow_it() {
    check("CREATE TABLE <t|m.t_r> (x INT, y INT AS (<t|t_r>.x + 1.5), CHECK (<a.t|m.t_r>.x))");
}

#[test]
fn table_that_keeps_its_name_is_qualified_when_the_default_schema_changes() {
    let target = |name: &TableName| (&*name.table == "t").then(|| TableName::new("m", "t"));
    let routed = route_with("CREATE TABLE t LIKE u", &Renaming { default: "a", routed_default: "m", target: &target });
    assert_eq!(routed.unwrap(), "CREATE TABLE `m`.`t` LIKE `a`.`u`");
}

#[test]
fn view_finds_tables_wherever_a_query_can_have_them() {
    check("CREATE DEFINER=t@a.t.x VIEW <a.v|m.v_r> (t) AS SELECT 1 FROM DUAL WITH CHECK OPTION");
    check_query("SELECT t, TRIM(t FROM t) FROM <t|m.t_r>, (<b.u|m.u_b> LEFT JOIN c.w USING (t, u)) ORDER BY t, u");
    check_query("SELECT (SELECT 1 FROM <t|m.t_r>) FROM (SELECT 1 FROM <u|m.u_r>) d UNION TABLE <w|m.w_r>");
    check_query("SELECT 1 FROM <t|m.t_r> USE INDEX FOR JOIN (t, u), LATERAL (SELECT 1 FROM <u|m.u_r>) l");
    check_query("SELECT 1 FROM JSON_TABLE('[]', '$' COLUMNS (t INT PATH '$')) j, (VALUES ROW(1), ROW(2)) r");
    check_query("SELECT NTH_VALUE(x, 2) FROM FIRST OVER () FROM { OJ <t|m.t_r> LEFT JOIN <first|m.first_r> ON 1 }");
}

#[test]
fn common_table_expression_hides_a_table_only_in_its_scope() {
    check_query("WITH t AS (SELECT x FROM <t|m.t_r>), u (y) AS (SELECT x FROM t) SELECT 1 FROM T, u, <a.u|m.u_r> z");
    check_query("WITH RECURSIVE t AS (SELECT 1 UNION SELECT x + 1 FROM t) SELECT x FROM t GROUP BY x WITH ROLLUP");
    check_query("SELECT 1 FROM (WITH t AS (SELECT 1) SELECT 1 FROM t) d JOIN <t|m.t_r>");
}

#[test]
fn qualified_columns_keep_their_meaning() {
    check_query("SELECT t.x + 1, t.*, <a|m>.t.y FROM <t|m.t_r AS t> WHERE t.x");
    check_query("SELECT <a.t|m.t_r>.x, <b.t|m.t_b>.* FROM <t|m.t_r> JOIN <b.t|m.t_b>");
    check_query("SELECT t.x, u.x, <a|m>.u.x FROM <u|m.u_r> t JOIN <t|m.t_r> AS u");
    check_query("SELECT t.x FROM <t|m.t_r> PARTITION (p0, p1)<| AS t> FORCE INDEX (i)");
    check_query("SELECT t.x FROM <a.t|m.t_r AS t> UNION ALL SELECT t.x FROM <b.t|m.t_b AS t>");
    check_query("SELECT 1 FROM c.u t_r WHERE EXISTS (SELECT 1 FROM <t|m.t_r AS t> WHERE x = t_r.x)");
}

#[test]
fn what_cannot_be_routed_safely_is_refused() {
    let captured = "CREATE VIEW v AS SELECT 1 FROM a.t WHERE EXISTS (SELECT 1 FROM b.t WHERE t.x = a.t.x)";
    assert!(route_in("a", captured).unwrap_err().contains("`t` ambiguous"));
    assert!(route_in("a", "ALTER TABLE").is_err());
    let target = |name: &TableName| Some(TableName::new(name.table.clone(), "t"));
    let moved = route_with("FLASHBACK TABLE t TO u", &Renaming { default: "a", routed_default: "u", target: &target });
    assert!(moved.unwrap_err().contains("another schema"));
}

#[test]
fn schema_is_named_even_where_the_statement_left_it_out() {
    for (typed, expected) in [
        ("create schema if not exists A charset a", "create schema if not exists `m` charset a"),
        ("DROP DATABASE `a`", "DROP DATABASE `m`"),
        ("ALTER DATABASE CHARSET = utf8mb4", "ALTER DATABASE `m` CHARSET = utf8mb4"),
    ] {
        let mut text = Statement::split(typed, SqlMode(0)).remove(0);
        text.route_schema("a", "m").unwrap();
        assert_eq!(text.render(), expected);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 2000, ..Default::default() })]

    #[test]
    fn any_name_stays_one_name(schema in r#"([`'"\\;. é{}]|\*/|--){1,6}"#, table in r#"([`'"\\;. é#]|/\*|\n){1,6}"#) {
        let target = |_: &TableName| Some(TableName::new(schema.as_str(), table.as_str()));
        let renaming = Renaming { default: "a", routed_default: &schema, target: &target };
        let routed = route_with("/*!50100 CREATE TABLE t LIKE b.u */", &renaming).unwrap();
        let names: Vec<_> = tokenize(&routed, SqlMode(0)).filter_map(|token| token.identifier()).collect();
        prop_assert_eq!(names, ["CREATE", "TABLE", &schema, &table, "LIKE", &schema, &table]);
    }

    #[test]
    fn any_text_stays_one_statement_and_is_unchanged_if_no_rule_applies(
        head in prop::sample::select(vec!["CREATE VIEW v AS SELECT", "CREATE TABLE t", "ALTER TABLE a.t", "FLASHBACK TABLE t"]),
        words in prop::collection::vec(prop::sample::select(vec![
            "(", ")", ",", ".", "t", "a", "b.t", "t.x", "a.t.x", "*", "FROM", "JOIN", "WITH", "RECURSIVE", "AS", "SELECT",
            "TABLE", "PARTITION", "REFERENCES", "LIKE", "TO", "FOR", "OF", "';'", "`;`", "/* ; */",
        ]), 0..14),
    ) {
        let sql = format!("{head} {} x", words.join(" "));
        if let Ok(routed) = route_in("a", &sql) {
            prop_assert_eq!(Statement::split(&routed, SqlMode(0)).len(), 1);
        }
        prop_assert_eq!(route_with(&sql, &Renaming { default: "a", routed_default: "a", target: &|_| None }).ok().filter(|routed| *routed != sql), None);
    }
}
