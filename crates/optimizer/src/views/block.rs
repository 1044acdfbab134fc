//! Scans, filters, computations and joins, as tables and terms that read only the tables' columns.

use std::collections::HashMap;

use nyala_expr::{ColumnId, Expr, JoinKind, Op};
use nyala_plan::{ColumnSet, Operator, Plan, Scan, substituted};

use crate::implication::equated_columns;

/// Of an expression, once the computed columns in it are written out.
const MAX_NODES: usize = 1000;

/// Why a plan is no block, as the end of a sentence that starts with "it".
pub(super) type Obstacle = &'static str;

#[derive(Clone)]
pub(super) struct Source {
    pub scan: Scan,
    /// If it is the optional side of an outer join, all that its rows must meet to be joined.
    pub outer_terms: Option<Vec<Expr>>,
}

#[derive(Default)]
pub(super) struct Block {
    pub sources: Vec<Source>,
    /// One that can fail comes after those that guard it.
    pub terms: Vec<Expr>,
    definitions: HashMap<ColumnId, Expr>,
}

impl Block {
    pub fn of(plan: &Plan) -> Result<Self, Obstacle> {
        let mut block = Self::default();
        block.add(plan)?;
        block.drop_carried_terms();
        Ok(block)
    }

    pub fn written_out(&self, expr: &Expr) -> Expr {
        substituted(expr, &self.definitions)
    }

    fn checked(&self, expr: &Expr) -> Result<Expr, Obstacle> {
        match self.written_out(expr) {
            expr if expr.is_volatile() => Err("calls a function whose results vary"),
            // A long IN list is no copy of anything.
            whole if whole.size() > MAX_NODES + expr.size() => Err("has too large an expression"),
            expr => Ok(expr),
        }
    }

    fn all_checked(&self, terms: &[Expr]) -> Result<Vec<Expr>, Obstacle> {
        terms.iter().map(|term| self.checked(term)).collect()
    }

    fn add(&mut self, plan: &Plan) -> Result<(), Obstacle> {
        match &plan.operator {
            Operator::Scan(scan) => {
                self.terms.extend(self.all_checked(&scan.predicates)?);
                self.sources.push(source_of(scan)?);
            }
            Operator::Filter(terms) => {
                self.add(&plan.inputs[0])?;
                self.terms.extend(self.all_checked(terms)?);
            }
            Operator::Compute(columns) => {
                self.add(&plan.inputs[0])?;
                for (id, expr) in columns {
                    self.definitions.insert(*id, self.checked(expr)?);
                }
            }
            Operator::Join(join) if join.membership.is_none() && !join.is_subplan => {
                match join.kind {
                    JoinKind::Inner => {
                        plan.inputs.iter().try_for_each(|input| self.add(input))?;
                        self.terms.extend(self.all_checked(&join.conditions)?);
                    }
                    JoinKind::LeftOuter => {
                        self.add_outer(&plan.inputs[0], &plan.inputs[1], &join.conditions)?
                    }
                    JoinKind::RightOuter => {
                        self.add_outer(&plan.inputs[1], &plan.inputs[0], &join.conditions)?
                    }
                    JoinKind::FullOuter => return Err("has a FULL JOIN"),
                    _ => return Err("has a subquery, a semi join or an anti join"),
                }
            }
            Operator::Join(_) | Operator::Shared { .. } => {
                return Err("has a subquery or a repeated WITH clause");
            }
            Operator::Union { .. } => return Err("has a set operation"),
            Operator::Window(_) => return Err("has an analytic function"),
            Operator::Expand { .. } => {
                return Err("has grouping sets, or DISTINCT aggregates of different arguments");
            }
            Operator::Aggregate { .. } => return Err("joins the result of an aggregation"),
            Operator::Sort(_) | Operator::Limit { .. } => return Err("has a LIMIT within it"),
            Operator::Unnest(_) | Operator::Parent(_) => return Err("reads a nested column"),
            Operator::Values { .. } => return Err("reads no table, or no row of one"),
        }
        Ok(())
    }

