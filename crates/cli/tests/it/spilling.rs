//! Queries larger than their memory, and the limits on what they spill.

use nyala_engine::Query;

use crate::lifecycle::{numbers, wait_until, with_digits};
use crate::warehouse::Warehouse;

fn has_spilled(query: &Query) -> bool {
    let mut metrics = query.summary().into_iter().flat_map(|operator| operator.metrics);
    metrics.any(|(name, value)| name.ends_with("spill_count") && value != "0")
}

/// With the table `t`: `n` from 0 to 199,999, `k` its last digit or NULL for 9, and a string `s`.
fn with_rows(warehouse: Warehouse) -> Warehouse {
    let warehouse = with_digits(warehouse);
    warehouse.rows(&format!(
        "CREATE TABLE t STORED AS PARQUET AS SELECT n, nullif(n % 10, 9) AS k, \
         concat('a string that is not short ', cast(n AS STRING)) AS s \
         FROM (SELECT n * 2 + d AS n FROM {}, digits WHERE d < 2) doubled",
        numbers(5)
    ));
    warehouse.rows("SET MT_DOP=2");
    warehouse.rows("SET BATCH_SIZE=1024");
    warehouse
}

const SELF_JOIN: &str =
    "SELECT count(*), max(b.s) FROM t a JOIN t b ON a.n = b.n + 1 AND a.s > b.s";

/// Each must spill in a small limit, and answer as it does with none.
#[track_caller]
fn spill_and_agree(queries: &[&str]) {
    let warehouse = with_rows(Warehouse::new());
    for sql in queries {
        warehouse.rows("SET MEM_LIMIT=0");
        let expected = warehouse.run(sql).unwrap();
        warehouse.rows("SET MEM_LIMIT=14m");
        let query = warehouse.start(sql).unwrap();
        assert_eq!(warehouse.fetch(&query), Ok(expected), "{sql}");
        assert!(has_spilled(&query), "{sql}");
        wait_until(|| warehouse.scratch_files() == 0 && warehouse.engine.memory_used_bytes() == 0);
    }
}

#[test]
fn a_query_over_a_memory_limit_fails_alone_and_names_it() {
    let warehouse = with_digits(Warehouse::configured(|config| config.mem_limit = Some(2 << 20)));
    warehouse.rows("SET SCRATCH_LIMIT=0");
    let six = numbers(6);
    let join = format!(
        "SELECT count(*) FROM (SELECT n FROM {six}) a FULL JOIN (SELECT n FROM {six}) b USING (n)"
    );
    let error = warehouse.error(&join);
    assert!(error.starts_with("Memory limit exceeded: "), "{error}");
    assert!(error.contains("the process's limit (--mem-limit) is 2.00 MB"), "{error}");

    wait_until(|| warehouse.engine.memory_used_bytes() == 0);
    warehouse.rows("SET MEM_LIMIT=1m");
    let error = warehouse.error(&join);
    assert!(
        error.ends_with("MEM_LIMIT is 1.00 MB. It may not spill since SCRATCH_LIMIT is 0"),
        "{error}"
    );
    assert_eq!(warehouse.rows("SELECT sum(d) FROM digits"), ["45"]);
}

#[test]
fn an_aggregate_larger_than_its_limit_spills() {
    let warehouse = with_digits(Warehouse::new());
    warehouse.rows("SET MEM_LIMIT=12m");
    warehouse.rows("SET MT_DOP=2");
    let groups = format!("SELECT n, count(*) AS c FROM {} GROUP BY n", numbers(6));
    let query = warehouse.start(&format!("SELECT sum(n), sum(c) FROM ({groups}) g")).unwrap();
    assert_eq!(warehouse.fetch(&query).unwrap(), [["499999500000", "1000000"]]);
    assert!(has_spilled(&query));
}

#[test]
fn a_sort_fits_a_small_limit_and_spills_when_it_must() {
    let warehouse = with_digits(Warehouse::new());
    warehouse.rows("SET MEM_LIMIT=4m");
    warehouse.rows("SET MT_DOP=1");
    assert_eq!(warehouse.rows("SELECT d FROM digits WHERE d > 7 ORDER BY d DESC"), ["9", "8"]);

    let sorted = format!("SELECT n FROM {} ORDER BY n LIMIT 2 OFFSET 765432", numbers(6));
    let query = warehouse.start(&sorted).unwrap();
    assert_eq!(warehouse.fetch(&query).unwrap(), [["765432"], ["765433"]]);
    assert!(has_spilled(&query));
}

#[test]
fn joins_of_every_kind_spill() {
    spill_and_agree(&[
        SELF_JOIN,
        "SELECT count(*), count(a.s), max(b.s) FROM t a FULL JOIN t b ON a.n = b.n * 2 AND a.s > b.s",
        "SELECT count(*), max(b.s) FROM t a LEFT JOIN t b ON a.n = b.n * 3 AND a.s > b.s",
        "SELECT count(*) FROM t a WHERE EXISTS (SELECT 1 FROM t b WHERE b.n = a.n + 5 AND b.s > a.s)",
        "SELECT count(*) FROM t WHERE s NOT IN (SELECT concat(s, '0') FROM t)",
        "SELECT STRAIGHT_JOIN count(*), max(s) FROM digits LEFT JOIN t ON d = k * 0 AND length(s) > d",
    ]);
}

#[test]
fn distinct_rows_and_values_spill() {
    spill_and_agree(&[
        "SELECT count(DISTINCT s), count(DISTINCT n), count(DISTINCT k) FROM t",
        "SELECT count(*), max(s) FROM (SELECT s FROM t UNION SELECT upper(s) FROM t) u",
    ]);
}

