"""Reports, diagnosis and explanations beside the run that they are about.

`pytest benchmarks/test_reports.py`. With RECON_STORE set to a store's folder, `explain` is timed on that too.
"""

import os
import subprocess
import sys
import time
from statistics import median

import polars as pl
import pytest
from polars import col

import recon
from benchmarks.workloads import books

PAYMENTS = 1_000_000
FAULTS = {
    "ordinary": {},
    "flipped": {"amount": -col("amount")},  # Nearly two million exceptions.
    "prefixed": {"reference": "BANK-" + col("reference")},  # Nearly two million cases.
}


def seconds(step, rounds=3):
    def once():
        start = time.perf_counter()
        step()
        return time.perf_counter() - start

    return median(once() for _ in range(rounds))


def command(*arguments):
    return lambda: subprocess.run(
        [sys.executable, "-m", "recon", *map(str, arguments)], check=True, capture_output=True
    )


def beside(benchmark, step, baseline_s):
    """The median time of `step`, as a multiple of the baseline's."""
    benchmark.pedantic(step, rounds=3)
    benchmark.extra_info["baseline_s"] = baseline_s
    print(f" {benchmark.stats['median']:.3f} s beside {baseline_s:.3f} s")
    return benchmark.stats["median"] / baseline_s


@pytest.fixture(scope="module", params=FAULTS)
def run(request, tmp_path_factory):
    """The folder of a finished `recon run`, and how long that command takes."""
    folder, (source, target) = tmp_path_factory.mktemp(request.param), books(PAYMENTS)
    source.write_parquet(folder / "source.parquet")
    target.with_columns(**FAULTS[request.param]).write_parquet(folder / "target.parquet")
    return folder, seconds(command("run", folder / "source.parquet", folder / "target.parquet", "-o", folder))


def test_a_page_takes_at_most_three_runs(benchmark, run):
    folder, run_s = run
    assert beside(benchmark, command("report", folder, "-o", folder / "report.html"), run_s) <= 3
    assert (folder / "report.html").stat().st_size < 10_000_000


@pytest.mark.parametrize("run", ["ordinary"], indirect=True)
def test_a_workbook_takes_at_most_three_runs(benchmark, run):
    folder, run_s = run
    assert beside(benchmark, command("report", folder, "-o", folder / "report.xlsx"), run_s) <= 3


def test_diagnosis_adds_at_most_a_tenth(benchmark, run, tmp_path):
    folder, run_s = run
    result = recon.reconcile(folder / "source.parquet", folder / "target.parquet")
    result.write_parquet(tmp_path)
    share = beside(benchmark, lambda: recon.diagnose(result), run_s)
    assert share / (1 - share) <= 0.1  # The command's time includes its own diagnosis.


@pytest.mark.skipif("RECON_STORE" not in os.environ, reason="RECON_STORE names no store")
@pytest.mark.parametrize("table", ["matches", "exceptions"])
def test_explain_on_a_store_takes_under_a_second(benchmark, table):
    store = recon.Store(os.environ["RECON_STORE"])
    reference = getattr(store, table).select(pl.col("reference")).drop_nulls().head(1).collect().item()
    load = [sys.executable, "-c", "import recon"]
    start_up_s = seconds(lambda: subprocess.run(load, check=True))
    assert (beside(benchmark, command("explain", store.path, reference), start_up_s) - 1) * start_up_s < 1
