//! Seeded random aggregations give the same rows, or the same error, with compiled loops and without.
//!
//! `NYALA_RANDOM_QUERIES=20000` runs more of them.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::{outcome, total, with_mixed_table};
use crate::cluster::{run_to_end, steps};
use crate::lifecycle::wait_until;
use crate::warehouse::Warehouse;

struct Generator(StdRng);

impl Generator {
    fn one_of(&mut self, choices: &[&str]) -> String {
        (*choices.choose(&mut self.0).unwrap()).to_owned()
    }

    /// Fills each `#` with an exact number, `~` with a float and `?` with a condition.
    fn fill(&mut self, patterns: &[&str], depth: u32) -> String {
        let pattern = self.one_of(patterns);
        let part = |mark| match mark {
            '#' => self.exact(depth),
            '~' => self.float(depth),
            '?' => self.condition(depth),
            other => other.to_string(),
        };
        pattern.chars().map(part).collect()
    }

    fn exact(&mut self, depth: u32) -> String {
        if depth == 0 || self.0.random_bool(0.3) {
            return self.one_of(&[
                "id",
                "tiny",
                "full_",
                "step",
                "wide",
                "edge",
                "price",
                "price",
                "large",
                "part",
                "3",
                "-100",
                "0.25",
                "99999999999999999999",
                "length(city)",
                "month(day)",
                "abs(tiny)",
                "CAST(flag AS INT)",
            ]);
        }
        let patterns = [
            "(# + #)",
            "(# - #)",
            "(# * #)",
            "(# * #)",
            "if(?, #, #)",
            "CASE WHEN ? THEN # END",
            "coalesce(#, #)",
            "CAST(# AS DECIMAL(12,3))",
            "CAST(# AS SMALLINT)",
            "CAST(# AS BIGINT)",
            "CAST(# AS DECIMAL(38,0))",
        ];
        self.fill(&patterns, depth - 1)
    }

    /// Its sums are exact, and so do not depend on the order of the rows.
    fn float(&mut self, depth: u32) -> String {
        match depth {
            0 => self.one_of(&["ratio", "single", "CAST(tiny AS DOUBLE)", "CAST(step AS DOUBLE)"]),
            _ => self.fill(
                &["(~ + ~)", "(~ - ~)", "(~ * single)", "(~ / 4)", "if(?, ~, NULL)", "ratio"],
                depth - 1,
            ),
        }
    }

    fn condition(&mut self, depth: u32) -> String {
        if depth == 0 {
            return self.one_of(&[
                "flag",
                "tiny < 0",
                "city LIKE '%1_'",
                "city IS NULL",
                "day >= '2024-01-03'",
                "full_ IN (1, 5)",
                "moment < '2024-01-01 12:00:00'",
                "tiny IN (1, NULL)",
                "part = 1",
                "nothing_ = 'x'",
                "price > 500",
            ]);
        }
        let patterns = [
            "# < #",
            "# = #",
            "# >= #",
            "~ <= ~",
            "~ != ~",
            "(? AND ?)",
            "(? OR ?)",
            "NOT (?)",
            "# IS NULL",
            "?",
        ];
        self.fill(&patterns, depth - 1)
    }

    fn query(&mut self) -> String {
        let keys = Vec::from_iter((0..self.0.random_range(0..3)).map(|_| {
            self.one_of(&[
                "tiny",
                "city",
                "flag",
                "part",
                "year(day)",
                "step",
                "code",
                "full_ % 3 + tiny",
                "nothing_",
            ])
        }));
        let calls = [
            "count(*)",
            "count(#)",
            "count(city)",
            "sum(#)",
            "sum(#)",
            "avg(#)",
            "min(#)",
            "max(#)",
            "sum(~)",
            "avg(~)",
            "min(~) + 0",
            "max(~) + 0",
            "min(?)",
            "max(day)",
            "avg(moment)",
            "max(CAST(# AS DOUBLE))",
        ];
        let calls = Vec::from_iter((0..self.0.random_range(1..3)).map(|_| self.fill(&calls, 2)));
        let filter = self.fill(&["", " WHERE ?", " WHERE ? AND ?"], 2);
        let grouping =
            if keys.is_empty() { String::new() } else { format!(" GROUP BY {}", keys.join(", ")) };
        format!("SELECT {} FROM t{filter}{grouping}", [keys, calls].concat().join(", "))
    }
}

