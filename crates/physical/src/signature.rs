//! Names each part of a plan by its shape, so that what it used can be found when it runs again.
//!
//! Literals, their types, aliases and the columns that are merely carried along make no difference.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};

use fnv::FnvHasher;
use itertools::Itertools;
use nyala_expr::{Column, ColumnId, Expr, Op};
use nyala_plan::{Operator, Plan, QueryPlan, SortKey};

use crate::join::describe_kind;

/// The same in every process, since signatures are stored.
pub fn signature_of(parts: impl Hash) -> u64 {
    let mut hasher = FnvHasher::default();
    parts.hash(&mut hasher);
    hasher.finish()
}

/// Of a query in the form that it has now.
pub fn signature_of_query(query: &QueryPlan) -> u64 {
    Signatures::new(query).of_query(query)
}

#[derive(Default)]
pub(crate) struct Signatures {
    /// By the address of the plan.
    plans: HashMap<usize, u64>,
    shared: Vec<u64>,
    /// Of how each column is made.
    columns: HashMap<ColumnId, u64>,
}

impl Signatures {
    pub fn new(query: &QueryPlan) -> Self {
        let mut signatures = Self::default();
        for plan in &query.shared {
            let signature = signatures.sign(plan);
            signatures.shared.push(signature);
        }
        signatures.sign(&query.root);
        signatures
    }

    pub fn of_plan(&self, plan: &Plan) -> u64 {
        self.plans[&std::ptr::from_ref(plan).addr()]
    }

    /// Unlike a part of it, a whole query is also known by what it returns.
    pub fn of_query(&self, query: &QueryPlan) -> u64 {
        let output = query.output_ids().map(|id| self.column(id)).collect_vec();
        signature_of((self.of_plan(&query.root), output))
    }

    fn sign(&mut self, plan: &Plan) -> u64 {
        let inputs = plan.inputs.iter().map(|input| self.sign(input)).collect_vec();
        let signature = match self.operator(&plan.operator) {
            Some(own) => signature_of((own, inputs)),
            None => inputs[0],
        };
        self.plans.insert(std::ptr::from_ref(plan).addr(), signature);
        signature
    }

    /// Also notes the columns that it makes. `None` if it does nothing else.
    fn operator(&mut self, operator: &Operator) -> Option<u64> {
        Some(match operator {
            Operator::Scan(scan) => {
                let table = scan.table.name.to_string();
                for (column, index) in &scan.columns {
                    self.define(column.id, (&table, *index as u64));
                }
                let filtered = self.terms(scan.runtime_filters.iter().map(|(_, key)| key));
                signature_of((table, self.terms(&scan.predicates), filtered))
            }
            Operator::Compute(columns) => {
                for (id, expr) in columns {
                    self.columns.insert(*id, self.expr(expr));
                }
                return None;
            }
            Operator::Shared { index, columns } => {
                self.rename(columns);
                signature_of(("shared", self.shared[*index]))
            }
            Operator::Parent(columns) => {
                self.rename(columns);
                signature_of("parent")
            }
            Operator::Union { columns, sources } => {
                for (index, column) in columns.iter().enumerate() {
                    self.define(column.id, sources.first().map(|first| self.column(first[index])));
                }
                signature_of("union")
            }
            Operator::Aggregate { keys, calls } => {
                for call in calls {
                    self.define(call.output, (&*call.function.name, self.terms(&call.args)));
                }
                signature_of(("aggregate", self.keys(keys)))
            }
            Operator::Window(window) => {
                for call in &window.calls {
                    self.define(call.output, (&*call.function.name, self.terms(&call.args)));
                }
                signature_of((
                    "window",
                    self.keys(&window.partition_by),
                    self.order(&window.order_by),
                ))
            }
            Operator::Join(join) => {
                signature_of((describe_kind(join), self.terms(operator.exprs())))
            }
            Operator::Filter(terms) => signature_of(("filter", self.terms(terms))),
            Operator::Unnest(_) => signature_of(("unnest", self.terms(operator.exprs()))),
            Operator::Expand { variants, .. } => signature_of(("expand", variants.len() as u64)),
            Operator::Sort(keys) => signature_of(("sort", self.order(keys))),
            Operator::Limit { .. } => signature_of("limit"),
            Operator::Values { .. } => signature_of("values"),
        })
    }

    fn define(&mut self, id: ColumnId, definition: impl Hash) {
        self.columns.insert(id, signature_of(definition));
    }

    fn rename(&mut self, columns: &[(Column, ColumnId)]) {
        for (column, source) in columns {
            self.columns.insert(column.id, self.column(*source));
        }
    }

    fn column(&self, id: ColumnId) -> u64 {
        self.columns.get(&id).copied().unwrap_or_default()
    }

    fn keys(&self, keys: &[Column]) -> Vec<u64> {
        keys.iter().map(|key| self.column(key.id)).sorted().collect()
    }

    fn order(&self, keys: &[SortKey]) -> Vec<u64> {
        keys.iter().map(|key| self.column(key.column.id)).collect()
    }

    /// In no order, and each once, so that the length of a list of literals does not count.
    fn terms<'a>(&self, exprs: impl IntoIterator<Item = &'a Expr>) -> Vec<u64> {
        exprs.into_iter().map(|expr| self.expr(expr)).sorted_unstable().dedup().collect()
    }

    fn expr(&self, expr: &Expr) -> u64 {
        let name = match &expr.op {
            Op::Column(id) => return self.column(*id),
            // The type of a literal decides which casts there are.
            Op::Cast | Op::DropParts => return self.expr(&expr.args[0]),
            Op::Literal(_) => "?",
            Op::Call(name) | Op::Field(name) => name,
            Op::User(function) => &function.declaration.name,
            Op::Compare(comparison) => comparison.symbol(),
            // A list of one value has become a comparison.
            Op::In => "=",
            Op::And => "and",
            Op::Or => "or",
            Op::Not => "not",
            Op::IsNull => "is null",
            Op::Case => "case",
            Op::Coalesce => "coalesce",
            Op::RowId => "row id",
            Op::Hold => "hold",
            Op::Held => "held",
        };
        signature_of((name, self.terms(&expr.args)))
    }
}
