//! A Hive Metastore, which Hive, Spark and Impala change too. `docs/metastore.md` is the manual.
//!
//! nyala moves and deletes files by its own protocol, so no call here lets the metastore do that.

mod calls;
mod change;
mod client;
mod entry;
mod functions;
mod layout;
mod ledger;
mod load;
mod partitions;
mod reading;
mod security;
mod spark;
mod statistics;
mod thrift;
mod transport;
mod types;
mod writing;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use nyala_state::StateStore;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use self::change::Steps;
use self::client::{Client, failed};
use self::entry::Entry;
use self::ledger::Ledger;
use self::reading::{database_of, table_of};
pub use self::security::HiveSecurity;
pub use self::transport::parse_hive_addresses;
use crate::{
    Database, Demand, Error, Function, FunctionName, Metastore, Result, Revision,
    StatisticsByPartition, Table, TableChange, TableId, TableName, Versioned,
};

const VIEW: &str = "VIRTUAL_VIEW";
const EXTERNAL_TABLE: &str = "EXTERNAL_TABLE";

const COMMENT: &str = "comment";
const EXTERNAL: &str = "EXTERNAL";
const SORT_COLUMNS: &str = "sort.columns";
const DDL_TIME: &str = "transient_lastDdlTime";
const ID: &str = "nyala.id";
const CONSTRAINTS: &str = "nyala.constraints";
/// The former folder of a renamed table whose partitions may still point there.
const MOVED_FROM: &str = "nyala.moved_from";

const TABLES_POLLED_AT_ONCE: usize = 2;
/// Names that were asked for in vain are forgotten each time that there are this many more.
const TIDY_EVERY_TABLES: usize = 1000;
/// No load gives it, so the next lookup takes the table as the metastore has stored it.
const UNCONFIRMED_VERSION: i64 = 0;

#[derive(Clone, Debug)]
pub struct HiveConfig {
    /// Each `HOST:PORT`.
    addresses: Vec<String>,
    user: String,
    security: Option<HiveSecurity>,
    is_read_only: bool,
    timing: Timing,
}

impl HiveConfig {
    pub fn new(addresses: Vec<String>, user: String, is_read_only: bool) -> Self {
        let timing = Timing {
            connect: Duration::from_secs(3),
            ticket: Duration::from_secs(10),
            call: Duration::from_secs(600),
            patience: Duration::from_secs(2),
            probe: Duration::from_millis(250),
            max_age: Duration::from_secs(4),
            poll: Duration::from_secs(2),
            in_use: Duration::from_secs(60),
        };
        Self { addresses, user, security: None, is_read_only, timing }
    }

    pub fn with_security(self, security: Option<HiveSecurity>) -> Self {
        Self { security, ..self }
    }
}

#[derive(Clone, Copy, Debug)]
struct Timing {
    connect: Duration,
    /// Enough for the Kerberos library to pass over a KDC that is silent.
    ticket: Duration,
    call: Duration,
    /// How long a read goes on before nyala checks that the metastore is alive.
    patience: Duration,
    /// How long a metastore that is thought to be down gets to show that it is not.
    probe: Duration,
    /// How long another program's change may go unseen.
    max_age: Duration,
    poll: Duration,
    /// How long a table is polled after its last use.
    in_use: Duration,
}

pub struct HiveMetastore {
    client: Arc<Client>,
    ledger: Ledger,
    entries: Mutex<HashMap<TableName, Arc<Entry>>>,
    polling_places: Arc<Semaphore>,
}

impl fmt::Debug for HiveMetastore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.client.config.fmt(f)
    }
}

impl HiveMetastore {
    /// It connects when it is first used, on the runtime that is current now.
    pub fn new(config: HiveConfig, state: StateStore) -> Self {
        Self {
            client: Client::new(config),
            ledger: Ledger(state),
            entries: Mutex::default(),
            polling_places: Arc::new(Semaphore::new(TABLES_POLLED_AT_ONCE)),
        }
    }

    fn entry(&self, name: &TableName) -> Arc<Entry> {
        let mut entries = self.entries.lock();
        if !entries.contains_key(name) && entries.len().is_multiple_of(TIDY_EVERY_TABLES) {
            entries.retain(|_, entry| Arc::strong_count(entry) > 1 || entry.known().is_some());
        }
        let new = || Entry::new(Arc::clone(&self.client), name.clone());
        Arc::clone(entries.entry(name.clone()).or_insert_with(new))
    }

    /// Makes a change, which every coordinator then sees: even one that fails may have had effects.
    async fn changing(
        &self,
        names: &[&TableName],
        partitions: &[String],
        change: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        self.ledger.confirm_locks().await?;
        let mut outcome = change.await;
        for name in names {
            self.entry(name).invalidate(partitions);
            outcome = outcome.and(self.ledger.count_change(Some(name)).await);
        }
        outcome
    }
}

#[async_trait]
impl Metastore for HiveMetastore {
    fn is_hive(&self) -> bool {
        true
    }

    async fn database_names(&self) -> Result<Vec<String>> {
        self.client.database_names().await
    }

    async fn database(&self, name: &str) -> Result<Option<Database>> {
        Ok(self.client.database(name).await?.as_ref().map(database_of))
    }

    async fn create_database(&self, database: &Database) -> Result<()> {
        let mut raw = thrift::Database::default();
        writing::change_database(&mut raw, &Database::default(), database);
        self.client.create_database(&raw).await
    }

