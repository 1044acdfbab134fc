//! Definitions whose results hold file names, times or padding, which sqllogictest cannot match.

use nyala_catalog::{FileFormat, Table, TableName, TextFormat};

use crate::warehouse::Warehouse;

#[test]
fn a_table_takes_its_columns_from_a_file_that_show_files_names() {
    let warehouse = Warehouse::new();
    warehouse.rows(
        "CREATE TABLE t PARTITIONED BY (k) STORED AS PARQUET \
         AS VALUES (1.50 AS price, 'x' AS note, 1 AS k), (2.50, 'y', 2)",
    );
    let files = warehouse.run("SHOW FILES IN t PARTITION (k > 1)").unwrap();
    let [file] = &files[..] else { panic!("{files:?}") };
    assert_eq!(file[2], "k=2");
    let (folder, _) = file[0].rsplit_once('/').unwrap();
    warehouse.rows(&format!(
        "CREATE EXTERNAL TABLE u LIKE PARQUET '{}' STORED AS PARQUET LOCATION '{folder}'",
        file[0]
    ));
    assert_eq!(warehouse.rows("SELECT note, price FROM u"), ["y 2.50"]);
    let error = warehouse.error(&format!("CREATE TABLE v LIKE PARQUET '{folder}/none'"));
    assert!(error.contains("k=2/none") && error.contains("line 1, column 29"), "{error}");
}

#[test]
fn a_table_takes_its_columns_from_an_orc_file() {
    let warehouse = Warehouse::new();
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/../storage/fixtures/columnar/bounds.orc");
    warehouse.rows(&format!("CREATE TABLE t LIKE ORC '{file}'"));
    let columns = warehouse.run("DESCRIBE t").unwrap();
    assert_eq!(columns[4], ["e", "decimal(3,2)", "Inferred from ORC file."]);
}

#[test]
fn show_create_table_makes_the_same_table_again() {
    let warehouse = Warehouse::new();
    warehouse.rows(
        r"CREATE TABLE `select` (`a``b` ARRAY<STRUCT<`é f`: CHAR(2)>> COMMENT '\\\'\n', c INT)
          PARTITIONED BY (`1` DATE) SORT BY (c) COMMENT '); --'
          ROW FORMAT DELIMITED FIELDS TERMINATED BY '-2' ESCAPED BY '\\' LINES TERMINATED BY '\0'
          TBLPROPERTIES ('it\'s' = '\\N')",
    );
    let definition = || stored_table(&warehouse, "select");
    let (before, sql) = (definition(), warehouse.rows("SHOW CREATE TABLE `select`"));
    warehouse.rows("DROP TABLE `select`");
    warehouse.rows(&sql[0]);
    assert_eq!(definition(), before);
}

#[test]
fn the_detailed_description_has_hives_layout() {
    let warehouse = Warehouse::new();
    warehouse
        .rows("CREATE EXTERNAL TABLE t (a INT COMMENT 'c') PARTITIONED BY (k INT) SORT BY (a)");
    let rows = warehouse.run("DESCRIBE FORMATTED t").unwrap();
    let lines: Vec<_> = rows.iter().map(|cells| cells.join("|")).collect();
    let blank = "(empty)|NULL|NULL";
    let header = "# col_name            |data_type           |comment             ";
    let partitions = "# Partition Information|NULL|NULL";
    let details = "# Detailed Table Information|NULL|NULL";
    assert_eq!(
        lines[..10],
        [header, blank, "a|int|c", blank, partitions, header, blank, "k|int|NULL", blank, details]
    );
    let expected = [
        "Table Type:         |EXTERNAL_TABLE      |NULL",
        "Table Parameters:|NULL|NULL",
        "(empty)|EXTERNAL            |TRUE                ",
        "(empty)|sort.columns        |a                   ",
        "(empty)|sort.order          |LEXICAL             ",
        blank,
        "# Storage Information|NULL|NULL",
    ];
    assert!(lines.windows(expected.len()).any(|window| window == expected), "{lines:#?}");
}

const CSV: &str = "org.apache.hadoop.hive.serde2.OpenCSVSerde";
const BINARY_COLUMNS: &str = "org.apache.hadoop.hive.serde2.columnar.LazyBinaryColumnarSerDe";

fn stored_table(warehouse: &Warehouse, name: &str) -> Table {
    let name = TableName { database: "default".into(), table: name.into() };
    let table = warehouse.runtime.block_on(warehouse.engine.catalog().table(&name));
    Table { created_unix_seconds: 0, ..(*table.unwrap().unwrap()).clone() }
}

