"""Parquet and Arrow IPC files, whose columns have types."""

import io
import os
from collections.abc import Iterator

import numpy as np
import polars as pl
import pyarrow as pa

from recon.connectors.base import Chunk, FileGroup, polars_options
from recon.feeds.feed import Feed
from recon.paths import is_url, redact_url

_PATH, _ARROW_SCHEMA = "recon: path", b"ARROW:schema"
_MANY_FILES, _SMALL_FILE_BYTES, _FEWEST_ROWS_IN_CHUNK = 16, 1 << 16, 2_000
# The files behind a URL's glob are known only to Polars, so its first file's types must hold them all.
_WIDENING = pl.ScanCastOptions(
    integer_cast="upcast", datetime_cast="nanosecond-downcast", categorical_to_string="allow"
)


class Columnar(FileGroup):
    def __init__(self, path: str, feed: Feed, is_parquet: bool) -> None:
        self.paths, self._feed, self._is_parquet = [path], feed, is_parquet
        super().__init__(self.paths, self.scan().collect_schema())
        self._marks: tuple[bytes, bytes] | None = None

    def absorbs(self, other: FileGroup) -> bool:
        if not isinstance(other, Columnar) or other._is_parquet != self._is_parquet or other.schema != self.schema:
            return False
        if is_url(other.paths[0]) != is_url(self.paths[0]):
            return False
        self.paths += other.paths
        return True

    def absorbs_parquet(self, path: str) -> bool:
        """Take over a local file whose footer spells the same schema, which is ten times as quick as parsing it."""
        if not self._is_parquet or is_url(self.paths[0]):
            return False
        self._marks = self._marks or _schema_bytes(self.paths[0])
        footer = _footer(path)
        start, arrow_schema = self._marks
        has_same_types = arrow_schema in footer if arrow_schema else _ARROW_SCHEMA not in footer
        if is_same := footer.startswith(start) and has_same_types:
            self.paths.append(path)
        return is_same

    def scan(self, path_column: str | None = None) -> pl.LazyFrame:
        is_remote, options = is_url(self.paths[0]), polars_options(self._feed)
        if not self._is_parquet:
            return pl.scan_ipc(self.paths, glob=is_remote, storage_options=options, include_file_paths=path_column)
        return pl.scan_parquet(
            self.paths,
            glob=is_remote,
            storage_options=options,
            include_file_paths=path_column,
            cast_options=_WIDENING if is_remote else None,
        )

    def scan_as_text(self) -> pl.LazyFrame:
        """With text for Categoricals, where Polars can read them so."""
        text = {name: pl.String() for name, dtype in self.schema.items() if isinstance(dtype, pl.Categorical)}
        if not text or not self._is_parquet or is_url(self.paths[0]):
            return self.scan()
        return pl.scan_parquet(self.paths, glob=False, schema={**self.schema, **text}, cast_options=_WIDENING)

    def chunks(self, columns: list[str] | None, rows: int | None, by_file: bool) -> Iterator[Chunk]:
        by_file = by_file and (len(self.paths) > 1 or is_url(self.paths[0]))
        contents = self._contents() if rows is None and not by_file else None
        scan = pl.scan_parquet(contents) if contents else self.scan(_PATH if by_file else None)
        if columns is not None:
            scan = scan.select(pl.selectors.by_name(*columns, *[_PATH] * by_file))
        for batch in [scan.collect()] if rows is None else scan.collect_batches(chunk_size=rows):
            if batch.n_chunks() > 1 + batch.height // _FEWEST_ROWS_IN_CHUNK:  # Each costs every later step some time.
                batch = batch.rechunk()
            if by_file and batch.height:
                lengths, paths = batch[_PATH].rle().struct.unnest()
                file = np.repeat(np.arange(len(paths), dtype=np.uint32), lengths.to_numpy())
                yield Chunk(batch.drop(_PATH), [redact_url(path) for path in paths], file)
            else:
                yield Chunk(batch.drop(_PATH) if by_file else batch, [redact_url(self.paths[0])])

    def _contents(self) -> list[bytes] | None:
        """Of many small Parquet files. Polars takes longer to open one than to decode it."""
        if not self._is_parquet or len(self.paths) < _MANY_FILES or is_url(self.paths[0]):
            return None
        contents = []
        for path in self.paths:
            with io.FileIO(path) as file:
                contents.append(file.read(_SMALL_FILE_BYTES))
            if len(contents[-1]) == _SMALL_FILE_BYTES:
                return None
        return contents


class ArrowStream(FileGroup):
    """Arrow IPC in its streaming form, which Polars cannot scan."""

    def __init__(self, path: str) -> None:
        with pa.OSFile(path) as file:
            super().__init__([path], pl.DataFrame(pa.ipc.open_stream(file).schema.empty_table()).schema)

    def chunks(self, columns: list[str] | None, rows: int | None, by_file: bool) -> Iterator[Chunk]:
        with pa.OSFile(self.paths[0]) as file:
            stream = pa.ipc.open_stream(file)
            for batch in [stream.read_all()] if rows is None else stream:
                yield Chunk(pl.DataFrame(pa.table(batch)), self.paths)


def _footer(path: str) -> bytes:
    with io.FileIO(path) as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - 8, 0))
        end = file.read(8)
        length = int.from_bytes(end[:4], "little")
        if end[4:] != b"PAR1" or length > size - 12:
            return b""
        file.seek(size - 8 - length)
        return file.read(length)


def _schema_bytes(path: str) -> tuple[bytes, bytes]:
    """The start of a Parquet footer up to its row count, which holds the schema; and the Arrow schema further on."""
    import pyarrow.parquet as pq

    footer = _footer(path)
    try:
        metadata = pq.read_metadata(path)
    except (pa.ArrowException, OSError):  # Polars writes types that Arrow lacks.
        return footer, footer
    count, digits = metadata.num_rows * 2, bytearray()  # Thrift writes it doubled, seven bits to a byte.
    while count > 127:
        digits.append(count & 127 | 128)
        count >>= 7
    end = footer.find(b"\x00\x16" + digits + bytes([count]) + b"\x19")
    return footer[: end + 2] if end > 0 else footer, (metadata.metadata or {}).get(_ARROW_SCHEMA, b"")
