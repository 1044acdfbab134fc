"""dbt with the dbt-impala adapter, on small projects."""

import json
import os
import subprocess
from contextlib import contextmanager
from datetime import date, datetime

import pytest
from serving import HOST, program

PATIENCE_SECONDS = 180

SHOP = {
    "seeds/orders.csv": """\
id,customer,amount,paid,due,placed,batch
1,Ada,5.5,true,2024-01-31,2024-01-05 08:00:00,1
2,O'Neil,20.25,false,2024-02-29,2024-02-10 09:30:00,1
3,Ada,1.0,true,,,2
""",
    "models/totals.sql": """
        {{ config(materialized='table', stored_as='parquet') }}
        select customer, sum(amount) as total from {{ ref('arrived') }} group by customer
    """,
    "models/arrived.sql": """
        {{ config(materialized='view') }}
        select id, customer, amount, batch from {{ ref('orders') }}
        where batch <= {{ var('batch', 1) }}
    """,
    "models/appended.sql": """
        {{ config(materialized='incremental', incremental_strategy='append') }}
        select id, {{ var('batch', 1) }} as loaded_in from {{ ref('arrived') }}
        {% if is_incremental() %} where id > (select max(id) from {{ this }}) {% endif %}
    """,
    "models/overwritten.sql": """
        {{ config(materialized='incremental', incremental_strategy='insert_overwrite',
                  partition_by=['customer'], stored_as='parquet') }}
        select id, customer from {{ ref('arrived') }} where batch = {{ var('batch', 1) }}
    """,
    "models/schema.yml": """
        models:
          - name: totals
            description: What each customer spent
            config: {persist_docs: {relation: true, columns: true}}
            columns:
              - {name: customer, description: The buyer's name, data_tests: [unique, not_null]}
          - name: arrived
            columns:
              - {name: customer, data_tests: [unique]}
    """,
    # Without target_database, dbt-impala fails on an attribute of its own model.
    "snapshots/history.sql": """
        {% snapshot history %}
        {{ config(target_database=target.schema, target_schema=target.schema,
                  strategy='check', unique_key='id', check_cols=['amount']) }}
        select id, amount from {{ ref('orders') }}
        {% endsnapshot %}
    """,
}

GRANTED = {
    "models/granted.sql": """
        {{ config(materialized='table', grants={'select': ['ada', 'bo'], 'insert': ['bo']}) }}
        select 1 as id
    """
}


