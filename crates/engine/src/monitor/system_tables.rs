//! The tables of the database `sys`, whose rows are made as they are read.
//!
//! They are not in the catalog. A stored table of the same name, as Hive has some, comes first.

use std::fmt;
use std::sync::{Arc, LazyLock};

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion_common::DataFusionError;
use datafusion_execution::{SendableRecordBatchStream, TaskContext};
use datafusion_physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_physical_plan::streaming::PartitionStream;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use nyala_admission::{PoolReport, QueryReport};
use nyala_catalog::{Column, Layout, SYSTEM_LOCATION, Table, TableKind, TableName};
use nyala_functions::Context;
use nyala_history::{AuditRow, Filter, Page, StatementRow};
use nyala_plan::Scan;
use nyala_types::{Type, Value};

use super::{Activity, SessionRow};
use crate::statement::StatementContext;
use crate::{Access, Backend, Result};

pub(crate) const DATABASE: &str = "sys";
const PAGE_ROWS: usize = 1024;
/// For the planner.
pub(crate) const EXPECTED_ROWS: u64 = 10_000;

type Columns<T> = &'static [(&'static str, Type, fn(&T) -> Value)];

fn text(text: &str) -> Value {
    if text.is_empty() { Value::Null } else { Value::string(text) }
}

fn list(items: &str) -> Value {
    text(&items.split_whitespace().join(","))
}

fn millis(micros: i64) -> Value {
    Value::Float(micros as f64 / 1e3)
}

fn number(number: impl TryInto<i64>) -> Value {
    number.try_into().map_or(Value::Null, Value::Int)
}

fn claimed(queries: &[QueryReport]) -> Value {
    number(queries.iter().map(|query| query.claimed_bytes).sum::<u64>())
}

static QUERIES: Columns<StatementRow> = &[
    ("query_id", Type::String, |it| text(&it.id)),
    ("start_time", Type::Timestamp, |it| Value::Timestamp(it.started_micros)),
    ("state", Type::String, |it| text(&it.state)),
    ("user_name", Type::String, |it| text(&it.user_name)),
    ("pool", Type::String, |it| text(&it.pool)),
    ("kind", Type::String, |it| text(&it.kind)),
    ("database_name", Type::String, |it| text(&it.database_name)),
    ("coordinator", Type::String, |it| text(&it.coordinator)),
    ("client", Type::String, |it| text(&it.client)),
    ("elapsed_ms", Type::Double, |it| millis(it.elapsed_micros)),
    ("queued_ms", Type::Double, |it| millis(it.queued_micros)),
    ("cpu_ms", Type::Double, |it| millis(it.cpu_micros)),
    ("peak_bytes", Type::BigInt, |it| number(it.peak_bytes)),
    ("estimated_bytes", Type::BigInt, |it| number(it.estimated_bytes)),
    ("spilled_bytes", Type::BigInt, |it| number(it.spilled_bytes)),
    ("read_bytes", Type::BigInt, |it| number(it.read_bytes)),
    ("row_count", Type::BigInt, |it| number(it.row_count)),
    ("retries", Type::BigInt, |it| number(it.retries)),
    ("shape", Type::BigInt, |it| number(it.shape)),
    ("table_names", Type::String, |it| list(&it.table_names)),
    ("findings", Type::String, |it| list(&it.findings)),
    ("error_cause", Type::String, |it| text(&it.cause)),
    ("error", Type::String, |it| text(&it.error)),
    ("statement", Type::String, |it| text(&it.statement)),
];

static AUDIT: Columns<AuditRow> = &[
    ("event_time", Type::Timestamp, |it| Value::Timestamp(it.started_micros)),
    ("user_name", Type::String, |it| text(&it.user_name)),
    ("proxy", Type::String, |it| text(&it.proxy)),
    ("client", Type::String, |it| text(&it.client)),
    ("protocol", Type::String, |it| text(&it.protocol)),
    ("action", Type::String, |it| text(&it.action)),
    ("outcome", Type::String, |it| text(&it.outcome)),
    ("privileges", Type::String, |it| text(&it.privileges)),
    ("table_names", Type::String, |it| list(&it.table_names)),
    ("reason", Type::String, |it| text(&it.reason)),
    ("query_id", Type::String, |it| text(&it.query_id)),
    ("statement", Type::String, |it| text(&it.statement)),
];

