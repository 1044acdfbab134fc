//! A statement's way from text to result. All of it runs on the query runtime, whose stacks have
//! room for deep trees.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use datafusion_common::config::SpillCompression;
use datafusion_execution::TaskContext;
use datafusion_execution::config::SessionConfig;
use datafusion_execution::disk_manager::DiskManager;
use futures::future::OptionFuture;
use futures::{FutureExt, TryStreamExt};
use nyala_catalog::{Table, TableKind, TableName};
use nyala_exec::{Piece, QueryContext, QueryScratch};
use nyala_functions::Language;
use nyala_options::{Level, QueryOptions};
use nyala_physical::PhysicalPlan;
use nyala_storage::Snapshot;
use nyala_syntax::statement::{
    FunctionStatement, LoadJobStatement, ModelStatement, RoutineStatement, Set, Setting, Statement,
    TableChange, ViewStatement,
};
use tokio::runtime::Handle;
use tokio::task::block_in_place;

use crate::access::{grants, statements};
use crate::estimate::{self, Estimate, Usage};
use crate::functions::{self, Linker};
use crate::handler::{self, Assignment};
use crate::memory::QueryPool;
use crate::monitor::system_tables;
use crate::planning::{Lowered, Planned};
use crate::result_cache::Answer;
use crate::results::ResultSender;
use crate::retry::Retries;
use crate::rows::Rows;
use crate::{
    Access, Engine, Error, Query, Result, Session, compaction, compute_stats, definition, loading,
    planning, views, write,
};

/// Unless BATCH_SIZE says otherwise.
const BATCH_ROWS: usize = 8192;

/// What every kind of statement is given.
#[derive(Clone)]
pub(crate) struct StatementContext {
    pub engine: Arc<Engine>,
    pub access: Access,
    pub options: QueryOptions,
    pub query: Arc<QueryContext>,
    pub task: Arc<TaskContext>,
    pub scratch: Arc<QueryScratch>,
    pub linker: Arc<Linker>,
    /// The most that it could hold if it were alone.
    pub memory_limit_bytes: usize,
    /// What a failed attempt has shown the estimate must be.
    pub least_bytes: u64,
    /// For a load: what is to be written to each table.
    pub given_rows: HashMap<TableName, RecordBatch>,
    /// All that some tables are taken to have, in place of a listing.
    pub given_files: Vec<Arc<Snapshot>>,
    /// If a handler runs it.
    pub assignment: Option<Arc<Assignment>>,
}

pub(crate) enum Source {
    Text(String),
    Part(Arc<Assignment>),
}

impl StatementContext {
    pub fn new(access: Access, query: &Query) -> Result<Self> {
        Self::with(
            access,
            query.origin.options.clone(),
            query.origin.functions.clone(),
            &query.pool,
        )
    }

    pub fn with(
        access: Access,
        options: QueryOptions,
        functions: nyala_functions::Context,
        memory: &Arc<QueryPool>,
    ) -> Result<Self> {
        let (engine, context) = (&access.engine, Arc::new(QueryContext::new(functions)));
        let mut environment = engine.environment.clone();
        environment.memory_pool = memory.clone();
        let scratch = Arc::new(QueryScratch::new(
            engine.scratch.folders(),
            options.scratch_limit.0.unwrap_or(u64::MAX),
        ));
        environment.disk_manager =
            Arc::new(DiskManager::builder().with_temp_file_factory(scratch.clone()).build()?);
        let batch_rows = if options.batch_size == 0 { BATCH_ROWS } else { options.batch_size };
        let config = SessionConfig::new()
            .with_extension(Arc::clone(&scratch))
            .with_spill_compression(SpillCompression::Lz4Frame)
            .with_batch_size(batch_rows);
        let task = context.task_context_in(Arc::new(environment), config);
        let (engine, memory_limit_bytes) = (Arc::clone(engine), memory.limit_bytes());
        Ok(Self {
            linker: Arc::new(Linker::new(&engine, &options, memory_limit_bytes)),
            engine,
            access,
            options,
            query: context,
            task,
            scratch,
            memory_limit_bytes,
            least_bytes: 0,
            given_rows: HashMap::new(),
            given_files: Vec::new(),
            assignment: None,
        })
    }

    /// For binding, not for running a plan.
    pub fn with_functions(&self, functions: nyala_functions::Context) -> Self {
        Self { query: Arc::new(QueryContext::new(functions)), ..self.clone() }
    }

    /// `None` unless it stands in a block.
    pub fn variables(&self) -> Option<&[nyala_binder::Variable]> {
        self.assignment.as_ref()?.request.variables.as_deref()
    }

