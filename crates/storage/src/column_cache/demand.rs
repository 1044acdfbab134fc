//! Remembers the segments that were asked for in vain, to tell those that are hot.

use std::collections::HashMap;

use super::Key;
use super::ledger::Rank;

/// Building a segment takes about as long as reading its column twice.
const STATEMENTS_TO_BE_HOT: u8 = 3;
/// In each of two generations.
const MAX_KEYS: usize = 100_000;

#[derive(Clone, Copy)]
struct Wishes {
    statements: u8,
    last_statement: i64,
    /// By the last statement, and the one before it.
    last_uses: [u64; 2],
}

#[derive(Default)]
pub(super) struct Demand {
    recent: HashMap<Key, Wishes>,
    older: HashMap<Key, Wishes>,
}

impl Demand {
    /// If the segment is hot, gives the rank that it would have had if it had been kept.
    pub fn note(&mut self, key: Key, statement: i64, now: u64) -> Option<Rank> {
        let wishes = match self.recent.remove(&key).or_else(|| self.older.remove(&key)) {
            Some(wishes) if wishes.last_statement == statement => wishes,
            earlier => Wishes {
                statements: earlier.map_or(0, |it| it.statements).saturating_add(1),
                last_statement: statement,
                last_uses: [now, earlier.map_or(0, |it| it.last_uses[0])],
            },
        };
        if self.recent.len() >= MAX_KEYS {
            self.older = std::mem::take(&mut self.recent);
        }
        self.recent.insert(key, wishes);
        (wishes.statements >= STATEMENTS_TO_BE_HOT)
            .then_some(Rank { is_pinned: false, last_use: wishes.last_uses[1] })
    }

    pub fn forget(&mut self, key: &Key) {
        self.recent.remove(key);
        self.older.remove(key);
    }
}
