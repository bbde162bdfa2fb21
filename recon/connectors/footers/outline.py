"""Boils a table down to an outline: the lines that may be no rows, and the sums of the rows between them.

    date,text,amount
    01.03.,Algsaldo,100.00      Line      the first of its file
    02.03.,Shop,-15.00       \\
    ...                       > Stretch   9,990 rows, 5,000.00 in, 4,200.00 out
    29.03.,Client,30.00      /
    31.03.,Lõppsaldo,900.00     Line      among the last of its file

Polars does the work on every line. `verdicts` then reads the outline, which is short.
"""

import csv
import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from polars import col

from recon.connectors.base import Chunk, ParsedAmounts
from recon.connectors.footers.lines import KIND, Lines
from recon.connectors.footers.traits import (
    AMOUNT_LIKE,
    FIRM_LABEL,
    LABEL,
    WHOLE_LABEL,
    LineTraits,
    cell_at,
    matches,
)
from recon.errors import ReconError
from recon.parsing.text_amounts import Mark, parse_amounts

MAX_LINES_IN_DOUBT = 1_000_000
LAST_LINES = 6  # So many dated lines at the end of a file may be its totals and balances, whatever they are called.

Indices = NDArray[np.integer]


class Sums(tuple[int, ...]):
    """The number of rows, of credits and of debits; their sums as they are written; and each amount column's sum."""

    rows = property(operator.itemgetter(0))
    credit_rows = property(operator.itemgetter(1))
    debit_rows = property(operator.itemgetter(2))
    credits = property(operator.itemgetter(3))
    debits = property(operator.itemgetter(4))
    columns = property(operator.itemgetter(slice(5, None)))

    @classmethod
    def of_nothing(cls, traits: LineTraits) -> "Sums":
        return cls([0] * (5 + len(traits.amounts)))

    def plus(self, other: "Sums") -> "Sums":
        return Sums(map(operator.add, self, other))

    def minus(self, other: "Sums") -> "Sums":
        return Sums(map(operator.sub, self, other))


class Stretch(NamedTuple):
    """Neighbouring rows of one currency."""

    position: int
    currency: str
    sums: Sums
    first_amount: int
    text: str  # That of its first row.
    first_balance: int | None
    last_balance: int | None


@dataclass
class Line:
    """A line that may be no row. Its figures are in units of the run's scale."""

    position: int  # A title, which stands above the header, has a negative one.
    cells: list[str]
    figures: dict[int, int]  # By the position of their cells.
    label: str | None  # The cell that reads like a total or a balance.
    is_whole_label: bool
    is_firm_label: bool
    sums: Sums
    currency: str = ""
    text: str = ""
    is_dated: bool = False
    is_priced: bool = False
    is_named: bool = False
    is_numbered: bool = False
    is_damaged: bool = False  # It looks like a payment that is not split into the right cells.
    rows_of_day: int = 0  # If its amount is the sum of the lines above it that have its date: how many those are.


@dataclass
class Outline:
    """One file."""

    entries: list[Line | Stretch] = field(default_factory=list)
    rows: int = 0  # The lines that have a date and an amount.
    days: int = 0  # How many runs of one date they form.
    filled: dict[int, int] = field(default_factory=lambda: defaultdict(int))  # How many of them fill each cell.


