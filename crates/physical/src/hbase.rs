//! A scan of an HBase table.

use std::sync::Arc;

use datafusion_common::{DataFusionError, Result};
use itertools::Itertools;
use nyala_exec::RuntimeFilterId;
use nyala_hbase::{HBaseScanExec, HBaseScanSpec, KeySet};
use nyala_plan::{ColumnSet, Scan};

use crate::network::Site;
use crate::{Demand, Lowering, Step};

/// What a stream holds of HBase's answers, at the most.
const STREAM_BYTES: f64 = (6 << 20) as f64;
const SECONDS_PER_ROW: f64 = 3e-6;

impl Lowering<'_> {
    pub(crate) fn hbase_scan(
        &mut self,
        scan: &Scan,
        needed: &ColumnSet,
        limit: Option<usize>,
    ) -> Result<Step> {
        let mapping = scan.table.hbase_mapping().map_err(DataFusionError::Internal)?;
        let key = mapping.searchable_key().and_then(|index| scan.column_at(index));
        let keys = key.map_or(KeySet::all(), |key| KeySet::allowed_by(&scan.predicates, key));
        let on_key = scan.runtime_filters.iter().filter(|(_, tested)| {
            key.is_some_and(|key| tested.without_widening().as_column() == Some(key.id))
        });
        let filters = on_key.map(|(id, _)| *id).collect_vec();
        let regions = scan.regions.clone().unwrap_or_else(|| [Vec::new()].into());
        let wanted = keys.by_region(&regions).filter(|keys| !keys.is_empty()).count();
        let (site, executors) = match self.network().filter(|_| wanted > 1) {
            Some(network) => (Site::ANYWHERE, (network.peers.rank(), network.peers.count())),
            None => (Site::First, (0, 1)),
        };
        let streams = wanted.div_ceil(executors.1).clamp(1, self.environment.max_streams);
        let lines = [
            scan.regions.is_some().then(|| format!("regions={wanted}/{}", regions.len())),
            Some(format!("row keys: {}", keys.describe())),
            (!filters.is_empty()).then(|| {
                format!(
                    "row keys, if they are few: {}",
                    filters.iter().map(|id| format!("RF{id:03}")).join(", ")
                )
            }),
        ];
        self.applied_filters.extend(&filters);
        let spec = HBaseScanSpec {
            table: Arc::clone(&scan.table),
            mapping,
            columns: scan.columns.clone(),
            keys,
            filters: filters.into_iter().map(RuntimeFilterId).collect(),
            regions,
            streams,
            executors,
            limit: limit.filter(|_| scan.predicates.is_empty()),
            caches_blocks: self.environment.caches_hbase_blocks,
            abort_on_error: self.environment.read_options.abort_on_error,
        };
        let exec = HBaseScanExec::new(Arc::clone(self.environment.hbase), spec);
        let columns = scan.columns.iter().map(|(column, _)| column.clone()).collect();
        let mut step = self.step("SCAN HBASE", exec, columns, Vec::new());
        let rows = scan.statistics.row_count as f64;
        step.node.detail =
            [Some(scan.table.name.to_string()), scan.alias.clone()].iter().flatten().join(" ");
        step.node.lines.extend(lines.into_iter().flatten());
        step.node.demand = Demand {
            fixed_bytes: STREAM_BYTES * streams as f64,
            own_seconds: rows * SECONDS_PER_ROW,
            ..Demand::default()
        };
        (step.node.site, step.node.estimated_rows) = (site, rows);
        match scan.predicates.is_empty() {
            true => Ok(step),
            false => self.filter_step(step, &scan.predicates, needed),
        }
    }
}
