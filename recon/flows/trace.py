"""The trace: how far the money of each row of the first feed has come.

A **stop** is a place where money can stand. The work goes backwards from the last leg: a row that is unmatched there
is a stop; a match of the leg before takes on the earliest stop of its target rows, and hands it to its source rows.

    ledger     captured     processor      paid_out       bank     reached     stopped_at
    order 1 -- match ------ charge 1  ---- match -------- credit   bank
    order 2 -- match ------ charge 2  ---- case 6                  processor   paid_out
    order 3 -- match ---+-- charge 3a ---- match -------- credit   processor   paid_out
                        +-- charge 3b ---- case 6
    order 4 -- case 8                                              ledger      captured

A match of the last leg whose money has gone back (`returns.py`) stands at the case of that return.
Rows and matches are numbered densely, so each one's stop is looked up in an array, and no large table is joined.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray
from polars import col

from recon.flows.links import Link
from recon.flows.route import Route
from recon.results.tables import Tables
from recon.schema import Dtypes

ROW_COLUMNS = ("id", "row", "reference", "amount", "currency", "date")  # The trace has these of the first feed.

# Where a row's money is in several places, the trace gives the one in the earliest leg, and there the first of these.
#
# | `status`                  | The money                                                         |
# | ------------------------- | ----------------------------------------------------------------- |
# | `open`, `pending`         | is in a case                                                      |
# | `rejected`                | is in a row that the leg could not read                           |
# | `written_off`, `accepted` | is in a case that a person has closed                             |
# | `filtered`                | is in a row that the leg's filter leaves out                      |
# | `reversed`                | was matched within one feed, so that none of it has to go further |
# | `arrived`                 | has reached the last feed                                         |
STATUSES = ("open", "pending", "rejected", "written_off", "accepted", "filtered", "reversed", "arrived")
STOP_COLUMNS: Dtypes = {
    **dict.fromkeys(("reached", "stopped_at"), pl.String()),
    "case_id": pl.Int64(),
    **dict.fromkeys(("case_type", "status"), pl.String()),
    "since": pl.Date(),  # The date of the row that the money stands in.
}

Numbers = NDArray[np.integer]
_UNSET = np.iinfo(np.int32).max


class _StopsByNumber:
    """The earliest stop of each row, or of each match, as its index among the stops."""

    def __init__(self, default: int) -> None:
        self._default, self._stops = default, np.full(1, _UNSET, np.int32)  # The last entry is never set.

    def set(self, numbers: Numbers, stops: Numbers | int) -> None:
        self._make_room(numbers)
        self._stops[numbers] = stops

    def keep_earliest(self, numbers: Numbers, stops: Numbers) -> None:
        self._make_room(numbers)
        np.minimum.at(self._stops, numbers, stops)

    def get(self, numbers: Numbers) -> Numbers:
        stops = self._stops.take(numbers, mode="clip")
        stops[stops == _UNSET] = self._default
        return stops

    def _make_room(self, numbers: Numbers) -> None:
        missing = int(numbers.max(initial=-1)) + 2 - len(self._stops)
        if missing > 0:
            self._stops = np.pad(self._stops, (0, max(missing, len(self._stops) // 4)), constant_values=_UNSET)


def build_trace(route: Route, legs: Sequence[Tables], links: Sequence[Link], returns: pl.DataFrame) -> pl.LazyFrame:
    """Return the trace, with its text as codes. The stops are found now, and the first feed's rows are read later."""
    unmatched = [_list_unmatched(tables) for tables in legs]
    unmatched[-1] = pl.concat([unmatched[-1], returns], how="diagonal_relaxed")
    unmatched = [_sort_most_pressing_first(rows) for rows in unmatched]
    stops, firsts = _list_stops(route, unmatched)
    arrived = stops.height - 1

    by_row: _StopsByNumber | None = None  # Those of the source rows of the leg after the one at hand.
    for number, tables in reversed(list(enumerate(legs))):
        by_match = _StopsByNumber(default=arrived - len(legs) + number)  # Without a target row, it is a reversal.
        if by_row is not None:
            _carry_back(by_row, links[number], filtered=firsts[number + 2] - 1)
        for rows in tables.evaluate(_select_matched(tables, "target")):
            if by_row is None:
                by_match.set(rows["match_id"].to_numpy(), arrived)
            else:
                by_match.keep_earliest(rows["match_id"].to_numpy(), by_row.get(rows["row"].to_numpy()))

        by_row = _StopsByNumber(default=firsts[number + 1] - 1)  # A row that the leg lacks was filtered out.
        own = unmatched[number].with_columns(stop=pl.int_range(pl.len(), dtype=pl.Int32) + firsts[number])
        by_row.set(*own.select("row", "stop").drop_nulls().to_numpy().T)
        by_match.keep_earliest(*own.select("match_id", "stop").drop_nulls().to_numpy().T)
        if number:
            for rows in tables.evaluate(_select_matched(tables, "source")):
                by_row.set(rows["row"].to_numpy(), by_match.get(rows["match_id"].to_numpy()))

    assert by_row is not None
    parts = [("exceptions", "row", by_row), ("rejected", "row", by_row), ("matches", "match_id", by_match)]
    return pl.concat(_add_stops(legs[0], *part, stops) for part in parts)


