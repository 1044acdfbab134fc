//! Reads a table's files, and gives the rows that pass the scan's filters.
//!
//! Partitions take scan ranges (row groups, splits of text) from one `queue`. `pruning` drops
//! ranges by their statistics, and `indexes` drop pages. In the rest the `sieve` applies one `filter`
//! after another to a window of rows, and decodes each column only when it is needed, for the rows that are left.
//! From a remote store, the next ranges are fetched `ahead`; in little memory, they come `piecemeal`.
//! Expressions that the scan gives are `computed` on dictionaries where they can be.
//! A scan that must give an order is `merging`.
//!
//! A column that is `cached` is read from its segment. Its `blocks` drop rows, a filter is a `code_test`,
//! and an aggregation above the scan may be `reducing` the rows at once, in a compiled loop.

mod ahead;
mod blocks;
mod cached;
mod code_test;
mod computed;
mod file;
mod filter;
mod indexes;
mod lookup;
mod merging;
mod metrics;
mod piecemeal;
mod pruning;
mod queue;
mod range;
mod reducing;
mod sieve;
#[cfg(test)]
mod tests;
mod worker;

pub use lookup::KeyLookup;
pub use merging::ScanOrder;
pub use pruning::prune_ranges;
pub(crate) use range::reading_bytes;
pub use reducing::Reduction;

use std::fmt;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use datafusion_common::tree_node::TreeNodeRecursion;
use datafusion_common::{Result, internal_datafusion_err};
use datafusion_execution::{SendableRecordBatchStream, TaskContext};
use datafusion_physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion_physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion_physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion_physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use itertools::Itertools;
use nyala_catalog::{Keyed, Table, TableName};
use nyala_exec::{QueryContext, RuntimeFilterId};
use nyala_expr::{Column, ColumnId, Expr, schema_of};
use nyala_options::ReadOptions;
use parking_lot::Mutex;

use self::queue::RangeQueue;
use self::reducing::Reducer;
use self::sieve::Sieve;
use self::worker::Worker;
use crate::digest::ColumnDigests;
use crate::{Snapshot, Storage};

#[derive(Clone, Debug, Default)]
pub struct ScanSpec {
    /// Each column that the scan mentions, with its index among the table's columns. A nested
    /// one may be pruned: structs may lack fields, and items, keys and values may be of type `Null`.
    pub columns: Vec<(Column, usize)>,
    /// Applied exactly. Those that can fail see only rows that pass the ones before them.
    pub predicates: Vec<Expr>,
    pub output: Vec<ColumnId>,
    /// Given after the output, for the rows that pass.
    pub computed: Vec<(ColumnId, Expr)>,
    pub order: Option<ScanOrder>,
    /// It only saves reading: the predicates or a runtime filter must ask for the same keys.
    pub lookup: Option<KeyLookup>,
    /// Each with the expression that gives its key.
    pub runtime_filters: Vec<(RuntimeFilterId, Expr)>,
    /// For all partitions together.
    pub limit: Option<usize>,
    /// What an aggregation above it lets it do with its rows, in place of giving them.
    pub reduction: Option<Reduction>,
    /// About what a stream holds to read each Parquet column. It limits the streams in little memory.
    pub chunk_bytes: Vec<u64>,
    pub options: ReadOptions,
}

impl ScanSpec {
    /// A slot is a place in `columns`.
    fn slots_of(&self, ids: &[ColumnId]) -> Result<Vec<usize>> {
        let slot = |id: &ColumnId| {
            let slot = self.columns.iter().position(|(column, _)| column.id == *id);
            slot.ok_or_else(|| internal_datafusion_err!("the scan does not read {id:?}"))
        };
        ids.iter().map(slot).collect()
    }

    fn columns_at(&self, slots: &[usize]) -> Vec<Column> {
        slots.iter().map(|&slot| self.columns[slot].0.clone()).collect()
    }
}

/// What the partitions of one run of a scan share.
struct Scan {
    storage: Arc<Storage>,
    snapshot: Arc<Snapshot>,
    spec: ScanSpec,
    schema: SchemaRef,
    output_slots: Vec<usize>,
    /// Those, and the ones that the computed columns read.
    wanted_slots: Vec<usize>,
    /// With the names that its columns have in files.
    stored_table: Arc<Table>,
    keyed: Option<Keyed>,
    /// Of the look-up, in order, once they are known.
    key_hashes: OnceLock<Vec<u64>>,
    /// `None` unless the column cache is used.
    cached_table: Option<(Arc<TableName>, ColumnDigests)>,
    queue: RangeQueue,
    /// The partitions that have asked to share it.
    readers: AtomicUsize,
    /// What is left of the limit.
    rows_wanted: AtomicUsize,
}