fn with_compiled_loops(warehouse: Warehouse) -> Warehouse {
    compiling(with_mixed_table(warehouse, "PARQUET"))
}

/// Makes `t` 60 small files, which one thread reads. Every fifth has narrower bounds, and fewer NULLs.
fn with_small_ranges() -> Warehouse {
    let warehouse = with_mixed_table(Warehouse::new(), "PARQUET");
    warehouse.rows("ALTER TABLE t RENAME TO whole");
    warehouse.rows(
        "CREATE TABLE t PARTITIONED BY (slice) STORED AS PARQUET AS SELECT *, id DIV 450 AS slice FROM whole \
         WHERE id DIV 450 % 5 != 0 OR (tiny > -2 AND step BETWEEN 3000 AND 38000 AND (id < 20000 OR price > 0))",
    );
    warehouse.rows("SET MT_DOP=1");
    compiling(warehouse)
}

fn compiling(warehouse: Warehouse) -> Warehouse {
    warehouse.rows("ALTER TABLE t SET CACHED IN 'memory'");
    warehouse.rows("SET DISABLE_CODEGEN_ROWS_THRESHOLD=0");
    warehouse.rows("SET ASYNC_CODEGEN=false");
    warehouse
}

/// Gives the numbers of queries that used a loop, and that failed.
fn compare(warehouse: &Warehouse, count: u64) -> (u64, u64) {
    let (mut compiled, mut failed) = (0, 0);
    for seed in 0..count {
        let sql = Generator(StdRng::seed_from_u64(seed)).query();
        let [(vectorized, _), (rows, query)] = [true, false].map(|is_off| {
            warehouse.rows(&format!("SET DISABLE_CODEGEN={is_off}"));
            outcome(warehouse, &sql)
        });
        // Of two errors, either may come first.
        assert!(
            rows == vectorized || rows.is_err() && vectorized.is_err(),
            "seed {seed}: {sql}\n{rows:?}\n{vectorized:?}"
        );
        compiled += u64::from(query.is_some_and(|query| total(&query, "compiled_rows") > 0));
        failed += u64::from(rows.is_err_and(|error| error.contains("overflow")));
    }
    (compiled, failed)
}

#[test]
fn compiled_and_vectorized_results_are_equal() {
    let count = std::env::var("NYALA_RANDOM_QUERIES").map_or(250, |count| count.parse().unwrap());
    let (compiled, failed) = compare(&with_compiled_loops(Warehouse::new()), count);
    assert!(
        compiled > count / 3 && failed > count / 50,
        "{compiled} compiled, {failed} overflowed"
    );
}

#[test]
fn groups_that_serve_many_ranges_give_equal_results() {
    let count = std::env::var("NYALA_RANDOM_QUERIES").map_or(100, |count| count.parse().unwrap());
    assert!(compare(&with_small_ranges(), count).0 > count / 3);
}

#[test]
fn more_groups_than_a_range_has_rows_are_compiled_once_enough_rows_have_come() {
    let warehouse = with_small_ranges();
    let compiled_rows = |keys: &str, filter: &str| {
        let sql =
            format!("SELECT {keys}, count(*), sum(wide), min(day) FROM t {filter} GROUP BY {keys}");
        let (rows, query) = outcome(&warehouse, &sql);
        assert_eq!(
            rows,
            outcome(&warehouse, &sql.replace("FROM t", "FROM (SELECT * FROM t LIMIT 99999) x")).0
        );
        total(&query.unwrap(), "compiled_rows")
    };
    assert!((10_000..20_000).contains(&compiled_rows("step, city", "")));
    // Too few rows pass to pay for the groups, and keys that ascend never meet again.
    assert_eq!(compiled_rows("step, city", "WHERE full_ = 1"), 0);
    assert_eq!(compiled_rows("id", ""), 0);
}

