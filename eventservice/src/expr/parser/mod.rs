//! MySQL's expression grammar, by precedence climbing.
//!
//! Operators become calls with upper-case or symbolic names, which no function of a user can have: those are
//! lowered.

mod calls;
mod literals;

use tiderace_common::sql::{SqlMode, Token, TokenKind, tokenize};
use tiderace_common::{Error, Result};

use super::datum::Datum;
use super::functions::{self, Function};
use super::types::{Target, Type};
use super::{MAX_DEPTH, MAX_LENGTH, refusal, too_deep, unsupported};

pub(super) struct Tree {
    pub syntax: Syntax,
    height: usize,
}

pub(super) enum Syntax {
    Null,
    Literal(Type, Datum<'static>),
    /// The name, after those of its schema and table if they are given.
    Column(Vec<String>),
    Call(&'static Function, Vec<Tree>),
    Cast(Box<Tree>, Target),
}

/// From the loosest to the tightest.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Level {
    Or,
    Xor,
    And,
    Not,
    Comparison,
    Predicate,
    BitOr,
    BitAnd,
    Shift,
    Sum,
    Product,
    BitXor,
    Unary,
}

/// The spelling, the function, its level and that of its right operand. Longer symbols come first.
const INFIX: [(&str, &str, Level, Level); 25] = [
    ("OR", "OR", Level::Or, Level::Xor),
    ("||", "OR", Level::Or, Level::Xor),
    ("XOR", "XOR", Level::Xor, Level::And),
    ("AND", "AND", Level::And, Level::Not),
    ("&&", "AND", Level::And, Level::Not),
    ("<=>", "<=>", Level::Comparison, Level::Predicate),
    ("<<", "<<", Level::Shift, Level::Sum),
    (">>", ">>", Level::Shift, Level::Sum),
    ("<=", "<=", Level::Comparison, Level::Predicate),
    (">=", ">=", Level::Comparison, Level::Predicate),
    ("<>", "<>", Level::Comparison, Level::Predicate),
    ("!=", "<>", Level::Comparison, Level::Predicate),
    ("=", "=", Level::Comparison, Level::Predicate),
    ("<", "<", Level::Comparison, Level::Predicate),
    (">", ">", Level::Comparison, Level::Predicate),
    ("|", "|", Level::BitOr, Level::BitAnd),
    ("&", "&", Level::BitAnd, Level::Shift),
    ("+", "+", Level::Sum, Level::Product),
    ("-", "-", Level::Sum, Level::Product),
    ("*", "*", Level::Product, Level::BitXor),
    ("/", "/", Level::Product, Level::BitXor),
    ("%", "mod", Level::Product, Level::BitXor),
    ("MOD", "mod", Level::Product, Level::BitXor),
    ("DIV", "DIV", Level::Product, Level::BitXor),
    ("^", "^", Level::BitXor, Level::Unary),
];

const PREDICATES: [&str; 5] = ["IN", "BETWEEN", "LIKE", "REGEXP", "RLIKE"];

pub(super) fn parse(text: &str) -> Result<Tree> {
    if text.len() > MAX_LENGTH {
        return Err(refusal(format_args!("it is longer than {MAX_LENGTH} bytes")));
    }
    let tokens = tokenize(text, SqlMode::default());
    let tokens = tokens.filter(|token| !matches!(token.kind, TokenKind::Whitespace | TokenKind::Comment)).collect();
    let mut parser = Parser { tokens, at: 0, depth: 0 };
    let tree = parser.expression()?;
    if parser.peek().is_some() { Err(parser.unexpected()) } else { Ok(tree) }
}

impl Tree {
    fn new(syntax: Syntax) -> Result<Self> {
        let height = match &syntax {
            Syntax::Null | Syntax::Literal(..) | Syntax::Column(_) => 0,
            Syntax::Call(_, arguments) => 1 + arguments.iter().map(|tree| tree.height).max().unwrap_or(0),
            Syntax::Cast(operand, _) => 1 + operand.height,
        };
        if height > MAX_DEPTH { Err(too_deep()) } else { Ok(Self { syntax, height }) }
    }

