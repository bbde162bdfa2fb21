"""Cases, and the evidence that goes with each exception. Nothing is worked out until it is asked for."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from recon.batch.arrays import Ints, Mask, in_long_run, to_nullable
from recon.batch.batch import Batch
from recon.batch.row_arrays import FIRST_TYPE, LINKED, NOTES, type_state
from recon.parallel import cached, parallel_map


class Couples(NamedTuple):
    """Source rows, each beside its target row."""

    source: Ints
    target: Ints


class Cases:
    """A case is the unmatched rows of one key. What is returned here runs over the exceptions, by position."""

    def __init__(self, slices: Sequence[Batch], mismatches: Sequence[Couples]) -> None:
        self._slices, self._columns = slices, slices[0].arrays
        self._mismatches = Couples(*map(np.concatenate, zip(*mismatches, strict=True)))

    @cached
    def is_exception(self) -> Mask:
        """Over all accepted rows."""
        return self._columns.state[: self._columns.valid_rows] < LINKED

    @cached
    def position(self) -> Ints | slice:
        """Picks the exceptions out of a column over all positions."""
        return slice(self._columns.valid_rows) if self.is_exception.all() else np.flatnonzero(self.is_exception)

    @cached
    def _shared(self) -> list[Batch]:
        """The cases of several rows. A row on its own is its case's lead, and gives it its type."""

        def of(keys: Batch) -> Batch:
            cases = keys.where(keys.state < LINKED)
            rows = np.flatnonzero(in_long_run(cases.is_start))
            return cases.take(rows, cases.is_start.take(rows))

        return parallel_map(of, self._slices)

    @cached
    def lead(self) -> Ints:
        """The position of the first row of each exception's case."""
        lead = self._columns.first_leg
        for cases in self._shared:
            lead[cases.position] = cases.position.take(cases.starts).astype(lead.dtype).take(cases.code)
        return lead[self.position]

    def type(self) -> Ints:
        return self._columns.state[self.position] - FIRST_TYPE

    def case_type(self) -> Ints:
        """A split or a consolidation if a row has that type; else the earliest phase."""
        case_state = self._columns.state.copy()
        for cases in self._shared:
            state = cases.state
            # Duplicates come first in the cascade, but beside these two they are only the payment's legs.
            is_telling = (state == type_state("split_payment")) | (state == type_state("consolidated_payment"))
            earliest = np.minimum.reduceat(state + (~is_telling).view(np.uint8) * np.uint8(128), cases.starts)
            case_state[cases.position] = (earliest & 127).take(cases.code)
        return case_state[self.position] - FIRST_TYPE

    @cached
    def _slot(self) -> pl.Series:
        """Each exception's place among the mismatches' sources and then their targets; else null."""
        position = np.concatenate(self._mismatches)
        slot, is_mismatch = np.zeros(self._columns.valid_rows, np.uint32), np.zeros(self._columns.valid_rows, bool)
        slot[position], is_mismatch[position] = np.arange(len(position)), True
        return to_nullable(slot[self.position], is_mismatch[self.position])

    def counterpart_id(self, dtype: pl.DataType) -> pl.Series:
        source, target = self._mismatches
        ids = [self._columns.gather_ids(1, target), self._columns.gather_ids(0, source)]
        return pl.concat([side.cast(dtype) for side in ids], rechunk=True).gather(self._slot)

    def days_apart(self) -> pl.Series:
        source, target = (self._columns.day.take(position) for position in self._mismatches)
        return pl.Series(np.tile(target - source, 2)).gather(self._slot)

    def note(self) -> pl.Series:
        columns = self._columns
        for keys in self._slices:
            is_matched = keys.state > LINKED
            if ((is_matched[1:] != is_matched[:-1]) & ~keys.is_start[1:]).any():
                columns.add_note(keys.groups_with(is_matched).position, "already_matched")
        self._note_rejected_counterparts()
        source, target = self._mismatches
        amount = columns.amount.take(source)
        for note, applies in (
            ("sign_flipped", (amount == -columns.amount.take(target)) & (amount != 0)),
            ("currency_differs", columns.currency.take(source) != columns.currency.take(target)),
        ):
            columns.add_note(np.concatenate([source[applies], target[applies]]), note)
        note_of = columns.note[self.position]
        return to_nullable(note_of - 1, note_of > 0).cat.to(pl.Enum(NOTES))

    def _note_rejected_counterparts(self) -> None:
        columns = self._columns
        scoped_key = [pl.col("key"), *(pl.col(name).cast(dtype) for name, dtype in columns.by.items())]
        for side, rejected in enumerate(reversed(columns.input.rejected)):
            if rejected["key"].count():
                rows = columns.input.valid[side].lazy().select(scoped_key).with_row_index("row")
                keys = rejected.lazy().select(scoped_key).drop_nulls("key")
                hits = rows.join(keys, on=["key", *columns.by], how="semi", nulls_equal=True).collect()["row"]
                columns.add_note(hits.to_numpy() + side * columns.source_rows, "counterpart_rejected")
