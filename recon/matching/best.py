"""Pairs rows whose amounts need not be equal: best candidates first, and ties stay open."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recon import tuning
from recon.batch.arrays import Ints, Mask, ranges, run_numbers, run_starts, sort_order
from recon.batch.batch import Batch
from recon.matching.candidates import Boxes, Candidates, Points
from recon.matching.cells import by_id_within_cells
from recon.matching.comparing import AmountRule
from recon.matching.rule import Matches

# A key over one of these limits stays open, with the note `limit_reached`.
MOST_CANDIDATES_PER_ROW = 100
MOST_CANDIDATES_PER_KEY = 10_000_000


def best_first(rows: Batch, rule: AmountRule, order: str) -> Matches:
    cells = _Cells(rows, rule)
    source, target, deviation = _candidates(cells, rule)
    source_day, target_day = cells.day.take(source), cells.day.take(target)
    closeness = (np.abs(deviation), rule.window.rank(source_day, target_day))
    merits = closeness if order == "nearest" else (source_day, target_day, closeness[0])
    by_merit = sort_order(*merits)
    rank = run_numbers(run_starts(*(merit.take(by_merit) for merit in merits)))
    source, target, deviation = source.take(by_merit), target.take(by_merit), deviation.take(by_merit)

    # A candidate's fate depends only on better ones, so a stretch can be settled without looking at the rest.
    cuts = np.unique(np.searchsorted(rank, rank[:: tuning.CANDIDATE_STRETCH]))[1:]
    stretches = zip(*(np.split(column, cuts) for column in (source, target, deviation, rank)), strict=True)
    return Matches.concat([found for stretch in stretches for found in _serve(cells, rule, *stretch)])


def _serve(
    cells: "_Cells", rule: AmountRule, source: Ints, target: Ints, deviation: Ints, rank: Ints
) -> Iterator[Matches]:
    while True:
        stands = (cells.size.take(source) > 0) & (cells.size.take(target) > 0)
        source, target, deviation, rank = source[stands], target[stands], deviation[stands], rank[stands]
        is_served = _sole_best(source, rank, cells) & _sole_best(target, rank, cells)
        is_served &= ~(cells.is_stuck.take(source) | cells.is_stuck.take(target))
        if not is_served.any():  # The rest tie, or wait on a row that does.
            cells.leave_open(np.concatenate([source, target]), "ambiguous")
            return
        pairs = np.minimum(cells.size.take(source[is_served]), cells.size.take(target[is_served]))
        evidence = {name: np.repeat(deviation[is_served], pairs) for name in rule.evidence}
        yield Matches(cells.take_rows(source[is_served], pairs), cells.take_rows(target[is_served], pairs), evidence)


def _sole_best(cell: Ints, rank: Ints, cells: "_Cells") -> Mask:
    """True on the candidates that rank before every other of their cell."""
    best, tied = cells.scratch
    best[cell], tied[cell] = np.iinfo(rank.dtype).max, 0
    np.minimum.at(best, cell, rank)
    is_best = rank == best.take(cell)
    np.add.at(tied, cell[is_best], np.uint32(1))
    return is_best & (tied.take(cell) == 1)


class _Cells:
    """Rows of one group, side, currency, amount and day. A row in several groups is a cell of its own in each."""

    def __init__(self, rows: Batch, rule: AmountRule) -> None:
        self.arrays = rows.arrays
        self.has_repeats = bool(rule.keys and rule.keys[0].has_pattern)
        traits: list[NDArray[Any]] = [rows.is_target, rows.currency, rows.amount, rows.day]
        if self.has_repeats:
            traits.append(np.where(np.bincount(rows.position).take(rows.position) > 1, rows.position + 1, 0))
        order = sort_order(rows.code, *traits)
        traits = [trait.take(order) for trait in traits]
        starts_cell = rows.is_start | run_starts(*traits)
        self._position = by_id_within_cells(self.arrays, rows.position.take(order), starts_cell)
        self._first = np.flatnonzero(starts_cell)
        self.size, self.count = np.diff(self._first, append=len(rows)), len(self._first)
        self.group = rows.code.take(self._first)
        self.is_target, self.currency, self.amount, self.day = (trait.take(self._first) for trait in traits[:4])
        self.is_stuck = np.zeros(self.count, bool)
        self.scratch = np.empty((2, self.count), np.uint32)

    def standing_for(self) -> Ints:
        """For each cell, the one that stands for its rows in all groups."""
        chosen = np.empty(self.arrays.valid_rows, np.int64)
        chosen[self._position.take(self._first)] = np.arange(self.count)
        return chosen.take(self._position.take(self._first))

    def take_rows(self, cells: Ints, count: Ints) -> Ints:
        rows = ranges(self._first.take(cells), count)
        self._first[cells] += count
        self.size[cells] -= count
        return self._position.take(rows)

    def leave_open(self, cells: Ints, note: str) -> None:
        cells = np.unique(cells[~self.is_stuck.take(cells)])
        self.is_stuck[cells] = True
        self.arrays.add_note(self._position.take(ranges(self._first.take(cells), self.size.take(cells))), note)


def _candidates(cells: _Cells, rule: AmountRule) -> tuple[Ints, Ints, Ints]:
    """Source cells beside the target cells that fit them, and target minus expected amount."""
    source: Ints
    target: Ints
    source, target = np.flatnonzero(~cells.is_target), np.flatnonzero(cells.is_target)
    into, scale = cells.currency.take(source), cells.arrays.scale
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
    cells.leave_open(over, "limit_reached")
    return source, target, deviation


_HALF_RANGE = (1 - 2**62, 2**62 - 1)