    fn call(name: &str, arguments: Vec<Self>) -> Result<Self> {
        let function = functions::find(name)?;
        if !function.arity.contains(&arguments.len()) {
            let name = name.to_uppercase();
            return Err(unsupported(format_args!("{name} with {} argument(s)", arguments.len())));
        }
        Self::new(Syntax::Call(function, arguments))
    }

    fn cast(self, target: Target) -> Result<Self> {
        Self::new(Syntax::Cast(Box::new(self), target))
    }

    fn negated_if(self, is_negated: bool) -> Result<Self> {
        if is_negated { Self::call("NOT", vec![self]) } else { Ok(self) }
    }
}

struct Parser<'a> {
    tokens: Vec<Token<'a>>,
    at: usize,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn expression(&mut self) -> Result<Tree> {
        self.operand(Level::Or)
    }

    /// Reads as far as operators bind at least as tightly as `floor`.
    fn operand(&mut self, floor: Level) -> Result<Tree> {
        if self.depth > MAX_DEPTH {
            return Err(too_deep());
        }
        self.depth += 1;
        let mut left = self.prefixed(floor)?;
        loop {
            let infix = INFIX.iter().find(|(spelling, ..)| self.sees(0, spelling));
            let skipped = usize::from(self.sees(0, "NOT"));
            left = match infix {
                Some(&(spelling, name, level, right)) if level >= floor => self.infix(left, spelling, name, right)?,
                None if floor <= Level::Comparison && self.take("IS") => self.is(left)?,
                None if floor <= Level::Predicate && PREDICATES.iter().any(|word| self.sees(skipped, word)) => {
                    self.at += skipped;
                    self.predicate(left)?.negated_if(skipped == 1)?
                }
                _ => break,
            };
        }
        self.depth -= 1;
        Ok(left)
    }

    fn infix(&mut self, left: Tree, spelling: &str, name: &str, right: Level) -> Result<Tree> {
        self.expect(spelling)?;
        if matches!(name, "+" | "-") && self.take("INTERVAL") {
            return self.interval(if name == "+" { "date_add" } else { "date_sub" }, left);
        }
        let mut operands = vec![left, self.operand(right)?];
        // A long chain of these is one level deep.
        while matches!(name, "AND" | "OR") && self.take(spelling) {
            operands.push(self.operand(right)?);
        }
        Tree::call(name, operands)
    }

    fn is(&mut self, left: Tree) -> Result<Tree> {
        let is_negated = self.take("NOT");
        let tests = [("NULL", "isnull"), ("UNKNOWN", "isnull"), ("TRUE", "IS TRUE"), ("FALSE", "IS FALSE")];
        let (_, name) = tests.iter().find(|(word, _)| self.take(word)).ok_or_else(|| self.unexpected())?;
        Tree::call(name, vec![left])?.negated_if(is_negated)
    }

    fn predicate(&mut self, left: Tree) -> Result<Tree> {
        let mut operands = vec![left];
        let name = if self.take("IN") {
            self.expect("(")?;
            operands.extend(self.list()?);
            "IN"
        } else if self.take("BETWEEN") {
            operands.push(self.operand(Level::BitOr)?);
            self.expect("AND")?;
            operands.push(self.operand(Level::Predicate)?);
            "BETWEEN"
        } else if self.take("LIKE") {
            operands.push(self.operand(Level::Unary)?);
            if self.take("ESCAPE") {
                operands.push(self.operand(Level::Unary)?);
            }
            "LIKE"
        } else {
            self.at += 1;
            operands.push(self.operand(Level::BitOr)?);
            "regexp_like"
        };
        Tree::call(name, operands)
    }

    fn prefixed(&mut self, floor: Level) -> Result<Tree> {
        if floor <= Level::Not && self.take("NOT") {
            return self.operand(Level::Not)?.negated_if(true);
        }
        if let Some((_, name)) = [("-", "NEGATE"), ("~", "~"), ("!", "NOT")].iter().find(|(sign, _)| self.take(sign)) {
            return Tree::call(name, vec![self.operand(Level::Unary)?]);
        }
        if self.take("+") {
            return self.operand(Level::Unary);
        }
        if self.take("BINARY") {
            return self.operand(Level::Unary)?.cast(Target::Binary(None));
        }
        let mut tree = self.primary()?;
        while self.take("COLLATE") {
            tree = tree.cast(Target::Collate(super::collation::Collation::named(&self.name()?)?))?;
        }
        Ok(tree)
    }

