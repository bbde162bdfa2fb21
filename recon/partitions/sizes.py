"""How large a source is, found without reading it wherever that can be done."""

import math
import os
import zlib
from collections import defaultdict

import polars as pl

from recon.feeds.sources import Files
from recon.partitions.budget import Size

_SAMPLE_ROWS = 1000
_SAMPLE_BYTES = 1 << 18
COUNTED_FROM_ROWS = 200_000  # Below this, reading a file is about as quick as counting its rows first.
_CELL_BYTES = 16  # What Polars adds to each value of text.
_PACKED_ROW = 20  # The bytes of a row in a workbook or an Arrow stream, whose rows cannot be counted; on the low side.


def size_of(rows: pl.LazyFrame) -> Size:
    """For a frame or a plain scan. The count is exact; the width is that of samples from the start, middle and end."""
    count = rows.select(pl.len()).collect().item()
    starts = [0, count // 2, count - _SAMPLE_ROWS] if count >= COUNTED_FROM_ROWS else [0]
    sample = Size.total(Size.of(rows.slice(start, _SAMPLE_ROWS).collect()) for start in starts)
    return Size(count, sample.bytes * count // max(sample.rows, 1))


def size_of_files(files: Files) -> Size:
    """An estimate, for files that are not one plain scan. The largest of each kind stands for the rest."""
    if not all(map(os.path.isfile, files.paths)):  # Polars does not tell the size of an object.
        return Size.total(Size.of(chunk.rows) for chunk in files.chunks(None, 50_000, by_file=False))
    kinds: dict[str, dict[str, int]] = defaultdict(dict)
    for path in files.paths:
        kinds[os.path.splitext(path)[1]][path] = os.path.getsize(path)
    sizes = []
    for lengths in kinds.values():
        largest = max(lengths, key=lengths.__getitem__)
        size = _size_of_file(largest, lengths[largest], len(files.schema()))
        sizes.append(Size(*(part * sum(lengths.values()) // max(lengths[largest], 1) for part in size)))
    return Size.total(sizes)


def _size_of_file(path: str, length: int, columns: int) -> Size:
    with open(path, "rb") as file:
        sample = file.read(_SAMPLE_BYTES)
    if sample.startswith((b"PAR1", b"ARROW1")):
        return size_of((pl.scan_parquet if sample.startswith(b"PAR1") else pl.scan_ipc)(path, glob=False))
    if sample.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\xff\xff\xff\xff")):
        return Size(rows := length // _PACKED_ROW, length + rows * columns * _CELL_BYTES)
    if sample.startswith(b"\x1f\x8b"):
        unpacker = zlib.decompressobj(wbits=31)
        packed, sample = len(sample), unpacker.decompress(sample, _SAMPLE_BYTES)
        length = length * len(sample) // max(packed - len(unpacker.unconsumed_tail) - len(unpacker.unused_data), 1)
    rows = math.ceil(max(sample.count(b"\n"), sample.count(b"\r"), 1) * length / max(len(sample), 1))
    return Size(rows, length + rows * columns * _CELL_BYTES)
