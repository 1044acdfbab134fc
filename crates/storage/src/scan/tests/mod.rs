//! Scans of files that the tests write.

mod avro_files;
mod csv_and_json;
mod estimates;
mod filtering;
mod hive_files;
mod hive_parquet;
mod nested_files;
mod nested_random;
mod orc_files;
mod parquet_files;
mod sample_files;
mod text_files;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use datafusion_common::Result;
use datafusion_execution::memory_pool::{GreedyMemoryPool, MemoryPool};
use datafusion_physical_plan::{ExecutionPlan, collect};
use nyala_catalog::{Catalog, FileFormat, Layout, Table, TableKind, TableName};
use nyala_exec::QueryContext;
use nyala_expr::{Column, ColumnId, Expr};
use nyala_functions::{Comparison, Context};
use nyala_options::ReadOptions;
use nyala_state::StateStore;
use nyala_types::{Type, Value, text};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterPropertiesBuilder;
use tempfile::TempDir;

use crate::formats::FileWriter;
use crate::{ScanExec, ScanSpec, Snapshot, Storage, WriteOptions, normalize_location};

/// One table, with columns named `a`, `b`, `c` ...
struct Fixture {
    folder: TempDir,
    catalog: Arc<Catalog>,
    storage: Arc<Storage>,
    table: Table,
    query: Arc<QueryContext>,
    partitions: usize,
    batch_rows: usize,
    memory_bytes: usize,
}

struct Scanned {
    exec: Arc<ScanExec>,
    batches: Vec<RecordBatch>,
    types: Vec<Type>,
}

impl Fixture {
    async fn new(format: FileFormat, types: &[Type]) -> Self {
        let folder = TempDir::new().unwrap();
        let root = folder.path().to_str().unwrap();
        let state = StateStore::open(&format!("sqlite://{root}/state.db")).await.unwrap();
        let url = normalize_location(root).unwrap();
        let catalog = Catalog::open(state.clone(), &url).await.unwrap();
        let columns = types.iter().zip('a'..).map(|(ty, name)| nyala_catalog::Column {
            name: name.into(),
            ty: ty.clone(),
            comment: None,
        });
        let table = Table {
            name: TableName { database: "default".into(), table: "t".into() },
            kind: TableKind::External,
            columns: columns.collect(),
            layout: Layout { location: format!("{url}/t"), format, ..Layout::default() },
            ..Table::default()
        };
        catalog.create_table(table.clone()).await.unwrap();
        Self {
            storage: Storage::open(state, catalog.clone()).await.unwrap(),
            folder,
            catalog,
            table,
            query: Arc::new(QueryContext::new(Context::default())),
            partitions: 1,
            batch_rows: 100,
            memory_bytes: 1 << 30,
        }
    }

    fn put(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let path = self.folder.path().join("t").join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }

    /// The file that nyala makes of these columns.
    fn encode(&self, columns: &[ArrayRef]) -> crate::Result<Vec<u8>> {
        let mut writer = FileWriter::new(
            &self.table.layout.format,
            &self.table.clone().into(),
            &WriteOptions::default(),
        )?;
        writer.write(&batch_of(columns))?;
        Ok([writer.take_bytes(), writer.finish()?].concat())
    }

    fn column(&self, position: usize) -> Column {
        Column { id: ColumnId(position as u32), ty: self.table.columns[position].ty.clone() }
    }

    fn compare(&self, position: usize, comparison: Comparison, value: Value) -> Expr {
        let column = self.column(position);
        Expr::compare(comparison, column.expr(), Expr::literal(value, column.ty))
    }

    /// Reads every column.
    fn spec(&self) -> ScanSpec {
        let columns: Vec<_> =
            (0..self.table.columns.len()).map(|at| (self.column(at), at)).collect();
        let output = columns.iter().map(|(column, _)| column.id).collect();
        ScanSpec { columns, output, ..ScanSpec::default() }
    }

    fn spec_with(&self, change: impl FnOnce(&mut ReadOptions)) -> ScanSpec {
        let mut spec = self.spec();
        change(&mut spec.options);
        spec
    }

    async fn snapshot(&self) -> Arc<Snapshot> {
        if **self.catalog.table(&self.table.name).await.unwrap().as_ref().unwrap() != self.table {
            self.catalog.drop_table(&self.table.name).await.unwrap();
            self.catalog.create_table(self.table.clone()).await.unwrap();
        }
        let all = |table: &Table| (0..table.partitions.len()).collect();
        self.storage.snapshot(&self.table.name, &all).await.unwrap()
    }