    fn add_outer(
        &mut self,
        kept: &Plan,
        optional: &Plan,
        conditions: &[Expr],
    ) -> Result<(), Obstacle> {
        self.add(kept)?;
        let Self { mut sources, terms, definitions } = Self::of(optional)?;
        // Anything else would not be NULL in a row that finds no match.
        let only_renames = definitions.values().all(|expr| expr.as_column().is_some());
        let (Some(source), true) = (sources.pop(), sources.is_empty() && only_renames) else {
            return Err("has an outer join to more than a plain table");
        };
        self.definitions.extend(definitions);
        let outer_terms = Some([terms, self.all_checked(conditions)?].concat());
        self.sources.push(Source { outer_terms, ..source });
        Ok(())
    }

    /// Filters are copied through the keys of an outer join, and would make it look like another.
    fn drop_carried_terms(&mut self) {
        for Source { scan, outer_terms } in &mut self.sources {
            let Some(terms) = outer_terms else { continue };
            let own = |id: &ColumnId| scan.columns.iter().find(|(column, _)| column.id == *id);
            let pairs =
                terms.iter().filter_map(equated_columns).flat_map(|(a, b)| [(a, b), (b, a)]);
            let to_other_side = pairs
                .filter(|(_, other)| own(other).is_none())
                .filter_map(|(id, other)| Some((id, Expr::column(other, own(&id)?.0.ty.clone()))));
            let to_other_side: HashMap<_, _> = to_other_side.collect();
            terms.retain(|term| {
                let carried = substituted(term, &to_other_side);
                equated_columns(term).is_some()
                    || carried.columns().iter().any(|id| own(id).is_some())
                    || !self.terms.contains(&carried)
            });
        }
    }
}

fn source_of(scan: &Scan) -> Result<Source, Obstacle> {
    if !scan.table.has_files() || scan.sample.is_some() {
        Err("reads a system table, an HBase table or a sample")
    } else if scan.table.has_schema_file() {
        Err("reads a table that has an avro.schema.url")
    } else if scan.columns.iter().any(|(column, _)| column.ty.is_nested()) {
        Err("reads a nested column")
    } else {
        Ok(Source { scan: scan.clone(), outer_terms: None })
    }
}

/// Columns that have the same value in every row that some terms pass.
#[derive(Clone, Default)]
pub(super) struct Equals(HashMap<ColumnId, ColumnId>);

impl Equals {
    /// It leaves the `optional` columns out, since what holds after an outer join may not within it.
    pub fn of(terms: &[Expr], optional: &ColumnSet) -> Self {
        let mut equals = Self::default();
        let pairs = terms.iter().filter_map(equated_columns);
        for (a, b) in pairs.filter(|(a, b)| !optional.contains(a) && !optional.contains(b)) {
            let (kept, merged) =
                (equals.first(a).min(equals.first(b)), equals.first(a).max(equals.first(b)));
            equals.0.values_mut().filter(|first| **first == merged).for_each(|first| *first = kept);
            equals.0.extend([(a, kept), (b, kept)]);
        }
        equals
    }

    fn first(&self, id: ColumnId) -> ColumnId {
        *self.0.get(&id).unwrap_or(&id)
    }

    pub fn implies(&self, term: &Expr) -> bool {
        equated_columns(term)
            .is_some_and(|(a, b)| self.0.contains_key(&a) && self.first(a) == self.first(b))
    }

    /// The same for all the ways to write an expression with these columns.
    pub fn normal(&self, expr: &Expr) -> Expr {
        let mut args = Vec::from_iter(expr.args.iter().map(|arg| self.normal(arg)));
        let op = match (&expr.op, &args[..]) {
            (Op::Column(id), _) => Op::Column(self.first(*id)),
            (Op::Compare(comparison), [a, b])
                if b.as_literal().is_none() && a.columns() > b.columns() =>
            {
                args.reverse();
                Op::Compare(comparison.mirrored())
            }
            (op, _) => op.clone(),
        };
        Expr::new(op, args, expr.ty.clone())
    }
}
