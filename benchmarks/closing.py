"""Balances and a close over a long history, whole process, each against an ordinary night on the same store.

    python -m benchmarks.closing
    python -m benchmarks.closing --history 91000000 --home FOLDER

The history is that of `benchmarks.nightly`, and all of it lies in the period. The timed nights come after the period,
as those before a real close do. They go into a copy of the store, so `--home` stays as it is. Exits 1 when a target is
missed.
"""

import argparse
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.nightly import SHORT_HISTORY, SIDES, build, copy_store, deliver
from benchmarks.partitions import Run, measure

THROUGH = "2026-02-28"
MOST_AGAINST_NIGHT = 2.0


def deliver_later(folder: Path) -> None:
    import polars as pl

    deliver(folder)
    for path in (path for side in SIDES for path in (folder / side).iterdir()):
        pl.read_parquet(path, memory_map=False).with_columns(pl.col("date") + pl.duration(days=60)).write_parquet(path)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--history", type=int, default=SHORT_HISTORY, help="rows in the period")
    parser.add_argument("--nights", type=int, default=3, help="nights after the period; each command runs as often")
    parser.add_argument("--home", type=Path, help="where the history is kept")
    options = parser.parse_args()
    if options.home:
        options.home.mkdir(parents=True, exist_ok=True)

    with (
        tempfile.TemporaryDirectory(dir=options.home and options.home.parent) as scratch,
        ProcessPoolExecutor(1, get_context("spawn")) as maker,
    ):
        home, folder = options.home or Path(scratch, "history"), Path(scratch, "copy")
        maker.submit(build, home, options.history).result()
        copy_store(home, folder)
        runs: dict[str, list[Run]] = {}

        def time_command(name: str, command: str, *flags: str) -> None:
            arguments = ["-m", "recon", command, folder / "job.toml", *flags]
            runs.setdefault(name, []).append(measure(name, arguments, Path(scratch, "unused"), timeout_s=720))

        for _ in range(options.nights):
            maker.submit(deliver_later, folder).result()
            time_command("night", "run")
        for _ in range(options.nights):
            time_command("balances", "balances", "--through", THROUGH)
            time_command("close", "close", "--through", THROUGH, "--who", "preparer")
            time_command("reopen", "close", "--through", THROUGH, "--who", "preparer", "--reopen", "--why", "Again")

    medians = {name: statistics.median(run.seconds for run in its) for name, its in runs.items()}
    is_met = all(run.is_done for its in runs.values() for run in its)
    for name in ("night", "balances", "close"):
        ratio, peak = medians[name] / medians["night"], max(run.peak_bytes for run in runs[name])
        print(f"{name:<8} median {medians[name]:.2f} s, {ratio:.2f} nights, peak {peak / 1e9:.2f} GB")
        is_met &= ratio <= MOST_AGAINST_NIGHT
    print(f"target: at most {MOST_AGAINST_NIGHT} nights each")
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
