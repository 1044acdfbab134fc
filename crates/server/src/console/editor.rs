//! The SQL editor. Each run is a session of its own, and ends if the browser hangs up.

use std::time::Instant;

use askama::Template;
use axum::Json;
use axum::response::Response;
use nyala_engine::{Result, format_duration};
use nyala_types::text::{JsonStyle, write_result};
use serde::{Deserialize, Serialize};

use super::visit::Visit;
use crate::running::Running;

const MAX_ROWS: usize = 1000;
const MAX_RESULT_BYTES: usize = 4 << 20;

#[derive(Serialize, Template)]
#[template(path = "editor.html")]
struct Editor {
    databases: Vec<String>,
}

pub(super) async fn page(visit: Visit) -> Response {
    let databases = visit.access.database_names().await;
    visit.show("SQL", databases.map(|databases| Editor { databases }).map_err(Into::into))
}

#[derive(Deserialize)]
pub(super) struct Script {
    sql: String,
    database: Option<String>,
}

/// Of the last statement, or of the first that failed.
#[derive(Default, Serialize)]
pub(super) struct Outcome {
    query_id: Option<String>,
    columns: Vec<Heading>,
    rows: Vec<Vec<Option<String>>>,
    has_more_rows: bool,
    rows_written: Option<u64>,
    warnings: Vec<String>,
    error: Option<String>,
    elapsed: String,
}

#[derive(Serialize)]
struct Heading {
    name: String,
    is_numeric: bool,
}

pub(super) async fn run(visit: Visit, Json(script): Json<Script>) -> Json<Outcome> {
    let (session, started, mut outcome) =
        (visit.engine.session_of(visit.identity), Instant::now(), Outcome::default());
    let run_all = async {
        if let Some(database) = &script.database {
            session.use_database(database).await?;
        }
        for sql in nyala_syntax::split_statements(&script.sql) {
            outcome = Outcome::default();
            outcome.read(Running::start(&session, sql).await?).await?;
        }
        Result::<_>::Ok(())
    };
    let error = run_all.await.err().map(|error| error.to_string());
    Json(Outcome { error, elapsed: format_duration(started.elapsed()), ..outcome })
}

impl Outcome {
    async fn read(&mut self, query: Running) -> Result<()> {
        let (fields, mut bytes) = (query.fields().unwrap_or_default(), 0);
        let style = JsonStyle::of_results(query.options().stringify_map_keys);
        self.query_id = Some(query.id().to_string());
        self.columns = fields
            .iter()
            .map(|it| Heading { name: it.name.clone(), is_numeric: it.ty.is_numeric() })
            .collect();
        while !self.has_more_rows
            && let Some(batch) = query.next_batch().await?
        {
            for row in 0..batch.num_rows() {
                self.has_more_rows = self.rows.len() == MAX_ROWS || bytes > MAX_RESULT_BYTES;
                if self.has_more_rows {
                    break;
                }
                let cells = batch.columns().iter().zip(fields).map(|(column, field)| {
                    let mut text = Vec::new();
                    write_result(&mut text, column, row, &field.ty, style);
                    bytes += text.len();
                    column.is_valid(row).then(|| String::from_utf8_lossy(&text).into_owned())
                });
                self.rows.push(cells.collect());
            }
        }
        self.rows_written = query.rows_modified().map(|rows| rows.values().sum());
        self.warnings = query.warnings();
        Ok(())
    }
}
