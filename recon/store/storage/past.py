"""A store as it stood at an earlier commit.

Every entry has the commit that added it, and the `past` table keeps those that a commit has removed. So the store at
commit 7 is the present entries of commits up to 7, and the past ones that were added by then and removed after it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime

import polars as pl
from polars import col

from recon.errors import ReconError
from recon.schema import CURRENT, Side
from recon.store.storage.catalogue import Catalogue
from recon.store.storage.index import LookupKeys
from recon.store.storage.past_facts import read_facts
from recon.store.storage.schema import PAST_STATUS, SINCE, UNTIL, StoredTable
from recon.store.storage.segments import ADDRESS
from recon.store.storage.state import STATUS, StoreState

_COMMITS = {
    "commit": pl.Int64(),
    "run": pl.Int64(),  # The run that it is, or else the last one before it.
    "is_run": pl.Boolean(),
    "day": pl.Date(),
    "at": pl.Datetime("us", "UTC"),
    "decisions": pl.Int64(),  # How many had been made by its end.
}


@dataclass(frozen=True)
class PastState(StoreState):
    """The present tables, seen with the metadata and totals of an earlier commit."""

    def count_rows(self, side: Side, statuses: Sequence[StoredTable] = CURRENT) -> int:
        return sum(self.scan(side, status).select(pl.len()).collect().item() for status in statuses)

    def may_have(self, side: Side, status: StoredTable) -> bool:
        return super().may_have(side, status) or super().may_have(side, "past")

    def scan(self, side: Side, status: StoredTable) -> pl.LazyFrame:
        table, commit = self.tables[side, status], self.metadata.commit
        older = [it for it in table.segments if it.bounds_of(SINCE)[1] <= commit]
        mixed = [it for it in table.segments if it.bounds_of(SINCE)[0] <= commit < it.bounds_of(SINCE)[1]]
        return pl.concat([table.scan(older), table.scan(mixed).filter(self._was_added), self._scan_past(side, status)])

    def find(
        self, side: Side, statuses: Sequence[StoredTable], keys: LookupKeys, columns: Sequence[str] | None = None
    ) -> pl.DataFrame:
        parts = [super().find(side, statuses, keys).filter(self._was_added)]
        for status in statuses:
            removed = self._scan_past(side, status).filter(col(keys.column).is_in(keys.values.implode()))
            parts.append(removed.with_columns(status=pl.lit(status, STATUS)).collect())
        return pl.concat(parts, how="diagonal")

    @property
    def _was_added(self) -> pl.Expr:
        return col(SINCE).fill_null(0) <= self.metadata.commit

    def _scan_past(self, side: Side, status: StoredTable) -> pl.LazyFrame:
        """Return the entries that a table had then, and has lost since."""
        table, past, commit = self.tables[side, status], self.tables[side, "past"], self.metadata.commit
        if status not in CURRENT:
            return table.scan([])
        segments = [it for it in past.segments if it.bounds_of(SINCE)[0] <= commit < it.bounds_of(UNTIL)[1]]
        entries = past.scan(segments).filter(self._was_added, col(UNTIL) > commit, col(PAST_STATUS) == status)
        return entries.select(pl.selectors.by_name(*table.schema, ADDRESS))


def load_past(catalogue: Catalogue, commit: int) -> PastState:
    with catalogue.transaction() as db:
        state = StoreState.from_facts(catalogue, db, read_facts(db, commit))
    return PastState(catalogue, state.metadata, state.tables, state.totals)


def read_commits(state: StoreState) -> pl.DataFrame:
    """Return a line for each commit up to the state's own."""
    rows = state.catalogue.query("SELECT * FROM commits WHERE number <= ? ORDER BY number", state.metadata.commit)
    lines = [
        (number, run, bool(is_run), date.fromisoformat(day), datetime.fromisoformat(at).astimezone(UTC), decisions)
        for number, run, is_run, day, at, decisions in rows
    ]
    return pl.DataFrame(lines, _COMMITS, orient="row")


def find_commit(state: StoreState, day: date | None, run: int | None) -> int:
    """Return the commit with which a day or a run ended. A run that failed left the store as it found it."""
    commits = read_commits(state)
    if run is not None and run > state.metadata.run:
        raise ReconError(f"The store's last finished run is {state.metadata.run}, so there is no end of run {run}.")
    found = commits.filter(
        col("day") <= day if run is None else (col("run") < run) | (col("run") == run) & col("is_run")
    )
    if found.height:
        return int(found["commit"][-1])
    asked = f"run {run}" if day is None else str(day)
    if commits.is_empty():
        raise ReconError(f"The store cannot show {asked}: no run has finished.")
    first = commits.row(0, named=True)
    begins = "was migrated after" if first["commit"] == 0 else "begins with"
    raise ReconError(f"The store cannot show {asked}: its log {begins} run {first['run']}, as of {first['day']}.")
