//! The statistics of tables and of partitions.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::types::{StoredType, StoredValue};
use super::{decode, encode};
use crate::{
    ColumnStatistics, ComputedStatistics, Distribution, FileSummary, Findings, PartitionStatistics,
    Result, SketchedColumn, StatisticsByPartition, TableName,
};

pub(crate) fn encode_partition_statistics(statistics: &PartitionStatistics) -> String {
    encode(&StoredPartitionStatistics::from(statistics.clone()))
}

pub(crate) fn encode_findings(findings: &Findings) -> String {
    encode(&StoredFindings {
        created_unix_seconds: findings.created_unix_seconds,
        format_digest: findings.format_digest,
        digest: findings.digest,
        computed_micros: findings.computed_micros,
        whole: findings.whole.clone().into(),
        partition_rows: findings.partition_rows.clone(),
        changed_bytes: findings.changed_bytes,
    })
}

pub(crate) fn decode_findings(table: &TableName, json: &str) -> Result<Findings> {
    let stored: StoredFindings = decode(json, || format!("the statistics of {table}"))?;
    Ok(Findings {
        created_unix_seconds: stored.created_unix_seconds,
        format_digest: stored.format_digest,
        digest: stored.digest,
        computed_micros: stored.computed_micros,
        whole: stored.whole.into(),
        partition_rows: stored.partition_rows,
        changed_bytes: stored.changed_bytes,
    })
}

/// From pairs of a partition's name and its JSON.
pub(crate) fn decode_statistics_by_partition(
    rows: Vec<(String, String)>,
) -> Result<StatisticsByPartition> {
    let decode = |(name, json): (String, String)| {
        decode_partition_statistics(&name, &json).map(|statistics| (name, statistics))
    };
    rows.into_iter().map(decode).collect()
}

fn decode_partition_statistics(name: &str, json: &str) -> Result<PartitionStatistics> {
    decode::<StoredPartitionStatistics>(json, || format!("the statistics of {name}"))
        .map(Into::into)
}

fn convert_columns<A: Into<B>, B>(columns: BTreeMap<String, A>) -> BTreeMap<String, B> {
    columns.into_iter().map(|(name, column)| (name, column.into())).collect()
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct StoredStatistics {
    row_count: Option<u64>,
    file_bytes: u64,
    columns: BTreeMap<String, StoredColumnStatistics>,
}

impl From<ComputedStatistics> for StoredStatistics {
    fn from(ComputedStatistics { row_count, file_bytes, columns }: ComputedStatistics) -> Self {
        Self { row_count, file_bytes, columns: convert_columns(columns) }
    }
}

impl From<StoredStatistics> for ComputedStatistics {
    fn from(StoredStatistics { row_count, file_bytes, columns }: StoredStatistics) -> Self {
        Self { row_count, file_bytes, columns: convert_columns(columns) }
    }
}

#[derive(Serialize, Deserialize)]
struct StoredPartitionStatistics {
    row_count: u64,
    file_count: u64,
    file_bytes: u64,
    newest_file_micros: i64,
    columns: BTreeMap<String, StoredSketchedColumn>,
}

impl From<PartitionStatistics> for StoredPartitionStatistics {
    fn from(PartitionStatistics { row_count, files, columns }: PartitionStatistics) -> Self {
        Self {
            row_count,
            file_count: files.count,
            file_bytes: files.bytes,
            newest_file_micros: files.newest_micros,
            columns: convert_columns(columns),
        }
    }
}

impl From<StoredPartitionStatistics> for PartitionStatistics {
    fn from(stored: StoredPartitionStatistics) -> Self {
        let files = FileSummary {
            count: stored.file_count,
            bytes: stored.file_bytes,
            newest_micros: stored.newest_file_micros,
        };
        Self { row_count: stored.row_count, files, columns: convert_columns(stored.columns) }
    }
}

#[derive(Serialize, Deserialize)]
struct StoredFindings {
    created_unix_seconds: i64,
    format_digest: i64,
    digest: i64,
    computed_micros: i64,
    whole: StoredPartitionStatistics,
    partition_rows: BTreeMap<String, u64>,
    changed_bytes: u64,
}

#[derive(Serialize, Deserialize)]
struct StoredSketchedColumn {
    #[serde(rename = "type")]
    ty: StoredType,
    statistics: StoredColumnStatistics,
    sketch: String,
}

impl From<SketchedColumn> for StoredSketchedColumn {
    fn from(SketchedColumn { ty, statistics, sketch }: SketchedColumn) -> Self {
        Self { ty: StoredType(ty), statistics: statistics.into(), sketch }
    }
}

impl From<StoredSketchedColumn> for SketchedColumn {
    fn from(StoredSketchedColumn { ty, statistics, sketch }: StoredSketchedColumn) -> Self {
        Self { ty: ty.0, statistics: statistics.into(), sketch }
    }
}

#[derive(Serialize, Deserialize)]
struct StoredColumnStatistics {
    distinct_count: Option<u64>,
    null_count: Option<u64>,
    min: Option<StoredValue>,
    max: Option<StoredValue>,
    average_bytes: Option<f64>,
    max_bytes: Option<u64>,
    true_count: Option<u64>,
    false_count: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    distribution: Option<StoredDistribution>,
}

#[derive(Serialize, Deserialize)]
struct StoredDistribution {
    frequent: Vec<(StoredValue, f32)>,
    quantiles: Vec<StoredValue>,
}

impl From<Distribution> for StoredDistribution {
    fn from(Distribution { frequent, quantiles }: Distribution) -> Self {
        Self {
            frequent: frequent.into_iter().map(|(value, share)| (value.into(), share)).collect(),
            quantiles: quantiles.into_iter().map(Into::into).collect(),
        }
    }
}

impl From<StoredDistribution> for Distribution {
    fn from(StoredDistribution { frequent, quantiles }: StoredDistribution) -> Self {
        Self {
            frequent: frequent.into_iter().map(|(value, share)| (value.into(), share)).collect(),
            quantiles: quantiles.into_iter().map(Into::into).collect(),
        }
    }
}

impl From<ColumnStatistics> for StoredColumnStatistics {
    fn from(column: ColumnStatistics) -> Self {
        Self {
            distinct_count: column.distinct_count,
            null_count: column.null_count,
            min: column.min.map(Into::into),
            max: column.max.map(Into::into),
            average_bytes: column.average_bytes,
            max_bytes: column.max_bytes,
            true_count: column.true_count,
            false_count: column.false_count,
            distribution: column.distribution.map(|shared| Arc::unwrap_or_clone(shared).into()),
        }
    }
}

impl From<StoredColumnStatistics> for ColumnStatistics {
    fn from(stored: StoredColumnStatistics) -> Self {
        Self {
            distinct_count: stored.distinct_count,
            null_count: stored.null_count,
            min: stored.min.map(Into::into),
            max: stored.max.map(Into::into),
            average_bytes: stored.average_bytes,
            max_bytes: stored.max_bytes,
            true_count: stored.true_count,
            false_count: stored.false_count,
            distribution: stored.distribution.map(|stored| Arc::new(stored.into())),
        }
    }
}
