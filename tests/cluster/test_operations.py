"""What docs/cluster.md tells an operator, with real processes and PostgreSQL."""

import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path

import cluster
import pytest
import server
from engines import NyalaSession

PORT_OFFSET = 760


@pytest.fixture
def nodes():
    with cluster.running(Path(os.environ["NYALA_BIN"]), PORT_OFFSET) as running:
        yield running


def start(nodes, *roles, flags=()):
    for role in roles:
        nodes.add(role, cluster.DISTRIBUTE_EVERYTHING, *flags)
    nodes.wait_until_whole()


def run(coordinator, *statements):
    with closing(NyalaSession(coordinator.port)) as session:
        return [session.rows(sql) for sql in statements][-1]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_queries_go_on_without_the_store_and_all_recovers(nodes):
    start(nodes, "coordinator", "executor", "executor")
    (coordinator,) = nodes.coordinators
    run(coordinator, "create table t (n int primary key)", "insert into t values (1), (2), (9)")
    run(coordinator, "delete from t where n = 9", "select * from t")
    run(coordinator, "create table empty (n int)", "select * from empty", "show tables")

    nodes.store.stop("immediate")
    wait_until(lambda: coordinator.metric("nyala_state_store_up") == 0)
    assert run(coordinator, "select sum(n) from t") == [(3,)]
    assert run(coordinator, "select count(*) from empty") == [(0,)]
    assert run(coordinator, "show tables") == [("empty",), ("t",)]
    assert run(coordinator, "select count(*) from sys.nodes") == [(3,)]
    assert "state store" in coordinator.page_data("queries")["history_error"]
    assert [name for name, _ in run(coordinator, "show databases")][-1] == "default"
    for change in ["create table u (n int)", "insert into t values (4)"]:
        with pytest.raises(Exception, match="The state store cannot be reached"):
            run(coordinator, change)

    nodes.store.start()
    assert run(coordinator, "insert into t values (8)", "select sum(n) from t") == [(11,)]
    nodes.wait_until_whole()


def test_a_table_that_was_renamed_just_before_an_outage_is_not_taken_for_empty(nodes):
    start(nodes, "coordinator", "executor")
    (coordinator,) = nodes.coordinators
    run(coordinator, "create table t as select 1 as n", "select * from t")
    nodes.store.stop("immediate")
    wait_until(lambda: coordinator.metric("nyala_state_store_up") == 0)
    old, new = (nodes.folder / "warehouse" / name for name in "tu")
    old.rename(new)

    with ThreadPoolExecutor() as pool:
        count = pool.submit(run, coordinator, "select count(*) from t")
        assert not wait([count], timeout=2).done
        new.rename(old)
        nodes.store.start()
        assert count.result() == [(1,)]


def test_more_writes_run_at_once_than_the_store_has_connections():
    with cluster.running(Path(os.environ["NYALA_BIN"]), PORT_OFFSET, max_connections=20) as nodes:
        node = nodes.add("both")
        run(node, "create table t (n int)")
        with ThreadPoolExecutor(24) as pool:
            insert = "insert into t select {} from (select 1) one where sleep(300)"
            list(pool.map(lambda n: run(node, insert.format(n)), range(24)))
        assert run(node, "select count(distinct n), count(*) from t") == [(24, 24)]


def test_a_coordinator_that_freezes_in_a_commit_loses_its_locks_and_an_idle_one_does_not(nodes):
    start(nodes, "coordinator", "coordinator", "coordinator", "executor")
    frozen, other, _idle = nodes.coordinators
    run(frozen, "create table t as select 1 as n")
    holders = "select distinct pid from pg_locks where locktype = 'advisory'"
    holders_before = set(nodes.store.values(holders))
    # Keeps the next commit within its transaction, and holding its table's lock.
    nodes.store.values(
        "create function linger() returns trigger language plpgsql as "
        "$$ begin perform pg_sleep(2); return new; end $$; "
        "create trigger linger before insert on table_generations "
        "for each row execute function linger()"
    )
    with ThreadPoolExecutor() as pool:
        write = pool.submit(run, frozen, "insert overwrite t values (2)")
        sleepers = "select pid from pg_stat_activity where wait_event = 'PgSleep'"
        wait_until(lambda: nodes.store.values(sleepers))
        frozen.process.send_signal(signal.SIGSTOP)
        try:
            pool.submit(run, other, "insert into t values (4)").result(timeout=60)
            assert len(holders_before & set(nodes.store.values(holders))) == 2
        finally:
            frozen.process.send_signal(signal.SIGCONT)
        assert "wholly or not at all" in str(write.exception())
    assert run(frozen, "select sum(n) from t") == [(5,)]


