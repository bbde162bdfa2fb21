"""The arithmetic of a file's totals and balances: what the rows above a line add up to, and what it states of them."""

import functools
import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from recon.connectors.footers.outline import Line, Sums
from recon.connectors.footers.traits import CLOSING, OPENING, TOTAL

MAX_SECTIONS_BACK = 400  # A total may span so many subtotals, or else the whole file.

SumsByCurrency = Mapping[str, Sums]  # The key "" has the rows of all currencies.


class Figure(NamedTuple):
    """A figure that a line states. It becomes a row of `STATED`."""

    position: int
    figure: str
    stated: int
    found: int | None
    currency: str
    first_row: int
    rows: int


class Match(NamedTuple):
    """One way to add up rows, for comparing with a figure."""

    figure: str
    value: int
    currency: str
    rows: int  # How many are added up.
    section: int  # The index of the section from whose start the rows are taken.


class Balance(NamedTuple):
    """A stated balance, with the sums of the rows above its line."""

    line: Line
    value: int
    above: SumsByCurrency

    @property
    def row(self) -> int:
        return int(self.above[""].rows)

    @property
    def rank(self) -> int:
        """Return -1 if its label says that it is an opening balance, 1 for a closing one, and otherwise 0."""
        return says(self.line, CLOSING) - says(self.line, OPENING)


