"""HDFS and MinIO, with Spark as the other program and a real Hive Metastore between them."""

import os
import re
import shutil
import signal
import threading
import time
from contextlib import closing
from functools import partial

import pytest
from engines import NyalaSession
from lake_helpers import PORT_OFFSET, expect, name_in, start, within

COLUMNS = "i INT, b BIGINT, d DOUBLE, s STRING, m DECIMAL(20,4), t TIMESTAMP, day DATE, f BOOLEAN"
ROWS = """
    (1, 9007199254740993, 0.5, 'a', 1234567890123456.7891, '2024-02-29 23:59:58.123', '2024-02-29', true, 1),
    (-2, -1, -2.25, 'é 张', -0.0001, '9999-12-31 23:59:59', '9999-12-31', false, 1),
    (3, 0, 0, '', 0, '1969-12-31 00:00:01', '1900-01-01', true, 2),
    (NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)"""  # noqa: E501
TYPED_ROWS = f"""
    SELECT CAST(i AS INT), CAST(b AS BIGINT), CAST(d AS DOUBLE), s, CAST(m AS DECIMAL(20,4)),
      CAST(t AS TIMESTAMP), CAST(day AS DATE), f, CAST(p AS INT)
    FROM (VALUES {ROWS}) AS v(i, b, d, s, m, t, day, f, p)"""
SERDE = "ROW FORMAT SERDE 'org.apache.hadoop.hive.serde2"
FORMATS = {
    "parquet": "STORED AS PARQUET",
    "orc": "STORED AS ORC",
    "avro": "STORED AS AVRO",
    "text": "STORED AS TEXTFILE",
    "sequence": "STORED AS SEQUENCEFILE",
    "csv": f"{SERDE}.OpenCSVSerde' STORED AS TEXTFILE",
    "json": "USING json",
    "rc_text": f"{SERDE}.columnar.ColumnarSerDe' STORED AS RCFILE",
    "rc_binary": f"{SERDE}.columnar.LazyBinaryColumnarSerDe' STORED AS RCFILE",
}


@pytest.mark.parametrize("kind", FORMATS)
def test_nyala_gives_the_rows_that_spark_does(spark, nyala, root, kind):
    table = name_in(root, kind)
    # Hive reads all of CSV as text, and nyala refuses the times of Spark's JSON, which have a zone.
    as_text = {"csv": r"[A-Z]+(\(.*\))?", "json": "TIMESTAMP"}.get(kind, "STRING")
    columns = re.sub(as_text, "STRING", COLUMNS)
    spark.run(
        f"CREATE TABLE {table} ({columns}) {FORMATS[kind]} PARTITIONED BY (p INT) "
        f"LOCATION '{root}/{table}'",
        f"INSERT INTO {table} PARTITION (p) {TYPED_ROWS}",
    )
    expected = spark.rows(f"SELECT * FROM {table}")
    assert len(expected) == 4
    within(10, lambda: expect(nyala, f"SELECT * FROM {table}", expected))


def test_spark_reads_a_primary_key_table_only_without_deleted_rows(spark, nyala, root):
    table = name_in(root, "keyed")
    for sql in [
        f"CREATE TABLE {table} (id INT PRIMARY KEY, s STRING) STORED AS KUDU "
        f"LOCATION '{root}/{table}' TBLPROPERTIES ('nyala.compaction.seconds' = '-1')",
        f"INSERT INTO {table} VALUES (1, 'a'), (2, 'b'), (3, 'c')",
        f"UPSERT INTO {table} VALUES (1, 'x'), (4, 'd')",
        f"DELETE FROM {table} WHERE id = 2",
    ]:
        nyala.rows(sql)
    expected = [(1, "x"), (3, "c"), (4, "d")]
    expect(nyala, f"SELECT * FROM {table}", expected)
    with pytest.raises(Exception, match="deletes"):
        spark.rows(f"SELECT * FROM {table}")
    nyala.rows(f"OPTIMIZE TABLE {table}")
    spark.run(f"REFRESH TABLE {table}")
    expect(spark, f"SELECT * FROM {table}", expected)


@pytest.mark.parametrize("kind", ["parquet", "text"])
def test_spark_and_hive_read_what_nyala_writes(spark, nyala, root, kind):
    table = name_in(root, f"written_{kind}")
    nyala.rows(
        f"CREATE TABLE {table} ({COLUMNS}) PARTITIONED BY (p INT) {FORMATS[kind]} "
        f"LOCATION '{root}/{table}'"
    )
    nyala.rows(f"INSERT INTO {table} PARTITION (p) {TYPED_ROWS}")
    nyala.rows(f"INSERT OVERWRITE {table} PARTITION (p) {TYPED_ROWS}")
    expected = spark.rows(TYPED_ROWS)
    expect(nyala, f"SELECT * FROM {table}", expected)
    for uses_own_reader in ("false", "true"):
        spark.run(f"SET spark.sql.hive.convertMetastoreParquet={uses_own_reader}")
        expect(spark, f"SELECT * FROM {table}", expected)


