"""The cascade: eight phases, of which the first that fits a row gives it its type.

Per key, `ns` and `nt` count the open source and target rows; `ls` and `lt` count open plus matched.
"""

import functools
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from polars import col

from recon.batch.arrays import Ints, Mask
from recon.batch.batch import Batch
from recon.batch.row_arrays import UNMATCHED, type_state
from recon.engine.cases import Cases, Couples
from recon.parallel import parallel_map

Operands = dict[str, NDArray[Any]]  # The columns that phases are written over.


def _every_situation() -> Operands:
    """The cascade tells only none, one and several apart, so 2 stands for several."""
    repeats, ns, nt, matched_sources, matched_targets, is_target = np.indices((2, 3, 3, 3, 3, 2)).reshape(6, -1)
    counts = {"ns": ns, "nt": nt, "ls": ns + matched_sources, "lt": nt + matched_targets}
    return {"is_target": is_target == 1, "repeats_a_match": repeats == 1, **counts}


# All that can be said of a row from its side, its key's counts, and whether it repeats a matched row.
SITUATIONS = _every_situation()
_FIRST_REPEAT = int(SITUATIONS["repeats_a_match"].argmax())
_MAY_REPEAT = (SITUATIONS["ns"] + SITUATIONS["nt"] == 1) & (SITUATIONS["ls"] + SITUATIONS["lt"] > 1)
_IS_ONE_A_SIDE = (SITUATIONS["ns"] == 1) & (SITUATIONS["nt"] == 1)


def situations(batch: Batch, is_open: Mask) -> Ints:
    """For each row, its place in `SITUATIONS`."""
    is_target = batch.is_target.view(np.uint8)
    # Four tallies to a key: open sources, open targets, matched sources, matched targets.
    tally = np.zeros(4 * (int(batch.code[-1]) + 1 if len(batch) else 0), np.uint32)
    place = np.left_shift(batch.code, 2, dtype=np.intp)
    place += is_target + 2 * (~is_open).view(np.uint8)
    np.add.at(tally, place, np.uint32(1))
    digits = (tally > 0).view(np.uint8) + (tally > 1).view(np.uint8)
    # A place in `SITUATIONS` has these as digits in base 3, and then the side.
    of_key = 2 * (27 * digits[::4] + 9 * digits[1::4] + 3 * digits[2::4] + digits[3::4])
    place >>= 2
    situation = np.add(of_key.take(place), is_target, out=place)
    situation[_repeating(batch, is_open, _MAY_REPEAT.take(situation))] += _FIRST_REPEAT
    return situation


def _repeating(batch: Batch, is_open: Mask, has_one_open_row: Mask) -> Ints:
    """Each key's only open row, where a matched row of its side has its currency, amount and day."""
    if not len(lone := np.flatnonzero(has_one_open_row & is_open)):
        return lone
    matched = np.flatnonzero(has_one_open_row & ~is_open)
    lone = lone.take(np.searchsorted(batch.code.take(lone), batch.code.take(matched)))
    columns, ours, theirs = batch.arrays, batch.position.take(lone), batch.position.take(matched)
    is_same = batch.is_target.take(lone) == batch.is_target.take(matched)
    for values in (columns.amount, columns.day, columns.currency):
        is_same &= values.take(ours) == values.take(theirs)
    return lone[is_same]


def couples(batch: Batch, situation: Ints, state: Ints) -> Couples:
    """The keys that have one source row and one target row, both still unclassified."""
    left = np.flatnonzero((state == UNMATCHED) & _IS_ONE_A_SIDE.take(situation))
    code = batch.code.take(left)
    first = np.flatnonzero(code[1:] == code[:-1])
    return Couples(left.take(first), left.take(first + 1))


def values_of(batch: Batch, couple: Couples) -> Operands:
    """For each couple: the source's amount, currency and day, and the target's."""
    values: Operands = {}
    for prefix, rows in zip(("", "target_"), couple, strict=True):
        position = batch.position.take(rows)
        values |= {prefix + name: getattr(batch.arrays, name).take(position) for name in ("amount", "currency", "day")}
    return values


_AS_WRITTEN = pl.QueryOptFlags.none()  # Planning would take longer than these expressions do.

is_target = col("is_target")
is_source = ~is_target

BY_COUNTS = {
    "duplicate_in_source": is_source & ((col("ns") > 1) | col("repeats_a_match")),
    "duplicate_in_target": is_target & ((col("nt") > 1) | col("repeats_a_match")),
    "split_payment": is_source & (col("ls") == 1) & (col("lt") > 1),
    "consolidated_payment": is_target & (col("lt") == 1) & (col("ls") > 1),
}
# These see couples: a key's one source row and one target row, both still unclassified.
BY_VALUES = {
    "amount_mismatch": (col("amount") != col("target_amount")) | (col("currency") != col("target_currency")),
    "date_mismatch": col("day") != col("target_day"),
}
THE_REST = {
    "missing_in_target": is_source,
    "missing_in_source": is_target,
}


def classify(batch: Batch) -> Cases:
    """Write a type into `state` wherever it is still open."""
    slices = batch.slices()
    return Cases(slices, parallel_map(cascade, slices))


def cascade(batch: Batch) -> Couples:
    """Run the phases in order. Returns the positions of the mismatches."""
    state, (by_counts, the_rest) = batch.state, _by_situation()
    situation = situations(batch, state == UNMATCHED)
    state += by_counts.take(situation) * (state == UNMATCHED)
    couple = couples(batch, situation, state)
    mismatch = state[couple.source] = state[couple.target] = materialised(BY_VALUES, values_of(batch, couple))
    state += the_rest.take(situation) * (state == UNMATCHED)
    batch.arrays.state[batch.position] = state
    return Couples(*(batch.position.take(side[mismatch != UNMATCHED]) for side in couple))


@functools.cache
def _by_situation() -> list[NDArray[np.uint8]]:
    """There are few situations, so these phases run once, and each row looks up its own."""
    return [materialised(phases, SITUATIONS) for phases in (BY_COUNTS, THE_REST)]


def materialised(phases: dict[str, pl.Expr], rows: Operands) -> NDArray[np.uint8]:
    """The state that the phases give open rows: each mask is written where the state is still open."""
    facts = pl.DataFrame([pl.Series(name, values) for name, values in rows.items()])
    state = np.full(facts.height, UNMATCHED, np.uint8)
    for mask in facts.lazy().select(**phases).collect(engine="in-memory", optimizations=_AS_WRITTEN):
        state += (mask.to_numpy() & (state == UNMATCHED)).view(np.uint8) * np.uint8(type_state(mask.name))
    return state
