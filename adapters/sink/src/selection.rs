//! Which columns of a table its messages show.

use std::sync::Arc;

use tiderace_common::schema::{Column, Index, TableSchema};
use tiderace_common::{Error, Result, TableMatcher};

use crate::SinkSettings;

/// One version of a table, and the columns of it that are shown.
#[derive(Clone, Debug)]
pub struct Selection {
    schema: Arc<TableSchema>,
    /// By position. `None` shows every column.
    shown: Option<Box<[bool]>>,
}

impl Selection {
    /// Every column of `schema`.
    pub fn all(schema: Arc<TableSchema>) -> Self {
        Self { schema, shown: None }
    }

    /// The table.
    pub fn schema(&self) -> &Arc<TableSchema> {
        &self.schema
    }

    /// Whether the column at `position` is shown.
    pub fn shows(&self, position: usize) -> bool {
        self.shown.as_ref().is_none_or(|shown| shown.get(position) == Some(&true))
    }

    /// The columns that are shown, virtual ones included, with their positions.
    pub fn columns(&self) -> impl Iterator<Item = (usize, &Column)> + Clone {
        self.schema.columns().iter().enumerate().filter(|(position, _)| self.shows(*position))
    }
}

/// The `[[sink.column-selectors]]` of a changefeed: for each, its tables and their columns.
#[derive(Clone, Debug, Default)]
pub(crate) struct Selectors(Vec<(TableMatcher, TableMatcher)>);

impl Selectors {
    pub(crate) fn parse(settings: &SinkSettings) -> Result<Self> {
        if settings.row_checksums && !settings.column_selectors.is_empty() {
            return Err(Error::invalid(
                "sink.column-selectors cannot be combined with integrity-check-level = \"correctness\", \
                 since a row's checksum covers all of its columns",
            ));
        }
        let rules = settings.column_selectors.iter().map(|selector| {
            Ok((TableMatcher::parse(&selector.matcher, settings.case_sensitive)?, column_matcher(&selector.columns)?))
        });
        rules.collect::<Result<_>>().map(Self).map_err(|error| error.context("sink.column-selectors"))
    }

    /// Fails if the columns that are left do not identify a row.
    pub(crate) fn select(&self, schema: &Arc<TableSchema>) -> Result<Selection> {
        let name = schema.source_name();
        let Some((_, columns)) = self.0.iter().find(|(tables, _)| tables.matches(&name.schema, &name.table)) else {
            return Ok(Selection::all(schema.clone()));
        };
        let shown = schema.columns().iter().map(|column| columns.matches("", column.name())).collect();
        let selection = Selection { schema: schema.clone(), shown: Some(shown) };
        let is_kept = |key: &Index| key.positions().len() > 0 && key.positions().all(|at| selection.shows(at));
        if schema.layout().unique_keys().any(is_kept) {
            return Ok(selection);
        }
        Err(Error::invalid(format_args!(
            "[CDC:ErrColumnSelectorFailed] the column selector of {name} keeps neither its whole primary key nor a \
             whole unique index"
        )))
    }
}

/// A column's pattern has the syntax of a table's, so it is read as a table of any schema.
fn column_matcher(patterns: &[String]) -> Result<TableMatcher> {
    let patterns = patterns.iter().map(|pattern| pattern.trim()).filter(|it| !it.is_empty() && !it.starts_with('#'));
    let rule = |pattern: &str| match pattern.strip_prefix('!') {
        Some(excluded) => format!("!*.{excluded}"),
        None => format!("*.{pattern}"),
    };
    TableMatcher::parse(&patterns.map(rule).collect::<Vec<_>>(), false)
}

#[cfg(test)]
mod tests {
    use tiderace_common::schema::{TableBuilder, TableName};

    use super::*;
    use crate::settings::ColumnSelector;

    fn shown(rules: &[(&str, &[&str])]) -> Result<String> {
        let rule = |(matcher, columns): &(&str, &[&str])| ColumnSelector {
            matcher: vec![(*matcher).to_owned()],
            columns: columns.iter().map(ToString::to_string).collect(),
        };
        let settings = SinkSettings { column_selectors: rules.iter().map(rule).collect(), ..Default::default() };
        let table = TableBuilder::new(1, "d", "t").columns(&["id int", "a1 int", "a2 int", "u int"]);
        let table = table.primary_key(&["id"]).unique("u", &["u"]).build().routed(TableName::new("x", "y"));
        let selection = Selectors::parse(&settings)?.select(&Arc::new(table))?;
        Ok(selection.columns().map(|(_, column)| column.name()).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn first_rule_for_the_source_name_and_its_last_pattern_decide() {
        assert_eq!(shown(&[("x.y", &["id"])]).unwrap(), "id a1 a2 u");
        assert_eq!(shown(&[("D.*", &["*", "!A?", "a2"]), ("d.t", &["id"])]).unwrap(), "id a2 u");
    }

    #[test]
    fn some_unique_key_has_to_stay_whole() {
        assert_eq!(shown(&[("d.t", &["u", "a1"])]).unwrap(), "a1 u");
        let error = shown(&[("d.t", &["a*"])]).unwrap_err().to_string();
        assert!(error.contains("ErrColumnSelectorFailed") && error.contains("`d`.`t`"), "{error}");
    }
}
