"""Divides the reading of a feed into shares, which different threads or workers can take."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from recon.errors import ReconError, first_line
from recon.feeds import Reader, Reading
from recon.feeds.sources import Files, Source
from recon.feeds.sources.memory import Frame
from recon.partitions.budget import Size
from recon.partitions.pieces import new_file, scan
from recon.partitions.weighing import is_plain_scan, reading_from, size_of
from recon.partitions.workers import Workers

_FEWEST_SHARES = 4
_STREAMED_ROWS = 50_000  # Polars reads several chunks ahead, so each must be small.


@dataclass(frozen=True)
class Share:
    """Some rows of a feed, which its reader numbers from 0."""

    reader: Reader
    is_slice: bool  # Small enough to read at once. Otherwise it is streamed, which takes more memory.
    keep_input: bool = False

    def readings(self, rows: int) -> Iterator[Reading]:
        """Of about that many rows each."""
        if self.is_slice:
            yield self.reader.read(self.keep_input)
            return
        held: list[Reading] = []
        for reading in self.reader.batches(min(rows, _STREAMED_ROWS)):
            held.append(reading)
            if sum(part.rows for part in held) >= rows:
                yield joined([held.pop(0) for _ in range(len(held))])
        if held:
            yield joined(held)


def joined(readings: Sequence[Reading]) -> Reading:
    details: dict[str, Any] = {}
    for reading in readings:
        details |= reading.details
    return Reading(
        pl.concat([reading.accepted for reading in readings]),
        pl.concat([reading.rejected for reading in readings]),
        sum(reading.rows for reading in readings),
        details=details,
        skipped=pl.concat([reading.skipped for reading in readings]),
    )


@dataclass(frozen=True)
class Input:
    """A side that can be read as often as needed, by any worker."""

    reader: Reader
    size: Size
    can_be_sliced: bool
    snapshot: pl.LazyFrame | None  # The caller's rows, if they are safely held already.

    @classmethod
    def of(cls, reader: Reader, size: Size | None, workers: Workers, keep_input: bool) -> "Input":
        """Queries and streams are evaluated here, once, into a file."""
        with reader._explained():
            source, snapshot = reader.source, None
            rows = source.scan()
            if isinstance(source, Frame) and source.rows is not None and workers.executor is None:
                snapshot = rows
            elif not isinstance(source, Files) and not is_plain_scan(rows):
                rows = snapshot = _copied(rows, workers, reader.name)
                reader = reading_from(reader, Frame(rows))
            is_sliceable = snapshot is not None or is_plain_scan(rows)
            can_be_sliced = is_sliceable and _is_typed(reader) and not _looks_across_rows(reader)
            if keep_input and snapshot is None and not can_be_sliced:
                snapshot = _copied(rows, workers, reader.name)
            return cls(reader, size or size_of(rows, reader.source), can_be_sliced, snapshot)

    def shares(self, batch_rows: int, are_sent: bool, keep_input: bool) -> list[Share]:
        """Read one after another, they give the rows of the whole."""
        source = self.reader.source
        if self.can_be_sliced:
            rows, length = source.scan(), max(min(batch_rows, math.ceil(self.size.rows / _FEWEST_SHARES)), 1)
            slices = [rows.slice(start, length) for start in range(0, max(self.size.rows, 1), length)]
            return [Share(self._reading(Frame(part)), True, keep_input and self.snapshot is None) for part in slices]
        if are_sent and isinstance(source, Files) and not _looks_across_rows(self.reader):
            files = math.ceil(len(source.paths) / max(self.size.rows // batch_rows, _FEWEST_SHARES))
            groups = [source.paths[start : start + files] for start in range(0, len(source.paths), files)]
            feeds = [dataclasses.replace(self.reader.feed, data=paths) for paths in groups]
            return [Share(self._reading(Files(feed)), False) for feed in feeds]
        return [Share(self._reading(source), False)]

    def _reading(self, source: Source) -> Reader:
        reader = reading_from(self.reader, source)
        reader.feed = dataclasses.replace(reader.feed, data=None)  # The caller's data must not travel with a task.
        return reader


def _copied(rows: pl.LazyFrame, workers: Workers, name: str) -> pl.LazyFrame:
    # Rows that are in this process already are quicker written from here than sent.
    if any(node in rows.explain(optimized=False) for node in ("DF [", "PYTHON SCAN")):
        workers = Workers(workers.folder)
    return scan(workers.run([partial(_copy, rows, workers.folder, name)]))


def _copy(rows: pl.LazyFrame, folder: Path, name: str) -> Path:
    try:
        rows.sink_parquet(path := new_file(folder, "parquet"), compression="lz4", statistics=False)
    except pl.exceptions.PolarsError as error:
        raise ReconError(f"Cannot read the {name}: {first_line(error)}") from None
    return path


def _looks_across_rows(reader: Reader) -> bool:
    """Such as a forward fill or a running number, which would start afresh in each share."""
    options = (getattr(reader.feed, option.name) for option in dataclasses.fields(reader.feed))
    expressions = [*options, *(field.computed for field in reader.fields.values())]
    return not all(
        expression.meta.is_row_separable(schema=reader.input_schema) or expression.meta.is_literal()
        for expression in expressions
        if isinstance(expression, pl.Expr)
    )


def _is_typed(reader: Reader) -> bool:
    """The conventions of amounts and dates in text are decided over the whole column."""
    dtypes = [reader.fields[name].dtype for name in ("amount", "credit", "debit", "date") if name in reader.fields]
    return all(dtype.is_numeric() or dtype.is_temporal() for dtype in dtypes)
