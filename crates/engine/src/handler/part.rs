//! A statement that a handler runs. One that is started early does all but commit, and then waits for
//! its turn without holding its admission.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::FutureExt;
use nyala_binder::Variable;
use nyala_expr::{Expr, evaluate_constant};
use nyala_functions::Declaration;
use nyala_storage::Snapshot;
use nyala_syntax::Statement;
use nyala_types::{Field, Type};
use tokio_util::sync::CancellationToken;

use super::host::{Client, Host, wait};
use crate::statement::{self, Source, StatementContext};
use crate::{Error, Query, Result, planning};

#[derive(Clone)]
pub struct Request {
    pub statement: Arc<Statement>,
    /// For the history.
    pub text: Arc<str>,
    pub database: Arc<str>,
    /// `None` unless it stands in a block.
    pub variables: Option<Vec<Variable>>,
    /// An aggregate that only this statement can call, by its name.
    pub aggregate: Option<Declaration>,
    pub files: PinnedFiles,
}

/// The files that some tables had at one moment. They stay readable.
#[derive(Clone, Default)]
pub struct PinnedFiles(Vec<Arc<Snapshot>>);

/// What a part's own task knows of it.
pub(crate) struct Assignment {
    pub request: Request,
    /// Cancelled once it may commit.
    pub turn: CancellationToken,
}

/// Dropping it stops it, unless it has begun to commit, and waits for its end.
pub struct Part {
    query: Arc<Query>,
    parent: Arc<Query>,
    turn: CancellationToken,
    /// Their version just before it was started, if that was early.
    inputs: Option<u128>,
}

impl Assignment {
    pub fn furnish(self: &Arc<Self>, cx: &mut StatementContext) {
        cx.given_files.clone_from(&self.request.files.0);
        cx.options.materialized_view_rewrite &= cx.given_files.is_empty();
        cx.assignment = Some(Arc::clone(self));
    }
}

impl Host {
    pub fn start(&self, request: Request, is_early: bool) -> Result<Part> {
        let Client { session, query: parent } = self.client()?;
        self.check_stopped()?;
        parent.note_effects();
        // A secret of the routine's can get into any of its statements.
        let has_secrets = parent.origin.trail.lock().has_secrets;
        let text = if has_secrets {
            nyala_syntax::without_strings(&request.text)
        } else {
            request.text.to_string()
        };
        let query = Arc::new(session.new_part(&text, &request.database));
        query.origin.trail.lock().has_secrets |= has_secrets;
        query.note_admission("Part Of", parent.id());
        let inputs = is_early.then(|| self.version_of_inputs(&request)).flatten();
        let part =
            Part { query, parent: Arc::clone(parent), turn: CancellationToken::new(), inputs };
        if !is_early {
            part.take_turn();
        }
        let source = Source::Part(Arc::new(Assignment { request, turn: part.turn.clone() }));
        let work = statement::run(Arc::clone(session), Arc::clone(&part.query), source);
        let (query, stopped) = (Arc::clone(&part.query), parent.stopped.clone());
        let work = async move {
            let follow_parent = async {
                stopped.cancelled().await;
                query.cancel();
                std::future::pending().await
            };
            tokio::select! {
                biased;
                outcome = follow_parent => outcome,
                outcome = work => outcome,
            }
        };
        self.cx.engine.launch(Arc::clone(&part.query), work.boxed()).map(|()| part)
    }

    /// Whether a part that was started early has read what it would read now. Other sessions may have written since.
    pub fn is_current(&self, part: &Part, request: &Request) -> bool {
        part.inputs.is_some() && part.inputs == self.version_of_inputs(request)
    }

    fn version_of_inputs(&self, request: &Request) -> Option<u128> {
        planning::version_of_inputs(&self.unseen_context_of(request), &request.statement)
    }

    pub(super) fn context_of(&self, request: &Request) -> StatementContext {
        let mut cx = self.in_database(&request.database);
        let (request, turn) = (request.clone(), CancellationToken::new());
        Arc::new(Assignment { request, turn }).furnish(&mut cx);
        cx
    }

    /// Those of a query, which is not run.
    pub fn columns_of(&self, request: &Request) -> Result<Vec<Field>> {
        planning::result_fields(&self.context_of(request), query_in(request)?)
    }

    /// So that a query can be read several times and give the same rows. It also stops the clock of
    /// later parts.
    pub fn pin(&self, request: &Request) -> Result<PinnedFiles> {
        let mut cx = self.context_of(request);
        let now = Expr::call("now", Vec::new(), Type::Timestamp).cast(&Type::String);
        let now = evaluate_constant(&now, &cx.query.functions)?;
        let now = String::from_utf8_lossy(now.as_bytes().unwrap_or_default());
        self.client()?.session.set_option("NOW_STRING", &now)?;
        cx.options.materialized_view_rewrite = false;
        planning::pinned_files(&cx, query_in(request)?).map(PinnedFiles)
    }
}

fn query_in(request: &Request) -> Result<&nyala_syntax::ast::Query> {
    match &*request.statement {
        Statement::Query(query) => Ok(query),
        _ => Err(Error::analysis("The statement is no query")),
    }
}

impl Part {
    pub fn take_turn(&self) {
        self.turn.cancel();
    }

    /// Or for its end.
    pub fn wait_for_admission(&self) {
        wait(self.query.admitted());
    }

    /// Empty for a statement that gives no rows.
    pub fn fields(&self) -> Result<&[Field]> {
        self.noting_secrets(wait(self.query.planned()))?;
        Ok(self.query.fields().unwrap_or_default())
    }

    /// At the end, its warnings become those of the handler's statement.
    pub fn next_batch(&self) -> Result<Option<RecordBatch>> {
        let batch = self.noting_secrets(wait(self.query.next_batch()))?;
        if batch.is_none() {
            self.query.warnings().into_iter().for_each(|it| self.parent.origin.functions.warn(it));
        }
        Ok(batch)
    }

    pub fn rows_modified(&self) -> u64 {
        self.query.rows_modified().map_or(0, |partitions| partitions.values().sum())
    }

    /// For one that has failed.
    pub fn may_have_committed(&self) -> bool {
        self.query.is_committing()
    }

    pub fn was_left_in_queue(&self) -> bool {
        self.query.was_left_in_queue()
    }

    /// Its errors and warnings may quote them.
    fn noting_secrets<T>(&self, outcome: Result<T>) -> Result<T> {
        let has_secrets = self.query.origin.trail.lock().has_secrets;
        self.parent.origin.trail.lock().has_secrets |= has_secrets;
        outcome
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        self.query.close();
        wait(self.query.ended());
    }
}
