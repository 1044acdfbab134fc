//! The options that say how data files are read, as a scan takes them.

use crate::values::{Parsed, Show, choice};
use crate::{QueryOptions, SchemaResolution};

#[derive(Clone, Copy, Debug, Default)]
pub struct ReadOptions {
    /// Makes a value that cannot be read an error, rather than a NULL with a warning.
    pub abort_on_error: bool,
    /// Takes a number in text that overflows its type as one that cannot be read.
    pub is_strict: bool,
    /// Finds Parquet columns and fields by name, rather than by position.
    pub by_name: bool,
    /// The same for ORC.
    pub orc_by_name: bool,
    pub array_resolution: ArrayResolution,
    /// Takes the INT96 timestamps of parquet-mr as UTC.
    pub convert_legacy_timestamps: bool,
    pub ignores_bloom_filters: bool,
    pub ignores_page_indexes: bool,
    pub ignores_data_cache: bool,
    pub uses_column_cache: bool,
}

impl ReadOptions {
    /// A table may ask for its columns to be found by name, whatever the options say.
    pub fn for_table(self, by_name: bool) -> Self {
        Self { by_name: self.by_name || by_name, orc_by_name: self.orc_by_name || by_name, ..self }
    }
}

/// Those that can make one plan give other rows from the same files.
const OF_MEANING: [&str; 11] = [
    "ABORT_JAVA_UDF_ON_EXCEPTION",
    "ABORT_ON_ERROR",
    "CONVERT_LEGACY_HIVE_PARQUET_UTC_TIMESTAMPS",
    "DECIMAL_V2",
    "ORC_SCHEMA_RESOLUTION",
    "PARQUET_ARRAY_RESOLUTION",
    "PARQUET_FALLBACK_SCHEMA_RESOLUTION",
    "STRICT_MODE",
    "TIMEZONE",
    "USE_LOCAL_TZ_FOR_UNIX_TIMESTAMP_CONVERSIONS",
    "UTF8_MODE",
];

impl QueryOptions {
    /// The options that results depend on and that are not at their defaults, as a list of settings.
    pub fn meaning(&self) -> String {
        let changes = self.changes().into_iter().filter(|(name, _)| OF_MEANING.contains(name));
        Vec::from_iter(changes.map(|(name, value)| format!("{name}={value}"))).join(",")
    }

    pub fn read_options(&self) -> ReadOptions {
        ReadOptions {
            abort_on_error: self.abort_on_error,
            is_strict: self.strict_mode,
            by_name: self.parquet_fallback_schema_resolution == SchemaResolution::Name,
            orc_by_name: self.orc_schema_resolution == SchemaResolution::Name,
            array_resolution: self.parquet_array_resolution,
            convert_legacy_timestamps: self.convert_legacy_hive_parquet_utc_timestamps,
            ignores_bloom_filters: !self.parquet_bloom_filtering,
            ignores_page_indexes: !self.parquet_read_page_index,
            ignores_data_cache: self.disable_data_cache,
            uses_column_cache: self.column_cache,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ArrayResolution {
    #[default]
    ThreeLevel,
    TwoLevel,
    TwoLevelThenThreeLevel,
}

impl ArrayResolution {
    const NAMES: [(&str, Self); 3] = [
        ("THREE_LEVEL", Self::ThreeLevel),
        ("TWO_LEVEL", Self::TwoLevel),
        ("TWO_LEVEL_THEN_THREE_LEVEL", Self::TwoLevelThenThreeLevel),
    ];

    pub(crate) fn parse(text: &str) -> Parsed<Self> {
        choice(text, &Self::NAMES)
    }
}

impl Show for ArrayResolution {
    fn show(&self) -> String {
        Self::NAMES[*self as usize].0.to_owned()
    }
}
