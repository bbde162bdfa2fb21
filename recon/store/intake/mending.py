"""Finds the rejected lines that new rows have mended, where neither an id nor a file can show that."""

import polars as pl
from polars import col

from recon.schema import Side
from recon.store.storage.past import read_commits
from recon.store.storage.schema import DIGEST, IDENTITY
from recon.store.storage.state import StoreState

_FIELDS = ("key", "description", "amount", "currency", "date")


def find_mended(state: StoreState, side: Side, new: pl.DataFrame, delivered_again: pl.DataFrame) -> pl.DataFrame:
    """Return the rejected entries without an id, from earlier frames, that one of some `new` rows stands for.

    The row must agree with all that could be read of the line, and that must have a reference or a description, or else
    an amount and a date. It is dated no later than the run that rejected the line, or it is the next of a series.
    """
    is_from_frame = col("origin").is_null() & col(DIGEST).is_null() & col(IDENTITY).is_not_null()
    rejected = state.read(side, ["rejected"], is_from_frame & (col("run") < state.metadata.run))
    rejected = rejected.join(delivered_again, on="row", how="anti")
    if rejected.is_empty():
        return rejected
    days = read_commits(state).filter("is_run").select("run", recon_rejected_on="day")
    rejected = rejected.join(days, on="run", how="left").sort("row")
    fields = [name for name in _FIELDS if name in rejected and name in new]
    legible = [col(name).is_not_null().alias(f"recon_has_{name}") for name in fields]

    mended, new = [rejected.clear()], new.sort("date", "row")
    for has, lines in rejected.group_by(legible, maintain_order=True):
        read = [name for name, is_read in zip(fields, has, strict=True) if is_read]
        if {"key", "description"}.isdisjoint(read) and not {"amount", "date"}.issubset(read):
            continue
        same = list(dict.fromkeys([*state.schema.scope(side), *read]))
        turn = pl.int_range(pl.len()).over(same).alias("recon_turn")  # Each row mends one line.
        rows = new.join(lines, on=same, how="semi", nulls_equal=True, maintain_order="left")
        rows = rows.select(*same, turn, recon_mending_row="row", recon_mending_day="date")
        pairs = lines.with_columns(turn).join(rows, on=[*same, "recon_turn"], nulls_equal=True)
        if "date" not in read:
            pairs = pairs.filter(col("recon_mending_day") <= col("recon_rejected_on"))
        mended.append(pairs.select(rejected.columns))
        new = new.join(pairs, left_on="row", right_on="recon_mending_row", how="anti", maintain_order="left")
    return pl.concat(mended)
