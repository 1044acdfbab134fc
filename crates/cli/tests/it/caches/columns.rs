//! The column cache.

use std::fs;
use std::path::PathBuf;

use super::{COLUMNS, outcome, total, with_mixed_table};
use crate::cluster::run_to_end;
use crate::lifecycle::{numbers, wait_until, with_digits};
use crate::warehouse::Warehouse;

const CONDITIONS: [&str; 26] = [
    "id = 20001",
    "id BETWEEN 8190 AND 24590 AND tiny < -2",
    "tiny IS NULL AND full_ != 4",
    "tiny IN (-3, 0, 2) AND step IN (-7000, -6500, 0, 2000, 5000, 9000, 40000)",
    "step > 41000 OR step <= -7000",
    "step % 3000 = 0 AND coalesce(tiny, 9) > 2",
    "wide < -490000000000",
    "wide IN (SELECT wide FROM t WHERE id < 5)",
    "edge >= 9223372036854775807 AND id < 99",
    "edge < -5 AND edge IS NOT NULL AND full_ = 0",
    "price BETWEEN -1.005 AND 1.5",
    "price = 3 OR price = 3.001 OR price > 979.9",
    "large IN (100000000000000, 5e33) OR large > 898e33",
    "ratio != ratio OR ratio > 1e300",
    "single = 3.75 AND NOT flag AND ratio < 0",
    "flag IS NULL AND year(day) = 2023",
    "day = '2024-01-01' AND moment < '2024-01-01 02:00:00.5'",
    "city LIKE 'a rather long city 1%' AND city != 'a rather long city 10' AND full_ = 1",
    "city > 'a rather long city 8' AND upper(city) LIKE '%9' AND id % 9 = 0",
    "note LIKE 'n123%'",
    "note IN (SELECT note FROM t WHERE id IN (3, 79, 26999))",
    "note >= 'n999' OR note IS NULL AND id < 500",
    "code = CAST('7' AS CHAR(3)) AND part IS NULL",
    "nothing_ IS NULL AND id < 3 OR nothing_ = ''",
    "tiny * 1000 = step",
    "id IN (SELECT step FROM t WHERE full_ = 2)",
];

fn assert_cache_changes_nothing(warehouse: &Warehouse, conditions: &[&str]) {
    let sums = COLUMNS.map(|(name, _)| format!("sum(murmur_hash({name}))")).join(", ");
    let selections =
        conditions.iter().map(|condition| format!("SELECT * FROM t WHERE {condition}"));
    for sql in selections.chain([format!("SELECT {sums} FROM t")]) {
        let [(plain, _), (cached, query)] = [false, true].map(|is_on| {
            warehouse.rows(&format!("SET COLUMN_CACHE={is_on}"));
            outcome(warehouse, &sql)
        });
        assert!(plain.as_ref().is_ok_and(|rows| !rows.is_empty()), "{sql}: {plain:?}");
        assert!(plain == cached, "{sql}");
        let query = query.unwrap();
        assert_eq!(total(&query, "bytes_read") + total(&query, "segments_built"), 0, "{sql}");
    }
}

#[test]
fn every_type_and_filter_reads_the_same_from_either_tier_and_by_an_index() {
    let warehouse = with_mixed_table(Warehouse::new(), "PARQUET");
    warehouse.rows("ALTER TABLE t SET CACHED IN 'memory'");
    assert_cache_changes_nothing(&warehouse, &CONDITIONS);
    let indexed =
        "id, tiny, step, wide, edge, price, large, flag, day, moment, city, note, code, nothing_";
    warehouse.rows(&format!("ALTER TABLE t SET CACHED IN 'ssd' WITH INDEX ({indexed})"));
    warehouse.rows("SET BATCH_SIZE=3000");
    assert_cache_changes_nothing(&warehouse, &CONDITIONS);
}

