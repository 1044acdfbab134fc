"""A real Hive Metastore over local files, with Spark as the other program."""

import os
import select
import socket
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path

import hive
import pytest
import server
from engines import NyalaSession
from impala.error import Error as ClientError
from lake_helpers import within

PORT_OFFSET = 830
REGEX_SERDE = (
    "ROW FORMAT SERDE 'org.apache.hadoop.hive.serde2.RegexSerDe' "
    "WITH SERDEPROPERTIES ('input.regex' = '(.*)')"
)
FAILURES = (ClientError, RuntimeError)
BUCKETED_ORC = "CLUSTERED BY (n) INTO 2 BUCKETS STORED AS ORC"


@pytest.fixture(scope="module")
def metastore():
    with hive.running() as running:
        yield running


@pytest.fixture(scope="module")
def spark(metastore):
    with hive.spark(metastore) as session:
        yield session


@pytest.fixture(scope="module")
def nyala(metastore):
    folder, flags = metastore.folder, [f"--hive-metastore={metastore.url}"]
    binary, log = Path(os.environ["NYALA_BIN"]), folder / "nyala.log"
    with (
        server.running(binary, folder / "nyala", PORT_OFFSET, log, flags) as node,
        closing(NyalaSession(node.port)) as session,
    ):
        yield session
    assert "panicked" not in log.read_text()


@pytest.fixture
def warehouse(metastore):
    return metastore.folder / "warehouse"


def run(nyala, *statements):
    return [nyala.rows(sql) for sql in statements][-1]


def command(url, folder, sql, *flags):
    options = [f"--data-dir={folder}", f"--hive-metastore={url}", "--format=csv", "--no-header"]
    return [os.environ["NYALA_BIN"], "sql", *options, *flags, "-q", sql]


def shell(url, folder, sql, *flags):
    return subprocess.run(command(url, folder, sql, *flags), capture_output=True, text=True)


def crash(metastore, folder, sql, method, is_answered=False):
    """Runs `sql` through a relay, which kills nyala when it calls `method` or gets the answer."""
    with socket.create_server((hive.HOST, 0)) as relay:
        url = f"thrift://{hive.HOST}:{relay.getsockname()[1]}"
        process, partners = subprocess.Popen(command(url, folder, sql)), {}
        sign = bytes([0x80, 1, 0, 2 if is_answered else 1, 0, 0, 0, len(method)]) + method.encode()
        try:
            while process.poll() is None:
                for end in select.select([relay, *partners], [], [], 0.1)[0]:
                    if end is relay:
                        near = relay.accept()[0]
                        far = socket.create_connection((hive.HOST, metastore.port))
                        partners |= {near: far, far: near}
                    elif sign in (received := end.recv(1 << 20)):
                        return
                    else:
                        partners[end].sendall(received)
            pytest.fail(f"{sql} did not call {method}")
        finally:
            process.kill()
            process.wait()
            for end in partners:
                end.close()


def agree(nyala, spark, sql, expected):
    assert sorted(nyala.rows(sql), key=repr) == expected
    assert sorted(spark.rows(sql), key=repr) == expected


def eventually(nyala, sql, expected):
    deadline = time.monotonic() + 60
    while True:
        with suppress(*FAILURES):
            if nyala.rows(sql) == expected:
                return
        assert time.monotonic() < deadline, nyala.rows(sql)
        time.sleep(0.1)


def described(nyala, table):
    return " ".join(str(nyala.rows(f"DESCRIBE FORMATTED {table}")).split())


@pytest.mark.parametrize(
    "name, definition",
    [
        ("source", "USING parquet"),
        ("hives", "STORED AS PARQUET"),
        ("delimited", "ROW FORMAT DELIMITED FIELDS TERMINATED BY '|'"),
    ],
)
def test_each_reads_the_partitions_that_the_other_writes(nyala, spark, name, definition):
    # For text, Spark gives the name of the NULL partition as its value.
    key, literal = ("b", "'b'") if name == "delimited" else (None, "NULL")
    spark.run(
        f"CREATE TABLE {name} (Id INT, v VARCHAR(5)) {definition} PARTITIONED BY (k STRING, n INT)",
        f"INSERT INTO {name} VALUES (1, 'a', 'x/y%z: =', 1), (2, NULL, {literal}, 2)",
    )
    values = "(3, CAST('c' AS VARCHAR(5)), 'p/q%', 3), (4, NULL, 'x/y%z: =', 1)"
    nyala.rows(f"INSERT INTO {name} PARTITION (k, n) VALUES {values}")
    spark.run(f"REFRESH TABLE {name}")
    rows = [(1, "a", "x/y%z: =", 1), (2, None, key, 2), (3, "c", "p/q%", 3)]
    agree(nyala, spark, f"SELECT * FROM {name}", [*rows, (4, None, "x/y%z: =", 1)])
    nyala.rows(f"ALTER TABLE {name} DROP PARTITION (k = 'x/y%z: =', n = 1)")
    spark.run(f"REFRESH TABLE {name}")
    agree(nyala, spark, f"SELECT * FROM {name}", rows[1:])


