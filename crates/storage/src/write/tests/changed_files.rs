//! Files that other programs change after a query has listed them.

use std::io::Write;

use super::*;

async fn listed(warehouse: &Warehouse) -> (Arc<Storage>, Arc<Snapshot>) {
    let storage = warehouse.open().await;
    storage.catalog.create_table(warehouse.table(0)).await.unwrap();
    warehouse.put("w/t/000000_0", "1\n2\n");
    let snapshot = snapshot(&storage).await.unwrap();
    (storage, snapshot)
}

#[tokio::test]
async fn a_file_that_has_taken_a_listed_name_is_not_read_in_its_place() {
    for warehouse in [Warehouse::new, Warehouse::in_a_bucket] {
        for (text, expected) in [("3\n", 1), ("3\n4\n", 2), ("3\n4\n5\n", 3)] {
            let warehouse = warehouse();
            let (storage, listed) = listed(&warehouse).await;
            warehouse.put("new", text);
            let file = fs::File::open(warehouse.path("new")).unwrap();
            file.set_modified(std::time::UNIX_EPOCH).unwrap();
            fs::rename(warehouse.path("new"), warehouse.path("w/t/000000_0")).unwrap();
            assert!(matches!(read(&listed).await, Err(Error::FileVanished { .. })), "{text:?}");
            assert_eq!(contents(&storage).await.unwrap().len(), expected);
        }
    }
}

#[tokio::test]
async fn a_log_that_has_grown_is_read_as_far_as_it_was_listed() {
    let warehouse = Warehouse::new();
    let (_storage, listed) = listed(&warehouse).await;
    let mut log = fs::File::options().append(true).open(warehouse.path("w/t/000000_0")).unwrap();
    log.write_all(b"3\n").unwrap();
    assert_eq!(read(&listed).await.unwrap(), rows(&[("", 1), ("", 2)]));
}

#[tokio::test]
async fn a_remote_listing_outlasts_neither_a_write_nor_a_refresh() {
    let warehouse = Warehouse::in_a_bucket();
    let (storage, before) = listed(&warehouse).await;
    let other = warehouse.open().await;
    write(&other, WriteMode::Overwrite { static_keys: Vec::new() }, &rows(&[("", 7)]))
        .await
        .unwrap();
    assert_eq!(contents(&storage).await.unwrap(), rows(&[("", 7)]));
    assert_eq!(read(&before).await.unwrap(), rows(&[("", 1), ("", 2)]));
    warehouse.put("w/t/more", "8\n");
    storage.forget_listings();
    assert_eq!(contents(&storage).await.unwrap(), rows(&[("", 7), ("", 8)]));
}

#[tokio::test]
async fn a_remote_listing_does_not_outlast_a_write_to_its_folder_through_another_table() {
    for statement in ["load", "truncate", "drop"] {
        let warehouse = Warehouse::in_a_bucket();
        let (storage, _) = listed(&warehouse).await;
        let location = warehouse.url(if statement == "load" { "w/u" } else { "w/t" });
        let layout = Layout { location, ..Layout::default() };
        let other = Table { name: other_name(), layout, ..warehouse.table(0) };
        storage.catalog.create_table(other).await.unwrap();
        let done = match statement {
            "load" => {
                let other = storage.existing(&other_name()).await.unwrap().table;
                storage.load(other, Vec::new(), &warehouse.url("w/t"), false).await.map(drop)
            }
            "truncate" => storage.truncate(&other_name()).await,
            _ => storage.drop_table(&other_name()).await,
        };
        done.unwrap();
        assert_eq!(snapshot(&storage).await.unwrap().files, [], "{statement}");
    }
}

#[tokio::test]
async fn a_table_that_takes_a_name_does_not_take_its_listing() {
    let warehouse = Warehouse::in_a_bucket();
    let storage = warehouse.open().await;
    let layout = Layout { location: warehouse.url("w/u"), ..Layout::default() };
    let other = Table { name: other_name(), layout, ..warehouse.table(0) };
    create_as(&storage, &other, &rows(&[("", 1)])).await.unwrap();
    warehouse.put("w/u/sub/_SUCCESS", "");
    storage.create_table(Table { kind: TableKind::External, ..warehouse.table(0) }).await.unwrap();
    warehouse.put("w/t/mark", "");
    assert_eq!(contents(&storage).await.unwrap(), []);
    storage.drop_table(&name()).await.unwrap();
    storage.rename_table(&other_name(), &name()).await.unwrap();
    assert_eq!(contents(&storage).await.unwrap(), rows(&[("", 1)]));
    assert!(warehouse.path("w/t/sub/_SUCCESS").exists());
}

#[tokio::test]
async fn a_folder_that_a_partition_reads_under_another_scheme_keeps_its_files() {
    let warehouse = Warehouse::in_a_bucket();
    let storage = warehouse.open_holding(&rows(&[("a", 1)])).await;
    let add = |table: &mut Table| {
        let mut twin = table.new_partition(vec![Value::string("b")]);
        twin.layout.location = table.partitions[0].layout.location.replace("s3a:", "s3:");
        table.partitions.push(twin);
        Ok::<_, Error>(())
    };
    storage.alter_table(&name(), add).await.unwrap();
    storage.drop_partitions(&name(), [vec![Value::string("b")]].into()).await.unwrap();
    assert_eq!(contents(&storage).await.unwrap(), rows(&[("a", 1)]));
}