static POOLS: Columns<PoolReport> = &[
    ("pool", Type::String, |it| text(&it.name)),
    ("running_count", Type::BigInt, |it| number(it.running.len())),
    ("queued_count", Type::BigInt, |it| number(it.queued.len())),
    ("claimed_bytes", Type::BigInt, |it| claimed(&it.running)),
    ("queued_bytes", Type::BigInt, |it| claimed(&it.queued)),
    ("max_running", Type::BigInt, |it| it.max_running.map_or(Value::Null, number)),
    ("max_queued", Type::BigInt, |it| it.max_queued.map_or(Value::Null, number)),
    ("max_bytes", Type::BigInt, |it| it.max_bytes.map_or(Value::Null, number)),
    ("queue_timeout_ms", Type::BigInt, |it| it.queue_timeout_ms.map_or(Value::Null, number)),
];

static NODES: Columns<Backend> = &[
    ("address", Type::String, |it| text(&it.address)),
    ("is_coordinator", Type::Boolean, |it| Value::Boolean(it.is_coordinator)),
    ("is_executor", Type::Boolean, |it| Value::Boolean(it.is_executor)),
    ("is_admission_controller", Type::Boolean, |it| Value::Boolean(it.is_admission_controller)),
    ("executor_group", Type::String, |it| text(&it.executor_group)),
    ("state", Type::String, |it| text(it.state)),
    ("reason", Type::String, |it| text(it.reason.as_deref().unwrap_or_default())),
    ("version", Type::String, |it| text(&it.version)),
    ("cores", Type::BigInt, |it| number(it.cores)),
    ("memory_bytes", Type::BigInt, |it| number(it.memory_bytes)),
    ("heartbeat_age_ms", Type::BigInt, |it| number(it.heartbeat_age_ms)),
];

static SESSIONS: Columns<SessionRow> = &[
    ("session_id", Type::String, |it| text(&it.id)),
    ("user_name", Type::String, |it| text(&it.user)),
    ("proxy", Type::String, |it| text(&it.proxy)),
    ("client", Type::String, |it| text(&it.client)),
    ("protocol", Type::String, |it| text(&it.protocol)),
    ("coordinator", Type::String, |it| text(&it.coordinator)),
    ("database_name", Type::String, |it| text(&it.database)),
    ("start_time", Type::Timestamp, |it| Value::Timestamp(it.started_micros)),
    ("active_time", Type::Timestamp, |it| Value::Timestamp(it.active_micros)),
    ("statement_count", Type::BigInt, |it| number(it.statement_count)),
];

/// In the order of their names.
pub(crate) static TABLES: LazyLock<[Arc<Table>; 5]> = LazyLock::new(|| {
    [
        table("audit", AUDIT),
        table("nodes", NODES),
        table("pools", POOLS),
        table("queries", QUERIES),
        table("sessions", SESSIONS),
    ]
});

fn table<T>(name: &str, columns: Columns<T>) -> Arc<Table> {
    let column = |(name, ty, _): &(&str, Type, _)| Column {
        name: (*name).to_owned(),
        ty: ty.clone(),
        comment: None,
    };
    Arc::new(Table {
        name: TableName { database: DATABASE.to_owned(), table: name.to_owned() },
        kind: TableKind::External,
        columns: columns.iter().map(column).collect(),
        layout: Layout { location: SYSTEM_LOCATION.to_owned(), ..Layout::default() },
        ..Table::default()
    })
}

pub(crate) fn find(name: &TableName) -> Option<Arc<Table>> {
    TABLES.iter().find(|table| table.name == *name).cloned()
}

