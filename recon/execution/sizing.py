"""Finds out whether a plan fits in memory, at next to no cost and without evaluating any query twice."""

import copy
import itertools
import math
import os
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl
from polars.io.plugins import register_io_source

from recon.connectors.base import Connector
from recon.connectors.files import Files
from recon.connectors.frames import Frame
from recon.connectors.scans import file_of, is_plain_scan
from recon.execution.budget import Budget, Resources, Size
from recon.execution.plan import Plan
from recon.feeds.reader import Reader
from recon.matching.rule import Rule
from recon.parallel import cached, parallel_map
from recon.stages import stage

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


_TRIFLING_BYTES = 100 * 10**6  # Less than Python and Polars hold already; not worth asking the system about.
_NEED_PER_FILE_BYTE = 200  # Ten times what compressed payments come to.


@dataclass(frozen=True)
class Weighed(Plan):
    """Run this in place of the plan that was weighed, and only once: its readers hold the rows drawn so far."""

    fits: bool
    sizes: Sequence[Size | None]  # Of each side; None where that is not known yet.


def weigh(plan: Plan, resources: Resources, keep_input: bool = False) -> Weighed:
    """Work given to an executor or a scheduler never fits: it is always partitioned."""
    if isinstance(plan, Weighed):
        return plan
    scales = _Scales(resources, plan.layout.settings.rules, keep_input)
    if resources.memory_limit is None and (need := _generous_need(plan)) is not None and scales.hold(need):
        return Weighed(plan.readers, plan.layout, True, [None] * len(plan.readers))
    with stage("read"):
        readers, sizes = zip(*parallel_map(scales.add, plan.readers), strict=True)
    return Weighed(readers, plan.layout, scales.hold(), sizes)


def _generous_need(plan: Plan) -> int | None:
    """From the lengths of files alone, which settles small inputs without opening them."""
    need = 0
    for reader in plan.readers:
        source = reader.source
        try:
            if isinstance(source, Files) and source.length is not None:
                need += source.length * _NEED_PER_FILE_BYTE
            elif not isinstance(source, Frame):
                return None
            elif source.rows is None:
                need += os.path.getsize(file_of(source.scan())) * _NEED_PER_FILE_BYTE
            else:
                need += Size.of(source.collect(None)).under(plan.layout.settings.rules).need
        except (OSError, ValueError, pl.exceptions.PolarsError):  # Not a local file.
            return None
    return need


class _Scales:
    def __init__(self, resources: Resources, rules: Sequence[Rule], keep_input: bool) -> None:
        self._resources, self._rules, self._keep_input = resources, rules, keep_input
        self._needs: list[int] = []

    @cached
    def _room(self) -> int:
        return Budget.of(self._resources).room

    def hold(self, more: int = 0) -> bool:
        """Whether there is room for everything added so far."""
        if self._resources.has_workers:
            return False
        need = sum(self._needs) + more
        return (self._resources.memory_limit is None and need < _TRIFLING_BYTES) or need <= self._room

    def add(self, reader: Reader) -> tuple[Reader, Size | None]:
        source = reader.source
        columns = reader.columns_kept if self._keep_input else reader.columns_used()
        with reader.explained():
            rows = source.scan()
            used = rows if columns is None else rows.select(pl.selectors.by_name(columns))
            if isinstance(source, Files):
                size = size_of(used) if is_plain_scan(rows) else size_of_files(source)
            elif isinstance(source, Frame) and source.rows is not None:
                size = Size.of(source.collect(None))
            elif is_plain_scan(rows) and source.rows_on_disk() >= COUNTED_FROM_ROWS:
                size = size_of(used)
            else:
                return (reader, None) if self._resources.has_workers else self._draw(reader, used)
        self._needs.append(size.under(self._rules).need)
        return reader, size

    def _draw(self, reader: Reader, rows: pl.LazyFrame) -> tuple[Reader, Size | None]:
        """Evaluate a query of unknown size until it ends, or until memory is full."""
        drawn, batches = [], iter(rows.collect_batches())
        for batch in batches:
            drawn.append(batch)
            self._needs.append(Size.of(batch).under(self._rules).need)
            if not self.hold():
                return reading_from(reader, _Resumed(drawn, batches)), None
        whole = pl.concat(drawn) if drawn else pl.DataFrame(schema=rows.collect_schema())
        return reading_from(reader, Frame(whole)), Size.of(whole)


def reading_from(reader: Reader, source: Connector) -> Reader:
    """The same reader, with its rows somewhere else."""
    source.name = reader.source.name
    moved = copy.copy(reader)
    moved.source = source
    return moved


class _Resumed(Connector):
    """A query that is under way: the batches drawn, then the rest. It can be read once."""

    def __init__(self, drawn: list[pl.DataFrame], rest: Iterator[pl.DataFrame]) -> None:
        self._schema = drawn[0].schema
        self._unread = [itertools.chain((drawn.pop(0) for _ in range(len(drawn))), rest)]

    def scan(self) -> pl.LazyFrame:
        return register_io_source(lambda *_: self._unread.pop(), schema=self._schema)
