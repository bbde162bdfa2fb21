"""A store's tables for the sinks, at a cost that follows what has changed and not how much there is.

A database is sent the entries that have come and gone since the commit that it has. A folder keeps the matches in
parts, each named after the entries that it holds, so a part that it already has is not written again. In both, it is
the output that says how far it has got. The store remembers nothing, and so cannot be wrong about it.
"""

import dataclasses
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl
from polars import col

from recon import tuning
from recon.parallel import cached
from recon.results.exports import Ages, Changes, Export, estimate_rows, list_whole_tables
from recon.results.parts import Part
from recon.results.tables import Tables
from recon.schema import SIDE, SIDES, UNMATCHED, Side, Status
from recon.store.storage.index import LookupKeys
from recon.store.storage.schema import PAST_STATUS, SINCE, UNTIL, StoredTable
from recon.store.storage.segments import Segment
from recon.store.storage.state import StoreState
from recon.store.tables import StoreTables

_STATUSES_OF: dict[str, Sequence[Status]] = {"matches": ["matched"], "exceptions": UNMATCHED, "rejected": ["rejected"]}
_LAST_RUN = "last_run"

Scan = Callable[[Side, StoredTable], pl.LazyFrame]


def list_exports(tables: Tables, prefix: str = "") -> list[Export]:
    """Return the tables of a one-off run, or of a store that has been committed, for a database."""
    if not isinstance(tables, StoreTables):
        return list_whole_tables(tables, prefix)
    metadata, journal = tables.state.metadata, Journal(tables.state)
    blank = _select(tables.state, lambda side, status: tables.state.tables[side, status].scan([]))

    def export(name: str, key: Sequence[str], first_date: str | None = None) -> Export:
        since = {"age_days": "first_seen", "days_outstanding": first_date or ""}
        return Export(
            prefix + name,
            _list_columns(blank, name),
            partial(_read_table, tables, name),
            key,
            journal.position,
            partial(journal.find_changes, name),
            Ages(prefix + _LAST_RUN, since, never_negative=["age_days"]) if first_date else None,
            estimate_rows(tables, name),
        )

    return [
        export("matches", ["side", "row"]),
        export("exceptions", ["side", "row"], first_date="date"),
        export("cases", ["case_id"], first_date="first_date"),
        export("rejected", ["side", "row"]),
        Export.from_frame(prefix + "controls", tables.controls),
        Export.from_frame(prefix + "summary", tables.summary),
        Export.from_frame(prefix + _LAST_RUN, pl.DataFrame({"run": [metadata.run], "as_of": [metadata.day]})),
    ]


def list_match_parts(tables: StoreTables) -> list[Part]:
    """Cut the matches into parts. There is always at least one.

    A segment's file never changes, so its name, a range of it and the tombstones there say exactly what a part holds.
    """
    state = tables.state
    blank = _select(state, lambda side, status: state.tables[side, status].scan([])).table("matches")
    columns = repr(blank.collect_schema()).encode()
    parts = []
    for side in SIDES:
        for segment in state.tables[side, "matched"].segments:
            is_removed = segment.is_removed()
            for start in range(0, segment.rows, tuning.OUTPUT_PART_ROWS):
                tombstones = is_removed[start : start + tuning.OUTPUT_PART_ROWS]
                if not tombstones.all():
                    version = columns + repr(segment.file).encode() + tombstones.tobytes()
                    scan = partial(_scan_part, state, side, segment, start)
                    parts.append(Part(side, segment.first + start, version, scan))
    return parts or [Part("source", 0, columns, lambda: blank)]


def _scan_part(state: StoreState, side: Side, segment: Segment, start: int) -> pl.LazyFrame:
    def scan(its_side: Side, status: StoredTable) -> pl.LazyFrame:
        table, end = state.tables[its_side, status], min(start + tuning.OUTPUT_PART_ROWS, segment.rows)
        addresses = pl.int_range(segment.first + start, segment.first + end, eager=True).to_numpy()
        entries = segment.take(table.home, table.schema, addresses) if its_side == side else None
        return table.scan([]) if entries is None else entries.lazy()

    return _select(state, scan).table("matches")


def _read_table(tables: StoreTables, name: str) -> Iterator[pl.DataFrame]:
    """Nothing is read until the first rows are asked for."""
    yield from tables.read_cases() if name == "cases" else tables.table_to_write(name)[0].collect_batches()


