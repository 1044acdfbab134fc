//! The commands and their flags. Doc comments here are the text of `--help`.

use std::net::IpAddr;
use std::path::PathBuf;

use clap::{Args, Parser};
use nyala_engine::{AdmissionOrder, AutoStats, ColumnCacheConfig, Config, DataCacheConfig};
use nyala_options::QueryOptions;

use crate::cluster_flags::ClusterFlags;
use crate::java_flags::JavaFlags;
use crate::kerberos_flags::KerberosFlags;
use crate::logging::Level;
use crate::output::Format;
use crate::security_flags::SecurityFlags;
use crate::switch::Switch;

const DEFAULT_DATA_DIR: &str = "nyala-data";

/// An MPP SQL warehouse that takes Apache Impala's place.
#[derive(Debug, Parser)]
#[command(name = "nyala", version, args_override_self = true)]
pub enum Command {
    /// Generate TPC-H sample data, run a few queries, and stay in the shell
    Demo(DemoFlags),
    /// Run SQL in this process: from -q, -f or standard input, or in a shell
    Sql(SqlFlags),
    /// Serve Impala's clients
    Serve(Box<ServeFlags>),
}

#[derive(Debug, Args)]
pub struct DemoFlags {
    /// The TPC-H scale factor; 1 is six million line items
    #[arg(long, env = "NYALA_SCALE", default_value = "0.01", value_parser = scale)]
    pub scale: f64,
    #[command(flatten)]
    pub engine: EngineFlags,
}

#[derive(Debug, Args)]
pub struct SqlFlags {
    /// Statements to run, separated by semicolons
    #[arg(short, long, env = "NYALA_QUERY", value_name = "SQL", allow_hyphen_values = true)]
    pub query: Option<String>,
    /// A file of statements to run; - is standard input
    #[arg(short, long, env = "NYALA_FILE", conflicts_with = "query")]
    pub file: Option<PathBuf>,
    #[command(flatten)]
    pub output: OutputFlags,
    #[command(flatten)]
    pub engine: EngineFlags,
}

#[derive(Clone, Copy, Debug, Default, Args)]
pub struct OutputFlags {
    /// How to print results
    #[arg(long, env = "NYALA_FORMAT", value_enum, default_value_t)]
    pub format: Format,
    /// Leave out the column names
    #[arg(long, env = "NYALA_NO_HEADER", switch = false)]
    pub no_header: bool,
}

#[derive(Debug, Args)]
pub struct ServeFlags {
    /// The address to listen on
    #[arg(long, env = "NYALA_BIND", value_name = "ADDRESS", default_value = "127.0.0.1")]
    pub bind: IpAddr,
    /// A number to add to every port
    #[arg(
        long,
        env = "NYALA_PORT_OFFSET",
        value_name = "N",
        default_value_t = 0,
        allow_negative_numbers = true
    )]
    pub port_offset: i32,
    /// For HiveServer2 over HTTP; 0 is none [default: 28000]
    #[arg(long, env = "NYALA_HS2_HTTP_PORT", value_name = "PORT")]
    pub hs2_http_port: Option<u16>,
    /// For Arrow Flight SQL; 0 is none [default: 32010]
    #[arg(long, env = "NYALA_FLIGHT_PORT", value_name = "PORT")]
    pub flight_port: Option<u16>,
    /// Seconds that a session outlives its last connection; 0 is for ever
    #[arg(
        long,
        env = "NYALA_DISCONNECTED_SESSION_TIMEOUT",
        value_name = "SECONDS",
        default_value_t = 900
    )]
    pub disconnected_session_timeout: u32,
    /// Impala's fair-scheduler.xml: the resource pools, their memory, and who may use them
    #[arg(long, env = "NYALA_FAIR_SCHEDULER_ALLOCATION_PATH", value_name = "FILE")]
    pub fair_scheduler_allocation_path: Option<PathBuf>,
    /// Impala's llama-site.xml: the limits and default options of the pools
    #[arg(long, env = "NYALA_LLAMA_SITE_PATH", value_name = "FILE")]
    pub llama_site_path: Option<PathBuf>,
    /// The order in which queued queries start: lanes, where small ones pass large ones, or fifo
    #[arg(long, env = "NYALA_ADMISSION_ORDER", value_name = "ORDER", default_value = "lanes", value_parser = admission_order)]
    pub admission_order: AdmissionOrder,
    #[command(flatten)]
    pub engine: EngineFlags,
    #[command(flatten)]
    pub cluster: ClusterFlags,
    #[command(flatten)]
    pub security: SecurityFlags,
}

