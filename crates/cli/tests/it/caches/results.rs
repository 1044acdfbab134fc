//! The result cache.

use nyala_engine::{Administrators, Error};

use crate::cluster::run_to_end;
use crate::lifecycle::{numbers, with_digits};
use crate::warehouse::Warehouse;

fn is_answered(warehouse: &Warehouse, sql: &str) -> bool {
    run_to_end(warehouse, sql).0.profile().contains("Result Cache: Answered")
}

#[test]
fn it_answers_only_what_would_give_the_same_rows() {
    let warehouse = with_digits(Warehouse::configured(|config| config.mem_limit = Some(200 << 20)));
    let twice = |sql: &str| [(); 2].map(|()| is_answered(&warehouse, sql));
    assert_eq!(twice("SELECT sum(d) FROM digits"), [false; 2]);
    warehouse.rows("SET RESULT_CACHE=true");
    warehouse.rows("CREATE VIEW v AS SELECT d FROM digits WHERE d > 7");
    for sql in [
        "SELECT * FROM v",
        "SELECT d FROM digits WHERE d < 0",
        "SELECT d, year(now()), user() FROM digits",
    ] {
        assert_eq!(twice(sql), [false, true], "{sql}");
    }
    let large = format!("SELECT n FROM {}", numbers(5));
    for sql in [
        "SELECT rand() FROM digits",
        "SELECT sample(d) FROM digits",
        "SELECT now(), d FROM digits",
        "SELECT count(*) FROM sys.queries",
        &large,
    ] {
        assert_eq!(twice(sql), [false; 2], "{sql}");
    }
    warehouse.rows("ALTER VIEW v AS SELECT d FROM digits WHERE d > 8");
    assert_eq!(warehouse.rows("SELECT * FROM v"), ["9"]);

    let lengths = [false, true].map(|counts_characters| {
        warehouse.rows(&format!("SET UTF8_MODE={counts_characters}"));
        warehouse.rows("SELECT length(concat('é', CAST(d AS STRING))) FROM v").concat()
    });
    assert_eq!(lengths, ["3", "2"]);

    let warned = "SELECT from_utc_timestamp(CAST(d AS TIMESTAMP), concat('nowhere', CAST(d AS STRING))) FROM v";
    let [first, second] = [(); 2].map(|()| run_to_end(&warehouse, warned).0);
    assert!(
        is_answered(&warehouse, warned)
            && !first.warnings().is_empty()
            && first.warnings() == second.warnings()
    );
}

#[test]
fn privileges_are_checked_before_it_is_asked() {
    let mut warehouse = Warehouse::configured(|config| {
        config.administrators =
            Some(Administrators { groups: vec!["admins".into()], ..Default::default() });
        config.default_options.result_cache = true;
    });
    warehouse.log_in("admin").rows("CREATE TABLE t AS SELECT 'secret' AS s");
    warehouse.rows("GRANT SELECT ON TABLE t TO USER reader");
    assert_eq!(warehouse.rows("SELECT s, user() FROM t"), ["secret admin"]);
    assert_eq!(warehouse.log_in("reader").rows("SELECT s, user() FROM t"), ["secret reader"]);
    assert!(is_answered(&warehouse, "SELECT s, user() FROM t"));
    warehouse.log_in("admin").rows("REVOKE SELECT ON TABLE t FROM USER reader");
    assert!(matches!(
        warehouse.log_in("reader").run("SELECT s, user() FROM t"),
        Err(Error::Authorization(_))
    ));
}
