//! Where rows are among the executors of a query, and the exchanges that move them.
//!
//! Every executor lowers the same plan, and must come to the same steps. Nothing here may therefore
//! depend on which one does it, except that all but the first leave out what only the first runs.

use std::sync::Arc;

use arrow::array::Array;
use datafusion_common::Result;
use datafusion_physical_plan::empty::EmptyExec;
use itertools::Itertools;
use nyala_exec::{ExchangeExec, HotKeys, Peers, Routing};
use nyala_expr::{Column, ColumnId, Expr};
use nyala_plan::Scan;
use nyala_types::{Type, Value};

use crate::buckets::ByBucket;
use crate::{Lowering, PlanNode, Step};

/// The values of a scan's column that have many of its rows, each with its share of them.
pub type FrequentValues = Vec<(Value, f64)>;

/// What a plan for several executors runs with.
#[derive(Clone, Copy)]
pub struct Network<'a> {
    pub peers: &'a Peers,
    pub frequent_values: &'a dyn Fn(&Scan, ColumnId) -> FrequentValues,
    pub max_broadcast_bytes: u64,
    /// Whether runtime filters may go from one executor to another.
    pub sends_filters: bool,
}

/// How the files of a scan are shared out among the executors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Division {
    AllOnFirst,
    /// In whatever way keeps their loads even.
    Pieces,
    /// The executor's rank is the remainder of the file's bucket.
    Buckets,
    /// Each executor has all the files, and reads its own range of keys from them.
    Ranges,
}

/// Where the rows of a step are.
#[derive(Clone, Debug, Default)]
pub(crate) enum Site {
    /// On the first executor, or the only one.
    #[default]
    First,
    /// Each row on one executor. If there are keys, their hash or else their bucket chose it. Each
    /// key is given as the columns that hold its value.
    Spread(Vec<Vec<ColumnId>>, Option<ByBucket>),
    /// Each row on the executor that has the range of its key, which is in any of these columns. No
    /// exchange can bring other rows there.
    Ranged(Vec<ColumnId>),
    /// Each row on all.
    Copied,
}

impl Site {
    pub const ANYWHERE: Self = Self::Spread(Vec::new(), None);

    pub fn by(keys: &[Expr], by_bucket: Option<ByBucket>) -> Self {
        Self::Spread(keys.iter().map(|key| Vec::from_iter(key.as_column())).collect(), by_bucket)
    }

    pub fn is_spread(&self) -> bool {
        matches!(self, Self::Spread(..) | Self::Ranged(_))
    }

    pub fn keys(&self) -> &[Vec<ColumnId>] {
        match self {
            Self::Spread(keys, _) => keys,
            Self::First | Self::Ranged(_) | Self::Copied => &[],
        }
    }

    pub fn by_bucket(&self) -> Option<&ByBucket> {
        match self {
            Self::Spread(_, by_bucket) => by_bucket.as_ref(),
            Self::First | Self::Ranged(_) | Self::Copied => None,
        }
    }

    /// Whether all the rows that agree in `columns` are on one executor.
    pub fn keeps_together(&self, columns: &[Column]) -> bool {
        let is_given = |key: &Vec<_>| columns.iter().any(|column| key.contains(&column.id));
        match self {
            Self::Spread(keys, _) => !keys.is_empty() && keys.iter().all(is_given),
            Self::Ranged(key) => is_given(key),
            Self::First | Self::Copied => true,
        }
    }

    /// Notes that the column `copy` has the values of `source`.
    pub fn equate(&mut self, copy: ColumnId, source: ColumnId) {
        let keys = match self {
            Self::Spread(keys, _) => keys,
            Self::Ranged(key) => std::slice::from_mut(key),
            Self::First | Self::Copied => return,
        };
        keys.iter_mut().filter(|key| key.contains(&source)).for_each(|key| key.push(copy));
    }
}

pub(crate) fn can_hash(ty: &Type) -> bool {
    !ty.is_nested() && *ty != Type::Null
}

