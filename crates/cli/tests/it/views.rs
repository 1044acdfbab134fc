//! Materialized views: which queries they cover, that the answers stay the same, and their upkeep.

use std::time::Duration;

use nyala_engine::{Administrators, Error};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::cluster::{run_to_end, steps};
use crate::lifecycle::{numbers, wait_until, with_digits};
use crate::warehouse::Warehouse;

const STAR: &str = "sales s JOIN shops h ON s.shop = h.id";

/// Some sales have no shop, and one shop is listed twice.
fn with_sales(warehouse: Warehouse) -> Warehouse {
    let warehouse = with_digits(warehouse);
    let draw = |salt, values| format!("nullif(pmod(murmur_hash(n * 8 + {salt}), {values}), 1)");
    for sql in [
        format!(
            "CREATE TABLE sales PARTITIONED BY (day) STORED AS PARQUET AS SELECT CAST({} AS INT) AS shop, CAST({} AS INT) AS item, \
             CAST({} AS INT) AS units, CAST({} / 8 AS DECIMAL(9,2)) AS price, CAST(n % 4 AS INT) AS day FROM {}",
            draw(0, 7), draw(1, 4), draw(2, 9), draw(3, 500), numbers(3)
        ),
        "CREATE TABLE shops STORED AS PARQUET AS SELECT d % 6 AS id, nullif(concat('r', CAST(d % 3 AS STRING)), 'r2') AS region, d AS size FROM digits WHERE d < 7".to_owned(),
        "ALTER TABLE shops CHANGE id id INT".to_owned(),
        "CREATE TABLE items AS SELECT d AS id, d % 2 AS kind FROM digits WHERE d < 3".to_owned(),
    ] {
        warehouse.rows(&sql);
    }
    warehouse
}

fn note_on(warehouse: &Warehouse, sql: &str) -> String {
    let lines = warehouse.rows(&format!("EXPLAIN {sql}"));
    Vec::from_iter(lines.iter().filter_map(|line| line.strip_prefix("Materialized view default.")))
        .join("; ")
}

/// Gives whether a view was used.
#[track_caller]
fn assert_same_without_views(warehouse: &Warehouse, sql: &str) -> bool {
    let [plain, rewritten] = [false, true].map(|is_on| {
        warehouse.rows(&format!("SET MATERIALIZED_VIEW_REWRITE={is_on}"));
        warehouse.sorted_rows(sql)
    });
    assert_eq!(plain, rewritten, "{sql}");
    note_on(warehouse, sql).contains(" is used")
}