    async fn change_database(&self, old: &Database, new: &Database) -> Result<bool> {
        let current = self.client.database(&old.name).await?;
        let Some(mut raw) = current.filter(|raw| database_of(raw) == *old) else {
            return Ok(false);
        };
        writing::change_database(&mut raw, old, new);
        self.client.alter_database(&raw).await?;
        // Hive 2 takes a new comment without a word, and keeps the old one.
        if new.comment != old.comment
            && self.database(&old.name).await?.is_some_and(|now| now.comment == old.comment)
        {
            return Err(failed("alter_database", "it kept the old comment"));
        }
        Ok(true)
    }

    async fn drop_database(&self, name: &str) -> Result<()> {
        self.client.drop_database(name).await
    }

    async fn table_names(&self, database: &str) -> Result<Vec<String>> {
        self.client.table_names(database).await
    }

    async fn function_names(&self, database: &str) -> Result<Vec<String>> {
        self.client.function_names(database).await
    }

    async fn function(&self, name: &FunctionName) -> Result<Option<Function>> {
        self.client.function(name).await
    }

    async fn put_function(&self, function: &Function, replaces: bool) -> Result<bool> {
        self.client.put_function(function, replaces).await
    }

    async fn drop_function(&self, name: &FunctionName) -> Result<()> {
        self.client.drop_function(name).await
    }

    async fn revision(&self, name: &TableName, demand: Demand<'_>) -> Result<Option<Revision>> {
        let entry = self.entry(name);
        match self.ledger.changes(name).await {
            Ok(count) => entry.note_changes(count),
            // Then no coordinator can change anything.
            Err(error) if error.is_outage() => {}
            Err(error) => return Err(error),
        }
        let Some(known) = entry.look_up(demand).await? else { return Ok(None) };
        entry.keep_polling(&self.polling_places);
        Ok(Some(known.versioned.revision.clone()))
    }

    async fn table(&self, name: &TableName) -> Result<Option<Versioned>> {
        Ok(self.entry(name).known().map(|known| known.versioned.clone()))
    }

    async fn outlines(&self, database: &str, names: &[String]) -> Result<Option<Vec<Table>>> {
        let mut tables = Vec::new();
        for batch in names.chunks(calls::BATCH) {
            tables.extend(self.client.tables(database, batch).await?.iter().map(table_of));
        }
        Ok(Some(tables))
    }

    fn invalidate(&self, name: &TableName) {
        self.entry(name).invalidate(&[]);
    }

    async fn refresh(&self, name: Option<&TableName>) -> Result<()> {
        match name {
            Some(name) => self.invalidate(name),
            None => self.entries.lock().values().for_each(|entry| entry.invalidate(&[])),
        }
        self.ledger.count_change(name).await
    }

    async fn create_table(&self, id: &TableId, table: &Table) -> Result<()> {
        let raw = writing::new_table(id, table)?;
        let create = async {
            self.client.create_table(&raw).await?;
            let partitions = Vec::from_iter(&table.partitions);
            let added = change::add_partitions(&self.client, (&raw, table), &partitions).await;
            if added.is_err() {
                self.client.drop_table(&table.name).await?;
            }
            added
        };
        self.changing(&[&table.name], &[], create).await
    }

    async fn change_table(
        &self,
        base: &Versioned,
        change: TableChange<'_>,
    ) -> Result<Option<Revision>> {
        let (old_name, new_name, id) = (&base.table.name, &change.table.name, &base.revision.id);
        let known =
            self.entry(old_name).known().filter(|it| it.versioned.revision == base.revision);
        let Some(known) = known else { return Ok(None) };
        base.table.check_changeable()?;
        let steps = Steps::plan(&known, &change)?;
        if new_name == old_name {
            self.changing(&[old_name], &steps.touched(), steps.carry_out(&self.client)).await?;
        } else if self.client.table(new_name).await?.is_some() {
            return Err(Error::TableExists(new_name.clone()));
        } else {
            self.changing(&[old_name, new_name], &[], steps.carry_out(&self.client)).await?;
            // Loading it moves its partitions.
            self.entry(new_name).look_up(Demand::RECENT).await?;
        }

        let unmarked = change.written.iter().filter(|new| {
            let old = base.table.partition(&new.values);
            old.is_some_and(|old| old.has_incremental_statistics && !new.has_incremental_statistics)
        });
        let unmarked = unmarked.map(|partition| base.table.partition_name(&partition.values));
        let forgotten = Vec::from_iter(unmarked.chain(change.removed.iter().cloned()));
        self.ledger.forget_partitions(id, &forgotten).await?;
        Ok(Some(Revision { id: id.clone(), version: UNCONFIRMED_VERSION }))
    }

    async fn drop_table(&self, name: &TableName) -> Result<()> {
        let known = self.entry(name).known();
        self.changing(&[name], &[], self.client.drop_table(name)).await?;
        match known {
            Some(known) => self.ledger.forget_table(&known.versioned.revision.id).await,
            None => Ok(()),
        }
    }

    async fn partition_statistics(&self, id: &TableId) -> Result<StatisticsByPartition> {
        self.ledger.partition_statistics(id).await
    }

    async fn save_partition_statistics(
        &self,
        id: &TableId,
        statistics: &StatisticsByPartition,
    ) -> Result<()> {
        self.ledger.save_partition_statistics(id, statistics).await
    }
}

#[cfg(test)]
mod tests;
