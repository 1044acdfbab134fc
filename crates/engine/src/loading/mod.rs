//! Loading JSON events: those that a job has read from Kafka, and those that a client has posted.
//!
//! A job's offsets are a mark of its write, so they move with the rows or not at all, and a coordinator
//! that has lost the job can commit nothing.

mod listing;
mod posted;
pub(crate) mod statements;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use itertools::Itertools;
use nyala_catalog::{
    Column, FileFormat, LoadJob, LoadPosition, LoadStatus, Table, TableKind, TableName, Versioned,
};
use nyala_history::now_micros;
use nyala_state::Lock;
use nyala_storage::{Events, Mark, decode_events};
use nyala_types::{Field, Type, Value};
use tokio::task::block_in_place;

pub use self::listing::LoadRow;
pub use self::posted::LoadReport;
use crate::rows::Rows;
use crate::statement::StatementContext;
use crate::{Access, Engine, Error, Query, Result, planning, write};

const POOL: &str = "root.loads";
const BATCH_EVENTS: usize = 250_000;
/// An event is given a place for each column, however short it is.
const BATCH_VALUES: usize = 4_000_000;
const REJECT_COLUMNS: [(&str, Type); 6] = [
    ("job", Type::String),
    ("kafka_partition", Type::Int),
    ("kafka_offset", Type::BigInt),
    ("rejected_at", Type::Timestamp),
    ("reason", Type::String),
    ("event", Type::String),
];

#[derive(Debug)]
pub struct Event {
    pub partition: i32,
    pub offset: i64,
    /// Or else why there is none.
    pub json: Result<Bytes, String>,
}

/// The engine's side of the load jobs.
pub struct Loader(Arc<Engine>);

impl Loader {
    /// `None` on a node that runs none.
    pub fn of(engine: &Arc<Engine>) -> Option<Self> {
        (engine.is_coordinator() && !engine.is_read_only).then(|| Self(Arc::clone(engine)))
    }

    pub async fn jobs(&self) -> Result<Vec<LoadJob>> {
        let jobs = self.0.load_jobs.all().await?;
        *self.0.known_loads.lock() = jobs.iter().map(LoadRow::of).collect();
        Ok(jobs)
    }

    /// `None` if another process runs the job. It is free again when that one ends.
    pub async fn try_lease(&self, job: &LoadJob) -> Result<Option<Lock>> {
        Ok(self.0.state.try_lock(&lease_name(job)).await?)
    }

    /// After all that was committed, even by a process that has died since. `None` if the job is to stop.
    pub async fn position(&self, job: &LoadJob) -> Result<Option<LoadPosition>> {
        let is_same = |now: &LoadJob| now.id == job.id && now.definition == job.definition;
        let is_active = self.jobs().await?.iter().any(|now| is_same(now) && !now.is_paused);
        let mark = self.0.storage.settled_mark(&job.definition.table, &job.id).await?;
        Ok(mark.filter(|_| is_active).map(|mark| LoadPosition::of_mark(&mark)).transpose()?)
    }

    /// About the most that a batch should have.
    pub async fn batch_events(&self, job: &LoadJob) -> Result<usize> {
        let columns = loadable_table(&self.0, &job.definition.table).await?.table.columns.len();
        Ok(BATCH_EVENTS.min(BATCH_VALUES / columns))
    }

    pub async fn report(
        &self,
        job: &LoadJob,
        end_offsets: BTreeMap<i32, i64>,
        error: Option<String>,
    ) -> Result<()> {
        let status = LoadStatus {
            end_offsets,
            error,
            coordinator: self.0.coordinator_name(),
            reported_micros: now_micros(),
        };
        Ok(self.0.load_jobs.set_status(&job.id, &status).await?)
    }

