"""One node, or a cluster, with whatever flags a file of tests asks for."""

import os
from contextlib import closing, contextmanager
from pathlib import Path

import cluster
import pytest
import server
from engines import NyalaSession

PORT_OFFSET = 880


@pytest.fixture(scope="session")
def binary():
    return Path(os.environ["NYALA_BIN"])


@contextmanager
def running(binary, folder, is_cluster, flags):
    if not is_cluster:
        with server.running(binary, folder / "data", PORT_OFFSET, folder / "log", flags) as node:
            yield node
        assert "panicked" not in node.log.read_text()
        return
    with cluster.running(binary, PORT_OFFSET + 1) as nodes:
        for role in ("coordinator", "executor", "executor"):
            nodes.add(role, cluster.DISTRIBUTE_EVERYTHING, *flags)
        nodes.wait_until_whole()
        yield nodes.coordinators[0]


@pytest.fixture(scope="module", params=["one node", "cluster"])
def node(request, binary, flags, tmp_path_factory):
    with running(binary, tmp_path_factory.mktemp("nyala"), request.param == "cluster", flags) as it:
        yield it


@pytest.fixture(scope="module")
def nyala(node):
    with closing(NyalaSession(node.port)) as session:
        session.rows("CREATE TABLE digits (d INT) STORED AS PARQUET")
        for half in (range(5), range(5, 10)):
            session.rows(f"INSERT INTO digits VALUES {', '.join(f'({d})' for d in half)}")
        yield session
