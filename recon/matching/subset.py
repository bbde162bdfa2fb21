"""The rule that matches one row with the only set of rows on the other side that adds up to it.

Every row, of either side, is tried as a **total**. Its **pool** is the at most 20 rows that could be part of it: they
are of the other side, within the window, of its sign and no larger, and share a key or token if the rule asks for one.
All small subsets of each pool are then summed. For a total of 100:

| Pool              | Subsets that make 100 | Result                                                        |
| ----------------- | --------------------- | ------------------------------------------------------------- |
| 10, 25, 65, 3     | 10 + 25 + 65          | Matched, unless another total's subset needs one of the rows  |
| 10, 90, 40, 60    | 10 + 90 and 40 + 60   | `ambiguous`                                                   |
| 10, 90, 100       | 10 + 90 and 100       | `ambiguous`: a single row is never matched, but it is a rival |
| 10, 20, 30        | None                  | `no_subset`                                                   |
| More than 20 rows | Not tried             | `limit_reached`                                               |
"""

import functools
import math
from dataclasses import dataclass
from itertools import combinations
from typing import ClassVar, NamedTuple

import numpy as np
import polars as pl

from recon import tuning
from recon.batch.arrays import Ints, Mask, ranges, run_starts, sort_order
from recon.batch.batch import Batch
from recon.errors import ReconError
from recon.matching.keys import group_by_keys
from recon.matching.narrative.books import Books
from recon.matching.narrative.compete import Doubles, Outcome, probability_of
from recon.matching.narrative.model import Model, Verdicts
from recon.matching.narrative.proposals import Proposals
from recon.matching.range_search import Boxes, Points, RangeSearch
from recon.matching.rule import NO_OTHER_SIDE, NO_ROWS, Matches
from recon.matching.scoring import ScoredRule, has_both_sides, list_matches
from recon.parallel import parallel_map

MAX_POOL_ROWS = 20
MAX_SUBSET_ROWS = 8
MAX_SUBSETS_TRIED = 40_000  # For one total.
_MAX_TOTAL = 2**63 // MAX_SUBSET_ROWS - 1  # No row of a pool is larger than its total, so no sum can wrap.
_MIN_TOTALS_AT_A_TIME = 16


class _Candidates(NamedTuple):
    """The positions of totals, beside the position of each row that one group offers for their pools."""

    total: Ints
    row: Ints
    offered: Ints  # How many rows that group offers that total. The fewer, the more they say.

    def select(self, which: Ints | Mask) -> "_Candidates":
        return _Candidates(self.total[which], self.row[which], self.offered[which])


