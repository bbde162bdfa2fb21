"""What the cascade knows about each key's rows."""

from typing import NamedTuple

import numpy as np
import polars as pl

from recon.batch import Batch
from recon.batch.arrays import Ints, Mask
from recon.batch.state import OPEN
from recon.threads import together


class Couples(NamedTuple):
    """Rows of a batch, side by side."""

    source: Ints
    target: Ints


def counts(batch: Batch) -> pl.DataFrame:
    """For each row: its state and side, its key's counts, and whether it repeats a matched row."""
    state, is_target = batch.state, batch.is_target
    is_open, code = state == OPEN, batch.code
    batch.starts

    def per_row(is_counted: Mask) -> Ints:
        # The cascade only tells none, one and several apart, and bytes are quicker than words.
        return np.minimum(batch.count(is_counted), 2).astype(np.uint8).take(code)

    masks = (is_open & ~is_target, is_open & is_target, ~is_target, is_target)
    ns, nt, ls, lt = together(*(lambda mask=mask: per_row(mask) for mask in masks), rows=len(batch))
    repeats = _repeats_a_match(batch, is_open, (ns + nt == 1) & (ls + lt > 1))
    return pl.DataFrame(
        {"state": state, "is_target": is_target, "ns": ns, "nt": nt, "ls": ls, "lt": lt, "repeats_a_match": repeats}
    )


def _repeats_a_match(batch: Batch, is_open: Mask, has_one_open_row: Mask) -> Mask:
    """True on a key's only open row when a matched row of its side has its currency, amount and day."""
    repeats = np.zeros(len(batch), bool)
    lone = np.flatnonzero(has_one_open_row & is_open)
    if len(lone):
        matched = np.flatnonzero(has_one_open_row & ~is_open)
        lone = lone.take(np.searchsorted(batch.code.take(lone), batch.code.take(matched)))
        columns, ours, theirs = batch.columns, batch.position.take(lone), batch.position.take(matched)
        is_same = batch.is_target.take(lone) == batch.is_target.take(matched)
        for values in (columns.amount, columns.day, columns.currency):
            is_same &= values.take(ours) == values.take(theirs)
        repeats[lone[is_same]] = True
    return repeats


def couples(batch: Batch, rows: pl.DataFrame) -> Couples:
    """The keys that have one source row and one target row, both still unclassified."""
    is_left = (rows["state"] == OPEN) & (rows["ns"] == 1) & (rows["nt"] == 1)
    left = is_left.arg_true().to_numpy().astype(np.int64)
    code = batch.code.take(left)
    first = np.flatnonzero(code[1:] == code[:-1])
    return Couples(left.take(first), left.take(first + 1))


def values_of_couples(batch: Batch, couple: Couples) -> pl.DataFrame:
    values = {"state": np.full(len(couple.source), OPEN, np.uint8)}
    for prefix, rows in zip(("", "target_"), couple, strict=True):
        position = batch.position.take(rows)
        values |= {prefix + name: getattr(batch.columns, name).take(position) for name in ("amount", "currency", "day")}
    return pl.DataFrame(values)
