"""Rows come back from disk as they went."""

import dataclasses
from datetime import date, datetime, time
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from recon.execution.blocks import pick_rows, read_blocks, write_blocks
from recon.schema import CURRENCY


@pytest.mark.parametrize(
    ("dtype", "small", "large"),
    [
        (pl.Int64, 127, -(2**63)),
        (pl.Int64, -128, 2**31),
        (pl.UInt64, 1, 2**64 - 1),
        (pl.Int128, 1, 2**100),
        (pl.Decimal(38, 4), Decimal("0.01"), Decimal(-(10**30))),
        (pl.Decimal(9, 2), Decimal("0.01"), Decimal("9999999.99")),
        (pl.Date, date(1970, 1, 2), date(9999, 12, 31)),
        (pl.Datetime("ms", "Europe/Paris"), datetime(2026, 3, 1), datetime(2026, 7, 1)),
        (pl.Time, time(1), time(2)),
        (pl.Enum([str(number) for number in range(300)]), "0", "299"),
        (pl.Categorical, "a", "b"),
        (pl.Categorical("shops"), "a", "b"),
        (CURRENCY, "EUR", "XTS"),
        (pl.String, "", "é" * 40),
        (pl.Null, None, None),
    ],
    ids=lambda value: str(value)[:12],
)
def test_files_that_store_a_column_differently_are_read_together(dtype, small, large, tmp_path):
    frames = [pl.Series("x", values, dtype).to_frame() for values in ([small, None], [None], [large, small])]
    blocks = [block for frame in frames for block in write_blocks(frame, tmp_path)]
    assert_frame_equal(read_blocks(blocks), pl.concat(frames))


def test_currencies_that_another_process_has_coded(tmp_path):
    rows = pl.DataFrame({"row": [0, 1, 2], "currency": ["EUR", None, "USD"]}).cast({"currency": CURRENCY})
    [ours] = write_blocks(rows, tmp_path)
    swapped = tuple({"EUR": "USD", "USD": "EUR"}.get(name, name) for name in ours.file.labels["currency"])
    theirs = ours._replace(file=dataclasses.replace(ours.file, labels={"currency": swapped}))
    assert read_blocks([ours, theirs])["currency"].to_list() == ["EUR", None, "USD", "USD", None, "EUR"]
    assert read_blocks([ours, theirs], by_row=True)["currency"].to_list() == ["EUR", "USD", None, None, "USD", "EUR"]


@pytest.mark.parametrize("numbers", [[5, 6, 7, 8], [5, 7, 8, 300]])
def test_rows_are_picked_by_their_numbers(numbers, tmp_path):
    rows = pl.DataFrame({"row": numbers, "reference": list("abcd")})
    [block] = write_blocks(rows, tmp_path)
    assert_frame_equal(pick_rows(block, np.array(numbers[1::2])), rows[1::2])
