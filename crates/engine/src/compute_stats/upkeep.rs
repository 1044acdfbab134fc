//! Statistics that look after themselves: which tables are in use, and whether theirs are current.
//!
//! When to look, and when to compute, is up to the job that calls [`StatisticsUpkeep`].

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use itertools::Itertools;
use nyala_catalog::{
    AutomaticStatistics, Column, Findings, Layout, Standing, Table, TableKind, TableName,
};
use nyala_history::now_micros;
use nyala_physical::signature_of;
use nyala_state::{Lock, StateStore};
use nyala_storage::Snapshot;
use parking_lot::Mutex;

use super::{automatic, total_bytes};
use crate::definition::quoted_name;
use crate::session::{CloseOnDrop, SERVER_USER};
use crate::statement::StatementContext;
use crate::{Access, Engine, Result};

const MAX_UNSHARED_USES: usize = 100_000;
const QUEUE_CHECK_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AutoStats {
    Off,
    #[default]
    On,
    /// They are written to the metastore too.
    Shared,
}

pub(crate) struct Upkeep {
    pub(super) mode: AutoStats,
    pub(super) store: AutomaticStatistics,
    /// Since they were last written down. A table's own use has an empty column.
    uses: Mutex<BTreeSet<(TableName, String)>>,
}

impl Upkeep {
    pub fn new(mode: AutoStats, state: StateStore) -> Self {
        Self { mode, store: AutomaticStatistics::new(state), uses: Mutex::default() }
    }

    pub fn note_use<'a>(&self, table: &TableName, columns: impl Iterator<Item = &'a str>) {
        let mut uses = self.uses.lock();
        if self.mode != AutoStats::Off && uses.len() < MAX_UNSHARED_USES {
            uses.extend(columns.chain([""]).map(|column| (table.clone(), column.to_owned())));
        }
    }

    pub async fn findings(&self, table: &Table) -> Option<Arc<Findings>> {
        if self.mode == AutoStats::Off { None } else { self.store.recent(table).await }
    }

    /// The table with the statistics that plans go by.
    pub async fn applied(&self, table: &Arc<Table>) -> Arc<Table> {
        let mut table = Arc::clone(table);
        if self.mode != AutoStats::Off
            && let Ok(Standing { findings: Some(findings), .. }) = self.store.current(&table).await
        {
            findings.apply(Arc::make_mut(&mut table));
        }
        table
    }
}

pub(super) async fn all_files(engine: &Engine, name: &TableName) -> Result<Arc<Snapshot>> {
    Ok(engine.storage.snapshot(name, &|table| (0..table.partitions.len()).collect()).await?)
}

/// Of all that decides which rows the table's files hold.
pub(super) fn format_digest(table: &Table) -> i64 {
    let is_for_reading = |key: &&String| {
        ["skip.", "serialization.", "avro.", "parquet."].iter().any(|it| key.starts_with(it))
    };
    let properties = Vec::from_iter(table.properties.iter().filter(|(key, _)| is_for_reading(key)));
    let odd = table.partitions.iter().filter(|it| it.layout.format != table.layout.format);
    let formats = BTreeSet::from_iter(
        odd.map(|it| (table.partition_name(&it.values), it.layout.format.name())),
    );
    let Layout { format, serde_properties, .. } = &table.layout;
    signature_of((table.created_unix_seconds, format.name(), serde_properties, properties, formats))
        .cast_signed()
}

/// Also changes when a file or a partition comes, goes or is replaced, but not with the table's name.
pub(super) fn digest(snapshot: &Snapshot) -> i64 {
    let table = &snapshot.table;
    let files = snapshot.files.iter().map(|file| {
        let partition = file.partition.map(|at| table.partition_name(&table.partitions[at].values));
        let latest = file.deletes.as_deref().unwrap_or(file);
        (partition, latest.url.rsplit('/').next(), latest.bytes, latest.modified_micros)
    });
    let files = Vec::from_iter(files.sorted_unstable());
    signature_of((format_digest(table), files, table.partitions.len() as u64)).cast_signed()
}

/// A table whose statistics are out of date.
pub struct Outdated {
    pub(super) snapshot: Arc<Snapshot>,
    pub(super) standing: Standing,
    /// Those that queries have read.
    pub(super) columns: Vec<Column>,
    /// Of its files.
    pub digest: i64,
}

/// The engine's side of the job.
pub struct StatisticsUpkeep(Arc<Engine>);

impl StatisticsUpkeep {
    /// `None` where there is no such job.
    pub fn of(engine: &Arc<Engine>) -> Option<Self> {
        (engine.upkeep.mode != AutoStats::Off && engine.is_coordinator())
            .then(|| Self(Arc::clone(engine)))
    }

    /// Tells whichever coordinator has the job what this one's statements have used.
    pub async fn share_uses(&self) -> Result<()> {
        let upkeep = &self.0.upkeep;
        let uses = Vec::from_iter(std::mem::take(&mut *upkeep.uses.lock()));
        if !uses.is_empty()
            && let Err(error) = upkeep.store.note_uses(&uses, now_micros()).await
        {
            upkeep.uses.lock().extend(uses);
            return Err(error.into());
        }
        Ok(())
    }

    /// `None` if another process has the job. It is free again when that one ends.
    pub async fn try_lease(&self) -> Result<Option<Lock>> {
        Ok(self.0.state.try_lock("automatic statistics").await?)
    }

