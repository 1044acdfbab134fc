//! The statements that write rows. Until its commit a write can be stopped and leaves nothing;
//! from then on it cannot.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion_physical_plan::ExecutionPlanProperties;
use itertools::Itertools;
use nyala_physical::PhysicalPlan;
use nyala_state::Lock;
use nyala_storage::{Mark, WriteMode, WriteTarget};
use nyala_syntax::ast;
use nyala_syntax::statement::CreateTable;
use tokio::task::block_in_place;

use crate::estimate::{Estimate, Source};
use crate::execution::Admitted;
use crate::planning::{Lowered, Planned};
use crate::rows::Rows;
use crate::statement::StatementContext;
use crate::{Error, Interruption, Query, Result, definition, planning};

/// What the writer of one stream is expected to hold of a file before it goes to disk.
const WRITER_BYTES: u64 = 32 << 20;
/// Only TRUNCATE, or a change of partitions, can spoil an attempt after the first.
const MAX_ATTEMPTS: usize = 4;

type Writes = Vec<(Planned, WriteTarget)>;

/// Several inserts all read the tables as they were before any of them.
pub(crate) async fn insert(
    cx: &StatementContext,
    query: &Arc<Query>,
    inserts: &[ast::Insert],
) -> Result<()> {
    let plan = || inserts.iter().map(|insert| planning::plan_insert(cx, insert)).try_collect();
    change_rows(cx, query, &plan).await
}

pub(crate) async fn update(
    cx: &StatementContext,
    query: &Arc<Query>,
    update: &ast::Update,
) -> Result<()> {
    change_rows(cx, query, &|| Ok(vec![planning::plan_update(cx, update)?])).await
}

/// A statement that has read rows which another has since changed runs again. It then keeps other
/// writers out, and it keeps its admission, so it waits for none of them.
async fn change_rows(
    cx: &StatementContext,
    query: &Arc<Query>,
    plan: &(dyn Fn() -> Result<Writes> + Sync),
) -> Result<()> {
    // What is written lasts, so it is not made from a listing that is a moment old.
    cx.engine.storage.forget_listings();
    let writes = block_in_place(plan)?;
    query.announce_planned();
    let (mut writer, tentative) = Writer::admit(cx, query, &writes).await?;
    let mut outcome = writer.write(writes, tentative, None).await;
    for _ in 1..MAX_ATTEMPTS {
        let Err(Error::Interrupted(Interruption::Conflict, cause)) = &outcome else { break };
        query.end_commit();
        if writer.admitted.is_none() {
            break;
        }
        query.note_retry(cause);
        outcome = writer.write(block_in_place(plan)?, Vec::new(), None).await;
    }
    outcome.map(drop)
}

pub(crate) async fn create_as(
    cx: &StatementContext,
    query: &Arc<Query>,
    create: &CreateTable,
) -> Result<()> {
    cx.engine.storage.forget_listings();
    let planned = plan_create_as(cx, create).await?;

    query.set_fields(Rows::summary_fields())?;
    query.announce_planned();
    let rows_written = write(cx, query, Vec::from_iter(planned), None).await?;
    query.send(Rows::summary(format!("Inserted {rows_written} row(s)")).batch).await;
    Ok(())
}

/// `None` if the table exists and the statement says IF NOT EXISTS.
pub(crate) async fn plan_create_as(
    cx: &StatementContext,
    create: &CreateTable,
) -> Result<Option<(Planned, WriteTarget)>> {
    let source = create.query().ok_or_else(|| Error::analysis("CREATE TABLE has no query"))?;
    let Some(table) = definition::table_for_create_as(cx, create).await? else { return Ok(None) };
    block_in_place(|| planning::plan_create_as(cx, Arc::new(table), source)).map(Some)
}

