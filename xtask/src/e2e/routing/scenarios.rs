//! Merged schemas, views, conflicts, refusals and the ways past them.

use super::scenario::Scenario;
use super::scenario::Step::{Await, CatchUp, Create, Downstream, Equal, Hold, Refused, Replay, Resume, Source, Yields};
use crate::e2e::sql::renaming::Name;

pub(super) const ALL: &[Scenario] =
    &[MERGE, VIEWS, CONFLICT_BY_DDL, CONFLICT_AT_CREATION, AMBIGUOUS_SCHEMA, MISSING_SCHEMA, REPLAY];

const INTO_ONE_SCHEMA: &str = "[[sink.dispatchers]]\nmatcher = ['*.*']\ntarget-schema = 'm'";
const WITH_PREFIXES: &str =
    "[[sink.dispatchers]]\nmatcher = ['*.*']\ntarget-schema = 'm'\ntarget-table = '{schema}`{table}'";
const CONFLICT: &[&str] = &["[CDC:ErrTableRouteConflict]", "`a`.`t` and `b`.`t` are both routed to `m`.`t`"];

fn into_one_schema(name: &Name) -> Option<Name> {
    Some(Name { database: "m".to_owned(), table: name.table.clone() })
}

fn with_prefixes(name: &Name) -> Option<Name> {
    Some(Name {
        database: "m".to_owned(),
        table: name.table.as_ref().map(|table| format!("{}`{table}", name.database)),
    })
}

const MERGE: Scenario = Scenario {
    name: "merged_schemas",
    settings: INTO_ONE_SCHEMA,
    renaming: into_one_schema,
    steps: &[
        Source(
            "CREATE DATABASE a; CREATE DATABASE b; USE a;
             CREATE TABLE parent (id INT PRIMARY KEY); CREATE TABLE b.next LIKE parent; CREATE TABLE t LIKE b.next;
             CREATE TABLE b.child (id INT PRIMARY KEY, CONSTRAINT f FOREIGN KEY (id) REFERENCES a.parent (id));
             INSERT INTO parent VALUES (1), (2); INSERT INTO b.child VALUES (2);
             INSERT INTO t VALUES (3); INSERT INTO b.next VALUES (4);
             RENAME TABLE t TO old, b.next TO b.t; INSERT INTO b.t VALUES (5);
             RENAME TABLE parent TO b.parent; INSERT INTO b.parent VALUES (6)",
        ),
        Equal,
        Source("DROP DATABASE a; INSERT INTO b.t VALUES (7)"),
        Refused(&["[CDC:ErrTableRoutingFailed]", "it would drop `m`, which also holds `b`.`child`"]),
        Yields("SELECT COUNT(*) FROM m.parent", "3"),
        Downstream("DROP TABLE m.old"),
        Resume("[[filter.event-filters]]\nmatcher = ['a.*']\nignore-event = ['drop database']"),
        Equal,
        Source("DROP DATABASE b"),
        CatchUp,
        Yields("SELECT COUNT(*) FROM information_schema.schemata WHERE schema_name = 'm'", "0"),
    ],
};

const VIEWS: Scenario = Scenario {
    name: "views",
    settings: WITH_PREFIXES,
    renaming: with_prefixes,
    steps: &[
        Source(
            "CREATE DATABASE a; CREATE DATABASE b; USE a;
             CREATE TABLE t (id INT PRIMARY KEY, x INT, y INT AS (t.x + 1));
             CREATE TABLE b.t (id INT PRIMARY KEY, x INT) PARTITION BY HASH (id) PARTITIONS 2;
             CREATE TABLE u (id INT PRIMARY KEY);
             INSERT INTO t (id, x) VALUES (1, 10), (2, 20), (3, 30); INSERT INTO b.t VALUES (2, 200), (3, 300), (4, 400);
             INSERT INTO u VALUES (3), (4);
             CREATE VIEW plain AS SELECT t.*, t.x + 1, a.t.x AS z FROM t WHERE t.id > 1;
             CREATE VIEW b.elsewhere AS SELECT x FROM t JOIN u USING (id);
             CREATE VIEW namesakes AS SELECT a.t.x, b.t.x AS bx FROM t LEFT JOIN b.t ON a.t.id = b.t.id;
             CREATE VIEW shards AS SELECT t.x FROM a.t UNION ALL SELECT t.x FROM b.t PARTITION (p0);
             CREATE VIEW crossed AS SELECT t.id, u.x FROM u t, t AS u WHERE t.id = u.id;
             CREATE VIEW nested AS SELECT d.x FROM (SELECT x, id FROM b.t) d
                 WHERE EXISTS (SELECT 1 FROM u WHERE u.id = d.id) AND d.id IN (SELECT id FROM plain);
             CREATE VIEW shadowed AS WITH t AS (SELECT x + 1 AS x FROM t), w AS (SELECT x FROM t) SELECT x FROM w;
             CREATE VIEW counted AS WITH RECURSIVE t (n) AS (SELECT 1 UNION SELECT n + 1 FROM t WHERE n < 4)
                 SELECT n FROM t JOIN u ON n = id;
             CREATE VIEW tableless AS SELECT EXTRACT(DAY FROM '2020-01-02') AS t FROM DUAL;
             CREATE VIEW catalog AS SELECT character_set_name AS c FROM information_schema.character_sets WHERE maxlen = 3;
             CREATE VIEW whole AS TABLE u",
        ),
        Equal,
        Source("USE b; CREATE OR REPLACE VIEW a.whole AS SELECT * FROM t; DROP VIEW elsewhere, a.crossed"),
        Equal,
    ],
};

