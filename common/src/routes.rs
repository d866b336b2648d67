//! The names that tables have downstream.

use std::sync::Arc;

use crate::schema::{TableName, TableSchema};
use crate::sql::quote_identifier;
use crate::{Error, ErrorKind, Result, TableFilter, TableMatcher};

/// A changefeed's routing rules. The first that matches a table names it. By default there are none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Routes {
    rules: Vec<Rule>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Rule {
    matcher: TableMatcher,
    schema: Template,
    table: Template,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Template(Vec<Piece>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Piece {
    Text(Arc<str>),
    Schema,
    Table,
}

impl Routes {
    /// Appends a rule. `schema` and `table` are text in which `{schema}` and `{table}` stand for the upstream's names.
    /// An empty one keeps that name. If both are empty, no rule is added.
    pub fn add(&mut self, matcher: TableMatcher, schema: &str, table: &str) -> Result<()> {
        if !schema.is_empty() || !table.is_empty() {
            let schema = Template::parse("target-schema", schema, Piece::Schema)?;
            self.rules.push(Rule { matcher, schema, table: Template::parse("target-table", table, Piece::Table)? });
        }
        Ok(())
    }

    /// Whether there are no rules.
    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// What the table or view `source` is called downstream. System schemas are never routed.
    pub fn target(&self, source: &TableName) -> TableName {
        let rule = self.rules.iter().find(|rule| rule.matcher.matches(&source.schema, &source.table));
        match rule.filter(|_| !TableFilter::is_system_schema(&source.schema)) {
            Some(rule) => TableName::new(rule.schema.fill(source), rule.table.fill(source)),
            None => source.clone(),
        }
    }

    /// The schema that a statement on `schema` acts on downstream. The rules that can match its tables must agree.
    pub fn schema_target(&self, schema: &str) -> Result<Arc<str>> {
        let source = TableName::new(schema, "");
        let rules = self.rules.iter().filter(|rule| rule.matcher.matches_schema(schema));
        let mut targets = rules.map(|rule| rule.schema.fill(&source));
        let first = targets.next().unwrap_or_else(|| source.schema.clone());
        let cause = match targets.find(|target| *target != first) {
            Some(other) => format!("to both {} and {}", quote_identifier(&first), quote_identifier(&other)),
            None if first.is_empty() => "to one schema for each table".to_owned(),
            None => return Ok(first),
        };
        let message = format_args!("the rules route schema {} {cause}", quote_identifier(schema));
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    /// `table` under its name downstream. One that keeps its name is returned as it is.
    pub fn apply(&self, table: Arc<TableSchema>) -> Arc<TableSchema> {
        if self.is_empty() {
            return table;
        }
        let target = self.target(table.source_name());
        if target == *table.name() { table } else { Arc::new(table.routed(target)) }
    }
}

impl Template {
    fn parse(setting: &str, text: &str, default: Piece) -> Result<Self> {
        let mut pieces = Vec::new();
        let mut rest = text;
        while !rest.is_empty() {
            let (literal, braced) = rest.split_at(rest.find(['{', '}']).unwrap_or(rest.len()));
            let piece;
            (piece, rest) = if !literal.is_empty() {
                (Piece::Text(literal.into()), braced)
            } else if let Some(after) = braced.strip_prefix("{schema}") {
                (Piece::Schema, after)
            } else if let Some(after) = braced.strip_prefix("{table}") {
                (Piece::Table, after)
            } else {
                let message = format_args!("{setting} {text:?} has braces other than {{schema}} and {{table}}");
                return Err(Error::invalid(message).with_code("ErrInvalidTableRoutingRule"));
            };
            pieces.push(piece);
        }
        Ok(Self(if pieces.is_empty() { vec![default] } else { pieces }))
    }

    fn fill(&self, source: &TableName) -> Arc<str> {
        match self.0.as_slice() {
            [only] => only.text(source).clone(),
            pieces => pieces.iter().map(|piece| &**piece.text(source)).collect::<String>().into(),
        }
    }
}

impl Piece {
    fn text<'a>(&'a self, source: &'a TableName) -> &'a Arc<str> {
        match self {
            Self::Text(text) => text,
            Self::Schema => &source.schema,
            Self::Table => &source.table,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::TableBuilder;

    fn routes(rules: &[(&str, &str, &str)]) -> Result<Routes> {
        let mut routes = Routes::default();
        for (matcher, schema, table) in rules {
            routes.add(TableMatcher::parse(&[matcher], false)?, schema, table)?;
        }
        Ok(routes)
    }

    #[test]
    fn first_rule_with_a_target_names_the_table() {
        let rules = [("a.*", "", ""), ("a.t", "", "{schema}_{table}"), ("a.*", "m", ""), ("*.*", "x{schema}", "y")];
        let routes = routes(&rules).unwrap();
        let target = |schema, table| routes.target(&TableName::new(schema, table)).to_string();
        assert_eq!(target("A", "T"), "`A`.`A_T`");
        assert_eq!(target("a", "u"), "`m`.`u`");
        assert_eq!(target("{table}", "u"), "`x{table}`.`y`");
        assert_eq!(target("mysql", "user"), "`mysql`.`user`");
    }

    #[test]
    fn other_braces_are_refused() {
        for template in ["{", "a}", "{db}", "{Table}", "{{table}}", "{table"] {
            let error = routes(&[("*.*", "", template)]).unwrap_err().to_string();
            assert!(error.starts_with("[CDC:ErrInvalidTableRoutingRule] target-table"), "{error}");
        }
    }

    #[test]
    fn schema_has_a_target_only_if_its_rules_agree() {
        let rules = [("a.t", "m", "x"), ("a.*", "m", ""), ("b.t", "", "x"), ("b.*", "m", ""), ("c.*", "{table}", "")];
        let routes = routes(&rules).unwrap();
        let targets = ["a", "b", "c", "d"].map(|schema| routes.schema_target(schema).ok());
        assert_eq!(targets, [Some("m".into()), None, None, Some("d".into())]);
    }

    #[test]
    fn routed_definition_keeps_its_source_name_and_others_are_not_copied() {
        let routes = routes(&[("a.*", "m", "")]).unwrap();
        let table = |schema| TableBuilder::new(5, schema, "t").columns(&["id int"]).partitions(&[6, 7]).build();
        let (inside, outside) = (table("a"), table("b"));
        let routed = routes.apply(inside.clone());
        assert_eq!((routed.name(), routed.source_name()), (&TableName::new("m", "t"), inside.name()));
        assert!(std::ptr::eq(routed.physical_ids(), inside.physical_ids()), "partitions share one list");
        assert!(Arc::ptr_eq(&routes.apply(outside.clone()), &outside));
    }
}