class Tally:
    """Adds up a file's rows from the top, and remembers the sums at which its sections start."""

    def __init__(self, whole: Sums, knows_signs: bool) -> None:
        """`whole` are about the sums of all the rows. They show with which sign credits and debits are written."""
        self._nothing, self._knows_signs = Sums([0] * len(whole)), knows_signs
        self._credit_sign, self._debit_sign = (-1 if it < 0 else 1 for it in (whole.credits, whole.debits))
        self.sums: dict[str, Sums] = {"": self._nothing}
        self._sections: list[SumsByCurrency] = [{}]
        self._opening: Sums | None = None
        self.last_balance_section = 0  # The section that the last stated balance began.

    @property
    def rows(self) -> int:
        return int(self.sums[""].rows)

    def add(self, currency: str, sums: Sums) -> None:
        for key in ("", currency) if currency else ("",):
            self.sums[key] = self.sums.get(key, self._nothing).plus(sums)

    def add_row_in_doubt(self) -> None:
        self.add("", Sums((1, *self._nothing[1:])))

    def start_section(self, after: int | None = None) -> None:
        """Start a section here. A total that began at section `after` closes those that lie within it."""
        if after is not None:
            del self._sections[max(after, 0) + 1 :]
        if self._sections[-1].get("", self._nothing).rows != self.rows:
            self._sections.append(dict(self.sums))

    def note_balance(self, line: Line) -> None:
        self.start_section()
        self.last_balance_section = len(self._sections) - 1
        if not self.rows and any(line.sums.columns):
            self._opening = line.sums

    def net(self, sums: Sums) -> int:
        return int(sums.credits * self._credit_sign - sums.debits * self._debit_sign)

    def since(self, start: SumsByCurrency, currency: str, end: SumsByCurrency | None = None) -> Sums:
        return (end or self.sums).get(currency, self._nothing).minus(start.get(currency, self._nothing))

    def currency_of(self, line: Line) -> str:
        """Return the currency of the rows that a line names in any cell, or else "" for all of them."""
        if line.currency in self.sums and line.currency:
            return line.currency
        words = re.findall("[A-Z]{3}", " ".join(line.cells)) if len(self.sums) > 1 else ()
        return next((word for word in words if word in self.sums), "")

    def list_matches(self, line: Line) -> Iterator[Match]:
        """List what a total here could be of: the nearest section first, and the line's currency before all."""
        count, currencies = len(self._sections), dict.fromkeys((self.currency_of(line), ""))
        for section in (*range(count - 1, max(count - MAX_SECTIONS_BACK, 0), -1), 0):
            for currency in currencies:
                sums = self.since(self._sections[section], currency)
                if not sums.rows and section:
                    continue
                for figure, value, rows in self._list_sums(sums):
                    yield Match(figure, value, currency, rows, section)
        if self._opening is not None and says(line, TOTAL):  # Ledgers count the opening balance into their totals.
            for figure, value, rows in self._list_sums(self.sums[""].plus(self._opening))[:-1]:
                yield Match(figure, value, "", rows, -1)

    def _list_sums(self, sums: Sums) -> list[tuple[str, int, int]]:
        found = [("column", value, sums.rows) for value in sums.columns]
        if self._knows_signs:
            credits, debits = sums.credits * self._credit_sign, sums.debits * self._debit_sign
            found = [("total", credits - debits, sums.rows), *found, ("turnover", credits + debits, sums.rows)]
            found += [("credits", credits, sums.credit_rows), ("debits", debits, sums.debit_rows)]
        return [*found, ("count", sums.rows, sums.rows)]

    def find_nearest(self, line: Line, figures: Collection[str], value: int) -> Match | None:
        """Find what a total that nothing equals was most likely meant to be."""
        matches = [it for it in self.list_matches(line) if it.figure in figures and it.figure != "turnover"]
        matches = [it for it in matches if it.currency == matches[0].currency and it.section >= 0]
        if matches and matches[0].section == len(self._sections) - 1:  # It follows rows, and not a subtotal.
            matches = [it for it in matches if it.section == matches[0].section]
        return min(matches, key=lambda it: abs(abs(it.value) - abs(value)), default=None)

    def carries_to(self, balance: Balance, line: Line, value: int) -> int:
        """Count the rows that carry an earlier balance to this value, in either order of lines. 0 says none do."""
        sums = self.since(balance.above, self.currency_of(line))
        net = self.net(sums)
        return int(sums.rows) if self._knows_signs and net and abs(value - balance.value) == abs(net) else 0

    def find_ends(self, figures: Sequence[Balance]) -> tuple[Balance, Balance] | None:
        """Find two figures on one side of the rows that differ by all of them: an opening and a closing balance."""
        net = self.net(self.sums[""])
        pairs = (pair for pair in itertools.permutations(figures, 2) if pair[0].value and pair[1].value)
        ends = (pair for pair in pairs if pair[0].line is not pair[1].line and pair[1].value - pair[0].value == net)
        return next(ends, None) if net and self._knows_signs else None

    def pair_balances(self, balances: Sequence[Balance]) -> Iterator[Figure]:
        """Make statements of a file's stated balances, once all its rows are added.

        | The balances of a currency                     | Statements                                    |
        | ---------------------------------------------- | --------------------------------------------- |
        | opening, closing, rows; or rows, then the two  | The two, with the rows beside them            |
        | balance, rows, balance, rows, balance          | Each balance with the next                    |
        | only an opening or a closing one               | That one, for the running balance to bear out |
        """
        for currency in dict.fromkeys(self.currency_of(it.line) for it in balances) if self._knows_signs else ():
            own = [it for it in balances if self.currency_of(it.line) == currency]
            places = [list(group) for _, group in itertools.groupby(own, lambda it: it.above[""][1:])]
            pairs = list(self._pair_in_place(places)) or list(self._pair_across_rows(places, currency))
            for opening, closing, first, last in pairs:
                for figure, it in (("opening", opening), ("closing", closing)):
                    yield Figure(it.line.position, figure, it.value, None, currency, first, last - first)
            if not pairs and len(labelled := [it for it in own if it.rank and it.row in (0, self.rows)]) == 1:
                figure = "opening" if labelled[0].rank < 0 else "closing"
                yield Figure(labelled[0].line.position, figure, labelled[0].value, None, currency, 0, self.rows)

    def _pair_in_place(self, places: list[list[Balance]]) -> Iterator[tuple[Balance, Balance, int, int]]:
        by_rank = [{it.rank: it for it in place} for place in places]
        if len(places) == 1 and by_rank[0].keys() == {0} and (ends := self.find_ends(places[0][:20])):
            yield *ends, 0, self.rows
        elif all({-1, 1} <= ranks.keys() for ranks in by_rank):
            rows = [place[0].row for place in places]
            if rows[0] and rows[-1] < self.rows and all(it[-1].value == it[1].value for it in by_rank):
                return  # One balance is carried forward from the foot of a page to the top of the next.
            bounds = [0, *rows] if rows[0] else [*rows, self.rows]
            for ranks, (first, last) in zip(by_rank, itertools.pairwise(bounds), strict=True):
                yield ranks[-1], ranks[1], first, last

    def _pair_across_rows(
        self, places: list[list[Balance]], currency: str
    ) -> Iterator[tuple[Balance, Balance, int, int]]:
        for above, below in itertools.pairwise(places):
            sums = self.since(above[0].above, currency, below[0].above)
            net = self.net(sums)
            pairs = list(itertools.product(reversed(above[-3:]), below[:3]))
            tied = [(upper, lower) for upper, lower in pairs if abs(lower.value - upper.value) == abs(net)]
            upper, lower = (tied or pairs)[0]
            # Two openings are those of two accounts, and a heading may repeat the balance at the foot.
            is_repeated = upper.value == lower.value and upper.rank * lower.rank != -1
            if not tied and (upper.rank == lower.rank == -1 or is_repeated):
                continue
            is_newest_first = upper.rank > lower.rank
            if upper.rank == lower.rank:
                is_newest_first = net != 0 and upper.value == lower.value + net
            yield (lower, upper, upper.row, lower.row) if is_newest_first else (upper, lower, upper.row, lower.row)


def says(line: Line, words: str) -> bool:
    """Whether the line's label has one of the words."""
    return line.label is not None and _has_word(line.label, words)


@functools.lru_cache(4096)
def _has_word(label: str, words: str) -> bool:
    return re.search(words, label, re.IGNORECASE) is not None
