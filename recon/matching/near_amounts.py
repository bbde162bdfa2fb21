"""Pairs rows whose amounts need not be equal, or that are in several groups: best candidates first.

A **candidate** is a source bucket and a target bucket that fit in both day and amount. All candidates are listed and
ranked. One is served when it is the sole best of both its buckets, which takes their other candidates out of the
running. With `tolerance=1`, and all rows on one day:

| Source | Target | Deviation | Round 1                   | Round 2                          |
| ------ | ------ | --------- | ------------------------- | -------------------------------- |
| 100.40 | 100.30 | -0.10     | Served                    |                                  |
| 100.00 | 100.30 | +0.30     | Its target has a better   | Its target is gone               |
| 100.00 | 99.50  | -0.50     | Its source has a better   | Served                           |
| 100.40 | 99.50  | -0.90     | Both have a better        | Its source is gone               |
| 200.00 | 199.00 | -1.00     | It ties with the next     | Left, with the note `ambiguous`  |
| 200.00 | 201.00 | +1.00     | It ties with the previous | Left, with the note `ambiguous`  |
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recon import tuning
from recon.batch.arrays import Ints, Mask, ranges, run_numbers, run_starts, sort_order
from recon.batch.batch import Batch
from recon.batch.row_arrays import RowArrays
from recon.matching.amounts import MAX_SAFE_AMOUNT
from recon.matching.equal_amounts import Buckets
from recon.matching.range_search import Boxes, Points, RangeSearch
from recon.matching.rule import AmountRule, Matches

# The rows of a group that is over one of these limits stay unmatched, with the note `limit_reached`.
MAX_CANDIDATES_PER_BUCKET = 100  # On average over the group.
MAX_CANDIDATES_PER_GROUP = 10_000_000


class _Candidates(NamedTuple):
    source: Ints  # The number of a bucket.
    target: Ints
    deviation: Ints

    def select(self, which: Ints | Mask | slice) -> "_Candidates":
        return _Candidates(self.source[which], self.target[which], self.deviation[which])


@dataclass(frozen=True)
class _Search:
    """The buckets of a search. Each array has one value for each bucket."""

    arrays: RowArrays
    buckets: Buckets
    group: Ints
    is_target: Mask
    currency: Ints
    amount: Ints
    day: Ints
    is_given_up: Mask  # Its rows stay unmatched, and so does any row whose best candidate it is.
    # Room for `is_sole_best`, which is called too often to allocate it each time.
    best_rank: NDArray[np.uint32]
    best_count: NDArray[np.uint32]

    @classmethod
    def of(cls, rows: Batch, has_pattern: bool) -> "_Search":
        traits: list[NDArray[Any]] = [rows.is_target, rows.currency, rows.amount, rows.day]
        if has_pattern:  # A row that is in several groups is unlike any other, so it is a bucket of its own in each.
            is_in_several = np.bincount(rows.position).take(rows.position) > 1
            traits.append(np.where(is_in_several, rows.position + 1, 0))
        order = sort_order(rows.code, *traits)
        traits = [trait.take(order) for trait in traits]
        buckets = Buckets.of(rows.arrays, rows.position.take(order), rows.is_start | run_starts(*traits))

        is_target, currency, amount, day = (trait.take(buckets.front) for trait in traits[:4])
        group, count = rows.code.take(buckets.front), len(buckets.front)
        best_rank, best_count = np.empty((2, count), np.uint32)
        is_given_up = np.zeros(count, bool)
        return cls(rows.arrays, buckets, group, is_target, currency, amount, day, is_given_up, best_rank, best_count)

    def representatives(self) -> Ints:
        """Return, for each bucket, the one bucket that stands for its rows in all the groups that they are in."""
        first_row = self.buckets.position.take(self.buckets.front)
        bucket_of_row = np.empty(self.arrays.valid_rows, np.int64)
        bucket_of_row[first_row] = np.arange(len(first_row))
        return bucket_of_row.take(first_row)

    def is_sole_best(self, bucket: Ints, rank: Ints) -> Mask:
        """Mark the candidates that rank before every other candidate of their bucket."""
        self.best_rank[bucket], self.best_count[bucket] = np.iinfo(np.uint32).max, 0
        np.minimum.at(self.best_rank, bucket, rank)
        is_best = rank == self.best_rank.take(bucket)
        np.add.at(self.best_count, bucket[is_best], np.uint32(1))
        return is_best & (self.best_count.take(bucket) == 1)

    def give_up(self, bucket: Ints, note: str) -> None:
        """Leave the remaining rows of these buckets unmatched, with a note."""
        bucket = np.unique(bucket[~self.is_given_up.take(bucket)])
        self.is_given_up[bucket] = True
        rows = ranges(self.buckets.front.take(bucket), self.buckets.size.take(bucket))
        self.arrays.add_note(self.buckets.position.take(rows), note)


def match_best_first(rows: Batch, rule: AmountRule, order: Literal["nearest", "oldest"]) -> Matches:
    """Pair the rows of each group that fit under a rule, and leave a note on those that tie or are too many."""
    search = _Search.of(rows, rule.has_pattern)
    candidates, over_limit = _list_candidates(search, rule)
    if rule.has_pattern:
        candidates, over_limit = _merge_across_groups(search, candidates, over_limit)
    search.give_up(over_limit, "limit_reached")

    source_day, target_day = search.day.take(candidates.source), search.day.take(candidates.target)
    criteria: list[Ints]
    if order == "nearest":
        criteria = [np.abs(candidates.deviation), rule.window.rank_gaps(source_day, target_day)]
    else:
        criteria = [source_day, target_day, np.abs(candidates.deviation)]
    best_first = sort_order(*criteria)
    candidates = candidates.select(best_first)
    rank = run_numbers(run_starts(*(criterion.take(best_first) for criterion in criteria)))

    # A long chain of rivals takes many rounds, and each round looks at all that are left. But a candidate's fate
    # depends only on better ones, so they are served a stretch at a time. No cut parts candidates of equal rank.
    cuts = np.unique(np.searchsorted(rank, rank[:: tuning.CANDIDATE_STRETCH]))
    found: list[Matches] = []
    for start, end in pairwise([*cuts, len(rank)]):
        found += _serve(search, rule, candidates.select(slice(start, end)), rank[start:end])
    return Matches.concat(found)


def _serve(search: _Search, rule: AmountRule, candidates: _Candidates, rank: Ints) -> Iterator[Matches]:
    """Yield the matches of each round, until no candidate is the sole best of both its buckets."""
    size = search.buckets.size
    while True:
        remains = (size.take(candidates.source) > 0) & (size.take(candidates.target) > 0)
        candidates, rank = candidates.select(remains), rank[remains]
        source, target, deviation = candidates
        is_served = search.is_sole_best(source, rank) & search.is_sole_best(target, rank)
        is_served &= ~(search.is_given_up.take(source) | search.is_given_up.take(target))
        if not is_served.any():  # Each one left either ties, or waits for a row that does.
            search.give_up(np.concatenate([source, target]), "ambiguous")
            return
        pairs, count = search.buckets.pop_pairs(source[is_served], target[is_served])
        evidence = {name: np.repeat(deviation[is_served], count) for name in rule.evidence}
        yield Matches(pairs.first_leg, pairs.leg, evidence)


def _list_candidates(search: _Search, rule: AmountRule) -> tuple[_Candidates, Ints]:
    """Return the candidates of the groups that are within the limits, and the buckets of those that are not."""
    source: Ints = np.flatnonzero(~search.is_target)
    target: Ints = np.flatnonzero(search.is_target)
    into, scale = search.currency.take(source), search.arrays.scale
    if rule.exchange_rates:
        source, into = _repeat_for_target_currencies(search, source, target)
    day, group, currency = search.day.take(source), search.group.take(source), search.currency.take(source)
    expected, is_comparable = rule.expected_amount(search.amount.take(source), day, currency, into, scale)

    window = rule.window
    target_group = [search.group.take(target), search.currency.take(target)]
    points = Points(target_group, search.day.take(target), search.amount.take(target))
    boxes = Boxes([group, into], window.first_day(day), window.last_day(day), *rule.allowed_range(expected, scale))
    in_range = RangeSearch.locate(points, boxes, window.width)

    limit = np.minimum(np.bincount(search.group) * MAX_CANDIDATES_PER_BUCKET, MAX_CANDIDATES_PER_GROUP)
    is_over_limit = np.bincount(group, np.where(is_comparable, in_range.count(), 0), len(limit)) > limit
    box, point = in_range.list_points(is_comparable & ~is_over_limit.take(group))

    # Only tolerance="any" allows a deviation that could wrap, and there it only ranks.
    safe = (-MAX_SAFE_AMOUNT, MAX_SAFE_AMOUNT)
    deviation = np.clip(points.amount.take(point), *safe) - np.clip(expected.take(box), *safe)
    over_limit = np.flatnonzero(is_over_limit.take(search.group))
    return _Candidates(source.take(box), target.take(point), deviation), over_limit


def _repeat_for_target_currencies(search: _Search, source: Ints, target: Ints) -> tuple[Ints, Ints]:
    """Return each source bucket beside each currency that the targets of its group have."""
    one_per_currency = target[run_starts(search.group.take(target), search.currency.take(target))]
    groups, source_group = search.group.take(one_per_currency), search.group.take(source)
    first = np.searchsorted(groups, source_group)
    count = np.searchsorted(groups, source_group, side="right") - first
    return np.repeat(source, count), search.currency.take(one_per_currency.take(ranges(first, count)))


def _merge_across_groups(search: _Search, candidates: _Candidates, over_limit: Ints) -> tuple[_Candidates, Ints]:
    """Give a row that is in several groups one bucket, so that its candidates from all of them compete."""
    representative = search.representatives()
    source, target = representative.take(candidates.source), representative.take(candidates.target)
    _, distinct = np.unique(source * len(representative) + target, return_index=True)
    return _Candidates(source, target, candidates.deviation).select(distinct), representative.take(over_limit)
