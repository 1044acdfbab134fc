//! For each cause that the diagnosis knows: a query that has it, and the same query once it is mended.

use std::time::Duration;

use nyala_engine::{Identity, Query};

use crate::admission::{RUNNING, start_endless, start_until, with_pools};
use crate::lifecycle::{numbers, with_digits};
use crate::warehouse::Warehouse;

/// Each as its cause and its remedy.
fn findings_of(warehouse: &Warehouse, query: &Query) -> Vec<String> {
    warehouse.fetch(query).unwrap();
    let details = warehouse.runtime.block_on(async {
        let access = warehouse.engine.access_of(Identity::local("tester")).await.unwrap();
        access.query_details(query.id()).await.unwrap().unwrap()
    });
    details
        .record
        .unwrap()
        .0
        .findings
        .iter()
        .map(|it| format!("{}: {}", it.cause, it.remedy))
        .collect()
}

#[track_caller]
fn assert_finds(warehouse: &Warehouse, sql: &str, start: &str) {
    let query = warehouse.start(sql).unwrap();
    let findings = findings_of(warehouse, &query);
    let is_right = matches!(&findings[..], [only] if only.starts_with(start));
    assert!(is_right, "{findings:?}\n{}", query.profile());
}

#[track_caller]
fn assert_healthy(warehouse: &Warehouse, sql: &str) {
    let query = warehouse.start(sql).unwrap();
    assert_eq!(findings_of(warehouse, &query), [""; 0], "{}", query.profile());
}

/// `t` has 200,000 rows. Each of them but one in a hundred has 0 in `lopsided`.
fn with_rows(warehouse: Warehouse) -> Warehouse {
    let warehouse = with_digits(warehouse);
    warehouse.rows(&format!(
        "CREATE TABLE t STORED AS PARQUET AS SELECT n * 2 + d AS id, if(n % 100 = 0, n, 0) AS lopsided
         FROM {}, digits WHERE d < 2",
        numbers(5)
    ));
    warehouse
}

#[test]
fn missing_statistics() {
    let warehouse = with_rows(Warehouse::new());
    let sql = "SELECT max(id) FROM t WHERE lopsided = 0";
    assert_finds(&warehouse, sql, "missing_statistics: Run COMPUTE STATS default.t.");
    warehouse.rows("COMPUTE STATS t");
    assert_healthy(&warehouse, sql);
}

#[test]
fn spill() {
    let warehouse = with_rows(Warehouse::new());
    let sql = "SELECT count(*) FROM (SELECT DISTINCT concat(repeat('x', 200), CAST(id AS STRING)) FROM t) x";
    assert_healthy(&warehouse, sql);
    warehouse.rows("SET mem_limit=24m");
    assert_finds(&warehouse, sql, "spill: Raise MEM_LIMIT");
}

#[test]
fn skew() {
    for warehouse in [Warehouse::new(), Warehouse::on_cluster()].map(with_rows) {
        warehouse.rows("COMPUTE STATS t");
        warehouse.rows("SET mt_dop=4");
        let by = |key| {
            format!(
                "SELECT max(r) FROM (SELECT sum(id) OVER (PARTITION BY {key} ORDER BY id) r FROM t) x"
            )
        };
        assert_finds(&warehouse, &by("lopsided"), "skew: Look for a value of lopsided");
        assert_healthy(&warehouse, &by("id % 1000"));
    }
}

#[test]
fn no_pruning() {
    let warehouse = with_rows(Warehouse::new());
    warehouse.rows("CREATE TABLE days PARTITIONED BY (day) STORED AS PARQUET AS SELECT id, id % 997 AS kind, id DIV 10000 AS day FROM t");
    assert_finds(
        &warehouse,
        "SELECT max(id) FROM days WHERE kind = 3",
        "no_pruning: Add a filter on day",
    );
    assert_healthy(&warehouse, "SELECT max(id) FROM days WHERE kind = 3 AND day < 15");
    assert_healthy(&warehouse, "SELECT max(kind) FROM days");
}

#[test]
fn small_files() {
    let warehouse = with_digits(Warehouse::new());
    warehouse.rows("CREATE TABLE crumbs (n INT)");
    let folder = warehouse.folder().join("data/warehouse/crumbs");
    std::fs::create_dir_all(&folder).unwrap();
    (0..120).for_each(|n| std::fs::write(folder.join(format!("part{n}")), "1\n").unwrap());
    assert_finds(&warehouse, "SELECT sum(n) FROM crumbs", "small_files: Merge them");
    assert_healthy(&warehouse, "SELECT n FROM crumbs LIMIT 1");
    warehouse.rows("INSERT OVERWRITE crumbs SELECT * FROM crumbs");
    assert_healthy(&warehouse, "SELECT sum(n) FROM crumbs");

    warehouse.rows(&format!(
        "CREATE TABLE fine PARTITIONED BY (p) AS SELECT 1 AS a, n AS p FROM {}",
        numbers(2)
    ));
    assert_finds(
        &warehouse,
        "SELECT sum(a) FROM fine",
        "small_files: Each partition has little data",
    );
}

#[test]
fn time_in_the_queue() {
    let (warehouse, _files) = with_pools(&[(RUNNING, "1")]);
    let (endless, sql) = (start_endless(&warehouse), "SELECT max(d) FROM digits");
    let waiting = start_until(&warehouse, sql, "Queued");
    std::thread::sleep(Duration::from_millis(1100));
    endless.cancel();
    let findings = findings_of(&warehouse, &waiting);
    assert!(
        matches!(&findings[..], [only] if only.starts_with("queue: Raise the limit")),
        "{findings:?}"
    );
    assert_healthy(&warehouse, sql);
}
