"""The cascade: eight phases, of which the first that fits a row gives it its type.

For each key, `ns` and `nt` count the unmatched source and target rows; `ls` and `lt` count unmatched plus matched.
Each phase is a named lazy expression, and its mask is written into the `state` column wherever that is still 0.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from polars import col

from recon.batch.arrays import Ints, Mask
from recon.batch.batch import Batch
from recon.batch.row_arrays import UNMATCHED, RowArrays, type_state
from recon.engine.cases import OneToOne
from recon.parallel import parallel_map

is_target = col("is_target")
is_source = ~is_target

BY_COUNTS = {
    "duplicate_in_source": is_source & ((col("ns") > 1) | col("repeats_a_match")),
    "duplicate_in_target": is_target & ((col("nt") > 1) | col("repeats_a_match")),
    "split_payment": is_source & (col("ls") == 1) & (col("lt") > 1),
    "consolidated_payment": is_target & (col("lt") == 1) & (col("ls") > 1),
}
# These two see a key's one source row beside its one target row, where neither has a type yet.
BY_VALUES = {
    "amount_mismatch": (col("amount") != col("target_amount")) | (col("currency") != col("target_currency")),
    "date_mismatch": col("day") != col("target_day"),
}
THE_REST = {
    "missing_in_target": is_source,
    "missing_in_source": is_target,
}

Operands = dict[str, NDArray[Any]]  # The columns that phases are written over.


def run_cascade(arrays: RowArrays, slices: Sequence[Batch]) -> list[OneToOne]:
    """Write a type into `state` for every unmatched row. Return the positions of each slice's mismatches."""
    mismatches = parallel_map(_type_by_key, slices)
    source, target = np.split(arrays.state[: arrays.valid_rows], [arrays.source_rows])
    for state, line in ((source, 0), (target, 1)):  # These two lines of the truth table differ only in the side.
        state += (state == UNMATCHED).view(np.uint8) * _types_of_the_rest()[line]
    return mismatches


def _type_by_key(keys: Batch) -> OneToOne:
    """Run all phases but the last two. None of them fits a row that is alone under its key, so those are left out."""
    batch = keys.with_two_or_more()
    state = batch.state
    line = find_truth_table_lines(batch, state == UNMATCHED)
    state += _types_by_counts().take(line) * (state == UNMATCHED)
    pairs = find_one_to_one(batch, line, state)
    mismatch = apply_phases(BY_VALUES, gather_values(batch, pairs))
    state[pairs.source] = state[pairs.target] = mismatch
    batch.arrays.state[batch.position] = state
    return OneToOne(*(batch.position.take(side[mismatch != UNMATCHED]) for side in pairs))


def apply_phases(phases: dict[str, pl.Expr], rows: Operands) -> NDArray[np.uint8]:
    """Return, for each row, the state byte of the first phase that fits it, or 0 if none does."""
    operands = pl.DataFrame([pl.Series(name, values) for name, values in rows.items()])
    state = np.full(operands.height, UNMATCHED, np.uint8)
    for mask in operands.lazy().select(**phases).collect(engine="in-memory"):
        state += (mask.to_numpy() & (state == UNMATCHED)).view(np.uint8) * np.uint8(type_state(mask.name))
    return state


# The phases on counts tell only none, one and several apart. So there are just 324 things that can be true of a row,
# and the truth table has a line for each. The phases run once on that table, and every row looks its own line up,
# which is four times as fast as running them on all rows. The axes are: whether the row repeats a match; its key's
# unmatched sources, unmatched targets, matched sources and matched targets, with 2 for several; and its side.
_AXES = (2, 3, 3, 3, 3, 2)


def _build_truth_table() -> Operands:
    repeats, ns, nt, matched_sources, matched_targets, side = np.indices(_AXES).reshape(len(_AXES), -1)
    counts = {"ns": ns, "nt": nt, "ls": ns + matched_sources, "lt": nt + matched_targets}
    return {"is_target": side == 1, "repeats_a_match": repeats == 1, **counts}


