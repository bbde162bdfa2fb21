"""Settles each file's conventions from the clues in its whole columns, or says which option would."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NoReturn

import numpy as np

from recon.connectors.base import Chunk, Convention
from recon.errors import ReconError
from recon.feeds.cells import Choices, ParsedCells
from recon.feeds.feed import Feed
from recon.feeds.fields import Field
from recon.parsing.text_amounts import MARKS, Mark
from recon.parsing.text_dates import ORDER_NAMES, DateOrder, DateShape, describe_reading

_DAY_FIRST, _MONTH_FIRST, _YEAR_FIRST, _SERIAL = range(4)
# Cells of the other convention are typing errors only while they are this rare. Otherwise the column is a mixture,
# and the cells that fit both cannot be trusted.
_CLEAR_MAJORITY = 10
_FEWEST_TELLING_DEBITS = 5  # A file with this many settles their sign, whatever other files do.


class Conventions:
    def __init__(
        self,
        chunks: Callable[[], Iterable[ParsedCells]],
        feed: Feed,
        fields: dict[str, Field],
        side: str,
        is_plain: bool,
    ) -> None:
        """Goes through `chunks` once, and again only to find an example for an error."""
        self._chunks, self._feed, self._fields, self._side, self._is_plain = chunks, feed, fields, side, is_plain
        self._counts: dict[str, dict[str, Counter[Any]]] = defaultdict(lambda: defaultdict(Counter))
        self._debits = Counter[Any]()  # Of all the files.
        for written in chunks():
            self._count(written)
        self._used: set[Convention] = set()
        self._settled = self._settle_all(self._counts)

    @property
    def used(self) -> frozenset[Convention]:
        return frozenset(self._used)

    def of(self, chunk: Chunk) -> Choices:
        by_file = [self._settled.get(file, Choices()) for file in chunk.files]
        return Choices(
            *(
                values[0] if len(set(values)) == 1 else np.array(values, np.int8)[chunk.file_of_rows()]
                for values in zip(*by_file, strict=True)
            )
        )

    def _count(self, written: ParsedCells) -> None:
        files, file = written.chunk.files, written.chunk.file
        for topic, _, labels, label, rows in written.clues():
            if file is not None:
                pairs = (file if rows is None else file[rows]).astype(np.int64) * len(labels) + label
                counts = np.bincount(pairs)
            elif len(labels) <= 8:  # Much quicker than bincount, which first widens every label.
                counts = np.array([np.count_nonzero(label == number) for number in range(len(labels))])
            else:
                counts = np.bincount(label)
            for pair, count in zip(np.flatnonzero(counts).tolist(), counts[counts > 0].tolist(), strict=True):
                self._counts[files[pair // len(labels)]][topic][labels[pair % len(labels)]] += count
                if topic == "debit":
                    self._debits[labels[pair % len(labels)]] += count

    def _settle_all(self, files: Iterable[str]) -> dict[str, Choices]:
        return {file: self._settle(file) if file in self._counts else Choices() for file in files}

    def _settle(self, file: str) -> Choices:
        counts = self._counts[file]
        symbols = sorted(filter(None, counts["symbol"]))
        if len(symbols) > 1 and "currency" not in self._fields:
            problem = f"has amounts in {symbols[0]} and in {symbols[1]}, such as {{}}, which must not be added up"
            self._stop(file, "symbol", symbols[1].__eq__, problem, "Name each row's currency with currency")
        debit_sign = self._debit_sign(file, counts["debit"])
        if self._feed.credit_sign is None and debit_sign == 1 and counts["credit"][-1] > counts["credit"][1]:
            problem = "has mostly negative credits, so {} is money in with credit_sign = -1 "
            problem += "and a credit taken back with credit_sign = 1"
            self._stop(file, "credit", (-1).__eq__, problem, "Set the one that is right")
        return Choices(
            int(self._mark(file, counts["mark"], counts["thousandths"][True])),
            debit_sign,
            self._unmarked_sign(file, counts["side"]),
            self._order(file, counts["date"]) if counts["date"] else _DAY_FIRST,
        )

    def _mark(self, file: str, counts: Counter[Mark], thousandths: int) -> Mark:
        """`thousandths` counts the amounts like 12.500 in currencies that have three decimals."""
        points, commas, either = counts[Mark.POINT], counts[Mark.COMMA], counts[Mark.EITHER]
        if self._feed.decimal_mark is not None:
            mark = self._feed.decimal_mark
        elif not (points or commas or either):
            return Mark.POINT
        elif (is_point := _wins(points, commas, either)) is not None:
            mark = "." if is_point else ","
        elif points:
            problem = f"has {points:,} amount(s) with a decimal point and {commas:,} with a comma, such as {{}}"
            self._stop(file, "mark", Mark.COMMA.__eq__, problem, 'Set decimal_mark = "." or "," to reject the others')
        elif thousandths == either:
            mark = "."
        else:
            column, text = self._example(file, "mark", Mark.EITHER.__eq__)
            number = "".join(c for c in text if c in "0123456789.,").strip(".,")
            point, comma = number.replace(",", ""), number.replace(".", "").replace(",", ".")
            if not (self._is_plain and point == number):
                raise ReconError(
                    f"{self._where(file)}: the amounts in column {column!r} can be read in two ways. {text!r} is "
                    f'{point} with decimal_mark = "." and {comma} with decimal_mark = ",". Set the one that is right.'
                )
            mark = "."
        if counts:
            self._used.add(("decimal_mark", mark))
        return MARKS[mark]

    def _debit_sign(self, file: str, counts: Counter[int]) -> int:
        """Most debits are payments, and those of the other sign are refunds."""
        sign: int | None = self._feed.debit_sign
        if sign is None:
            if not (counts[1] or counts[-1]):
                return 1
            sign = 1 if counts[1] > counts[-1] else -1
            # A quiet day's few debits may all be refunds; so may the few changed rows of a database.
            others = self._debits[-sign] - counts[-sign]
            is_outvoted = counts[sign] < _FEWEST_TELLING_DEBITS and others >= 2 * self._debits[sign]
            if counts[1] == counts[-1] or is_outvoted or (self._is_plain and sign == -1):
                problem = f"has {counts[1]:,} positive and {counts[-1]:,} negative debit(s)"
                problem += ", unlike the feed's other files" * is_outvoted
                problem += f", so {{}} is a refund with debit_sign = {-sign} and a payment with debit_sign = {sign}"
                self._stop(file, "debit", sign.__eq__, problem, "Set the one that is right")
        if counts:
            self._used.add(("debits", "positive" if sign == 1 else "negative"))
        return sign

    def _unmarked_sign(self, file: str, counts: Counter[object]) -> int:
        if self._feed.unmarked is None and counts["CR"] and counts[1] and not (counts["DR"] or counts[-1]):
            problem = 'marks credits with CR and no debits, so {} is money in with unmarked = "credit" and money out '
            self._stop(
                file, "side", lambda label: label == 1, problem + 'with unmarked = "debit"', "Set the one that is right"
            )
        if counts["CR"] or counts["DR"]:
            self._used.add(("signs", "CR/DR"))
        return -1 if self._feed.unmarked == "debit" else 1

    def _order(self, file: str, counts: Counter[DateShape]) -> int:
        def rows(test: Callable[[DateShape], object]) -> int:
            return sum(count for spelling, count in counts.items() if test(spelling))

        numeric = [spelling for spelling in counts if any(spelling.fits)]
        if rows(lambda s: s.kind == "serial") > rows(lambda s: s.kind not in ("serial", "bad")):
            order = _SERIAL
        elif not numeric:
            self._used.add(("dates", "ISO or named months"))
            return _DAY_FIRST
        elif rows(lambda s: s.fits == (False, False, True)) > rows(lambda s: any(s.fits[:2])):
            order = _YEAR_FIRST
        else:
            days, months = (rows(lambda s, fits=fits: s.fits[:2] == fits) for fits in ((True, False), (False, True)))  # type: ignore[misc]
            torn = rows(lambda s: s.is_ambiguous)
            is_day_first = _wins(days, months, torn) if days or months or torn else True
            if all(spelling.kind == "." for spelling in numeric) and not days and months < torn:
                is_day_first = None if months else True  # Hardly anyone writes dots with the month first.
            if is_day_first is None:
                self._stop_at_date(
                    file, lambda s: s.is_ambiguous if torn else any(s.fits[:2]), (_DAY_FIRST, _MONTH_FIRST)
                )
            order = _DAY_FIRST if is_day_first else _MONTH_FIRST
            if _may_be_year_first(numeric):
                self._stop_at_date(file, lambda s: s.years is not None, (order, _YEAR_FIRST))
        self._used.add(("dates", ORDER_NAMES[order]))
        return order

    def _stop_at_date(self, file: str, test: Callable[[Any], bool], orders: tuple[int, int]) -> NoReturn:
        column, text = self._example(file, "date", test)
        readings = " and ".join(
            f'{day} with date_format = "{pattern}"'
            for day, pattern in (describe_reading(text, DateOrder(order)) for order in orders)
        )
        raise ReconError(
            f"{self._where(file)}: the dates in column {column!r} can be read in two ways. {text!r} is {readings}. "
            "Set the one that is right."
        )

    def _stop(self, file: str, topic: str, test: Callable[[Any], bool], problem: str, advice: str) -> NoReturn:
        column, text = self._example(file, topic, test)
        raise ReconError(f"{self._where(file)}: column {column!r} {problem.format(repr(text))}. {advice}.")

    def _example(self, file: str, topic: str, test: Callable[[Hashable], bool]) -> tuple[str, str]:
        """The column and the text of the file's first cell with such a clue."""
        for written in self._chunks():
            chunk = written.chunk
            for clue in written.clues() if file in chunk.files else ():
                if clue.topic == topic:
                    found = np.flatnonzero(np.array([test(label) is True for label in clue.labels])[clue.label])
                    rows = found if clue.rows is None else clue.rows[found]
                    for row in rows[chunk.file_of_rows()[rows] == chunk.files.index(file)][:1].tolist():
                        return self._fields[clue.field].column, str(chunk.rows[clue.field][row])
        raise ReconError(f"{self._where(file)} changed while it was read. Run again once it is complete.")

    def _where(self, file: str) -> str:
        return f"The {self._side}" + (f" ({file})" if file else "")


