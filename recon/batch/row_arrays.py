"""The engine's input, and its rows as arrays: both sides end to end. A row's index there is its **position**."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recon.batch.arrays import Ints, Mask, to_array
from recon.batch.interning import Interning, dense_codes
from recon.errors import ReconError
from recon.parallel import cached, parallel_map
from recon.schema import ALL_TYPES, CURRENCY, SIDES, make_group_id

MAX_ROWS = 2**31 - 1  # Codes and counts are 32 bits wide.
MAX_RULES = 200

# The bytes of the `state` column, which says what has become of each row. They get their names only in the tables.
UNMATCHED = 0
FIRST_TYPE = 1  # The eight types follow, in the cascade's order, and then `field_mismatch`.
LINKED = FIRST_TYPE + len(ALL_TYPES)  # A rule has put the row into a case, and the cascade has yet to type it.
ELSEWHERE = LINKED + 1  # The row is in no table of this pass: it was matched earlier, or waits for a later pass.
FIRST_RULE = ELSEWHERE + 1  # The rules follow, in their order.

# Where several notes apply to a row, the last one here is shown.
NOTES = (
    "no_subset",
    "already_matched",
    "counterpart_rejected",
    "sign_flipped",
    "currency_differs",
    "ambiguous",
    "limit_reached",
)

BothSides = Sequence[pl.DataFrame]  # The source's frame, then the target's.


def type_state(name: str) -> int:
    return FIRST_TYPE + ALL_TYPES.index(name)


@dataclass(frozen=True)
class EngineInput:
    """Rows as a `Reader` gives them, each frame in ascending order of `row`.

    Args:
        valid: The rows to match and classify.
        rejected: The unreadable rows, for the tables and for the note `counterpart_rejected`.
        blocked_pairs: `side`, `row` and `group`. Rows that share a group are not matched with one another.
    """

    valid: BothSides
    rejected: BothSides = ()
    blocked_pairs: pl.DataFrame | None = None


class RowArrays:
    """The source's valid rows, then the target's, then the `history` of each side.

    History is rows that were matched earlier, which only classification sees. They need no more than `key`, `amount`,
    `currency`, `date` and the `by` columns. An array is built when something first needs it.
    """

    def __init__(
        self,
        input: EngineInput,
        by: Mapping[str, pl.DataType],
        scale: int,
        interning: Interning,
        history: BothSides = (),
    ) -> None:
        self.input, self.by, self.scale = input, by, scale
        self.interning: Interning = interning
        self._frames = [*input.valid, *history]
        self.height = sum(frame.height for frame in self._frames)
        if self.height > MAX_ROWS:
            raise ReconError(f"{self.height:,} rows are more than the {MAX_ROWS:,} that one pass can hold.")
        self.source_rows = input.valid[0].height
        self.valid_rows = self.source_rows + input.valid[1].height

        # The one column that the rules and the cascade share.
        self.state: NDArray[np.uint8] = np.zeros(self.height, np.uint8)
        self.state[self.valid_rows :] = ELSEWHERE
        self.note: NDArray[np.uint8] = np.zeros(self.height, np.uint8)
        # For each further column of the matches: positions of first legs, beside their values.
        self.evidence: dict[str, list[tuple[Ints, NDArray[Any]]]] = {}
        self.compared: Sequence[Ints] = ()  # For each field of `compare`, a code that equal values share.
        self.learnt: list[Any] = []  # What the first rule that learns from the rows has found, once it has run.
        self.rule_cache: dict[object, Any] = {}  # What one rule has worked out that the next can use.

    def with_history(self, history: BothSides) -> "RowArrays":
        """Return the same rows, with all that the rules have made of them, and with history after them."""
        longer = RowArrays(self.input, self.by, self.scale, self.interning, history)
        longer.evidence, longer.learnt = self.evidence, self.learnt
        longer.state[: self.height], longer.note[: self.height] = self.state, self.note
        if "first_leg" in vars(self):  # It is built on first use, and a run without rules never needs it.
            longer.first_leg[: self.height] = self.first_leg
        return longer

    def series(self, name: str, dtype: pl.DataType | None = None) -> pl.Series:
        """Return a column of the input, for every position."""
        return pl.concat([frame[name] if dtype is None else frame[name].cast(dtype) for frame in self._frames])

    @cached
    def amount(self) -> NDArray[np.int64]:
        """Whole units of 10^-scale."""
        return to_array(self.series("amount"), np.int64)

    @cached
    def day(self) -> NDArray[np.int32]:
        """Days since 1970-01-01."""
        return to_array(self.series("date").cast(pl.Int32), np.int32)

    @cached
    def currency(self) -> Ints:
        """Codes of the `CURRENCY` dtype, or all 0 where the feeds have no currency."""
        if not self.height or any(frame["currency"].has_nulls() for frame in self._frames):
            return np.zeros(self.height, np.uint8)
        codes = self.series("currency", CURRENCY).to_physical()
        return to_array(codes, np.min_scalar_type(cast(int, codes.max())))

    @cached
    def has_several_currencies(self) -> bool:
        return bool(self.height and self.currency.min() < self.currency.max())

    @cached
    def scope(self) -> list[Ints]:
        """One array of codes for each `by` column."""
        return [dense_codes(self.series(name, dtype), self.interning) for name, dtype in self.by.items()]

    @cached
    def first_leg(self) -> NDArray[np.uint32]:
        """The position of the first row of each row's match or link. Until it has one, that is its own."""
        return np.arange(self.height, dtype=np.uint32)

    @cached
    def blocked_pairs(self) -> pl.DataFrame | None:
        """The `position` and `group` of the rows that must not be matched with the others of their group."""
        blocked = self.input.blocked_pairs
        if blocked is None or blocked.is_empty():
            return None
        sides = [
            frame.select("row", position=pl.int_range(pl.len()) + first).join(
                blocked.filter(pl.col("side").cast(pl.String) == side), on="row"
            )
            for side, frame, first in zip(SIDES, self.input.valid, (0, self.source_rows), strict=True)
        ]
        return pl.concat(sides).select("position", "group").unique()

    def is_target(self, position: Ints) -> Mask:
        is_target = position >= self.source_rows
        if self.height > self.valid_rows:
            is_target &= (position < self.valid_rows) | (position >= self.valid_rows + self._frames[2].height)
        return is_target

    def group_id(self, first: Ints) -> Ints:
        """Return the ids of the matches or cases whose first rows are at these positions."""
        is_target = first >= self.source_rows
        row = first - is_target * np.int64(self.source_rows) if self._row is None else self._row.take(first)
        return make_group_id(row, is_target)

    @cached
    def _row(self) -> NDArray[np.int64] | None:
        """The `row` of each valid row, or None where none is left out and positions say it all."""
        sides = [frame["row"] for frame in self.input.valid]
        if all(rows.is_empty() or rows[-1] == len(rows) - 1 for rows in sides):
            return None
        return to_array(pl.concat(sides), np.int64)

    def gather_ids(self, side: int, position: Ints) -> pl.Series:
        """Return the ids at some positions of one side, which is 0 for the source and 1 for the target."""
        return self._ids[side].gather(position - side * self.source_rows)

    @cached
    def _ids(self) -> list[pl.Series]:
        """Text is put into one chunk, because gathering it from many is thirty times as slow."""
        ids = [frame["id"] for frame in self.input.valid]
        return [side if side.dtype.is_integer() else side.rechunk() for side in ids]

    @cached
    def _ids_ascend(self) -> list[bool]:
        """Where they do, as row positions and serial numbers do, the rows are in order of id already."""
        return [frame["id"].is_sorted(nulls_last=True) for frame in self.input.valid]

    def id_rank(self, position: Ints) -> Ints:
        """Return numbers that order the rows of each side by id. Equal ids keep their order; null ids come last."""
        rank = np.zeros(len(position), np.uint32)
        is_target = self.is_target(position)

        def rank_side(side: int) -> None:
            if self._ids_ascend[side]:
                return
            rows = np.flatnonzero(is_target == side)
            ids = self.gather_ids(side, position.take(rows))
            if ids.count():
                rank[rows] = ids.rank("ordinal").fill_null(len(ids) + 1).to_numpy()

        parallel_map(rank_side, (0, 1), rows=len(position))
        return rank

    def add_evidence(self, name: str, first_leg: Ints, values: NDArray[Any]) -> None:
        self.evidence.setdefault(name, []).append((first_leg, values))

    def add_note(self, position: Ints, note: str) -> None:
        self.note[position] = np.maximum(self.note[position], NOTES.index(note) + 1)
