"""Divides the reading of a feed into shares, which different threads or workers can take."""

import dataclasses
import math
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl

from recon.connectors.base import Connector
from recon.connectors.files import Files
from recon.connectors.frames import Frame
from recon.connectors.scans import is_plain_scan
from recon.errors import ReconError
from recon.execution.blocks import new_file, scan
from recon.execution.budget import Budget, Size
from recon.execution.sizing import reading_from, size_of, size_of_files
from recon.execution.workers import Workers
from recon.feeds.reader import FeedRows, Reader, merged_details

_FEWEST_SHARES = 4
_STREAMED_ROWS = 50_000  # Polars reads several chunks ahead, so each must be small.


@dataclass(frozen=True)
class Share:
    """Some rows of a feed, which its reader numbers from 0."""

    reader: Reader
    is_slice: bool  # Small enough to read at once. Otherwise it is streamed, which takes more memory.
    keep_input: bool = False

    def readings(self, rows: int, in_one_pass: bool) -> Generator[FeedRows, None, None]:
        """Of about that many rows each. See `Reader.batches`."""
        if self.is_slice:
            yield self.reader.read(self.keep_input)
        else:
            yield from self._streamed(rows, in_one_pass)

    def _streamed(self, rows: int, in_one_pass: bool) -> Iterator[FeedRows]:
        held: list[FeedRows] = []
        for reading in self.reader.batches(min(rows, _STREAMED_ROWS), in_one_pass):
            held.append(reading)
            if sum(part.rows for part in held) >= rows:
                yield joined([held.pop(0) for _ in range(len(held))])
        if held:
            yield joined(held)


def joined(readings: Sequence[FeedRows]) -> FeedRows:
    return FeedRows(
        pl.concat([reading.accepted for reading in readings]),
        pl.concat([reading.rejected for reading in readings]),
        sum(reading.rows for reading in readings),
        details=merged_details(reading.details for reading in readings),
        skipped=pl.concat([reading.skipped for reading in readings]),
    )


@dataclass(frozen=True)
class Input:
    """A side that can be read as often as needed, by any worker."""

    reader: Reader
    size: Size
    can_be_sliced: bool  # If so, its count of rows is exact.
    snapshot: pl.LazyFrame | None  # The caller's rows, if they are safely held already.

    @classmethod
    def of(cls, reader: Reader, size: Size | None, workers: Workers, keep_input: bool) -> "Input":
        """Queries and streams are evaluated here, once, into a file."""
        source, snapshot = reader.source, None
        is_divisible = not reader.has_conventions and not reader.looks_across_rows
        with reader.explained():
            rows = source.scan()
            if isinstance(source, Files):
                can_be_sliced = is_divisible and is_plain_scan(rows)
                if keep_input and not can_be_sliced:
                    snapshot = _copied(reader, workers)
                size = size or (size_of(rows) if is_plain_scan(rows) else size_of_files(source))
                return cls(reader, size, can_be_sliced, snapshot)
            if isinstance(source, Frame) and source.rows is not None and workers.executor is None:
                snapshot = rows
            elif not is_plain_scan(rows) or (keep_input and not is_divisible):
                # Rows that are in this process already are quicker written from here than sent.
                is_here = any(node in rows.explain(optimized=False) for node in ("DF [", "PYTHON SCAN"))
                rows = snapshot = _copied(reader, Workers(workers.folder) if is_here else workers)
            size, settled = size or size_of(rows), Frame(rows)
        settled.rows = size.rows
        return cls(reading_from(reader, settled), size, is_divisible, snapshot)

    def check_can_stream(self, budget: Budget) -> None:
        # Reading takes about half of what a whole pass does.
        if isinstance(self.reader.source, Files) and self.reader.looks_across_rows and self.size.need > 2 * budget.most:
            raise budget.refusal(
                f"{self.reader.where} has an expression that looks at other rows, and",
                self.size,
                "Raise the memory limit, or work out that column beforehand.",
            )

    def check_count(self, rows_read: int) -> None:
        """A file that arrives under a URL's glob would shift the slices."""
        if self.can_be_sliced:
            with self.reader.explained():
                rows_now = self.reader.source.scan().select(pl.len()).collect().item()
            if not self.size.rows == rows_read == rows_now:
                raise ReconError(f"{self.reader.where} changed while it was being read. Run again once it is complete.")

    def shares(self, batch_rows: int, are_sent: bool, keep_input: bool) -> list[Share]:
        """Read one after another, they give the rows of the whole."""
        reader, source = self.reader, self.reader.source
        if self.can_be_sliced:
            rows = source.scan() if reader.needs_categoricals else source.scan_as_text()
            length = max(min(batch_rows, math.ceil(self.size.rows / _FEWEST_SHARES)), 1)
            slices = [rows.slice(start, length) for start in range(0, max(self.size.rows, 1), length)]
            return [Share(_reading(reader, Frame(part)), True, keep_input and self.snapshot is None) for part in slices]
        sources = [source]
        if are_sent and isinstance(source, Files) and not reader.looks_across_rows:
            files = math.ceil(len(source.paths) / max(self.size.rows // batch_rows, _FEWEST_SHARES))
            groups = [source.paths[start : start + files] for start in range(0, len(source.paths), files)]
            parts = [source.only(paths) for paths in groups]
            with reader.explained():  # Files that differ get their common columns and types only together.
                sources = [*parts] if all(part.schema() == source.schema() for part in parts) else sources
        return [Share(_reading(reader, part), False) for part in sources]


def _reading(reader: Reader, source: Connector) -> Reader:
    reader = reading_from(reader, source)
    reader.feed = dataclasses.replace(reader.feed, data=None)  # The caller's data must not travel with a task.
    return reader


def _copied(reader: Reader, workers: Workers) -> pl.LazyFrame:
    return scan(workers.run([partial(_copy, _reading(reader, reader.source), workers.folder)]))


def _copy(reader: Reader, folder: Path) -> Path:
    with reader.explained():
        reader.source.scan().sink_parquet(path := new_file(folder, "parquet"), compression="lz4", statistics=False)
    return path
