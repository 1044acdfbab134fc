//! Gives an operator its rows in order by merging the sorted files that they come from.
//!
//! Each stream has a range of the first key, the same in every branch of a union. So has each
//! executor, unless all of them would then read the same rows. In that case they divide the files, and
//! exchange the rows in order.

use std::sync::Arc;

use datafusion_common::Result;
use datafusion_physical_expr::LexOrdering;
use datafusion_physical_plan::ExecutionPlan;
use itertools::Itertools;
use nyala_catalog::FileOrder;
use nyala_exec::{ExchangeExec, KnownOrderExec, MergeExec, Routing};
use nyala_expr::{Column, ColumnId};
use nyala_plan::{ColumnSet, Operator, Plan, Scan, SortKey};
use nyala_storage::ScanOrder;
use nyala_types::Value;

use crate::network::Site;
use crate::{Lowering, PlanNode, Step};

/// The runs that a merge holds take at most one part in so many of the query's memory.
const MEMORY_SHARE: f64 = 2.0;
/// There are no more streams than would read the files so many times over.
const MAX_READINGS: u64 = 4;

/// What one scan or union is to give.
#[derive(Clone)]
pub(crate) struct Order {
    pub of_scan: ScanOrder,
    /// Whether the bounds are this executor's own.
    pub divides_executors: bool,
}

impl Order {
    pub fn streams(&self) -> usize {
        self.of_scan.bounds.len() - 1
    }

    pub fn runs_of<'a>(&self, scan: &'a Scan) -> Option<&'a FileOrder> {
        runs_by(scan, &self.of_scan.keys)
    }
}

/// A way to merge the input of an operator.
pub(crate) struct Merge {
    /// What its rows are then sorted by.
    pub keys: Vec<Column>,
    /// The one that is divided into ranges.
    ranged: Column,
    /// Whether it has all the streams that a scan would, and sends no row across the network.
    pub is_unhindered: bool,
    orders: Vec<Order>,
}

/// A scan or a union, and the columns there that become some wanted ones.
struct Source<'a> {
    scan: Option<&'a Scan>,
    columns: Vec<Option<ColumnId>>,
}

/// False if an operator on the way would not keep an order.
fn find_sources<'a>(
    plan: &'a Plan,
    columns: Vec<Option<ColumnId>>,
    found: &mut Vec<Source<'a>>,
) -> bool {
    let mapped =
        |map: &dyn Fn(ColumnId) -> Option<ColumnId>| columns.iter().map(|id| map((*id)?)).collect();
    match &plan.operator {
        Operator::Scan(scan) => {
            found.push(Source { scan: Some(scan), columns });
            scan.table.has_files()
        }
        Operator::Filter(_) => find_sources(&plan.inputs[0], columns, found),
        Operator::Compute(computed) => {
            let source = |id| {
                computed
                    .iter()
                    .find(|(own, _)| *own == id)
                    .map_or(Some(id), |(_, expr)| expr.as_column())
            };
            find_sources(&plan.inputs[0], mapped(&source), found)
        }
        Operator::Union { columns: own, sources } => {
            found.push(Source { scan: None, columns: columns.clone() });
            plan.inputs.iter().zip(sources).all(|(input, sources)| {
                find_sources(
                    input,
                    mapped(&|id| Some(sources[own.iter().position(|it| it.id == id)?])),
                    found,
                )
            })
        }
        _ => false,
    }
}

/// The columns that the scan's runs are sorted by.
fn sorted_by(scan: &Scan) -> impl Iterator<Item = ColumnId> {
    let indexes = scan.statistics.order.iter().flat_map(|runs| &runs.columns);
    indexes.map_while(|&index| Some(scan.column_at(index)?.id))
}

fn runs_by<'a>(scan: &'a Scan, keys: &[ColumnId]) -> Option<&'a FileOrder> {
    scan.statistics
        .order
        .as_ref()
        .filter(|_| sorted_by(scan).take(keys.len()).eq(keys.iter().copied()))
}

/// If the rows are of one table and its partition keys are all among the first `groups`, their places.
fn partition_keys_among(sources: &[Source], groups: usize) -> Option<Vec<usize>> {
    let [Source { scan: Some(scan), columns }] = sources else { return None };
    let place_of = |index| {
        let key = scan.column_at(index).filter(|key| !key.ty.is_floating_point())?;
        columns[..groups].iter().position(|column| *column == Some(key.id))
    };
    let places: Vec<_> = (scan.table.data_columns().len()..scan.table.columns.len())
        .map(place_of)
        .collect::<Option<_>>()?;
    (places.len() < groups).then_some(places)
}

