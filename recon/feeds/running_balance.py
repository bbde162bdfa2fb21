"""Follows a running balance through the rows of each file, a chunk at a time.

Each balance and the one before it form a link, which holds if the rows between them explain the difference.

    amount    balance    link
    100.00   1,100.00
    -40.00                        Only a day's last line need have a balance.
     -5.00   1,055.00    holds
      9.00      64.00    broken   Stated 64.00, found 1,064.00: lines are missing.

A file may list its newest line first, and the balance of a card or a ledger may fall with a credit. It may hold several
accounts. So each of these readings is followed, and the one under which most links hold is the file's.
"""

import copy
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recon import tuning
from recon.connectors.base import Chunk
from recon.feeds.courses import MAX_ACCOUNTS, NO_DAY, Break, Course, Numbers, mend_order, split_accounts
from recon.parallel import cached

MAX_BREAKS = 100_000  # So many broken links of an account are kept. The others are only counted.
MAX_LINES_KEPT = 1_000_000  # In a longer file, accounts are told apart only by a column.

_INDEX = "index of the row"


class _Reading(NamedTuple):
    is_newest_first: bool
    sign: int  # -1 where money in lowers the balance.


_READINGS = [_Reading(order, sign) for sign in (1, -1) for order in (False, True)]


class _Rows(NamedTuple):
    amount: Numbers
    booked: Numbers  # The same, but 0 for rows that fail the filter and have no balance, such as pending ones.
    balance: Numbers
    has_balance: NDArray[np.bool_]
    day: NDArray[np.int32]
    is_filtered: NDArray[np.bool_]  # Such a row may leave the balance as it was, as a declined payment does.


def _take(rows: _Rows, index: slice | NDArray[np.integer]) -> _Rows:
    taken = _Rows._make(it[index] for it in rows)
    return taken._replace(booked=taken.amount) if rows.booked is rows.amount else taken


