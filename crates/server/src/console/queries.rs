//! The two lists that are searched: statements, and the audit.

use askama::Template;
use axum::response::Response;
use chrono::{NaiveDate, NaiveDateTime};
use nyala_history::{AuditRow, Cursor, Filter, Page, StatementRow};
use serde::Serialize;

use super::format::{Figure, Text};
use super::visit::{Problem, Visit};

const PAGE_ROWS: usize = 50;
const MAX_PAGE_ROWS: usize = 1000;
const STATES: [&str; 6] = ["running", "queued", "finished", "failed", "denied", "cancelled"];
const OUTCOMES: [&str; 3] = ["allowed", "denied", "failed"];
const FIELDS: [&str; 10] =
    ["text", "user", "pool", "table", "state", "outcome", "shape", "cause", "since", "until"];

/// What the visitor has searched for, to show in the form and to keep in links.
struct Search(Vec<(&'static str, String)>);

impl Search {
    fn of(visit: &Visit) -> Self {
        Self(
            FIELDS
                .iter()
                .filter_map(|name| Some((*name, visit.parameter(name)?.to_owned())))
                .collect(),
        )
    }

    fn get(&self, name: &str) -> &str {
        self.0.iter().find(|(field, _)| *field == name).map_or("", |(_, value)| value)
    }

    fn is(&self, name: &str, value: &str) -> bool {
        self.get(name) == value
    }
}

#[derive(Serialize, Template)]
#[template(path = "queries.html")]
struct Statements {
    in_flight: Vec<StatementRow>,
    completed: Vec<StatementRow>,
    /// For the parameter `before`, if there may be more.
    next: Option<Cursor>,
    silent_coordinators: Vec<String>,
    /// Why there are no past statements. Those in flight matter most while the store is down.
    history_error: Option<String>,
    #[serde(skip)]
    is_unfinished: bool,
    #[serde(skip)]
    search: Search,
}

#[derive(Serialize, Template)]
#[template(path = "audit.html")]
struct Audit {
    events: Vec<AuditRow>,
    next: Option<Cursor>,
    #[serde(skip)]
    is_unfinished: bool,
    #[serde(skip)]
    search: Search,
}

/// In UTC: a day, or a time as a browser's form or SQL writes it.
fn micros_of(text: &str) -> Result<i64, &'static str> {
    let text = text.replace('T', " ");
    let time = ["%F %R", "%F %T%.f"]
        .iter()
        .find_map(|form| NaiveDateTime::parse_from_str(&text, form).ok());
    let time = time.or_else(|| NaiveDate::parse_from_str(&text, "%F").ok().map(Into::into));
    time.map(|time| time.and_utc().timestamp_micros())
        .ok_or("expected a time in UTC, such as 2030-01-31 18:00")
}

/// `columns` are those to compare with parameters, rarest first. Also gives the page's size.
fn filter_of(visit: &Visit, columns: &[(&str, &'static str)]) -> Result<(Filter, usize), Problem> {
    let text = |name: &str| visit.parameter(name).map(str::to_owned);
    let until = visit.parsed("until", micros_of)?.map(Cursor::at);
    let filter = Filter {
        equal: columns
            .iter()
            .filter_map(|(name, column)| Some((*column, text(name)?.into())))
            .collect(),
        table: text("table"),
        text: text("text"),
        since_micros: visit.parsed("since", micros_of)?,
        before: until.into_iter().chain(visit.parsed("before", str::parse)?).min(),
    };
    Ok((filter, visit.parsed("limit", str::parse)?.unwrap_or(PAGE_ROWS).clamp(1, MAX_PAGE_ROWS)))
}

pub(super) async fn statements(visit: Visit) -> Response {
    let page = async {
        let columns =
            [("user", "user_name"), ("state", "state"), ("pool", "pool"), ("cause", "cause")];
        let (mut filter, count) = filter_of(&visit, &columns)?;
        filter
            .equal
            .splice(..0, visit.parsed("shape", str::parse::<i64>)?.map(|it| ("shape", it.into())));
        let mut activity = visit.access.activity().await;
        activity.statements.retain(|row| visit.parameter("before").is_none() && filter.admits(row));
        let past = visit.access.past_statements(&filter, count, &activity.statements).await;
        let history_error = past.as_ref().err().map(ToString::to_string);
        let Page { rows, next } = past.unwrap_or(Page { rows: Vec::new(), next: None });
        let (in_flight, mut completed): (_, Vec<_>) =
            activity.statements.into_iter().partition(StatementRow::is_live);
        completed.extend(rows);
        completed.sort_by_key(|row| -row.started_micros);
        let (is_unfinished, search) = (completed.len() < count, Search::of(&visit));
        Ok(Statements {
            in_flight,
            completed,
            next,
            silent_coordinators: activity.silent,
            history_error,
            is_unfinished,
            search,
        })
    };
    visit.show("Queries", page.await)
}

pub(super) async fn audit(visit: Visit) -> Response {
    let page = async {
        let (filter, count) = filter_of(&visit, &[("user", "user_name"), ("outcome", "outcome")])?;
        let Page { rows, next } = visit.access.audit_rows(&filter, count).await?;
        Ok(Audit {
            is_unfinished: rows.len() < count,
            events: rows,
            next,
            search: Search::of(&visit),
        })
    };
    visit.show("Audit", page.await)
}
