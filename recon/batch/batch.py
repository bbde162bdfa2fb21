"""Rows sorted by code, so that the rows of each key are contiguous."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from recon.batch.arrays import Ints, Mask, run_numbers, run_starts, sort_order
from recon.batch.columns import Columns
from recon.batch.interning import sort_by_key
from recon.batch.memory import slice_rows, zeros
from recon.threads import cached, each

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

    @classmethod
    def by_ledger(cls, columns: Columns, is_wanted: Mask) -> "Batch":
        """Some rows, grouped only by scope and currency."""
        position = np.flatnonzero(is_wanted)
        rows = cls(columns, position, np.arange(len(position)) == 0).within_scope()
        return rows.split_by(rows.currency) if columns.has_several_currencies else rows

    @classmethod
    def joined(cls, parts: Sequence["Batch"]) -> "Batch":
        if len(parts) == 1:
            return parts[0]
        position, is_start = zip(*((part.position, part.is_start) for part in parts), strict=True)
        return cls(parts[0].columns, np.concatenate(position), np.concatenate(is_start))

    def slices(self) -> list["Batch"]:
        """Whole groups, a slice at a time."""
        cuts = [0]
        while (least := cuts[-1] + slice_rows(len(self))) < len(self):
            if not self.is_start[cut := least + int(self.is_start[least:].argmax())]:
                break
            cuts.append(cut)
        return [Batch(self.columns, self.position[a:b], self.is_start[a:b]) for a, b in pairwise([*cuts, len(self)])]

    def __len__(self) -> int:
        return len(self.position)

    @cached
    def code(self) -> NDArray[np.uint32]:
        """The dense id of each row's group. Nothing may depend on its value."""
        return run_numbers(self.is_start)

    @cached
    def starts(self) -> Ints:
        """The first row of each group."""
        return np.flatnonzero(self.is_start)

    @cached
    def amount(self) -> NDArray[np.int64]:
        return self.columns.amount.take(self.position)

    @cached
    def day(self) -> NDArray[np.int32]:
        return self.columns.day.take(self.position)

    @cached
    def currency(self) -> Ints:
        if not self.columns.has_several_currencies:
            return np.zeros(len(self), np.uint8)
        return self.columns.currency.take(self.position)

    @cached
    def is_target(self) -> Mask:
        return self.columns.is_target(self.position)

    @property
    def state(self) -> NDArray[np.uint8]:
        return self.columns.state.take(self.position)

    def as_mask(self) -> Mask:
        """Over all accepted rows: which are in this batch."""
        is_here = zeros(self.columns.accepted, bool)
        is_here[self.position] = True
        return is_here

    def count(self, is_counted: Mask) -> Ints:
        """For each group, the number of its rows where `is_counted`."""
        return np.bincount(self.code[is_counted], minlength=len(self.starts))

    def where(self, is_kept: Mask) -> "Batch":
        if is_kept.all():
            return self
        rows = np.flatnonzero(is_kept)
        return self.take(rows, run_starts(self.code.take(rows)))

    def groups_with(self, is_wanted: Mask) -> "Batch":
        """The whole groups that have a wanted row."""
        is_kept = np.zeros(len(self), bool)
        is_kept[self.code.take(np.flatnonzero(is_wanted))] = True
        return self.where(is_kept.take(self.code))

    def crowded(self) -> "Batch":
        """The groups of three rows or more."""
        is_third = ~(self.is_start[2:] | self.is_start[1:-1])
        is_crowded = np.zeros(len(self), bool)
        for shift in range(3):
            is_crowded[shift : shift + len(is_third)] |= is_third
        rows = np.flatnonzero(is_crowded)
        return self if len(rows) == len(self) else self.take(rows, self.is_start.take(rows))

    def split_by(self, *values: Ints | Mask) -> "Batch":
        """Finer groups, whose rows also agree on `values`."""
        order = sort_order(self.code, *values)
        return self.take(order, self.is_start | run_starts(*(column.take(order) for column in values)))

    def within_scope(self) -> "Batch":
        def split(part: Batch) -> Batch:
            scope = [codes.take(part.position) for codes in self.columns.scope]
            return part.split_by(*scope) if (run_starts(*scope) & ~part.is_start).any() else part

        return Batch.joined(each(split, self.slices())) if self.columns.scope else self

    def seen_as(self, **values: Ints | Mask) -> "Batch":
        """The same rows, with other values in place of `amount` or `is_target`."""
        seen = Batch(self.columns, self.position, self.is_start)
        vars(seen).update(values)
        return seen

    def take(self, rows: Ints, is_start: Mask) -> "Batch":
        taken = Batch(self.columns, self.position.take(rows), is_start)
        # Values already gathered lie closer together here than in the columns.
        vars(taken).update({name: vars(self)[name].take(rows) for name in _GATHERED if name in vars(self)})
        return taken