#[test]
fn every_format_is_declared_and_shown() {
    let warehouse = Warehouse::new();
    let piped = || TextFormat { field_delimiter: b'|', ..TextFormat::default() };
    let pipes = "ROW FORMAT DELIMITED FIELDS TERMINATED BY '|'";
    let classes = "INPUTFORMAT 'org.apache.hadoop.mapred.TextInputFormat' \
                   OUTPUTFORMAT 'org.apache.hadoop.hive.ql.io.HiveIgnoreKeyTextOutputFormat'";
    let json = "org.apache.hive.hcatalog.data.JsonSerDe";
    for (clauses, format) in [
        ("STORED AS ORC".to_owned(), FileFormat::Orc),
        ("STORED AS AVRO".to_owned(), FileFormat::Avro),
        ("STORED AS JSONFILE".to_owned(), FileFormat::Json),
        (format!("{pipes} STORED AS SEQUENCEFILE"), FileFormat::Sequence(piped())),
        (format!("{pipes} STORED AS RCFILE"), FileFormat::RcText(piped())),
        (format!("{pipes} STORED AS {classes}"), FileFormat::Text(piped())),
        (format!("ROW FORMAT SERDE '{json}' STORED AS {classes}"), FileFormat::Json),
        (
            format!("ROW FORMAT SERDE '{CSV}' WITH SERDEPROPERTIES ('quoteChar'='~')"),
            FileFormat::Csv,
        ),
        (format!("ROW FORMAT SERDE '{BINARY_COLUMNS}' STORED AS RCFILE"), FileFormat::RcBinary),
    ] {
        warehouse.rows(&format!("CREATE TABLE t (a INT) {clauses}"));
        let (before, sql) = (stored_table(&warehouse, "t"), warehouse.rows("SHOW CREATE TABLE t"));
        assert_eq!(before.layout.format, format);
        warehouse.rows("DROP TABLE t");
        warehouse.rows(&sql[0]);
        assert_eq!(stored_table(&warehouse, "t"), before);
        warehouse.rows("DROP TABLE t");
    }
    for (clauses, cause) in [
        ("STORED AS ICEBERG".to_owned(), "ICEBERG is not supported"),
        ("ROW FORMAT SERDE 'a.RegexSerDe'".to_owned(), "'a.RegexSerDe' is not supported"),
        (format!("ROW FORMAT SERDE '{CSV}' STORED AS ORC"), "with STORED AS ORC"),
        ("STORED AS INPUTFORMAT 'a.In' OUTPUTFORMAT 'a.Out'".to_owned(), "'a.Out' is not"),
    ] {
        let error = warehouse.error(&format!("CREATE TABLE t (a INT) {clauses}"));
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn partitions_are_shown_with_their_own_formats() {
    let warehouse = Warehouse::new();
    warehouse
        .rows(&format!("CREATE TABLE t (a INT) PARTITIONED BY (k INT) ROW FORMAT SERDE '{CSV}'"));
    warehouse.rows("ALTER TABLE t ADD PARTITION (k = 1) SET FILEFORMAT TEXTFILE");
    warehouse.rows("ALTER TABLE t ADD PARTITION (k = 2) SET FILEFORMAT RCFILE");
    warehouse.rows(&format!("ALTER TABLE t PARTITION (k = 2) SET SERDE '{BINARY_COLUMNS}'"));
    let before = stored_table(&warehouse, "t");
    assert_eq!(before.partitions[1].layout.format, FileFormat::RcBinary);
    let script = warehouse.rows("SHOW CREATE TABLE t WITH STATS").remove(0);
    warehouse.rows("DROP TABLE t");
    script.split(";\n").for_each(|statement| _ = warehouse.rows(statement));
    assert_eq!(stored_table(&warehouse, "t"), before);
}

#[test]
fn a_format_that_is_only_read_refuses_even_an_empty_write() {
    let warehouse = Warehouse::new();
    warehouse.rows("CREATE TABLE t (a INT) PARTITIONED BY (k INT) STORED AS ORC");
    warehouse.rows("ALTER TABLE t ADD PARTITION (k = 1) SET FILEFORMAT PARQUET");
    warehouse.rows("ALTER TABLE t ADD PARTITION (k = 2) SET FILEFORMAT AVRO");
    warehouse.rows("INSERT INTO t PARTITION (k = 1) VALUES (7)");
    for (sql, format) in [
        ("INSERT OVERWRITE t PARTITION (k = 2) SELECT 1 LIMIT 0", "AVRO"),
        ("INSERT INTO t PARTITION (k = 3) SELECT 1 LIMIT 0", "ORC"),
        ("INSERT INTO t PARTITION (k) SELECT 1, 3 LIMIT 0", "ORC"),
        ("CREATE TABLE u STORED AS JSONFILE AS SELECT 1 AS a LIMIT 0", "JSONFILE"),
    ] {
        let error = warehouse.error(sql);
        assert!(error.contains(&format!("{format} is only read")), "{error}");
    }
    assert_eq!(warehouse.rows("SHOW TABLES"), ["t"]);
}

#[test]
fn an_avro_table_takes_its_columns_from_its_schema() {
    let warehouse = Warehouse::new();
    let record = |fields: &str| format!(r#"{{"type":"record","name":"n.R","fields":[{fields}]}}"#);
    let create = |name: &str, key: &str, value: &str| {
        format!("CREATE TABLE {name} STORED AS AVRO TBLPROPERTIES ('avro.schema.{key}'='{value}')")
    };
    let schema = record(
        r#"{"name":"Id","type":["null","long"],"doc":"key"},
           {"name":"price","type":{"type":"fixed","name":"P","size":4,"logicalType":"decimal","precision":9,"scale":2}},
           {"name":"more","type":{"type":"map","values":{"type":"array","items":"n.P"}}}"#,
    );
    let file = warehouse.folder().join("schema.avsc");
    std::fs::write(&file, &schema).unwrap();
    warehouse.rows(&create("t", "literal", &schema));
    warehouse.rows(&create("u", "url", file.to_str().unwrap()));
    for name in ["t", "u"] {
        let sql = warehouse.rows(&format!("SHOW CREATE TABLE {name}")).remove(0);
        let columns = "id BIGINT COMMENT 'key',\n  price DECIMAL(9,2),\n  more MAP<STRING,ARRAY<DECIMAL(9,2)>>";
        assert!(sql.contains(columns), "{sql}");
    }
    for (ty, cause) in
        [(r#""R""#, "refers to itself"), (r#"["int","long"]"#, "union"), (r#""x""#, "x is not")]
    {
        let schema = record(&format!(r#"{{"name":"a","type":{ty}}}"#));
        let error = warehouse.error(&create("v", "literal", &schema));
        assert!(error.contains(cause), "{error}");
    }
}
