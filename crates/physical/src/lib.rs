//! Logical plans to parallel operators.
//!
//! Each operator runs as one or more streams. This crate decides how many, and puts an exchange
//! wherever an operator needs all rows, or all rows of a key, in one stream. Only the columns that
//! are read further up are carried. On several executors, `network` adds the exchanges between them.

mod aggregate;
mod buckets;
mod demand;
mod exchange;
mod hbase;
mod join;
mod join_meeting;
mod merging;
mod nested;
mod network;
mod node;
mod order;
mod reduction;
mod rows;
mod signature;
mod source;
mod system;
mod window;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion_common::Result;
use datafusion_physical_expr::PhysicalExpr;
use datafusion_physical_plan::streaming::PartitionStream;
use datafusion_physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use itertools::Itertools;
use nyala_catalog::Table;
use nyala_exec::{AppendExec, MeteredExec, SinkExec};
use nyala_expr::{Column, ColumnId, Expr};
use nyala_functions::{Comparison, Context};
use nyala_hbase::HBase;
use nyala_options::ReadOptions;
use nyala_plan::{ColumnSet, Columns, Operator, Plan, QueryPlan, Scan, SortKey};
use nyala_storage::{Reduction, Snapshot, Storage};
use nyala_types::Value;

pub use demand::{Demand, Flow};
pub use network::{Division, FrequentValues, Network};
pub use node::{PhysicalPlan, PlanNode, ScanFacts};
pub use reduction::Codegen;
use signature::Signatures;
pub use signature::{signature_of, signature_of_query};

/// What a plan runs with.
pub struct Environment<'a> {
    pub storage: &'a Arc<Storage>,
    pub hbase: &'a Arc<HBase>,
    pub caches_hbase_blocks: bool,
    /// The files that a scan reads, given how it is divided among the executors.
    pub files: &'a dyn Fn(&Scan, Division) -> Arc<Snapshot>,
    /// The rows of a system table, in the columns of a scan of it.
    pub system_rows: &'a dyn Fn(&Scan) -> Arc<dyn PartitionStream>,
    /// `None` for a plan that runs on one node.
    pub network: Option<Network<'a>>,
    pub functions: &'a Context,
    pub max_streams: usize,
    pub batch_rows: usize,
    /// The most that the query may hold on one executor.
    pub memory_bytes: usize,
    pub read_options: ReadOptions,
    /// `None` if no loop is to be compiled.
    pub codegen: Option<Codegen>,
    /// From before the query's joins were put in order.
    pub query_signature: u64,
}

/// A plan with one stream of results on each executor.
pub fn lower_query(query: &QueryPlan, environment: &Environment<'_>) -> Result<PhysicalPlan> {
    let mut lowering = Lowering::new(query, environment)?;
    let root = lowering.lower(&query.root, query.output_ids().collect())?;
    let mut step = lowering.gather_streams(root);
    if step.node.site.is_spread() {
        // It stands for the way to the coordinator.
        let exec = AppendExec::new(vec![step.exec], 1)?;
        step = lowering.step("EXCHANGE", exec, step.columns, vec![step.node]);
        step.node.detail = "UNPARTITIONED".to_owned();
    }
    lowering.finish(step, query)
}

/// A plan for the rows of `table`, in streams that each fill files of their own: the rows of a
/// partition or bucket arrive together in one stream, in the table's sort order.
pub fn lower_write(
    query: &QueryPlan,
    table: &Table,
    environment: &Environment<'_>,
) -> Result<PhysicalPlan> {
    /// Fewer rows than this go to one file rather than to a small one for each core.
    const MIN_PARALLEL_ROWS: f64 = 1e6;

    let mut lowering = Lowering::new(query, environment)?;
    let mut step = lowering.lower(&query.root, query.output_ids().collect())?;
    let column = |name: &String| query.output.iter().find(|(label, _)| label == name);
    let is_constant = |key: &Column| query.root.is_constant(key.id);
    let is_origin = |label: &str| QueryPlan::ORIGIN_LABELS.contains(&label);
    let keys = query.output.iter().skip(table.data_columns().len());
    let keys = keys.filter(|(label, _)| !is_origin(label)).map(|(_, key)| key.clone());
    let keys: Vec<_> = keys.filter(|key| !is_constant(key)).collect();
    if query.root.estimated_rows < MIN_PARALLEL_ROWS {
        step = lowering.gather(step);
    } else if !keys.is_empty() {
        step = lowering.distribute_by(step, &keys)?;
    }
    let sorted = table.sort_columns.iter().filter_map(column).map(|(_, column)| column.clone());
    let order: Vec<_> = keys.into_iter().chain(sorted).map(SortKey::ascending).collect();
    let step = lowering.sort_streams(step, &order, None)?;
    let PhysicalPlan { fields, exec, root, warnings, signature, query_signature } =
        lowering.finish(step, query)?;
    let Step { exec, node, .. } =
        lowering.step("WRITE", SinkExec::new(exec), Vec::new(), vec![root]);
    let root = PlanNode { detail: table.name.to_string(), ..node };
    let [signature, query_signature] =
        [signature, query_signature].map(|of_rows| signature_of((of_rows, &root.detail)));
    Ok(PhysicalPlan { fields, exec, root, warnings, signature, query_signature })
}

