"""Frames on disk between tasks. A task writes one file of many pieces, and others read one piece each.

A piece is an Arrow stream under LZ4. There are tens of thousands of them, so frames are converted whole
and only sliced for each piece; Polars' own writers and readers cost several times as much for each.
"""

import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import polars as pl
import pyarrow as pa

from recon.execution.budget import Size
from recon.schema import CURRENCY

_CODEC = "lz4_raw"
_NARROW = {pa.int64(): pa.int32(), pa.large_string(): pa.string()}


class Piece(NamedTuple):
    path: str
    start: int
    length: int
    unpacked_length: int
    size: Size
    schema: Mapping[str, pl.DataType]

    def read(self) -> pl.DataFrame:
        return read_pieces([self])


def read_pieces(pieces: Sequence[Piece], columns: Sequence[str] | None = None) -> pl.DataFrame:
    """Pieces of one schema, end to end and in one chunk."""
    tables = []
    for piece in pieces:
        with pa.OSFile(piece.path) as file:
            file.seek(piece.start)
            data = pa.decompress(file.read_buffer(piece.length), piece.unpacked_length, _CODEC)
        table = pa.ipc.open_stream(data).read_all()
        tables.append(table if columns is None else table.select(columns))
    rows = pl.DataFrame(pa.concat_tables(tables, promote_options="permissive").combine_chunks())
    return pl.DataFrame([column.cast(pieces[0].schema[column.name]) for column in rows])


def write_pieces(rows: pl.DataFrame, ends: Sequence[int], folder: Path) -> dict[int, Piece]:
    """The stretches of `rows` before each of `ends`, by their number. Empty ones are left out."""
    if rows.is_empty():
        return {}
    path, schema, whole, pieces = str(new_file(folder, "pieces")), dict(rows.schema), Size.of(rows), {}
    [batch] = pl.DataFrame([_portable(column) for column in rows]).rechunk().to_arrow().to_batches()
    batch = _narrowed(batch)
    with open(path, "xb") as file:
        for number, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
            if end > start:
                with pa.ipc.new_stream(stream := pa.BufferOutputStream(), batch.schema) as writer:
                    writer.write_batch(batch.slice(start, end - start))
                data, size = stream.getvalue(), Size(end - start, whole.bytes * (end - start) // whole.rows)
                packed = pa.compress(data, _CODEC)
                pieces[number] = Piece(path, file.tell(), file.write(packed), data.size, size, schema)
    return pieces


def _portable(column: pl.Series) -> pl.Series:
    """Arrow has no 128-bit integers, and every piece would repeat a Categorical's whole dictionary."""
    dtype = column.dtype
    is_awkward = dtype in (pl.Int128, pl.UInt128) or (isinstance(dtype, pl.Categorical) and dtype != CURRENCY)
    return column.cast(pl.String) if is_awkward else column


def _narrowed(batch: pa.RecordBatch) -> pa.RecordBatch:
    """32-bit numbers and offsets, where they fit. LZ4 is three times as slow over the zeros of 64-bit ones."""
    for number, field in enumerate(batch.schema):
        if (narrow := _NARROW.get(field.type)) is not None:
            with suppress(pa.ArrowInvalid):
                batch = batch.set_column(number, field.with_type(narrow), batch[number].cast(narrow))
    return batch


def remove_pieces(folder: Path) -> None:
    for path in folder.glob("*.pieces"):
        path.unlink()


def new_file(folder: Path, suffix: str) -> Path:
    """Every attempt at a task writes under a new name, so a worker that dies or lingers spoils nothing."""
    return folder / f"{uuid.uuid4().hex}.{suffix}"


def scan(paths: list[Path]) -> pl.LazyFrame:
    """Parquet files of the scratch folder, whose name may look like a glob or a Hive partition."""
    return pl.scan_parquet(paths, glob=False, hive_partitioning=False)


def reordered(frame: pl.DataFrame, order: pl.Series) -> pl.DataFrame:
    return pl.DataFrame([column.rechunk().gather(order) for column in frame])