    async fn scan(&self, spec: ScanSpec) -> Result<Scanned> {
        let output = spec.columns_at(&spec.slots_of(&spec.output)?);
        let types = output.into_iter().map(|column| column.ty).collect();
        let exec =
            ScanExec::new(self.storage.clone(), self.snapshot().await, spec, self.partitions);
        let exec = Arc::new(exec?);
        let pool = Arc::new(GreedyMemoryPool::new(self.memory_bytes));
        let batches =
            collect(exec.clone(), self.query.task_context(pool.clone(), self.batch_rows)).await?;
        assert_eq!(pool.reserved(), 0);
        Ok(Scanned { exec, batches, types })
    }

    async fn filter(&self, predicates: Vec<Expr>) -> Scanned {
        self.scan(ScanSpec { predicates, ..self.spec() }).await.unwrap()
    }

    async fn lines(&self) -> Vec<String> {
        self.filter(Vec::new()).await.lines()
    }

    async fn error(&self, spec: ScanSpec) -> String {
        self.scan(spec).await.err().expect("the scan should fail").to_string()
    }
}

impl Scanned {
    fn rows(&self) -> Vec<Vec<Value>> {
        self.batches.iter().flat_map(rows_of).collect()
    }

    fn lines(&self) -> Vec<String> {
        let line = |row: Vec<Value>| {
            let cells = row.iter().zip(&self.types).map(|(value, ty)| text::display(value, ty));
            cells.collect::<Vec<_>>().join("|")
        };
        self.rows().into_iter().map(line).collect()
    }

    fn metric(&self, name: &str) -> usize {
        self.exec.metrics().unwrap().sum_by_name(name).unwrap().as_usize()
    }
}

fn rows_of(batch: &RecordBatch) -> Vec<Vec<Value>> {
    let row = |row| batch.columns().iter().map(|array| Value::from_array(array, row)).collect();
    (0..batch.num_rows()).map(row).collect()
}

fn batch_of(columns: &[ArrayRef]) -> RecordBatch {
    let named = ('a'..).zip(columns).map(|(name, array)| (name.to_string(), array.clone(), true));
    RecordBatch::try_from_iter_with_nullable(named).unwrap()
}

/// The file that another program makes of these rows.
fn parquet_file(batch: &RecordBatch, properties: WriterPropertiesBuilder) -> Vec<u8> {
    let mut writer =
        ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap()
}

fn decimal(precision: u8, scale: u8) -> Type {
    Type::Decimal { precision, scale }
}

/// Every scalar type, each with its extremes and a NULL.
fn extremes() -> (Vec<Type>, Vec<ArrayRef>) {
    let digits =
        |precision| [1 - 10_i128.pow(precision), 10_i128.pow(precision) - 1].map(Value::Decimal);
    let times = nyala_functions::parse::TIMESTAMP_RANGE;
    let mut cases = vec![
        (Type::Boolean, [false, true].map(Value::Boolean)),
        (Type::TinyInt, [-128, 127].map(Value::Int)),
        (Type::SmallInt, [-32_768, 32_767].map(Value::Int)),
        (Type::Int, [i32::MIN.into(), i32::MAX.into()].map(Value::Int)),
        (Type::BigInt, [i64::MIN, i64::MAX].map(Value::Int)),
        (Type::Float, [f32::MIN.into(), f64::INFINITY].map(Value::Float)),
        (Type::Double, [f64::NAN, f64::MIN_POSITIVE].map(Value::Float)),
        (Type::String, [&b"a\xff"[..], b"longer than a view can hold"].map(Value::string)),
        (Type::Varchar(3), ["", "abc"].map(Value::string)),
        (Type::Char(3), ["a  ", "abc"].map(Value::string)),
        (Type::Binary, [&b""[..], b"\0\n\x01\xff"].map(Value::string)),
        (Type::Date, [-719_162, 2_932_896].map(Value::Date)),
        (Type::Timestamp, [*times.start(), *times.end()].map(Value::Timestamp)),
    ];
    cases.extend([1, 9, 10, 18, 19, 26, 38].map(|p| (decimal(p, 1), digits(p.into()))));
    let columns = cases.iter().map(|(ty, [low, high])| ty.array_of([low, &Value::Null, high]));
    (cases.iter().map(|(ty, _)| ty.clone()).collect(), columns.collect())
}

#[tokio::test]
async fn every_type_survives_every_format() {
    let (types, columns) = extremes();
    for format in [FileFormat::Parquet, FileFormat::default()] {
        let fixture = Fixture::new(format, &types).await;
        fixture.put("data", fixture.encode(&columns).unwrap());
        assert_eq!(fixture.filter(Vec::new()).await.rows(), rows_of(&batch_of(&columns)));
        assert_eq!(fixture.query.functions.warnings(), [""; 0]);
    }
}
