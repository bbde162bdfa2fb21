"""Gives matches and cases ids that last: one that goes on keeps its id, and a new one gets an id that none has had."""

from collections.abc import Mapping

import numpy as np
import polars as pl
from polars import col

from recon.schema import BOOKED, SIDE, SIDES, Side, make_group_id
from recon.store.rematching.affected import BySide, RematchRequest
from recon.store.storage.metadata import Metadata
from recon.store.storage.schema import CASE_RUN


def carry_match_ids(
    metadata: Metadata, legs: pl.DataFrame, before: BySide, new_from: Mapping[Side, int] | None
) -> tuple[pl.DataFrame, Metadata]:
    """Give a match that has just the legs of an earlier one that match's id.

    So too if it is what remains of one that has lost its booking, since the books cite it by that id.
    """
    old = pl.concat(
        before[side]
        .filter(status="matched")
        .select("row", side=pl.lit(side, SIDE), old_id="match_id", was_booked=col("rule") == BOOKED)
        for side in SIDES
    )
    if old.is_empty():
        ids, metadata = _replace_used_ids(metadata, legs["match_id"], new_from)
        return legs.with_columns(ids), metadata
    near = legs["match_id"].filter(legs["row"].is_in(old["row"].implode()))
    near_legs = legs.select("side", "row", "match_id").filter(col("match_id").is_in(near.implode()))
    pairs = near_legs.join(old.with_columns(old_legs=pl.len().over("old_id")), on=["side", "row"], how="left")
    is_same = (col("old_id").n_unique() == 1) & ((pl.len() == col("old_legs").first()) | col("was_booked").any())
    kept = pairs.group_by("match_id").agg(col("old_id").first(), is_same=is_same).filter("is_same")
    kept = kept.sort("match_id").unique("old_id", keep="first")
    carried = legs["match_id"].replace_strict(kept["match_id"], kept["old_id"], default=None, return_dtype=pl.Int64)
    ids, metadata = _fill_ids(metadata, carried, legs["match_id"], new_from)
    return legs.with_columns(ids), metadata


def carry_case_ids(
    metadata: Metadata, leftovers: pl.DataFrame, before: BySide, request: RematchRequest
) -> tuple[pl.DataFrame, Metadata]:
    """Give the leftovers what they keep from before: their case's id, and the day on which they were first seen.

    Where cases join or part, an id goes on with the rows whose key has not changed, and the oldest id wins:

        row   case before   key before -> now   case now
        1     10            A -> A              10
        2     10            A -> B              14     (it joins the case of its new key)
        3     14            B -> B              14
        4     none          C                   a new id

    What each row had before is left beside it, as `recon_old_status` and so on.
    """
    kept = {f"recon_old_{name}": col(name) for name in ("key", "date", "case_id", "status")}
    past = [
        entries.drop_nulls("case_id").select(
            "row", "first_seen", **kept, recon_old_case_run=CASE_RUN, side=pl.lit(side, SIDE)
        )
        for side, entries in before.items()
    ]
    rows = leftovers.join(pl.concat(past), on=["side", "row"], how="left", maintain_order="left")
    carried_cases = (
        rows.filter(~col("recon_old_case_id").is_in(request.taken_case_ids))
        .sort(col("key").ne_missing(col("recon_old_key")), "recon_old_case_id", "case_id")
        .unique("recon_old_case_id", keep="first", maintain_order=True)
        .unique("case_id", keep="first")
        .select("case_id", col("recon_old_case_run").alias(CASE_RUN), recon_carried_id="recon_old_case_id")
    )
    rows = rows.join(carried_cases, on="case_id", how="left", maintain_order="left")
    ids, metadata = _fill_ids(metadata, rows["recon_carried_id"], rows["case_id"], request.new_from)
    first_seen = pl.min_horizontal("first_seen", pl.lit(metadata.day))
    return rows.with_columns(ids, first_seen, col(CASE_RUN).fill_null(metadata.run)), metadata


def _fill_ids(
    metadata: Metadata, carried: pl.Series, given: pl.Series, new_from: Mapping[Side, int] | None
) -> tuple[pl.Series, Metadata]:
    """Where no id is `carried` on, take the one that the engine has `given`, or a spare one."""
    is_new = carried.is_null()
    new_ids, metadata = _replace_used_ids(metadata, given.filter(is_new), new_from)
    return carried.clone().scatter(is_new.arg_true(), new_ids).alias(given.name), metadata


def _replace_used_ids(
    metadata: Metadata, ids: pl.Series, new_from: Mapping[Side, int] | None
) -> tuple[pl.Series, Metadata]:
    """Replace with spare ids those that an earlier match or case may have had.

    The engine names a match or a case after its first row, and an old row may have named one before.
    """
    first_new_rows = np.array([new_from[side] for side in SIDES] if new_from else [2**61] * 2)
    first_new_ids = make_group_id(first_new_rows, np.array([0, 1]))  # Even ids are the source's.
    values = ids.to_numpy()
    is_old = np.flatnonzero(values < first_new_ids[values & 1]) if first_new_rows.any() else values[:0]
    if not len(is_old):
        return ids, metadata
    distinct, index = np.unique(values[is_old], return_inverse=True)
    spares, metadata = metadata.take_spare_ids(len(distinct))
    return ids.clone().scatter(is_old, spares.gather(index)), metadata
