"""The engine's targets: recon beside its peers, taking turns in one process.

python -m benchmarks.race [WORD ...]     # only the races whose names hold all the words
"""

import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq

import recon
from benchmarks import peers, workloads
from benchmarks.inputs import INPUTS
from recon import Fee, Group, Key, Pair, Reversal, Subset


def recon_classifier(source: pl.DataFrame, target: pl.DataFrame, matched: pl.DataFrame, all_columns: bool = False):
    """Return the call to time. The peers take keys already normalised and return only types."""

    def call() -> pl.DataFrame:
        feeds = [recon.Feed(frame, normalize=all_columns) for frame in (source, target, matched)]
        exceptions = recon.classify(*feeds, matched_target=feeds[2])
        return (exceptions if all_columns else exceptions.select("side", "id", "type")).collect()

    return call


def classify(size, folder, shuffled=False, all_columns=False):
    frames = workloads.leftovers(size, shuffled=shuffled)
    calls = [
        recon_classifier(*frames, all_columns),
        peers.duckdb_classifier(*frames),
        peers.polars_classifier(*frames),
    ]
    expected = {peers.TYPES[state]: count for state, count in calls[2]()["state"].value_counts().rows()}
    assert dict(calls[0]()["type"].value_counts().rows()) == expected
    return calls


def saved(frames, folder, ending="parquet"):
    folder.mkdir()
    paths = folder / f"ledger.{ending}", folder / f"bank.{ending}"
    for frame, path in zip(frames, paths, strict=True):
        getattr(frame, f"write_{ending}")(path)
    return paths


def run(paths, **options):
    give = pl.scan_parquet if paths[0].suffix == ".parquet" else str
    return lambda: recon.reconcile(*map(give, paths), **options).write_parquet(paths[0].parent / "ours")


def read_codec(path):
    return pq.read_metadata(path).row_group(0).column(0).compression.lower()


def reconcile(size, folder, ending="parquet", change=()):
    """The peers are told a CSV's types. recon has to find them out."""
    frames = [side.with_columns(change) for side in workloads.books(size)]
    paths = saved(frames, folder / "books", ending)
    scan = pl.scan_parquet if ending == "parquet" else partial(pl.scan_csv, schema=frames[0].schema)
    del frames
    calls = [
        run(paths),
        partial(peers.duckdb_reconcile, *paths, folder),
        partial(peers.polars_reconcile, *paths, folder, scan),
    ]
    for call, out in zip(calls, (folder / "books" / "ours", folder, folder), strict=True):
        call()
        assert read_codec(out / "matches.parquet") == peers.CODEC, "recon and its peers must write the same codec."
    ours, theirs = (pl.read_parquet(out / "matches.parquet")["rule"] for out in (folder / "books" / "ours", folder))
    assert dict(ours.value_counts().rows()) == dict(theirs.value_counts().rows())
    return calls


def against_the_defaults(folder, rules=None, change=None, workload=workloads.books):
    """The rival is recon itself: its default rules on ordinary books."""
    frames = [side.with_columns(change) if change else side for side in workload(1_000_000)]
    return [run(saved(frames, folder / "hard"), rules=rules), run(saved(workloads.books(1_000_000), folder / "plain"))]


def narrative_growth(folder):
    """The rival is the same preset on a fifth of the payments."""
    sizes = {"large": 5_000_000, "small": 1_000_000}
    return [run(saved(workloads.narratives(size), folder / name), rules="narrative") for name, size in sizes.items()]


HALF_UNMATCHED = INPUTS["half the rows unmatched"].change
ONE_REFERENCE = [pl.lit("RENT").alias("reference")]
ONE_AMOUNT = [*ONE_REFERENCE, pl.lit(10).alias("amount"), pl.col("id").hash().cast(pl.String)]
A_YEAR = [*ONE_REFERENCE, pl.col("date") + pl.duration(days=pl.col("id").hash() % 365)]
RATES = [{"base": "EUR", "quote": "USD", "rate": 1.1}, {"base": "EUR", "quote": "GBP", "rate": 0.85}]
RULES = {
    "tolerance": Pair(days=3, tolerance=2, percent=1),
    "fee": Pair(days=3, fee=Fee(2.9, 0.3)),
    "business days": Pair(days=2, calendar="XECB"),
    "oldest first": Pair(days=3, order="oldest"),
    "rates": Pair(days=3, rates=RATES, percent=1),
    "another column": Pair(days=3, on="reference"),
    "extracted keys": Group(on=Key(source_pattern=r"\d{9}$", target_pattern=r"\d{9}$"), many_to_many=True),
    "many to many": Group(days="any", many_to_many=True, tolerance=1),
    "reversal": Reversal(),
    "link": Pair(days=3, tolerance="any", link=True),
    "subset": Subset(on=Key()),
}
# For each race: what to time, and the least ratio of the faster rival's time to ours.
RACES = {
    "classify 10k": (partial(classify, 10_000), 1 / 1.6),
    "classify 100k": (partial(classify, 100_000), 1.5),
    "classify 1M": (partial(classify, 1_000_000), 6),
    "classify 1M shuffled": (partial(classify, 1_000_000, shuffled=True), 6),
    "classify 1M shuffled, all columns": (partial(classify, 1_000_000, shuffled=True, all_columns=True), 1.5),
    "reconcile 10k": (partial(reconcile, 10_000), 1 / 1.6),
    "reconcile 100k": (partial(reconcile, 100_000), 1.5),
    "reconcile 1M": (partial(reconcile, 1_000_000), 2.5),
    "reconcile 1M, from CSV": (partial(reconcile, 1_000_000, ending="csv"), 2.5),
    "reconcile 1M, half unmatched": (partial(reconcile, 1_000_000, change=HALF_UNMATCHED), 2.5),
    "reconcile 10M": (partial(reconcile, 10_000_000), 2.5),
    "hot key": (partial(against_the_defaults, change=ONE_REFERENCE), 1 / 5),
    "hot key, one amount, text ids": (partial(against_the_defaults, change=ONE_AMOUNT), 1 / 5),
    "hot key, days=365": (partial(against_the_defaults, change=A_YEAR, rules=[Pair(days=365)]), 1 / 5),
    **{f"rule: {name}": (partial(against_the_defaults, rules=[rule]), 1 / 2) for name, rule in RULES.items()},
    "narrative preset": (partial(against_the_defaults, rules="narrative", workload=workloads.narratives), 1 / 15),
    "narrative preset, 5 times the rows": (narrative_growth, 1 / 5.6),
}


def medians(calls, rounds):
    seconds = [[] for _ in calls]
    for _ in range(rounds):
        for times, call in zip(seconds, calls, strict=True):
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
    return [statistics.median(times) for times in seconds]


def main(words):
    missed = 0
    for name, (prepare, target) in RACES.items():
        if all(word in name for word in words):
            with tempfile.TemporaryDirectory() as folder:
                rounds = 21 if name.endswith("0k") else 7 if "1M" in name else 3
                ours, *rivals = medians(prepare(Path(folder)), rounds)
            ratio, times = min(rivals) / ours, ", ".join(f"{seconds * 1000:.1f}" for seconds in (ours, *rivals))
            verdict = (
                f"{ratio:5.2f}x as fast (target {target})"
                if target >= 1
                else f"{1 / ratio:5.2f} times the cost (limit {1 / target:g})"
            )
            print(f"{name:36}{verdict:34}{times} ms{'' if ratio >= target else '  MISSED'}", flush=True)
            missed += ratio < target
    return missed


if __name__ == "__main__":
    sys.exit(bool(main(sys.argv[1:])))
