"""Finds the rows within a range of days and of amounts. They are counted before they are listed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recon.batch.arrays import Ints, Mask, ranges, sort_order


class Points(NamedTuple):
    group: Sequence[Ints]
    day: Ints
    amount: Ints


class Boxes(NamedTuple):
    """What is looked for: points of the same group, within both ranges, ends included."""

    group: Sequence[Ints]
    first_day: Ints
    last_day: Ints
    lowest: Ints
    highest: Ints


class Candidates:
    """Days are cut into stretches as wide as the window, so a box is a range of amounts in about two of them."""

    def __init__(self, points: Points, boxes: Boxes, stretch_days: int) -> None:
        self._day, self._boxes = points.day, boxes
        first = np.maximum(boxes.first_day, points.day.min(initial=2**30)) // stretch_days
        last = np.minimum(boxes.last_day, points.day.max(initial=-(2**30))) // stretch_days
        stretches = np.where(boxes.lowest <= boxes.highest, np.maximum(last - first + 1, 0), 0)
        self._box = box = np.repeat(np.arange(len(first)), stretches)
        stretch = ranges(first, stretches)

        # Sorted in among the points, the two ends of a range show where it starts and stops.
        columns = [(ends.take(box), own, ends.take(box)) for ends, own in zip(boxes.group, points.group, strict=True)]
        columns.append((stretch, points.day // stretch_days, stretch))
        lowest, highest = (np.clip(end.take(box), *_span(points.amount)) for end in (boxes.lowest, boxes.highest))
        columns.append((lowest, points.amount, highest))
        order = sort_order(*map(np.concatenate, columns))
        is_point = (order >= len(box)) & (order < len(box) + len(points.day))
        points_before = np.empty(len(order), np.int64)
        points_before[order] = np.cumsum(is_point)
        self._points = order[is_point] - len(box)
        self._start = points_before[: len(box)]
        self._count = points_before[len(order) - len(box) :] - self._start

    @property
    def counts(self) -> Ints:
        """For each box, how many points must be looked at: at least those in it."""
        return np.bincount(self._box, self._count, len(self._boxes.lowest)).astype(np.int64)

    def listed(self, is_wanted: Mask) -> tuple[Ints, Ints]:
        """Each wanted box, beside each point in it."""
        count = self._count * is_wanted.take(self._box)
        box, point = np.repeat(self._box, count), self._points.take(ranges(self._start, count))
        day = self._day.take(point)
        is_in = (day >= self._boxes.first_day.take(box)) & (day <= self._boxes.last_day.take(box))
        return box[is_in], point[is_in]


def _span(amount: Ints) -> tuple[int, int]:
    """Just wider than the amounts; ends clipped to it sort the same, in fewer bits."""
    return int(amount.min(initial=0)) - 1, min(int(amount.max(initial=0)) + 1, 2**63 - 1)