class _Chain:
    """One account's links, under every reading."""

    def __init__(self, account: tuple[Any, ...]) -> None:
        self.account = account
        self._totals = np.zeros(2, np.int64)  # Of `amount` and of `booked`.
        # For the first and the last line that has a balance: that, the day, and the totals before and after the line.
        self._first: Numbers | None = None
        self._last: list[NDArray[Any]] = []
        self._last_line: Callable[[], int] = int
        self._last_is_filtered = np.zeros(0, bool)
        self._links = self._moving = 0
        self._holding = [0] * len(_READINGS)
        self._breaks: list[list[Numbers]] = [[] for _ in _READINGS]
        self._days = (np.iinfo(np.int32).max, NO_DAY)

    @property
    def most_holding(self) -> int:
        """How many links hold under the best reading."""
        return max(self._holding)

    @property
    def is_unbroken(self) -> bool:
        return self.most_holding == self._links

    def add(self, rows: _Rows, number_lines: Callable[[], Numbers]) -> None:
        known_days = rows.day if rows.day.min() > NO_DAY else rows.day[rows.day > NO_DAY]
        self._days = (int(known_days.min(initial=self._days[0])), int(known_days.max(initial=self._days[1])))
        at = slice(None) if rows.has_balance.all() else np.flatnonzero(rows.has_balance)
        if (
            isinstance(at, slice)
            and len(rows.amount) > tuning.UNBROKEN_FROM_LINKS
            and self._add_unbroken(rows, number_lines)
        ):
            return
        columns: list[NDArray[Any]] = [rows.balance[at], rows.day[at]]
        for number, amounts in enumerate([rows.amount] if rows.booked is rows.amount else [rows.amount, rows.booked]):
            after = np.cumsum(amounts)
            after += self._totals[number]
            self._totals[number] = after[-1]
            columns += [(after - amounts)[at], after[at]]
        if not len(columns[0]):
            return
        if self._first is None:
            self._first = np.array([column[0] for column in columns])
        else:
            columns = [np.concatenate(pair) for pair in zip(self._last, columns, strict=True)]
        last_line = [self._last_line] if self._last else []
        is_filtered = np.r_[self._last_is_filtered, rows.is_filtered[at]]
        self._check_links(
            columns, is_filtered, lambda: np.r_[[it() for it in last_line], number_lines()[at]].astype(np.int64)
        )
        self._last_is_filtered = is_filtered[-1:].copy()
        self._last = [column[-1:].copy() for column in columns]
        self._last_line = lambda: int(number_lines()[at][-1])

    def _add_unbroken(self, rows: _Rows, number_lines: Callable[[], Numbers]) -> bool:
        """Take the short way through many rows that all have a balance, if one reading holds for all of them."""
        if (reading := _find_unbroken_reading(rows)) is None:
            return False
        links, moving = len(rows.amount) - 1, int(np.count_nonzero(rows.balance[1:] != rows.balance[:-1]))
        self.add(_take(rows, slice(1)), lambda: number_lines()[:1])
        self._links, self._moving = self._links + links, self._moving + moving
        self._holding[_READINGS.index(reading)] += links
        self._totals += rows.amount[1:].sum()
        totals = [np.array([it]) for total in self._totals for it in (total - rows.amount[-1], total)]
        self._last = [rows.balance[-1:].copy(), rows.day[-1:].copy(), *totals[: len(self._last) - 2]]
        self._last_line, self._last_is_filtered = lambda: int(number_lines()[-1]), rows.is_filtered[-1:].copy()
        return True

    def let_go(self) -> None:
        """Look up the last line's number now, so that its chunk need not be kept."""
        line = self._last_line()
        self._last_line = lambda: line

    def _check_links(
        self, columns: list[NDArray[Any]], is_filtered: NDArray[np.bool_], number_lines: Callable[[], Numbers]
    ) -> None:
        balance, day, before, after = columns[:4]
        rise, flows = np.diff(balance), (np.diff(after), np.diff(before))
        booked = (np.diff(columns[5]), np.diff(columns[4])) if len(columns) > 4 else flows
        moves, holds = (rise, -rise), []
        for reading in _READINGS:
            move, order = moves[reading.is_newest_first != (reading.sign < 0)], reading.is_newest_first
            holds.append(move == flows[order] if booked is flows else (move == flows[order]) | (move == booked[order]))
            if booked is not flows:
                holds[-1] |= (rise == 0) & (is_filtered[:-1] if order else is_filtered[1:])
        counts = [int(np.count_nonzero(it)) for it in holds]
        self._moving += int(np.count_nonzero(np.logical_or.reduce(holds) & (rise != 0)))
        broken = [self._links - count for count in self._holding]
        self._links += len(rise)
        self._holding = [sum(pair) for pair in zip(self._holding, counts, strict=True)]
        # Numbering lines takes time, so it is not done for readings that are plainly wrong.
        is_settled = (max(counts) if len(rise) > tuning.UNBROKEN_FROM_LINKS else min(counts)) == len(rise)
        lines = np.zeros(len(balance), np.int64) if is_settled else number_lines()
        for number, reading in enumerate(_READINGS):
            if counts[number] < len(rise) and broken[number] < MAX_BREAKS:
                link = np.flatnonzero(~holds[number])[: MAX_BREAKS - broken[number]]
                later, earlier = (link, link + 1) if reading.is_newest_first else (link + 1, link)
                found = balance[earlier] + reading.sign * flows[reading.is_newest_first][link]
                parts = (lines[later], balance[later], found, balance[earlier], day[later], day[earlier])
                self._breaks[number].append(np.stack(parts, axis=1))

    def settle(self) -> Course | None:
        if self._first is None:
            return None
        is_newest_first = bool(self._first[1] > self._last[1][0])
        ranks = [
            (count, it.is_newest_first == is_newest_first) for count, it in zip(self._holding, _READINGS, strict=True)
        ]
        numbers = sorted(range(len(ranks)), key=ranks.__getitem__, reverse=True)
        best = self._follow(numbers[0])
        if best.holding < best.links:
            mended = (mend_order(self._follow(number)) for number in numbers if self._may_be_mended(number))
            return next(filter(None, mended), best)
        return best

    def _may_be_mended(self, number: int) -> bool:
        """Whether the unbroken pieces start where others end, but for the opening and the closing balance.

        This takes far less time than listing a reading's breaks, of which a wrong reading has one on every line.
        """
        if not self._breaks[number]:
            return True
        _, stated, found, before, *_ = np.concatenate(self._breaks[number]).T
        return len(np.setdiff1d(stated - (found - before), before)) <= 2

    def _follow(self, number: int) -> Course:
        assert self._first is not None
        (is_newest_first, sign), total = _READINGS[number], int(self._totals[int(len(self._last) > 4)])
        first, last = self._first.tolist(), [int(column[0]) for column in self._last]
        if is_newest_first:
            opening, closing = last[0] - sign * (total - last[-2]), first[0] + sign * first[-2]
        else:
            opening, closing = first[0] - sign * first[-1], last[0] + sign * (total - last[-1])
        breaks = [Break(*row) for part in self._breaks[number] for row in part.tolist()]
        counts = (self._links, self._holding[number], self._moving)
        return Course(
            self.account, *counts, breaks[::-1] if is_newest_first else breaks, sign, opening, closing, *self._days
        )


