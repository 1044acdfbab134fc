//! The tables that hold the rows of materialized views, which are also the list of those views.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;
use nyala_catalog::{Column, Database, FileFormat, Layout, Owner, Partition, Table, TableName};
use nyala_optimizer::Materialization;
use nyala_storage::{DataFile, Disposal, Snapshot};
use nyala_types::{Type, Value};
use parking_lot::Mutex;

use crate::session::SERVER_USER;
use crate::{Engine, Result};

/// Only those with privileges on the whole server can reach it.
pub(crate) const DATABASE: &str = "nyala_views";
/// Of a view: the name of its store.
pub(crate) const STORE_PROPERTY: &str = "nyala.view.store";
/// Of a store: its view, the tables that this reads, and the options that it was made under.
const VIEW_PROPERTY: &str = "nyala.store.view";
const TABLES_PROPERTY: &str = "nyala.store.tables";
/// The view has it too, in case its store is lost.
pub(crate) const OPTIONS_PROPERTY: &str = "nyala.store.options";
/// Each release gives the parts other names.
const RELEASE_PROPERTY: &str = "nyala.store.release";
const RELEASE: &str = env!("CARGO_PKG_VERSION");
/// Of a part, once it is written: the size of its files. So none is taken for empty that has lost them.
const BYTES_PROPERTY: &str = "nyala.part.bytes";
const PART_KEY: &str = "part";
/// A view that another coordinator has made may go unused for so long.
const MAX_AGE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct Store {
    pub name: TableName,
    pub view: TableName,
    pub tables: Vec<String>,
    /// As `QueryOptions::meaning` gives them.
    pub options: String,
}

impl Store {
    pub fn new(view: &TableName, definition: &Materialization, options: String) -> Self {
        let name = TableName {
            database: DATABASE.to_owned(),
            table: format!("v_{:032x}", rand::random::<u128>()),
        };
        Self { name, view: view.clone(), tables: Vec::new(), options }.reading(definition)
    }

    pub fn reading(self, definition: &Materialization) -> Self {
        Self {
            tables: definition.tables().map(|table| table.name.to_string()).unique().collect(),
            ..self
        }
    }

    fn of(table: &Table) -> Option<Self> {
        let (database, view) = table.property(VIEW_PROPERTY)?.split_once('.')?;
        Some(Self {
            name: table.name.clone(),
            view: TableName { database: database.to_owned(), table: view.to_owned() },
            tables: table.property(TABLES_PROPERTY)?.split(',').map(str::to_owned).collect(),
            options: table.property(OPTIONS_PROPERTY).unwrap_or_default().to_owned(),
        })
    }

    /// Whether the table has the columns and properties that [`Self::shape`] gives.
    pub fn suits(&self, table: &Table, definition: &Materialization) -> bool {
        table.data_columns().iter().map(|column| &column.ty).eq(&definition.stored_types())
            && table.property(RELEASE_PROPERTY) == Some(RELEASE)
            && Self::of(table).is_some_and(|stored| stored.tables == self.tables)
    }

    pub fn shape(&self, table: &mut Table, definition: &Materialization) {
        let named = definition
            .stored_types()
            .into_iter()
            .enumerate()
            .map(|(at, ty)| (format!("c{at}"), ty));
        let columns = named.chain([(PART_KEY.to_owned(), Type::String)]);
        table.columns = columns.map(|(name, ty)| Column { name, ty, comment: None }).collect();
        table.partition_key_count = 1;
        let properties = [
            (VIEW_PROPERTY, self.view.to_string()),
            (TABLES_PROPERTY, self.tables.join(",")),
            (OPTIONS_PROPERTY, self.options.clone()),
            (RELEASE_PROPERTY, RELEASE.to_owned()),
        ];
        let given = properties.into_iter().filter(|(_, value)| !value.is_empty());
        table.properties.extend(given.map(|(key, value)| (key.to_owned(), value)));
    }

    pub async fn create(&self, engine: &Engine, definition: &Materialization) -> Result<()> {
        let (catalog, owner) = (&engine.catalog, Owner::user(SERVER_USER));
        let database = Database {
            name: DATABASE.to_owned(),
            comment: Some("The rows of materialized views".to_owned()),
            location: catalog.database_location(DATABASE),
            owner: owner.clone(),
            ..Database::default()
        };
        match catalog.create_database(database.clone()).await {
            Ok(()) | Err(nyala_catalog::Error::DatabaseExists(_)) => {}
            Err(error) => return Err(error.into()),
        }
        let location =
            catalog.database(DATABASE).await?.unwrap_or(database).table_location(&self.name.table);
        let layout = Layout { location, format: FileFormat::Parquet, ..Layout::default() };
        let mut table = Table { name: self.name.clone(), layout, owner, ..Table::default() };
        self.shape(&mut table, definition);
        engine.storage.create_table(table).await?;
        engine.views.reload(engine).await.map(drop)
    }

