//! The files and statistics of a query's tables. Each table is listed once, so all its scans see
//! the same moment, and only in the partitions that some scan reads.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion_execution::TaskContext;
use itertools::Itertools;
use nyala_catalog::{ComputedStatistics, Table, TableName, TableStatistics};
use nyala_exec::QueryContext;
use nyala_expr::Expr;
use nyala_functions::Context;
use nyala_optimizer::{
    grouping_columns, looked_up_keys, matching_buckets, matching_partitions, meeting_columns,
    take_partition_predicates,
};
use nyala_plan::{Bucketing, ColumnSet, QueryPlan, Scan};
use nyala_storage::{Snapshot, prune_ranges};

use crate::monitor::system_tables;
use crate::statement::StatementContext;
use crate::{Error, Result, views};

pub(super) struct Sources(HashMap<TableName, Arc<Snapshot>>);

impl Sources {
    /// Gives every scan its partitions, buckets and statistics.
    pub async fn open(
        cx: &StatementContext,
        query: &mut QueryPlan,
        given: &[Arc<Snapshot>],
    ) -> Result<Self> {
        // On one node, all rows are together anyway.
        let is_cluster = cx.engine.membership.is_some();
        let meeting = &if is_cluster { meeting_columns(query) } else { ColumnSet::new() };
        let grouping =
            &if cx.options.use_sort_order { grouping_columns(query) } else { ColumnSet::new() };
        let mut by_table: BTreeMap<TableName, Vec<&mut Scan>> = BTreeMap::new();
        for scan in query.scans_mut() {
            if scan.table.is_system() {
                Arc::make_mut(&mut scan.statistics).row_count = system_tables::EXPECTED_ROWS;
            } else {
                by_table.entry(scan.table.name.clone()).or_default().push(scan);
            }
        }
        let opened = by_table.into_iter().map(|(name, scans)| async move {
            let given = given.iter().find(|files| files.table.name == name);
            open_table(cx, (&name, given), scans, [meeting, grouping])
                .await
                .map(|snapshot| (name, snapshot))
        });
        Ok(Self(futures::future::try_join_all(opened).await?.into_iter().collect()))
    }

    pub fn into_snapshots(self) -> Vec<Arc<Snapshot>> {
        self.0.into_values().collect()
    }

    pub fn files_of(&self, scan: &Scan) -> Arc<Snapshot> {
        files_read(&self.0[&scan.table.name], scan)
    }
}

fn files_read(snapshot: &Arc<Snapshot>, scan: &Scan) -> Arc<Snapshot> {
    let files = snapshot.narrowed(scan.partitions.as_deref().unwrap_or_default());
    let files = match scan.sample {
        Some((percent, seed)) => files.sampled(percent, 0, seed),
        None => files,
    };
    match &scan.buckets {
        Some(buckets) => files.in_buckets(buckets),
        None => files,
    }
}

/// For reading files while planning. The scan will give their warnings.
pub(super) fn quiet_task(cx: &StatementContext) -> Arc<TaskContext> {
    let functions = Context { warnings: Arc::default(), ..cx.query.functions.clone() };
    let quiet = Arc::new(QueryContext::new(functions));
    quiet.task_context_in(cx.task.runtime_env(), cx.task.session_config().clone())
}

/// For a scan that still has all its predicates.
pub(crate) fn partitions_read_by(
    cx: &StatementContext,
    table: &Table,
    scan: &Scan,
) -> Result<Vec<usize>> {
    let mut scan = scan.clone();
    let predicate = take_partition_predicates(&mut scan);
    partitions_of(cx, table, &scan, &predicate)
}

fn partitions_of(
    cx: &StatementContext,
    table: &Table,
    scan: &Scan,
    predicate: &Expr,
) -> Result<Vec<usize>> {
    if !has_same_columns(&scan.table, table) {
        return Err(Error::analysis(format!(
            "Table {} was changed while the query was being planned; run it again",
            table.name
        )));
    }
    let functions = &cx.query.functions;
    let mut matching = matching_partitions(scan, predicate, &table.partitions, functions)?;
    if let Some(column) = table.range_column().and_then(|index| scan.column_at(index)) {
        prune_ranges(table, &mut matching, (column, &scan.predicates), functions);
    }
    Ok(matching)
}

