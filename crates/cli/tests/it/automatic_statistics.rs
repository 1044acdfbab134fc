//! Statistics that are computed unasked. These tests take the job's steps themselves.

use std::fs;

use nyala_engine::{AutoStats, StatisticsUpkeep};

use crate::admission::{RUNNING, start_endless, start_until, with_pools};
use crate::lifecycle::{numbers, with_digits};
use crate::warehouse::Warehouse;

/// Gives the tables that were out of date.
fn look_after(warehouse: &Warehouse) -> Vec<String> {
    let upkeep = StatisticsUpkeep::of(&warehouse.engine).unwrap();
    warehouse.runtime.block_on(async {
        let mut refreshed = Vec::new();
        upkeep.share_uses().await.unwrap();
        for (name, _) in upkeep.used_tables().await.unwrap() {
            if let Some(outdated) =
                upkeep.survey(&name).await.unwrap().filter(|_| name.table != "digits")
            {
                assert!(upkeep.refresh(outdated).await.unwrap());
                refreshed.push(name.table);
            }
        }
        refreshed
    })
}

fn column(warehouse: &Warehouse, sql: &str, index: usize) -> String {
    Vec::from_iter(warehouse.run(sql).unwrap().into_iter().map(|mut row| row.remove(index)))
        .join(" ")
}

fn distinct_counts(warehouse: &Warehouse) -> String {
    column(warehouse, "SHOW COLUMN STATS t", 2)
}

fn last_read_bytes(warehouse: &Warehouse) -> String {
    warehouse.rows("SELECT read_bytes FROM sys.queries WHERE user_name = '(nyala)' ORDER BY start_time DESC LIMIT 1").remove(0)
}

#[test]
fn only_changed_partitions_and_queried_columns_are_read() {
    for warehouse in [Warehouse::new(), Warehouse::on_cluster()].map(with_digits) {
        warehouse.rows("CREATE TABLE t PARTITIONED BY (p) AS SELECT d % 3 AS a, d AS b, d % 2 AS p FROM digits");
        assert_eq!(look_after(&warehouse), ["t"]);
        assert_eq!(column(&warehouse, "SHOW TABLE STATS t", 1), "5 5 10");
        assert_eq!(distinct_counts(&warehouse), "-1 -1 2");

        warehouse.rows("SELECT max(a) FROM t");
        assert_eq!(look_after(&warehouse), ["t"]);
        assert_eq!(distinct_counts(&warehouse), "3 -1 2");
        assert_eq!(look_after(&warehouse), [""; 0]);

        fs::write(warehouse.folder().join("data/warehouse/t/p=1/of_another_program"), "7\u{1}7\n")
            .unwrap();
        warehouse.rows("REFRESH t");
        assert_eq!(look_after(&warehouse), ["t"]);
        assert_eq!(last_read_bytes(&warehouse), "24", "six rows of four bytes");
        assert_eq!(column(&warehouse, "SHOW TABLE STATS t", 1), "5 6 11");
        assert_eq!(distinct_counts(&warehouse), "4 -1 2");
        assert!(!warehouse.rows("SHOW CREATE TABLE t WITH STATS")[0].contains("numRows"));

        warehouse.rows("ALTER TABLE t DROP PARTITION (p = 0)");
        assert_eq!(look_after(&warehouse), ["t"]);
        assert_eq!(column(&warehouse, "SHOW TABLE STATS t", 1), "6 6");
    }
}

#[test]
fn what_a_user_sets_or_drops_holds_until_the_data_changes() {
    let warehouse = with_digits(Warehouse::new());
    let rows = || column(&warehouse, "SHOW TABLE STATS t", 0);
    warehouse.rows("CREATE TABLE t AS SELECT d FROM digits");
    for (sql, held, after_insert) in [
        ("DROP STATS t", "-1", "11"),
        ("ALTER TABLE t SET TBLPROPERTIES ('numRows' = '500')", "500", "12"),
        ("COMPUTE STATS t", "12", "13"),
        ("TRUNCATE t", "-1", "1"),
    ] {
        look_after(&warehouse);
        warehouse.rows(sql);
        warehouse.rows("SELECT max(d) FROM t");
        assert_eq!((look_after(&warehouse).len(), &*rows()), (0, held), "{sql}");
        warehouse.rows("INSERT INTO t VALUES (1)");
        assert_eq!((look_after(&warehouse).len(), &*rows()), (1, after_insert), "{sql}");
    }

    let upkeep = StatisticsUpkeep::of(&warehouse.engine).unwrap();
    warehouse.rows("INSERT INTO t VALUES (2)");
    let name = nyala_catalog::TableName { database: "default".into(), table: "t".into() };
    let under_way = warehouse.runtime.block_on(upkeep.survey(&name)).unwrap().unwrap();
    warehouse.rows("DROP STATS t");
    warehouse.runtime.block_on(upkeep.refresh(under_way)).unwrap();
    assert_eq!(rows(), "-1");

    warehouse.rows("INSERT INTO t VALUES (3)");
    look_after(&warehouse);
    warehouse.rows("DROP TABLE t");
    warehouse.rows("CREATE TABLE t (d INT)");
    assert_eq!(rows(), "-1");
}

