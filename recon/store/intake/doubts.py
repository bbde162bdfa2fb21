"""Words the **doubts** about a delivery: where it can be read in two ways, and money depends on which.

The store takes the likelier reading, and the run raises an alert that says which, and how to get the other.
"""

from collections.abc import Iterator, Sequence

import polars as pl
from polars import col

from recon.display import format_count
from recon.schema import VALID, Side
from recon.store.intake.contents import Contents
from recon.store.intake.inbox import label_origin
from recon.store.storage.changeset import DeliveredFile
from recon.store.storage.ranges import Ranges
from recon.store.storage.state import StoreState


def doubt_repeated_rows(
    state: StoreState, side: Side, has: Contents, new: pl.DataFrame | None, files: Sequence[DeliveredFile]
) -> Iterator[str]:
    """In a feed without ids, find a row that two `files` share although each has other rows of that day to itself.

    Exports that overlap share several rows or a whole day. One alone may rather be two equal payments, such as fees.
    """
    payments = has.held.filter("is_payment")
    shared = payments.filter(col("is_unchanged") | (col("origin").n_unique().over("row") > 1))
    gained = has.new.group_by("origin").agg(col("first_day").min(), col("last_day").max(), col("rows").sum())
    shared = shared.join(gained, on="origin").filter(
        col("date").is_between("first_day", "last_day"), pl.len().over("origin") <= col("rows")
    )
    shared = shared.filter(pl.len().over("origin", "date") == 1)
    if shared.is_empty():
        return
    stored = state.search(side, VALID, within=("date", Ranges.of(shared["date"].to_physical())))
    rows = pl.concat(it.select("row", "date") for it in (stored, new) if it is not None)
    by_label = {label_origin(file.origin): file.rows for file in files if file.rows}
    for (label, day), lines in shared.group_by("origin", "date", maintain_order=True):
        own, repeated = by_label.get(str(label), Ranges.of([])), lines["row"].to_numpy()
        of_day = rows.filter(date=day)["row"].to_numpy()
        for other, theirs in by_label.items():
            if other != label and theirs.has(repeated).any():
                is_own, is_theirs = own.has(of_day), theirs.has(of_day)
                if (is_own & ~is_theirs).any() and (is_theirs & ~is_own).any():
                    yield (
                        f"{label} and {other} have an equal line on {day}, but otherwise different rows of that day. "
                        "The feed has no ids, so that line is counted once. If it stands for two payments, deliver "
                        "all rows of the day in one file."
                    )
                    return


def describe_doubtful_delivery(label: str) -> str:
    return (
        f"{label} has none of its earlier rows, but as many others of the same days. It is taken for a new delivery, "
        "so the earlier rows stay too. If it replaces them, set the feed's replaces to 'dates', and export it again "
        "under a new name. If such deliveries are usual, set replaces to 'nothing'."
    )


def describe_doubtful_roll(label: str, rows: int) -> str:
    return (
        f"{label} has lost {format_count(rows, 'row')} from its earliest days. It is taken for a rolling export, so "
        "that money stays. If it was deleted, deliver those rows again as voids, which fail the feed's filter. If the "
        "file always has all of the feed's rows, set replaces to 'all' instead, and export it again under a new name."
    )


def describe_doubtful_export(label: str, rows: int) -> str:
    return (
        f"{label} has nothing of its earlier rows but corrections. It is taken to be exported again, which withdraws "
        f"{format_count(rows, 'row')}. If it is a new delivery, set the feed's replaces to 'nothing', and export the "
        "withdrawn rows again under a new name."
    )


def describe_doubtful_archive(label: str) -> str:
    return (
        f"A file has been exported again without rows that {label} had too. That file has been moved away, and its "
        "rows stay. If they were deleted, deliver them again as voids, which fail the feed's filter."
    )
