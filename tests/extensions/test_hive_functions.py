"""Functions from Hive's own jar against what Spark gets from them, and some that misbehave."""

import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import hive
import pytest
import server
from engines import NyalaSession
from impala.error import Error

UDF = "org.apache.hadoop.hive.ql.udf"
# Each class, with the calls to compare. `f` stands for the function.
SCALARS = {
    "UDFSubstr": ["f(s, i)", "f(s, 2, 3)", "f(NULL, 1)"],
    "UDFConv": ["f(cast(n AS STRING), 10, 36)"],
    "UDFCrc32": ["f(s)"],
    "UDFSign": ["f(x)", "f(price)"],
    "UDFJson": ["f(doc, '$.a')"],
    "UDFRegExpExtract": ["f(s, '([a-z]+) ([a-z]+)', 2)"],
    "UDFBase64": ["f(cast(s AS BINARY))"],
    "generic.GenericUDFUpper": ["f(s)"],
    "generic.GenericUDFAbs": ["f(i)", "f(n)", "f(x)", "f(price)", "f(big)"],
    "generic.GenericUDFLevenshtein": ["f(s, doc)"],
    "generic.GenericUDFSha2": ["f(s, 256)"],
    "generic.GenericUDFDateAdd": ["f(day, i)", "f(moment, 1)"],
    "generic.GenericUDFFromUtcTimestamp": ["f(moment, 'Asia/Tokyo')"],
    "generic.GenericUDFSplit": ["f(s, ' ')"],
    "generic.GenericUDFSortArray": ["f(array(i, 3, -9))"],
    "generic.GenericUDFStringToMap": ["f(s, ',', ' ')['hello']"],
    "generic.GenericUDFOPNull": ["f(yes)"],
}
TABLES = {
    "generic.GenericUDTFJSONTuple": "f(doc, 'a', 'b') v AS one, other",
    "generic.GenericUDTFStack": "f(2, i, s, 5, doc) v AS one, other",
    "generic.GenericUDTFPosExplode": "f(array(s, doc)) v AS one, other",
    "generic.GenericUDTFParseUrlTuple": "f(concat('ftp://a/', s), 'HOST', 'PATH') v AS one, other",
}
COLUMNS = """id INT, s STRING, i INT, n BIGINT, x DOUBLE, price DECIMAL(9,2), big DECIMAL(30,5),
    doc STRING, day DATE, moment TIMESTAMP, yes BOOLEAN"""
ROWS = [
    """(1, 'hello big world', 2, 9000000000, -1.5, -12.34, -1234567890123456789012.34567,
        '{"a": "x", "b": [1]}', DATE '2026-12-31', cast('2026-03-29 01:30:00.123456' AS TIMESTAMP),
        true)""",
    """(2, 'grüße 世界', -3, -7, 0, 0, 0.00001, '{"b": null}', DATE '1969-12-31',
        cast('1969-12-31 23:59:59.5' AS TIMESTAMP), false)""",
    "(3, '', 0, 0, 1e300, 9999999.99, 5, 'no JSON', NULL, NULL, NULL)",
    f"(4{', NULL' * 10})",
]


def name_of(hive_class):
    return "hive_" + hive_class.rpartition(".")[2].lower()


def comparable(value):
    """Spark's values come as JSON has them, and nyala's nested ones as JSON text."""
    if isinstance(value, str) and value.startswith("["):
        return json.loads(value)
    if isinstance(value, Decimal):
        return format(value, "f")
    return value if isinstance(value, type(None) | bool | int | float | list) else str(value)


@pytest.fixture(scope="module")
def hives_jar():
    return next(hive.spark_jars().glob("hive-exec-*.jar"))


@pytest.fixture(scope="module")
def flags():
    return [f"--hive-class-path={hive.spark_jars()}/*", "--java-processes=3"]


@pytest.fixture(scope="module")
def own_jar(tmp_path_factory):
    folder, source = tmp_path_factory.mktemp("jar"), Path(__file__).with_name("Unusual.java")
    compiling = ["javac", "-nowarn", "-proc:none", "-cp", f"{hive.spark_jars()}/*"]
    subprocess.check_call([*compiling, "-d", folder, source])
    subprocess.check_call(["jar", "cf", "unusual.jar", "example"], cwd=folder)
    return folder / "unusual.jar"


@pytest.fixture(scope="module")
def unusual(nyala, own_jar):
    for name in ("Misbehave", "Slow", "ProcessId", "Tally", "Kinds"):
        nyala.rows(f"CREATE FUNCTION {name} LOCATION '{own_jar}' SYMBOL='example.Unusual${name}'")
    return nyala


