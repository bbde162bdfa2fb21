"""Rows on disk between tasks. A task writes one file of many blocks, and other tasks read one block each.

A block is an Arrow stream under LZ4. There are tens of thousands of them, so a frame is converted whole and only sliced
for each block; Polars' own writers and readers cost several times as much for each.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import polars as pl
import pyarrow as pa

from recon.connectors.base import Size
from recon.schema import CURRENCY
from recon.scratch import name_new_file

_CODEC = "lz4_raw"
_NARROWER = {pa.int64(): pa.int32(), pa.large_string(): pa.string()}


class InputPart(NamedTuple):
    """One of the four frames of the engine's input."""

    side: int  # 0 for the source and 1 for the target.
    is_rejected: bool = False


INPUT_PARTS = (InputPart(0), InputPart(1), InputPart(0, is_rejected=True), InputPart(1, is_rejected=True))


class SpillBlock(NamedTuple):
    """Some rows in a file of the scratch folder."""

    path: str
    offset: int
    length: int
    unpacked_length: int
    size: Size
    schema: Mapping[str, pl.DataType]
    bucket: int  # For an input's rows, their partition. For results, the chunk that their rows were read in.
    part: InputPart  # This matters only for an input's rows.
    first_row: int = 0  # A split of a feed numbers its rows from 0. This is where they really start.


def write_blocks(
    rows: pl.DataFrame, ends: Sequence[int], folder: Path, part: InputPart = INPUT_PARTS[0]
) -> list[SpillBlock]:
    """Write the stretch of `rows` before each of `ends` as a block. Empty ones are left out."""
    if rows.is_empty():
        return []
    path, schema, whole, blocks = str(name_new_file(folder, "blocks")), dict(rows.schema), Size.of_frame(rows), []
    [batch] = pl.DataFrame([_make_portable(column) for column in rows]).rechunk().to_arrow().to_batches()
    batch = _narrow(batch)
    with open(path, "xb") as file:
        for bucket, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
            if end > start:
                stream = pa.BufferOutputStream()
                with pa.ipc.new_stream(stream, batch.schema) as writer:
                    writer.write_batch(batch.slice(start, end - start))
                data, size = stream.getvalue(), Size(end - start, whole.bytes * (end - start) // whole.rows)
                offset, length = file.tell(), file.write(pa.compress(data, _CODEC))
                blocks.append(SpillBlock(path, offset, length, data.size, size, schema, bucket, part))
    return blocks


def read_blocks(blocks: Sequence[SpillBlock], columns: Sequence[str] | None = None) -> pl.DataFrame:
    """Read blocks of one schema, end to end and into one chunk."""
    tables = []
    for block in blocks:
        with pa.OSFile(block.path) as file:
            file.seek(block.offset)
            data = pa.decompress(file.read_buffer(block.length), block.unpacked_length, _CODEC)
        table = pa.ipc.open_stream(data).read_all()
        tables.append(table if columns is None else table.select(columns))
    rows = pl.DataFrame(pa.concat_tables(tables, promote_options="permissive").combine_chunks())
    return pl.DataFrame([column.cast(blocks[0].schema[column.name]) for column in rows])


def remove_blocks(folder: Path) -> None:
    for path in folder.glob("*.blocks"):
        path.unlink()


def reorder(frame: pl.DataFrame, order: pl.Series) -> pl.DataFrame:
    return pl.DataFrame([column.rechunk().gather(order) for column in frame])


def _make_portable(column: pl.Series) -> pl.Series:
    """Arrow has no 128-bit integers, and every block would repeat a Categorical's whole dictionary."""
    dtype = column.dtype
    is_awkward = dtype in (pl.Int128, pl.UInt128) or (isinstance(dtype, pl.Categorical) and dtype != CURRENCY)
    return column.cast(pl.String) if is_awkward else column


def _narrow(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Use 32-bit numbers and offsets where they fit. LZ4 is three times as slow over the zeros of 64-bit ones."""
    for number, field in enumerate(batch.schema):
        if field.type in _NARROWER:
            with suppress(pa.ArrowInvalid):
                narrower = _NARROWER[field.type]
                batch = batch.set_column(number, field.with_type(narrower), batch[number].cast(narrower))
    return batch
