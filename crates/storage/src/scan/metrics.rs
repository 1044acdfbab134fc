//! The figures that a scan adds to the query's profile.

use datafusion_physical_plan::metrics::{
    BaselineMetrics, Count, ExecutionPlanMetricsSet, Gauge, MetricBuilder, Time,
};

#[derive(Clone)]
pub(super) struct ScanMetrics {
    pub baseline: BaselineMetrics,
    pub peak_memory: Gauge,
    pub read_time: Time,
    pub bytes_read: Count,
    pub rows_read: Count,
    pub rows_rejected_by_runtime_filters: Count,
    pub files_pruned: Count,
    pub row_groups_read: Count,
    pub row_groups_pruned: Count,
    /// Of the segments that were used.
    pub memory_cache_bytes: Count,
    pub ssd_cache_bytes: Count,
    pub segments_built: Count,
    /// Those that are pinned, and that the cache does not have.
    pub segments_left_out: Count,
}

impl ScanMetrics {
    pub fn new(set: &ExecutionPlanMetricsSet, partition: usize) -> Self {
        let peak_memory = MetricBuilder::new(set).gauge("peak_memory", partition);
        Self { peak_memory, ..Self::without_peak(set, partition) }
    }

    /// For several workers at once, none of which knows what they hold together.
    pub fn without_peak(set: &ExecutionPlanMetricsSet, partition: usize) -> Self {
        let count = |name: &'static str| MetricBuilder::new(set).counter(name, partition);
        Self {
            baseline: BaselineMetrics::new(set, partition),
            peak_memory: Gauge::new(),
            read_time: MetricBuilder::new(set).subset_time("read_time", partition),
            bytes_read: count("bytes_read"),
            rows_read: count("rows_read"),
            rows_rejected_by_runtime_filters: count("rows_rejected_by_runtime_filters"),
            files_pruned: count("files_pruned"),
            row_groups_read: count("row_groups_read"),
            row_groups_pruned: count("row_groups_pruned"),
            memory_cache_bytes: count("memory_cache_bytes"),
            ssd_cache_bytes: count("ssd_cache_bytes"),
            segments_built: count("segments_built"),
            segments_left_out: count("segments_left_out"),
        }
    }
}
