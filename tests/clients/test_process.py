"""The server as a process: its ports, bad input on them, and stopping."""

import json
import re
import signal
import socket
import struct
import subprocess

import pytest
from serving import ENDLESS_WORK, HOST, PATIENCE_SECONDS, WEB_PORT, serve_command


def sized(payload):
    return struct.pack(">i", len(payload)) + payload


HUGE = struct.pack(">i", 2**31 - 1)
CALL = b"\x80\x01\x00\x01" + sized(b"OpenSession") + bytes(4)
SASL_LOGIN = b"\x01" + sized(b"PLAIN") + b"\x02" + sized(b"\0ada\0any")

BAD_INPUT = {
    "http": b"GET / HTTP/1.1\r\n\r\n",
    "zeros": bytes(100),
    "huge method name": CALL[:4] + HUGE,
    "huge string": CALL + b"\x0b\x00\x01" + HUGE,
    "negative length": CALL + b"\x0b\x00\x01\xff\xff\xff\xff",
    "huge list": CALL + b"\x0f\x00\x01\x0c" + HUGE,
    "huge map": CALL + b"\x0d\x00\x01\x0b\x0b" + HUGE,
    "unknown type": CALL + b"\x63\x00\x01",
    "deep nesting": CALL + b"\x0c\x00\x01" * 1000,
    "huge handshake": b"\x01" + HUGE,
    "huge frame": SASL_LOGIN + HUGE,
    "garbage in a frame": SASL_LOGIN + sized(b"garbage"),
}


@pytest.mark.parametrize("sent", BAD_INPUT.values(), ids=BAD_INPUT.keys())
def test_bad_input_closes_that_connection_only(server, cursor, sent):
    with socket.create_connection((HOST, server.port), PATIENCE_SECONDS) as connection:
        connection.sendall(sent)
        received = connection.makefile("rb").read()
    assert received == (b"\x05\0\0\0\0" if sent.startswith(SASL_LOGIN) else b"")
    cursor.execute("select 1")
    assert cursor.fetchall() == [(1,)]


def test_a_request_that_lacks_a_field_gets_an_error(server):
    with socket.create_connection((HOST, server.port), PATIENCE_SECONDS) as connection:
        connection.sendall(CALL + b"\x0c\x00\x01\x00\x00")
        assert b"the field 'protocol' is missing" in connection.recv(4096)


def test_the_web_port_answers_health_checks(server):
    assert server.get_status("/healthz") == 200
    assert server.get_status("/nothing") == 404


def test_the_web_port_lists_the_resource_pools(server):
    status, body = server.get("/admission?json")
    assert status == 200
    assert [pool["name"] for pool in json.loads(body)["resource_pools"]] == ["default-pool"]


def test_the_web_port_has_the_profile_of_a_query_long_past(server):
    route = "/query_profile_plain_text?query_id="
    with server.connect() as connection, connection.cursor() as cursor:
        cursor.execute("select '<b>first</b>'")
        cursor.fetchall()
        query_id = re.search(r"Query \(id=(.*)\)", cursor.get_profile())[1]
        for _ in range(210):
            cursor.execute("set mt_dop=1")
    status, body = server.get(route + query_id)
    assert status == 200
    assert b"Sql Statement: select '<b>first</b>'" in body
    assert [server.get_status(route + other) for other in ("1:2", "nonsense")] == [404, 400]


def test_a_port_that_cannot_be_used_is_a_clear_error(server, tmp_path):
    in_use = f"{HOST}:{server.port}: the port is already in use"
    for offset, message in [(server.offset, in_use), (50_000, "outside 1 to 65535")]:
        command = serve_command(tmp_path, offset)
        done = subprocess.run(
            command,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
            check=False,
        )
        assert done.returncode != 0 and message in done.stderr


def test_sigterm_stops_a_busy_server_cleanly(own_server):
    connection = own_server.connect()
    connection.cursor().execute_async(ENDLESS_WORK)
    with socket.create_connection((HOST, WEB_PORT + own_server.offset)) as unfinished:
        unfinished.sendall(b"GET /healthz HT")
        own_server.process.send_signal(signal.SIGTERM)
        assert own_server.process.wait(PATIENCE_SECONDS) == 0
    assert "panic" not in own_server.log.read_text()
