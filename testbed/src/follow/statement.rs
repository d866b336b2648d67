//! Reads as much of a DDL's text as it takes to choose TiDB's job. MySQL has accepted the text already.

use tiderace_common::sql::{SqlMode, Token, tokenize};

use super::{Error, Result};
use crate::tidb::{Action, Index, TableName};

/// What a statement asks for.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Request {
    /// Accounts, routines and maintenance: TiDB files no job, and no table changes.
    NoJob,
    CreateDatabase(String),
    AlterDatabase(String),
    DropDatabase(String),
    CreateTable {
        name: TableName,
        clustered: Option<bool>,
    },
    CreateTableLike {
        name: TableName,
        model: TableName,
    },
    CreateView(TableName),
    Drop(Vec<TableName>),
    Truncate(TableName),
    Rename(Vec<(TableName, TableName)>),
    Exchange {
        name: TableName,
        partition: String,
        with: TableName,
    },
    Alter(TableName, Alteration),
}

/// Old names in lower case, each with its new one or with none if it was dropped.
pub(super) type Renames = Vec<(String, Option<String>)>;

/// What a comparison of the table before and after an ALTER TABLE cannot tell.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Alteration {
    pub actions: Vec<Action>,
    pub columns: Renames,
    pub indexes: Renames,
    /// The partitions that are replaced even if their names stay, in lower case.
    pub renewed_partitions: Vec<String>,
    pub renews_all_partitions: bool,
    pub auto_increment: Option<u64>,
}

/// Unqualified names are taken to be in `database`.
pub(super) fn parse(text: &str, mode: SqlMode, database: &str) -> Result<Request> {
    let tokens: Vec<_> = tokenize(text, mode).filter(|token| !token.is_trivia()).collect();
    Parser { tokens: &tokens, database }.request()
}

struct Parser<'a> {
    tokens: &'a [Token<'a>],
    database: &'a str,
}

