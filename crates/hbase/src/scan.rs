//! The operator. Each region belongs to one stream of one executor, which gets or scans its keys.
//!
//! So the streams need not agree on whether a join's keys have arrived: one that lacks them scans its
//! own regions, and no row is read twice or missed.

use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion_common::tree_node::TreeNodeRecursion;
use datafusion_common::{Result, exec_err};
use datafusion_execution::TaskContext;
use datafusion_execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion_physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion_physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion_physical_plan::metrics::{
    BaselineMetrics, Count, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet,
};
use datafusion_physical_plan::stream::{
    RecordBatchReceiverStreamBuilder, RecordBatchStreamAdapter,
};
use datafusion_physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, SendableRecordBatchStream,
};
use futures::{StreamExt, stream};
use nyala_catalog::{HBaseMapping, Table};
use nyala_exec::{QueryContext, RuntimeFilterId};
use nyala_expr::{Column, schema_of};
use nyala_jvm::{ColumnBuilder, Request};

use crate::client::{GET, NEXT, SCAN, Session};
use crate::{HBase, KeySet, cells};

/// HBase's servers warn of larger batches.
const GETS_AT_ONCE: usize = 1000;
/// An answer, the columns made of it, and a batch that waits for its reader.
const COPIES_HELD: usize = 3;
const MAX_QUOTED_BYTES: usize = 40;

#[derive(Debug)]
pub struct HBaseScanSpec {
    pub table: Arc<Table>,
    pub mapping: HBaseMapping,
    /// Each with its index among the table's columns.
    pub columns: Vec<(Column, usize)>,
    pub keys: KeySet,
    /// The runtime filters on the row key.
    pub filters: Vec<RuntimeFilterId>,
    /// The first key of each.
    pub regions: Arc<[Vec<u8>]>,
    pub streams: usize,
    /// This executor's rank, and the number of those that read the table.
    pub executors: (usize, usize),
    pub limit: Option<usize>,
    pub caches_blocks: bool,
    pub abort_on_error: bool,
}

#[derive(Debug)]
pub struct HBaseScanExec {
    hbase: Arc<HBase>,
    spec: Arc<HBaseScanSpec>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

/// One stream, on a thread of its own.
struct Reading {
    spec: Arc<HBaseScanSpec>,
    schema: SchemaRef,
    query: Arc<QueryContext>,
    batch_rows: usize,
    memory: MemoryReservation,
    metrics: BaselineMetrics,
    gets: Count,
    ranges_scanned: Count,
    bytes_read: Count,
}

impl HBaseScanExec {
    pub fn new(hbase: Arc<HBase>, spec: HBaseScanSpec) -> Self {
        let columns = Vec::from_iter(spec.columns.iter().map(|(column, _)| column.clone()));
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema_of(&columns)),
            Partitioning::UnknownPartitioning(spec.streams),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self {
            hbase,
            spec: spec.into(),
            properties: properties.into(),
            metrics: Default::default(),
        }
    }
}

impl HBaseScanSpec {
    fn keys_of_stream(&self, stream: usize, query: &QueryContext) -> Vec<KeySet> {
        let mut keys = self.keys.clone();
        for filter in self.filters.iter().filter_map(|id| query.runtime_filters.get(*id)) {
            let listed = filter.listed().or(filter.is_empty().then_some(&[]));
            if let Some((listed, key)) = listed.zip(self.mapping.searchable_key()) {
                keys = keys.and(&KeySet::of_values(listed, &self.mapping.columns[key].ty));
            }
        }
        let ((rank, executors), wanted) = (self.executors, self.keys.by_region(&self.regions));
        let regions =
            wanted.zip(keys.by_region(&self.regions)).filter(|(wanted, _)| !wanted.is_empty());
        let own = regions.skip(rank + executors * stream).step_by(executors * self.streams);
        own.map(|(_, keys)| keys).filter(|keys| !keys.is_empty()).collect()
    }
}