impl Scan {
    async fn read(&self, file: usize, ranges: &[Range<u64>]) -> crate::Result<Vec<Bytes>> {
        let (snapshot, file) = (&self.snapshot, &self.snapshot.files[file]);
        match self.storage.data_cache.get().filter(|_| !self.spec.options.ignores_data_cache) {
            Some(cache) => cache.read(snapshot, file, ranges).await,
            None => snapshot.read(file, ranges).await,
        }
    }
}

pub struct ScanExec {
    scan: Arc<Scan>,
    /// Compiled when the first partition starts, and copied for each.
    sieve: Mutex<Option<Sieve>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl ScanExec {
    /// With one partition and no `order`, rows come in the order of the files.
    pub fn new(
        storage: Arc<Storage>,
        snapshot: Arc<Snapshot>,
        spec: ScanSpec,
        partitions: usize,
    ) -> Result<Self> {
        let output_slots = spec.slots_of(&spec.output)?;
        let (mut columns, mut wanted_slots) =
            (spec.columns_at(&output_slots), output_slots.clone());
        for (id, expr) in &spec.computed {
            columns.push(Column { id: *id, ty: expr.ty.clone() });
            wanted_slots.extend(spec.slots_of(&expr.columns())?);
        }
        let (schema, wanted_slots) =
            (schema_of(&columns), wanted_slots.into_iter().unique().collect());
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema.clone()),
            Partitioning::UnknownPartitioning(partitions.max(1)),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        let queue = RangeQueue::new(if spec.order.is_some() { 0 } else { snapshot.files.len() });
        let rows_wanted = AtomicUsize::new(spec.limit.unwrap_or(usize::MAX));
        Ok(Self {
            scan: Arc::new(Scan {
                storage,
                stored_table: snapshot.table.as_stored(),
                keyed: snapshot.table.keyed(),
                key_hashes: OnceLock::new(),
                cached_table: (spec.options.uses_column_cache && !snapshot.table.has_schema_file())
                    .then(|| (Arc::new(snapshot.table.name.clone()), snapshot.column_digests())),
                snapshot,
                spec,
                schema,
                output_slots,
                wanted_slots,
                queue,
                readers: AtomicUsize::new(0),
                rows_wanted,
            }),
            sieve: Mutex::default(),
            properties: Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative)),
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }

    fn start_partition(&self, query: &QueryContext) -> Result<Sieve> {
        let mut shared = self.sieve.lock();
        if let Some(sieve) = &*shared {
            return Ok(sieve.clone());
        }
        let sieve = shared.insert(Sieve::new(&self.scan.spec, &query.functions)?);
        self.scan.queue.announce(&query.progress);
        Ok(sieve.clone())
    }
}

impl fmt::Debug for ScanExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Snapshot { table, files, .. } = &*self.scan.snapshot;
        write!(f, "ScanExec: table={}, files={}", table.name, files.len())
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "ScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        let Scan { storage, snapshot, spec, .. } = &*self.scan;
        let partitions = self.properties.partitioning.partition_count();
        Ok(Arc::new(Self::new(storage.clone(), snapshot.clone(), spec.clone(), partitions)?))
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let query = QueryContext::of(&task)?;
        let (scan, partitions) =
            (self.scan.clone(), self.properties.partitioning.partition_count());
        let batches = if scan.spec.order.is_some() {
            merging::merged_rows(scan, (partition, partitions), &self.metrics, task)?
        } else {
            let (sieve, metrics) = (
                self.start_partition(&query)?,
                metrics::ScanMetrics::new(&self.metrics, partition),
            );
            let reducer = Reducer::new(&scan, &sieve, (&self.metrics, partition), &task)?;
            Worker::new(scan, sieve, metrics, &task)?
                .reducing(reducer)
                .sharing_the_queue(partitions, &task)
                .into_stream()
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn fetch(&self) -> Option<usize> {
        self.scan.spec.limit
    }
}
