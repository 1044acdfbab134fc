//! Proposes materialized views for the costliest repeated queries of the history.

use std::sync::Arc;
use std::time::Duration;

use nyala_catalog::Table;
use nyala_history::Totals;
use nyala_optimizer::Outline;
use nyala_plan::{Operator, QueryPlan};
use serde::Serialize;

use super::statements::{ViewRow, list};
use super::{materialization_of, quiet, settings};
use crate::statement::StatementContext;
use crate::{Access, Query, Result, planning};

const MIN_RUNS: i64 = 3;
/// A view must be expected to have at most one row for so many of its largest table's.
const MIN_REDUCTION: f64 = 10.0;

#[derive(Debug, Serialize)]
pub struct Suggestion {
    pub sql: String,
    /// Of the queries that it would cover.
    pub shapes: usize,
    pub runs: i64,
    pub cpu_micros: i64,
    pub estimated_rows: u64,
}

struct Candidate {
    outline: Outline,
    /// One of each shape, after its rewrites.
    queries: Vec<QueryPlan>,
    suggestion: Suggestion,
}

impl Access {
    pub async fn materialized_views(&self) -> Result<Vec<ViewRow>> {
        let (access, query) = (self.clone(), self.engine.own_query("", ""));
        self.engine
            .threads
            .foreground
            .spawn(async move { list(&access, &query, None).await })
            .await?
    }

    /// From the queries that the user may see, and could run.
    pub async fn view_suggestions(&self, period: Duration) -> Result<Vec<Suggestion>> {
        let mut shapes = Vec::new();
        for shape in self
            .workload(period)
            .await?
            .shapes
            .into_iter()
            .filter(|it| it.count - it.failures >= MIN_RUNS)
        {
            let Ok(id) = shape.example_id.parse() else { continue };
            let details = self.query_details(id).await?;
            shapes.extend(
                details.map(|details| (details.row.database_name, details.row.statement, shape)),
            );
        }
        let (access, query) = (self.clone(), self.engine.own_query("", ""));
        let suggest = move || {
            let mut candidates = Vec::new();
            for (database, sql, totals) in shapes {
                consider(&mut candidates, &context_in(&access, &query, database)?, &sql, &totals);
            }
            Ok(candidates.into_iter().map(|candidate| candidate.suggestion).collect())
        };
        self.engine.threads.foreground.spawn_blocking(suggest).await?
    }
}

fn context_in(access: &Access, query: &Query, database: String) -> Result<StatementContext> {
    let functions = nyala_functions::Context { database, ..query.origin.functions.clone() };
    let mut access = access.clone();
    access.trail = Arc::default();
    StatementContext::with(access, query.options().clone(), functions, &query.pool)
}

/// Widens a candidate to cover the query too, or else adds one for it.
fn consider(
    candidates: &mut Vec<Candidate>,
    cx: &StatementContext,
    sql: &str,
    totals: &Totals,
) -> Option<()> {
    let mut query =
        planning::bind_as(cx, cx.access.clone(), &quiet(cx), &nyala_syntax::parse_query(sql).ok()?)
            .ok()?;
    nyala_optimizer::rewrite(&mut query, &quiet(cx), settings(cx)).ok()?;
    let notes = super::substitute(cx, &mut query.clone(), &mut Vec::new());
    let is_served =
        notes.iter().any(|note| note.ends_with("is used") || note.contains("is out of date"));
    // A suggestion would show what a view hides.
    if is_served || !cx.access.trail.lock().hidden_tables.is_empty() {
        return None;
    }
    let outline = Outline::of(&query, |name| nyala_syntax::quote_name(name).into_owned())?;
    let widened = candidates.iter().enumerate().find_map(|(at, candidate)| {
        let outline = candidate.outline.with(&outline)?;
        Some((at, rows_of(cx, &outline, candidate.queries.iter().chain([&query]))?, outline))
    });
    let (at, estimated_rows, outline) = match widened {
        Some(widened) => widened,
        None => {
            let estimated_rows = rows_of(cx, &outline, [&query])?;
            let suggestion = Suggestion {
                sql: String::new(),
                shapes: 0,
                runs: 0,
                cpu_micros: 0,
                estimated_rows,
            };
            candidates.push(Candidate {
                outline: outline.clone(),
                queries: Vec::new(),
                suggestion,
            });
            (candidates.len() - 1, estimated_rows, outline)
        }
    };
    let Candidate { queries, suggestion, outline: kept } = &mut candidates[at];
    queries.push(query);
    *suggestion = Suggestion {
        sql: format!("CREATE MATERIALIZED VIEW summary_{} AS\n{}", at + 1, outline.query()),
        shapes: queries.len(),
        runs: suggestion.runs + totals.count,
        cpu_micros: suggestion.cpu_micros + totals.cpu_micros,
        estimated_rows,
    };
    *kept = outline;
    Some(())
}

/// By estimate. `None` unless the view would cover these queries, and be small.
fn rows_of<'a>(
    cx: &StatementContext,
    outline: &Outline,
    queries: impl IntoIterator<Item = &'a QueryPlan>,
) -> Option<u64> {
    let select = nyala_syntax::parse_query(&outline.query()).ok()?;
    let view =
        materialization_of(cx, planning::bind_as(cx, cx.access.clone(), &quiet(cx), &select).ok()?)
            .ok()?;
    let no_store = Arc::new(Table::default());
    queries.into_iter().try_for_each(|query| {
        view.rewrite(query, &no_store, (&quiet(cx), settings(cx))).ok().map(drop)
    })?;
    let (root, mut most_rows) = (planning::plan_query(cx, &select).ok()?.query.root, 0);
    root.walk(&mut |plan| {
        if let Operator::Scan(scan) = &plan.operator {
            most_rows = most_rows.max(scan.statistics.row_count);
        }
    });
    (root.estimated_rows * MIN_REDUCTION <= most_rows as f64).then_some(root.estimated_rows as u64)
}