    pub fn attach_to(&self, view: &mut Table) {
        view.properties.insert(STORE_PROPERTY.to_owned(), self.name.table.clone());
        view.properties.remove(OPTIONS_PROPERTY);
        if !self.options.is_empty() {
            view.properties.insert(OPTIONS_PROPERTY.to_owned(), self.options.clone());
        }
    }

    /// Notes the sizes of parts that have just been written.
    pub async fn seal(&self, engine: &Engine, parts: &HashSet<&Value>) -> Result<()> {
        let is_new = |partition: &Partition| parts.contains(&partition.values[0]);
        let new = |table: &Table| table.partitions.iter().positions(is_new).collect();
        let stored = engine.storage.snapshot(&self.name, &new).await?;
        let sizes = sizes_of_parts(&stored);
        engine.catalog.table_to_change(&self.name, &is_new).await?;
        let note = |table: &mut Table| {
            for partition in table.partitions.iter_mut().filter(|it| is_new(it)) {
                let bytes = sizes.get(&partition.values[0]).unwrap_or(&0);
                partition.properties.insert(BYTES_PROPERTY.to_owned(), bytes.to_string());
            }
            Result::<_>::Ok(())
        };
        engine.storage.alter_table(&self.name, note).await
    }

    /// `None` if it has been dropped, or its name now belongs to another.
    pub async fn view(&self, engine: &Engine) -> Result<Option<Arc<Table>>> {
        let view = engine.catalog.table(&self.view).await?;
        Ok(view.filter(|view| view.property(STORE_PROPERTY) == Some(&self.name.table)))
    }

    pub async fn remove(&self, engine: &Engine) -> Result<()> {
        engine.storage.drop_table_to(&self.name, Disposal::Purge).await?;
        engine.storage.column_cache.forget_table(&self.name);
        engine.views.reload(engine).await.map(drop)
    }
}

/// During an upgrade, two releases would otherwise keep dropping each other's parts.
pub(super) fn is_of_later_release(store: &Table) -> bool {
    let numbers = |text: &str| Vec::from_iter(text.split('.').map(|it| it.parse::<u32>().ok()));
    store.property(RELEASE_PROPERTY).is_some_and(|release| numbers(release) > numbers(RELEASE))
}

fn sizes_of_parts(stored: &Snapshot) -> HashMap<&Value, u64> {
    let sized =
        |file: &DataFile| Some((&stored.table.partitions[file.partition?].values[0], file.bytes));
    stored.files.iter().filter_map(sized).into_grouping_map().sum()
}

/// The names of those in a listing that have all their files.
pub(super) fn whole_parts(stored: &Snapshot) -> HashSet<&Value> {
    let sizes = sizes_of_parts(stored);
    let is_whole = |partition: &&Partition| {
        let noted = partition.properties.get(BYTES_PROPERTY).and_then(|it| it.parse().ok());
        noted == Some(*sizes.get(&partition.values[0]).unwrap_or(&0))
    };
    stored.table.partitions.iter().filter(is_whole).map(|it| &it.values[0]).collect()
}

/// For a view that has just been dropped. A store that stays is left to the background job.
pub(crate) async fn drop_stores_of(engine: &Arc<Engine>, view: &TableName) {
    for store in engine.views.recent(engine).await.iter().filter(|store| store.view == *view) {
        if matches!(store.view(engine).await, Ok(None)) {
            store.remove(engine).await.ok();
        }
    }
}

/// An old list does no harm, since a store is checked whenever it is used.
#[derive(Default)]
pub(crate) struct KnownViews(Mutex<Option<(Instant, Arc<[Store]>)>>);

impl KnownViews {
    pub(super) async fn reload(&self, engine: &Engine) -> Result<Arc<[Store]>> {
        let (catalog, started) = (&engine.catalog, Instant::now());
        let names = match catalog.table_names(DATABASE).await {
            Err(nyala_catalog::Error::NoSuchDatabase(_)) => Vec::new(),
            names => names?,
        };
        let tables =
            if names.is_empty() { Vec::new() } else { catalog.outlines(DATABASE, names).await? };
        let stores: Arc<[_]> = tables.iter().filter_map(|table| Store::of(table)).collect();
        let mut known = self.0.lock();
        if known.as_ref().is_none_or(|(read, _)| *read <= started) {
            *known = Some((started, Arc::clone(&stores)));
        }
        Ok(stores)
    }

    /// Only the first call waits for the metastore.
    pub(super) async fn recent(&self, engine: &Arc<Engine>) -> Arc<[Store]> {
        let known = self.0.lock().as_mut().map(|(read, stores)| {
            let is_old = read.elapsed() > MAX_AGE;
            *read = if is_old { Instant::now() } else { *read };
            (is_old, Arc::clone(stores))
        });
        let Some((is_old, stores)) = known else {
            self.0.lock().get_or_insert_with(|| (Instant::now(), Arc::default()));
            return self.reload(engine).await.unwrap_or_default();
        };
        if is_old {
            let engine = Arc::clone(engine);
            tokio::spawn(async move { engine.views.reload(&engine).await.map(drop) });
        }
        stores
    }
}
