//! CACHED IN and UNCACHED: pins a table or some partitions in the column cache.

use std::collections::HashSet;
use std::sync::Arc;

use futures::TryStreamExt;
use itertools::Itertools;
use nyala_catalog::{CACHE_INDEX_PROPERTY, CACHE_PROPERTY, Partition, Table, Tier};
use nyala_functions::Context;
use nyala_storage::Snapshot;
use nyala_syntax::ast::Ident;
use nyala_syntax::quote_name;
use nyala_syntax::statement::{Caching, PartitionFilter};
use tokio::task::block_in_place;

use super::lookup::{self, column_index, error_at, quoted_name};
use super::{alter, partitions};
use crate::estimate::Estimate;
use crate::rows::Rows;
use crate::statement::StatementContext;
use crate::{Access, Error, Query, Result, format_bytes, planning};

const OTHER_POOL: &str =
    "Nothing was changed: there is no HDFS cache. The pools are 'memory' and 'ssd'.";
/// Of a partition whose table is pinned.
const UNPINNED: &str = "none";

/// `None` for a pool of HDFS, which Impala's scripts may name.
fn tier_of(caching: &Caching) -> Option<Option<Tier>> {
    match caching {
        Caching::In { pool, .. } => Tier::named(pool).map(Some),
        Caching::Uncached => Some(None),
    }
}

pub(super) fn pin_table(table: &mut Table, caching: &Caching) -> Result<()> {
    let Some(tier) = tier_of(caching) else { return Ok(()) };
    table
        .partitions
        .iter_mut()
        .for_each(|partition| _ = partition.properties.remove(CACHE_PROPERTY));
    table.properties.retain(|key, _| key != CACHE_PROPERTY && key != CACHE_INDEX_PROPERTY);
    table.properties.extend(tier.map(|tier| (CACHE_PROPERTY.to_owned(), tier.name().to_owned())));
    let indexed = match caching {
        Caching::In { indexed, .. } if !indexed.is_empty() => indexed,
        _ => return Ok(()),
    };
    for name in indexed {
        let column = table.data_columns().get(column_index(table, name)?);
        if column.is_none_or(|column| column.ty.is_nested() || column.ty.is_floating_point()) {
            let message = format!(
                "{} cannot have an index: it is a partition key, nested, a FLOAT or a DOUBLE",
                name.name
            );
            return Err(error_at(name.at, message));
        }
    }
    table.properties.insert(
        CACHE_INDEX_PROPERTY.to_owned(),
        indexed.iter().map(|it| &it.name).unique().join(","),
    );
    Ok(())
}

pub(super) fn pin_partition(
    partition: &mut Partition,
    of_table: Option<Tier>,
    caching: &Caching,
) -> Result<()> {
    if let Caching::In { indexed, .. } = caching
        && let Some(first) = indexed.first()
    {
        return Err(error_at(first.at, "An index is for a whole table, not for a partition"));
    }
    match tier_of(caching) {
        Some(tier) if tier == of_table => _ = partition.properties.remove(CACHE_PROPERTY),
        Some(tier) => {
            _ = partition
                .properties
                .insert(CACHE_PROPERTY.to_owned(), tier.map_or(UNPINNED, Tier::name).to_owned())
        }
        None => {}
    }
    Ok(())
}

