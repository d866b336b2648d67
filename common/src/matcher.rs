//! TiDB's table filter syntax.

use std::iter::Peekable;
use std::str::Chars;

use regex::{Regex, RegexBuilder};

use crate::{Error, Result};

/// A list of `schema.table` rules. The last rule that matches decides, `!` negates, and no match rejects.
///
/// Each part is a plain name with the wildcards `*`, `?`, `[a-z]` and `[!a-z]`, a name quoted with `"` or a
/// back-quote, or an unanchored regular expression in `/.../`. `@path` stands for the rules in that file.
#[derive(Clone, Debug)]
pub struct TableMatcher {
    rules: Vec<Rule>,
    case_sensitive: bool,
}

#[derive(Clone, Debug)]
struct Rule {
    accepts: bool,
    schema: Part,
    table: Part,
}

/// `None` is a lone `*`.
#[derive(Clone, Debug)]
struct Part(Option<Regex>);

type Text<'a> = Peekable<Chars<'a>>;

impl TableMatcher {
    /// Reads `rules`. Blank ones and those that start with `#` are skipped.
    pub fn parse<S: AsRef<str>>(rules: &[S], case_sensitive: bool) -> Result<Self> {
        let mut matcher = Self { rules: Vec::new(), case_sensitive };
        for rule in rules {
            let Some(path) = rule.as_ref().trim().strip_prefix('@') else {
                matcher.add(rule.as_ref())?;
                continue;
            };
            let text = std::fs::read_to_string(path)
                .map_err(|error| Error::invalid(format_args!("cannot read the filter rules in {path}: {error}")))?;
            for (index, line) in text.trim_start_matches('\u{feff}').lines().enumerate() {
                matcher.add(line).map_err(|error| error.context(format_args!("{path}, line {}", index + 1)))?;
            }
        }
        Ok(matcher)
    }

    /// Whether the rules accept the table.
    pub fn matches(&self, schema: &str, table: &str) -> bool {
        let fits = |rule: &&Rule| rule.schema.matches(schema) && rule.table.matches(table);
        self.rules.iter().rev().find(fits).is_some_and(|rule| rule.accepts)
    }

    /// Whether the rules can accept any table of the schema.
    pub fn matches_schema(&self, schema: &str) -> bool {
        // Rejecting some tables of a schema says nothing about the schema.
        let decides = |rule: &&Rule| rule.schema.matches(schema) && (rule.accepts || rule.table.0.is_none());
        self.rules.iter().rev().find(decides).is_some_and(|rule| rule.accepts)
    }

    fn add(&mut self, line: &str) -> Result<()> {
        let line = line.trim();
        if !line.is_empty() && !line.starts_with('#') {
            let rule = Rule::parse(line, self.case_sensitive);
            self.rules.push(rule.map_err(|cause| Error::invalid(format_args!("filter rule `{line}`: {cause}")))?);
        }
        Ok(())
    }
}

/// Accepts every table.
impl Default for TableMatcher {
    fn default() -> Self {
        Self { rules: vec![Rule { accepts: true, schema: Part(None), table: Part(None) }], case_sensitive: false }
    }
}

impl PartialEq for TableMatcher {
    fn eq(&self, other: &Self) -> bool {
        self.case_sensitive == other.case_sensitive
            && self.rules.iter().map(Rule::source).eq(other.rules.iter().map(Rule::source))
    }
}

impl Eq for TableMatcher {}

impl Rule {
    fn parse(line: &str, case_sensitive: bool) -> Result<Self, String> {
        let text = &mut line.chars().peekable();
        let accepts = text.next_if_eq(&'!').is_none();
        let schema = Part::parse(text, case_sensitive)?;
        if text.next() != Some('.') {
            return Err("expected `schema.table`; write `schema.*` for a whole schema".into());
        }
        let table = Part::parse(text, case_sensitive)?;
        match text.next() {
            None => Ok(Self { accepts, schema, table }),
            Some(stray) => Err(format!("unexpected `{stray}` after the table")),
        }
    }

    fn source(&self) -> (bool, [Option<&str>; 2]) {
        (self.accepts, [&self.schema, &self.table].map(|part| part.0.as_ref().map(Regex::as_str)))
    }
}

impl Part {
    fn parse(text: &mut Text<'_>, case_sensitive: bool) -> Result<Self, String> {
        let pattern = match text.next_if(|first| matches!(first, '/' | '"' | '`')) {
            Some('/') => regular_expression(text)?,
            Some(quote) => format!("^{}$", regex::escape(&quoted(text, quote)?)),
            None => match wildcards(text)?.as_str() {
                "" => return Err("a name is missing".into()),
                ".*" => return Ok(Self(None)),
                pattern => format!("(?s)^{pattern}$"),
            },
        };
        let regex = RegexBuilder::new(&pattern).case_insensitive(!case_sensitive).build();
        regex.map(|regex| Self(Some(regex))).map_err(|error| error.to_string())
    }