#[test]
fn explain_names_the_view_or_says_why_it_does_not_cover_the_query() {
    let warehouse = with_sales(Warehouse::new());
    warehouse.rows(&format!(
        "CREATE MATERIALIZED VIEW v AS SELECT region, item, sum(price * units), avg(units), min(price), max(price), count(price) \
         FROM {STAR} WHERE units > 2 GROUP BY region, item"
    ));
    for (sql, note) in [
        ("SELECT * FROM v", "v is used"),
        (
            "SELECT region, sum(price * units), count(*) FROM STAR WHERE units > 2 GROUP BY 1 HAVING count(*) > 1",
            "v is used",
        ),
        (
            "SELECT sum(units), avg(units), avg(price * units) FROM shops, sales WHERE id = shop AND 2 < units",
            "v is used",
        ),
        (
            "SELECT day, upper(region), max(price), min(item) FROM STAR WHERE units > 2 AND item != 0 AND day > 1 GROUP BY 1, 2",
            "v is used",
        ),
        (
            "SELECT count(*), count(price), sum(units) FROM STAR WHERE units > 2 AND region = 'nowhere'",
            "v is used",
        ),
        (
            "SELECT region, count(DISTINCT item) FROM STAR WHERE units > 2 GROUP BY region",
            "v is used",
        ),
        (
            "SELECT region, item, sum(units) FROM STAR WHERE units > 2 GROUP BY ROLLUP (region, item)",
            "v is used",
        ),
        (
            "SELECT kind, min(price) FROM STAR JOIN items i ON i.id = item WHERE units > 2 GROUP BY kind",
            "v is used",
        ),
        (
            "SELECT d FROM digits WHERE d < (SELECT avg(units) FROM STAR WHERE units > 2)",
            "v is used",
        ),
        ("SELECT count(*) FROM STAR", "v is not used: it has only the rows where units > 2"),
        (
            "SELECT count(*) FROM STAR WHERE units >= 2",
            "v is not used: it has only the rows where units > 2",
        ),
        ("SELECT count(*) FROM STAR WHERE units > 3", "v is not used: it does not group by units"),
        (
            "SELECT size, count(*) FROM STAR WHERE units > 2 GROUP BY size",
            "v is not used: it does not group by size",
        ),
        (
            "SELECT sum(price) FROM STAR WHERE units > 2",
            "v is not used: it does not have sum(s.price)",
        ),
        (
            "SELECT sum(item) FROM STAR WHERE units > 2",
            "v is not used: it does not have sum(s.item)",
        ),
        (
            "SELECT count(*) FROM sales WHERE units > 2",
            "v is not used: it joins default.shops, and the query does not in that way",
        ),
        (
            "SELECT count(*) FROM sales, shops WHERE units > 2",
            "v is not used: it has only the rows where shop = id",
        ),
        (
            "SELECT region FROM STAR WHERE units > 2",
            "v is not used: it has groups, and the query needs single rows",
        ),
        ("SELECT count(*) FROM items", ""),
    ] {
        let sql = sql.replace("STAR", STAR);
        assert_same_without_views(&warehouse, &sql);
        assert_eq!(note_on(&warehouse, &sql), note, "{sql}");
    }
    warehouse.rows("SET TIMEZONE='Asia/Tokyo'");
    assert_eq!(
        note_on(&warehouse, "SELECT * FROM v"),
        "v is not used: it was made under other options (the defaults)"
    );
}

const JOINS: [&str; 5] = [
    "sales s JOIN shops h ON s.shop = h.id",
    "sales s LEFT JOIN shops h ON s.shop = h.id",
    "shops h RIGHT JOIN sales s ON h.id = s.shop AND h.size > 1",
    "shops h LEFT JOIN sales s ON h.id = s.shop",
    "sales s JOIN shops h ON s.shop = h.id LEFT JOIN items i ON i.id = s.item",
];
const KEYS: [&str; 7] = ["region", "item", "day", "shop", "h.id", "units % 2", "units"];
const CALLS: [&str; 9] = [
    "count(*)",
    "count(region)",
    "sum(price)",
    "avg(price)",
    "sum(units)",
    "avg(units)",
    "min(price)",
    "max(item)",
    "count(DISTINCT item)",
];
const FILTERS: [&str; 10] = [
    "units > 2",
    "units >= 4",
    "units IN (3, 8)",
    "units != 3",
    "day = 1",
    "day < 3",
    "shop = 3",
    "region IS NULL",
    "(item = 0 OR region = 'r1')",
    "item IS NOT NULL",
];

fn select(from: &str, [keys, calls, filters]: [Vec<&str>; 3]) -> String {
    let clause = |word: &str, items: &[&str], joint| {
        if items.is_empty() { String::new() } else { format!(" {word} {}", items.join(joint)) }
    };
    let items = keys.iter().chain(&calls).enumerate().map(|(at, item)| format!("{item} AS c{at}"));
    let grouping = if calls.is_empty() { String::new() } else { clause("GROUP BY", &keys, ", ") };
    format!(
        "SELECT {} FROM {from}{}{grouping}",
        Vec::from_iter(items).join(", "),
        clause("WHERE", &filters, " AND ")
    )
}