def test_a_spark_table_is_read_by_its_own_schema_path_and_column_names(nyala, spark, tmp_path):
    rows = "SELECT 2 AS b, 1 AS A, named_struct('y z', 4, 'x', 3) AS s"
    spark.run(
        f"INSERT OVERWRITE DIRECTORY '{tmp_path}/a b' USING parquet {rows}",
        "CREATE TABLE reordered (a INT, B INT, s STRUCT<x: INT, `y z`: INT>) "
        f"USING parquet LOCATION '{tmp_path}/a b'",
    )
    agree(nyala, spark, "SELECT a, b, s.x FROM reordered WHERE a = 1", [(1, 2, 3)])
    with pytest.raises(FAILURES, match="Spark must change"):
        nyala.rows("ALTER TABLE reordered ADD COLUMNS (c INT)")
    nyala.rows(f"ALTER TABLE reordered SET LOCATION '{tmp_path}'")
    assert f"file:{tmp_path}'" in str(spark.rows("DESCRIBE FORMATTED reordered"))


def test_spark_reads_what_nyala_defines(nyala, spark, warehouse):
    run(
        nyala,
        "CREATE DATABASE shop COMMENT 'ours'",
        "CREATE TABLE shop.sales PARTITIONED BY (day) STORED AS PARQUET "
        "AS SELECT 1 AS n, CAST('2024-02-29' AS DATE) AS day",
        "ALTER TABLE shop.sales ADD COLUMNS (note STRING COMMENT 'later')",
        "INSERT INTO shop.sales PARTITION (day = '2024-02-29') VALUES (2, 'b')",
        "CREATE EXTERNAL TABLE shop.lines (a INT, b STRING) "
        "ROW FORMAT DELIMITED FIELDS TERMINATED BY ','",
        "INSERT INTO shop.lines VALUES (1, 'x')",
        "USE shop",
        "CREATE VIEW default.swapped (note, n) AS SELECT n, note FROM sales -- the end",
        "CREATE VIEW default.unnamed (total) AS SELECT sum(n) FROM sales",
        "USE default",
    )
    for uses_own_reader in ("false", "true"):
        spark.run(f"SET spark.sql.hive.convertMetastoreParquet={uses_own_reader}")
        agree(nyala, spark, "SELECT n, note FROM shop.sales", [(1, None), (2, "b")])
    agree(nyala, spark, "SELECT * FROM shop.lines", [(1, "x")])
    agree(nyala, spark, "SELECT note, n FROM swapped", [(1, None), (2, "b")])
    assert nyala.rows("SELECT total FROM unnamed") == [(3,)]
    assert nyala.rows("SHOW VIEWS LIKE 's*|u*'") == [("swapped",), ("unnamed",)]

    with pytest.raises(FAILURES, match="is not empty"):
        nyala.rows("DROP DATABASE shop")
    nyala.rows("DROP DATABASE shop CASCADE")
    assert ("shop",) not in spark.rows("SHOW DATABASES")
    assert [path.name for path in (warehouse / "shop.db").iterdir()] == ["lines"]


def test_a_view_of_sparks_reads_the_database_in_which_it_was_made(nyala, spark):
    spark.run(
        "CREATE DATABASE other",
        "CREATE TABLE other.base STORED AS PARQUET AS SELECT 1 AS n",
        "CREATE TABLE base STORED AS PARQUET AS SELECT 2 AS n",
        "USE other",
        "CREATE VIEW default.of_other (m) AS SELECT n FROM base",
        "USE default",
    )
    agree(nyala, spark, "SELECT m FROM of_other", [(1,)])


def test_a_rename_moves_files_only_as_nyala_decides(nyala, spark, warehouse, tmp_path):
    rest = "PARTITIONED BY (k) STORED AS PARQUET {} AS SELECT 1 AS n, 2 AS k"
    run(
        nyala,
        "CREATE TABLE usual " + rest.format(""),
        "CREATE TABLE placed " + rest.format(f"LOCATION '{tmp_path}/own'"),
        "COMPUTE STATS usual",
        "ALTER TABLE usual RENAME TO moved",
        "ALTER TABLE placed RENAME TO placed_again",
        "ALTER TABLE placed_again RENAME TO stayed",
    )
    spark.run("CREATE TABLE sparks USING parquet PARTITIONED BY (k) AS SELECT 1 AS n, 2 AS k")
    nyala.rows("ALTER TABLE sparks RENAME TO sparks_moved")
    for table in ("moved", "stayed", "sparks_moved"):
        agree(nyala, spark, f"SELECT * FROM {table}", [(1, 2)])
    assert (warehouse / "moved/k=2").is_dir() and not (warehouse / "usual").exists()
    assert [path.name for path in tmp_path.iterdir()] == ["own"]
    assert not (warehouse / "stayed").exists()


