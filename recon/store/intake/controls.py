"""Keeps the controls of the files that a store has read, and where each of their statements starts and ends.

Continuity is not kept. It is worked out from all the balances, so a statement that comes late closes its gap.
"""

import os
from collections.abc import Mapping
from pathlib import PurePath

import polars as pl
from polars import col

from recon.feeds.opening import list_given_balances
from recon.feeds.reader import FeedRows
from recon.schema import Side
from recon.store.intake.delivery import Delivery
from recon.store.intake.inbox import label_origin
from recon.store.storage.metadata import Metadata

# A store keeps every version of a frame, for its past. So the runs add to a new frame after each so many.
_RUNS_IN_A_FRAME = 32
_DELIVERED = "delivered"  # The origin of the file as the store knows it, which for a member is its archive's.


def note_controls(metadata: Metadata, delivery: Delivery, rows: FeedRows) -> dict[str, pl.DataFrame]:
    """Return the frames of `Metadata.controls`, with what reading a delivery has shown."""
    frames, side = dict(metadata.controls), delivery.side
    if delivery.feed is not None:
        by = [name for name in metadata.schema.by if name != "currency"]
        given, name = list_given_balances(delivery.feed, by, metadata.schema.scale), f"controls/{side}/balances/given"
        if given.height:
            frames[name] = _replace_given(frames.get(name), given.with_columns(pl.lit("").alias(_DELIVERED)))
    if not delivery.readers:
        return frames
    read_again = [file.label for file in delivery.inbox.changed] + [""]  # Frames and databases have no origin.
    balances = None if rows.balances is None else _name_origins(rows.balances.filter(col("basis") != "given"), delivery)
    for name, frame in frames.items():
        if name.startswith(f"controls/{side}/checks"):
            frames[name] = frame.filter(~col(_DELIVERED).is_in(read_again))
        elif name.startswith(f"controls/{side}/balances") and balances is not None and not name.endswith("given"):
            frames[name] = _keep_earlier(frame, balances)
        if name.startswith(f"controls/{side}/balances"):
            frames[name] = _drop_corrected(frames[name], delivery)
    checks = None if rows.controls is None else _name_origins(rows.controls, delivery)
    for kind, new in (("checks", checks), ("balances", balances)):
        if new is not None and new.height:
            name = f"controls/{side}/{kind}/{metadata.run // _RUNS_IN_A_FRAME:06}"
            frames[name] = pl.concat([frames.get(name, new.clear()), new], how="diagonal_relaxed")
    return frames


def read_stored(frames: Mapping[str, pl.DataFrame], side: Side, kind: str) -> pl.DataFrame | None:
    """Return a side's `checks` or its `balances`, or None if it has never had any."""
    parts = [frames[name] for name in sorted(frames) if name.startswith(f"controls/{side}/{kind}")]
    return pl.concat(parts, how="diagonal_relaxed").drop(_DELIVERED) if parts else None


def _replace_given(stored: pl.DataFrame | None, given: pl.DataFrame) -> pl.DataFrame:
    """An opening balance stays until its scope is given another, since a later delivery need not repeat it."""
    scope = [name for name in given.columns if name.startswith("by ")]
    if stored is None or not scope or stored.schema != given.schema:
        return given
    others = stored.drop_nulls(scope).join(given, on=scope, how="anti")
    return pl.concat([others, given]).sort(*scope, "currency")


def _name_origins(frame: pl.DataFrame, delivery: Delivery) -> pl.DataFrame:
    """Name files as the rows' `origin` does. A member of an archive has its own name after that."""
    paths = {os.path.normpath(file.path) for file in delivery.inbox.changed}
    delivered, shown = {}, {}
    for name in frame["origin"].drop_nulls().unique():
        origin = delivery.inbox.find_origin(name)
        is_member = origin is not None and any(str(parent) in paths for parent in PurePath(name).parents)
        delivered[name], shown[name] = origin or "", f"{origin}/{PurePath(name).name}" if is_member else origin or name
    origins = col("origin")
    return frame.with_columns(origins.replace(delivered).fill_null("").alias(_DELIVERED), origins.replace(shown))


def _drop_corrected(stored: pl.DataFrame, delivery: Delivery) -> pl.DataFrame:
    """Drop the balances of the statements that their bank has corrected or deleted, so that none has to follow them."""
    for origin, it in (pair for copies in delivery.statements for pair in copies.outcome.corrected):
        is_its = (col(_DELIVERED) == label_origin(origin)) & (col("last_day") == it.day)
        is_its &= col("account").is_in([it.account, it.account_key]) & col("currency").eq_missing(it.currency)
        stored = stored.filter(~is_its.fill_null(False))
    return stored


def _keep_earlier(stored: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """Drop the balances of files that are read again, unless they start before all that the file has now.

    A bank may deliver each day's statement under one name, and the next must still follow from it.
    """
    starts = new.group_by(_DELIVERED).agg(new_start=col("first_day").min(), new_end=col("last_day").min())
    is_before = (col("last_day") <= col("new_start")) & (col("last_day") < col("new_end"))
    is_earlier = (col("first_day") < col("new_start")) | (is_before & (col("basis") == "statement"))
    joined = stored.join(starts, on=_DELIVERED, how="left", maintain_order="left")
    return joined.filter(~col(_DELIVERED).is_in(starts[_DELIVERED].implode()) | is_earlier).select(stored.columns)
