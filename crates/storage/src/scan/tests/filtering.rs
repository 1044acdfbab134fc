//! Predicates, runtime filters, pruning, limits and the sharing of work.

use arrow::array::{Array, AsArray, BinaryViewArray, BooleanArray, Float64Array, Int64Array};
use arrow::compute::filter_record_batch;
use nyala_catalog::Partition;
use nyala_exec::{RuntimeFilter, RuntimeFilterId};
use nyala_expr::{Evaluator, Op};
use nyala_functions::Comparison::*;
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterVersion};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::*;

const ROWS: usize = 1500;

fn random_value(ty: &Type, near: i64, spread: i64, random: &mut StdRng) -> Value {
    let number = near + random.random_range(-spread..=spread);
    match ty {
        Type::Boolean => Value::Boolean(number > 0),
        Type::Double if random.random_ratio(1, 50) => Value::Float(f64::NAN),
        Type::Double => Value::Float(number as f64 / 2.0),
        Type::Decimal { .. } => Value::Decimal(number.into()),
        Type::String => Value::string(format!("{number:04}{}", "é".repeat(number as usize % 8))),
        Type::Date => Value::Date(number as i32),
        _ => Value::Int(number),
    }
}

/// Columns differ in how sorted they are, and in how many values and NULLs they have.
fn random_column(ty: &Type, random: &mut StdRng) -> ArrayRef {
    let (slope, spread) = *[(0, 2), (0, 300), (1, 0), (1, 20)].choose(random).unwrap();
    let null_share = *[0.0, 0.0, 0.05, 0.9].choose(random).unwrap();
    let gap = random.random_range(0..ROWS * 2);
    let values = (0..ROWS).map(|row| match random.random_bool(null_share) {
        is_null if is_null || (gap..gap + 400).contains(&row) => Value::Null,
        _ => random_value(ty, slope * (row as i64 / 3 - 250), spread, random),
    });
    ty.array_of(&values.collect::<Vec<_>>())
}

fn random_predicate(fixture: &Fixture, depth: u32, random: &mut StdRng) -> Expr {
    let mut operand = fixture.column(random.random_range(0..fixture.table.columns.len())).expr();
    if operand.ty.exact_digits().is_some() && random.random_ratio(1, 4) {
        operand = operand.cast([Type::Double, decimal(30, 4)].choose(random).unwrap());
    }
    let ty = operand.ty.clone();
    let literal = |random: &mut StdRng| match *[0, 2, 2, 300, 300, 300, 300].choose(random).unwrap()
    {
        0 => Expr::null(ty.clone()),
        spread => Expr::literal(random_value(&ty, 0, spread, random), ty.clone()),
    };
    let inner = |random: &mut StdRng| random_predicate(fixture, depth - 1, random);
    match random.random_range(0..if depth == 0 { 7 } else { 11 }) {
        0 => operand.null_test(),
        1 => Expr::new(Op::In, vec![operand, literal(random), literal(random)], Type::Boolean),
        2 | 3 if ty == Type::String => {
            let pattern = ["00%", "01_1%", "-%é", "%2", "0002éé"].choose(random).unwrap();
            let pattern = Expr::literal(Value::string(pattern), Type::String);
            Expr::call("like", vec![operand, pattern], Type::Boolean)
        }
        7 => Expr::and(vec![inner(random), inner(random)]),
        8 => Expr::or(vec![inner(random), inner(random)]),
        9 | 10 => inner(random).negated(),
        _ => {
            let all = [
                Equal,
                NotEqual,
                Less,
                LessOrEqual,
                Greater,
                GreaterOrEqual,
                Distinct,
                NotDistinct,
            ];
            Expr::compare(*all.choose(random).unwrap(), operand, literal(random))
        }
    }
}

fn small_pages() -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_max_row_group_row_count(Some(350))
        .set_data_page_row_count_limit(64)
        .set_write_batch_size(64)
}

