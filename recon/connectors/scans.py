"""What a lazy query's plan says about it, without running it."""

import re
from contextlib import suppress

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
    """The files that any query scans."""
    plan = _plan(rows)
    lists = re.findall(r" SCAN \[(.*)\]\n", plan)
    named = [path for listed in lists for path in (listed, *listed.split(", "))]  # A name may have a comma.
    return [*named, *_files_visited(rows)] if " other sources]" in plan else named


def _files_visited(rows: pl.LazyFrame) -> list[str]:
    """Of a long list, a plan prints only the first. The rest are known to the visitor that Polars has for engines."""
    visitor = rows._ldf.visit()
    paths, nodes, seen = list[str](), [visitor.get_node()], set[int]()
    while nodes:
        seen.add(node := nodes.pop())
        visitor.set_node(node)
        nodes += (inputs := set(visitor.get_inputs())) - seen
        with suppress(NotImplementedError):  # It cannot show every kind of source.
            paths += () if inputs else getattr(visitor.view_current_node(), "paths", ())
    return paths


def _plan(rows: pl.LazyFrame) -> str:
    return rows.explain(optimized=False)
