//! The operator. Each region belongs to one stream of one executor, which gets or scans its keys.
//!
//! So the streams need not agree on whether a join's keys have arrived: one that lacks them scans its
//! own regions, and no row is read twice or missed.

use std::collections::VecDeque;
use std::fmt;
use std::mem::take;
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
use tokio::task::block_in_place;

use crate::client::{GET, NEXT, SCAN, Session};
use crate::keys::KeyRange;
use crate::{HBase, KeySet, cells};

/// HBase's servers warn of larger batches.
const MAX_GETS: usize = 1000;
/// The JVM holds the rows of a batch of gets whole, so batches grow only as long as they stay small.
const FIRST_GETS: usize = 16;
const GET_BYTES: usize = 8 << 20;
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

/// How far a stream is. All of it blocks.
struct Cursor {
    reading: Reading,
    session: Session,
    keys: VecDeque<KeyRange>,
    /// Of the get or scan that has more rows to give.
    open_ranges: usize,
    open_bytes: usize,
    gets_at_once: usize,
}

/// What one stream needs to make batches.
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
    /// Region by region.
    fn keys_of_stream(&self, stream: usize, query: &QueryContext) -> VecDeque<KeyRange> {
        let (mut keys, key) = (self.keys.clone(), self.mapping.searchable_key());
        let filters = self.filters.iter().filter_map(|id| query.runtime_filters.get(*id));
        for (filter, key) in filters.filter_map(|filter| Some((filter, key?))) {
            let ty = &self.mapping.columns[key].ty;
            if let Some(listed) = filter.listed().or(filter.is_empty().then_some(&[])) {
                keys = keys.and(&KeySet::of_values(listed, ty));
            } else if let Some(bounds) = filter.bounds() {
                keys = keys.and(&KeySet::from_to(&bounds, ty));
            }
        }
        let ((rank, executors), wanted) = (self.executors, self.keys.by_region(&self.regions));
        let regions =
            wanted.zip(keys.by_region(&self.regions)).filter(|(wanted, _)| !wanted.is_empty());
        let own = regions.skip(rank + executors * stream).step_by(executors * self.streams);
        own.flat_map(|(_, keys)| keys.0).collect()
    }
}

impl Cursor {
    fn open(hbase: &HBase, reading: Reading, keys: VecDeque<KeyRange>) -> Result<Self> {
        let (spec, query) = (&reading.spec, &reading.query);
        query.progress.add_total(keys.len() as u64);
        let read = Vec::from_iter(spec.columns.iter().map(|(_, index)| *index));
        let session =
            hbase.open(&spec.mapping, &read, spec.caches_blocks, &query.functions.stopped)?;
        Ok(Self { reading, session, keys, open_ranges: 0, open_bytes: 0, gets_at_once: FIRST_GETS })
    }

    /// It may have no rows.
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let rows_read = self.reading.metrics.output_rows().value();
        let is_enough = self.reading.spec.limit.is_some_and(|limit| rows_read >= limit);
        let Some(request) = (!is_enough).then(|| self.next_request()).flatten() else {
            return Ok(None);
        };
        let bytes_before = self.reading.bytes_read.value();
        let (batch, has_more) = self.reading.fetch(&mut self.session, &request)?;
        self.open_bytes += self.reading.bytes_read.value() - bytes_before;
        if !has_more {
            let (ranges, bytes) = (take(&mut self.open_ranges), take(&mut self.open_bytes));
            let fitting = GET_BYTES * ranges / bytes.max(1);
            self.gets_at_once = fitting.clamp(1, MAX_GETS.min(self.gets_at_once * 8));
            self.reading.query.progress.add_done(ranges as u64);
        }
        Ok(Some(batch))
    }

    fn next_request(&mut self) -> Option<Request> {
        let Reading { batch_rows, gets, ranges_scanned, .. } = &self.reading;
        if self.open_ranges > 0 {
            return Some(Request::new(NEXT).count(*batch_rows).clone());
        }
        let singles = self.keys.iter().take(self.gets_at_once).take_while(|it| it.is_one_key());
        let count = singles.count();
        let mut request = Request::new(if count > 0 { GET } else { SCAN });
        request.count(*batch_rows);
        if count > 0 {
            gets.add(count);
            request.list(self.keys.drain(..count).map(|key| key.start));
        } else {
            let range = self.keys.pop_front()?;
            let (start, end) = range.bounds();
            ranges_scanned.add(1);
            request.bytes(start).bytes(end);
        }
        self.open_ranges = count.max(1);
        Some(request)
    }
}

impl Reading {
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
            let keys = reading.spec.keys_of_stream(partition, &reading.query);
            // It holds no thread while it waits for its reader.
            batches.spawn(async move {
                if keys.is_empty() {
                    return Ok(());
                }
                let mut cursor = block_in_place(|| Cursor::open(&hbase, reading, keys))?;
                while let Some(batch) = block_in_place(|| cursor.next_batch())? {
                    if batch.num_rows() > 0 && sender.send(Ok(batch)).await.is_err() {
                        break;
                    }
                }
                Ok(())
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