/// A column to sort or distribute by. Arrow tells floats apart by their bits, so the two zeros
/// become one, and every NaN becomes the one that sorts first, as in Impala.
fn canonical_key(column: &Column) -> Expr {
    if !column.ty.is_floating_point() {
        return column.expr();
    }
    let number = |value| Expr::literal(Value::Float(value), column.ty.clone());
    let is = |comparison, other| Expr::compare(comparison, column.expr(), other);
    let branches = vec![
        (is(Comparison::Equal, number(0.0)), number(0.0)),
        (is(Comparison::NotEqual, column.expr()), number(-f64::NAN)),
    ];
    Expr::case(branches, column.expr())
}

/// A part of a plan, lowered.
struct Step {
    exec: Arc<dyn ExecutionPlan>,
    /// Of its batches, in order.
    columns: Vec<Column>,
    /// If not empty, rows that agree in these columns are in the same stream.
    distributed_by: Vec<ColumnId>,
    node: PlanNode,
}

impl Step {
    fn streams(&self) -> usize {
        self.exec.output_partitioning().partition_count()
    }

    /// Continues with an operator that users see as part of the same step.
    fn then(mut self, exec: impl ExecutionPlan) -> Self {
        self.exec = Arc::new(exec);
        self.node.operators.push(Arc::clone(&self.exec));
        self
    }
}

struct Lowering<'a> {
    environment: &'a Environment<'a>,
    names: &'a Columns,
    shared: Vec<source::SharedPlan>,
    node_count: u32,
    signatures: Signatures,
    /// Of the operator that is being lowered.
    signature: u64,
    occurrences: HashMap<u64, u32>,
    /// The share of rows that passes each runtime filter of the joins above that operator.
    filters_from_above: HashMap<u32, f64>,
    /// Those of each scan so far.
    applied_filters: Vec<u32>,
    /// The average length of each string column for which that is known.
    text_bytes: HashMap<ColumnId, f64>,
    /// Whether what reads the operator being lowered keeps only copies of its strings.
    reader_copies_strings: bool,
    /// Within a subplan, which cannot have an exchange between executors.
    stays_on_first: bool,
    /// How many such exchanges there are so far.
    network_exchanges: usize,
    /// For the scans and unions that are to merge, by their first keys.
    orders: HashMap<ColumnId, merging::Order>,
    /// For the next scan.
    reduction: Option<Reduction>,
}

impl<'a> Lowering<'a> {
    fn new(query: &'a QueryPlan, environment: &'a Environment<'a>) -> Result<Self> {
        let mut lowering = Self {
            environment,
            names: &query.columns,
            shared: Vec::new(),
            node_count: 0,
            signatures: Signatures::new(query),
            signature: 0,
            occurrences: HashMap::new(),
            filters_from_above: HashMap::new(),
            applied_filters: Vec::new(),
            text_bytes: HashMap::new(),
            reader_copies_strings: false,
            stays_on_first: false,
            network_exchanges: 0,
            orders: HashMap::new(),
            reduction: None,
        };
        lowering.lower_shared(query)?;
        Ok(lowering)
    }

