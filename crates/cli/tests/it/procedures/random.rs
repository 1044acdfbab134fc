//! Seeded procedures, some of which fail midway, run in order and overlapped.

use rand::prelude::*;

use crate::warehouse::Warehouse;

const TABLES: [&str; 4] = ["a", "b", "c", "keyed"];
const SOURCES: [&str; 8] = ["a", "b", "c", "keyed", "parted", "both_", "made", "fixed"];
const FIXTURE: &str = "
    CREATE TABLE fixed AS SELECT CAST(n AS BIGINT) AS k, CAST(n AS BIGINT) AS v FROM (VALUES (0 AS n), (1), (2)) t;
    CREATE TABLE a LIKE fixed STORED AS PARQUET; CREATE TABLE b LIKE fixed; CREATE TABLE c LIKE a; CREATE TABLE made LIKE a;
    CREATE TABLE keyed (k BIGINT PRIMARY KEY, v BIGINT); CREATE TABLE parted (v BIGINT) PARTITIONED BY (k BIGINT);
    CREATE VIEW both_ AS SELECT k, v FROM a UNION ALL SELECT k, v FROM parted;
    CREATE PROCEDURE add_to_c(n NUMBER, added OUT NUMBER) IS BEGIN INSERT INTO c VALUES (n % 3, n); added := SQL%ROWCOUNT + n; END;
    CREATE FUNCTION grow_b RETURN INT IS BEGIN INSERT INTO b VALUES (1, 1); RETURN 1; END";

struct Writer(StdRng);

impl Writer {
    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices.choose(&mut self.0).unwrap()
    }

    fn steps(&mut self, count: usize, depth: usize) -> String {
        (0..count).map(|_| self.step(depth) + "\n").collect()
    }

    /// Its keys differ, so that no order of its rows decides which one a primary key keeps.
    fn query(&mut self) -> String {
        let (source, value) = (self.pick(&SOURCES), self.pick(&["x", "y", "1", "2"]));
        let source = if self.0.random_bool(0.4) { "fixed" } else { source };
        format!(
            "SELECT (k + {value}) % 4 AS k, (sum(v) + {value}) % 97 AS v FROM {source} GROUP BY 1"
        )
    }

    fn step(&mut self, depth: usize) -> String {
        let (table, variable, query) = (self.pick(&TABLES), self.pick(&["x", "y"]), self.query());
        let plain = self.pick(&TABLES[..3]);
        match self.0.random_range(0..if depth > 0 { 26 } else { 21 }) {
            0..4 => format!("INSERT INTO {table} {query};"),
            4 | 5 => format!("INSERT OVERWRITE {plain} {query};"),
            6 => format!(
                "INSERT {} parted PARTITION (k) SELECT v, k FROM ({query}) q;",
                self.pick(&["INTO", "OVERWRITE"])
            ),
            7 => format!(
                "INSERT OVERWRITE parted PARTITION (k = {variable} % 3) SELECT v FROM ({query}) q;"
            ),
            8 => format!("UPSERT INTO keyed {query};"),
            9 => format!(
                "{} WHERE k = {variable} % 4;",
                self.pick(&["UPDATE keyed SET v = v + 1", "DELETE FROM keyed"])
            ),
            10 => format!(
                "EXECUTE IMMEDIATE 'TRUNCATE TABLE {}';",
                self.pick(&["a", "b", "keyed", "parted"])
            ),
            11 => format!("DROP TABLE IF EXISTS made; CREATE TABLE made AS {query};"),
            12 => format!("SELECT count(*) INTO {variable} FROM ({query}) q;"),
            13 => format!(
                "{variable} := nvl(SQL%ROWCOUNT, 0) + y; DBMS_OUTPUT.PUT_LINE(x || ' ' || y);"
            ),
            14 => format!("add_to_c(x + 1, {variable});"),
            15 => {
                format!("EXECUTE IMMEDIATE 'INSERT INTO {table} VALUES (:1, ' || y || ')' USING x;")
            }
            16 => format!("{variable} := x + grow_b();"),
            17 => "ALTER TABLE parted DROP IF EXISTS PARTITION (k = 1);".to_owned(),
            // The rest may fail.
            18 => format!(
                "INSERT INTO {table} SELECT k, CAST(1.0 / (v % 4) AS BIGINT) FROM ({query}) q;"
            ),
            19 => format!("SELECT v INTO {variable} FROM ({query}) q WHERE k = 1;"),
            20 => self
                .pick(&[
                    "IF x > y THEN RAISE stop; END IF;",
                    "IF x = 3 THEN RETURN; END IF;",
                    "DROP TABLE made;",
                ])
                .to_owned(),
            21 => format!(
                "IF x <= y THEN {} ELSE {} END IF;",
                self.steps(2, depth - 1),
                self.steps(1, depth - 1)
            ),
            22 => format!(
                "FOR i IN 1..2 LOOP x := x + i; {} EXIT WHEN y = 2; END LOOP;",
                self.steps(2, depth - 1)
            ),
            23 => format!(
                "FOR r IN ({query} ORDER BY 1 LIMIT 2) LOOP y := r.v; {} END LOOP;",
                self.steps(1, depth - 1)
            ),
            _ => {
                let (body, handler) = (self.steps(3, depth - 1), self.steps(1, 0));
                format!(
                    "BEGIN {body} EXCEPTION WHEN OTHERS THEN DBMS_OUTPUT.PUT_LINE(SQLCODE); {handler} END;"
                )
            }
        }
    }
}

/// The output or the error, and all the rows.
fn outcome(
    warehouse: &Warehouse,
    database: &str,
    parallelism: usize,
    block: &str,
) -> (bool, Vec<String>) {
    warehouse.rows(&format!("USE {database}"));
    warehouse.rows(&format!("SET PROCEDURE_PARALLELISM={parallelism}"));
    let result = warehouse.run(block);
    // An executor's address is no part of the outcome.
    let text = format!("{result:?}")
        .replace(database, "")
        .replace(|it: char| it.is_ascii_digit() && result.is_err(), "");
    warehouse.rows("CREATE TABLE IF NOT EXISTS made LIKE a");
    let all =
        SOURCES.map(|table| format!("SELECT '{table}', k, v FROM {table}")).join(" UNION ALL ");
    (result.is_ok(), [vec![text], warehouse.sorted_rows(&all)].concat())
}

fn compare(warehouse: &Warehouse, seeds: std::ops::Range<u64>) {
    for database in ["in_order", "at_once_"] {
        let script = format!("CREATE DATABASE {database}; USE {database}; {FIXTURE}");
        nyala_syntax::split_statements(&script).into_iter().for_each(|sql| _ = warehouse.rows(sql));
    }
    let mut finished = Vec::new();
    for seed in seeds {
        let steps = Writer(StdRng::seed_from_u64(seed)).steps(9, 1);
        let block =
            format!("DECLARE x NUMBER := 1; y NUMBER := 2; stop EXCEPTION; BEGIN\n{steps}END;");
        let expected = outcome(warehouse, "in_order", 1, &block);
        assert_eq!(outcome(warehouse, "at_once_", 8, &block), expected, "seed {seed}:\n{block}");
        finished.push(expected.0);
    }
    assert!(finished.contains(&true) && finished.contains(&false), "{finished:?}");
}

#[test]
fn the_outcome_is_that_of_running_in_order() {
    let count = std::env::var("NYALA_PROCEDURES").map_or(30, |count| count.parse().unwrap());
    compare(&Warehouse::new(), 0..count);
}

#[test]
fn the_outcome_is_that_of_running_in_order_on_a_cluster() {
    compare(&Warehouse::on_cluster(), 1000..1008);
}
