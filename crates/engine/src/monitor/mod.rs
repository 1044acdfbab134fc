//! What the cluster is doing and has done, as far as one user may see it.
//!
//! Each coordinator knows its own running statements and sessions, and is asked for them. The past
//! is in the history, which all share.

mod diagnosis;
pub(crate) mod peers;
mod report;
pub(crate) mod system_tables;

use std::collections::HashSet;
use std::time::Duration;

use nyala_access::Privilege;
use nyala_admission::PoolReport;
use nyala_history::{
    AuditRow, Cell, Filter, Loads, Page, Period, QueryRecord, StatementRow, Workload, now_micros,
};
use serde::{Deserialize, Serialize};

use self::peers::{Answer, Cancellation, Inquiry};
use crate::access::object_of;
use crate::{Access, Error, QueryId, Result};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SessionRow {
    pub id: String,
    pub user: String,
    pub proxy: String,
    pub client: String,
    pub protocol: String,
    pub coordinator: String,
    pub database: String,
    pub started_micros: i64,
    pub active_micros: i64,
    pub statement_count: u64,
}

/// What is not in the history yet, newest first.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Activity {
    pub statements: Vec<StatementRow>,
    pub sessions: Vec<SessionRow>,
    /// The coordinators that did not answer.
    pub silent: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct QueryDetails {
    pub row: StatementRow,
    /// With its profile. The history keeps these for less long than the row.
    pub record: Option<(QueryRecord, String)>,
}

impl Access {
    fn sees(&self, user: &str) -> bool {
        self.sees_everyone() || user == self.user()
    }

    fn only_user(&self) -> Option<String> {
        (!self.sees_everyone()).then(|| self.user().to_owned())
    }

    pub async fn activity(&self) -> Activity {
        let (answers, silent) = self.engine.ask_coordinators(Inquiry::Activity).await;
        let mut all = Activity { silent, ..Activity::default() };
        for answer in answers {
            let Answer::Activity(Activity { statements, sessions, .. }) = answer else { continue };
            all.statements.extend(statements.into_iter().filter(|it| self.sees(&it.user_name)));
            all.sessions.extend(sessions.into_iter().filter(|it| self.sees(&it.user)));
        }
        all.statements.sort_by_key(|it| -it.started_micros);
        all.sessions.sort_by_key(|it| -it.started_micros);
        all
    }

    /// Those of the history, but for any that are `listed` already.
    pub async fn past_statements(
        &self,
        filter: &Filter,
        count: usize,
        listed: &[StatementRow],
    ) -> Result<Page<StatementRow>> {
        let mut filter = filter.clone();
        filter.equal.splice(..0, self.only_user().map(|user| ("user_name", Cell::from(user))));
        let mut page = self.engine.history.search::<StatementRow>(&filter, count).await?;
        let listed: HashSet<_> = listed.iter().map(|row| &row.id).collect();
        page.rows.retain(|row| !listed.contains(&row.id));
        Ok(page)
    }

    pub async fn query_details(&self, id: QueryId) -> Result<Option<QueryDetails>> {
        let details = match self.engine.query(id) {
            Some(query) => Some(self.engine.details_of(&query)),
            None => self.details_from_elsewhere(id).await?,
        };
        match details {
            Some(details) if !self.sees(&details.row.user_name) => Err(self.not_theirs("see", id)),
            details => Ok(details),
        }
    }

    async fn details_from_elsewhere(&self, id: QueryId) -> Result<Option<QueryDetails>> {
        let (answers, _) = self.engine.ask_coordinators(Inquiry::Details(id.to_bytes())).await;
        for answer in answers {
            if let Answer::Details(Some(details)) = answer {
                return Ok(Some(*details));
            }
        }
        let (history, id) = (&self.engine.history, id.to_string());
        let filter = Filter { equal: vec![("id", id.clone().into())], ..Filter::default() };
        let Some(row) = history.search(&filter, 1).await?.rows.pop() else { return Ok(None) };
        Ok(Some(QueryDetails { row, record: history.record_of(&id).await? }))
    }

    /// On whichever coordinator it runs. False if it has ended, or never was.
    pub async fn cancel(&self, id: QueryId) -> Result<bool> {
        let inquiry = Inquiry::Cancel { id: id.to_bytes(), only_user: self.only_user() };
        let (answers, silent) = self.engine.ask_coordinators(inquiry).await;
        for answer in answers {
            match answer {
                Answer::Cancel(Cancellation::Done) => return Ok(true),
                Answer::Cancel(Cancellation::NotTheirs) => return Err(self.not_theirs("kill", id)),
                Answer::Cancel(Cancellation::Committing) => {
                    return Err(Error::Execution(format!(
                        "Query {id} has begun to commit, and cannot be stopped"
                    )));
                }
                _ => {}
            }
        }
        match silent.first() {
            None => Ok(false),
            Some(address) => Err(Error::Execution(format!(
                "Query {id} was not found, but the coordinator {address} did not answer"
            ))),
        }
    }

    fn not_theirs(&self, verb: &str, id: QueryId) -> Error {
        Error::Authorization(format!(
            "User '{}' is not authorized to {verb} the query {id}",
            self.user()
        ))
    }

    /// It takes SELECT on `sys.audit`.
    pub async fn audit_rows(&self, filter: &Filter, count: usize) -> Result<Page<AuditRow>> {
        self.require(Privilege::Select, object_of(&system_tables::audit_name())).await?;
        Ok(self.engine.history.search(filter, count).await?)
    }

    fn period(&self, length: Duration) -> Period {
        let until_micros = now_micros();
        let since_micros = until_micros.saturating_sub(length.as_micros() as i64);
        Period { since_micros, until_micros, user: self.only_user() }
    }

    pub async fn workload(&self, length: Duration) -> Result<Workload> {
        Ok(self.engine.history.workload(self.period(length)).await?)
    }

    pub async fn pool_loads(&self, length: Duration) -> Result<Loads> {
        let live = self.activity().await.statements;
        let mut loads = self.engine.history.loads(self.period(length)).await?;
        for row in live.iter().filter(|row| row.is_live() && !row.pool.is_empty()) {
            let moments =
                [0, row.queued_micros, row.elapsed_micros].map(|it| row.started_micros + it);
            loads.add(&row.pool, 1, moments);
        }
        Ok(loads)
    }

    /// Others' queries are there, but without their ids and users.
    pub async fn pools(&self) -> Vec<PoolReport> {
        let mut pools = self.engine.resource_pools_of_cluster().await;
        let queries =
            pools.iter_mut().flat_map(|pool| pool.running.iter_mut().chain(&mut pool.queued));
        for query in queries.filter(|query| !self.sees(&query.user)) {
            (query.query_id, query.user, query.queued_reason) = Default::default();
        }
        pools
    }
}
