"""Cases, and the evidence that goes with each exception. Nothing is worked out until it is asked for."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from recon.batch.arrays import Ints, Mask, in_long_run, to_nullable
from recon.batch.batch import Batch
from recon.batch.row_arrays import FIRST_TYPE, LINKED, NOTES, BothSides, type_state
from recon.engine.compare import ComparedFields
from recon.engine.overcharges import find_overcharges
from recon.engine.rule_view import RuleView
from recon.matching.rule import AmountRule, Rule
from recon.parallel import cached, parallel_map
from recon.schema import FIELD_MISMATCH

_MISSING_TYPES = ("missing_in_source", "missing_in_target")  # Of a target row, and of a source row.


class OneToOne(NamedTuple):
    """Source rows, each beside the one target row of its key."""

    source: Ints
    target: Ints


class Cases:
    """A case is the unmatched rows of one key or link. Every column here has one value for each exception, in order."""

    def __init__(
        self,
        slices: Sequence[Batch],
        mismatches: Sequence[OneToOne],
        rejected: Sequence[BothSides],
        compared: ComparedFields | None,
    ) -> None:
        self._compared = compared
        self._slices, self._arrays, self._rejected = slices, slices[0].arrays, rejected
        self._mismatches = OneToOne(*map(np.concatenate, zip(*mismatches, strict=True)))

    @cached
    def is_exception(self) -> Mask:
        """Marks the exceptions among all valid rows."""
        return self._arrays.state[: self._arrays.valid_rows] < LINKED

    @cached
    def position(self) -> Ints | slice:
        """Picks the exceptions out of an array over all positions."""
        return slice(self._arrays.valid_rows) if self.is_exception.all() else np.flatnonzero(self.is_exception)

    @cached
    def _larger_cases(self) -> list[Batch]:
        """The cases that have several rows. A row on its own is its case's first row, and gives the case its type."""
        return parallel_map(lambda keys: keys.where(keys.state < LINKED).with_two_or_more(), self._slices)

    @cached
    def first_row(self) -> Ints:
        """The position of the first row of each exception's case."""
        first = np.arange(self._arrays.valid_rows, dtype=np.uint32)
        for cases in self._larger_cases:
            first[cases.position] = cases.position.take(cases.starts).astype(first.dtype).take(cases.code)
        return first[self.position]

    def type(self, dtype: pl.Enum) -> pl.Series:
        return _name_types(self._arrays.state[self.position], dtype)

    def case_type(self, dtype: pl.Enum) -> pl.Series:
        """Give each exception its case's type. The first line that fits applies.

        | The case has                                        | Its type is             |
        | --------------------------------------------------- | ----------------------- |
        | Rows of one side only, of which none repeats a row  | That they are missing   |
        | A row that is a split or a consolidation            | That row's type         |
        | Any other rows                                      | Their earliest phase    |
        """
        case_state = self._arrays.state.copy()
        for cases in self._larger_cases:
            state = cases.state
            # Duplicates come first in the cascade, but beside these two types they are only the parts of a payment.
            is_preferred = (state == type_state("split_payment")) | (state == type_state("consolidated_payment"))
            rank = state + (~is_preferred).view(np.uint8) * np.uint8(128)
            case_state[cases.position] = (np.minimum.reduceat(rank, cases.starts) & 127).take(cases.code)
        for rows in parallel_map(_find_missing_cases, self._slices):
            case_state[rows.position] = np.where(rows.is_target, *map(type_state, _MISSING_TYPES))
        return _name_types(case_state[self.position], dtype)

    def last_pending_day(self, rules: Sequence[Rule]) -> pl.Series:
        """A row that no rule gives any time has the day before its own. A field mismatch has its partner already."""
        arrays, keys = self._arrays, Batch.concat(self._slices)
        rows = keys.where(keys.state < type_state(FIELD_MISMATCH))
        last_day = arrays.day - 1
        for rule in rules:
            seen = RuleView.of(arrays, rule).narrow(rows)
            last_day[seen.position] = np.maximum(last_day.take(seen.position), rule.last_pending_day(seen))
        return pl.Series(last_day[self.position]).cast(pl.Date)

    def overcharge(self, rules: Sequence[AmountRule]) -> pl.Series:
        return find_overcharges(Batch.concat(self._larger_cases), rules).filter(pl.Series(self.is_exception))

    @cached
    def _mismatch_index(self) -> pl.Series:
        """Each exception's index among the mismatches' source rows and then their target rows; null for the others."""
        position, rows = np.concatenate(self._mismatches), self._arrays.valid_rows
        index, is_mismatch = np.zeros(rows, np.uint32), np.zeros(rows, bool)
        index[position], is_mismatch[position] = np.arange(len(position)), True
        return to_nullable(index[self.position], is_mismatch[self.position])

    def counterpart_id(self, dtype: pl.DataType) -> pl.Series:
        source, target = self._mismatches
        ids = [self._arrays.gather_ids(1, target), self._arrays.gather_ids(0, source)]
        return pl.concat([side.cast(dtype) for side in ids], rechunk=True).gather(self._mismatch_index)

    def days_apart(self) -> pl.Series:
        source, target = (self._arrays.day.take(position) for position in self._mismatches)
        return pl.Series(np.tile(target - source, 2)).gather(self._mismatch_index)

    def note(self) -> pl.Series:
        """Add what classification has seen to the notes that the rules left, and return the one that each row shows."""
        arrays = self._arrays
        for keys in self._slices:
            is_matched = keys.state > LINKED
            if ((is_matched[1:] != is_matched[:-1]) & ~keys.is_start[1:]).any():
                arrays.add_note(keys.groups_with(is_matched).position, "already_matched")
        for rejected in self._rejected:
            self._note_rejected_counterparts(rejected)
        source, target = self._mismatches
        amount = arrays.amount.take(source)
        for note, applies in (
            ("sign_flipped", (amount == -arrays.amount.take(target)) & (amount != 0)),
            ("currency_differs", arrays.currency.take(source) != arrays.currency.take(target)),
        ):
            arrays.add_note(np.concatenate([source[applies], target[applies]]), note)
        note_of = arrays.note[self.position]
        notes = to_nullable(note_of - 1, note_of > 0).cat.to(pl.Enum(NOTES))
        return notes if self._compared is None else self._name_differing_fields(notes.cast(pl.String), self._compared)

    def _name_differing_fields(self, notes: pl.Series, compared: ComparedFields) -> pl.Series:
        cases = Batch.concat(self._larger_cases)
        cases = cases.where(cases.state == type_state(FIELD_MISMATCH))
        index = np.searchsorted(np.flatnonzero(self.is_exception), cases.position)
        return notes.scatter(index, compared.describe(cases)) if len(cases) else notes

    def _note_rejected_counterparts(self, rejected: BothSides) -> None:
        arrays = self._arrays
        scoped_key = [pl.col("key"), *(pl.col(name).cast(dtype) for name, dtype in arrays.by.items())]
        for side, of_other_side in enumerate(reversed(rejected)):
            if of_other_side["key"].count():
                rows = arrays.input.valid[side].lazy().select(scoped_key).with_row_index("row")
                keys = of_other_side.lazy().select(scoped_key).drop_nulls("key")
                hits = rows.join(keys, on=["key", *arrays.by], how="semi", nulls_equal=True).collect()["row"]
                arrays.add_note(hits.to_numpy() + side * arrays.source_rows, "counterpart_rejected")


def _find_missing_cases(keys: Batch) -> Batch:
    """Find the cases whose rows the cascade typed by their counts, although they only lack the other side.

    Three orders of a payout that never came are such a case. Two equal ones are not, since one may be a repeat, and
    nor is one that has the currency, amount and day of a matched row of its key and side.
    """
    keys = keys.groups_with(keys.state <= type_state("consolidated_payment"))
    is_open = keys.state < LINKED
    is_one_sided = (keys.count(is_open & keys.is_target) == 0) | (keys.count(is_open & ~keys.is_target) == 0)
    keys = keys.where(is_one_sided.take(keys.code))

    equals = keys.split_by(keys.is_target, keys.currency, keys.amount, keys.day)  # Each key stays where it is.
    has_repeat = keys.count(in_long_run(equals.is_start) & (equals.state < LINKED)) > 0
    return keys.where((keys.state < LINKED) & ~has_repeat.take(keys.code))


def _name_types(state: Ints, dtype: pl.Enum) -> pl.Series:
    return pl.Series(state - FIRST_TYPE).cat.to(dtype)
