//! Native functions, from libraries that the C compiler builds here. `functions.slt` has SQL functions.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::cluster::run_to_end;
use crate::lifecycle::{numbers, wait_until, with_digits};
use crate::warehouse::Warehouse;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const UNUSUAL: &str = "crates/cli/tests/it/functions/unusual.c";

/// Gives the library's path.
fn build(warehouse: &Warehouse, source: impl AsRef<Path>, flags: &[&str]) -> String {
    let source = Path::new(ROOT).join(source);
    let library = warehouse.folder().join(source.with_extension("so").file_name().unwrap());
    let mut cc = Command::new("cc");
    cc.args(["-O1", "-shared", "-fPIC", &format!("-I{ROOT}/include")]).args(flags);
    assert!(cc.arg("-o").arg(&library).arg(source).status().unwrap().success());
    library.to_str().unwrap().to_owned()
}

/// Each is what follows CREATE, up to LOCATION. Its name is its symbol.
fn create(warehouse: &Warehouse, library: &str, heads: &[&str]) {
    for head in heads {
        let symbol = head.split('(').next().unwrap().rsplit(' ').next().unwrap();
        warehouse.rows(&format!("CREATE {head} LOCATION '{library}' SYMBOL='{symbol}'"));
    }
}

/// With the table `t`: `n` below 100,000, `k` its last digit or NULL for 9, and a string `s` or NULL.
fn with_examples(warehouse: Warehouse) -> Warehouse {
    let warehouse = with_digits(warehouse);
    warehouse.rows(&format!(
        "CREATE TABLE t PARTITIONED BY (part) STORED AS PARQUET AS SELECT n, nullif(n % 10, 9) AS k, \
         if(n % 7 = 0, NULL, repeat(cast(n AS STRING), n % 6)) AS s, n % 3 AS part FROM {}",
        numbers(5)
    ));
    let examples: [(&str, &[&str]); 3] = [
        (
            "scalar",
            &[
                "FUNCTION plus(BIGINT, BIGINT) RETURNS BIGINT",
                "FUNCTION backwards(STRING) RETURNS STRING",
            ],
        ),
        (
            "aggregate",
            &[
                "AGGREGATE FUNCTION mean(DOUBLE) RETURNS DOUBLE",
                "AGGREGATE FUNCTION longest(STRING) RETURNS STRING",
            ],
        ),
        ("table", &["FUNCTION days_between(DATE, DATE) RETURNS TABLE (day DATE, is_free BOOLEAN)"]),
    ];
    for (name, heads) in examples {
        create(&warehouse, &build(&warehouse, format!("examples/functions/{name}.c"), &[]), heads);
    }
    warehouse
}

fn with_unusual(warehouse: Warehouse) -> Warehouse {
    let warehouse = with_digits(warehouse);
    let heads = [
        "FUNCTION fails(BIGINT) RETURNS INT",
        "FUNCTION too_many(BIGINT) RETURNS INT",
        "FUNCTION same_bits(BIGINT) RETURNS DECIMAL(3,1)",
        "FUNCTION answer(BIGINT) RETURNS BIGINT",
        "FUNCTION counter() RETURNS BIGINT",
        "FUNCTION trues(BOOLEAN...) RETURNS INT",
        "AGGREGATE FUNCTION tally(BIGINT...) RETURNS BIGINT",
    ];
    create(&warehouse, &build(&warehouse, UNUSUAL, &[]), &heads);
    warehouse
}

const LONGEST: &str = "substr(min(concat(cast(199 - length(s) AS STRING), s)), 4)";

