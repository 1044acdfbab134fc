//! A logical plan that is ready to run, and the operators for the nodes that it then gets.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use nyala_catalog::{ColumnStatistics, Table, TableStatistics};
use nyala_exec::Peers;
use nyala_expr::{ColumnId, Expr, evaluate_constant};
use nyala_functions::Context;
use nyala_options::RuntimeFilterMode;
use nyala_physical::{Codegen, Division, Environment, FrequentValues, Network, PhysicalPlan};
use nyala_plan::{Operator, Plan, QueryPlan, Scan};
use nyala_storage::Snapshot;
use tokio::runtime::Handle;

use super::given_rows::GivenRows;
use super::sources::{Sources, quiet_task};
use crate::Result;
use crate::cluster::{Shape, peers_of_none};
use crate::monitor::system_tables::SystemRows;
use crate::statement::{StatementContext, max_streams};

/// A broadcast leaves the rest of each executor's memory to the other operators.
const MAX_BROADCAST_SHARE: u64 = 4;

/// Tells the scans of a plan apart, by their addresses.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ScanId(usize);

impl ScanId {
    pub fn of(scan: &Scan) -> Self {
        Self(std::ptr::from_ref(scan).addr())
    }
}

pub(crate) struct ScanFiles {
    pub id: ScanId,
    pub files: Arc<Snapshot>,
    pub statistics: Arc<TableStatistics>,
}

/// Its files stay readable, on every node, for as long as it lives.
pub(crate) struct Planned {
    pub query: QueryPlan,
    /// In the order of `scans_mut`.
    pub scans: Vec<ScanFiles>,
    pub target: Option<Arc<Table>>,
    /// Not worth sending to executors.
    pub is_small: bool,
    /// For a query whose result may be cached.
    pub query_digest: Option<u128>,
    /// Lines about the materialized views that it uses, or came near.
    pub view_notes: Vec<String>,
    pub(super) query_signature: u64,
}

pub(crate) struct Lowered {
    pub plan: PhysicalPlan,
    /// `None` if it runs here.
    pub shape: Option<Shape>,
    pub divisions: HashMap<ScanId, Division>,
    /// All that the lowering asked about.
    pub frequent_values: HashMap<ColumnId, FrequentValues>,
}

impl Planned {
    pub(super) fn new(
        cx: &StatementContext,
        mut query: QueryPlan,
        sources: &Sources,
        target: Option<Arc<Table>>,
        query_signature: u64,
    ) -> Result<Self> {
        let threshold = f64::from(cx.options.exec_single_node_rows_threshold);
        // Only a coordinator has the rows of a system table.
        let is_small = query.scans_mut().iter().any(|scan| scan.table.is_system())
            || query.shared.iter().chain([&query.root]).all(|plan| most_rows(plan) < threshold);
        if cx.engine.membership.is_some() {
            query.plans_mut().try_for_each(|plan| evaluate_values(plan, &cx.query.functions))?;
            query.scans_mut().into_iter().for_each(forget_unread_statistics);
        }
        let files = |scan: &mut Scan| ScanFiles {
            id: ScanId::of(scan),
            files: sources.files_of(scan),
            statistics: Arc::clone(&scan.statistics),
        };
        let scans = query
            .scans_mut()
            .into_iter()
            .filter(|scan| !scan.table.is_system())
            .map(files)
            .collect();
        Ok(Self {
            query,
            scans,
            target,
            is_small,
            query_digest: None,
            view_notes: Vec::new(),
            query_signature,
        })
    }

    /// It blocks.
    pub fn lower(&self, cx: &StatementContext, shape: Option<Shape>) -> Result<Lowered> {
        let files: HashMap<_, _> = self.scans.iter().map(|scan| (scan.id, &scan.files)).collect();
        let (divisions, frequent_values) =
            (RefCell::new(HashMap::new()), RefCell::new(HashMap::new()));
        let peers =
            shape.map(|shape| peers_of_none(shape, &cx.options, &cx.task)).transpose()?.flatten();
        let inputs = Inputs {
            files: &|scan, division| {
                divisions.borrow_mut().insert(ScanId::of(scan), division);
                Arc::clone(files[&ScanId::of(scan)])
            },
            frequent_values: &|scan, column| {
                let sample = || {
                    sample_column(cx, files[&ScanId::of(scan)], scan, column).unwrap_or_default()
                };
                frequent_values.borrow_mut().entry(column).or_insert_with(sample).clone()
            },
            team: shape.map(|shape| (shape, peers.as_ref())),
            query_signature: self.query_signature,
        };
        let plan = lower(cx, &self.query, self.target.as_deref(), inputs)?;
        cx.linker.pause();
        Ok(Lowered {
            plan,
            shape,
            divisions: divisions.take(),
            frequent_values: frequent_values.take(),
        })
    }
}

