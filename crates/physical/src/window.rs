//! Analytic functions, over streams sorted by partition and then by the window's order.

use std::sync::Arc;

use datafusion_common::{Result, ScalarValue, internal_err};
use datafusion_expr::{WindowFrame, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition};
use datafusion_physical_plan::windows::{BoundedWindowAggExec, WindowExpr, create_window_expr};
use datafusion_physical_plan::{ExecutionPlan, InputOrderMode};
use itertools::Itertools;
use nyala_exec::{
    Analytic, FrameEnd, NumberKeysExec, RankLimitExec, RankLimitSpec, Reach, Share,
    WholePartitionsExec, WindowExec, WindowSpec,
};
use nyala_expr::{Column, ColumnId, Expr, schema_of};
use nyala_functions::{
    FunctionKind, MAX_RUNNING_LAG, aggregate_udf, kind_of, resolve, running_aggregate,
    running_analytic, window_udf,
};
use nyala_plan::{ColumnSet, Frame, Plan, SortKey, Window, WindowCall};
use nyala_types::{Type, Value};

use crate::{Lowering, Step, canonical_key};

impl Lowering<'_> {
    pub(crate) fn window(
        &mut self,
        plan: &Plan,
        window: &Window,
        needed: &ColumnSet,
    ) -> Result<Step> {
        let keys: Vec<_> = window.partition_by.iter().unique().cloned().collect();
        if let [call] = &window.calls[..]
            && &*call.function.name == Window::KEY_NUMBER
        {
            let input = self.narrow_input(plan, needed)?;
            return Ok(self.number_keys(input, &keys, call.column()));
        }
        let order =
            keys.iter().cloned().map(SortKey::ascending).chain(window.order_by.iter().cloned());
        let order: Vec<_> = order.collect();
        // Dropping the rows that cannot rank beats sorting them within their partitions.
        let merge = self.plan_merge(&plan.inputs[0], &keys, &window.order_by);
        let input =
            match merge.filter(|it| window.rank_limit.is_none() || it.keys.len() == order.len()) {
                Some(merge) => self.merged_input(plan, merge, &order, needed)?,
                None => {
                    let input = self.narrow_input(plan, needed)?;
                    let input = self.limit_ranks(input, window);
                    self.sort_groups(input, &keys, &order)?
                }
            };

        let added: Vec<_> = window.calls.iter().map(WindowCall::column).collect();
        let kept: ColumnSet = input.columns.iter().chain(&added).map(|column| column.id).collect();
        let (stages, others) = stages_of(&window.calls)?;
        let partition_by: Vec<_> = keys.iter().map(canonical_key).collect();
        let order_by: Vec<_> =
            window.order_by.iter().map(|key| canonical_key(&key.column)).collect();
        let (mut step, node_id) = (input, self.node_count);
        for calls in stages.into_iter().filter(|calls| !calls.is_empty()) {
            let input_columns = step.columns.clone();
            step.columns.extend(calls.iter().map(|(column, _)| column.clone()));
            let spec = WindowSpec {
                input_columns,
                partition_by: partition_by.clone(),
                order_by: order_by.clone(),
                calls,
            };
            step = self.analytic(WindowExec::new(Arc::clone(&step.exec), spec), step, node_id);
        }
        if !others.is_empty() {
            step = self.row_by_row(step, window, &keys, &others, node_id)?;
        }
        step = self.narrow(step, &kept)?;
        let lines = &mut step.node.lines;
        lines.extend(self.line("functions", added.iter().map(Column::expr)));
        lines.extend(self.line("partition by", keys.iter().map(Column::expr)));
        if !window.order_by.is_empty() {
            lines.push(format!("order by: {}", self.describe_order(&window.order_by)));
        }

        Ok(step)
    }

    /// Adds an operator to the window's step, whose number is `node_id`. The first one makes it.
    fn analytic(&mut self, exec: impl ExecutionPlan, input: Step, node_id: u32) -> Step {
        if input.node.id == node_id {
            input.then(exec)
        } else {
            self.step_over("ANALYTIC", exec, input)
        }
    }

    fn number_keys(&mut self, input: Step, keys: &[Column], number: Column) -> Step {
        let mut input = self.gather(input);
        let places = input
            .columns
            .iter()
            .positions(|column| keys.iter().any(|key| key.id == column.id))
            .collect();
        input.columns.push(number);
        let exec = NumberKeysExec::new(Arc::clone(&input.exec), places, schema_of(&input.columns));
        let mut step = self.step_over("NUMBER KEYS", exec, input);
        step.node.demand = self.numbering_demand(keys, step.node.estimated_rows);
        step.node.lines.extend(self.line("keys", keys.iter().map(Column::expr)));
        step
    }

    fn limit_ranks(&mut self, input: Step, window: &Window) -> Step {
        let Some((limit, first)) = window.rank_limit.zip(window.order_by.first()) else {
            return input;
        };
        let spec = RankLimitSpec {
            input_columns: input.columns.clone(),
            partition_by: window.partition_by.clone(),
            key: first.column.clone(),
            descending: first.descending,
            nulls_first: first.nulls_first,
            limit: limit.rank,
            is_dense: limit.is_dense,
        };
        let mut step =
            self.step_over("TOP-N", RankLimitExec::new(Arc::clone(&input.exec), spec), input);
        step.node.detail = format!("PER-PARTITION LIMIT={}", limit.rank);
        step
    }

    /// DataFusion's operators, for `lead`, a far `lag`, and frames that slide.
    fn row_by_row(
        &mut self,
        input: Step,
        window: &Window,
        keys: &[Column],
        calls: &[&WindowCall],
        node_id: u32,
    ) -> Result<Step> {
        let partition_by: Vec<_> = keys.iter().map(|key| self.key(key, &input)).try_collect()?;
        let order_by = self.sort_exprs(&window.order_by, &input)?;
        let added: Vec<_> = calls.iter().map(|call| call.column()).collect();
        let mut exprs = Vec::with_capacity(added.len());
        for (call, field) in calls.iter().zip(schema_of(&added).fields()) {
            let (function, args) = if kind_of(&call.function.name) != Some(FunctionKind::Analytic) {
                let function =
                    WindowFunctionDefinition::AggregateUDF(aggregate_udf(&call.function)?);
                (function, self.aggregate_args(&call.args, &input)?)
            } else {
                let args = call.args.iter().map(|arg| self.expr(arg, &input)).try_collect()?;
                (WindowFunctionDefinition::WindowUDF(window_udf(&call.function)?), args)
            };
            exprs.push(create_window_expr(
                &function,
                field.name().clone(),
                &args,
                &partition_by,
                &order_by,
                Arc::new(window_frame(&call.frame, &window.order_by)?),
                input.exec.schema(),
                call.ignore_nulls,
                false,
                None,
            )?);
        }

        let (source, is_parallel) = (Arc::clone(&input.exec), !keys.is_empty());
        let mut step = if exprs.iter().all(can_stream) {
            let exec =
                BoundedWindowAggExec::try_new(exprs, source, InputOrderMode::Sorted, is_parallel)?;
            self.analytic(exec, input, node_id)
        } else {
            let keys = keys.iter().map(canonical_key).collect();
            let exec = WholePartitionsExec::new(source, &input.columns, keys, exprs, &added);
            self.analytic(exec, input, node_id)
        };
        step.columns.extend(added);
        Ok(step)
    }
}

