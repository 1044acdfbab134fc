//! Joins. On one executor all probe streams share one table, so neither side needs an exchange.

use std::sync::Arc;

use datafusion_common::Result;
use itertools::Itertools;
use nyala_exec::{HashJoinExec, JoinKey, JoinSpec, RuntimeFilterId};
use nyala_expr::{Expr, JoinKind};
use nyala_plan::{ColumnSet, Join, Plan, split_conditions};

use crate::join_meeting::Met;
use crate::network::Site;
use crate::{Lowering, Step};

impl Lowering<'_> {
    pub(crate) fn join(&mut self, plan: &Plan, join: &Join, needed: &ColumnSet) -> Result<Step> {
        let read = needed | &plan.operator.read_columns();
        let filters = || {
            join.runtime_filters
                .iter()
                .filter_map(|filter| Some((filter.id?, filter.passing_share)))
        };
        self.filters_from_above.extend(filters());
        let earlier_exchanges = self.network_exchanges;
        let mut probe = self.lower(&plan.inputs[0], read.clone())?;
        let probe_is_remote =
            self.network_exchanges > earlier_exchanges || probe.node.site.is_spread();
        for (id, _) in filters() {
            self.filters_from_above.remove(&id);
        }
        let mut build = self.lower(&plan.inputs[1], read.clone())?;
        if self.network().is_some() {
            (probe, build) = (self.narrow(probe, &read)?, self.narrow(build, &read)?);
        }
        let Met { probe, build, site } = self.meet(plan, join, probe, build)?;
        let (mode, filter_parts) = match (&probe.node.site, &build.node.site) {
            (_, Site::First) => ("", probe_is_remote.then_some(1)),
            (_, Site::Copied) => (", BROADCAST", None),
            (Site::Copied, _) => (", BROADCAST PROBE", Some(self.executors())),
            _ => (", PARTITIONED", Some(self.executors())),
        };
        let mut step = self.join_steps(plan, join, [probe, build], filter_parts, needed)?;
        step.node.detail += mode;
        step.node.site = site;
        Ok(step)
    }

    /// `filter_parts` is the number of executors that hold build rows, if its filters must travel.
    pub(crate) fn join_steps(
        &mut self,
        plan: &Plan,
        join: &Join,
        [probe, build]: [Step; 2],
        filter_parts: Option<usize>,
        needed: &ColumnSet,
    ) -> Result<Step> {
        let build_ids = build.columns.iter().map(|column| column.id).collect();
        let (keys, others) = split_conditions(&join.conditions, &build_ids);
        let mut keys: Vec<_> = (keys.into_iter())
            .map(|key| JoinKey {
                probe: key.left.clone(),
                build: key.right.clone(),
                nulls_equal: key.nulls_equal,
                is_for_lookup: (join.runtime_filters.iter())
                    .any(|filter| filter.is_for_lookup && filter.build == *key.right),
            })
            .collect();
        let mut runtime_filters = Vec::new();
        let mut described_filters = Vec::new();
        let sharing = self.network().filter(|network| network.sends_filters).zip(filter_parts);
        let has_whole_filters = sharing.is_some() || filter_parts.is_none_or(|parts| parts == 1);
        let filters = join.runtime_filters.iter().filter(|_| has_whole_filters);
        for (filter, id) in filters.filter_map(|filter| Some((filter, filter.id?))) {
            let key = keys.iter().position(|key| key.build == filter.build && !key.nulls_equal);
            runtime_filters.extend(key.map(|key| (RuntimeFilterId(id), key)));
            described_filters.push(format!("RF{id:03} <- {}", self.names.display(&filter.build)));
        }
        if let Some(membership) = &join.membership {
            keys.push(JoinKey {
                probe: membership.operand.clone(),
                build: membership.candidate.clone(),
                nulls_equal: false,
                is_for_lookup: false,
            });
        }

        let sides = [(&probe, join.kind.outputs_left()), (&build, join.kind.outputs_right())];
        let available = sides
            .into_iter()
            .filter(|(_, is_output)| *is_output)
            .flat_map(|(side, _)| side.columns.clone());
        let output: Vec<_> = available
            .chain(plan.operator.defined_columns())
            .filter(|column| needed.contains(&column.id))
            .collect();
        let describe_key = |key: &JoinKey| {
            let operator = if key.nulls_equal { "IS NOT DISTINCT FROM" } else { "=" };
            format!(
                "{} {operator} {}",
                self.names.display(&key.probe),
                self.names.display(&key.build)
            )
        };
        let mut lines = Vec::new();
        lines.extend(
            (!keys.is_empty())
                .then(|| format!("hash predicates: {}", keys.iter().map(describe_key).join(", "))),
        );
        lines.extend(self.line("other predicates", others.iter().copied()));
        lines.extend(
            (!described_filters.is_empty())
                .then(|| format!("runtime filters: {}", described_filters.join(", "))),
        );

        let label = match runtime_filters.iter().any(|(_, key)| keys[*key].is_for_lookup) {
            _ if keys.is_empty() => "NESTED LOOP JOIN",
            true => "LOOKUP JOIN",
            false => "HASH JOIN",
        };
        let demand = self.join_demand(&build);
        let spec = JoinSpec {
            kind: join.kind,
            keys,
            condition: (!others.is_empty())
                .then(|| Expr::and(others.into_iter().cloned().collect())),
            null_aware: join.membership.is_some(),
            probe_columns: probe.columns,
            build_columns: build.columns,
            output: output.clone(),
            runtime_filters,
            lends_strings: self.reader_copies_strings,
        };
        let mut exec = HashJoinExec::new(Arc::clone(&probe.exec), Arc::clone(&build.exec), spec)?;
        if let Some((network, parts)) = sharing {
            exec = exec.sharing_filters(network.peers, parts);
        }
        let mut step = self.step(label, exec, output, vec![probe.node, build.node]);
        step.node.detail = describe_kind(join);
        step.node.lines = lines;
        step.node.demand = demand;

        Ok(step)
    }
}

pub(crate) fn describe_kind(join: &Join) -> String {
    let kind = match join.kind {
        JoinKind::Inner if join.conditions.is_empty() => "CROSS",
        JoinKind::Inner => "INNER",
        JoinKind::LeftOuter => "LEFT OUTER",
        JoinKind::RightOuter => "RIGHT OUTER",
        JoinKind::FullOuter => "FULL OUTER",
        JoinKind::LeftSemi => "LEFT SEMI",
        JoinKind::RightSemi => "RIGHT SEMI",
        JoinKind::LeftAnti => "LEFT ANTI",
        JoinKind::RightAnti => "RIGHT ANTI",
        JoinKind::LeftMark(_) => "LEFT MARK",
        JoinKind::RightMark(_) => "RIGHT MARK",
        JoinKind::LeftSingle => "LEFT SINGLE",
    };
    format!("{}{kind} JOIN", if join.membership.is_some() { "NULL AWARE " } else { "" })
}
