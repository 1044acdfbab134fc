"""impyla's SQLAlchemy dialect, and pandas on top of it."""

from datetime import date, datetime
from decimal import Decimal

import pandas as pd
import pytest
import sqlalchemy as sa
from impala.sqlalchemy import DOUBLE, INT, STRING, TINYINT
from impala.util import as_pandas
from serving import HOST, cross_join, number

DATABASE = "alchemy"

# BINARY is absent because the dialect has no type to reflect it as.
COLUMNS = {
    "flag": ("boolean", "true", sa.BOOLEAN, True),
    "tiny": ("tinyint", "-128", TINYINT, -128),
    "small": ("smallint", "300", sa.SMALLINT, 300),
    "medium": ("int", "70000", INT, 70000),
    "big": ("bigint", "9007199254740993", sa.BIGINT, 2**53 + 1),
    "single": ("float", "1.5", sa.FLOAT, 1.5),
    "wide": ("double", "-2.5e300", DOUBLE, -2.5e300),
    "price": ("decimal(9,2)", "12.34", sa.DECIMAL, Decimal("12.34")),
    "words": ("string", "'café'", STRING, "café"),
    "bounded": ("varchar(5)", "'abc'", sa.VARCHAR, "abc"),
    "padded": ("char(4)", "'ab'", sa.CHAR, "ab  "),
    "born": ("date", "'2024-02-29'", sa.DATE, date(2024, 2, 29)),
    "seen": ("timestamp", "'2024-02-29 01:02:03'", sa.TIMESTAMP, datetime(2024, 2, 29, 1, 2, 3)),
}

SALES = [
    (1, "north", Decimal("10.50"), datetime(2024, 1, 5, 8, 0)),
    (2, "north", Decimal("4.25"), datetime(2024, 2, 10, 9, 30)),
    (3, "south", Decimal("7.00"), datetime(2024, 5, 15, 17, 45, 30)),
    (4, "it's 100% \\ west", None, None),
]


@pytest.fixture(scope="module")
def engine(server):
    definitions = ", ".join(f"{name} {column[0]}" for name, column in COLUMNS.items())
    values = ", ".join(f"cast({literal} as {kind})" for kind, literal, *_ in COLUMNS.values())
    with server.connect() as connection, connection.cursor() as cursor:
        cursor.execute(f"create database {DATABASE}")
        cursor.execute(f"use {DATABASE}")
        cursor.execute(f"create table typed ({definitions}) stored as parquet")
        cursor.execute(f"insert into typed values ({values})")
        cursor.execute("insert into typed (flag) values (null)")
        cursor.execute(
            "create table sales (id int, region string, amount decimal(9,2), sold timestamp)"
        )
        for sale in SALES:
            cursor.execute("insert into sales values (%s, %s, %s, %s)", sale)
        cursor.execute("create view northern as select id from sales where region = 'north'")
    engine = sa.create_engine(f"impala4://{HOST}:{server.port}/{DATABASE}")
    yield engine
    engine.dispose()
    with server.connect() as connection, connection.cursor() as cursor:
        cursor.execute(f"drop database {DATABASE} cascade")


@pytest.fixture
def sales(engine):
    return reflect(engine, "sales")


def reflect(engine, name, **settings):
    return sa.Table(name, sa.MetaData(), autoload_with=engine, **settings)


def rows(engine, statement, parameters=None):
    with engine.connect() as connection:
        return [tuple(row) for row in connection.execute(statement, parameters)]


def test_schemas_and_tables_are_listed(engine):
    inspector = sa.inspect(engine)
    assert inspector.default_schema_name == DATABASE
    assert {DATABASE, "default"} <= set(inspector.get_schema_names())
    # The dialect lists views among the tables.
    assert inspector.get_table_names() == ["northern", "sales", "typed"]
    assert "digits" in inspector.get_table_names(schema="default")
    assert inspector.has_table("sales")
    assert not inspector.has_table("digits")


def test_every_type_is_reflected_and_read(engine):
    typed = reflect(engine, "typed")
    reflected = [(column.name, type(column.type)) for column in typed.columns]
    assert reflected == [(name, column[2]) for name, column in COLUMNS.items()]
    assert rows(engine, sa.select(typed).order_by(typed.c.flag)) == [
        tuple(column[3] for column in COLUMNS.values()),
        (None,) * len(COLUMNS),
    ]


def test_a_view_is_reflected_and_read(engine):
    northern = reflect(engine, "northern")
    assert rows(engine, sa.select(northern).order_by(northern.c.id)) == [(1,), (2,)]


def test_a_table_of_another_schema_is_joined(engine, sales):
    digits = reflect(engine, "digits", schema="default")
    unsold = (
        sa.select(digits.c.d)
        .outerjoin(sales, sales.c.id == digits.c.d)
        .where(sales.c.id.is_(None))
        .order_by(digits.c.d)
        .limit(3)
        .offset(1)
    )
    assert rows(engine, unsold) == [(5,), (6,), (7,)]


