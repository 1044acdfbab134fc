"""Arrow Flight SQL, through ADBC."""

from datetime import date, datetime
from decimal import Decimal

import adbc_driver_flightsql.dbapi as flight
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from serving import ENDLESS_ROWS, cross_join, number, wait_until

VALUES = [
    ("true", pa.bool_(), True),
    ("cast(-128 as tinyint)", pa.int8(), -128),
    ("9223372036854775807", pa.int64(), 2**63 - 1),
    ("cast(1.5 as float)", pa.float32(), 1.5),
    ("cast(0.1 as double)", pa.float64(), 0.1),
    ("cast(-0.05 as decimal(9,2))", pa.decimal128(9, 2), Decimal("-0.05")),
    (
        r"'it\'s a \\ ? -- é, and longer than 12'",
        pa.string(),
        "it's a \\ ? -- é, and longer than 12",
    ),
    ("cast(unhex('ff00') as binary)", pa.binary(), b"\xff\0"),
    ("date '9999-12-31'", pa.date32(), date(9999, 12, 31)),
    (
        "cast('1400-01-01 01:02:03.000004' as timestamp)",
        pa.timestamp("us"),
        datetime(1400, 1, 1, 1, 2, 3, 4),
    ),
    ("cast(null as string)", pa.string(), None),
]


@pytest.fixture
def connection(server):
    with flight.connect(server.flight_url, autocommit=True) as connection:
        yield connection


@pytest.fixture
def cursor(connection):
    with connection.cursor() as cursor:
        yield cursor


def test_each_type_arrives_as_arrow_has_it(cursor):
    cursor.execute("select " + ", ".join(f"{sql} c{at}" for at, (sql, *_) in enumerate(VALUES)))
    table = cursor.fetch_arrow_table()
    assert [(it.type, it[0].as_py()) for it in table.columns] == [it[1:] for it in VALUES]


def test_parameters_come_back_as_they_were_sent(cursor):
    values = [value for *_, value in VALUES] + ["100\\% a\\_b\n\0", -0.0, float("inf")]
    cursor.execute(f"select '?' q, {', '.join(f'? c{at}' for at in range(len(values)))}", values)
    assert cursor.fetchall() == [("?", *values)]
    for value, expected in [(1, (1024, 0)), (-2, (-2048, 3))]:
        cursor.execute("select shiftleft(?, 10), 1 -?", [value, value])
        assert cursor.fetchall() == [expected]
    with pytest.raises(flight.Error, match="outside the years"):
        cursor.execute("select ?", [datetime(1, 1, 1)])
    with pytest.raises(flight.Error, match=r"has 1 parameter\(s\), and 2 were given"):
        cursor.execute("select ?", [1, 2])


def test_nested_values_keep_their_shape(cursor, tmp_path):
    types = {"a": pa.list_(pa.string()), "m": pa.map_(pa.string(), pa.decimal128(4, 1))}
    rows = {"a": [["x", None], None], "m": [[("k", Decimal("1.5"))], []]}
    pq.write_table(pa.table(rows, pa.schema(types)), tmp_path / "rows.parquet")
    cursor.execute(
        f"create external table nests (a array<string>, m map<string, decimal(4,1)>) "
        f"stored as parquet location '{tmp_path}'"
    )
    cursor.execute("select a, m from nests")
    assert cursor.fetchall() == [(["x", None], [{"key": "k", "value": Decimal("1.5")}]), (None, [])]


def test_a_million_rows_arrive_whole(cursor):
    cursor.execute(f"select {number(6)} n from {cross_join(6)}")
    numbers = cursor.fetch_arrow_table()["n"]
    assert (pc.count_distinct(numbers).as_py(), len(numbers)) == (10**6, 10**6)


def test_a_connection_is_a_session_that_can_write(connection, cursor):
    for sql in ["create database flown", "use flown", "create table t (n int, s string)"]:
        cursor.execute(sql)
    cursor.executemany("insert into t values (?, ?)", [(1, "a"), (2, None)])
    assert cursor.rowcount == 2
    cursor.execute("insert into t select d, '' from `default`.digits where d = 9")
    cursor.execute("select * from t order by n")
    assert cursor.fetchall() == [(1, "a"), (2, None), (9, "")]
    cursor.execute("create table parts (n int) partitioned by (p smallint)")
    cursor.execute("insert into parts partition (p = ?) values ((? as n), (?))", [1, 2, 3])
    cursor.execute("select * from parts order by n")
    assert cursor.fetchall() == [(2, 1), (3, 1)]
    cursor.execute("select * from t where n < 0")
    assert cursor.fetch_arrow_table().schema.names == ["n", "s"]

    schema = connection.adbc_get_table_schema("t", db_schema_filter="flown")
    assert schema == pa.schema({"n": pa.int32(), "s": pa.string()})
    assert cursor.adbc_execute_schema("select * from t") == schema
    assert connection.adbc_get_table_types() == ["TABLE", "VIEW"]
    assert connection.adbc_get_info()["vendor_name"] == "nyala"


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        ("select * from absent", "INVALID_ARGUMENT.*Could not resolve table reference"),
        ("select cast(d * 1000 as decimal(2,0)) from digits", "overflow"),
        ("select unhex('ff') as raw", "'raw' cannot be sent.*cast it to BINARY"),
    ],
)
def test_an_error_names_its_cause(cursor, sql, reason):
    with pytest.raises(Exception, match=reason):
        cursor.execute(sql)
        cursor.fetchall()


def test_a_reader_that_leaves_ends_its_query(server, connection):
    def in_flight():
        return server.data("/queries?text=left%20early")["in_flight"]

    with connection.cursor() as cursor:
        cursor.execute(f"{ENDLESS_ROWS} -- left early")
        assert cursor.fetchone() and in_flight()
    wait_until(lambda: not in_flight())