@pytest.mark.parametrize("source", ["parquet", "orc", "json"])
def test_a_table_of_sparks_own_is_matched_by_name(spark, nyala, source):
    table = f"own_{source}"
    spark.run(
        f"CREATE TABLE {table}_files USING {source} AS SELECT 'a' AS Second, 1 AS First",
        f"CREATE TABLE {table} (First INT, Second STRING) USING {source} "
        f"LOCATION '/warehouse/{table}_files'",
    )
    expect(nyala, f"SELECT * FROM {table}", [(1, "a")])


def test_queries_follow_sparks_overwrites_without_a_refresh(spark, nyala, root):
    table, overwrites = name_in(root, "overwritten"), int(os.environ.get("NYALA_OVERWRITES", 3))
    spark.run(
        f"CREATE TABLE {table} (n BIGINT) PARTITIONED BY (p INT) STORED AS PARQUET "
        f"LOCATION '{root}/{table}'",
        f"INSERT INTO {table} PARTITION (p = 0) VALUES (0)",
    )
    sql, totals, errors, is_over = f"SELECT sum(n) FROM {table}", [], [], threading.Event()
    within(10, lambda: expect(nyala, sql, [(0,)]))

    def keep_querying():
        while not is_over.is_set():
            try:
                totals.append(nyala.rows(sql)[0][0])
            except Exception as error:  # noqa: BLE001
                errors.append(error)

    reader, delays = threading.Thread(target=keep_querying), []
    reader.start()
    try:
        for value in range(1, overwrites + 1):
            rows = f"SELECT {value} FROM range(0, 999, 1, 3)"
            spark.run(f"INSERT OVERWRITE {table} PARTITION (p = 1) {rows}")
            committed = time.monotonic()
            while totals[-1:] != [value * 999]:
                assert not errors and time.monotonic() - committed < 60
                time.sleep(0.01)
            delays.append(time.monotonic() - committed)
    finally:
        is_over.set()
        reader.join()
    assert not errors
    print(f"{len(totals)} queries; the longest delay after a commit was {max(delays):.2f} s")


def test_a_second_reading_comes_from_the_data_cache(lake, root):
    node = start(lake.folder / name_in(root, "caching"), PORT_OFFSET + 3)

    def fetched_bytes():
        before = node.metric("nyala_data_cache_missed_bytes_total")
        assert session.rows("SELECT sum(n) FROM t") == [(1,)]
        return node.metric("nyala_data_cache_missed_bytes_total") - before

    def expect_no_fetch():
        assert fetched_bytes() == 0

    try:
        with closing(NyalaSession(node.port)) as session:
            session.rows(f"CREATE TABLE t LOCATION '{root}/cached' AS SELECT 1 AS n")
            assert fetched_bytes() > 0
            within(10, expect_no_fetch)
            session.rows("INSERT OVERWRITE t VALUES (2)")
            assert session.rows("SELECT sum(n) FROM t") == [(2,)]
    finally:
        node.stop()


def test_the_partitions_of_a_table_may_differ_in_store_and_format(nyala, lake):
    for sql in [
        "CREATE TABLE mixed (n INT) PARTITIONED BY (p STRING) STORED AS PARQUET",
        f"ALTER TABLE mixed ADD PARTITION (p = 's3') LOCATION '{lake.bucket_url}/a b%2F'",
        f"ALTER TABLE mixed ADD PARTITION (p = 'file') LOCATION 'file://{lake.folder}/mixed'",
        "ALTER TABLE mixed PARTITION (p = 's3') SET FILEFORMAT TEXTFILE",
        "INSERT INTO mixed PARTITION (p) VALUES (1, 's3'), (2, 'file'), (3, 'a/b:c')",
        "ALTER TABLE mixed RENAME TO renamed",
    ]:
        nyala.rows(sql)
    expect(nyala, "SELECT * FROM renamed", [(1, "s3"), (2, "file"), (3, "a/b:c")])


def test_dropped_files_go_to_the_trash_unless_they_are_purged_or_not_the_tables(nyala, lake):
    select = "PARTITIONED BY (p) AS SELECT 1 AS n, 1 AS p UNION SELECT 2, 2"
    purging = "TBLPROPERTIES ('external.table.purge' = 'true')"
    for sql in [
        "CREATE DATABASE gone LOCATION '/gone'",
        *(f"CREATE TABLE gone.{name} {select}" for name in ("trashed", "purged", "partly")),
        f"CREATE EXTERNAL TABLE gone.kept {select}",
        f"CREATE EXTERNAL TABLE gone.owned {purging} AS SELECT 1 AS n",
        *(f"DROP TABLE gone.{name}" for name in ("trashed", "purged PURGE", "kept", "owned")),
        "ALTER TABLE gone.partly DROP PARTITION (p = 1)",
    ]:
        nyala.rows(sql)

    def folders_with_files(below):
        lines = lake.hdfs.shell("-ls", "-R", below).splitlines()
        files = (line.split()[-1] for line in lines if line.startswith("-"))
        return {file.rpartition("/gone/")[2].rpartition("/")[0] for file in files}

    assert folders_with_files("/gone") == {"kept/p=1", "kept/p=2", "partly/p=2"}
    trash = folders_with_files(".Trash/Current/gone")
    assert trash == {"trashed/p=1", "trashed/p=2", "owned", "partly/p=1"}


