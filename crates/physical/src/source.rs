//! Where rows come from: tables, constants, shared plans and unions.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion_common::Result;
use datafusion_execution::{SendableRecordBatchStream, TaskContext};
use datafusion_physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_physical_plan::streaming::{PartitionStream, StreamingTableExec};
use itertools::Itertools;
use nyala_exec::{AppendExec, RuntimeFilterId, SharedExec, SharedResult};
use nyala_expr::{Column, ColumnId, Expr, evaluate_constant, schema_of};
use nyala_plan::{ColumnSet, Operator, Plan, QueryPlan, Scan};
use nyala_storage::{KeyLookup, ScanExec, ScanSpec};

use crate::buckets::describe_buckets;
use crate::merging::Order;
use crate::network::{Division, Site};
use crate::{Lowering, PlanNode, ScanFacts, Step};

/// Fewer rows than this are not worth another stream.
const MIN_STREAM_ROWS: f64 = 30_000.0;

pub(crate) struct SharedPlan {
    result: Arc<SharedResult>,
    columns: Vec<Column>,
    site: Site,
    /// Shown once, under the first reader.
    node: Option<PlanNode>,
}

impl Lowering<'_> {
    pub(crate) fn scan(
        &mut self,
        scan: &Scan,
        needed: &ColumnSet,
        limit: Option<usize>,
        computed: &[(ColumnId, Expr)],
    ) -> Result<Step> {
        if scan.table.is_system() {
            return self.system_scan(scan, needed);
        } else if scan.table.is_hbase() {
            return self.hbase_scan(scan, needed, limit);
        }
        let order = scan.columns.iter().find_map(|(column, _)| self.orders.remove(&column.id));
        let columns = scan.columns.iter().map(|(column, _)| column);
        let mut output: Vec<_> =
            columns.filter(|column| needed.contains(&column.id)).cloned().collect();
        let (lookup, lookup_line) = lookup_of(scan).unzip();
        let spec = ScanSpec {
            columns: scan.columns.clone(),
            predicates: scan.predicates.clone(),
            output: output.iter().map(|column| column.id).collect(),
            computed: computed.to_vec(),
            order: order.as_ref().map(|order| order.of_scan.clone()),
            lookup,
            runtime_filters: scan
                .runtime_filters
                .iter()
                .map(|(id, key)| (RuntimeFilterId(*id), key.clone()))
                .collect(),
            limit,
            reduction: self.reduction.take(),
            chunk_bytes: (scan.columns.iter())
                .map(|(_, index)| &scan.table.column_at(*index).name)
                .filter_map(|name| scan.statistics.chunk_bytes.get(name).copied())
                .collect(),
            options: self.environment.read_options.for_table(scan.table.matches_columns_by_name()),
        };
        output.extend(computed.iter().map(|(id, expr)| Column { id: *id, ty: expr.ty.clone() }));
        let (site, division) = match (&order, self.site_of_buckets(scan)) {
            _ if self.network().is_none() => (Site::First, Division::AllOnFirst),
            (Some(order), _) if order.divides_executors => (Site::ANYWHERE, Division::Ranges),
            (None, Some(site)) => (site, Division::Buckets),
            _ => (Site::ANYWHERE, Division::Pieces),
        };
        let files = (self.environment.files)(scan, division);
        let buckets = describe_buckets(scan, &files, division);
        let partitions = match &scan.partitions {
            Some(kept) if scan.table.partition_key_count > 0 => {
                (kept.len(), files.table.partitions.len())
            }
            _ => (1, 1),
        };
        let size = format!(
            "partitions={}/{} files={} size={}B",
            partitions.0,
            partitions.1,
            files.files.len(),
            crate::node::abbreviated(files.files.iter().map(|file| file.bytes).sum::<u64>() as f64)
        );
        let facts = facts_of(scan, files.files.len(), partitions);
        let rows = scan.statistics.row_count as f64 * self.share_of(&site);
        let streams = order.as_ref().map_or(self.streams_for(rows), Order::streams);
        let exec = ScanExec::new(Arc::clone(self.environment.storage), files, spec, streams)?;

        self.applied_filters.extend(scan.runtime_filters.iter().map(|(id, _)| *id));
        let demand = match &order {
            Some(order) => self.merging_demand(
                scan,
                &output,
                (streams, order.runs_of(scan), order.of_scan.is_by_partition),
                rows,
            ),
            None => self.scan_demand(scan, &output, streams),
        };
        let mut step = self.step("SCAN", exec, output, Vec::new());
        (step.node.demand, step.node.site, step.node.scan) = (demand, site, Some(facts));
        step.node.detail =
            [Some(scan.table.name.to_string()), scan.alias.clone()].iter().flatten().join(" ");
        let filters = (scan.runtime_filters.iter())
            .map(|(id, key)| format!("RF{id:03} -> {}", self.names.display(key)))
            .join(", ");
        let lines = &mut step.node.lines;
        lines.push(size);
        lines.extend(buckets);
        lines.extend(lookup_line);
        lines.extend(order.map(|order| self.describe_merge(scan, &order)));
        lines.extend(self.nested_columns(scan));
        lines.extend(self.line("predicates", &scan.predicates));
        lines.extend(self.line("computed", computed.iter().map(|(_, expr)| expr)));
        lines.extend((!filters.is_empty()).then(|| format!("runtime filters: {filters}")));
        Ok(step)
    }

    pub(crate) fn values(&mut self, columns: &[Column], rows: &[Vec<Expr>]) -> Result<Step> {
        let value = |expr: &Expr| match expr.as_literal() {
            Some(value) => Ok(value.clone()),
            None => evaluate_constant(expr, self.environment.functions),
        };
        let mut arrays = Vec::with_capacity(columns.len());
        for (index, column) in columns.iter().enumerate() {
            let values: Vec<_> = rows.iter().map(|row| value(&row[index])).try_collect()?;
            arrays.push(column.ty.array_of(&values));
        }
        let schema = schema_of(columns);
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        let batch = RecordBatch::try_new_with_options(Arc::clone(&schema), arrays, &options)?;
        let stream = Arc::new(ConstantRows(batch));
        let source = StreamingTableExec::try_new(schema, vec![stream], None, [], false, None)?;
        // DataFusion's source counts no rows, and the profile needs them.
        let exec = AppendExec::new(vec![Arc::new(source)], 1)?;
        let label = if rows.is_empty() { "EMPTYSET" } else { "VALUES" };
        Ok(self.step(label, exec, columns.to_vec(), Vec::new()))
    }

    pub(crate) fn union(
        &mut self,
        inputs: &[Plan],
        columns: &[Column],
        sources: &[Vec<ColumnId>],
    ) -> Result<Step> {
        let mut steps = Vec::new();
        for (input, sources) in inputs.iter().zip(sources) {
            let step = self.lower(input, sources.iter().copied().collect())?;
            let renamed = (columns.iter().zip(sources))
                .map(|(column, source)| (column.id, Expr::column(*source, column.ty.clone())));
            steps.push(self.project(step, renamed)?);
        }
        let streams = steps.iter().map(Step::streams).max().unwrap_or(1);
        let is_spread = steps.iter().any(|step| step.node.site.is_spread());
        let steps = steps
            .into_iter()
            .map(|step| if is_spread { self.for_all_executors(step) } else { step });
        let (execs, nodes) = steps.map(|step| (step.exec, step.node)).unzip();
        let mut step = match columns.iter().find_map(|column| self.orders.remove(&column.id)) {
            Some(order) => self.merging_union(execs, columns, nodes, &order),
            None => self.step("UNION", AppendExec::new(execs, streams)?, columns.to_vec(), nodes),
        };
        step.node.site = if is_spread { Site::ANYWHERE } else { Site::First };
        Ok(step)
    }

    pub(crate) fn lower_shared(&mut self, query: &QueryPlan) -> Result<()> {
        let mut needed = vec![ColumnSet::new(); query.shared.len()];
        for plan in query.shared.iter().chain([&query.root]) {
            plan.walk(&mut |plan| {
                if let Operator::Shared { index, columns } = &plan.operator {
                    needed[*index].extend(columns.iter().map(|(_, source)| *source));
                }
            });
        }
        let read_on_first = read_by_subplans(query);
        for (index, (plan, needed)) in query.shared.iter().zip(needed).enumerate() {
            let first_id = self.node_count;
            let step = self.lower(plan, needed.clone())?;
            let mut step = self.narrow(step, &needed)?;
            if read_on_first.contains(&index) {
                step = self.bring_to_first(step, 1);
            }
            let site = step.node.site.clone();
            // A clause that was written out where it is used has left only an empty plan here.
            let node = (!plan.is_empty()).then_some(step.node);
            self.node_count = if node.is_some() { self.node_count } else { first_id };
            self.shared.push(SharedPlan {
                result: SharedResult::new(step.exec),
                columns: step.columns,
                site,
                node,
            });
        }
        Ok(())
    }

    pub(crate) fn read_shared(
        &mut self,
        index: usize,
        columns: &[(Column, ColumnId)],
        rows: f64,
    ) -> Result<Step> {
        let mut site = self.shared[index].site.clone();
        columns.iter().for_each(|(column, source)| site.equate(column.id, *source));
        let rows = rows * self.share_of(&site);
        let streams = self.streams_for(rows);
        let shared = &mut self.shared[index];
        let position =
            |source: &ColumnId| shared.columns.iter().position(|column| column.id == *source);
        let projection = columns.iter().filter_map(|(_, source)| position(source)).collect();
        let output: Vec<_> = columns.iter().map(|(column, _)| column.clone()).collect();
        let exec =
            SharedExec::new(Arc::clone(&shared.result), projection, schema_of(&output), streams)?;
        let definition = shared.node.take().into_iter().collect();
        let mut step = self.step("SHARED RESULT", exec, output, definition);
        (step.node.detail, step.node.site) = (format!("#{index}"), site);
        if !step.node.children.is_empty() {
            step.node.demand = self.shared_demand(&self.shared[index].columns, rows);
        }
        Ok(step)
    }

    pub(crate) fn streams_for(&self, rows: f64) -> usize {
        ((rows / MIN_STREAM_ROWS) as usize).clamp(1, self.environment.max_streams)
    }
}

