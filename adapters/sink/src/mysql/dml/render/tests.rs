use tiderace_common::Atomicity;
use tiderace_common::schema::TableBuilder;

use super::super::plan::plan;
use super::*;
use crate::fixtures::write;

const STYLE: Style = Style {
    max_packet: 1024,
    multi_statement: false,
    multi_row: true,
    row_constructors: true,
    vectors: Vectors::AsText,
};

fn requests(style: Style, safe: bool, table: &TableBuilder, changes: &[impl AsRef<str>]) -> Result<Vec<String>> {
    let writes = [write(&table.build(), changes)];
    let mut renderer = Renderer::new(style, safe);
    for txn in plan(&writes, Atomicity::None, 1000).iter().flatten().flatten() {
        txn.pieces.iter().try_for_each(|piece| renderer.piece(piece))?;
    }
    Ok(renderer.script.requests().map(|text| String::from_utf8_lossy(text).into_owned()).collect())
}

fn table(columns: &[&str]) -> TableBuilder {
    TableBuilder::new(1, "d", "t`").columns(columns)
}

#[test]
fn net_changes_become_three_wide_statements() {
    let table = table(&["id int", "g int as (id) stored", "v text"]).primary_key(&["id"]);
    let changes = ["1 +9|9|it's", "1 +-1|-1|\\", "2 2|2|a>2|2|NULL", "3 -3|3|a", "3 -4|4|a"];
    assert_eq!(
        requests(STYLE, false, &table, &changes).unwrap(),
        [
            "DELETE FROM `d`.`t``` WHERE (`id`) IN (3,4)",
            "INSERT INTO `d`.`t``` (`id`,`v`) VALUES (2,NULL) ON DUPLICATE KEY UPDATE `id`=VALUES(`id`),`v`=VALUES(`v`)",
            r"INSERT INTO `d`.`t``` (`id`,`v`) VALUES (-1,'\\'),(9,'it''s')",
        ]
    );
    let safe = requests(STYLE, true, &table, &changes).unwrap();
    assert!(safe[1..].iter().all(|sql| sql.starts_with("REPLACE INTO") && !sql.contains("DUPLICATE")));
    assert_eq!(requests(Style { multi_row: false, ..STYLE }, false, &table, &changes).unwrap().len(), 5);
}

#[test]
fn row_constructors_are_for_integer_keys_only() {
    let delete = |style, second: &str| {
        let table = table(&["a int", second]).primary_key(&["a", "b"]);
        requests(style, false, &table, &["1 -1|2", "1 -3|4"]).unwrap().concat().split_off(28)
    };
    assert_eq!(delete(STYLE, "b int"), "(`a`,`b`) IN ((1,2),(3,4))");
    assert_eq!(delete(STYLE, "b char"), "(`a`=1 AND `b`='2') OR (`a`=3 AND `b`='4')");
    let plain = Style { row_constructors: false, ..STYLE };
    assert_eq!(delete(plain, "b int"), "(`a`=1 AND `b`=2) OR (`a`=3 AND `b`=4)");
}

#[test]
fn table_without_a_key_is_changed_one_row_at_a_time_in_order() {
    let changes = ["1 +0.1|NULL", "2 0.1|NULL>1|2", "3 -1|2", "3 -1|2"];
    let delete = "DELETE FROM `d`.`t``` WHERE TRUE AND `f`=1e0 AND `n`=2 LIMIT 1";
    assert_eq!(
        requests(STYLE, false, &table(&["f float", "n int"]), &changes).unwrap(),
        [
            "INSERT INTO `d`.`t``` (`f`,`n`) VALUES (1.0000000149011612e-1,NULL)",
            "UPDATE `d`.`t``` SET `f`=1e0,`n`=2 WHERE TRUE AND `f`=1.0000000149011612e-1 AND `n`<=>NULL LIMIT 1",
            delete,
            delete,
        ]
    );
}

#[test]
fn no_request_exceeds_the_packet_limit_and_no_byte_is_lost() {
    let table = table(&["id int", "a blob", "b text"]).primary_key(&["id"]);
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        let longest = random.choice([20, 400, 1024]).unwrap();
        let mut text =
            || (0..random.usize(..=longest)).map(|_| random.choice(['~', '\\']).unwrap()).collect::<String>();
        let changes: Vec<_> = (0..40).map(|id| format!("1 +{id}|{}|{}", text(), text())).collect();
        let style = Style { multi_statement: true, ..STYLE };
        let requests = requests(style, false, &table, &changes).unwrap();
        assert!(requests.iter().all(|request| request.len() < 1024), "seed {seed}");
        let count = |texts: &[String], letter| texts.concat().matches(letter).count();
        assert_eq!(count(&requests, '~'), count(&changes, '~'));
        assert_eq!(count(&requests, '\\'), 2 * count(&changes, '\\'));
    }
}

#[test]
fn value_that_the_server_cannot_take_is_reported_with_its_table_and_ts() {
    let error = requests(STYLE, false, &table(&["a blob"]), &[format!("77 +{}", "x".repeat(1025))]);
    let message =
        "a row of `d`.`t``` committed at 77 needs 1025 bytes, but the downstream's max_allowed_packet is 1024";
    assert_eq!(error, Err(Error::new(ErrorKind::Unsupported, message)));
}

#[test]
fn first_utf8_column_that_holds_other_bytes_is_noted() {
    let table = table(&["raw blob", "latin text charset latin1", "first text", "second text"]).build();
    let mut renderer = Renderer::new(STYLE, false);
    renderer.value(Value::Text("é".as_bytes()), &table.columns()[3]);
    table.columns().iter().for_each(|column| renderer.value(Value::Text(b"\xff"), column));
    assert_eq!(renderer.invalid_text.as_deref(), Some("first"));
}