def _list_columns(blank: StoreTables, name: str) -> pl.Schema:
    """A case also gets the `first_seen` of its oldest row, from which its age follows."""
    return pl.Schema({**blank.table_to_write(name)[1], **({"first_seen": pl.Date()} if name == "cases" else {})})


@dataclass(frozen=True)
class _Selection(StoreState):
    """A store of which only some entries can be scanned, so that they are presented just as all of them would be."""

    scan_selected: Scan = dataclasses.field(kw_only=True)

    def scan(self, side: Side, status: StoredTable) -> pl.LazyFrame:
        return self.scan_selected(side, status)

    def check_files(self) -> None:
        """Each file is checked as it is read."""


def _select(state: StoreState, scan: Scan) -> StoreTables:
    return StoreTables(_Selection(state.catalogue, state.metadata, state.tables, state.totals, scan_selected=scan))


class Journal:
    """Finds what has changed in a store since one of its commits.

    A position is a commit's number with its time. A store that was restored from a backup, or built anew, uses the same
    numbers again, and the time tells those commits apart.
    """

    def __init__(self, state: StoreState) -> None:
        self._state = state

    @cached
    def position(self) -> str:
        number = self._state.metadata.commit
        [(at,)] = self._state.catalogue.query("SELECT at FROM commits WHERE number = ?", number)
        return f"{number} {at}"

    def select_changed(self, position: str) -> StoreTables | None:
        """Return tables of the entries that have come or gone since a position, or None if the store never had it."""
        if (found := self._find_commit(position)) is None:
            return None
        commit, _ = found

        def scan(side: Side, status: StoredTable) -> pl.LazyFrame:
            added = self._scan_added(commit, side, status)
            removed = self._scan_removed(commit, side, [status]).select(pl.selectors.by_name(added.collect_schema()))
            return pl.concat([added, removed])

        return _select(self._state, scan)

    def find_changes(self, name: str, position: str) -> Changes | None:
        state = self._state
        if (found := self._find_commit(position)) is None:
            return None
        commit, decisions = found
        if name == "cases":
            return self._find_changed_cases(commit, decisions)
        added = _select(state, partial(self._scan_added, commit))
        removed = [
            self._scan_removed(commit, side, _STATUSES_OF[name]).select(pl.lit(side, SIDE).alias("side"), "row")
            for side in SIDES
        ]
        rows = sum(state.count_rows(side, _STATUSES_OF[name]) for side in SIDES)
        return Changes(pl.concat(removed).collect(), _read_table(added, name), rows)

    def _find_commit(self, position: str) -> tuple[int, int] | None:
        """Return the commit's number, and how many decisions had been made by its end."""
        statement = "SELECT number, decisions FROM commits WHERE number = ? AND at = ? AND number <= ?"
        number, _, at = position.partition(" ")
        found = self._state.catalogue.query(statement, number, at, self._state.metadata.commit)
        return (found[0][0], found[0][1]) if found else None

    def _find_changed_cases(self, commit: int, decisions: int) -> Changes:
        """A case is sent again if it has gained or lost an entry, or if a decision names it."""
        state = self._state
        entries = [self._scan_removed(commit, side, UNMATCHED) for side in SIDES]
        entries += [self._scan_added(commit, side, status) for side in SIDES for status in UNMATCHED]
        log = state.catalogue.query("SELECT entry FROM decisions WHERE decision > ?", decisions)
        named = pl.LazyFrame({"case_id": [json.loads(entry).get("case_id") for (entry,) in log]}, {"case_id": pl.Int64})
        cases = pl.concat([named, *(it.select("case_id") for it in entries)]).drop_nulls().unique().collect()
        keys = LookupKeys(cases["case_id"])
        rows = _select(state, lambda side, status: state.tables[side, status].find(keys).lazy())
        return Changes(cases, _read_table(rows, "cases"))

    def _scan_added(self, commit: int, side: Side, status: StoredTable) -> pl.LazyFrame:
        return self._state.tables[side, status].scan_added_after(commit)

    def _scan_removed(self, commit: int, side: Side, statuses: Sequence[StoredTable]) -> pl.LazyFrame:
        """Return the entries that some tables had at the commit, and have lost since."""
        past = self._state.tables[side, "past"]
        entries = past.scan([it for it in past.segments if it.bounds_of(UNTIL)[1] > commit])
        return entries.filter(col(UNTIL) > commit, col(SINCE).fill_null(0) <= commit, col(PAST_STATUS).is_in(statuses))