@pytest.fixture(scope="module")
def shared(binary, flags, hives_jar, tmp_path_factory):
    """Spark, and a nyala on the same metastore. Spark makes the table and the functions."""
    folder = tmp_path_factory.mktemp("shared")
    with hive.running() as metastore, hive.spark(metastore) as spark:
        spark.run(f"CREATE TABLE t ({COLUMNS}) STORED AS PARQUET")
        spark.run(f"INSERT INTO t {' UNION ALL '.join(f'SELECT {row[1:-1]}' for row in ROWS)}")
        for name in SCALARS | TABLES:
            spark.run(f"CREATE FUNCTION {name_of(name)} AS '{UDF}.{name}' USING JAR '{hives_jar}'")
        flags = [*flags, f"--hive-metastore={metastore.url}"]
        with (
            server.running(binary, folder, 890, folder / "log", flags) as node,
            closing(NyalaSession(node.port)) as session,
        ):
            yield spark, session


def assert_same(shared, sql):
    of_spark, of_nyala = (
        sorted(([*map(comparable, row)] for row in engine.rows(sql)), key=repr) for engine in shared
    )
    assert of_nyala == of_spark


@pytest.mark.parametrize("name", SCALARS)
def test_a_function_gives_what_spark_gets(shared, name):
    calls = ", ".join(name_of(name) + call[1:] for call in SCALARS[name])
    assert_same(shared, f"SELECT id, {calls} FROM t")


@pytest.mark.parametrize("name", TABLES)
def test_a_table_function_gives_what_spark_gets(shared, name):
    view = f"LATERAL VIEW OUTER {name_of(name)}{TABLES[name][1:]}"
    assert_same(shared, f"SELECT id, one, other FROM t {view}")


def test_spark_calls_what_nyala_creates_until_it_is_dropped(shared, own_jar):
    spark, nyala = shared
    nyala.rows(f"CREATE FUNCTION mine AS '{UDF}.UDFCrc32'")
    nyala.rows(
        f"CREATE OR REPLACE FUNCTION mine LOCATION '{own_jar}' SYMBOL='example.Unusual$Slow'"
    )
    assert_same(shared, "SELECT mine(1)")
    assert nyala.rows("SHOW FUNCTIONS LIKE 'mine'") == [("ANY", "mine(...)", "JAVA", "true")]
    nyala.rows("DROP FUNCTION mine")
    with pytest.raises(hive.SparkError, match="cannot be found|ROUTINE_NOT_FOUND"):
        spark.rows("DROP FUNCTION mine")
    with pytest.raises(Error, match="unknown"):
        nyala.rows("SELECT mine(1)")


@pytest.mark.parametrize(
    ("head", "file", "symbol", "cause"),
    [
        ("f", "/nowhere/a.jar", "a.B", "file not found"),
        ("f", None, "example.Absent", "there is no class example.Absent in its jars"),
        ("f", None, "example.Unusual", "extends none of Hive's UDF, GenericUDF and GenericUDTF"),
        ("f", None, f"{UDF}.generic.GenericUDAFSum", "extends none of"),
        ("f(STRING) RETURNS INT", None, "example.Unusual$Slow", r"no evaluate for \(STRING\)"),
        ("f(INT) RETURNS DATE", None, "example.Unusual$Slow", "its class gives INT.*not DATE"),
        ("f(INT, INT) RETURNS STRING", None, f"{UDF}.generic.GenericUDFUpper", "requires 1 arg"),
    ],
)
def test_what_cannot_be_called_is_refused(nyala, own_jar, head, file, symbol, cause):
    with pytest.raises(Error, match=cause):
        nyala.rows(f"CREATE FUNCTION {head} LOCATION '{file or own_jar}' SYMBOL='{symbol}'")


def test_a_file_that_is_no_jar_is_refused(nyala, tmp_path):
    (tmp_path / "page.jar").write_text("<html>Not found</html>")
    with pytest.raises(Error, match="its file is no jar"):
        nyala.rows(f"CREATE FUNCTION f AS 'a.B' USING JAR '{tmp_path}/page.jar'")


def test_a_declared_signature_converts_arguments_and_results(nyala, own_jar):
    nyala.rows(
        f"CREATE FUNCTION declared(INT) RETURNS DOUBLE LOCATION '{own_jar}' "
        "SYMBOL='example.Unusual$Slow'"
    )
    sql = "SELECT declared(cast(nullif(d, 0) AS TINYINT)) FROM digits WHERE d < 2 ORDER BY d"
    assert nyala.rows(sql) == [(None,), (1.0,)]