#[tokio::test]
async fn a_scan_gives_the_rows_that_its_predicates_select() {
    use Type::{BigInt, Boolean, Date, Double, Int};
    let types = [Int, BigInt, Double, Type::String, decimal(9, 2), decimal(24, 2), Date, Boolean];
    let mut fixture = Fixture::new(FileFormat::Parquet, &types).await;
    let layouts = [
        Some(small_pages().set_compression(Compression::SNAPPY)),
        Some(small_pages().set_dictionary_enabled(false).set_statistics_truncate_length(Some(3))),
        Some(small_pages().set_dictionary_page_size_limit(300).set_bloom_filter_enabled(true)),
        Some(
            small_pages()
                .set_writer_version(WriterVersion::PARQUET_2_0)
                .set_compression(Compression::SNAPPY),
        ),
        Some(
            small_pages()
                .set_writer_version(WriterVersion::PARQUET_2_0)
                .set_dictionary_enabled(false)
                .set_column_encoding("c".into(), Encoding::BYTE_STREAM_SPLIT),
        ),
        Some(WriterProperties::builder().set_statistics_enabled(EnabledStatistics::None)),
        None,
    ];
    let random = &mut StdRng::seed_from_u64(7);
    let mut row_groups_pruned = 0;
    for (index, layout) in layouts.into_iter().enumerate() {
        let columns: Vec<_> = types.iter().map(|ty| random_column(ty, random)).collect();
        let batch = batch_of(&columns);
        if let Some(properties) = layout {
            fixture.put("data", parquet_file(&batch, properties));
        } else {
            fixture.table.layout.format = FileFormat::default();
            fixture.put("data", fixture.encode(&columns).unwrap());
        }
        for _ in 0..60 {
            fixture.batch_rows = *[30, 100, 1000].choose(random).unwrap();
            let terms =
                (0..random.random_range(1..4)).map(|_| random_predicate(&fixture, 2, random));
            let terms: Vec<_> = terms.collect();
            let all = Evaluator::new(
                &Expr::and(terms.clone()),
                &fixture.spec().output,
                &Context::default(),
            );
            let selected = BooleanArray::from(all.unwrap().select(&batch).unwrap());
            let expected = rows_of(&filter_record_batch(&batch, &selected).unwrap());
            let scanned = fixture.filter(terms.clone()).await;
            assert!(scanned.rows() == expected, "layout {index}: {terms:?}");
            row_groups_pruned += scanned.metric("row_groups_pruned");
        }
    }
    assert!(row_groups_pruned > 100);
}

/// `a` counts from 0, `b` is `a % 10` doubled, and `c` is long; there are 10 row groups.
async fn counting_table(rows: i64) -> Fixture {
    let fixture =
        Fixture::new(FileFormat::Parquet, &[Type::BigInt, Type::BigInt, Type::String]).await;
    let columns: [ArrayRef; 3] = [
        Arc::new(Int64Array::from_iter_values(0..rows)),
        Arc::new(Int64Array::from_iter_values((0..rows).map(|row| row % 10 * 2))),
        Arc::new(BinaryViewArray::from_iter_values((0..rows).map(|row| format!("{row:0100}")))),
    ];
    let properties =
        WriterProperties::builder().set_max_row_group_row_count(Some(rows as usize / 10));
    fixture.put("data", parquet_file(&batch_of(&columns), properties));
    fixture
}

fn publish(fixture: &Fixture, position: usize, keys: impl IntoIterator<Item = i64>) -> ScanSpec {
    let id = RuntimeFilterId(position as u32);
    fixture
        .query
        .runtime_filters
        .publish(id, RuntimeFilter::from_keys(&Int64Array::from_iter_values(keys)));
    ScanSpec { runtime_filters: vec![(id, fixture.column(position).expr())], ..fixture.spec() }
}

