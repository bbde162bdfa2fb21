"""Rows on disk between tasks. A task writes one file of many blocks, and other tasks read one block each.

A block is an Arrow record batch. There are tens of thousands of them, so all that they have in common is worked out
once for their file. Nothing is compressed, which would take longer than all the rest of the spill. Instead, numbers,
dates and codes are stored in the narrowest integer that holds them.
"""

import itertools
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeGuard, cast

import numpy as np
import polars as pl
import pyarrow as pa

from recon.batch.arrays import Ints, sort_order
from recon.connectors.base import Size
from recon.parallel import parallel_map
from recon.scratch import name_new_file

_INTEGERS = {8: pl.Int8(), 16: pl.Int16(), 32: pl.Int32(), 64: pl.Int64()}  # By their bits.


class InputPart(NamedTuple):
    """One of the four frames of the engine's input."""

    side: int  # 0 for the source and 1 for the target.
    is_rejected: bool = False


INPUT_PARTS = (InputPart(0), InputPart(1), InputPart(0, is_rejected=True), InputPart(1, is_rejected=True))


@dataclass(frozen=True)
class SpillFile:
    """A file of the scratch folder, and how to read its blocks."""

    path: Path
    schema: Mapping[str, pl.DataType]
    stored_schema: pa.Schema
    labels: Mapping[str, tuple[str | None, ...]]  # For each column of labels, what its codes meant to the writer.


class SpillBlock(NamedTuple):
    """Some rows in a file."""

    file: SpillFile
    offset: int
    length: int
    size: Size
    bucket: int  # For an input's rows, their partition. For results, the chunk that their rows were read in.
    part: InputPart  # This matters only for an input's rows.
    first_row: int = 0  # A split of a feed numbers its rows from 0. This is where they really start.


