//! Primary-key tables, against a plain map, with several writers, and in what they read.

use std::collections::BTreeMap;
use std::thread;

use nyala_engine::Compactor;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::cluster::{run_to_end, steps};
use crate::lifecycle::{numbers, with_digits};
use crate::warehouse::Warehouse;

const AT_ONCE: &str = "TBLPROPERTIES ('nyala.compaction.seconds' = '0')";

/// By partition and id.
type Model = BTreeMap<(i64, i64), i64>;

/// Makes a random change to both.
fn change(warehouse: &Warehouse, model: &mut Model, random: &mut StdRng) {
    let rows = Vec::from_iter((0..random.random_range(1..40)).map(|_| {
        ((random.random_range(0..2), random.random_range(0..150)), random.random_range(0..1000))
    }));
    let values =
        Vec::from_iter(rows.iter().map(|((p, id), v)| format!("({id}, {v}, {p})"))).join(", ");
    let (divisor, remainder) = (random.random_range(2..12), random.random_range(0..2));
    let is_hit = |id: i64| id % divisor == remainder;
    warehouse.rows(&match random.random_range(0..7) {
        0 | 1 => {
            model.extend(rows);
            format!("UPSERT INTO t VALUES {values}")
        }
        2 => {
            rows.into_iter().for_each(|(key, value)| _ = model.entry(key).or_insert(value));
            format!("INSERT INTO t VALUES {values}")
        }
        3 => {
            rows.into_iter().for_each(|(key, _)| _ = model.entry(key).or_insert(-1));
            format!("UPSERT INTO t (id, p) SELECT id, p FROM (VALUES {values}) x (id, v, p)")
        }
        4 => {
            model.iter_mut().filter(|((_, id), _)| is_hit(*id)).for_each(|(_, value)| *value += 7);
            format!("UPDATE t SET v = v + 7 WHERE id % {divisor} = {remainder}")
        }
        5 => {
            model.retain(|_, value| !is_hit(*value));
            format!("DELETE FROM t WHERE v % {divisor} = {remainder}")
        }
        _ => {
            let ids = Vec::from_iter(rows.iter().take(3).map(|((_, id), _)| id.to_string()));
            model.retain(|(_, id), _| !ids.contains(&id.to_string()));
            format!("DELETE FROM t WHERE id IN ({})", ids.join(", "))
        }
    });
}

/// The table changes after the compaction has chosen its files.
fn compact_around(warehouse: &Warehouse, change: impl FnOnce()) {
    let compactor = Compactor::of(&warehouse.engine).unwrap();
    let name = nyala_catalog::TableName { database: "default".into(), table: "t".into() };
    let survey = warehouse.runtime.block_on(compactor.survey(&name)).unwrap().unwrap();
    change();
    for files in survey.due {
        warehouse.runtime.block_on(compactor.compact(files)).unwrap();
    }
}

#[test]
fn random_changes_compactions_and_restarts_agree_with_a_map() {
    for (seed, order) in [(1, "id"), (2, "v")] {
        let (mut warehouse, mut model) = (Warehouse::new(), Model::new());
        let random = &mut StdRng::seed_from_u64(seed);
        warehouse.rows(&format!(
            "CREATE TABLE t (id BIGINT, v BIGINT DEFAULT -1, PRIMARY KEY (id, p)) PARTITIONED BY (p INT) SORT BY ({order}) {AT_ONCE}"
        ));
        for step in 0..70 {
            match random.random_range(0..14) {
                0 => warehouse = warehouse.restarted(),
                1 => _ = warehouse.rows("OPTIMIZE TABLE t"),
                2..5 => compact_around(&warehouse, || change(&warehouse, &mut model, random)),
                _ => change(&warehouse, &mut model, random),
            }
            let expected = Vec::from_iter(model.iter().map(|((p, id), v)| format!("{p} {id} {v}")));
            assert_eq!(
                warehouse.rows("SELECT p, id, v FROM t ORDER BY p, id"),
                expected,
                "{seed} {step}"
            );
            assert_eq!(warehouse.rows("SELECT count(*) FROM t"), [model.len().to_string()]);
        }
    }
}

