"""Finds the rows that lie within a range of days and a range of amounts, for many such ranges at once.

Rows are counted before they are listed, so a caller can pass over a range that holds too many, at no cost.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from recon.batch.arrays import Ints, Mask, ranges, sort_order


class Points(NamedTuple):
    """The rows to search among. `group` is one or more columns of codes."""

    group: Sequence[Ints]
    day: Ints
    amount: Ints


class Boxes(NamedTuple):
    """What is looked for: the points of the same group within both ranges, ends included."""

    group: Sequence[Ints]
    first_day: Ints
    last_day: Ints
    lowest: Ints
    highest: Ints


@dataclass(frozen=True)
class RangeSearch:
    """A search that has located its points, and has yet to list them.

    A sort can serve only one range, so days are cut into **bands** as wide as the window. A box then overlaps about
    two bands, and sends a **probe** into each: its range of amounts. The two ends of every probe are sorted in among
    the points, by group, band and amount, and what lies between them is what the probe finds. With bands of 7 days,
    the box of the days 5 to 11 and the amounts 15 to 30 gives:

        band          0   0   0   0   0  |  1   1   1   1
        amount       10 [15  20  25  30] |[15  30  30] 40
        point's day   6       1   6      |      8       9

    So the box counts three points. Listing them drops the one of day 1, which is in the band but not in the box.
    """

    boxes: Boxes
    point_day: Ints
    sorted_points: Ints  # The points' numbers, in order of group, band and amount.
    probe_box: Ints  # For each probe, the box that sent it.
    probe_start: Ints  # For each probe, where its points start in `sorted_points`.
    probe_count: Ints

    @classmethod
    def locate(cls, points: Points, boxes: Boxes, band_days: int) -> "RangeSearch":
        first_band = np.maximum(boxes.first_day, points.day.min(initial=2**30)) // band_days
        last_band = np.minimum(boxes.last_day, points.day.max(initial=-(2**30))) // band_days
        bands = np.where(boxes.lowest <= boxes.highest, np.maximum(last_band - first_band + 1, 0), 0)
        box = np.repeat(np.arange(len(bands)), bands)
        band = ranges(first_band, bands)

        # Ends that are clipped to just beyond the points' amounts sort the same, and in fewer bits.
        below = int(points.amount.min(initial=0)) - 1
        above = min(int(points.amount.max(initial=0)) + 1, 2**63 - 1)
        lowest, highest = (np.clip(end.take(box), below, above) for end in (boxes.lowest, boxes.highest))

        # Each column holds the low ends, the points, then the high ends. The sort is stable, so a point that equals
        # an end falls inside.
        columns = [(ends.take(box), own, ends.take(box)) for ends, own in zip(boxes.group, points.group, strict=True)]
        columns.append((band, points.day // band_days, band))
        columns.append((lowest, points.amount, highest))
        order = sort_order(*map(np.concatenate, columns))

        first_point, first_high_end = len(box), len(box) + len(points.day)
        is_point = (order >= first_point) & (order < first_high_end)
        points_before = np.empty(len(order), np.int64)
        points_before[order] = np.cumsum(is_point)
        start, end = points_before[:first_point], points_before[first_high_end:]
        return cls(boxes, points.day, order[is_point] - first_point, box, start, end - start)

    def count(self) -> Ints:
        """Count, for each box, the points that listing it would look at. Those in the box are among them."""
        return np.bincount(self.probe_box, self.probe_count, len(self.boxes.lowest)).astype(np.int64)

    def list_points(self, is_wanted: Mask) -> tuple[Ints, Ints]:
        """Return the number of each wanted box beside the number of each point in it."""
        count = np.where(is_wanted.take(self.probe_box), self.probe_count, 0)
        box = np.repeat(self.probe_box, count)
        point = self.sorted_points.take(ranges(self.probe_start, count))
        day = self.point_day.take(point)
        is_inside = (day >= self.boxes.first_day.take(box)) & (day <= self.boxes.last_day.take(box))
        return box[is_inside], point[is_inside]
