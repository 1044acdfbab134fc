use std::collections::BTreeMap;
use std::sync::Arc;

use nyala_state::StateStore;
use nyala_types::{Field, Type, Value};
use sqlx::Executor;
use tempfile::TempDir;
use tokio::task::JoinSet;

use super::*;

fn column(name: &str, ty: Type) -> Column {
    Column { name: name.to_owned(), ty, comment: None }
}

/// `default.t`, with one data column and the keys `k0`, `k1` and so on.
pub(crate) fn table_with_keys(keys: &[Type]) -> Table {
    let key_columns = keys.iter().enumerate().map(|(n, ty)| column(&format!("k{n}"), ty.clone()));
    Table {
        name: TableName { database: "default".to_owned(), table: "t".to_owned() },
        columns: [column("x", Type::Int)].into_iter().chain(key_columns).collect(),
        partition_key_count: keys.len(),
        layout: parquet_in("file:///w/t"),
        ..Table::default()
    }
}

fn parquet_in(location: &str) -> Layout {
    Layout { location: location.to_owned(), format: FileFormat::Parquet, ..Layout::default() }
}

/// Each call stands for another process.
async fn open(folder: &TempDir) -> (StateStore, Arc<Catalog>) {
    let url = format!("sqlite://{}/state.db", folder.path().display());
    let state = StateStore::open(&url).await.unwrap();
    (state.clone(), Catalog::open(state, "file:///w").await.unwrap())
}

async fn add_partition(catalog: &Catalog, value: Value) -> Result<()> {
    let add = |table: &mut Table| {
        table.partitions.push(table.new_partition(vec![value.clone()]));
        Ok(())
    };
    catalog.update_table(&table_with_keys(&[]).name, add).await
}

async fn partition_names(catalog: &Catalog) -> Vec<String> {
    let table = catalog.table(&table_with_keys(&[]).name).await.unwrap().unwrap();
    table.partitions.iter().map(|partition| table.partition_name(&partition.values)).collect()
}

#[tokio::test]
async fn databases_hold_their_tables() {
    let folder = TempDir::new().unwrap();
    let (_, catalog) = open(&folder).await;
    assert!(matches!(catalog.drop_database("default").await, Err(Error::DefaultDatabase)));

    let mut table = table_with_keys(&[]);
    table.name.database = "a".to_owned();
    assert!(matches!(catalog.create_table(table.clone()).await, Err(Error::NoSuchDatabase(_))));
    let location = catalog.database_location("a");
    let database = Database { name: "a".into(), location, ..Database::default() };
    catalog.create_database(database.clone()).await.unwrap();
    assert_eq!(catalog.database("a").await.unwrap().as_ref(), Some(&database));
    assert!(matches!(catalog.create_database(database).await, Err(Error::DatabaseExists(_))));
    assert_eq!(catalog.database_names().await.unwrap(), ["a", "default"]);

    catalog.create_table(table.clone()).await.unwrap();
    assert!(matches!(catalog.create_table(table.clone()).await, Err(Error::TableExists(_))));
    assert!(matches!(catalog.drop_database("a").await, Err(Error::DatabaseNotEmpty(_))));
    catalog.drop_table(&table.name).await.unwrap();
    assert!(matches!(catalog.drop_table(&table.name).await, Err(Error::NoSuchTable(_))));
    catalog.drop_database("a").await.unwrap();
    assert!(matches!(catalog.drop_database("a").await, Err(Error::NoSuchDatabase(_))));
}

