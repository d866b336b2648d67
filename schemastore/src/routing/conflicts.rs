//! Keeps one source's statements and rows away from another source's table downstream.
//!
//! Every verdict is a function of the catalog at one ts, so it does not depend on where a changefeed started.
//! Names that differ only in case count as one, as they do on TiDB.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;
use tiderace_common::job::ActionType;
use tiderace_common::schema::TableName;
use tiderace_common::sql::quote_identifier;
use tiderace_common::{Error, Result, TableFilter, TableId, Ts};

use super::Objection;
use crate::catalog::{Table, name_hash};
use crate::effect::{Change, Effect, Subject};
use crate::event::list;
use crate::filters::replicates;
use crate::history::History;
use crate::text::same_name;

const CONFLICT: &str = "ErrTableRouteConflict";

/// One filter's verdicts on jobs. They are asked for in any order, and reached in one pass through the history.
#[derive(Default)]
pub(crate) struct Conflicts(Mutex<Option<Pass>>);

struct Pass {
    at: Ts,
    owners: Owners,
    /// To the retained jobs up to `at`.
    objections: BTreeMap<Ts, Objection>,
}

/// The replicated tables and views, by the hashes of their target's schema and name.
struct Owners(BTreeMap<(u64, u64, TableId), Table>);

/// Fails if two sources share a target at `at`.
pub(crate) fn check_targets(filter: &TableFilter, history: &History, at: Ts) -> Result<()> {
    if filter.routes.is_empty() {
        return Ok(());
    }
    let owners = Owners::new(filter, history, at);
    let neighbours = owners.0.iter().zip(owners.0.keys().skip(1));
    let mut suspects = neighbours.filter(|((one, _), next)| (one.0, one.1) == (next.0, next.1));
    match suspects.find_map(|((_, table), _)| owners.conflict(filter, table.name())) {
        Some(conflict) => Err(Error::invalid(conflict).with_code(CONFLICT)),
        None => Ok(()),
    }
}

impl Conflicts {
    /// `effect` is one of the history's.
    pub(crate) fn check(&self, filter: &TableFilter, history: &History, effect: &Effect) -> Result<(), Objection> {
        if filter.routes.is_empty() || claims(filter, effect).is_empty() && dropped_schema(filter, effect).is_none() {
            return Ok(());
        }
        let (mut pass, floor) = (self.0.lock(), history.floor());
        pass.take_if(|pass| pass.at < floor);
        let pass = pass.get_or_insert_with(|| Pass {
            at: floor,
            owners: Owners::new(filter, history, floor),
            objections: BTreeMap::new(),
        });
        for next in history.effects(pass.at, effect.commit_ts) {
            pass.owners.apply(filter, &next.changes);
            pass.objections.extend(pass.owners.objection(filter, next).map(|objection| (next.commit_ts, objection)));
            pass.at = next.commit_ts;
        }
        pass.objections = pass.objections.split_off(&floor);
        pass.objections.get(&effect.commit_ts).cloned().map_or(Ok(()), Err)
    }
}

/// The sources whose targets the job takes into use. A rename or an exchange can do so for one that is not replicated.
fn claims<'a>(filter: &'a TableFilter, effect: &'a Effect) -> Vec<&'a TableName> {
    let name = |table: &'a Option<Table>| table.as_ref().filter(|table| replicates(filter, table)).map(|t| t.name());
    let arrival = |change: &'a Change| name(&change.after).filter(|after| name(&change.before) != Some(after));
    let mut claims: Vec<_> = effect.changes.iter().filter_map(arrival).collect();
    if matches!(effect.action, ActionType::RENAME_TABLE | ActionType::RENAME_TABLES | ActionType::EXCHANGE_PARTITION) {
        for candidate in effect.passed(filter) {
            match &candidate.subject {
                Subject::Rename { last, .. } => claims.push(last.name()),
                Subject::Exchange(plain) => claims.extend([&candidate.statement.name, plain.name()]),
                Subject::Schema | Subject::Table => {}
            }
        }
    }
    claims
}

fn dropped_schema<'a>(filter: &TableFilter, effect: &'a Effect) -> Option<&'a TableName> {
    let statement = (effect.action == ActionType::DROP_SCHEMA).then(|| effect.passed(filter).next())?;
    statement.map(|candidate| &candidate.statement.name)
}

fn same_table(one: &TableName, other: &TableName) -> bool {
    same_name(&one.schema, &other.schema) && same_name(&one.table, &other.table)
}

fn key(filter: &TableFilter, table: &Table) -> Option<(u64, u64, TableId)> {
    let target = replicates(filter, table).then(|| filter.routes.target(table.name()))?;
    Some((name_hash(&target.schema), name_hash(&target.table), table.id()))
}

fn entry(filter: &TableFilter, table: &Table) -> Option<((u64, u64, TableId), Table)> {
    Some((key(filter, table)?, table.clone()))
}

impl Owners {
    fn new(filter: &TableFilter, history: &History, at: Ts) -> Self {
        Self(history.logical_tables(at).filter_map(|table| entry(filter, table)).collect())
    }

    fn apply(&mut self, filter: &TableFilter, changes: &[Change]) {
        for key in changes.iter().filter_map(|change| key(filter, change.before.as_ref()?)) {
            self.0.remove(&key);
        }
        self.0.extend(changes.iter().filter_map(|change| entry(filter, change.after.as_ref()?)));
    }

    /// Given that `effect` was the last to be applied.
    fn objection(&self, filter: &TableFilter, effect: &Effect) -> Option<Objection> {
        if let Some(name) = dropped_schema(filter, effect) {
            let target = filter.routes.schema_target(&name.schema).ok()?;
            let victims = self.candidates(&target, 0, u64::MAX);
            let victims = victims.filter(|source| same_name(&filter.routes.target(source).schema, &target));
            let victims: BTreeSet<_> = victims.map(ToString::to_string).collect();
            let cause = format!("it would drop {}, which also holds {}", quote_identifier(&target), list(&victims));
            return (!victims.is_empty()).then(|| Objection::to_statement(effect, name, &cause));
        }
        claims(filter, effect).into_iter().find_map(|source| {
            Some(Objection { code: CONFLICT, subject: source.to_string(), reason: self.conflict(filter, source)? })
        })
    }

    /// Says which other source has the target of `source`, if one does.
    fn conflict(&self, filter: &TableFilter, source: &TableName) -> Option<String> {
        let target = filter.routes.target(source);
        let hash = name_hash(&target.table);
        let is_rival =
            |other: &&TableName| !same_table(other, source) && same_table(&filter.routes.target(other), &target);
        let rival = self.candidates(&target.schema, hash, hash).find(is_rival)?;
        let (first, second) = (source.min(rival), source.max(rival));
        Some(format!("{first} and {second} are both routed to {}", filter.routes.target(first)))
    }

    /// The sources whose target may lie in `schema`, with the hash of its name between `first` and `last`.
    fn candidates(&self, schema: &str, first: u64, last: u64) -> impl Iterator<Item = &TableName> + use<'_> {
        let schema = name_hash(schema);
        let range = (schema, first, TableId(i64::MIN))..=(schema, last, TableId(i64::MAX));
        self.0.range(range).map(|(_, table)| table.name())
    }
}