impl Reading {
    /// `send` gives false once nobody wants more.
    fn run(&self, hbase: &HBase, stream: usize, send: impl Fn(RecordBatch) -> bool) -> Result<()> {
        let (spec, progress) = (&self.spec, &self.query.progress);
        let regions = spec.keys_of_stream(stream, &self.query);
        if regions.is_empty() {
            return Ok(());
        }
        progress.add_total(regions.len() as u64);
        let read = Vec::from_iter(spec.columns.iter().map(|(_, index)| *index));
        let mut session =
            hbase.open(&spec.mapping, &read, spec.caches_blocks, &self.query.functions.stopped)?;
        for keys in regions {
            let (single, ranges): (Vec<_>, Vec<_>) =
                keys.0.iter().partition(|range| range.is_one_key());
            let gets = single.chunks(GETS_AT_ONCE).map(|keys| {
                self.gets.add(keys.len());
                let mut request = Request::new(GET);
                request.count(self.batch_rows).list(keys.iter().map(|key| &key.start));
                request
            });
            let scans = ranges.iter().map(|range| {
                self.ranges_scanned.add(1);
                let (mut request, (start, end)) = (Request::new(SCAN), range.bounds());
                request.count(self.batch_rows).bytes(start).bytes(end);
                request
            });
            for first in gets.chain(scans) {
                let mut request = Some(first);
                while let Some(asked) = request {
                    let (batch, has_more) = self.fetch(&mut session, &asked)?;
                    let is_enough =
                        spec.limit.is_some_and(|limit| self.metrics.output_rows().value() >= limit);
                    if batch.num_rows() > 0 && !send(batch) || is_enough {
                        return Ok(());
                    }
                    request = has_more.then(|| Request::new(NEXT).count(self.batch_rows).clone());
                }
            }
            progress.add_done(1);
        }
        Ok(())
    }

    fn fetch(&self, session: &mut Session, request: &Request) -> Result<(RecordBatch, bool)> {
        let mut columns = Vec::from_iter(
            self.spec.columns.iter().map(|_| ColumnBuilder::new(&DataType::BinaryView)),
        );
        let _timer = self.metrics.elapsed_compute().timer();
        let (bytes, rows, has_more) = session.ask(request, |answer| {
            let (bytes, mut rows) = (answer.0.len(), 0);
            while answer.flag()? {
                columns.iter_mut().try_for_each(|column| column.read(answer))?;
                rows += 1;
            }
            Ok((bytes, rows, answer.flag()?))
        })?;
        self.bytes_read.add(bytes);
        self.memory.try_resize(bytes * COPIES_HELD)?;
        self.metrics.record_output(rows);
        let mut arrays = Vec::with_capacity(columns.len());
        for (cells, (_, index)) in columns.into_iter().zip(&self.spec.columns) {
            let (array, bad) = cells::decode(
                cells.finish()?,
                &self.spec.mapping.columns[*index],
                &self.query.functions,
            )?;
            bad.iter().try_for_each(|cell| self.complain(*index, cell))?;
            arrays.push(array);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok((
            RecordBatch::try_new_with_options(Arc::clone(&self.schema), arrays, &options)?,
            has_more,
        ))
    }

    fn complain(&self, index: usize, cell: &[u8]) -> Result<()> {
        let (table, column) = (&self.spec.table.name, &self.spec.table.columns[index]);
        let form =
            if self.spec.mapping.columns[index].is_binary { "binary (#b)" } else { "text (#s)" };
        let start = cell[..cell.len().min(MAX_QUOTED_BYTES)].escape_ascii();
        let complaint = format!(
            "Column {} of {table} has '{start}', which is no {} as {form}",
            column.name, column.ty
        );
        if self.spec.abort_on_error {
            return exec_err!("{complaint}");
        }
        self.query.functions.warn(complaint);
        Ok(())
    }
}

impl ExecutionPlan for HBaseScanExec {
    fn name(&self) -> &str {
        "HBaseScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let count = |name: &'static str| MetricBuilder::new(&self.metrics).counter(name, partition);
        let batch_rows = task.session_config().batch_size();
        let reading = Reading {
            spec: Arc::clone(&self.spec),
            schema: self.schema(),
            query: QueryContext::of(&task)?,
            batch_rows: self.spec.limit.map_or(batch_rows, |limit| limit.clamp(1, batch_rows)),
            memory: MemoryConsumer::new("HBase scan").register(task.memory_pool()),
            metrics: BaselineMetrics::new(&self.metrics, partition),
            gets: count("gets"),
            ranges_scanned: count("ranges_scanned"),
            bytes_read: count("bytes_read"),
        };
        let hbase = Arc::clone(&self.hbase);
        // Not before it is polled, by when a join has published its keys.
        let start = async move {
            let mut batches = RecordBatchReceiverStreamBuilder::new(Arc::clone(&reading.schema), 1);
            let sender = batches.tx();
            batches.spawn_blocking(move || {
                reading.run(&hbase, partition, |batch| sender.blocking_send(Ok(batch)).is_ok())
            });
            batches.build()
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(start).flatten())))
    }
}

impl DisplayAs for HBaseScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
