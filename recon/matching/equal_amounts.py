"""Pairs rows of equal amount by their days alone: nearest first, or oldest first.

Rows of one group, currency and amount form a **timeline**, on which any source fits any target but for the window.
Neither search lists the pairs that fit, so neither costs more for a wide window or a busy key, and neither has a limit.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from recon.batch.arrays import Ints, Mask, in_long_run, ranges, run_numbers, run_starts, sort_order
from recon.batch.batch import Batch
from recon.batch.row_arrays import RowArrays
from recon.matching.rule import Matches
from recon.matching.window import Window
from recon.schema import MAX_AMOUNT

# Ranks the gap between each source bucket and the target bucket beside it. Lower is better; negative is not allowed.
_RankGaps = Callable[[Ints, Ints], Ints]


@dataclass(frozen=True)
class Buckets:
    """Queues of rows that a search cannot tell apart. It pairs buckets, and each gives up its rows in order of id.

    So a thousand equal payments on one day cost a search no more than one does.
    """

    position: Ints  # The rows of all buckets, end to end.
    front: Ints  # For each bucket, the index in `position` of its next row.
    size: Ints  # For each bucket, how many rows it has left.

    @classmethod
    def of(cls, arrays: RowArrays, position: Ints, starts_bucket: Mask, by_id: bool = True) -> "Buckets":
        front = np.flatnonzero(starts_bucket)
        queued = _order_by_id(arrays, position, starts_bucket) if by_id else position
        return cls(queued, front, np.diff(front, append=len(position)))

    def pop_pairs(self, source: Ints, target: Ints) -> tuple[Matches, Ints]:
        """Pair the rows of each source bucket with those of its target bucket, until one of the two is empty.

        No bucket may be named twice. Also returns how many matches each two buckets gave.
        """
        count = np.minimum(self.size.take(source), self.size.take(target))
        return Matches(self._pop(source, count), self._pop(target, count)), count

    def _pop(self, bucket: Ints, count: Ints) -> Ints:
        rows = ranges(self.front.take(bucket), count)
        self.front[bucket] += count
        self.size[bucket] -= count
        return self.position.take(rows)


def _order_by_id(arrays: RowArrays, position: Ints, starts_bucket: Mask) -> Ints:
    """Sort the positions within each bucket by id, in place, so that no result depends on the order of the input.

    A bucket can hold several days where `match_nearest_first` has moved days off to one day. The earlier goes first.
    """
    tied = np.flatnonzero(in_long_run(starts_bucket))
    if len(tied):
        rows = position.take(tied)
        order = sort_order(run_numbers(starts_bucket.take(tied)), arrays.day.take(rows), arrays.id_rank(rows))
        position[tied] = rows.take(order)
    return position


def drop_amounts_out_of_range(rows: Batch) -> Batch:
    """Drop the rows whose amount is below or above all those on the other side of their group.

    They have no equal, and this is far quicker than a search. It leaves nothing of a payout and its 200 charges.
    """
    for is_target in (True, False):
        is_bound = rows.is_target == is_target
        lowest = np.minimum.reduceat(np.where(is_bound, rows.amount, MAX_AMOUNT), rows.starts)
        highest = np.maximum.reduceat(np.where(is_bound, rows.amount, -MAX_AMOUNT), rows.starts)
        rows = rows.where((rows.amount >= lowest.take(rows.code)) & (rows.amount <= highest.take(rows.code)))
    return rows


def match_nearest_first(rows: Batch, window: Window, by_id: bool = True) -> Matches:
    """Pair rows of equal amount, serving the gaps in the order 0, +1, -1, +2, -2 and so on.

    The smallest gap on a timeline always lies between neighbours, since a bucket between two others is nearer to one
    of them. So only neighbours are compared. Each round serves the best gap of every timeline, and takes out the
    buckets that this empties, which makes new neighbours. With `days=3`, and S0 for a source on day 0:

    | Round | Timeline          | Gaps between neighbours | Served          |
    | ----- | ----------------- | ----------------------- | --------------- |
    | 1     | S0 S0 T1 T3 S4 T6 | +1, -1, +2              | One S0 with T1  |
    | 2     | S0 T3 S4 T6       | +3, -1, +2              | S4 with T3      |
    | 3     | S0 T6             | +6                      | None is allowed |

    Ids decide which rows of a bucket are paired, but not how many. A caller that only counts can turn `by_id` off.
    """
    # Under a window such as (2, 5), a target that is too near could stand between a source and one that fits.
    # So each source is placed on the nearest day that its window allows.
    day = rows.day
    if not window.earliest <= 0 <= window.latest:
        day = np.where(rows.is_target, day, np.clip(day, window.first_day(day), window.last_day(day)))

    order = sort_order(rows.code, rows.currency, rows.amount, day)  # Being stable, it leaves each day's sources first.
    starts_timeline = rows.is_start | run_starts(rows.currency.take(order), rows.amount.take(order))
    day, is_target = day.take(order), rows.is_target.take(order)
    starts_bucket = starts_timeline | run_starts(day, is_target)
    buckets = Buckets.of(rows.arrays, rows.position.take(order), starts_bucket, by_id)
    placed_day, real_day = day.take(buckets.front), rows.day.take(order.take(buckets.front))

    def rank_gaps(source: Ints, target: Ints) -> Ints:
        fits = window.holds(real_day.take(source), real_day.take(target))
        return np.where(fits, window.rank_gaps(placed_day.take(source), placed_day.take(target)), -1)

    timelines = _Timelines.link(starts_timeline.take(buckets.front), is_target.take(buckets.front))
    return _serve_best_gaps(buckets, timelines, rank_gaps)


@dataclass(frozen=True)
class _Timelines:
    """The buckets that still have rows, as one doubly linked list for each timeline.

    Every array has a value for each bucket. All but the first two have one more, for `end`: a made-up bucket that
    stands before and after every timeline, and is never removed.
    """

    timeline: Ints
    is_target: Mask
    before: Ints
    after: Ints
    is_removed: Mask

    @classmethod
    def link(cls, starts_timeline: Mask, is_target: Mask) -> "_Timelines":
        end = len(starts_timeline)
        before, after = np.arange(-1, end), np.arange(1, end + 2)
        before[:-1][starts_timeline] = end
        after[:-2][starts_timeline[1:]] = end
        return cls(run_numbers(starts_timeline), is_target, before, after, np.zeros(end + 1, bool))

    @property
    def end(self) -> int:
        return len(self.timeline)

    def source_and_target(self, left: Ints) -> tuple[Ints, Ints]:
        """Return some buckets and those that follow them, as the source and the target of each two."""
        right, is_backwards = self.after.take(left), self.is_target.take(left)
        return np.where(is_backwards, right, left), np.where(is_backwards, left, right)

    def find_gaps(self, left: Ints, rank_gaps: _RankGaps) -> tuple[Ints, Ints]:
        """Return those of some buckets that can pair with the next one, and the rank of each gap."""
        left = left[self.after.take(left) != self.end]
        left = left[self.is_target.take(left) != self.is_target.take(self.after.take(left))]
        rank = rank_gaps(*self.source_and_target(left))
        return left[rank >= 0], rank[rank >= 0]

    def remove(self, emptied: Ints) -> Ints:
        """Take buckets out of their lists, and return the buckets that now have a new next one."""
        self.is_removed[emptied] = True
        # Emptied buckets may lie side by side. Each pass doubles how many of them a link jumps over.
        jumping = emptied
        while len(jumping):
            jumping = jumping[self.is_removed.take(self.after.take(jumping))]
            self.after[jumping] = self.after.take(self.after.take(jumping))
        leftmost = emptied[~self.is_removed.take(self.before.take(emptied))]
        left, right = self.before.take(leftmost), self.after.take(leftmost)
        self.after[left], self.before[right] = right, left
        return left[left != self.end]


def _serve_best_gaps(buckets: Buckets, timelines: _Timelines, rank_gaps: _RankGaps) -> Matches:
    """Run the rounds of `match_nearest_first`. A gap is known by the bucket on its left."""
    found = []
    left, rank = timelines.find_gaps(np.arange(timelines.end), rank_gaps)
    best_rank = np.empty(timelines.end, np.int64)
    while len(left):
        timeline = timelines.timeline.take(left)
        best_rank[timeline] = np.iinfo(np.int64).max
        np.minimum.at(best_rank, timeline, rank)
        # A bucket's two gaps have opposite signs, and so different ranks. No bucket is served twice in a round.
        source, target = timelines.source_and_target(left[rank == best_rank.take(timeline)])
        matches, _ = buckets.pop_pairs(source, target)
        found.append(matches)

        remains = (buckets.size.take(left) > 0) & (buckets.size.take(timelines.after.take(left)) > 0)
        served = np.concatenate([source, target])
        with_new_neighbour = timelines.remove(served[buckets.size.take(served) == 0])
        new_left, new_rank = timelines.find_gaps(with_new_neighbour, rank_gaps)
        left, rank = np.concatenate([left[remains], new_left]), np.concatenate([rank[remains], new_rank])
    return Matches.concat(found)


def match_oldest_first(rows: Batch, window: Window) -> Matches:
    """Pair rows of equal amount: each source in turn, oldest first, takes the oldest free target in its window.

    With the targets numbered in order of timeline and day, a source's window is a range of them, from `first` up to
    but not including `end`. Both only ever rise from one source to the next. So one number says all about the turns so
    far: the next free target. With `days=1`, and the targets 0 to 3 on the days 0, 1, 3 and 9:

    | Turn | Source's day | `first` | `end` | Takes | Next free |
    | ---- | ------------ | ------- | ----- | ----- | --------- |
    | 0    | 0            | 0       | 2     | 0     | 1         |
    | 1    | 0            | 0       | 2     | 1     | 2         |
    | 2    | 0            | 0       | 2     | None  | 2         |
    | 3    | 2            | 1       | 3     | 2     | 3         |
    | 4    | 9            | 3       | 4     | 3     | 4         |
    """
    order = sort_order(rows.code, rows.currency, rows.amount, rows.is_target, rows.day)
    starts_timeline = rows.is_start | run_starts(rows.currency.take(order), rows.amount.take(order))
    day, is_target = rows.day.take(order), rows.is_target.take(order)
    position = _order_by_id(rows.arrays, rows.position.take(order), starts_timeline | run_starts(is_target, day))

    # With the timeline's number above the day, one binary search serves all timelines.
    timeline = run_numbers(starts_timeline).astype(np.int64) << 32
    targets, source_timeline, source_day = (timeline + day)[is_target], timeline[~is_target], day[~is_target]
    first = np.searchsorted(targets, source_timeline + window.first_day(source_day))
    end = np.searchsorted(targets, source_timeline + window.last_day(source_day), side="right")

    free_before_turn = np.append([0], _next_free_targets(first, end))[:-1]
    choice = np.maximum(first, free_before_turn)
    has_target = choice < end
    return Matches.of_pairs(position[~is_target][has_target], position[is_target].take(choice[has_target]))


def _next_free_targets(first: Ints, end: Ints) -> Ints:
    """Return the next free target after each source's turn, without a loop over the sources.

    The loop would be `free = min(max(free, first) + 1, end)`. Written for `x = free - turn`, it loses its `+ 1`, and
    each turn only clamps the `x` of the turn before to a range:

        x = clip(x, low, high), where low = first + 1 - turn and high = end - turn

    Two clamps in a row are one clamp: the earlier range, clipped to the later. So every turn takes in the clamp of the
    turn 1 before it, then of the turn 2 before it, which by now stands for two, then 4, and so on. A turn is decided
    once its range has shrunk to one value. For the example in `match_oldest_first`:

    | Turn | Own range            | After 1 back | After 2 back | x | Next free |
    | ---- | -------------------- | ------------ | ------------ | - | --------- |
    | 0    | 1 to 2, but fresh: 1 |              |              | 1 | 1         |
    | 1    | 0 to 1               | 1            |              | 1 | 2         |
    | 2    | -1 to 0              | 0            |              | 0 | 2         |
    | 3    | -1 to 0              | -1 to 0      | 0            | 0 | 3         |
    | 4    | 0                    |              |              | 0 | 4         |
    """
    turn = np.arange(len(first))
    high = end - turn
    low = np.minimum(first + 1 - turn, high)
    # A turn is fresh if no earlier source can have taken one of its targets. That decides most turns at once.
    is_fresh = first >= np.append([0], end)[:-1]
    high[is_fresh] = low[is_fresh]

    undecided, turns_back = np.flatnonzero(low < high), 1
    while len(undecided):
        own_low, own_high = low.take(undecided), high.take(undecided)
        new_low = np.clip(low.take(undecided - turns_back), own_low, own_high)
        new_high = np.clip(high.take(undecided - turns_back), own_low, own_high)
        low[undecided], high[undecided] = new_low, new_high
        undecided, turns_back = undecided[new_low < new_high], 2 * turns_back
    return low + turn