fn examples_agree_with_builtins(warehouse: Warehouse) {
    let warehouse = with_examples(warehouse);
    let queries = [
        "SELECT count(*), sum(fnv_hash(plus(n, k))), count(plus(k, 1)), plus(1, 2) FROM t WHERE plus(n, 3) > 9",
        "SELECT count(backwards(s)), sum(fnv_hash(backwards(s))) FROM t",
        "SELECT plus(n, k), backwards(s) FROM (SELECT * FROM t ORDER BY n LIMIT 30 OFFSET 3) few",
        "SELECT count(*) FROM t a JOIN t b ON plus(a.n, 1) = b.n AND backwards(a.s) < b.s",
        "SELECT mean(k), longest(s) FROM t",
        "SELECT mean(k), longest(s) FROM t WHERE n < 0",
        "SELECT k, mean(n), longest(s), count(*) FROM t GROUP BY ROLLUP (k)",
        "SELECT sum(m), sum(fnv_hash(l)) FROM (SELECT mean(k) m, longest(s) l FROM t GROUP BY n DIV 2) g",
        "SELECT part, mean(DISTINCT k), count(DISTINCT s), mean(n) FROM t GROUP BY part",
        "SELECT n, mean(k) OVER (PARTITION BY part ORDER BY n), mean(n) OVER () FROM t WHERE n < 40",
        "SELECT d, (SELECT mean(n) FROM t WHERE k = d) FROM digits",
    ];
    for sql in queries {
        let plain =
            sql.replace("plus(", "add(").replace("backwards(", "reverse(").replace("mean(", "avg(");
        assert_eq!(
            warehouse.sorted_rows(sql),
            warehouse.sorted_rows(&plain.replace("longest(s)", LONGEST)),
            "{sql}"
        );
    }

    let days = "days_between(DATE '2026-12-24', days_add(DATE '2026-12-22', k))";
    let by_rule = "SELECT count(*), sum(if(dayofweek(days_add(DATE '2026-12-24', d)) IN (1, 7), 1, 0)) FROM t JOIN digits ON d <= k - 2";
    let by_function = format!("SELECT count(*), sum(if(is_free, 1, 0)) FROM t, {days}");
    assert_eq!(warehouse.rows(&by_function), warehouse.rows(by_rule));
    assert_eq!(
        warehouse.sorted_rows(&format!(
            "SELECT n, v.* FROM t LATERAL VIEW OUTER {days} v WHERE n IN (1, 3, 9)"
        )),
        ["1 NULL NULL", "3 2026-12-24 false", "3 2026-12-25 false", "9 NULL NULL"]
    );
    let alone = "SELECT * FROM days_between('1969-12-26', '1969-12-27')";
    assert_eq!(warehouse.sorted_rows(alone), ["1969-12-26 false", "1969-12-27 true"]);
}

#[test]
fn the_examples_give_what_builtins_do() {
    examples_agree_with_builtins(Warehouse::new());
}

#[test]
fn the_examples_give_what_builtins_do_on_a_cluster() {
    examples_agree_with_builtins(Warehouse::on_cluster());
}

#[test]
fn states_that_hold_memory_are_counted_and_spill() {
    let warehouse = with_examples(Warehouse::new());
    let sql = "SELECT count(*), sum(fnv_hash(l)) FROM (SELECT longest(repeat(s, 20)) l FROM t GROUP BY n * 7919 % 50021) g";
    let expected = warehouse.rows(sql);
    for option in ["MT_DOP=2", "BATCH_SIZE=1024", "MEM_LIMIT=14m"] {
        warehouse.rows(&format!("SET {option}"));
    }
    let (query, rows) = run_to_end(&warehouse, sql);
    assert_eq!(rows, expected);
    assert!(query.summary().iter().any(|step| step.spilled_bytes > 0));
    wait_until(|| warehouse.engine.memory_used_bytes() == 0);
}

#[test]
fn what_cannot_be_called_is_refused_with_its_cause() {
    let warehouse = Warehouse::new();
    let scalar = build(&warehouse, "examples/functions/scalar.c", &[]);
    let from_text = |name: &str, text: &str| {
        fs::write(warehouse.folder().join(name), text).unwrap();
        build(&warehouse, warehouse.folder().join(name), &[])
    };
    let impalas =
        from_text("old.c", "void _Z4plusPN10impala_udf15FunctionContextERKNS_6IntValE(void) {}");
    let other = from_text("other.c", "int plus(int n) { return n; }");
    let unlinked = from_text(
        "unlinked.c",
        "void *absent(void); void *nyala_library(void) { return absent(); }",
    );
    let later = from_text(
        "later.c",
        "static long it[] = {2, 0, 1}; void *nyala_library(void) { return it; }",
    );
    let (missing, source) =
        (format!("{scalar}.gone"), format!("{ROOT}/examples/functions/scalar.c"));
    let plus = "FUNCTION f(BIGINT, BIGINT) RETURNS BIGINT";
    for (head, file, symbol, cause) in [
        (plus, &missing, "plus", "scalar.so.gone\": file not found"),
        (plus, &scalar, "minus", "has no function 'minus'. It has: plus, backwards"),
        (
            "FUNCTION f(INT, INT) RETURNS BIGINT",
            &scalar,
            "plus",
            "as a scalar function (BIGINT, BIGINT) RETURNS BIGINT, not as a scalar function (INT, INT) RETURNS BIGINT",
        ),
        (
            "FUNCTION f(STRING) RETURNS INT",
            &scalar,
            "backwards",
            "not as a scalar function (STRING) RETURNS INT",
        ),
        (
            "AGGREGATE FUNCTION f(STRING) RETURNS STRING",
            &scalar,
            "backwards",
            "not as an aggregate",
        ),
        ("FUNCTION f", &scalar, "plus", "needs its parameters and RETURNS"),
        (plus, &impalas, "plus", "built for Impala's C++ interface. docs/porting-functions.md"),
        (plus, &other, "plus", "it lacks nyala_library()"),
        (plus, &source, "plus", "it lacks nyala_library()"),
        (plus, &unlinked, "plus", "cannot be loaded: undefined symbol: absent"),
        (plus, &later, "plus", "is for version 2 of the interface"),
    ] {
        let error = warehouse.error(&format!("CREATE {head} LOCATION '{file}' SYMBOL='{symbol}'"));
        assert!(error.contains(cause), "{error}");
    }
    assert!(warehouse.rows("SHOW FUNCTIONS").is_empty());
}

