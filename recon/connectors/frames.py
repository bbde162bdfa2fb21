"""Frames and Arrow streams as sources."""

import threading
from typing import Any

import polars as pl
import pyarrow as pa

from recon.connectors.base import Connector
from recon.connectors.scans import files_named, rows_scanned
from recon.errors import ReconError, first_line
from recon.paths import normalize_location

# Two relations of one DuckDB connection cannot be streamed at the same time.
_one_stream_at_a_time = threading.Lock()


def in_memory(data: Any) -> Connector:
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return Frame(data)
    try:
        if type(data).__module__.partition(".")[0] == "pandas" and hasattr(data, "columns"):
            return Frame(pl.from_pandas(data))
        if hasattr(data, "__arrow_c_stream__"):
            return Stream(data)
    except (pa.ArrowException, ValueError, TypeError) as error:
        raise ReconError(
            f"The data does not convert to Arrow: {first_line(error)}. Give each column one type."
        ) from None
    raise ReconError(
        f"A side cannot be a {type(data).__name__}. Pass a Feed, a Polars frame, an Arrow stream, or a path."
    )


class Frame(Connector):
    has_plain_numbers = False

    def __init__(self, frame: pl.DataFrame | pl.LazyFrame) -> None:
        self._frame = frame.clone()
        self.rows = frame.height if isinstance(frame, pl.DataFrame) else None

    def scan(self) -> pl.LazyFrame:
        return self._frame.lazy()

    def schema(self) -> pl.Schema:
        return self._frame.collect_schema()

    def collect(self, columns: list[str] | None) -> pl.DataFrame:
        return self._frame if isinstance(self._frame, pl.DataFrame) else super().collect(columns)

    def rows_on_disk(self) -> float:
        return rows_scanned(self.scan())

    def files(self) -> list[str]:
        return (
            [str(normalize_location(path)) for path in files_named(self._frame)]
            if isinstance(self._frame, pl.LazyFrame)
            else []
        )


class Stream(Connector):
    """An Arrow stream, drained on first use: it may not be readable twice."""

    has_plain_numbers = False

    def __init__(self, data: Any) -> None:
        self._rows: pl.DataFrame | None = None
        if hasattr(data, "limit"):  # A query: opening it now would run it.
            self._data, schema = data, pa.table(data.limit(0)).schema
        else:
            self._data = data if isinstance(data, pa.Table) else pa.RecordBatchReader.from_stream(data)
            schema = self._data.schema
        self._schema = pl.DataFrame(schema.empty_table()).schema

    def schema(self) -> pl.Schema:
        return self._schema

    def scan(self) -> pl.LazyFrame:
        with _one_stream_at_a_time:
            if self._rows is None:
                try:
                    self._rows = pl.DataFrame(pa.table(self._data))
                except Exception as error:  # Whatever its producer raises; the reader says which side it was.
                    raise OSError(first_line(error)) from None
        return self._rows.lazy()
