"""Both sides end to end, as arrays. A row's index here is its position."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recon.batch.arrays import Ints, Mask
from recon.batch.books import Books
from recon.batch.interning import Interning, dense_codes
from recon.batch.memory import as_array, filled, in_one_chunk, positions, zeros
from recon.batch.state import MATCHED_BEFORE, NOTES
from recon.threads import cached, each
from recon.vocabulary import CURRENCY, SIDES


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
        self.state: NDArray[np.uint8] = zeros(self.height, np.uint8)
        self.state[self.accepted :] = MATCHED_BEFORE
        self.note: NDArray[np.uint8] = zeros(self.height, np.uint8)
        self.evidence: dict[str, list[tuple[Ints, NDArray[Any]]]] = {}  # Values beside the leads of matches.
        self.shared: dict[object, Any] = {}  # What one rule works out for the next.

    @cached
    def amount(self) -> NDArray[np.int64]:
        """Int64 units of 10^-scale; the default scale is 4."""
        return as_array(self.series("amount"), np.int64)

    @cached
    def day(self) -> NDArray[np.int32]:
        return as_array(self.series("date").cast(pl.Int32), np.int32)

    @cached
    def _row(self) -> NDArray[np.int64] | None:
        """Of accepted rows; None where no row is left out, so that positions say it all."""
        sides = [frame["row"] for frame in self.books.accepted]
        if all(rows.is_empty() or rows[-1] == len(rows) - 1 for rows in sides):
            return None
        return as_array(pl.concat(sides), np.int64)

    def group_id(self, lead: Ints) -> Ints:
        """Twice the `row` of a match's or case's lead, plus 1 for a target: unique across partitions and nights."""
        is_target = lead >= self.sources
        row = lead - is_target * np.int64(self.sources) if self._row is None else self._row.take(lead)
        row <<= 1
        row |= is_target
        return row

    @cached
    def currency(self) -> Ints:
        """Codes of the `CURRENCY` dtype; all 0 where the feeds have no currency."""
        if not self.height or any(frame["currency"].has_nulls() for frame in self._frames):
            return zeros(self.height, np.uint8)
        codes = self.currencies.to_physical()
        return as_array(codes, np.min_scalar_type(cast(int, codes.max())))

    @cached
    def currencies(self) -> pl.Series:
        return self.series("currency", CURRENCY)

    def currency_as_enum(self) -> pl.Series:
        """Parquet's writer takes half the time over an Enum that it takes over a Categorical."""
        codes = pl.int_range(int(self.currency.max()) + 1, dtype=pl.UInt32, eager=True)
        dtype = pl.Enum(codes.cat.to(CURRENCY).cast(pl.String))
        return pl.Series("currency", self.currency).cast(pl.Series(dtype=dtype).to_physical().dtype).cat.to(dtype)

    @cached
    def has_several_currencies(self) -> bool:
        return bool(self.height and self.currency.min() < self.currency.max())

    @cached
    def scope(self) -> list[Ints]:
        """One array of codes for each `by` column."""
        return [dense_codes(self.series(name, dtype), self.interning) for name, dtype in self.by.items()]

    @cached
    def lead(self) -> NDArray[np.uint32]:
        """The position of the first row of each row's match or link; at first, its own."""
        return filled(self.height, np.uint32, positions)

    @cached
    def apart(self) -> pl.DataFrame | None:
        """The `position` and `group` of rows that must not be matched with the others of their group."""
        if self.books.apart is None or self.books.apart.is_empty():
            return None
        sides = [
            frame.select("row", position=pl.int_range(pl.len()) + first).join(
                self.books.apart.filter(pl.col("side").cast(pl.String) == side), on="row"
            )
            for side, frame, first in zip(SIDES, self.books.accepted, (0, self.sources), strict=True)
        ]
        return pl.concat(sides).select("position", "group").unique()

    def is_target(self, position: Ints) -> Mask:
        is_target = position >= self.sources
        if self.books.matched:
            is_target &= (position < self.accepted) | (position >= self.accepted + self._heights[2])
        return is_target

    def series(self, name: str, dtype: pl.DataType | None = None) -> pl.Series:
        """A column of the books, for every position."""
        return pl.concat([frame[name] if dtype is None else frame[name].cast(dtype) for frame in self._frames])

    @cached
    def ids(self) -> list[pl.Series]:
        """Of each side's accepted rows, in their own dtype."""
        return [in_one_chunk(frame["id"]) for frame in self.books.accepted]

    @cached
    def _ids_ascend(self) -> list[bool]:
        """Where they do, as row positions and serial numbers do, rows are in order of id already."""
        return [frame["id"].is_sorted(nulls_last=True) for frame in self.books.accepted]

    def id_rank(self, position: Ints) -> Ints:
        """Numbers that order rows of one side by id. Equal ids keep their order here; null ids come last."""
        rank = np.zeros(len(position), np.uint32)
        is_target = self.is_target(position)

        def rank_side(side: int) -> None:
            if self._ids_ascend[side]:
                return
            rows = np.flatnonzero(is_target == side)
            ids = self.ids[side].gather(position.take(rows) - side * self.sources)
            if ids.count():
                rank[rows] = ids.rank("ordinal").fill_null(len(ids) + 1).to_numpy()

        each(rank_side, (0, 1), rows=len(position))
        return rank

    def add_evidence(self, name: str, lead: Ints, values: NDArray[Any]) -> None:
        self.evidence.setdefault(name, []).append((lead, values))

    def add_note(self, position: Ints, note: str) -> None:
        self.note[position] = np.maximum(self.note[position], NOTES.index(note) + 1)
