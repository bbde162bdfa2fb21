"""Closing a period, opening it again, and checking that it is as it was closed.

A close is a decision. Its entry in the log has the period's balances, the checksum of the store's rows and matches, the
size and SHA-256 of each input file, and the digest of the close before. Its own digest is the SHA-256 of all that. No
row is copied: the store can be shown as it was at the commit of the close.
"""

import dataclasses
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any

import polars as pl
from polars import col

from recon.column_text import format_as_text, format_dates
from recon.display import format_count, format_value
from recon.errors import ReconError
from recon.options import validate_options
from recon.paths import is_url
from recon.results.balances import Statement
from recon.results.periods import ClosedPeriod
from recon.schema import SIDES, Side
from recon.store.changeset import Changeset
from recon.store.decisions import check_texts, login_name
from recon.store.inbox import begins_as_before, label_origin, read_delivered
from recon.store.late_changes import find_late_changes
from recon.store.past import PastState, read_commits
from recon.store.row_checksum import count_row_checksum
from recon.store.schema import SINCE
from recon.store.state import StoreState
from recon.store.tables import StoreTables

CLOSE, REOPEN = "close", "reopen_period"  # The actions in the log.

Entry = dict[str, Any]  # Its keys are stored, and must never change.


@dataclass(frozen=True)
class Signature:
    """Who closes or reopens a period, and why."""

    who: str | None
    approved_by: str | None
    why: str

    def __post_init__(self) -> None:
        validate_options(self)
        check_texts(self.who, self.approved_by, self.why)
        for name, text in dataclasses.asdict(self).items():
            if text is not None and not text.strip():
                raise ReconError(f"{name} is empty. The log needs to say who decided, and why.")
        object.__setattr__(self, "who", self.who or login_name())
        if self.approved_by is not None and self.approved_by.casefold().split() == str(self.who).casefold().split():
            raise ReconError(f"{self.who} has prepared this, so someone else must approve it.")


def plan_close(state: StoreState, through: date, signature: Signature) -> Changeset:
    metadata = state.metadata
    if not metadata.run:
        raise ReconError("No run has finished, so there is nothing to close.")
    if through > max(metadata.day, date.today()):
        raise ReconError(f"{through} has not come yet. A period is closed after its last day.")
    if metadata.periods and through <= metadata.periods[-1].through:
        raise ReconError(
            f"The store is closed through {metadata.periods[-1].through} already. Close a later day, or reopen it."
        )
    state.prove()
    entry = _begin_entry(state, CLOSE, through, signature) | {
        "commit": metadata.commit + 1,
        "balances": _spell_balances(StoreTables(state), through),
        "row_checksum": state.totals.row_checksum,
        "files": _list_files(state),
        "digest_before": metadata.periods[-1].digest if metadata.periods else None,
    }
    entry["digest"] = _digest(entry)
    periods = [*metadata.periods, ClosedPeriod.from_stored(entry)]
    return Changeset(metadata=dataclasses.replace(metadata, periods=periods), decisions=[entry])


def plan_reopening(state: StoreState, through: date, signature: Signature) -> Changeset:
    periods = state.metadata.periods
    if not periods:
        raise ReconError("No period is closed, so none can be reopened.")
    if through != periods[-1].through:
        raise ReconError(f"Only the last closed period can be reopened, and that ends on {periods[-1].through}.")
    metadata = dataclasses.replace(state.metadata, periods=periods[:-1])
    return Changeset(metadata=metadata, decisions=[_begin_entry(state, REOPEN, through, signature)])


def check_matches_stand(state: StoreState, changes: Changeset) -> None:
    """Refuse decisions that would undo a closed match. One with a leg in the open period is not closed."""
    marks = col("match_id"), state.metadata.is_closed_leg.alias("is_closed"), col(SINCE).fill_null(0).alias("since")
    legs = [it.rows.select(marks) for it in changes.removed if it.status == "matched"]
    if legs and state.metadata.periods:
        last = state.metadata.periods[-1]
        # A match by hand has the run that its rows had, so only its commit shows that it came after the close.
        is_closed = col("is_closed").all().over("match_id") & (col("since").min().over("match_id") <= last.commit)
        if (closed := pl.concat(legs).filter(is_closed)).height:
            raise ReconError(
                f"Match {closed['match_id'][0]} is fixed, since the store is closed through {last.through}. "
                "Reopen the period first. Nothing was decided."
            )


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


