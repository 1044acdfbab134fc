//! Materialized views.
//!
//! One is an ordinary view, and a `store`: a table in a database of the server's own. The store has a
//! partition for each of the view's `parts`, named by a digest of all that the part was computed from.
//! A query works out the names that it needs from its own listing, and is `rewriting` only if the store has
//! them all. So no stale row can be read, whoever changed a table and whenever a `refresh` ran.

mod parts;
mod refresh;
mod rewriting;
mod statements;
mod store;
mod suggestions;

use std::sync::Arc;

use nyala_catalog::{Table, TableName};
use nyala_functions::Context;
use nyala_optimizer::{Materialization, Settings};
use nyala_plan::QueryPlan;

pub use self::refresh::ViewRefresher;
pub(crate) use self::rewriting::substitute;
pub use self::statements::ViewRow;
pub(crate) use self::statements::run;
pub(crate) use self::store::{
    DATABASE, KnownViews, OPTIONS_PROPERTY, STORE_PROPERTY, drop_stores_of,
};
pub use self::suggestions::Suggestion;
use crate::definition::quoted_name;
use crate::result_cache::reads_the_session;
use crate::statement::StatementContext;
use crate::{Access, Error, Result, planning};

pub(crate) fn is_materialized(view: &Table) -> bool {
    view.properties.contains_key(STORE_PROPERTY)
}

/// A view has one form, whichever rewrites a session has turned off.
fn settings(cx: &StatementContext) -> Settings {
    Settings { expression_rewrites: true, plan_rewrites: true, ..planning::settings_of(cx) }
}

fn quiet(cx: &StatementContext) -> Context {
    Context { warnings: Arc::default(), ..cx.query.functions.clone() }
}

/// It blocks.
fn definition_of(
    cx: &StatementContext,
    access: Access,
    view: &TableName,
) -> Result<Materialization> {
    let all = nyala_syntax::parse_query(&format!("SELECT * FROM {}", quoted_name(view)))?;
    materialization_of(cx, planning::bind_as(cx, access, &quiet(cx), &all)?)
}

fn materialization_of(cx: &StatementContext, mut bound: QueryPlan) -> Result<Materialization> {
    let refusal =
        |cause: &str| Error::analysis(format!("The query cannot be materialized: it {cause}"));
    if bound
        .plans_mut()
        .any(|plan| plan.any(&|plan| plan.operator.exprs().into_iter().any(reads_the_session)))
    {
        return Err(refusal(
            "calls a function such as now(), user() or rand(), whose results vary",
        ));
    }
    nyala_optimizer::rewrite(&mut bound, &quiet(cx), settings(cx))
        .map_err(|it| Error::analysis(it.to_string()))?;
    Materialization::of(&bound).map_err(|cause| refusal(&cause))
}
