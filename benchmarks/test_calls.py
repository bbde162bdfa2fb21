"""Whole calls, beside the plain-Python reference, DuckDB SQL and plain Polars."""

import polars as pl
import pytest

import recon
from benchmarks import peers, workloads
from benchmarks.conftest import SIZES
from benchmarks.race import recon_classifier
from tests import reference

pytestmark = [
    pytest.mark.parametrize("size", SIZES),
    pytest.mark.parametrize("who", ["recon", "duckdb", "polars", "reference"]),
]


def test_classify(timed, who, size):
    frames = workloads.leftovers(size, shuffled=True)
    if who == "reference":
        source, target, *matched = (
            reference.rows_of(frame, side)
            for frame, side in zip([*frames, frames[2]], ["source", "target"] * 2, strict=True)
        )

        def call():
            return reference.classify(source + target, matched[0] + matched[1])
    else:
        call = {"recon": recon_classifier, "duckdb": peers.duckdb_classifier, "polars": peers.polars_classifier}[who](
            *frames
        )
    rows = frames[0].height + frames[1].height
    assert len(timed("classify", who, size, rows, call)) == rows


def test_reconcile(timed, tmp_path, who, size):
    books, paths = workloads.books(size), (tmp_path / "ledger.parquet", tmp_path / "bank.parquet")
    for frame, path in zip(books, paths, strict=True):
        frame.write_parquet(path)
    calls = {
        "recon": lambda: recon.reconcile(*paths).write_parquet(tmp_path),
        "duckdb": lambda: peers.duckdb_reconcile(*paths, tmp_path),
        "polars": lambda: peers.polars_reconcile(*paths, tmp_path),
        "reference": lambda: reference.reconcile(*map(pl.read_parquet, paths)),
    }
    timed("reconcile", who, size, sum(frame.height for frame in books), calls[who])