/// With its line of EXPLAIN.
fn lookup_of(scan: &Scan) -> Option<(KeyLookup, String)> {
    if let Some(hashes) = &scan.key_hashes {
        return Some((
            KeyLookup::Hashes(Arc::clone(hashes)),
            format!("key index: {} key(s)", hashes.len()),
        ));
    }
    let hash = scan.key_hash()?;
    let (id, _) = scan.runtime_filters.iter().find(|(_, key)| *key == hash)?;
    Some((KeyLookup::Filter(RuntimeFilterId(*id)), format!("key index: the keys of RF{id:03}")))
}

fn facts_of(scan: &Scan, file_count: usize, partitions: (usize, usize)) -> ScanFacts {
    let mut tested = ColumnSet::new();
    for predicate in &scan.predicates {
        predicate.walk(&mut |expr| tested.extend(expr.as_column()));
    }
    let filtered = scan.columns.iter().filter(|(column, _)| tested.contains(&column.id));
    ScanFacts {
        table: scan.table.name.to_string(),
        file_count,
        row_count: scan.statistics.row_count,
        partitions,
        partition_keys: match scan.table.range_column() {
            Some(index) => vec![scan.table.columns[index].name.clone()],
            None => scan.table.partition_keys().iter().map(|key| key.name.clone()).collect(),
        },
        filtered_columns: filtered
            .map(|(_, index)| scan.table.column_at(*index).name.clone())
            .collect(),
    }
}

/// The shared plans that some subplan reads, and so needs whole on one executor.
fn read_by_subplans(query: &QueryPlan) -> HashSet<usize> {
    let mut indexes = HashSet::new();
    let mut note = |plan: &Plan| {
        if let Operator::Shared { index, .. } = plan.operator {
            indexes.insert(index);
        }
    };
    for plan in query.shared.iter().chain([&query.root]) {
        plan.walk(&mut |plan| {
            if matches!(&plan.operator, Operator::Join(join) if join.is_subplan) {
                plan.inputs[1].walk(&mut note);
            }
        });
    }
    indexes
}

#[derive(Debug)]
struct ConstantRows(RecordBatch);

impl PartitionStream for ConstantRows {
    fn schema(&self) -> &SchemaRef {
        self.0.schema_ref()
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = (self.0.num_rows() > 0).then(|| Ok(self.0.clone()));
        Box::pin(RecordBatchStreamAdapter::new(self.0.schema(), futures::stream::iter(batches)))
    }
}