impl Parser<'_> {
    fn request(&mut self) -> Result<Request> {
        const NO_JOB: &str = "USER|ROLE|TRIGGER|PROCEDURE|FUNCTION|EVENT";
        if self.eat("GRANT|REVOKE|FLUSH|ANALYZE|OPTIMIZE|REPAIR") || self.eat("SET PASSWORD|DEFAULT") {
            return Ok(Request::NoJob);
        }
        if self.eat("TRUNCATE") {
            self.eat("TABLE");
            return Ok(Request::Truncate(self.table_name()?));
        }
        if self.eat("RENAME TABLE|TABLES") {
            return self
                .list(|parser| Ok((parser.table_name()?, parser.after("TO")?.table_name()?)))
                .map(Request::Rename);
        }
        if self.eat("CREATE") {
            self.eat("OR REPLACE");
            self.skip_view_attributes();
            return if self.eat(NO_JOB) { Ok(Request::NoJob) } else { self.create() };
        }
        if self.eat("ALTER TABLE") {
            let name = self.table_name()?;
            return self.alter_table(name);
        }
        if self.eat("ALTER DATABASE|SCHEMA") {
            let is_unnamed = self.at("DEFAULT|CHARACTER|CHARSET|COLLATE");
            let name = if is_unnamed { self.database.to_owned() } else { self.name()? };
            return Ok(Request::AlterDatabase(name));
        }
        if self.eat("DROP DATABASE|SCHEMA") {
            self.eat("IF EXISTS");
            return Ok(Request::DropDatabase(self.name()?));
        }
        if self.eat("DROP TABLE|TABLES|VIEW") {
            self.eat("IF EXISTS");
            return self.list(Self::table_name).map(Request::Drop);
        }
        if self.eat("DROP INDEX") {
            let mut alteration = Alteration::default();
            alteration.drop_index(self.key()?);
            return Ok(Request::Alter(self.after("ON")?.table_name()?, alteration));
        }
        if self.eat("ALTER|DROP|RENAME") {
            self.skip_view_attributes();
            if self.eat(NO_JOB) {
                return Ok(Request::NoJob);
            }
        }
        Err(self.unexpected())
    }

    fn skip_view_attributes(&mut self) {
        if self.at("ALGORITHM|DEFINER") || self.at("SQL SECURITY") {
            while !self.tokens.is_empty() && !self.at("VIEW|TRIGGER|PROCEDURE|FUNCTION|EVENT") {
                self.skip();
            }
        }
    }

    fn create(&mut self) -> Result<Request> {
        if self.eat("DATABASE|SCHEMA") {
            self.eat("IF NOT EXISTS");
            return Ok(Request::CreateDatabase(self.name()?));
        }
        if self.eat("VIEW") {
            self.eat("IF NOT EXISTS");
            return Ok(Request::CreateView(self.table_name()?));
        }
        if self.eat("INDEX") || self.eat("UNIQUE|FULLTEXT INDEX") {
            let alteration = Alteration { actions: vec![Action::AddIndex], ..Alteration::default() };
            return Ok(Request::Alter(self.after("ON")?.table_name()?, alteration));
        }
        if !self.eat("TABLE") {
            return Err(self.unexpected());
        }
        self.eat("IF NOT EXISTS");
        let name = self.table_name()?;
        if self.eat("LIKE") || self.eat("( LIKE") {
            return Ok(Request::CreateTableLike { name, model: self.table_name()? });
        }
        // MySQL takes these words only inside a comment, and a column of that name follows `(` or `,`.
        let clustered = self.tokens.windows(2).find_map(|pair| {
            let follows_key = pair[0].is_keyword("KEY") || pair[0].is_symbol(')');
            let choice = ["NONCLUSTERED", "CLUSTERED"].iter().position(|word| pair[1].is_keyword(word));
            choice.filter(|_| follows_key).map(|choice| choice == 1)
        });
        Ok(Request::CreateTable { name, clustered })
    }

    fn alter_table(&mut self, name: TableName) -> Result<Request> {
        let (mut alteration, mut new_name) = (Alteration::default(), None);
        while !self.tokens.is_empty() {
            if self.eat("EXCHANGE PARTITION") {
                let partition = self.name()?;
                let with = self.after("TABLE")?.table_name()?;
                return Ok(Request::Exchange { name, partition, with });
            }
            if self.at("RENAME") && !self.at("RENAME COLUMN|INDEX|KEY") {
                self.skip();
                self.eat("TO|AS|=");
                new_name = Some(self.table_name()?);
            } else if let Some(action) = self.partition_clause(&mut alteration)? {
                alteration.actions.push(action);
                break;
            } else if self.at("ADD|DROP|MODIFY|CHANGE|ALTER|RENAME") {
                self.definition_clause(&mut alteration)?;
                self.skip_clause();
            } else if !self.eat(",|;") {
                self.table_option(&mut alteration)?;
            }
        }
        match new_name {
            None => Ok(Request::Alter(name, alteration)),
            Some(new_name) if alteration.actions.is_empty() => Ok(Request::Rename(vec![(name, new_name)])),
            Some(_) => Err(Error::untranslatable("TiDB cannot rename a table and change it at once")),
        }
    }

    /// Nothing that matters can follow one of these.
    fn partition_clause(&mut self, alteration: &mut Alteration) -> Result<Option<Action>> {
        let action = if self.eat("ADD PARTITION") {
            return Ok(Some(Action::AddPartition));
        } else if self.eat("DROP PARTITION") {
            Action::DropPartition
        } else if self.eat("TRUNCATE PARTITION") {
            Action::TruncatePartition
        } else if self.eat("REORGANIZE PARTITION") {
            Action::ReorganizePartition
        } else {
            let action = [
                ("COALESCE PARTITION", Action::ReorganizePartition),
                ("PARTITION BY", Action::PartitionBy),
                ("REMOVE PARTITIONING", Action::RemovePartitioning),
            ];
            let action = action.into_iter().find(|(words, _)| self.at(words));
            alteration.renews_all_partitions = action.is_some();
            return Ok(action.map(|(_, action)| action));
        };
        alteration.renews_all_partitions = self.eat("ALL");
        if !alteration.renews_all_partitions {
            alteration.renewed_partitions = self.list(Self::key)?;
        }
        Ok(Some(action))
    }

    fn definition_clause(&mut self, alteration: &mut Alteration) -> Result<()> {
        let action = if self.eat("ADD") {
            return self.addition(alteration);
        } else if self.eat("DROP PRIMARY") {
            alteration.drop_index(Index::PRIMARY.to_lowercase());
            return Ok(());
        } else if self.eat("DROP INDEX|KEY") {
            alteration.drop_index(self.key()?);
            return Ok(());
        } else if self.eat("DROP FOREIGN") {
            Action::DropForeignKey
        } else if self.eat("DROP CHECK|CONSTRAINT") {
            Action::DropCheck
        } else if self.eat("DROP COLUMN") || self.eat("DROP") {
            alteration.columns.push((self.key()?, None));
            Action::DropColumn
        } else if self.eat("MODIFY") {
            Action::ModifyColumn
        } else if self.eat("CHANGE|RENAME COLUMN") || self.eat("CHANGE") {
            alteration.columns.push(self.rename()?);
            Action::ModifyColumn
        } else if self.eat("RENAME INDEX|KEY") {
            alteration.indexes.push(self.rename()?);
            Action::RenameIndex
        } else if self.eat("ALTER INDEX") {
            Action::IndexVisibility
        } else if self.eat("ALTER CHECK|CONSTRAINT") {
            Action::AlterCheck
        } else {
            let _ = self.eat("ALTER COLUMN") || self.eat("ALTER");
            self.name()?;
            if !self.eat("SET|DROP DEFAULT") {
                return Err(self.unexpected());
            }
            Action::SetDefault
        };
        alteration.actions.push(action);
        Ok(())
    }

    fn addition(&mut self, alteration: &mut Alteration) -> Result<()> {
        if self.eat("CONSTRAINT") && !self.at("PRIMARY|UNIQUE|FOREIGN|CHECK") {
            self.name()?;
        }
        let constraints = [
            ("PRIMARY", Action::AddPrimaryKey),
            ("INDEX|KEY|UNIQUE|FULLTEXT", Action::AddIndex),
            ("FOREIGN", Action::AddForeignKey),
            ("CHECK", Action::AddCheck),
        ];
        if let Some((_, action)) = constraints.into_iter().find(|(words, _)| self.at(words)) {
            alteration.actions.push(action);
        } else if self.eat("COLUMN (") || self.eat("(") {
            self.list(|parser| parser.addition(alteration).map(|()| parser.skip_clause()))?;
            self.eat(")");
        } else {
            alteration.actions.push(Action::AddColumn);
        }
        Ok(())
    }

    fn table_option(&mut self, alteration: &mut Alteration) -> Result<()> {
        /// TiDB accepts these and does nothing.
        const IGNORED: &str = "ALGORITHM|LOCK|ENGINE|ROW_FORMAT|KEY_BLOCK_SIZE|MAX_ROWS|MIN_ROWS|\
            AVG_ROW_LENGTH|CHECKSUM|COMPRESSION|DELAY_KEY_WRITE|PACK_KEYS|STATS_PERSISTENT|\
            STATS_AUTO_RECALC|STATS_SAMPLE_PAGES|ENABLE|DISABLE|WITH|WITHOUT";
        if self.eat("FORCE|DEFAULT") || self.eat("CONVERT TO") {
            return Ok(());
        }
        let action = if self.eat("AUTO_INCREMENT") {
            Some(Action::RebaseAutoId)
        } else if self.eat("COMMENT") {
            Some(Action::Comment)
        } else if self.eat("CHARSET|COLLATE") || self.eat("CHARACTER|CHAR SET") {
            Some(Action::Charset)
        } else if self.eat(IGNORED) {
            None
        } else {
            return Err(self.unexpected());
        };
        self.eat("=");
        if action == Some(Action::RebaseAutoId) {
            alteration.auto_increment = self.tokens.first().and_then(|value| value.text.parse().ok());
        }
        self.skip();
        alteration.actions.extend(action.filter(|action| !alteration.actions.contains(action)));
        Ok(())
    }

    /// Whether the next tokens match `pattern`: words or symbols between spaces, with `|` between choices.
    fn at(&self, pattern: &str) -> bool {
        let mut tokens = self.tokens.iter();
        pattern.split(' ').all(|choices| {
            let is_choice = |token: &Token<'_>| choices.split('|').any(|word| token.text.eq_ignore_ascii_case(word));
            tokens.next().is_some_and(is_choice)
        })
    }

    fn eat(&mut self, pattern: &str) -> bool {
        let matches = self.at(pattern);
        if matches {
            pattern.split(' ').for_each(|_| self.skip());
        }
        matches
    }

    fn skip(&mut self) {
        self.tokens = self.tokens.get(1..).unwrap_or_default();
    }

    fn after(&mut self, pattern: &str) -> Result<&mut Self> {
        while !self.eat(pattern) {
            if self.tokens.is_empty() {
                return Err(self.unexpected());
            }
            self.skip();
        }
        Ok(self)
    }

    /// Stops at whatever ends the clause, outside any brackets that it opens.
    fn skip_clause(&mut self) {
        let mut depth = 0_usize;
        while let Some(token) = self.tokens.first() {
            if depth == 0 && (self.at(",|)") || self.at("PARTITION BY") || self.at("REMOVE PARTITIONING")) {
                return;
            }
            depth = depth + usize::from(token.is_symbol('(')) - usize::from(token.is_symbol(')'));
            self.skip();
        }
    }

    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn name(&mut self) -> Result<String> {
        let name = self.tokens.first().and_then(Token::identifier).ok_or_else(|| self.unexpected())?;
        self.skip();
        Ok(name.into_owned())
    }

    /// The name of a column, index or partition, in which case does not matter.
    fn key(&mut self) -> Result<String> {
        Ok(self.name()?.to_lowercase())
    }

    fn rename(&mut self) -> Result<(String, Option<String>)> {
        let old = self.key()?;
        self.eat("TO");
        Ok((old, Some(self.key()?)))
    }

    fn table_name(&mut self) -> Result<TableName> {
        let first = self.name()?;
        if self.eat(".") { Ok(TableName::new(first, self.name()?)) } else { Ok(TableName::new(self.database, first)) }
    }

    fn unexpected(&self) -> Error {
        let place = self.tokens.first().map_or("its end", |token| token.text);
        Error::untranslatable(format_args!("no job of TiDB's is known for the statement, at {place}"))
    }
}

