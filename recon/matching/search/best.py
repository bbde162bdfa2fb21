"""Pairs rows whose amounts need not be equal: best candidates first, and ties stay open."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from recon.batch import Batch
from recon.batch.arrays import Ints, Mask, ranges, run_numbers, run_starts, sort_order
from recon.matching.found import Found
from recon.matching.rules.comparing import Comparing
from recon.matching.search.candidates import Boxes, Candidates, Points
from recon.matching.search.cells import by_id_within_cells, gap_order

# A key over one of these limits stays open, with the note `limit_reached`.
MOST_CANDIDATES_PER_ROW = 100
MOST_CANDIDATES_PER_KEY = 10_000_000
MOST_ROUNDS = 1_000


def best_first(rows: Batch, rule: Comparing, order: str) -> Found:
    cells = _Cells(rows, rule)
    source, target, deviation = _candidates(cells, rule)
    source_day, target_day = cells.day.take(source), cells.day.take(target)
    closeness = (np.abs(deviation), gap_order(target_day - source_day))
    merits = closeness if order == "nearest" else (source_day, target_day, closeness[0])
    by_merit = sort_order(*merits)
    rank = run_numbers(run_starts(*(merit.take(by_merit) for merit in merits)))
    source, target, deviation = source.take(by_merit), target.take(by_merit), deviation.take(by_merit)

    found = []
    for _ in range(MOST_ROUNDS):
        is_served = _sole_best(source, rank, cells.count) & _sole_best(target, rank, cells.count)
        is_served &= ~(cells.is_over_limit.take(source) | cells.is_over_limit.take(target))
        if not is_served.any():
            cells.note(np.concatenate([source, target]), "ambiguous")
            break
        pairs = np.minimum(cells.size.take(source[is_served]), cells.size.take(target[is_served]))
        evidence = {name: np.repeat(deviation[is_served], pairs) for name in rule.evidence}
        found.append(
            Found(cells.take_rows(source[is_served], pairs), cells.take_rows(target[is_served], pairs), evidence)
        )
        stands = (cells.size.take(source) > 0) & (cells.size.take(target) > 0)
        source, target, deviation, rank = source[stands], target[stands], deviation[stands], rank[stands]
    else:
        cells.note(np.concatenate([source, target]), "limit_reached")
    return Found.joined(found)


def _sole_best(cell: Ints, rank: Ints, cells: int) -> Mask:
    """True on the candidates that rank before every other of their cell."""
    best, tied = np.empty(cells, rank.dtype), np.empty(cells, np.uint32)
    best[cell], tied[cell] = np.iinfo(rank.dtype).max, 0
    np.minimum.at(best, cell, rank)
    is_best = rank == best.take(cell)
    np.add.at(tied, cell[is_best], np.uint32(1))
    return is_best & (tied.take(cell) == 1)


class _Cells:
    """Rows of one group, side, currency, amount and day. A row in several groups is a cell of its own in each."""

    def __init__(self, rows: Batch, rule: Comparing) -> None:
        self.columns = rows.columns
        self.has_repeats = bool(rule.keys and rule.keys[0].has_pattern)
        traits: list[NDArray[Any]] = [rows.is_target, rows.currency, rows.amount, rows.day]
        if self.has_repeats:
            traits.append(np.where(np.bincount(rows.position).take(rows.position) > 1, rows.position + 1, 0))
        order = sort_order(rows.code, *traits)
        traits = [trait.take(order) for trait in traits]
        starts_cell = rows.is_start | run_starts(*traits)
        self._position = by_id_within_cells(self.columns, rows.position.take(order), starts_cell)
        self._first = np.flatnonzero(starts_cell)
        self.size, self.count = np.diff(self._first, append=len(rows)), len(self._first)
        self.group = rows.code.take(self._first)
        self.is_target, self.currency, self.amount, self.day = (trait.take(self._first) for trait in traits[:4])
        self.is_over_limit = np.zeros(self.count, bool)

    def standing_for(self) -> Ints:
        """For each cell, the one that stands for its rows in all groups."""
        chosen = np.empty(self.columns.accepted, np.int64)
        chosen[self._position.take(self._first)] = np.arange(self.count)
        return chosen.take(self._position.take(self._first))

    def take_rows(self, cells: Ints, count: Ints) -> Ints:
        rows = ranges(self._first.take(cells), count)
        self._first[cells] += count
        self.size[cells] -= count
        return self._position.take(rows)

    def note(self, cells: Ints, note: str) -> None:
        cells = np.flatnonzero(np.bincount(cells))
        self.columns.add_note(self._position.take(ranges(self._first.take(cells), self.size.take(cells))), note)


def _candidates(cells: _Cells, rule: Comparing) -> tuple[Ints, Ints, Ints]:
    """Source cells beside the target cells that fit them, and target minus expected amount."""
    source: Ints
    target: Ints
    source, target = np.flatnonzero(~cells.is_target), np.flatnonzero(cells.is_target)
    into, scale = cells.currency.take(source), cells.columns.scale
    if rule.exchange:  # Each source is tried in every currency of its group's targets.
        offers = target[run_starts(cells.group.take(target), cells.currency.take(target))]
        first, end = (
            np.searchsorted(cells.group.take(offers), cells.group.take(source), side) for side in ("left", "right")
        )
        source, into = np.repeat(source, end - first), cells.currency.take(offers.take(ranges(first, end - first)))
    day, group = cells.day.take(source), cells.group.take(source)
    expected, comparable = rule.expected(cells.amount.take(source), day, cells.currency.take(source), into, scale)
    candidates = Candidates(
        Points(
            [cells.group.take(target), cells.currency.take(target)], cells.day.take(target), cells.amount.take(target)
        ),
        Boxes([group, into], rule.window.first(day), rule.window.last(day), *rule.allowed(expected, scale)),
        rule.window.width,
    )
    limit = np.minimum(np.bincount(cells.group) * MOST_CANDIDATES_PER_ROW, MOST_CANDIDATES_PER_KEY)
    is_over = np.bincount(group, candidates.counts * comparable, len(limit)) > limit
    box, point = candidates.listed(comparable & ~is_over.take(group))
    over: Ints = np.flatnonzero(is_over.take(cells.group))
    source, target = source.take(box), target.take(point)
    # Only tolerance="any" allows a deviation that could wrap, and there it only ranks.
    deviation = np.clip(cells.amount.take(target), *_HALF_RANGE) - np.clip(expected.take(box), *_HALF_RANGE)
    if cells.has_repeats:
        chosen = cells.standing_for()
        source, target, over = chosen.take(source), chosen.take(target), chosen.take(over)
        once = np.unique(source * cells.count + target, return_index=True)[1]
        source, target, deviation = source.take(once), target.take(once), deviation.take(once)
    cells.is_over_limit[over] = True
    cells.note(over, "limit_reached")
    return source, target, deviation


_HALF_RANGE = (1 - 2**62, 2**62 - 1)
