"""impala-shell, with `-q` and on a terminal."""

import os
import pty
import re
import select
import signal
import subprocess
from pathlib import Path

import pytest
from serving import ENDLESS_WORK, HOST, PATIENCE_SECONDS, program

PROMPT = r"\] default> "


def shell_command(server, *flags):
    return [program("IMPALA_SHELL"), "-i", f"{HOST}:{server.port}", *flags]


@pytest.fixture(autouse=True)
def empty_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TERM", "xterm")


def run(server, *flags):
    command = shell_command(server, *flags)
    return subprocess.run(
        command, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False
    )


class Terminal:
    def __init__(self, command):
        self.screen, keyboard = pty.openpty()
        self.process = subprocess.Popen(command, stdin=keyboard, stdout=keyboard, stderr=keyboard)
        os.close(keyboard)
        self.unread = ""

    def expect(self, pattern):
        """Returns what was printed up to the end of the match."""
        while not (match := re.search(pattern, self.unread)):
            is_ready = select.select([self.screen], [], [], PATIENCE_SECONDS)[0]
            assert is_ready, f"No {pattern!r} in {self.unread!r}"
            self.unread += os.read(self.screen, 65536).decode(errors="replace")
        printed, self.unread = self.unread[: match.end()], self.unread[match.end() :]
        return printed

    def type(self, line):
        os.write(self.screen, f"{line}\n".encode())

    def run(self, line):
        self.type(line)
        return self.expect(PROMPT)


@pytest.fixture
def terminal(server):
    terminal = Terminal(shell_command(server))
    try:
        assert "Server version: impalad version" in terminal.expect(PROMPT)
        yield terminal
    finally:
        terminal.process.kill()
        terminal.process.wait()
        os.close(terminal.screen)


def test_a_query_prints_its_rows_and_no_warning(server):
    sql = "select d, d / 2 as half, nullif(d, 1) as maybe from digits where d < 2 order by d"
    done = run(server, "-B", "--print_header", "-q", sql)
    assert done.stdout == "d\thalf\tmaybe\n0\t0.0\t0\n1\t0.5\tNULL\n", done.stderr
    assert "Fetched 2 row(s)" in done.stderr and "WARNINGS" not in done.stderr
    assert done.returncode == 0


def test_a_script_writes_and_reads_in_a_database(server):
    assert run(server, "-q", "create database scripted").returncode == 0
    script = "create table t (s string); insert into t values ('a'), ('b'); select max(s) from t"
    done = run(server, "-d", "scripted", "-B", "-q", script)
    assert done.stdout == "Table has been created.\nb\n", done.stderr
    assert "Modified 2 row(s)" in done.stderr


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("select nothing from digits", "ERROR: AnalysisException"),
        ("select (select d from digits)", "Subquery must not return more than one row"),
    ],
)
def test_an_error_is_printed_and_fails_the_shell(server, sql, message):
    done = run(server, "-q", sql)
    assert message in done.stderr
    assert done.returncode == 1


def test_a_procedure_is_called_and_its_output_printed(server, cursor):
    cursor.execute(
        "CREATE PROCEDURE greet(who STRING) IS BEGIN DBMS_OUTPUT.PUT_LINE('Hi, ' || who); END"
    )
    done = run(server, "-B", "-q", "call greet('Ada'); drop procedure greet")
    assert done.stdout.startswith("Hi, Ada\n") and done.returncode == 0, done.stderr


def test_a_password_login_uses_sasl(server):
    login = [
        "-l",
        "-u",
        "ada",
        "--auth_creds_ok_in_clear",
        "--ldap_password_cmd=echo -n any",
    ]
    done = run(server, *login, "-B", "-q", "select user()")
    assert done.stdout == "ada\n", done.stderr


def test_every_option_that_the_shell_knows_is_listed(cursor):
    python = Path(program("IMPALA_SHELL")).with_name("python")
    script = (
        "from impala_thrift_gen.ImpalaService.ttypes import TImpalaQueryOptions as options;"
        "print(*options._NAMES_TO_VALUES)"
    )
    names = set(subprocess.check_output([python, "-c", script], text=True).split())
    cursor.execute("set all")
    assert "MEM_LIMIT" in names and names <= {row[0] for row in cursor.fetchall()}


def test_options_summary_and_profile_on_a_terminal(terminal):
    assert "UTF8_MODE set to true" in terminal.run("set utf8_mode=true;")
    assert "| 45 " in terminal.run("select sum(d * length(unhex('c3a9'))) from digits;")
    assert re.search(r"\d\d:SCAN.*\| 10 +\|.*default\.digits", terminal.run("summary;"))
    profile = terminal.run("profile;")
    assert "UTF8_MODE=1" in profile and "RowsReturned: 10" in profile
    terminal.type("quit;")
    assert terminal.process.wait(PATIENCE_SECONDS) == 0


def test_progress_is_live_and_ctrl_c_cancels_only_the_query(terminal):
    terminal.type(ENDLESS_WORK + ";")
    terminal.expect(r"Scan Progress:\[[# ]+\] \d+%")
    terminal.process.send_signal(signal.SIGINT)
    printed = terminal.expect(PROMPT)
    assert "Cancelling Query" in printed and "Failed to reconnect" not in printed
    assert "Query Status: Cancelled" in terminal.run("profile;")
    assert "| 42 " in terminal.run("select 6 * 7;")


def test_a_long_statement_and_an_error_go_over_http(server, tmp_path):
    script = tmp_path / "script.sql"
    script.write_text(f"select length('{'x' * 100_000}'); select * from absent;")
    where = ["-i", f"{HOST}:{server.http_port}", "--protocol=hs2-http"]
    finished = run(server, *where, "-B", "--quiet", "-f", script)
    assert finished.stdout == "100000\n"
    assert "Could not resolve table reference: 'absent'" in finished.stderr
