"""A batch: rows sorted by code, so that the rows of each key stand together."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recon.batch.arrays import Ints, Mask, in_long_run, run_numbers, run_starts, slice_length, sort_order
from recon.batch.interning import sort_by_key
from recon.batch.row_arrays import RowArrays
from recon.parallel import cached, parallel_map


class Batch:
    """Some or all rows of `arrays`, in groups. Within a group, positions ascend.

    With the source's keys A, B at positions 0, 1 and the target's B, A, B at 2, 3, 4, the batch by key is:

        position   0  3  1  2  4
        is_start   T  F  T  F  F
        code       0  0  1  1  1

    Values are gathered into this order when something first needs them. `state` is never copied: every batch reads
    and writes the one column of `arrays`.
    """

    def __init__(self, arrays: RowArrays, position: Ints, is_start: Mask, **gathered: NDArray[Any]) -> None:
        self.arrays, self.position, self.is_start = arrays, position, is_start
        self._gathered = gathered

    @classmethod
    def by_key(cls, arrays: RowArrays, position: Ints | None = None) -> "Batch":
        """Group all rows, or those at ascending positions, by key and scope. A row without a key stands alone."""
        keys = arrays.series("key") if position is None else arrays.series("key").rechunk().gather(position)
        order, is_start = sort_by_key(keys, arrays.interning)
        if keys.has_nulls():
            is_start |= keys.is_null().to_numpy().take(order)
        return cls(arrays, order if position is None else position.take(order), is_start).split_by_scope()

    @classmethod
    def by_scope(cls, arrays: RowArrays, is_wanted: Mask) -> "Batch":
        """Group some rows by scope and currency alone, whatever their keys."""
        position = np.flatnonzero(is_wanted)
        rows = cls(arrays, position, np.arange(len(position)) == 0).split_by_scope()
        return rows.split_by(rows.currency) if arrays.has_several_currencies else rows

    @classmethod
    def concat(cls, parts: Sequence["Batch"]) -> "Batch":
        if len(parts) == 1:
            return parts[0]
        position, is_start = zip(*((part.position, part.is_start) for part in parts), strict=True)
        return cls(parts[0].arrays, np.concatenate(position), np.concatenate(is_start))

    def slices(self) -> list["Batch"]:
        """Cut the batch into slices of whole groups."""
        cuts, step = [0], slice_length(len(self))
        while cuts[-1] + step < len(self):
            cut = cuts[-1] + step + int(self.is_start[cuts[-1] + step :].argmax())
            if not self.is_start[cut]:
                break
            cuts.append(cut)
        return [Batch(self.arrays, self.position[a:b], self.is_start[a:b]) for a, b in pairwise([*cuts, len(self)])]

    def __len__(self) -> int:
        return len(self.position)

    @cached
    def code(self) -> NDArray[np.uint32]:
        """The dense number of each row's group. Nothing may depend on its value."""
        return run_numbers(self.is_start)

    @cached
    def starts(self) -> Ints:
        """The first row of each group."""
        return np.flatnonzero(self.is_start)

    @property
    def amount(self) -> NDArray[np.int64]:
        return self._gather("amount")

    @property
    def day(self) -> NDArray[np.int32]:
        return self._gather("day")

    @property
    def currency(self) -> Ints:
        return self._gather("currency") if self.arrays.has_several_currencies else np.zeros(len(self), np.uint8)

    @property
    def is_target(self) -> Mask:
        if "is_target" not in self._gathered:
            self._gathered["is_target"] = self.arrays.is_target(self.position)
        return self._gathered["is_target"]

    @property
    def state(self) -> NDArray[np.uint8]:
        return self.arrays.state.take(self.position)

    def _gather(self, name: str) -> NDArray[Any]:
        if name not in self._gathered:
            self._gathered[name] = getattr(self.arrays, name).take(self.position)
        return self._gathered[name]

    def as_mask(self) -> Mask:
        """Mark, among all valid rows, those that are in this batch."""
        is_here = np.zeros(self.arrays.valid_rows, bool)
        is_here[self.position] = True
        return is_here

    def count(self, is_counted: Mask) -> Ints:
        """Count the marked rows of each group."""
        return np.bincount(self.code[is_counted], minlength=len(self.starts))

    def where(self, is_kept: Mask) -> "Batch":
        """Keep the marked rows, in their groups."""
        if is_kept.all():
            return self
        rows = np.flatnonzero(is_kept)
        return self.take(rows, run_starts(self.code.take(rows)))

    def groups_with(self, is_wanted: Mask) -> "Batch":
        """Keep the whole groups that have a marked row."""
        is_kept = np.zeros(len(self), bool)
        is_kept[self.code.take(np.flatnonzero(is_wanted))] = True
        return self.where(is_kept.take(self.code))

    def with_two_or_more(self) -> "Batch":
        """Keep the groups that have several rows."""
        rows = np.flatnonzero(in_long_run(self.is_start))
        return self if len(rows) == len(self) else self.take(rows, self.is_start.take(rows))

    def with_three_or_more(self) -> "Batch":
        """Keep the groups that have at least three rows."""
        is_third = ~(self.is_start[2:] | self.is_start[1:-1])
        is_kept = np.zeros(len(self), bool)
        for shift in range(3):
            is_kept[shift : shift + len(is_third)] |= is_third
        rows = np.flatnonzero(is_kept)
        return self if len(rows) == len(self) else self.take(rows, self.is_start.take(rows))

    def split_by(self, *values: Ints | Mask) -> "Batch":
        """Split the groups into finer ones, whose rows also agree on `values`."""
        order = sort_order(self.code, *values)
        return self.take(order, self.is_start | run_starts(*(column.take(order) for column in values)))

    def split_by_scope(self) -> "Batch":
        def split(part: Batch) -> Batch:
            scope = [codes.take(part.position) for codes in self.arrays.scope]
            return part.split_by(*scope) if (run_starts(*scope) & ~part.is_start).any() else part

        return Batch.concat(parallel_map(split, self.slices())) if self.arrays.scope else self

    def with_values(self, **values: Ints | Mask) -> "Batch":
        """Return the same rows, with other values in place of `amount` or `is_target`."""
        return Batch(self.arrays, self.position, self.is_start, **values)

    def take(self, rows: Ints, is_start: Mask) -> "Batch":
        """Pick rows by their index in this batch, and group them anew."""
        # Values that have been gathered lie closer together here than in the arrays.
        gathered = {name: values.take(rows) for name, values in list(self._gathered.items())}
        return Batch(self.arrays, self.position.take(rows), is_start, **gathered)
