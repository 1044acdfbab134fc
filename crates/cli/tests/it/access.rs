//! Privileges: a table of who may run which statement, and what each user is shown.

use std::fs;

use nyala_engine::{Administrators, Error};

use crate::warehouse::Warehouse;

/// `owner` has the table `db.t`, and `steward` its database. Each other user has one kind of grant.
const USERS: [&str; 15] = [
    "nobody",
    "reader",
    "partial",
    "viewer",
    "writer",
    "creator",
    "alterer",
    "dropper",
    "refresher",
    "filer",
    "granter",
    "owner",
    "steward",
    "superuser",
    "admin",
];

const FIXTURE: &str = "
    CREATE DATABASE db; CREATE DATABASE other;
    CREATE TABLE db.t (id INT, secret STRING, PRIMARY KEY (id) DISABLE NOVALIDATE) PARTITIONED BY (p INT);
    INSERT INTO db.t PARTITION (p = 1) VALUES (1, 'hidden');
    CREATE TABLE other.u AS SELECT CAST(1 AS INT) AS id;
    CREATE VIEW other.v AS SELECT id, secret FROM db.t WHERE secret != '';
    CREATE VIEW other.outer_v AS SELECT * FROM other.v;
    CREATE FUNCTION other.f(n INT) RETURNS INT RETURN n; CREATE VIEW db.fv AS SELECT other.f(1) AS one;
    CREATE FUNCTION peek() RETURNS STRING RETURN (SELECT max(secret) FROM db.t);
    CREATE FUNCTION unlock(s STRING) RETURNS STRING RETURN aes_decrypt(s, '0123456789abcdef', 'AES_128_ECB', NULL);
    CREATE PROCEDURE db.p IS BEGIN NULL; END; CREATE PROCEDURE db.spy IS s STRING; BEGIN SELECT secret INTO s FROM t; END;
    CREATE FUNCTION db.inner_f RETURN INT IS BEGIN RETURN 1; END; CREATE FUNCTION db.outer_f RETURN INT IS BEGIN RETURN inner_f(); END;
    CREATE MODEL db.m USING linear_regression AS SELECT id, id AS y FROM other.u;
    GRANT EXECUTE ON PROCEDURE db.p TO USER writer; GRANT EXECUTE ON PROCEDURE db.spy TO USER writer;
    GRANT EXECUTE ON FUNCTION db.outer_f TO USER writer; GRANT EXECUTE ON MODEL db.m TO USER writer;
    GRANT EXECUTE ON DATABASE db TO USER reader;
    CREATE TABLE db.nested (id INT, tags ARRAY<STRING>, s STRUCT<a: INT>) STORED AS PARQUET;
    ALTER TABLE db.t SET OWNER USER owner; ALTER DATABASE db SET OWNER USER steward;
    CREATE ROLE reading; GRANT ROLE reading TO GROUP readers; GRANT SELECT ON TABLE db.t TO reading;
    GRANT SELECT (id, p) ON TABLE db.t TO USER partial; GRANT SELECT (id) ON TABLE db.nested TO USER partial;
    GRANT SELECT (id) ON TABLE other.v TO USER partial;
    GRANT SELECT ON TABLE other.outer_v TO USER viewer;
    GRANT INSERT ON TABLE db.t TO USER writer; GRANT INSERT ON TABLE db.t TO USER filer;
    GRANT CREATE ON DATABASE db TO USER creator; GRANT CREATE ON DATABASE db TO USER filer;
    GRANT ALTER ON DATABASE db TO USER alterer; GRANT ALTER ON TABLE db.t TO USER filer;
    GRANT DROP ON DATABASE db TO GROUP droppers; GRANT REFRESH ON SERVER TO USER refresher;
    GRANT ALL ON URI 'FOLDER/open' TO USER filer;
    GRANT SELECT ON TABLE db.t TO USER granter WITH GRANT OPTION;
    CREATE TABLE db.k (id INT PRIMARY KEY, n INT); GRANT INSERT ON TABLE db.k TO USER writer;
    GRANT SELECT ON TABLE db.k TO USER writer; GRANT ALL ON TABLE db.k TO USER owner;
    GRANT ALL ON SERVER server1 TO USER superuser";

