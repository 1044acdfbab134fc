from contextlib import contextmanager

import pytest
from serving import add_digits, serving


@contextmanager
def running(folder):
    with serving(folder) as server:
        add_digits(server)
        yield server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with running(tmp_path_factory.mktemp("server")) as shared:
        yield shared


@pytest.fixture
def own_server(tmp_path):
    with running(tmp_path) as own:
        yield own


@pytest.fixture
def cursor(server):
    with server.connect() as connection, connection.cursor() as cursor:
        yield cursor
