"""Counts and totals for the summary."""

from typing import NamedTuple

import numpy as np
import polars as pl

from recon.batch import Columns
from recon.batch.arrays import Ints, run_numbers, run_starts, sort_order, totals
from recon.batch.memory import filled, positions, slices


class Tally(NamedTuple):
    """One entry for each scope, currency, side and state that has rows."""

    state: Ints
    rows: Ints
    amount: pl.Series
    example: Ints  # The position of one of those rows.


def tally(columns: Columns) -> Tally:
    accepted = columns.accepted
    state, label = columns.state[:accepted], columns.currency[:accepted]
    if columns.scope:
        codes = [label, *(values[:accepted] for values in columns.scope)]
        order = sort_order(*codes)
        label = np.empty(accepted, np.uint32)
        label[order] = run_numbers(run_starts(*(values.take(order) for values in codes)))
    states = int(state.max(initial=0)) + 1
    cells = (int(label.max(initial=0)) + 1) * 2 * states
    cell = filled(accepted, np.intp, lambda part: np.multiply(label[part], 2 * states, dtype=np.intp) + state[part])
    cell[columns.sources :] += states
    rows = np.bincount(cell)
    used = np.flatnonzero(rows)
    example = np.empty(cells, np.uint32)
    for part in slices(accepted):
        example[cell[part]] = positions(part)
    return Tally(used % states, rows[used], totals(cell, columns.amount[:accepted], cells, at=used), example[used])
