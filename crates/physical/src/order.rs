//! ORDER BY and LIMIT.

use std::sync::Arc;

use arrow::compute::SortOptions;
use datafusion_common::Result;
use datafusion_physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion_physical_plan::ExecutionPlanProperties;
use datafusion_physical_plan::limit::GlobalLimitExec;
use datafusion_physical_plan::sorts::sort;
use datafusion_physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use itertools::Itertools;
use nyala_exec::{Routing, SortExec};
use nyala_expr::Column;
use nyala_plan::{ColumnSet, Operator, Plan, SortKey};

use crate::network::Site;
use crate::{Lowering, Step};

/// Above this many rows a full sort is faster than a heap, and it can spill.
const MAX_TOP_N_ROWS: usize = 100_000;

impl Lowering<'_> {
    pub(crate) fn sort(
        &mut self,
        plan: &Plan,
        keys: &[SortKey],
        fetch: Option<usize>,
        needed: &ColumnSet,
    ) -> Result<Step> {
        let input = self.narrow_input(plan, needed)?;
        self.sort_all(input, keys, fetch)
    }

    pub(crate) fn limit(
        &mut self,
        plan: &Plan,
        offset: u64,
        count: Option<u64>,
        needed: ColumnSet,
    ) -> Result<Step> {
        let (offset, count) = (offset as usize, count.map(|count| count as usize));
        let fetch = count.map(|count| count.saturating_add(offset));
        let input = &plan.inputs[0];
        let mut step = match &input.operator {
            Operator::Sort(keys) => {
                self.sort(input, keys, fetch.filter(|n| (1..=MAX_TOP_N_ROWS).contains(n)), &needed)?
            }
            Operator::Scan(scan) => {
                let mut step = self.scan(scan, &needed, fetch, &[])?;
                step.node.estimated_rows = plan.estimated_rows;
                step
            }
            _ => self.lower(input, needed)?,
        };
        step = self.gather(step);
        let exec = GlobalLimitExec::new(Arc::clone(&step.exec), offset, count);
        let mut step = self.step_over("LIMIT", exec, step);
        let parts = [
            count.map(|count| count.to_string()),
            (offset > 0).then(|| format!("OFFSET {offset}")),
        ];
        step.node.detail = parts.iter().flatten().join(" ");
        Ok(step)
    }

    /// Streams in the `order`, which starts with the `keys`. The rows that agree in those are in one.
    pub(crate) fn sort_groups(
        &mut self,
        input: Step,
        keys: &[Column],
        order: &[SortKey],
    ) -> Result<Step> {
        if keys.is_empty() {
            return self.sort_all(input, order, None);
        }
        let distributed = self.distribute_by(input, keys)?;
        self.sort_streams(distributed, order, None)
    }

    /// Sorts the streams in parallel and merges them into one.
    pub(crate) fn sort_all(
        &mut self,
        input: Step,
        keys: &[SortKey],
        fetch: Option<usize>,
    ) -> Result<Step> {
        let mut sorted = self.sort_streams(input, keys, fetch)?;
        let Some(ordering) = LexOrdering::new(self.sort_exprs(keys, &sorted)?) else {
            return Ok(self.gather(sorted));
        };
        let merge = |input: &Step| {
            SortPreservingMergeExec::new(ordering.clone(), Arc::clone(&input.exec))
                .with_fetch(fetch)
        };
        if sorted.streams() > 1 {
            sorted = self.exchange(merge(&sorted), sorted, "MERGING".to_owned());
        }
        if sorted.node.site.is_spread() {
            let received =
                self.send(sorted, Routing::InOrder, 1, Site::First, "MERGING".to_owned());
            let exec = merge(&received);
            sorted = received.then(exec);
        }
        Ok(sorted)
    }

    /// Sorts each stream by itself, keeping its first `fetch` rows.
    pub(crate) fn sort_streams(
        &mut self,
        input: Step,
        keys: &[SortKey],
        fetch: Option<usize>,
    ) -> Result<Step> {
        let Some(ordering) = LexOrdering::new(self.sort_exprs(keys, &input)?) else {
            return Ok(input);
        };
        let (source, demand) = (Arc::clone(&input.exec), self.sort_demand(&input, fetch));
        let known = source.output_ordering().into_iter().flatten();
        let sorted_keys =
            known.zip(&ordering).take_while(|(known, wanted)| known == wanted).count();
        let mut step = if fetch.is_some() {
            let exec = sort::SortExec::new(ordering, source).with_preserve_partitioning(true);
            self.step_over("TOP-N", exec.with_fetch(fetch), input)
        } else if source.equivalence_properties().ordering_satisfy(ordering.clone())? {
            return Ok(input);
        } else {
            self.step_over("SORT", SortExec::new(source, ordering).after(sorted_keys), input)
        };
        let keys = keys.iter().unique_by(|key| key.column.id).cloned().collect_vec();
        step.node.lines.push(format!("order by: {}", self.describe_order(&keys)));
        if sorted_keys > 0 && fetch.is_none() {
            step.node.detail = format!(
                "WITHIN {}",
                self.names_of(keys[..sorted_keys].iter().map(|key| key.column.id))
            );
        } else {
            step.node.demand = demand;
        }
        if let Some(rows) = fetch {
            step.node.detail = format!("LIMIT={rows}");
            step.node.estimated_rows = step.node.estimated_rows.min(rows as f64);
        }
        Ok(step)
    }

    /// A column that is a key twice counts once.
    pub(crate) fn sort_exprs(
        &self,
        keys: &[SortKey],
        input: &Step,
    ) -> Result<Vec<PhysicalSortExpr>> {
        let sort_expr = |key: &SortKey| {
            let options = SortOptions { descending: key.descending, nulls_first: key.nulls_first };
            Ok(PhysicalSortExpr::new(self.key(&key.column, input)?, options))
        };
        keys.iter().unique_by(|key| key.column.id).map(sort_expr).collect()
    }

    pub(crate) fn describe_order(&self, keys: &[SortKey]) -> String {
        let describe = |key: &SortKey| {
            let nulls = match (key.descending, key.nulls_first) {
                (false, true) => " NULLS FIRST",
                (true, false) => " NULLS LAST",
                _ => "",
            };
            format!(
                "{} {}{nulls}",
                self.names.name(key.column.id),
                if key.descending { "DESC" } else { "ASC" }
            )
        };
        keys.iter().map(describe).join(", ")
    }
}