    /// Teaches later estimates what the plan that `query` watches has used, now that it has ended.
    pub fn learn(&self, query: &Query, plan: &PhysicalPlan, time: Duration) {
        let usage =
            Usage { operators: &query.summary(), peak_bytes: query.pool.peak_bytes(), time };
        estimate::learn(plan, usage, &self.engine.history);
    }

    /// Contexts with this statement's memory and warnings, and nothing of a plan that has run.
    pub fn for_another_plan(&self) -> (Arc<QueryContext>, Arc<TaskContext>) {
        let context = Arc::new(QueryContext::new(self.query.functions.clone()));
        let task =
            context.task_context_in(self.task.runtime_env(), self.task.session_config().clone());
        (context, task)
    }
}

/// How many streams an operator may run in parallel.
pub(crate) fn max_streams(options: &QueryOptions) -> usize {
    if options.mt_dop == 0 { Handle::current().metrics().num_workers() } else { options.mt_dop }
}

pub(crate) async fn run(session: Arc<Session>, query: Arc<Query>, source: Source) -> Result<()> {
    let (engine, mut retries) = (&session.engine, Retries::default());
    while let Err(error) =
        attempt(&session, &query, retries.context(engine, &query).await?, &source).await
    {
        retries.after(error, engine, &query).await?;
    }
    Ok(())
}

async fn attempt(
    session: &Session,
    query: &Arc<Query>,
    mut cx: StatementContext,
    source: &Source,
) -> Result<()> {
    let statement = match source {
        Source::Text(sql) => block_in_place(|| nyala_syntax::parse(sql))?,
        Source::Part(assignment) => {
            assignment.furnish(&mut cx);
            Statement::clone(&assignment.request.statement)
        }
    };
    query.note("Parsed");
    query.origin.trail.lock().kind = statement.kind();
    statements::authorize(&cx, &statement).await?;
    if matches!(statement, Statement::ComputeStats(_)) {
        // It reads every column, which says nothing of those that are hot.
        (cx.options.column_cache, cx.options.materialized_view_rewrite) = (false, false);
    }
    if changes_state(&statement) {
        require_writable(&cx.engine).await?;
        query.note_that_it_gives_a_receipt();
    }
    match (run_parsed(session, query, &cx, statement).await, cx.scratch.ban()) {
        (Err(Error::MemoryLimit(cause)), Some(reason)) if !cause.contains(reason) => {
            Err(Error::MemoryLimit(format!("{cause}. It may not spill since {reason}")))
        }
        (outcome, _) => outcome.inspect(|()| note_tables(&cx)),
    }
}

pub(crate) async fn require_writable(engine: &Engine) -> Result<()> {
    if engine.is_read_only {
        Err(Error::analysis(
            "nyala was started with --read-only, so it changes no definition and no file",
        ))
    } else if engine.state.is_up().await {
        Ok(())
    } else {
        Err(Error::Execution(
            "The state store cannot be reached, so nothing can be changed until it is back. Queries still run".to_owned(),
        ))
    }
}

/// Has the statistics of the tables that the statement changed or showed looked after.
fn note_tables(cx: &StatementContext) {
    let trail = cx.access.trail.lock();
    if !matches!(trail.kind, "SELECT" | "EXPLAIN" | "DESCRIBE" | "GRANT" | "REVOKE") {
        trail.tables.iter().for_each(|table| cx.engine.upkeep.note_use(table, std::iter::empty()));
    }
}