impl Alteration {
    fn drop_index(&mut self, name: String) {
        let is_primary = name.eq_ignore_ascii_case(Index::PRIMARY);
        self.actions.push(if is_primary { Action::DropPrimaryKey } else { Action::DropIndex });
        self.indexes.push((name, None));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(text: &str) -> Request {
        parse(text, SqlMode::default(), "db").unwrap()
    }

    fn alteration(clauses: &str) -> Alteration {
        match request(&format!("ALTER TABLE t {clauses}")) {
            Request::Alter(_, alteration) => alteration,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn each_clause_becomes_its_action() {
        use Action::*;
        for (clauses, expected) in [
            ("ADD a DECIMAL(4,2), DROP b", &[AddColumn, DropColumn][..]),
            ("ADD COLUMN (a ENUM('x',')'), b INT, KEY (a, b)), DROP c", &[AddColumn, AddColumn, AddIndex, DropColumn]),
            ("ADD CONSTRAINT c UNIQUE (a), ADD CONSTRAINT PRIMARY KEY (b)", &[AddIndex, AddPrimaryKey]),
            ("ADD `index` INT COMMENT 'x', ALGORITHM=COPY", &[AddColumn]),
            ("DROP INDEX `PRIMARY`", &[DropPrimaryKey]),
            ("ALTER a SET DEFAULT 3", &[SetDefault]),
            ("COMMENT 'x' DEFAULT CHARACTER SET = gbk COLLATE gbk_bin", &[Comment, Charset]),
            ("TRUNCATE PARTITION p0, p1", &[TruncatePartition]),
            ("PARTITION BY HASH (a) PARTITIONS 3", &[PartitionBy]),
            ("ENGINE = InnoDB, FORCE", &[]),
        ] {
            assert_eq!(alteration(clauses).actions, expected, "{clauses}");
        }
    }

    #[test]
    fn renames_and_replaced_partitions_are_recorded() {
        let renamed = |old: &str, new: &str| (old.to_owned(), Some(new.to_owned()));
        let columns = alteration("CHANGE A b INT, RENAME COLUMN b TO a").columns;
        assert_eq!(columns, [renamed("a", "b"), renamed("b", "a")]);
        let reorganize = "REORGANIZE PARTITION p0,pMax INTO (PARTITION p0 VALUES LESS THAN (9))";
        assert_eq!(alteration(reorganize).renewed_partitions, ["p0", "pmax"]);
        let pair = (TableName::new("db", "t"), TableName::new("other", "u`"));
        assert_eq!(request("alter table t rename to other.`u```"), Request::Rename(vec![pair]));
    }

    #[test]
    fn clustering_comes_from_tidbs_comment_and_not_from_a_column_name() {
        for (body, clustered) in [
            ("a INT PRIMARY KEY /*T![clustered_index] NONCLUSTERED */", Some(false)),
            ("a TEXT, PRIMARY KEY (a(4)) /*T![clustered_index] CLUSTERED */", Some(true)),
            ("clustered INT PRIMARY KEY", None),
        ] {
            let name = TableName::new("db", "t");
            assert_eq!(request(&format!("CREATE TABLE t ({body})")), Request::CreateTable { name, clustered });
        }
    }

    #[test]
    fn statement_is_known_to_have_no_job_or_else_refused() {
        assert_eq!(request("CREATE DEFINER=`a`@`b` TRIGGER x BEFORE INSERT"), Request::NoJob);
        for text in ["CREATE TABLESPACE s", "ALTER TABLE t ADD a INT, RENAME u", "INSERT INTO t VALUES ()"] {
            assert!(parse(text, SqlMode::default(), "db").is_err(), "{text}");
        }
    }
}