def test_statistics_go_both_ways(nyala, spark):
    spark.run(
        "CREATE TABLE counted USING parquet PARTITIONED BY (k) AS SELECT id, 1 AS k FROM range(7)",
        "ANALYZE TABLE counted COMPUTE STATISTICS FOR ALL COLUMNS",
        "ANALYZE TABLE counted PARTITION (k) COMPUTE STATISTICS",
    )

    def figures(table):
        rows = [row[1] for row in nyala.rows(f"SHOW TABLE STATS {table}")]
        return rows, [row[2] for row in nyala.rows(f"SHOW COLUMN STATS {table}")][:-1]

    assert figures("counted") == ([7, 7], [7])
    nyala.rows("DROP STATS counted")
    assert figures("counted") == ([-1, -1], [-1])

    values = (
        "1 AS b, CAST(1 AS DOUBLE) AS c, -1.50 AS d, 'x' AS e, DATE '2024-01-01' AS f, "
        "CAST('2024-01-01' AS TIMESTAMP) AS g, CAST('x' AS CHAR(2)) AS h"
    )
    nyala.rows(f"CREATE TABLE measured PARTITIONED BY (k) AS SELECT {values}, true, 1 k")
    assert nyala.rows("COMPUTE INCREMENTAL STATS measured")[0][0].startswith("Updated 1 ")
    assert nyala.rows("COMPUTE INCREMENTAL STATS measured")[0][0].startswith("No partitions")
    assert figures("measured") == ([1, 1], [1] * 7 + [2])
    assert "COLUMN_STATS_ACCURATE" not in described(nyala, "measured")
    assert "1 rows" in str(spark.rows("DESCRIBE FORMATTED measured"))


def test_statistics_follow_spark_s_loads_and_stay_out_of_the_metastore(nyala, spark):
    def has_rows(counts):
        assert [row[1] for row in nyala.rows("SHOW TABLE STATS surveyed")] == counts

    spark.run(
        "CREATE TABLE surveyed USING parquet PARTITIONED BY (k) AS SELECT id, 1 k FROM range(7)"
    )
    within(60, lambda: time.sleep(0.2) or has_rows([7, 7]))
    spark.run("INSERT INTO surveyed SELECT id, 2 FROM range(5)")
    within(60, lambda: time.sleep(0.2) or has_rows([7, 5, 12]))
    assert "12 rows" not in str(spark.rows("DESCRIBE FORMATTED surveyed"))


def test_hive_does_not_go_on_trusting_its_counts_after_an_insert(nyala, spark):
    mark = """'COLUMN_STATS_ACCURATE' = '{"BASIC_STATS":"true"}', 'own' = 'kept'"""
    run(nyala, "CREATE TABLE exact (n INT)", f"ALTER TABLE exact SET TBLPROPERTIES ({mark})")
    assert "COLUMN_STATS_ACCURATE" in described(nyala, "exact")
    nyala.rows("INSERT INTO exact VALUES (1)")
    assert "COLUMN_STATS_ACCURATE" not in described(nyala, "exact")
    assert ("own", "kept") in spark.rows("SHOW TBLPROPERTIES exact")


@pytest.mark.parametrize(
    "name, definition, reason",
    [
        ("acid", f"(n INT) {BUCKETED_ORC} TBLPROPERTIES ('transactional' = 'true')", "ACID"),
        ("matched", f"(n STRING) {REGEX_SERDE}", "RegexSerDe"),
        ("commas", "(n INT) USING csv", "USING csv"),
        ("lines", "(n INT) USING json OPTIONS (multiLine 'true')", "option multiLine"),
        ("spans", "(n INTERVAL DAY) USING parquet", "type interval day"),
    ],
)
def test_what_cannot_be_read_is_listed_and_refused(nyala, spark, name, definition, reason):
    spark.run(f"CREATE TABLE {name} {definition}")
    assert (name,) in nyala.rows("SHOW TABLES")
    assert nyala.rows(f"DESCRIBE {name}")[0][0] == "n"
    for sql in ("SELECT * FROM {}", "INSERT INTO {} VALUES (NULL)", "TRUNCATE {}", "DROP TABLE {}"):
        with pytest.raises(FAILURES, match=reason):
            nyala.rows(sql.format(name))


def test_an_insert_whose_partition_is_refused_leaves_the_table_as_it_was(nyala):
    nyala.rows("CREATE TABLE picky PARTITIONED BY (k) AS SELECT 1 AS n, 'a' AS k")
    with pytest.raises(FAILURES, match="is not UTF-8"):
        nyala.rows("INSERT OVERWRITE picky PARTITION (k) VALUES (2, 'a'), (3, unhex('ff'))")
    assert nyala.rows("SELECT * FROM picky") == [(1, "a")]