#[tokio::test]
async fn the_cache_serves_a_table_until_another_process_changes_it() {
    let folder = TempDir::new().unwrap();
    let ((_, here), (_, there)) = (open(&folder).await, open(&folder).await);
    let name = table_with_keys(&[]).name;
    there.create_table(table_with_keys(&[Type::Int])).await.unwrap();
    let first = here.table(&name).await.unwrap().unwrap();
    assert!(Arc::ptr_eq(&first, &here.table(&name).await.unwrap().unwrap()));

    // The new table is at the same version as the cached one.
    there.drop_table(&name).await.unwrap();
    there.create_table(table_with_keys(&[Type::String])).await.unwrap();
    assert_eq!(*here.table(&name).await.unwrap().unwrap(), table_with_keys(&[Type::String]));

    add_partition(&there, Value::string("a/b")).await.unwrap();
    assert_eq!(partition_names(&here).await, ["k0=a%2Fb"]);

    let rename = |table: &mut Table| {
        table.name.table = "u".to_owned();
        Ok::<_, Error>(())
    };
    there.update_table(&name, rename).await.unwrap();
    assert_eq!(here.table(&name).await.unwrap(), None);
    assert_eq!(here.table_names("default").await.unwrap(), ["u"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_changes_all_take_effect() {
    let folder = TempDir::new().unwrap();
    let catalogs = [open(&folder).await.1, open(&folder).await.1];
    catalogs[0].create_table(table_with_keys(&[Type::Int])).await.unwrap();
    let mut changes = JoinSet::new();
    for n in 0..16 {
        let catalog = Arc::clone(&catalogs[n % 2]);
        changes.spawn(async move { add_partition(&catalog, Value::Int(n as i64)).await.unwrap() });
    }
    changes.join_all().await;
    let expected: Vec<_> = (0..16).map(|n| format!("k0={n}")).collect();
    assert_eq!(partition_names(&open(&folder).await.1).await, expected);
}

#[tokio::test]
async fn only_the_partitions_that_changed_are_written() {
    let folder = TempDir::new().unwrap();
    let (state, catalog) = open(&folder).await;
    let mut table = table_with_keys(&[Type::Int]);
    table.partitions = (0..3).map(|n| table.new_partition(vec![Value::Int(n)])).collect();
    catalog.create_table(table.clone()).await.unwrap();
    let log_writes = "CREATE TABLE written (name TEXT); \
        CREATE TRIGGER log BEFORE INSERT ON catalog_partitions \
        BEGIN INSERT INTO written VALUES (new.name); END";
    state.pool().execute(log_writes).await.unwrap();

    let change = |table: &mut Table| {
        table.partitions[2].row_count = Some(5);
        table.partitions[0] = table.new_partition(vec![Value::Null]);
        Ok::<_, Error>(())
    };
    catalog.update_table(&table.name, change).await.unwrap();
    let written: Vec<String> =
        sqlx::query_scalar("SELECT name FROM written").fetch_all(state.pool()).await.unwrap();
    assert_eq!(written, ["k0=__HIVE_DEFAULT_PARTITION__", "k0=2"]);
    change(&mut table).unwrap();
    assert_eq!(*open(&folder).await.1.table(&table.name).await.unwrap().unwrap(), table);
}

#[tokio::test]
async fn two_partitions_cannot_share_a_name() {
    let folder = TempDir::new().unwrap();
    let (_, catalog) = open(&folder).await;
    catalog.create_table(table_with_keys(&[Type::String])).await.unwrap();
    add_partition(&catalog, Value::string("")).await.unwrap();
    let twin = add_partition(&catalog, Value::Null).await;
    assert!(matches!(twin, Err(Error::PartitionExists { .. })));
}

#[tokio::test]
async fn incremental_statistics_last_as_long_as_their_partition_is_marked() {
    let folder = TempDir::new().unwrap();
    let (_, catalog) = open(&folder).await;
    let (id, table) = (TableId::random(), table_with_keys(&[Type::Int]));
    catalog.create_table_with_id(&id, table.clone()).await.unwrap();
    for key in 1..=3 {
        add_partition(&catalog, Value::Int(key)).await.unwrap();
    }
    let statistics = ColumnStatistics { true_count: Some(1), ..Default::default() };
    let column = SketchedColumn { ty: Type::Int, statistics, sketch: "00".into() };
    let files = FileSummary { count: 1, bytes: 2, newest_micros: 3 };
    let measured =
        PartitionStatistics { row_count: 4, files, columns: [("x".into(), column)].into() };
    let of_four = (1..=4).map(|key| (format!("k0={key}"), measured.clone())).collect();
    catalog.save_partition_statistics(&id, &of_four).await.unwrap();

    let change = |table: &mut Table| -> Result<()> {
        table.partitions[0].has_incremental_statistics = true;
        table.partitions[1].row_count = Some(0);
        table.partitions.pop();
        Ok(())
    };
    catalog.update_table(&table.name, change).await.unwrap();
    let kept = catalog.partition_statistics(&id).await.unwrap();
    assert_eq!(kept, [("k0=1".to_owned(), measured)].into());
}

#[test]
fn a_deeply_nested_type_reads_back() {
    let mut table = table_with_keys(&[]);
    table.columns[0].ty = (0..200).fold(Type::Int, |item, _| Type::Array(item.into()));
    assert_eq!(stored::decode_table(&table.name, &stored::encode_table(&table)).unwrap(), table);
}

/// Rows as release 0.1 wrote them. They must never be edited to suit the code.
const STORED_EXAMPLE: &str = r#"
INSERT INTO catalog_databases VALUES
  ('shop', '{"comment":"ours","location":"file:///w/shop.db","owner":"ann"}');
INSERT INTO catalog_tables VALUES ('1', 'shop', 't', 7, '{
  "kind": "external",
  "columns": [
    {"name": "m", "comment": "nested",
     "type": ["map", {"varchar": 9}, "array", {"struct": ["a", "b"]}, {"decimal": [9, 2]}, {"char": 3}]},
    {"name": "s", "comment": null,
     "type": [{"struct": ["", "", "", "", "", "", "", "", "", "", ""]}, "null", "boolean", "tinyint",
              "smallint", "int", "bigint", "float", "double", "binary", "date", "timestamp"]}],
  "partition_keys": [{"name": "k", "type": ["string"], "comment": null}],
  "sort_columns": ["s"],
  "location": "file:///w/t",
  "format": {"text": {"field_delimiter": 44, "line_delimiter": 10, "escape": 92}},
  "statistics": {"row_count": 3, "file_bytes": 40, "columns": {
    "a": {"distinct_count": 2, "null_count": 1, "min": {"bytes": [97, 255]}, "max": {"int": -1},
          "average_bytes": 1.5, "max_bytes": 2,
          "distribution": {"frequent": [[{"bytes": [97]}, 0.25]], "quantiles": [{"bytes": [98]}]}},
    "b": {"min": {"float_bits": 4609434218613702656}, "max": {"decimal": 100000000000000000000}},
    "c": {"min": {"date": 1}, "max": {"timestamp": 2}},
    "d": {"min": "null", "max": {"boolean": true}}}},
  "comment": "sales", "owner": "ann", "created_unix_seconds": 1, "properties": {"p": "q"}}');
INSERT INTO catalog_partitions VALUES
  ('1', 'k=a%2Fb', '{"location":"file:///elsewhere","format":"parquet","row_count":3}');
INSERT INTO catalog_tables VALUES ('2', 'shop', 'v', 1, '{
  "kind": {"view": {"sql": "SELECT 1", "database": "default"}}, "columns": [], "partition_keys": [],
  "sort_columns": [], "location": "", "format": "parquet", "owner": "ann",
  "created_unix_seconds": 1, "properties": {}}');
"#;

fn example_table() -> Table {
    use Type::*;
    let members =
        [Field::new("a", Decimal { precision: 9, scale: 2 }), Field::new("b", Char(3))].into();
    let map = Map(Varchar(9).into(), Array(Struct(members).into()).into());
    let scalars =
        [Null, Boolean, TinyInt, SmallInt, Int, BigInt, Float, Double, Binary, Date, Timestamp];
    let range =
        |min, max| ColumnStatistics { min: Some(min), max: Some(max), ..Default::default() };
    let full = ColumnStatistics {
        distinct_count: Some(2),
        null_count: Some(1),
        average_bytes: Some(1.5),
        max_bytes: Some(2),
        distribution: Some(Arc::new(Distribution {
            frequent: vec![(Value::string("a"), 0.25)],
            quantiles: vec![Value::string("b")],
        })),
        ..range(Value::string(b"a\xff"), Value::Int(-1))
    };
    let columns = BTreeMap::from([
        ("a".into(), full),
        ("b".into(), range(Value::Float(1.5), Value::Decimal(10_i128.pow(20)))),
        ("c".into(), range(Value::Date(1), Value::Timestamp(2))),
        ("d".into(), range(Value::Null, Value::Boolean(true))),
    ]);
    let text = TextFormat { field_delimiter: b',', line_delimiter: b'\n', escape: Some(b'\\') };
    Table {
        name: TableName { database: "shop".into(), table: "t".into() },
        kind: TableKind::External,
        columns: vec![
            Column { comment: Some("nested".into()), ..column("m", map) },
            column("s", Struct(scalars.map(|ty| Field::new("", ty)).into())),
            column("k", String),
        ],
        partition_key_count: 1,
        sort_columns: vec!["s".into()],
        layout: Layout {
            location: "file:///w/t".into(),
            format: FileFormat::Text(text),
            ..Layout::default()
        },
        partitions: vec![Partition {
            values: vec![Value::string("a/b")],
            layout: parquet_in("file:///elsewhere"),
            row_count: Some(3),
            ..Partition::default()
        }],
        statistics: ComputedStatistics { row_count: Some(3), file_bytes: 40, columns },
        comment: Some("sales".into()),
        owner: Owner::user("ann"),
        created_unix_seconds: 1,
        properties: BTreeMap::from([("p".into(), "q".into())]),
        ..Table::default()
    }
}

#[tokio::test]
async fn rows_of_the_first_release_are_read() {
    let folder = TempDir::new().unwrap();
    let (state, catalog) = open(&folder).await;
    state.pool().execute(STORED_EXAMPLE).await.unwrap();

    let database = catalog.database("shop").await.unwrap().unwrap();
    assert_eq!(
        (database.comment.unwrap(), database.location),
        ("ours".into(), "file:///w/shop.db".into())
    );
    let mut table = example_table();
    assert_eq!(*catalog.table(&table.name).await.unwrap().unwrap(), table);
    let view = TableName { database: "shop".into(), table: "v".into() };
    let kind = TableKind::View { sql: "SELECT 1".into(), database: "default".into() };
    assert_eq!(catalog.table(&view).await.unwrap().unwrap().kind, kind);

    table.name.table = "written_now".into();
    catalog.create_table(table.clone()).await.unwrap();
    assert_eq!(*catalog.table(&table.name).await.unwrap().unwrap(), table);
}