/// ALTER TABLE. The pin holds even if the loading is then stopped.
pub(crate) async fn set_caching(
    cx: &StatementContext,
    query: &Arc<Query>,
    (path, filter): (&[Ident], Option<PartitionFilter>),
    caching: &Caching,
) -> Result<Rows> {
    let (storage, table) =
        (&cx.engine.storage, lookup::stored_table(cx, path, "ALTER TABLE").await?);
    let mut picked = None;
    if let Some(filter) = filter {
        let indexes = partitions::picked_partitions(cx, &table, filter, false).await?;
        picked = Some(
            indexes.into_iter().map(|at| &table.partitions[at].values).collect::<HashSet<_>>(),
        );
    }
    let is_picked =
        |partition: &Partition| picked.as_ref().is_none_or(|it| it.contains(&partition.values));
    let Some(tier) = tier_of(caching) else { return Ok(Rows::summary(OTHER_POOL)) };
    if tier == Some(Tier::Ssd) && cx.engine.membership.is_none() && !storage.column_cache.has_ssd()
    {
        return Err(Error::Execution(
            "The column cache has no folder: --column-cache-ssd is 0, or another process is using it".to_owned(),
        ));
    }
    if tier.is_some() && table.has_schema_file() {
        let message =
            "A table with an avro.schema.url cannot be cached: that file could change unnoticed";
        return Err(error_at(path[0].at, message));
    }
    query.begin_commit()?;
    let changes = |partition: &Partition| {
        is_picked(partition)
            && (picked.is_some() || partition.properties.contains_key(CACHE_PROPERTY))
    };
    cx.engine.catalog.table_to_change(&table.name, &changes).await?;
    let pin = |table: &mut Table| {
        let of_table = table.pinned_in(None);
        match picked {
            None => pin_table(table, caching),
            Some(_) => table
                .partitions
                .iter_mut()
                .filter(|it| is_picked(it))
                .try_for_each(|it| pin_partition(it, of_table, caching)),
        }
    };
    alter::apply(cx, &table, pin).await?;
    match (tier, &picked) {
        (None, None) => storage.column_cache.forget_table(&table.name),
        _ => storage.review_pins_of(&table.name).await,
    }
    if tier.is_none() {
        return Ok(Rows::summary("Uncached."));
    }
    query.end_commit();
    query.set_fields(Rows::summary_fields())?;
    query.announce_planned();
    let keep = |table: &Table| table.partitions.iter().positions(is_picked).collect();
    load(cx, query, storage.snapshot(&table.name, &keep).await?).await
}

/// A scan builds the pinned segments that it lacks, and on the executor that later scans will use.
async fn load(cx: &StatementContext, query: &Arc<Query>, files: Arc<Snapshot>) -> Result<Rows> {
    let columns = files.table.data_columns().iter().filter(|column| !column.ty.is_nested());
    let counts = columns.map(|column| format!(", count({})", quote_name(&column.name))).join("");
    let sql = format!("SELECT count(*){counts} FROM {}", quoted_name(&files.table.name));
    // The user needs no SELECT, and sees no value, not even in a warning.
    let (own, mut options) = (&cx.query.functions, cx.options.clone());
    (options.column_cache, options.disable_codegen, options.disable_data_cache) =
        (true, true, false);
    (options.materialized_view_rewrite, options.abort_on_error) = (false, false);
    let quiet = Context { warnings: Arc::default(), ..own.clone() };
    let server = Access::of_server(&cx.engine, Arc::default());
    let mut cx = StatementContext::with(server, options, quiet, &query.pool)?;
    cx.given_files = vec![files];
    let planned = block_in_place(|| planning::plan_query(&cx, &nyala_syntax::parse_query(&sql)?))?;
    let tentative = cx.lower_tentatively(query, &planned)?;
    let admitted = cx
        .admit(query, Estimate::of(&tentative.plan, &cx.engine.history), planned.is_small)
        .await?;
    let lowered = admitted.lower(&planned, Some(tentative))?;
    admitted
        .start_query(&planned, &lowered)
        .await?
        .try_for_each(|_| std::future::ready(Ok(())))
        .await?;

    let steps = query.summary();
    let total = |metric| steps.iter().map(|step| step.amount(metric)).sum::<u64>();
    if let left_out @ 1.. = total("segments_left_out") {
        own.warn(format!(
            "{left_out} segment(s) are not cached, as there is no room for them. See --column-cache-memory and --column-cache-ssd"
        ));
    }
    let [memory, ssd] =
        ["memory_cache_bytes", "ssd_cache_bytes"].map(|metric| format_bytes(total(metric)));
    Ok(Rows::summary(format!("Cached {memory} in memory and {ssd} on SSD.")))
}