def _find_unbroken_reading(rows: _Rows) -> _Reading | None:
    """Find a reading under which all links hold, among rows that all have a balance. The days settle a tie."""
    rise, seems_newest_first = rows.balance[1:] - rows.balance[:-1], rows.day[0] > rows.day[-1]
    for reading in sorted(_READINGS, key=lambda it: it.is_newest_first != bool(seems_newest_first)):
        flow, sign = (rows.amount[:-1], -reading.sign) if reading.is_newest_first else (rows.amount[1:], reading.sign)
        if int(rise[0]) * sign == flow[0] and ((rise if sign > 0 else -rise) == flow).all():
            return reading
    return None


def _follow_unbroken(account: tuple[Any, ...], rows: _Rows) -> Course | None:
    """Follow a whole file at once, if it has a day and a balance on every line and no break. Most files do."""
    links, days = len(rows.amount) - 1, (int(rows.day.min()), int(rows.day.max()))
    if not (links and days[0] > NO_DAY and rows.has_balance.all() and (reading := _find_unbroken_reading(rows))):
        return None
    first, last = (-1, 0) if reading.is_newest_first else (0, -1)
    opening = int(rows.balance[first]) - reading.sign * int(rows.amount[first])
    moving = int(np.count_nonzero(rows.balance[1:] != rows.balance[:-1]))
    return Course(account, links, links, moving, [], reading.sign, opening, int(rows.balance[last]), *days)


