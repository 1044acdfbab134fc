//! Whether a view has all that one block of a query needs, and the plan that takes it from there.

use std::collections::HashMap;
use std::sync::Arc;

use nyala_catalog::Table;
use nyala_expr::{Column, ColumnId, Expr, JoinKind, Op};
use nyala_functions::{Comparison, two_steps};
use nyala_plan::{AggregateCall, Columns, Operator, Plan, Scan, substituted};

use super::Materialization;
use super::block::{Block, Equals, Source};
use super::definition::{is_placed, optional_columns, places_of};
use crate::implication::rejects_nulls;
use crate::{looked_up_keys, matching_buckets};

/// Its errors are sentences about the view, as "it".
pub(super) struct Cover<'a> {
    view: &'a Materialization,
    block: &'a Block,
    names: &'a Columns,
    /// For each of the view's sources, the block's.
    matches: Vec<usize>,
    /// The columns of those, as the view names them.
    places: HashMap<ColumnId, Expr>,
    store: &'a Arc<Table>,
    stored: Vec<Column>,
}

impl<'a> Cover<'a> {
    /// `None` if the block does not even read the view's first table.
    pub fn new(
        view: &'a Materialization,
        block: &'a Block,
        store: &'a Arc<Table>,
        names: &'a mut Columns,
    ) -> Option<Result<Self, String>> {
        let mut matches = Vec::new();
        for Source { scan, outer_terms } in &view.sources {
            let is_match = |(at, source): &(usize, &Source)| {
                source.scan.table.name == scan.table.name
                    && source.outer_terms.is_some() == outer_terms.is_some()
                    && !matches.contains(at)
            };
            match block.sources.iter().enumerate().find(is_match) {
                Some((at, _)) => matches.push(at),
                None if matches.is_empty() => return None,
                None => {
                    return Some(Err(format!(
                        "it joins {}, and the query does not in that way",
                        scan.table.name
                    )));
                }
            }
        }
        let places = matches
            .iter()
            .enumerate()
            .flat_map(|(place, &at)| places_of(place, &block.sources[at].scan))
            .collect();
        let sources =
            view.keys.iter().cloned().chain(view.parts.iter().flatten().map(|(function, args)| {
                Expr::call(&function.name, args.clone(), function.returns.clone())
            }));
        let stored = sources.map(|expr| names.add(shown(view, &expr), expr.ty)).collect();
        Some(Ok(Self { view, block, names, matches, places, store, stored }))
    }

    pub fn divided_scan(&self) -> Option<Scan> {
        self.view.divider.map(|place| self.block.sources[self.matches[place]].scan.clone())
    }

    /// Gives the `outputs`. With `calls`, those are the keys of an aggregation.
    pub fn plan(
        &self,
        outputs: &[Column],
        calls: Option<&[AggregateCall]>,
    ) -> Result<Plan, String> {
        if calls.is_none() && self.view.parts.is_some() {
            return Err("it has groups, and the query needs single rows".to_owned());
        }
        let further_terms = self.further_terms()?;
        let is_narrow = |scan: &Scan| {
            looked_up_keys(scan).is_some() || matching_buckets(scan, &scan.table).is_some()
        };
        if self.view.parts.is_none() && is_narrow(&self.block.sources[self.matches[0]].scan) {
            return Err("it would be read whole, and the query looks up a few keys".to_owned());
        }
        let mut plan = self.scan();
        let others =
            self.block.sources.iter().enumerate().filter(|(at, _)| !self.matches.contains(at));
        for (_, Source { scan, outer_terms }) in others {
            let scan = Plan::new(
                Operator::Scan(Box::new(Scan { predicates: Vec::new(), ..scan.clone() })),
                Vec::new(),
            );
            plan = match outer_terms {
                Some(terms) => plan.join(JoinKind::LeftOuter, scan, self.all_stored(terms)?),
                None => plan.join(JoinKind::Inner, scan, Vec::new()),
            };
        }
        let mut computed = Vec::new();
        for column in outputs {
            let expr = self.stored(&column.expr())?;
            computed.extend((expr.as_column() != Some(column.id)).then_some((column.id, expr)));
        }
        let plan = plan.filter(self.all_stored(&further_terms)?).compute(computed);
        let Some(calls) = calls else { return Ok(plan) };
        Ok(plan.aggregate(
            outputs.to_vec(),
            calls.iter().map(|call| self.merging(call)).collect::<Result<_, _>>()?,
        ))
    }

    fn scan(&self) -> Plan {
        let scan = Scan {
            table: Arc::clone(self.store),
            alias: None,
            columns: self.stored.iter().cloned().zip(0..).collect(),
            predicates: Vec::new(),
            ..self.view.sources[0].scan.clone()
        };
        Plan::new(Operator::Scan(Box::new(scan)), Vec::new())
    }

    /// An expression of the block's, as the view would have it.
    fn normal(&self, expr: &Expr) -> Expr {
        self.view.equals.normal(&substituted(&self.block.written_out(expr), &self.places))
    }