#[derive(Debug, Args)]
pub struct EngineFlags {
    /// The folder of the catalog, tables and scratch files [default: nyala-data; for the demo, a
    /// temporary one]
    #[arg(long, env = "NYALA_DATA_DIR", value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// Memory for all queries together, such as 8g or 50% [default: 80% of the machine or cgroup]
    #[arg(long, env = "NYALA_MEM_LIMIT", value_name = "SIZE", value_parser = memory_limit)]
    mem_limit: Option<u64>,
    /// Folders for spilled rows, separated by commas [default: in the data folder]
    #[arg(long, env = "NYALA_SCRATCH_DIRS", value_name = "DIRS", value_parser = folders)]
    scratch_dirs: Option<Folders>,
    /// The disk space for what is read from HDFS and S3, such as 50g or /ssd:500g; 0 keeps nothing
    /// [default: a tenth of the free space, in the first scratch folder]
    #[arg(long, env = "NYALA_DATA_CACHE", value_name = "[DIR:]SIZE", value_parser = data_cache)]
    data_cache: Option<DataCacheConfig>,
    /// The most of --mem-limit that the column cache holds, while queries do not need it [default: half]
    #[arg(long, env = "NYALA_COLUMN_CACHE_MEMORY", value_name = "SIZE", value_parser = nyala_options::parse_bytes)]
    column_cache_memory: Option<u64>,
    /// The disk space for the column cache, such as 50g or /ssd:500g; 0 keeps nothing there
    /// [default: a tenth of the free space, in the data folder]
    #[arg(long, env = "NYALA_COLUMN_CACHE_SSD", value_name = "[DIR:]SIZE", value_parser = data_cache)]
    column_cache_ssd: Option<DataCacheConfig>,
    /// The state store: sqlite://FILE or postgres://... [default: SQLite, in the data folder]
    #[arg(long, env = "NYALA_STATE_URL", value_name = "URL", hide_env_values = true)]
    state_url: Option<String>,
    /// Take tables from a Hive Metastore: thrift://HOST:PORT, or several separated by commas
    #[arg(long, env = "NYALA_HIVE_METASTORE", value_name = "URLS", value_parser = nyala_engine::parse_hive_addresses)]
    hive_metastore: Option<Addresses>,
    /// Refuse every statement that would change a definition or a table's files
    #[arg(long, env = "NYALA_READ_ONLY", switch = false)]
    read_only: bool,
    /// Where new databases keep their tables [default: in the data folder, or Hive's warehouse]
    #[arg(long, env = "NYALA_WAREHOUSE_DIR", value_name = "URL")]
    warehouse_dir: Option<String>,
    /// The options that each session starts with, such as mt_dop=4,mem_limit=2g
    #[arg(long, env = "NYALA_DEFAULT_QUERY_OPTIONS", value_name = "LIST", value_parser = options)]
    default_query_options: Option<QueryOptions>,
    /// Compute statistics in the background when serving, and use those that were
    #[arg(long, env = "NYALA_AUTO_STATS", switch = true)]
    auto_stats: bool,
    /// Also write them to the metastore, where Hive, Spark and Impala see them
    #[arg(long, env = "NYALA_AUTO_STATS_TO_METASTORE", switch = false)]
    auto_stats_to_metastore: bool,
    /// How long the audit keeps what is written to it from now on
    #[arg(long, env = "NYALA_AUDIT_RETENTION_DAYS", value_name = "DAYS", default_value_t = Config::AUDIT_RETENTION_DAYS)]
    audit_retention_days: u16,
    /// How much to log to standard error [default: info when serving, otherwise off]
    #[arg(long, env = "NYALA_LOG_LEVEL", value_name = "LEVEL", ignore_case = true)]
    pub log_level: Option<Level>,
    /// A file of flags, one on each line. The environment and the command line override it
    #[arg(long, env = "NYALA_FLAGFILE", value_name = "FILE")]
    flagfile: Option<PathBuf>,
    #[command(flatten)]
    pub kerberos: KerberosFlags,
    #[command(flatten)]
    java: JavaFlags,
}

