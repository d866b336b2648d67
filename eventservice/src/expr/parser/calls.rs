//! Function calls, of which several have a syntax of their own.

use tiderace_common::Result;

use super::{Level, Parser, Tree};
use crate::expr::collation::Collation;
use crate::expr::decimal::{MAX_DIGITS, MAX_SCALE};
use crate::expr::types::Target;
use crate::expr::{functions, refusal, unsupported};

impl Parser<'_> {
    pub(super) fn call(&mut self, name: &str) -> Result<Tree> {
        if !matches!(name, "cast" | "convert" | "extract") {
            functions::find(name)?;
        }
        self.at += 1;
        self.expect("(")?;
        let tree = match name {
            "cast" | "convert" => self.conversion(name)?,
            "extract" => {
                let unit = self.unit()?;
                self.expect("FROM")?;
                Tree::call(&unit, vec![self.expression()?])?
            }
            "trim" => self.trim()?,
            "position" => {
                let needle = self.operand(Level::BitOr)?;
                self.expect("IN")?;
                Tree::call(name, vec![needle, self.expression()?])?
            }
            "substring" | "substr" | "mid" => {
                let mut arguments = vec![self.expression()?];
                for word in ["FROM", "FOR"] {
                    if self.take(",") || self.take(word) {
                        arguments.push(self.expression()?);
                    }
                }
                Tree::call(name, arguments)?
            }
            "date_add" | "date_sub" | "adddate" | "subdate" => {
                let date = self.expression()?;
                self.expect(",")?;
                if name.starts_with("date") || self.sees(0, "INTERVAL") {
                    self.expect("INTERVAL")?;
                    self.interval(name, date)?
                } else {
                    Tree::call(name, vec![date, self.expression()?, Tree::string("day")?])?
                }
            }
            "timestampdiff" => {
                let mut arguments = vec![Tree::string(&self.unit()?)?];
                self.expect(",")?;
                arguments.extend(self.list()?);
                return Tree::call(name, arguments);
            }
            _ => return Tree::call(name, self.list()?),
        };
        self.expect(")").map(|()| tree)
    }

    /// Reads what follows `INTERVAL`.
    pub(super) fn interval(&mut self, function: &str, date: Tree) -> Result<Tree> {
        Tree::call(function, vec![date, self.expression()?, Tree::string(&self.unit()?)?])
    }

    fn unit(&mut self) -> Result<String> {
        let unit = self.identifier()?.to_ascii_lowercase();
        functions::Unit::named(unit.as_bytes()).map(|_| unit)
    }

    fn trim(&mut self) -> Result<Tree> {
        let sides = [("LEADING", "TRIM LEADING"), ("TRAILING", "TRIM TRAILING"), ("BOTH", "trim")];
        let side = sides.iter().find(|(word, _)| self.take(word)).map(|(_, name)| *name);
        let mut arguments = Vec::new();
        if side.is_none() || !self.sees(0, "FROM") {
            arguments.push(self.expression()?);
        }
        if side.is_some() || self.sees(0, "FROM") {
            self.expect("FROM")?;
            arguments.insert(0, self.expression()?);
        }
        Tree::call(side.unwrap_or("trim"), arguments)
    }

    fn conversion(&mut self, name: &str) -> Result<Tree> {
        let operand = self.expression()?;
        if name == "convert" && self.take("USING") {
            return operand.cast(self.charset(None)?);
        }
        self.expect(if name == "cast" { "AS" } else { "," })?;
        operand.cast(self.target()?)
    }

    fn target(&mut self) -> Result<Target> {
        let name = self.identifier()?.to_ascii_uppercase();
        let [first, second] = self.sizes()?;
        let digits = || u8::try_from(first.unwrap_or(0)).ok().filter(|digits| *digits <= 6);
        let target = match (name.as_str(), second) {
            ("SIGNED" | "UNSIGNED", _) if first.is_none() => {
                let _ = self.take("INTEGER") || self.take("INT");
                Some(Target::Int { unsigned: name == "UNSIGNED" })
            }
            ("DECIMAL", _) => {
                let (precision, scale) = (first.filter(|digits| *digits > 0).unwrap_or(10), second.unwrap_or(0));
                let fits = precision <= MAX_DIGITS && scale <= precision.min(MAX_SCALE);
                fits.then_some(Target::Decimal { precision, scale })
            }
            ("DOUBLE" | "REAL", _) if first.is_none() => Some(Target::Double),
            ("FLOAT", None) => Some(if first > Some(24) { Target::Double } else { Target::Float }),
            ("BINARY", None) => Some(Target::Binary(first)),
            ("CHAR", None) if self.take("CHARSET") || self.take("CHARACTER") && self.take("SET") => {
                Some(self.charset(first)?)
            }
            ("CHAR", None) => Some(Target::Char(first, Collation::DEFAULT)),
            ("DATE", _) if first.is_none() => Some(Target::Date),
            ("DATETIME", None) => digits().map(Target::DateTime),
            ("TIME", None) => digits().map(Target::Time),
            ("JSON", _) if first.is_none() => Some(Target::Json),
            _ => return Err(unsupported(format_args!("a cast to {name}"))),
        };
        target.ok_or_else(|| refusal(format_args!("the size of {name} is out of range")))
    }

    fn charset(&mut self, length: Option<u32>) -> Result<Target> {
        let collation = Collation::of_charset(&self.name()?)?;
        Ok(if collation.is_binary() { Target::Binary(length) } else { Target::Char(length, collation) })
    }

    /// The one or two numbers in brackets after the name of a type.
    fn sizes(&mut self) -> Result<[Option<u32>; 2]> {
        let mut sizes = [None; 2];
        for (size, opener) in sizes.iter_mut().zip(["(", ","]) {
            if !self.take(opener) {
                break;
            }
            *size = Some(self.peek().and_then(|token| token.text.parse().ok()).ok_or_else(|| self.unexpected())?);
            self.at += 1;
        }
        if sizes[0].is_some() {
            self.expect(")")?;
        }
        Ok(sizes)
    }
}
