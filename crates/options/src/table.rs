//! The options that take effect. One entry gives an option's field, parser, listing and manual.

use chrono::NaiveDateTime;
use chrono_tz::Tz;

use crate::Level;
use crate::reading::ArrayResolution;
use crate::values::{
    self, CompressionCodec, DefaultFileFormat, RuntimeFilterMode, SchemaResolution, Show,
    TimestampType,
};

pub(crate) struct Implemented {
    pub name: &'static str,
    pub level: Level,
    #[cfg(test)]
    pub manual: &'static str,
    /// Fails with a description of the values that are allowed.
    pub set: fn(&mut QueryOptions, &str) -> Result<(), String>,
    pub copy: fn(&mut QueryOptions, &QueryOptions),
    pub show: fn(&QueryOptions) -> String,
}

macro_rules! options {
    ($(#[doc = $manual:literal] $name:ident($level:ident) $field:ident: $ty:ty = $default:expr, $parse:expr;)*) => {
        #[derive(Clone, Debug, PartialEq)]
        pub struct QueryOptions {
            $(#[doc = $manual] pub $field: $ty,)*
        }

        impl Default for QueryOptions {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }

        pub(crate) const IMPLEMENTED: &[Implemented] = &[$(Implemented {
            name: stringify!($name),
            level: Level::$level,
            #[cfg(test)]
            manual: $manual,
            set: |options, text| $parse(text).map(|value| options.$field = value),
            copy: |options, from| options.$field.clone_from(&from.$field),
            show: |options| options.$field.show(),
        },)*];
    };
}

options! {
    /// With false, a row on which a Java function throws gets NULL and a warning.
    ABORT_JAVA_UDF_ON_EXCEPTION(Advanced) abort_java_udf_on_exception: bool = true, values::boolean;
    /// Fail on a value in a data file that cannot be read, instead of taking it as NULL.
    ABORT_ON_ERROR(Regular) abort_on_error: bool = false, values::boolean;
    /// In INSERT and set operations, convert constants between strings and numbers without a CAST.
    ALLOW_UNSAFE_CASTS(Advanced) allow_unsafe_casts: bool = false, values::boolean;
    /// Estimate `count(DISTINCT x)` with `ndv(x)`, which takes little memory.
    APPX_COUNT_DISTINCT(Advanced) appx_count_distinct: bool = false, values::boolean;
    /// Compile a loop in the background, while the query runs without it. With false the query waits for it.
    ASYNC_CODEGEN(Advanced) async_codegen: bool = true, values::boolean;
    /// Rows in a batch passed between operators, up to 65536. 0 leaves the choice to nyala.
    BATCH_SIZE(Advanced) batch_size: usize = 0, values::integer::<_, 65536>;
    /// In a cluster, the largest build side, by estimate, that a join without a hint broadcasts. 0 is no limit.
    BROADCAST_BYTES_LIMIT(Advanced) broadcast_bytes_limit: Option<u64> = Some(32 << 30), values::limit_bytes;
    /// With false, scans neither use nor fill the column cache.
    COLUMN_CACHE(Regular) column_cache: bool = true, values::boolean;
    /// Compression of written Parquet files: NONE, SNAPPY, GZIP, LZ4, ZSTD or ZSTD:level.
    COMPRESSION_CODEC(Regular) compression_codec: CompressionCodec = CompressionCodec::Snappy, values::codec;
    /// The least that COMPUTE STATS with TABLESAMPLE reads of a table, such as `1g`.
    COMPUTE_STATS_MIN_SAMPLE_SIZE(Advanced) compute_stats_min_sample_size: u64 = 1 << 30, values::bytes;
    /// Move the INT96 timestamps of files that Hive or Spark wrote from UTC to `TIMEZONE`.
    CONVERT_LEGACY_HIVE_PARQUET_UTC_TIMESTAMPS(Advanced) convert_legacy_hive_parquet_utc_timestamps: bool = false, values::boolean;
    /// With false, DECIMAL follows the older rules of Impala 2.
    DECIMAL_V2(Advanced) decimal_v2: bool = true, values::boolean;
    /// The format of a table without STORED AS: TEXT or PARQUET.
    DEFAULT_FILE_FORMAT(Regular) default_file_format: DefaultFileFormat = DefaultFileFormat::Text, values::file_format;
    /// The second argument of an `ndv()` that has none, from 1 to 10.
    DEFAULT_NDV_SCALE(Advanced) default_ndv_scale: u8 = 2, values::ndv_scale;
    /// With false TRUNCATE is refused, as Impala refuses it for any table that is not transactional.
    DELETE_STATS_IN_TRUNCATE(Advanced) delete_stats_in_truncate: bool = true, values::boolean;
    /// Use no compiled loops.
    DISABLE_CODEGEN(Regular) disable_codegen: bool = false, values::boolean;
    /// A scan of fewer rows than this on each node uses no compiled loop.
    DISABLE_CODEGEN_ROWS_THRESHOLD(Advanced) disable_codegen_rows_threshold: u32 = 50_000, values::count;
    /// Scans neither use nor fill the cache of what was read from HDFS and S3.
    DISABLE_DATA_CACHE(Advanced) disable_data_cache: bool = false, values::boolean;
    /// Forbids spilling where a table has no statistics and no join has a hint, and in a write to a partitioned table.
    DISABLE_UNSAFE_SPILLS(Advanced) disable_unsafe_spills: bool = false, values::boolean;
    /// Simplify expressions before running them. It changes no result.
    ENABLE_EXPR_REWRITES(Advanced) enable_expr_rewrites: bool = true, values::boolean;
    /// Move filters, and narrow, remove and reorder joins. It changes no result.
    ENABLE_PLAN_REWRITES(Advanced) enable_plan_rewrites: bool = true, values::boolean;
    /// In a cluster, a query that scans and makes fewer rows than this runs on its coordinator. 0 distributes everything.
    EXEC_SINGLE_NODE_ROWS_THRESHOLD(Advanced) exec_single_node_rows_threshold: u32 = 100_000, values::count;
    /// Seconds that a query may run once it has started. 0 is no limit.
    EXEC_TIME_LIMIT_S(Regular) exec_time_limit_s: u32 = 0, values::integer::<_, { u32::MAX }>;
    /// `*` takes in ARRAY, MAP and STRUCT columns.
    EXPAND_COMPLEX_TYPES(Regular) expand_complex_types: bool = false, values::boolean;
    /// Detail of EXPLAIN, from 0 (MINIMAL) to 3 (VERBOSE).
    EXPLAIN_LEVEL(Regular) explain_level: u8 = 1, values::explain_level;
    /// HBase keeps the blocks that a scan reads in its cache. It always keeps those of a look-up.
    HBASE_CACHE_BLOCKS(Advanced) hbase_cache_blocks: bool = false, values::boolean;
    /// Seconds without a call after which the server closes the session. 0 is never.
    IDLE_SESSION_TIMEOUT(Regular) idle_session_timeout: u32 = 0, values::integer::<_, { u32::MAX }>;
    /// Seconds that a Java function may take for one row, or a query may wait for a free JVM. 0 is no limit.
    JAVA_UDF_TIMEOUT_S(Advanced) java_udf_timeout_s: u32 = 60, values::integer::<_, { u32::MAX }>;
    /// Answer from a materialized view that covers the query, if it is up to date.
    MATERIALIZED_VIEW_REWRITE(Regular) materialized_view_rewrite: bool = true, values::boolean;
    /// In a cluster, the most of a result that is kept from its client until the query ends, so that it can be retried. 0 is no limit.
    MAX_RESULT_SPOOLING_MEM(Advanced) max_result_spooling_mem: Option<u64> = Some(100 << 20), values::limit_bytes;
    /// The most of a result, by its size in memory, that waits on disk for its client. 0 is no limit.
    MAX_SPILLED_RESULT_SPOOLING_MEM(Advanced) max_spilled_result_spooling_mem: Option<u64> = Some(1 << 30), values::limit_bytes;
    /// Memory that one query may use, such as `2g`. 0 leaves only the server's limit.
    MEM_LIMIT(Regular) mem_limit: Option<u64> = None, values::limit_bytes;
    /// Threads that one query runs on, up to 256. 0 is all cores.
    MT_DOP(Regular) mt_dop: usize = 0, values::integer::<_, 256>;
    /// A time that `now()` gives in place of the clock's.
    NOW_STRING(Advanced) now_string: Option<NaiveDateTime> = None, values::time;
    /// In a cluster, the most executors that a query runs on. 0 is all of its group.
    NUM_NODES(Advanced) num_nodes: usize = 0, values::count;
    /// How a table's columns are matched with those of an ORC file: by POSITION or by NAME.
    ORC_SCHEMA_RESOLUTION(Regular) orc_schema_resolution: SchemaResolution = SchemaResolution::Position, values::schema_resolution;
    /// The layout taken for a Parquet list that fits two: THREE_LEVEL, TWO_LEVEL or TWO_LEVEL_THEN_THREE_LEVEL.
    PARQUET_ARRAY_RESOLUTION(Regular) parquet_array_resolution: ArrayResolution = ArrayResolution::ThreeLevel, ArrayResolution::parse;
    /// Scans skip the row groups whose Bloom filters lack the values that they look for.
    PARQUET_BLOOM_FILTERING(Advanced) parquet_bloom_filtering: bool = true, values::boolean;
    /// How a table's columns are matched with those of a Parquet file: by POSITION or by NAME.
    PARQUET_FALLBACK_SCHEMA_RESOLUTION(Regular) parquet_fallback_schema_resolution: SchemaResolution = SchemaResolution::Position, values::schema_resolution;
    /// Size at which a writer starts a new file, such as `256m`. 0 leaves the choice to nyala.
    PARQUET_FILE_SIZE(Advanced) parquet_file_size: u64 = 0, values::bytes;
    /// Scans skip the pages whose bounds, in a file's page index, rule out their rows.
    PARQUET_READ_PAGE_INDEX(Advanced) parquet_read_page_index: bool = true, values::boolean;
    /// How timestamps are written: INT96_NANOS, INT64_MILLIS, INT64_MICROS or INT64_NANOS. Empty is the first for a Hive Metastore's tables, and else the third.
    PARQUET_TIMESTAMP_TYPE(Advanced) parquet_timestamp_type: Option<TimestampType> = None, TimestampType::parse;
    /// The most statements of a procedure that run at once. 1 runs them in order.
    PROCEDURE_PARALLELISM(Regular) procedure_parallelism: u32 = 8, values::integer::<_, 64>;
    /// Seconds without a call about a query after which the server cancels it. 0 is never.
    QUERY_TIMEOUT_S(Regular) query_timeout_s: u32 = 0, values::integer::<_, { u32::MAX }>;
    /// The resource pool to run in. Empty leaves the choice to the placement rules.
    REQUEST_POOL(Regular) request_pool: String = String::new(), |text: &str| Ok::<_, String>(text.to_owned());
    /// Give a repeated query the rows that it gave before, while its tables are unchanged.
    RESULT_CACHE(Regular) result_cache: bool = false, values::boolean;
    /// A query that loses an executor before it has given a row runs again without it.
    RETRY_FAILED_QUERIES(Regular) retry_failed_queries: bool = true, values::boolean;
    /// Whether joins pass filters on their keys down to scans: OFF, LOCAL (none goes to another executor) or GLOBAL.
    RUNTIME_FILTER_MODE(Regular) runtime_filter_mode: RuntimeFilterMode = RuntimeFilterMode::Global, values::runtime_filter_mode;
    /// How long a join waits for the other executors' parts of its filters before it probes. 0 is a second.
    RUNTIME_FILTER_WAIT_TIME_MS(Regular) runtime_filter_wait_time_ms: u32 = 0, values::integer::<_, { u32::MAX }>;
    /// Disk space that one query may spill to, such as `50g`. 0 forbids spilling, and -1 is no limit.
    SCRATCH_LIMIT(Regular) scratch_limit: values::Allowance = values::Allowance(None), values::allowance;
    /// SHOW COLUMN STATS also gives each column's least and greatest value.
    SHOW_COLUMN_MINMAX_STATS(Advanced) show_column_minmax_stats: bool = false, values::boolean;
    /// With false, rows reach the client as they are made, and a query is retried only before the first.
    SPOOL_ALL_RESULTS_FOR_RETRIES(Advanced) spool_all_results_for_retries: bool = true, values::boolean;
    /// A result that its client leaves unfetched goes to disk, so that the query can end.
    SPOOL_QUERY_RESULTS(Advanced) spool_query_results: bool = true, values::boolean;
    /// In a text file, a number too large for its column is NULL instead of the type's limit.
    STRICT_MODE(Development) strict_mode: bool = false, values::boolean;
    /// Quote every key of a map in a result, as JSON requires.
    STRINGIFY_MAP_KEYS(Advanced) stringify_map_keys: bool = false, values::boolean;
    /// The time zone of `now()`, by its IANA name.
    TIMEZONE(Regular) timezone: Tz = Tz::UTC, values::timezone;
    /// A TIMESTAMP that converts to or from seconds since 1970 is in `TIMEZONE`, not in UTC.
    USE_LOCAL_TZ_FOR_UNIX_TIMESTAMP_CONVERSIONS(Advanced) use_local_tz_for_unix_timestamp_conversions: bool = false, values::boolean;
    /// Merge the sorted files of a `SORT BY` table, in place of sorting or hashing their rows.
    USE_SORT_ORDER(Regular) use_sort_order: bool = true, values::boolean;
    /// String functions count UTF-8 characters instead of bytes.
    UTF8_MODE(Regular) utf8_mode: bool = false, values::boolean;
    /// A column of VALUES that holds CHARs of several lengths is VARCHAR, so that none is padded.
    VALUES_STMT_AVOID_LOSSY_CHAR_PADDING(Regular) values_stmt_avoid_lossy_char_padding: bool = false, values::boolean;
}