async fn open_table(
    cx: &StatementContext,
    (name, given): (&TableName, Option<&Arc<Snapshot>>),
    mut scans: Vec<&mut Scan>,
    [meeting, grouping]: [&ColumnSet; 2],
) -> Result<Arc<Snapshot>> {
    let predicates: Vec<_> = scans.iter_mut().map(|scan| take_partition_predicates(scan)).collect();
    let evaluate = |table: &Table| -> Result<Vec<Vec<usize>>> {
        let matching =
            |(scan, predicate): (&&mut Scan, _)| partitions_of(cx, table, scan, predicate);
        scans.iter().zip(&predicates).map(matching).collect()
    };
    // The table that was bound is nearly always the one that is listed.
    let as_bound = evaluate(&scans[0].table);
    let partitions_by_scan = |table: &Table| match std::ptr::eq(table, &*scans[0].table) {
        true => as_bound.clone(),
        false => evaluate(table),
    };
    // An error here comes up again below, where it can be returned.
    let read_by_any = |table: &Table| {
        partitions_by_scan(table).unwrap_or_default().into_iter().kmerge().dedup().collect()
    };
    let mut snapshot = match given {
        Some(files) => Arc::clone(files),
        None => cx.engine.storage.snapshot(name, &read_by_any).await?,
    };
    let table = Arc::clone(&snapshot.table);
    let partitions = partitions_by_scan(&table)?;
    for (scan, partitions) in scans.iter_mut().zip(partitions) {
        (scan.partitions, scan.buckets) = (Some(partitions), matching_buckets(scan, &table));
    }
    let meeting_key = |scan: &Scan| {
        let meets =
            |index: &usize| scan.column_at(*index).is_some_and(|it| meeting.contains(&it.id));
        table.bucket_key().map(|(columns, _)| columns).filter(|columns| columns.iter().all(meets))
    };
    if scans.iter().any(|scan| scan.buckets.is_some() || meeting_key(scan).is_some()) {
        let (options, task) = (cx.options.read_options(), quiet_task(cx));
        snapshot = cx.engine.storage.find_buckets(snapshot, options, &task).await;
    }
    let findings = cx.engine.upkeep.findings(&table).await;
    let computed = findings
        .map_or(Cow::Borrowed(&table.statistics), |it| Cow::Owned(it.statistics_of(&table)));
    for scan in scans {
        note_columns(cx, scan, &computed);
        let files = files_read(&snapshot, scan);
        scan.bucketing = meeting_key(scan).and_then(|columns| {
            files.bucket_bytes().map(|(scheme, bytes)| Bucketing { scheme, columns, bytes })
        });
        let mut statistics = cx.engine.storage.statistics(&files).await?;
        refine(&mut statistics, &table, &computed);
        scan.key_hashes = looked_up_keys(scan);
        if let Some(hashes) =
            scan.key_hashes.as_ref().filter(|_| table.keyed().is_some_and(|it| it.is_unique))
        {
            statistics.row_count =
                statistics.row_count.min((hashes.len() * files.files.len()) as u64);
        } else if let Some(columns) = useful_order(scan, grouping) {
            let (options, functions) = (cx.options.read_options(), &cx.query.functions);
            statistics.order =
                cx.engine.storage.order_of(&files, columns, options, functions).await;
        }
        scan.statistics = Arc::new(statistics);
    }
    Ok(snapshot)
}

/// The indexes of the leading SORT BY columns that the scan reads, if the first is among the `keys`.
fn useful_order(scan: &Scan, keys: &ColumnSet) -> Option<Vec<usize>> {
    let read = scan.table.sort_columns.iter().map_while(|name| {
        let index = scan.table.columns.iter().position(|column| column.name == *name)?;
        // Writers differ on where NaN goes.
        (!scan.column_at(index)?.ty.is_floating_point()).then_some(index)
    });
    Some(Vec::from_iter(read)).filter(|read| {
        read.first().and_then(|&it| scan.column_at(it)).is_some_and(|it| keys.contains(&it.id))
    })
}

fn note_columns(cx: &StatementContext, scan: &Scan, computed: &ComputedStatistics) {
    if scan.table.name.database == views::DATABASE {
        return;
    }
    let columns =
        scan.columns.iter().filter_map(|(_, index)| scan.table.data_columns().get(*index));
    let mut names =
        columns.filter(|column| !column.ty.is_nested()).map(|column| column.name.as_str());
    // The server's own queries have no user, and keep no table in use.
    if !cx.access.user().is_empty() && cx.given_files.is_empty() {
        cx.engine.upkeep.note_use(&scan.table.name, names.clone());
    }
    if names.any(|name| !computed.columns.contains_key(name)) {
        cx.access.trail.lock().unmeasured_tables.insert(scan.table.name.to_string());
    }
}

fn has_same_columns(a: &Table, b: &Table) -> bool {
    a.partition_key_count == b.partition_key_count
        && a.columns.iter().map(|c| (&c.name, &c.ty)).eq(b.columns.iter().map(|c| (&c.name, &c.ty)))
}

/// The files say how many rows there are now; COMPUTE STATS knows better what is in them.
fn refine(current: &mut TableStatistics, table: &Table, computed: &ComputedStatistics) {
    let Some(counted) = computed.row_count.filter(|rows| *rows > 0) else { return };
    // Deleted rows leave the size of the files as it was.
    if current.file_bytes == computed.file_bytes && !table.is_keyed() {
        current.row_count = counted;
    }
    let growth = current.row_count as f64 / counted as f64;
    for column in table.data_columns() {
        let Some(known) = computed.columns.get(&column.name) else { continue };
        let estimate = current.columns.entry(column.name.clone()).or_default();
        // A column that was nearly unique goes on gaining values as the table grows.
        let grown = |distinct: u64| match distinct > counted / 10 {
            true => (distinct as f64 * growth.max(1.0)) as u64,
            false => distinct,
        };
        estimate.distinct_count = known.distinct_count.map(grown).or(estimate.distinct_count);
        // It knows nothing of the rows that came since, nor which partitions a filter has left.
        estimate.distribution =
            known.distribution.clone().filter(|_| (0.8..1.25).contains(&growth));
        estimate.average_bytes = known.average_bytes.or(estimate.average_bytes);
        estimate.null_count =
            estimate.null_count.or(known.null_count.map(|n| (n as f64 * growth) as u64));
        estimate.min = estimate.min.take().or_else(|| known.min.clone());
        estimate.max = estimate.max.take().or_else(|| known.max.clone());
    }
}
