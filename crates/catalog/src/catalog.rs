//! Looks tables up through a cache, and changes them without losing concurrent changes.
//!
//! A cached table is used only after the metastore confirms its revision, so there is nothing to
//! refresh. Only while the metastore cannot be reached do readers get what was last known.
//! The partitions of every table that leaves here are in the order of their values.

mod lookup;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use nyala_state::StateStore;
use parking_lot::Mutex;

use crate::{
    ACCURACY_PROPERTY, Database, Error, Metastore, Owner, Partition, Result, StateMetastore,
    StatisticsByPartition, Table, TableChange, TableId, TableName, Versioned,
};

pub const DEFAULT_DATABASE: &str = "default";

#[derive(Debug)]
pub struct Catalog {
    metastore: Box<dyn Metastore>,
    warehouse: String,
    tables: Mutex<HashMap<TableName, Versioned>>,
    /// Held while a table is loaded, so that those who want it too wait for that load.
    loads: Mutex<HashMap<TableName, Weak<tokio::sync::Mutex<()>>>>,
    /// Names that were asked for in vain, as the first parts of a column's path are.
    missing_tables: Mutex<HashSet<TableName>>,
    databases: Mutex<HashMap<String, Database>>,
    /// By database, for those that have been listed.
    table_names: Mutex<HashMap<String, Vec<String>>>,
}

impl Catalog {
    /// The catalog kept in the state store. `warehouse` is the location under which new databases
    /// go, and that of the default database.
    pub async fn open(state: StateStore, warehouse: &str) -> Result<Arc<Self>> {
        Self::over(Box::new(StateMetastore::new(state)), warehouse).await
    }

