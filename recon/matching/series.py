"""The rule that keeps a recurring series of equal payments in step."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import polars as pl

from recon.batch.arrays import Ints, Mask, run_numbers, run_starts, sort_order
from recon.batch.batch import Batch
from recon.matching.agreement import mark_differing, uncross
from recon.matching.equal_amounts import match_nearest_first, match_oldest_first
from recon.matching.keys import group_by_keys
from recon.matching.rule import NO_OTHER_SIDE, Matches, Rule
from recon.matching.window import Days, Window


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Series(Rule):
    """Pairs the rows of one key, currency and amount oldest first, where that matches more of them than nearest first.

    It leaves all other rows to the rules that follow, so it stands before those that serve the nearest day.
    """

    kind: ClassVar[str] = "series"

    days: Days = 3

    def find(self, unmatched: Batch) -> Matches:
        """Pair each timeline both ways, and count. With `days=3`, and S0 for a source on day 0:

        | Timeline                | Nearest first       | Oldest first               | Result              |
        | ----------------------- | ------------------- | -------------------------- | ------------------- |
        | S0 S1 S2 S3 T2 T3 T4 T5 | S2-T2, S3-T3, S1-T4 | S0-T2, S1-T3, S2-T4, S3-T5 | Oldest first        |
        | S0 S1 S2 S3 T2 T3       | S2-T2, S3-T3        | S0-T2, S1-T3               | Left to later rules |

        Under `compare`, a timeline is also left to them if oldest first would give fewer pairs that agree.
        """
        rows = group_by_keys(self.keys, unmatched)
        if self.has_pattern:  # A row that cites several keys is in the series of none of them.
            rows = rows.where(np.bincount(rows.position).take(rows.position) == 1)
        rows = _keep_two_a_side(rows)
        if len(rows):
            rows = _keep_two_a_side(rows.split_by(rows.currency, rows.amount))
        if len(rows):
            rows = _keep_crowded(rows, self.window)
        if not len(rows):
            return Matches.concat([])

        timeline = np.empty(rows.arrays.valid_rows, np.uint32)
        timeline[rows.position] = rows.code

        def count(pairs: Matches) -> Ints:
            return np.bincount(timeline.take(pairs.leg), minlength=len(rows.starts))

        def count_agreeing(pairs: Matches) -> Ints:
            return count(pairs.where(~mark_differing(rows.arrays, pairs)))

        # Where nearest first uses up a side, nothing can match more.
        nearest_first = match_nearest_first(rows, self.window, by_id=bool(rows.arrays.compared))
        nearest_pairs = count(nearest_first)
        could_gain = nearest_pairs < np.minimum(rows.count(rows.is_target), rows.count(~rows.is_target))
        oldest_first = match_oldest_first(rows.where(could_gain.take(rows.code)), self.window)
        is_better = count(oldest_first) > nearest_pairs
        if rows.arrays.compared:
            oldest_first = uncross(oldest_first, rows)
            is_better &= count_agreeing(oldest_first) >= count_agreeing(uncross(nearest_first, rows))
        return oldest_first.where(is_better.take(timeline.take(oldest_first.leg)))

    def why_not(self, sources: pl.DataFrame, targets: pl.DataFrame) -> str:
        if sources.is_empty() or targets.is_empty():
            return NO_OTHER_SIDE
        return self._why_keys_differ(sources, targets) or self._remaining_reason(
            "not a series that pairs better oldest first"
        )


def _keep_two_a_side(rows: Batch) -> Batch:
    """Keep the groups that have at least two rows of each side. Only there can the order of pairing gain a match.

    Sources come first in a group, so such a group has four rows in a row that are source, source, target, target.
    """
    continues, is_target = ~rows.is_start, rows.is_target
    begins_four: Mask = continues[1:-2] & continues[2:-1] & continues[3:] & ~is_target[1:-2] & is_target[2:-1]
    if not begins_four.any():
        return rows.take(np.zeros(0, np.int64), np.zeros(0, bool))
    return rows.groups_with(begins_four)


def _keep_crowded(timelines: Batch, window: Window) -> Batch:
    """Keep the timelines on which nearest first could leave a match unmade. That spares most books both pairings.

    A timeline falls into stretches wherever no window reaches from one day to the next. With `days=3`:

    | Stretch     | Could gain                                       |
    | ----------- | ------------------------------------------------ |
    | S0 S0 T1 T2 | No: its sources are of one day, and so are alike |
    | S0 T0 S1 T1 | No: pairs of the same day use up a side          |
    | S0 S2 T2 T4 | Yes                                              |
    """
    order = sort_order(timelines.code, timelines.day)
    day, is_target = timelines.day.take(order), timelines.is_target.take(order)
    starts_stretch = timelines.is_start.copy()
    starts_stretch[1:] |= (day[1:] > window.last_day(day[:-1])) & (day[:-1] < window.first_day(day[1:]))

    # From here on, there is one value for each day of a timeline.
    first = np.flatnonzero(starts_stretch | run_starts(day))
    stretch = run_numbers(starts_stretch.take(first))
    targets = np.diff(np.cumsum(is_target, dtype=np.int32).take(np.append(first[1:], [len(day)]) - 1), prepend=0)
    sources = np.diff(first, append=len(day)) - targets

    def count_days(is_counted: Mask) -> Ints:
        return np.bincount(stretch[is_counted], minlength=int(stretch[-1]) + 1)

    could_gain = (count_days(sources > 0) > 1) & (count_days(targets > 0) > 1)
    if could_gain.any() and window.earliest <= 0 <= window.latest:
        could_gain &= (count_days(sources > targets) > 0) & (count_days(targets > sources) > 0)
    is_marked = np.zeros(len(timelines), bool)
    is_marked[np.flatnonzero(starts_stretch)[could_gain]] = True
    return timelines.groups_with(is_marked)