#[tokio::test]
async fn row_groups_are_pruned_by_predicates_and_runtime_filters() {
    let fixture = counting_table(1000).await;
    let as_double = fixture.column(0).expr().cast(&Type::Double);
    let prefix = Expr::literal(Value::string(format!("{:098}%", 3)), Type::String);
    let cases = [
        (fixture.compare(0, Less, Value::Int(200)), 200, 8),
        (
            Expr::compare(Greater, as_double, Expr::literal(Value::Float(899.5), Type::Double)),
            100,
            9,
        ),
        (fixture.column(1).expr().null_test(), 0, 10),
        // The statistics are cut off before the digits that tell the row groups apart.
        (Expr::call("like", vec![fixture.column(2).expr(), prefix], Type::Boolean), 100, 0),
    ];
    for (predicate, rows, pruned) in cases {
        let scanned = fixture.filter(vec![predicate]).await;
        assert_eq!((scanned.rows().len(), scanned.metric("row_groups_pruned")), (rows, pruned));
    }
    let scanned = fixture.scan(publish(&fixture, 0, [150, 250])).await.unwrap();
    assert_eq!(scanned.rows().len(), 2);
    assert_eq!(scanned.metric("row_groups_read"), 2);
    assert_eq!(scanned.metric("rows_rejected_by_runtime_filters"), 198);
    assert_eq!(fixture.query.progress.get(), (50, 50));
}

/// `a` counts in tens, and `b` is its text, in an order that leaves bounds nothing to rule out.
async fn indexed_table() -> Fixture {
    let fixture = Fixture::new(FileFormat::Parquet, &[Type::BigInt, Type::String]).await;
    let columns: [ArrayRef; 2] = [
        Arc::new(Int64Array::from_iter_values((0..700).map(|row| row * 10))),
        Arc::new(BinaryViewArray::from_iter_values(
            (0..700).map(|row| format!("{}:{row}", row % 9)),
        )),
    ];
    fixture.put(
        "data",
        parquet_file(&batch_of(&columns), small_pages().set_bloom_filter_enabled(true)),
    );
    fixture
}

#[tokio::test]
async fn pages_are_skipped_by_their_bounds() {
    let fixture = indexed_table().await;
    let mut spec = publish(&fixture, 0, [10, 3000, 3010]);
    for (ignores_page_indexes, rows_read) in [(false, 128), (true, 350)] {
        spec.options.ignores_page_indexes = ignores_page_indexes;
        let scanned = fixture.scan(spec.clone()).await.unwrap();
        assert_eq!(scanned.lines(), ["10|1:1", "3000|3:300", "3010|4:301"]);
        assert_eq!(scanned.metric("rows_read"), rows_read);
    }
    let scanned = fixture.filter(vec![fixture.compare(0, Greater, Value::Int(6980))]).await;
    assert_eq!((scanned.lines(), scanned.metric("rows_read")), (vec!["6990|6:699".to_owned()], 30));
}

#[tokio::test]
async fn row_groups_are_skipped_by_their_bloom_filters() {
    let fixture = indexed_table().await;
    let predicates = vec![fixture.compare(1, Equal, Value::string("4:400"))];
    let mut spec = ScanSpec { predicates, ..fixture.spec() };
    for (ignores_bloom_filters, row_groups_read) in [(false, 1), (true, 2)] {
        spec.options.ignores_bloom_filters = ignores_bloom_filters;
        let scanned = fixture.scan(spec.clone()).await.unwrap();
        assert_eq!(scanned.lines(), ["4000|4:400"]);
        assert_eq!(scanned.metric("row_groups_read"), row_groups_read);
    }
    let scanned = fixture.scan(publish(&fixture, 0, [15, 5000])).await.unwrap();
    assert_eq!((scanned.rows().len(), scanned.metric("row_groups_read")), (1, 1));
}

#[tokio::test]
async fn nan_is_not_hidden_by_bounds() {
    let fixture = Fixture::new(FileFormat::Parquet, &[Type::Double]).await;
    fixture
        .put("data", fixture.encode(&[Arc::new(Float64Array::from(vec![1.0, f64::NAN]))]).unwrap());
    let one = |comparison| fixture.compare(0, comparison, Value::Float(1.0));
    assert_eq!(fixture.filter(vec![one(NotEqual)]).await.lines(), ["nan"]);
    assert_eq!(fixture.filter(vec![one(LessOrEqual).negated()]).await.lines(), ["nan"]);
    assert_eq!(fixture.filter(vec![one(Equal)]).await.lines(), ["1"]);
}

