"""Runs `nyala serve` on loopback, on free ports."""

import http.client
import os
import random
import socket
import subprocess
import time
from pathlib import Path
from typing import Any

from impala.dbapi import connect  # type: ignore[import-untyped]

HOST = "127.0.0.1"
HS2_PORT = 21050
WEB_PORT = 25000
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
        offset = random.randrange(1, 7000)
        try:
            for port in (HS2_PORT, WEB_PORT):
                socket.create_server((HOST, port + offset)).close()
        except OSError:
            continue
        return offset


def serve_command(data_dir: Path, offset: int) -> list[str]:
    flags = [f"--bind={HOST}", f"--port-offset={offset}", f"--data-dir={data_dir}"]
    return [program("NYALA_BIN"), "serve", *flags]


class Server:
    def __init__(self, folder: Path) -> None:
        self.offset = free_offset()
        self.port = HS2_PORT + self.offset
        self.log = folder / "server.log"
        with self.log.open("w") as log:
            command = serve_command(folder / "data", self.offset)
            self.process = subprocess.Popen(command, stdout=log, stderr=log)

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

    def get(self, path: str) -> tuple[int, bytes]:
        web = http.client.HTTPConnection(HOST, WEB_PORT + self.offset, PATIENCE_SECONDS)
        try:
            web.request("GET", path)
            response = web.getresponse()
            return response.status, response.read()
        finally:
            web.close()

    def connect(self, **settings: Any) -> Any:
        return connect(HOST, self.port, timeout=PATIENCE_SECONDS, retries=1, **settings)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
