//! Aggregation.

use std::sync::Arc;

use datafusion_common::Result;
use datafusion_physical_expr::PhysicalExpr;
use datafusion_physical_expr::aggregate::AggregateExprBuilder;
use datafusion_physical_plan::aggregates::{self, AggregateMode, PhysicalGroupBy};
use itertools::Itertools;
use nyala_exec::{
    AggregateExec, AggregateSpec, HandoverExec, PartialAggregateExec, SortedAggregateExec,
};
use nyala_expr::{Column, Expr, schema_of};
use nyala_functions::{Signature, aggregate_udf, follows_time, running_aggregate};
use nyala_plan::{AggregateCall, ColumnSet, Plan, SortKey};
use nyala_types::Type;

use crate::network::can_hash;
use crate::{Demand, Flow, Lowering, Step, canonical_key};

/// With more groups than this for each row, rows cross the network as they are.
const MAX_SHARE_TO_REDUCE: f64 = 0.7;
/// Fewer groups than that stay in the cache, and divide badly into ranges, so hashing beats merging.
const MAX_ROWS_PER_MERGED_GROUP: f64 = 1000.0;

/// For EXPLAIN: the call that is computed, which a rewrite may have changed since it was named.
fn as_written(call: &AggregateCall) -> Expr {
    let Signature { name, returns, constants, .. } = &call.function;
    let setting = constants.first().filter(|_| follows_time(&call.function)).map(|value| {
        Expr::literal(
            value.clone(),
            if value.as_int().is_some() { Type::BigInt } else { Type::String },
        )
    });
    Expr::call(name, setting.into_iter().chain(call.args.clone()).collect(), returns.clone())
}

fn spec_of(input: &Step, keys: &[Column], calls: &[AggregateCall]) -> AggregateSpec {
    let with_column =
        |call: &AggregateCall| (call.column(), call.function.clone(), call.args.clone());
    AggregateSpec {
        input_columns: input.columns.clone(),
        keys: keys.to_vec(),
        calls: calls.iter().map(with_column).collect(),
        expected_rows: 0,
        expected_groups: 0,
        takes_states: false,
    }
}