impl EngineFlags {
    pub fn config(self) -> Config {
        Config {
            state_url: self.state_url,
            warehouse_dir: self.warehouse_dir,
            hive_metastore: self.hive_metastore.unwrap_or_default(),
            hive_metastore_principal: self.kerberos.hive_metastore_principal(),
            is_read_only: self.read_only,
            mem_limit: self.mem_limit,
            scratch_dirs: self.scratch_dirs.unwrap_or_default(),
            data_cache: self.data_cache.unwrap_or_default(),
            column_cache: ColumnCacheConfig {
                memory_bytes: self.column_cache_memory,
                ssd: self.column_cache_ssd.unwrap_or_default(),
            },
            default_options: self.default_query_options.unwrap_or_default(),
            auto_stats: match (self.auto_stats, self.auto_stats_to_metastore) {
                (false, _) => AutoStats::Off,
                (true, false) => AutoStats::On,
                (true, true) => AutoStats::Shared,
            },
            audit_retention_days: self.audit_retention_days,
            java: self.java.config(),
            handlers: vec![nyala_procedures::handler(), nyala_models::handler()],
            ..Config::new(self.data_dir.unwrap_or_else(|| DEFAULT_DATA_DIR.into()))
        }
    }
}

fn admission_order(text: &str) -> Result<AdmissionOrder, &'static str> {
    match text {
        "lanes" => Ok(AdmissionOrder::Lanes),
        "fifo" => Ok(AdmissionOrder::Fifo),
        _ => Err("expected lanes or fifo"),
    }
}

fn scale(text: &str) -> Result<f64, &'static str> {
    let scale = text.parse().ok().filter(|scale| (0.001..=1000.0).contains(scale));
    scale.ok_or("expected a number from 0.001 to 1000")
}

fn memory_limit(text: &str) -> Result<u64, &'static str> {
    let bytes = match text.strip_suffix('%') {
        Some(percent) => {
            let percent = percent.parse::<u64>().ok().filter(|percent| *percent <= 100);
            let machine = nyala_engine::machine_memory_bytes().ok();
            machine.zip(percent).map(|(bytes, percent)| bytes / 100 * percent)
        }
        None => nyala_options::parse_bytes(text).ok(),
    };
    bytes.filter(|bytes| *bytes > 0).ok_or("expected a size above zero, such as 512m, 8g or 50%")
}

fn data_cache(text: &str) -> Result<DataCacheConfig, &'static str> {
    let (folder, size) =
        text.rsplit_once(':').map_or((None, text), |(dir, size)| (Some(dir), size));
    match nyala_options::parse_bytes(size) {
        _ if text.contains(',') => Err("expected one folder"),
        Ok(bytes) => Ok(DataCacheConfig { folder: folder.map(PathBuf::from), bytes: Some(bytes) }),
        Err(_) => Err("expected a size, or a folder and a size, such as 50g or /ssd:500g"),
    }
}

/// Aliases, so that clap takes a list as one value.
type Folders = Vec<PathBuf>;
type Addresses = Vec<String>;

fn folders(list: &str) -> Result<Folders, &'static str> {
    if list.contains(':') {
        return Err(
            "expected local folders with no limit or priority; SCRATCH_LIMIT limits a query",
        );
    }
    Ok(list.split(',').map(str::trim).filter(|path| !path.is_empty()).map(PathBuf::from).collect())
}

fn options(list: &str) -> Result<QueryOptions, nyala_options::Error> {
    let mut options = QueryOptions::default();
    options.apply_list(list).map(|()| options)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_flag_has_the_environment_variable_of_its_name() {
        let commands = Command::command();
        for flag in commands.get_subcommands().flat_map(clap::Command::get_arguments) {
            let name = flag.get_long().unwrap().replace('-', "_").to_uppercase();
            assert_eq!(flag.get_env(), Some(format!("NYALA_{name}").as_ref()));
        }
    }
}
