"""Closing a period, and opening it again.

A close is a decision. Its entry in the log has the period's balances, the checksum of the store's rows and matches, the
size and SHA-256 of each input file, and the digest of the close before. Its own digest is the SHA-256 of all that. No
row is copied: the store can be shown as it was at the commit of the close.
"""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any

import polars as pl
from polars import col

from recon.errors import ReconError
from recon.options import validate_options
from recon.results.balances import Statement
from recon.results.periods import ClosedPeriod
from recon.schema import SIDES
from recon.store.decisions.decision import check_texts, login_name
from recon.store.intake.inbox import label_origin, read_delivered
from recon.store.storage.changeset import Changeset
from recon.store.storage.schema import SINCE
from recon.store.storage.state import StoreState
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
        "balances": spell_balances(StoreTables(state), through),
        "row_checksum": state.totals.row_checksum,
        "files": _list_files(state),
        "digest_before": metadata.periods[-1].digest if metadata.periods else None,
    }
    entry["digest"] = digest_entry(entry)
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


def spell_balances(tables: StoreTables, through: date) -> list[dict[str, str | None]]:
    statement = Statement(tables, through)
    return statement.spell_labels(statement.figures).cast(pl.String).to_dicts()


def _list_files(state: StoreState) -> list[list[object]]:
    files = [file for side in SIDES for file in read_delivered(state.catalogue, side, with_rows=False).values()]
    return [[file.side, label_origin(file.origin), file.stamp.size, file.sha256 or file.checksum] for file in files]


def digest_entry(entry: Mapping[str, Any]) -> str:
    text = json.dumps({key: value for key, value in entry.items() if key != "digest"}, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()
