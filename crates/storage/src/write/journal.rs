//! The state store's record of writes in progress, and the locks that say who is at work on them.

use std::collections::HashMap;

use nyala_catalog::TableName;
use nyala_state::{Lock, StateStore, requiring_locks};
use sqlx::{Any, Transaction, query, query_as, query_scalar};

use super::intent::Intent;
use super::{Faults, Mark};
use crate::Result;

const NEXT_GENERATION: &str = "INSERT INTO table_generations (table_name, generation) VALUES ($1, 1) \
    ON CONFLICT (table_name) DO UPDATE SET generation = table_generations.generation + 1 RETURNING generation";

#[derive(Clone, Debug)]
pub(crate) struct Journal {
    state: StateStore,
    faults: Faults,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TableState {
    /// Grows with each commit.
    pub generation: i64,
    /// Whether the table's folders may hold half a write.
    pub is_publishing: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Staging,
    Committed,
    Undoing,
    Published,
}

#[derive(Debug)]
pub(super) struct Entry {
    pub id: String,
    pub table: String,
    pub phase: Phase,
    /// The table's generation that this write began, once it is committed.
    pub generation: i64,
}

/// A folder in which a write has a hidden folder.
#[derive(Clone, Debug)]
pub(super) struct Host {
    pub location: String,
    pub made_by_write: bool,
}

/// The kinds of lock. Each is named after a table, or the id of a write or a process.
#[derive(Clone, Copy, Debug)]
pub(super) enum Holder {
    Table,
    Write,
    Process,
}

impl Holder {
    fn lock_name(self, name: &str) -> String {
        match self {
            Self::Table => format!("table {name}"),
            Self::Write => format!("write {name}"),
            Self::Process => format!("process {name}"),
        }
    }
}

/// Runs `work`, which changes nothing in the store once the lock of one of the tables is lost. The
/// next holder may by then have undone the write that `work` belongs to.
pub(super) fn while_locked<F: Future>(
    tables: impl IntoIterator<Item = impl ToString>,
    work: F,
) -> impl Future<Output = F::Output> {
    let names = tables.into_iter().map(|table| Holder::Table.lock_name(&table.to_string()));
    requiring_locks(names.collect(), work)
}

pub(crate) fn random_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

impl Journal {
    pub(super) fn state_folder(&self) -> Option<&std::path::Path> {
        self.state.folder()
    }
    pub fn new(state: StateStore, faults: Faults) -> Self {
        Self { state, faults }
    }

    pub(super) async fn lock(&self, holder: Holder, name: &str) -> Result<Lock> {
        Ok(self.state.lock(&holder.lock_name(name)).await?)
    }

    /// So that two nodes do not copy the same files.
    pub async fn lock_archiving(&self, table: &TableName) -> Result<Lock> {
        Ok(self.state.lock(&format!("archiving {table}")).await?)
    }

    pub(super) async fn lock_writers(&self, table: &TableName) -> Result<Lock> {
        Ok(self.state.lock(&format!("writers of {table}")).await?)
    }

    pub(super) async fn try_lock(&self, holder: Holder, name: &str) -> Result<Option<Lock>> {
        Ok(self.state.try_lock(&holder.lock_name(name)).await?)
    }

    /// Fails if this process took the lock, but has lost it.
    pub(super) async fn confirm(&self, holder: Holder, name: &str) -> Result<()> {
        Ok(self.state.confirm_lock(&holder.lock_name(name)).await?)
    }

    /// Enrols this process among the readers, and strikes out the dead. Gives the lock that shows
    /// it to be alive.
    pub async fn join(&self, id: &str) -> Result<Lock> {
        let others: Vec<String> =
            query_scalar("SELECT id FROM processes").fetch_all(self.state.pool()).await?;
        let mut dead = Vec::new();
        for other in others {
            if self.try_lock(Holder::Process, &other).await?.is_some() {
                dead.push(other);
            }
        }
        let alive = self.lock(Holder::Process, id).await?;
        let mut transaction = self.begin().await?;
        for id in dead {
            query("DELETE FROM processes WHERE id = $1")
                .bind(id)
                .execute(&mut *transaction)
                .await?;
        }
        query("INSERT INTO processes (id) VALUES ($1) ON CONFLICT (id) DO NOTHING")
            .bind(id)
            .execute(&mut *transaction)
            .await?;
        self.end(transaction).await?;
        Ok(alive)
    }