/// Each statement, and all who may run it but `admin`. `OWNERS` is `owner steward superuser`.
const ALLOWED: &[(&str, &str)] = &[
    ("SELECT 1", "EVERYONE"),
    ("SELECT * FROM sys.queries", "EVERYONE"),
    ("SELECT * FROM sys.audit", "superuser"),
    ("SELECT secret FROM db.t", "reader granter OWNERS"),
    ("SELECT * FROM db.t", "reader granter OWNERS"),
    ("SELECT t.* FROM db.t", "reader granter OWNERS"),
    ("SELECT id, count(*) FROM db.t WHERE p = 1 GROUP BY id", "partial reader granter OWNERS"),
    ("SELECT count(*) FROM db.t", "partial reader granter OWNERS"),
    ("SELECT id FROM db.t WHERE secret = 'hidden'", "reader granter OWNERS"),
    ("SELECT id FROM db.t ORDER BY db.t.secret", "reader granter OWNERS"),
    ("SELECT a.id FROM db.t a JOIN db.t b USING (secret)", "reader granter OWNERS"),
    ("SELECT b FROM db.t x (a, b)", "reader granter OWNERS"),
    ("SELECT j.secret FROM (db.t CROSS JOIN (SELECT 1 AS one) o) j", "reader granter OWNERS"),
    ("SELECT id FROM db.t PIVOT (count(*) FOR p IN (1)) x", "reader granter OWNERS"),
    ("SELECT (SELECT max(secret) FROM db.t)", "reader granter OWNERS"),
    ("SELECT 1 FROM (SELECT secret FROM db.t) x", "reader granter OWNERS"),
    (
        "SELECT id FROM db.t a WHERE EXISTS (SELECT 1 FROM db.t b WHERE a.secret = 'x')",
        "reader granter OWNERS",
    ),
    ("WITH w AS (SELECT secret FROM db.t) SELECT 1", "reader granter OWNERS"),
    ("SELECT 'a' UNION ALL SELECT secret FROM db.t", "reader granter OWNERS"),
    ("SELECT id FROM db.t WHERE id IN (SELECT id FROM other.u)", "superuser"),
    ("SELECT id FROM db.nested", "partial steward superuser"),
    ("SELECT s.a FROM db.nested", "steward superuser"),
    ("SELECT item FROM db.nested.tags", "steward superuser"),
    ("SELECT item FROM db.nested n, n.tags", "steward superuser"),
    ("SELECT unnest(tags) FROM db.nested", "steward superuser"),
    ("SELECT secret FROM other.outer_v", "viewer superuser"),
    ("SELECT id FROM other.v", "partial superuser"),
    ("SELECT secret FROM other.v", "superuser"),
    ("SELECT 1 FROM other.outer_v JOIN db.t USING (id)", "superuser"),
    ("EXPLAIN SELECT id FROM db.t", "partial reader granter OWNERS"),
    ("EXPLAIN SELECT id FROM other.outer_v", "superuser"),
    ("EXPLAIN INSERT INTO db.t PARTITION (p = 2) VALUES (2, '')", "writer filer OWNERS"),
    ("INSERT INTO db.t PARTITION (p = 2) VALUES (2, '')", "writer filer OWNERS"),
    ("INSERT OVERWRITE db.t PARTITION (p) SELECT * FROM db.t", "OWNERS"),
    (
        "FROM db.t INSERT INTO db.t PARTITION (p = 2) SELECT id, '' INSERT INTO other.u SELECT id",
        "superuser",
    ),
    ("INSERT INTO db.k VALUES (1, 1)", "writer OWNERS"),
    ("UPSERT INTO db.k (id) VALUES (1)", "OWNERS"),
    ("UPDATE db.k SET n = 1", "OWNERS"),
    ("UPDATE k SET n = 1 FROM db.k k JOIN other.u USING (id)", "superuser"),
    ("DELETE FROM db.k WHERE id IN (SELECT id FROM other.u)", "superuser"),
    ("EXPLAIN DELETE FROM db.k", "OWNERS"),
    ("OPTIMIZE TABLE db.k", "OWNERS"),
    ("CREATE LOAD JOB j INTO db.k FROM KAFKA ('brokers'='127.0.0.1:1', 'topic'='t')", "superuser"),
    ("DROP LOAD JOB IF EXISTS j", "superuser"),
    ("SHOW LOAD JOBS", "EVERYONE"),
    ("CREATE FUNCTION db.g(n INT) RETURNS INT LOCATION 'FOLDER/open/g.so' SYMBOL='g'", "superuser"),
    ("CREATE FUNCTION db.g() RETURNS INT RETURN 1", "superuser"),
    ("DROP FUNCTION other.f", "superuser"),
    ("SHOW CREATE FUNCTION other.f", "refresher superuser"),
    ("SELECT other.f(1)", "partial viewer refresher superuser"),
    ("SELECT one FROM db.fv", "steward superuser"),
    ("SELECT unlock(NULL)", "EVERYONE"),
    ("EXPLAIN SELECT unlock(NULL)", "refresher superuser"),
    ("BEGIN NULL; END", "EVERYONE"),
    ("BEGIN INSERT INTO db.k VALUES (1, 1); END", "writer OWNERS"),
    (
        "DECLARE s STRING; BEGIN EXECUTE IMMEDIATE 'SELECT secret FROM db.t' INTO s; END",
        "reader granter OWNERS",
    ),
    ("DECLARE r other.u%ROWTYPE; BEGIN NULL; END", "refresher superuser"),
    ("CALL db.p", "reader writer steward superuser"),
    ("EXPLAIN CALL db.p", "reader writer steward superuser"),
    ("SHOW CREATE PROCEDURE db.p", "reader writer steward superuser"),
    ("CALL db.spy", "reader steward superuser"),
    ("SELECT db.outer_f()", "reader steward superuser"),
    ("CREATE PROCEDURE db.n IS BEGIN NULL; END", "creator filer steward superuser"),
    ("CREATE OR REPLACE PROCEDURE db.p IS BEGIN NULL; END", "steward superuser"),
    ("DROP PROCEDURE db.p", "dropper steward superuser"),
    ("DROP FUNCTION db.inner_f", "dropper steward superuser"),
    ("SELECT predict(db.m, 1)", "reader writer steward superuser"),
    ("SELECT * FROM model_contents(db.m)", "reader writer steward superuser"),
    ("DESCRIBE MODEL db.m", "reader writer steward superuser"),
    ("EVALUATE MODEL db.m ON SELECT id, p AS y FROM db.t", "reader steward superuser"),
    ("CREATE MODEL db.n USING linear_regression AS SELECT id, p FROM db.t", "steward superuser"),
    ("DROP MODEL db.m", "dropper steward superuser"),
    ("SELECT peek()", "reader granter OWNERS"),
    ("CREATE TABLE db.n (a INT) TBLPROPERTIES ('hbase.table.name'='x')", "superuser"),
    ("ALTER TABLE db.t SET TBLPROPERTIES ('storage_handler'='x')", "superuser"),
    ("TRUNCATE TABLE IF EXISTS db.t", "writer filer OWNERS"),
    ("LOAD DATA INPATH 'FOLDER/open/a' INTO TABLE db.t PARTITION (p = 1)", "filer superuser"),
    ("LOAD DATA INPATH 'FOLDER/open/../closed/a' INTO TABLE db.t PARTITION (p = 1)", "superuser"),
    ("CREATE TABLE db.n (a INT)", "creator filer steward superuser"),
    ("CREATE TABLE db.left_behind (a INT)", "superuser"),
    ("CREATE TABLE db.n AS SELECT secret FROM db.t", "steward superuser"),
    ("CREATE TABLE db.n LIKE other.u", "superuser"),
    ("CREATE TABLE db.n (a INT, FOREIGN KEY (a) REFERENCES db.t (id))", "filer steward superuser"),
    ("CREATE EXTERNAL TABLE db.n (a INT) LOCATION 'FOLDER/open/n'", "filer superuser"),
    ("CREATE EXTERNAL TABLE db.n (a INT) LOCATION 'FOLDER/opener'", "superuser"),
    ("CREATE TABLE db.n LIKE PARQUET 'FOLDER/closed/a'", "superuser"),
    (
        "CREATE TABLE db.n STORED AS AVRO TBLPROPERTIES ('avro.schema.url'='file://FOLDER/closed/a')",
        "superuser",
    ),
    ("CREATE TABLE db.n (a INT) WITH SERDEPROPERTIES ('Path'='FOLDER/open')", "superuser"),
    ("CREATE VIEW db.n AS SELECT 1", "creator filer steward superuser"),
    ("CREATE VIEW db.n AS SELECT * FROM other.u", "superuser"),
    ("CREATE DATABASE n", "superuser"),
    ("ALTER TABLE db.t ADD COLUMNS (c INT)", "alterer filer OWNERS"),
    ("ALTER TABLE db.t ADD PARTITION (p = 3) LOCATION 'FOLDER/open/p'", "filer superuser"),
    ("ALTER TABLE db.t PARTITION (p = 1) SET LOCATION 'FOLDER/closed'", "superuser"),
    ("ALTER TABLE db.t SET LOCATION 'FOLDER/closed'", "superuser"),
    (
        "ALTER TABLE db.t SET TBLPROPERTIES ('nyala.archive.location'='file://FOLDER/open/old')",
        "filer superuser",
    ),
    ("ALTER TABLE db.t DROP PARTITION (p = (SELECT max(id) FROM other.u))", "superuser"),
    ("ALTER TABLE db.t RENAME TO db.n", "steward superuser"),
    ("ALTER TABLE db.t SET OWNER USER alterer", "owner steward"),
    ("ALTER VIEW other.outer_v AS SELECT * FROM other.u", "superuser"),
    ("ALTER DATABASE db SET OWNER USER alterer", "steward"),
    ("COMMENT ON DATABASE db IS ''", "alterer steward superuser"),
    ("COMMENT ON COLUMN db.t.id IS ''", "alterer filer OWNERS"),
    ("COMPUTE STATS db.t", "OWNERS"),
    ("DROP STATS db.t", "alterer filer OWNERS"),
    ("DROP TABLE IF EXISTS db.t", "dropper OWNERS"),
    ("DROP TABLE IF EXISTS db.missing", "creator filer dropper steward superuser"),
    ("DROP VIEW other.v", "superuser"),
    ("DROP DATABASE db CASCADE", "dropper steward superuser"),
    ("REFRESH db.t", "refresher OWNERS"),
    ("INVALIDATE METADATA", "refresher superuser"),
    ("USE other", "partial viewer refresher superuser"),
    ("SHOW TABLES IN other", "partial viewer refresher superuser"),
    ("DESCRIBE DATABASE db", "refresher steward superuser"),
    ("DESCRIBE db.t", "partial reader granter writer filer refresher OWNERS"),
    ("DESCRIBE FORMATTED db.t", "reader granter writer filer refresher OWNERS"),
    ("SHOW CREATE TABLE db.t", "reader granter writer filer refresher OWNERS"),
    ("SHOW COLUMN STATS db.t", "reader granter writer filer refresher OWNERS"),
    ("SHOW FILES IN db.t", "reader granter writer filer refresher OWNERS"),
    ("SHOW PARTITIONS db.t", "reader granter writer filer refresher OWNERS"),
    ("GRANT SELECT (id) ON TABLE db.t TO USER nobody", "granter owner steward"),
    ("GRANT INSERT ON TABLE db.t TO USER nobody", "owner steward"),
    ("REVOKE SELECT ON TABLE db.t FROM ROLE reading", "granter owner steward"),
    ("GRANT SELECT ON DATABASE db TO USER nobody", "steward"),
    ("GRANT ALL ON URI 'FOLDER/open' TO USER nobody", ""),
    ("CREATE ROLE n", ""),
    ("DROP ROLE reading", ""),
    ("GRANT ROLE reading TO USER nobody", ""),
    ("SHOW ROLES", ""),
    ("SHOW CURRENT ROLES", "EVERYONE"),
    ("SHOW ROLE GRANT GROUP readers", "reader"),
    ("SHOW GRANT ROLE reading", "reader"),
    ("SHOW GRANT USER writer ON TABLE db.t", "writer owner steward"),
];

