#!/usr/bin/env python3
"""Stands before librdkafka's mock broker, and mends one of its answers.

Asked for a version of ApiVersions that it lacks, a broker must refuse in version 0. The mock does
not, which only librdkafka itself tolerates. This prints its own port, and ends with its input.
"""

from __future__ import annotations

import socket
import struct
import sys
import threading
from contextlib import suppress
from io import BufferedIOBase
from socketserver import StreamRequestHandler, ThreadingTCPServer

HOST = "127.0.0.1"
METADATA, API_VERSIONS, UNSUPPORTED_VERSION, HIGHEST_VERSION = 3, 18, 35, 2


def read_frame(stream: BufferedIOBase) -> bytes:
    return stream.read(int.from_bytes(stream.read(4)))


def framed(message: bytes) -> bytes:
    return len(message).to_bytes(4) + message


def advertised(port: int) -> bytes:
    return HOST.encode() + port.to_bytes(4)


class Relay(StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self) -> None:
        port, own_port = int(sys.argv[1]), self.connection.getsockname()[1]
        with suppress(ConnectionError), socket.create_connection((HOST, port)) as mock:
            answers = mock.makefile("rb")
            while request := read_frame(self.rfile):
                key, version, number = struct.unpack_from(">hhi", request)
                if key == API_VERSIONS and version > HIGHEST_VERSION:
                    supported = (1, API_VERSIONS, 0, HIGHEST_VERSION)
                    answer = struct.pack(">ihihhh", number, UNSUPPORTED_VERSION, *supported)
                else:
                    mock.sendall(framed(request))
                    answer = read_frame(answers)
                if key == METADATA:
                    answer = answer.replace(advertised(port), advertised(own_port))
                self.wfile.write(framed(answer))


def main() -> None:
    relay = ThreadingTCPServer((HOST, 0), Relay)
    relay.daemon_threads = True
    threading.Thread(target=relay.serve_forever, daemon=True).start()
    print(relay.server_address[1], flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main()
