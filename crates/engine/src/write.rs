//! INSERT and CREATE TABLE AS SELECT. Until its commit a write can be stopped and leaves nothing;
//! from then on it cannot.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion_physical_plan::coop::make_cooperative;
use datafusion_physical_plan::{ExecutionPlanProperties, execute_stream_partitioned};
use itertools::Itertools;
use nyala_physical::PhysicalPlan;
use nyala_storage::{WriteMode, WriteTarget};
use nyala_syntax::ast;
use nyala_syntax::statement::CreateTable;
use tokio::task::block_in_place;

use crate::estimate::{Estimate, Source};
use crate::rows::Rows;
use crate::statement::StatementContext;
use crate::{Error, Query, Result, definition, planning};

/// What the writer of one stream is expected to hold of a file before it goes to disk.
const WRITER_BYTES: u64 = 32 << 20;

/// Several inserts all read the tables as they were before any of them.
pub(crate) async fn insert(
    cx: &StatementContext,
    query: &Query,
    inserts: &[ast::Insert],
) -> Result<()> {
    let plan = |insert| planning::plan_insert(cx, insert);
    let writes: Vec<_> = block_in_place(|| inserts.iter().map(plan).try_collect())?;

    query.announce_planned();
    write(cx, query, writes).await?;
    Ok(())
}

pub(crate) async fn create_as(
    cx: &StatementContext,
    query: &Query,
    create: &CreateTable,
) -> Result<()> {
    let planned = plan_create_as(cx, create).await?;

    query.set_fields(Rows::summary_fields())?;
    query.announce_planned();
    let rows_written = write(cx, query, Vec::from_iter(planned)).await?;
    query.send(Rows::summary(format!("Inserted {rows_written} row(s)")).batch).await;
    Ok(())
}

/// `None` if the table exists and the statement says IF NOT EXISTS.
pub(crate) async fn plan_create_as(
    cx: &StatementContext,
    create: &CreateTable,
) -> Result<Option<(PhysicalPlan, WriteTarget)>> {
    let source = create.query().ok_or_else(|| Error::analysis("CREATE TABLE has no query"))?;
    let Some(table) = definition::table_for_create_as(cx, create).await? else { return Ok(None) };
    block_in_place(|| planning::plan_create_as(cx, Arc::new(table), source)).map(Some)
}

/// The line that EXPLAIN puts above a write's plan.
pub(crate) fn describe(target: &WriteTarget) -> String {
    let overwrites = matches!(target.mode, WriteMode::Overwrite { .. });
    format!("WRITE TO HDFS [{}, OVERWRITE={overwrites}]", target.table.name)
}

pub(crate) fn estimate(cx: &StatementContext, plan: &PhysicalPlan) -> Estimate {
    let estimate = Estimate::of(plan, &cx.engine.history);
    let writers = match estimate.source {
        // The earlier peak includes them.
        Source::History | Source::OtherPlan => 0,
        Source::Formulas | Source::Subplans(_) => plan.exec.output_partitioning().partition_count(),
    };
    Estimate { bytes: estimate.bytes.saturating_add(writers as u64 * WRITER_BYTES), ..estimate }
}

/// Commits all the writes or none. Returns the number of rows written.
async fn write(
    cx: &StatementContext,
    query: &Query,
    writes: Vec<(PhysicalPlan, WriteTarget)>,
) -> Result<u64> {
    // The plans run one after another.
    let estimates = writes.iter().map(|(plan, _)| estimate(cx, plan));
    let largest = estimates.max_by_key(|estimate| estimate.bytes).unwrap_or_default();
    let _slot = cx.admit(query, largest).await?;
    let mut staged = Vec::with_capacity(writes.len());
    for (plan, target) in writes {
        // Runtime filters and shared results are numbered within one plan.
        let (context, task) = cx.for_another_plan();
        query.watch_plan(&plan, &context);
        let time_before = query.cpu.used();
        let memory = Arc::clone(task.memory_pool());
        let inputs = execute_stream_partitioned(Arc::clone(&plan.exec), task)?;
        let inputs = inputs.into_iter().map(make_cooperative).collect();
        staged.push(cx.engine.storage.prepare(target, inputs, memory).await?);
        // The peak of a later plan is hidden by that of the first.
        if staged.len() == 1 {
            cx.learn(query, &plan, query.cpu.used() - time_before);
        }
    }
    query.note("Files staged");
    query.begin_commit()?;
    let mut rows_by_partition = BTreeMap::new();
    for outcome in cx.engine.storage.commit_together(staged).await? {
        for (partition, rows) in outcome.rows_by_partition {
            *rows_by_partition.entry(partition).or_default() += rows;
        }
    }
    let rows = rows_by_partition.values().sum();
    query.record_write(rows_by_partition);
    Ok(rows)
}
