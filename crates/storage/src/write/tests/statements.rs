//! What each kind of write does when nothing gets in its way.

use datafusion_common::DataFusionError;
use futures::StreamExt;

use super::*;

#[tokio::test]
async fn rows_go_to_hives_folders() {
    let warehouse = Warehouse::new();
    let storage = warehouse.open_holding(&[]).await;
    let written = rows(&[("", 1), (" é ", 2), ("100%", 3), ("a/b", 4), ("a/b", 5)]);
    let outcome = write(&storage, WriteMode::Append, &written).await.unwrap();
    let expected =
        [("k= é ", 1), ("k=100%25", 1), ("k=__HIVE_DEFAULT_PARTITION__", 1), ("k=a%2Fb", 2)];
    for (name, _) in expected {
        assert_eq!(warehouse.path("w/t").join(name).read_dir().unwrap().count(), 1, "{name}");
    }
    assert_eq!(outcome.rows_by_partition, expected.map(|(name, n)| (name.to_owned(), n)).into());
    assert_eq!(contents(&storage).await, Some(written));
    warehouse.assert_tidy(&storage).await;
}

#[tokio::test]
async fn shuffled_rows_make_one_file_for_each_partition_of_each_stream_in_their_order() {
    let warehouse = Warehouse::new();
    let storage = warehouse.open_holding(&[]).await;
    let table = current(&storage).await;
    let mut written: Vec<Row> = (0..30_000).map(|x| (format!("{:02}", x * 7 % 20), x)).collect();
    let streams = written.chunks(15_000).map(|rows| stream_of(&table, rows)).collect();
    let prepared =
        storage.prepare(target(&table, WriteMode::Append), streams, any_memory()).await.unwrap();
    storage.commit(prepared).await.unwrap();

    let snapshot = snapshot(&storage).await.unwrap();
    assert_eq!(snapshot.files.len(), 40);
    assert!(read(&snapshot).await.unwrap().chunks(750).all(<[Row]>::is_sorted));
    written.sort();
    assert_eq!(contents(&storage).await, Some(written));
}

#[tokio::test]
async fn strings_survive_waiting_on_disk() {
    let warehouse = Warehouse::new();
    let storage = warehouse.open().await;
    let mut table = warehouse.table(1);
    table.columns[0].ty = Type::String;
    let mut written: Vec<Row> = (0..6000).map(|n| ((n % 3).to_string(), i64::MAX - n)).collect();
    let schema = arrow_schema(&[Field::new("x", Type::String), Field::new("k", Type::String)]);
    let batches = written.chunks(1000).map(|rows| {
        let xs: Vec<_> = rows.iter().map(|(_, x)| Value::string(x.to_string())).collect();
        let keys: Vec<_> = rows.iter().map(|(key, _)| Value::string(key)).collect();
        let columns = vec![Type::String.array_of(&xs), Type::String.array_of(&keys)];
        Ok(RecordBatch::try_new(Arc::clone(&schema), columns).unwrap())
    });
    let batches = futures::stream::iter(batches.collect::<Vec<_>>());
    let stream = Box::pin(RecordBatchStreamAdapter::new(schema, batches));
    let prepared = storage
        .prepare(target(&table, WriteMode::Create), vec![stream], any_memory())
        .await
        .unwrap();
    storage.commit(prepared).await.unwrap();
    written.sort();
    assert_eq!(contents(&storage).await, Some(written));
}

#[tokio::test]
async fn a_file_that_reaches_its_size_is_followed_by_another() {
    let warehouse = Warehouse::new();
    let storage = warehouse.open().await;
    let table = warehouse.table(0);
    let written: Vec<Row> = (1000..6000).map(|x| (String::new(), x)).collect();
    let mut target = target(&table, WriteMode::Create);
    target.options.file_bytes = 10_000;
    let prepared =
        storage.prepare(target, vec![stream_of(&table, &written)], any_memory()).await.unwrap();
    storage.commit(prepared).await.unwrap();
    let snapshot = snapshot(&storage).await.unwrap();
    let sizes: Vec<_> = snapshot.files.iter().map(|file| file.bytes).collect();
    assert_eq!(sizes, [10_000, 10_000, 5000]);
    assert_eq!(read(&snapshot).await.unwrap(), written);
}

#[tokio::test]
async fn an_overwrite_replaces_the_partitions_that_it_names_or_fills() {
    let warehouse = Warehouse::new();
    let storage = warehouse.open_holding(&rows(&[("a", 1), ("b", 2), ("c", 3)])).await;
    write(&storage, dynamic_overwrite(), &rows(&[("b", 4), ("d", 5)])).await.unwrap();
    write(&storage, dynamic_overwrite(), &[]).await.unwrap();
    assert_eq!(contents(&storage).await, Some(rows(&[("a", 1), ("b", 4), ("c", 3), ("d", 5)])));

    for key in ["c", "e"] {
        let mode = WriteMode::Overwrite { static_keys: vec![Some(Value::string(key))] };
        let outcome = write(&storage, mode, &[]).await.unwrap();
        assert_eq!(outcome.rows_by_partition, [(format!("k={key}"), 0)].into());
    }
    assert_eq!(contents(&storage).await, Some(rows(&[("a", 1), ("b", 4), ("d", 5)])));
    assert_eq!(current(&storage).await.partitions.len(), 5);
    warehouse.assert_tidy(&storage).await;
}

