"""Fetches a middle feed once a night for both of its legs, where it lies in an object store or in a database."""

import functools
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import polars as pl

from recon.connectors.base import Connector
from recon.connectors.postgres import Postgres, Relation
from recon.connectors.postgres_changes import Checksum, ReadPosition, Snapshot, open_snapshot
from recon.flows.sharing import MiddleFeed
from recon.parallel import cached
from recon.store.intake.fetcher import Fetcher

_NOT_OF_THE_READ = ("of", "tied_out")  # These parts of a cursor are each leg's own.


class SharedFetcher(Fetcher):
    """Both legs are given the same copies of objects, which `MiddleFeed` then reads once, and the same snapshot."""

    def __init__(self, middle: MiddleFeed, closing: ExitStack) -> None:
        super().__init__(middle.scratch, closing)
        self._middle = middle
        self._snapshot: Snapshot | None = None

    def open_snapshot(self, database: Postgres) -> Snapshot:
        if self._snapshot is None:
            make = functools.partial(_SharedSnapshot, self._middle)
            self._snapshot = self._closing.enter_context(open_snapshot(database, make))
        return self._snapshot


class _SharedSnapshot(Snapshot):
    """One transaction, which the legs begin and read in turn. So they see the feed at the same moment.

    A line's digest covers the columns of both legs. They therefore ask the same questions, and the later leg gets the
    answers that the earlier one was given.
    """

    def __init__(self, middle: MiddleFeed, database: Postgres, cursor: Any, relation: Relation) -> None:
        super().__init__(database, cursor, relation)
        self._middle = middle
        self._columns: list[str] | None = None
        self._first_read: tuple[ReadPosition, str, ReadPosition] | None = None
        self._lines: dict[str, Connector] = {}  # By their condition.

    def begin(self, columns: Sequence[str] | None, before: ReadPosition | None, read_as: str) -> None:
        if self._first_read is None:
            of_both = self._middle.list_columns(self.all_lines())
            self._columns = None if columns is None or of_both is None else list(dict.fromkeys([*columns, *of_both]))
        super().begin(self._columns, before, read_as)

    def checksum(self) -> Checksum:
        return self._checksum

    def checksum_buckets(self) -> pl.DataFrame:
        return self._checksum_buckets

    @cached
    def _checksum(self) -> Checksum:
        return super().checksum()

    @cached
    def _checksum_buckets(self) -> pl.DataFrame:
        return super().checksum_buckets()

    def _begin_read(self, before: ReadPosition) -> tuple[str, ReadPosition]:
        """A later leg that has not read as far as the earlier one, as when it is new, reads all lines to catch up."""
        start = {name: value for name, value in before.items() if name not in _NOT_OF_THE_READ}
        if self._first_read is None:
            self._first_read = (start, *super()._begin_read(before))
        first_start, condition, position = self._first_read
        return condition if start == first_start else "true", position

    def _select_lines(self, condition: str) -> Connector:
        if condition not in self._lines:
            self._lines[condition] = self._middle.record_lines(super()._select_lines(condition), self._columns)
        return self._lines[condition]
