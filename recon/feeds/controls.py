"""The controls of one feed: holds the rows that were read against the totals, counts and balances that it states."""

import itertools
from collections.abc import Sequence, Set
from datetime import date, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

import polars as pl
from polars import col

from recon.connectors.base import Chunk
from recon.errors import ReconError
from recon.feeds.courses import Course
from recon.feeds.feed import OMITTED, Feed
from recon.feeds.fields import ACCOUNT, FILTER
from recon.feeds.ranges import Ranges, RangeSums
from recon.feeds.running_balance import RunningBalances
from recon.schema import control_columns

MAX_BREAKS_LISTED = 1000  # For each account and file.

ONLY_FALLS = (
    'has amounts without signs, and its balance falls by them. They are money out with unmarked = "debit", and money '
    'in, as on a card, with unmarked = "credit". Set the one that is right. If such files have a balance on each line '
    'and may have money in as well as out, set it to "balance".'
)

_Ends = dict[str, dict[str, Any]]  # A statement's balances, as rows of STATED by their `figure`.


class _Control(NamedTuple):
    origin: str | None
    account: str | None
    currency: str | None
    kind: str
    stated: Decimal
    found: Decimal
    holds: bool
    line: int | None


class _Balances(NamedTuple):
    """A row of `balance_columns`, followed by its scope."""

    origin: str | None
    account: str | None
    currency: str | None
    number: str | None
    line: int | None
    opening: Decimal | None
    closing: Decimal | None
    first_day: date | None
    last_day: date | None
    basis: str
    scope: tuple[str | None, ...]


