//! Readers, writers and other statements that overlap, in one process or two.

use nyala_catalog::FileFormat;
use tokio::task::JoinSet;

use super::*;

#[tokio::test]
async fn replaced_files_last_as_long_as_their_readers_in_any_process() {
    let warehouse = Warehouse::new();
    let writer = warehouse.open_holding(&rows(&[("a", 1)])).await;
    let reader = warehouse.open().await;
    let there = snapshot(&reader).await.unwrap();
    write(&writer, dynamic_overwrite(), &rows(&[("a", 2)])).await.unwrap();
    let here = snapshot(&writer).await.unwrap();
    write(&writer, dynamic_overwrite(), &rows(&[("a", 3)])).await.unwrap();
    assert_eq!(warehouse.path("w/t/k=a").read_dir().unwrap().count(), 1, "what Hive would see");

    let sweep_both = async || {
        reader.sweep().await.unwrap();
        writer.sweep().await.unwrap();
    };
    sweep_both().await;
    assert_eq!(read(&there).await.unwrap(), rows(&[("a", 1)]));
    drop(there);
    sweep_both().await;
    assert_eq!(read(&here).await.unwrap(), rows(&[("a", 2)]));
    let latest = snapshot(&reader).await.unwrap();
    drop(here);
    sweep_both().await;
    warehouse.assert_tidy(&writer).await;
    assert_eq!(read(&latest).await.unwrap(), rows(&[("a", 3)]));
}

#[tokio::test]
async fn a_dead_reader_holds_nothing() {
    let warehouse = Warehouse::new();
    let writer = warehouse.open_holding(&rows(&[("a", 1)])).await;
    let reader = warehouse.open().await;
    writer.truncate(&name()).await.unwrap();
    assert!(warehouse.has_hidden_folder());
    drop(reader);
    writer.sweep().await.unwrap();
    warehouse.assert_tidy(&writer).await;
}

#[tokio::test]
async fn writes_take_effect_in_the_order_of_their_commits() {
    let warehouse = Warehouse::new();
    let storage = warehouse.open_holding(&[]).await;
    let late_insert = prepare(&storage, WriteMode::Append, &rows(&[("a", 1)])).await.unwrap();
    let overwrite = prepare(&storage, dynamic_overwrite(), &rows(&[("a", 2)])).await.unwrap();
    write(&storage, WriteMode::Append, &rows(&[("a", 3), ("b", 4)])).await.unwrap();
    storage.commit(overwrite).await.unwrap();
    storage.commit(late_insert).await.unwrap();
    assert_eq!(contents(&storage).await, Some(rows(&[("a", 1), ("a", 2), ("b", 4)])));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn readers_see_whole_statements_while_two_processes_write() {
    race_readers_and_writers(&Warehouse::new()).await;
}

pub(super) async fn race_readers_and_writers(warehouse: &Warehouse) {
    let statement = |x| -> Vec<Row> { (0..6).map(|key| (key.to_string(), x)).collect() };
    let processes = [warehouse.open_holding(&statement(0)).await, warehouse.open().await];
    let mut writers = JoinSet::new();
    for writer in 0..4 {
        let storage = Arc::clone(&processes[writer % 2]);
        writers.spawn(async move {
            for round in 1..=4 {
                let x = 10 * round + writer as i64;
                if writer < 2 {
                    write(&storage, dynamic_overwrite(), &statement(x)).await.unwrap();
                } else {
                    write(&storage, WriteMode::Append, &statement(-x)).await.unwrap();
                }
                storage.sweep().await.unwrap();
            }
        });
    }
    while !writers.is_empty() {
        if let Some(joined) = writers.try_join_next() {
            joined.unwrap();
        }
        for storage in &processes {
            let rows = contents(storage).await.unwrap();
            let xs: Vec<_> = rows.iter().filter(|row| row.0 == "0").map(|row| row.1).collect();
            assert_eq!(xs.iter().filter(|&&x| x >= 0).count(), 1, "one overwrite: {rows:?}");
            let mut whole: Vec<_> = xs.into_iter().flat_map(statement).collect();
            whole.sort();
            assert_eq!(rows, whole);
        }
    }
}

#[tokio::test]
async fn a_write_fails_if_its_table_is_dropped_even_when_another_takes_the_name() {
    let warehouse = Warehouse::new();
    let storage = warehouse.open_holding(&[]).await;
    let table = Table { kind: TableKind::External, ..warehouse.table(1) };
    // A managed table takes the staged files with it; the external ones that follow do not.
    for recreate_first in [false, true] {
        let prepared = prepare(&storage, WriteMode::Append, &rows(&[("a", 1)])).await.unwrap();
        storage.drop_table(&name()).await.unwrap();
        if recreate_first {
            storage.catalog.create_table(table.clone()).await.unwrap();
        }
        assert!(matches!(storage.commit(prepared).await, Err(Error::TableDropped(_))));
        assert_eq!(warehouse.tree(), [""; 0]);
        if !recreate_first {
            storage.catalog.create_table(table.clone()).await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_write_fails_if_its_files_no_longer_fit_the_table() {
    let changes: [fn(&mut Table); 3] = [
        |table| table.columns[0].ty = Type::BigInt,
        |table| table.layout.format = FileFormat::Parquet,
        |table| table.layout.location.push('2'),
    ];
    for change in changes {
        let warehouse = Warehouse::new();
        let storage = warehouse.open_holding(&[]).await;
        let prepared = prepare(&storage, WriteMode::Append, &rows(&[("a", 1)])).await.unwrap();
        let alter = |table: &mut Table| {
            change(table);
            Ok::<_, Error>(())
        };
        storage.catalog.update_table(&name(), alter).await.unwrap();
        assert!(matches!(storage.commit(prepared).await, Err(Error::TableAltered(_))));
        assert_eq!(warehouse.tree(), [""; 0]);
    }
}

#[tokio::test]
async fn of_two_creations_of_one_table_the_second_fails() {
    let warehouse = Warehouse::new();
    let storage = warehouse.open().await;
    let table = warehouse.table(1);
    let input = vec![stream_of(&table, &rows(&[("a", 1)]))];
    let slower =
        storage.prepare(target(&table, WriteMode::Create), input, any_memory()).await.unwrap();
    create_as(&storage, &table, &rows(&[("a", 2)])).await.unwrap();
    let error = storage.commit(slower).await.unwrap_err();
    assert!(matches!(error, Error::Catalog(nyala_catalog::Error::TableExists(_))), "{error}");
    assert_eq!(contents(&storage).await, Some(rows(&[("a", 2)])));
    assert!(!warehouse.has_hidden_folder());
}