def write_blocks(
    rows: pl.DataFrame,
    folder: Path,
    part: InputPart = INPUT_PARTS[0],
    ends: Sequence[int] | None = None,
    order: Ints | None = None,
) -> list[SpillBlock]:
    """Write rows as one block, or else the stretch before each of `ends`, once they have been put in `order`.

    Empty blocks are left out.
    """
    if rows.is_empty():
        return []
    batch = pa.record_batch([_pack(column) for column in rows], names=rows.columns)
    batch = batch if order is None else _take(batch, order)
    labels = {name: _list_labels(dtype) for name, dtype in rows.schema.items() if _holds_labels(dtype)}
    file = SpillFile(name_new_file(folder, "blocks"), dict(rows.schema), batch.schema, labels)
    ends, whole, blocks = ends or [rows.height], Size.of_frame(rows), []
    with open(file.path, "xb") as stream:
        for bucket, (start, end) in enumerate(itertools.pairwise([0, *ends])):
            if end > start:
                offset, length = stream.tell(), stream.write(batch.slice(start, end - start).serialize())
                size = Size(end - start, whole.bytes * (end - start) // whole.rows)
                blocks.append(SpillBlock(file, offset, length, size, bucket, part))
    return blocks


def read_blocks(blocks: Sequence[SpillBlock], by_row: bool = False) -> pl.DataFrame:
    """Read blocks of one schema, end to end and into one chunk. With `by_row`, they come in the order of `row`."""
    tables = [
        pa.Table.from_batches(map(_load_batch, alike), stored_schema)
        for stored_schema, alike in itertools.groupby(blocks, lambda block: block.file.stored_schema)
    ]
    stored = pa.concat_tables(tables, promote_options="permissive").combine_chunks()
    order = sort_order(_list_row_numbers(stored)) if by_row else None
    return _unpack(stored if order is None else _take(stored, order), blocks, order)


def pick_rows(block: SpillBlock, numbers: Ints, columns: Sequence[str] | None = None) -> pl.DataFrame:
    """Read only those rows of a block whose `row` is one of `numbers`. Both must ascend."""
    with pa.memory_map(str(block.file.path)) as stream:
        stored = pa.Table.from_batches([_read_batch(block, stream)])
        held = _list_row_numbers(stored)
        has_gaps = held[-1] - held[0] >= len(held)
        positions = held.searchsorted(numbers.astype(held.dtype)) if has_gaps else numbers - held[0]
        return _unpack(_take(stored.select(columns or stored.column_names), positions), [block])


def remove_blocks(folder: Path, but: Sequence[SpillBlock] = ()) -> None:
    """Remove the folder's files of blocks, except those that are still needed."""
    paths = set(folder.glob("*.blocks")) - {block.file.path for block in but}
    parallel_map(lambda path: path.unlink(missing_ok=True), paths)  # Freeing gigabytes takes seconds.


def _load_batch(block: SpillBlock) -> pa.RecordBatch:
    with pa.OSFile(str(block.file.path)) as stream:
        return _read_batch(block, stream)


def _read_batch(block: SpillBlock, stream: pa.NativeFile) -> pa.RecordBatch:
    stream.seek(block.offset)
    return pa.ipc.read_record_batch(stream.read_buffer(block.length), block.file.stored_schema)


# These two go through Polars, because Arrow imports pandas whenever it converts from or to NumPy.
def _list_row_numbers(stored: pa.Table) -> Ints:
    return pl.DataFrame(stored.select(["row"])).to_series().to_numpy()


def _take(rows: pa.Table | pa.RecordBatch, positions: Ints) -> pa.Table | pa.RecordBatch:
    return rows.take(pl.Series(positions).to_arrow())


def _holds_labels(dtype: pl.DataType) -> TypeGuard[pl.Categorical]:
    """Labels are recon's own Categoricals, such as currencies. Unlike a user's, they are known to be few."""
    return isinstance(dtype, pl.Categorical) and dtype.categories.namespace() == "recon"


def _list_labels(dtype: pl.Categorical) -> tuple[str | None, ...]:
    return tuple(label and sys.intern(label) for label in dtype.categories.to_series())  # All files share the texts.


def _pack(column: pl.Series) -> pa.Array:
    dtype = column.dtype
    if dtype in (pl.Int64, pl.Date, pl.Decimal, pl.Enum) or _holds_labels(dtype):
        return _narrow(column.to_physical()).to_arrow()
    # Arrow has no 128-bit integers, and the codes of a Categorical mean nothing in another process.
    is_awkward = isinstance(dtype, pl.Int128 | pl.UInt128 | pl.Categorical)
    array = (column.cast(pl.String) if is_awkward else column).to_arrow()
    if array.type == pa.large_string():
        with suppress(pa.ArrowInvalid):  # There is too much text for offsets of 32 bits.
            return array.cast(pa.string())
    return array


def _narrow(numbers: pl.Series) -> pl.Series:
    largest = max(cast(int, numbers.max() or 0), -cast(int, numbers.min() or 0))
    for bits, dtype in _INTEGERS.items():
        if largest.bit_length() < bits:
            return numbers.cast(dtype, wrap_numerical=True)
    return numbers.cast(pl.Decimal(38, 0))


def _unpack(stored: pa.Table, blocks: Sequence[SpillBlock], order: Ints | None = None) -> pl.DataFrame:
    """Give the blocks' rows their dtypes again. `order` is that in which the rows have been put, if any."""
    return pl.DataFrame([_unpack_column(column, blocks, order) for column in pl.DataFrame(stored)])


def _unpack_column(stored: pl.Series, blocks: Sequence[SpillBlock], order: Ints | None) -> pl.Series:
    dtype = blocks[0].file.schema[stored.name]
    if _holds_labels(dtype):
        return _decode_labels(stored, blocks, order)
    if dtype == pl.Decimal:
        return stored.cast(pl.Int128).reinterpret(dtype=dtype)
    if dtype == pl.Enum:
        return stored.cast(pl.Series(dtype=dtype).to_physical().dtype).cat.to(dtype)
    return stored.cast(dtype)


def _decode_labels(codes: pl.Series, blocks: Sequence[SpillBlock], order: Ints | None) -> pl.Series:
    """Put the files' lists of labels end to end, and look each code up in the list of its own file."""
    name, own_lists = codes.name, [block.file.labels[codes.name] for block in blocks]
    lists = list(dict.fromkeys(own_lists))
    if len(lists) > 1:
        starts = dict(zip(lists, itertools.accumulate(map(len, lists), initial=0), strict=False))
        start = np.repeat([starts[it] for it in own_lists], [block.size.rows for block in blocks])
        codes += pl.Series(start if order is None else start.take(order))
    return pl.Series(name, list(itertools.chain(*lists)), blocks[0].file.schema[name]).gather(codes)
