//! Materialized views: what one stores, and the rewrite of a query to read that.
//!
//! Both start from a plan after [`crate::rewrite`], in which a `block` of scans, filters and joins
//! becomes a list of tables and a list of terms. A view's `definition` keeps parts of aggregates that can
//! be merged, and `covering` finds whether a query's block needs only those.

mod block;
mod covering;
mod definition;
mod outline;

use std::sync::Arc;

use nyala_catalog::Table;
use nyala_expr::Column;
use nyala_functions::Context;
use nyala_plan::{ColumnSet, Columns, Operator, Plan, QueryPlan, Scan};

use self::block::Block;
use self::covering::Cover;
pub use self::definition::Materialization;
pub use self::outline::Outline;
use crate::simplify::Simplifier;
use crate::{Settings, prune_columns, push_filters};

/// A query that reads a view's rows in place of some of its tables.
pub struct Rewritten {
    pub query: QueryPlan,
    /// The scans of the view's [`Materialization::divided_by`] that it no longer has.
    pub replaced: Vec<Scan>,
}

struct Rewriter<'a> {
    view: &'a Materialization,
    /// Has the view's stored columns first.
    store: &'a Arc<Table>,
    names: &'a mut Columns,
    /// By the operators that have been passed.
    read: ColumnSet,
    replaced: Vec<Scan>,
    count: usize,
    objection: Option<String>,
}

impl Materialization {
    /// Fails with the reason, if some part of the query came near the view.
    pub fn rewrite(
        &self,
        query: &QueryPlan,
        store: &Arc<Table>,
        (context, settings): (&Context, Settings),
    ) -> Result<Rewritten, Option<String>> {
        let mut query = query.clone();
        let (read, names) = (query.output_ids().collect(), &mut query.columns);
        let mut rewriter = Rewriter {
            view: self,
            store,
            names,
            read,
            replaced: Vec::new(),
            count: 0,
            objection: None,
        };
        query
            .shared
            .iter_mut()
            .chain([&mut query.root])
            .rev()
            .for_each(|plan| rewriter.visit(plan));
        let Rewriter { replaced, count: 1.., .. } = rewriter else {
            return Err(rewriter.objection);
        };
        push_filters::push_filters(
            &mut query,
            &Simplifier { context, is_on: settings.expression_rewrites },
        );
        prune_columns::prune_columns(&mut query);
        Ok(Rewritten { query, replaced })
    }
}

impl Rewriter<'_> {
    fn visit(&mut self, plan: &mut Plan) {
        let (block, outputs, calls) = match &plan.operator {
            Operator::Aggregate { keys, calls } => {
                (Block::of(&plan.inputs[0]), keys.clone(), Some(&calls[..]))
            }
            _ => (Block::of(plan), Vec::new(), None),
        };
        let Ok(block) = block else {
            self.read.extend(plan.operator.read_columns());
            match &plan.operator {
                Operator::Shared { columns, .. } => {
                    self.read.extend(columns.iter().map(|(_, source)| *source))
                }
                Operator::Join(join) if join.is_subplan => {}
                _ => plan.inputs.iter_mut().for_each(|input| self.visit(input)),
            }
            return;
        };
        let is_read = |column: &Column| self.read.contains(&column.id);
        let outputs = if calls.is_some() {
            outputs
        } else {
            plan.columns().into_iter().filter(is_read).collect()
        };
        let Some(cover) = Cover::new(self.view, &block, self.store, self.names) else { return };
        match cover.and_then(|cover| Ok((cover.plan(&outputs, calls)?, cover.divided_scan()))) {
            Ok((covered, scan)) => {
                *plan = covered;
                self.replaced.extend(scan);
                self.count += 1;
            }
            Err(objection) => _ = self.objection.get_or_insert(objection),
        }
    }
}
