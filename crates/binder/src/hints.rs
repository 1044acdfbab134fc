//! Hints. Those of joins and `materialize_expr` change a plan; the others are checked, so that a typing error shows.

use nyala_plan::JoinHint;
use nyala_syntax::ast::{self, Hint, JoinOperator};

use crate::{Binder, Error, Result};

const OF_TABLES: &[&str] = &[
    "convert_limit_to_sample",
    "schedule_cache_local",
    "schedule_disk_local",
    "schedule_random_replica",
    "schedule_remote",
    "table_num_rows",
];

/// Each contradicts the one beside it.
const OF_JOINS: [&str; 2] = ["broadcast", "shuffle"];
const OF_INSERTS: [[&str; 2]; 2] = [["shuffle", "noshuffle"], ["clustered", "noclustered"]];

impl Binder<'_> {
    pub(crate) fn check_select_hints(&mut self, select: &ast::Select) {
        self.has_join_hints |= select.straight_join;
        self.warn_of_unknown("PLAN", &select.hints, &[Hint::MATERIALIZE]);
        self.warn_of_unknown("Predicate", &select.filter_hints, &["always_true"]);
    }

    pub(crate) fn check_table_hints(&self, table: &ast::TableRef) {
        if !table.hints.is_empty() && self.base_table(&table.source).is_none() {
            return self.context.warn("Table hints not supported for inline view and collections");
        }
        self.warn_of_unknown("Table", &table.hints, OF_TABLES);
    }

    pub(crate) fn check_join_hints(&mut self, joined: &ast::JoinedTable) -> Result<()> {
        self.has_join_hints |= OF_JOINS.iter().any(|name| has(&joined.hints, name));
        use JoinOperator::*;
        self.warn_of_unknown("JOIN", &joined.hints, &OF_JOINS);
        let refusal = match joined.operator {
            _ if has_both(&joined.hints, OF_JOINS) => {
                "Conflicting JOIN hints: BROADCAST and SHUFFLE"
            }
            RightOuter | FullOuter | RightSemi | RightAnti if has(&joined.hints, "broadcast") => {
                "A RIGHT or FULL join does not support BROADCAST: it must see each right row once"
            }
            Cross if has(&joined.hints, "shuffle") => {
                "CROSS JOIN does not support SHUFFLE: it has no key to shuffle by"
            }
            _ => return Ok(()),
        };
        Err(Error::at(joined.at, refusal))
    }

    pub(crate) fn check_insert_hints(&self, hints: &[Hint]) -> Result<()> {
        self.warn_of_unknown("INSERT", hints, OF_INSERTS.as_flattened());
        match OF_INSERTS.into_iter().find(|pair| has_both(hints, *pair)) {
            Some([a, b]) => Err(Error::new(format!("Conflicting INSERT hints: {a} and {b}"))),
            None => Ok(()),
        }
    }

    fn warn_of_unknown(&self, place: &str, hints: &[Hint], known: &[&str]) {
        for hint in hints.iter().filter(|hint| !known.contains(&hint.name.as_str())) {
            self.context.warn(format!("{place} hint not recognized: {hint}"));
        }
    }
}

pub(crate) fn join_hint(hints: &[Hint]) -> Option<JoinHint> {
    let mut known = OF_JOINS.into_iter().zip([JoinHint::Broadcast, JoinHint::Shuffle]);
    known.find(|(name, _)| has(hints, name)).map(|(_, hint)| hint)
}

pub(crate) fn has(hints: &[Hint], name: &str) -> bool {
    hints.iter().any(|hint| hint.name == name)
}

fn has_both(hints: &[Hint], names: [&str; 2]) -> bool {
    names.iter().all(|name| has(hints, name))
}
