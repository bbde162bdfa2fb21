"""The cascade: eight phases, of which the first that fits a row gives it its type.

Per key, `ns` and `nt` count the open source and target rows; `ls` and `lt` count open plus matched.
"""

import functools

import numpy as np
import polars as pl
from numpy.typing import NDArray
from polars import col

from recon.batch import Batch
from recon.batch.state import OPEN, type_state
from recon.classification.cases import Cases
from recon.classification.groups import SITUATIONS, Couples, Operands, couples, situations, values_of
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
    state, (by_counts, the_rest) = batch.state, _by_situation()
    situation = situations(batch, state == OPEN)
    state += by_counts.take(situation) * (state == OPEN)
    couple = couples(batch, situation, state)
    mismatch = state[couple.source] = state[couple.target] = materialised(BY_VALUES, values_of(batch, couple))
    state += the_rest.take(situation) * (state == OPEN)
    batch.columns.state[batch.position] = state
    return Couples(*(batch.position.take(side[mismatch != OPEN]) for side in couple))


@functools.cache
def _by_situation() -> list[NDArray[np.uint8]]:
    """There are few situations, so these phases run once, and each row looks up its own."""
    return [materialised(phases, SITUATIONS) for phases in (BY_COUNTS, THE_REST)]


def materialised(phases: dict[str, pl.Expr], rows: Operands) -> NDArray[np.uint8]:
    """The state that the phases give open rows: each mask is written where the state is still open."""
    facts = pl.DataFrame([pl.Series(name, values) for name, values in rows.items()])
    state = np.full(facts.height, OPEN, np.uint8)
    for mask in facts.lazy().select(**phases).collect(engine="in-memory", optimizations=_AS_WRITTEN):
        state += (mask.to_numpy() & (state == OPEN)).view(np.uint8) * np.uint8(type_state(mask.name))
    return state