class _Sums(NamedTuple):
    """What the search found for each total."""

    ways: Ints  # How many subsets make it.
    used: Ints  # The rows that are in any of those subsets, as one bit for each place in the pool.


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Subset(ScoredRule):
    """Matches one row with the only set of other-side rows, of its sign, that adds up to it. Matches carry a `score`.

    A search that finds several sets leaves the note `ambiguous`; none, `no_subset`; and one with too many
    rows to choose from, `limit_reached`.

    Args:
        size: The most rows in a set.
    """

    kind: ClassVar[str] = "subset"

    size: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 2 <= self.size <= MAX_SUBSET_ROWS:
            raise ReconError(
                f"size must be from 2 to {MAX_SUBSET_ROWS}, not {self.size}. For larger sets, use a Group."
            )
        if self.keys and self.shared != "nothing":
            raise ReconError("A Subset takes on or shared, not both.")

    def find(self, unmatched: Batch) -> Matches:
        if not has_both_sides(unmatched):
            return Matches.concat([])
        model = self._fit(unmatched).model
        arrays, pools = unmatched.arrays, self._build_pools(unmatched, model)
        total = pools.position.take(pools.starts)
        pool_size = np.diff(pools.starts, append=len(pools)) - 1
        amount, pool_amounts = arrays.amount.take(total), arrays.amount.take(pools.position[~pools.is_start])

        # Each subset tried is one more chance of a coincidence. So a total tries subsets only up to the number of rows
        # at which a hit would still reach min_score.
        affordable = self._count_affordable(model.books, total)
        max_rows = np.sum([_count_subsets(pool_size, rows) <= affordable for rows in range(1, self.size + 1)], axis=0)
        tried = _count_subsets(pool_size, max_rows)
        is_over_limit = tried > MAX_SUBSETS_TRIED
        sums = _find_sums(amount, pool_amounts, pool_size, np.where(is_over_limit, 0, max_rows))
        arrays.add_note(total[sums.ways == 0], "no_subset")
        arrays.add_note(total[is_over_limit], "limit_reached")

        # Each total claims itself and the rows of all its subsets, unless those come to a single row.
        place_in_pool = ranges(np.full(len(total), -1), pool_size + 1)  # The total itself is at -1.
        is_used = (sums.used.take(pools.code) >> np.maximum(place_in_pool, 0)) & 1 == 1
        has_claim = np.bitwise_count(sums.used) > 1
        claims = pools.where((is_used | pools.is_start) & has_claim.take(pools.code))

        # A claim is a match if it is one subset, and no other claim has any of its rows.
        is_contested = np.bincount(claims.position).take(claims.position) > 1
        is_matched = ((sums.ways[has_claim] == 1) & (claims.count(is_contested) == 0)).take(claims.code)
        arrays.add_note(claims.position[~is_matched], "ambiguous")
        verdicts = _weigh_sets(model, claims.where(is_matched), tried[has_claim].take(claims.code)[is_matched])
        is_likely = verdicts.outcome.probability >= float(self.min_score)
        return list_matches(model.books, verdicts.select(is_likely))

    def _count_affordable(self, books: Books, total: Ints) -> Doubles:
        """Return how many subsets each total can try before a hit is too likely to be chance for `min_score`."""
        max_odds_against = 1 / max(float(self.min_score), 1e-30) - 1
        return max_odds_against / books.amount_chances.equal[0].take(books.row_of.take(total)).astype(np.float64)

    def _build_pools(self, unmatched: Batch, model: Model) -> Batch:
        """Return one group for each total that has a pool: first the total, then the rows of its pool."""
        arrays = unmatched.arrays
        tasks = [
            (groups, is_target) for groups in self._group_rows(unmatched, model.books) for is_target in (False, True)
        ]
        parts = parallel_map(lambda task: self._list_candidates(*task), tasks)
        columns = zip(_Candidates(NO_ROWS, NO_ROWS, NO_ROWS), *(candidates for candidates, _ in parts), strict=True)
        candidates, cut_short = _cut_to_pool_size(_Candidates(*map(np.concatenate, columns)))

        is_over_limit = np.zeros(arrays.valid_rows, bool)
        is_over_limit[np.concatenate([cut_short, *(with_too_many for _, with_too_many in parts)])] = True
        if self.shared == "nothing":  # No token says which rows to prefer, so a part of a pool would be arbitrary.
            candidates = candidates.select(~is_over_limit.take(candidates.total))
        else:  # A common token is ignored where a rarer one gives a pool.
            is_over_limit[candidates.total] = False

        # The limit is worth a note only if, without it, at least a subset of two rows could have reached min_score.
        over_limit = np.flatnonzero(is_over_limit)
        affordable = self._count_affordable(model.books, over_limit)
        arrays.add_note(over_limit[affordable > math.comb(MAX_POOL_ROWS + 1, 2)], "limit_reached")

        starts = np.flatnonzero(run_starts(candidates.total))
        position = np.insert(candidates.row, starts, candidates.total.take(starts))
        return Batch(arrays, position, np.insert(np.zeros(len(candidates.row), bool), starts, True))

    def _group_rows(self, unmatched: Batch, books: Books) -> list[Batch]:
        """Group the rows by what a total must share with its pool: a key, a token or only the scope. Returns slices."""
        if self.keys:
            groups = group_by_keys(self.keys, unmatched)
            # A match has three rows or more, but under a pattern they may come from several groups.
            return (groups if self.has_pattern else groups.with_three_or_more()).slices()
        if self.shared == "nothing":
            return Batch.by_scope(unmatched.arrays, unmatched.as_mask()).slices()
        rows = np.flatnonzero(unmatched.as_mask().take(books.position))
        row, token = books.list_tokens(rows, only_digits=self.shared == "digits")
        position = books.position.take(row)
        order = sort_order(token, position)
        position, token = position.take(order), token.take(order)
        is_new = run_starts(token, position)
        return Batch(unmatched.arrays, position[is_new], run_starts(token[is_new])).with_three_or_more().slices()

    def _list_candidates(self, groups: Batch, total_is_target: bool) -> tuple[_Candidates, Ints]:
        """List what each group offers its totals of one side. Also return the totals that a group offers too many."""
        is_total_side = groups.is_target == total_is_target
        total = np.flatnonzero(is_total_side & (groups.amount != 0) & (np.abs(groups.amount) <= _MAX_TOTAL))
        other = np.flatnonzero(~is_total_side)
        # A token's group spans scopes and currencies, so those must be compared too.
        group = [groups.code, groups.currency, *(codes.take(groups.position) for codes in groups.arrays.scope)]

        window, day, amount = self.window.seen_from(total_is_target), groups.day[total], groups.amount[total]
        lowest, highest = np.minimum(amount, 1), np.maximum(amount, -1)  # From one unit of its sign up to itself.
        points = Points([codes[other] for codes in group], groups.day[other], groups.amount[other])
        boxes = Boxes([codes[total] for codes in group], window.first_day(day), window.last_day(day), lowest, highest)
        in_range = RangeSearch.locate(points, boxes, window.width)

        # The first count takes in some days outside the window, so it is held to a looser limit than the exact one.
        is_within_limit = in_range.count() <= 4 * MAX_POOL_ROWS
        box, point = in_range.list_points(is_within_limit)
        offered = np.bincount(box, minlength=len(total))
        is_within_limit &= offered <= MAX_POOL_ROWS
        is_kept = is_within_limit.take(box)
        box, point, position = box[is_kept], point[is_kept], groups.position
        candidates = _Candidates(position[total[box]], position[other[point]], offered.take(box))
        return candidates, position[total[~is_within_limit]]

    def why_not(self, sources: pl.DataFrame, targets: pl.DataFrame) -> str:
        notes = {note for side in (sources, targets) if "note" in side.columns for note in side["note"]}
        if "limit_reached" in notes:
            return "too many rows to choose from"
        if "ambiguous" in notes:
            return "no set of rows is the only one that adds up"
        if sources.is_empty() or targets.is_empty():
            return NO_OTHER_SIDE
        return f"no set of 2 to {self.size} rows adds up, window {self.window}"


