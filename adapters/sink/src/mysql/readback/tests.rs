use tiderace_common::schema::TableBuilder;

use super::*;
use crate::fixtures::write;

/// The upstream's type and value, the downstream's type, and its text for that value and for a near one.
type Spelling<'a> = (&'a str, &'a str, &'a str, &'a [u8], &'a [u8]);

/// `found` are the downstream's columns: a name, a type, and a collation, `generated` or `invisible`.
fn target(table: &TableBuilder, found: &[&str]) -> Target {
    indexed(table, found, &[], false)
}

/// Each of `parts` is an index's name, a column, and any of `repeats`, `null`, `hidden`, `hash`, `desc` and `prefix`.
fn indexed(table: &TableBuilder, found: &[&str], parts: &[&str], is_tidb: bool) -> Target {
    let column = |column: &&str| {
        let words: Vec<_> = column.split(' ').chain([""]).collect();
        let (collation, extra) = match words[2] {
            "generated" => ("", "STORED GENERATED"),
            "invisible" => ("", "INVISIBLE"),
            collation => (collation, "DEFAULT_GENERATED"),
        };
        ShownColumn::new(&[words[0], words[1], collation, "YES", "", "", extra].map(str::to_owned))
    };
    let part = |part: &&str| {
        let words: Vec<_> = part.split(' ').collect();
        let pick = |word, with, without| if words.contains(&word) { with } else { without };
        let (repeats, order) = (pick("repeats", "1", "0"), pick("desc", "D", pick("hash", "", "A")));
        let (prefix, null, visible) = (pick("prefix", "3", ""), pick("null", "YES", ""), pick("hidden", "NO", "YES"));
        let row = ["t", repeats, words[0], "1", words[1], order, "0", prefix, "", null, "BTREE", "", "", visible];
        ShownPart::new(&row.map(str::to_owned))
    };
    let (found, parts): (Vec<_>, Vec<_>) = (found.iter().map(column).collect(), parts.iter().map(part).collect());
    Target::new(table.build(), &found, &parts, is_tidb)
}

fn two_columns() -> TableBuilder {
    TableBuilder::new(1, "d", "t").columns(&["n int not null", "s varchar(9) not null"])
}

fn upstream(target: &Target, row: &str) -> Record {
    target.record(write(target.schema(), &[format!("9 +{row}")]).rows.get(0).unwrap().after().unwrap())
}

fn downstream(target: &Target, row: &[u8]) -> Record {
    let fields: Vec<_> = row.split(|&byte| byte == b'|').map(|text| (text != b"NULL").then(|| text.to_vec())).collect();
    target.downstream_record(&fields)
}