const CONFLICT_BY_DDL: Scenario = Scenario {
    name: "conflict_by_ddl",
    settings: INTO_ONE_SCHEMA,
    renaming: |name| into_one_schema(name).filter(|_| name.database == "a"),
    steps: &[
        Source(
            "CREATE DATABASE a; CREATE DATABASE b; CREATE TABLE a.t (id INT PRIMARY KEY); INSERT INTO a.t VALUES (1)",
        ),
        Equal,
        Source("CREATE TABLE b.t (id INT PRIMARY KEY); INSERT INTO b.t VALUES (2)"),
        Refused(CONFLICT),
        Yields("SELECT GROUP_CONCAT(id) FROM m.t", "1"),
        Source("INSERT INTO a.t VALUES (3)"),
        Resume("[filter]\nrules = ['*.*', '!b.t']"),
        Equal,
    ],
};

const CONFLICT_AT_CREATION: Scenario = Scenario {
    name: "conflict_at_creation",
    settings: WITH_PREFIXES,
    renaming: with_prefixes,
    steps: &[
        Source(
            "CREATE DATABASE a; CREATE DATABASE b; CREATE TABLE a.t (id INT PRIMARY KEY); CREATE TABLE b.t LIKE a.t",
        ),
        CatchUp,
        Create(INTO_ONE_SCHEMA),
        Refused(CONFLICT),
        Resume(""),
        CatchUp,
        Source("INSERT INTO a.t VALUES (1); INSERT INTO b.t VALUES (2)"),
        Equal,
    ],
};

const AMBIGUOUS_SCHEMA: Scenario = Scenario {
    name: "ambiguous_schema",
    settings: "[[sink.dispatchers]]\nmatcher = ['a.t']\ntarget-schema = 'm'\n\
               [[sink.dispatchers]]\nmatcher = ['a.*']\ntarget-schema = 'n'",
    renaming: |name| {
        let database = if name.table.as_deref() == Some("u") { "n" } else { "m" };
        Some(Name { database: database.to_owned(), table: name.table.clone() })
    },
    steps: &[
        Source("CREATE DATABASE a; CREATE TABLE a.t (id INT PRIMARY KEY); INSERT INTO a.t VALUES (1)"),
        Refused(&["[CDC:ErrTableRoutingFailed]", "schema `a` to both `m` and `n`"]),
        Downstream("CREATE DATABASE m"),
        Resume("[[filter.event-filters]]\nmatcher = ['a.*']\nignore-event = ['create database']"),
        Equal,
        Downstream("CREATE DATABASE n"),
        Source("RENAME TABLE a.t TO a.u; INSERT INTO a.u VALUES (2)"),
        CatchUp,
        Yields("SELECT SUM(id) FROM n.u", "3"),
    ],
};

const MISSING_SCHEMA: Scenario = Scenario {
    name: "missing_schema",
    settings: INTO_ONE_SCHEMA,
    renaming: into_one_schema,
    steps: &[
        Source(
            "CREATE DATABASE a; CREATE DATABASE b; DROP DATABASE a;
             CREATE TABLE b.t (id INT PRIMARY KEY); INSERT INTO b.t VALUES (1)",
        ),
        Refused(&["Unknown database 'm'"]),
        Downstream("CREATE DATABASE m"),
        Resume(""),
        Equal,
    ],
};

/// The ledger has to recognise jobs whose statements were routed, withheld, or left with nothing to do.
const REPLAY: Scenario = Scenario {
    name: "replay_of_routed_and_withheld_ddl",
    settings: "[[sink.dispatchers]]\nmatcher = ['*.*']\ntarget-schema = 'm'\n\
               [[filter.event-filters]]\nmatcher = ['a.by_hand']\nignore-event = ['all ddl']",
    renaming: into_one_schema,
    steps: &[
        Source(
            "CREATE DATABASE a; CREATE DATABASE b; CREATE TABLE a.x (id INT PRIMARY KEY); CREATE TABLE a.y LIKE a.x;
             INSERT INTO a.x VALUES (1); INSERT INTO a.y VALUES (2)",
        ),
        Equal,
        Downstream("CREATE TABLE m.by_hand (id INT PRIMARY KEY)"),
        Hold,
        Source(
            "USE a; CREATE TABLE by_hand LIKE x; INSERT INTO by_hand VALUES (3); TRUNCATE by_hand;
             RENAME TABLE x TO tmp, y TO x, tmp TO y; INSERT INTO x VALUES (4);
             RENAME TABLE y TO b.y, by_hand TO b.by_hand; INSERT INTO b.by_hand VALUES (5)",
        ),
        Await("SELECT 1 FROM m.by_hand WHERE id = 5"),
        Yields("SELECT GROUP_CONCAT(id ORDER BY id) FROM m.by_hand", "3,5"),
        Downstream("DELETE FROM m.by_hand WHERE id = 3"),
        Replay,
        Equal,
    ],
};
