//! A query's life through `Session`: streaming, stopping and what is recorded.

use std::time::Duration;

use nyala_engine::{Error, Query, QueryState};

use crate::warehouse::Warehouse;

/// A warehouse with the table `digits`, whose column `d` holds 0 to 9.
pub fn with_digits(warehouse: Warehouse) -> Warehouse {
    warehouse.rows("CREATE TABLE digits (d INT) STORED AS PARQUET");
    warehouse.rows("INSERT INTO digits VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9)");
    warehouse
}

/// An inline view whose column `n` holds each number below ten to the power of `places`.
pub fn numbers(places: u32) -> String {
    let terms: Vec<_> = (0..places).map(|at| format!("t{at}.d * {}", 10_i64.pow(at))).collect();
    let tables: Vec<_> = (0..places).map(|at| format!("digits t{at}")).collect();
    format!("(SELECT {} AS n FROM {}) numbers", terms.join(" + "), tables.join(", "))
}

#[track_caller]
pub fn wait_until(condition: impl Fn() -> bool) {
    let started = std::time::Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(120), "waited in vain");
        std::thread::sleep(Duration::from_millis(2));
    }
}

fn rows_produced(query: &Query) -> u64 {
    query.summary().first().map_or(0, |root| root.rows())
}

#[test]
fn an_unread_result_holds_its_query_back_and_loses_no_row() {
    let warehouse = with_digits(Warehouse::new());
    warehouse.rows("SET SPOOL_QUERY_RESULTS=false");
    let query = warehouse.start(&format!("SELECT n FROM {}", numbers(6))).unwrap();
    warehouse.runtime.block_on(query.ready()).unwrap();
    assert_eq!(query.state(), QueryState::Finished);

    let count = format!("SELECT count(n) FROM {}", numbers(6));
    assert_eq!(warehouse.rows(&count), ["1000000"], "time enough to have made all the rows");
    assert!(rows_produced(&query) < 200_000, "{}", query.summary_table());

    let mut rows = 0;
    while let Some(batch) = warehouse.runtime.block_on(query.next_batch()).unwrap() {
        rows += batch.num_rows();
    }
    assert_eq!((rows, rows_produced(&query)), (1_000_000, 1_000_000));
}

#[test]
fn an_unread_result_is_spooled_in_order_so_that_its_query_ends() {
    let warehouse = with_digits(Warehouse::new());
    let query = warehouse.start(&format!("SELECT n FROM {} ORDER BY n", numbers(5))).unwrap();
    warehouse.runtime.block_on(query.ended());
    wait_until(|| warehouse.engine.memory_used_bytes() == 0);
    assert_eq!(warehouse.scratch_files(), 1);
    let expected: Vec<_> = (0..100_000).map(|n| [n.to_string()]).collect();
    assert!(warehouse.fetch(&query).unwrap() == expected);
    assert_eq!(warehouse.scratch_files(), 0);
}

#[test]
fn a_result_that_cannot_be_spooled_waits_for_its_client() {
    let warehouse = with_digits(Warehouse::new());
    warehouse.rows("SET SCRATCH_LIMIT=100");
    let query = warehouse.start(&format!("SELECT n FROM {}", numbers(5))).unwrap();
    std::thread::sleep(Duration::from_millis(1500));
    assert_eq!(warehouse.fetch(&query).unwrap().len(), 100_000);
}

#[test]
fn a_query_expires_at_its_time_limit() {
    let warehouse = with_digits(Warehouse::new());
    warehouse.rows("SET EXEC_TIME_LIMIT_S=1");
    let error = warehouse.error(&format!("SELECT max(n) FROM {}", numbers(14)));
    assert!(error.contains("expired due to execution time limit of 1s"), "{error}");
}

#[test]
fn cancel_stops_a_query_that_gives_no_rows_and_frees_its_memory() {
    let warehouse = with_digits(Warehouse::new());
    let endless = format!("SELECT n, count(*) FROM {} GROUP BY n ORDER BY 2", numbers(14));
    let query = warehouse.start(&endless).unwrap();
    wait_until(|| warehouse.engine.memory_used_bytes() > 1 << 20);

    query.cancel();
    assert_eq!(query.state(), QueryState::Failed(Error::Cancelled));
    assert_eq!(warehouse.fetch(&query), Err(Error::Cancelled));
    warehouse.runtime.block_on(query.ended());
    wait_until(|| warehouse.engine.memory_used_bytes() == 0);
    assert!(query.profile().contains("Query Status: Cancelled"));
}