#[test]
fn wide_rows_are_sorted_and_merged_in_small_batches() {
    let warehouse = with_digits(Warehouse::new());
    warehouse.rows("SET MEM_LIMIT=60m");
    warehouse.rows("SET MT_DOP=2");
    let half =
        format!("SELECT concat(cast(n AS STRING), repeat('x', 1000)) AS w FROM {}", numbers(4));
    let rows = [&*half; 6].join(" UNION ALL ");
    let query = warehouse.start(&format!("SELECT w FROM ({rows}) u ORDER BY w")).unwrap();
    let sorted = warehouse.fetch(&query).unwrap();
    assert!(sorted.len() == 60_000 && sorted.is_sorted() && has_spilled(&query));
}

#[test]
fn analytic_functions_spill() {
    let queries = [
        "n - avg(n) OVER ()",
        "n - max(n) OVER (ORDER BY k)",
        "ntile(7) OVER (ORDER BY s) + round(cume_dist() OVER (ORDER BY s) * 8)",
        "round(percent_rank() OVER (PARTITION BY k ORDER BY s) * 8)",
        "lag(n) OVER (ORDER BY s)",
        "sum(k) OVER (ORDER BY s ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING)",
        "last_value(n) OVER (ORDER BY s ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)",
        "rank() OVER (ORDER BY s) + \
         first_value(k IGNORE NULLS) OVER (ORDER BY s ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)",
        "first_value(k IGNORE NULLS) OVER (ORDER BY s ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)",
        "sum(k) OVER (PARTITION BY n % 1000 ORDER BY s ROWS BETWEEN 1 PRECEDING AND UNBOUNDED FOLLOWING)",
    ];
    let queries = queries.map(|call| {
        format!("SELECT sum(cast(v AS BIGINT) * (n % 97)), max(s) FROM (SELECT n, s, {call} AS v FROM t) w")
    });
    spill_and_agree(&queries.each_ref().map(String::as_str));
}

#[test]
fn a_query_fails_at_its_scratch_limit_and_leaves_no_file() {
    let warehouse = with_rows(Warehouse::new());
    warehouse.rows("SET MEM_LIMIT=10m");
    warehouse.rows("SET SCRATCH_LIMIT=100k");
    assert_eq!(
        warehouse.error(SELF_JOIN),
        "Scratch space limit exceeded: the query needs more than its SCRATCH_LIMIT of 102400 bytes"
    );
    wait_until(|| warehouse.scratch_files() == 0);
}

#[test]
fn a_scratch_folder_that_cannot_be_written_is_named() {
    let disk = tempfile::tempdir().unwrap();
    let warehouse =
        with_rows(Warehouse::configured(|config| config.scratch_dirs = vec![disk.path().into()]));
    warehouse.rows("SET MEM_LIMIT=10m");
    warehouse.rows(SELF_JOIN);
    let folder = disk.path().join("nyala-scratch");
    wait_until(|| std::fs::remove_dir(&folder).is_ok());
    let error = warehouse.error(SELF_JOIN);
    assert!(error.contains(&format!("Could not spill to '{}'", folder.display())), "{error}");
}

#[test]
fn a_writer_draws_on_the_limit_and_ends_its_row_groups_early() {
    let warehouse = with_rows(Warehouse::new());
    warehouse.rows("SET COMPRESSION_CODEC=none");
    let rows = "SELECT n, repeat(s, 3) AS s FROM t";
    let checksum =
        |source: &str| format!("SELECT count(*), sum(n), sum(fnv_hash(s) % 1000) FROM {source}");
    let row_groups = |table: &str, limit: &str| {
        warehouse.rows(&format!("SET MEM_LIMIT={limit}"));
        warehouse.rows(&format!("CREATE TABLE {table} STORED AS PARQUET AS {rows}"));
        warehouse.rows("SET MEM_LIMIT=0");
        let query = warehouse.start(&checksum(table)).unwrap();
        assert_eq!(warehouse.fetch(&query), warehouse.run(&checksum(&format!("({rows}) r"))));
        let mut metrics = query.summary().into_iter().flat_map(|operator| operator.metrics);
        metrics.find(|(name, _)| name == "row_groups_read").unwrap().1.parse::<u32>().unwrap()
    };
    assert_eq!(row_groups("roomy", "0"), 1);
    let cramped = row_groups("cramped", "14m");
    assert!((2..25).contains(&cramped), "{cramped}");
    wait_until(|| warehouse.engine.memory_used_bytes() == 0);
}

#[test]
fn unsafe_spills_need_statistics_or_a_hint() {
    let warehouse = with_rows(Warehouse::new());
    warehouse.rows("SET MEM_LIMIT=10m");
    warehouse.rows("SET DISABLE_UNSAFE_SPILLS=true");
    let error = warehouse.error(SELF_JOIN);
    assert!(
        error.ends_with("DISABLE_UNSAFE_SPILLS is set and default.t has no statistics"),
        "{error}"
    );

    let hinted = warehouse.rows(&SELF_JOIN.replace("JOIN", "JOIN /* +SHUFFLE */"));
    warehouse.rows("COMPUTE STATS t (k)");
    assert_eq!(warehouse.rows(SELF_JOIN), hinted);

    warehouse.rows("CREATE TABLE p (n BIGINT, s STRING) PARTITIONED BY (y INT)");
    let error = warehouse.error(&format!("INSERT INTO p PARTITION (y = 1) {SELF_JOIN}"));
    assert!(error.ends_with("it writes to the partitioned table default.p"), "{error}");
}