    fn primary(&mut self) -> Result<Tree> {
        if self.take("(") {
            let inner = self.expression()?;
            if self.sees(0, ",") {
                return Err(unsupported("a row constructor"));
            }
            return self.expect(")").map(|()| inner);
        }
        if self.take("CASE") {
            return self.case();
        }
        if let Some(literal) = self.literal()? {
            return Ok(literal);
        }
        match self.peek() {
            Some(token) if token.is_keyword("SELECT") || token.is_keyword("EXISTS") => Err(unsupported("a subquery")),
            Some(token) if token.is_symbol('@') => Err(unsupported("a variable")),
            Some(token) if token.kind == TokenKind::Word && (self.sees(1, "(") || functions::is_bare(token.text)) => {
                self.call(&token.text.to_ascii_lowercase())
            }
            _ => self.column(),
        }
    }

    fn column(&mut self) -> Result<Tree> {
        let mut path = vec![self.identifier()?];
        while path.len() < 3 && self.take(".") {
            path.push(self.identifier()?);
        }
        let column = Tree::new(Syntax::Column(path))?;
        let unquotes = self.take("->>");
        if !unquotes && !self.take("->") {
            return Ok(column);
        }
        let path = self.literal()?.ok_or_else(|| self.unexpected())?;
        let found = Tree::call("json_extract", vec![column, path])?;
        if unquotes { Tree::call("json_unquote", vec![found]) } else { Ok(found) }
    }

    fn case(&mut self) -> Result<Tree> {
        let mut operands = Vec::new();
        let name = if self.sees(0, "WHEN") { "CASE" } else { "CASE OF" };
        if name == "CASE OF" {
            operands.push(self.expression()?);
        }
        self.expect("WHEN")?;
        loop {
            operands.push(self.expression()?);
            self.expect("THEN")?;
            operands.push(self.expression()?);
            if !self.take("WHEN") {
                break;
            }
        }
        operands.push(if self.take("ELSE") { self.expression()? } else { Tree::new(Syntax::Null)? });
        self.expect("END")?;
        Tree::call(name, operands)
    }

    /// Reads expressions up to and including the closing bracket.
    fn list(&mut self) -> Result<Vec<Tree>> {
        let mut items = Vec::new();
        while !self.take(")") {
            if !items.is_empty() {
                self.expect(",")?;
            }
            items.push(self.expression()?);
        }
        Ok(items)
    }

    fn identifier(&mut self) -> Result<String> {
        let name = self.peek().and_then(|token| token.identifier()).ok_or_else(|| self.unexpected())?;
        self.at += 1;
        Ok(name.into())
    }

    /// The name of a character set or a collation, which may be quoted in any way.
    fn name(&mut self) -> Result<String> {
        match self.peek().and_then(|token| token.string(SqlMode::default())) {
            Some(name) => {
                self.at += 1;
                Ok(name.into())
            }
            None => self.identifier(),
        }
    }

    fn peek(&self) -> Option<Token<'a>> {
        self.tokens.get(self.at).copied()
    }

    /// Whether a keyword, or a run of symbols with no space between them, starts so many tokens ahead.
    fn sees(&self, ahead: usize, spelling: &str) -> bool {
        let tokens = self.tokens.get(self.at + ahead..).unwrap_or_default();
        let Some(first) = tokens.first() else { return false };
        let is_next = |(nth, symbol)| {
            tokens.get(nth).is_some_and(|token: &Token<'_>| token.is_symbol(symbol) && token.start == first.start + nth)
        };
        first.is_keyword(spelling) || spelling.chars().enumerate().all(is_next)
    }

    fn take(&mut self, spelling: &str) -> bool {
        let is_there = self.sees(0, spelling);
        if is_there {
            self.at += if spelling.starts_with(char::is_alphabetic) { 1 } else { spelling.len() };
        }
        is_there
    }

    fn expect(&mut self, spelling: &str) -> Result<()> {
        if self.take(spelling) { Ok(()) } else { Err(self.unexpected()) }
    }

    fn unexpected(&self) -> Error {
        match self.peek() {
            Some(token) => refusal(format_args!("`{:.40}` is not expected at byte {}", token.text, token.start)),
            None => refusal("it ends too early"),
        }
    }
}