#[test]
fn states_are_handed_over_in_batches_and_once_each() {
    let warehouse = with_mixed_table(Warehouse::new(), "PARQUET");
    warehouse.rows("ALTER TABLE t RENAME TO whole");
    warehouse.rows(
        "CREATE TABLE t PARTITIONED BY (slice) STORED AS PARQUET AS SELECT id, slice FROM whole, \
         (SELECT id AS slice FROM whole WHERE id < 12) slices WHERE id % 100 != 50",
    );
    let warehouse = compiling(warehouse);
    warehouse.rows("SET MT_DOP=1");
    let (query, rows) = run_to_end(
        &warehouse,
        "SELECT count(*), min(n), max(n), max(abs(total - 12 * id - 66)) \
         FROM (SELECT id, count(*) n, sum(id + slice) total FROM t GROUP BY id) x",
    );
    assert_eq!(rows, ["26730 12 12 0"]);
    assert_eq!(total(&query, "compiled_rows"), 3 * 26_730);

    // With 15 totals, so many groups would take more than 3 MB.
    let sums = Vec::from_iter((2..16).map(|n| format!("sum(id * slice + {n})"))).join(", ");
    let query = run_to_end(&warehouse, &format!("SELECT {sums} FROM t GROUP BY id")).0;
    assert_eq!(total(&query, "compiled_rows"), 0);

    // Each stream sends a batch for its ranges, and one for the rows that no loop took.
    warehouse.rows("SET MT_DOP=2");
    let query = run_to_end(&warehouse, "SELECT sum(id + slice) FROM t").0;
    let exchange = &steps(&query, "EXCHANGE", "")[0];
    assert!(exchange.rows() == 14 && exchange.amount("output_batches") <= 4, "{}", query.profile());
}

#[test]
fn executors_hand_over_states_too() {
    assert!(compare(&with_compiled_loops(Warehouse::on_cluster()), 30).0 > 8);
}

#[test]
fn the_options_say_when_a_loop_is_used_and_the_profile_says_what_it_did() {
    const SQL: &str =
        "SELECT city, sum(price * tiny), count(*) FROM t WHERE step < price GROUP BY city";
    let warehouse = with_compiled_loops(Warehouse::new());
    let compiled_rows = |sql| total(&run_to_end(&warehouse, sql).0, "compiled_rows");
    let (first, second) = (run_to_end(&warehouse, SQL).0, run_to_end(&warehouse, SQL).0);
    // A time that was never added to counts as a nanosecond.
    assert_eq!([&first, &second].map(|query| total(query, "compile_time") > 1000), [true, false]);
    assert!(first.profile().contains("- Codegen: 100% of the rows"), "{}", first.profile());
    assert!(second.profile().contains("rows, compiled earlier"), "{}", second.profile());

    warehouse.rows("SET DISABLE_CODEGEN_ROWS_THRESHOLD=27001");
    assert_eq!(compiled_rows(SQL), 0);
    warehouse.rows("SET DISABLE_CODEGEN_ROWS_THRESHOLD=27000");
    warehouse.rows("SET ASYNC_CODEGEN=true");
    warehouse.rows("SET BATCH_SIZE=16");
    wait_until(|| {
        let (query, rows) =
            run_to_end(&warehouse, "SELECT count(*), max(id + full_) FROM t WHERE full_ < 11");
        assert_eq!(rows, ["27000 27007"]);
        total(&query, "compiled_rows") == 27_000
    });
}