def test_a_restored_store_has_the_rows_that_were_written_since_its_backup(nodes):
    store, node = nodes.store, nodes.add("both")
    run(node, "create table t (n int) partitioned by (p int)")
    run(node, "insert into t partition (p = 1) values (1)")
    run(node, "create table remade as select 1 as n")
    store.run("pg_dump", "--format=custom", "--file=dump", "--exclude-table-data=write*", store.url)
    run(node, "insert overwrite t partition (p) values (2, 1), (4, 2)")
    run(node, "drop table remade", "create table remade as select 'new' as s")
    node.stop()

    store.values("drop schema public cascade; create schema public")
    store.run("pg_restore", "--no-owner", "--single-transaction", f"--dbname={store.url}", "dump")
    nodes.restart(node)
    assert run(node, "select sum(n) from t") == [(2,)]
    assert run(node, "alter table t recover partitions", "select sum(n) from t") == [(6,)]
    keep_files = "'EXTERNAL'='TRUE', 'external.table.purge'='false'"
    run(node, f"alter table remade set tblproperties ({keep_files})", "drop table remade")
    run(node, f"create table remade (s string) location '{nodes.folder}/warehouse/remade'")
    assert run(node, "select * from remade") == [("new",)]


def test_definitions_move_from_a_node_on_sqlite_to_a_cluster(nodes, tmp_path):
    old, new = tmp_path / "data" / "warehouse", nodes.folder / "warehouse"
    binary, log = Path(os.environ["NYALA_BIN"]), tmp_path / "log"
    with server.running(binary, old.parent, PORT_OFFSET + 9, log, []) as alone:
        run(
            alone,
            "create table t as select 0 as n",
            "create database s",
            "use s",
            "create table t (n int) partitioned by (p int)",
            f"alter table t add partition (p = 2) location '{old}/s.db/elsewhere'",
            "alter table t partition (p = 2) set fileformat parquet",
            "insert into t partition (p) values (1, 1), (2, 2)",
            "create view v as select sum(n) from t",
        )
        shown = ["table default.t with stats", "table s.t with stats", "view s.v"]
        script = ";".join(run(alone, f"show create {what}")[0][0] for what in shown)
    shutil.copytree(old, new)

    start(nodes, "coordinator", "executor")
    statements = filter(str.strip, script.replace(str(old), str(new)).split(";"))
    shutil.rmtree(old)
    assert run(nodes.coordinators[0], "create database s", *statements, "select * from s.v") == [
        (3,)
    ]


def test_sigterm_lets_a_query_end_on_its_executor_and_its_coordinator(nodes):
    start(nodes, "coordinator", "executor")
    (coordinator,), (executor,) = nodes.coordinators, nodes.executors
    session = NyalaSession(coordinator.port, "set retry_failed_queries = false")

    def terminate_both():
        wait_until(lambda: executor.metric("nyala_tasks_running") == 1)
        for node in (coordinator, executor):
            node.process.terminate()
            wait_until(lambda node=node: node.page("/healthz") == "Draining")

    with ThreadPoolExecutor() as pool:
        signalled = pool.submit(terminate_both)
        assert session.rows("select sleep(3000)") == [(True,)]
        signalled.result()
    session.drop_connection()
    assert [node.process.wait(60) for node in (coordinator, executor)] == [0, 0]


def test_a_node_without_the_secret_does_not_join(nodes, tmp_path):
    (tmp_path / "secret").write_text("the secret of this test\n")
    (tmp_path / "same").write_bytes(b"\xef\xbb\xbfthe secret of this test\r\n")
    (tmp_path / "other").write_text("the secret of another test\n")
    start(nodes, "coordinator", flags=[f"--cluster-secret-file={tmp_path / 'secret'}"])
    start(nodes, "executor", flags=[f"--cluster-secret-file={tmp_path / 'same'}"])

    for flags in ([], [f"--cluster-secret-file={tmp_path / 'other'}"]):
        command = [os.environ["NYALA_BIN"], "serve", "--role=executor", *flags]
        command += [f"--state-url={nodes.store.url}", f"--data-dir={tmp_path / 'data'}"]
        command += [f"--port-offset={PORT_OFFSET + 9}"]
        stranger = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert stranger.returncode == 1 and "different cluster secrets" in stranger.stderr
    backends = nodes.coordinators[0].page_data("backends")["backends"]
    assert [backend["state"] for backend in backends] == ["active", "active"]
