//! Events that a client sends itself, as lines of JSON.

use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use nyala_access::Privilege;
use nyala_catalog::TableName;
use nyala_storage::{Events, decode_events};
use serde::Serialize;
use tokio::sync::oneshot;
use tokio::task::block_in_place;

use super::{loadable_table, write_rows};
use crate::access::object_of;
use crate::definition::quoted_name;
use crate::session::CloseOnDrop;
use crate::statement::{StatementContext, require_writable};
use crate::{Access, Error, Result, Session};

/// With more, something is wrong with them all, and nothing is loaded.
const MAX_REJECTED: usize = 10_000;
const MAX_EVENTS: usize = 1_000_000;
/// An event is given a place for each column, however short it is.
const MAX_VALUES: usize = 20_000_000;

#[derive(Debug, Serialize)]
pub struct LoadReport {
    pub loaded: usize,
    pub rejected: Vec<RejectedLine>,
}

#[derive(Debug, Serialize)]
pub struct RejectedLine {
    /// From 1.
    pub line: usize,
    pub reason: String,
}

impl Session {
    /// As one statement, which commits all the events that are not rejected.
    pub async fn load_lines(self: &Arc<Self>, name: TableName, text: Bytes) -> Result<LoadReport> {
        let (sql, engine, (answer, report)) = (
            format!("LOAD JSON INTO {}", quoted_name(&name)),
            Arc::clone(&self.engine),
            oneshot::channel(),
        );
        let work = |query: Arc<crate::Query>| async move {
            let access =
                Access::of(&engine, &query.origin.identity, Arc::clone(&query.origin.trail))
                    .await?;
            query.origin.trail.lock().kind = "LOAD JSON";
            access.require(Privilege::Insert, object_of(&name)).await?;
            require_writable(&engine).await?;
            let (cx, table) = (
                StatementContext::new(access, &query)?,
                loadable_table(&engine, &name).await?.table,
            );
            // As for UPSERT.
            if table.keyed().is_some_and(|keyed| keyed.is_unique) {
                cx.access.require(Privilege::All, object_of(&name)).await?;
            }
            let most = MAX_EVENTS.min(MAX_VALUES / table.columns.len());
            let (numbers, lines): (Vec<_>, Vec<_>) = lines_of(&text).take(most + 1).unzip();
            if lines.len() > most {
                return Err(Error::analysis(format!(
                    "A request may have at most {most} events for this table"
                )));
            }
            let Events { rows, rejected } =
                block_in_place(|| decode_events(&table, &lines, &cx.query.functions))?;
            let rejected = Vec::from_iter(
                rejected.into_iter().map(|(at, reason)| RejectedLine { line: numbers[at], reason }),
            );
            if let Some(RejectedLine { line, reason }) =
                rejected.first().filter(|_| rejected.len() > MAX_REJECTED)
            {
                return Err(Error::analysis(format!(
                    "Nothing was loaded, as over {MAX_REJECTED} events are bad. Line {line}: {reason}"
                )));
            }
            let loaded = rows.num_rows();
            if loaded > 0 {
                write_rows(cx, &query, vec![(table, rows)], None).await?;
            }
            _ = answer.send(LoadReport { loaded, rejected });
            Ok(())
        };
        let query = self.start(&sql, &[], |query| work(query).boxed()).await?;
        let _closed = CloseOnDrop(Some(&query));
        report.await.map_err(|_| Error::Cancelled)
    }
}

/// Those that are not blank, each with its number.
fn lines_of(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    (1..).zip(text.split(|byte| *byte == b'\n')).filter(|(_, line)| !line.trim_ascii().is_empty())
}