impl Lowering<'_> {
    /// For an operator that wants the rows of each group together, and `then` in an order. The merge
    /// gives as much of that as the largest table's files have. `None` if it would not pay.
    pub(crate) fn plan_merge(
        &mut self,
        input: &Plan,
        groups: &[Column],
        then: &[SortKey],
    ) -> Option<Merge> {
        let ascending = then.iter().take_while(|key| !key.descending && !key.nulls_first);
        let wanted = groups
            .iter()
            .chain(ascending.map(|key| &key.column))
            .unique_by(|it| it.id)
            .collect_vec();
        let mut sources = Vec::new();
        if groups.is_empty()
            || !find_sources(input, wanted.iter().map(|it| Some(it.id)).collect(), &mut sources)
        {
            return None;
        }
        let scans = || sources.iter().filter_map(|source| Some((source.scan?, &source.columns)));
        let (largest, columns) = scans()
            .max_by_key(|(scan, _)| scan.statistics.order.as_ref().map(|it| it.row_count))?;
        let partition_keys = partition_keys_among(&sources, groups.len()).unwrap_or_default();
        let is_by_partition = !partition_keys.is_empty();
        let places = (partition_keys.len()..).zip(sorted_by(largest)).map_while(|(rank, id)| {
            let place = columns.iter().position(|column| *column == Some(id))?;
            let is_next = if rank < groups.len() { place < groups.len() } else { place == rank };
            (is_next && sources.iter().all(|source| source.columns[place].is_some()))
                .then_some(place)
        });
        let places = Some(places.collect_vec()).filter(|places| !places.is_empty())?;
        let keys_of = |columns: &[Option<ColumnId>]| {
            places.iter().filter_map(|&place| columns[place]).collect_vec()
        };

        let (mut rows, mut all, mut stream_bytes) = (0, FileOrder::default(), 0.0);
        for (scan, columns) in scans() {
            rows += scan.statistics.row_count;
            let runs = runs_by(scan, &keys_of(columns));
            stream_bytes += self
                .merging_demand(
                    scan,
                    &scan.columns.iter().map(|(it, _)| it.clone()).collect_vec(),
                    (1, runs, is_by_partition),
                    0.0,
                )
                .fixed_bytes;
            for runs in runs.iter() {
                all.row_count += runs.row_count;
                all.run_count += runs.run_count;
                all.depth += runs.depth;
            }
        }
        let unsorted_rows = rows.saturating_sub(all.row_count);
        let executors = self.network().map_or(1, |network| network.peers.count());
        let affordable =
            (self.environment.memory_bytes as f64 / MEMORY_SHARE / stream_bytes.max(1.0)) as usize;
        // Each further range reads again the runs that cross its start, and all that is not sorted.
        let ranges_per_reading =
            (all.run_count / all.depth.max(1)).min(rows / unsorted_rows.max(1));
        let usual_streams = self.streams_for(rows as f64 / executors as f64);
        let streams =
            usual_streams.min(affordable).min((MAX_READINGS * ranges_per_reading.max(1)) as usize);
        if streams == 0 || unsorted_rows > all.row_count {
            return None;
        }
        let others = executors as u64 - 1;
        let divides_executors =
            all.depth * others <= all.run_count && unsorted_rows * others <= rows;
        let bounds =
            self.bounds(&largest.statistics.order.as_ref()?.quantiles, streams, divides_executors);
        let order_of = |source: &Source| Order {
            of_scan: ScanOrder {
                keys: keys_of(&source.columns),
                bounds: bounds.clone(),
                is_by_partition,
            },
            divides_executors,
        };
        Some(Merge {
            keys: partition_keys
                .iter()
                .chain(&places)
                .map(|&place| wanted[place].clone())
                .collect(),
            ranged: wanted[places[0]].clone(),
            is_unhindered: streams == usual_streams && divides_executors,
            orders: sources.iter().map(order_of).collect(),
        })
    }

    /// Of this executor's streams.
    fn bounds(
        &self,
        quantiles: &[Value],
        streams: usize,
        divides_executors: bool,
    ) -> Vec<Option<Value>> {
        let network = self.network().filter(|_| divides_executors);
        let (rank, executors) =
            network.map_or((0, 1), |network| (network.peers.rank(), network.peers.count()));
        let ranges = streams * executors;
        let bound = |number: usize| {
            let place = (number * (quantiles.len() + 1) / ranges).saturating_sub(1);
            (1..ranges).contains(&number).then(|| quantiles[place].clone())
        };
        (rank * streams..=(rank + 1) * streams).map(bound).collect()
    }

    /// Lowers the input of `plan` as streams that are sorted by the merge's keys, and then by the rest
    /// of the `order`. The rows that agree in the ranged key are in one stream.
    pub(crate) fn merged_input(
        &mut self,
        plan: &Plan,
        Merge { keys, ranged, orders, .. }: Merge,
        order: &[SortKey],
        passed_on: &ColumnSet,
    ) -> Result<Step> {
        let divides_executors = orders[0].divides_executors;
        self.orders.extend(orders.into_iter().map(|order| (order.of_scan.keys[0], order)));
        let mut step = self.narrow_input(plan, passed_on)?;
        if self.network().is_some() && divides_executors {
            step.node.site = Site::Ranged(vec![ranged.id]);
        } else if self.network().is_some() {
            step = self.shuffle_in_order(step, &keys, &ranged)?;
        }
        step.distributed_by = vec![ranged.id];
        let mut keys = keys.into_iter().map(SortKey::ascending).collect_vec();
        let ordering = LexOrdering::new(self.sort_exprs(&keys, &step)?).expect("a merge has a key");
        step.exec = Arc::new(KnownOrderExec::new(step.exec, ordering));
        keys.extend_from_slice(order);
        self.sort_streams(step, &keys, None)
    }

    /// Each stream has an exchange of its own, so that none waits behind the rows of another.
    fn shuffle_in_order(&mut self, input: Step, keys: &[Column], hashed: &Column) -> Result<Step> {
        let peers = self.network().expect("only a network spreads rows").peers;
        let key = self.expr(&hashed.expr(), &input)?;
        let exchange = |stream| -> Arc<dyn ExecutionPlan> {
            let routing = Routing::HashInOrder { key: Arc::clone(&key), stream };
            Arc::new(ExchangeExec::new(peers, Arc::clone(&input.exec), routing, 1))
        };
        let exchanges = (0..input.streams()).map(exchange).collect_vec();
        let positions = positions_of(keys.iter().map(|key| key.id), &input.columns);
        let demand = self.exchange_demand(
            &input.columns,
            &input.node,
            peers.inbox_bytes() * exchanges.len(),
        );
        let merge = MergeExec::within(exchanges.clone(), positions);
        let mut step = self.step("EXCHANGE", merge, input.columns, vec![input.node]);
        step.node.operators.splice(..0, exchanges);
        step.node.detail = format!("MERGING HASH({})", self.names.name(hashed.id));
        (step.node.site, step.node.demand) = (Site::by(&[hashed.expr()], None), demand);
        self.network_exchanges += 1;
        Ok(step)
    }

    pub(crate) fn merging_union(
        &mut self,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
        columns: &[Column],
        nodes: Vec<PlanNode>,
        order: &Order,
    ) -> Step {
        let keys = || order.of_scan.keys.iter().copied();
        let merge = MergeExec::across(inputs, positions_of(keys(), columns));
        let mut step = self.step("UNION", merge, columns.to_vec(), nodes);
        step.node.detail = "MERGING".to_owned();
        step.node.lines.push(format!("merged by: {}", self.names_of(keys())));
        step.node.demand.flow = crate::Flow::Merging;
        step
    }

    /// A line of EXPLAIN.
    pub(crate) fn describe_merge(&self, scan: &Scan, order: &Order) -> String {
        let (runs, depth) = order.runs_of(scan).map_or((0, 0), |runs| (runs.run_count, runs.depth));
        let mut line = format!(
            "merged by: {}; {runs} run(s), ",
            self.names_of(order.of_scan.keys.iter().copied())
        );
        line += &if order.of_scan.is_by_partition {
            "a partition at a time".to_owned()
        } else {
            format!("{depth} at a time")
        };
        if runs < scan.statistics.range_count {
            line += "; other rows are put in order as they are read";
        }
        if order.divides_executors && self.network().is_some() {
            line += "; a range on each executor";
        }
        line
    }

    pub(crate) fn names_of(&self, ids: impl Iterator<Item = ColumnId>) -> String {
        ids.map(|id| self.names.name(id)).join(", ")
    }
}

fn positions_of(ids: impl Iterator<Item = ColumnId>, columns: &[Column]) -> Vec<usize> {
    ids.map(|id| columns.iter().position(|column| column.id == id).expect("a key is passed on"))
        .collect()
}