class Project:
    def __init__(self, folder, schema, cursor):
        self.folder = folder
        self.schema = schema
        self.cursor = cursor

    def dbt(self, *arguments, exit_code=0):
        finished = subprocess.run(
            [program("DBT"), "--no-use-colors", *arguments],
            cwd=self.folder,
            env=os.environ | {"DO_NOT_TRACK": "1", "DBT_PROFILES_DIR": str(self.folder)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        assert finished.returncode == exit_code, finished.stdout
        return finished.stdout

    def artifact(self, name):
        return json.loads((self.folder / "target" / name).read_text())

    def results(self):
        """The outcome of each node of the last command, by name."""
        results = self.artifact("run_results.json")["results"]
        return {result["unique_id"].split(".")[2]: result for result in results}

    def rows(self, sql):
        self.cursor.execute(sql.format(schema=self.schema))
        return self.cursor.fetchall()

    def contents(self, relation):
        return sorted(self.rows(f"select * from {self.schema}.{relation}"))


@contextmanager
def project(server, folder, schema, files):
    target = {"type": "impala", "host": HOST, "port": server.port, "schema": schema, "threads": 2}
    flags = {"send_anonymous_usage_stats": False}
    # JSON is also YAML.
    settings = {
        "profiles.yml": json.dumps({"nyala": {"target": "test", "outputs": {"test": target}}}),
        "dbt_project.yml": json.dumps({"name": "shop", "profile": "nyala", "flags": flags}),
    }
    for name, text in (settings | files).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    with server.connect() as connection, connection.cursor() as cursor:
        try:
            yield Project(folder, schema, cursor)
        finally:
            cursor.execute(f"drop database if exists {schema} cascade")


@pytest.fixture(scope="module")
def shop(server, tmp_path_factory):
    """A project that was run on its first batch of orders, then on both."""
    with project(server, tmp_path_factory.mktemp("dbt"), "dbt_shop", SHOP) as shop:
        shop.dbt("seed")
        shop.dbt("run")
        shop.dbt("run", "--vars", "batch: 2")
        # Later commands overwrite the results.
        shop.second_run = shop.results()
        yield shop


def test_debug_connects(shop):
    assert "Connection test: [OK connection ok]" in shop.dbt("debug", "--connection")


def test_a_seed_is_loaded_with_its_types(shop):
    assert shop.contents("orders") == [
        (1, "Ada", 5.5, True, date(2024, 1, 31), datetime(2024, 1, 5, 8, 0), 1),
        (2, "O'Neil", 20.25, False, date(2024, 2, 29), datetime(2024, 2, 10, 9, 30), 1),
        (3, "Ada", 1.0, True, None, None, 2),
    ]


def test_tables_and_views_are_replaced_and_leave_nothing_behind(shop):
    assert shop.contents("totals") == [("Ada", 6.5), ("O'Neil", 20.25)]
    assert [row[0] for row in shop.contents("arrived")] == [1, 2, 3]
    assert shop.rows("show views in {schema}") == [("arrived",)]
    assert shop.rows("show tables in {schema} like '*__dbt_*'") == []


def test_an_appending_model_adds_only_new_rows(shop):
    assert shop.contents("appended") == [(1, 1), (2, 1), (3, 2)]
    assert shop.second_run["appended"]["adapter_response"]["rows_affected"] == 1


def test_an_overwriting_model_replaces_only_its_partitions(shop):
    assert shop.contents("overwritten") == [(2, "O'Neil"), (3, "Ada")]


def test_data_tests_pass_and_fail(shop):
    shop.dbt("test", "--store-failures", exit_code=1)
    outcomes = {name: (test["status"], test["failures"]) for name, test in shop.results().items()}
    failures = shop.rows("select * from {schema}_dbt_test__audit.unique_arrived_customer")
    shop.rows("drop database {schema}_dbt_test__audit cascade")
    assert outcomes == {
        "not_null_totals_customer": ("pass", 0),
        "unique_totals_customer": ("pass", 0),
        "unique_arrived_customer": ("fail", 1),
    }
    assert failures == [("Ada", 2)]


def test_the_catalog_has_kinds_columns_and_comments(shop):
    shop.dbt("docs", "generate")
    nodes = shop.artifact("catalog.json")["nodes"]
    totals = nodes["model.shop.totals"]
    assert nodes["model.shop.arrived"]["metadata"]["type"] == "view"
    assert totals["metadata"]["type"] == "table"
    assert totals["metadata"]["comment"] == "What each customer spent"
    types = {name: column["type"] for name, column in totals["columns"].items()}
    assert types == {"customer": "string", "total": "double"}
    assert totals["columns"]["customer"]["comment"] == "The buyer's name"
    assert list(nodes["model.shop.overwritten"]["columns"]) == ["id", "customer"]


def test_a_first_snapshot_holds_every_row_as_current(shop):
    # A second one fails on any server: dbt-impala does not find the table in its own cache.
    shop.dbt("snapshot")
    current = shop.rows("select id, amount from {schema}.history where dbt_valid_to is null")
    assert sorted(current) == [(1, 5.5), (2, 20.25), (3, 1.0)]
    assert shop.rows("select count(distinct dbt_scd_id) from {schema}.history") == [(3,)]


def test_grants_are_given_and_outlast_a_rebuild(server, tmp_path):
    with project(server, tmp_path, "dbt_granted", GRANTED) as granted:

        def privileges(user):
            shown = granted.rows(f"show grant user {user} on table {{schema}}.granted")
            names = [column[0] for column in granted.cursor.description]
            return sorted(row[names.index("privilege")] for row in shown)

        # Only the second run, which finds the table there, sends SHOW GRANT.
        for _ in range(2):
            granted.dbt("run")
            assert privileges("ada") == ["select"]
            assert privileges("bo") == ["insert", "select"]
