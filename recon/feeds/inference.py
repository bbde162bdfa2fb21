"""Infers each file's number and date format from the votes of its whole columns.

Where two formats fit and disagree, the run stops with an example and the option that decides between them.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
import polars as pl

from recon.connectors.base import Chunk, Convention
from recon.errors import ReconError
from recon.feeds.cells import NumberAndDateFormat, ParsedCells
from recon.feeds.evidence import Evidence
from recon.feeds.feed import Feed
from recon.feeds.fields import Field
from recon.feeds.signs import Signs, find_signs
from recon.feeds.votes import Topic, VoteCounts, cast_votes, count_votes
from recon.parsing.text_amounts import MARKS, Mark
from recon.parsing.text_dates import ORDER_NAMES, DateOrder, DateShape, describe_reading
from recon.parsing.words import are_other_currencies

# Cells of the other format are typing errors only while they are outnumbered this many times. Otherwise the column is
# a mixture, and the cells that fit both formats cannot be trusted.
_CLEAR_MAJORITY = 10
_MIN_DECISIVE_DEBITS = 5  # With fewer, the running balance is asked about their sign.
_CHOOSE = "Set the one that is right"


@dataclass(frozen=True)
class InferredFormats:
    by_file: Mapping[str, NumberAndDateFormat]
    default: NumberAndDateFormat  # For files that cast no votes.
    conventions: frozenset[Convention]  # The same in words, for the run record.
    signs: Mapping[int, Signs] = field(default_factory=dict)  # Those that balances show, by their first row.
    unsigned: frozenset[str] = frozenset()  # The files in which a plain amount is only presumed to be money in.

    def for_rows(self, chunk: Chunk, first_row: int) -> NumberAndDateFormat:
        """Give the format of a chunk's rows. A part in which its files differ has one number for each row."""
        formats = [self.by_file.get(file, self.default) for file in chunk.files]
        parts = (
            values[0] if len(set(values)) == 1 else np.array(values, np.int8)[chunk.file_of_rows()]
            for values in zip(*formats, strict=True)
        )
        format = NumberAndDateFormat(*parts)
        if not self.signs:
            return format
        signs = np.full(chunk.rows.height, format.unmarked_sign, np.int8)
        for start, own in self.signs.items():
            here = own[max(first_row - start, 0) : max(first_row + len(signs) - start, 0)]
            signs[max(start - first_row, 0) :][: len(here)] = here
        return format._replace(unmarked_sign=signs)


def needs_inference(feed: Feed, dtypes: Mapping[str, pl.DataType]) -> bool:
    """Whether the meaning of any value depends on the rest of its column."""
    has_text_amounts = any(not dtypes[name].is_numeric() for name in feed.amount_fields)
    has_known_dates = dtypes["date"].is_temporal() or feed.date_format is not None
    return has_text_amounts or _infers_debit_sign(feed) or not has_known_dates


def infers_across_files(feed: Feed, has_balance: bool) -> bool:
    """Whether the signs of one file's amounts may depend on the feed's other files, so that all are read together."""
    return _infers_debit_sign(feed) or (has_balance and feed.unmarked in (None, "balance"))


def _infers_debit_sign(feed: Feed) -> bool:
    return (feed.debit is not None or feed.direction is not None) and feed.debit_sign is None