#[test]
fn a_compaction_outlives_one_of_its_files() {
    let warehouse = Warehouse::new();
    warehouse.rows(&format!("CREATE TABLE t (id INT PRIMARY KEY, v INT) {AT_ONCE}"));
    (1..4).for_each(|id| _ = warehouse.rows(&format!("INSERT INTO t VALUES ({id}, 0)")));
    compact_around(&warehouse, || _ = warehouse.rows("UPSERT INTO t VALUES (2, 9)"));
    assert_eq!(warehouse.rows("SELECT * FROM t ORDER BY id"), ["1 0", "2 9", "3 0"]);
    assert_eq!(warehouse.rows("SHOW FILES IN t").len(), 2);
}

#[test]
fn writers_on_two_coordinators_lose_nothing() {
    let (first, plan) = Warehouse::on_groups(&["default"; 2], |_| {});
    let [second, third] = [(); 2].map(|()| first.on_second_coordinator(&plan));
    first.rows("CREATE TABLE t (id INT PRIMARY KEY, n BIGINT)");
    first.rows("INSERT INTO t VALUES (-1, 0)");
    thread::scope(|scope| {
        for (writer, warehouse) in [&first, &second].into_iter().enumerate() {
            scope.spawn(move || {
                for round in 0..10 {
                    warehouse.rows("UPDATE t SET n = n + 1 WHERE id = -1");
                    warehouse.rows(&format!(
                        "UPSERT INTO t VALUES ({round}, 1), ({}, 1)",
                        100 + round * 2 + writer
                    ));
                }
            });
        }
        (0..10).for_each(|_| _ = third.rows("OPTIMIZE TABLE t"));
    });
    assert_eq!(third.rows("SELECT count(*), count(DISTINCT id), max(n) FROM t"), ["31 31 20"]);
}

fn with_many_rows(warehouse: Warehouse) -> Warehouse {
    let warehouse = with_digits(warehouse);
    warehouse.rows(&format!(
        "CREATE TABLE t PRIMARY KEY (id) SORT BY (v) AS SELECT n AS id, n * 7919 % 100000 AS v FROM {}",
        numbers(5)
    ));
    warehouse
}

#[test]
fn a_running_query_keeps_its_rows_and_its_files() {
    let warehouse = with_many_rows(Warehouse::new());
    warehouse.rows("UPSERT INTO t VALUES (1, -1), (100000, -1)");
    warehouse.rows("DELETE FROM t WHERE id < 10");
    warehouse.rows("SET SPOOL_QUERY_RESULTS=false");
    let query = warehouse.start("SELECT id FROM t").unwrap();
    warehouse.rows("DELETE FROM t WHERE id % 2 = 0");
    assert_eq!(warehouse.rows("OPTIMIZE TABLE t"), ["Compacted 1 file(s)."]);
    assert_eq!(warehouse.fetch(&query).unwrap().len(), 99_991);
    assert_eq!(warehouse.rows("SELECT count(*) FROM t"), ["49995"]);
    assert_eq!(warehouse.rows("SHOW FILES IN t").len(), 1);
}

#[test]
fn look_ups_read_only_their_rows() {
    for warehouse in [Warehouse::new(), Warehouse::on_cluster()].map(with_many_rows) {
        warehouse.rows("UPSERT INTO t VALUES (3, -3)");
        for (sql, expected) in [
            ("SELECT sum(v) FROM t WHERE id IN (2, 3, 999999)", "15835"),
            ("SELECT sum(v) FROM t JOIN digits ON id = d + 2 WHERE d < 2", "15835"),
        ] {
            let (query, rows) = run_to_end(&warehouse, sql);
            assert_eq!(rows, [expected]);
            let scan = steps(&query, "SCAN", "default.t").remove(0);
            let (_, read) = scan.metrics.iter().find(|(name, _)| name == "rows_read").unwrap();
            assert!(read.parse::<u32>().is_ok_and(|rows| rows < 5), "{read}");
            assert_eq!(steps(&query, "LOOKUP JOIN", "").len(), usize::from(sql.contains("JOIN")));
        }
    }
}

#[test]
fn show_create_table_makes_the_same_table() {
    let warehouse = Warehouse::new();
    warehouse.rows("CREATE TABLE t (id INT, s STRING NOT NULL DEFAULT 'it\\'s', d DATE DEFAULT '2024-02-29', PRIMARY KEY (id, p)) PARTITIONED BY (p INT)");
    let (sql, columns) = (warehouse.rows("SHOW CREATE TABLE t"), warehouse.rows("DESCRIBE t"));
    warehouse.rows("DROP TABLE t");
    warehouse.rows(&sql[0]);
    assert_eq!(
        (warehouse.rows("SHOW CREATE TABLE t"), warehouse.rows("DESCRIBE t")),
        (sql, columns)
    );
}