async fn run_parsed(
    session: &Session,
    query: &Arc<Query>,
    cx: &StatementContext,
    statement: Statement,
) -> Result<()> {
    let rows = match statement {
        Statement::Query(select) => {
            let plan = block_in_place(|| planning::plan_query(cx, &select))?;
            drop(select);
            return stream_rows(cx, query, plan).await;
        }
        Statement::Insert(insert) => return write::insert(cx, query, &[*insert]).await,
        Statement::MultiInsert(inserts) => return write::insert(cx, query, &inserts).await,
        Statement::Update(update) => return write::update(cx, query, &update).await,
        Statement::Optimize(table) => return compaction::optimize(cx, query, &table).await,
        Statement::LoadJob(statement) => {
            Some(loading::statements::run(cx, query, statement).await?)
        }
        Statement::Function(statement) => {
            Some(functions::statements::run(cx, query, statement).await?)
        }
        Statement::Routine(_) => {
            return handler::run((session, query), cx, Language::Routine, statement);
        }
        Statement::Model(_) => {
            return handler::run((session, query), cx, Language::Model, statement);
        }
        Statement::MaterializedView(statement) => Some(views::run(cx, query, statement).await?),
        Statement::AlterTable {
            table,
            change: TableChange::Set { partitions, setting: Setting::Caching(caching) },
        } => Some(definition::set_caching(cx, query, (&table, partitions), &caching).await?),
        Statement::CreateTable(create) if create.query().is_some() => {
            return write::create_as(cx, query, &create).await;
        }
        Statement::ComputeStats(request) => return compute_stats::run(cx, query, &request).await,
        Statement::Explain(explained) => Some(explain(cx, query, &explained).await?),
        Statement::Set(set) => run_set(session, &cx.options, set)?,
        Statement::Use(database) => {
            if database.name != system_tables::DATABASE {
                definition::existing_database(cx, &database).await?;
            }
            session.use_database(&database.name).await.map(|()| None)?
        }
        Statement::Kill(id) => {
            let parsed = id
                .value
                .parse()
                .map_err(|cause| Error::analysis(format!("Invalid query id: {cause}")))?;
            if !cx.access.cancel(parsed).await? {
                return Err(Error::Execution(format!(
                    "Could not find query on any coordinator: {parsed}"
                )));
            }
            Some(Rows::summary(format!("Query {parsed} is killed.")))
        }
        Statement::Access(statement) => {
            query.begin_commit()?;
            Some(grants::run(cx, statement).await?)
        }
        // It may take hours, and may stop anywhere.
        archiving @ Statement::AlterTable { change: TableChange::ArchivePartitions, .. } => {
            query.set_fields(Rows::summary_fields())?;
            query.announce_planned();
            cx.engine.audit_statement(query, None);
            definition::run(cx, archiving).await?
        }
        other => {
            // A definition may change the catalog and then the files, and must not stop between.
            query.begin_commit()?;
            definition::run(cx, other).await?
        }
    };
    if let Some(rows) = rows {
        query.set_fields(rows.fields)?;
        query.send(rows.batch).await;
    }
    Ok(())
}

/// Whether it needs the state store itself, rather than what was last known of it.
fn changes_state(statement: &Statement) -> bool {
    use Statement::{
        Access, Describe, DescribeDatabase, Explain, InvalidateMetadata, Kill, Query, Refresh,
        RefreshFunctions, Set, Show, Use,
    };
    !matches!(
        statement,
        Query(_)
            | Explain(_)
            | Access(_)
            | Kill(_)
            | Set(_)
            | Use(_)
            | Show(_)
            | Statement::LoadJob(LoadJobStatement::Show)
            | Statement::MaterializedView(ViewStatement::Show { .. })
            | Statement::Function(FunctionStatement::ShowCreate(..))
            | Statement::Routine(
                RoutineStatement::Run(_) | RoutineStatement::Call(_) | RoutineStatement::Explain(_)
            )
            | Statement::Model(ModelStatement::Describe(_) | ModelStatement::Evaluate { .. })
            | Describe { .. }
            | DescribeDatabase { .. }
            | Refresh { .. }
            | RefreshFunctions(_)
            | InvalidateMetadata(_)
    )
}

async fn stream_rows(cx: &StatementContext, query: &Arc<Query>, planned: Planned) -> Result<()> {
    if !planned.view_notes.is_empty() {
        query.note_admission("Materialized Views", planned.view_notes.join("\n"));
    }
    let key = planned.result_key().filter(|_| query.origin.placement.is_ok());
    if let Some(answer) = key.and_then(|key| cx.engine.results.get(key)) {
        return send_answer(cx, query, &planned, &answer).await;
    }
    let tentative = cx.lower_tentatively(query, &planned)?;
    query.watch_plan(&tentative.plan, &cx.query);
    query.set_fields(tentative.plan.fields.clone())?;
    query.announce_planned();
    let mut recording =
        OptionFuture::from(key.map(|key| cx.engine.results.record(key, &planned))).await;
    let estimate = Estimate::of(&tentative.plan, &cx.engine.history);
    let admitted = cx.admit(query, estimate, planned.is_small).await?;
    let lowered = admitted.lower(&planned, Some(tentative))?;
    let time_before = query.cpu.used();
    let mut batches = admitted.start_query(&planned, &lowered).await?;
    let mut sender = ResultSender::new(cx, Arc::clone(query));
    let is_shared =
        |table: &Table| table.kind == TableKind::External || cx.engine.catalog.is_hive();
    if (admitted.is_elsewhere() || planned.scans.iter().any(|scan| is_shared(&scan.files.table)))
        && cx.options.retry_failed_queries
        && cx.options.spool_all_results_for_retries
    {
        sender.withhold(cx.options.max_result_spooling_mem.unwrap_or(u64::MAX));
    }
    let send_all = async move {
        while let Some(batch) = batches.try_next().await? {
            recording = recording.and_then(|recording| recording.with(&batch));
            sender.send(batch).await;
        }
        Result::<_>::Ok((sender, recording))
    };
    let (sender, recording) = Arc::clone(&query.cpu).run(send_all.boxed()).await?;
    recording.into_iter().for_each(|recording| recording.finish(query.warnings()));
    cx.learn(query, &lowered.plan, query.cpu.used() - time_before);
    drop(admitted);
    sender.finish().await;
    Ok(())
}

