//! Procedures whose statements overlap: what is started early, and what cancels or holds them up.

mod random;

use std::fs;

use nyala_engine::Error;

use crate::lifecycle::wait_until;
use crate::warehouse::Warehouse;

fn with_tables(warehouse: Warehouse) -> Warehouse {
    for table in ["a", "b", "c"] {
        warehouse.rows(&format!("CREATE TABLE {table} (n BIGINT) STORED AS PARQUET"));
    }
    warehouse
}

/// Of the statements of blocks, in the history.
fn count_parts(warehouse: &Warehouse, condition: &str) -> usize {
    let sql =
        format!("SELECT count(*) FROM sys.queries WHERE statement LIKE 'INSERT%' AND {condition}");
    warehouse.rows(&sql)[0].parse().unwrap()
}

#[test]
fn the_graph_follows_tables_views_folders_and_variables() {
    let warehouse = with_tables(Warehouse::new());
    warehouse.rows("CREATE VIEW of_a AS SELECT n FROM a");
    let folder = warehouse.folder().join("data/warehouse/b");
    warehouse.rows(&format!("CREATE EXTERNAL TABLE twin LIKE b LOCATION '{}'", folder.display()));
    warehouse.rows(
        "CREATE PROCEDURE load(first INT) IS most BIGINT; BEGIN
           FOR i IN first..2 LOOP INSERT INTO a VALUES (i); END LOOP;
           INSERT INTO b VALUES (1);
           INSERT INTO c SELECT n FROM of_a;
           SELECT max(n) INTO most FROM twin;
           IF most > 0 THEN INSERT INTO b VALUES (2); END IF;
           INSERT INTO a VALUES (most + 1);
           INSERT INTO a VALUES (unix_timestamp());
         END",
    );
    insta::assert_snapshot!(warehouse.rows("EXPLAIN CALL load(1)").join("\n"));
    assert_eq!(warehouse.rows("SELECT count(*) FROM a"), ["0"]);
}

#[test]
fn later_statements_run_at_once_but_commit_in_turn_and_a_cancel_leaves_nothing() {
    let warehouse = with_tables(Warehouse::new());
    let block = warehouse.start(
        "BEGIN
           INSERT INTO a WITH d AS (VALUES (0 AS n), (1), (2), (3), (4), (5), (6), (7), (8), (9))
             SELECT count(*) FROM d a, d b, d c, d e, d f WHERE sleep(20 + 0 * (a.n + b.n + c.n + e.n + f.n));
           INSERT INTO b VALUES (1);
           INSERT INTO c VALUES (1);
         EXCEPTION WHEN OTHERS THEN INSERT INTO c VALUES (2);
         END",
    );
    wait_until(|| count_parts(&warehouse, "true") == 3);
    assert_eq!(warehouse.rows("SELECT n FROM b UNION ALL SELECT n FROM c"), [""; 0]);
    let block = block.unwrap();
    block.cancel();
    warehouse.runtime.block_on(block.ended());
    assert_eq!(warehouse.fetch(&block), Err(Error::Cancelled));
    assert_eq!(
        warehouse.rows("SELECT n FROM a UNION ALL SELECT n FROM b UNION ALL SELECT n FROM c"),
        [""; 0]
    );
}

#[test]
fn an_endless_loop_ends_at_a_cancel_or_a_time_limit() {
    let (warehouse, endless) = (
        Warehouse::new(),
        "BEGIN LOOP BEGIN NULL; EXCEPTION WHEN OTHERS THEN NULL; END; END LOOP; END",
    );
    let block = warehouse.start(endless).unwrap();
    block.cancel();
    warehouse.runtime.block_on(block.ended());
    warehouse.rows("SET EXEC_TIME_LIMIT_S=1");
    assert!(warehouse.error(endless).contains("execution time limit"));
}

#[test]
fn a_pool_with_one_place_and_no_queue_changes_no_outcome() {
    let folder = tempfile::tempdir().unwrap();
    let (allocations, site) =
        (folder.path().join("fair-scheduler.xml"), folder.path().join("llama-site.xml"));
    fs::write(
        &allocations,
        "<allocations><queue name='root'><queue name='default'/></queue></allocations>",
    )
    .unwrap();
    for queued in [0, 10] {
        let limit = |name, value| {
            format!(
                "<property><name>llama.am.throttling.maximum.{name}.reservations.root.default</name><value>{value}</value></property>"
            )
        };
        fs::write(
            &site,
            format!(
                "<configuration>{}{}</configuration>",
                limit("placed", 1),
                limit("queued", queued)
            ),
        )
        .unwrap();
        let warehouse = with_tables(Warehouse::configured(|config| {
            (config.pool_files.fair_scheduler, config.pool_files.llama_site) =
                (Some(allocations.clone()), Some(site.clone()));
        }));
        warehouse.rows(
            "BEGIN FOR r IN (SELECT 1 AS n UNION ALL SELECT 2 UNION ALL SELECT 3) LOOP
               INSERT INTO a VALUES (r.n); INSERT INTO b VALUES (r.n); INSERT INTO c SELECT n FROM a;
             END LOOP; END",
        );
        assert_eq!(
            warehouse
                .rows("SELECT (SELECT sum(n) FROM a), (SELECT sum(n) FROM b), count(*) FROM c"),
            ["6 6 6"]
        );
    }
}

#[test]
fn a_routine_outlasts_a_restart() {
    let warehouse = Warehouse::new();
    warehouse.rows(
        "CREATE PROCEDURE greet(whom STRING) IS BEGIN DBMS_OUTPUT.PUT_LINE('Hello, ' || whom); END",
    );
    assert_eq!(warehouse.restarted().rows("CALL greet('you')"), ["Hello, you"]);
}
