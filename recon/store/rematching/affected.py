"""Finds the stored rows that a night can affect. An automatic match is **provisional**: the rules decide it again.

What keyed rules make of a key depends on its rows alone. So putting all rows of each touched key through the engine
leaves the store as one full run would, in whatever order the rows have come.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import polars as pl
from polars import col

from recon.engine.settings import Settings
from recon.matching.rule import Rule
from recon.parallel import parallel_map
from recon.schema import DECIDED, SIDES, UNDECIDED, Side
from recon.store.storage.index import LookupKeys, keep_shared
from recon.store.storage.ranges import Ranges
from recon.store.storage.schema import StoredTable
from recon.store.storage.segments import IS_BEYOND_REACH
from recon.store.storage.state import StoreState

BySide = Mapping[Side, pl.DataFrame]

# A busy key's matches are provisional for so many days before a row that changes, beyond the rules' widest window.
REACH_DAYS = 62
MAX_WINDOW_DAYS = 366  # For that, and for rules that cross keys, a wider window counts as this.


@dataclass(frozen=True, kw_only=True)
class RematchRequest:
    """What has happened to a store's rows, and so what has to be looked at again.

    Args:
        arrivals: Rows that need a place: new, corrected, or freed by a decision.
        leaving: Entries that give up their place. A match or a decided case that loses one frees its other rows.
        keys: Further keys to look at again.
        cases: Further cases to look at again.
        matches: Further automatic matches to look at again.
        days: The dates of further rows that have changed.
        taken_case_ids: The ids of decided cases that stand again, which no undecided case may keep.
        everything: Look at all undecided rows, as new rules call for.
        reopens_grace: Rows that are open may be pending again, because the store's day was a slip.
        new_from: For each side, the first row number that no match or case can have been named after.
        rules: The rules to run now, where that is not all of them. Other rules' matches stay.
        mode: A `run` works out which rows are pending. One `partition` of a large load leaves all new leftovers
            pending, because more rules follow. A `decision` leaves statuses alone, and the rules to the next run.
    """

    arrivals: BySide = field(default_factory=dict)
    leaving: BySide = field(default_factory=dict)
    keys: Sequence[pl.Series] = ()
    cases: Sequence[pl.Series] = ()
    matches: Sequence[pl.Series] = ()
    days: Sequence[pl.Series] = ()
    taken_case_ids: Sequence[int] = ()
    everything: bool = False
    reopens_grace: bool = False
    new_from: Mapping[Side, int] | None = None
    rules: Sequence[Rule] | None = None
    mode: Literal["run", "partition", "decision"] = "run"


@dataclass(frozen=True)
class Affected:
    """Stored entries, in whole keys, cases and matches."""

    entries: BySide  # These go through the engine again, or leave.
    history: BySide  # The other matched entries of their keys, which only classification sees.


def find_affected(state: StoreState, settings: Settings, request: RematchRequest) -> Affected:
    """Follow keys to their matches and cases, and those to their keys, until nothing more turns up."""
    changed = pl.concat(
        [pl.DataFrame(schema={"key": pl.String, "date": pl.Date})]
        + [rows.select("key", "date") for rows in (*request.arrivals.values(), *request.leaving.values())]
    )
    search = _Search(state, settings, request)
    keys, cases = _concat("key", pl.String, request.keys), _concat("case_id", pl.Int64, request.cases)
    matches = _concat("match_id", pl.Int64, request.matches)
    for rows in request.leaving.values():
        rows = pl.concat([rows, pl.DataFrame(schema={"case_id": pl.Int64, "match_id": pl.Int64})], how="diagonal")
        cases, matches = (pl.concat([it, rows[it.name]]) for it in (cases, matches))
        search.take_decided_cases(rows.filter(col("status").is_in(DECIDED))["case_id"])

    is_quiet = not (changed.height or any(len(it) for it in (keys, cases, matches, *request.days)))
    if request.everything or (settings.first_crossing_rule is not None and not is_quiet):
        search.take_all_undecided()
        search.take_crossing_matches(pl.concat([changed["date"], *request.days]))
    search.take_keys(pl.concat([changed, keys.to_frame()], how="diagonal"))
    search.take_cases(cases)
    search.take_matches(matches)
    search.follow()
    return search.result()


def widest_window(rules: Sequence[Rule]) -> int:
    """Return in ordinary days how far apart the rules let rows be. Business days get room for days off."""
    gaps = [(max(-rule.window.earliest, rule.window.latest), rule.window.calendar is not None) for rule in rules]
    return min(
        max((2 * gap + 14 if in_business_days else gap for gap, in_business_days in gaps), default=0), MAX_WINDOW_DAYS
    )


class _Search:
    """The entries found so far, and the values that have been looked up."""

    def __init__(self, state: StoreState, settings: Settings, request: RematchRequest) -> None:
        self._state, self._settings, self._request = state, settings, request
        self._asked: dict[str, list[pl.Series]] = {"key": [], "match_id": [], "case_id": []}
        self._has_all_undecided = False
        self._entries: dict[Side, list[pl.DataFrame]] = {side: [] for side in SIDES}
        self._history: dict[Side, list[pl.DataFrame]] = {side: [] for side in SIDES}
        self._unfollowed: list[pl.DataFrame] = []
        self._take(LookupKeys(pl.Series("id", [], pl.Null)), [*UNDECIDED, "matched"])  # This gives the columns.

    def take_matches(self, ids: pl.Series) -> None:
        self._asked["match_id"].append(ids)
        self._take(LookupKeys(ids), ["matched"])

    def take_cases(self, ids: pl.Series) -> None:
        self._asked["case_id"].append(ids)
        if not self._has_all_undecided:
            self._take(LookupKeys(ids), UNDECIDED)

    def take_decided_cases(self, ids: pl.Series) -> None:
        self._take(LookupKeys(ids), DECIDED)

    def take_keys(self, rows: pl.DataFrame) -> None:
        """Take the undecided and provisional entries of some rows' keys. Rows without a date count as today's."""
        reach = REACH_DAYS + widest_window(self._settings.rules)
        first_days = rows["date"].fill_null(self._state.metadata.day).to_physical() - reach
        keys = LookupKeys(rows["key"], first_days)
        self._asked["key"].append(keys.values)
        is_provisional = self._state.metadata.is_provisional & ~col(IS_BEYOND_REACH).fill_null(False)
        if self._request.mode != "run":
            is_provisional &= col("rule").cast(pl.String).is_in([rule.name for rule in self._settings.rules])

        def find(side: Side) -> pl.DataFrame:
            matched = self._state.find(side, ["matched"], keys)
            return pl.concat([matched, pl.DataFrame(schema={IS_BEYOND_REACH: pl.Boolean})], how="diagonal")

        for side, matched in zip(SIDES, parallel_map(find, SIDES), strict=True):
            self._add(side, matched.filter(is_provisional).drop(IS_BEYOND_REACH))
            self._history[side].append(matched.filter(~is_provisional))
        if not self._has_all_undecided:
            self._take(keys, UNDECIDED)

    def take_all_undecided(self) -> None:
        for side in SIDES:
            self._add(side, self._state.read(side, UNDECIDED))
        self._has_all_undecided = True

    def take_crossing_matches(self, dates: pl.Series) -> None:
        """Take the matches near some dates that were made by the first rule that crosses keys, or by a later one."""
        rules = self._settings.rules[len(self._settings.keyed_rules) :]
        days, window = dates.drop_nulls().unique().to_physical().to_numpy(), widest_window(rules)
        if rules and len(days):
            is_theirs = col("rule").cast(pl.String).is_in([rule.name for rule in rules])
            is_theirs &= self._state.metadata.is_provisional
            near = ("date", Ranges.of(days - window, days + window))
            for side in SIDES:
                self._add(side, self._state.search(side, ["matched"], is_theirs, near))

    def follow(self) -> None:
        while self._unfollowed:
            found, self._unfollowed = pl.concat(self._unfollowed, how="diagonal"), []
            keys = self._not_yet_asked(found, "key")
            if len(keys):
                self.take_keys(keys.to_frame().with_columns(date=pl.lit(None, pl.Date)))
            self.take_matches(self._not_yet_asked(found, "match_id"))
            if not self._settings.rules:  # Keyed rules make a case of each key. Without any, links must be followed.
                self.take_cases(self._not_yet_asked(found, "case_id"))

    def result(self) -> Affected:
        entries = {
            side: pl.concat(parts, how="diagonal").unique("row", keep="first") for side, parts in self._entries.items()
        }
        history = {side: pl.concat(self._history[side]).join(entries[side], on="row", how="anti") for side in SIDES}
        return Affected(entries, history)

    def _take(self, values: LookupKeys, statuses: Sequence[StoredTable]) -> None:
        by_side = parallel_map(lambda side: self._state.find(side, statuses, values), SIDES)
        for side, found in zip(SIDES, by_side, strict=True):
            self._add(side, found)

    def _add(self, side: Side, found: pl.DataFrame) -> None:
        self._entries[side].append(found)
        if found.height:
            self._unfollowed.append(found.select(pl.selectors.by_name("key", "match_id", "case_id", require_all=False)))

    def _not_yet_asked(self, found: pl.DataFrame, column: str) -> pl.Series:
        if column not in found:
            return pl.Series(column, [], pl.Int64)
        values = found[column].drop_nulls().unique()
        for asked in self._asked[column]:
            values = values.filter(~values.is_in(keep_shared(asked, values).implode()))
        return values


def _concat(name: str, dtype: type[pl.DataType], parts: Sequence[pl.Series]) -> pl.Series:
    return pl.concat([pl.Series(name, [], dtype), *parts])
