"""Sets of whole numbers that lie mostly side by side, such as the row numbers of a file or the days of a window."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from recon.batch.arrays import Ints, Mask


@dataclass(frozen=True, eq=False)
class Ranges:
    """Ascending ranges that do not touch, each from its `first` number to its `last`. 1, 2, 3, 7 is 1-3 and 7-7."""

    first: Ints
    last: Ints

    @classmethod
    def of(cls, first: ArrayLike, last: ArrayLike | None = None) -> "Ranges":
        """Join ranges that come in any order and may overlap. Without `last`, each is a single number."""
        starts = np.sort(np.asarray(first, np.int64))
        ends = starts if last is None else np.sort(np.asarray(last, np.int64))
        is_gap = starts[1:] > ends[:-1] + 1
        return cls(np.append(starts[:1], starts[1:][is_gap]), np.append(ends[:-1][is_gap], ends[-1:]))

    @classmethod
    def join(cls, parts: Sequence["Ranges"]) -> "Ranges":
        return cls.of(np.concatenate([it.first for it in parts]), np.concatenate([it.last for it in parts]))

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Ranges":
        bounds = np.cumsum(np.frombuffer(zlib.decompress(stored), "<i8"))
        return cls(bounds[::2], bounds[1::2])

    def to_bytes(self) -> bytes:
        bounds = np.column_stack([self.first, self.last]).ravel()
        return zlib.compress(np.diff(bounds, prepend=0).astype("<i8").tobytes(), 1)

    def __bool__(self) -> bool:
        return len(self.first) > 0

    def __sub__(self, other: "Ranges") -> "Ranges":
        """Cut the number line wherever a range of either begins or ends, and keep the pieces that only this has."""
        cuts = np.unique(np.concatenate([self.first, self.last + 1, other.first, other.last + 1]))
        is_kept = self.has(cuts[:-1]) & ~other.has(cuts[:-1])
        return Ranges.of(cuts[:-1][is_kept], cuts[1:][is_kept] - 1)

    def has(self, numbers: Ints) -> Mask:
        return np.searchsorted(self.first, numbers, side="right") > np.searchsorted(self.last, numbers)

    def overlaps(self, first: int, last: int) -> bool:
        return bool(np.searchsorted(self.first, last, side="right") > np.searchsorted(self.last, first))
