"""The one spill: rows go to partitions on disk by a hash of one column. One-off runs and stores both use it."""

import dataclasses
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from recon import tuning
from recon.batch.interning import to_key_text
from recon.batch.row_arrays import EngineInput
from recon.connectors.base import Size
from recon.execution.blocks import INPUT_PARTS, InputPart, SpillBlock, pick_rows, read_blocks, write_blocks
from recon.execution.budget import Budget, peak_bytes
from recon.execution.workers import Workers
from recon.feeds.reader import FeedRows, Reader

_SEED = 0x5EED  # This is not the engine's seed, or the engine's hashes would be alike within a partition.
_MAX_KEY_SHOWN = 80

Scopes = Mapping[str, pl.DataType]


def read_in_chunks(reader: Reader, rows: int, kept: Sequence[str] = ()) -> Generator[FeedRows, None, None]:
    """Yield a feed about so many rows at a time. A stream is read in smaller pieces, which are joined again."""
    pieces: list[FeedRows] = []
    for piece in reader.read(min(rows, tuning.STREAM_CHUNK_ROWS) if reader.connector.is_streamed else rows, kept):
        pieces.append(piece)
        if sum(it.rows + it.rows_filtered for it in pieces) >= rows:
            yield FeedRows.concat([pieces.pop(0) for _ in range(len(pieces))])
    if pieces:
        yield FeedRows.concat(pieces)


def hash_partition(
    frames: Iterable[tuple[InputPart, pl.DataFrame]], column: str, by: Scopes, count: int, folder: Path, seed: int = 0
) -> list[SpillBlock]:
    """Write frames into `count` partitions, so that rows that agree on `column` and `by` share one. Order is kept.

    Each frame comes with the part of the engine's input that it is, which its blocks remember.
    """
    blocks = []
    for part, rows in frames:
        if rows.height:
            bucket = (_hash_rows(rows, column, by, seed) % count).to_numpy().astype(np.min_scalar_type(count))
            ends, order = np.bincount(bucket).cumsum().tolist(), np.argsort(bucket, kind="stable")
            blocks += write_blocks(rows, folder, part, ends, order)
    return blocks


def _hash_rows(rows: pl.DataFrame, column: str, by: Scopes, seed: int = 0) -> pl.Series:
    """Hash each row by the column and its scope. A row without a value there meets no other, so it may go anywhere."""
    hashes = rows[column].hash(_SEED + seed)
    for name, dtype in by.items():
        # The engine compares scopes as text. The codes of a Categorical would differ between workers.
        hashes = (hashes ^ to_key_text(rows[name].cast(dtype)).hash(_SEED)).hash(_SEED)
    if rows[column].has_nulls():
        hashes = hashes.zip_with(rows[column].is_not_null(), rows["row"].hash(_SEED + seed))
    return hashes


@dataclass(frozen=True)
class Partition:
    """Rows on disk that can go through the engine together."""

    blocks: Sequence[SpillBlock]
    blank: EngineInput  # It has no rows, but gives the columns.
    has_row_ids: Sequence[bool] = (False, False)  # For each side, whether its ids are its row numbers.

    @property
    def size(self) -> Size:
        return Size.total(block.size for block in self.blocks)

    def with_blocks(self, blocks: Iterable[SpillBlock]) -> "Partition":
        return dataclasses.replace(self, blocks=list(blocks))

    def by_bucket(self) -> list["Partition"]:
        """Sort the blocks of a `hash_partition` into their partitions."""
        buckets = defaultdict(list)
        for block in self.blocks:
            buckets[block.bucket].append(block)
        return [self.with_blocks(buckets[bucket]) for bucket in sorted(buckets)]

    def load(self) -> EngineInput:
        frames = []
        for part, blank in zip(INPUT_PARTS, [*self.blank.valid, *self.blank.rejected], strict=True):
            blocks = [block for block in self.blocks if block.part == part]
            rows = self.read(blocks) if blocks else blank
            # Blocks ascend, except where they have been gathered from many partitions.
            frames.append(rows if rows["row"].is_sorted() else rows.sort("row"))
        return EngineInput(frames[:2], frames[2:])

    def read(self, blocks: Sequence[SpillBlock]) -> pl.DataFrame:
        """Read blocks of one part, with their real row numbers."""
        rows = read_blocks(blocks)
        if not any(block.first_row for block in blocks):
            return rows
        first_rows = np.repeat([it.first_row for it in blocks], [it.size.rows for it in blocks])
        return self._renumber(rows, rows["row"] + pl.Series(first_rows), blocks[0].part)

    def pick(self, numbers: pl.Series, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """Read some rows of the only block, by their real row numbers, which must ascend."""
        [block] = self.blocks
        return self._renumber(pick_rows(block, numbers.to_numpy() - block.first_row, columns), numbers, block.part)

    def _renumber(self, rows: pl.DataFrame, row: pl.Series, part: InputPart) -> pl.DataFrame:
        return rows.with_columns(
            row.alias(name) for name in (["row", "id"] if self.has_row_ids[part.side] else ["row"])
        )

    def split(self, by: Scopes, budget: Budget, folder: Path, seed: int) -> list["Partition"]:
        """Partition the rows again under another hash. Raises if one key alone is too large."""
        self._check_largest_key(by, budget)
        count = budget.count_partitions(self.size)
        return self.with_blocks(hash_partition(self._read_in_steps(budget), "key", by, count, folder, seed)).by_bucket()

    def _read_in_steps(self, budget: Budget) -> Iterator[tuple[InputPart, pl.DataFrame]]:
        for part in INPUT_PARTS:
            blocks = [block for block in self.blocks if block.part == part]
            step = np.cumsum([peak_bytes(block.size) for block in blocks]) // budget.partition_bytes(self.size)
            for number in np.unique(step):
                yield part, self.read([blocks[index] for index in np.flatnonzero(step == number)])

    def _check_largest_key(self, by: Scopes, budget: Budget) -> None:
        """Try the commonest key of the largest block. If another is to blame, it will stand out after the split."""
        sample = self.read([max(self.blocks, key=lambda block: peak_bytes(block.size))]).drop_nulls("key")
        if sample.is_empty():
            return
        hashes = _hash_rows(sample, "key", by)
        suspect = hashes.mode()[:1]
        its_rows = (rows.filter(_hash_rows(rows, "key", by) == suspect) for _, rows in self._read_in_steps(budget))
        size = Size.total(map(Size.of_frame, its_rows))
        budget.check_fits(
            f"The key {sample['key'].filter(hashes == suspect)[0][:_MAX_KEY_SHOWN]!r} has",
            size.rows,
            peak_bytes(size),
            "Raise the memory limit; or, if it stands for 'no reference', add it to the feed's placeholders.",
        )


def split_oversized(partitions: list[Partition], by: Scopes, budget: Budget, workers: Workers) -> list[Partition]:
    """Split whatever has come out too large: busy keys may have met, or later rows been wider than the first."""
    seed = 0
    while large := [partition for partition in partitions if peak_bytes(partition.size) > budget.max_pass]:
        seed += 1
        parts = workers.run([partial(partition.split, by, budget, workers.folder, seed) for partition in large])
        partitions = [partition for partition in partitions if peak_bytes(partition.size) <= budget.max_pass]
        partitions += [partition for part in parts for partition in part]
    return partitions
