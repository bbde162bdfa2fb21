"""Finds the **late changes**: rows of a closed period that have been added, corrected or withdrawn since its close."""

from datetime import date

import polars as pl
from polars import col

from recon.schema import SIDE, SIDES, VALID, Side, as_money
from recon.store.storage.schema import PAST_STATUS, SINCE, UNTIL
from recon.store.storage.segments import to_days
from recon.store.storage.state import StoreState


def find_late_changes(state: StoreState, through: date, commit: int) -> pl.DataFrame:
    """Compare the rows up to a day with what they were at a commit. A row that has only been matched is no change.

    Each line has a `change` of `added` or `removed`, so a correction has two. Its `amount` is what it does to the
    side's balance. The columns of the scope are called `by NAME`.
    """
    closed = state.narrow("date", greatest=to_days(through))
    return pl.concat(_compare_side(closed, side, through, commit) for side in SIDES).sort(
        "date", "side", "row", "change"
    )


def _compare_side(state: StoreState, side: Side, through: date, commit: int) -> pl.DataFrame:
    schema = state.schema.output()
    scope = [col(name).cast(dtype).alias(f"by {name}") for name, dtype in schema.by.items() if name != "currency"]

    def select(entries: pl.LazyFrame) -> pl.LazyFrame:
        described = col("currency").cast(pl.String), col("id").cast(schema.id), "row", "reference", "date", "amount"
        return entries.filter(col("date") <= through).select(*scope, *described)

    newer, since = state.narrow(SINCE, commit + 1), col(SINCE).fill_null(0)
    now = pl.concat(select(newer.scan(side, status).filter(since > commit)) for status in VALID).collect()
    past = state.narrow(UNTIL, commit + 1).tables[side, "past"].scan()
    was_removed = col(UNTIL).is_between(commit + 1, state.metadata.commit) & col(PAST_STATUS).is_in(VALID)
    then = select(past.filter(since <= commit, was_removed)).collect()
    added = now.join(then, on=now.columns, how="anti", nulls_equal=True)
    removed = then.join(now, on=now.columns, how="anti", nulls_equal=True).with_columns(-col("amount"))
    kinds = pl.Enum(["removed", "added"])
    lines = pl.concat(
        it.with_columns(change=pl.lit(name, kinds)) for name, it in (("removed", removed), ("added", added))
    )
    return lines.with_columns(side=pl.lit(side, SIDE), amount=as_money(col("amount"), state.schema.scale))