@pytest.mark.parametrize(
    ("column", "value", "expected_id"),
    [
        ("id", 2, 2),
        ("region", "it's 100% \\ west", 4),
        ("amount", Decimal("4.25"), 2),
        ("sold", datetime(2024, 5, 15, 17, 45, 30), 3),
    ],
)
def test_a_parameter_finds_its_row(engine, sales, column, value, expected_id):
    query = sa.select(sales.c.id).where(sales.c[column] == sa.bindparam("wanted"))
    assert rows(engine, query, {"wanted": value}) == [(expected_id,)]


def test_a_grouped_select_reads_from_a_common_table_expression(engine, sales):
    chosen = sa.select(sales).where(sales.c.id.in_([1, 2, 3]), sales.c.region.like("%th")).cte()
    total = sa.func.sum(chosen.c.amount).label("total")
    query = (
        sa.select(chosen.c.region, total, sa.func.count())
        .group_by(chosen.c.region)
        .having(sa.func.count() > 0)
        .order_by(total.desc())
    )
    assert rows(engine, query) == [("north", Decimal("14.75"), 2), ("south", Decimal("7.00"), 1)]


def test_a_declared_table_is_created_filled_and_dropped(engine):
    declared = sa.Table(
        "declared",
        sa.MetaData(),
        sa.Column("id", sa.Integer),
        sa.Column("comment", sa.Text),
        sa.Column("due", sa.Date),
        impala_stored_as="PARQUET",
        impala_table_properties={"team": "tests"},
    )
    expected = [(1, "first", date(2024, 1, 1)), (2, None, None)]
    declared.create(engine)
    with engine.begin() as connection:
        connection.execute(declared.insert().values(expected))
    assert rows(engine, sa.select(declared).order_by(declared.c.id)) == expected
    declared.drop(engine)
    assert not sa.inspect(engine).has_table("declared")


def test_an_error_leaves_the_connection_usable(engine):
    with engine.connect() as connection:
        with pytest.raises(sa.exc.DBAPIError, match="Could not resolve table reference: 'absent'"):
            connection.execute(sa.text("select * from absent"))
        assert connection.scalar(sa.text("select count(*) from sales")) == len(SALES)


def test_pandas_reads_a_query_with_parameters(engine):
    query = sa.text("select id, amount, sold from sales where region = :region order by id")
    assert pd.read_sql(query, engine, params={"region": "north"}).to_dict("list") == {
        "id": [1, 2],
        "amount": [10.5, 4.25],
        "sold": [datetime(2024, 1, 5, 8, 0), datetime(2024, 2, 10, 9, 30)],
    }


def test_pandas_reads_in_chunks(engine):
    query = f"with digits as (select * from `default`.digits) select {number(4)} as n"
    chunks = list(pd.read_sql_query(f"{query} from {cross_join(4)}", engine, chunksize=3000))
    assert [len(chunk) for chunk in chunks] == [3000, 3000, 3000, 1000]
    assert sorted(pd.concat(chunks)["n"]) == list(range(10_000))


@pytest.mark.parametrize("method", [None, "multi"])
def test_pandas_writes_a_frame_and_reads_it_back(engine, method):
    frame = pd.DataFrame(
        {
            "id": [1, 2**40],
            "name": ["o'clock", None],
            "score": [0.1, None],
            "passed": [True, False],
            "seen": pd.to_datetime(["2024-01-02 03:04:05.678", None]),
        }
    )
    # The dialect would declare FLOAT, which has four bytes.
    settings = {"index": False, "method": method, "dtype": {"score": DOUBLE}}
    frame.to_sql("written", engine, **settings)
    frame.to_sql("written", engine, if_exists="replace", **settings)
    frame.to_sql("written", engine, if_exists="append", **settings)
    found = pd.read_sql_table("written", engine).sort_values("id", ignore_index=True)
    reflect(engine, "written").drop(engine)
    expected = frame.iloc[[0, 0, 1, 1]].reset_index(drop=True)
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, check_exact=True)


def test_a_cursor_becomes_a_frame(engine, cursor):
    cursor.execute(f"select id, region, amount from {DATABASE}.sales order by id")
    frame = as_pandas(cursor)
    assert list(frame.columns) == ["id", "region", "amount"]
    assert list(frame.itertuples(index=False, name=None)) == [sale[:3] for sale in SALES]


@pytest.mark.parametrize(
    ("grain", "expected"),
    [
        ("MI", datetime(2024, 5, 15, 17, 45)),
        ("HH", datetime(2024, 5, 15, 17)),
        ("DD", datetime(2024, 5, 15)),
        ("WW", datetime(2024, 5, 13)),
        ("MONTH", datetime(2024, 5, 1)),
        ("Q", datetime(2024, 4, 1)),
        ("YYYY", datetime(2024, 1, 1)),
    ],
)
def test_a_time_series_is_cut_as_superset_asks(engine, grain, expected):
    query = f"""
        SELECT TRUNC(sold, '{grain}') AS sold, sum(amount) AS `SUM(amount)` FROM sales
        WHERE sold >= CAST('2024-05-01T00:00:00.000000' AS TIMESTAMP)
        GROUP BY TRUNC(sold, '{grain}') ORDER BY `SUM(amount)` DESC LIMIT 10000
    """
    assert rows(engine, sa.text(query)) == [(expected, Decimal("7.00"))]
