"""Starts and stops a nyala server of a benchmark's own."""

from __future__ import annotations

import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

HOST = "127.0.0.1"
HIVESERVER2_PORT = 21050
START_TIMEOUT_S = 60
STOP_TIMEOUT_S = 30


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[bytes]
    port: int
    data_dir: Path
    log: Path

    def check_alive(self) -> None:
        if (code := self.process.poll()) is not None:
            raise RuntimeError(f"the server ended with code {code}; see {self.log}")

    def status(self) -> dict[str, int]:
        """The numbers in /proc/PID/status, with sizes in bytes."""
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        self.check_alive()
        return {
            words[0].rstrip(":"): int(words[1]) * (1024 if words[-1] == "kB" else 1)
            for words in map(str.split, lines)
            if len(words) > 1 and words[1].isdigit()
        }


@contextmanager
def running(
    binary: Path, data_dir: Path, port_offset: int, log: Path, flags: list[str]
) -> Iterator[Server]:
    port = HIVESERVER2_PORT + port_offset
    # Fails if the port is taken. Another server there would be mistaken for this one.
    socket.create_server((HOST, port)).close()
    command = [str(binary), "serve", f"--data-dir={data_dir}", f"--bind={HOST}"]
    with log.open("ab") as output:
        process = subprocess.Popen(
            [*command, f"--port-offset={port_offset}", *flags], stdout=output, stderr=output
        )
    try:
        server = Server(process, port, data_dir, log)
        _wait_until_listening(server)
        yield server
    finally:
        process.terminate()
        try:
            process.wait(STOP_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            print(f"The server did not stop within {STOP_TIMEOUT_S} s, and was killed")
            process.kill()
            process.wait()


def _wait_until_listening(server: Server) -> None:
    deadline = time.monotonic() + START_TIMEOUT_S
    while time.monotonic() < deadline:
        server.check_alive()
        try:
            socket.create_connection((HOST, server.port)).close()
        except ConnectionRefusedError:
            time.sleep(0.05)
        else:
            return
    raise TimeoutError(f"the server did not start; see {server.log}")