#[test]
fn busy_queries_leave_room_for_a_short_one() {
    let warehouse = with_digits(Warehouse::new());
    let endless = format!("SELECT max(n) FROM {}", numbers(14));
    let busy = [(); 3].map(|()| warehouse.start(&endless).unwrap());
    assert_eq!(warehouse.rows("SELECT sum(d) FROM digits"), ["45"]);
    assert_eq!(busy.map(|query| query.state()), [const { QueryState::Running }; 3]);
}

#[test]
fn a_closed_result_does_not_pass_for_a_complete_one() {
    let warehouse = with_digits(Warehouse::new());
    let query = warehouse.start("SELECT d FROM digits").unwrap();
    warehouse.runtime.block_on(query.ready()).unwrap();
    query.close();
    assert_eq!(warehouse.fetch(&query), Err(Error::Closed));
    assert_eq!(query.state(), QueryState::Finished);
}

#[test]
fn a_cancelled_write_leaves_nothing() {
    let warehouse = with_digits(Warehouse::new());
    let endless = format!("SELECT cast(n % 10 AS INT) AS d FROM {}", numbers(14));
    for write in ["INSERT OVERWRITE digits", "CREATE TABLE copy STORED AS PARQUET AS"] {
        let query = warehouse.start(&format!("{write} {endless}")).unwrap();
        wait_until(|| rows_produced(&query) > 0);
        query.cancel();
        warehouse.runtime.block_on(query.ended());
        assert_eq!(query.rows_modified(), None);
    }
    assert_eq!(warehouse.rows("SHOW TABLES"), ["digits"]);
    assert_eq!(warehouse.rows("SELECT count(*), sum(d) FROM digits"), ["10 45"]);
}

#[test]
fn the_summary_and_profile_hold_what_each_operator_did() {
    let warehouse = with_digits(Warehouse::new());
    let sql = "SELECT d % 3, count(*) FROM digits WHERE d > 1 GROUP BY 1 ORDER BY 1";
    let overlay = [("mt_dop".to_owned(), "2".to_owned())];
    let query = warehouse.runtime.block_on(warehouse.session.execute(sql, &overlay)).unwrap();
    assert_eq!(warehouse.fetch(&query).unwrap(), [["0", "3"], ["1", "2"], ["2", "3"]]);
    query.close();
    assert_eq!(warehouse.session.options().mt_dop, 0, "an overlay lasts for one statement");

    let query = warehouse.engine.query(query.id()).unwrap();
    let summary = query.summary();
    let step = |label| summary.iter().find(|operator| operator.label.starts_with(label)).unwrap();
    assert_eq!([step("SORT").rows(), step("AGGREGATE").rows(), step("SCAN").rows()], [3, 3, 8]);
    assert!(step("SORT").peak_memory_bytes() > 0 && step("AGGREGATE").peak_memory_bytes() > 0);
    assert!(step("SCAN").time() > Duration::ZERO);
    assert_eq!(query.progress(), (1, 1));
    let profile = query.profile();
    for expected in [sql, "User: tester", "MT_DOP=2", "RowsProduced: 3", "Rows available", "SCAN"] {
        assert!(profile.contains(expected), "no {expected:?} in {profile}");
    }
}

#[test]
fn a_write_reports_its_rows_by_partition() {
    let warehouse = with_digits(Warehouse::new());
    warehouse.rows("CREATE TABLE t (d INT) PARTITIONED BY (big BOOLEAN)");
    let insert = "INSERT INTO t PARTITION (big) SELECT d, d > 6 FROM digits";
    let query = warehouse.start(insert).unwrap();
    warehouse.runtime.block_on(query.ready()).unwrap();
    assert!(query.fields().is_none());
    assert_eq!(query.rows_modified().unwrap().into_values().collect::<Vec<_>>(), [7, 3]);
    assert!(query.profile().lines().any(|line| line.trim() == "NumModifiedRows: 10"));
}

#[test]
fn deep_and_long_statements_need_no_stack_from_the_caller() {
    let warehouse = with_digits(Warehouse::new());
    let negated = format!("SELECT sum({}d{}) FROM digits", "abs(".repeat(900), ")".repeat(900));
    assert_eq!(warehouse.rows(&negated), ["45"]);
    let views = "SELECT d FROM (".repeat(300) + "SELECT d FROM digits" + &") t LIMIT 7".repeat(300);
    assert_eq!(warehouse.rows(&views).len(), 7);
    let too_deep = format!("SELECT {}1{}", "(".repeat(100_000), ")".repeat(100_000));
    assert!(warehouse.error(&too_deep).starts_with("ParseException: "));
}