def test_archiving_that_is_killed_midway_loses_and_repeats_nothing(lake):
    folder, days = lake.folder / "archiving", 28
    digits = " UNION ALL ".join(f"SELECT {digit} AS d" for digit in range(days))
    check = "SELECT count(*), count(DISTINCT day, n) FROM sales"
    node = start(folder, PORT_OFFSET + 1)

    def run(sql):
        with closing(NyalaSession(node.port)) as session:
            return session.rows(sql)

    def archived_days():
        return sum("s3a://" in str(row) for row in run("SHOW PARTITIONS sales"))

    def expect_moved(count):
        assert len(list(folder.glob("data/warehouse/sales/day=*/*"))) <= days - count

    run(
        "CREATE TABLE sales PARTITIONED BY (day) STORED AS PARQUET AS "
        f"SELECT b.d AS n, 20200101 + a.d AS day FROM ({digits}) a, ({digits}) b"
    )
    run(
        f"ALTER TABLE sales SET TBLPROPERTIES ('nyala.archive.location' = '{lake.bucket_url}/old', "
        "'nyala.archive.after.days' = '30', 'nyala.archive.key' = 'day')"
    )
    kills = 0
    try:
        while (before := archived_days()) < days:
            session = NyalaSession(node.port)
            session.start("ALTER TABLE sales ARCHIVE PARTITIONS")
            within(60, partial(expect_moved, min(before + 2, days)))
            # Each time at another step of the next partition.
            time.sleep(0.003 * kills)
            node.process.send_signal(signal.SIGKILL)
            node.process.wait()
            session.drop_connection()
            node, kills = start(folder, PORT_OFFSET + 1), kills + 1
            assert run(check) == [(days * days, days * days)]
        print(f"killed {kills} times")
        assert kills > 1
        shutil.rmtree(folder / "data/warehouse/sales", ignore_errors=True)
        assert run(check) == [(days * days, days * days)]
    finally:
        node.stop()


def test_a_folder_that_is_loaded_is_left_empty(nyala, root):
    source, target = name_in(root, "source"), name_in(root, "target")
    nyala.rows(f"CREATE EXTERNAL TABLE {source} LOCATION '{root}/{source}' AS SELECT 1 AS n")
    nyala.rows(f"CREATE TABLE {target} LIKE {source}")
    nyala.rows(f"LOAD DATA INPATH '{root}/{source}' INTO TABLE {target}")
    assert nyala.rows(f"SELECT * FROM {source}") == []
    assert nyala.rows(f"SELECT * FROM {target}") == [(1,)]


def test_a_missing_bucket_is_named(nyala):
    with pytest.raises(Exception, match=r"does not exist \(NoSuchBucket\)"):
        nyala.rows("CREATE TABLE nowhere LOCATION 's3a://missing/t' AS SELECT 1 AS n")


def test_archiving_is_undone_if_the_metastore_refuses_and_is_followed_if_not(
    nyala, lake, metastore
):
    def archive_to(location):
        nyala.rows(
            f"ALTER TABLE aged SET TBLPROPERTIES ('nyala.archive.location' = '{location}', "
            "'nyala.archive.after.days' = '0')"
        )
        nyala.rows("ALTER TABLE aged ARCHIVE PARTITIONS")

    nyala.rows("CREATE TABLE aged PARTITIONED BY (p) AS SELECT 1 AS n, 1 AS p")
    # The property fits the metastore's 4,000 characters, but a partition's location does not.
    too_long = (lake.hdfs.url + ("/" + "x" * 199) * 20)[:3995]
    with pytest.raises(Exception, match="Metastore"):
        archive_to(too_long)
    expect(nyala, "SELECT * FROM aged", [(1, 1)])

    flags = [f"--hive-metastore={metastore.url}", "--read-only"]
    node = start(lake.folder / "trial", PORT_OFFSET + 2, *flags)
    try:
        with closing(NyalaSession(node.port)) as trial:
            expect(trial, "SELECT * FROM aged WHERE n = 0", [])
            archive_to(f"{lake.bucket_url}/aged")
            expect(trial, "SELECT * FROM aged", [(1, 1)])
    finally:
        node.stop()


def test_reads_and_writes_go_on_when_the_active_name_node_dies(nyala, lake):
    nyala.rows("CREATE TABLE survivor AS SELECT 1 AS n")
    lake.hdfs.fail_over()
    nyala.rows("INSERT INTO survivor VALUES (2)")
    expect(nyala, "SELECT * FROM survivor", [(1,), (2,)])
