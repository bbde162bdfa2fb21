"""One row against some of the rows around it."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from recon.batch.arrays import Ints, ranges, run_starts, sort_order
from recon.batch.batch import Batch
from recon.errors import ReconError
from recon.matching.candidates import Boxes, Candidates, Points
from recon.matching.chance import Odds, coarsest_step, score_of
from recon.matching.keys import grouped_by
from recon.matching.reasons import NO_OTHER_SIDE
from recon.matching.rule import NO_ROWS, Matches
from recon.matching.scored import Scored
from recon.matching.sums import subset_sums, subsets_of
from recon.matching.tokens import Lexicon
from recon.parallel import parallel_map

MOST_POOL_ROWS = 20
MOST_MEMBERS = 8
MOST_SETS_TRIED = 40_000
_LEAST_CLUE_BITS = 4.0
_LARGEST_TOTAL = 2**63 // MOST_MEMBERS - 1


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Subset(Scored):
    """Matches one row with the only set of other-side rows, of its sign, that adds up to it. Matches carry a `score`.

    A search that finds several sets leaves the note `ambiguous`; none, `no_subset`; and one with too many
    rows to choose from, `limit_reached`.

    Args:
        size: The most rows in a set.
    """

    size: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 2 <= self.size <= MOST_MEMBERS:
            raise ReconError(f"size must be from 2 to {MOST_MEMBERS}, not {self.size}. For larger sets, use a Group.")
        if self.keys and self.shared != "nothing":
            raise ReconError("A Subset takes on or shared, not both.")

    def find(self, open_rows: Batch) -> Matches:
        columns = open_rows.arrays
        pools = self._pools(open_rows)
        one, size = pools.position.take(pools.starts), np.diff(pools.starts, append=len(pools)) - 1
        pool, total = pools.position[~pools.is_start], columns.amount.take(one)
        # Sets so many that one would add up by chance are not tried: it could not reach min_score.
        affordable = self.most_chance / _chance_per_set(total, columns.scale)
        members = np.sum([subsets_of(size, count) <= affordable for count in range(1, self.size + 1)], axis=0)
        tried = subsets_of(size, members)
        sums = subset_sums(total, columns.amount.take(pool), size, members * (tried <= MOST_SETS_TRIED))
        columns.add_note(one[sums.ways == 0], "no_subset")
        columns.add_note(one[tried > MOST_SETS_TRIED], "limit_reached")

        # A row that two sets need, or a total that two sets make, leaves all of them in doubt.
        place = ranges(np.full(len(one), -1), size + 1)
        in_set = (sums.members.take(pools.code) >> np.maximum(place, 0)) & 1 == 1
        has_set = np.bitwise_count(sums.members) > 1
        sets = pools.where((in_set | pools.is_start) & has_set.take(pools.code))
        is_contested = np.bincount(sets.position).take(sets.position) > 1
        is_unique = (sums.ways[has_set] == 1) & (sets.count(is_contested) == 0)
        columns.add_note(sets.position[~is_unique.take(sets.code)], "ambiguous")

        score = score_of(tried[has_set] * _chance_per_set(total[has_set], columns.scale))
        is_matched = is_unique.take(sets.code)
        return Matches.of_groups(sets.where(is_matched), score=score.take(sets.code)[is_matched])

    def _pools(self, open_rows: Batch) -> Batch:
        """Groups of one row, followed by the rows that may make up its amount."""
        columns = open_rows.arrays
        if self.keys:
            keyed = grouped_by(self.keys, open_rows)
            groups = (keyed if self.keys[0].has_pattern else keyed.with_three_or_more()).slices()
        elif self.shared == "nothing":
            groups = Batch.by_scope(columns, open_rows.as_mask()).slices()
        else:
            clues = Lexicon.of(open_rows).among(open_rows.as_mask(), self.shared)
            groups = [part.where(part.weight >= _LEAST_CLUE_BITS).rows for part in clues]
        parts = parallel_map(
            lambda task: self._candidates(*task), [(rows, side) for rows in groups for side in (False, True)]
        )
        one, other, count, over = (np.concatenate(part) for part in zip([NO_ROWS] * 4, *parts, strict=True))

        # Rows from the narrowest groups come first. A pool takes groups of one width whole, or not at all.
        order = sort_order(one, other, count)
        order = order[run_starts(one.take(order), other.take(order))]
        order = order.take(sort_order(one.take(order), count.take(order)))
        one, other, count = one.take(order), other.take(order), count.take(order)
        beyond = np.searchsorted(one, one) + MOST_POOL_ROWS
        is_cut = (
            (one.take(beyond, mode="clip") == one) & (beyond < len(one)) & (count >= count.take(beyond, mode="clip"))
        )
        is_over = np.zeros(columns.valid_rows, bool)
        is_over[over] = is_over[one[is_cut]] = True
        one, other = one[~is_cut], other[~is_cut]
        if self.shared == "nothing":
            one, other = one[~is_over.take(one)], other[~is_over.take(one)]
        is_over[one] = False  # A common clue is ignored where a rarer one gives a pool.
        over = np.flatnonzero(is_over)
        could_score = self.most_chance / _chance_per_set(columns.amount.take(over), columns.scale) > math.comb(
            MOST_POOL_ROWS + 1, 2
        )
        columns.add_note(over[could_score], "limit_reached")

        starts = np.flatnonzero(run_starts(one))
        return Batch(
            columns, np.insert(other, starts, one.take(starts)), np.insert(np.zeros(len(one), bool), starts, True)
        )

    def _candidates(self, groups: Batch, one_is_target: bool) -> tuple[Ints, Ints, Ints, Ints]:
        """Rows beside their candidates and the number of those; and the rows that have too many."""
        is_one = groups.is_target == one_is_target
        one = np.flatnonzero(is_one & (groups.amount != 0) & (np.abs(groups.amount) <= _LARGEST_TOTAL))
        other = np.flatnonzero(~is_one)
        ledger = [groups.code, groups.currency, *(codes.take(groups.position) for codes in groups.arrays.scope)]
        window, day, total = (
            self.window.reversed() if one_is_target else self.window,
            groups.day[one],
            groups.amount[one],
        )
        candidates = Candidates(
            Points([codes[other] for codes in ledger], groups.day[other], groups.amount[other]),
            Boxes(
                [codes[one] for codes in ledger],
                window.first(day),
                window.last(day),
                np.minimum(total, 1),
                np.maximum(total, -1),
            ),
            window.width,
        )
        is_listed = candidates.counts <= 4 * MOST_POOL_ROWS  # The count takes in some days outside the window.
        box, point = candidates.listed(is_listed)
        count = np.bincount(box, minlength=len(one))
        is_listed &= count <= MOST_POOL_ROWS
        box, point = box[is_listed.take(box)], point[is_listed.take(box)]
        position = groups.position
        return position[one[box]], position[other[point]], count.take(box), position[one[~is_listed]]

    def why_not(self, sources: pl.DataFrame, targets: pl.DataFrame) -> str:
        notes = {note for side in (sources, targets) if "note" in side.columns for note in side["note"]}
        if "limit_reached" in notes:
            return "too many rows to choose from"
        if "ambiguous" in notes:
            return "no set of rows is the only one that adds up"
        if sources.is_empty() or targets.is_empty():
            return NO_OTHER_SIDE
        return f"no set of 2 to {self.size} rows adds up, window {self.window}"


def _chance_per_set(total: Ints, scale: int) -> Odds:
    return np.minimum(coarsest_step(total, scale), 10.0**scale) / np.abs(total)
