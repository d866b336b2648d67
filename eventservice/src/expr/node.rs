//! A bound expression: a tree of typed computations.

use jiff::tz::TimeZone;
use tiderace_common::Result;
use tiderace_common::rows::Row;
use tiderace_common::value::DateTime;

use super::datum::{Bytes, Datum, Outcome, Stop, nullable};
use super::decimal::{Decimal, Rounding};
use super::refusal;
use super::types::Type;

/// A longer constant is computed for each row rather than kept.
const MAX_FOLDED_BYTES: usize = 4 << 10;

pub(super) struct Node {
    pub ty: Type,
    source: Source,
}

enum Source {
    Constant(Outcome<Datum<'static>>),
    /// A position in the row.
    Column(usize),
    Computed(Box<Compute>, Vec<Node>),
}

type Compute = dyn for<'a> Fn(Args<'a>) -> Outcome<Datum<'a>> + Send + Sync;

#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    /// `None` while constants are folded.
    pub row: Option<Row<'a>>,
    pub zone: &'a TimeZone,
}

/// The arguments of a call. Each is evaluated when it is asked for, and converted to the kind asked for.
#[derive(Clone, Copy)]
pub(super) struct Args<'a> {
    nodes: &'a [Node],
    pub scope: Scope<'a>,
}

/// A call that is being bound. The parser has checked the number of its arguments.
pub(super) struct Call<'a> {
    pub args: Vec<Node>,
    pub zone: &'a TimeZone,
}

impl Node {
    pub(super) fn constant(ty: Type, value: Outcome<Datum<'static>>) -> Self {
        Self { ty, source: Source::Constant(value) }
    }

    pub(super) fn column(ty: Type, position: usize) -> Self {
        Self { ty, source: Source::Column(position) }
    }

    pub(super) fn is_constant(&self) -> bool {
        matches!(self.source, Source::Constant(_))
    }

    pub(super) fn is_column(&self) -> bool {
        matches!(self.source, Source::Column(_))
    }

    /// Its value, if that is the same for all rows and not NULL.
    pub(super) fn value(&self) -> Option<Datum<'_>> {
        match &self.source {
            Source::Constant(value) => value.as_ref().ok().map(Datum::borrowed),
            _ => None,
        }
    }

    pub(super) fn eval<'a>(&'a self, scope: Scope<'a>) -> Outcome<Datum<'a>> {
        match &self.source {
            Source::Constant(value) => value.as_ref().map(Datum::borrowed).map_err(|stop| *stop),
            Source::Column(position) => {
                let row = scope.row.ok_or(Stop::Null)?;
                let column = row.layout().columns().get(*position).ok_or(Stop::Null)?;
                Datum::read(row.get(*position), column, scope.zone)
            }
            Source::Computed(compute, nodes) => compute(Args { nodes, scope }),
        }
    }

    pub(super) fn text<'a>(&'a self, scope: Scope<'a>) -> Outcome<Bytes<'a>> {
        Ok(match (self.eval(scope)?, self.ty) {
            (Datum::Decimal(number), Type::Decimal { scale }) => {
                Datum::Decimal(number.rounded(scale.into(), Rounding::HalfAway)).text()
            }
            (Datum::Int(0), Type::Year) => b"0000".into(),
            (value, _) => value.text(),
        })
    }
}

impl Call<'_> {
    pub(super) fn ty(&self, index: usize) -> Type {
        self.args[index].ty
    }

    pub(super) fn types(&self) -> impl Iterator<Item = Type> + Clone {
        self.args.iter().map(|node| node.ty)
    }

    /// The text of an argument that has to be a constant. `what` names it in the refusal.
    pub(super) fn constant_text(&self, index: usize, what: &str) -> Result<Bytes<'_>> {
        let text = self.args[index].value().map(Datum::text);
        text.ok_or_else(|| refusal(format_args!("{what} has to be a constant, and not NULL")))
    }

    /// Finishes the call as one that gives a `ty`. If its arguments are constants, it is computed now.
    pub(super) fn gives(
        self,
        ty: Type,
        compute: impl for<'a> Fn(Args<'a>) -> Outcome<Datum<'a>> + Send + Sync + 'static,
    ) -> Result<Node> {
        if self.args.iter().all(Node::is_constant) {
            match compute(Args { nodes: &self.args, scope: Scope { row: None, zone: self.zone } }) {
                Err(Stop::Fault(fault)) => return Err(refusal(fault)),
                Ok(value) if value.borrowed().text().len() > MAX_FOLDED_BYTES => {}
                value => return Ok(Node::constant(ty, value.map(Datum::into_owned))),
            }
        }
        Ok(Node { ty, source: Source::Computed(Box::new(compute), self.args) })
    }

    pub(super) fn gives_bool(
        self,
        compute: impl Fn(Args<'_>) -> Outcome<bool> + Send + Sync + 'static,
    ) -> Result<Node> {
        self.gives(Type::Bool, move |args| compute(args).map(Datum::from))
    }

    /// Finishes it as one that gives a signed integer.
    pub(super) fn gives_int<T: TryInto<i128>>(
        self,
        compute: impl Fn(Args<'_>) -> Outcome<T> + Send + Sync + 'static,
    ) -> Result<Node> {
        self.gives(Type::INT, move |args| compute(args)?.try_into().map(Datum::Int).map_err(|_| Stop::Null))
    }
}

impl<'a> Args<'a> {
    pub(super) fn len(self) -> usize {
        self.nodes.len()
    }

    pub(super) fn get(self, index: usize) -> Outcome<Datum<'a>> {
        self.nodes[index].eval(self.scope)
    }

    pub(super) fn int(self, index: usize) -> Outcome<i128> {
        Ok(self.get(index)?.int())
    }

    pub(super) fn double(self, index: usize) -> Outcome<f64> {
        Ok(self.get(index)?.double())
    }

    pub(super) fn decimal(self, index: usize) -> Outcome<Decimal> {
        Ok(match self.get(index)? {
            Datum::Decimal(number) => number,
            other => other.decimal().into_owned(),
        })
    }

    pub(super) fn text(self, index: usize) -> Outcome<Bytes<'a>> {
        self.nodes[index].text(self.scope)
    }

    pub(super) fn date(self, index: usize) -> Outcome<DateTime> {
        Ok(self.get(index)?.date(self.scope.zone)?.0)
    }

    pub(super) fn time(self, index: usize) -> Outcome<i64> {
        self.get(index)?.time()
    }

    /// `None` for NULL.
    pub(super) fn truth(self, index: usize) -> Outcome<Option<bool>> {
        nullable(self.get(index).map(|value| value.is_true()))
    }

    /// The argument as a value of `ty`, which is [common](Type::common) to it and others.
    pub(super) fn widened(self, index: usize, ty: Type) -> Outcome<Datum<'a>> {
        Ok(match ty {
            Type::Int { .. } => Datum::Int(self.int(index)?),
            Type::Decimal { .. } => Datum::Decimal(self.decimal(index)?),
            Type::Double => Datum::Double(self.double(index)?),
            Type::Text(_) => Datum::Bytes(self.text(index)?),
            Type::DateTime { digits } => Datum::DateTime(self.date(index)?, digits),
            Type::Time { digits } => Datum::Time(self.time(index)?, digits),
            _ => self.get(index)?,
        })
    }
}
