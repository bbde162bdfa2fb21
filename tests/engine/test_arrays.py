"""The array tools against plain Python."""

import random

import numpy as np
import polars as pl
import pytest

from recon import tuning
from recon.batch.arrays import sort_order, sum_by_group
from recon.references import normalize_references


@pytest.mark.parametrize("cores", [1, 2, 7])
def test_sort_order_is_a_stable_sort_for_columns_of_any_width(monkeypatch, cores):
    monkeypatch.setattr(tuning, "PARALLEL_SORT_FROM_ROWS", 1)
    monkeypatch.setattr("polars.thread_pool_size", lambda: cores)
    rng = np.random.default_rng(0)
    for rows in (0, 1, 2, 300):
        wide = rng.choice([-(2**63), -1, 0, 2**40, 2**63 - 1], rows)
        columns = [rng.random(rows) < 0.5, wide, rng.integers(-3, 3, rows).astype(np.int32), wide[::-1].view(np.uint64)]
        assert sort_order(*columns).tolist() == sorted(range(rows), key=lambda row: [c[row] for c in columns])


def test_totals_are_exact_beyond_int64():
    amounts = np.array([2**63 - 1, -(2**63) + 1, 2**63 - 1, -7, 5])
    assert sum_by_group(np.array([0, 1, 0, 1, 0]), amounts, 2).to_list() == [2**64 + 3, -(2**63) - 6]


def test_normalising_equals_its_definition(thresholds):
    rng = random.Random(0)
    for alphabet in ("AB1", "azAZ@[`{09 -/.,\t\r\n\x00\x7f", "aé ß-\u00a0\u2003日/", " "):
        texts = [
            None if rng.random() < 0.1 else "".join(rng.choices(alphabet, k=rng.randrange(40))) for _ in range(500)
        ]
        expected = [text and "".join(text.upper().split()).replace("-", "").replace("/", "") for text in texts]
        assert normalize_references(pl.Series(texts)).to_list() == expected
        assert normalize_references(pl.Series(texts).slice(77)).to_list() == expected[77:]
