"""Runs `nyala serve` on loopback, on free ports."""

import http.client
import json
import os
import random
import socket
import ssl
import subprocess
import time
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from impala.dbapi import connect  # type: ignore[import-untyped]

HOST = "127.0.0.1"
HS2_PORT = 21050
WEB_PORT = 25000
INTERNAL_PORT = 27000
HTTP_PORT = 28000
# In place of 32010, which an offset would move among the ports of clients.
FLIGHT_PORT = 29000
PATIENCE_SECONDS = 60


def cross_join(copies: int) -> str:
    """A FROM clause of 10 ** copies rows, over the table `digits`."""
    return " cross join ".join(f"digits d{index}" for index in range(copies))


def number(copies: int) -> str:
    """Numbers the rows of `cross_join(copies)` from 0."""
    return " + ".join(f"d{index}.d * {10**index}" for index in range(copies))


ENDLESS_ROWS = f"select {number(12)} from {cross_join(12)}"
ENDLESS_WORK = f"select max({number(12)}) from {cross_join(12)}"


def program(variable: str) -> str:
    if variable not in os.environ:
        raise RuntimeError(f"Set {variable}; see docs/clients.md")
    return os.environ[variable]


def free_offset() -> int:
    while True:
        # Stays below 32768, where the system starts to hand out ports to clients.
        offset = random.randrange(1, 3700)
        try:
            for port in (HS2_PORT, WEB_PORT, INTERNAL_PORT, HTTP_PORT, FLIGHT_PORT):
                socket.create_server((HOST, port + offset)).close()
        except OSError:
            continue
        return offset


def serve_command(data_dir: Path, offset: int) -> list[str]:
    flags = [f"--bind={HOST}", f"--port-offset={offset}", f"--data-dir={data_dir}"]
    return [program("NYALA_BIN"), "serve", *flags, f"--flight-port={FLIGHT_PORT}"]


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("Waited in vain")
        time.sleep(0.1)


class Server:
    """With `authority`, the file of whoever has signed its certificate, it is reached over TLS."""

    def __init__(
        self, folder: Path, *flags: str, authority: Path | None = None, **variables: str
    ) -> None:
        self.offset, self.folder, self.authority = free_offset(), folder, authority
        self.port = HS2_PORT + self.offset
        self.http_port = HTTP_PORT + self.offset
        self.url = f"{'https' if authority else 'http'}://{HOST}:{WEB_PORT + self.offset}"
        self.flight_url = (
            f"{'grpc+tls' if authority else 'grpc'}://{HOST}:{FLIGHT_PORT + self.offset}"
        )
        self.log = folder / "server.log"
        folder.mkdir(exist_ok=True)
        with self.log.open("w") as log:
            command = [*serve_command(folder / "data", self.offset), *flags]
            environment = {**os.environ, **variables}
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)

    def wait_until_healthy(self) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                if self.get_status("/healthz") == 200:
                    return
            except ConnectionError:
                time.sleep(0.02)
        raise RuntimeError(f"The server did not start:\n{self.log.read_text()}")

    def wait_for_log(self, text: str) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while text not in self.log.read_text():
            if time.monotonic() > deadline:
                raise TimeoutError(f"The server never logged {text!r}")
            time.sleep(0.02)

    def get_status(self, path: str) -> int:
        return self.get(path)[0]

    def get(self, path: str, **settings: Any) -> tuple[int, bytes]:
        return self.request("GET", path, **settings)

    def request(
        self,
        method: str,
        path: str,
        login: tuple[str, str] | None = None,
        headers: dict[str, str] | None = None,
        body: str | None = None,
        port: int = WEB_PORT,
    ) -> tuple[int, bytes]:
        web = http.client.HTTPConnection(HOST, port + self.offset, PATIENCE_SECONDS)
        if self.authority:
            context = ssl.create_default_context(cafile=self.authority)
            web = http.client.HTTPSConnection(HOST, web.port, timeout=web.timeout, context=context)
        headers = {"Content-Type": "application/json", **(headers or {})}
        if login:
            headers["Authorization"] = f"Basic {b64encode(':'.join(login).encode()).decode()}"
        try:
            web.request(method, path, body, headers)
            response = web.getresponse()
            return response.status, response.read()
        finally:
            web.close()

    def data(self, path: str, **settings: Any) -> Any:
        status, body = self.get(f"{path}{'&' if '?' in path else '?'}json", **settings)
        if status != 200:
            raise RuntimeError(f"{status}: {body.decode()}")
        return json.loads(body)

    def rows(self, *statements: str, **settings: Any) -> Any:
        """Of the last statement."""
        with self.connect(**settings) as connection, connection.cursor() as cursor:
            for sql in statements:
                cursor.execute(sql)
            return cursor.fetchall() if cursor.has_result_set else None

    def connect(self, **settings: Any) -> Any:
        if self.authority:
            settings |= {"use_ssl": True, "ca_cert": str(self.authority)}
        port = self.http_port if settings.get("use_http_transport") else self.port
        return connect(HOST, port, timeout=PATIENCE_SECONDS, retries=1, **settings)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


@contextmanager
def serving(folder: Path, *flags: str, **settings: Any) -> Iterator[Server]:
    server = Server(folder, *flags, **settings)
    try:
        server.wait_until_healthy()
        yield server
    finally:
        server.kill()


def add_digits(server: Server, **settings: Any) -> None:
    rows = ", ".join(f"({digit})" for digit in range(10))
    create = "create table digits (d int) stored as parquet"
    server.rows(create, f"insert into digits values {rows}", **settings)
