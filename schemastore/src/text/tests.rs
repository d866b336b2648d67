use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tiderace_common::sql::{SqlMode, tokenize};

use super::*;

fn rewrite(sql: &str, sql_mode: u64, edit: impl Fn(&mut Statement<'_>)) -> Vec<String> {
    let rewrite = |mut statement| {
        edit(&mut statement);
        statement.neutralize_tidb_clauses();
        statement.render()
    };
    Statement::split(sql, SqlMode(sql_mode)).into_iter().map(rewrite).collect()
}

#[track_caller]
fn check(sql: &str, expected: &str) {
    assert_eq!(rewrite(sql, 0, |_| ()), [expected]);
    assert_eq!(rewrite(expected, 0, |_| ()), [expected], "a second cluster in a chain changes nothing");
}

#[test]
fn text_that_needs_no_change_stays_as_typed() {
    for sql in [
        "/* why */ create  table `t;` (a int comment 'x; TTL_ENABLE=''ON'' \\' ', -- b;\n c int) engine=InnoDB",
        "CREATE TABLE clustered (clustered INT, auto_random INT, ttl INT, KEY global (clustered), UNIQUE local (ttl))",
        "ALTER TABLE ttl CHANGE placement policy INT AFTER auto_random, RENAME INDEX global TO local",
        "ALTER TABLE t ADD auto_random INT, MODIFY auto_id_cache INT, ADD FOREIGN KEY (a) REFERENCES global (a)",
        "ALTER TABLE t TRUNCATE PARTITION auto_id_cache, ttl_enable, ttl",
        "CREATE TABLE IF NOT EXISTS t (a INT PRIMARY KEY /*T![clustered_index] CLUSTERED */) /*!50100 PARTITION BY HASH (a) */",
    ] {
        check(sql, sql);
    }
    check(" DROP INDEX i ON t ; -- done", "DROP INDEX i ON t");
}

#[test]
fn quotes_follow_the_sql_mode() {
    assert_eq!(rewrite(r"ALTER TABLE t COMMENT 'a\'; b'", 0, |_| ()).len(), 1);
    assert_eq!(rewrite(r"ALTER TABLE t COMMENT 'a\'; b'", 1 << 20, |_| ()).len(), 2);
    let target =
        |mode| Statement::split(r#"ALTER TABLE "a""b" ADD c INT"#, SqlMode(mode))[0].target().map(|name| name.table);
    assert_eq!((target(4), target(0)), (Some("a\"b".to_owned()), None));
}

#[test]
fn quotations_and_types_are_respelled_for_the_default_mode() {
    let typed = r#"CREATE TABLE "a""`\" (/* "\ */ s CHAR(2) DEFAULT '\''"')"#;
    let (text, mode) = for_default_mode(typed, SqlMode(1 << 20 | 1 << 2 | 2));
    assert_eq!((&*text, mode), (r#"CREATE TABLE `a"``\` (/* "\ */ s CHAR(2) DEFAULT '\\''"')"#, SqlMode(2)));
    let (text, _) = for_default_mode("ALTER TABLE real.real ADD `real` real COMMENT 'real'", SqlMode(1));
    assert_eq!(text, "ALTER TABLE real.real ADD `real` FLOAT COMMENT 'real'");
}

#[test]
fn bare_tidb_clauses_go_into_comments() {
    check(
        "create table t (a bigint auto_random(5, 54) primary key clustered, b int unique global, unique (b) global)",
        "create table t (a bigint /*T![auto_rand] auto_random(5, 54) */ primary key /*T![clustered_index] clustered */, \
         b int unique /*T![global_index] global */, unique (b) /*T![global_index] global */)",
    );
    check(
        "CREATE TABLE t (a INT) SHARD_ROW_ID_BITS=4 PRE_SPLIT_REGIONS 2, ENGINE=InnoDB, AUTO_ID_CACHE /* c */ 1",
        "CREATE TABLE t (a INT) /*T! SHARD_ROW_ID_BITS=4 PRE_SPLIT_REGIONS 2, */ ENGINE=InnoDB\
         /*T![auto_id_cache] , AUTO_ID_CACHE 1 */",
    );
    check(
        "CREATE INDEX IF NOT EXISTS i ON t (a) GLOBAL",
        "CREATE INDEX /*T! IF NOT EXISTS */ i ON t (a) /*T![global_index] GLOBAL */",
    );
    check("ALTER TABLE t FORCE AUTO_INCREMENT = 3", "ALTER TABLE t /*T![force_inc] FORCE */ AUTO_INCREMENT = 3");
    check(
        "CREATE TABLE t (a INT) /*!90000 SHARD_ROW_ID_BITS=4 */",
        "CREATE TABLE t (a INT) /*!90000 */ /*T! SHARD_ROW_ID_BITS=4 */",
    );
}

#[test]
fn ttl_is_switched_off() {
    check(
        "CREATE TABLE t (a DATE) TTL = a + INTERVAL 3 MONTH",
        "CREATE TABLE t (a DATE) /*T![ttl] TTL = a + INTERVAL 3 MONTH TTL_ENABLE = 'OFF' */",
    );
    check(
        "CREATE TABLE t (a DATE) /*T![ttl] TTL=`a` + INTERVAL 1 DAY */ /*T![ttl] TTL_ENABLE='ON' */",
        "CREATE TABLE t (a DATE) /*T![ttl] TTL=`a` + INTERVAL 1 DAY */ /*T![ttl] TTL_ENABLE='OFF' */",
    );
    check("ALTER TABLE t TTL_ENABLE 'ON'", "ALTER TABLE t /*T![ttl] TTL_ENABLE 'OFF' */");
    check("ALTER TABLE t REMOVE TTL", "ALTER TABLE t /*T![ttl] REMOVE TTL */");
}

#[test]
fn name_cannot_end_the_comment_that_would_hide_it() {
    check("ALTER TABLE t TTL = `*/ DROP b /*` + INTERVAL 1 DAY", "ALTER TABLE t");
}

#[test]
fn placement_is_removed() {
    check("CREATE DATABASE d DEFAULT PLACEMENT POLICY = p CHARSET utf8", "CREATE DATABASE d CHARSET utf8");
    check("CREATE TABLE t (a INT) /*T![placement] PLACEMENT POLICY=`p` */", "CREATE TABLE t (a INT)");
    check("ALTER TABLE t PLACEMENT POLICY SET DEFAULT, COMMENT 'c'", "ALTER TABLE t COMMENT 'c'");
    check(
        "ALTER TABLE t ADD PARTITION (PARTITION p VALUES IN (1) PLACEMENT POLICY 'p')",
        "ALTER TABLE t ADD PARTITION (PARTITION p VALUES IN (1))",
    );
}

#[test]
fn unnamed_indexes_get_the_upstream_names() {
    let sql = "ALTER TABLE t ADD INDEX (a), ADD KEY a_3 (a), ADD UNIQUE(A(3) DESC), ADD KEY USING BTREE ((a + 1), b), \
               ADD CONSTRAINT c UNIQUE (b), ADD PRIMARY KEY (a)";
    let index = |name, unique, columns: &[_]| NewIndex { name, unique, columns: columns.to_vec() };
    let named = rewrite(sql, 0, |statement| {
        statement.name_indexes(vec![
            index("a_3", false, &[Some("a")]),
            index("a_4", true, &[Some("a")]),
            index("a`2", false, &[Some("a")]),
            index("expression_index", false, &[None, Some("b")]),
            index("c", true, &[Some("b")]),
        ]);
    });
    let expected = "ALTER TABLE t ADD INDEX `a``2` (a), ADD KEY a_3 (a), ADD UNIQUE `a_4`(A(3) DESC), \
                    ADD KEY `expression_index` USING BTREE ((a + 1), b), ADD CONSTRAINT c UNIQUE (b), ADD PRIMARY KEY (a)";
    assert_eq!(named, [expected]);
}

#[test]
fn view_sources_outside_its_schema_are_qualified() {
    let sql = "CREATE VIEW b.v AS WITH c AS (SELECT 1) SELECT t.x, EXTRACT(DAY FROM u) FROM b.t AS o, (t JOIN u \
               USE INDEX FOR JOIN (t)), c WHERE x IN (SELECT t FROM w) ORDER BY x, u";
    let stored = "WITH `c` AS (SELECT 1) SELECT `t`.`x`,EXTRACT(DAY FROM `u`) FROM ((`b`.`t` AS `o`) JOIN (`a`.`t` \
                  JOIN `a`.`u`)) JOIN `c` WHERE `x` IN (SELECT `t` FROM `a`.`w`) ORDER BY `x`,`u`";
    let expected = sql.replace("(t JOIN u", "(`a`.t JOIN `a`.u").replace("FROM w", "FROM `a`.w");
    assert_eq!(rewrite(sql, 0, |statement| statement.qualify_view_sources("b", stored)), [expected]);
}

#[test]
fn patterns_see_a_statement_spelled_out() {
    for (typed, expected) in [
        ("/* job 7 */ truncate\n a.t", "TRUNCATE TABLE `a`.`t`"),
        ("create schema if not exists s", "create DATABASE if not exists `s`"),
        (
            "ALTER  TABLE t ADD c INT, DROP COLUMN d, ADD KEY k (c), DROP PRIMARY KEY, modify e CHAR(1) COMMENT 'a  b'",
            "ALTER TABLE `t` ADD COLUMN `c` INT, DROP COLUMN `d`, ADD INDEX k (c), DROP PRIMARY KEY, \
             modify COLUMN `e` CHAR(1) COMMENT 'a  b'",
        ),
    ] {
        assert_eq!(Statement::split(typed, SqlMode(0))[0].spelled_out(), expected);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 2000, ..Default::default() })]

    #[test]
    fn any_text_is_rewritten_without_growing_into_more_statements(
        head in prop::sample::select(vec!["", "ALTER TABLE t", "CREATE TABLE t (", "CREATE INDEX", "RENAME TABLE"]),
        words in prop::collection::vec(prop::sample::select(vec![
            "(", ")", ",", ".", "=", "`", "'", "\\", "é", "1", "/*!", "/*T![", "]", "/*", "*/", "--", "\n", "ADD", "KEY",
            "CHANGE", "CONSTRAINT", "CLUSTERED", "AUTO_RANDOM", "PLACEMENT POLICY", "TTL a + INTERVAL", "TTL_ENABLE",
            "UPDATE INDEXES", "LIKE", "TO", "ON", "SELECT", "FROM", ";", "';'", "'*/;'", "`*/;`", "/*T!", "#",
        ]), 0..12),
    ) {
        let sql = format!("{head} {}", words.join(" "));
        let rewritten = rewrite(&sql, 0, |statement| {
            let _ = (statement.like_source(), statement.renamed_pairs(), statement.exchanged_table(), statement.spelled_out());
            statement.name_indexes(Vec::new());
            statement.qualify_view_sources("b", &sql);
        });
        for text in rewritten {
            prop_assert!(!tokenize(&text, SqlMode(0)).any(|token| token.is_symbol(';')), "{}", text);
        }
    }

    #[test]
    fn respelled_text_has_the_same_names_and_strings(
        words in prop::collection::vec(r#"'[a\\"`%]{0,3}' |"[a\\'`]{0,3}"|`[a\\'"]{1,3}`| "#, 0..6),
        mode in prop::sample::select(vec![1 << 2, 1 << 20, 1 << 2 | 1 << 20]),
    ) {
        let values = |text: &str, mode| -> Vec<_> {
            let tokens = tokenize(text, mode).filter(|token| !token.is_trivia());
            tokens.map(|token| (token.kind, token.identifier().or(token.string(mode)).map(String::from))).collect()
        };
        let typed = words.concat();
        let (text, remaining) = for_default_mode(&typed, SqlMode(mode));
        prop_assert_eq!(values(&text, remaining), values(&typed, SqlMode(mode)));
    }

    #[test]
    fn text_without_tidb_clauses_is_never_changed(
        head in prop::sample::select(vec!["ALTER TABLE t ADD c", "CREATE TABLE t (c", "CREATE INDEX i ON t (c"]),
        words in prop::collection::vec(prop::sample::select(vec![
            "INT", "(1)", "=", "é", "KEY", "'TTL_ENABLE=1;'", "`*/`", "/* ; ' */", "-- CLUSTERED ;\n", "/*!50100 c */", "\n",
        ]), 0..12),
    ) {
        let sql = format!("{head} {} )", words.join(" "));
        prop_assert_eq!(rewrite(&sql, 0, |_| ()), [sql]);
    }
}
