//! What a query is expected to take, what it teaches, and its second attempt.

use std::sync::Arc;

use nyala_engine::{Config, Engine, Query};

use crate::lifecycle::{numbers, wait_until, with_digits};
use crate::warehouse::Warehouse;

/// With the table `events`: 2,000 rows on each of 50 days, each with an `id` of its own.
fn with_events(warehouse: Warehouse) -> Warehouse {
    let warehouse = with_digits(warehouse);
    warehouse.rows("SET MT_DOP=1");
    warehouse.rows(&format!(
        "CREATE TABLE events PARTITIONED BY (day) STORED AS PARQUET AS \
         SELECT n AS id, n % 7 AS kind, repeat('x', 200) AS note, n % 50 AS day FROM {}",
        numbers(5)
    ));
    warehouse
}

fn line_of(profile: &str, label: &str) -> String {
    let line = profile.lines().find_map(|line| line.trim().strip_prefix(label)?.strip_prefix(": "));
    line.unwrap_or_else(|| panic!("no {label} in\n{profile}")).to_owned()
}

fn megabytes(profile: &str, label: &str) -> f64 {
    line_of(profile, label).strip_suffix(" MB").expect(profile).parse().unwrap()
}

fn run(warehouse: &Warehouse, sql: &str) -> Arc<Query> {
    let query = warehouse.start(sql).unwrap();
    warehouse.fetch(&query).unwrap();
    query
}

fn source(warehouse: &Warehouse, sql: &str) -> String {
    line_of(&warehouse.rows(&format!("EXPLAIN {sql}")).join("\n"), "Estimate Source")
}

/// Formulas cannot know how long the computed string is.
fn report(days: u32) -> String {
    format!(
        "SELECT max(place) FROM (SELECT rank() OVER (ORDER BY concat(note, cast(id AS STRING))) AS place \
         FROM events WHERE day < {days}) ranked"
    )
}

#[test]
fn a_longer_period_is_estimated_from_a_shorter_one() {
    let warehouse = with_events(Warehouse::new());
    let [week, month] = [7, 30].map(|days| run(&warehouse, &report(days)).profile());
    let accuracy = |profile| {
        megabytes(profile, "Estimated Per-Host Mem") / megabytes(profile, "Peak Memory Usage")
    };
    assert_eq!(line_of(&week, "Estimate Source"), "formulas");
    assert!(accuracy(&week) < 0.5, "{week}");
    assert_eq!(line_of(&month, "Estimate Source"), "history of this plan");
    assert!((0.8..1.2).contains(&accuracy(&month)), "{month}");
}

#[test]
fn a_signature_ignores_literals_and_names_but_not_columns() {
    let warehouse = with_events(Warehouse::new());
    run(&warehouse, "SELECT kind, sum(id) FROM events WHERE id IN (1, 2) GROUP BY kind LIMIT 5");
    let like =
        "select e.kind k, SUM(id) from events e where id in (70000, 3, 4) group by 1 limit 9";
    assert_eq!(source(&warehouse, like), "history of this plan");
    let unlike = "SELECT note, sum(id) FROM events WHERE id IN (1, 2) GROUP BY note LIMIT 5";
    assert_eq!(source(&warehouse, unlike), "formulas");
}

#[test]
fn a_known_subplan_counts_under_another_report() {
    let warehouse = with_events(Warehouse::new());
    warehouse.rows("CREATE VIEW model AS SELECT id, max(kind) AS kind, count(*) AS events FROM events GROUP BY id");
    run(&warehouse, "SELECT kind, sum(events) FROM model GROUP BY kind");
    let other = "SELECT id, events FROM model ORDER BY events DESC LIMIT 3";
    assert_eq!(source(&warehouse, other), "1 known subplan(s), and formulas");
}

#[test]
fn profiles_and_lessons_outlive_the_process() {
    let mut warehouse = with_events(Warehouse::new());
    let query = run(&warehouse, &report(7));
    warehouse.runtime.block_on(warehouse.engine.shutdown());
    let reopened = Engine::open(Config::new(warehouse.folder().join("data")));
    warehouse.engine = warehouse.runtime.block_on(reopened).unwrap();
    warehouse.session = warehouse.engine.session("tester");
    let stored = warehouse.runtime.block_on(warehouse.engine.profile(query.id())).unwrap();
    assert_eq!(stored, Some(query.profile()));
    assert_eq!(source(&warehouse, &report(9)), "history of this plan");
}

#[test]
fn a_query_that_is_crowded_out_waits_for_more_and_runs_again_unseen() {
    let warehouse = with_events(Warehouse::configured(|config| config.mem_limit = Some(200 << 20)));
    warehouse.rows("SET SCRATCH_LIMIT=0");
    // It is expected to sort a great many rows, so it claims all that a large query may.
    let claimant = format!("SELECT n FROM {} WHERE n + 1 < 0 ORDER BY n", numbers(14));
    let claimant = warehouse.start(&claimant).unwrap();
    wait_until(|| claimant.profile().contains("Admitted"));
    let query = warehouse.start(&report(50)).unwrap();
    wait_until(|| query.profile().contains("Admission result: Queued"));
    assert!(line_of(&query.profile(), "Retry Cause").ends_with("SCRATCH_LIMIT is 0"));

    claimant.cancel();
    assert_eq!(warehouse.fetch(&query).unwrap(), [["100000"]]);
}

#[test]
fn no_query_waits_for_the_claim_of_one_whose_client_has_stopped_fetching() {
    let warehouse = with_digits(Warehouse::configured(|config| config.mem_limit = Some(16 << 20)));
    warehouse.rows("SET SPOOL_QUERY_RESULTS=false");
    let sorted = format!("SELECT n FROM {} WHERE n + 1 < 100001 ORDER BY n", numbers(7));
    let [unread, read] = [(); 2].map(|()| warehouse.start(&sorted).unwrap());
    for query in [read, unread] {
        assert_eq!(warehouse.fetch(&query).unwrap().len(), 100_000);
    }
}

#[test]
fn a_statement_that_fails_twice_or_after_its_first_rows_fails() {
    let warehouse = with_events(Warehouse::new());
    warehouse.rows("SET SCRATCH_LIMIT=0");
    warehouse.rows("SET MEM_LIMIT=8m");
    let early = format!("CREATE TABLE result AS {}", report(50));
    let late = format!("SELECT id FROM events UNION ALL {}", report(50));
    for (sql, attempts) in [(early, 2), (late, 1)] {
        let query = warehouse.start(&sql).unwrap();
        let error = warehouse.fetch(&query).unwrap_err().to_string();
        assert!(error.starts_with("Memory limit exceeded"), "{error}");
        assert_eq!(query.profile().matches("- Completed admission").count(), attempts);
    }
    assert_eq!(warehouse.rows("SHOW TABLES"), ["digits", "events"]);
}
