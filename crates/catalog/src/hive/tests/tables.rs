//! How others' tables are understood.

use nyala_types::{Type, Value};

use super::*;
use crate::hive::reading::table_of;
use crate::hive::statistics::statistics_of;

const PROVIDER: &str = SPARK_PROVIDER_PROPERTY;
const SCHEMA: &str = "spark.sql.sources.schema";

fn with_parameters(pairs: &[(&str, &str)]) -> thrift::Table {
    thrift::Table { parameters: Some(properties(pairs)), ..hives_table("t") }
}

fn schema_of(ty: &str, metadata: &str) -> String {
    format!(r#"{{"fields":[{{"name":"X","type":"{ty}","metadata":{{{metadata}}}}}]}}"#)
}

#[test]
fn what_cannot_be_read_has_its_reason() {
    let plain = schema_of("long", "");
    let cases: [(&[(&str, &str)], &str); 13] = [
        (&[("transactional", "TRUE")], "ACID"),
        (&[("table_type", "ICEBERG")], "an Iceberg table"),
        (&[("storage_handler", "org.apache.hadoop.hive.kudu.KuduStorageHandler")], "a Kudu table"),
        (&[("storage_handler", "a.DruidStorageHandler")], "the storage handler a.Druid"),
        (&[(PROVIDER, "DELTA")], "a Delta Lake table"),
        (&[(PROVIDER, "hudi"), (SCHEMA, &plain)], "a Hudi table"),
        (&[(PROVIDER, "csv"), (SCHEMA, &plain)], "USING csv"),
        (&[(PROVIDER, "parquet")], "no schema"),
        (&[(PROVIDER, "orc"), (SCHEMA, &schema_of("variant", ""))], "x with the type variant"),
        (&[(PROVIDER, "orc"), (SCHEMA, &schema_of("timestamp_ntz", ""))], "timestamp_ntz"),
        (&[(PROVIDER, "json"), (SCHEMA, &schema_of("binary", ""))], "the BINARY column x"),
        (&[(PROVIDER, "orc"), (SCHEMA, &schema_of("long", r#""EXISTS_DEFAULT":"4""#))], "default"),
        (
            &[(PROVIDER, "orc"), (SCHEMA, &plain), ("spark.sql.sources.schema.partCol.0", "y")],
            "MSCK",
        ),
    ];
    for (parameters, reason) in cases {
        let table = table_of(&with_parameters(parameters));
        assert!(table.unsupported_reason().is_some_and(|it| it.contains(reason)), "{table:?}");
        assert!(table.check_changeable().is_err());
    }
    let mut raw = hives_table("t");
    raw.partition_keys = Some(vec![hives_column("u", "uniontype<int>")]);
    let reason = "has the column u with the type uniontype<int>";
    assert_eq!(table_of(&raw).unsupported_reason(), Some(reason));
}

#[test]
fn a_data_source_table_is_what_spark_says() {
    let mut raw = with_parameters(&[
        (PROVIDER, "JSON"),
        ("spark.sql.partitionProvider", "catalog"),
        ("spark.sql.sources.schema.partCol.0", "K"),
        ("spark.sql.sources.schema.part.0", r#"{"fields":[{"name":"K","type":"sh"#),
        ("spark.sql.sources.schema.part.1", r#"ort"},{"name":"Y","type":"date"}]}"#),
    ]);
    let mut with_options = |options: &[(&str, &str)]| {
        raw.storage.as_mut().unwrap().serde.as_mut().unwrap().parameters =
            Some(properties(options));
        table_of(&raw)
    };
    let table = with_options(&[("PATH", "/real/"), ("compression", "gzip")]);
    let columns = Vec::from_iter(table.columns.iter().map(|it| (&*it.name, it.ty.clone())));
    assert_eq!(columns, [("y", Type::Date), ("k", Type::SmallInt)]);
    assert_eq!(
        (&*table.layout.location, &table.layout.format),
        ("file:///real", &FileFormat::Json)
    );
    assert!(
        table.matches_columns_by_name() && !table_of(&hives_table("t")).matches_columns_by_name()
    );
    for option in [("multiLine", "true"), ("pathGlobFilter", "*.a"), ("path", "/real/*")] {
        assert!(with_options(&[option]).unsupported_reason().is_some(), "{option:?}");
    }
}

#[test]
fn sparks_statistics_come_before_hives() {
    let statistics = |pairs: &[(&str, &str)]| {
        let raw = with_parameters(pairs);
        statistics_of(&raw, table_of(&raw).data_columns(), &[])
    };
    assert_eq!(statistics(&[("numRows", "0"), ("totalSize", "6")]).row_count, None);
    let read = statistics(&[
        ("numRows", "1"),
        ("spark.sql.statistics.numRows", "2"),
        ("spark.sql.statistics.totalSize", "896"),
        ("spark.sql.statistics.colStats.X.distinctCount", "2"),
        ("spark.sql.statistics.colStats.X.min", "-1"),
    ]);
    assert_eq!((read.row_count, read.file_bytes), (Some(2), 896));
    assert_eq!(
        (read.columns["x"].distinct_count, &read.columns["x"].min),
        (Some(2), &Some(Value::Int(-1)))
    );
}

#[tokio::test]
async fn no_partition_is_passed_over() {
    let lake = Lake::with_partitions(["1", "01", "x"]).await;
    let catalog = lake.forgetful_catalog().await;
    let reason = "has the partition k=x, which does not fit its keys' types";
    assert_eq!(table(&catalog).await.unsupported_reason(), Some(reason));

    lake.edit(|table| table.partitions.remove("k=x"));
    assert_eq!(locations(&catalog).await, ["file:///w/t/k=01", "file:///w/t/k=1"]);
    let error = update(&catalog, |table| table.partitions.clear()).await.unwrap_err().to_string();
    assert!(error.contains("two partitions that both mean k=1"), "{error}");
}