impl<'a> Lowering<'a> {
    /// `None` where a plan stays on one executor.
    pub(crate) fn network(&self) -> Option<Network<'a>> {
        self.environment.network.filter(|_| !self.stays_on_first)
    }

    pub(crate) fn executors(&self) -> usize {
        self.environment.network.map_or(1, |network| network.peers.count())
    }

    /// The share of a step's rows that one executor has.
    pub(crate) fn share_of(&self, site: &Site) -> f64 {
        if site.is_spread() { 1.0 / self.executors() as f64 } else { 1.0 }
    }

    pub(crate) fn rows_on_one(&self, node: &PlanNode) -> f64 {
        node.filtered_rows() * self.share_of(&node.site)
    }

    /// The step as one that every executor can run, whether or not it has rows there.
    pub(crate) fn for_all_executors(&self, mut step: Step) -> Step {
        let is_first = self.environment.network.is_none_or(|network| network.peers.rank() == 0);
        if matches!(step.node.site, Site::First) && !is_first {
            step.exec =
                Arc::new(EmptyExec::new(step.exec.schema()).with_partitions(step.streams()));
        }
        step
    }

    /// All rows on the first executor.
    pub(crate) fn bring_to_first(&mut self, input: Step, streams: usize) -> Step {
        if !input.node.site.is_spread() {
            return input;
        }
        self.send(input, Routing::Gather, streams, Site::First, "UNPARTITIONED".to_owned())
    }

    pub(crate) fn broadcast(&mut self, input: Step) -> Step {
        let streams = self.streams_for(input.node.filtered_rows());
        self.send(input, Routing::Broadcast, streams, Site::Copied, "BROADCAST".to_owned())
    }

    /// Rows that agree in `keys` on the same executor.
    pub(crate) fn bring_together(&mut self, input: Step, keys: &[Column]) -> Result<Step> {
        if input.node.site.keeps_together(keys) {
            return Ok(input);
        }
        let keys = keys.iter().filter(|key| can_hash(&key.ty)).map(Column::expr).collect_vec();
        if keys.is_empty() {
            return Ok(self.bring_to_first(input, 1));
        }
        self.shuffle(input, &keys, HotKeys::None)
    }

    pub(crate) fn shuffle(&mut self, input: Step, keys: &[Expr], hot: HotKeys) -> Result<Step> {
        let detail = format!("HASH({})", keys.iter().map(|key| self.names.display(key)).join(", "));
        let (site, line) = match &hot {
            HotKeys::None => (Site::by(keys, None), None),
            HotKeys::Dealt(values) => (Site::ANYWHERE, Some(("dealt", values.len()))),
            HotKeys::Copied(values) => (Site::ANYWHERE, Some(("copied", values.len()))),
        };
        let keys = keys.iter().map(|key| self.expr(key, &input)).try_collect()?;
        let streams = self.streams_after_shuffle(&input);
        let mut step = self.send(input, Routing::Hash { keys, hot }, streams, site, detail);
        let line = line.map(|(how, count)| format!("hot keys: {count}, {how} to all executors"));
        step.node.lines.extend(line);
        Ok(step)
    }

    pub(crate) fn streams_after_shuffle(&self, input: &Step) -> usize {
        let rows = input.node.filtered_rows() / self.executors() as f64;
        self.streams_for(rows).max(input.streams())
    }

    pub(crate) fn send(
        &mut self,
        input: Step,
        routing: Routing,
        streams: usize,
        site: Site,
        detail: String,
    ) -> Step {
        let peers = self.environment.network.expect("only a network spreads rows").peers;
        let Step { exec, columns, node, .. } = self.for_all_executors(input);
        let demand = self.exchange_demand(&columns, &node, peers.inbox_bytes());
        let exec = ExchangeExec::new(peers, exec, routing, streams);
        let mut step = self.step("EXCHANGE", exec, columns, vec![node]);
        (step.node.site, step.node.detail, step.node.demand) = (site, detail, demand);
        self.network_exchanges += 1;
        step
    }
}
