//! What a handler may ask of the engine. All of it blocks.

use std::sync::Arc;

use datafusion_execution::memory_pool::{MemoryConsumer, MemoryReservation};
use nyala_binder::Variable;
use nyala_catalog::{Function, FunctionBody, FunctionName};
use nyala_expr::Evaluator;
use nyala_functions::Context;
use nyala_options::QueryOptions;
use nyala_syntax::ast::{self, Ident};
use nyala_syntax::statement::CallableKind;
use nyala_types::{Field, Type, Value};
use tokio::runtime::Handle;

use crate::functions::statements::{self, Creation};
use crate::planning::RoutineLinker;
use crate::result_cache::reads_the_clock;
use crate::rows::Rows;
use crate::session::Caller;
use crate::statement::StatementContext;
use crate::{Error, Query, Result, Session, definition, planning};

pub struct Host {
    pub(super) cx: StatementContext,
    /// `None` for a function within a plan.
    pub(super) client: Option<Client>,
}

pub(super) struct Client {
    /// A copy, so that a SET ends with the statement.
    pub session: Arc<Session>,
    pub query: Arc<Query>,
}

/// An expression of PL/SQL. Its batches have a column for each variable.
pub struct BoundTerm {
    pub evaluator: Evaluator,
    pub ty: Type,
    /// It has the time of its binding.
    pub reads_the_clock: bool,
    pub is_volatile: bool,
}

pub(super) fn wait<T>(future: impl Future<Output = T>) -> T {
    Handle::current().block_on(future)
}

impl Host {
    pub(super) fn of_statement(
        cx: &StatementContext,
        session: &Session,
        query: &Arc<Query>,
    ) -> Self {
        let client = Client { session: session.copy_for(query), query: Arc::clone(query) };
        Self { cx: cx.clone(), client: Some(client) }
    }

    pub(crate) fn within_plan(cx: &StatementContext) -> Self {
        Self { cx: cx.clone(), client: None }
    }

    pub fn is_within_plan(&self) -> bool {
        self.client.is_none()
    }

    pub(super) fn client(&self) -> Result<&Client> {
        self.client.as_ref().ok_or_else(|| {
            Error::analysis(
                "A function that a SQL statement calls can run no SQL itself. Give its value to a \
                 variable first, or write it as a SQL function",
            )
        })
    }

    pub fn context(&self) -> &Context {
        &self.cx.query.functions
    }

    /// As they are now.
    pub fn options(&self) -> QueryOptions {
        self.client.as_ref().map_or_else(|| self.cx.options.clone(), |it| it.session.options())
    }

    /// Those of the block that the statement stands in, if it does.
    pub fn variables(&self) -> Option<&[Variable]> {
        self.cx.variables()
    }

    pub fn check_stopped(&self) -> Result<()> {
        if self.context().stopped.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// For what the handler itself holds.
    pub fn memory(&self, holder: &str) -> MemoryReservation {
        MemoryConsumer::new(holder).register(self.cx.task.memory_pool())
    }

    /// Tells the client the result's columns, and that the statement is under way.
    pub fn begin(&self, fields: Vec<Field>) -> Result<()> {
        let query = &self.client()?.query;
        query.set_fields(fields)?;
        self.cx.engine.audit_statement(query, None);
        query.announce_planned();
        query.announce_admitted();
        Ok(())
    }

    /// For the client's progress bar, and as a line of the profile.
    pub fn report_progress(&self, done_of_total: (u64, u64), text: String) {
        if let Some(client) = &self.client {
            client.query.note_progress(done_of_total, text);
        }
    }

    /// The whole result.
    pub fn answer(&self, fields: Vec<Field>, rows: &[Vec<Value>]) -> Result<()> {
        let (query, rows) = (&self.client()?.query, Rows::new(fields, rows));
        query.set_fields(rows.fields)?;
        wait(query.send(rows.batch));
        Ok(())
    }

    /// A name without a database is in this one.
    pub(super) fn in_database(&self, database: &str) -> StatementContext {
        let (own, database) = (self.context().clone(), database.to_owned());
        let context = match self.client {
            Some(_) => {
                let (start_micros, current) =
                    (nyala_history::now_micros(), Caller::of(&own).context(&self.options()));
                Context {
                    database,
                    start_micros,
                    warnings: own.warnings,
                    stopped: own.stopped,
                    ..current
                }
            }
            None => Context { database, ..own },
        };
        self.cx.with_functions(context)
    }

    pub fn name_of(&self, database: &str, path: &[Ident]) -> Result<FunctionName> {
        statements::name_of(&self.in_database(database), path)
    }

    /// It fails unless the user may execute it.
    pub fn find(&self, name: &FunctionName, kind: CallableKind) -> Result<Function> {
        let found = wait(statements::existing(&self.cx, name, kind))?;
        found.into_iter().next().ok_or_else(|| Error::Internal(format!("{name} has no body")))
    }

    /// Whether [`Self::store`] would store it now.
    pub fn would_store(
        &self,
        name: &FunctionName,
        body: FunctionBody,
        how: Creation,
    ) -> Result<bool> {
        wait(statements::would_store(&self.cx, &self.function(name, body), how))
    }

    /// False if it exists, and is to be kept.
    pub fn store(&self, name: &FunctionName, body: FunctionBody, how: Creation) -> Result<bool> {
        wait(statements::store(&self.cx, &self.client()?.query, &self.function(name, body), how))
    }

    fn function(&self, name: &FunctionName, body: FunctionBody) -> Function {
        Function { name: name.clone(), prototype: None, body, owner: self.context().user.clone() }
    }

    /// Those that the user may see.
    pub fn columns_of_table(&self, database: &str, path: &[Ident]) -> Result<Vec<Field>> {
        let cx = self.in_database(database);
        let columns = wait(definition::visible_columns(&cx, path))?;
        Ok(columns.into_iter().map(|column| Field::new(column.name, column.ty)).collect())
    }

    /// `link` gives the code of the routines that it calls.
    pub fn bind_term(
        &self,
        database: &str,
        term: &ast::Expr,
        variables: &[Field],
        link: RoutineLinker,
    ) -> Result<BoundTerm> {
        let cx = self.in_database(database);
        let (expr, layout) = planning::term(&cx, term, variables, link)?;
        Ok(BoundTerm {
            evaluator: Evaluator::new(&expr, &layout, &cx.query.functions)?,
            reads_the_clock: reads_the_clock(&expr),
            is_volatile: expr.is_volatile(),
            ty: expr.ty,
        })
    }

    /// The value of an expression that reads no column.
    pub fn constant(&self, expr: &ast::Expr, ty: &Type) -> Result<Value> {
        planning::constant(&self.cx, expr, ty)
    }
}
