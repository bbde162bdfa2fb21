"""Says where money stands, in the same words in a summary, an explanation and a report."""

from collections.abc import Mapping, Sequence
from typing import Any

from recon.display import format_table

_PLACES = {
    "open": "reached {reached}, and is open in {stopped_at}",
    "pending": "reached {reached}, and is pending in {stopped_at}",
    "rejected": "reached {reached}, and could not be read in {stopped_at}",
    "written_off": "reached {reached}, and was written off in {stopped_at}",
    "accepted": "reached {reached}, and was accepted in {stopped_at}",
    "filtered": "reached {reached}, and is filtered out of {stopped_at}",
    "reversed": "reached {reached}, and was reversed there",
    "arrived": "reached {reached}",
}


def describe_place(row: Mapping[str, Any]) -> str:
    """Word a row of the trace or of the stages."""
    return _PLACES[row["status"]].format_map(row)


def format_stages(stages: Sequence[Mapping[str, Any]]) -> str:
    rows = [(describe_place(it), it["currency"], it["rows"], it["amount"], it["days"]) for it in stages]
    return format_table(["Money that has", "Currency", "Rows", "Amount", "Oldest, days"], rows) if rows else ""
