//! A statement as the history keeps it and the console shows it.

use std::time::Duration;

use itertools::Itertools;
use nyala_history::{OperatorRecord, Outcome, QueryRecord, StatementRow, excerpt, list_of};

use super::QueryDetails;
use super::diagnosis::{Evidence, diagnose};
use crate::profile::Profile;
use crate::{Engine, Error, OperatorSummary, Query, QueryState};

impl Engine {
    pub(crate) fn report_of(&self, query: &Query) -> (StatementRow, QueryRecord) {
        query.with_profile(|profile| {
            let operators = profile.record.summary();
            let record = record_of(&profile, &operators);
            (row_of(&profile, &operators, &record, self.coordinator_name()), record)
        })
    }

    pub(super) fn details_of(&self, query: &Query) -> QueryDetails {
        let (row, record) = self.report_of(query);
        QueryDetails { row, record: Some((record, query.profile())) }
    }

    pub(crate) fn coordinator_name(&self) -> String {
        self.membership.as_ref().map_or_else(String::new, |it| it.cluster.own().address.clone())
    }
}

fn micros(time: Duration) -> u64 {
    time.as_micros() as u64
}

fn record_of(profile: &Profile<'_>, operators: &[OperatorSummary]) -> QueryRecord {
    let Profile { origin, record, state, .. } = profile;
    let operator = |operator: &OperatorSummary| OperatorRecord {
        id: operator.id,
        label: operator.label.clone(),
        detail: operator.detail.clone(),
        depth: operator.depth,
        input_bytes: operator.input_bytes,
        rows: operator.rows(),
        estimated_rows: operator.estimated_rows,
        micros: micros(operator.time()),
        peak_bytes: operator.peak_memory_bytes(),
        spilled_bytes: operator.spilled_bytes,
    };
    let unmeasured_tables = origin.trail.lock().unmeasured_tables.clone();
    let evidence = Evidence {
        operators,
        unmeasured_tables: &unmeasured_tables,
        ranges_read: record.progress().0,
        elapsed: profile.elapsed,
        queued: record.time_queued(),
        queue_reason: record.admission.get("Latest admission queue reason").map(String::as_str),
        memory_limit_bytes: profile.pool.applied_limit_bytes(),
    };
    QueryRecord {
        id: profile.id.to_string(),
        user: origin.identity.user.clone(),
        pool: origin.placement.as_ref().ok().map(|placement| placement.pool.clone()),
        outcome: match state {
            QueryState::Failed(Error::Cancelled | Error::ShuttingDown) => Outcome::Cancelled,
            QueryState::Failed(Error::MemoryLimit(_)) => Outcome::OutOfMemory,
            QueryState::Failed(_) => Outcome::Failed,
            _ => Outcome::Finished,
        },
        signature: record.estimate.and_then(|estimate| estimate.signature),
        elapsed_micros: micros(profile.elapsed),
        cpu_micros: micros(profile.cpu_time),
        estimated_bytes: record.estimate.map(|estimate| estimate.bytes),
        estimated_cpu_micros: record.estimate.map(|estimate| micros(estimate.time)),
        peak_bytes: profile.pool.peak_bytes(),
        operators: operators.iter().map(operator).collect(),
        sql: origin.sql.clone(),
        error: match state {
            QueryState::Failed(error) => origin.error_text(error),
            _ => String::new(),
        },
        timeline: record
            .timeline
            .iter()
            .map(|(event, at)| ((*event).to_owned(), micros(*at)))
            .collect(),
        retries: record.retries.clone(),
        findings: diagnose(&evidence),
    }
}

fn row_of(
    profile: &Profile<'_>,
    operators: &[OperatorSummary],
    record: &QueryRecord,
    coordinator: String,
) -> StatementRow {
    let (origin, trail) = (profile.origin, profile.origin.trail.lock());
    let state = match (&profile.state, record.outcome) {
        (QueryState::Failed(error), _) if origin.is_denial(error) => "denied",
        (_, Outcome::Cancelled) => "cancelled",
        (_, Outcome::Failed | Outcome::OutOfMemory) => "failed",
        _ if profile.record.ended.is_some() => "finished",
        _ if profile.record.queued_since.is_some() => "queued",
        _ => "running",
    };
    let total =
        |figure: fn(&OperatorSummary) -> u64| operators.iter().map(figure).sum::<u64>() as i64;
    let written = profile.record.rows_modified.as_ref().map(|rows| rows.values().sum::<u64>());
    StatementRow {
        id: record.id.clone(),
        started_micros: origin.functions.start_micros,
        elapsed_micros: record.elapsed_micros as i64,
        queued_micros: micros(profile.record.time_queued()) as i64,
        cpu_micros: record.cpu_micros as i64,
        peak_bytes: record.peak_bytes as i64,
        estimated_bytes: record.estimated_bytes.unwrap_or(0).min(i64::MAX as u64) as i64,
        spilled_bytes: total(|operator| operator.spilled_bytes),
        read_bytes: total(|operator| operator.amount("bytes_read")),
        row_count: written.unwrap_or(profile.record.result_rows as u64) as i64,
        retries: record.retries.len() as i64,
        shape: nyala_physical::signature_of(nyala_syntax::shape_of(&origin.sql)).cast_signed(),
        user_name: record.user.clone(),
        pool: record.estimated_bytes.and(record.pool.clone()).unwrap_or_default(),
        state: state.to_owned(),
        kind: trail.kind.to_owned(),
        database_name: origin.functions.database.clone(),
        coordinator,
        client: origin.identity.client.clone(),
        table_names: list_of(trail.tables.iter().map(ToString::to_string)),
        findings: list_of(record.findings.iter().map(|finding| &finding.cause).unique()),
        cause: if matches!(state, "failed" | "denied") {
            cause_of(&record.error)
        } else {
            String::new()
        },
        error: excerpt(&record.error),
        statement: excerpt(&origin.sql),
    }
}

/// The start of an error without its names and numbers, which errors of one kind have in common.
fn cause_of(error: &str) -> String {
    const MAX_WORDS: usize = 16;
    let (class, message) = match error.split_once("Exception: ") {
        Some(("Parse", _)) => return "ParseException: Syntax error".to_owned(),
        Some((class, message)) if !class.contains(' ') => (format!("{class}Exception: "), message),
        _ => (String::new(), error),
    };
    let end = [": ", ". ", " (", "\n"].iter().filter_map(|mark| message.find(mark)).min();
    let unquoted = message[..end.unwrap_or(message.len())].split('\'').step_by(2).join("…");
    let is_particular = |letter: char| letter.is_ascii_digit() || "._/".contains(letter);
    let words = unquoted
        .split_whitespace()
        .map(|word| if word.contains(is_particular) { "…" } else { word });
    excerpt(&(class + &words.take(MAX_WORDS).join(" ")))
}

#[cfg(test)]
mod tests {
    use super::cause_of;

    #[test]
    fn errors_of_one_kind_have_one_cause() {
        for (error, cause) in [
            (
                "AnalysisException: Could not resolve table reference: 't' (line 1)",
                "AnalysisException: Could not resolve table reference",
            ),
            (
                "AuthorizationException: User 'a b' does not have privileges to access: d",
                "AuthorizationException: User … does not have privileges to access",
            ),
            (
                "Query 12:ab expired due to execution time limit of 1s (X)",
                "Query … expired due to execution time limit of …",
            ),
            ("Memory limit exceeded: 4 MB", "Memory limit exceeded"),
        ] {
            assert_eq!(cause_of(error), cause);
        }
    }
}
