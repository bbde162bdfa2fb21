"""Every feature through every interface, with time and peak memory.

    python -m benchmarks.everything [--sizes 1000 100000 5000000] [WORD ...]

Each cell is a process of its own. "python" is the call alone, after imports and a warm-up; the others
are whole processes, start-up included. Plain Polars, which does less (see `peers`), is timed both ways.
"with report" is the job file with an HTML report; "nightly" is a first load into an empty store;
"partitioned" has a memory limit that forces partitions.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.inputs import COLUMNS, INPUTS

RULES = {
    "tolerance and fee": {"kind": "pair", "days": 3, "tolerance": 500, "fee": {"percent": 1}},
    "business days, oldest": {"kind": "pair", "days": 3, "calendar": "XECB", "order": "oldest"},
    "another key, groups": {"kind": "group", "on": "reference", "many_to_many": True},
}
FEATURES = (*INPUTS, "CSV files", *RULES, "narrative preset")
CELLS = ("python", "polars call", "command", "job file", "with report", "nightly", "partitioned", "polars process")


def prepare(feature, size, folder):
    from benchmarks import workloads

    shape = INPUTS.get(feature, INPUTS["ordinary"])
    books = workloads.narratives(size) if feature == "narrative preset" else workloads.books(size)
    for side, frame in zip(("source", "target"), books, strict=True):
        (folder / side).mkdir()
        for number, part in enumerate(frame.iter_slices(-(-frame.height // shape.files))):
            rows = part.lazy().with_columns(shape.change)
            path = folder / side / f"{number:04}.{_ending(feature)}"
            rows.sink_csv(path) if feature == "CSV files" else rows.sink_parquet(path)


def _ending(feature):
    return "csv" if feature == "CSV files" else "parquet"


def _settings(feature):
    rules = "narrative" if feature == "narrative preset" else [RULES[feature]] if feature in RULES else None
    return {
        key: value for key, value in {"rules": rules, "by": getattr(INPUTS.get(feature), "by", None)}.items() if value
    }


def _call(feature, folder, who):
    paths = [folder / side / f"*.{_ending(feature)}" for side in ("source", "target")]
    if who == "python":
        import recon
        from recon.matching.presets import rules_from_tables

        options = _settings(feature) | ({"rules": rules_from_tables([RULES[feature]])} if feature in RULES else {})
        return lambda: recon.reconcile(*paths, **options).write_parquet(folder / "out")

    import polars as pl

    from benchmarks import peers

    def scan(path):
        if feature == "CSV files":
            return pl.scan_csv(path, schema_overrides={"amount": pl.Decimal(18, 2), "date": pl.Date})
        return pl.scan_parquet(path).with_columns(INPUTS[feature].mend).select(COLUMNS)

    return lambda: peers.polars_reconcile(*paths, folder, scan)


def _toml(value):
    return (
        "{" + ", ".join(f"{k} = {_toml(v)}" for k, v in value.items()) + "}"
        if isinstance(value, dict)
        else (f"[{', '.join(map(_toml, value))}]" if isinstance(value, list) else json.dumps(value))
    )


def _command(feature, size, folder, cell):
    """None where the cell does not apply."""
    child = [sys.executable, "-m", "benchmarks.everything", "--child", cell, feature, str(size), str(folder)]
    if cell.startswith("polars"):
        return child if feature in INPUTS or feature == "CSV files" else None
    if cell in ("python", "prepare"):
        return child
    run, settings = [sys.executable, "-m", "recon", "run"], _settings(feature)
    if cell == "command":
        flags = [word for name, value in settings.items() for word in (f"--{name}", value)]
        return (
            None if feature in RULES else [*run, folder / "source", folder / "target", "--out", folder / "out", *flags]
        )
    if cell == "partitioned":
        if size < 1_000_000:
            return None
        settings["memory_limit"] = "1GB"
    job = settings | {side: {"path": side} for side in ("source", "target")}
    job["state" if cell == "nightly" else "output"] = {"path": "out"}
    (folder / "job.toml").write_text("".join(f"{key} = {_toml(value)}\n" for key, value in job.items()))
    return [*run, folder / "job.toml", *(["--report", folder / "report.html"] if cell == "with report" else [])]


def measure(command, folder):
    """Seconds and peak megabytes; None if the run refuses."""
    shutil.rmtree(folder / "out", ignore_errors=True)
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        return None
    return float(printed[5:]) if printed.startswith("call ") else time.perf_counter() - start, usage.ru_maxrss / 1024


def child(cell, feature, size, folder):
    if cell == "prepare":
        return prepare(feature, size, folder)
    call, seconds = _call(feature, folder, cell), []
    for _ in range(1 if cell == "polars process" else 2 if size > 1_000_000 else 6):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    if seconds[1:]:
        print("call", sorted(seconds[1:])[len(seconds[1:]) // 2])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", help="only the features whose names hold one of these")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1_000, 100_000, 5_000_000], help="payments")
    parser.add_argument("--cells", nargs="+", default=CELLS, choices=CELLS)
    parser.add_argument("--child", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        return child(*options.child[:2], int(options.child[2]), Path(options.child[3]))
    for size in options.sizes:
        print(f"\n| {size:,} payments: s (MB) | {' | '.join(options.cells)} |\n| --- |{' ---: |' * len(options.cells)}")
        for feature in (name for name in FEATURES if any(word in name for word in options.words or [""])):
            with tempfile.TemporaryDirectory() as name:
                subprocess.run(_command(feature, size, folder := Path(name), "prepare"), check=True)
                shown = []
                for cell in options.cells:
                    if command := _command(feature, size, folder, cell):
                        runs = [
                            measure(command, folder)
                            for _ in range(
                                1 if size > 1_000_000 or ("--child" in command and "process" not in cell) else 3
                            )
                        ]
                        shown.append(
                            "{:.3g} ({:.0f})".format(*sorted(runs)[len(runs) // 2]) if all(runs) else "refused"
                        )
                    else:
                        shown.append("")
            print(f"| {feature} | {' | '.join(shown)} |", flush=True)


if __name__ == "__main__":
    main()