#[tokio::test]
async fn columns_that_no_row_needs_are_not_fetched() {
    let fixture = counting_table(1000).await;
    let count = fixture.scan(ScanSpec::default()).await.unwrap();
    assert_eq!((count.rows().len(), count.metric("bytes_read")), (1000, 0));

    let only_b =
        fixture.scan(ScanSpec { output: vec![ColumnId(1)], ..fixture.spec() }).await.unwrap();
    let predicates = vec![fixture.compare(1, Equal, Value::Int(5))];
    let spec = fixture.spec_with(|options| options.ignores_page_indexes = true);
    let none = fixture.scan(ScanSpec { predicates, ..spec }).await.unwrap();
    assert_eq!((none.rows().len(), none.metric("row_groups_read")), (0, 10));
    assert_eq!(none.metric("bytes_read"), only_b.metric("bytes_read"));
}

#[tokio::test]
async fn sparse_survivors_fill_batches_and_pin_no_pages() {
    let fixture = counting_table(10_000).await;
    let scanned = fixture.scan(publish(&fixture, 0, (0..10_000).step_by(40))).await.unwrap();
    assert_eq!(Vec::from_iter(scanned.batches.iter().map(RecordBatch::num_rows)), [100, 100, 50]);
    for batch in scanned.batches.iter().chain(&fixture.filter(Vec::new()).await.batches) {
        assert!(batch.column(2).as_binary_view().get_buffer_memory_size() < 50_000);
    }
}

#[tokio::test]
async fn a_runtime_filter_that_rejects_little_rests() {
    // Each stream judges the filter by itself, so there must be enough rows for all of them.
    let fixture = counting_table(40_000).await;
    let scanned =
        fixture.scan(publish(&fixture, 0, (0..40_000).filter(|key| key % 100 != 50))).await;
    let rejected = scanned.unwrap().metric("rows_rejected_by_runtime_filters");
    assert!((40..400).contains(&rejected), "{rejected}");
}

