//! Statements under resource pools.

use std::fs;
use std::sync::Arc;

use nyala_engine::{PoolFiles, Query};
use tempfile::TempDir;

use crate::lifecycle::{numbers, wait_until, with_digits};
use crate::warehouse::Warehouse;

const ALLOCATIONS: &str = r#"<allocations>
  <queue name="root">
    <aclSubmitApps> </aclSubmitApps>
    <queue name="open"><aclSubmitApps>*</aclSubmitApps></queue>
    <queue name="tight"><aclSubmitApps>tester</aclSubmitApps><maxResources>12 mb, 0 vcores</maxResources></queue>
    <queue name="wheel"><aclSubmitApps> root,wheel</aclSubmitApps></queue>
  </queue>
  <queuePlacementPolicy><rule name="specified" create="false"/><rule name="default" queue="open"/></queuePlacementPolicy>
</allocations>"#;
pub const RUNNING: &str = "llama.am.throttling.maximum.placed.reservations.root.open";

fn write_site(folder: &TempDir, properties: &[(&str, &str)]) {
    let property = |(name, value): &(_, _)| {
        format!("<property><name>{name}</name><value>{value}</value></property>")
    };
    let xml = format!(
        "<configuration>{}</configuration>",
        String::from_iter(properties.iter().map(property))
    );
    fs::write(folder.path().join("site.xml"), xml).unwrap();
}

pub fn with_pools(properties: &[(&str, &str)]) -> (Warehouse, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let [fair_scheduler, llama_site] =
        ["pools.xml", "site.xml"].map(|name| Some(folder.path().join(name)));
    fs::write(folder.path().join("pools.xml"), ALLOCATIONS).unwrap();
    write_site(&folder, properties);
    let warehouse = Warehouse::configured(|config| {
        config.pool_files = PoolFiles { fair_scheduler, llama_site }
    });
    (with_digits(warehouse), folder)
}

/// Starts a statement, and waits until its profile has this result of admission.
pub fn start_until(warehouse: &Warehouse, sql: &str, result: &str) -> Arc<Query> {
    let query = warehouse.start(sql).unwrap();
    wait_until(|| query.profile().contains(&format!("Admission result: {result}")));
    query
}

pub fn start_endless(warehouse: &Warehouse) -> Arc<Query> {
    start_until(warehouse, &format!("SELECT max(n) FROM {}", numbers(14)), "Admitted")
}

#[test]
fn statements_wait_for_a_slot_and_give_it_back_however_they_end() {
    let (warehouse, _files) =
        with_pools(&[(RUNNING, "1"), ("llama.am.throttling.maximum.queued.reservations", "3")]);
    let endless = start_endless(&warehouse);
    let [cancelled, write, stats] =
        ["SELECT 1", "INSERT INTO digits VALUES (10)", "COMPUTE STATS digits"]
            .map(|sql| start_until(&warehouse, sql, "Queued"));
    assert_eq!(
        warehouse.error("SELECT 2"),
        "Rejected query from pool root.open: queue full, limit=3, num_queued=3"
    );
    assert_eq!(warehouse.rows("SHOW TABLES"), ["digits"]);
    let pools = warehouse.engine.resource_pools();
    assert_eq!(
        (&*pools[0].name, pools[0].running.len(), pools[0].queued.len()),
        ("root.open", 1, 3)
    );

    cancelled.cancel();
    endless.cancel();
    for query in [write, stats] {
        warehouse.fetch(&query).unwrap();
        assert!(query.profile().contains("Admission result: Admitted (queued)"));
    }
    assert_eq!(warehouse.rows("SELECT sum(d) FROM digits"), ["55"]);
    assert!(warehouse.engine.resource_pools()[0].running.is_empty());
}

#[test]
fn a_bad_edit_changes_nothing_and_a_good_one_frees_the_queue() {
    let (warehouse, files) = with_pools(&[(RUNNING, "1")]);
    let _endless = start_endless(&warehouse);
    let queued = start_until(&warehouse, "SELECT 1", "Queued");
    write_site(&files, &[(RUNNING, "two")]);
    std::thread::sleep(std::time::Duration::from_millis(1200));
    assert_eq!(warehouse.engine.resource_pools()[0].max_running, Some(1));
    write_site(&files, &[(RUNNING, "2")]);
    assert_eq!(warehouse.fetch(&queued).unwrap(), [["1"]]);
}

#[test]
fn a_pool_gives_defaults_and_bounds_but_keeps_what_the_client_chose() {
    let (warehouse, _files) = with_pools(&[
        ("impala.admission-control.pool-default-query-options", "nonsense=1,utf8_mode=true"),
        ("impala.admission-control.max-query-mem-limit", "104857600"),
        ("impala.admission-control.max-mt-dop", "1"),
    ]);
    warehouse.rows("SET MEM_LIMIT=1g");
    let query = warehouse.start("SELECT length('é')").unwrap();
    assert_eq!(warehouse.fetch(&query).unwrap(), [["1"]]);
    assert!(query.profile().contains("Memory Limit: 100.00 MB") && query.options().mt_dop == 1);
    warehouse.rows("SET utf8_mode=false");
    assert_eq!(warehouse.rows("SELECT length('é')"), ["2"]);
}

#[test]
fn a_query_spills_within_its_pool_and_one_that_asks_for_more_is_rejected() {
    let (warehouse, _files) = with_pools(&[]);
    warehouse.rows("SET REQUEST_POOL=tight");
    warehouse.rows("SET MT_DOP=2");
    let query = warehouse.start(&format!("SELECT count(DISTINCT n) FROM {}", numbers(6))).unwrap();
    assert_eq!(warehouse.fetch(&query).unwrap(), [["1000000"]]);
    assert!(query.profile().contains("Memory Limit: 12.00 MB"));
    warehouse.rows("SET MEM_LIMIT=13m");
    assert!(
        warehouse
            .error("SELECT 1")
            .ends_with("13.00 MB is greater than pool max mem resources 12.00 MB")
    );
}

#[test]
fn groups_come_from_the_operating_system() {
    let (mut warehouse, _files) = with_pools(&[]);
    warehouse.rows("SET REQUEST_POOL=root.wheel");
    assert!(warehouse.error("SELECT 1").ends_with("denied access to assigned pool 'root.wheel'"));
    warehouse.session = warehouse.engine.session("root");
    warehouse.rows("SET REQUEST_POOL=root.wheel");
    assert_eq!(warehouse.rows("SELECT 1"), ["1"]);
}
