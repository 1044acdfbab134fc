//! Finds the aggregations that their scans may begin, in compiled loops.

use std::collections::HashMap;
use std::sync::Arc;

use nyala_expr::{Column, ColumnId, Expr};
use nyala_jit::Aggregation;
use nyala_plan::{AggregateCall, Operator, Plan, Scan, substituted};
use nyala_storage::Reduction;

use crate::Lowering;

/// Preparing a condition takes time for each node, which only a scan of enough rows wins back.
const NODES_PER_MIN_ROWS: u64 = 24;

/// As the query's options have it.
#[derive(Clone, Copy, Debug)]
pub struct Codegen {
    /// Of a scan, on one node.
    pub min_rows: u64,
    pub waits_for_code: bool,
}

impl Lowering<'_> {
    /// For the scan below an aggregation, if only computations stand between the two.
    pub(crate) fn reduction_of(
        &self,
        plan: &Plan,
        keys: &[Column],
        calls: &[AggregateCall],
    ) -> Option<Reduction> {
        let codegen = self.environment.codegen?;
        let mut definitions = HashMap::new();
        let scan = scan_below(&plan.inputs[0], &mut definitions)?;
        let rows = scan.statistics.row_count / self.executors() as u64;
        if !scan.table.has_files() || rows < codegen.min_rows {
            return None;
        }
        let of_scan = |expr: &Expr| substituted(expr, &definitions);
        let calls =
            calls.iter().map(|call| (&call.function, call.args.iter().map(of_scan).collect()));
        let aggregation = Aggregation::new(
            keys.iter().map(|key| of_scan(&key.expr())).collect(),
            calls.collect(),
        )?;
        Some(Reduction {
            aggregation: Arc::new(aggregation),
            max_condition_nodes: (rows.saturating_mul(NODES_PER_MIN_ROWS))
                .checked_div(codegen.min_rows)
                .map_or(usize::MAX, |nodes| nodes as usize),
            waits_for_code: codegen.waits_for_code,
        })
    }
}

/// Gives `definitions` each computed column, as an expression of the scan's.
fn scan_below<'a>(plan: &'a Plan, definitions: &mut HashMap<ColumnId, Expr>) -> Option<&'a Scan> {
    match &plan.operator {
        Operator::Scan(scan) => Some(scan),
        Operator::Compute(columns) => {
            let scan = scan_below(&plan.inputs[0], definitions)?;
            for (id, expr) in columns {
                definitions.insert(*id, substituted(expr, definitions));
            }
            Aggregation::is_worth_compiling(definitions.values()).then_some(scan)
        }
        _ => None,
    }
}
