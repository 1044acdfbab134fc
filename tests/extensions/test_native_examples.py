"""The examples in C, C++ and Rust, each created as its comment says."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from impala.error import HiveServer2Error

EXAMPLES = Path(__file__).parents[2] / "examples/functions"


@pytest.fixture(scope="module")
def flags():
    return []


@pytest.fixture(scope="module")
def built(binary, tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    subprocess.check_call(["make", "--silent", "-C", EXAMPLES, f"OUT={folder}"])
    # `cargo test` has built it.
    shutil.copy(binary.parent / "examples/libwords.so", folder)
    return folder


@pytest.fixture(scope="module")
def examples(nyala, built):
    for source in EXAMPLES.glob("*.[cr]*"):
        comments = re.sub(r"(?m)^(//!?| \*)", "", source.read_text())
        for sql in re.findall(r"CREATE [^;]+", comments):
            nyala.rows(sql.replace("LOCATION '", f"LOCATION '{built}/"))
    return nyala


def test_c(examples):
    sql = "SELECT mean(plus(d, 1)), longest(backwards(concat('ab', repeat('c', d)))) FROM digits"
    assert examples.rows(sql) == [(5.5, "cccccccccba")]
    days = "days_between(DATE '2026-12-26', days_add(DATE '2026-12-20', d))"
    assert examples.rows(f"SELECT count(*) FROM digits, {days} WHERE is_weekend") == [(7,)]


def test_cpp(examples):
    sql = "SELECT sum(d) FROM digits WHERE is_one_of(nullif(cast(d AS STRING), '2'), {})"
    assert examples.rows(sql.format("'2,3,7,11'")) == [(10,)]
    with pytest.raises(HiveServer2Error, match="the list must be a constant"):
        examples.rows(sql.format("cast(d AS STRING)"))


def test_rust(examples):
    text = "if(d = 7, NULL, repeat(' a-word-of-some-length', d))"
    sql = f"SELECT count(*), sum(place), min(word) FROM digits, words({text}) w"
    assert examples.rows(sql) == [(38, 137, "a-word-of-some-length")]