    pub async fn table_state(&self, table: &TableName) -> Result<TableState> {
        let row = query_as(
            "SELECT generation, (SELECT count(*) FROM writes \
                                 WHERE table_name = $1 AND phase IN ('committed', 'undoing')) \
             FROM table_generations WHERE table_name = $1",
        )
        .bind(table.to_string())
        .fetch_optional(self.state.pool());
        let row: Option<(i64, i64)> = self.state.unless_down(row).await?;
        let (generation, unfinished) = row.unwrap_or_default();
        Ok(TableState { generation, is_publishing: unfinished > 0 })
    }

    /// Of every table name that has been written to.
    pub(super) async fn generations(&self) -> Result<Vec<(String, i64)>> {
        let select = query_as("SELECT table_name, generation FROM table_generations");
        Ok(self.state.unless_down(select.fetch_all(self.state.pool())).await?)
    }

    /// Puts a name among those, with a new generation.
    pub(super) async fn announce(&self, table: &TableName) -> Result<()> {
        query_scalar::<_, i64>(NEXT_GENERATION)
            .bind(table.to_string())
            .fetch_one(self.state.pool())
            .await?;
        Ok(())
    }

    pub(super) async fn mark(&self, name: &str) -> Result<Option<String>> {
        let select = query_scalar("SELECT value FROM write_marks WHERE name = $1").bind(name);
        Ok(select.fetch_optional(self.state.pool()).await?)
    }

    /// The hiding places of the files that writes after `generation` replaced, by their old URLs.
    pub async fn replaced_since(
        &self,
        table: &TableName,
        generation: i64,
    ) -> Result<HashMap<String, String>> {
        // Newest first: if a name was used twice, the file that had it earlier is the one wanted.
        let intents = query_scalar(
            "SELECT intent FROM writes WHERE table_name = $1 AND generation > $2 \
             ORDER BY generation DESC",
        )
        .bind(table.to_string())
        .bind(generation)
        .fetch_all(self.state.pool());
        let intents: Vec<String> = self.state.unless_down(intents).await?;
        let mut places = HashMap::new();
        for json in intents {
            let Intent { replaced, .. } = serde_json::from_str(&json)?;
            places.extend(replaced.into_iter().map(|file| (file.visible, file.hidden)));
        }
        Ok(places)
    }

    /// Every write that has not been cleared away, oldest commit first.
    pub(super) async fn entries(&self) -> Result<Vec<Entry>> {
        let rows: Vec<(String, String, String, i64)> =
            query_as("SELECT id, table_name, phase, generation FROM writes ORDER BY generation")
                .fetch_all(self.state.pool())
                .await?;
        let entries = rows.into_iter().map(|(id, table, phase, generation)| {
            // The schema allows no other phases.
            let phase = match phase.as_str() {
                "staging" => Phase::Staging,
                "committed" => Phase::Committed,
                "undoing" => Phase::Undoing,
                _ => Phase::Published,
            };
            Entry { id, table, phase, generation }
        });
        Ok(entries.collect())
    }

    pub(super) async fn entry(&self, id: &str) -> Result<Option<Entry>> {
        Ok(self.entries().await?.into_iter().find(|entry| entry.id == id))
    }

    pub(super) async fn intent(&self, id: &str) -> Result<Intent> {
        let intent = query_scalar("SELECT intent FROM writes WHERE id = $1").bind(id);
        let json: String = intent.fetch_one(self.state.pool()).await?;
        Ok(serde_json::from_str(&json)?)
    }

    pub(super) async fn hosts(&self, id: &str) -> Result<Vec<Host>> {
        let rows: Vec<(String, i64)> =
            query_as("SELECT location, made_by_write FROM write_folders WHERE write_id = $1")
                .bind(id)
                .fetch_all(self.state.pool())
                .await?;
        let host = |(location, made)| Host { location, made_by_write: made != 0 };
        Ok(rows.into_iter().map(host).collect())
    }

    /// The processes that have not yet let go of the files that a published write replaced.
    pub(super) async fn readers(&self, id: &str) -> Result<Vec<String>> {
        let readers = query_scalar("SELECT process_id FROM write_readers WHERE write_id = $1");
        Ok(readers.bind(id).fetch_all(self.state.pool()).await?)
    }

