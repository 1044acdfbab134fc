"""Beeline and Hive's JDBC driver, from the jars that come with Spark."""

import csv
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from serving import HOST, HTTP_PORT, cross_join, number, program

PATIENCE_SECONDS = 600
DATABASE = "beeline"
MARK = "== "

URLS = {
    "plain": "jdbc:hive2://{host}:{port}/{database};auth=noSasl",
    "sasl": "jdbc:hive2://{host}:{port}/{database}",
    "http": "jdbc:hive2://{host}:{http_port}/{database};transportMode=http;httpPath=cliservice",
}

# The driver asks for the query's status before every row, so only one transport gets a million.
MANY_ROWS_DIGITS = {"plain": 6, "sasl": 4, "http": 4}

TYPED_VALUES = [
    ("boolean", "true", "true"),
    ("tinyint", "-128", "-128"),
    ("smallint", "-300", "-300"),
    ("int", "2147483647", "2147483647"),
    ("bigint", "-9223372036854775807", "-9223372036854775807"),
    ("float", "1.5", "1.5"),
    ("double", "-2.5e300", "-2.5E300"),
    ("decimal(9,2)", "-0.05", "-0.05"),
    ("string", "'longer than twelve bytes: é'", "longer than twelve bytes: é"),
    ("varchar(3)", "'abc'", "abc"),
    ("char(4)", "'ab'", "ab  "),
    ("binary", "'bytes'", "bytes"),
    ("date", "'2024-02-29'", "2024-02-29"),
    ("timestamp", "'2024-02-29 01:02:03.123456'", "2024-02-29 01:02:03.123456"),
]
DEFINITIONS = ", ".join(f"c{index} {typed[0]}" for index, typed in enumerate(TYPED_VALUES))
VALUES = ", ".join(f"cast({literal} as {sql_type})" for sql_type, literal, _ in TYPED_VALUES)

# Java is slow to start, so one run of Beeline takes all the steps and the tests share its output.
STEPS = {
    "setup": f"""
        create table typed ({DEFINITIONS}) stored as parquet;
        insert into typed values ({VALUES});
        insert into typed (c0) values (null);
        create table stock (id int, shelf string, amount int, primary key (id, shelf));
        create view stocked as select id from stock;
        create view digits as select d from `default`.digits;
    """,
    "database": "select current_database() as name;",
    "types": "select * from typed order by c0;",
    "untyped null": "select null as nothing;",
    "no rows": "select d from digits where d < 0;",
    "dml": """
        insert into stock values (1, 'low', 10), (2, 'top', 20);
        insert overwrite stock select id, shelf, cast(amount / 2 as int) from stock where id = 2;
        insert into stock values (3, 'low', null);
    """,
    "after dml": "select id, amount from stock order by id;",
    "tables": "!tables",
    "columns": "!columns typed",
    "keys": "!primarykeys stock",
    "errors": """
        select * from absent;
        select cast(d * 1000 as decimal(2,0)) from digits;
    """,
    "after errors": "select sum(d) as total from digits;",
}


@dataclass
class Run:
    printed: dict[str, list[str]]
    log: str

    def rows(self, step):
        """What a step printed, with the header first."""
        return list(csv.reader(self.printed[step]))

    def records(self, step):
        return list(csv.DictReader(self.printed[step]))


def beeline(url, steps, folder):
    (jars,) = Path(program("NYALA_SERVICES")).glob("spark/lib/python*/site-packages/pyspark/jars")
    script = folder / "script.sql"
    with script.open("w", encoding="utf-8") as lines:
        for name, commands in steps.items():
            print(f"select 1 as `{MARK}{name}` limit 0;", file=lines)
            for line in commands.strip().splitlines():
                print(line.strip(), file=lines)
    java = ["java", "-Xmx512m", "-Dfile.encoding=UTF-8", f"-Duser.home={folder}"]
    flags = ["--outputformat=csv2", "--incremental=true", "--silent=true", "--force=true"]
    main = ["-cp", f"{jars}/*", "org.apache.hive.beeline.BeeLine"]
    finished = subprocess.run(
        [*java, *main, "-u", url, *flags, "-f", script],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        timeout=PATIENCE_SECONDS,
    )
    printed = {}
    for section in f"\n{finished.stdout}".split(f"\n{MARK}")[1:]:
        name, *output = section.splitlines()
        printed[name] = [line for line in output if line.strip()]
    assert list(printed) == list(steps), finished.stderr
    return Run(printed, finished.stderr)


@pytest.fixture(scope="module", params=URLS)
def transport(request):
    return request.param


@pytest.fixture(scope="module")
def run(server, transport, tmp_path_factory):
    url = URLS[transport].format(
        host=HOST, port=server.port, http_port=HTTP_PORT + server.offset, database=DATABASE
    )
    digits = MANY_ROWS_DIGITS[transport]
    steps = STEPS | {"many rows": f"select {number(digits)} as n from {cross_join(digits)};"}
    with server.connect() as connection, connection.cursor() as cursor:
        cursor.execute(f"create database {DATABASE}")
        try:
            yield beeline(url, steps, tmp_path_factory.mktemp("beeline"))
        finally:
            cursor.execute(f"drop database {DATABASE} cascade")


def test_the_url_chooses_the_database(run):
    assert run.rows("database") == [["name"], [DATABASE]]


def test_every_type_arrives_with_its_null(run):
    assert run.rows("types") == [
        [f"c{index}" for index in range(len(TYPED_VALUES))],
        [shown for *_, shown in TYPED_VALUES],
        ["NULL"] * len(TYPED_VALUES),
    ]
    assert run.rows("untyped null") == [["nothing"], ["NULL"]]


def test_an_empty_result_has_its_header(run):
    assert run.rows("no rows") == [["d"]]


def test_rows_are_inserted_and_overwritten(run):
    assert run.rows("dml") == []
    assert run.rows("after dml") == [["id", "amount"], ["2", "10"], ["3", "NULL"]]


def test_tables_and_views_are_listed(run):
    listed = {
        table["TABLE_NAME"]: table["TABLE_TYPE"]
        for table in run.records("tables")
        if table["TABLE_SCHEM"] == DATABASE
    }
    assert listed == {"digits": "VIEW", "stock": "TABLE", "stocked": "VIEW", "typed": "TABLE"}


def test_columns_are_listed_in_order(run):
    listed = [
        (column["COLUMN_NAME"], column["TYPE_NAME"], int(column["ORDINAL_POSITION"]))
        for column in run.records("columns")
        if column["TABLE_SCHEM"] == DATABASE
    ]
    assert listed == [
        (f"c{index}", sql_type.split("(")[0].upper(), index + 1)
        for index, (sql_type, *_) in enumerate(TYPED_VALUES)
    ]


def test_a_primary_key_is_listed(run):
    listed = [
        (key["TABLE_NAME"], key["COLUMN_NAME"], key["KEY_SEQ"]) for key in run.records("keys")
    ]
    assert listed == [("stock", "id", "1"), ("stock", "shelf", "2")]


def test_errors_are_reported_and_the_session_goes_on(run):
    assert "AnalysisException: Could not resolve table reference: 'absent'" in run.log
    assert "Decimal expression overflowed" in run.log
    assert run.log.count("(state=HY000,") == 2
    assert run.rows("after errors") == [["total"], ["45"]]


def test_no_row_of_a_large_result_is_lost_or_repeated(run, transport):
    header, *numbers = run.printed["many rows"]
    count = 10 ** MANY_ROWS_DIGITS[transport]
    assert header == "n"
    assert len(numbers) == len(set(numbers)) == count
    assert sum(map(int, numbers)) == count * (count - 1) // 2
