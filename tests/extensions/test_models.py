"""Models against scikit-learn's and MLlib's, and from R."""

import os
import subprocess
from contextlib import closing
from pathlib import Path

import hive
import model_quality
import pytest
import server
from engines import NyalaSession

ROWS = 8000
PACKAGE = Path(__file__).parents[2] / "r/nyala"


@pytest.fixture(scope="module")
def node(binary, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    with server.running(binary, folder / "data", 894, folder / "log", []) as running:
        yield running


def test_against_scikit_learn(node, tmp_path):
    with closing(NyalaSession(node.port)) as session:
        scores = list(model_quality.against_scikit_learn(session, tmp_path, ROWS))
    assert len({score.model for score in scores}) == 5
    assert [it for it in scores if it.shortfall > model_quality.MAX_SHORTFALL] == []


def test_against_mllib(node, tmp_path):
    with closing(NyalaSession(node.port)) as session:
        of_als, rule_count, is_equal = model_quality.against_mllib(session, tmp_path, ROWS)
    assert of_als.shortfall <= model_quality.MAX_SHORTFALL, of_als
    assert rule_count > 100 and is_equal


def test_the_r_package_passes_its_check_and_its_example_predicts(node, tmp_path):
    prefix = Path(os.environ["NYALA_SERVICES"]) / "r"
    environment = os.environ | {
        "NYALA_PORT": str(node.port),
        "NYALA_JDBC_JARS": str(hive.spark_jars()),
        "_R_CHECK_SYSTEM_CLOCK_": "false",
        # The check would otherwise ask CRAN which packages there are.
        "R_PROFILE_USER": str(tmp_path / "profile"),
    }
    (tmp_path / "src/contrib").mkdir(parents=True)
    (tmp_path / "src/contrib/PACKAGES").touch()
    (tmp_path / "profile").write_text(f"options(repos = c(CRAN = '{tmp_path.as_uri()}'))\n")
    for step in (["build", PACKAGE], ["check", "--no-manual", "nyala_0.1.0.tar.gz"]):
        command = ["micromamba", "run", "-p", prefix, "R", "CMD", *step]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
    assert "Status: OK" in done.stdout, done.stdout
    printed = (tmp_path / "nyala.Rcheck/nyala-Ex.Rout").read_text()
    assert "accuracy" in printed and "[1] 0.9" in printed, printed
