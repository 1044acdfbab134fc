//! What a materialized view stores, and the plan that computes it.

use std::collections::HashMap;
use std::sync::Arc;

use nyala_catalog::Table;
use nyala_expr::{Column, ColumnId, Expr, JoinKind};
use nyala_functions::{Argument, Comparison, PARTIAL_SUM, Signature, resolve, two_steps};
use nyala_plan::{AggregateCall, ColumnSet, Columns, Operator, Plan, QueryPlan, Scan, substituted};
use nyala_types::{Type, Value};

use super::block::{Block, Equals, Source};

/// Marks an id that names a place among a view's tables and a column there. No query has so many.
const PLACED: u32 = 1 << 31;
const POSITION_BITS: u32 = 20;

/// A function and its arguments.
pub(super) type Part = (Signature, Vec<Expr>);

/// Its expressions name columns by their places, so they are the same each time that a view is bound.
pub struct Materialization {
    pub(super) sources: Vec<Source>,
    pub(super) terms: Vec<Expr>,
    pub(super) equals: Equals,
    /// The first stored columns.
    pub(super) keys: Vec<Expr>,
    /// The others, of which the first is `count(*)`. `None` if rows are stored as they are.
    pub(super) parts: Option<Vec<Part>>,
    pub(super) divider: Option<usize>,
}

pub(super) fn is_placed(id: ColumnId) -> bool {
    id.0 & PLACED != 0
}

fn placed(source: usize, position: usize, ty: &Type) -> Expr {
    Expr::column(ColumnId(PLACED | (source as u32) << POSITION_BITS | position as u32), ty.clone())
}

/// The columns of a scan that stands at this place among a view's.
pub(super) fn places_of(place: usize, scan: &Scan) -> impl Iterator<Item = (ColumnId, Expr)> {
    scan.columns
        .iter()
        .map(move |(column, position)| (column.id, placed(place, *position, &column.ty)))
}

/// Those of the optional sides of outer joins.
pub(super) fn optional_columns(sources: &[Source], places: &HashMap<ColumnId, Expr>) -> ColumnSet {
    let columns =
        sources.iter().filter(|it| it.outer_terms.is_some()).flat_map(|it| &it.scan.columns);
    columns
        .map(|(column, _)| places.get(&column.id).and_then(Expr::as_column).unwrap_or(column.id))
        .collect()
}

/// The lowest aggregation, if only operators of one input stand above it.
pub(super) fn lowest_aggregation(plan: &Plan) -> Option<&Plan> {
    let [input] = &plan.inputs[..] else { return None };
    lowest_aggregation(input)
        .or(matches!(plan.operator, Operator::Aggregate { .. }).then_some(plan))
}

fn parts_of(function: &Signature, args: &[Expr]) -> Result<Vec<Part>, String> {
    let refusal = || format!("calls {}(), whose results cannot be merged", function.name);
    let mut parts = two_steps(function).ok_or_else(refusal)?.parts;
    // Whoever asks for a sum may well ask for the mean, and the other way round.
    if let ("sum" | "avg", [arg]) = (&*function.name, args) {
        let argument = [Argument { ty: arg.ty.clone(), constant: None }];
        let siblings = ["sum", "avg"].into_iter().filter_map(|name| resolve(name, &argument).ok());
        let siblings = siblings.filter(|it| it.parameters == function.parameters);
        parts.extend(siblings.filter_map(|it| two_steps(&it)).flat_map(|steps| steps.parts));
    }
    Ok(parts.into_iter().map(|part| (part, args.to_vec())).collect())
}

fn add_new<T: PartialEq>(all: &mut Vec<T>, more: impl IntoIterator<Item = T>) {
    for item in more {
        if !all.contains(&item) {
            all.push(item);
        }
    }
}

impl Materialization {
    /// Of a view's query, after its rewrites. Fails with the end of a sentence that starts with "it".
    pub fn of(query: &QueryPlan) -> Result<Self, String> {
        let (block, keys, calls) = match lowest_aggregation(&query.root) {
            Some(Plan { operator: Operator::Aggregate { keys, calls }, inputs, .. }) => {
                (Block::of(&inputs[0])?, keys.clone(), Some(calls))
            }
            _ => (
                Block::of(&query.root)?,
                query.output.iter().map(|(_, it)| it.clone()).collect(),
                None,
            ),
        };
        let places: HashMap<_, _> = block
            .sources
            .iter()
            .enumerate()
            .flat_map(|(place, it)| places_of(place, &it.scan))
            .collect();
        let place_all =
            |exprs: &[Expr]| Vec::from_iter(exprs.iter().map(|it| substituted(it, &places)));
        let terms = place_all(&block.terms);
        let equals = Equals::of(&terms, &optional_columns(&block.sources, &places));
        let normal = |expr: &Expr| equals.normal(&substituted(&block.written_out(expr), &places));

        let is_alone =
            |name| block.sources.iter().filter(|it| it.scan.table.name == name).count() == 1;
        let divider = block.sources.iter().position(|Source { scan, outer_terms }| {
            scan.table.partition_key_count > 0
                && outer_terms.is_none()
                && is_alone(scan.table.name.clone())
        });
        let mut stored_keys = Vec::new();
        add_new(
            &mut stored_keys,
            keys.iter().map(|key| normal(&key.expr())).filter(|it| !it.columns().is_empty()),
        );
        // They cost nothing, as each partition is computed apart.
        if let Some(place) = divider {
            let table = &block.sources[place].scan.table;
            let partition_keys =
                table.declared_columns().iter().enumerate().skip(table.data_columns().len());
            add_new(
                &mut stored_keys,
                partition_keys.map(|(at, key)| equals.normal(&placed(place, at, &key.ty))),
            );
        }
        let mut parts =
            calls.map(|_| vec![(Signature::new("count", Vec::new(), Type::BigInt), Vec::new())]);
        if let Some((parts, calls)) = parts.as_mut().zip(calls) {
            for call in calls {
                if call.args.iter().any(Expr::is_volatile) {
                    return Err("calls a function whose results vary".to_owned());
                }
                add_new(
                    parts,
                    parts_of(&call.function, &Vec::from_iter(call.args.iter().map(normal)))?,
                );
            }
        } else if stored_keys.is_empty() {
            return Err("selects no column of a table".to_owned());
        }
        let placed_source = |source: &Source| Source {
            scan: source.scan.clone(),
            outer_terms: source.outer_terms.as_deref().map(place_all),
        };
        let sources = block.sources.iter().map(placed_source).collect();
        Ok(Self { sources, terms, equals, keys: stored_keys, parts, divider })
    }