    /// Called before a hidden folder is made, so that none is ever unaccounted for.
    pub(super) async fn add_host(&self, id: &str, table: &str, host: &Host) -> Result<()> {
        let mut transaction = self.begin().await?;
        query(
            "INSERT INTO writes (id, table_name, phase, generation, intent) \
             VALUES ($1, $2, 'staging', 0, '') ON CONFLICT (id) DO NOTHING",
        )
        .bind(id)
        .bind(table)
        .execute(&mut *transaction)
        .await?;
        query(
            "INSERT INTO write_folders (write_id, location, made_by_write) VALUES ($1, $2, $3) \
               ON CONFLICT (write_id, location) DO NOTHING",
        )
        .bind(id)
        .bind(&host.location)
        .bind(i64::from(host.made_by_write))
        .execute(&mut *transaction)
        .await?;
        self.end(transaction).await
    }

    /// From here on, a crash stops none of the writes. Each intent is given with its write's id.
    pub(super) async fn commit(&self, writes: &[(&str, &Intent)]) -> Result<()> {
        let mut transaction = self.begin().await?;
        for &(id, intent) in writes {
            let table = intent.table_name().to_string();
            let generation: i64 =
                query_scalar(NEXT_GENERATION).bind(&table).fetch_one(&mut *transaction).await?;
            query(
                "INSERT INTO writes (id, table_name, phase, generation, intent) \
                 VALUES ($1, $2, 'committed', $3, $4) ON CONFLICT (id) DO UPDATE SET \
                 phase = excluded.phase, generation = excluded.generation, intent = excluded.intent",
            )
            .bind(id)
            .bind(table)
            .bind(generation)
            .bind(serde_json::to_string(intent)?)
            .execute(&mut *transaction)
            .await?;
            // Within the transaction, which a restart of the server would end along with the locks.
            self.confirm(Holder::Table, &intent.table_name().to_string()).await?;
            self.confirm(Holder::Write, id).await?;
        }
        self.end(transaction).await
    }

    pub(super) async fn mark_undoing(&self, ids: &[&str]) -> Result<()> {
        let mut transaction = self.begin().await?;
        for &id in ids {
            let mark =
                query("UPDATE writes SET phase = 'undoing' WHERE id = $1 AND phase = 'committed'");
            mark.bind(id).execute(&mut *transaction).await?;
        }
        self.end(transaction).await
    }

    /// Opens the table to readers. Any process might still be reading files that were replaced.
    pub(super) async fn mark_published(&self, id: &str, intent: &Intent) -> Result<()> {
        let mut transaction = self.begin().await?;
        let mark = query("UPDATE writes SET phase = 'published' WHERE id = $1");
        mark.bind(id).execute(&mut *transaction).await?;
        if let Some(Mark { name, new_value, .. }) = &intent.mark {
            let update = query("UPDATE write_marks SET value = $2 WHERE name = $1");
            update.bind(name).bind(new_value).execute(&mut *transaction).await?;
        }
        if !intent.replaced.is_empty() {
            query("INSERT INTO write_readers (write_id, process_id) SELECT $1, id FROM processes")
                .bind(id)
                .execute(&mut *transaction)
                .await?;
        }
        self.end(transaction).await
    }

    pub(super) async fn release(&self, id: &str, process_id: &str) -> Result<()> {
        let mut transaction = self.begin().await?;
        let release = query("DELETE FROM write_readers WHERE write_id = $1 AND process_id = $2");
        release.bind(id).bind(process_id).execute(&mut *transaction).await?;
        self.end(transaction).await
    }

    pub(super) async fn forget(&self, id: &str) -> Result<()> {
        let mut transaction = self.begin().await?;
        query("DELETE FROM writes WHERE id = $1").bind(id).execute(&mut *transaction).await?;
        self.end(transaction).await
    }

    async fn begin(&self) -> Result<Transaction<'static, Any>> {
        self.faults.step().map_err(sqlx::Error::Io)?;
        Ok(self.state.begin().await?)
    }

    async fn end(&self, transaction: Transaction<'static, Any>) -> Result<()> {
        transaction.commit().await?;
        Ok(self.faults.step().map_err(sqlx::Error::Io)?)
    }
}
