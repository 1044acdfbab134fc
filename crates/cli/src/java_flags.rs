//! The flags of the JVMs that run Hive's functions and read HBase.

use std::num::NonZeroUsize;

use clap::Args;
use nyala_engine::JavaConfig;

#[derive(Debug, Args)]
pub struct JavaFlags {
    /// The jars of Hive and Hadoop, which Java functions need, such as '/opt/hive/lib/*:/opt/hadoop/*'
    #[arg(long, env = "NYALA_HIVE_CLASS_PATH", value_name = "PATHS")]
    hive_class_path: Option<String>,
    /// HBase's jars and the folder of hbase-site.xml, as `hbase classpath` prints them
    #[arg(long, env = "NYALA_HBASE_CLASS_PATH", value_name = "PATHS")]
    hbase_class_path: Option<String>,
    /// The options of each JVM, separated by spaces
    #[arg(long, env = "NYALA_JAVA_OPTIONS", value_name = "OPTIONS", default_value = JavaConfig::OPTIONS, allow_hyphen_values = true)]
    java_options: String,
    /// The most JVMs that run functions, each for one query at a time
    #[arg(long, env = "NYALA_JAVA_PROCESSES", value_name = "N", default_value_t = NonZeroUsize::new(JavaConfig::PROCESSES).unwrap_or(NonZeroUsize::MIN))]
    java_processes: NonZeroUsize,
}

impl JavaFlags {
    pub fn config(self) -> JavaConfig {
        JavaConfig {
            hive_class_path: self.hive_class_path,
            hbase_class_path: self.hbase_class_path,
            options: self.java_options,
            processes: self.java_processes.get(),
        }
    }
}