pub(crate) fn audit_name() -> TableName {
    TABLES[0].name.clone()
}

/// Whether it needs no grant, since it gives each user only the rows that they may see.
pub(crate) fn is_public(table: &Table) -> bool {
    table.is_system() && table.name != audit_name()
}

#[derive(Clone)]
pub(crate) struct SystemRows {
    access: Access,
    /// For its warnings.
    functions: Context,
    table: String,
    /// Each with its index among the table's.
    columns: Vec<(Type, usize)>,
    schema: SchemaRef,
}

impl SystemRows {
    pub fn new(cx: &StatementContext, scan: &Scan) -> Self {
        let columns = Vec::from_iter(scan.columns.iter().map(|(column, _)| column.clone()));
        Self {
            access: cx.access.clone(),
            functions: cx.query.functions.clone(),
            table: scan.table.name.table.clone(),
            columns: scan
                .columns
                .iter()
                .map(|(column, index)| (column.ty.clone(), *index))
                .collect(),
            schema: nyala_expr::schema_of(&columns),
        }
    }

    /// Virtual columns, such as a file's name, are NULL.
    fn batch<T>(&self, all: Columns<T>, rows: &[T]) -> Result<RecordBatch> {
        let arrays = self.columns.iter().map(|(ty, index)| {
            let cell = |row| all.get(*index).map_or(Value::Null, |(_, _, cell)| cell(row));
            ty.array_of(&Vec::from_iter(rows.iter().map(cell)))
        });
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        Ok(RecordBatch::try_new_with_options(Arc::clone(&self.schema), arrays.collect(), &options)?)
    }

    async fn activity(&self) -> Activity {
        let activity = self.access.activity().await;
        for address in &activity.silent {
            self.functions.warn(format!(
                "The coordinator {address} did not answer, so what it is running is left out"
            ));
        }
        activity
    }

    async fn batches(self) -> BoxStream<'static, Result<RecordBatch>> {
        let access = &self.access;
        let whole = match self.table.as_str() {
            "nodes" => self.batch(NODES, &access.engine.backends()),
            "pools" => self.batch(POOLS, &access.pools().await),
            "sessions" => self.batch(SESSIONS, &self.activity().await.sessions),
            "audit" => {
                let history = Arc::clone(&access.engine.history);
                return self.pages(AUDIT, move |filter| {
                    let history = Arc::clone(&history);
                    async move { Ok(history.search(&filter, PAGE_ROWS).await?) }
                });
            }
            _ => {
                let (access, live) = (access.clone(), Arc::new(self.activity().await.statements));
                let first = stream::iter([self.batch(QUERIES, &live)]);
                let past = self.pages(QUERIES, move |filter| {
                    let (access, live) = (access.clone(), Arc::clone(&live));
                    async move { access.past_statements(&filter, PAGE_ROWS, &live).await }
                });
                return first.chain(past).boxed();
            }
        };
        stream::iter([whole]).boxed()
    }

    fn pages<T: Send + 'static, F: Future<Output = Result<Page<T>>> + Send + 'static>(
        self,
        columns: Columns<T>,
        read: impl Fn(Filter) -> F + Send + 'static,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let pages = stream::try_unfold(Some(Filter::default()), move |filter| {
            let page = filter.map(&read);
            async move {
                let Some(page) = page else { return Result::<_>::Ok(None) };
                let Page { rows, next } = page.await?;
                Ok(Some((
                    rows,
                    next.map(|before| Filter { before: Some(before), ..Filter::default() }),
                )))
            }
        });
        pages.map(move |rows| self.batch(columns, &rows?)).boxed()
    }
}

impl fmt::Debug for SystemRows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.table)
    }
}

impl PartitionStream for SystemRows {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = stream::once(self.clone().batches()).flatten();
        let batches = batches.try_filter(|batch| std::future::ready(batch.num_rows() > 0));
        let batches = batches.map_err(|error| DataFusionError::External(error.into()));
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), batches))
    }
}