fn compare_random_queries(warehouse: &Warehouse, view_count: u64) -> usize {
    let mut used = 0;
    for seed in 0..view_count {
        let random = &mut StdRng::seed_from_u64(seed);
        let some = |random: &mut StdRng, of: &[&'static str], counts: std::ops::Range<usize>| {
            let count = random.random_range(counts);
            Vec::from_iter(of.choose_multiple(random, count).copied())
        };
        let from = JOINS[seed as usize % 4];
        let (keys, filters) = (some(random, &KEYS, 3..7), some(random, &FILTERS, 0..2));
        let calls = if seed % 5 == 4 { Vec::new() } else { some(random, &CALLS[..8], 4..8) };
        warehouse.rows(&format!(
            "CREATE MATERIALIZED VIEW v AS {}",
            select(from, [keys.clone(), calls, filters.clone()])
        ));
        for _ in 0..15 {
            let from = if random.random_bool(0.7) { from } else { JOINS.choose(random).unwrap() };
            let kept = if random.random_bool(0.7) { filters.clone() } else { Vec::new() };
            let filters = [kept, some(random, &FILTERS, 0..2)].concat();
            let sql =
                select(from, [some(random, &keys, 0..3), some(random, &CALLS, 1..3), filters]);
            used += usize::from(assert_same_without_views(warehouse, &sql));
        }
        assert_same_without_views(warehouse, "SELECT * FROM v");
        warehouse.rows("DROP MATERIALIZED VIEW v");
    }
    used
}

#[test]
fn random_views_change_no_answer_of_random_queries() {
    let views = std::env::var("NYALA_RANDOM_QUERIES")
        .map_or(20, |count| count.parse::<u64>().unwrap() / 15);
    let used = compare_random_queries(&with_sales(Warehouse::new()), views);
    assert!(used as u64 > views * 3, "{used}");
    assert!(compare_random_queries(&with_sales(Warehouse::on_cluster()), 2) > 0);
}

#[test]
fn a_refresh_reads_only_what_has_changed_and_until_then_the_view_is_not_used_for_it() {
    let warehouse = with_sales(Warehouse::new());
    let report =
        |filter: &str| format!("SELECT region, sum(units) FROM {STAR} {filter} GROUP BY region");
    let state = || warehouse.run("SHOW MATERIALIZED VIEWS").unwrap()[0][..4].join(" ");
    warehouse.rows(&format!("CREATE MATERIALIZED VIEW v AS {}", report("")));
    assert_eq!(state(), "v FRESH 4 0");

    warehouse.rows("INSERT INTO sales PARTITION (day = 9) VALUES (2, 0, 5, 1.5), (3, 0, 7, 1.5)");
    assert_eq!(state(), "v STALE 5 1");
    assert_eq!(
        note_on(&warehouse, &report("")),
        "v is not used: it is out of date in 1 of the 5 part(s) needed"
    );
    assert!(assert_same_without_views(&warehouse, &report("WHERE day < 9")));
    let (refresh, summary) = run_to_end(&warehouse, "REFRESH MATERIALIZED VIEW v");
    assert_eq!(summary, ["Refreshed 1 of 5 part(s)."]);
    assert_eq!(steps(&refresh, "SCAN", "sales")[0].amount("rows_read"), 2);

    warehouse.rows("INSERT INTO sales PARTITION (day = 10) VALUES (99, 0, 5, 1.5)");
    warehouse.rows("ALTER TABLE sales DROP PARTITION (day = 0)");
    assert_eq!(warehouse.rows("REFRESH MATERIALIZED VIEW v"), ["Refreshed 1 of 5 part(s)."]);
    let warehouse = warehouse.restarted();
    assert!(assert_same_without_views(&warehouse, &report("")));

    for change in
        ["INSERT INTO shops VALUES (6, 'r9', 1)", "ALTER TABLE sales CHANGE units units BIGINT"]
    {
        warehouse.rows(change);
        assert!(!assert_same_without_views(&warehouse, &report("")));
        assert_eq!(warehouse.rows("REFRESH MATERIALIZED VIEW v"), ["Refreshed 5 of 5 part(s)."]);
        assert!(assert_same_without_views(&warehouse, &report("")));
    }
    warehouse.rows("DROP TABLE shops");
    assert!(
        warehouse.rows("SHOW MATERIALIZED VIEWS")[0].contains("BROKEN 0 0 0 AnalysisException")
    );
    warehouse.rows("DROP VIEW v");
    assert_eq!(warehouse.rows("SHOW TABLES IN nyala_views"), [""; 0]);
}

#[test]
fn a_term_of_an_outer_join_counts_though_the_query_has_it_too() {
    let warehouse = with_sales(Warehouse::new());
    warehouse.rows("CREATE MATERIALIZED VIEW v AS SELECT shop, count(*) FROM sales GROUP BY shop");
    let sql = "SELECT count(*) FROM sales s LEFT JOIN shops h ON s.shop = h.id AND region IS NULL \
               WHERE region IS NULL";
    assert!(assert_same_without_views(&warehouse, sql));
}