#[tokio::test]
async fn an_unpartitioned_table_is_overwritten_entirely_even_by_no_rows() {
    let warehouse = Warehouse::new();
    let storage = warehouse.open().await;
    create_as(&storage, &warehouse.table(0), &rows(&[("", 1)])).await.unwrap();
    warehouse.put("w/t/sub/theirs", "2\n");
    warehouse.put("w/t/_SUCCESS", "not data");
    let mode = WriteMode::Overwrite { static_keys: Vec::new() };
    let outcome = write(&storage, mode, &[]).await.unwrap();
    assert_eq!(outcome.rows_by_partition, [(String::new(), 0)].into());
    assert_eq!(warehouse.tree(), ["t", "t/_SUCCESS", "t/sub"]);
}

#[tokio::test]
async fn a_partition_outside_the_table_is_written_and_dropped_in_its_place() {
    let warehouse = Warehouse::new();
    let storage = warehouse.open_holding(&[]).await;
    warehouse.put("w/t2/old", "1\n");
    let add = |table: &mut Table| {
        table.partitions.push(table.new_partition(vec![Value::string("a")]));
        table.partitions[0].layout.location = warehouse.url("w/t2");
        Ok::<_, Error>(())
    };
    storage.catalog.update_table(&name(), add).await.unwrap();
    write(&storage, dynamic_overwrite(), &rows(&[("a", 2), ("b", 3)])).await.unwrap();
    assert_eq!(contents(&storage).await, Some(rows(&[("a", 2), ("b", 3)])));
    assert!(!warehouse.path("w/t/k=a").exists());
    warehouse.assert_tidy(&storage).await;

    storage.drop_table(&name()).await.unwrap();
    assert_eq!(warehouse.tree(), [""; 0]);
}

#[tokio::test]
async fn an_external_table_keeps_its_files_when_dropped() {
    let warehouse = Warehouse::new();
    let storage = warehouse.open().await;
    warehouse.put("w/t/theirs", "1\n");
    let table = Table { kind: TableKind::External, ..warehouse.table(0) };
    storage.catalog.create_table(table).await.unwrap();
    storage.drop_table(&name()).await.unwrap();
    assert_eq!(contents(&storage).await, None);
    assert_eq!(warehouse.tree(), ["t", "t/theirs"]);
}

#[tokio::test]
async fn truncating_keeps_partitions_and_forgets_statistics() {
    let warehouse = Warehouse::new();
    let storage = warehouse.open_holding(&rows(&[("a", 1), ("b", 2)])).await;
    let count = |table: &mut Table| {
        table.statistics.row_count = Some(2);
        Ok::<_, Error>(())
    };
    storage.catalog.update_table(&name(), count).await.unwrap();
    storage.truncate(&name()).await.unwrap();
    let table = current(&storage).await;
    assert_eq!((table.partitions.len(), table.statistics.row_count), (2, None));
    assert_eq!(warehouse.tree(), ["t", "t/k=a", "t/k=b"]);
}

#[tokio::test]
async fn a_prepared_write_is_unseen_and_goes_when_dropped() {
    let warehouse = Warehouse::new();
    let storage = warehouse.open_holding(&rows(&[("a", 1)])).await;
    let before = warehouse.tree();
    let prepared = prepare(&storage, dynamic_overwrite(), &rows(&[("a", 2), ("b", 3)])).await;
    assert_eq!(contents(&*warehouse.open().await).await, Some(rows(&[("a", 1)])));
    assert!(warehouse.has_hidden_folder(), "the sweep of another process must leave it alone");
    drop(prepared);
    assert_eq!(warehouse.tree(), before);
}

#[tokio::test]
async fn a_failing_query_creates_no_table_and_no_folder() {
    let warehouse = Warehouse::new();
    let storage = warehouse.open().await;
    let table = warehouse.table(1);
    let good = || stream_of(&table, &rows(&[("a", 1), ("b", 2)]));
    let failure = futures::stream::iter([Err(DataFusionError::Execution("overflow".into()))]);
    let bad = Box::pin(RecordBatchStreamAdapter::new(good().schema(), good().chain(failure)));
    let prepared =
        storage.prepare(target(&table, WriteMode::Create), vec![good(), bad], any_memory()).await;
    assert!(matches!(prepared, Err(Error::Query(_))));
    assert_eq!(warehouse.tree(), [""; 0]);
    assert_eq!(contents(&storage).await, None);
}

#[tokio::test]
async fn a_write_that_cannot_be_published_is_undone() {
    let warehouse = Warehouse::new();
    let storage = warehouse.open_holding(&rows(&[("a", 1)])).await;
    warehouse.put("w/t/k=taken", "a file where the folder should go");
    let before = warehouse.tree();
    for (mode, key) in [(dynamic_overwrite(), "taken"), (WriteMode::Append, &"long".repeat(100))] {
        let written = rows(&[("a", 2), ("b", 3), (key, 4)]);
        let error = write(&storage, mode, &written).await.unwrap_err();
        assert!(matches!(error, Error::Disk { .. }) && error.to_string().contains(key), "{error}");
        assert_eq!(warehouse.tree(), before);
    }
    assert_eq!(contents(&storage).await, Some(rows(&[("a", 1)])));
    warehouse.assert_tidy(&storage).await;
}
