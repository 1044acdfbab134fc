//! Says in plain words what slowed a query down, and what to do about it.
//!
//! Each rule has a floor below which its cause costs nothing worth mending. docs/console.md lists them.

use std::collections::BTreeSet;
use std::time::Duration;

use itertools::Itertools;
use nyala_history::Finding;
use nyala_physical::ScanFacts;

use crate::OperatorSummary;
use crate::units::{format_bytes, format_count, format_duration};

const MIN_ROWS: u64 = 100_000;
/// By which an estimate is too low, or a scan reads too much.
const MIN_FACTOR: u64 = 10;
/// Of the busiest stream or host over the mean of the others.
const MIN_SKEW: u64 = 4;
const MIN_PARTITIONS: usize = 10;
const MIN_FILES: usize = 100;
const SMALL_FILE_BYTES: u64 = 1 << 20;
const MIN_WAIT: Duration = Duration::from_secs(1);

pub(super) struct Evidence<'a> {
    /// In pre-order.
    pub operators: &'a [OperatorSummary],
    pub unmeasured_tables: &'a BTreeSet<String>,
    /// By all scans. A LIMIT leaves most of them unread.
    pub ranges_read: u64,
    pub elapsed: Duration,
    pub queued: Duration,
    pub queue_reason: Option<&'a str>,
    pub memory_limit_bytes: u64,
}

pub(super) fn diagnose(evidence: &Evidence<'_>) -> Vec<Finding> {
    let of_operators = evidence.operators.iter().flat_map(|operator| {
        let of_scan = operator.scan.iter().flat_map(|scan| {
            [
                no_pruning(operator, scan),
                small_files(operator, scan).filter(|_| evidence.ranges_read >= MIN_FILES as u64),
            ]
        });
        of_scan.chain([skew(operator)])
    });
    let of_query = [time_in_queue(evidence), spill(evidence), missing_statistics(evidence)];
    // Of those with one remedy, the last in pre-order is where the trouble starts.
    let mut findings = Vec::from_iter(of_query.into_iter().chain(of_operators).flatten());
    findings = findings.into_iter().rev().unique_by(|it| it.remedy.clone()).collect();
    findings.reverse();
    findings
}

fn finding(
    cause: &str,
    operator: Option<&OperatorSummary>,
    problem: String,
    remedy: String,
) -> Option<Finding> {
    Some(Finding { cause: cause.to_owned(), operator: operator.map(|it| it.id), problem, remedy })
}

fn name_of(operator: &OperatorSummary) -> String {
    format!("{:02}:{}", operator.id, operator.label)
}

fn time_in_queue(
    &Evidence { queued, elapsed, queue_reason, .. }: &Evidence<'_>,
) -> Option<Finding> {
    let reason = queue_reason.filter(|_| queued >= MIN_WAIT && queued >= elapsed / 4)?;
    finding(
        "queue",
        None,
        format!("It spent {} of its {} waiting to be admitted: {reason}", format_duration(queued), format_duration(elapsed)),
        "Raise the limit that held it back, run it in a quieter pool with SET REQUEST_POOL, or add executors.".to_owned(),
    )
}

fn spill(evidence: &Evidence<'_>) -> Option<Finding> {
    let most = evidence
        .operators
        .iter()
        .max_by_key(|it| it.spilled_bytes)
        .filter(|it| it.spilled_bytes > 0)?;
    let total = evidence.operators.iter().map(|it| it.spilled_bytes).sum();
    finding(
        "spill",
        Some(most),
        format!(
            "It ran short of memory under a limit of {}, and wrote {} to disk, mostly in {}.",
            format_bytes(evidence.memory_limit_bytes),
            format_bytes(total),
            name_of(most)
        ),
        "Raise MEM_LIMIT or the pool's memory, or have that step hold less: filter earlier, and select fewer columns.".to_owned(),
    )
}