#[test]
fn a_view_that_parses_years_without_a_century_holds_for_one_day() {
    let warehouse = with_sales(Warehouse::new());
    let sql = "SELECT max(to_timestamp(concat('7', CAST(item AS STRING), '-01-01'), 'yy-MM-dd')) FROM sales";
    warehouse.rows(&format!("CREATE MATERIALIZED VIEW v AS {sql}"));
    warehouse.rows("SET NOW_STRING='2090-01-01 00:00:00'");
    assert!(!assert_same_without_views(&warehouse, sql));
    assert_eq!(warehouse.rows(sql), ["2073-01-01 00:00:00"]);
}

#[test]
fn a_view_whose_files_or_store_are_lost_is_not_used_until_it_is_refreshed() {
    let warehouse = with_sales(Warehouse::new());
    let sql = "SELECT item, count(*) FROM sales GROUP BY item";
    warehouse.rows(&format!("CREATE MATERIALIZED VIEW v AS {sql}"));
    let store = warehouse.rows("SHOW TABLES IN nyala_views").concat();
    let files = warehouse.run(&format!("SHOW FILES IN nyala_views.{store}")).unwrap();
    std::fs::remove_file(files[0][0].trim_start_matches("file:")).unwrap();
    assert!(!assert_same_without_views(&warehouse, sql));
    assert_eq!(warehouse.rows("REFRESH MATERIALIZED VIEW v"), ["Refreshed 1 of 4 part(s)."]);
    assert!(assert_same_without_views(&warehouse, sql));

    warehouse.rows("DROP DATABASE nyala_views CASCADE");
    assert!(!assert_same_without_views(&warehouse, sql));
    assert_eq!(warehouse.rows("REFRESH MATERIALIZED VIEW v"), ["Refreshed 4 of 4 part(s)."]);
    assert!(assert_same_without_views(&warehouse, sql));
}

#[test]
fn the_background_job_refreshes_a_view() {
    let warehouse = with_sales(Warehouse::new());
    warehouse.rows("CREATE MATERIALIZED VIEW v AS SELECT item, count(*) FROM sales GROUP BY item");
    let (jobs, engine) = (tokio::runtime::Runtime::new().unwrap(), warehouse.engine.clone());
    jobs.spawn(async move { nyala_jobs::keep_refreshing(&engine).await });
    warehouse.rows("INSERT INTO sales PARTITION (day = 1) VALUES (2, 0, 5, 1.5)");
    wait_until(|| note_on(&warehouse, "SELECT * FROM v") == "v is used");
    assert_eq!(warehouse.rows("SELECT count(*) FROM sales"), ["1001"]);
}

#[test]
fn what_cannot_be_materialized_is_refused_with_the_cause_and_leaves_nothing() {
    let warehouse = with_sales(Warehouse::new());
    for (sql, cause) in [
        ("SELECT stddev(units) FROM sales", "calls stddev(), whose results cannot be merged"),
        ("SELECT sum(units * rand()) FROM sales", "whose results vary"),
        ("SELECT count(*) FROM sales WHERE day < day(now())", "such as now()"),
        ("SELECT item FROM sales UNION ALL SELECT id FROM items", "has a set operation"),
        ("SELECT count(*) FROM sales FULL JOIN shops ON id = shop", "has a FULL JOIN"),
        ("SELECT item, rank() OVER (ORDER BY item) FROM sales", "has an analytic function"),
        ("SELECT sum(CAST(price AS DECIMAL(2,1))) FROM sales", "overflowed"),
    ] {
        let error = warehouse.error(&format!("CREATE MATERIALIZED VIEW v AS {sql}"));
        assert!(error.contains(cause), "{sql}: {error}");
    }
    assert_eq!(
        [warehouse.rows("SHOW VIEWS"), warehouse.rows("SHOW TABLES IN nyala_views")].concat(),
        [""; 0]
    );
    assert!(
        warehouse
            .error("DROP MATERIALIZED VIEW sales")
            .contains("sales is not a materialized view")
    );

    warehouse.rows("CREATE MATERIALIZED VIEW v (n) COMMENT 'All' AS SELECT count(*) FROM sales");
    let text = warehouse.rows("SHOW CREATE VIEW v").concat();
    assert!(warehouse.error("ALTER VIEW v RENAME TO w").contains("cannot be renamed"));
    warehouse.rows("DROP MATERIALIZED VIEW v");
    warehouse.rows(&text);
    assert_eq!(
        (warehouse.rows("SELECT n FROM v"), note_on(&warehouse, "SELECT n FROM v")),
        (vec!["1000".to_owned()], "v is used".to_owned())
    );
}