async fn send_answer(
    cx: &StatementContext,
    query: &Query,
    planned: &Planned,
    answer: &Answer,
) -> Result<()> {
    query.set_fields(planned.query.fields())?;
    query.note_admission("Result Cache", "Answered from it");
    answer.warnings.iter().for_each(|warning| cx.query.functions.warn(warning));
    cx.engine.audit_statement(query, None);
    query.announce_planned();
    answer.batches.iter().for_each(|batch| query.push(Piece::Held(batch.clone()), None));
    Ok(())
}

async fn explain(cx: &StatementContext, query: &Query, statement: &Statement) -> Result<Rows> {
    let level = cx.options.explain_level;
    let (planned, target) = match statement {
        Statement::Query(query) => (block_in_place(|| planning::plan_query(cx, query))?, None),
        Statement::Insert(insert) => {
            let (plan, target) = block_in_place(|| planning::plan_insert(cx, insert))?;
            (plan, Some(target))
        }
        Statement::Update(update) => {
            let (plan, target) = block_in_place(|| planning::plan_update(cx, update))?;
            (plan, Some(target))
        }
        Statement::CreateTable(create) => {
            let planned = write::plan_create_as(cx, create).await?;
            let nothing = || Error::analysis("The table already exists, so there is no plan");
            planned.map(|(plan, target)| (plan, Some(target))).ok_or_else(nothing)?
        }
        _ => {
            return Err(Error::analysis("The statement has no plan"));
        }
    };
    if !cx.access.trail.lock().hidden_tables.is_empty() {
        let user = cx.access.user();
        return Err(Error::Authorization(format!(
            "User '{user}' does not have privileges to EXPLAIN this statement: that takes SELECT on the tables of its views"
        )));
    }
    if let Some(function) = cx.access.trail.lock().hidden_functions.first() {
        let user = cx.access.user();
        return Err(Error::Authorization(format!(
            "User '{user}' does not have privileges to EXPLAIN this statement: they may not see the text of {function}()"
        )));
    }
    let Lowered { plan, shape, .. } = cx.lower_tentatively(query, &planned)?;
    let estimate = match target {
        Some(_) => write::estimate(cx, &plan),
        None => Estimate::of(&plan, &cx.engine.history),
    };
    // The heading stands for the writer.
    let root = if target.is_some() { plan.root.children[0].clone() } else { plan.root };
    let plan = PhysicalPlan { root, ..plan };
    let mut lines = plan.explain(level);
    if let (Some(target), Some(sink)) = (target, lines.first_mut()) {
        *sink = write::describe(&target);
    }
    let warnings = plan.warnings.iter().map(|warning| format!("WARNING: {warning}"));
    let estimates = estimate.lines().map(|(label, text)| format!("{label}: {text}"));
    let executors = shape.map(|shape| format!("Executors: {}", shape.executors));
    let heading = estimates
        .into_iter()
        .chain(executors)
        .chain(planned.view_notes.iter().cloned())
        .chain([String::new()])
        .filter(|_| level > 0);
    let lines = warnings.chain(heading).chain(lines);
    Ok(Rows::of_text(["Explain String"], lines.map(|line| [line])))
}

fn run_set(session: &Session, options: &QueryOptions, set: Set) -> Result<Option<Rows>> {
    match set {
        Set::List { all } => {
            let is_everyday = |level| matches!(level, Level::Regular | Level::Advanced);
            let listed =
                options.list().into_iter().filter(|option| all || is_everyday(option.level));
            let rows =
                listed.map(|option| [option.name.into(), option.value, option.level.to_string()]);
            return Ok(Some(Rows::of_text(["option", "value", "level"], rows)));
        }
        Set::Assign { name, value } => session.set_option(&name.name, &value)?,
        Set::Reset(name) => session.set_option(&name.name, "")?,
        Set::ResetAll => session.reset_options(),
    }
    Ok(None)
}