def _cut_to_pool_size(candidates: _Candidates) -> tuple[_Candidates, Ints]:
    """Merge what its groups offer each total into one pool, in order of total. Also return the totals that lost rows.

    Rows from the groups that offer the fewest come first. Groups that offer equally many are taken whole or not at all,
    so that nothing depends on the order of rows. For a deposit with three tokens:

    | Token | Offers | Of those, new | The pool would have | Taken |
    | ----- | ------ | ------------- | ------------------- | ----- |
    | 4711  | 3      | 3             | 3                   | Yes   |
    | HARB  | 12     | 9             | 12                  | Yes   |
    | LOND  | 15     | 15            | 27                  | No    |
    """
    # A row that several groups offer is kept once, under the group that offers the fewest.
    candidates = candidates.select(sort_order(candidates.total, candidates.row, candidates.offered))
    candidates = candidates.select(run_starts(candidates.total, candidates.row))
    candidates = candidates.select(sort_order(candidates.total, candidates.offered))

    total, _, offered = candidates
    first_beyond = np.searchsorted(total, total) + MAX_POOL_ROWS  # The first of its total's rows that does not fit.
    has_too_many = (first_beyond < len(total)) & (total.take(first_beyond, mode="clip") == total)
    is_cut = has_too_many & (offered >= offered.take(first_beyond, mode="clip"))
    return candidates.select(~is_cut), total[is_cut]


