//! Gives each scan of an HBase table its regions, and an estimate of its rows. It blocks.

use std::sync::Arc;

use nyala_hbase::KeySet;
use nyala_plan::{QueryPlan, Scan};

use crate::statement::StatementContext;
use crate::{Error, Result};

pub(super) fn survey(cx: &StatementContext, query: &mut QueryPlan) -> Result<()> {
    let mut scans = query.scans_mut().into_iter().filter(|scan| scan.table.is_hbase());
    scans.try_for_each(|scan| survey_scan(cx, scan))
}

fn survey_scan(cx: &StatementContext, scan: &mut Scan) -> Result<()> {
    let table = Arc::clone(&scan.table);
    let refusal =
        |why: String| Error::analysis(format!("Table {} cannot be read: it {why}", table.name));
    let mapping = table.hbase_mapping().map_err(refusal)?;
    let mut read = scan.columns.iter().map(|(_, index)| *index);
    if let Some(index) = read.find(|index| !mapping.columns[*index].is_readable()) {
        let name = &table.columns[index].name;
        return Err(refusal(format!(
            "maps {name} to neither the key nor one cell, or gives it a nested type. Its other columns can be read"
        )));
    }
    let key = mapping.searchable_key().and_then(|index| scan.column_at(index));
    let keys = key.map_or(KeySet::all(), |key| KeySet::allowed_by(&scan.predicates, key));
    let statistics = Arc::make_mut(&mut scan.statistics);
    // A look-up asks HBase for nothing else.
    if let Some(count) = keys.key_count() {
        statistics.row_count = count as u64;
        return Ok(());
    }
    let regions = cx.engine.hbase.regions(&mapping, &cx.query.functions.stopped)?;
    let estimate = || regions.iter().map(|region| region.estimated_rows(&mapping)).sum();
    // Hive leaves a count of 0 on a table that it has never measured.
    statistics.row_count =
        table.statistics.row_count.filter(|rows| *rows > 0).unwrap_or_else(estimate);
    scan.regions = Some(regions.iter().map(|region| region.start.clone()).collect());
    Ok(())
}