TRUTH_TABLE = _build_truth_table()
_LINES_PER_STEP = [math.prod(_AXES[axis + 1 :]) for axis in range(len(_AXES))]  # 162, 54, 18, 6, 2, 1
_MAY_REPEAT = (TRUTH_TABLE["ns"] + TRUTH_TABLE["nt"] == 1) & (TRUTH_TABLE["ls"] + TRUTH_TABLE["lt"] > 1)
_IS_ONE_TO_ONE = (TRUTH_TABLE["ns"] == 1) & (TRUTH_TABLE["nt"] == 1)


@functools.cache
def _types_by_counts() -> NDArray[np.uint8]:
    return apply_phases(BY_COUNTS, TRUTH_TABLE)


@functools.cache
def _types_of_the_rest() -> NDArray[np.uint8]:
    return apply_phases(THE_REST, TRUTH_TABLE)


def find_truth_table_lines(batch: Batch, is_unmatched: Mask) -> Ints:
    """Return each row's line in the truth table.

    For an unpaid invoice against three part payments, the key's counts are 1, 2, 0, 0. The invoice is then on line
    1 * 54 + 2 * 18 = 90, which says `split_payment`, and each payment is on line 91, which says `duplicate_in_target`.
    """
    is_target = batch.is_target.view(np.uint8)
    keys = int(batch.code[-1]) + 1 if len(batch) else 0
    counter = np.left_shift(batch.code, 2, dtype=np.intp)  # Each key has four counters, in the order of the axes.
    counter += is_target + 2 * (~is_unmatched).view(np.uint8)
    counts = np.zeros(4 * keys, np.uint32)
    np.add.at(counts, counter, np.uint32(1))
    capped = (counts > 0).view(np.uint8) + (counts > 1).view(np.uint8)
    line_of_key = functools.reduce(np.add, (capped[axis::4] * _LINES_PER_STEP[1 + axis] for axis in range(4)))
    counter >>= 2
    line = np.add(line_of_key.take(counter), is_target, out=counter)
    line[_find_repeats(batch, is_unmatched, _MAY_REPEAT.take(line))] += _LINES_PER_STEP[0]
    return line


def _find_repeats(batch: Batch, is_unmatched: Mask, has_one_unmatched_row: Mask) -> Ints:
    """Find each key's only unmatched row, where a matched row of its side has its currency, amount and day."""
    lone = np.flatnonzero(has_one_unmatched_row & is_unmatched)
    if not len(lone):
        return lone
    matched = np.flatnonzero(has_one_unmatched_row & ~is_unmatched)
    lone = lone.take(np.searchsorted(batch.code.take(lone), batch.code.take(matched)))
    arrays, ours, theirs = batch.arrays, batch.position.take(lone), batch.position.take(matched)
    is_same = batch.is_target.take(lone) == batch.is_target.take(matched)
    for values in (arrays.amount, arrays.day, arrays.currency):
        is_same &= values.take(ours) == values.take(theirs)
    return lone[is_same]


def find_one_to_one(batch: Batch, line: Ints, state: Ints) -> OneToOne:
    """Find the keys that have one source row and one target row left, neither of which has a type yet."""
    left = np.flatnonzero((state == UNMATCHED) & _IS_ONE_TO_ONE.take(line))
    code = batch.code.take(left)
    first = np.flatnonzero(code[1:] == code[:-1])
    return OneToOne(left.take(first), left.take(first + 1))


def gather_values(batch: Batch, pairs: OneToOne) -> Operands:
    """Return the source's amount, currency and day for each pair, and beside them the target's."""
    values: Operands = {}
    for prefix, rows in zip(("", "target_"), pairs, strict=True):
        position = batch.position.take(rows)
        values |= {prefix + name: getattr(batch.arrays, name).take(position) for name in ("amount", "currency", "day")}
    return values
