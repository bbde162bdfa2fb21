"""Parquet and Arrow IPC files, whose columns have types."""

from collections.abc import Iterator

import numpy as np
import polars as pl
import pyarrow as pa

from recon import tuning
from recon.connectors.base import Chunk, FileGroup, ReadOptions, cast_columns
from recon.paths import is_url, redact_url
from recon.schema import Dtypes

_PATH = "recon: path"


class TypedFiles(FileGroup):
    """Parquet files, or Arrow IPC files, that have one schema."""

    def __init__(self, path: str, options: ReadOptions, is_parquet: bool) -> None:
        self.paths, self._storage_options, self._is_parquet = [path], options.storage_options, is_parquet
        super().__init__(self.paths, self._scan().collect_schema())

    def absorbs(self, other: FileGroup) -> bool:
        if not isinstance(other, TypedFiles) or other._is_parquet != self._is_parquet or other.schema != self.schema:
            return False
        if is_url(other.paths[0]) != is_url(self.paths[0]):
            return False
        self.paths += other.paths
        return True

    def scan(self, categoricals_as_text: bool = False) -> pl.LazyFrame:
        """While a scan has a Categorical column, Polars holds every value that it has ever read. Text avoids that."""
        text = {name: pl.String() for name, dtype in self.schema.items() if isinstance(dtype, pl.Categorical)}
        if categoricals_as_text and text and self._is_parquet and not is_url(self.paths[0]):
            return pl.scan_parquet(self.paths, glob=False, schema={**self.schema, **text}, cast_options=_widening())
        return self._scan()

    def chunks(
        self, columns: list[str] | None, rows: int | None, by_file: bool, coded: Dtypes | None = None
    ) -> Iterator[Chunk]:
        needs_paths = by_file and (len(self.paths) > 1 or is_url(self.paths[0]))
        scan = self._scan(_PATH if needs_paths else None)
        if columns is not None:
            scan = scan.select(pl.selectors.by_name([*columns, _PATH] if needs_paths else columns))
        scan = cast_columns(scan, coded or {})
        for frame in [scan.collect()] if rows is None else scan.collect_batches(chunk_size=rows):
            if frame.n_chunks() > 1 + frame.height // tuning.MIN_ROWS_PER_ARROW_CHUNK:
                frame = frame.rechunk()
            if needs_paths and frame.height:
                lengths, paths = frame[_PATH].rle().struct.unnest()
                file = np.repeat(np.arange(len(paths), dtype=np.uint32), lengths.to_numpy())
                yield Chunk(frame.drop(_PATH), [redact_url(path) for path in paths], file)
            else:
                yield Chunk(frame.drop(_PATH, strict=False), [redact_url(self.paths[0])])

    def _scan(self, path_column: str | None = None) -> pl.LazyFrame:
        is_remote, options = is_url(self.paths[0]), self._storage_options
        if not self._is_parquet:
            return pl.scan_ipc(self.paths, glob=is_remote, storage_options=options, include_file_paths=path_column)
        # The files behind a URL's glob are known only to Polars, so its first file's types must hold them all.
        return pl.scan_parquet(
            self.paths,
            glob=is_remote,
            storage_options=options,
            include_file_paths=path_column,
            cast_options=_widening() if is_remote else None,
        )


class ArrowStreamFile(FileGroup):
    """Arrow IPC in its streaming form, which Polars cannot scan."""

    def __init__(self, path: str) -> None:
        with pa.OSFile(path) as file:
            super().__init__([path], pl.DataFrame(pa.ipc.open_stream(file).schema.empty_table()).schema)

    def chunks(self, columns: list[str] | None, rows: int | None, by_file: bool) -> Iterator[Chunk]:
        with pa.OSFile(self.paths[0]) as file:
            stream = pa.ipc.open_stream(file)
            for batch in [stream.read_all()] if rows is None else stream:
                yield Chunk(pl.DataFrame(pa.table(batch)), self.paths)


def _widening() -> pl.ScanCastOptions:
    return pl.ScanCastOptions(integer_cast="upcast", datetime_cast="nanosecond-downcast", categorical_to_string="allow")