def test_the_method_that_converts_least_is_called(unusual):
    sql = "SELECT kinds(d), kinds(1.5), kinds('a', 'b'), kinds(array('ab')) FROM digits LIMIT 1"
    assert unusual.rows(sql) == [("long", "Double", "2 strings", '{"ab":2}')]


def test_rows_given_on_closing_are_not_lost(unusual):
    assert unusual.rows("SELECT sum(seen) FROM digits LATERAL VIEW tally(d) v") == [(10,)]


def test_large_requests_and_answers_arrive(nyala):
    nyala.rows(f"CREATE FUNCTION loud AS '{UDF}.generic.GenericUDFUpper'")
    text = "repeat('ab', 1000000 + d)"
    assert nyala.rows(f"SELECT count(*) FROM digits WHERE loud({text}) = upper({text})") == [(10,)]
    nyala.rows(f"CREATE FUNCTION copies AS '{UDF}.generic.GenericUDTFReplicateRows'")
    sql = "SELECT count(*) FROM digits LATERAL VIEW copies(cast(d * 10000 AS BIGINT), 'a') v"
    assert nyala.rows(sql) == [(450_000,)]


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ("throw", "IllegalStateException: seven is unlucky"),
        ("hang", "stopped by JAVA_UDF_TIMEOUT_S: it made no progress for 4 s"),
        ("exit", "its JVM ended: exit status: 3"),
        ("kill", "its JVM ended: exit status: 9"),
        ("hoard", "OutOfMemoryError"),
    ],
)
def test_a_function_that_misbehaves_fails_its_query_alone(node, unusual, how, cause):
    with (
        closing(NyalaSession(node.port, "SET JAVA_UDF_TIMEOUT_S=4")) as culprit,
        ThreadPoolExecutor() as pool,
    ):
        bystander = pool.submit(unusual.rows, "SELECT sum(slow(cast(300 + d AS INT))) FROM digits")
        with pytest.raises(Error, match=f"default.misbehave.*{cause}"):
            culprit.rows(f"SELECT sum(misbehave('{how}', d)) FROM digits")
        assert bystander.result() == [(3045,)]
        assert culprit.rows("SELECT sum(misbehave('print', d)) FROM digits") == [(45,)]


def test_a_slow_batch_is_no_hang_and_an_exception_may_give_null(node, unusual):
    options = ("SET JAVA_UDF_TIMEOUT_S=3", "SET ABORT_JAVA_UDF_ON_EXCEPTION=false", "SET MT_DOP=1")
    with closing(NyalaSession(node.port, *options)) as session:
        sql = "SELECT sum(slow(cast(800 + d AS INT))) FROM digits WHERE d < 5"
        assert session.rows(sql) == [(4010,)]
        assert session.rows("SELECT sum(misbehave('throw', d)) FROM digits") == [(38,)]


def test_hangs_hold_up_no_other_query_and_a_cancel_frees_their_jvms(node, unusual):
    with closing(NyalaSession(node.port)) as culprit:
        sql = "SELECT sum(misbehave('hang', d)) FROM digits"
        cancels = [culprit.start(sql) for _ in range(3)]
        time.sleep(3)
        assert unusual.rows("SELECT sum(d) FROM digits") == [(45,)]
        for cancel in cancels:
            cancel()
    assert unusual.rows("SELECT sum(slow(d)) FROM digits") == [(45,)]


def test_a_statement_that_has_stopped_calling_gives_up_its_jvm(node, unusual):
    block = "DECLARE n INT := slow(1); BEGIN LOOP n := -n; END LOOP; END"
    with closing(NyalaSession(node.port)) as looping:
        cancels = [looping.start(block) for _ in range(3)]
        time.sleep(3)
        assert unusual.rows("SELECT slow(2)") == [(2,)]
        for cancel in cancels:
            cancel()


def test_a_jvm_starts_when_needed_serves_again_and_ends_with_the_server(
    binary, flags, own_jar, tmp_path
):
    def is_running(pid):
        status = Path(f"/proc/{pid}/status")
        return status.exists() and "zombie" not in status.read_text()

    with server.running(binary, tmp_path, 891, tmp_path / "log", flags) as node:
        session = NyalaSession(node.port, "SELECT upper('a')")
        assert not list(tmp_path.glob("scratch/*"))
        session.rows(f"CREATE FUNCTION jvm AS 'example.Unusual$ProcessId' USING JAR '{own_jar}'")
        [(pid,)] = session.rows("SELECT jvm()")
        assert session.rows("SELECT jvm()") == [(pid,)] and is_running(pid)
        session.drop_connection()
        node.kill()
    deadline = time.monotonic() + 30
    while is_running(pid):
        assert time.monotonic() < deadline
