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
    for codes in columns.scope:
        label = _combined(label, codes[:accepted])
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


def _combined(label: Ints, codes: Ints) -> Ints:
    """Small numbers that are equal where both columns are."""
    if not len(label):
        return label
    lowest, labels = codes.min(), int(label.max()) + 1
    if (cells := (int(codes.max()) - int(lowest) + 1) * labels) <= len(label):
        cell = filled(
            len(label),
            np.intp,
            lambda part: (codes[part].astype(np.intp) - lowest.astype(np.intp)) * labels + label[part],
        )
        is_used = np.zeros(cells, bool)
        is_used[cell] = True
        return (np.cumsum(is_used, dtype=np.uint32) - 1).take(cell)
    order = sort_order(label, codes)
    combined = np.empty(len(label), np.uint32)
    combined[order] = run_numbers(run_starts(label.take(order), codes.take(order)))
    return combined