#[tokio::test]
async fn a_predicate_that_can_fail_sees_only_rows_that_passed_the_others() {
    let fixture = Fixture::new(FileFormat::Parquet, &[Type::String]).await;
    let texts = BinaryViewArray::from_iter_values(["1970-01-02", "junk"].repeat(500));
    fixture.put("data", fixture.encode(&[Arc::new(texts)]).unwrap());
    let date = fixture.column(0).expr().cast(&Type::Date);
    let is_second = Expr::compare(Equal, date, Expr::literal(Value::Date(1), Type::Date));
    let guard = fixture.compare(0, NotEqual, Value::string("junk"));
    assert_eq!(fixture.filter(vec![guard, is_second.clone()]).await.rows().len(), 500);
    assert!(
        fixture.scan(ScanSpec { predicates: vec![is_second], ..fixture.spec() }).await.is_err()
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn partitions_share_the_ranges_and_the_limit() {
    let mut fixture = counting_table(1000).await;
    fixture.put("copy", std::fs::read(fixture.folder.path().join("t/data")).unwrap());
    fixture.partitions = 5;
    let rows = fixture.filter(Vec::new()).await.rows();
    let mut numbers: Vec<_> = rows.iter().filter_map(|row| row[0].as_int()).collect();
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter((0..2000).map(|row| row / 2)));
    assert_eq!(fixture.query.progress.get(), (20, 20));
    for limit in [0, 1, 250] {
        let scanned =
            fixture.scan(ScanSpec { limit: Some(limit), ..fixture.spec() }).await.unwrap();
        assert_eq!(scanned.rows().len(), limit);
        assert!(scanned.metric("rows_read") < 1000);
    }
}

#[tokio::test]
async fn runtime_filters_prune_partitions_before_their_files_are_opened() {
    let mut fixture = Fixture::new(FileFormat::default(), &[Type::String, Type::BigInt]).await;
    fixture.table.partition_key_count = 1;
    for (key, format) in
        [(1, FileFormat::default()), (2, FileFormat::Parquet), (3, FileFormat::default())]
    {
        let layout = Layout {
            location: format!("{}/b={key}", fixture.table.layout.location),
            format,
            ..Layout::default()
        };
        fixture.table.partitions.push(Partition {
            values: vec![Value::Int(key)],
            layout,
            ..Partition::default()
        });
        fixture.put(&format!("b={key}/data"), "text\n");
    }
    let scanned = fixture.scan(publish(&fixture, 1, [1, 3])).await.unwrap();
    assert_eq!(scanned.lines(), ["text|1", "text|3"]);
    assert_eq!(scanned.metric("files_pruned"), 1);
}

#[tokio::test]
async fn a_row_group_that_is_larger_than_the_memory_is_read_in_pieces() {
    const ROWS: usize = 40_000;
    let types = [Type::BigInt, Type::Double, Type::String];
    let mut fixture = Fixture::new(FileFormat::Parquet, &types).await;
    (fixture.memory_bytes, fixture.partitions) = (150_000, 3);
    let random = &mut StdRng::seed_from_u64(3);
    let column = |ty: &Type| {
        let values = (0..ROWS).map(|row| match random.random_bool(0.1) {
            true => Value::Null,
            // Longer ones would fill this memory with the buffers of the output.
            false if *ty == Type::String => Value::string(format!("{:04}", row / 10)),
            false => random_value(ty, row as i64 / 20 - 1000, 200, random),
        });
        ty.array_of(&values.collect::<Vec<_>>())
    };
    let batch = batch_of(&Vec::from_iter(types.iter().map(column)));
    let whole = |page_rows| {
        (small_pages().set_max_row_group_row_count(None).set_dictionary_page_size_limit(3000))
            .set_data_page_row_count_limit(page_rows)
    };
    let filtered = |fixture: &Fixture, predicates| ScanSpec {
        predicates,
        chunk_bytes: vec![200_000; 3],
        ..fixture.spec()
    };
    for properties in [
        whole(64).set_compression(Compression::SNAPPY).set_write_page_header_statistics(true),
        whole(1000).set_compression(Compression::ZSTD(Default::default())),
        whole(300).set_writer_version(WriterVersion::PARQUET_2_0),
        whole(1000).set_dictionary_enabled(false).set_statistics_enabled(EnabledStatistics::None),
    ] {
        fixture.put("data", parquet_file(&batch, properties));
        let all = fixture.scan(filtered(&fixture, Vec::new())).await.unwrap();
        assert!(all.rows() == rows_of(&batch));
        assert!(all.metric("bytes_read") > fixture.memory_bytes);
        for _ in 0..8 {
            let term = random_predicate(&fixture, 1, random);
            let test = Evaluator::new(&term, &fixture.spec().output, &Context::default()).unwrap();
            let selected = BooleanArray::from(test.select(&batch).unwrap());
            let expected = rows_of(&filter_record_batch(&batch, &selected).unwrap());
            let scanned = fixture.scan(filtered(&fixture, vec![term.clone()])).await.unwrap();
            assert!(scanned.rows() == expected, "{term:?}");
        }
    }
}

#[tokio::test]
async fn buffers_count_against_the_memory_limit() {
    let mut fixture = counting_table(1000).await;
    fixture.memory_bytes = 5000;
    assert!(fixture.error(fixture.spec()).await.contains("scan of default.t"));
}

#[tokio::test]
async fn statistics_come_from_footers_and_dictionaries() {
    let fixture = counting_table(1000).await;
    let statistics = fixture.storage.statistics(&*fixture.snapshot().await).await.unwrap();
    assert_eq!(statistics.row_count, 1000);
    let [a, b, c] = ["a", "b", "c"].map(|name| &statistics.columns[name]);
    assert_eq!([a, b, c].map(|column| column.distinct_count), [1000, 10, 1000].map(Some));
    assert_eq!((&a.min, &a.max), (&Some(Value::Int(0)), &Some(Value::Int(999))));
    assert_eq!((b.null_count, c.average_bytes), (Some(0), Some(100.0)));

    // Each row group has a fifth of the values, which lie far apart.
    let random = &mut StdRng::seed_from_u64(1);
    let keys = (0..50_000).map(|_| random.random_range(0..5000) * 1000);
    let batch = batch_of(&[Arc::new(Int64Array::from_iter_values(keys))]);
    fixture.put(
        "data",
        parquet_file(&batch, WriterProperties::builder().set_max_row_group_row_count(Some(1000))),
    );
    let statistics = fixture.storage.statistics(&*fixture.snapshot().await).await.unwrap();
    assert!((4000..6000).contains(&statistics.columns["a"].distinct_count.unwrap()));
}
