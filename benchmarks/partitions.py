"""Time and peak memory of `recon run --memory-limit`, beside an in-memory run and DuckDB under the same limit.

    python -m benchmarks.partitions 8000000 --memory-limit 1GB
    python -m benchmarks.partitions 100000000 --memory-limit 4GB --against in-memory duckdb

Each run is a process of its own, Parquet to Parquet. Exits 1 when a target is missed.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

PAYMENTS_PER_FILE = 2_000_000
IN_MEMORY_PAYMENTS = 10_000_000
MAX_COST_PER_ROW = 1.3  # Times that of the in-memory run.
MIN_SPEED_UP = 2.0  # Over DuckDB.

# The peer, unchanged but for the limit and a place to spill to.
DUCKDB = """
import functools, sys, duckdb
from benchmarks.peers import duckdb_reconcile
source, target, out, limit = sys.argv[1:]
duckdb.connect = functools.partial(duckdb.connect, config={"memory_limit": limit, "temp_directory": out + "/spill"})
duckdb_reconcile(source, target, out)
"""


class Run(NamedTuple):
    seconds: float
    peak_bytes: int
    is_done: bool


def write_books(folder: Path, first: int, payments: int) -> None:
    from benchmarks.workloads import books

    for side, rows in zip(("ledger", "bank"), books(payments, seed=first, first=first), strict=True):
        rows.write_parquet(folder / f"{side}-{first:012}.parquet")


def inputs(home: Path, payments: int) -> list[str]:
    """Globs for the two sides. Files from an earlier run are used again."""
    (folder := home / str(payments)).mkdir(parents=True, exist_ok=True)
    # Made elsewhere, because a child's peak memory starts from its parent's.
    with ProcessPoolExecutor(1, get_context("spawn")) as maker:
        for first in range(0, payments, PAYMENTS_PER_FILE):
            if not (folder / f"bank-{first:012}.parquet").exists():
                maker.submit(write_books, folder, first, min(PAYMENTS_PER_FILE, payments - first)).result()
    return [str(folder / f"{side}-*.parquet") for side in ("ledger", "bank")]


def measure(name: str, arguments: Sequence[object], out: Path, timeout_s: float) -> Run:
    out.mkdir()
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    (timer := threading.Timer(timeout_s, process.terminate)).start()
    _, process.returncode, usage = os.wait4(process.pid, 0)
    timer.cancel()
    run = Run(
        time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), not process.returncode
    )
    shutil.rmtree(out)
    print(f"{name}: {run.seconds:.1f} s, peak {run.peak_bytes / 1e9:.2f} GB{'' if run.is_done else ', did not finish'}")
    return run


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("payments", type=int)
    parser.add_argument("--memory-limit", default="4GB")
    parser.add_argument("--against", nargs="*", choices=["in-memory", "duckdb"], default=[])
    parser.add_argument("--data", type=Path, help="keep the inputs in this folder")
    parser.add_argument("--timeout", type=float, default=1800, help="seconds allowed for each run")
    options = parser.parse_args()
    payments, limit, met = options.payments, options.memory_limit, []

    with tempfile.TemporaryDirectory() as scratch:
        home, out = options.data or Path(scratch), Path(scratch) / "out"
        sides, recon = inputs(home, payments), ["-m", "recon", "run", "--out", out]
        ours = measure(
            f"recon, {payments:,} in {limit}", [*recon, *sides, "--memory-limit", limit], out, options.timeout
        )
        if "in-memory" in options.against:
            arguments = [*recon, *inputs(home, IN_MEMORY_PAYMENTS)]
            runs = [
                measure(f"recon, {IN_MEMORY_PAYMENTS:,} in memory", arguments, out, options.timeout) for _ in range(3)
            ]
            cost = ours.seconds / payments / (sorted(runs)[1].seconds / IN_MEMORY_PAYMENTS)
            print(f"A row costs {cost:.2f}x what it does in memory.")
            met.append(cost <= MAX_COST_PER_ROW)
        if "duckdb" in options.against:
            theirs = measure(
                f"DuckDB, {payments:,} in {limit}", ["-c", DUCKDB, *sides, out, limit], out, options.timeout
            )
            print(
                f"{theirs.seconds / ours.seconds:.2f}x DuckDB's speed."
                if theirs.is_done
                else "Compare at a smaller size."
            )
            met.append(not theirs.is_done or theirs.seconds >= MIN_SPEED_UP * ours.seconds)

    from recon.execution.budget import Resources

    return int(not all([ours.is_done, ours.peak_bytes <= Resources(memory_limit=limit).limit_bytes, *met]))


if __name__ == "__main__":
    sys.exit(main())
