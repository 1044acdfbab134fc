//! Sorted files are merged: the answers are those of a sort, and the plans have none.

use std::collections::BTreeMap;
use std::fs;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::cluster::{exchanges, run_to_end, steps};
use crate::lifecycle::{numbers, with_digits};
use crate::warehouse::Warehouse;

const FUNNEL: &str = "window_funnel(300, t, e = 'e0', e = 'e1' AND x > 1, e IN ('e2', 'e0'))";

/// Each reads `events`, which has `u`, `t`, `e` and `x`.
const QUERIES: [&str; 10] = [
    "SELECT u, FUNNEL, count(*), max(e) FROM events GROUP BY u",
    "SELECT u, x, FUNNEL FROM events WHERE e != 'e3' GROUP BY x, u",
    "SELECT u, sequence_match('(?1)(?t<99)(?2)(?1)', t, e = 'e0', e = 'e1'), retention(x = 0, t < 99) FROM events GROUP BY u",
    "SELECT u, sum(x), min(t) FROM events GROUP BY u",
    "SELECT u, FUNNEL, count(DISTINCT x) FROM events GROUP BY u",
    "SELECT u, s, FUNNEL FROM (SELECT *, sessionize(50, t) OVER (PARTITION BY u ORDER BY t) AS s FROM events) x GROUP BY u, s",
    "SELECT u, t, lag(t, 2) OVER (PARTITION BY u ORDER BY t), sessionize(50, t) OVER (PARTITION BY u ORDER BY t) FROM events",
    "SELECT u, rank() OVER (PARTITION BY u ORDER BY t DESC), lead(t) OVER (PARTITION BY u ORDER BY t) FROM events WHERE t % 7 = 0",
    "SELECT a.u, level, d FROM (SELECT u, FUNNEL AS level FROM events GROUP BY u) a \
     JOIN /* +shuffle */ (SELECT u, count(*) AS d FROM events GROUP BY u) b ON a.u = b.u",
    "SELECT u, FUNNEL FROM events WHERE u IN (SELECT u FROM events WHERE t < 9) GROUP BY u",
];

/// `count` rows of `users`, of whom the first has a third. `key` makes a user of the number `u`.
fn events(count: usize, users: usize, seed: usize, key: &str) -> String {
    let draw =
        |salt: usize, values| format!("pmod(murmur_hash(n * 64 + {seed} * 8 + {salt}), {values})");
    format!(
        "SELECT {key} AS u, t, e, x FROM (SELECT nullif(if(n % 3 = 0, 0, {}), 5) AS u, nullif({}, 77) AS t, \
         nullif(concat('e', CAST({} AS STRING)), 'e4') AS e, {} AS x FROM {} WHERE n < {count}) drawn",
        draw(0, users),
        draw(1, 2000),
        draw(2, 5),
        draw(3, 4),
        numbers((count - 1).ilog10() + 1)
    )
}

fn plan(warehouse: &Warehouse, sql: &str) -> String {
    warehouse.rows(&format!("EXPLAIN {sql}")).join("\n")
}

#[track_caller]
fn assert_same_as_sorted(warehouse: &Warehouse, sql: &str) {
    let [sorted, merged] = [false, true].map(|merges| {
        warehouse.rows(&format!("SET USE_SORT_ORDER={merges}"));
        let mut rows = warehouse.rows(sql);
        rows.sort();
        rows
    });
    let difference = sorted.iter().zip(&merged).find(|(sorted, merged)| sorted != merged);
    assert!(
        !sorted.is_empty() && sorted == merged,
        "{sql}\n{difference:?}\n{}",
        plan(warehouse, sql)
    );
}

/// Old days, one of whose files states no order; fresh rows with changes; and a branch of text.
fn with_events(warehouse: Warehouse, key: &str) -> Warehouse {
    let warehouse = with_digits(warehouse);
    for sql in [
        format!("CREATE TABLE old PARTITIONED BY (day) STORED AS PARQUET AS SELECT *, 0 AS day FROM ({}) x", events(100, 60, 0, key)),
        "ALTER TABLE old SORT BY (u, t)".to_owned(),
        format!("INSERT INTO old PARTITION (day) SELECT *, CAST(nullif(t % 4, 3) AS TINYINT) FROM ({}) x", events(1000, 60, 1, key)),
        format!("CREATE TABLE fresh PRIMARY KEY (id) SORT BY (u, t) AS SELECT row_number() OVER (ORDER BY t) AS id, * FROM ({}) x", events(200, 90, 2, key)),
        "UPDATE fresh SET t = t DIV 2 WHERE id % 5 = 0".to_owned(),
        "DELETE FROM fresh WHERE id % 7 = 0".to_owned(),
        format!("CREATE TABLE late STORED AS TEXTFILE AS {}", events(50, 60, 3, key)),
        "CREATE VIEW events AS SELECT u, t, e, x FROM old UNION ALL SELECT u, t, e, x FROM fresh UNION ALL SELECT * FROM late".to_owned(),
    ] {
        warehouse.rows(&sql);
    }
    warehouse
}

#[test]
fn merged_rows_give_the_answers_of_sorted_ones() {
    let name = "concat('a user with a long name, ', CAST(u AS STRING))";
    for (warehouse, key) in
        [(Warehouse::new(), "u"), (Warehouse::new(), name), (Warehouse::on_cluster(), "u")]
    {
        let warehouse = with_events(warehouse, key);
        warehouse.rows("SET BATCH_SIZE=37");
        for sql in QUERIES.map(|sql| sql.replace("FUNNEL", FUNNEL)) {
            assert_same_as_sorted(&warehouse, &sql);
            assert_same_as_sorted(&warehouse, &sql.replace("events", "old"));
        }
        for sql in [
            format!("SELECT day, u, {FUNNEL} FROM old GROUP BY u, day"),
            "SELECT day, u, row_number() OVER (PARTITION BY day, u ORDER BY x) FROM old".to_owned(),
        ] {
            assert_same_as_sorted(&warehouse, &sql);
            assert!(plan(&warehouse, &sql).contains("a partition at a time"));
        }
        let plan = plan(&warehouse, &QUERIES[0].replace("FUNNEL", FUNNEL));
        assert!(plan.contains("UNION [MERGING]") && !plan.contains("SORT"), "{plan}");
        assert_eq!(plan.matches("computed: step_mask(").count(), 3, "{plan}");
    }
}

