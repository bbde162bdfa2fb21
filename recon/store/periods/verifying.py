"""Checks that closed periods, and the files that they were closed on, are as they were at their close."""

import json
import os
from collections.abc import Iterator

from recon.paths import is_url
from recon.results.periods import ClosedPeriod
from recon.schema import SIDES
from recon.store.intake.inbox import begins_as_before, label_origin, read_delivered
from recon.store.periods.closing import CLOSE, REOPEN, Entry, digest_entry, spell_balances
from recon.store.storage.past import PastState, read_commits
from recon.store.storage.row_checksum import count_row_checksum
from recon.store.storage.state import StoreState
from recon.store.tables import StoreTables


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
            "its entry in the log does not have its digest": (digest_entry(entry), digest_before)
            == (entry["digest"], entry["digest_before"]),
            "its rows or matches have changed": count_row_checksum(closed.state.scan) == entry["row_checksum"],
            "its balances no longer follow from its rows": spell_balances(closed, period.through) == entry["balances"],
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


def _read_standing_closes(state: StoreState) -> list[Entry]:
    """Return the log's entries of the closes that had not been reopened by the state's commit."""
    query = "SELECT entry FROM decisions WHERE decision <= ? AND json_extract(entry, '$.action') IN (?, ?)"
    query += " ORDER BY decision"
    closes: list[Entry] = []
    for (text,) in state.catalogue.query(query, int(read_commits(state)["decisions"].tail(1).sum()), CLOSE, REOPEN):
        entry = json.loads(text)
        closes = [*closes, entry] if entry["action"] == CLOSE else closes[:-1]
    return closes