#[test]
fn joins_and_groups_of_coded_strings_are_those_of_their_values() {
    let warehouse = with_mixed_table(Warehouse::new(), "PARQUET");
    warehouse.rows("ALTER TABLE t SET CACHED IN 'memory'");
    warehouse.rows("CREATE TABLE few AS SELECT id, city, flag FROM t WHERE id < 9 OR id = 13");
    for sql in [
        "SELECT city, count(*), max(note) FROM t GROUP BY 1",
        "SELECT flag, city, nothing_, count(*), max(note) FROM t GROUP BY 1, 2, 3",
        "SELECT few.city, sum(t.id), max(note) FROM t JOIN few USING (city) GROUP BY 1",
        "SELECT few.id, sum(t.id) FROM t LEFT JOIN few ON t.city <=> few.city AND t.flag = few.flag GROUP BY 1",
        "SELECT sum(id) FROM t WHERE city NOT IN (SELECT city FROM few WHERE id < 5)",
    ] {
        // Batches of seven rows are too short to be coded.
        let [by_value, by_code] = [7, 0].map(|rows| {
            warehouse.rows(&format!("SET BATCH_SIZE={rows}"));
            outcome(&warehouse, sql).0.unwrap()
        });
        assert!(!by_value.is_empty(), "{sql}");
        assert_eq!(by_value, by_code, "{sql}");
    }
}

#[test]
fn text_is_cached_too_and_on_each_executor() {
    let warehouse = with_mixed_table(Warehouse::on_cluster(), "TEXTFILE");
    warehouse.rows("ALTER TABLE t SET CACHED IN 'memory'");
    assert_cache_changes_nothing(&warehouse, &CONDITIONS[..6]);
    let held =
        warehouse.nodes.iter().map(|node| node.metric("nyala_column_cache_memory_bytes") > 0.0);
    assert_eq!(Vec::from_iter(held), [false, true, true, true]);

    warehouse.rows("DROP TABLE t");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    for node in &warehouse.nodes {
        wait_until(|| {
            runtime.block_on(node.engine.review_cache_pins(std::time::Duration::ZERO));
            node.metric("nyala_column_cache_memory_bytes") == 0.0
        });
    }
}

/// `t` has 100,000 rows of `n`, `scattered` and `name`.
fn with_large_table(warehouse: Warehouse) -> Warehouse {
    let warehouse = with_digits(warehouse);
    warehouse.rows(&format!(
        "CREATE TABLE t SORT BY (n) STORED AS PARQUET AS SELECT n, n * 7919 % 100003 AS scattered, \
         concat('name ', CAST(n * 104729 % 1000003 AS STRING)) AS name FROM {}",
        numbers(5)
    ));
    warehouse
}

fn metric(warehouse: &Warehouse, sql: &str, name: &str) -> u64 {
    total(&run_to_end(warehouse, sql).0, name)
}

fn held_bytes(warehouse: &Warehouse, tier: &str) -> f64 {
    let name = format!("nyala_column_cache_{tier}_bytes");
    warehouse.engine.metrics().into_iter().find(|metric| metric.name == name).unwrap().samples[0].1
}

#[test]
fn bounds_bloom_filters_and_indexes_spare_rows() {
    let warehouse = with_large_table(Warehouse::new());
    let read = |condition: &str| {
        metric(&warehouse, &format!("SELECT * FROM t WHERE {condition}"), "rows_read")
    };
    warehouse.rows("ALTER TABLE t SET CACHED IN 'memory'");
    assert_eq!(read("n BETWEEN 9000 AND 9999"), 8192);
    assert!(read("scattered = 7919") <= 3 * 8192 && read("name = 'name 104729'") <= 3 * 8192);
    assert_eq!(read("name LIKE 'name 10472%'"), 100_000);
    warehouse.rows("ALTER TABLE t SET CACHED IN 'memory' WITH INDEX (scattered, name)");
    assert_eq!([read("scattered = 7919"), read("name = 'name 104729'")], [1, 1]);
    assert!(read("name LIKE 'name 10472%'") < 20);
    assert!(
        warehouse
            .error("ALTER TABLE t SET CACHED IN 'ssd' WITH INDEX (nme)")
            .contains("Did you mean 'name'")
    );
}

#[test]
fn a_column_is_cached_once_three_statements_have_read_it() {
    let warehouse = with_large_table(Warehouse::new());
    let built = |sql| [(); 4].map(|()| metric(&warehouse, sql, "segments_built"));
    warehouse.rows("COMPUTE STATS t");
    assert_eq!(built("SELECT name FROM t LIMIT 1"), [0; 4]);
    warehouse.rows("SET COLUMN_CACHE=false");
    assert_eq!(built("SELECT max(name) FROM t"), [0; 4]);
    warehouse.rows("SET COLUMN_CACHE=true");
    assert_eq!(built("SELECT count(*) FROM t a JOIN t b USING (n)"), [0, 0, 1, 0]);
    assert_eq!(metric(&warehouse, "SELECT max(n) FROM t", "bytes_read"), 0);
    warehouse.rows("DROP TABLE t");
    assert_eq!(held_bytes(&warehouse, "memory"), 0.0);
}

