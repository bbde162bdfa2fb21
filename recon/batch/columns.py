"""Both sides end to end, as arrays. A row's index here is its position."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recon.batch.arrays import Ints, Mask
from recon.batch.books import Books
from recon.batch.interning import Interning, dense_codes
from recon.batch.state import MATCHED_BEFORE, NOTES
from recon.vocabulary import CURRENCY


class Columns:
    """Source rows, then target rows, then the rows of each side that were matched before.

    A column is built when something first needs it.
    """

    def __init__(self, books: Books, by: Mapping[str, pl.DataType], scale: int, interning: Interning) -> None:
        self.books, self.by, self.scale = books, by, scale
        self.interning: Interning = interning
        self._frames = [*books.accepted, *books.matched]
        self._heights = [frame.height for frame in self._frames]
        self.height = sum(self._heights)
        self.sources = self._heights[0]
        self.accepted = self.sources + self._heights[1]

        # The one column that rules and cascade share: what has become of each row.
        self.state: NDArray[np.uint8] = np.zeros(self.height, np.uint8)
        self.state[self.accepted :] = MATCHED_BEFORE
        self.note: NDArray[np.uint8] = np.zeros(self.height, np.uint8)

    @cached_property
    def amount(self) -> NDArray[np.int64]:
        """Int64 units of 10^-scale; the default scale is 4."""
        return self.series("amount").to_numpy()

    @cached_property
    def day(self) -> NDArray[np.int32]:
        return self.series("date").to_physical().to_numpy()

    @cached_property
    def currencies(self) -> pl.Series:
        """The currencies present, in order; `currency` indexes them."""
        return self.series("currency", CURRENCY).unique().sort()

    @cached_property
    def currency(self) -> Ints:
        narrow = np.min_scalar_type(len(self.currencies))
        if len(self.currencies) < 2:
            return np.zeros(self.height, narrow)
        physical = self.currencies.cat.physical().to_numpy()
        index = np.zeros(physical.max() + 1, narrow)
        index[physical] = np.arange(len(physical))
        return index.take(self.series("currency", CURRENCY).cat.physical().to_numpy())

    @cached_property
    def scope(self) -> list[Ints]:
        """One array of codes for each `by` column."""
        return [dense_codes(self.series(name, dtype), self.interning) for name, dtype in self.by.items()]

    @cached_property
    def lead(self) -> NDArray[np.uint32]:
        """The position of the first row of each row's match or link; at first, its own."""
        return np.arange(self.height, dtype=np.uint32)

    def is_target(self, position: Ints) -> Mask:
        is_target = position >= self.sources
        if self.books.matched:
            is_target &= (position < self.accepted) | (position >= self.accepted + self._heights[2])
        return is_target

    def series(self, name: str, dtype: pl.DataType | None = None) -> pl.Series:
        """A column of the books, for every position."""
        return pl.concat([frame[name] if dtype is None else frame[name].cast(dtype) for frame in self._frames])

    def gather(self, name: str, position: Ints, dtype: pl.DataType | None = None) -> pl.Series:
        """A column of the books, at positions of accepted rows."""
        sides = [frame[name] if dtype is None else frame[name].cast(dtype) for frame in self.books.accepted]
        return pl.concat(sides, rechunk=True).gather(position)

    def id_rank(self, position: Ints) -> Ints:
        """Numbers that order rows of one side by id. Equal ids keep their order here; null ids come last."""
        rank = np.empty(len(position), np.uint32)
        is_target = self.is_target(position)
        for frame, rows, first in zip(self.books.accepted, (~is_target, is_target), (0, self.sources), strict=True):
            ids = frame["id"].rechunk().gather(position[rows] - first)
            rank[rows] = ids.rank("ordinal").fill_null(len(ids) + 1).to_numpy() if ids.dtype != pl.Null else 0
        return rank

    def add_note(self, position: Ints, note: str) -> None:
        self.note[position] = np.maximum(self.note[position], NOTES.index(note))