#[test]
fn a_bad_result_fails_only_the_queries_that_reach_it() {
    let warehouse = with_unusual(Warehouse::new());
    for (selected, cause) in [
        ("fails(d)", "default.fails() failed: no luck"),
        ("too_many(d)", "default.too_many() gave 11 results for 10 rows"),
        (
            "same_bits(d * 200)",
            "default.same_bits() gave a value outside the range of DECIMAL(3,1)",
        ),
        ("tally(d) OVER (ORDER BY d ROWS 1 PRECEDING)", "starts at UNBOUNDED PRECEDING"),
        (
            "(SELECT tally(a.d) FROM digits a, digits b WHERE a.d * 10 + b.d < 13)",
            "gave NULL, though",
        ),
    ] {
        let error = warehouse.error(&format!("SELECT {selected} FROM digits"));
        assert!(error.contains(cause), "{error}");
    }
    let spared =
        "SELECT max(if(d > 9, fails(d) + fails(1), 0)), max(same_bits(d * 111)) FROM digits";
    assert_eq!(warehouse.rows(spared), ["0 99.9"]);
}

#[test]
fn repeated_parameters_states_and_groups_without_rows() {
    let warehouse = with_unusual(Warehouse::new());
    assert_eq!(
        warehouse.rows(
            "SELECT sum(trues(d > 2, true, NULL, nullif(d, 4) < 5)), trues(true) FROM digits"
        ),
        ["21 1"]
    );
    let counted = "SELECT d, (SELECT tally(d, nullif(d, 0)) FROM digits b WHERE b.d < a.d) FROM digits a WHERE d < 3";
    assert_eq!(warehouse.sorted_rows(counted), ["0 0", "1 0", "2 1"]);
    let mixed = "SELECT tally(DISTINCT d % 2), count(DISTINCT d % 3), tally(d) FROM digits";
    assert_eq!(warehouse.rows(mixed), ["2 3 10"]);
    assert_eq!(warehouse.rows(&format!("{mixed} WHERE d > 9")), ["0 0 0"]);
    warehouse.rows("SET BATCH_SIZE=3");
    assert_eq!(warehouse.rows("SELECT sum(counter()) FROM digits"), ["55"]);
}

#[test]
fn a_replaced_library_is_used_at_once_and_by_no_cache() {
    let warehouse = with_unusual(Warehouse::new());
    let sql = "SELECT sum(answer(d)) FROM digits";
    warehouse
        .rows("CREATE MATERIALIZED VIEW answers AS SELECT sum(answer(d)) AS total FROM digits");
    let warehouse = warehouse.restarted();
    assert!(warehouse.rows(&format!("EXPLAIN {sql}")).concat().contains("default.answers is used"));
    warehouse.rows("SET RESULT_CACHE=true");
    assert_eq!([warehouse.rows(sql), warehouse.rows(sql)], [["10"], ["10"]]);
    build(&warehouse, UNUSUAL, &["-DANSWER=2"]);
    assert_eq!(warehouse.rows(sql), ["20"]);
    let varying = "CREATE MATERIALIZED VIEW counts AS SELECT sum(counter()) AS total FROM digits";
    assert!(warehouse.error(varying).contains("results vary"));
}

#[test]
fn functions_that_multiply_are_refused_before_they_grow() {
    let warehouse = Warehouse::new();
    warehouse.rows("CREATE FUNCTION square(x DOUBLE) RETURNS DOUBLE RETURN x * x");
    warehouse.rows(&format!(
        "CREATE FUNCTION deep(x DOUBLE) RETURNS DOUBLE RETURN x{}",
        " + 1".repeat(900)
    ));
    let nested = |name: &str, times| {
        format!("SELECT {}1{}", format!("{name}(").repeat(times), ")".repeat(times))
    };
    assert_eq!(warehouse.rows(&nested("deep", 2)), ["1801"]);
    assert!(warehouse.error(&nested("deep", 3)).contains("more than 2000 levels deep"));
    assert!(warehouse.error(&nested("square", 60)).contains("The statement is too large"));
}