#[test]
fn values_are_compared_and_not_their_spellings() {
    let floats = [1.5_f32, -2.0].map(f32::to_le_bytes).concat();
    let cases: [Spelling<'_>; 20] = [
        ("int", "7", "int(5)", b"00007", b"00070"),
        ("bigint unsigned", "18446744073709551615", "bigint", b"18446744073709551615", b"18446744073709551614"),
        ("year", "0", "year", b"0000", b"2000"),
        ("decimal(6,2)", "-10.50", "decimal(9,4)", b"-10.5000", b"-10.5001"),
        ("decimal(6,2)", "0.00", "decimal(6,2)", b"-0.00", b"NULL"),
        ("float", "0.1", "float", b"0.10000000149011612", b"0.10000000894069672"),
        ("double", "-0", "double", b"0", b"5e-324"),
        ("bit(9)", "257", "bit(9)", b"257", b"1"),
        (
            "datetime(3)",
            "2024-02-29 10:00:00.500",
            "datetime(6)",
            b"2024-02-29 10:00:00.500000",
            b"2024-02-29 10:00:00",
        ),
        ("timestamp", "0000-00-00 00:00:00", "timestamp", b"0000-00-00 00:00:00", b"NULL"),
        ("time(2)", "-838:59:50.00", "time", b"-838:59:50", b"-838:59:05"),
        ("char(5)", "a  ", "char(5)", b"a", b"A"),
        ("varchar(5)", "a ", "varchar(5)", b"a ", b"a"),
        ("varchar(5)", "", "varchar(5)", b"", b"NULL"),
        ("varchar(5) charset latin1", "中", "varchar(5) latin1_bin", "ä¸\u{ad}".as_bytes(), b"?"),
        ("enum('x','y')", "y", "enum('y','x')", b"y", b"x"),
        ("enum('x','')", "", "enum('x','')", b"2", b"0"),
        ("json", r#"{"aa": 1.0, "b": "é"}"#, "json", br#"{"b": "\u00e9", "aa": 1e0}"#, br#"{"b": "\u00e9", "aa": 1}"#),
        ("vector", "[1.5,-2]", "vector(2)", &floats, &floats[..4]),
        ("vector", "[1.5,-2]", "longtext", b"[1.50, -2.0]", b"[1.5,2]"),
    ];
    for (kind, value, declared, same, other) in cases {
        let target = target(&TableBuilder::new(1, "d", "t").column(&format!("c {kind}")), &[&format!("c {declared}")]);
        let record = upstream(&target, value);
        assert!(record == downstream(&target, same), "{kind} {value}: {}", target.show_key(&record));
        assert_eq!(target.differing_columns(&record, &downstream(&target, other)).len(), 1, "{kind} {value}");
    }
}

#[test]
fn columns_are_paired_by_name_and_virtual_ones_left_out() {
    let table = TableBuilder::new(1, "d", "t").columns(&["id int", "v int as (id) virtual", "lost int", "Name text"]);
    let target = target(&table.primary_key(&["id"]), &["name text", "note text", "v int generated", "ID bigint"]);
    assert_eq!([target.missing_columns(), target.added_columns()], [["lost"], ["note"]]);
    assert_eq!(target.select(None, "TRUE"), "SELECT `id`,`Name` FROM `d`.`t` WHERE TRUE");
    assert!(target.values(&downstream(&target, b"1|a")).is_none());
}

#[test]
fn only_an_integer_that_leads_on_both_sides_cuts_them_alike() {
    let leads = |table, declared, parts: &[&str]| {
        indexed(&table, &[declared, "s varchar(9)"], parts, false).select_nth(None, 1).is_some()
    };
    assert!(leads(two_columns().primary_key(&["n", "s"]), "n int", &["PRIMARY n", "PRIMARY s"]));
    assert!(!leads(two_columns().primary_key(&["n", "s"]), "n int", &["PRIMARY s", "PRIMARY n"]));
    assert!(!leads(two_columns().primary_key(&["s", "n"]), "n int", &["PRIMARY n", "PRIMARY s"]));
    assert!(!leads(two_columns().primary_key(&["n"]), "n varchar(9)", &["PRIMARY n"]));
    assert!(!leads(two_columns().primary_key(&["n"]), "n int", &[]));
    assert!(!leads(two_columns().nonclustered_primary_key(&["n"]), "n int", &["PRIMARY n"]));
}

#[test]
fn ranges_follow_an_index_in_which_every_row_has_its_own_place() {
    let chosen = |table: &TableBuilder, parts: &[&str]| {
        indexed(table, &["n int", "s varchar(9)"], parts, false).index.map(|index| index.quoted)
    };
    let table = two_columns().primary_key(&["s"]);
    assert_eq!(chosen(&table, &["PRIMARY n", "u s"]).unwrap(), "`u`");
    assert_eq!(chosen(&table, &["A s", "PRIMARY s"]).unwrap(), "`PRIMARY`");
    assert_eq!(chosen(&table, &["PRIMARY s prefix", "u s"]).unwrap(), "`u`");
    for unfit in ["u s repeats", "u s null", "u s hidden", "u s hash", "u "] {
        assert_eq!(chosen(&table, &[unfit]), None, "{unfit}");
        assert_eq!(chosen(&table, &["PRIMARY n", unfit]).unwrap(), "`PRIMARY`", "{unfit}");
    }
    assert_eq!(chosen(&two_columns(), &["PRIMARY n"]), None);
}

#[test]
fn prefix_is_sought_only_where_a_handler_shows_the_whole_place() {
    let fields = |declared, is_tidb| {
        let (found, parts) = (["id int invisible", declared, "s text"], ["u s prefix", "u n"]);
        indexed(&two_columns().primary_key(&["s", "n"]), &found, &parts, is_tidb).index?.handler_fields
    };
    assert_eq!(fields("n enum('a''','b')", false), Some(vec![1, 0]));
    assert_eq!(fields("n int", true), None);
    for inexact in ["n float", "n enum('a','')", "n int invisible"] {
        assert_eq!(fields(inexact, false), None, "{inexact}");
    }
}

#[test]
fn index_is_another_once_its_places_can_mean_other_rows() {
    let index = |first, second, last_part| {
        indexed(&two_columns().primary_key(&["n", "s"]), &[first, second], &["u n", last_part], false).index.unwrap()
    };
    let (members, text) = ("n enum('a','b')", "s varchar(9) gbk_bin");
    let before = index(members, text, "u s");
    assert!(before == index(members, text, "u s"));
    assert!(before != index("n enum('b','a')", text, "u s"));
    assert!(before != index(members, "s varchar(9) gbk_chinese_ci", "u s"));
    assert!(before != index(members, text, "u s desc"));
    assert!(index("n date", text, "u s") != index("n time", text, "u s"));
}

#[test]
fn range_starts_after_a_place_that_stays_text() {
    let range = |is_tidb, member: &[u8]| {
        let found = ["n enum('a,b','c''','d') latin1_bin", "s varchar(9) gbk_bin"];
        let target = indexed(&two_columns().primary_key(&["s"]), &found, &["u` n", "u` s desc"], is_tidb);
        let index = target.index.as_ref().unwrap();
        let sql = target.select_range(index, "TRUE", Some(&index.place([member, b"')"].map(Some))), 7);
        sql.split_once(" FROM `d`.`t` FORCE INDEX (`u```) WHERE TRUE AND ").unwrap().1.to_owned()
    };
    assert_eq!(range(false, b"3"), "(FALSE OR `n`=3 AND `s`<_gbk x'2729') ORDER BY `s` DESC LIMIT 7");
    assert_eq!(range(false, b"1"), "(`n` IN (2,3) OR `n`=1 AND `s`<_gbk x'2729') ORDER BY `n`,`s` DESC LIMIT 7");
    assert_eq!(range(true, b"1"), "(`n` IN (2,3) OR `n`=1 AND `s`<''')') ORDER BY `n`,`s` DESC LIMIT 7");
}

#[test]
fn what_the_downstream_holds_stays_text_in_queries_and_output() {
    let table = TableBuilder::new(1, "d", "t").columns(&["n int", "s varchar(99)"]).primary_key(&["s", "n"]);
    let target = target(&table, &["n text", "s text"]);
    let record = downstream(&target, b"1) OR (1|'\\\0\r\n");
    let query = target.select_keys(&[&target.key(&record).unwrap()]);
    assert!(query.ends_with("WHERE (`s`='''\\\\\\0\\r\\n' AND `n`='1) OR (1')"), "{query}");
    assert_eq!(target.show_key(&record), r"`s`='''\\\0\r\n', `n`='1) OR (1'");
    assert_eq!(target.show_key(&downstream(&target, "1|中\\".as_bytes())), r"`s`='中' '\\', `n`=1");
}

#[test]
fn repairs_match_exactly_and_write_no_generated_column() {
    let table = TableBuilder::new(1, "d", "t").columns(&["s varchar(9)", "b blob", "g int as (s) stored"]);
    let target = target(&table.primary_key(&["s"]), &["s varchar(9)", "b blob", "g int generated"]);
    let record = upstream(&target, "a|\0|1");
    assert_eq!(target.insert_statement(&record), "REPLACE INTO `d`.`t` (`s`,`b`) VALUES ('a',x'00');\n");
    assert_eq!(
        target.delete_statement(&record),
        "DELETE FROM `d`.`t` WHERE `s`='a' AND CAST(CONVERT(`s` USING utf8mb4) AS BINARY)=CAST('a' AS BINARY);\n"
    );
}