/// The line that EXPLAIN puts above a write's plan.
pub(crate) fn describe(target: &WriteTarget) -> String {
    let (name, overwrites) =
        (&target.table.name, matches!(target.mode, WriteMode::Overwrite { .. }));
    match target.mode {
        WriteMode::Upsert { .. } => format!("UPSERT INTO [{name}]"),
        WriteMode::Replace => format!("CHANGE ROWS OF [{name}]"),
        _ => format!("WRITE TO HDFS [{name}, OVERWRITE={overwrites}]"),
    }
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

/// Commits all the writes or none, and the first one with the `mark`. Returns the number of rows written.
pub(crate) async fn write(
    cx: &StatementContext,
    query: &Arc<Query>,
    writes: Writes,
    mark: Option<Mark>,
) -> Result<u64> {
    let (mut writer, tentative) = Writer::admit(cx, query, &writes).await?;
    writer.write(writes, tentative, mark).await
}

struct Writer<'a> {
    cx: &'a StatementContext,
    query: &'a Arc<Query>,
    /// `None` once it has had to wait for its turn.
    admitted: Option<Admitted<'a>>,
    /// Of the primary-key tables, from the first commit on.
    locks: Vec<Lock>,
}

impl<'a> Writer<'a> {
    async fn admit(
        cx: &'a StatementContext,
        query: &'a Arc<Query>,
        writes: &Writes,
    ) -> Result<(Self, Vec<Lowered>)> {
        let tentative = writes.iter().map(|(planned, _)| cx.lower_tentatively(query, planned));
        let tentative: Vec<_> = tentative.try_collect()?;
        // The plans run one after another.
        let estimates = tentative.iter().map(|lowered| estimate(cx, &lowered.plan));
        let largest = estimates.max_by_key(|estimate| estimate.bytes).unwrap_or_default();
        let admitted =
            cx.admit(query, largest, writes.iter().all(|(planned, _)| planned.is_small)).await?;
        Ok((Self { cx, query, admitted: Some(admitted), locks: Vec::new() }, tentative))
    }

    async fn write(
        &mut self,
        writes: Writes,
        tentative: Vec<Lowered>,
        mut mark: Option<Mark>,
    ) -> Result<u64> {
        let (cx, query, storage) = (self.cx, self.query, &self.cx.engine.storage);
        let tables = Vec::from_iter(writes.iter().map(|(_, target)| Arc::clone(&target.table)));
        let (mut staged, mut tentative) = (Vec::with_capacity(writes.len()), tentative.into_iter());
        let admitted = self.admitted.as_ref().ok_or(Error::Cancelled)?;
        for (planned, target) in writes {
            let (lowered, time_before) =
                (admitted.lower(&planned, tentative.next())?, query.cpu.used());
            let mut write = admitted.stage(&planned, &lowered, target).await?;
            write.mark = mark.take();
            staged.push(write);
            // The peak of a later plan is hidden by that of the first.
            if staged.len() == 1 {
                cx.learn(query, &lowered.plan, query.cpu.used() - time_before);
            }
        }
        query.note("Files staged");
        if let Some(assignment) = cx.assignment.as_ref().filter(|it| !it.turn.is_cancelled()) {
            // The statements before it may need its place.
            self.admitted = None;
            assignment.turn.cancelled().await;
            query.note("Its turn came");
        }
        let keyed = BTreeSet::from_iter(
            tables.iter().filter(|table| table.is_keyed()).map(|table| &table.name),
        );
        for name in keyed.into_iter().skip(self.locks.len()) {
            self.locks.push(storage.lock_writers(name).await?);
        }
        query.begin_commit()?;
        let mut rows_by_partition = BTreeMap::new();
        for (outcome, table) in storage.commit_together(staged).await?.into_iter().zip(tables) {
            for (partition, rows) in outcome.rows_by_partition {
                *rows_by_partition.entry(partition).or_default() += rows;
            }
            if let skipped @ 1.. = outcome.skipped_rows {
                cx.query.functions.warn(format!(
                    "Key already present in table '{}': {skipped} row(s) were not inserted",
                    table.name
                ));
            }
        }
        let rows = rows_by_partition.values().sum();
        query.record_write(rows_by_partition);
        Ok(rows)
    }
}
