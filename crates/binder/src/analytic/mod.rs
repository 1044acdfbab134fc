//! Functions with an OVER clause.

mod frame;
mod mirror;

use nyala_expr::{ColumnId, Expr};
use nyala_functions::FunctionKind;
use nyala_plan::{Frame, Operator, Plan, Window, WindowCall};
use nyala_syntax::ast::{self, Position};

use crate::call::Named;
use crate::expr::{Clause, ExprBinder, Found, require_scalar};
use crate::query::OrderExpr;
use crate::{Binder, Error, Result};

/// These look at a row's place in its partition, so they need an order and take no frame.
const POSITIONAL: [&str; 9] = [
    "row_number",
    "rank",
    "dense_rank",
    "percent_rank",
    "cume_dist",
    "ntile",
    "lag",
    "lead",
    "sessionize",
];

pub(crate) struct Analytic {
    call: WindowCall,
    partition_by: Vec<Expr>,
    order_by: Vec<OrderExpr>,
    pub at: Position,
}

impl Analytic {
    pub fn output(&self) -> ColumnId {
        self.call.output
    }

    pub fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let order = self.order_by.iter_mut().map(|key| &mut key.expr);
        self.call.args.iter_mut().chain(&mut self.partition_by).chain(order)
    }

    fn has_window_of(&self, other: &Self) -> bool {
        self.partition_by == other.partition_by && self.order_by == other.order_by
    }
}

impl ExprBinder<'_, '_> {
    pub(crate) fn analytic(
        &mut self,
        named @ (name, _): Named,
        call: &ast::Call,
        over: &ast::Over,
        at: Position,
    ) -> Result<Expr> {
        self.clause.require(self.clause.analytics, "Analytic functions", at)?;
        let is_frame_end = matches!(name, "first_value" | "last_value");
        let refusal = if nyala_functions::kind_of(name) == Some(FunctionKind::Scalar) {
            Some("OVER requires an aggregate or analytic function, not")
        } else if call.distinct {
            Some("DISTINCT is not allowed in the analytic function")
        } else if call.ignore_nulls && !is_frame_end {
            Some("IGNORE NULLS is not allowed in")
        } else if POSITIONAL.contains(&name) && over.order_by.is_empty() {
            Some("An ORDER BY clause is required in the OVER clause of")
        } else if POSITIONAL.contains(&name) && over.frame.is_some() {
            Some("A windowing clause is not allowed with")
        } else {
            None
        };
        if let Some(refusal) = refusal {
            return Err(Error::at(at, format!("{refusal} {name}()")));
        }

        let inside = Clause { name: "an analytic function", analytics: false, ..self.clause };
        let outside = std::mem::replace(&mut self.clause, inside);
        let mut args = self.bind_all(&call.args)?;
        let partition_by = self.bind_all(&over.partition_by)?;
        partition_by.iter().try_for_each(|key| require_scalar(key, "PARTITION BY", at))?;
        let mut order_by = (over.order_by.iter())
            .map(|item| OrderExpr::new(self.bind(&item.expr)?, item))
            .collect::<Result<Vec<_>>>()?;
        self.clause = outside;

        let mut frame = match &over.frame {
            _ if POSITIONAL.contains(&name) => Frame::ROWS_SO_FAR,
            Some(_) if order_by.is_empty() => {
                return Err(Error::at(at, "A windowing clause requires an ORDER BY clause"));
            }
            Some(frame) => self.binder.frame(frame, &mut order_by, at)?,
            None if order_by.is_empty() => Frame::WHOLE_PARTITION,
            None => Frame { peers: true, ..Frame::ROWS_SO_FAR },
        };
        // In Impala these two stop at the current row, even under RANGE, and do not see its ties.
        if is_frame_end
            && over.frame.as_ref().is_none_or(|written| frame::distances(written).is_empty())
        {
            frame.peers = false;
        }
        self.binder.fold_constants(&mut args, at)?;
        let (function, mut args) = self.binder.resolve_named(named, args, at)?;
        self.binder.fold_constants(&mut args, at)?;
        let output = self.binder.columns.add(format!("{name}()"), function.returns.clone());
        let call = WindowCall {
            output: output.id,
            function,
            args,
            ignore_nulls: call.ignore_nulls,
            frame,
        };
        let analytic = Analytic { call, partition_by, order_by, at };
        let same = self.found.analytics.iter().find(|known| {
            known.has_window_of(&analytic)
                && known.call == WindowCall { output: known.output(), ..analytic.call.clone() }
        });
        if let Some(known) = same {
            return Ok(known.call.column().expr());
        }
        self.found.analytics.push(analytic);
        Ok(output.expr())
    }
}

impl Binder<'_> {
    /// Adds one operator for each different window in `found`.
    pub(crate) fn windows(&mut self, mut plan: Plan, found: &mut Found) -> Plan {
        let readers = found.analytics.iter_mut().flat_map(Analytic::exprs_mut);
        plan = found.subqueries.join_for(plan, readers.map(|expr| &*expr));
        while let Some(last) = found.analytics.pop() {
            let others = found.analytics.extract_if(.., |other| other.has_window_of(&last));
            let calls = others.map(|other| other.call).chain([last.call.clone()]).collect();
            let mut computed = Vec::new();
            let partition_by = last
                .partition_by
                .into_iter()
                .map(|key| self.hold_own(key, &mut computed))
                .collect();
            let order_by = self.sort_keys(last.order_by, &mut computed);
            let mut window = Window { partition_by, order_by, calls, rank_limit: None };
            mirror::look_backwards(&mut window);
            plan = plan.compute(computed).under(Operator::Window(window));
        }
        plan
    }

    /// Offsets and defaults must be literals, to be typed and again, once cast, to be run.
    fn fold_constants(&self, args: &mut [Expr], at: Position) -> Result<()> {
        for arg in args.iter_mut().filter(|arg| arg.columns().is_empty() && !arg.is_volatile()) {
            *arg = Expr::literal(self.evaluate(arg, at)?, arg.ty.clone());
        }
        Ok(())
    }
}
