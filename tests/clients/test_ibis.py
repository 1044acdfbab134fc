"""The Impala backend of Ibis, as its users call it."""

from datetime import datetime
from decimal import Decimal

import ibis
import pandas as pd
import pytest
from ibis import _
from ibis.common.exceptions import TableNotFound
from serving import HOST

# Ibis reads an option that pandas has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:The 'future.infer_string' option")

DATABASE = "ibis_shop"

SETUP = [
    f"create database {DATABASE}",
    f"use {DATABASE}",
    "create table customers (id int, name string) stored as parquet",
    "insert into customers values (1, 'Ada'), (2, 'Bo'), (3, 'Cy')",
    """create table orders (id bigint, customer int, amount decimal(9,2), placed timestamp)
       stored as parquet""",
    """insert into orders values
       (10, 1, 5.50, '2024-01-05 08:00:00'), (11, 1, 20.00, '2024-02-10 09:30:00'),
       (12, 2, 7.25, '2024-02-11 17:45:00'), (13, 1, 1.00, '2024-03-01 00:00:00'),
       (14, null, null, null)""",
]


@pytest.fixture
def con(server, cursor):
    for statement in SETUP:
        cursor.execute(statement)
    backend = ibis.impala.connect(host=HOST, port=server.port, database=DATABASE)
    yield backend
    backend.disconnect()
    cursor.execute("use default")
    cursor.execute(f"drop database {DATABASE} cascade")


@pytest.fixture
def orders(con):
    return con.table("orders")


@pytest.fixture
def customers(con):
    return con.table("customers")


def rows(table):
    return [tuple(row.values()) for row in table.to_pyarrow().to_pylist()]


def test_the_backend_knows_where_it_is(con):
    assert con.version.startswith("impalad version ")
    assert con.current_database == DATABASE
    assert con.list_databases(like="^ibis_") == [DATABASE]
    assert con.list_tables() == ["customers", "orders"]
    assert con.list_tables(database="default", like="^digits$") == ["digits"]


def test_a_url_connects(server):
    backend = ibis.connect(f"impala://{HOST}:{server.port}/default")
    assert backend.table("digits").d.sum().execute() == 45
    backend.disconnect()


def test_a_table_has_its_schema(orders):
    assert orders.schema() == ibis.schema(
        {"id": "int64", "customer": "int32", "amount": "decimal(9,2)", "placed": "timestamp"}
    )


def test_a_missing_table_is_recognised(con):
    with pytest.raises(TableNotFound, match="absent"):
        con.table("absent")


def test_a_filter_keeps_values_and_nulls(orders):
    chosen = orders.filter((_.amount > 10) | _.placed.isnull()).order_by("id")
    assert rows(chosen) == [
        (11, 1, Decimal("20.00"), datetime(2024, 2, 10, 9, 30)),
        (14, None, None, None),
    ]
    assert orders.filter(_.id < 0).execute().shape == (0, 4)


def test_a_join_is_grouped(customers, orders):
    joined = customers.left_join(orders, customers.id == orders.customer)
    totals = joined.group_by("name").agg(bought=_.amount.count(), total=_.amount.sum())
    assert rows(totals.order_by("name")) == [
        ("Ada", 3, Decimal("26.50")),
        ("Bo", 1, Decimal("7.25")),
        ("Cy", 0, None),
    ]


def test_semi_and_anti_joins_split_a_table(customers, orders):
    bought = customers.id == orders.customer
    assert rows(customers.semi_join(orders, bought).order_by("id")) == [(1, "Ada"), (2, "Bo")]
    assert rows(customers.anti_join(orders, bought)) == [(3, "Cy")]


def test_windows_rank_and_accumulate(orders):
    history = ibis.cumulative_window(group_by="customer", order_by="placed")
    windowed = orders.filter(_.customer == 1).select(
        "id",
        place=ibis.row_number().over(group_by="customer", order_by=_.amount.desc()),
        so_far=_.amount.sum().over(history),
        previous=_.id.lag().over(group_by="customer", order_by="placed"),
    )
    assert rows(windowed.order_by("id")) == [
        (10, 1, Decimal("5.50"), None),
        (11, 0, Decimal("25.50"), 10),
        (13, 2, Decimal("26.50"), 11),
    ]


def test_text_and_time_functions(customers, orders):
    text = customers.filter(_.id == 1).select(
        loud=_.name.upper() + "!", size=_.name.length(), vowel=_.name.re_extract("[a-z]$", 0)
    )
    assert rows(text) == [("ADA!", 3, "a")]
    time = orders.filter(_.id == 11).select(
        month=_.placed.truncate("M"), later=_.placed + ibis.interval(days=20), hour=_.placed.hour()
    )
    assert rows(time) == [(datetime(2024, 2, 1), datetime(2024, 3, 1, 9, 30), 9)]


