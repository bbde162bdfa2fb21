"""The cascade: eight phases, of which the first that fits a row gives it its type.

Per key, `ns` and `nt` count the open source and target rows; `ls` and `lt` count open plus matched.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray
from polars import col

from recon.batch import Batch
from recon.batch.state import OPEN, type_state
from recon.classification.cases import Cases
from recon.classification.groups import Couples, Facts, counts, couples, values_of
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
    rows = counts(batch)
    state = materialise(BY_COUNTS, rows)
    couple = couples(batch, rows, state)
    state[couple.source] = state[couple.target] = mismatch = materialise(BY_VALUES, values_of(batch, couple))
    batch.columns.state[batch.position] = materialise(THE_REST, {"state": state, "is_target": batch.is_target})
    return Couples(*(batch.position.take(side[mismatch != OPEN]) for side in couple))


def materialise(phases: dict[str, pl.Expr], rows: Facts) -> NDArray[np.uint8]:
    """`state` after each phase's mask has been written into it, where it was still open."""
    masks = pl.LazyFrame(rows).select(**phases).collect(engine="in-memory", optimizations=_AS_WRITTEN)
    state = rows["state"].copy()
    for mask in masks:
        state += (mask.to_numpy() & (state == OPEN)).view(np.uint8) * np.uint8(type_state(mask.name))
    return state