class Misread(Exception):
    """Rows were read under conventions that their whole columns do not bear out."""


class EarlyConventions(Conventions):
    """Settled from each file's first rows, so that a stream is gone through once. Good only once confirmed."""

    def __init__(self, feed: Feed, fields: dict[str, Field], side: str, is_plain: bool) -> None:
        super().__init__(list, feed, fields, side, is_plain)

    def add(self, written: ParsedCells) -> None:
        self._count(written)
        files = (written.chunk.files[number] for number in np.unique(written.chunk.file_of_rows()))
        self._settled |= self._settle_all(file for file in files if file not in self._settled)

    def confirm(self) -> None:
        used, self._used = self._used, set()
        if self._settle_all({*self._settled, *self._counts}) != self._settled or self._used != used:
            raise Misread

    def _example(self, file: str, topic: str, test: Callable[[Hashable], bool]) -> NoReturn:
        raise Misread  # Whether there is an error to report, and which, is for the whole columns to say.


def _wins(one: int, other: int, either: int) -> bool | None:
    """Whether the cells that fit only one convention settle on it, on the other, or on neither."""
    if one == other or (either and max(one, other) < _CLEAR_MAJORITY * min(one, other)):
        return None
    return one > other


def _may_be_year_first(spellings: list[DateShape]) -> bool:
    """26-03-02 to 26-03-31 is likelier one month of 2026 than the same day in thirty years."""
    years = [spelling.years for spelling in spellings if spelling.years]
    if not years or not all(spelling.fits[_YEAR_FIRST] for spelling in spellings):
        return False
    last, first = (max(each) - min(each) for each in zip(*years, strict=True))
    return first <= 1 and (
        first < last or (first == last and all(spelling.kind not in ("/", ".") for spelling in spellings))
    )