def _weigh_sets(model: Model, sets: Batch, tried: Ints) -> Verdicts:
    """Score groups of a total and its subset. Beside each row stands the number of subsets that its total tried."""
    books = model.books
    row, size = books.row_of.take(sets.position), np.diff(sets.starts, append=len(sets)) - 1
    choice = np.log2(size / tried[sets.is_start])  # Any of the subsets tried could have been the hit.
    proposals = Proposals.of_groups(books, row[sets.is_start], size, row[~sets.is_start], choice)
    weights = model.habits.weigh(books, proposals)
    probability = probability_of(weights.decisive)
    return Verdicts(proposals, weights, Outcome(probability, np.ones(len(size), bool), np.zeros(len(size))))


def _count_subsets(pool_size: Ints, max_rows: Ints | int) -> Ints:
    """Count the subsets of 1 to `max_rows` rows that each pool has."""
    sizes, row_counts = range(int(pool_size.max(initial=0)) + 1), range(1, int(np.max(max_rows, initial=0)) + 1)
    exactly = [[0, *(math.comb(size, rows) for rows in row_counts)] for size in sizes]
    return np.cumsum(exactly, axis=1)[pool_size, max_rows]


def _find_sums(total: Ints, pool_amounts: Ints, pool_size: Ints, max_rows: Ints) -> _Sums:
    """Find the subsets of up to `max_rows` rows that make each total. `pool_amounts` holds all pools end to end.

    Each subset's sum is that of a smaller subset plus one row, so it costs one addition. For the pool 10, 25, 65:

    | Rows | Sums                                          | As bits       |
    | ---- | --------------------------------------------- | ------------- |
    | 1    | 10, 25, 65                                    | 001, 010, 100 |
    | 2    | 10 + 25 = 35, 10 + 65 = 75, 25 + 65 = 90      | 011, 101, 110 |
    | 3    | 35 + 65 = 100                                 | 111           |

    Pools of the same size and `max_rows` have the same subsets, so they are summed together, as columns of a matrix.
    """
    ways, used = np.zeros(len(total), np.int64), np.zeros(len(total), np.int64)
    pool_start = np.cumsum(pool_size) - pool_size

    def search(task: tuple[int, list[_Level], Ints]) -> None:
        size, levels, pools = task
        amounts = pool_amounts.take(pool_start.take(pools) + np.arange(size)[:, None])
        sums = np.zeros((1, len(pools)), np.int64)
        for level in levels:
            sums = sums.take(level.smaller, axis=0) + amounts.take(level.added, axis=0)
            subset, column = np.divmod(np.flatnonzero(sums == total.take(pools)), len(pools))
            np.add.at(ways, pools.take(column), 1)
            np.bitwise_or.at(used, pools.take(column), level.bits.take(subset))

    tasks = []
    shape = pool_size * (MAX_SUBSET_ROWS + 1) + max_rows
    for one_shape in np.unique(shape[(pool_size > 1) & (max_rows > 1)]).tolist():
        size, rows = divmod(one_shape, MAX_SUBSET_ROWS + 1)
        levels, pools = _list_subsets(size, rows), np.flatnonzero(shape == one_shape)
        widest = max(len(level.bits) for level in levels)
        step = max(tuning.SUBSET_SUMS_AT_A_TIME // widest, _MIN_TOTALS_AT_A_TIME)
        tasks += [(size, levels, pools[start : start + step]) for start in range(0, len(pools), step)]
    parallel_map(search, tasks)  # No two tasks have a pool in common, so they write to different places.
    return _Sums(ways, used)


class _Level(NamedTuple):
    """All subsets of a pool that have one number of rows."""

    smaller: Ints  # The index, in the level before, of the subset without its last row.
    added: Ints  # The place of that last row in the pool.
    bits: Ints  # The places of all its rows.


@functools.cache
def _list_subsets(pool_size: int, max_rows: int) -> list[_Level]:
    levels = []
    index_before: dict[tuple[int, ...], int] = {(): 0}
    for rows in range(1, min(pool_size, max_rows) + 1):
        subsets = list(combinations(range(pool_size), rows))
        places = np.array(subsets)
        smaller = np.array([index_before[subset[:-1]] for subset in subsets])
        levels.append(_Level(smaller, places[:, -1].copy(), (1 << places).sum(axis=1)))
        index_before = {subset: index for index, subset in enumerate(subsets)}
    return levels
