//! Rewrites DDL text by tokens: what must change changes, and the rest stays as it was typed.

mod clauses;
mod index_names;
mod lexer;
mod modes;
mod names;
mod outline;
mod route;
mod spelling;
mod statement;
#[cfg(test)]
mod tests;
mod view;

pub(crate) use index_names::NewIndex;
pub(crate) use modes::for_default_mode;
pub(crate) use names::same_name;
pub(crate) use route::Renaming;
pub(crate) use statement::{Statement, TypedName};
