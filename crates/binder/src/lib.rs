//! Names and types: statements to logical plans, with every cast explicit.
//!
//! A subquery becomes a join whose right side may read the left side's columns; the optimizer
//! removes that dependency. The binder knows nothing of files or costs.

mod analytic;
mod call;
mod cast_format;
mod collection;
mod conditional;
mod decimal_v1;
mod error;
mod expr;
mod from;
mod grouping;
mod hints;
mod insert;
mod keyed;
mod literal;
mod model;
mod path;
mod pivot;
mod placement;
mod procedural;
mod query;
mod scope;
mod select;
mod set_operation;
mod sql_function;
mod subquery;
mod table;
mod table_function;
mod unnest;
mod unsafe_casts;
mod update;
mod user_function;
mod view_text;

use std::collections::HashSet;
use std::sync::Arc;

use nyala_catalog::{Function, FunctionName, Table, TableName};
use nyala_expr::{Column, Expr};
use nyala_functions::{Argument, Context, UserFunction};
use nyala_plan::{Columns, Plan, QueryPlan};
use nyala_syntax::ast::{self, Position};
use nyala_types::{Type, Value};

pub use error::{Error, Result};
pub use insert::BoundInsert;
pub use procedural::Variable;
pub use user_function::is_builtin;

/// Views, WITH clauses and forms such as BETWEEN repeat their text, so a short statement can grow
/// exponentially. This bounds the columns, operators and copied expression nodes that it grows to.
const MAX_EXPANDED_SIZE: usize = 2_000_000;
/// Later passes recurse over plans. Each level of nesting makes a few operators, and a list of
/// joins or subqueries makes one for each entry.
const MAX_PLAN_DEPTH: usize = 6 * nyala_syntax::MAX_NESTING;

/// The catalog, as far as the binder needs it.
pub trait Tables {
    fn table(&self, name: &TableName) -> Result<Option<Arc<Table>>>;
    fn database_names(&self) -> Result<Vec<String>>;
    fn table_names(&self, database: &str) -> Result<Vec<String>>;

    /// None if there is no such function. A view lends those that its text calls.
    fn overloads(&self, name: &FunctionName, is_in_view: bool) -> Result<Vec<Function>>;
    fn function_names(&self, database: &str) -> Result<Vec<String>>;
    /// The code of a native or Java function, for a call with such arguments.
    fn link(&self, function: &Function, args: &[Argument]) -> Result<Arc<UserFunction>>;

    /// Asked about each table or view that is read, by the statement itself or by the text of a view.
    fn permit(&self, _table: &Table, _view: Option<&Table>) -> Result<Option<Withheld>> {
        Ok(None)
    }

    /// Fails unless the user may learn that there is no such table.
    fn permit_absence(&self, _name: &TableName) -> Result<()> {
        Ok(())
    }
}

/// Columns of a table that the statement may not read.
#[derive(Clone, Debug)]
pub struct Withheld {
    pub names: Vec<String>,
    /// For a statement that mentions one of them.
    pub refusal: Error,
}

/// How to name a result column that has neither an alias nor a name of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Labels {
    /// By its SQL text, for a client.
    Text,
    /// `_c0`, `_c1` and so on, for a table or view.
    Positional,
}

/// Binds one statement.
pub struct Binder<'a> {
    tables: &'a dyn Tables,
    context: &'a Context,
    labels: Labels,
    names: scope::Names,
    columns: Columns,
    shared: Vec<Plan>,
    /// The views being expanded, outermost first.
    open_views: Vec<TableName>,
    /// The same for SQL functions.
    open_functions: Vec<Function>,
    /// The one whose text is being bound. That of a view that is being defined is the statement's own.
    innermost_view: Option<Arc<Table>>,
    /// Those of the SELECT blocks being bound, outermost first.
    open_pivots: Vec<pivot::OpenPivot>,
    /// Where the statement's own text names a table or function of the current database.
    unqualified_tables: HashSet<Position>,
    copied_size: usize,
    has_join_hints: bool,
}

/// A plan with the columns that its query selects.
#[derive(Clone)]
struct Relation {
    plan: Plan,
    output: Vec<(String, Column)>,
}

impl Relation {
    fn columns(&self) -> Vec<Column> {
        self.output.iter().map(|(_, column)| column.clone()).collect()
    }
}

impl<'a> Binder<'a> {
    pub fn new(tables: &'a dyn Tables, context: &'a Context, labels: Labels) -> Self {
        Self {
            tables,
            context,
            labels,
            names: scope::Names::new(&context.database, context.expand_complex_types),
            columns: Columns::default(),
            shared: Vec::new(),
            open_views: Vec::new(),
            open_functions: Vec::new(),
            innermost_view: None,
            open_pivots: Vec::new(),
            unqualified_tables: HashSet::new(),
            copied_size: 0,
            has_join_hints: false,
        }
    }

    pub fn bind_query(mut self, query: &ast::Query) -> Result<QueryPlan> {
        let relation = self.query(query, query::Ordered::Yes)?;
        self.finish(relation)
    }

    /// The query that a view is to have, which must not read that view.
    pub fn bind_view(mut self, view: &TableName, query: &ast::Query) -> Result<QueryPlan> {
        self.open_views.push(view.clone());
        self.bind_query(query)
    }

    /// The value of an expression that reads no column, as a value of the column type `ty`.
    pub fn bind_constant(mut self, expr: &ast::Expr, ty: &Type) -> Result<Value> {
        let bound = self.constant_expr(expr, "a constant")?;
        let assigned = insert::assign(bound, ty, &expr.to_string(), expr.at)?;
        self.evaluate(&assigned, expr.at)
    }

    fn finish(self, relation: Relation) -> Result<QueryPlan> {
        let Relation { plan: root, output } = relation;
        let deepest = self.shared.iter().chain([&root]).map(Plan::depth).max();
        if deepest > Some(MAX_PLAN_DEPTH) {
            return Err(Error::new(format!(
                "The statement is too complex: its joins, subqueries and set operations \
                 stack more than {MAX_PLAN_DEPTH} deep"
            )));
        }
        Ok(QueryPlan {
            root,
            output,
            shared: self.shared,
            columns: self.columns,
            has_join_hints: self.has_join_hints,
        })
    }

    fn evaluate(&self, expr: &Expr, at: Position) -> Result<Value> {
        nyala_expr::evaluate_constant(expr, self.context).map_err(|e| Error::at(at, e.to_string()))
    }

    /// Accounts for a part of the statement that is repeated.
    fn grow(&mut self, size: usize, at: Position) -> Result<()> {
        self.copied_size += size;
        if self.copied_size + self.columns.count() > MAX_EXPANDED_SIZE {
            let message = format!(
                "The statement is too large: with its views and repeated expressions written \
                 out, it has more than {MAX_EXPANDED_SIZE} parts"
            );
            return Err(Error::at(at, message));
        }
        Ok(())
    }

    fn copy(&mut self, expr: &Expr, at: Position) -> Result<Expr> {
        let mut size = 0;
        expr.walk(&mut |_| size += 1);
        self.grow(size, at)?;
        Ok(expr.clone())
    }
}
