use tiderace_common::schema::TableBuilder;
use tiderace_common::{Scope, Ts};

use super::*;

const MYSQL: Dialect = Dialect { tidb: false, vectors_as_text: true, zone: TimeZone::UTC };

fn event(action: ActionType, query: &str, after: &TableBuilder) -> DdlEvent {
    let mut statement = DdlStatement::new(TableName::new("d", "t"), query);
    statement.before = Some(TableBuilder::new(1, "d", "t").build());
    statement.after = Some(after.build());
    let mut ddl = DdlEvent::new(Ts(9), action, Scope::All);
    ddl.statements.push(statement);
    ddl
}

fn table(columns: &[&str]) -> TableBuilder {
    TableBuilder::new(1, "d", "t").columns(columns)
}

#[test]
fn literal_default_of_a_timestamp_becomes_the_stored_one() {
    let after =
        table(&["timestamp timestamp default '2020-01-01 00:00:00'", "d datetime default '2020-01-01 08:00:00'"]);
    for template in [
        "CREATE TABLE t (`timestamp` TIMESTAMP(0) NULL DEFAULT @, d DATETIME DEFAULT '2020-01-01 08:00:00')",
        "alter table t add timestamp timestamp comment 'default' default @ first",
        "ALTER TABLE t CHANGE d `TIMESTAMP` TIMESTAMP DEFAULT @",
        "ALTER TABLE t ALTER timestamp SET DEFAULT @, ALTER d SET DEFAULT '2020-01-01 08:00:00'",
    ] {
        for typed in ["'2020-01-01 08:00:00'", "20200101080000", "_utf8mb4'2020-1-1 8:0:0'"] {
            let ddl = event(ActionType::ADD_COLUMN, &template.replace('@', typed), &after);
            assert_eq!(steps(&ddl, &MYSQL)[0].query, template.replace('@', "'2020-01-01 00:00:00'"));
            let zoned = Dialect { zone: TimeZone::fixed(jiff::tz::offset(-3)), ..MYSQL };
            assert_eq!(steps(&ddl, &zoned)[0].query, template.replace('@', "'2019-12-31 21:00:00'"));
        }
    }
}

#[test]
fn session_gets_the_jobs_syntax_and_the_clock_that_filled_the_upstreams_rows() {
    let after = table(&["a timestamp default 'CURRENT_TIMESTAMP'", "b datetime(3) default 'CURRENT_TIMESTAMP'"])
        .set("cols/0/origin_default", "2001-09-09 01:46:40".into())
        .set("cols/1/origin_default", "2001-09-09 07:16:40.250".into());
    let mut ddl = event(ActionType::MULTI_SCHEMA_CHANGE, "ALTER TABLE t ADD a TIMESTAMP DEFAULT NOW()", &after);
    ddl.sql_mode = 1 << 2 | 1 << 21;
    let set = format!("SET sql_mode='{SQL_MODE},ANSI_QUOTES', time_zone='+05:30', timestamp=1000000000.250000");
    assert_eq!(steps(&ddl, &MYSQL)[0].prologue, ["USE `d`", &set]);
}

#[test]
fn pairs_of_a_rename_run_as_one_statement_whose_failure_is_never_passed_over() {
    let mut ddl = DdlEvent::new(Ts(9), ActionType::RENAME_TABLES, Scope::All);
    for (from, to) in [("a", "c"), ("b", "a"), ("c", "b")] {
        let mut statement = DdlStatement::new(TableName::new("d", to), "RENAME");
        statement.other = Some(TableName::new("d", from));
        ddl.statements.push(statement);
    }
    let [step] = &steps(&ddl, &MYSQL)[..] else { panic!("not one step") };
    assert_eq!(step.query, "RENAME TABLE `d`.`a` TO `d`.`c`, `d`.`b` TO `d`.`a`, `d`.`c` TO `d`.`b`");
    assert_eq!(step.objects.len(), 3);
    assert!(!step.tolerates(&Failure::Server { code: 1050, message: String::new() }));
}

#[test]
fn mysql_is_spared_what_only_tidb_runs() {
    for (action, query, runs) in [
        (ActionType::REMOVE_TTL, "ALTER TABLE t REMOVE TTL", false),
        (ActionType::ADD_INDEX, "CREATE HYBRID INDEX i ON t (a)", false),
        (ActionType::ADD_INDEX, "ALTER TABLE t ADD FULLTEXT INDEX i (a) WITH PARSER standard", false),
        (ActionType::ADD_INDEX, "ALTER TABLE t ADD INDEX hybrid (a)", true),
    ] {
        let ddl = event(action, query, &table(&[]));
        assert_eq!(steps(&ddl, &MYSQL).len(), usize::from(runs), "{query}");
        assert_eq!(steps(&ddl, &Dialect { tidb: true, ..MYSQL }).len(), 1);
    }
}

#[test]
fn vector_column_becomes_longtext_without_its_options() {
    let query = "CREATE TABLE t (vector vector(3) NOT NULL DEFAULT (f(1,2)), w VECTOR)";
    let ddl = event(ActionType::CREATE_TABLE, query, &table(&["vector vector(3)", "w vector"]));
    assert_eq!(steps(&ddl, &MYSQL)[0].query, "CREATE TABLE t (vector LONGTEXT, w LONGTEXT)");
}
