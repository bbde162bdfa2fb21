"""Finds the files that have been moved away, and whose rows stay although a changed file has dropped them."""

import dataclasses
from collections.abc import Sequence

import polars as pl
from polars import col

from recon.schema import VALID
from recon.store.intake.delivery import Delivery
from recon.store.intake.doubts import describe_doubtful_archive
from recon.store.intake.inbox import label_origin, read_delivered
from recon.store.storage.changeset import DeliveredFile
from recon.store.storage.ranges import Ranges
from recon.store.storage.state import StoreState


def find_archived_holders(
    state: StoreState, delivery: Delivery, dropped: pl.DataFrame, others: Sequence[DeliveredFile]
) -> tuple[list[DeliveredFile], list[str]]:
    """Return the archived files that had some of the `dropped` payments, each with only those, and any doubt.

    The `others` are the unchanged files that are still there. A file that is gone is not archived if a changed file has
    taken its place, as by a new name or as the original of a copy: that one had all of its rows, and not only as
    corrections.
    """
    changed, payments = delivery.inbox.changed, dropped.filter(col("status").is_in(VALID))
    present = {file.origin for file in (*others, *(it.now for it in changed))}
    had = Ranges.join([Ranges.of([]), *(file.before.rows for file in changed if file.before and file.before.rows)])
    held_here = Ranges.join([Ranges.of([]), *(file.rows for file in others if file.rows)])
    is_from_changed = col("origin").cast(pl.String).is_in([file.label for file in changed]).fill_null(False)
    holders, doubts = [], []
    for origin, file in read_delivered(state.catalogue, delivery.side).items():
        if origin in present or not file.rows or (shared := _keep_among(payments, file.rows)).is_empty():
            continue
        stored = state.search(delivery.side, VALID, within=("row", file.rows))
        # A row that a changed file was the first to bring is no correction. The file that is gone only repeated it.
        earlier = state.search(delivery.side, ["replaced"], ~is_from_changed, ("row", file.rows))
        is_correction = is_from_changed & col("row").is_in(earlier["row"].implode())
        if had.has(stored["row"].to_numpy()).all() and stored.filter(~is_correction).height:
            continue
        holders.append(dataclasses.replace(file, rows=Ranges.of(shared["row"])))
        if not held_here.has(shared.filter(~is_correction)["row"].to_numpy()).all():
            doubts.append(describe_doubtful_archive(label_origin(origin)))
    return holders, doubts[:1]


def _keep_among(entries: pl.DataFrame, rows: Ranges) -> pl.DataFrame:
    return entries.filter(pl.Series(rows.has(entries["row"].to_numpy())))