def find_broken_closes(state: StoreState) -> Iterator[str]:
    """Say which closed periods are not as the log has them, or no longer follow from the store's rows."""
    entries, tables = _read_standing_closes(state), StoreTables(state)
    if list(map(ClosedPeriod.from_stored, entries)) != list(state.metadata.periods):
        yield "The closed periods are not those that the log of decisions has. Restore the store from a backup."
        return
    for entry, period, digest_before in zip(
        entries, tables.periods, [None, *(it["digest"] for it in entries)], strict=False
    ):
        closed = tables.at_close(period)
        checks = {
            "its entry in the log does not have its digest": (_digest(entry), digest_before)
            == (entry["digest"], entry["digest_before"]),
            "its rows or matches have changed": count_row_checksum(closed.state.scan) == entry["row_checksum"],
            "its balances no longer follow from its rows": _spell_balances(closed, period.through) == entry["balances"],
        }
        if faults := [fault for fault, holds in checks.items() if not holds]:
            yield f"The close through {period.through} is broken: {'; '.join(faults)}. Restore the store from a backup."


def find_edited_inputs(state: StoreState) -> Iterator[str]:
    """Name the input files of a close that have been edited, if no run has yet seen how.

    A file may grow, and may be moved away. Once a run has read an edit, that is among the late changes. The file is
    then held to what that run read, for as long as it has rows that the close had.
    """
    if isinstance(state, PastState) or not state.metadata.periods:
        return
    closed = {(side, origin) for entry in _read_standing_closes(state) for side, origin, *_ in entry["files"]}
    at_close = StoreTables(state).at_close(state.metadata.periods[-1]).state.metadata
    for side in SIDES:
        for origin, file in read_delivered(state.catalogue, side).items():
            path = state.catalogue.home / origin
            if (side, label_origin(origin)) not in closed or is_url(origin) or not path.is_file():
                continue
            has_closed_rows = file.rows is None or file.rows.overlaps(0, at_close.next_row[side] - 1)
            if has_closed_rows and not begins_as_before(path, file):
                yield (
                    f"{os.path.normpath(path)} has been edited since a period was closed on it. Put it back, or run "
                    "the job, which will list any closed rows that have changed."
                )


def _begin_entry(state: StoreState, action: str, through: date, signature: Signature) -> Entry:
    approval = f", approved by {signature.approved_by}" if signature.approved_by else ""
    return {
        "action": action,
        "at": datetime.now(UTC).isoformat(),
        "run": state.metadata.run,
        "who": signature.who,
        "approved_by": signature.approved_by,
        "why": signature.why,
        "through": str(through),
        "references": f"through {through}{approval}",
        "source": [],
        "target": [],
    }


def _read_standing_closes(state: StoreState) -> list[Entry]:
    """Return the log's entries of the closes that had not been reopened by the state's commit."""
    query = "SELECT entry FROM decisions WHERE decision <= ? AND json_extract(entry, '$.action') IN (?, ?)"
    query += " ORDER BY decision"
    closes: list[Entry] = []
    for (text,) in state.catalogue.query(query, int(read_commits(state)["decisions"].tail(1).sum()), CLOSE, REOPEN):
        entry = json.loads(text)
        closes = [*closes, entry] if entry["action"] == CLOSE else closes[:-1]
    return closes


def _spell_balances(tables: StoreTables, through: date) -> list[dict[str, str | None]]:
    statement = Statement(tables, through)
    return statement.spell_labels(statement.figures).cast(pl.String).to_dicts()


def _list_files(state: StoreState) -> list[list[object]]:
    files = [file for side in SIDES for file in read_delivered(state.catalogue, side, with_rows=False).values()]
    return [[file.side, label_origin(file.origin), file.stamp.size, file.sha256 or file.checksum] for file in files]


def _digest(entry: Mapping[str, Any]) -> str:
    text = json.dumps({key: value for key, value in entry.items() if key != "digest"}, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()
