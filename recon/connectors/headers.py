"""Headers as people and banks write them: finding the header line, and a column in it."""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from recon.feeds.feed import Feed
from recon.parsing.text_dates import DATE_LIKE

MOST_TITLE_LINES = 200

_DATE = DATE_LIKE + r"[^;|\t]{0,24}$"
_NUMBER = r"\W{0,3}\d[\d.,' ]*\W{0,3}"


@functools.lru_cache(4096)
def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).replace("\ufeff", "").casefold().split())


def find_header(name: str, headers: Iterable[str]) -> str | None:
    """The one header that is `name`, but for case, spacing and characters that were lost on the way."""
    headers = list(headers)
    if name in headers:
        return name
    found = [header for header in headers if folded(header) == folded(name)]
    if not found and not name.isascii():
        found = [header for header in headers if _is_garbled(folded(header), folded(name))]
    return found[0] if len(found) == 1 else None


def _is_garbled(header: str, name: str) -> bool:
    return len(header) == len(name) and all(
        written == meant or (not meant.isascii() and written == "\ufffd") or (meant in "£¥" and written in "łąјґฃฅ")
        for written, meant in zip(header, name, strict=True)
    )


def is_value(cell: str) -> bool:
    """Whether a cell holds a date or a number, as no header does."""
    return bool(re.match(_DATE, cell) or re.fullmatch(_NUMBER, cell.strip()))


class HeaderFinder:
    """The columns by which a feed's header line is known."""

    def __init__(self, feed: Feed) -> None:
        self.has_header = feed.has_header
        self._needed = feed.columns_of("date", *feed.amount_fields)
        self._names = list(dict.fromkeys(self._needed + feed.columns_of("reference", "direction")))

    def is_header(self, cells: Sequence[str]) -> bool:
        """Whether a line has every column, so that no other need be looked at."""
        return self._found(cells) == len(self._names)

    def has_needed(self, names: Sequence[str]) -> bool:
        return all(find_header(name, names) is not None for name in self._needed)

    def best_header(self, lines: Sequence[Sequence[str]]) -> tuple[tuple[int, ...], int]:
        """How well the likeliest header line fits, for comparing separators and sheets, and its index."""
        if not self.has_header:
            is_date = re.compile(_DATE).match
            widths = Counter(len(cells) for cells in lines if len(cells) > 1 and any(map(is_date, cells)))
            width, count = max(
                widths.items(), key=lambda pair: pair[::-1], default=(max(map(len, lines), default=0), 0)
            )
            return (count, width), next((n for n, cells in enumerate(lines) if len(cells) == width), 0)
        best, index = (0, 0), 0
        for number, cells in enumerate(lines):
            found, filled = self._found(cells), sum(bool(cell.strip()) for cell in cells)
            if found == len(self._names):
                return (found, filled * 2), number
            # One name alone may be a title's label, or a word in a payment. Values rank below two words, above one.
            has_values = any(is_value(cell) or re.match(DATE_LIKE, cell) for cell in cells)
            fit = (found, filled * 2) if found > 1 else (0, min(filled * 2, 3) if has_values else filled * 2)
            if fit > best:
                best, index = fit, number
        return best, index

    def _found(self, cells: Sequence[str]) -> int:
        spelt = {folded(cell) for cell in cells if len(cell) < 200}
        return sum(
            folded(name) in spelt or (not name.isascii() and bool(find_header(name, spelt))) for name in self._names
        )


def column_names(cells: Sequence[str]) -> tuple[str, ...]:
    """Headers without stray spaces. A blank one is `column_N`; ones that repeat get `_1`, `_2`..., as neither is it."""
    names = [" ".join(cell.replace("\ufeff", "").split()) or f"column_{number}" for number, cell in enumerate(cells)]
    counts, taken = Counter(names), set(names)
    for position, name in enumerate(names):
        if counts[name] > 1:
            number = next(n for n in range(1, len(names) + 2) if f"{name}_{n}" not in taken)
            taken.add(f"{name}_{number}")
            names[position] = f"{name}_{number}"
    return tuple(names)