    /// Those of the block's terms that the view has not applied, if it has all the rows that they pass.
    fn further_terms(&self) -> Result<Vec<Expr>, String> {
        let (view, block) = (self.view, self.block);
        let placed = Vec::from_iter(block.terms.iter().map(|term| substituted(term, &self.places)));
        let equals = Equals::of(&placed, &optional_columns(&block.sources, &self.places));
        let normal = |terms: &[Expr]| Vec::from_iter(terms.iter().map(|term| self.normal(term)));
        let (own, applied) = (normal(&block.terms), normal(&view.terms));
        for (term, normal) in view.terms.iter().zip(&applied) {
            let is_implied = match view.equals.implies(term) {
                true => equals.implies(term),
                false => own.iter().any(|own| implies(own, normal)),
            };
            if !is_implied {
                return Err(format!("it has only the rows where {}", shown(view, term)));
            }
        }
        for (source, &at) in view.sources.iter().zip(&self.matches) {
            let [wanted, own] = [source, &block.sources[at]]
                .map(|it| normal(it.outer_terms.as_deref().unwrap_or_default()));
            if !wanted.iter().all(|term| own.contains(term))
                || !own.iter().all(|term| wanted.contains(term))
            {
                return Err(format!("it joins {} on other conditions", source.scan.table.name));
            }
        }
        let is_further = |(_, normal): &(&Expr, &Expr)| {
            !applied.contains(normal) && !view.equals.implies(normal)
        };
        Ok(block.terms.iter().zip(&own).filter(is_further).map(|(term, _)| term.clone()).collect())
    }

    /// An expression of the block's, from the view's keys and the columns of the other tables.
    fn stored(&self, expr: &Expr) -> Result<Expr, String> {
        let (mut stored, mut missing) = (self.normal(expr), None);
        stored.replace(&mut |node| {
            let key = self.view.keys.iter().position(|key| key == node);
            if key.is_none() && node.as_column().is_some_and(is_placed) {
                missing.get_or_insert_with(|| shown(self.view, node));
            }
            Some(self.stored[key?].expr())
        });
        let verb = if self.view.parts.is_some() { "group by" } else { "have" };
        missing.map_or(Ok(stored), |column| Err(format!("it does not {verb} {column}")))
    }

    fn all_stored(&self, exprs: &[Expr]) -> Result<Vec<Expr>, String> {
        exprs.iter().map(|expr| self.stored(expr)).collect()
    }

    fn merging(&self, call: &AggregateCall) -> Result<AggregateCall, String> {
        let of_keys = || Ok(AggregateCall { args: self.all_stored(&call.args)?, ..call.clone() });
        let Some(stored_parts) = &self.view.parts else { return of_keys() };
        let args = Vec::from_iter(call.args.iter().map(|arg| self.normal(arg)));
        let merged = two_steps(&call.function).and_then(|steps| {
            let column_of = |part| {
                let at = stored_parts
                    .iter()
                    .position(|(function, of)| function == part && *of == args)?;
                Some(self.stored[self.view.keys.len() + at].expr())
            };
            let args = steps.parts.iter().map(column_of).collect::<Option<_>>()?;
            Some(AggregateCall { function: steps.whole, args, ..call.clone() })
        });
        // These give the same however often a value is repeated.
        let ignores_repeats = matches!(&*call.function.name, "min" | "max" | "ndv")
            && !call.args.iter().any(Expr::is_volatile);
        merged.or_else(|| of_keys().ok().filter(|_| ignores_repeats)).ok_or_else(|| {
            let written =
                Expr::call(&call.function.name, call.args.clone(), call.function.returns.clone());
            format!("it does not have {}", self.names.display(&self.block.written_out(&written)))
        })
    }
}

/// An expression of the view's, with the names that its columns have in their tables.
fn shown(view: &Materialization, expr: &Expr) -> String {
    expr.display(&|id| view.column_at(id).name.clone())
}

/// Whether `wider` is true wherever `term` is.
fn implies(term: &Expr, wider: &Expr) -> bool {
    if term == wider {
        return true;
    }
    if let (Op::Not, [Expr { op: Op::IsNull, args, .. }]) = (&wider.op, &wider.args[..])
        && let Some(id) = args[0].as_column()
    {
        return rejects_nulls(term, &|column| column == id);
    }
    let (Some((subject, tests)), Some((other, wider_tests))) = (as_tests(term), as_tests(wider))
    else {
        return false;
    };
    subject == other
        && tests.iter().all(|test| wider_tests.iter().any(|wider| test_implies(test, wider)))
}

type Test<'a> = (Comparison, &'a nyala_types::Value);

/// An expression, and its comparisons with literals of which one must hold.
fn as_tests(term: &Expr) -> Option<(&Expr, Vec<Test<'_>>)> {
    let (subject, literals) = term.args.split_first()?;
    let comparison = match term.op {
        Op::Compare(comparison) => comparison,
        Op::In => Comparison::Equal,
        _ => return None,
    };
    let tests = literals
        .iter()
        .map(|it| Some((comparison, it.as_literal().filter(|_| it.ty == subject.ty)?)));
    Some((subject, tests.collect::<Option<_>>()?))
}

fn test_implies((comparison, value): &Test, (wider, bound): &Test) -> bool {
    use Comparison::{Equal, Greater, GreaterOrEqual, Less, LessOrEqual, NotEqual};
    value.compare(bound).is_some_and(|order| match (comparison, wider) {
        (Equal, Equal) => order.is_eq(),
        (Equal, NotEqual) => order.is_ne(),
        (Less, Less | NotEqual) | (Equal | Less | LessOrEqual, LessOrEqual) => order.is_le(),
        (Equal | LessOrEqual, Less) | (LessOrEqual, NotEqual) => order.is_lt(),
        (Greater, Greater | NotEqual) | (Equal | Greater | GreaterOrEqual, GreaterOrEqual) => {
            order.is_ge()
        }
        (Equal | GreaterOrEqual, Greater) | (GreaterOrEqual, NotEqual) => order.is_gt(),
        _ => false,
    })
}