def test_sql_becomes_an_expression(con):
    counted = con.sql("select customer, count(*) as bought from orders group by customer")
    assert counted.schema() == ibis.schema({"customer": "int32", "bought": "int64"})
    assert rows(counted.filter(_.bought > 1)) == [(1, 3)]
    assert con.list_tables() == ["customers", "orders"]


def test_a_table_is_created_filled_renamed_and_dropped(con, customers):
    copy = con.create_table("copied", customers.filter(_.id == 1))
    con.insert("copied", customers.filter(_.id == 2))
    assert rows(copy.order_by("id")) == [(1, "Ada"), (2, "Bo")]
    con.insert("copied", customers.filter(_.id == 3), overwrite=True)
    con.rename_table("copied", "renamed")
    assert rows(con.table("renamed")) == [(3, "Cy")]
    con.truncate_table("renamed")
    assert con.table("renamed").count().execute() == 0
    con.drop_table("renamed")
    assert con.list_tables() == ["customers", "orders"]


def test_a_frame_is_uploaded(con):
    frame = pd.DataFrame({"id": [1, 2], "name": ["o'clock", "é"], "score": [0.5, -1.25]})
    uploaded = con.create_table("uploaded", frame)
    assert rows(uploaded.order_by("id")) == [(1, "o'clock", 0.5), (2, "é", -1.25)]


def test_a_view_is_created_and_dropped(con, orders):
    large = con.create_view("large_orders", orders.filter(_.amount > 6).select("id"))
    assert rows(large.order_by("id")) == [(11,), (12,)]
    con.drop_view("large_orders")
    assert con.list_tables() == ["customers", "orders"]


def test_a_database_is_dropped_with_its_tables_and_views(con, customers):
    con.create_database("ibis_scratch")
    copy = con.create_table("copied", customers, database="ibis_scratch")
    con.create_view("viewed", copy, database="ibis_scratch")
    assert con.list_tables(database="ibis_scratch") == ["copied", "viewed"]
    con.drop_database("ibis_scratch", force=True)
    assert "ibis_scratch" not in con.list_databases()


def test_partitions_are_added_filled_and_dropped(con, customers):
    keys = ibis.schema({"yr": "int32", "region": "string"})
    visits = con.create_table("visits", schema=customers.schema(), partition=keys)
    assert con.get_partition_schema("visits") == keys

    con.add_partition("visits", {"yr": 2023, "region": "south"})
    con.insert("visits", customers, partition={"yr": 2024, "region": "north"}, validate=False)
    listed = con.list_partitions("visits")
    assert listed[["yr", "region", "#Files"]].values.tolist() == [
        ["2023", "south", 0],
        ["2024", "north", 1],
        ["Total", "", 1],
    ]
    assert con.show_files("visits")["Partition"].tolist() == ["yr=2024/region=north"]
    assert rows(visits.filter(_.id == 2)) == [(2, "Bo", 2024, "north")]

    con.drop_partition("visits", {"yr": 2024, "region": "north"})
    assert visits.count().execute() == 0


@pytest.mark.parametrize("incremental", [False, True])
def test_statistics_are_computed(con, incremental):
    con.compute_stats("orders", incremental=incremental)
    con.refresh("orders")
    con.invalidate_metadata("orders")
    assert con.table_stats("orders")["#Rows"].tolist() == [5]
    customer = con.column_stats("orders").set_index("Column").loc["customer"]
    assert (customer["#Distinct Values"], customer["#Nulls"]) == (2, 1)


def test_a_formatted_description_is_parsed(con):
    con.create_table(
        "described",
        schema={"id": "int64"},
        partition=ibis.schema({"yr": "int32"}),
        tbl_properties={"team": "tests"},
    )
    described = con.describe_formatted("described")
    assert described.schema == [("id", "bigint")]
    assert described.partitions == [("yr", "int")]
    assert described.info["Database"] == DATABASE
    assert described.info["Table Parameters"]["team"] == "tests"
    assert described.info["Location"].endswith("/described")
    assert "Parquet" in described.storage["InputFormat"]


def test_a_plan_names_the_table(con, orders):
    plan = con.explain(orders.group_by("customer").agg(total=_.amount.sum()))
    assert f"{DATABASE}.orders" in plan


def test_options_apply_to_each_statement(con):
    con.set_options({"TIMEZONE": "Asia/Tokyo", "USE_LOCAL_TZ_FOR_UNIX_TIMESTAMP_CONVERSIONS": "1"})
    assert con.get_options()["TIMEZONE"] == "Asia/Tokyo"
    assert rows(con.sql("select from_unixtime(0) as epoch")) == [("1970-01-01 09:00:00",)]
