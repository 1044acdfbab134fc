//! The queries that can be looked up by id: those running, and the last to have ended.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use crate::{Error, Query, QueryId, Result};

/// Clients ask for a profile after closing its query. Impala keeps as many.
const ENDED_QUERIES_KEPT: usize = 200;

#[derive(Default)]
pub(crate) struct Registry {
    queries: HashMap<QueryId, Arc<Query>>,
    /// Oldest first.
    ended: VecDeque<QueryId>,
    /// Those that the history has yet to be given.
    unrecorded: HashSet<QueryId>,
    is_shutting_down: bool,
}

impl Registry {
    pub fn get(&self, id: QueryId) -> Option<Arc<Query>> {
        self.queries.get(&id).cloned()
    }

    pub fn add(&mut self, query: Arc<Query>) -> Result<()> {
        // A procedure that is under way may finish.
        if self.is_shutting_down && !query.origin.is_part {
            return Err(Error::ShuttingDown);
        }
        self.unrecorded.insert(query.id());
        self.queries.insert(query.id(), query);
        Ok(())
    }

    pub fn unrecorded(&self) -> Vec<Arc<Query>> {
        self.unrecorded.iter().filter_map(|id| self.get(*id)).collect()
    }

    pub fn mark_recorded(&mut self, id: QueryId) {
        self.unrecorded.remove(&id);
    }

    pub fn mark_ended(&mut self, id: QueryId) {
        self.ended.push_back(id);
        if self.ended.len() > ENDED_QUERIES_KEPT
            && let Some(oldest) = self.ended.pop_front()
        {
            self.queries.remove(&oldest);
        }
    }

    /// Refuses new queries, and gives those that there are.
    pub fn close(&mut self) -> Vec<Arc<Query>> {
        self.is_shutting_down = true;
        self.queries.values().cloned().collect()
    }

    /// Stops every query, and refuses new ones.
    pub fn shut_down(&mut self) {
        self.close().iter().for_each(|query| query.stop(Error::ShuttingDown));
    }
}