class Outliner:
    """Makes the outline of each file of a table, reading amounts such as 1,234 under one decimal mark."""

    def __init__(self, traits: LineTraits, separator: str, mark: Mark, learned: Collection[str] = ()) -> None:
        """`learned` are lines known to be totals, each as its file's index, a space and its `LineTraits.text`."""
        self._traits, self._separator, self._mark, self._learned = traits, separator, mark, learned
        self.outlines: dict[int, Outline] = defaultdict(Outline)
        self.is_ambiguous = False  # Whether the other mark would give other figures.
        self.votes: dict[int, int] = defaultdict(int)  # By file: cells that need a point, less those for a comma.
        self._decimals, self._lines_in_doubt = traits.options.scale - traits.options.minor_digits, 0
        self._last_day: tuple[Any, ...] = (None, None, 0, 0)  # Its file and date, and its sum and lines so far.

    def add(
        self, lines: Lines, frame: pl.DataFrame, odd: pl.DataFrame, parsed: ParsedAmounts, has_unnamed: bool
    ) -> None:
        """Take in the next lines, as `frame_lines` and `find_odd_lines` give them, and note their amounts in `parsed`.

        `has_unnamed` is false if no line of the whole table is of that kind.
        """
        self._add_titles(lines.chunk)
        kinds = pl.Series("kind", dtype=KIND).clear(frame.height).scatter(odd["position"] - lines.start, odd["kind"])
        if frame.height:
            frame = frame.hstack([kinds, *self._read_amounts(frame, parsed)])
        if odd["kind"].is_in(["empty", "remark"]).any():
            frame = frame.filter(~col("kind").is_in(["empty", "remark"]).fill_null(False))
        if frame.is_empty():
            return
        # Columns are added with `hstack`, since `with_columns` would first copy all the text into one piece.
        frame = frame.hstack([frame["kind"].ne_missing("doubt").alias("is_row")])
        is_suspect, rows_of_day = ~frame["is_row"], np.zeros(frame.height, np.int32)
        if has_unnamed:
            is_suspect |= frame["kind"].eq_missing("unnamed") & self._pick_unnamed(frame, rows_of_day)
        at, file_starts = is_suspect.arg_true().to_numpy(), _find_starts(frame["file"])
        self._count_cells(frame, file_starts)
        suspects = frame[at].with_columns(rows_of_day=rows_of_day[at])
        self._lines_in_doubt += suspects.height
        if self._lines_in_doubt > MAX_LINES_IN_DOUBT:
            raise ReconError(
                f"{lines.chunk.files[0]} has more than {MAX_LINES_IN_DOUBT:,} lines that lack a date or an amount, or "
                "that read like totals. Check the columns that the feed names."
            )
        stretches = self._make_stretches(frame, at, file_starts)
        entries: list[tuple[int, Line | Stretch]] = [*self._make_lines(suspects), *stretches]
        for file, entry in sorted(entries, key=lambda pair: pair[1].position):
            self.outlines[file].entries.append(entry)

    def _read(self, text: pl.Series) -> pl.Series:
        return self._take_mark(parse_amounts(text, self._decimals))

    def _take_mark(self, parsed: pl.DataFrame) -> pl.Series:
        """Give the units of parsed amounts under the outline's mark."""
        if "comma_units" not in parsed.columns:
            return parsed["units"]
        self.is_ambiguous = True
        return parsed["comma_units"].fill_null(parsed["units"]) if self._mark == Mark.COMMA else parsed["units"]

    def _read_amounts(self, frame: pl.DataFrame, known: ParsedAmounts) -> list[pl.Series]:
        """Give each amount column in units, and each line's `credit` and `debit` as they are written."""
        traits, options, starts = self._traits, self._traits.options, _find_starts(frame["file"])
        parsed = {}
        for n in traits.amounts:
            if (key := (traits.names[n], self._decimals)) not in known:
                known[key] = parse_amounts(frame[str(n)], self._decimals)
            parsed[n] = known[key]
            points, commas = (_count(parsed[n]["mark"].eq_missing(it), starts) for it in (Mark.POINT, Mark.COMMA))
            for file, point, comma in zip(frame["file"].gather(starts), points, commas, strict=True):
                self.votes[file] += point - comma
        amounts = {n: self._take_mark(each).fill_null(0).alias(f"amount {n}") for n, each in parsed.items()}
        amount, first = amounts[traits.amounts[0]], parsed[traits.amounts[0]]
        if traits.credits or traits.debits:
            credit, debit = (amounts[it[0]] if it else amount * 0 for it in (traits.credits, traits.debits))
        else:
            if traits.directions:
                word = frame[str(traits.directions[0])].str.strip_chars().str.to_lowercase()
                credit = amount.set(word.is_in(options.debit_words).fill_null(False), 0)
            elif options.unmarked == "debit":
                credit = amount.set(first["direction"].ne_missing(1), 0) if "direction" in first.columns else amount * 0
            else:
                credit = amount.clip(0)
            debit = amount - credit
        return [*amounts.values(), credit.alias("credit"), debit.alias("debit")]

    def _pick_unnamed(self, frame: pl.DataFrame, rows_of_day: np.ndarray) -> pl.Series:
        """Mark the rows that start or end a file, or that add up their day. For those, fill in `rows_of_day`."""
        rows = frame["file", "credit", "debit", *map(str, self._traits.dates[:1])]
        rows = rows if frame["is_row"].all() else rows.filter(frame["is_row"])
        index, bounds = np.flatnonzero(frame["is_row"].to_numpy()), np.r_[_find_starts(rows["file"]), rows.height]
        near_ends = (bounds[:, None] - np.arange(LAST_LINES + 1)).ravel()
        is_picked = np.zeros(frame.height, bool)
        is_picked[index[near_ends[(near_ends >= 0) & (near_ends < len(index))]]] = True
        if rows.height and self._traits.dates:
            found, counts = self._find_day_totals(rows)
            rows_of_day[index[found]] = counts
            is_picked |= rows_of_day > 0
        if self._learned:
            text = pl.concat_str("file", self._traits.text(), separator=" ")
            is_picked |= frame.select(text.is_in(list(self._learned))).to_series().to_numpy()
        return pl.Series(is_picked)

    def _find_day_totals(self, rows: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Find the rows that equal the sum of those above them with the same date, and count those."""
        file, day = rows["file"], rows[str(self._traits.dates[0])]
        last_file, last_day, carried_sum, carried_rows = self._last_day
        starts = _find_starts(file, day)[int((file[0], day[0]) == (last_file, last_day)) :]
        for index, count in file.gather(starts).value_counts().iter_rows():
            self.outlines[index].days += count
        # A sweep that pays out what came in is no total, though both may be written without a sign.
        amount = (rows["credit"].abs() - rows["debit"].abs()).to_numpy()
        before = np.cumsum(amount) - amount
        bases = np.r_[-carried_sum, before[starts]]
        day_sum = before - np.repeat(bases, np.diff(np.r_[0, starts, len(amount)]))
        starts = np.r_[-carried_rows, starts]
        self._last_day = (file[-1], day[-1], (day_sum[-1:] + amount[-1:])[0], len(amount) - starts[-1])
        found = np.flatnonzero((day_sum == amount) & (amount != 0))
        return found, found - starts[np.searchsorted(starts, found, "right") - 1]

    def _count_cells(self, frame: pl.DataFrame, file_starts: Indices) -> None:
        is_row, others = frame["is_row"], self._traits.others
        filled = (_count((frame[str(n)].str.len_bytes() > 0).fill_null(False) & is_row, file_starts) for n in others)
        files = frame["file"].gather(file_starts)
        for file, rows, *counts in zip(files, _count(is_row, file_starts), *filled, strict=True):
            self.outlines[file].rows += rows
            for position, count in zip(others, counts, strict=True):
                self.outlines[file].filled[position] += count

    def _currency(self) -> pl.Expr:
        cell = cell_at(self._traits.currencies[0]) if self._traits.currencies else pl.lit("")
        return cell.str.strip_chars().str.to_uppercase().fill_null("").alias("currency")

    def _summed(self) -> list[str]:
        return ["credit", "debit", *(f"amount {n}" for n in self._traits.amounts)]

    def _make_stretches(
        self, frame: pl.DataFrame, suspects: Indices, file_starts: Indices
    ) -> Iterator[tuple[int, Stretch]]:
        """Add up the rows between the lines at `suspects`, by file and currency."""
        traits = self._traits
        starts = np.setdiff1d(np.r_[file_starts, suspects, suspects + 1], [frame.height])
        is_stretch = pl.Series(~np.isin(starts, suspects))
        rows = frame["file", "position", *self._summed(), *map(str, {*traits.currencies[:1], *traits.balances})]
        currency = str(traits.currencies[0]) if traits.currencies else "file"
        changes = _find_starts(rows[currency])
        if len(changes) > len(starts) or not np.isin(changes, starts).all():  # Some stretch has several.
            part = pl.Series("part", np.repeat(np.arange(len(starts)), np.diff(np.r_[starts, rows.height])))
            groups = rows[[currency]].hstack([part]).with_row_index().group_by("part", currency, maintain_order=True)
            parts, _, indices = groups.all()
            rows, lengths = rows[indices.explode()], indices.list.len().to_numpy().astype(np.int64)
            starts, is_stretch = np.cumsum(lengths) - lengths, is_stretch.gather(parts)
        amounts = [rows[name] for name in self._summed()]
        counts = [np.diff(np.r_[starts, rows.height]).tolist(), *(_count(it != 0, starts) for it in amounts[:2])]
        sums = zip(*counts, *(_add_up(it.to_numpy(), starts) for it in amounts), strict=True)
        first_balance = last_balance = pl.Series(dtype=pl.Int64).clear(len(starts))
        if traits.balances:
            balance = rows[str(traits.balances[0])]
            last = np.maximum.reduceat(np.arange(rows.height) * balance.is_not_null().to_numpy(), starts)
            first_balance, last_balance = (self._read(balance.gather(it)) for it in (starts, np.maximum(last, starts)))
        firsts = frame[frame["position"].search_sorted(rows["position"].gather(starts))]
        firsts = firsts.select("file", "position", self._currency(), col("credit") + col("debit"), text=traits.text())
        found = zip(firsts.iter_rows(), sums, first_balance, last_balance, strict=True)
        for (file, position, code, amount, text), own, *balances in itertools.compress(found, is_stretch):
            yield file, Stretch(position, code, Sums(own), amount, text, *balances)

    def _make_lines(self, suspects: pl.DataFrame) -> Iterator[tuple[int, Line]]:
        if suspects.is_empty():
            return
        traits = self._traits
        label = pl.when(col("is_row")).then(None).otherwise(traits.label())
        is_shifted = col("unsplit").is_not_null() & traits.has_any_date()
        facts = suspects.select(
            self._currency(),
            "rows_of_day",
            text=traits.text(),
            is_dated=traits.is_dated(),
            is_priced=traits.is_priced(),
            is_named=traits.is_named(),
            is_numbered=traits.is_named() & traits.is_numbered(),
            is_damaged=traits.is_unsplit() | is_shifted,
        )
        cells = suspects.select(pl.concat_list(cell_at(n).fill_null("") for n in traits.all)).to_series()
        described = self._describe(cells, suspects.select(label).to_series())
        sums = suspects.select("file", "position", *self._summed()).iter_rows()
        for (file, position, *own), parts, named in zip(sums, described, facts.iter_rows(named=True), strict=True):
            yield file, Line(position, *parts, Sums((1, int(own[0] != 0), int(own[1] != 0), *own)), **named)

    def _add_titles(self, chunk: Chunk) -> None:
        titles = chunk.skipped.filter(col("text").str.contains("[0-9]"))
        if titles.is_empty():
            return
        cells = pl.Series([_split_title(text, self._separator) for text in titles["text"]], dtype=pl.List(pl.String))
        labels = cells.list.eval(pl.element().filter(pl.element().str.contains(LABEL))).list.first()
        files = {name: index for index, name in enumerate(chunk.files)}
        nothing = Sums.of_nothing(self._traits)
        for (file, number, _), parts in zip(titles.iter_rows(), self._describe(cells, labels), strict=True):
            self.outlines[files[file]].entries.append(Line(-number, *parts, nothing))

    def _describe(
        self, cells: pl.Series, labels: pl.Series
    ) -> Iterable[tuple[list[str], dict[int, int], str | None, bool, bool]]:
        """Give each line's cells, figures and label, and what kind of label that is."""
        flat = cells.list.eval(pl.element().str.strip_chars())
        text = flat.explode().to_frame("0").select(pl.when(matches([0], AMOUNT_LIKE)).then(cell_at(0))).to_series()
        units = iter(self._read(text).to_list())
        kinds = (labels.str.contains(pattern).fill_null(False) for pattern in (WHOLE_LABEL, FIRM_LABEL))
        for own, label, is_whole, is_firm in zip(flat.to_list(), labels, *kinds, strict=True):
            figures = {n: value for n, value in zip(range(len(own)), units, strict=False) if value is not None}
            yield own, figures, label, is_whole, is_firm


def _split_title(text: str, separator: str) -> list[str]:
    """Split a title into cells. `Opening balance: 5.00` is two."""
    cells = next(csv.reader([text.replace("\r", " ").replace("\n", " ")], delimiter=separator))
    return [part for cell in cells for part in cell.split(": ")]


def _find_starts(*columns: pl.Series) -> Indices:
    """Give the index at which each run of rows starts that are equal in all the columns."""
    changes = functools.reduce(operator.or_, (it[1:].ne_missing(it[:-1]) for it in columns))
    return np.concatenate([[0], changes.arg_true().to_numpy() + 1], dtype=np.int64)


def _count(is_so: pl.Series, starts: Indices) -> list[int]:
    """Count the true values from each start to the next."""
    if len(starts) == 1:
        return [int(is_so.sum())]
    return list(np.add.reduceat(is_so.to_numpy(), starts, dtype=np.int32).tolist())


def _add_up(units: NDArray[np.int64], starts: Indices) -> list[int]:
    """Add up the units from each start to the next. Sums that could outgrow 64 bits are made with Python's integers."""
    is_safe = max(int(units.max()), -int(units.min())) * len(units) < 2**63
    return list(np.add.reduceat(units if is_safe else units.astype(object), starts).tolist())
