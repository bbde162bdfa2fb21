"""The wheel is whole, and runs outside the checkout."""

import json
import os
import subprocess
import sys
import zipfile

from tests.ledgers import ROOT


def test_the_wheel_has_every_file_and_runs_elsewhere(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("polars_recon-*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        shipped = {name for name in wheel.namelist() if name.startswith("recon/")}
    files = (path for path in (ROOT / "recon").rglob("*") if path.is_file() and path.suffix != ".pyc")
    assert shipped == {path.relative_to(ROOT).as_posix() for path in files} > {"recon/py.typed"}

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
