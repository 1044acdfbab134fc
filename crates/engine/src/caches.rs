//! Gives the column cache and the result cache their room, which is whatever queries do not need.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use nyala_storage::ColumnCache;

use crate::memory::Budget;
use crate::result_cache::ResultCache;
use crate::{DataCacheConfig, Engine, Error, Metric, Result};

#[derive(Clone, Debug, Default)]
pub struct ColumnCacheConfig {
    /// By default, half of the memory limit.
    pub memory_bytes: Option<u64>,
    /// By default, its folder is in the data folder.
    pub ssd: DataCacheConfig,
}

pub(crate) fn open(
    columns: &Arc<ColumnCache>,
    (config, data_dir): (ColumnCacheConfig, &Path),
    memory: &Budget,
) -> Result<Arc<ResultCache>> {
    columns.set_memory_capacity(config.memory_bytes.unwrap_or(memory.limit_bytes() as u64 / 2));
    let DataCacheConfig { folder, bytes } = config.ssd;
    let folder =
        folder.map_or_else(|| data_dir.join("column-cache"), |it| it.join("nyala-column-cache"));
    let refusal = |error| {
        Error::Execution(format!("Could not cache columns in '{}': {error}", folder.display()))
    };
    if bytes != Some(0) && !columns.open_folder(&folder, bytes).map_err(refusal)? {
        tracing::info!(folder = %folder.display(), "another process has the column cache's folder");
    }
    let results = Arc::new(ResultCache::new(memory.limit_bytes()));
    let (columns, kept) = (Arc::clone(columns), Arc::clone(&results));
    memory.lend_the_rest(move |free_bytes| columns.give_way(kept.give_way(free_bytes) as u64));
    Ok(results)
}

impl Engine {
    /// Drops the pinned segments that no table wants any more, unless that was done within the `pause`.
    pub async fn review_cache_pins(&self, pause: Duration) {
        self.storage.review_pins(pause).await;
    }

    pub(crate) fn cache_metrics(&self) -> [Metric; 6] {
        let usage = self.storage.column_cache.usage();
        [
            Metric::single(
                "nyala_column_cache_memory_bytes",
                "Of segments in memory",
                usage.memory_bytes,
            ),
            Metric::single("nyala_column_cache_ssd_bytes", "And on disk", usage.ssd_bytes),
            Metric::single(
                "nyala_column_cache_hits_total",
                "Segments that scans found",
                usage.hits,
            ),
            Metric::single("nyala_column_cache_misses_total", "And that they lacked", usage.misses),
            Metric::single(
                "nyala_result_cache_bytes",
                "Of the results that are kept",
                self.results.bytes() as u64,
            ),
            Metric::single(
                "nyala_result_cache_hits_total",
                "Queries that they answered",
                self.results.hits(),
            ),
        ]
    }
}
