"""The cascade: eight phases, of which the first that fits a row gives it its type.

Per key, `ns` and `nt` count the open source and target rows; `ls` and `lt` count open plus matched.
"""

from collections.abc import Iterable

import numpy as np
import polars as pl
from numpy.typing import NDArray
from polars import col

from recon.batch import Batch
from recon.batch.state import OPEN, type_state
from recon.classification.cases import Cases
from recon.classification.groups import Couples, Operands, counts, couples, values_of
from recon.threads import each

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
    return Cases(slices, each(cascade, slices))


def cascade(batch: Batch) -> Couples:
    """Run the phases in order. Returns the positions of the mismatches."""
    state = batch.state
    rows = counts(batch, state == OPEN)
    masks = masks_of(BY_COUNTS | THE_REST, rows)
    materialise(BY_COUNTS, masks, state)
    couple = couples(batch, rows, state)
    mismatch = np.full(len(couple.source), OPEN, np.uint8)
    materialise(BY_VALUES, masks_of(BY_VALUES, values_of(batch, couple)), mismatch)
    state[couple.source] = state[couple.target] = mismatch
    materialise(THE_REST, masks, state)
    batch.columns.state[batch.position] = state
    return Couples(*(batch.position.take(side[mismatch != OPEN]) for side in couple))


def masks_of(phases: dict[str, pl.Expr], rows: Operands) -> dict[str, pl.Series]:
    facts = pl.DataFrame([pl.Series(name, values) for name, values in rows.items()])
    masks = facts.lazy().select(**phases).collect(engine="in-memory", optimizations=_AS_WRITTEN)
    return {mask.name: mask for mask in masks}


def materialise(phases: Iterable[str], masks: dict[str, pl.Series], state: NDArray[np.uint8]) -> None:
    """Write each phase's mask into `state`, where that is still open."""
    for name in phases:
        state += (masks[name].to_numpy() & (state == OPEN)).view(np.uint8) * np.uint8(type_state(name))
