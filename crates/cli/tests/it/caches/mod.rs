//! The column cache, compiled loops and the result cache change no answer.

mod columns;
mod compiled;
mod freshness;
mod results;

use nyala_engine::Query;

use crate::lifecycle::{numbers, with_digits};
use crate::warehouse::Warehouse;

/// Each with its value in the row `n`. `DRAW(k)` is a number below `k`, or now and then NULL.
const COLUMNS: [(&str, &str); 17] = [
    ("id", "CAST(n AS INT)"),
    ("tiny", "CAST(DRAW(7) - 3 AS TINYINT)"),
    ("full_", "CAST(pmod(n * 7, 11) AS SMALLINT)"),
    ("step", "CAST(DRAW(50) * 1000 - 7000 AS INT)"),
    ("wide", "DRAW(1000003) * 1000003 - 500000000000"),
    (
        "edge",
        "CASE DRAW(5) WHEN 0 THEN 9223372036854775807 WHEN 1 THEN -9223372036854775807 - 1 ELSE n END",
    ),
    ("price", "CAST(DRAW(100000) / 100 - 20 AS DECIMAL(9,2))"),
    (
        "large",
        "CAST(DRAW(900) AS DECIMAL(38,0)) * CAST(if(n % 3 = 0, 1e33, 1e14) AS DECIMAL(34,0))",
    ),
    (
        "ratio",
        "CASE WHEN n % 1999 = 5 THEN CAST('nan' AS DOUBLE) WHEN n % 2003 = 7 THEN CAST('inf' AS DOUBLE) ELSE DRAW(64) / 8 - 2 END",
    ),
    ("single", "CAST(DRAW(16) / 4 AS FLOAT)"),
    ("flag", "DRAW(2) = 0"),
    ("day", "date_add(DATE '2023-12-20', CAST(DRAW(40) AS INT))"),
    ("moment", "seconds_add(CAST('2024-01-01' AS TIMESTAMP), DRAW(86400))"),
    ("city", "concat('a rather long city ', CAST(DRAW(12) AS STRING))"),
    ("note", "concat('n', CAST(DRAW(100000000) AS STRING), repeat('x', CAST(n % 80 AS INT)))"),
    ("code", "CAST(CAST(DRAW(30) AS STRING) AS CHAR(3))"),
    ("nothing_", "CAST(NULL AS STRING)"),
];

/// Adds `t`, of 27,000 rows in three partitions by `part`.
fn with_mixed_table(warehouse: Warehouse, format: &str) -> Warehouse {
    let warehouse = with_digits(warehouse);
    let column = |(salt, (name, value)): (usize, &(&str, &str))| {
        let draw = format!("pmod(if(n % 23 = {salt}, NULL, murmur_hash(n * 32 + {salt})), ");
        format!("{} AS {name}", value.replace("DRAW(", &draw))
    };
    let columns = Vec::from_iter(COLUMNS.iter().enumerate().map(column)).join(", ");
    warehouse.rows(&format!(
        "CREATE TABLE t PARTITIONED BY (part) STORED AS {format} AS SELECT {columns}, \
         CAST(nullif(n % 3, 2) AS INT) AS part FROM (SELECT t4.d * 10000 + n AS n FROM {}, digits t4 WHERE t4.d < 3) x WHERE n < 27000",
        numbers(4)
    ));
    warehouse
}

/// Of all the query's operators. It must be a count.
fn total(query: &Query, metric: &str) -> u64 {
    query.summary().iter().map(|step| step.amount(metric)).sum()
}

/// The sorted rows, or the error.
type Outcome = Result<Vec<Vec<String>>, String>;

fn outcome(warehouse: &Warehouse, sql: &str) -> (Outcome, Option<std::sync::Arc<Query>>) {
    let query = warehouse.start(sql);
    let rows = query.clone().and_then(|query| warehouse.fetch(&query)).map(|mut rows| {
        rows.sort();
        rows
    });
    (rows.map_err(|error| error.to_string()), query.ok())
}
