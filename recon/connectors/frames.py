"""Connectors for data that the caller hands over: Polars frames and queries, pandas frames and Arrow streams."""

import itertools
import math
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from recon.connectors.base import Chunk, Connector, Size, cast_columns
from recon.errors import ReconError, first_line
from recon.lazy import stream_frames
from recon.paths import Location
from recon.schema import Dtypes
from recon.scratch import ScratchFolder, save_copy, scan_own_files

# Two relations of one DuckDB connection cannot be streamed at the same time.
_one_stream_at_a_time = threading.Lock()
_MAX_CHUNKS_HELD = 25  # A run asks for chunks that fill about a hundredth of its memory.


def connect_to_data(data: Any, temp_dir: Location | None = None) -> Connector:
    """Return the connector for anything that is not a path."""
    if isinstance(data, pl.DataFrame):
        return Frame(data.clone())
    if isinstance(data, pl.LazyFrame):
        return Query(data)
    try:
        if type(data).__module__.partition(".")[0] == "pandas" and hasattr(data, "columns"):
            return Frame(pl.from_pandas(data))
        if hasattr(data, "__arrow_c_stream__"):
            return Stream(data, temp_dir)
    except (pa.ArrowException, ValueError, TypeError) as error:
        raise ReconError(
            f"The data does not convert to Arrow: {first_line(error)}. Give each column one type."
        ) from None
    raise ReconError(
        f"A side cannot be a {type(data).__name__}. Pass a Feed, a Polars frame, an Arrow stream, or a path."
    )


class Frame(Connector):
    """Rows in memory."""

    is_streamed = False

    def __init__(self, rows: pl.DataFrame, name: str = "") -> None:
        self._rows, self.name = rows, name

    def schema(self) -> pl.Schema:
        return self._rows.schema

    def chunks(self, columns: list[str] | None, rows: int | None = None, by_file: bool = False) -> Iterator[Chunk]:
        yield Chunk(self._rows, [self.name])

    def estimate(self, columns: list[str] | None) -> Size:
        return Size.of_frame(self._rows if columns is None else self._rows[columns])

    def split(self, count: int, by_row: bool, by_file: bool) -> Sequence[Connector]:
        cuts = _cut(self._rows.height, count if by_row else 1)
        return [Frame(self._rows.slice(*cut), self.name) for cut in cuts]

    def snapshot(self) -> pl.LazyFrame:
        return self._rows.lazy()


class Query(Connector):
    """A LazyFrame. recon does not look inside it, so it may be slow, or give other rows each time that it is run."""

    def __init__(self, query: pl.LazyFrame, name: str = "") -> None:
        self._query, self.name = query, name

    def schema(self) -> pl.Schema:
        return self._query.collect_schema()

    def chunks(self, columns: list[str] | None, rows: int | None = None, by_file: bool = False) -> Iterator[Chunk]:
        return self.coded_chunks(columns, rows, by_file, {})

    def coded_chunks(
        self, columns: list[str] | None, rows: int | None, by_file: bool, coded: Dtypes
    ) -> Iterator[Chunk]:
        query = cast_columns(self._select(columns), coded)
        for frame in query.collect_batches(chunk_size=rows) if rows and self.is_streamed else [query.collect()]:
            yield Chunk(frame, [self.name])

    def _select(self, columns: list[str] | None) -> pl.LazyFrame:
        return self._query if columns is None else self._query.select(pl.selectors.by_name(columns))


class Scan(Query):
    """A plain scan of typed files that recon has made itself, and so knows that it can count and slice."""

    def estimate(self, columns: list[str] | None) -> Size:
        return Size.of_scan(self._select(columns))

    def split(self, count: int, by_row: bool, by_file: bool) -> Sequence[Connector]:
        if not by_row:
            return [self]
        height = self._query.select(pl.len()).collect().item()
        return [_Slice(self._query.slice(*cut), self.name) for cut in _cut(height, count)]


class _Slice(Query):
    is_streamed = False


class Copy(Scan):
    """Another connector's rows, written to a Parquet file in the run's scratch folder."""

    def __init__(self, path: Path, name: str) -> None:
        super().__init__(scan_own_files(path), name)

    def snapshot(self) -> pl.LazyFrame:
        return self._query


class Stream(Connector):
    """An Arrow stream. It may not be readable twice, so its first use drains it: into memory or, if long, to disk."""

    def __init__(self, data: Any, temp_dir: Location | None = None) -> None:
        self._scratch = ScratchFolder(temp_dir)
        self._drained: Connector | str | None = None  # Its rows, or why it broke off.
        if hasattr(data, "limit"):  # It is a query, and opening it now would run it.
            self._data, schema = data, pa.table(data.limit(0)).schema
        else:
            self._data = data if isinstance(data, pa.Table) else pa.RecordBatchReader.from_stream(data)
            schema = self._data.schema
        self._schema = pl.DataFrame(schema.empty_table()).schema

    def schema(self) -> pl.Schema:
        return self._schema

    def chunks(self, columns: list[str] | None, rows: int | None = None, by_file: bool = False) -> Iterator[Chunk]:
        with _one_stream_at_a_time:
            if self._drained is None:
                try:
                    self._drained = self._drain(math.inf if rows is None else rows * _MAX_CHUNKS_HELD)
                except Exception as error:  # Its producer may raise anything. The reader will say which side it was.
                    if isinstance(self._data, pa.RecordBatchReader):  # A second try would miss the rows that have gone.
                        self._drained = first_line(error)
                    raise OSError(first_line(error)) from None
        if isinstance(self._drained, str):
            raise OSError(self._drained)
        yield from self._drained.chunks(columns, rows)

    def _drain(self, max_rows_held: float) -> Connector:
        if isinstance(self._data, pa.Table):
            return Frame(pl.DataFrame(self._data))
        stream, held, count = pa.RecordBatchReader.from_stream(self._data), [], 0
        for batch in stream:
            held.append(batch)
            count += batch.num_rows
            if count > max_rows_held:
                frames = (pl.DataFrame(pa.Table.from_batches([it])) for it in itertools.chain(held, stream))
                return Copy(save_copy(stream_frames(self._schema, frames), self._scratch.path), self.name)
        return Frame(pl.DataFrame(pa.Table.from_batches(held, stream.schema)))


def _cut(rows: int, count: int) -> list[tuple[int, int]]:
    """Return the start and length of up to `count` slices. There is always one."""
    length = max(math.ceil(rows / count), 1)
    return [(start, length) for start in range(0, max(rows, 1), length)]
