"""Tables in a real HBase, whose region server counts the rows that each query reads."""

import re
import struct
from contextlib import closing
from datetime import date
from decimal import Decimal

import hbase
import hive
import pytest
import server
from engines import NyalaSession
from impala.error import Error

USERS = 20_000
HANDLER = "org.apache.hadoop.hive.hbase.HBaseStorageHandler"
MAPPING = ":key, f:name, f:age, g:score#b, g:joined, g:balance, g:"
COLUMNS = """k STRING, name STRING, age INT, score DOUBLE, joined DATE, balance DECIMAL(9,2),
    all_of_g MAP<STRING, STRING>"""


def user(n):
    cells = {"f:name": f"user {n}".encode(), "g:score": struct.pack(">d", n / 4), "g:other": b"?"}
    if n % 5:
        cells |= {"f:age": str(n % 90).encode(), "g:joined": b"2026-12-31", "g:balance": b"1.5"}
    return f"u{n:05}".encode(), cells


@pytest.fixture(scope="module")
def store():
    with hbase.running() as running:
        running.create("users", map(user, range(USERS)), [b"u05000", b"u10000", b"u15000"])
        numbers = ((struct.pack(">i", n), {"f:v": str(n).encode()}) for n in range(-500, 500))
        running.create("numbers", numbers, [struct.pack(">i", 100)])
        yield running


@pytest.fixture(scope="module")
def flags(store):
    return [f"--hbase-class-path={store.class_path}"]


def attach(nyala, name, columns, mapping, table=None):
    nyala.rows(
        f"CREATE EXTERNAL TABLE {name} ({columns}) STORED BY '{HANDLER}' "
        f"WITH SERDEPROPERTIES ('hbase.columns.mapping' = '{mapping}') "
        + (f"TBLPROPERTIES ('hbase.table.name' = '{table}')" if table else "")
    )


@pytest.fixture(scope="module")
def tables(nyala):
    attach(nyala, "users", COLUMNS, MAPPING)
    attach(nyala, "signed", "k INT, v INT", ":key#b,f:v", "numbers")
    nyala.rows(
        "CREATE TABLE orders STORED AS PARQUET AS SELECT n, nullif(n, 8) AS m, "
        "concat('u', lpad(cast(n * 251 AS STRING), 5, '0')) AS buyer "
        "FROM (SELECT a.d * 10 + b.d AS n FROM digits a, digits b) numbers"
    )
    return nyala


def rows_and_reads(nyala, store, sql, table="users"):
    before = store.rows_read(table)
    rows = nyala.rows(sql)
    return sorted(rows), store.rows_read(table) - before


def plan_of(nyala, sql):
    return "\n".join(line for (line,) in nyala.rows(f"EXPLAIN {sql}"))