class Controller:
    """Sees each chunk of a feed, and gives the controls and the balances when the last has passed."""

    def __init__(self, feed: Feed, scale: int, by: Sequence[str], is_table: bool, is_whole: bool) -> None:
        """`is_table` says that the files are exports under a header, and `is_whole` that they come in one chunk."""
        self._feed, self._scale, self._by, self._is_table, self._is_whole = feed, scale, by, is_table, is_whole
        self._stated: list[pl.DataFrame] = []
        self._ranges, self._needs_sums = Ranges(by, feed.sign), False
        self._running = RunningBalances()
        self._controls: list[_Control] = []
        self._balances: list[_Balances] = []
        self._falling: set[str] = set()  # The files with a balance that falls by what was read as money in.

    def add(self, chunk: Chunk, rows: pl.DataFrame, balance: pl.Series | None) -> None:
        """`rows` are all of the chunk's: a row that is rejected or filtered out has still been read."""
        if chunk.malformed_lines is not None:
            is_sound = chunk.malformed_lines["reason"].is_null()
            rows = rows.with_columns(pl.when(is_sound).then("amount"))
            balance = None if balance is None else balance.set(~is_sound, None)
        self._ranges.note_files(chunk, rows)
        if chunk.stated is not None:
            self._stated.append(chunk.stated)
            self._needs_sums |= chunk.stated["found"].has_nulls() or not self._is_table
        if self._needs_sums or (self._is_table and not self._is_whole):  # A table's balances may come at its end.
            self._ranges.add(chunk, rows)
        if balance is not None:
            figures = rows["amount", "date"].hstack([balance.alias("balance")])
            if FILTER in chunk.rows.columns:
                figures = figures.with_columns(is_filtered=~chunk.rows[FILTER].fill_null(False))
            account = chunk.rows.get_column(ACCOUNT, default=pl.Series(ACCOUNT).clear(rows.height))
            self._running.add(chunk, figures, pl.DataFrame([account, *rows["currency", *self._by]]))

    def finish(self, given: pl.DataFrame, unsigned: Set[str]) -> tuple[pl.DataFrame | None, pl.DataFrame | None]:
        """Return the controls, and the balances from which continuity is checked. Either is None if it has no rows.

        `unsigned` are the files whose amounts are only presumed to be money in. Their balance must not say otherwise.
        """
        courses = {file: self._check_running(file, each) for file, each in self._running.finish().items()}
        stated = pl.concat(self._stated).filter(col("figure").is_not_null()).to_dicts() if self._stated else []
        stated.sort(key=lambda it: (it["file"], it["statement"]))
        for (file, _), figures in itertools.groupby(stated, lambda it: (it["file"], it["statement"])):
            self._check_statement(list(figures), courses.get(file, []))
        if doubted := self._falling & unsigned:
            raise ReconError(f"{min(doubted) or 'A feed'} {ONLY_FALLS}")
        controls = balances = None
        if self._controls:
            self._controls.sort(key=lambda it: (it.origin or "", it.line is None, it.line or 0))
            controls = pl.DataFrame(self._controls, control_columns(self._scale), orient="row")
        if self._balances or given.height:
            rows = [(*it[:-1], *it.scope) for it in self._balances]
            balances = pl.concat([pl.DataFrame(rows, given.schema, orient="row"), given])
        return controls, balances

    def _check_running(self, file: str, courses: list[Course]) -> list[Course]:
        """Note a control for each broken link, or one for an account that has none. Return the courses that count."""
        links, moving = sum(it.links for it in courses), sum(it.moving for it in courses)
        counts = self._feed.balance is not OMITTED or (moving > 0 and 2 * moving >= links)
        if links and not counts:
            return []
        for course in courses:
            if course.sign < 0 and course.moving:
                self._falling.add(file)
            basis = "rows" if counts and not course.is_unnamed else "guess"
            account, currency, *scope = (None if it is None else str(it) for it in course.account)
            where = (file or None, account, currency)
            opening, closing = self._money(course.opening), self._money(course.closing)
            for it in course.breaks[:MAX_BREAKS_LISTED]:
                stated, found = self._money(it.stated), self._money(it.found)
                self._controls.append(_Control(*where, "running_balance", stated, found, False, it.line or None))
            if course.links and not course.breaks:
                self._controls.append(_Control(*where, "running_balance", closing, closing, True, None))
            ends = (opening * course.sign, closing * course.sign, _to_date(course.first_day), _to_date(course.last_day))
            self._balances.append(_Balances._make((*where, None, None, *ends, basis, tuple(scope))))
        return courses if counts and links else []

    def _check_statement(self, figures: list[dict[str, Any]], courses: list[Course]) -> None:
        first = figures[0]
        currency = _as_code(first["currency"])
        rows = (first["file"], first["first_row"] or 0, first["rows"] or 0)
        sums = self._ranges.add_up(*rows, currency if self._is_table else None)
        currency = currency or sums.currency or _as_code(self._feed.currency_code)
        where = (first["file"], first["account"], currency)
        ends = {it["figure"]: it for it in figures if it["figure"] in ("opening", "closing", "implied")}
        for it in figures:
            if it["figure"] not in ends:
                kind = "count" if it["figure"].endswith("count") else "total"
                kind = "opening_closing" if it["figure"] == "interim" else kind
                self._note(where, kind, Decimal(it["stated"]), Decimal(it["found"]), it["line"])
        if ends:
            own = [it for it in courses if None in (currency, it.account[1]) or currency == it.account[1]]
            sign = self._check_ends(where, ends, sums, own)
            if sign < 0:
                self._falling.add(first["file"])
            if not own:  # A running balance has said already where the file starts and ends.
                self._note_balances(where, ends, sums, sign)

    def _check_ends(self, where: tuple[Any, ...], ends: _Ends, sums: RangeSums, courses: list[Course]) -> int:
        """Check that the rows lead from the opening balance to the closing one. A running balance may supply either.

        Return -1 if money in lowers the balance, as it does in the export of a card or a ledger, and otherwise 1.
        """
        opening, closing = _stated(ends, "opening"), _stated(ends, "closing")
        last, moved, sign = ends.get("closing") or ends["opening"], self._money(sums.total), 1
        if opening is not None and closing is not None:
            sign = -1 if self._is_table and opening - moved == closing != opening else 1
            found = opening + sign * moved if last["found"] is None else Decimal(last["found"])
            self._note(where, "opening_closing", closing, found, last["line"])
        elif len(courses) == 1:
            running = self._money(courses[0].closing if opening is None else courses[0].opening)
            self._note(where, "opening_closing", Decimal(last["stated"]), running, last["line"])
        return sign

    def _note_balances(self, where: tuple[Any, ...], ends: _Ends, sums: RangeSums, sign: int) -> None:
        """Note where a statement starts and ends, with the sign of the rows."""
        origin, account, currency = where
        start = ends.get("opening") or ends.get("implied") or ends["closing"]
        opening, closing = Decimal(start["stated"]), _stated(ends, "closing")
        if start["figure"] == "closing":
            opening -= self._money(sums.total)
        if self._is_table:
            basis = "rows" if len(ends) > 1 else "guess"
        else:
            basis = "statement" if "opening" in ends else "rows"
        first_day = start["date"] or sums.first_day
        last_day = ends.get("closing", {}).get("date") or sums.last_day or first_day
        known = {"account": account} | {name: str(value) for name, value in (self._feed.scope or {}).items()}
        scope = (known.get(name) if it is None else it for name, it in zip(self._by, sums.scope, strict=True))
        balances = (None if it is None else self._round(it * sign * self._feed.sign) for it in (opening, closing))
        about = (origin, account, currency, start["number"], start["line"])
        self._balances.append(
            _Balances._make((*about, *balances, first_day or last_day, last_day, basis, tuple(scope)))
        )

    def _note(self, where: tuple[Any, ...], kind: str, stated: Decimal, found: Decimal, line: int | None) -> None:
        self._controls.append(
            _Control._make((*where, kind, self._round(stated), self._round(found), stated == found, line))
        )

    def _money(self, units: int) -> Decimal:
        return Decimal(f"{units}E-{self._scale}")

    def _round(self, value: Decimal) -> Decimal:
        """Fit a stated figure to the tables' type. It is compared before that."""
        units = round(value.scaleb(self._scale))
        if abs(units) >= 10**38:
            raise ReconError(f"A file states the figure {value:f}, which is too large for scale {self._scale}.")
        return self._money(units)


def _stated(ends: _Ends, figure: str) -> Decimal | None:
    return Decimal(ends[figure]["stated"]) if figure in ends else None


def _as_code(currency: str | None) -> str | None:
    return (currency or "").strip().upper() or None


def _to_date(days: int) -> date | None:
    epoch = date(1970, 1, 1)
    return epoch + timedelta(days) if (date.min - epoch).days <= days <= (date.max - epoch).days else None
