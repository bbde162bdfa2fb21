"""One source row against one target row."""

from dataclasses import dataclass

import numpy as np

from recon.batch import Batch
from recon.batch.arrays import Ints, Mask
from recon.matching.nearest import nearest_first
from recon.matching.rule import Found, Rule
from recon.matching.window import Days, Window


@dataclass(frozen=True, kw_only=True, eq=False)
class Pair(Rule):
    """Matches a source row and a target row with the same key, currency and amount.

    Args:
        days: How far apart they may be, or a pair (earliest, latest) of target day minus source day.
            Gaps are served in the order 0, +1, -1, +2, ..., and equal rows by id.
        name: Shown as `rule` in the matches.
    """

    days: Days = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        Window.of(self.days)

    @property
    def reach_days(self) -> tuple[int, int]:
        window = Window.of(self.days)
        return max(window.latest, 0), max(-window.earliest, 0)

    def find(self, open_rows: Batch) -> Found:
        window = Window.of(self.days)
        # Most keys have one row a side, which leaves nothing to choose.
        source = _agreeing_couples(open_rows, window)
        crowded = nearest_first(open_rows.crowded(), window)
        position = open_rows.position
        return Found(
            np.concatenate([position.take(source), crowded.lead]),
            np.concatenate([position[1:].take(source), crowded.follower]),
        )


def _agreeing_couples(rows: Batch, window: Window) -> Ints:
    """The source rows of keys that have just that row and a target row that fits it."""
    fits: Mask = rows.is_start[:-1] & ~rows.is_start[1:] & ~rows.is_target[:-1] & rows.is_target[1:]
    fits[:-1] &= rows.is_start[2:]
    fits &= rows.amount[1:] == rows.amount[:-1]
    fits &= rows.currency[1:] == rows.currency[:-1]
    gap = np.diff(rows.day)
    return np.flatnonzero(fits & (gap >= window.earliest) & (gap <= window.latest))