    /// Commits the events that lie between the job's position and the `offsets`, and gives the new position.
    pub async fn load(
        &self,
        job: &LoadJob,
        (from, offsets): (LoadPosition, BTreeMap<i32, i64>),
        events: Vec<Event>,
    ) -> Result<LoadPosition> {
        let (engine, job) = (Arc::clone(&self.0), job.clone());
        // It is kept out of the history, which it would fill.
        let query = Arc::new(engine.own_query(&format!("LOAD JOB {}", job.name), POOL));
        query.origin.trail.lock().is_audited = true;
        let work = async move {
            let cx = StatementContext::new(Access::of_server(&engine, Arc::default()), &query)?;
            let [table_id, rejects_id] = &job.definition.table_ids;
            let table = same_table(&engine, &job.definition.table, table_id).await?;
            let texts = Vec::from_iter(
                events.iter().map(|event| event.json.as_deref().unwrap_or_default()),
            );
            let Events { rows, rejected } =
                block_in_place(|| decode_events(&table, &texts, &cx.query.functions))?;
            let (loaded, rejects) = (rows.num_rows() as u64, rejected.len() as u64);
            let to = LoadPosition {
                offsets,
                loaded: from.loaded + loaded,
                rejected: from.rejected + rejects,
            };
            let mut batches = vec![(table, rows)];
            if rejects > 0 {
                let table = same_table(&engine, &job.definition.rejects, rejects_id).await?;
                check_reject_columns(&table)?;
                batches.push((table, reject_rows(&job, &events, rejected)));
            }
            drop(events);
            let mark = Mark { name: job.id, old_value: from.to_mark(), new_value: to.to_mark() };
            query.cpu.enclose(write_rows(cx, &query, batches, Some(mark))).await.map(|()| to)
        };
        let task = self.0.statements.spawn_on(work, &self.0.threads.foreground);
        tokio_util::task::AbortOnDropHandle::new(task).await?
    }
}

fn lease_name(job: &LoadJob) -> String {
    format!("load job {}", job.id)
}

async fn write_rows(
    mut cx: StatementContext,
    query: &Arc<Query>,
    batches: Vec<(Arc<Table>, RecordBatch)>,
    mark: Option<Mark>,
) -> Result<()> {
    cx.given_rows =
        batches.iter().map(|(table, rows)| (table.name.clone(), rows.clone())).collect();
    let writes = block_in_place(|| {
        batches.iter().map(|(table, _)| planning::plan_load(&cx, table)).try_collect()
    })?;
    write::write(&cx, query, writes, mark).await?;
    cx.engine.upkeep.note_use(&batches[0].0.name, std::iter::empty());
    Ok(())
}

async fn loadable_table(engine: &Engine, name: &TableName) -> Result<Versioned> {
    match engine.catalog.table_to_read(name, &|_| Vec::new()).await? {
        Some(found) if matches!(found.table.kind, TableKind::View { .. }) => {
            Err(Error::analysis(format!("Cannot load into the view {name}")))
        }
        // Some strings cannot be written as text, and one of them would stop a job.
        Some(Versioned { table, .. }) if !is_all_parquet(&table) => Err(Error::analysis(format!(
            "Events are loaded only into Parquet, and {name} has another format"
        ))),
        Some(found) => Ok(found),
        None => Err(nyala_catalog::Error::NoSuchTable(name.clone()).into()),
    }
}

fn is_all_parquet(table: &Table) -> bool {
    table
        .partitions
        .iter()
        .map(|it| &it.layout)
        .chain([&table.layout])
        .all(|it| it.format == FileFormat::Parquet)
}

async fn same_table(engine: &Engine, name: &TableName, id: &str) -> Result<Arc<Table>> {
    let Versioned { revision, table } = loadable_table(engine, name).await?;
    let message =
        || format!("{name} is not the table that the job was made for. RESUME LOAD JOB accepts it");
    if revision.id.0 == id { Ok(table) } else { Err(Error::analysis(message())) }
}

fn check_reject_columns(table: &Table) -> Result<()> {
    let columns =
        table.declared_columns().iter().map(|Column { name, ty, .. }| (name.as_str(), ty.clone()));
    let message = || {
        format!("The rejects table {} must have the columns {}", table.name, reject_columns_sql())
    };
    if columns.eq(REJECT_COLUMNS) { Ok(()) } else { Err(Error::analysis(message())) }
}

fn reject_columns_sql() -> String {
    REJECT_COLUMNS.map(|(name, ty)| format!("{name} {ty}")).join(", ")
}

fn reject_rows(job: &LoadJob, events: &[Event], rejected: BTreeMap<usize, String>) -> RecordBatch {
    let now = Value::Timestamp(now_micros());
    let row = |(at, reason): (usize, String)| {
        let Event { partition, offset, json } = &events[at];
        let (reason, event) = match json {
            Ok(json) => (&reason, Value::string(json)),
            Err(reason) => (reason, Value::Null),
        };
        vec![
            Value::string(&job.name),
            Value::Int((*partition).into()),
            Value::Int(*offset),
            now.clone(),
            Value::string(reason),
            event,
        ]
    };
    Rows::new(
        REJECT_COLUMNS.map(|(name, ty)| Field::new(name, ty)).into(),
        &rejected.into_iter().map(row).collect_vec(),
    )
    .batch
}
