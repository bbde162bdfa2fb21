"""Pairs rows of equal amount, oldest first: each source in turn takes the oldest free target in its window."""

import numpy as np

from recon.batch.arrays import Ints, run_numbers, run_starts, sort_order
from recon.batch.batch import Batch
from recon.matching.cells import by_id_within_cells
from recon.matching.rule import Matches
from recon.matching.window import Window


def oldest_first(rows: Batch, window: Window) -> Matches:
    order = sort_order(rows.code, rows.currency, rows.amount, rows.is_target, rows.day)
    starts_line = rows.is_start | run_starts(rows.currency.take(order), rows.amount.take(order))
    day, is_target = rows.day.take(order), rows.is_target.take(order)
    position = by_id_within_cells(rows.arrays, rows.position.take(order), starts_line | run_starts(is_target, day))

    line = run_numbers(starts_line).astype(np.int64) << 32
    targets, source_line, source_day = (line + day)[is_target], line[~is_target], day[~is_target]
    first = np.searchsorted(targets, source_line + window.first(source_day))
    end = np.searchsorted(targets, source_line + window.last(source_day), side="right")
    taken = np.maximum(first, np.append(0, _next_free(first, end))[:-1])
    return Matches.of_pairs(position[~is_target][taken < end], position[is_target].take(taken[taken < end]))


def _next_free(first: Ints, end: Ints) -> Ints:
    """The next free target after each source's turn: min(max(previous, first) + 1, end).

    Less the source's number, that step is a clamp. Clamps compose, so all turns are found by doubling.
    """
    turn = np.arange(len(first))
    high = end - turn
    low = np.minimum(first + 1 - turn, high)
    is_fresh = first >= np.append(0, end)[:-1]  # No earlier source can have taken one of its targets.
    high[is_fresh] = low[is_fresh]
    undecided, reach = np.flatnonzero(low < high), 1
    while len(undecided):
        bounds = low.take(undecided), high.take(undecided)
        low[undecided], high[undecided] = (np.clip(earlier.take(undecided - reach), *bounds) for earlier in (low, high))
        undecided, reach = undecided[low.take(undecided) < high.take(undecided)], 2 * reach
    return low + turn
