"""The cascade: eight phases, of which the first that fits a row gives it its type.

Per key, `ns` and `nt` count the open source and target rows; `ls` and `lt` count open plus matched.
"""

import polars as pl
from polars import col

from recon.batch import Batch
from recon.batch.state import OPEN, type_state
from recon.classification.cases import Cases
from recon.classification.groups import counts, couples, values_of_couples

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
    rows = counts(batch)
    rows = rows.with_columns(materialise(BY_COUNTS, rows))
    couple = couples(batch, rows)
    mismatch = materialise(BY_VALUES, values_of_couples(batch, couple))
    state = rows["state"].to_numpy(writable=True)
    state[couple.source] = state[couple.target] = mismatch.to_numpy()
    state = materialise(THE_REST, rows.with_columns(state=state)).to_numpy()
    batch.columns.state[batch.position] = state
    return Cases(batch, state, couple)


def materialise(phases: dict[str, pl.Expr], rows: pl.DataFrame) -> pl.Series:
    """`state` after each phase's mask has been written into it, where it was still open."""
    query, state = rows.lazy(), col("state")
    for name, mask in phases.items():
        query = query.with_columns(state + (mask & (state == OPEN)).cast(pl.UInt8) * type_state(name))
    return query.select(state).collect(engine="in-memory").to_series()
