"""Lets a file's own figures choose between two formats, where its cells alone cannot."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import polars as pl

from recon.feeds.cells import NumberAndDateFormat, ParsedCells
from recon.feeds.courses import Course
from recon.feeds.running_balance import RunningBalances
from recon.parsing.text_amounts import MARKS


class Evidence:
    """Follows the running balance under a format, when it is asked to. One pass answers for all files."""

    def __init__(self, chunks: Callable[[], Iterable[ParsedCells]]) -> None:
        self._chunks = chunks
        self.has_balance = False
        self._marks: dict[str, str] = {}
        self._courses: dict[NumberAndDateFormat, Mapping[str, list[Course]]] = {}

    def watch(self) -> Iterator[ParsedCells]:
        """Go through the chunks for the caller, and note what evidence they have."""
        for cells in self._chunks():
            self.has_balance = cells.balance is not None
            self._marks |= cells.chunk.marks
            yield cells

    def choose_mark(self, file: str) -> str | None:
        """Return the decimal mark under which the file's totals or its running balance add up, if only one does."""
        if file in self._marks:
            return self._marks[file]
        courses = {mark: self._follow(file, NumberAndDateFormat(int(MARKS[mark]))) for mark in MARKS}
        marks = [
            mark for mark, each in courses.items() if 0 < sum(it.links for it in each) == sum(it.moving for it in each)
        ]
        return marks[0] if len(marks) == 1 else None

    def choose_sign(self, file: str, format: NumberAndDateFormat, part: str) -> int | None:
        """Return the sign for one part of the format under which the running balance holds, if only one does."""
        signs = []
        for sign in (1, -1):
            courses = self._follow(file, format._replace(**{part: sign}))
            if any(it.links for it in courses) and all(it.holding == it.links for it in courses):
                signs.append(sign)
        return signs[0] if len(signs) == 1 else None

    def _follow(self, file: str, format: NumberAndDateFormat) -> list[Course]:
        if not self.has_balance:
            return []
        if format not in self._courses:
            balances = RunningBalances()
            for cells in self._chunks():
                amount = pl.select(pl.sum_horizontal(cells.units(field, format) for field in cells.amounts)).to_series()
                rows = pl.DataFrame({"amount": amount, "balance": cells.balances(format)})
                balances.add(cells.chunk, rows.with_columns(date=pl.lit(None, pl.Date)), pl.DataFrame())
            self._courses[format] = balances.finish()
        return self._courses[format].get(file, [])
