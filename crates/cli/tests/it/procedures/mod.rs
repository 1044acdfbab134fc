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
    let rows = Vec::from_iter((1..2000).map(|n| format!("({n})"))).join(", ");
    warehouse.rows(&format!("CREATE TABLE many AS VALUES (0 AS n), {rows}"));
    let block = warehouse.start(
        "BEGIN
           INSERT INTO a SELECT max(a.n ^ b.n ^ c.n ^ d.n) FROM many a, many b, many c, many d;
           INSERT INTO b VALUES (1);
           INSERT INTO c VALUES (1);
         EXCEPTION WHEN OTHERS THEN INSERT INTO c VALUES (2);
         END",
    );
    let block = block.unwrap();
    let inserts = "SELECT count(*) FROM sys.queries WHERE statement LIKE 'INSERT%'";
    wait_until(|| warehouse.rows(inserts) == ["3"]);
    assert_eq!(warehouse.rows("SELECT n FROM b UNION ALL SELECT n FROM c"), [""; 0]);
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
    warehouse.rows("CREATE FUNCTION spin RETURN INT IS BEGIN LOOP NULL; END LOOP; END");
    assert!(warehouse.error("SELECT spin()").contains("execution time limit"));
}

#[test]
fn an_early_statement_misses_nothing_that_another_session_writes_before_its_turn() {
    let warehouse = with_tables(Warehouse::new());
    let waiting = "DECLARE flags INT := 0; BEGIN
        WHILE flags = 0 LOOP SELECT count(*) INTO flags FROM a; END LOOP;
        INSERT OVERWRITE c SELECT n FROM b;
      END";
    let block = warehouse.start(waiting).unwrap();
    let polls = "SELECT count(*) > 5 FROM sys.queries WHERE statement LIKE 'SELECT count(*) INTO%'";
    wait_until(|| warehouse.rows(polls) == ["true"]);
    warehouse.rows("INSERT INTO b VALUES (7)");
    warehouse.rows("INSERT INTO a VALUES (1)");
    warehouse.fetch(&block).unwrap();
    assert_eq!(warehouse.rows("SELECT n FROM c"), ["7"]);
}

#[test]
fn a_secret_of_a_routine_stays_out_of_the_history_of_its_statements() {
    let warehouse = Warehouse::new();
    warehouse.rows("CREATE PROCEDURE p IS password STRING := 'hush'; BEGIN EXECUTE IMMEDIATE 'SELECT ' || chr(39) || password || chr(39); END");
    warehouse.rows("CALL p");
    let history = warehouse.rows("SELECT statement FROM sys.queries").concat();
    assert!(history.contains("SELECT '***'") && !history.contains("hush"), "{history}");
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
