//! A scan of a table that has no files, such as `sys.queries`.

use std::sync::Arc;

use datafusion_common::Result;
use datafusion_physical_plan::streaming::StreamingTableExec;
use nyala_exec::AppendExec;
use nyala_plan::{ColumnSet, Scan};

use crate::{Lowering, Step};

impl Lowering<'_> {
    /// It passes over runtime filters, which only save work.
    pub(crate) fn system_scan(&mut self, scan: &Scan, needed: &ColumnSet) -> Result<Step> {
        let rows = (self.environment.system_rows)(scan);
        let schema = Arc::clone(rows.schema());
        let source = StreamingTableExec::try_new(schema, vec![rows], None, [], false, None)?;
        let columns = scan.columns.iter().map(|(column, _)| column.clone()).collect();
        let exec = AppendExec::new(vec![Arc::new(source)], 1)?;
        let mut step = self.step("SCAN", exec, columns, Vec::new());
        step.node.detail = scan.table.name.to_string();
        step.node.estimated_rows = scan.statistics.row_count as f64;
        if scan.predicates.is_empty() {
            Ok(step)
        } else {
            self.filter_step(step, &scan.predicates, needed)
        }
    }
}