/// Only estimates that are too low count: a LIMIT or a runtime filter makes a good one too high.
fn missing_statistics(
    Evidence { operators, unmeasured_tables, .. }: &Evidence<'_>,
) -> Option<Finding> {
    let is_underestimated = |it: &OperatorSummary| {
        let goes_by_columns =
            ["SCAN", "JOIN", "AGGREGATE"].iter().any(|kind| it.label.contains(kind));
        goes_by_columns && it.rows() >= MIN_ROWS && it.rows() / MIN_FACTOR >= it.estimated_rows
    };
    // The last in pre-order has no other below it, so the error starts there.
    let (operator, tables) =
        operators.iter().enumerate().rev().filter(|(_, it)| is_underestimated(it)).find_map(
            |(at, operator)| {
                let below = operators[at + 1..].iter().take_while(|it| it.depth > operator.depth);
                let scans = below.chain([operator]).filter_map(|it| it.scan.as_ref());
                let tables: BTreeSet<_> = scans
                    .map(|scan| &scan.table)
                    .filter(|it| unmeasured_tables.contains(*it))
                    .collect();
                (!tables.is_empty()).then_some((operator, tables))
            },
        )?;
    finding(
        "missing_statistics",
        Some(operator),
        format!(
            "{} gave {} rows where {} were expected, and there were no statistics of the columns of {}.",
            name_of(operator),
            format_count(operator.rows()),
            format_count(operator.estimated_rows),
            tables.iter().join(", ")
        ),
        format!(
            "Run {}. Unless automatic statistics are off, they will do so soon.",
            tables.iter().map(|table| format!("COMPUTE STATS {table}")).join("; ")
        ),
    )
}

fn skew(operator: &OperatorSummary) -> Option<Finding> {
    if operator.label != "EXCHANGE" || operator.rows() < MIN_ROWS {
        return None;
    }
    let keys = operator.detail.split_once("HASH(")?.1.strip_suffix(')')?;
    let (shares, unit) = match Vec::from_iter(operator.rows_by_host().into_values()) {
        by_host if by_host.len() > 1 && !operator.detail.starts_with("LOCAL") => {
            (by_host, "executors")
        }
        _ => (operator.instances.iter().map(|instance| instance.rows).collect(), "threads"),
    };
    let (most, others) = (*shares.iter().max()?, shares.len() as u64 - 1);
    if others == 0 || most * others < MIN_SKEW * (operator.rows() - most) {
        return None;
    }
    finding(
        "skew",
        Some(operator),
        format!(
            "{} sent {}% of its {} rows to one of {} {unit}, because so many have the same {keys}.",
            name_of(operator),
            most * 100 / operator.rows(),
            format_count(operator.rows()),
            shares.len()
        ),
        format!(
            "Look for a value of {keys} that stands for \"unknown\", and filter it out or handle it apart. Or add a column to the key."
        ),
    )
}

fn no_pruning(operator: &OperatorSummary, scan: &ScanFacts) -> Option<Finding> {
    let (read, total) = scan.partitions;
    let rows_read = operator.amount("rows_read");
    let kept = operator.rows() + operator.amount("rows_rejected_by_runtime_filters");
    let is_unpruned =
        read == total && total >= MIN_PARTITIONS && operator.amount("files_pruned") == 0;
    if !is_unpruned
        || scan.filtered_columns.is_empty()
        || rows_read < MIN_ROWS.max(kept * MIN_FACTOR).max(scan.row_count / 2)
    {
        return None;
    }
    let (keys, filtered) = (scan.partition_keys.join(", "), scan.filtered_columns.join(", "));
    finding(
        "no_pruning",
        Some(operator),
        format!(
            "It read all {total} partitions of {}, and its filter on {filtered} kept {} of {} rows.",
            scan.table,
            format_count(kept),
            format_count(rows_read)
        ),
        format!(
            "Add a filter on {keys}, by which the table is partitioned. If none fits, rewrite the table with SORT BY ({filtered})."
        ),
    )
}

fn small_files(operator: &OperatorSummary, scan: &ScanFacts) -> Option<Finding> {
    let ScanFacts { table, file_count, partitions: (partitions, _), .. } = scan;
    let mean_bytes = operator.input_bytes.checked_div(*file_count as u64)?;
    if *file_count < MIN_FILES || mean_bytes >= SMALL_FILE_BYTES {
        return None;
    }
    finding(
        "small_files",
        Some(operator),
        format!(
            "It was given {file_count} files of {table}, of {} on average.",
            format_bytes(mean_bytes)
        ),
        match *file_count < 2 * partitions {
            true => format!(
                "Each partition has little data. Partition {table} more coarsely, such as by month rather than by day."
            ),
            false => format!(
                "Merge them with an INSERT OVERWRITE of {table} from itself, and load it in larger batches."
            ),
        },
    )
}
