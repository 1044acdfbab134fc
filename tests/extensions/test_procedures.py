"""The nightly load of examples/, through real clients."""

import re
import subprocess
from contextlib import closing
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest
from impala.dbapi import connect
from impala.error import Error

SCRIPT = Path(__file__).parents[2] / "examples/nightly_load.sql"
OUTPUT = [
    "1. desk, large",
    "2. pen, medium",
    "2026-03-01: 3 sales, 1 rejected, 2 customers",
    "The dollar stays at 0.92",
    "1. ink, small",
    "2026-03-02: 1 sales, 0 rejected, 2 customers",
    "2026-03-03: nothing to load",
    "The dollar stays at 0.92",
    "2026-03-04: refused, with 2 of 3 orders rejected",
    "4 sales in all",
]
BY_COUNTRY = [
    (date(2026, 3, 1), "SE", Decimal("180.00"), "large"),
    (date(2026, 3, 1), "US", Decimal("27.60"), "medium"),
    (date(2026, 3, 1), "unknown", Decimal("5.00"), "small"),
    (date(2026, 3, 2), "US", Decimal("9.20"), "small"),
]


@pytest.fixture(scope="module")
def flags():
    return []


def statements():
    """A block runs to its line of one slash, and any other statement to its semicolon."""
    block = r"^(?:CREATE OR REPLACE|DECLARE).*?(?=^/$)"
    return re.findall(rf"{block}|^[A-Z].*?;$", SCRIPT.read_text(), re.MULTILINE | re.DOTALL)


def test_through_impyla(node):
    with closing(connect(host="127.0.0.1", port=node.port)) as connection:
        cursor, results = connection.cursor(), []
        for sql in statements():
            cursor.execute(sql)
            results.append(cursor.fetchall() if cursor.has_result_set else None)
        assert results[-2:] == [[(line,) for line in OUTPUT], BY_COUNTRY]

        cursor.execute("CALL load_day(DATE '2026-03-04', NULL, 0.9)")
        assert [column[0] for column in cursor.description] == ["p_loaded", "output"]
        [(loaded, output)] = cursor.fetchall()
        assert loaded == 1 and output.endswith("1 sales, 2 rejected, 2 customers")

        cursor.execute("INSERT INTO rates VALUES ('USD', DATE '2026-03-01', 1)")
        with pytest.raises(Error, match=r"several rates\s+at line 30 of shop.load_day"):
            cursor.execute("CALL load_day(DATE '2026-03-01')")
        cursor.close()


def test_through_the_shell(binary, tmp_path):
    command = [binary, "sql", "--data-dir", tmp_path, "-f", SCRIPT]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert all(line in printed for line in OUTPUT) and "27.60" in printed