def infer_formats(
    chunks: Callable[[], Iterable[ParsedCells]],
    feed: Feed,
    fields: Mapping[str, Field],
    side: str,
    has_plain_numbers: bool,
    opening_balances: Collection[int],
    scale: int,
) -> InferredFormats:
    """Infer the format of each of a feed's files.

    `chunks` is gone through once, and again only to find an example for an error. It is not called at all if there is
    nothing to infer. `has_plain_numbers` says that the rows come from a database. `opening_balances` are in units
    of the `scale`, with the sign that the files give them.
    """
    default = NumberAndDateFormat(debit_sign=feed.debit_sign or 1, credit_sign=feed.credit_sign or 1)
    if not needs_inference(feed, {name: each.dtype for name, each in fields.items()}):
        return InferredFormats({}, default, frozenset())
    evidence = Evidence(chunks)
    counts = count_votes(evidence.watch())
    all_debits = sum((votes[Topic.DEBIT_SIGN] for votes in counts.values()), Counter[int]())
    formats, conventions = {}, set()
    for file, votes in counts.items():
        errors = _Errors(chunks, fields, side, file)
        inference = _FileInference(feed, votes, all_debits, "currency" in fields, has_plain_numbers, errors, evidence)
        formats[file] = inference.infer()
        conventions |= inference.conventions
    check_currency_signs(conventions)
    signs, unsigned = {}, {file: it for file, it in formats.items() if _lacks_signs(counts[file])}
    if unsigned and evidence.has_balance and feed.unmarked in (None, "balance"):
        signs = find_signs(chunks(), unsigned, opening_balances, scale, feed.unmarked == "balance")
        conventions |= {("signs", "from the balance")} if signs else set()
    # The signs in another file, or an option, may have said which way a plain amount goes.
    is_said = feed.unmarked in ("credit", "debit") or feed.sign == -1 or any(map(_has_signs, counts.values()))
    return InferredFormats(formats, default, frozenset(conventions), signs, frozenset(() if is_said else unsigned))


def _has_signs(votes: VoteCounts) -> bool:
    return any(votes[Topic.CR_OR_DR][answer] for answer in (-1, "CR", "DR"))


def _lacks_signs(votes: VoteCounts) -> bool:
    return bool(votes[Topic.CR_OR_DR][1]) and not _has_signs(votes)


def check_currency_signs(conventions: Iterable[Convention]) -> None:
    """Stop if feeds that have no currency write their amounts with signs of different ones, such as $ and £."""
    symbols = sorted({value for name, value in conventions if name == "currency_sign"})
    for one, other in itertools.combinations(symbols, 2):
        if are_other_currencies(one, other):
            raise ReconError(
                f"Some amounts are in {one} and others in {other}, which must not be compared or added up. "
                "Give each feed its currency, with currency or currency_code."
            )


@dataclass(frozen=True)
class _Errors:
    """Words the errors about one file, each with an example from it."""

    chunks: Callable[[], Iterable[ParsedCells]]
    fields: Mapping[str, Field]
    side: str
    file: str

    @property
    def where(self) -> str:
        return f"The {self.side}" + (f" ({self.file})" if self.file else "")

    def stop(self, topic: Topic, answer: object, problem: str, advice: str) -> NoReturn:
        """Raise, with the first cell that voted for `answer` in place of the `{}` in `problem`."""
        column, text = self.find_example(topic, lambda each: each == answer)
        raise ReconError(f"{self.where}: column {column!r} {problem.format(repr(text))}. {advice}.")

    def stop_at_date(self, is_example: Callable[[DateShape], bool], *orders: DateOrder) -> NoReturn:
        column, text = self.find_example(Topic.DATE_ORDER, is_example)
        readings = " and ".join('{} with date_format = "{}"'.format(*describe_reading(text, each)) for each in orders)
        raise ReconError(
            f"{self.where}: the dates in column {column!r} can be read in two ways. {text!r} is {readings}. {_CHOOSE}."
        )

    def find_example(self, topic: Topic, is_example: Callable[[Any], bool]) -> tuple[str, str]:
        """Give the column and the text of the file's first cell whose vote passes a test."""
        for cells in self.chunks():
            chunk = cells.chunk
            if self.file not in chunk.files:
                continue
            for vote in cast_votes(cells):
                if vote.topic != topic:
                    continue
                found = np.flatnonzero(np.array([is_example(answer) for answer in vote.answers])[vote.answer])
                rows = found if vote.rows is None else vote.rows[found]
                rows = rows[chunk.file_of_rows()[rows] == chunk.files.index(self.file)]
                if len(rows):
                    return self.fields[vote.field].column, str(chunk.rows[vote.field][int(rows[0])])
        raise ReconError(f"{self.where} changed while it was read. Run again once it is complete.")


