"""The wheel is whole and runs outside the checkout, and its dependencies are tested at their floors."""

import json
import os
import subprocess
import sys
import tomllib
import zipfile

from tests import quick
from tests.ledgers import ROOT


def test_the_wheel_has_every_file_and_runs_elsewhere(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("polars_recon-*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        shipped = {name for name in wheel.namelist() if name.startswith("recon/")}
    files = (path for path in (ROOT / "recon").rglob("*") if path.is_file() and path.suffix != ".pyc")
    assert (
        shipped
        == {path.relative_to(ROOT).as_posix() for path in files}
        > {"recon/py.typed", "recon/jobs/job.schema.json"}
    )

    run = [
        sys.executable,
        "-m",
        "recon",
        "run",
        ROOT / "data/ledger.csv",
        ROOT / "data/bank.csv",
        "-o",
        "out",
        "--json",
    ]
    done = subprocess.run(run, cwd=tmp_path, env=os.environ | {"PYTHONPATH": "site"}, check=True, capture_output=True)
    assert json.loads(done.stdout)["rows_matched"] == 11


def test_every_dependency_has_a_floor_and_quick_tests():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    for_users = [name for name in extras if name not in ("all", "bench", "test", "dev")]
    assert extras["all"] == [f"polars-recon[{','.join(for_users)}]"]
    required = [*project["dependencies"], *(it for name in for_users for it in extras[name])]
    assert {it.partition(">=")[0] for it in required} == set(quick.BY_DEPENDENCY)
    assert all(">=" in it for it in required)


def test_the_quick_tests_exist():
    for path, _, name in (test.partition("::") for test in quick.list_tests()):
        assert f"def {name}" in (ROOT / path).read_text(), name