#[test]
fn a_large_table_is_counted_exactly_and_its_columns_are_sampled() {
    let warehouse =
        Warehouse::configured(|config| config.default_options.compute_stats_min_sample_size = 2000);
    let warehouse = with_digits(warehouse);
    warehouse.rows(&format!(
        "CREATE TABLE t PARTITIONED BY (p) AS SELECT n % 7 AS a, n % 20 AS p FROM {} WHERE n > 2",
        numbers(4)
    ));
    warehouse.rows("SELECT max(a) FROM t");
    look_after(&warehouse);
    assert!(column(&warehouse, "SHOW TABLE STATS t", 1).ends_with(" 500 9997"));
    assert_eq!(distinct_counts(&warehouse), "7 20");
    assert!(last_read_bytes(&warehouse).parse::<u64>().unwrap() < 4000);
    assert_eq!(look_after(&warehouse), [""; 0]);
}

#[test]
fn a_flag_sends_them_to_the_metastore_and_another_turns_them_off() {
    let shared = with_digits(Warehouse::configured(|config| config.auto_stats = AutoStats::Shared));
    shared.rows("CREATE TABLE t AS SELECT d FROM digits");
    look_after(&shared);
    assert!(shared.rows("SHOW CREATE TABLE t WITH STATS")[0].contains("'numRows'='10'"));
    assert!(
        StatisticsUpkeep::of(
            &Warehouse::configured(|config| config.auto_stats = AutoStats::Off).engine
        )
        .is_none()
    );
}

#[test]
fn they_follow_a_renamed_table_a_moved_file_and_columns_that_change_places() {
    let warehouse = with_digits(Warehouse::new());
    warehouse.rows("CREATE TABLE u PARTITIONED BY (p) AS SELECT d % 3 AS a, d % 1 AS b, d % 2 AS p FROM digits");
    warehouse.rows("SELECT * FROM u");
    look_after(&warehouse);
    warehouse.rows("ALTER TABLE u RENAME TO t");
    warehouse.rows("INSERT INTO t PARTITION (p = 0) VALUES (7, 0)");
    look_after(&warehouse);
    assert_eq!(distinct_counts(&warehouse), "4 1 2");

    let folder = warehouse.folder().join("data/warehouse/t");
    let file = fs::read_dir(folder.join("p=1")).unwrap().next().unwrap().unwrap();
    fs::rename(file.path(), folder.join("p=0").join("moved")).unwrap();
    warehouse.rows("REFRESH t");
    look_after(&warehouse);
    fs::rename(folder.join("p=0/moved"), folder.join("p=1/moved")).unwrap();
    warehouse.rows("REFRESH t");
    look_after(&warehouse);
    assert_eq!(column(&warehouse, "SHOW TABLE STATS t", 1), "6 5 11");

    warehouse.rows("ALTER TABLE t REPLACE COLUMNS (b TINYINT, a TINYINT)");
    look_after(&warehouse);
    assert_eq!(column(&warehouse, "SHOW COLUMN STATS t", 0), "b a p");
    assert_eq!(distinct_counts(&warehouse), "4 1 2");
}

#[test]
fn a_statement_about_a_part_leaves_the_rest() {
    let warehouse = with_digits(Warehouse::new());
    let rows = || column(&warehouse, "SHOW TABLE STATS t", 1);
    warehouse.rows(
        "CREATE TABLE t PARTITIONED BY (p) AS SELECT d % 3 AS a, d AS b, d % 2 AS p FROM digits",
    );
    warehouse.rows("SELECT * FROM t");
    look_after(&warehouse);
    warehouse.rows("INSERT INTO t PARTITION (p = 9) VALUES (7, 0)");
    warehouse.rows("COMPUTE INCREMENTAL STATS t PARTITION (p = 9)");
    assert_eq!((&*rows(), &*distinct_counts(&warehouse)), ("5 5 1 11", "3 10 3"));
    assert_eq!(look_after(&warehouse), ["t"]);
    assert_eq!(last_read_bytes(&warehouse), "4");

    warehouse.rows("COMPUTE STATS t (a)");
    warehouse.rows("ALTER TABLE t SET COLUMN STATS a ('numDVs' = '70')");
    warehouse.rows("ALTER TABLE t PARTITION (p = 0) SET TBLPROPERTIES ('numRows' = '50')");
    warehouse.rows("ALTER TABLE t SET TBLPROPERTIES ('comment' = 'the same rows')");
    warehouse.rows("ALTER TABLE t RENAME TO u");
    assert_eq!(look_after(&warehouse), [""; 0]);
    warehouse.rows("ALTER TABLE u RENAME TO t");
    assert_eq!((&*rows(), &*distinct_counts(&warehouse)), ("50 5 1 56", "70 10 3"));

    warehouse.rows("COMPUTE STATS t");
    warehouse.rows("ALTER TABLE t SET TBLPROPERTIES ('skip.header.line.count' = '1')");
    assert_eq!(look_after(&warehouse), ["t"]);
    assert_eq!(rows(), "4 4 0 8");
}

#[test]
fn they_give_way_to_a_query_that_waits_for_memory_but_not_for_a_slot() {
    let (warehouse, _files) = with_pools(&[(RUNNING, "1")]);
    warehouse.rows("CREATE TABLE t AS SELECT d FROM digits");
    let upkeep = StatisticsUpkeep::of(&warehouse.engine).unwrap();
    let name = nyala_catalog::TableName { database: "default".into(), table: "t".into() };
    warehouse.rows("SET mem_limit=10m");
    for (pool, goes_on) in [("tight", false), ("open", true)] {
        warehouse.rows(&format!("SET request_pool={pool}"));
        let endless = start_endless(&warehouse);
        let waiting = start_until(&warehouse, "SELECT max(d) FROM digits", "Queued");
        let refresh = async { upkeep.refresh(upkeep.survey(&name).await?.unwrap()).await };
        assert_eq!(warehouse.runtime.block_on(refresh), Ok(goes_on));
        endless.cancel();
        warehouse.fetch(&waiting).unwrap();
    }
}
