//! The steps of planning that a handler asks for by themselves.

use std::collections::BTreeMap;
use std::sync::Arc;

use nyala_binder::{Binder, Labels};
use nyala_catalog::{Table, TableName};
use nyala_expr::{ColumnId, Expr};
use nyala_plan::{Operator, Plan, QueryPlan};
use nyala_storage::{Snapshot, digest_of};
use nyala_syntax::{Statement, ast};
use nyala_types::Field;
use tokio::runtime::Handle;

use super::sources::Sources;
use super::tables::{BlockingCatalog, RoutineLinker};
use super::{bind, binder_of, settings_of};
use crate::result_cache::SAMPLING;
use crate::statement::StatementContext;
use crate::{Error, Result};

type Found = BTreeMap<TableName, Option<Arc<Table>>>;

pub(crate) fn term(
    cx: &StatementContext,
    term: &ast::Expr,
    variables: &[Field],
    link: RoutineLinker,
) -> Result<(Expr, Vec<ColumnId>)> {
    let mut tables = BlockingCatalog::new(cx, cx.access.clone());
    tables.routines = Some(link);
    let binder = Binder::new(&tables, &cx.query.functions, Labels::Text);
    binder.bind_term(term, variables).map_err(|error| tables.error_of(error))
}

/// The tables that were looked for, even if it then failed; and its plans, if it is of a kind that has any.
pub(crate) fn bind_for_footprint(
    cx: &StatementContext,
    statement: &Statement,
) -> (Found, Option<nyala_binder::Result<Vec<QueryPlan>>>) {
    let tables = BlockingCatalog::new(cx, cx.access.clone());
    let binder = || binder_of(cx, &tables, Labels::Text);
    let of_insert = |insert| binder().bind_insert(insert).map(|bound| bound.query);
    let of_query = |query| binder().bind_query(query).map(|plan| vec![plan]);
    let plans = match statement {
        Statement::Query(query) => Some(of_query(query)),
        Statement::CreateTable(create) => create.query().map(of_query),
        Statement::Insert(insert) => Some(of_insert(insert).map(|plan| vec![plan])),
        Statement::MultiInsert(inserts) => Some(inserts.iter().map(of_insert).collect()),
        Statement::Update(update) => Some(binder().bind_update(update).map(|(_, plan)| vec![plan])),
        _ => None,
    };
    (tables.tables.take(), plans)
}

/// All that the query would read now. It fails if that could give other rows another time.
pub(crate) fn pinned_files(
    cx: &StatementContext,
    query: &ast::Query,
) -> Result<Vec<Arc<Snapshot>>> {
    let mut query = bind(cx, Labels::Text, |binder| binder.bind_query(query))?;
    let is_random = |plan: &Plan| match &plan.operator {
        Operator::Aggregate { calls, .. }
            if calls.iter().any(|it| SAMPLING.contains(&&*it.function.name)) =>
        {
            true
        }
        // Without REPEATABLE, its seed is made from the time.
        Operator::Scan(scan)
            if scan.sample.is_some_and(|(_, seed)| {
                seed.abs_diff(cx.query.functions.start_micros) < u32::MAX.into()
            }) =>
        {
            true
        }
        operator => operator.exprs().into_iter().any(Expr::is_volatile),
    };
    if query.plans_mut().any(|plan| plan.any(&is_random)) {
        return Err(Error::analysis(
            "The query is read several times, so it may call no function whose results vary, such \
             as rand(), and its TABLESAMPLE must be REPEATABLE. To pick rows, use murmur_hash(id)",
        ));
    }
    files_of(cx, query)
}

/// It changes whenever the rows that the statement would read could. `None` if it cannot be planned.
pub(crate) fn version_of_inputs(cx: &StatementContext, statement: &Statement) -> Option<u128> {
    cx.engine.storage.forget_listings();
    let mut versions = Vec::new();
    for query in bind_for_footprint(cx, statement).1?.ok()? {
        versions.extend(files_of(cx, query).ok()?.iter().map(|it| it.digest_of_rows(&it.files)));
    }
    versions.sort_unstable();
    Some(digest_of(&versions))
}

fn files_of(cx: &StatementContext, mut query: QueryPlan) -> Result<Vec<Arc<Snapshot>>> {
    nyala_optimizer::rewrite(&mut query, &cx.query.functions, settings_of(cx))
        .map_err(|it| Error::analysis(it.to_string()))?;
    query.scans_mut().iter().for_each(|scan| cx.engine.catalog.invalidate(&scan.table.name));
    Ok(Handle::current().block_on(Sources::open(cx, &mut query, &[]))?.into_snapshots())
}
