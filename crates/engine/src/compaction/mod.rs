//! Compaction: a primary-key table's small files and deleted rows become large, sorted files.
//!
//! It is a write like any other, so queries keep their files and writers do not wait for it. When to
//! look at a table is up to the job that calls [`Compactor`].

mod choice;

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use itertools::Itertools;
use nyala_catalog::TableName;
use nyala_history::now_micros;
use nyala_state::Lock;
use nyala_storage::{Snapshot, WriteOptions};
use nyala_syntax::ast::Ident;
use tokio::task::block_in_place;

use self::choice::{FileFacts, Verdict};
use crate::definition::{compaction_delay, error_at, quoted_name, stored_table};
use crate::rows::Rows;
use crate::session::CloseOnDrop;
use crate::statement::StatementContext;
use crate::{Access, Engine, Error, Interruption, Query, Result, planning, write};

const POOL: &str = "root.compaction";
const MAX_ATTEMPTS: usize = 3;

/// What a table needs.
#[derive(Default)]
pub struct Survey {
    /// Each is some files of one partition.
    pub due: Vec<Arc<Snapshot>>,
    /// Until more will be due, if nothing changes.
    pub wait: Option<Duration>,
}

/// The engine's side of the job.
pub struct Compactor(Arc<Engine>);

impl Compactor {
    /// `None` where there is no such job.
    pub fn of(engine: &Arc<Engine>) -> Option<Self> {
        (engine.is_coordinator() && !engine.is_read_only).then(|| Self(Arc::clone(engine)))
    }

    /// `None` if another process has the job for that table.
    pub async fn try_lease(&self, table: &TableName) -> Result<Option<Lock>> {
        Ok(self.0.state.try_lock(&lease_name(table)).await?)
    }

    /// Of every table that has been written to, with a number that each write changes.
    pub async fn generations(&self) -> Result<Vec<(TableName, i64)>> {
        let named = |(name, generation): (String, i64)| {
            let (database, table) = name.split_once('.')?;
            Some((TableName { database: database.into(), table: table.into() }, generation))
        };
        Ok(self.0.storage.generations().await?.into_iter().filter_map(named).collect())
    }

    /// `None` unless it is a primary-key table.
    pub async fn survey(&self, name: &TableName) -> Result<Option<Survey>> {
        let Some(table) = self.0.catalog.table(name).await?.filter(|table| table.is_keyed()) else {
            return Ok(None);
        };
        let Some(delay) = compaction_delay(&table) else { return Ok(Some(Survey::default())) };
        let file_bytes = WriteOptions::from(&self.0.default_options).file_bytes;
        survey(&self.0, name, |files| choice::in_background(files, file_bytes, delay))
            .await
            .map(Some)
    }

    /// It shows in the history as a query. Dropping the future stops it.
    pub async fn compact(&self, files: Arc<Snapshot>) -> Result<()> {
        let (engine, name) = (Arc::clone(&self.0), files.table.name.clone());
        let query =
            Arc::new(engine.own_query(&format!("OPTIMIZE TABLE {}", quoted_name(&name)), POOL));
        {
            let mut trail = query.origin.trail.lock();
            (trail.kind, trail.tables, trail.is_audited) = ("OPTIMIZE", [name].into(), true);
        }
        let running = Arc::clone(&query);
        let work = async move {
            let access = Access::of_server(&engine, Arc::clone(&running.origin.trail));
            match rewrite(access, &running, files).await {
                // The write that came between brings the job back.
                Err(Error::Interrupted(Interruption::Conflict, _)) => Ok(()),
                outcome => outcome,
            }
        };
        self.0.launch(Arc::clone(&query), work.boxed())?;
        let _abandoned = CloseOnDrop(Some(&query));
        query.ended().await;
        query.ready().await
    }
}

fn lease_name(table: &TableName) -> String {
    format!("compacting {table}")
}

/// OPTIMIZE TABLE. Each partition is a commit of its own.
pub(crate) async fn optimize(
    cx: &StatementContext,
    query: &Arc<Query>,
    path: &[Ident],
) -> Result<()> {
    let table = stored_table(cx, path, "OPTIMIZE TABLE").await?;
    if !table.is_keyed() {
        let message = format!(
            "OPTIMIZE TABLE takes a primary-key table. Merge the files of {} with INSERT OVERWRITE",
            table.name
        );
        return Err(error_at(path[0].at, message));
    }
    query.set_fields(Rows::summary_fields())?;
    query.announce_planned();
    let _lease = cx.engine.state.lock(&lease_name(&table.name)).await?;
    let file_bytes = WriteOptions::from(&cx.options).file_bytes;
    let mut file_count = 0;
    for attempt in 1..=MAX_ATTEMPTS {
        let choose = |files: &[FileFacts]| choice::on_request(files, file_bytes);
        let mut is_done = true;
        for files in survey(&cx.engine, &table.name, choose).await?.due {
            match rewrite(cx.access.clone(), query, Arc::clone(&files)).await {
                Err(Error::Interrupted(Interruption::Conflict, _)) => is_done = false,
                outcome => file_count += outcome.map(|()| files.files.len())?,
            }
            query.end_commit();
        }
        if is_done {
            break;
        } else if attempt == MAX_ATTEMPTS {
            cx.query
                .functions
                .warn("Some files were left, as other statements kept changing their rows");
        }
    }
    query.send(Rows::summary(format!("Compacted {file_count} file(s).")).batch).await;
    Ok(())
}

async fn survey(
    engine: &Engine,
    name: &TableName,
    judge: impl Fn(&[FileFacts]) -> Verdict,
) -> Result<Survey> {
    let snapshot =
        engine.storage.snapshot(name, &|table| (0..table.partitions.len()).collect()).await?;
    let mut survey = Survey::default();
    for files in snapshot.files.iter().into_group_map_by(|file| file.partition).into_values() {
        let mut facts = Vec::new();
        // One file with nothing deleted is as good as it gets.
        for file in files.iter().filter(|file| files.len() > 1 || file.deletes.is_some()) {
            let (rows, deleted_rows) = engine.storage.row_counts(&snapshot, file).await?;
            let age =
                Duration::from_micros((now_micros() - file.modified_micros).max(0).unsigned_abs());
            facts.push(FileFacts { bytes: file.bytes, rows, deleted_rows, age });
        }
        match judge(&facts) {
            Verdict::Rewrite(chosen) => survey.due.push(
                snapshot.with_files(chosen.into_iter().map(|at| files[at].clone()).collect()),
            ),
            Verdict::Wait(wait) => {
                survey.wait = Some(survey.wait.map_or(wait, |other| wait.min(other)))
            }
            Verdict::Leave => {}
        }
    }
    Ok(survey)
}

async fn rewrite(access: Access, query: &Arc<Query>, files: Arc<Snapshot>) -> Result<()> {
    let mut cx = StatementContext::new(access, query)?;
    // Each further stream would leave a small file of its own.
    (cx.options.mt_dop, cx.given_files) = (1, vec![Arc::clone(&files)]);
    let planned = block_in_place(|| planning::plan_compaction(&cx, &files))?;
    write::write(&cx, query, vec![planned], None).await.map(drop)
}
