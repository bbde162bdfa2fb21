"""A partition: all the rows of some keys, on disk."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from recon.batch.interning import as_text
from recon.batch.row_arrays import EngineInput
from recon.engine.settings import OutputSchema
from recon.execution.blocks import Piece, read_pieces, reordered, write_pieces
from recon.execution.budget import Budget, Size

_SEED = 0x5EED  # Not the engine's, whose hashes would then be alike within a partition.
_LONGEST_KEY_SHOWN = 80


class Lot(NamedTuple):
    """Rows of one batch that fell into one partition."""

    frame: int  # Its place among the four frames of the books: accepted source and target, then rejected.
    piece: Piece
    first_row: int = 0  # A share numbers its rows from 0; this is where they really start.


def frames_of(books: EngineInput) -> list[pl.DataFrame]:
    return [*books.valid, *books.rejected]


@dataclass(frozen=True)
class Partition:
    lots: Sequence[Lot]
    blank: EngineInput  # No rows, but the columns.
    numbered: Sequence[bool]  # For each side, whether its ids are its row numbers.

    @property
    def size(self) -> Size:
        return Size.total(lot.piece.size for lot in self.lots)

    def load(self) -> EngineInput:
        frames = []
        for frame, blank in enumerate(frames_of(self.blank)):
            lots = [lot for lot in self.lots if lot.frame == frame]
            rows = self.read(lots) if lots else blank
            # Lots ascend, except among leftovers, which come from many partitions.
            frames.append(rows if rows["row"].is_sorted() else reordered(rows, rows["row"].arg_sort()))
        return EngineInput(frames[:2], frames[2:])

    def read(self, lots: Sequence[Lot], columns: Sequence[str] | None = None) -> pl.DataFrame:
        """Lots of one frame, with their real row numbers. `columns` include `row` and `id`."""
        rows = read_pieces([lot.piece for lot in lots], columns)
        if not any(lot.first_row for lot in lots):
            return rows
        row = rows["row"] + pl.Series(np.repeat([lot.first_row for lot in lots], [lot.piece.size.rows for lot in lots]))
        return rows.with_columns(row.alias(name) for name in ("row", "id")[: 1 + self.numbered[lots[0].frame % 2]])

    def of(self, lots: Iterable[Lot]) -> "Partition":
        return Partition(list(lots), self.blank, self.numbered)

    def split(self, layout: OutputSchema, budget: Budget, folder: Path, seed: int) -> list["Partition"]:
        """Smaller partitions, for one that has turned out too large. Raises if one key is to blame."""
        self._check_largest_key(layout, budget)
        dealt: list[list[Lot]] = [[] for _ in range(budget.partitions(self.size))]
        for frame, rows in self._batches(budget.step(self.size)):
            for number, piece in deal(rows, layout, len(dealt), folder, seed).items():
                dealt[number].append(Lot(frame, piece))
        return [self.of(lots) for lots in dealt if lots]

    def _batches(self, need: int) -> Iterator[tuple[int, pl.DataFrame]]:
        for frame in range(4):
            lots = [lot for lot in self.lots if lot.frame == frame]
            batch = np.cumsum([lot.piece.size.need for lot in lots]) // need
            for number in np.unique(batch):
                yield frame, self.read([lots[index] for index in np.flatnonzero(batch == number)])

    def _check_largest_key(self, layout: OutputSchema, budget: Budget) -> None:
        """Tries the commonest key of the largest lot. If another is to blame, it stands out more after the split."""
        sample = self.read([max(self.lots, key=lambda lot: lot.piece.size.need)]).drop_nulls("key")
        if sample.is_empty():
            return
        hashes = key_hashes(sample, layout.by)
        suspect = hashes.mode()[:1]
        batches = self._batches(budget.step(self.size))
        size = Size.total(Size.of(rows.filter(key_hashes(rows, layout.by) == suspect)) for _, rows in batches)
        if size.need > budget.most:
            key = sample["key"].filter(hashes == suspect)[0]
            raise budget.refusal(
                f"The key {key[:_LONGEST_KEY_SHOWN]!r} has",
                size,
                "Raise the memory limit; or, if it stands for 'no reference', add it to the feed's placeholders.",
            )


def key_hashes(rows: pl.DataFrame, by: Mapping[str, pl.DataType], seed: int = 0) -> pl.Series:
    """Equal for rows of one key and scope. A row without a key meets no other, so it may go anywhere."""
    hashes = rows["key"].hash(_SEED + seed)
    for name, dtype in by.items():
        # The engine compares scopes as text. Codes of a Categorical would differ between workers.
        hashes = (hashes ^ as_text(rows[name].cast(dtype)).hash(_SEED)).hash(_SEED)
    if rows["key"].has_nulls():
        hashes = hashes.zip_with(rows["key"].is_not_null(), rows["row"].hash(_SEED + seed))
    return hashes


def deal(rows: pl.DataFrame, layout: OutputSchema, partitions: int, folder: Path, seed: int = 0) -> dict[int, Piece]:
    """Write each partition's rows as a piece, keeping their order."""
    if rows.is_empty():
        return {}
    number = (key_hashes(rows, layout.by, seed) % partitions).cast(pl.UInt16).to_numpy()
    order = pl.Series(np.argsort(number, kind="stable"), dtype=pl.UInt32)
    return write_pieces(reordered(rows, order), np.bincount(number).cumsum().tolist(), folder)