impl Lowering<'_> {
    pub(crate) fn aggregate(
        &mut self,
        plan: &Plan,
        keys: &[Column],
        calls: &[AggregateCall],
    ) -> Result<Step> {
        if let Some(input) = self.input_in_groups(plan, keys, calls)? {
            return Ok(self.aggregate_in_order(plan, input, keys, calls));
        }
        self.reduction = self.reduction_of(plan, keys, calls);
        let scan_reduces = self.reduction.is_some();
        let mut input = self.input(plan, &ColumnSet::new())?;
        if keys.is_empty() {
            return self.aggregate_all(input, calls, scan_reduces);
        }
        let (all_rows, groups) = (plan.inputs[0].estimated_rows, plan.estimated_rows);
        let must_move = !input.node.site.keeps_together(keys);
        let share = self.share_of(&input.node.site);
        let reduces_first = must_move
            && groups <= all_rows * MAX_SHARE_TO_REDUCE
            && keys.iter().all(|key| can_hash(&key.ty));
        if must_move {
            input = self.narrow(input, &plan.operator.read_columns())?;
        }
        if scan_reduces && (reduces_first || !must_move) {
            input.exec = Arc::new(HandoverExec::new(input.exec, false));
        }
        let mut spec = AggregateSpec {
            expected_rows: (all_rows * share) as usize,
            expected_groups: groups as usize,
            ..spec_of(&input, keys, calls)
        };
        let lines = self.aggregate_lines(keys, calls);
        if reduces_first {
            let exec = PartialAggregateExec::new(Arc::clone(&input.exec), spec.clone());
            let demand = self.aggregate_demand(&input, &plan.columns(), groups * share);
            input = self.step("AGGREGATE", exec, keys.to_vec(), vec![input.node]);
            input.node.demand = Demand { flow: Flow::Streaming, ..demand };
            input.node.detail = "STREAMING".to_owned();
            input.node.lines.extend(lines.iter().flatten().cloned());
            input.node.estimated_rows = all_rows.min(groups / share);
            spec.expected_rows = (input.node.estimated_rows * share) as usize;
            spec.takes_states = true;
        }
        let input = self.bring_together(input, keys)?;
        spec.expected_groups = (groups * share) as usize;
        let exec = AggregateExec::new(Arc::clone(&input.exec), spec);
        let demand = self.aggregate_demand(&input, &plan.columns(), groups * share);
        let mut step = self.step("AGGREGATE", exec, plan.columns(), vec![input.node]);
        step.node.demand = demand;
        step.distributed_by = keys.iter().map(|key| key.id).collect();
        step.node.detail = "FINALIZE".to_owned();
        step.node.lines.extend(lines.into_iter().flatten());
        Ok(step)
    }

    fn aggregate_lines(&self, keys: &[Column], calls: &[AggregateCall]) -> [Option<String>; 2] {
        [
            self.line("output", calls.iter().map(as_written)),
            self.line("group by", keys.iter().map(Column::expr)),
        ]
    }

    /// The input with the rows of each group together, if that is the better way to aggregate it:
    /// where its files give that order, or where a function would otherwise keep all its events.
    fn input_in_groups(
        &mut self,
        plan: &Plan,
        keys: &[Column],
        calls: &[AggregateCall],
    ) -> Result<Option<Step>> {
        if keys.is_empty()
            || calls.iter().any(|call| running_aggregate(&call.function, true).is_none())
        {
            return Ok(None);
        }
        let times =
            calls.iter().filter(|call| follows_time(&call.function)).map(|call| &call.args[0]);
        let column_of = |time: &Expr| {
            Some(SortKey::ascending(Column { id: time.as_column()?, ty: time.ty.clone() }))
        };
        let time = match times.unique().map(column_of).collect::<Option<Vec<_>>>() {
            Some(time) if time.len() <= 1 => time,
            _ => return Ok(None),
        };
        let order = keys.iter().cloned().map(SortKey::ascending).chain(time.clone()).collect_vec();
        let has_many_groups =
            plan.estimated_rows * MAX_ROWS_PER_MERGED_GROUP >= plan.inputs[0].estimated_rows;
        match self.plan_merge(&plan.inputs[0], keys, &time) {
            Some(merge)
                if !time.is_empty()
                    || has_many_groups && merge.is_unhindered && merge.keys.len() == keys.len() =>
            {
                self.merged_input(plan, merge, &order, &ColumnSet::new()).map(Some)
            }
            _ if time.is_empty() => Ok(None),
            _ => {
                let input = self.narrow_input(plan, &ColumnSet::new())?;
                self.sort_groups(input, keys, &order).map(Some)
            }
        }
    }

    fn aggregate_in_order(
        &mut self,
        plan: &Plan,
        input: Step,
        keys: &[Column],
        calls: &[AggregateCall],
    ) -> Step {
        let canonical_keys = keys.iter().map(canonical_key).collect();
        let exec = SortedAggregateExec::new(
            Arc::clone(&input.exec),
            spec_of(&input, keys, calls),
            canonical_keys,
        );
        let mut step = self.step_over("AGGREGATE", exec, Step { columns: plan.columns(), ..input });
        step.node.detail = "IN ORDER".to_owned();
        step.node.lines.extend(self.aggregate_lines(keys, calls).into_iter().flatten());
        step
    }

    /// Without keys, each stream reduces its rows to one, and those are merged.
    fn aggregate_all(
        &mut self,
        input: Step,
        calls: &[AggregateCall],
        scan_reduces: bool,
    ) -> Result<Step> {
        let columns: Vec<_> = calls.iter().map(AggregateCall::column).collect();
        let input_schema = input.exec.schema();
        let mut functions = Vec::with_capacity(calls.len());
        for (call, field) in calls.iter().zip(schema_of(&columns).fields()) {
            let args = self.aggregate_args(&call.args, &input)?;
            let builder = AggregateExprBuilder::new(aggregate_udf(&call.function)?, args);
            functions.push(Arc::new(
                builder.schema(Arc::clone(&input_schema)).alias(field.name()).build()?,
            ));
        }
        let phase = |lowering: &mut Self, mode, input: Step, detail: &str| {
            let exec = aggregates::AggregateExec::try_new(
                mode,
                PhysicalGroupBy::new_single(Vec::new()),
                functions.clone(),
                vec![None; functions.len()],
                input.exec,
                Arc::clone(&input_schema),
            )?;
            let mut step = lowering.step("AGGREGATE", exec, columns.clone(), vec![input.node]);
            step.node.detail = detail.to_owned();
            step.node.estimated_rows = 1.0;
            step.node.demand.flow = Flow::Blocking;
            step.node.lines.extend(lowering.line("output", calls.iter().map(as_written)));
            Result::<Step>::Ok(step)
        };
        if input.streams() == 1 && !input.node.site.is_spread() && !scan_reduces {
            return phase(self, AggregateMode::Single, input, "FINALIZE");
        }
        let mut partial = phase(self, AggregateMode::Partial, input, "PARTIAL")?;
        if scan_reduces {
            partial.exec = Arc::new(HandoverExec::new(partial.exec, true));
        }
        let gathered = self.gather(partial);
        phase(self, AggregateMode::Final, gathered, "FINALIZE")
    }

    /// DataFusion learns a batch's size from the arguments, so `count(*)` is given one.
    pub(crate) fn aggregate_args(
        &self,
        args: &[Expr],
        input: &Step,
    ) -> Result<Vec<Arc<dyn PhysicalExpr>>> {
        let stand_in = args.is_empty().then(|| Expr::boolean(true));
        args.iter().chain(&stand_in).map(|arg| self.expr(arg, input)).try_collect()
    }
}