class RunningBalances:
    """The chains of a feed: for each file, one through all its rows and one for each account."""

    def __init__(self) -> None:
        self._file: str | None = None
        self._whole: _Chain | None = None
        self._accounts: dict[tuple[Any, ...], _Chain] | None = {}  # None once there are too many.
        self._settled: dict[str, list[Course]] = {}
        self._kept: list[_Rows] = []  # The rows of the file, unless they are too many.
        self._rows = 0

    def add(self, chunk: Chunk, rows: pl.DataFrame, accounts: pl.DataFrame) -> None:
        """`rows` have `amount`, `balance` and `date`, and under a filter `is_filtered`.

        `accounts` are the columns that may tell them apart.
        """
        for chain in (self._whole, *(self._accounts or {}).values()):
            if chain is not None:
                chain.let_go()
        amount, has_balance = to_array(rows["amount"], 0), rows["balance"].is_not_null().to_numpy()
        has_filter = "is_filtered" in rows.columns
        is_filtered = rows["is_filtered"].to_numpy() if has_filter else np.zeros(rows.height, bool)
        arrays = _Rows(
            amount,
            np.where(is_filtered & ~has_balance, 0, amount) if has_filter else amount,
            to_array(rows["balance"], 0),
            has_balance,
            to_array(rows["date"].to_physical(), NO_DAY),
            is_filtered,
        )
        lines = _LineNumbers(chunk)
        one_account = accounts[:1] if all(map(_is_constant, accounts)) else None
        account = one_account.row(0) if one_account is not None and one_account.height else ()
        for name, start, end in list_files(chunk):
            at = slice(start, end)
            if name != self._file:
                self._settle()
                self._file = name
                is_whole = end < rows.height and one_account is not None
                if is_whole and (course := _follow_unbroken(account, _take(arrays, at))):
                    self._settled[name] = [course]
                    continue
            self._add_rows(arrays, at, accounts[at] if one_account is None else one_account, lines)

    def finish(self) -> dict[str, list[Course]]:
        """Return the courses of each file that has balances."""
        self._settle()
        return self._settled

    def _add_rows(self, arrays: _Rows, at: slice, accounts: pl.DataFrame, lines: "_LineNumbers") -> None:
        """`accounts` has a row for each of the rows `at`, or just one if they are all alike."""

        def feed(chain: _Chain, index: slice | NDArray[np.integer]) -> None:
            chain.add(_take(arrays, index), lambda: lines.numbers[index])

        groups: list[tuple[tuple[Any, ...], Any]] = [(accounts.row(0) if accounts.width else (), at)]
        if accounts.height > 1:
            found = accounts.with_row_index(_INDEX, at.start).group_by(accounts.columns, maintain_order=True).all()
            found = found.head(MAX_ACCOUNTS + 1)
            groups = list(zip(found.drop(_INDEX).rows(), (it.to_numpy() for it in found[_INDEX]), strict=True))
        self._whole = self._whole or _Chain(groups[0][0])
        keys = {self._whole.account, *(key for key, _ in groups)}
        if self._accounts == {} and len(keys) > 1:
            self._accounts[self._whole.account] = copy.deepcopy(self._whole)  # So far, the file was that one account.
        if self._accounts and len(keys | self._accounts.keys()) > MAX_ACCOUNTS:
            self._accounts = None
        if self._accounts:
            for key, index in groups:
                feed(self._accounts.setdefault(key, _Chain(key)), index)
        self._whole.account = tuple(it[0] if len(set(it)) == 1 else None for it in zip(*keys, strict=True))
        feed(self._whole, at)
        self._rows += at.stop - at.start
        if self._rows <= MAX_LINES_KEPT:
            self._kept.append(_take(arrays, at))
        else:
            self._kept.clear()

    def _settle(self) -> None:
        if self._file is not None and self._whole is not None and (courses := self._choose_courses(self._whole)):
            self._settled[self._file] = courses
        self._whole, self._accounts, self._kept, self._rows = None, {}, [], 0

    def _choose_courses(self, file_chain: _Chain) -> list[Course]:
        """Take the file as one account or as several, whichever makes more links hold.

        Listing breaks is slow, so where one way has none, the other is not followed.
        """
        chains = [] if file_chain.is_unbroken else list((self._accounts or {}).values())
        courses = [course for chain in chains if (course := chain.settle()) is not None]
        holding = sum(it.holding for it in courses)
        if all(it.is_unbroken for it in chains) and holding > file_chain.most_holding:
            return courses
        if (whole := file_chain.settle()) is None:
            return []
        is_apart = whole.holding < whole.links and holding >= max(whole.holding, 1)
        return courses if is_apart else self._read_as_whole(whole)

    def _read_as_whole(self, course: Course) -> list[Course]:
        """Look again at a file whose balance breaks, and whose accounts no column tells apart."""
        if not (course.breaks and self._kept):
            return [course]
        rows = _Rows._make(map(np.concatenate, zip(*self._kept, strict=True)))
        rows = _take(rows, np.flatnonzero(rows.has_balance))
        if are_amounts_due(rows.amount, rows.balance):
            return [course._replace(moving=0)]
        return split_accounts(course, rows.balance, rows.day)


def _is_constant(values: pl.Series) -> bool:
    return values.null_count() == len(values) or bool(values.eq_missing(values[:1]).all())


def to_array(values: pl.Series, null: int) -> NDArray[Any]:
    return (values.fill_null(null) if values.has_nulls() else values).to_numpy()


def are_amounts_due(amount: Numbers, balance: Numbers) -> bool:
    """Whether each balance is nothing or its line's own amount, as in a list of invoices that are paid or not."""
    parts = (slice(1), slice(None))  # The first line alone mostly shows that they are not.
    return all(((balance[at] == 0) | (np.abs(balance[at]) == np.abs(amount[at]))).all() for at in parts)


class _LineNumbers:
    def __init__(self, chunk: Chunk) -> None:
        self._chunk = chunk

    @cached
    def numbers(self) -> Numbers:
        return self._chunk.number_lines().fill_null(0).to_numpy()


def list_files(chunk: Chunk) -> Iterator[tuple[str, int, int]]:
    """Yield the name of each file that has rows in a chunk, with their start and end."""
    if chunk.rows.height:
        starts = [0] if chunk.file is None else [0, *(np.flatnonzero(np.diff(chunk.file)) + 1).tolist()]
        for start, end in itertools.pairwise([*starts, chunk.rows.height]):
            yield chunk.files[0 if chunk.file is None else chunk.file[start]], start, end