    pub(super) fn column_at(&self, id: ColumnId) -> &nyala_catalog::Column {
        let (place, position) = ((id.0 ^ PLACED) >> POSITION_BITS, id.0 % (1 << POSITION_BITS));
        self.sources[place as usize].scan.table.column_at(position as usize)
    }

    /// One for each time that it is read.
    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.sources.iter().map(|source| &source.scan.table)
    }

    /// The scan of the table whose partitions can be computed apart: the first partitioned one that is
    /// read once, and not as the optional side of an outer join.
    pub fn divided_by(&self) -> Option<&Scan> {
        self.divider.map(|place| &self.sources[place].scan)
    }

    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        let of_joins = self.sources.iter().flat_map(|source| source.outer_terms.iter().flatten());
        let arguments = self.parts.iter().flatten().flat_map(|(_, args)| args);
        self.terms.iter().chain(&self.keys).chain(of_joins).chain(arguments)
    }

    pub fn stored_types(&self) -> Vec<Type> {
        let of_parts = self.parts.iter().flatten().map(|(function, _)| function.returns.clone());
        self.keys.iter().map(|key| key.ty.clone()).chain(of_parts).collect()
    }

    /// Less for one that is likely to have fewer rows, or to save more joins.
    pub fn preference(&self) -> impl Ord + use<> {
        (self.parts.is_none(), std::cmp::Reverse(self.sources.len()), self.keys.len())
    }

    /// The same for two that store the same of the same tables.
    pub fn description(&self) -> String {
        let sorted = |terms: &[Expr]| {
            std::collections::BTreeSet::from_iter(terms.iter().map(|term| format!("{term:?}")))
        };
        let sources = self
            .sources
            .iter()
            .map(|it| (&it.scan.table.name, it.outer_terms.as_deref().map(sorted)));
        format!("{:?}", (Vec::from_iter(sources), sorted(&self.terms), &self.keys, &self.parts))
    }

    /// Gives its stored columns, and then a column that has only the value `label`.
    pub fn plan(&self, label: &str) -> QueryPlan {
        let (mut columns, mut ids) = (Columns::default(), HashMap::new());
        let mut root = Plan::one_row();
        for (place, Source { scan, outer_terms }) in self.sources.iter().enumerate() {
            let mut read = Vec::new();
            for position in 0..=scan.table.file_position_index() {
                let of_table = scan.table.column_at(position);
                let column = columns.add(&of_table.name, of_table.ty.clone());
                ids.extend(
                    placed(place, position, &column.ty).as_column().map(|id| (id, column.expr())),
                );
                read.push((column, position));
            }
            let scan = Scan { columns: read, predicates: Vec::new(), ..scan.clone() };
            let scan = Plan::new(Operator::Scan(Box::new(scan)), Vec::new());
            root = match outer_terms {
                _ if place == 0 => scan,
                Some(terms) => root.join(
                    JoinKind::LeftOuter,
                    scan,
                    terms.iter().map(|it| substituted(it, &ids)).collect(),
                ),
                None => root.join(JoinKind::Inner, scan, Vec::new()),
            };
        }
        let own = |expr: &Expr| substituted(expr, &ids);
        let mut computed = Vec::new();
        let mut stored =
            Vec::from_iter(self.keys.iter().map(|key| columns.hold(own(key), &mut computed)));
        root = root.filter(self.terms.iter().map(own).collect()).compute(computed);
        if let Some(parts) = &self.parts {
            let calls = Vec::from_iter(parts.iter().map(|(function, args)| {
                let args = Vec::from_iter(args.iter().map(own));
                let output = columns.add(&*function.name, function.returns.clone()).id;
                AggregateCall { output, function: checked(function), args, distinct: false }
            }));
            let (keys, has_rows) = (
                stored.clone(),
                Expr::compare(Comparison::Greater, calls[0].column().expr(), Expr::bigint(0)),
            );
            stored.extend(calls.iter().map(AggregateCall::column));
            // Without keys there would be a row for no rows.
            root = root.aggregate(keys, calls).filter(vec![has_rows]);
        }
        let mut computed = Vec::new();
        stored.push(columns.hold(Expr::literal(Value::string(label), Type::String), &mut computed));
        let output = stored
            .into_iter()
            .enumerate()
            .map(|(at, column): (_, Column)| (format!("c{at}"), column));
        QueryPlan {
            root: root.compute(computed),
            output: output.collect(),
            shared: Vec::new(),
            columns,
            has_join_hints: false,
        }
    }
}

/// A total that has overflowed cannot be stored.
fn checked(function: &Signature) -> Signature {
    match &*function.name == PARTIAL_SUM && function.parameters[0].is_decimal() {
        true => Signature { name: "sum".into(), ..function.clone() },
        false => function.clone(),
    }
}