def test_sparks_changes_need_no_refresh(nyala, spark, tmp_path):
    sql = "SELECT * FROM followed ORDER BY k"
    with pytest.raises(FAILURES, match="Could not resolve"):
        nyala.rows(sql)
    steps = [
        ("CREATE TABLE followed USING parquet PARTITIONED BY (k) AS SELECT 1 n, 1 k", [(1, 1)]),
        ("INSERT INTO followed VALUES (2, 2)", [(1, 1), (2, 2)]),
        (f"ALTER TABLE followed PARTITION (k = 1) SET LOCATION '{tmp_path}'", [(2, 2)]),
        ("ALTER TABLE followed ADD COLUMNS (m INT)", [(2, None, 2)]),
        ("ALTER TABLE followed DROP PARTITION (k = 2)", []),
    ]
    for change, rows in steps:
        spark.run(change)
        eventually(nyala, sql, rows)
    spark.run("INSERT INTO followed VALUES (3, 3, 3)")
    assert run(nyala, "REFRESH followed", sql) == [(3, 3, 3)]
    spark.run("INSERT INTO followed VALUES (4, 4, 4)")
    copy = "CREATE TABLE copied AS SELECT sum(n) AS total FROM followed"
    assert run(nyala, copy, "SELECT total FROM copied") == [(7,)]
    spark.run("DROP TABLE followed")
    with pytest.raises(FAILURES, match="Could not resolve"):
        run(nyala, "INVALIDATE METADATA", sql)


def test_another_process_of_nyalas_is_seen_at_once_unless_it_is_read_only(nyala, metastore):
    run(nyala, "CREATE TABLE shared (n INT) PARTITIONED BY (k INT)", "SELECT * FROM shared")
    insert = "INSERT INTO shared PARTITION (k = 1) VALUES (1)"
    other = (metastore.url, metastore.folder / "nyala")
    assert "--read-only" in shell(*other, insert, "--read-only").stderr
    shell(*other, insert).check_returncode()
    assert nyala.rows("SELECT * FROM shared") == [(1, 1)]
    assert shell(*other, "SELECT * FROM shared", "--read-only").stdout == "1,1\n"


def test_a_write_that_dies_between_two_calls_is_finished_or_undone(metastore, spark, tmp_path):
    create = "CREATE TABLE frail PARTITIONED BY (k) AS SELECT 1 AS n, 1 AS k"
    rename = "ALTER TABLE frail RENAME TO mended"
    for sql, method, table, total in [
        (create, "add_partitions", "frail", 1),
        ("INSERT INTO frail PARTITION (k) VALUES (2, 1), (4, 2)", "add_partitions", "frail", 7),
        (rename, "alter_table_with_environment_context", "frail", 7),
        (rename, "alter_partitions_with_environment_context", "mended", 7),
        ("ALTER TABLE mended DROP PARTITION (k = 1)", "drop_partitions_req", "mended", 4),
    ]:
        crash(metastore, tmp_path, sql, method)
        check = f"SELECT sum(n) FROM {table}"
        assert shell(metastore.url, tmp_path, check).stdout == f"{total}\n", sql
        spark.run(f"REFRESH TABLE {table}")
        assert spark.rows(check) == [(total,)], sql


def test_a_drop_that_died_spares_the_next_table_in_its_folder(metastore, spark, tmp_path):
    location = f"STORED AS PARQUET LOCATION '{tmp_path}/reused'"
    sql = f"CREATE TABLE reused (n INT) {location}; DROP TABLE reused"
    crash(metastore, tmp_path / "data", sql, "drop_table", is_answered=True)
    spark.run(f"CREATE TABLE reused (n INT) {location}", "INSERT INTO reused VALUES (1)")
    assert shell(metastore.url, tmp_path / "data", "SELECT * FROM reused").stdout == "1\n"


def test_queries_go_on_without_the_metastore_and_all_recovers(nyala, metastore):
    sql = "SELECT * FROM survivor ORDER BY k"
    run(nyala, "CREATE TABLE survivor PARTITIONED BY (k) AS SELECT 1 AS n, 1 AS k", sql)
    insert = "INSERT INTO survivor PARTITION (k = 2) VALUES (2)"
    metastore.stop()
    try:
        assert run(nyala, "INVALIDATE METADATA", sql) == [(1, 1)]
        with pytest.raises(FAILURES, match="The Hive Metastore cannot be reached"):
            nyala.rows(insert)
    finally:
        metastore.start()
    eventually(nyala, "SHOW TABLES IN default LIKE 'survivor'", [("survivor",)])
    assert run(nyala, insert, sql) == [(1, 1), (2, 2)]