type Stage = Vec<(Column, Analytic)>;

/// The calls of each [`WindowExec`], from the first to run, and the calls that none computes. One
/// operator waits for either the peers or the partition of a row.
fn stages_of(calls: &[WindowCall]) -> Result<([Stage; 3], Vec<&WindowCall>)> {
    let (mut batched, mut shares, mut others) = (Stage::new(), Stage::new(), Vec::new());
    let function = resolve("count", &[])?;
    let count = |reach| Analytic::Aggregate { function: function.clone(), args: Vec::new(), reach };
    for call in calls {
        let (share, place) =
            match (&*call.function.name, call.args.first().and_then(Expr::as_literal)) {
                ("percent_rank", _) => (Share::PercentRank, Analytic::Rank),
                ("cume_dist", _) => (Share::CumulativeDistribution, count(Reach::Peers)),
                ("ntile", Some(&Value::Int(buckets))) => {
                    (Share::Tile(buckets), Analytic::RowNumber)
                }
                _ => {
                    match in_batches(call) {
                        Some(analytic) => batched.push((call.column(), analytic)),
                        None => others.push(call),
                    }
                    continue;
                }
            };
        let [place, rows] = [place, count(Reach::Partition)].map(|helper| {
            let known =
                batched.iter().find(|(_, known)| *known == helper).map(|(column, _)| column.id);
            known.unwrap_or_else(|| {
                // From the end of the range, which the columns of a query never reach.
                let id = ColumnId(u32::MAX - batched.len() as u32);
                batched.push((Column { id, ty: Type::BigInt }, helper));
                id
            })
        });
        shares.push((call.column(), Analytic::Share { share, place, rows }));
    }
    batched.sort_by_key(|(_, call)| call.reach());
    let has_peers = batched.iter().any(|(_, call)| call.reach() == Reach::Peers);
    let of_partition =
        batched.partition_point(|(_, call)| !has_peers || call.reach() < Reach::Partition);
    let later = batched.split_off(of_partition);
    Ok(([batched, later, shares], others))
}

