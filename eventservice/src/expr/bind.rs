//! Resolves a syntax tree against a table.

use jiff::tz::TimeZone;
use tiderace_common::schema::TableSchema;
use tiderace_common::{Error, Result};

use super::collation::{Collated, Collation};
use super::datum::Stop;
use super::node::{Call, Node};
use super::parser::{Syntax, Tree, parse};
use super::types::Type;
use super::{MAX_DEPTH, functions, refusal, too_deep};

/// The most operands and operators, with virtual columns expanded. Those can refer to each other many times over.
const MAX_NODES: usize = 32_768;
/// A compiled regular expression counts as this many.
const REGEX_NODES: usize = 500;

/// The functions that take a pattern, a format or a path, which is checked whatever the other arguments are.
const TAKE_CONSTANTS: [&str; 6] =
    ["LIKE", "regexp_like", "date_format", "json_extract", "json_length", "json_contains"];

pub(super) struct Binder<'a> {
    /// Without one, only what is constant is bound, and the rest stands as [`unknown`].
    table: Option<&'a TableSchema>,
    zone: &'a TimeZone,
    nodes: usize,
    pub names_table: bool,
}

impl<'a> Binder<'a> {
    pub(super) fn new(table: Option<&'a TableSchema>, zone: &'a TimeZone) -> Self {
        Self { table, zone, nodes: 0, names_table: false }
    }

    pub(super) fn bind(&mut self, tree: &Tree, depth: usize) -> Result<Node> {
        let is_regex = matches!(tree.syntax, Syntax::Call(function, _) if function.names.contains(&"regexp_like"));
        self.nodes += if is_regex { REGEX_NODES } else { 1 };
        if self.nodes > MAX_NODES {
            return Err(refusal(format_args!("it has more than {MAX_NODES} operands and operators")));
        }
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        match &tree.syntax {
            Syntax::Null => Ok(Node::constant(Type::Null, Err(Stop::Null))),
            Syntax::Literal(ty, value) => Ok(Node::constant(*ty, Ok(value.clone()))),
            Syntax::Column(path) => self.column(path, depth),
            Syntax::Call(function, arguments) => {
                let call = self.call(arguments, depth)?;
                if self.knows_types(&call) {
                    return (function.bind)(call);
                }
                if function.names.iter().any(|name| TAKE_CONSTANTS.contains(name)) {
                    (function.bind)(call)?;
                }
                Ok(unknown())
            }
            Syntax::Cast(operand, target) => {
                let call = self.call(std::slice::from_ref(operand), depth)?;
                if self.knows_types(&call) { functions::cast(call, *target) } else { Ok(unknown()) }
            }
        }
    }

    fn knows_types(&self, call: &Call<'_>) -> bool {
        self.table.is_some() || call.args.iter().all(Node::is_constant)
    }

    fn call(&mut self, arguments: &[Tree], depth: usize) -> Result<Call<'a>> {
        let mut args = Vec::with_capacity(arguments.len());
        for argument in arguments {
            args.push(self.bind(argument, depth + 1)?);
        }
        Ok(Call { args, zone: self.zone })
    }

    fn column(&mut self, path: &[String], depth: usize) -> Result<Node> {
        let Some(table) = self.table else { return Ok(unknown()) };
        let mut names = path.iter().rev();
        let position = names.next().and_then(|name| table.layout().position_of(name));
        let source = table.source_name();
        let is_ours = names.zip([&source.table, &source.schema]).all(|(a, b)| a.to_lowercase() == b.to_lowercase());
        self.names_table |= path.len() > 1;
        let Some(position) = position.filter(|_| is_ours) else {
            let path = path.join("`.`");
            return Err(
                Error::invalid(format_args!("there is no column `{path}`")).with_code("ErrExpressionColumnNotFound")
            );
        };
        let column = &table.columns()[position];
        let node = Type::of(column).and_then(|ty| match column.expression().filter(|_| column.is_virtual()) {
            Some(text) => functions::store(self.call(&[parse(text)?], depth)?, column, ty),
            None => Ok(Node::column(ty, position)),
        });
        node.map_err(|error| Error::new(error.kind(), format_args!("{error}, in the column `{}`", column.name())))
    }
}

/// A value that depends on the table. Each of [`TAKE_CONSTANTS`] accepts its type.
fn unknown() -> Node {
    Node::column(Type::Text(Collated::implicit(Collation::DEFAULT)), 0)
}