/// After these, the same statement works again.
const HARMLESS: [&str; 18] = [
    "UPSERT",
    "UPDATE",
    "DELETE",
    "OPTIMIZE",
    "SELECT",
    "WITH",
    "EXPLAIN",
    "SHOW",
    "DESCRIBE",
    "USE",
    "INSERT",
    "COMMENT",
    "REFRESH",
    "INVALIDATE",
    "COMPUTE",
    "DROP STATS",
    "DROP TABLE IF EXISTS db.missing",
    "FROM",
];

fn in_folder(warehouse: &Warehouse, sql: &str) -> String {
    sql.replace("FOLDER", &warehouse.folder().canonicalize().unwrap().to_string_lossy())
}

fn secured() -> Warehouse {
    let mut warehouse = Warehouse::configured(|config| {
        config.administrators =
            Some(Administrators { groups: vec!["admins".into()], ..Default::default() });
    });
    warehouse.log_in("admin");
    let script = in_folder(&warehouse, FIXTURE);
    nyala_syntax::split_statements(&script).into_iter().for_each(|sql| _ = warehouse.rows(sql));
    let left_behind = warehouse.folder().join("data/warehouse/db.db/left_behind");
    fs::create_dir(&left_behind).unwrap();
    fs::write(left_behind.join("rows"), "1\n").unwrap();
    warehouse
}

