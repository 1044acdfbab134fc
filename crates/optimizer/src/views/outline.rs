//! The clauses of the smallest view that would cover a query, whatever values its filters have.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use nyala_catalog::TableName;
use nyala_expr::{ColumnId, Expr, Op};
use nyala_functions::Comparison;
use nyala_plan::{Operator, QueryPlan};

use super::block::Block;
use super::definition::lowest_aggregation;

/// Each part is SQL, but need not be valid: it must be bound before it is trusted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outline {
    /// The tables, a partitioned one first, with the conditions of their joins.
    pub from: String,
    pub keys: BTreeSet<String>,
    pub calls: BTreeSet<String>,
}

impl Outline {
    /// Of a query after its rewrites. `quote` gives a name as SQL has it.
    pub fn of(query: &QueryPlan, quote: fn(&str) -> String) -> Option<Self> {
        let aggregation = lowest_aggregation(&query.root)?;
        let Operator::Aggregate { keys, calls } = &aggregation.operator else { return None };
        let block = Block::of(&aggregation.inputs[0]).ok()?;
        let (mut tables, mut columns) =
            (BTreeMap::new(), HashMap::<ColumnId, (&TableName, String)>::new());
        for source in &block.sources {
            let table = &source.scan.table;
            let order =
                (source.outer_terms.is_some(), table.partition_key_count == 0, &table.name.table);
            if tables.insert(order, source).is_some() {
                return None;
            }
            for (column, position) in &source.scan.columns {
                let name = format!(
                    "{}.{}",
                    quote(&table.name.table),
                    quote(&table.column_at(*position).name)
                );
                columns.insert(column.id, (&table.name, name));
            }
        }
        let sql = |expr: &Expr| block.written_out(expr).display(&|id| columns[&id].1.clone());
        let joins = |term: &&Expr| {
            let read = BTreeSet::from_iter(term.columns().iter().map(|id| columns[id].0));
            read.len() > 1 && matches!(term.op, Op::Compare(Comparison::Equal))
        };
        let (conditions, filters): (Vec<_>, Vec<_>) = block.terms.iter().partition(joins);
        let mut from = String::new();
        for source in tables.into_values() {
            let TableName { database, table } = &source.scan.table.name;
            let name = format!("{}.{}", quote(database), quote(table));
            from += &match &source.outer_terms {
                _ if from.is_empty() => name,
                Some(terms) => format!("\nLEFT JOIN {name} ON {}", sql(&Expr::and(terms.clone()))),
                None => format!("\nJOIN {name}"),
            };
        }
        let equality = |term: &Expr| {
            Vec::from_iter(BTreeSet::from_iter(term.args.iter().map(sql))).join(" = ")
        };
        let conditions = Vec::from_iter(BTreeSet::from_iter(conditions.into_iter().map(equality)));
        if !conditions.is_empty() {
            from = format!("{from}\nWHERE {}", conditions.join(" AND "));
        }
        let filtered =
            filters.iter().flat_map(|term| term.columns()).map(|id| columns[&id].1.clone());
        let grouped = keys
            .iter()
            .map(|key| block.written_out(&key.expr()))
            .filter(|key| !key.columns().is_empty());
        let calls = calls.iter().map(|it| {
            sql(&Expr::call(&it.function.name, it.args.clone(), it.function.returns.clone()))
        });
        Some(Self {
            from,
            keys: grouped.map(|key| sql(&key)).chain(filtered).collect(),
            calls: calls.collect(),
        })
    }

    /// `None` unless the two have the same tables and joins.
    pub fn with(&self, other: &Self) -> Option<Self> {
        (self.from == other.from).then(|| Self {
            from: self.from.clone(),
            keys: &self.keys | &other.keys,
            calls: &self.calls | &other.calls,
        })
    }

    pub fn query(&self) -> String {
        let named = |(at, item): (usize, &String)| format!("{item} AS c{}", at + 1);
        let items = Vec::from_iter(self.keys.iter().chain(&self.calls).enumerate().map(named));
        let keys = Vec::from_iter(self.keys.iter().map(String::as_str));
        let grouping =
            if keys.is_empty() { String::new() } else { format!("\nGROUP BY {}", keys.join(", ")) };
        format!("SELECT {}\nFROM {}{grouping}", items.join(",\n  "), self.from)
    }
}
