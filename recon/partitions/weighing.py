"""Finds out whether a plan fits in memory, at next to no cost and without evaluating any query twice."""

import copy
import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl
from polars.io.plugins import register_io_source

from recon.feeds import Reader
from recon.feeds.sources import Files, Source
from recon.feeds.sources.memory import Frame
from recon.feeds.sources.scans import file_of, is_plain_scan
from recon.matching import Rule
from recon.partitions.budget import Budget, Size
from recon.partitions.resources import Resources
from recon.partitions.sizes import COUNTED_FROM_ROWS, size_of, size_of_files
from recon.plan import Plan
from recon.stages import stage
from recon.threads import cached, each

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
        readers, sizes = zip(*each(scales.add, plan.readers), strict=True)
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


def reading_from(reader: Reader, source: Source) -> Reader:
    """The same reader, with its rows somewhere else."""
    source.name = reader.source.name
    moved = copy.copy(reader)
    moved.source = source
    return moved


class _Resumed(Source):
    """A query that is under way: the batches drawn, then the rest. It can be read once."""

    def __init__(self, drawn: list[pl.DataFrame], rest: Iterator[pl.DataFrame]) -> None:
        self._schema = drawn[0].schema
        self._unread = [itertools.chain((drawn.pop(0) for _ in range(len(drawn))), rest)]

    def scan(self) -> pl.LazyFrame:
        return register_io_source(lambda *_: self._unread.pop(), schema=self._schema)