/// The call as one that [`WindowExec`] computes, if it is one.
fn in_batches(call: &WindowCall) -> Option<Analytic> {
    let offset = call.args.get(1).and_then(Expr::as_literal).and_then(Value::as_int);
    let reach = match (&*call.function.name, &call.frame) {
        ("row_number", _) => return Some(Analytic::RowNumber),
        ("rank", _) => return Some(Analytic::Rank),
        ("dense_rank", _) => return Some(Analytic::DenseRank),
        ("lag", _) if offset.is_some_and(|rows| rows > MAX_RUNNING_LAG) => return None,
        (_, Frame { start: None, end: None, .. }) => Reach::Partition,
        (_, Frame { start: None, end: Some(Value::Int(0)), peers: true }) => Reach::Peers,
        (_, Frame { start: None, end: Some(Value::Int(0)), peers: false }) => Reach::Row,
        _ => return None,
    };
    if let name @ ("first_value" | "last_value") = &*call.function.name {
        let end = FrameEnd { is_last: name == "last_value", ignore_nulls: call.ignore_nulls };
        return Some(Analytic::FrameEnd { end, args: call.args.clone(), reach });
    }
    running_aggregate(&call.function, reach == Reach::Partition)
        .or_else(|| running_analytic(&call.function))?;
    Some(Analytic::Aggregate { function: call.function.clone(), args: call.args.clone(), reach })
}

fn window_frame(frame: &Frame, order_by: &[SortKey]) -> Result<WindowFrame> {
    use WindowFrameBound::{CurrentRow, Following, Preceding};
    let key_type = order_by.first().filter(|_| frame.peers).map(|key| &key.column.ty);
    let bound = |offset: &Option<Value>, unbounded: fn(ScalarValue) -> WindowFrameBound| {
        let (precedes, distance) = match (offset, key_type) {
            (None, _) => return Ok(unbounded(ScalarValue::UInt64(None))),
            (Some(Value::Int(0)), _) => return Ok(CurrentRow),
            (Some(Value::Int(rows)), None) => (*rows < 0, rows.unsigned_abs().into()),
            (Some(Value::Int(micros)), Some(Type::Timestamp)) => {
                (*micros < 0, ScalarValue::DurationMicrosecond(Some(micros.abs())))
            }
            (Some(Value::Decimal(digits)), Some(&Type::Decimal { precision, scale })) => {
                (*digits < 0, ScalarValue::Decimal128(Some(digits.abs()), precision, scale as i8))
            }
            (Some(Value::Float(value)), Some(Type::Double)) => (*value < 0.0, value.abs().into()),
            _ => return internal_err!("the offset {offset:?} does not suit the window's order"),
        };
        Ok(if precedes { Preceding(distance) } else { Following(distance) })
    };
    let units = if frame.peers { WindowFrameUnits::Range } else { WindowFrameUnits::Rows };
    let (start, end) = (bound(&frame.start, Preceding)?, bound(&frame.end, Following)?);
    Ok(WindowFrame::new_bounds(units, start, end))
}

/// DataFusion's streaming operator takes a RANGE that ends before the current row to be complete,
/// but that of a NULL key runs on to the last NULL.
fn can_stream(expr: &Arc<dyn WindowExpr>) -> bool {
    let frame = expr.get_window_frame();
    let ends_early = matches!(frame.end_bound, WindowFrameBound::Preceding(_));
    expr.uses_bounded_memory() && !(ends_early && frame.units == WindowFrameUnits::Range)
}
