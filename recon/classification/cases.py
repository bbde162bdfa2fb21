"""Cases, and the evidence that goes with each exception. Nothing is worked out until it is asked for."""

from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recon.batch import Batch
from recon.batch.arrays import Ints, Mask
from recon.batch.state import FIRST_TYPE, LINKED, type_state
from recon.classification.groups import Couples


class Cases:
    """A case is the unmatched rows of one key. Arrays here run over the exceptions, by position."""

    def __init__(self, batch: Batch, state: NDArray[np.uint8], couple: Couples) -> None:
        self._batch, self._state, self._couple, self._columns = batch, state, couple, batch.columns

    @cached_property
    def is_exception(self) -> Mask:
        """Over all accepted rows."""
        return self._columns.state[: self._columns.accepted] < LINKED

    @cached_property
    def position(self) -> Ints:
        return np.flatnonzero(self.is_exception)

    def pick(self, column: Ints) -> Ints:
        """The exceptions' values in a column over all positions."""
        column = column[: self._columns.accepted]
        return column if self.is_exception.all() else column.take(self.position)

    @cached_property
    def lead(self) -> Ints:
        """The position of the first row of each exception's case."""
        cases = self._batch.where(self._state < LINKED)
        lead = self._columns.lead.copy()
        followers = np.flatnonzero(~cases.is_start)
        firsts = cases.starts.take(cases.code.take(followers))
        lead[cases.position.take(followers)] = cases.position.take(firsts)
        return self.pick(lead).astype(np.int64)

    def type(self) -> Ints:
        return self.pick(self._columns.state) - FIRST_TYPE

    def case_type(self) -> Ints:
        """A split or a consolidation if a row has that type; else the earliest phase."""
        state = self.pick(self._columns.state)
        # Duplicates come before these two in the cascade, but are then only the legs of the payment.
        is_telling = (state == type_state("split_payment")) | (state == type_state("consolidated_payment"))
        of_lead = self._columns.state.copy()
        np.minimum.at(of_lead, self.lead, state)
        of_lead[self.lead[is_telling]] = state[is_telling]
        return of_lead.take(self.lead) - FIRST_TYPE

    @cached_property
    def mismatches(self) -> Couples:
        """The positions of the two rows of each amount or date mismatch."""
        is_mismatch = self._state.take(self._couple.source) < type_state("missing_in_target")
        return Couples(*(self._batch.position.take(rows[is_mismatch]) for rows in self._couple))

    def for_mismatches(self, values: pl.Series) -> pl.Series:
        """A column over the exceptions, from values for the mismatches' sources and then their targets."""
        slot = np.full(self._columns.accepted, len(values), np.uint32)
        slot[np.concatenate(self.mismatches)] = np.arange(len(values))
        return values.extend_constant(None, 1).rechunk().gather(self.pick(slot))

    def counterpart_id(self, dtype: pl.DataType) -> pl.Series:
        return self.for_mismatches(self._columns.gather("id", np.concatenate(self.mismatches[::-1]), dtype))

    def days_apart(self) -> pl.Series:
        source, target = (self._columns.day.take(position) for position in self.mismatches)
        return self.for_mismatches(pl.Series(np.tile(target - source, 2)))

    def note(self) -> Ints:
        columns, batch = self._columns, self._batch
        is_matched = self._state > LINKED
        if is_matched.any():
            columns.add_note(batch.groups_with(is_matched).position, "already_matched")
        self._note_rejected_counterparts()
        source, target = self.mismatches
        amount = columns.amount.take(source)
        for note, applies in (
            ("sign_flipped", (amount == -columns.amount.take(target)) & (amount != 0)),
            ("currency_differs", columns.currency.take(source) != columns.currency.take(target)),
        ):
            columns.add_note(np.concatenate([source[applies], target[applies]]), note)
        return self.pick(columns.note)

    def _note_rejected_counterparts(self) -> None:
        columns = self._columns
        scoped_key = [pl.col("key"), *(pl.col(name).cast(dtype) for name, dtype in columns.by.items())]
        for side, rejected in enumerate(reversed(columns.books.rejected)):
            if rejected["key"].count():
                rows = columns.books.accepted[side].lazy().select(scoped_key).with_row_index("row")
                keys = rejected.lazy().select(scoped_key).drop_nulls("key")
                hits = rows.join(keys, on=["key", *columns.by], how="semi", nulls_equal=True).collect()["row"]
                columns.add_note(hits.to_numpy() + side * columns.sources, "counterpart_rejected")
