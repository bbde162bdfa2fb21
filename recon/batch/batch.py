"""Rows sorted by code, so that the rows of each key are contiguous."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from recon.batch.arrays import Ints, Mask, run_numbers, run_starts, sort_order
from recon.batch.columns import Columns
from recon.batch.interning import sort_by_key

_GATHERED = ("amount", "day", "currency", "is_target")


class Batch:
    """Some or all rows of `columns`, in groups. Within a group, positions ascend.

    Values are gathered into this order when something first needs them. `state` is never copied:
    every batch reads and writes the one column.
    """

    def __init__(self, columns: Columns, position: Ints, is_start: Mask) -> None:
        self.columns, self.position, self.is_start = columns, position, is_start

    @classmethod
    def by_key(cls, columns: Columns) -> "Batch":
        """All rows, grouped by key and scope. A row without a key is a group of its own."""
        keys = columns.series("key")
        position, is_start = sort_by_key(keys, columns.interning)
        if keys.has_nulls():
            is_start |= keys.is_null().to_numpy().take(position)
        return cls(columns, position, is_start).within_scope()

    def __len__(self) -> int:
        return len(self.position)

    @cached_property
    def code(self) -> NDArray[np.uint32]:
        """The dense id of each row's group. Nothing may depend on its value."""
        return run_numbers(self.is_start)

    @cached_property
    def starts(self) -> Ints:
        """The first row of each group."""
        return np.flatnonzero(self.is_start)

    @cached_property
    def amount(self) -> NDArray[np.int64]:
        return self.columns.amount.take(self.position)

    @cached_property
    def day(self) -> NDArray[np.int32]:
        return self.columns.day.take(self.position)

    @cached_property
    def currency(self) -> Ints:
        if len(self.columns.currencies) < 2:
            return np.zeros(len(self), np.uint8)
        return self.columns.currency.take(self.position)

    @cached_property
    def is_target(self) -> Mask:
        return self.columns.is_target(self.position)

    @property
    def state(self) -> NDArray[np.uint8]:
        return self.columns.state.take(self.position)

    def count(self, is_counted: Mask) -> NDArray[np.uint32]:
        """For each group, the number of its rows where `is_counted`."""
        before = np.zeros(len(self) + 1, np.uint32)
        np.cumsum(is_counted.view(np.uint8), dtype=np.uint32, out=before[1:])
        return np.diff(before.take(self.starts), append=before[-1:])

    def where(self, is_kept: Mask) -> "Batch":
        if is_kept.all():
            return self
        rows = np.flatnonzero(is_kept)
        return self.take(rows, run_starts(self.code.take(rows)))

    def groups_with(self, is_wanted: Mask) -> "Batch":
        """The whole groups that have a wanted row."""
        is_kept = np.zeros(len(self), bool)
        is_kept[self.code[is_wanted]] = True
        return self.where(is_kept.take(self.code))

    def crowded(self) -> "Batch":
        """The groups of three rows or more."""
        is_third = ~(self.is_start[2:] | self.is_start[1:-1])
        is_crowded = np.zeros(len(self), bool)
        for shift in range(3):
            is_crowded[shift : shift + len(is_third)] |= is_third
        rows = np.flatnonzero(is_crowded)
        return self if len(rows) == len(self) else self.take(rows, self.is_start.take(rows))

    def split_by(self, *values: Ints) -> "Batch":
        """Finer groups, whose rows also agree on `values`."""
        order = sort_order(self.code, *values)
        return self.take(order, self.is_start | run_starts(*(column.take(order) for column in values)))

    def within_scope(self) -> "Batch":
        scope = [codes.take(self.position) for codes in self.columns.scope]
        return self.split_by(*scope) if scope else self

    def take(self, rows: Ints, is_start: Mask) -> "Batch":
        taken = Batch(self.columns, self.position.take(rows), is_start)
        # Values already gathered lie closer together here than in the columns.
        vars(taken).update({name: vars(self)[name].take(rows) for name in _GATHERED if name in vars(self)})
        return taken