    /// The step has every column of the plan's that is in `needed`, and perhaps others.
    fn lower(&mut self, plan: &Plan, needed: ColumnSet) -> Result<Step> {
        let reader_copies_strings = self.reader_copies_strings;
        let earlier_filters = self.applied_filters.len();
        let of_reader = std::mem::replace(&mut self.signature, self.signatures.of_plan(plan));
        match &plan.operator {
            Operator::Aggregate { keys, .. } => self.reader_copies_strings = !keys.is_empty(),
            Operator::Window(window) => self.reader_copies_strings = window.rank_limit.is_some(),
            Operator::Join(_)
            | Operator::Filter(_)
            | Operator::Compute(_)
            | Operator::Union { .. } => {}
            _ => self.reader_copies_strings = false,
        }
        let mut step = match &plan.operator {
            Operator::Scan(scan) => self.scan(scan, &needed, None, &[]),
            Operator::Values { columns, rows } => self.values(columns, rows),
            Operator::Shared { index, columns } => {
                self.read_shared(*index, columns, plan.estimated_rows)
            }
            Operator::Union { columns, sources } => self.union(&plan.inputs, columns, sources),
            Operator::Parent(columns) => Ok(self.parent(columns)),
            Operator::Unnest(unnest) => self.unnest(plan, unnest, &needed),
            Operator::Join(join) if join.is_subplan => self.subplan(plan, join, &needed),
            Operator::Join(join) => self.join(plan, join, &needed),
            Operator::Filter(terms) => self.filter(plan, terms, &needed),
            Operator::Compute(columns) => match plan.computing_scan(self.names) {
                Some(scan) => self.scan(scan, &needed, None, columns),
                None => self.compute(plan, columns, &needed),
            },
            Operator::Expand { columns, variants } => self.expand(plan, columns, variants, &needed),
            Operator::Aggregate { keys, calls } => self.aggregate(plan, keys, calls),
            Operator::Window(window) => self.window(plan, window, &needed),
            Operator::Sort(keys) => self.sort(plan, keys, None, &needed),
            Operator::Limit { offset, count } => self.limit(plan, *offset, *count, needed),
        }?;
        self.reader_copies_strings = reader_copies_strings;
        step.node.estimated_rows = plan.estimated_rows;
        let shares = self.applied_filters[earlier_filters..]
            .iter()
            .filter_map(|id| self.filters_from_above.get(id));
        step.node.unfiltered_share = shares.copied().fold(1.0, f64::min);
        self.signature = of_reader;
        Ok(step)
    }

    /// Lowers the first input, with what the operator reads itself and what it passes on.
    fn input(&mut self, plan: &Plan, passed_on: &ColumnSet) -> Result<Step> {
        self.lower(&plan.inputs[0], passed_on | &plan.operator.read_columns())
    }

    /// The same, with no other columns.
    fn narrow_input(&mut self, plan: &Plan, passed_on: &ColumnSet) -> Result<Step> {
        let input = self.input(plan, passed_on)?;
        self.narrow(input, &(passed_on | &plan.operator.read_columns()))
    }

    /// A step of one operator, which is given the first input's estimate and site until it has its own.
    fn step(
        &mut self,
        label: &str,
        exec: impl ExecutionPlan,
        columns: Vec<Column>,
        inputs: Vec<PlanNode>,
    ) -> Step {
        let exec: Arc<dyn ExecutionPlan> = Arc::new(MeteredExec::new(Arc::new(exec)));
        let signature = signature_of((self.signature, label));
        let occurrence =
            *self.occurrences.entry(signature).and_modify(|count| *count += 1).or_default();
        let node = PlanNode {
            id: self.node_count,
            label: label.to_owned(),
            detail: String::new(),
            lines: Vec::new(),
            scan: None,
            estimated_rows: inputs.first().map_or(0.0, |input| input.estimated_rows),
            unfiltered_share: inputs.first().map_or(1.0, |input| input.unfiltered_share),
            demand: Demand::default(),
            site: inputs.first().map(|input| input.site.clone()).unwrap_or_default(),
            signature,
            occurrence,
            operators: vec![Arc::clone(&exec)],
            children: inputs,
        };
        self.node_count += 1;
        Step { exec, columns, distributed_by: Vec::new(), node }
    }

    /// A step that keeps its input's columns, and each row in its stream.
    fn step_over(&mut self, label: &str, exec: impl ExecutionPlan, input: Step) -> Step {
        Step {
            distributed_by: input.distributed_by,
            ..self.step(label, exec, input.columns, vec![input.node])
        }
    }

    fn expr(&self, expr: &Expr, input: &Step) -> Result<Arc<dyn PhysicalExpr>> {
        let layout: Vec<_> = input.columns.iter().map(|column| column.id).collect();
        nyala_exec::physical_expr(expr, &layout, self.environment.functions)
    }

    fn key(&self, column: &Column, input: &Step) -> Result<Arc<dyn PhysicalExpr>> {
        self.expr(&canonical_key(column), input)
    }

    /// A line of EXPLAIN, unless there is nothing to list.
    fn line<E: std::borrow::Borrow<Expr>>(
        &self,
        title: &str,
        exprs: impl IntoIterator<Item = E>,
    ) -> Option<String> {
        let list = exprs.into_iter().map(|expr| self.names.display(expr.borrow())).join(", ");
        (!list.is_empty()).then(|| format!("{title}: {list}"))
    }

    fn finish(&self, step: Step, query: &QueryPlan) -> Result<PhysicalPlan> {
        let columns = query.output.iter().map(|(_, column)| (column.id, column.expr()));
        let step = self.for_all_executors(self.project(step, columns)?);
        let [signature, query_signature] =
            [self.signatures.of_query(query), self.environment.query_signature].map(|alone| {
                if self.executors() == 1 { alone } else { signature_of((alone, self.executors())) }
            });
        Ok(PhysicalPlan {
            fields: query.fields(),
            exec: step.exec,
            root: step.node,
            warnings: Vec::new(),
            signature,
            query_signature,
        })
    }
}