fn cached_files(warehouse: &Warehouse) -> Vec<PathBuf> {
    let folder = fs::read_dir(warehouse.folder().join("data/column-cache/default.t")).unwrap();
    folder.map(|file| file.unwrap().path()).collect()
}

#[test]
fn the_folder_survives_a_restart_and_a_spoiled_file_is_built_again() {
    const SQL: &str = "SELECT sum(n), sum(scattered), max(name) FROM t";
    let warehouse = with_large_table(Warehouse::new());
    let expected = warehouse.rows(SQL);
    assert!(
        warehouse.rows("ALTER TABLE t SET CACHED IN 'ssd'")[0]
            .starts_with("Cached 0 B in memory and ")
    );
    let warehouse = warehouse.restarted();
    let (query, rows) = run_to_end(&warehouse, SQL);
    assert_eq!((rows, total(&query, "bytes_read")), (expected.clone(), 0));

    let files = cached_files(&warehouse);
    let warehouse = warehouse.restarted();
    let mut bytes = fs::read(&files[0]).unwrap();
    bytes[1000] ^= 1;
    fs::write(&files[0], bytes).unwrap();
    fs::write(&files[1], "").unwrap();
    let (query, rows) = run_to_end(&warehouse, SQL);
    assert_eq!((rows, total(&query, "segments_built")), (expected, 2));

    warehouse.rows("ALTER TABLE t SET UNCACHED");
    assert!(cached_files(&warehouse).is_empty());
}

#[test]
fn it_gives_way_to_a_query_and_what_has_no_room_goes_to_disk() {
    let warehouse =
        with_large_table(Warehouse::configured(|config| config.mem_limit = Some(64 << 20)));
    warehouse.rows("ALTER TABLE t SET CACHED IN 'memory'");
    let pinned = held_bytes(&warehouse, "memory");
    warehouse.rows("CREATE TABLE u STORED AS PARQUET AS SELECT n, repeat(name, 20) AS name FROM t");
    let summary = warehouse.rows("ALTER TABLE u SET CACHED IN 'memory'");
    assert!(held_bytes(&warehouse, "memory") <= f64::from(32 << 20) && pinned > 0.0, "{summary:?}");

    warehouse.rows("SET COLUMN_CACHE=false");
    let before = held_bytes(&warehouse, "memory");
    let sorted = "SELECT count(DISTINCT concat(repeat(name, 60), CAST(d AS STRING))) FROM t, digits WHERE d < 2";
    let (query, rows) = run_to_end(&warehouse, sorted);
    assert_eq!(rows, ["200000"]);
    let peak = query.summary().iter().map(|step| step.peak_memory_bytes()).max().unwrap() as f64;
    assert!(held_bytes(&warehouse, "memory") <= before.min(f64::from(64 << 20) - peak));

    let small = with_large_table(Warehouse::configured(|config| {
        config.column_cache.memory_bytes = Some(1 << 20)
    }));
    small.rows("ALTER TABLE t SET CACHED IN 'memory'");
    assert!(
        held_bytes(&small, "ssd") > 0.0
            && (1.0..=f64::from(1 << 20)).contains(&held_bytes(&small, "memory"))
    );
}

#[test]
fn partitions_are_pinned_and_unpinned_and_a_pin_outlasts_new_files() {
    let warehouse = Warehouse::configured(|config| config.column_cache.ssd.bytes = Some(0));
    warehouse.rows("CREATE TABLE t (n INT) PARTITIONED BY (p INT) STORED AS PARQUET");
    warehouse.rows("INSERT INTO t PARTITION (p) VALUES (1, 1), (2, 2), (3, 3)");
    let tiers = || {
        let rows = warehouse.run("SHOW PARTITIONS t").unwrap();
        Vec::from_iter(
            rows[..3]
                .iter()
                .map(|row| format!("{} {}", row[4] != "NOT CACHED" && row[4] != "0B", row[5])),
        )
    };
    warehouse.rows("ALTER TABLE t PARTITION (p > 1) SET CACHED IN 'memory'");
    assert_eq!(tiers(), ["false NOT CACHED", "true memory", "true memory"]);
    warehouse.rows("ALTER TABLE t SET CACHED IN 'memory' WITH REPLICATION = 2");
    warehouse.rows("ALTER TABLE t PARTITION (p = 2) SET UNCACHED");
    assert_eq!(tiers(), ["true memory", "false NOT CACHED", "true memory"]);

    warehouse.rows("INSERT OVERWRITE t PARTITION (p = 3) VALUES (30)");
    assert_eq!(tiers()[2], "false memory");
    assert_eq!(warehouse.rows("SELECT sum(n) FROM t"), ["33"]);
    assert_eq!(tiers()[2], "true memory");
    assert!(
        warehouse.rows("ALTER TABLE t SET CACHED IN 'testPool'")[0]
            .starts_with("Nothing was changed")
    );
    assert!(warehouse.error("ALTER TABLE t SET CACHED IN 'ssd'").contains("has no folder"));
}