@dataclass
class _FileInference:
    """The decisions for one file. In each table below, the first row that fits decides."""

    feed: Feed
    votes: VoteCounts
    all_debits: Counter[int]  # The signs of the debits in all of the feed's files.
    has_currency: bool
    has_plain_numbers: bool
    errors: _Errors
    evidence: Evidence
    conventions: set[Convention] = field(default_factory=set)  # What has been decided so far, in words.

    def infer(self) -> NumberAndDateFormat:
        self._check_symbols()
        format = NumberAndDateFormat(int(MARKS[self._infer_decimal_mark()]), credit_sign=self.feed.credit_sign or 1)
        format = format._replace(debit_sign=self._infer_debit_sign(format))
        format = format._replace(credit_sign=self._infer_credit_sign(format))
        format = format._replace(unmarked_sign=self._infer_unmarked_sign(format))
        return format._replace(date_order=int(self._infer_date_order()))

    def _check_symbols(self) -> None:
        """Stop at amounts such as $5 and €5 in a feed that has no currency to keep them apart."""
        symbols = sorted(filter(None, self.votes[Topic.SYMBOL]))
        if len(symbols) > 1 and not self.has_currency:
            problem = f"has amounts in {symbols[0]} and in {symbols[1]}, such as {{}}, which must not be added up"
            self.errors.stop(Topic.SYMBOL, symbols[1], problem, "Name each row's currency with currency")
        if symbols and not self.has_currency:
            self.conventions.add(("currency_sign", symbols[0]))

    def _infer_debit_sign(self, format: NumberAndDateFormat) -> int:
        """Most debits are payments, and those of the other sign are refunds.

        | The file's debits                                                     | Sign                               |
        | --------------------------------------------------------------------- | ---------------------------------- |
        | any, if the feed has `debit_sign`                                     | that one                           |
        | few, outvoted or of both signs, beside credits and a running balance  | the one that the balance bears out |
        | as many positive as negative                                          | stop                               |
        | mostly of a sign that the other files outvote two to one              | stop: a day of refunds?            |
        | mostly negative, from a database                                      | stop: a few changed rows, refunds? |
        | any others                                                            | the commoner one                   |
        """
        counts = self.votes[Topic.DEBIT_SIGN]
        sign: int | None = self.feed.debit_sign
        credits, (fewer, more) = self.votes[Topic.CREDIT_SIGN], sorted((counts[1], counts[-1]))
        commoner = 1 if counts[1] > counts[-1] else -1
        is_outvoted = self.all_debits[-commoner] - counts[-commoner] >= 2 * self.all_debits[commoner]
        is_unclear = is_outvoted or more < max(_MIN_DECISIVE_DEBITS, _CLEAR_MAJORITY * fewer)
        if sign is None and more and is_unclear and (self.feed.credit_sign or credits[-1] <= credits[1]):
            sign = self.evidence.choose_sign(self.errors.file, format, "debit_sign")
        if sign is None:
            if not (counts[1] or counts[-1]):
                return 1
            sign = commoner
            if counts[1] == counts[-1] or is_outvoted or (self.has_plain_numbers and sign == -1):
                problem = f"has {counts[1]:,} positive and {counts[-1]:,} negative debit(s)"
                if is_outvoted:
                    problem += ", unlike the feed's other files"
                problem += f", so {{}} is a refund with debit_sign = {-sign} and a payment with debit_sign = {sign}"
                advice = f"{_CHOOSE}, or give files that differ a feed of their own" if is_outvoted else _CHOOSE
                self.errors.stop(Topic.DEBIT_SIGN, sign, problem, advice)
        if counts:
            self.conventions.add(("debits", "positive" if sign == 1 else "negative"))
        return sign

    def _infer_credit_sign(self, format: NumberAndDateFormat) -> int:
        """Stop if credits are mostly negative while debits are positive, unless an option or the balance decides."""
        counts = self.votes[Topic.CREDIT_SIGN]
        if self.feed.credit_sign is None and format.debit_sign == 1 and counts[-1] > counts[1]:
            if sign := self.evidence.choose_sign(self.errors.file, format, "credit_sign"):
                return sign
            problem = (
                "has mostly negative credits, so {} is money in with credit_sign = -1 "
                "and a credit taken back with credit_sign = 1"
            )
            self.errors.stop(Topic.CREDIT_SIGN, -1, problem, _CHOOSE)
        return self.feed.credit_sign or 1

    def _infer_decimal_mark(self) -> str:
        """Go by the cells that fit only one mark.

        | The file's amounts                                   | Example         | Mark            |
        | ---------------------------------------------------- | --------------- | --------------- |
        | any, if the feed has `decimal_mark`                  |                 | that one        |
        | have no marks                                        | `12`, `1 234`   | it is no matter |
        | have a clear majority for one mark                   | `1,234`, `5,50` | that one        |
        | have both marks, and no clear majority               | `1.50`, `1,50`  | stop            |
        | all fit both, and totals or balances add up with one |                 | that one        |
        | all fit both, with points, in three-decimal currency | `12.500` KWD    | point           |
        | all fit both, with a point, and come from a database | `1.234`         | point           |
        | all fit both, in a currency without decimals         | `1,200` JPY     | the other one   |
        | all fit both                                         | `1,234`         | stop            |
        """
        counts = self.votes[Topic.DECIMAL_MARK]
        points, commas, either = counts[Mark.POINT], counts[Mark.COMMA], counts[Mark.EITHER]
        if self.feed.decimal_mark is not None:
            mark: str = self.feed.decimal_mark
        elif not (points or commas or either):
            return "."
        elif _has_clear_majority(points, commas, either):
            mark = "." if points > commas else ","
        elif points:
            problem = f"has {points:,} amount(s) with a decimal point and {commas:,} with a comma, such as {{}}"
            advice = 'Set decimal_mark = "." or "," to reject the others'
            self.errors.stop(Topic.DECIMAL_MARK, Mark.COMMA, problem, advice)
        elif shown := self.evidence.choose_mark(self.errors.file):
            mark = shown
        else:
            by_currency = self.votes[Topic.MARK_BY_CURRENCY]
            has_commas = by_currency[Mark.COMMA] and by_currency[Mark.COMMA] + by_currency[Mark.EITHER] == either
            mark = "," if has_commas and not self.has_plain_numbers else "."
            if mark == "." and by_currency[Mark.POINT] != either:
                self._stop_unless_plain_number()
        if counts:
            self.conventions.add(("decimal_mark", mark))
        return mark

    def _stop_unless_plain_number(self) -> None:
        column, text = self.errors.find_example(Topic.DECIMAL_MARK, lambda mark: mark == Mark.EITHER)
        number = "".join(character for character in text if character in "0123456789.,").strip(".,")
        point, comma = number.replace(",", ""), number.replace(".", "").replace(",", ".")
        if not (self.has_plain_numbers and point == number):
            raise ReconError(
                f"{self.errors.where}: the amounts in column {column!r} can be read in two ways. {text!r} is "
                f'{point} with decimal_mark = "." and {comma} with decimal_mark = ",". {_CHOOSE}.'
            )

    def _infer_unmarked_sign(self, format: NumberAndDateFormat) -> int:
        """Decide what an amount without CR or DR is.

        | The file's amounts                      | Example      | An unmarked amount         |
        | --------------------------------------- | ------------ | -------------------------- |
        | any, if `unmarked` is credit or debit   |              | is what that says          |
        | have a CR, and neither a DR nor a minus | `10`, `4 CR` | as the balance shows; stop |
        | any others                              | `10`, `4 DR` | has the sign that it shows |
        """
        counts = self.votes[Topic.CR_OR_DR]
        if self.feed.unmarked in (None, "balance") and counts["CR"] and counts[1] and not (counts["DR"] or counts[-1]):
            if sign := self.evidence.choose_sign(self.errors.file, format, "unmarked_sign"):
                self.conventions.add(("signs", "CR/DR"))
                return sign
            problem = (
                'marks credits with CR and no debits, so {} is money in with unmarked = "credit" '
                'and money out with unmarked = "debit"'
            )
            self.errors.stop(Topic.CR_OR_DR, 1, problem, _CHOOSE)
        if counts["CR"] or counts["DR"]:
            self.conventions.add(("signs", "CR/DR"))
        return -1 if self.feed.unmarked == "debit" else 1

    def _infer_date_order(self) -> DateOrder:
        """Go by the dates that fit only one order.

        | The file's dates                      | Example                  | Order                     |
        | ------------------------------------- | ------------------------ | ------------------------- |
        | are mostly serial numbers             | `46083`                  | serial                    |
        | are all ISO, or name their months     | `2 Mar 2026`             | it is no matter           |
        | mostly fit only with the year first   | `99-03-14`               | year first                |
        | make better sense with the year first | `26-03-02` to `26-03-31` | stop                      |
        | any others                            | `13/03/2026`             | see `_infer_day_or_month` |
        """
        counts: Counter[DateShape] = self.votes[Topic.DATE_ORDER]
        if not counts:
            return DateOrder.DAY_FIRST
        numeric = [shape for shape in counts if any(shape.fits)]
        serials = sum(count for shape, count in counts.items() if shape.kind == "serial")
        others = sum(count for shape, count in counts.items() if shape.kind not in ("serial", "bad"))
        year_last = sum(counts[shape] for shape in numeric if any(shape.fits[:2]))
        only_year_first = sum(counts[shape] for shape in numeric) - year_last
        if serials > others:
            order = DateOrder.SERIAL
        elif not numeric:
            self.conventions.add(("dates", "ISO or named months"))
            return DateOrder.DAY_FIRST
        elif only_year_first > year_last:
            order = DateOrder.YEAR_FIRST
        else:
            order = self._infer_day_or_month({shape: counts[shape] for shape in numeric})
            if _may_be_year_first(numeric):
                self.errors.stop_at_date(lambda shape: shape.years is not None, order, DateOrder.YEAR_FIRST)
        self.conventions.add(("dates", ORDER_NAMES[order]))
        return order

    def _infer_day_or_month(self, counts: Mapping[DateShape, int]) -> DateOrder:
        """Decide for dates of three numbers that end in the year. Hardly anyone writes dots with the month first.

        | The dates                                       | Example                   | Order     |
        | ----------------------------------------------- | ------------------------- | --------- |
        | are the same in both orders                     | `03/03/26`                | day first |
        | are dotted, and all fit both orders             | `03.04.26`                | day first |
        | are dotted, and just a few need the month first | `03.04.26` ×2, `03.13.26` | stop      |
        | have a clear majority for one order             | `03/04/26`, `03/13/26`    | that one  |
        | any others                                      | `03/04/26`                | stop      |
        """
        days = sum(count for shape, count in counts.items() if shape.fits[:2] == (True, False))
        months = sum(count for shape, count in counts.items() if shape.fits[:2] == (False, True))
        ambiguous = sum(count for shape, count in counts.items() if shape.is_ambiguous)
        are_dotted = all(shape.kind == "." for shape in counts)
        if not (days or months) and (are_dotted or not ambiguous):
            return DateOrder.DAY_FIRST
        are_typing_errors = are_dotted and not days and months < ambiguous
        if are_typing_errors or not _has_clear_majority(days, months, ambiguous):
            self.errors.stop_at_date(
                lambda shape: shape.is_ambiguous if ambiguous else any(shape.fits[:2]),
                DateOrder.DAY_FIRST,
                DateOrder.MONTH_FIRST,
            )
        return DateOrder.DAY_FIRST if days > months else DateOrder.MONTH_FIRST


def _has_clear_majority(one: int, other: int, either: int) -> bool:
    """Whether the cells that fit only one format, or only the other, decide for the cells that fit either."""
    return one != other and (not either or max(one, other) >= _CLEAR_MAJORITY * min(one, other))


def _may_be_year_first(shapes: list[DateShape]) -> bool:
    """26-03-02 to 26-03-31 is likelier one month of 2026 than the same day in thirty years."""
    years = [shape.years for shape in shapes if shape.years]
    if not years or not all(shape.fits[DateOrder.YEAR_FIRST] for shape in shapes):
        return False
    span_if_last, span_if_first = (max(each) - min(each) for each in zip(*years, strict=True))
    if span_if_first == span_if_last:  # Dates with slashes or dots seldom start with the year.
        return span_if_first <= 1 and all(shape.kind not in ("/", ".") for shape in shapes)
    return span_if_first <= 1 and span_if_first < span_if_last