def test_every_row_is_read_once_whichever_cells_it_has(tables):
    assert tables.rows("SELECT count(*) FROM users") == [(USERS,)]
    ages = sum(n % 90 for n in range(USERS) if n % 5)
    assert tables.rows("SELECT count(*), sum(age) FROM users") == [(USERS, ages)]
    assert tables.rows("SELECT count(*), count(balance) FROM users") == [(USERS, USERS * 4 // 5)]
    assert tables.rows(
        "SELECT count(DISTINCT k), count(name), max(score), max(joined) FROM users"
    ) == [(USERS, USERS, (USERS - 1) / 4, date(2026, 12, 31))]
    assert "regions=4/4" in plan_of(tables, "SELECT count(*) FROM users")


def test_a_look_up_reads_nothing_else(tables, store):
    sql = "SELECT * FROM users WHERE k = 'u12346'"
    row = ("u12346", "user 12346", 16, 3086.5, date(2026, 12, 31), Decimal("1.50"))
    assert rows_and_reads(tables, store, sql) == ([row], 1)
    profile = tables.count_rows_and_profile(sql)[1]
    assert re.search(r"gets: 1\b", profile) and re.search(r"ranges_scanned: 0\b", profile)
    sql = "SELECT k, age FROM users WHERE k IN ('u00005', 'u19999', '', NULL) OR k = 'u00005'"
    assert rows_and_reads(tables, store, sql) == ([("u00005", None), ("u19999", 19)], 2)
    assert "row keys: 2 get(s)" in plan_of(tables, sql)


@pytest.mark.parametrize(
    ("condition", "count", "reads"),
    [
        ("k BETWEEN 'u04990' AND 'u05009'", 20, 20),
        ("k > 'u19990' OR k < 'u00003'", 12, 12),
        ("k LIKE 'u123_5'", 10, 100),
        ("k >= 'u10000' AND k < 'u10100' AND age IS NULL", 20, 100),
        ("k < '' OR k > 'v' OR k = repeat('u', 40000)", 0, 0),
        ("k >= repeat('a', 40000) AND k <= concat('u00001', repeat('a', 40000))", 2, 2),
    ],
)
def test_a_range_reads_only_its_rows(tables, store, condition, count, reads):
    sql = f"SELECT count(*) FROM users WHERE {condition}"
    assert rows_and_reads(tables, store, sql) == ([(count,)], reads)


def test_binary_keys_are_searched_across_zero(tables, store):
    sql = "SELECT count(*), sum(k), sum(v) FROM signed WHERE k >= -3 AND k < 5 OR k = -400"
    assert rows_and_reads(tables, store, sql, "numbers") == ([(9, -396, -396)], 9)
    sql = "SELECT count(*), sum(v) FROM orders JOIN signed ON k = m"
    assert rows_and_reads(tables, store, sql, "numbers") == ([(99, 4942)], 99)


def test_a_join_with_a_parquet_table_gets_its_rows_by_key(tables, store):
    buyers = [(n, f"user {n * 251}" if n * 251 < USERS else None) for n in range(100)]
    sql = "SELECT n, name FROM orders LEFT JOIN users ON k = buyer"
    rows, reads = rows_and_reads(tables, store, sql)
    assert rows == buyers and reads <= 100
    assert "LOOKUP JOIN" in plan_of(tables, sql)
    sql = "SELECT count(*) FROM users WHERE k IN (SELECT buyer FROM orders WHERE n + m < 0)"
    assert rows_and_reads(tables, store, sql) == ([(0,)], 0)
    sql = "SELECT count(*) FROM users FULL JOIN orders ON k = buyer"
    assert tables.rows(sql) == [(USERS + 20,)]


def test_no_cache_hides_a_change_and_a_split_loses_no_row(node, tables, store):
    name = f"growing{node.port}"
    store.create(name, map(user, range(1000)))
    attach(tables, name, "k STRING, name STRING", "f:name")
    with closing(NyalaSession(node.port, "SET RESULT_CACHE=true", "SET COLUMN_CACHE=true")) as it:
        assert it.rows(f"SELECT count(name) FROM {name}") == [(1000,)]
        store.put(name, [user(1000)])
        store.split(name, b"u00500")
        assert it.rows(f"SELECT count(name) FROM {name}") == [(1001,)]


def test_a_cell_of_another_type_is_null_or_an_error(node, tables):
    attach(tables, "misread", "k STRING, name INT, short VARCHAR(3)", ":key,f:name,f:name", "users")
    sql = "SELECT name, short FROM misread WHERE k = 'u00001'"
    assert tables.rows(sql) == [(None, "use")]
    with (
        closing(NyalaSession(node.port, "SET ABORT_ON_ERROR=true")) as strict,
        pytest.raises(Error, match="Column name of default.misread has 'user 1', which is no INT"),
    ):
        strict.rows(sql)


def test_a_row_counts_if_it_has_a_cell_of_a_mapped_family(node, tables, store):
    name = f"sparse{node.port}"
    store.create(name, [(b"a", {"f:name": b"A"}), (b"b", {"g:x": b"1"}), (b"c", {"f:other": b"?"})])
    columns = "k STRING, name STRING, rest MAP<STRING, STRING>, written TIMESTAMP"
    attach(tables, name, columns, ":key,f:name,g:,:timestamp")
    assert sorted(tables.rows(f"SELECT k, name FROM {name}")) == [("a", "A"), ("b", None)]
    sql = f"SELECT k FROM {name} WHERE k IN ('b', 'c') AND abs(datediff(written, now())) < 2"
    assert tables.rows(sql) == [("b",)]


def test_statistics_and_definitions(tables):
    assert [row[1] for row in tables.rows("SHOW TABLE STATS users")][1:4] == [
        "u05000",
        "u10000",
        "u15000",
    ]
    attach(tables, "measured", "k INT, v INT", ":key#b,f:v", "numbers")
    tables.rows("COMPUTE STATS measured")
    assert tables.rows("SHOW TABLE STATS measured")[-1][2] == 1000
    [(creation,)] = tables.rows("SHOW CREATE TABLE measured")
    tables.rows("DROP TABLE measured")
    tables.rows(creation)
    tables.rows("CREATE TABLE copied LIKE measured")
    tables.rows("INSERT INTO copied SELECT * FROM measured LIMIT 7")
    assert tables.rows("SELECT count(*) FROM copied") == [(7,)]


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("INSERT INTO signed VALUES (1, 1)", "HBASE is only read"),
        ("TRUNCATE signed", "not allowed on an HBase table"),
        ("ALTER TABLE signed ADD COLUMNS (w INT)", "not allowed on an HBase table"),
        ("ALTER TABLE signed SET CACHED IN 'memory'", "not allowed on an HBase table"),
        ("CREATE MATERIALIZED VIEW v AS SELECT count(*) n FROM signed", "an HBase table"),
        ("SELECT all_of_g FROM users", "maps all_of_g to neither the key nor one cell"),
    ],
)
def test_what_hbase_tables_cannot_do_is_refused(tables, sql, cause):
    with pytest.raises(Error, match=cause):
        tables.rows(sql)


def test_a_missing_table_or_family_is_refused(nyala):
    with pytest.raises(Error, match="HBase table absent: it does not exist"):
        attach(nyala, "absent", "k STRING, v INT", ":key,f:v")
    with pytest.raises(Error, match="it has no column family h"):
        attach(nyala, "absent", "k STRING, v INT", ":key,h:v", "users")


def test_a_table_in_a_hive_metastore(binary, flags, tmp_path):
    with hive.running() as metastore:
        flags = [*flags, f"--hive-metastore={metastore.url}"]
        for folder in (tmp_path / "creator", tmp_path / "reader"):
            with (
                server.running(binary, folder, 892, tmp_path / "log", flags) as node,
                closing(NyalaSession(node.port)) as session,
            ):
                if folder.name == "creator":
                    attach(session, "users", COLUMNS, MAPPING)
                assert session.rows("SELECT age FROM users WHERE k = 'u00007'") == [(7,)]
