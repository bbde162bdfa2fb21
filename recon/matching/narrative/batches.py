"""Totals the rows of one side that stand together, and looks each total up among the rows of the other side.

That finds the groups whose hub has no text to lead to its members.
"""

from typing import NamedTuple

import numpy as np

from recon.batch.arrays import Ints, Mask, ranges, run_numbers, run_starts, sort_order
from recon.matching.narrative.books import Books
from recon.matching.narrative.compete import Doubles
from recon.matching.narrative.differences import Deduction
from recon.matching.narrative.habits import Tally
from recon.matching.narrative.text import mix
from recon.matching.range_search import Boxes, Points, RangeSearch
from recon.parallel import parallel_map

MAX_GROUP_ROWS = 10_000
MAX_NEAR_SHARE = 0.05
RUN_BITS = -3.0  # One group in eight is taken to be a run.
_MAX_ROWS_OF_A_PARTY = 8
_MAX_DAYS_OFF = 10  # So far from the usual lags, a total is looked for.
_MAX_HUBS_PER_TOTAL = 32


class Sets(NamedTuple):
    """Hubs, each with some rows of the other side."""

    hub: Ints
    size: Ints
    members: Ints  # Of all sets, end to end.
    choice: Doubles

    @classmethod
    def concat(cls, parts: list["Sets"]) -> "Sets":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def gather_days(books: Books, rows: Ints, lag: int, deductions: list[Deduction]) -> list[Sets]:
    """Total each side's rows by day, and by day and text. Rows that are worded alike may be paid less a fee."""
    line, place = np.nonzero(books.words.tokens.take(rows, axis=0))
    keys: list[tuple[Ints, Ints | Mask, float, Deduction | None]] = [
        (rows, np.zeros(len(rows), np.int64), 0, None),
        (rows, books.amount.take(rows) < 0, 0, None),
        (rows, books.wording.take(rows) >> 40, MAX_NEAR_SHARE, None),
        (rows.take(line), books.words.tokens[rows.take(line), place], 0, None),
    ]
    sources = rows[rows < books.source_rows]
    keys += [(sources, books.lead.take(sources), 0, deduction) for deduction in deductions]
    hubs = _index_hubs(books, rows)

    def gather(row: Ints, key: Ints | Mask, leeway: float, deduction: Deduction | None) -> Sets:
        columns: list[Ints | Mask] = [row >= books.source_rows, books.scope.take(row), books.day.take(row), key]
        order = sort_order(*columns)
        row, starts = row.take(order), np.flatnonzero(run_starts(*(column.take(order) for column in columns)))
        total, size = np.add.reduceat(books.amount.take(row), starts), np.diff(starts, append=len(row))
        # Two rows that make a total exactly are found in the hub's pool.
        is_group = (size >= (2 if deduction else 3)) & (size <= MAX_GROUP_ROWS)
        starts, size, total, first = starts[is_group], size[is_group], total[is_group], row.take(starts[is_group])

        reach = (np.abs(total) * leeway).astype(np.int64)
        if deduction:  # The fee was rounded to a cent.
            total, reach = deduction.apply(total), reach + books.cent
        found, hub = _find_hubs(books, hubs, first, (lag, lag), total - reach, total + reach)
        starts, size = starts.take(found), size.take(found)
        # There are fewer such days to choose from than rows.
        return Sets(rows.take(hub), size, row.take(ranges(starts, size)), np.log2(size))

    return parallel_map(lambda it: gather(*it), keys, rows=len(rows))


def gather_parties(books: Books, rows: Ints, tally: Tally) -> list[Sets]:
    """Find the rows of one party that follow one another, and add up to a row that names no party and cites nothing."""
    silent = rows[~books.words.names_a_party.take(rows) & ~books.numbers.is_cited.take(rows)]
    row = rows[books.has_name.take(rows)]
    if not len(silent) or not len(row):
        return []
    # A party is known by its rarest token, or by its lead if the other side never names it.
    party = np.where(books.words.names_a_party.take(row), -books.words.tokens[row, 0], books.lead.take(row))
    columns: list[Ints | Mask] = [row >= books.source_rows, books.scope.take(row), party]
    order = sort_order(*columns, row)
    row, party = row.take(order), run_numbers(run_starts(*(column.take(order) for column in columns)))
    sum_before = np.insert(np.cumsum(books.amount.take(row)), 0, 0)  # It may wrap, but differences are right.

    most = np.minimum(np.cumsum(np.bincount(party)).take(party) - np.arange(len(row)), _MAX_ROWS_OF_A_PARTY)
    start, size = np.repeat(np.arange(len(row)), most - 1), ranges(np.full(len(row), 2), most - 1)
    total = sum_before.take(start + size) - sum_before.take(start)
    # Where a party has an amount twice, only their order would speak for the one that is in the run.
    price = mix(party) + books.amount.take(row).view(np.uint64)
    _, same, count = np.unique(price, return_inverse=True, return_counts=True)
    repeats_before = np.insert(np.cumsum(count.take(same) > 1), 0, 0)
    is_known = np.isin(total, books.amount.take(silent)) & (repeats_before[start + size] == repeats_before[start])
    start, size, total = start[is_known], size[is_known], total[is_known]
    lags = tally.find_lag(0.02), tally.find_lag(0.98)
    found, hub = _find_hubs(books, _index_hubs(books, silent), row.take(start + size - 1), lags, total, total)
    start, size = start.take(found), size.take(found)
    return [Sets(silent.take(hub), size, row.take(ranges(start, size)), np.full(len(size), RUN_BITS))]


def _index_hubs(books: Books, rows: Ints) -> Points:
    side = 2 * books.scope.take(rows) + (rows >= books.source_rows)
    return Points([side], books.day.take(rows), books.amount.take(rows))


def _find_hubs(
    books: Books, hubs: Points, member: Ints, lags: tuple[int, int], lowest: Ints, highest: Ints
) -> tuple[Ints, Ints]:
    """List each total, known by one `member`, beside the hubs of the other side that have its day and amount."""
    is_source, day = member < books.source_rows, books.day.take(member)
    earliest = day + np.where(is_source, lags[0], -lags[1]) - _MAX_DAYS_OFF
    latest = day + np.where(is_source, lags[1], -lags[0]) + _MAX_DAYS_OFF
    boxes = Boxes([2 * books.scope.take(member) + is_source], earliest, latest, lowest, highest)
    search = RangeSearch.locate(hubs, boxes, _MAX_DAYS_OFF + (lags[1] - lags[0] + 1) // 2)
    return search.list_points(search.count() <= _MAX_HUBS_PER_TOTAL)
