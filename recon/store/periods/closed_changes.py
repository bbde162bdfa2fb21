"""Words the alerts of a run that has changed a closed period: its late changes, and its opening balances."""

from collections.abc import Iterator
from datetime import date
from typing import Any

import polars as pl
from polars import col

from recon.column_text import format_as_text, format_dates
from recon.display import format_count, format_value
from recon.schema import SIDES, Side
from recon.store.periods.late_changes import find_late_changes
from recon.store.storage.state import StoreState
from recon.store.tables import StoreTables


def describe_changes_to_closed(before: StoreState, after: StoreState) -> Iterator[str]:
    """Word an alert for each way in which a run has changed what a closed period rests on."""
    if not before.metadata.periods:
        return
    through = before.metadata.periods[-1].through
    outcome = "The closed figures stay, and the change counts in the next open period."
    changes = find_late_changes(after, through, before.metadata.commit)
    if changes.height:
        yield f"{describe_late_changes(changes, through)} {outcome}"
    for side in SIDES:
        if _list_openings(before, side, through) != _list_openings(after, side, through):
            yield f"An opening balance of the {side} has changed, but the store is closed through {through}. {outcome}"


def _list_openings(state: StoreState, side: Side, through: date) -> set[tuple[Any, ...]]:
    openings = StoreTables(state).opening_balances(side)
    return set(openings.filter((col("date") <= through).fill_null(True)).drop("date").rows())


def describe_late_changes(changes: pl.DataFrame, through: date) -> str:
    """Count the rows of `find_late_changes`, and say what has happened to the first."""
    first = changes.select("side", "row", format_as_text("id", changes.schema["id"])).row(0, named=True)
    story = {"removed": "was not there", "added": "is gone"}
    own = changes.filter(side=first["side"], row=first["row"])
    for line in own.select("change", "amount", "currency", "reference", date=format_dates(col("date"))).to_dicts():
        verb, amount = ("was", -line["amount"]) if line["change"] == "removed" else ("is now", line["amount"])
        words = [verb, format_value(amount), line["currency"], f"on {line['date']}"]
        story[line["change"]] = " ".join(filter(None, [*words, line["reference"] and f"({line['reference']})"]))
    count = format_count(changes.n_unique(["side", "row"]), "row")
    return (
        f"The store is closed through {through}, but {count} of that time changed after the close. "
        f"The {first['side']}'s row {first['id']} {story['removed']}, and {story['added']}."
    )