/// What a coordinator finds out for a lowering, and an executor is told.
pub(crate) struct Inputs<'a> {
    pub files: &'a dyn Fn(&Scan, Division) -> Arc<Snapshot>,
    pub frequent_values: &'a dyn Fn(&Scan, ColumnId) -> FrequentValues,
    /// There are no peers in a team of one.
    pub team: Option<(Shape, Option<&'a Peers>)>,
    pub query_signature: u64,
}

pub(crate) fn lower(
    cx: &StatementContext,
    query: &QueryPlan,
    target: Option<&Table>,
    inputs: Inputs,
) -> Result<PhysicalPlan> {
    let options = &cx.options;
    let network = inputs.team.and_then(|(shape, peers)| {
        Some(Network {
            peers: peers?,
            frequent_values: inputs.frequent_values,
            max_broadcast_bytes: (options.broadcast_bytes_limit.unwrap_or(u64::MAX))
                .min(shape.memory_limit_bytes / MAX_BROADCAST_SHARE),
            sends_filters: options.runtime_filter_mode == RuntimeFilterMode::Global,
        })
    });
    let environment = Environment {
        storage: &cx.engine.storage,
        hbase: &cx.engine.hbase,
        caches_hbase_blocks: options.hbase_cache_blocks,
        files: inputs.files,
        system_rows: &|scan| match cx.given_rows.get(&scan.table.name) {
            Some(rows) => Arc::new(GivenRows::new(rows, scan)),
            None => Arc::new(SystemRows::new(cx, scan)),
        },
        network,
        functions: &cx.query.functions,
        max_streams: match inputs.team {
            Some((shape, _)) if options.mt_dop == 0 => shape.cores,
            _ => max_streams(options),
        },
        batch_rows: cx.task.session_config().batch_size(),
        memory_bytes: inputs
            .team
            .map_or(cx.memory_limit_bytes, |(shape, _)| shape.memory_limit_bytes as usize),
        read_options: options.read_options(),
        codegen: (options.column_cache && !options.disable_codegen).then_some(Codegen {
            min_rows: options.disable_codegen_rows_threshold.into(),
            waits_for_code: !options.async_codegen,
        }),
        query_signature: inputs.query_signature,
    };
    Ok(match target {
        None => nyala_physical::lower_query(query, &environment)?,
        Some(table) => nyala_physical::lower_write(query, table, &environment)?,
    })
}

/// That any one operator is expected to read or make.
fn most_rows(plan: &Plan) -> f64 {
    match (&plan.operator, plan.inputs.first().map(|input| &input.operator)) {
        (Operator::Scan(scan), _) => scan.statistics.row_count as f64,
        (Operator::Limit { offset, count: Some(count) }, Some(Operator::Scan(scan)))
            if scan.predicates.is_empty() =>
        {
            scan.statistics.row_count.min(offset.saturating_add(*count)) as f64
        }
        _ => plan.inputs.iter().map(most_rows).fold(plan.estimated_rows, f64::max),
    }
}

/// Each lowering would otherwise evaluate them again.
fn evaluate_values(plan: &mut Plan, functions: &Context) -> Result<()> {
    if let Operator::Values { rows, .. } = &mut plan.operator {
        for expr in rows.iter_mut().flatten().filter(|expr| expr.as_literal().is_none()) {
            *expr = Expr::literal(evaluate_constant(expr, functions)?, expr.ty.clone());
        }
    }
    plan.inputs.iter_mut().try_for_each(|input| evaluate_values(input, functions))
}

/// The optimizer is done with them, and they would travel to every executor.
fn forget_unread_statistics(scan: &mut Scan) {
    let all = &scan.statistics;
    let (mut columns, mut chunk_bytes) = (Vec::new(), Vec::new());
    for name in scan.columns.iter().map(|(_, index)| &scan.table.column_at(*index).name) {
        let average_bytes = all.columns.get(name).and_then(|column| column.average_bytes);
        columns.push((
            name.clone(),
            ColumnStatistics { average_bytes, ..ColumnStatistics::default() },
        ));
        chunk_bytes.extend(all.chunk_bytes.get(name).map(|bytes| (name.clone(), *bytes)));
    }
    let (columns, chunk_bytes) = (columns.into_iter().collect(), chunk_bytes.into_iter().collect());
    scan.statistics =
        Arc::new(TableStatistics { columns, chunk_bytes, order: all.order.clone(), ..**all });
}

/// A file that cannot be read is left for the scan to report.
fn sample_column(
    cx: &StatementContext,
    files: &Snapshot,
    scan: &Scan,
    id: ColumnId,
) -> Option<FrequentValues> {
    let column = scan.columns.iter().find(|(column, _)| column.id == id)?;
    let task = quiet_task(cx);
    let sample = cx.engine.storage.frequent_values(
        (files, &scan.statistics),
        column,
        cx.options.read_options(),
        &task,
    );
    Handle::current().block_on(sample).ok()
}