def _list_unmatched(tables: Tables) -> pl.DataFrame:
    """Return the source rows that a leg has not matched."""
    columns = ["side", "row", "date", "case_id", "case_type", *(["status"] if tables.has_statuses else [])]
    cases = tables.table("exceptions", columns)
    cases = cases if tables.has_statuses else cases.with_columns(status=pl.lit("open"))
    rejected = tables.table("rejected", columns[:3]).with_columns(status=pl.lit("rejected"))
    rows = pl.concat([cases, rejected], how="diagonal").filter(side="source").drop("side").rename({"date": "since"})
    return rows.with_columns(col("case_type").cast(pl.String), match_id=pl.lit(None, pl.Int64)).collect()


def _sort_most_pressing_first(stops: pl.DataFrame) -> pl.DataFrame:
    return stops.with_columns(col("status").cast(pl.Enum(STATUSES))).sort("status", "case_id", "since", "row")


def _list_stops(route: Route, unmatched: Sequence[pl.DataFrame]) -> tuple[pl.DataFrame, list[int]]:
    """Return all stops in order, and the index of each leg's first, followed by the end of the last leg's.

    Each leg has a stop for each unmatched row or return, and then one for the rows that it filters out. After those
    come one for each leg's reversals, and last of all the arrival.
    """

    def make(status: str, reached: str, stopped_at: str | None = None) -> pl.DataFrame:
        values = {"status": [status], "reached": [reached], "stopped_at": [stopped_at]}
        return pl.DataFrame(values, {"status": pl.Enum(STATUSES), "reached": pl.String, "stopped_at": pl.String})

    parts, firsts = [], [0]
    for feed, leg, rows in zip(route.feeds, route.legs, unmatched, strict=False):
        parts += [rows.drop("row", "match_id").with_columns(reached=pl.lit(feed), stopped_at=pl.lit(leg))]
        parts += [make("filtered", feed, leg)]
        firsts.append(firsts[-1] + rows.height + 1)
    parts += [*(make("reversed", feed) for feed in route.feeds[:-1]), make("arrived", route.feeds[-1])]
    stops = pl.concat(parts, how="diagonal", rechunk=True)
    names = {"reached": route.feeds, "stopped_at": route.legs, "case_type": stops["case_type"].drop_nulls().unique()}
    return stops.cast({name: pl.Enum(values) for name, values in names.items()}).select(*STOP_COLUMNS), firsts


def _select_matched(tables: Tables, side: str) -> pl.LazyFrame:
    return tables.table("matches", ["side", "row", "match_id"]).filter(side=side).drop("side")


def _carry_back(by_row: _StopsByNumber, link: Link, filtered: int) -> None:
    """Turn stops by a middle feed's rows in its later leg into stops by its rows in the earlier one."""
    linked = link.moved.drop_nulls()
    stops = by_row.get(linked["later"].to_numpy())
    by_row.set(link.moved["earlier"].drop_nulls().to_numpy(), filtered)
    by_row.set(linked["earlier"].to_numpy(), stops)


def _add_stops(tables: Tables, name: str, number: str, found: _StopsByNumber, stops: pl.DataFrame) -> pl.LazyFrame:
    """Give the source rows of one of the first leg's tables the stops that were found for their `number`."""

    def look_up(numbers: pl.Series) -> pl.Series:
        return stops[found.get(numbers.to_numpy())].to_struct()

    rows = tables.table(name, list(dict.fromkeys(["side", *ROW_COLUMNS, number])))  # type: ignore[arg-type]
    stop = col(number).map_batches(look_up, pl.Struct(stops.schema), is_elementwise=True)
    return rows.filter(side="source").select(*ROW_COLUMNS, recon_stop=stop).unnest("recon_stop")
