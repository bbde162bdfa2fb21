"""The narrative preset's targets that `race.py` does not hold: the time of small books, and the memory of large ones.

python -m benchmarks.narrative            # 2,000 rows, and then 5M payments
python -m benchmarks.narrative 1000000    # the same with another size
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import recon
from benchmarks import workloads
from benchmarks.labelled import labelled_books

MAX_SMALL_S = 1.0
MAX_GB, PAYMENTS = 6.0, 5_000_000

# Each runs in a process of its own, so that making the books adds nothing to the memory of the run.
_WRITE = """
import sys
from benchmarks.workloads import narratives
for frame, name in zip(narratives(int(sys.argv[2])), ("ledger", "bank")):
    frame.write_parquet(f"{sys.argv[1]}/{name}.parquet")
"""
_RUN = """
import resource, sys, recon
folder = sys.argv[1]
recon.reconcile(f"{folder}/ledger.parquet", f"{folder}/bank.parquet", rules="narrative").write_parquet(f"{folder}/out")
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9)
"""


def time_run(books) -> float:
    start = time.perf_counter()
    recon.reconcile(*books, rules="narrative").matches.collect()
    return time.perf_counter() - start


def main(payments: int = PAYMENTS) -> int:
    small = [workloads.narratives(1_000), *(labelled_books(seed, payments=1_000) for seed in range(20))]
    seconds = [time_run(books) for books in small]
    print(f"2,000 rows: median {statistics.median(seconds):.2f} s, slowest {max(seconds):.2f} s (limit {MAX_SMALL_S})")

    with tempfile.TemporaryDirectory() as folder:
        root = Path(__file__).parent.parent
        subprocess.run([sys.executable, "-c", _WRITE, folder, str(payments)], cwd=root, check=True)
        start = time.perf_counter()
        peak_gb = float(subprocess.check_output([sys.executable, "-c", _RUN, folder], cwd=root))
    print(f"{payments:,} payments: {time.perf_counter() - start:.1f} s, {peak_gb:.2f} GB (limit {MAX_GB} at 5M)")
    return int(max(seconds) > MAX_SMALL_S or peak_gb > MAX_GB)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