#[test]
fn a_view_serves_those_who_may_read_its_tables_and_opens_nothing() {
    let mut warehouse = Warehouse::configured(|config| {
        config.administrators =
            Some(Administrators { groups: vec!["admins".into()], ..Default::default() });
    });
    warehouse.log_in("admin");
    let mut warehouse = with_sales(warehouse);
    for sql in [
        "CREATE MATERIALIZED VIEW v AS SELECT item, sum(units) AS u FROM sales GROUP BY item",
        "GRANT SELECT ON TABLE sales TO USER reader",
        "GRANT SELECT (item) ON TABLE sales TO USER partial",
        "GRANT SELECT ON TABLE v TO USER viewer",
        "GRANT CREATE ON SERVER TO USER creator",
        "GRANT INSERT ON SERVER TO USER writer",
    ] {
        warehouse.rows(sql);
    }
    let store = warehouse.rows("SHOW TABLES IN nyala_views").concat();
    let plan = warehouse.log_in("reader").rows("EXPLAIN SELECT sum(units) FROM sales").join("\n");
    assert!(plan.contains("A materialized view is used") && !plan.contains("default.v"), "{plan}");
    assert_eq!(warehouse.rows("SHOW MATERIALIZED VIEWS"), [""; 0]);
    assert_eq!(warehouse.log_in("viewer").rows("SELECT count(*) FROM v"), ["4"]);
    for (user, sql) in [
        ("partial", "SELECT sum(units) FROM sales"),
        ("viewer", "SELECT sum(units) FROM sales"),
        ("viewer", "REFRESH MATERIALIZED VIEW v"),
        ("reader", "DROP MATERIALIZED VIEW v"),
        ("reader", &format!("SELECT * FROM nyala_views.{store}")),
        ("writer", &format!("TRUNCATE TABLE nyala_views.{store}")),
        ("creator", "CREATE MATERIALIZED VIEW w AS SELECT count(*) FROM sales"),
        ("creator", "CREATE DATABASE IF NOT EXISTS nyala_views"),
        ("creator", "CREATE TABLE nyala_views.forged (n INT)"),
    ] {
        assert!(
            matches!(warehouse.log_in(user).run(sql), Err(Error::Authorization(_))),
            "{user}: {sql}"
        );
    }
}

#[test]
fn the_view_that_is_suggested_covers_the_repeated_queries() {
    let warehouse = with_sales(Warehouse::new());
    let queries = [
        format!("SELECT region, sum(price) FROM {STAR} WHERE day = 1 GROUP BY region"),
        "SELECT count(*), max(units) FROM shops, sales WHERE shop = id AND region = 'r0'"
            .to_owned(),
    ];
    for sql in queries
        .iter()
        .map(String::as_str)
        .chain(["SELECT price, units, count(*) FROM sales GROUP BY 1, 2"])
    {
        (0..3).for_each(|_| _ = warehouse.rows(sql));
    }
    let suggestions = || {
        let access = warehouse.runtime.block_on(warehouse.session.access()).unwrap();
        warehouse.runtime.block_on(access.view_suggestions(Duration::from_secs(3600))).unwrap()
    };
    wait_until(|| suggestions().first().is_some_and(|it| it.runs == 6));
    let [suggestion] = &suggestions()[..] else { panic!("{:?}", suggestions()) };
    warehouse.rows(&suggestion.sql);
    assert!(
        queries.iter().all(|sql| assert_same_without_views(&warehouse, sql))
            && suggestions().is_empty()
    );
}
