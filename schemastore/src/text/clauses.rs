//! Makes clauses that only TiDB knows harmless downstream.
//!
//! Placement names policies of the upstream cluster, so it is removed. TTL is switched off, as the upstream's own
//! deletes are replicated. The rest goes into comments that TiDB executes and MySQL skips.

use std::ops::Range;

use tiderace_common::sql::TokenKind;

use super::outline::Part;
use super::statement::{Fate, Statement};

/// Table options of the form `NAME [=] value`, and the feature that each needs.
const OPTIONS: [(&str, &str); 13] = [
    ("SHARD_ROW_ID_BITS", ""),
    ("PRE_SPLIT_REGIONS", ""),
    ("AUTO_ID_CACHE", "auto_id_cache"),
    ("AUTO_RANDOM_BASE", "auto_rand_base"),
    ("FORCE AUTO_RANDOM_BASE", "auto_rand_base"),
    ("TTL_ENABLE", "ttl"),
    ("TTL_JOB_INTERVAL", "ttl"),
    ("AFFINITY", "affinity"),
    ("STATS_BUCKETS", ""),
    ("STATS_TOPN", ""),
    ("STATS_SAMPLE_RATE", ""),
    ("STATS_COL_CHOICE", ""),
    ("STATS_COL_LIST", ""),
];

impl Statement<'_> {
    pub(crate) fn neutralize_tidb_clauses(&mut self) {
        let outline = self.outline();
        let mut ttl = Ttl::default();
        for part in outline.parts {
            match part {
                Part::Column(range) => self.column_clauses(range),
                Part::Index(range) => self.index_clauses(range),
                Part::Options(range) => self.options(range, &mut ttl),
            }
        }
        if let Some(last) = ttl.rule_end.filter(|_| !ttl.switched_off) {
            self.edit(last, |unit| format!("{unit} TTL_ENABLE = 'OFF'"));
        }
        self.existence_tests();
        self.mend_commas(&outline.list);
    }

    fn column_clauses(&mut self, range: Range<usize>) {
        for at in self.outermost(range).collect::<Vec<_>>() {
            if self.is(at, "AUTO_RANDOM") && !self.follows(at, &["AFTER", "REFERENCES", "CONSTRAINT"]) {
                let end = if self.is(at + 1, "(") { self.step(at + 1) } else { at + 1 };
                self.set_fate(at..end, Fate::Hidden("auto_rand"));
            } else if self.follows(at, &["KEY", "UNIQUE", "CLUSTERED", "NONCLUSTERED"]) {
                self.key_attribute(at);
            }
        }
    }

    fn index_clauses(&mut self, range: Range<usize>) {
        let Some(columns) = self.find(range.clone(), "(") else { return };
        for at in self.outermost(columns..range.end).collect::<Vec<_>>() {
            if self.is(at, "REFERENCES") {
                return;
            } else if self.is(at, "PRE_SPLIT_REGIONS") {
                let end = self.step(self.skip(at + 1, &["="]));
                self.set_fate(at..end, Fate::Hidden("pre_split"));
            } else {
                self.key_attribute(at);
            }
        }
    }

    fn key_attribute(&mut self, at: usize) {
        if self.is_any(at, &["CLUSTERED", "NONCLUSTERED"]) {
            self.set_fate(at..at + 1, Fate::Hidden("clustered_index"));
        } else if self.is_any(at, &["GLOBAL", "LOCAL"]) {
            self.set_fate(at..at + 1, Fate::Hidden("global_index"));
        }
    }

    fn options(&mut self, range: Range<usize>, ttl: &mut Ttl) {
        // Partitions have placement too, inside their parentheses.
        for at in range.clone() {
            if let Some(value) = self.after(self.skip(at, &["DEFAULT"]), "PLACEMENT POLICY") {
                self.set_fate(at..self.skip(value, &["=", "SET"]) + 1, Fate::Removed);
            }
        }
        for at in self.outermost(range).collect::<Vec<_>>() {
            if let Some((value, feature)) = self.tidb_option(at) {
                if self.is(at, "TTL_ENABLE") {
                    self.edit(value, |_| "'OFF'".to_owned());
                    ttl.switched_off = true;
                }
                self.set_fate(at..value + 1, Fate::Hidden(feature));
            } else if let Some(unit) = self.ttl_rule_end(at) {
                ttl.rule_end = Some(unit);
                self.set_fate(at..unit + 1, Fate::Hidden("ttl"));
            } else if let Some(end) = self.after(at, "REMOVE TTL") {
                self.set_fate(at..end, Fate::Hidden("ttl"));
            } else if self.after(at, "FORCE AUTO_INCREMENT").is_some() {
                self.set_fate(at..at + 1, Fate::Hidden("force_inc"));
            } else if let Some(group) = self.after(at, "UPDATE INDEXES") {
                self.set_fate(at..self.step(group), Fate::Hidden("global_index"));
            }
        }
    }

    /// The position of the value, and the feature, of one of the [`OPTIONS`].
    fn tidb_option(&self, at: usize) -> Option<(usize, &'static str)> {
        let (end, feature) = OPTIONS.iter().find_map(|(name, feature)| Some((self.after(at, name)?, *feature)))?;
        let value = self.skip(end, &["="]);
        let token = self.token(value)?;
        let is_literal = matches!(token.kind, TokenKind::String | TokenKind::Number);
        (is_literal || value > end).then_some((value, feature))
    }

    /// The position of the unit in `TTL [=] column + INTERVAL amount unit`.
    fn ttl_rule_end(&self, at: usize) -> Option<usize> {
        let column = self.skip(self.after(at, "TTL")?, &["="]);
        let amount = self.after(column + 1, "+ INTERVAL")?;
        let is_unit = |at: &usize| self.token(*at).is_some_and(|token| token.kind == TokenKind::Word);
        (amount + 1..self.len()).find(is_unit)
    }

    /// MySQL has `IF [NOT] EXISTS` for tables and schemas, but not for columns, indexes or partitions.
    fn existence_tests(&mut self) {
        let Some(object) = self.object_keyword() else { return };
        if !self.is(0, "ALTER") && !self.is(object, "INDEX") {
            return;
        }
        for at in self.outermost(object..self.len()).collect::<Vec<_>>() {
            if let Some(end) = self.after(at, "IF NOT EXISTS").or_else(|| self.after(at, "IF EXISTS")) {
                self.set_fate(at..end, Fate::Hidden(""));
            }
        }
    }

    /// Leaves a comma, for each kind of server, only between two items that it still sees.
    fn mend_commas(&mut self, list: &[Range<usize>]) {
        let (mut mysql_saw_one, mut tidb_saw_one) = (false, false);
        for (index, item) in list.iter().enumerate() {
            let mysql_sees = item.clone().any(|at| self.fate(at) == Fate::Kept);
            let tidb_sees = item.clone().any(|at| self.fate(at) != Fate::Removed);
            if index > 0 && !(mysql_saw_one && mysql_sees) {
                let feature = if let Fate::Hidden(feature) = self.fate(item.start) { feature } else { "" };
                let fate = if tidb_saw_one && tidb_sees { Fate::Hidden(feature) } else { Fate::Removed };
                self.set_fate(item.start - 1..item.start, fate);
            }
            mysql_saw_one |= mysql_sees;
            tidb_saw_one |= tidb_sees;
        }
    }
}

#[derive(Default)]
struct Ttl {
    rule_end: Option<usize>,
    switched_off: bool,
}
