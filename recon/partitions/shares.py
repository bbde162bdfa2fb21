"""Divides the reading of a feed into shares, which different workers can take."""

import dataclasses
import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl

from recon.errors import ReconError, first_line
from recon.feeds import Feed, Reader
from recon.feeds.sources import Files
from recon.feeds.sources.memory import Frame
from recon.partitions.budget import Size
from recon.partitions.pieces import new_file
from recon.partitions.weighing import is_plain_scan, reading_from, size_of
from recon.partitions.workers import Workers

_FEWEST_SHARES = 4


@dataclass(frozen=True)
class Input:
    """A side that can be read as often as needed, by any worker."""

    reader: Reader
    size: Size
    snapshot: pl.LazyFrame | None  # The caller's rows, where they are kept.


def settled(reader: Reader, size: Size | None, workers: Workers, keep_input: bool) -> Input:
    """Queries and streams are evaluated here, once, into a file."""
    source = reader.source
    with reader._explained():
        rows = source.scan()
        is_on_disk = isinstance(source, Files) or is_plain_scan(rows)
        if source.rows is not None and isinstance(source, Frame) and workers.executor is None:
            return Input(reader, size or size_of(rows, source), rows)
        if is_on_disk and not keep_input:
            return Input(reader, size or size_of(rows, source), None)
        # Rows that are in this process already are quicker written from here than sent.
        is_here = any(node in rows.explain(optimized=False) for node in ("DF [", "PYTHON SCAN"))
        writers = Workers(workers.folder) if is_here else workers
        [path] = writers.run([partial(_copy, rows, workers.folder, reader.name)])
        snapshot = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        if not isinstance(source, Files):
            reader = reading_from(reader, Frame(snapshot))
        return Input(reader, size or size_of(snapshot, reader.source), snapshot)


def _copy(rows: pl.LazyFrame, folder: Path, name: str) -> Path:
    try:
        rows.sink_parquet(path := new_file(folder, "parquet"), compression="lz4", statistics=False)
    except pl.exceptions.PolarsError as error:
        raise ReconError(f"Cannot read the {name}: {first_line(error)}") from None
    return path


def shares_of(side: Input, batch_rows: int) -> list[Feed]:
    """Feeds that, read one after another, give the rows of the whole."""
    reader, feed = side.reader, side.reader.feed
    source = reader.source
    rows = source.scan()
    if _looks_across_rows(reader):
        parts = [source.paths if isinstance(source, Files) else rows]
    elif is_plain_scan(rows) and _is_typed(reader):
        length = max(min(batch_rows, math.ceil(side.size.rows / _FEWEST_SHARES)), 1)
        starts = range(0, max(side.size.rows, 1), length)
        parts = [rows.slice(start, None if start == starts[-1] else length) for start in starts]
    else:
        parts = [[path] for path in source.paths] if isinstance(source, Files) else [rows]
    return [dataclasses.replace(feed, data=part) for part in parts]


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