    /// Each with the microseconds since 1970 at which it was last used.
    pub async fn used_tables(&self) -> Result<Vec<(TableName, i64)>> {
        Ok(self.0.upkeep.store.used_tables().await?)
    }

    /// Until it is used again.
    pub async fn stop_watching(&self, name: &TableName) -> Result<()> {
        Ok(self.0.upkeep.store.forget_uses(name).await?)
    }

    pub fn is_idle(&self) -> bool {
        self.0
            .registry
            .lock()
            .unrecorded()
            .iter()
            .all(|query| query.origin.identity.user == SERVER_USER)
    }

    /// Lists the table's files. `None` if there is nothing to do.
    pub async fn survey(&self, name: &TableName) -> Result<Option<Outdated>> {
        let Engine { catalog, upkeep, .. } = &*self.0;
        let has_files = |table: &Table| {
            !matches!(table.kind, TableKind::View { .. })
                && table.unsupported_reason().is_none()
                && table.has_files()
        };
        if !catalog.table(name).await?.is_some_and(|table| has_files(&table)) {
            upkeep.store.forget(name, None).await?;
            return self.stop_watching(name).await.map(|()| None);
        }
        let snapshot = all_files(&self.0, name).await?;
        let (table, digest) = (&snapshot.table, digest(&snapshot));
        let (standing, used) =
            (upkeep.store.current(table).await?, upkeep.store.used_columns(name).await?);
        let is_wanted = |column: &&Column| !column.ty.is_nested() && used.contains(&column.name);
        let columns: Vec<_> = table.data_columns().iter().filter(is_wanted).cloned().collect();
        let is_current = match (&standing.findings, table.statistics.row_count) {
            _ if standing.held_digest == Some(digest) => true,
            (Some(found), _) => {
                let is_known = |column: &Column| {
                    found.whole.columns.get(&column.name).is_some_and(|it| it.ty == column.ty)
                };
                found.digest == digest && columns.iter().all(is_known)
            }
            (None, None) => snapshot.files.is_empty(),
            // Another program has computed them.
            (None, Some(_)) => {
                standing.held_digest.is_none()
                    && table.statistics.file_bytes == total_bytes(&snapshot)
                    && columns
                        .iter()
                        .all(|column| table.statistics.columns.contains_key(&column.name))
            }
        };
        Ok((!is_current).then_some(Outdated { snapshot, standing, columns, digest }))
    }

    /// False if it gave way to a query that waits for memory. Dropping the future stops it.
    pub async fn refresh(&self, outdated: Outdated) -> Result<bool> {
        if self.has_a_queue().await {
            return Ok(false);
        }
        let (engine, name) = (Arc::clone(&self.0), outdated.snapshot.table.name.clone());
        let query = Arc::new(
            engine.own_query(&format!("COMPUTE STATS {}", quoted_name(&name)), automatic::POOL),
        );
        {
            let mut trail = query.origin.trail.lock();
            (trail.kind, trail.tables, trail.is_audited) = ("COMPUTE STATS", [name].into(), true);
        }
        let running = Arc::clone(&query);
        let work = async move {
            let access = Access::of_server(&engine, Arc::clone(&running.origin.trail));
            automatic::run(&StatementContext::new(access, &running)?, &running, outdated).await
        };
        self.0.launch(Arc::clone(&query), work.boxed())?;
        let _abandoned = CloseOnDrop(Some(&query));
        while tokio::time::timeout(QUEUE_CHECK_INTERVAL, query.ended()).await.is_err() {
            if self.has_a_queue().await {
                return Ok(false);
            }
        }
        query.ready().await.map(|()| true)
    }

    /// Those that wait for a slot in their own pool would gain nothing.
    async fn has_a_queue(&self) -> bool {
        self.0.resource_pools_of_cluster().await.iter().any(|pool| {
            let has_a_slot = pool.max_running.is_none_or(|most| (pool.running.len() as u64) < most);
            pool.name != automatic::POOL && !pool.queued.is_empty() && has_a_slot
        })
    }
}

/// What the console shows of a table's statistics.
#[derive(Debug, serde::Serialize)]
pub struct TableOverview {
    pub name: String,
    pub format: &'static str,
    pub column_count: usize,
    pub partition_count: usize,
    pub row_count: Option<u64>,
    /// Of the files that were counted.
    pub file_bytes: Option<u64>,
    pub measured_columns: Vec<String>,
    /// `None` unless they are automatic.
    pub computed_micros: Option<i64>,
}

impl Access {
    /// `None` if there is no such table, or the user may not see its statistics.
    pub async fn table_overview(&self, name: &TableName) -> Result<Option<TableOverview>> {
        let Some(table) = self.engine.catalog.table(name).await? else { return Ok(None) };
        if !self.sees_all_of(&table).await? {
            return Ok(None);
        }
        let findings = self.engine.upkeep.findings(&table).await;
        let statistics = findings
            .as_ref()
            .map_or_else(|| table.statistics.clone(), |it| it.statistics_of(&table));
        Ok(Some(TableOverview {
            name: name.to_string(),
            format: if matches!(table.kind, TableKind::View { .. }) {
                "VIEW"
            } else {
                table.layout.format.name()
            },
            column_count: table.declared_columns().len(),
            partition_count: table.partitions.len(),
            row_count: statistics.row_count,
            file_bytes: statistics.row_count.map(|_| statistics.file_bytes),
            measured_columns: statistics.columns.into_keys().collect(),
            computed_micros: findings.map(|it| it.computed_micros),
        }))
    }
}
