"""What a lazy query's plan says about it, without running it."""

import re

import polars as pl

_TYPED_SCANS = ("Parquet SCAN", "Ipc SCAN")
_ROW_BY_ROW = (
    *_TYPED_SCANS,
    "PROJECT ",
    "ESTIMATED ",
    "FILTER ",
    "FROM",
    "WITH_COLUMNS:",
    "[",
    "SELECT ",
    "ROW INDEX ",
)
_UNREPEATABLE = re.compile(r"\.(?:python_udf|shuffle|sample)")


def is_plain_scan(rows: pl.LazyFrame) -> bool:
    """Whether a query is typed files and nothing else, so that it can be counted and sliced without running it."""
    return _plan(rows).startswith(_TYPED_SCANS)


def rows_scanned(rows: pl.LazyFrame) -> float:
    """Polars' estimate, or infinity where it has none, for typed files that are at most filtered and added to.

    Such a query gives the same rows in the same order each time. For any other, 0.
    """
    plan = _plan(rows)
    steps = map(str.strip, plan.splitlines())
    if " SCAN " not in plan or _UNREPEATABLE.search(plan) or not all(step.startswith(_ROW_BY_ROW) for step in steps):
        return 0
    guess = re.search(r"ESTIMATED ROWS: (\d+)", plan)
    return int(guess[1]) if guess else float("inf")


def file_of(rows: pl.LazyFrame) -> str:
    """The path of a plain scan of one file. For any other query, text that names no file."""
    found = re.match(r"(?:Parquet|Ipc) SCAN \[(.*)\]\n", _plan(rows))
    return found[1] if found else ""


def files_named(rows: pl.LazyFrame) -> list[str]:
    """The files that any query scans. Of a long list, its plan names only the first."""
    lists = re.findall(r" SCAN \[(.*)\]\n", _plan(rows))
    return [path for listed in lists for path in (listed, *listed.split(", "))]  # A name may have a comma.


def _plan(rows: pl.LazyFrame) -> str:
    return rows.explain(optimized=False)