#[test]
fn a_bad_value_is_reported_from_the_cache_and_options_that_change_values_are_obeyed() {
    let warehouse = Warehouse::new();
    let folder = warehouse.folder().join("t");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("rows"), "1,300\nseven,2\n").unwrap();
    warehouse.rows(&format!(
        "CREATE EXTERNAL TABLE t (a INT, b TINYINT) ROW FORMAT DELIMITED FIELDS TERMINATED BY ',' LOCATION '{}' CACHED IN 'memory'",
        folder.display()
    ));
    for _ in 0..2 {
        let (query, rows) = run_to_end(&warehouse, "SELECT a, b FROM t");
        assert_eq!(rows, ["1 127", "NULL 2"]);
        assert!(
            query.warnings().concat().contains("on line 2")
                && total(&query, "memory_cache_bytes") > 0
        );
    }
    warehouse.rows("SET STRICT_MODE=true");
    assert_eq!(warehouse.rows("SELECT b FROM t"), ["NULL", "2"]);
    warehouse.rows("SET ABORT_ON_ERROR=true");
    assert!(warehouse.error("SELECT a FROM t").contains("on line 2"));
}

/// `t` has the columns `id` and `x`, in two splits of text that each have one bad `x`.
fn with_flawed_text(warehouse: Warehouse) -> Warehouse {
    let folder = warehouse.folder().join("t");
    fs::create_dir(&folder).unwrap();
    let line = |id| format!("{id},{},{:200}\n", if id % 25_000 == 7 { "secret" } else { "1" }, "");
    fs::write(folder.join("rows"), String::from_iter((0..30_000).map(line))).unwrap();
    warehouse.rows(&format!(
        "CREATE EXTERNAL TABLE t (id INT, x INT) ROW FORMAT DELIMITED FIELDS TERMINATED BY ',' LOCATION '{}'",
        folder.display()
    ));
    warehouse
}

#[test]
fn loading_shows_no_value_and_remembers_the_bad_ones_of_every_split() {
    let [_, warehouse] = [Warehouse::on_cluster(), Warehouse::new()].map(|warehouse| {
        let warehouse = with_flawed_text(warehouse);
        warehouse.rows("SET MT_DOP=1");
        let (loading, _) = run_to_end(&warehouse, "ALTER TABLE t SET CACHED IN 'memory'");
        assert_eq!(loading.warnings(), [""; 0]);
        warehouse
    });
    assert_eq!(run_to_end(&warehouse, "SELECT sum(x) FROM t").0.warnings().len(), 1);
    warehouse.rows("SET ABORT_ON_ERROR=true");
    assert!(warehouse.error("SELECT x FROM t WHERE id = 25007").contains("secret"));
}

#[test]
fn columns_of_text_that_get_hot_at_different_times_are_cached_together() {
    let warehouse = with_flawed_text(Warehouse::new());
    warehouse.rows("SELECT sum(id) FROM t");
    let built =
        [(); 4].map(|()| metric(&warehouse, "SELECT sum(id), sum(x) FROM t", "segments_built"));
    assert_eq!(built, [0, 0, 4, 0]);
}

#[test]
fn pins_of_files_that_are_gone_make_room_in_memory() {
    let warehouse = with_large_table(Warehouse::configured(|config| {
        config.column_cache.memory_bytes = Some(1 << 20)
    }));
    warehouse.rows("CREATE TABLE u (n BIGINT) STORED AS PARQUET CACHED IN 'memory'");
    for _ in 0..2 {
        warehouse.rows(
            "INSERT OVERWRITE u SELECT murmur_hash(n) % 1000000000000 FROM t WHERE n < 70000",
        );
        assert!(metric(&warehouse, "SELECT max(n) FROM u", "memory_cache_bytes") > 0);
    }
}