    fn matches(&self, name: &str) -> bool {
        self.0.as_ref().is_none_or(|regex| regex.is_match(name))
    }
}

fn regular_expression(text: &mut Text<'_>) -> Result<String, String> {
    let mut pattern = String::new();
    loop {
        match text.next().ok_or("the closing `/` is missing")? {
            '/' => return Ok(pattern),
            '\\' => pattern.extend(std::iter::once('\\').chain(text.next())),
            other => pattern.push(other),
        }
    }
}

fn quoted(text: &mut Text<'_>, quote: char) -> Result<String, String> {
    let mut name = String::new();
    loop {
        let next = text.next().ok_or_else(|| format!("the closing {quote} is missing"))?;
        if next == quote && text.next_if_eq(&quote).is_none() {
            return Ok(name);
        }
        name.push(next);
    }
}

fn wildcards(text: &mut Text<'_>) -> Result<String, String> {
    let mut pattern = String::new();
    while let Some(next) = text.next_if(|next| *next != '.') {
        match next {
            '*' => pattern.push_str(".*"),
            '?' => pattern.push('.'),
            '[' => pattern.push_str(&character_class(text)?),
            '\\' => pattern.push_str(&literal(escaped(text)?)),
            _ if next.is_ascii_alphanumeric() || matches!(next, '$' | '_') || !next.is_ascii() => {
                pattern.push_str(&literal(next));
            }
            _ => return Err(format!("`{next}` must be escaped with `\\`, or the name quoted")),
        }
    }
    Ok(pattern)
}

fn character_class(text: &mut Text<'_>) -> Result<String, String> {
    let mut class = String::from(if text.next_if_eq(&'!').is_some() { "[^" } else { "[" });
    loop {
        match text.next().ok_or("the closing `]` is missing")? {
            ']' => return Ok(class + "]"),
            '-' => class.push('-'),
            '\\' => class.push_str(&literal(escaped(text)?)),
            other => class.push_str(&literal(other)),
        }
    }
}

fn escaped(text: &mut Text<'_>) -> Result<char, String> {
    text.next().filter(|next| !next.is_ascii_alphanumeric()).ok_or_else(|| "`\\` must precede punctuation".into())
}

fn literal(character: char) -> String {
    regex::escape(character.encode_utf8(&mut [0; 4]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matcher(rules: &[&str]) -> TableMatcher {
        TableMatcher::parse(rules, false).unwrap()
    }

    #[test]
    fn each_form_of_name_matches_what_it_spells() {
        for (rule, schema, table, expected) in [
            ("db.t?", "DB", "T1", true),
            ("db.t?", "db", "t12", false),
            ("db.t?", "db", "t表", true),
            ("db*.[a-c]x", "db_1", "bx", true),
            ("db.[!a-c]x", "db", "bx", false),
            (r"a\.b.c\-d", "a.b", "c-d", true),
            (r"a\.b.*", "axb", "t", false),
            ("`a``*`.\"b\"\".\"", "a`*", "b\".", true),
            ("`a*`.*", "ab", "t", false),
            (r"/^db\d+$/./x\/y/", "db42", "ax/yb", true),
            ("db.t$", "db", "t$", true),
        ] {
            assert_eq!(matcher(&[rule]).matches(schema, table), expected, "{rule} on {schema}.{table}");
        }
    }

    #[test]
    fn last_matching_rule_decides() {
        let rules = matcher(&["# all but the logs", " *.* ", "", "!*.log_*", "audit.log_1", "!tmp.*"]);
        assert!(rules.matches("audit", "log_1"));
        assert!(!rules.matches("audit", "log_2"));
        assert!(rules.matches_schema("shop"));
        assert!(!rules.matches_schema("tmp"));
        assert!(!matcher(&["a.*"]).matches("b", "t"));
    }

    #[test]
    fn case_counts_only_when_asked() {
        assert!(!TableMatcher::parse(&["db.t"], true).unwrap().matches("db", "T"));
        assert_ne!(TableMatcher::parse(&["db.t"], true).unwrap(), matcher(&["db.t"]));
    }

    #[test]
    fn malformed_rule_is_named() {
        for rule in ["db", "db.", "a.b.c", "my-db.t", r"\d.t", "`a.t", "/(/.t", "a.[b", "`a`b.t"] {
            let error = TableMatcher::parse(&[rule], false).unwrap_err();
            assert!(error.to_string().contains(rule), "{error}");
        }
    }
}