/// ClickHouse's algorithm, for events that each meet one step.
fn level_of(mut events: Vec<(i64, usize)>, window: i64) -> usize {
    events.sort_unstable();
    let mut starts = [None; 3];
    for (time, step) in events {
        if step == 0 {
            starts[0] = Some(time);
        } else if starts[step - 1].is_some_and(|start| time <= start + window) {
            starts[step] = starts[step - 1];
        }
    }
    starts.iter().flatten().count()
}

#[test]
fn a_funnel_agrees_with_a_plain_one() {
    let (warehouse, random) = (Warehouse::new(), &mut StdRng::seed_from_u64(9));
    let mut by_user = BTreeMap::<u32, Vec<_>>::new();
    warehouse.rows("CREATE TABLE t (u INT, t INT, step INT) SORT BY (u, t) STORED AS PARQUET");
    for _ in 0..3 {
        let rows = (0..400).map(|_| {
            let (user, event) = (
                random.random_range(0..150),
                (random.random_range(-15..15), random.random_range(0..3)),
            );
            by_user.entry(user).or_default().push(event);
            format!("({user}, {}, {})", event.0, event.1)
        });
        warehouse.rows(&format!("INSERT INTO t VALUES {}", Vec::from_iter(rows).join(", ")));
    }
    for (window, setting) in [(0, "BATCH_SIZE=5"), (6, "BATCH_SIZE=0"), (9, "USE_SORT_ORDER=false")]
    {
        warehouse.rows(&format!("SET {setting}"));
        let expected = by_user.values().map(|events| level_of(events.clone(), window).to_string());
        let sql = format!(
            "SELECT window_funnel({window}, t, step = 0, step = 1, step = 2) FROM t GROUP BY u ORDER BY u"
        );
        assert_eq!(warehouse.rows(&sql), Vec::from_iter(expected));
    }
}

#[test]
fn executors_take_ranges_or_else_exchange_rows_in_order() {
    let warehouse = with_digits(Warehouse::on_cluster());
    let funnel = |table| format!("SELECT u, {FUNNEL} FROM {table} GROUP BY u");
    let rows = events(100_000, 5000, 0, "u");
    warehouse.rows(&format!(
        "CREATE TABLE days PARTITIONED BY (day) SORT BY (u, t) STORED AS PARQUET AS SELECT *, x AS day FROM ({rows}) x"
    ));
    // Each file has all the users, and one user has a third of the rows.
    assert_eq!(exchanges(&warehouse, &funnel("days")), ["UNPARTITIONED", "MERGING HASH(u)"]);
    warehouse.rows("SET BATCH_SIZE=200");
    assert_same_as_sorted(&warehouse, &funnel("days"));

    warehouse.rows("CREATE TABLE ranges PARTITIONED BY (part) SORT BY (u, t) STORED AS PARQUET AS SELECT u, t, e, x, u DIV 500 AS part FROM days WHERE u > 0");
    assert_eq!(exchanges(&warehouse, &funnel("ranges")), ["UNPARTITIONED"]);
    let (query, _) = run_to_end(&warehouse, &funnel("ranges"));
    let users = steps(&query, "AGGREGATE", "IN ORDER")[0].rows_by_host();
    assert!(
        users.len() == 3 && users.values().all(|users| (1500..1800).contains(users)),
        "{users:?}"
    );
    assert_same_as_sorted(&warehouse, &funnel("ranges"));
}

#[test]
fn a_table_does_not_vouch_for_the_order_of_a_file() {
    let warehouse = with_digits(Warehouse::new());
    let rows = events(1000, 200, 0, "u");
    // These partition values are one, so their rows must be sorted as one.
    warehouse.rows(
        "CREATE TABLE nulls (u BIGINT) PARTITIONED BY (p VARCHAR(8)) SORT BY (u) STORED AS PARQUET",
    );
    warehouse.rows("INSERT INTO nulls PARTITION (p) SELECT d, CAST(if(d % 2 = 0, '', NULL) AS VARCHAR(8)) FROM digits");
    assert_eq!(
        warehouse.rows("SELECT u FROM nulls"),
        warehouse.rows("SELECT d FROM digits ORDER BY d")
    );

    for (table, order) in [("t", "u, t"), ("other", "t, u"), ("partly", "u")] {
        warehouse
            .rows(&format!("CREATE TABLE {table} SORT BY ({order}) STORED AS PARQUET AS {rows}"));
    }
    warehouse.rows(&format!("INSERT INTO t {}", events(2000, 200, 1, "u")));
    let folder = |table| warehouse.folder().join("data/warehouse").join(table);
    for table in ["other", "partly"] {
        let file = folder(table).read_dir().unwrap().next().unwrap().unwrap();
        fs::copy(file.path(), folder("t").join(table)).unwrap();
    }
    warehouse.rows("REFRESH t");
    let sql = format!("SELECT u, {FUNNEL}, count(*) FROM t GROUP BY u");
    assert!(
        plan(&warehouse, &sql)
            .contains("2 run(s), 2 at a time; other rows are put in order as they are read")
    );
    assert_same_as_sorted(&warehouse, &sql);
}