#[test]
fn each_statement_is_denied_to_all_but_those_who_may_run_it() {
    let (mut warehouse, mut wrong) = (secured(), Vec::new());
    for (sql, allowed) in ALLOWED {
        let allowed = allowed
            .replace("OWNERS", "owner steward superuser")
            .replace("EVERYONE", &USERS.join(" "));
        for user in USERS {
            let is_allowed = user == "admin" || allowed.split(' ').any(|it| it == user);
            let is_harmless = HARMLESS.iter().any(|word| sql.starts_with(word));
            // Each change takes new tables, and what another user may change, these two may.
            if is_allowed
                && !is_harmless
                && ["superuser", "admin"].contains(&user)
                && !allowed.starts_with(user)
                && !allowed.is_empty()
            {
                continue;
            }
            let sql = in_folder(&warehouse, sql);
            let outcome = warehouse.log_in(user).run(&sql);
            let is_right = match &outcome {
                Err(Error::Authorization(_)) => !is_allowed,
                // The files that it names need not be there.
                Err(_) => is_allowed && sql.contains(&in_folder(&warehouse, "FOLDER")),
                Ok(_) => is_allowed,
            };
            wrong.extend((!is_right).then(|| format!("{user}: {sql}: {outcome:?}")));
            if outcome.is_ok() && !is_harmless {
                warehouse = secured();
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn nothing_names_what_a_user_has_no_privilege_on() {
    let mut warehouse = secured();
    warehouse.log_in("partial");
    assert_eq!(warehouse.rows("SHOW TABLES IN other"), ["v"]);
    assert_eq!(warehouse.rows("DESCRIBE db.t"), ["id int (empty)", "p int (empty)"]);
    assert!(!warehouse.error("SELECT * FROM other.outer_").contains("outer_v"));
    assert!(!warehouse.error("SELECT secrt FROM db.t").contains("secret"));
    assert!(warehouse.error("DESCRIBE db.nested.s").contains("Could not resolve path"));

    warehouse.log_in("creator");
    assert_eq!(warehouse.rows("SHOW DATABASES"), ["db (empty)", "default Default Hive database"]);
    for sql in [
        "SELECT * FROM other.X",
        "SELECT * FROM other.X.tags",
        "DESCRIBE other.X",
        "DROP TABLE other.X",
    ] {
        let [there, missing] = ["u", "w"].map(|name| warehouse.error(&sql.replace('X', name)));
        assert_eq!(there.replace("other.u", "other.w"), missing);
    }

    warehouse.rows("CREATE TABLE db.mine AS SELECT 7 AS n");
    assert_eq!(warehouse.rows("SELECT * FROM db.mine"), ["7"]);

    let query = warehouse.log_in("viewer").start("SELECT secret FROM other.outer_v").unwrap();
    assert_eq!(warehouse.fetch(&query).unwrap(), [["hidden"]]);
    assert!(!query.profile().contains("db.t"), "{}", query.profile());
}

#[test]
fn a_view_never_comes_to_open_a_table_that_its_author_could_not_read() {
    let mut warehouse = secured();
    warehouse.log_in("creator");
    for sql in [
        "CREATE TABLE db.mine (u ARRAY<STRUCT<id: INT>>) STORED AS PARQUET",
        "CREATE VIEW db.w TBLPROPERTIES ('nyala.view.tables' = 'other.u') AS SELECT x.id FROM db.mine other, other.u x",
        "GRANT SELECT ON TABLE db.w TO USER nobody",
    ] {
        warehouse.rows(sql);
    }
    assert_eq!(warehouse.log_in("nobody").rows("SELECT count(*) FROM db.w"), ["0"]);

    warehouse.log_in("creator").rows("ALTER TABLE db.mine REPLACE COLUMNS (n INT)");
    assert!(warehouse.error("SELECT * FROM db.w").contains("'SELECT' on: other.u"));
    let unset = warehouse.run("ALTER VIEW db.w UNSET TBLPROPERTIES ('nyala.view.tables')");
    assert!(matches!(unset, Err(Error::Authorization(_))));
    assert!(
        warehouse
            .error("CREATE TABLE db.`../other.db/u` (a INT)")
            .contains("Invalid table/view name")
    );

    let audit = "SELECT table_names FROM sys.audit WHERE user_name = 'nobody'";
    assert_eq!(warehouse.log_in("admin").rows(audit), ["db.mine,db.w"]);
    assert_eq!(warehouse.rows(&format!("SHOW GRANT USER '{}'", "x".repeat(3 << 20))), [""; 0]);
}

#[test]
fn a_view_does_not_open_the_next_table_to_take_a_name() {
    let mut warehouse = secured();
    warehouse.log_in("creator");
    for sql in [
        "CREATE TABLE db.pay AS SELECT 1 AS amount",
        "CREATE VIEW db.w AS SELECT * FROM db.pay",
        "GRANT SELECT ON TABLE db.w TO USER nobody",
    ] {
        warehouse.rows(sql);
    }
    assert_eq!(warehouse.log_in("nobody").rows("SELECT * FROM db.w"), ["1"]);

    warehouse.log_in("creator").rows("DROP TABLE db.pay");
    warehouse.log_in("filer").rows("CREATE TABLE db.pay AS SELECT 2 AS amount");
    for user in ["creator", "nobody"] {
        assert!(warehouse.log_in(user).error("SELECT * FROM db.w").contains("'SELECT' on: db.pay"));
    }
}

#[test]
fn a_revoke_holds_at_once_and_says_what_is_left() {
    let mut warehouse = secured();
    let shown = warehouse.rows("SHOW GRANT GROUP readers ON COLUMN db.t.id");
    assert!(
        shown[0].starts_with("ROLE reading db t * (empty) (empty) (empty) (empty) select false 2"),
        "{shown:?}"
    );
    let revoke = warehouse.start("REVOKE SELECT (id) ON TABLE db.t FROM ROLE reading").unwrap();
    assert_eq!(
        revoke.warnings(),
        ["ROLE reading still has SELECT on db.t.id, through another grant"]
    );
    assert!(
        warehouse.error("GRANT SELECT ON TABLE db.tt TO USER a").contains("Table does not exist")
    );

    let admin = warehouse.session.clone();
    assert_eq!(warehouse.log_in("reader").rows("SHOW CURRENT ROLES"), ["reading"]);
    assert_eq!(warehouse.rows("SELECT id FROM db.t"), ["1"]);
    warehouse
        .runtime
        .block_on(admin.execute("REVOKE ROLE reading FROM GROUP readers", &[]))
        .unwrap();
    assert_eq!(
        warehouse.error("SELECT id FROM db.t"),
        "AuthorizationException: User 'reader' does not have privileges to execute 'SELECT' on: db.t"
    );
    let audit = "SELECT outcome, privileges, table_names FROM sys.audit WHERE user_name = 'reader' AND action = 'SELECT' ORDER BY event_time";
    assert_eq!(
        warehouse.log_in("admin").rows(audit),
        ["allowed SELECT on db.t db.t", "denied SELECT on db.t db.t"]
    );
}
