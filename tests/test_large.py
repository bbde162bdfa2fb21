"""Books large enough for the paths that small ledgers never take: slices, threads and real chunks."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import recon
from benchmarks import peers
from benchmarks.workloads import books
from tests.ledgers import command


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    for side, name in zip(books(1_500_000), ("ledger", "bank"), strict=True):
        side.write_parquet(folder / name)
    recon.reconcile(folder / "ledger", folder / "bank").write_parquet(folder / "whole")
    return folder


def test_the_matches_are_those_of_a_plain_join(folder):
    peers.polars_reconcile(folder / "ledger", folder / "bank", folder)
    ours, theirs = (
        pl.read_parquet(out / "matches.parquet").select(pl.col("side").to_physical(), "id", "rule", "currency", "date")
        for out in (folder / "whole", folder)
    )
    assert_frame_equal(ours, theirs.sort("side", "id"))


def test_partitions_give_the_same_tables(folder):
    done = command("run", "ledger", "bank", "--out", "parts", "--memory-limit", "700MB", "--json", cwd=folder)
    assert '"partition' in done.stdout, done.stderr
    for name in ("matches", "exceptions", "summary"):
        assert_frame_equal(*(pl.read_parquet(folder / out / f"{name}.parquet") for out in ("whole", "parts")))