    pub async fn over(metastore: Box<dyn Metastore>, warehouse: &str) -> Result<Arc<Self>> {
        let catalog = Self::without_default_database(metastore, warehouse);
        if catalog.database(DEFAULT_DATABASE).await?.is_none() {
            let default = Database {
                name: DEFAULT_DATABASE.to_owned(),
                comment: Some("Default Hive database".to_owned()),
                location: catalog.warehouse.clone(),
                owner: Owner { name: "public".to_owned(), is_role: true },
                ..Database::default()
            };
            match catalog.create_database(default).await {
                Ok(()) | Err(Error::DatabaseExists(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(catalog)
    }

    /// For a node that has no say in where that database goes. A Hive Metastore has a warehouse of
    /// its own, which it uses if this one is empty.
    pub fn without_default_database(metastore: Box<dyn Metastore>, warehouse: &str) -> Arc<Self> {
        let warehouse = warehouse.trim_end_matches('/').to_owned();
        let (tables, loads, missing_tables, databases, table_names) = Default::default();
        Arc::new(Self {
            metastore,
            warehouse,
            tables,
            loads,
            missing_tables,
            databases,
            table_names,
        })
    }

    /// Whether Hive and Spark read and change these tables too.
    pub fn is_hive(&self) -> bool {
        self.metastore.is_hive()
    }

    pub(crate) fn metastore(&self) -> &dyn Metastore {
        &*self.metastore
    }

    /// Brings all that is cached up to date, a table at a time, so that it is recent when an outage
    /// comes. `pause` is awaited between them.
    pub async fn follow_changes<F: Future<Output = ()>>(
        &self,
        pause: impl Fn() -> F,
    ) -> Result<()> {
        // Its tables are polled while they are in use, and no longer.
        if self.is_hive() {
            return Ok(());
        }
        let databases = self.metastore.database_names().await?;
        self.databases.lock().retain(|name, _| databases.contains(name));
        self.table_names.lock().retain(|name, _| databases.contains(name));
        for name in databases {
            self.database(&name).await?;
            if self.table_names.lock().contains_key(&name) {
                self.table_names(&name).await?;
            }
            pause().await;
        }
        let mut tables: Vec<_> = self.tables.lock().keys().cloned().collect();
        tables.extend(self.missing_tables.lock().iter().cloned());
        for name in tables {
            self.versioned_table(&name).await?;
            pause().await;
        }
        Ok(())
    }

    /// Where a new database goes unless it names a location. Empty if the metastore chooses.
    pub fn database_location(&self, name: &str) -> String {
        if self.warehouse.is_empty() {
            String::new()
        } else {
            format!("{}/{name}.db", self.warehouse)
        }
    }

    /// In alphabetical order.
    pub async fn database_names(&self) -> Result<Vec<String>> {
        match self.metastore.database_names().await {
            Err(error) if error.is_outage() && !self.databases.lock().is_empty() => {
                Ok(sorted(self.databases.lock().keys().cloned().collect()))
            }
            found => found.map(sorted),
        }
    }

    pub async fn database(&self, name: &str) -> Result<Option<Database>> {
        let found = self.metastore.database(name).await;
        let mut known = self.databases.lock();
        match &found {
            Ok(Some(database)) => _ = known.insert(name.to_owned(), database.clone()),
            Ok(None) => _ = known.remove(name),
            Err(error) if error.is_outage() && known.contains_key(name) => {
                return Ok(known.get(name).cloned());
            }
            Err(_) => {}
        }
        found
    }

    pub async fn create_database(&self, database: Database) -> Result<()> {
        self.metastore.create_database(&database).await
    }

    /// Applies `change` as [`Self::update_table`] does. The name must stay.
    pub async fn update_database<E: From<Error>>(
        &self,
        name: &str,
        mut change: impl FnMut(&mut Database) -> Result<(), E>,
    ) -> Result<(), E> {
        loop {
            let old = self.database(name).await?;
            let old = old.ok_or_else(|| Error::NoSuchDatabase(name.to_owned()))?;
            let mut new = old.clone();
            change(&mut new)?;
            if self.metastore.change_database(&old, &new).await? {
                return Ok(());
            }
        }
    }

    /// Fails unless the database is empty.
    pub async fn drop_database(&self, name: &str) -> Result<()> {
        if name == DEFAULT_DATABASE {
            return Err(Error::DefaultDatabase);
        }
        self.metastore.drop_database(name).await
    }

    /// Tables and views, in alphabetical order; none if there is no such database.
    pub async fn table_names(&self, database: &str) -> Result<Vec<String>> {
        let found = self.metastore.table_names(database).await.map(sorted);
        let mut known = self.table_names.lock();
        match found {
            Ok(names) if self.databases.lock().contains_key(database) => {
                Ok(known.entry(database.to_owned()).insert_entry(names).get().clone())
            }
            Err(error) if error.is_outage() => known.get(database).cloned().ok_or(error),
            found => found,
        }
    }

    pub async fn create_table(&self, table: Table) -> Result<()> {
        self.create_table_with_id(&TableId::random(), table).await
    }

    /// For a caller that must be able to tell, after a crash, whether it made the table.
    pub async fn create_table_with_id(&self, id: &TableId, mut table: Table) -> Result<()> {
        table.settle_partitions(None)?;
        self.metastore.create_table(id, &table).await?;
        self.missing_tables.lock().remove(&table.name);
        Ok(())
    }

    /// Forgets the table, and leaves its files.
    pub async fn drop_table(&self, name: &TableName) -> Result<()> {
        self.metastore.drop_table(name).await?;
        self.tables.lock().remove(name);
        Ok(())
    }

    /// Applies `change` to the current table, and again to a newer one whenever another change gets
    /// in first. It may rename the table; its partition keys must stay. If it fails, nothing changes.
    pub async fn update_table<T, E: From<Error>>(
        &self,
        name: &TableName,
        mut change: impl FnMut(&mut Table) -> Result<T, E>,
    ) -> Result<T, E> {
        loop {
            let base = self.table_to_change(name, &|_| false).await?;
            let base = base.ok_or_else(|| Error::NoSuchTable(name.clone()))?;
            let mut table = Table::clone(&base.table);
            let output = change(&mut table)?;
            if self.replace(&base, table).await? {
                return Ok(output);
            }
        }
    }

    /// Keeps Hive from answering queries out of the statistics of the folders that hold these files.
    pub async fn note_changed_files(&self, name: &TableName, urls: &[&str]) -> Result<()> {
        if !self.is_hive() {
            return Ok(());
        }
        let around = urls.iter().flat_map(|url| url.match_indices('/').map(|(end, _)| &url[..end]));
        let folders: HashSet<_> = around.collect();
        let is_marked = |partition: &Partition| {
            partition.properties.contains_key(ACCURACY_PROPERTY)
                && folders.contains(&*partition.layout.location)
        };
        let Some(table) = self.table(name).await? else { return Ok(()) };
        if !table.properties.contains_key(ACCURACY_PROPERTY)
            && !table.partitions.iter().any(is_marked)
        {
            return Ok(());
        }
        let unmark = |table: &mut Table| {
            let marked = table.partitions.iter_mut().filter(|partition| is_marked(partition));
            marked.for_each(|partition| _ = partition.properties.remove(ACCURACY_PROPERTY));
            table.properties.remove(ACCURACY_PROPERTY);
            Ok(())
        };
        self.update_table(name, unmark).await
    }

    pub async fn partition_statistics(&self, id: &TableId) -> Result<StatisticsByPartition> {
        self.metastore.partition_statistics(id).await
    }

    /// They count once their partitions are marked with `has_incremental_statistics`.
    pub async fn save_partition_statistics(
        &self,
        id: &TableId,
        statistics: &StatisticsByPartition,
    ) -> Result<()> {
        self.metastore.save_partition_statistics(id, statistics).await
    }

    /// False if the table is no longer `base`.
    async fn replace(&self, base: &Versioned, mut table: Table) -> Result<bool> {
        let old = &*base.table;
        table.settle_partitions(Some(old))?;
        if table == *old {
            // A process that made this change, and died, may not have told the others.
            return self.metastore.refresh(Some(&old.name)).await.map(|()| true);
        }
        let written = table.partitions.iter().filter(|new| old.partition(&new.values) != Some(new));
        let removed = old.partitions.iter().filter(|old| table.partition(&old.values).is_none());
        let change = TableChange {
            table: &table,
            written: written.collect(),
            removed: removed.map(|partition| old.partition_name(&partition.values)).collect(),
        };
        let Some(revision) = self.metastore.change_table(base, change).await? else {
            return Ok(false);
        };
        self.tables.lock().remove(&old.name);
        self.remember(Versioned { revision, table: Arc::new(table) });
        Ok(true)
    }
}

/// Sorted here, because the databases' collations differ.
fn sorted(mut names: Vec<String>) -> Vec<String> {
    names.sort();
    names
}
