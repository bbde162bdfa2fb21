"""Finds the header line of a text file or a sheet, and a column in it, however people and banks have typed them."""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from recon.connectors.base import ReadOptions
from recon.parsing.text_dates import DATE_LIKE
from recon.parsing.words import BALANCE_WORD

MAX_TITLE_LINES = 200

_MAX_NAME_LENGTH = 200
_DATE = DATE_LIKE + r"[^;|\t]{0,24}$"
_NUMBER = r"\W{0,3}\d[\d.,' ]*\W{0,3}"
_BALANCE_WORD = rf"(?:{BALANCE_WORD}|bal\.?)"
_UNIT = r"(?:[ (_]+(?:[a-z]{3}|\W|[円元원])\)?)?"
# The plainest names come first.
_BALANCES = (
    rf"(?:running ?)?{_BALANCE_WORD}{_UNIT}",
    rf"(?:(?:closing|ending|account|ledger|book) ?|差引|账户){_BALANCE_WORD}{_UNIT}"
    rf"|{_BALANCE_WORD} (?:after|nach|na|après|po)\b.*",
)

Score = tuple[int, int]  # How well a line serves as the header. The higher is the better.


@functools.lru_cache(4096)
def fold_name(name: str) -> str:
    """Bring a name to the form in which names are compared: in lower case, with single spaces."""
    return " ".join(unicodedata.normalize("NFKC", name).replace("\ufeff", "").casefold().split())


def find_header(name: str, headers: Iterable[str]) -> str | None:
    """Find the one header that is `name`, apart from case, spacing and letters that an earlier program lost."""
    headers = list(headers)
    if name in headers:
        return name
    found = [header for header in headers if fold_name(header) == fold_name(name)]
    if not found and not name.isascii():
        found = [header for header in headers if _has_lost_letters(fold_name(header), fold_name(name))]
    return found[0] if len(found) == 1 else None


def find_balance_header(headers: Iterable[str]) -> str | None:
    """Find the one column that is called `balance`, or else something like `Running Balance` or `Saldo (EUR)`."""
    headers = list(headers)
    named = ([it for it in headers if re.fullmatch(name, fold_name(it).replace("_", " "))] for name in _BALANCES)
    found = next(filter(None, named), [])
    return find_header("balance", headers) or (found[0] if len(found) == 1 else None)


def _has_lost_letters(header: str, name: str) -> bool:
    """Whether the header is the name with the replacement character, U+FFFD, in place of its accented letters."""
    return len(header) == len(name) and all(
        written == meant or (written == "\ufffd" and not meant.isascii())
        for written, meant in zip(header, name, strict=True)
    )


def is_value(cell: str) -> bool:
    """Whether a cell holds a date or a number, as no header does."""
    return bool(re.match(_DATE, cell) or re.fullmatch(_NUMBER, cell.strip()))


class HeaderFinder:
    """Knows a feed's header line by the columns that the feed names."""

    def __init__(self, options: ReadOptions) -> None:
        self._has_header = options.has_header
        self._needed = options.columns_of("date") + options.amount_columns
        self._names = list(dict.fromkeys(self._needed + options.columns_of("reference", "direction")))

    def is_header(self, cells: Sequence[str]) -> bool:
        """Whether a line has every column, so that no other need be looked at."""
        return self._count_names(cells) == len(self._names)

    def has_date_and_amount(self, names: Sequence[str]) -> bool:
        return all(find_header(name, names) is not None for name in self._needed)

    def find_best_line(self, lines: Sequence[Sequence[str]]) -> tuple[Score, int]:
        """Give the score of the likeliest header, for comparing separators and sheets, and its index.

        For a feed without a header, it is the first row instead.
        """
        if not self._has_header:
            return _find_first_row(lines)
        best, index = (0, 0), 0
        for number, cells in enumerate(lines):
            score = self._score(cells)
            if score[0] == len(self._names):
                return score, number
            if score > best:
                best, index = score, number
        return best, index

    def _score(self, cells: Sequence[str]) -> Score:
        """Score a line by the feed's names in it, and then by its filled cells, at two points each.

        | Line, for a feed with date, amount and reference | Score  | Why                                           |
        | ------------------------------------------------ | ------ | --------------------------------------------- |
        | `Date;Amount;Reference;Text`                     | (3, 8) | It has every name.                            |
        | `Date;Amount;Ref`                                | (2, 6) | The error can then list the real header.      |
        | `Tag;Betrag;Text`                                | (0, 6) | So it can here.                               |
        | `Date;March`                                     | (0, 4) | One name alone may be the label of a title.   |
        | `02.03.2026;1,50;Rent`                           | (0, 3) | A line with values ranks below any two words. |
        """
        names, points = self._count_names(cells), 2 * sum(bool(cell.strip()) for cell in cells)
        if names > 1 or names == len(self._names):
            return names, points
        has_values = any(is_value(cell) or re.match(DATE_LIKE, cell) for cell in cells)
        return 0, min(points, 3) if has_values else points

    def _count_names(self, cells: Sequence[str]) -> int:
        headers = {fold_name(cell) for cell in cells if len(cell) < _MAX_NAME_LENGTH}
        return sum(
            fold_name(name) in headers or (not name.isascii() and bool(find_header(name, headers)))
            for name in self._names
        )


def _find_first_row(lines: Sequence[Sequence[str]]) -> tuple[Score, int]:
    """Find the first line that is as wide as most lines with a date. Its score is their number and their width."""
    is_date = re.compile(_DATE).match
    widths = Counter(len(cells) for cells in lines if len(cells) > 1 and any(map(is_date, cells)))
    widest = max(map(len, lines), default=0)
    count, width = max(((count, width) for width, count in widths.items()), default=(0, widest))
    return (count, width), next((number for number, cells in enumerate(lines) if len(cells) == width), 0)


def name_columns(cells: Sequence[str]) -> tuple[str, ...]:
    """Make distinct names from a header's cells: ` Net  Amount ,,Fee,Fee` gives Net Amount, column_1, Fee_1, Fee_2.

    Neither of two equal headers keeps the plain name, so that a feed has to say which it means.
    """
    names = [" ".join(cell.replace("\ufeff", "").split()) or f"column_{number}" for number, cell in enumerate(cells)]
    counts, taken = Counter(names), set(names)
    for position, name in enumerate(names):
        if counts[name] > 1:
            number = next(n for n in range(1, len(names) + 2) if f"{name}_{n}" not in taken)
            taken.add(f"{name}_{number}")
            names[position] = f"{name}_{number}"
    return tuple(names)
