//! The system tables, KILL QUERY, and what the history keeps.

use std::fs;

use nyala_engine::{Administrators, Error, QueryState};

use crate::lifecycle::{numbers, wait_until, with_digits};
use crate::warehouse::Warehouse;

#[test]
fn a_user_sees_and_kills_only_their_own_queries_on_any_coordinator() {
    let (mut first, plan) = Warehouse::on_groups(&["default"], |plan| {
        plan.config.administrators =
            Some(Administrators { users: vec!["tester".into()], ..Default::default() });
    });
    first = with_digits(first);
    first.rows("GRANT SELECT ON TABLE digits TO USER ada");
    let mut second = first.on_second_coordinator(&plan);
    wait_until(|| second.rows("SELECT count(*) FROM sys.nodes WHERE state = 'active'") == ["3"]);
    let endless =
        first.log_in("ada").start(&format!("SELECT max(n) FROM {}", numbers(14))).unwrap();
    let (id, address) = (endless.id(), &first.nodes[0].address);
    let find = format!(
        "SELECT state, user_name, coordinator, table_names FROM sys.queries WHERE query_id = '{id}'"
    );
    wait_until(|| second.rows(&find) == [format!("running ada {address} default.digits")]);
    assert_eq!(second.rows("SELECT running_count > 0 FROM sys.pools"), ["true"]);
    assert_eq!(second.rows("SELECT user_name FROM sys.sessions ORDER BY 1"), ["ada", "tester"]);

    second.log_in("bob");
    assert_eq!(
        second.rows(
            "SELECT DISTINCT user_name FROM sys.queries UNION SELECT user_name FROM sys.sessions"
        ),
        ["bob"]
    );
    let kill = format!("KILL QUERY '{id}'");
    assert!(matches!(second.run(&kill), Err(Error::Authorization(_))));
    assert_eq!(endless.state(), QueryState::Running);

    assert_eq!(second.log_in("ada").rows(&kill), [format!("Query {id} is killed.")]);
    assert_eq!(endless.state(), QueryState::Failed(Error::Cancelled));
    wait_until(|| second.rows(&find) == [format!("cancelled ada {address} default.digits")]);
    wait_until(|| {
        second.run(&kill).is_err_and(|error| error.to_string().contains("Could not find query"))
    });
}

#[test]
fn system_tables_are_read_like_any_other_and_outlive_a_restart() {
    let before = with_digits(Warehouse::new());
    (0..1100).for_each(|number| _ = before.rows(&format!("SET mt_dop={}", number % 2)));
    before.error("SELECT * FROM missing");
    before.runtime.block_on(before.engine.shutdown());

    let warehouse = Warehouse::configured(|config| config.data_dir = before.folder().join("data"));
    assert_eq!(warehouse.rows("SELECT count(*), count(DISTINCT query_id), count(DISTINCT shape) FROM sys.queries WHERE kind = 'SET'"), ["1100 1100 1"]);
    assert_eq!(
        warehouse.rows("SELECT kind FROM sys.queries JOIN digits ON row_count = d + 1 AND d = 9"),
        ["INSERT"]
    );
    assert_eq!(
        warehouse.rows("SELECT error_cause, outcome FROM sys.queries JOIN sys.audit USING (query_id) WHERE state = 'failed'"),
        ["AnalysisException: Could not resolve table reference failed"]
    );
    warehouse.rows("USE sys");
    assert_eq!(warehouse.rows("SHOW TABLES"), ["audit", "nodes", "pools", "queries", "sessions"]);
    assert_eq!(warehouse.rows("DESCRIBE nodes")[0], "address string (empty)");
    assert_eq!(warehouse.rows("SELECT 1, input__file__name FROM audit LIMIT 1"), ["1 NULL"]);
    for change in [
        "DROP TABLE audit",
        "TRUNCATE audit",
        "INSERT INTO audit SELECT * FROM audit",
        "COMPUTE STATS audit",
    ] {
        assert!(warehouse.error(change).contains("system table"), "{change}");
    }
    warehouse.rows("CREATE DATABASE sys");
    warehouse.rows("CREATE TABLE queries AS SELECT 'stored' AS s");
    assert_eq!(warehouse.rows("SELECT * FROM queries"), ["stored"]);
}

#[test]
fn a_key_reaches_neither_the_history_nor_the_audit() {
    const KEY: &str = "sixteen byte key";
    let warehouse = with_digits(Warehouse::new());
    let encrypt = format!("aes_encrypt(CAST(d AS STRING), '{KEY}', 'AES_128_GCM', '123456789012')");
    let mut profiles = String::new();
    for sql in [
        format!("SELECT count(DISTINCT {encrypt}) FROM digits WHERE {encrypt} != ''"),
        format!("CREATE VIEW sealed AS SELECT d FROM digits WHERE {encrypt} != ''"),
        "SELECT * FROM sealed".to_owned(),
        format!("SELECT {encrypt} {encrypt}"),
        format!("SELECT {encrypt} + 1 FROM digits"),
        format!("SELECT aes_decrypt('a', k, 'AES_128_ECB') FROM (SELECT '{KEY}' k) t"),
        format!("CREATE TABLE t (a INT) TBLPROPERTIES ('dbcp.password' = '{KEY}')"),
        format!("CREATE TABLE u (a INT) LOCATION 's3a://id:{KEY}/x@bucket/u/..' STORED"),
        format!("CREATE DATABASE d LOCATION 'hdfs://id:{KEY}@name/d'"),
        format!(
            "SELECT 1 /* {} */ FROM (SELECT d, 'x' pwd FROM digits) t WHERE concat(pwd, CAST(d AS STRING)) = '{KEY}'",
            " ".repeat(70_000)
        ),
    ] {
        if let Ok(query) = warehouse.start(&sql) {
            warehouse.fetch(&query).ok();
            profiles += &query.profile();
        }
    }
    assert!(
        profiles.contains("aes_encrypt(CAST(d AS STRING), '***'") && !profiles.contains(KEY),
        "{profiles}"
    );
    warehouse.runtime.block_on(warehouse.engine.shutdown());
    let files = ["db", "db-wal"]
        .map(|ending| fs::read(warehouse.folder().join(format!("data/state.history.{ending}"))));
    let stored =
        String::from_iter(files.iter().flatten().map(|bytes| String::from_utf8_lossy(bytes)));
    assert!(stored.contains("TBLPROPERTIES ('***' = '***')") && !stored.contains(KEY));
}
