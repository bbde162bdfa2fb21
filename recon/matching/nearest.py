"""Pairs rows of equal amount, smallest gap first, without ever listing the candidates.

Rows are sorted into cells of one key, currency, amount, day and side. Only neighbouring cells can
hold the smallest gap, so the cost does not depend on the width of the window.
"""

from collections.abc import Callable

import numpy as np

from recon.batch.arrays import Ints, Mask, ranges, run_numbers, run_starts, sort_order
from recon.batch.batch import Batch
from recon.matching.cells import by_id_within_cells
from recon.matching.rule import Matches
from recon.matching.window import Window


def nearest_first(rows: Batch, window: Window) -> Matches:
    # A source stands on the nearest day that its window allows, so that no nearer cell is out of bounds.
    day = rows.day
    if not window.earliest <= 0 <= window.latest:
        day = np.where(rows.is_target, day, np.clip(day, window.first(day), window.last(day)))
    order = sort_order(rows.code, rows.currency, rows.amount, day)  # Being stable, it leaves sources first.
    starts_line = rows.is_start | run_starts(rows.currency.take(order), rows.amount.take(order))
    day, is_target = day.take(order), rows.is_target.take(order)
    starts_cell = starts_line | run_starts(day, is_target)
    position = by_id_within_cells(rows.arrays, rows.position.take(order), starts_cell)

    first = np.flatnonzero(starts_cell)
    day, dated = day.take(first), rows.day.take(order.take(first))

    def rank(source: Ints, target: Ints) -> Ints:
        fits = window.holds(dated.take(source), dated.take(target))
        return np.where(fits, window.rank(day.take(source), day.take(target)), -1)

    source, target = _Cells(first, np.diff(first, append=len(rows)), starts_line[first], is_target[first]).serve(rank)
    return Matches(position.take(source), position.take(target))


class _Cells:
    """Cells as doubly linked lines, one line for each key, currency and amount."""

    def __init__(self, first: Ints, size: Ints, starts_line: Mask, is_target: Mask) -> None:
        # One more cell stands for "none" at both ends of every line; it is never empty.
        self.none = len(first)
        self.first, self.size = first, np.append(size, 1)
        self.line, self.is_target = run_numbers(starts_line), is_target
        self.before, self.after = np.arange(-1, self.none), np.arange(1, self.none + 2)
        self.before[:-1][starts_line] = self.none
        self.after[:-2][starts_line[1:]] = self.none

    def serve(self, rank_of: Callable[[Ints, Ints], Ints]) -> tuple[Ints, Ints]:
        """The rows paired. Each round serves the best gap left in every line; a negative rank is not allowed."""
        sources, targets = [self.first[:0]], [self.first[:0]]
        left, rank = self._neighbours(np.arange(self.none), rank_of)
        best = np.empty(self.none, np.int64)
        while len(left):
            line = self.line.take(left)
            best[line] = np.iinfo(np.int64).max
            np.minimum.at(best, line, rank)
            is_served = rank == best.take(line)
            earlier = left[is_served]
            later = self.after.take(earlier)
            pairs = np.minimum(self.size.take(earlier), self.size.take(later))
            is_backwards = self.is_target.take(earlier)
            sources.append(self._take_rows(np.where(is_backwards, later, earlier), pairs))
            targets.append(self._take_rows(np.where(is_backwards, earlier, later), pairs))

            still_stands = (self.size.take(left) > 0) & (self.size.take(self.after.take(left)) > 0)
            served = np.concatenate([earlier, later])
            new_left, new_rank = self._neighbours(self._unlink(served[self.size.take(served) == 0]), rank_of)
            left, rank = np.concatenate([left[still_stands], new_left]), np.concatenate([rank[still_stands], new_rank])
        return np.concatenate(sources), np.concatenate(targets)

    def _neighbours(self, left: Ints, rank_of: Callable[[Ints, Ints], Ints]) -> tuple[Ints, Ints]:
        """Those of `left` that can pair with the next cell, and the rank of their gap."""
        left = left[self.after.take(left) != self.none]
        left = left[self.is_target.take(left) != self.is_target.take(self.after.take(left))]
        right, is_backwards = self.after.take(left), self.is_target.take(left)
        source, target = np.where(is_backwards, right, left), np.where(is_backwards, left, right)
        rank = rank_of(source, target)
        return left[rank >= 0], rank[rank >= 0]

    def _take_rows(self, cells: Ints, count: Ints) -> Ints:
        rows = ranges(self.first.take(cells), count)
        self.first[cells] += count
        self.size[cells] -= count
        return rows

    def _unlink(self, emptied: Ints) -> Ints:
        """Close the lines over emptied cells. Returns the cells that have a new next one."""
        is_leftmost = self.size.take(self.before.take(emptied)) > 0
        # Emptied cells may lie side by side; each pass doubles the stretch that is jumped.
        jumping = emptied
        while len(jumping := jumping[self.size.take(self.after.take(jumping)) == 0]):
            self.after[jumping] = self.after.take(self.after.take(jumping))
        left, right = self.before.take(emptied[is_leftmost]), self.after.take(emptied[is_leftmost])
        self.after[left], self.before[right] = right, left
        return left[left != self.none]
